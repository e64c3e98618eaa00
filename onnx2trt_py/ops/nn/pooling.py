"""Pooling: TensorRT's layer where it fits, and otherwise sliding reductions, one axis at a time."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from onnx2trt_py.arrays import primitives
from onnx2trt_py.arrays.primitives.scattering import write_elements
from onnx2trt_py.arrays.value import Value
from onnx2trt_py.backend.quirks import Quirk
from onnx2trt_py.errors import invalid
from onnx2trt_py.importer.context import Context
from onnx2trt_py.importer.registry import converter
from onnx2trt_py.ops.nn.windows import Combine, Window, slide
from onnx2trt_py.symbolic import dtypes, shapes
from onnx2trt_py.symbolic.dtypes import FLOAT32, INT32, INT64
from onnx2trt_py.symbolic.shapes import Dim, volume

_LARGEST_KERNEL = 99_999
_FUSED_TAPS = 128  # The source of a fused kernel spells out each one.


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
    window = _covering(x, Window.of(x, kernel_shape, strides, dilations, pads, auto_pad), ceil_mode)
    return _root(_mean_with_zeros(_power(x, p), window) * volume(window.kernel), p).astype(x.dtype)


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
    given = Window.of(x, kernel_shape, strides, dilations, pads, auto_pad)
    window = _covering(x, given, ceil_mode)
    if count_include_pad:
        if window is given:
            return _mean_with_zeros(x, window)
        x, unpadded = given.padded(x)  # What ceil mode adds never counts.
        window = replace(unpadded, after=tuple(a - b for a, b in zip(window.after, given.after, strict=True)))
    if _fits_layer(x, window):
        return _pool("AVERAGE", x, window)
    if not any(amount != 0 for amount in window.before + window.after):
        return _mean_with_zeros(x, window)
    ones = primitives.full(ctx, (1, 1, *x.shape[2:]), 1, x.dtype)
    return _mean_with_zeros(x, window) / _mean_with_zeros(ones, window)


def _mean_with_zeros(x: Value, window: Window) -> Value:
    """The padding counts."""
    if window.before != window.after or not _fits_layer(x, window):
        x, window = window.padded(x)
    if _fits_layer(x, window):
        return _pool("AVERAGE", x, window, count_padding=True)
    (total,) = _slide_all([x.astype(FLOAT32)], lambda a, b: [a[0] + b[0]], window)
    return (total / volume(window.kernel)).astype(x.dtype)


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
    window = _covering(x, Window.of(x, kernel_shape, strides, dilations, pads, auto_pad), ceil_mode)
    if ctx.node.wants(1):
        return _maxima_and_indices(x, window, column_major=bool(storage_order))
    dtype = x.dtype
    if x.rank > 3 and _is_quantized(x) and _fits_layer(x, window):
        return _pool("MAX", x, window)
    if dtypes.is_integer(dtype):  # ONNX allows 8-bit ones, which float16 holds exactly.
        if dtype.itemsize > 1:
            raise invalid(f"cannot pool {x!r}")
        x = x.astype(dtypes.FLOAT16)
    if not _fits_layer(x, window):
        x, window = window.padded(x, dtypes.limits(dtype)[0])
    if _fits_layer(x, window):
        return _pool("MAX", x, window).astype(dtype)
    return _slide_all([x], lambda a, b: [primitives.maximum(a[0], b[0])], window)[0].astype(dtype)


def _is_quantized(x: Value) -> bool:
    """Whether a quantize layer made it. Pooled as it is, it leaves no cast between that and the dequantize layer."""
    tensor = x.emitted
    return (
        x.dtype == dtypes.INT8
        and tensor is not None
        and tensor.dtype == x.emitter.trt.int8
        and not tensor.is_network_input
    )


def _maxima_and_indices(x: Value, window: Window, *, column_major: bool) -> tuple[Value, Value]:
    def first_maximum(earlier: list[Value], later: list[Value]) -> list[Value]:
        wins = (later[0] > earlier[0]) | (earlier[1] < 0)
        return [primitives.where(wins, b, a) for a, b in zip(earlier, later, strict=True)]

    ctx, sizes = x.emitter, x.shape[2:]
    positions = primitives.arange(ctx, volume(sizes), INT32).reshape(sizes[::-1] if column_major else sizes)
    if column_major:
        positions = positions.transpose(range(len(sizes))[::-1])
    positions, _ = window.padded(positions[None, None], -1)
    padded, window = window.padded(x, dtypes.limits(x.dtype)[0])
    maxima, positions = _slide_all([padded, positions], first_maximum, window)
    planes = primitives.arange(ctx, volume(x.shape[:2]), INT64).reshape((*x.shape[:2], *[1] * len(sizes)))
    return maxima, planes * volume(sizes) + positions.astype(INT64)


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
    window = Window.of(x, kernel_shape, strides, None, pads, "NOTSET")
    geometry = zip(x.shape[2:], window.strides, window.kernel, window.before, window.after, strict=True)
    natural = [*x.shape[:2], *((size - 1) * stride + kernel - a - b for size, stride, kernel, a, b in geometry)]
    wanted = natural if output_shape is None else output_shape.dims()
    if len(wanted) != x.rank or indices.rank != x.rank:
        raise invalid(f"the indices {indices!r} and output_shape {output_shape!r} do not fit {x!r}")
    canvas = [*x.shape[:2], *(shapes.maximum(size, 0) for size in wanted[2:])]
    count = volume(canvas)
    places = indices.reshape((x.size,))
    places = primitives.where((places < 0) | (places > count), count, places)  # A spare place takes what is outside.
    zeros = primitives.full(ctx, (count + 1,), 0, x.dtype)
    written = write_elements(zeros, places, x.reshape((x.size,)), 0)
    return primitives.cut_to(written, (count,)).reshape(canvas)


def _covering(x: Value, window: Window, ceil_mode: int) -> Window:
    """Ceil mode as more trailing padding: TensorRT's own rounding keeps a window that ONNX drops."""
    if not ceil_mode:
        return window
    counts = window.output_sizes(x, ceil_mode=True)
    geometry = list(zip(counts, window.strides, window.extents, x.shape[2:], window.before, strict=True))
    spans: list[Dim] = [
        (count - 1) * stride + extent - size - before for count, stride, extent, size, before in geometry
    ]
    after = tuple(shapes.maximum(span, 0) for span in spans)
    return window if after == window.after else replace(window, after=after, mode=None)


def _fits_layer(x: Value, window: Window) -> bool:
    if x.rank > 5 or set(window.dilations) != {1} or not window.has_plain_padding:
        return False
    sides = zip(window.before, window.after, window.kernel, strict=True)
    return volume(window.kernel) <= _LARGEST_KERNEL and bool(window.mode or all(max(a, b) < k for a, b, k in sides))


def _pool(kind: str, x: Value, window: Window, *, count_padding: bool = False) -> Value:
    ctx = x.emitter
    result_shape = (*x.shape[:2], *window.output_sizes(x))
    if x.rank == 3:
        return _pool(kind, x[..., None], window.with_unit_axis(), count_padding=count_padding).reshape(result_shape)
    layer = ctx.network.add_pooling_nd(
        x.emitted if _is_quantized(x) else x, getattr(ctx.trt.PoolingType, kind), window.kernel
    )
    window.configure(layer, ctx.trt)
    layer.average_count_excludes_padding = not count_padding
    return ctx.result(layer, x.dtype, result_shape)


def _slide_all(values: list[Value], combine: Combine, window: Window) -> list[Value]:
    """For padded values. The last axis goes first, so that "earlier" means so in row-major order."""
    geometry = zip(window.kernel, window.output_sizes(values[0]), window.strides, window.dilations, strict=True)
    taps = 1
    for axis, (size, count, stride, dilation) in reversed(list(enumerate(geometry, start=2))):
        if taps > 1 and taps * size > _FUSED_TAPS and Quirk.INLINED_SLICES.affects(values[0].emitter.trt):
            values, taps = list(map(primitives.optimization_barrier, values)), 1
        taps *= size
        values = slide(values, combine, axis=axis, size=size, count=count, stride=stride, dilation=dilation)
    return values
