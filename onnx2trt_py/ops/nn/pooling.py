"""Pooling."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from onnx2trt_py import arrays as xp
from onnx2trt_py.arrays import primitives
from onnx2trt_py.arrays.primitives import checks, guards, pooling
from onnx2trt_py.arrays.primitives.scattering import write_elements
from onnx2trt_py.arrays.value import Value
from onnx2trt_py.errors import invalid
from onnx2trt_py.importer.context import Context
from onnx2trt_py.importer.registry import converter
from onnx2trt_py.ops.nn.windows import window_keywords
from onnx2trt_py.symbolic import shapes
from onnx2trt_py.symbolic.dtypes import FLOAT32, INT64
from onnx2trt_py.symbolic.shapes import volume
from onnx2trt_py.symbolic.windows import Window


@converter("GlobalAveragePool")
def global_average_pool(ctx: Context, x: Value) -> Value:
    return primitives.reduce("AVG", x, range(2, x.rank), keepdims=True)


@converter("GlobalMaxPool")
def global_max_pool(ctx: Context, x: Value) -> Value:
    return primitives.reduce("MAX", x, range(2, x.rank), keepdims=True)


@converter("GlobalLpPool")
def global_lp_pool(ctx: Context, x: Value, *, p: float = 2) -> Value:
    return _root(primitives.reduce("SUM", _power(x, p), range(2, x.rank), keepdims=True), p).astype(x.dtype)


@converter("LpPool")
def lp_pool(
    ctx: Context,
    x: Value,
    *,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Sequence[int] | None = None,
    p: float = 2,
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
) -> Value:
    window = _window(x, kernel_shape, window_keywords(strides, pads, dilations, auto_pad), ceil_mode)
    return _root(pooling.sum_pool(_power(x, p), window), p).astype(x.dtype)


def _window(x: Value, kernel_shape: Sequence[int], keywords: dict[str, Any], ceil_mode: int) -> Window:
    window = Window.of(x.shape, kernel_shape, **keywords)
    return window.rounded_up(x.shape) if ceil_mode else window


def _power(x: Value, order: float) -> Value:
    if order <= 0:
        raise invalid(f"p must be positive, and is {order}")
    wide = x.astype(FLOAT32)
    return wide * wide if order == 2 else abs(wide) ** order


def _root(x: Value, order: float) -> Value:
    return primitives.unary("SQRT", x) if order == 2 else x ** (1 / order)


@converter("AveragePool")
def average_pool(
    ctx: Context,
    x: Value,
    *,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
    dilations: Sequence[int] | None = None,
) -> Value:
    keywords = window_keywords(strides, pads, dilations, auto_pad)
    return xp.avg_pool(
        x, kernel_shape, ceil_mode=bool(ceil_mode), count_include_pad=bool(count_include_pad), **keywords
    )


@converter("MaxPool")
def max_pool(
    ctx: Context,
    x: Value,
    *,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    pads: Sequence[int] | None = None,
    storage_order: int = 0,
    strides: Sequence[int] | None = None,
    dilations: Sequence[int] | None = None,
) -> Value | tuple[Value, Value]:
    window = _window(x, kernel_shape, window_keywords(strides, pads, dilations, auto_pad), ceil_mode)
    if not ctx.node.wants(1):
        return pooling.max_pool(x, window)  # `xp.max_pool` pools again to find each NaN, which ONNX does not ask for.
    maxima, positions = pooling.maxima_and_positions(x, window, column_major=bool(storage_order))
    planes = primitives.arange(ctx, volume(x.shape[:2]), INT64).reshape((*x.shape[:2], *[1] * (x.rank - 2)))
    return maxima, planes * volume(x.shape[2:]) + positions.astype(INT64)


@converter("MaxUnpool")
def max_unpool(
    ctx: Context,
    x: Value,
    indices: Value,
    output_shape: Value | None = None,
    *,
    kernel_shape: Sequence[int],
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
) -> Value:
    window = Window.of(x.shape, kernel_shape, **window_keywords(strides, pads))
    natural = [*x.shape[:2], *window.transposed_sizes(x.shape)]
    wanted = natural if output_shape is None else output_shape.dims()
    if len(wanted) != x.rank or indices.rank != x.rank:
        raise invalid(f"the indices {indices!r} and output_shape {output_shape!r} do not fit {x!r}")
    canvas = [*x.shape[:2], *(shapes.maximum(size, 0) for size in wanted[2:])]
    count = volume(canvas)
    places = indices.reshape((x.size,))
    outside = (places < 0) | (places >= count)
    checks.report(outside, guards.OUT_OF_RANGE)
    places = primitives.where(outside, count, places)  # A spare place takes what is outside.
    zeros = primitives.full(ctx, (count + 1,), 0, x.dtype)
    written = write_elements(zeros, places, x.reshape((x.size,)), 0)
    return guards.spoil_all(primitives.cut_to(written, (count,)).reshape(canvas), outside)
