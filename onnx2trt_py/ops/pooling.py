"""Pooling."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

import numpy as np

from onnx2trt_py.errors import ErrorCode, unsupported
from onnx2trt_py.importer import primitives as p
from onnx2trt_py.importer import shape
from onnx2trt_py.importer.context import Context
from onnx2trt_py.importer.registry import converter
from onnx2trt_py.importer.value import Value
from onnx2trt_py.ops.windows import Window


@converter("GlobalAveragePool")
def global_average_pool(ctx: Context, x: Value) -> Value:
    return p.reduce("AVG", x, range(2, x.rank), keepdims=True)


@converter("GlobalMaxPool")
def global_max_pool(ctx: Context, x: Value) -> Value:
    return p.reduce("MAX", x, range(2, x.rank), keepdims=True)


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
) -> Value:
    window = _covering(x, Window.of(x, kernel_shape, strides, dilations, pads, auto_pad), ceil_mode)
    if not _fits_layer(window):
        x, window = window.padded(x, -np.inf)
    return _pool("MAX", x, window)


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
    given = Window.of(x, kernel_shape, strides, dilations, pads, auto_pad)
    window = _covering(x, given, ceil_mode)
    if count_include_pad:  # What ceil mode adds never counts.
        x, unpadded = given.padded(x)
        window = dataclasses.replace(
            unpadded, after=tuple(a - b for a, b in zip(window.after, given.after, strict=True))
        )
    if _fits_layer(window):
        return _pool("AVERAGE", x, window)
    ones = p.full(ctx, (1, 1, *x.shape[2:]), 1, x.dtype)
    return _pool("AVERAGE", *window.padded(x)) / _pool("AVERAGE", *window.padded(ones))


def _covering(x: Value, window: Window, ceil_mode: int) -> Window:
    """Ceil mode as more trailing padding: TensorRT's own rounding keeps a window that ONNX drops."""
    if not ceil_mode:
        return window
    counts = window.output_sizes(x, ceil_mode=True)
    after = tuple(
        shape.maximum((count - 1) * stride + extent - size - before, 0)
        for count, stride, extent, size, before in zip(
            counts, window.strides, window.extents, x.shape[2:], window.before, strict=True
        )
    )
    return dataclasses.replace(window, after=after)


def _fits_layer(window: Window) -> bool:
    return window.has_plain_padding and all(
        max(before, after) < size
        for before, after, size in zip(window.before, window.after, window.kernel, strict=True)
    )


def _pool(kind: str, x: Value, window: Window) -> Value:
    ctx = x.ctx
    if x.rank == 3:
        return _pool(kind, x[..., None], window.with_unit_axis())[..., 0]
    if set(window.dilations) != {1}:
        raise unsupported("dilated pooling is not supported", ErrorCode.UNSUPPORTED_NODE_ATTR)
    result_shape = (*x.shape[:2], *window.output_sizes(x))
    layer = ctx.network.add_pooling_nd(x, getattr(ctx.trt.PoolingType, kind), window.kernel)
    layer.stride_nd, layer.pre_padding, layer.post_padding = window.strides, window.before, window.after
    layer.average_count_excludes_padding = True
    return ctx.result(layer, x.dtype, result_shape)
