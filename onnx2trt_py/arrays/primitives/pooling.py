"""Pooling: TensorRT's layer where it fits, and otherwise sliding reductions, one axis at a time."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

from onnx2trt_py.arrays.primitives.elementwise import maximum
from onnx2trt_py.arrays.primitives.generation import arange, full
from onnx2trt_py.arrays.primitives.precise import precise_divide
from onnx2trt_py.arrays.primitives.promotion import where
from onnx2trt_py.arrays.primitives.sliding import configure, padded, slide
from onnx2trt_py.errors import invalid
from onnx2trt_py.symbolic import dtypes
from onnx2trt_py.symbolic.dtypes import FLOAT16, FLOAT32, INT32
from onnx2trt_py.symbolic.shapes import volume
from onnx2trt_py.symbolic.windows import Window

if TYPE_CHECKING:
    from onnx2trt_py.arrays.value import Value

_LARGEST_KERNEL = 99_999


def average_pool(x: Value, given: Window, *, ceil_mode: bool = False, counts_padding: bool = True) -> Value:
    if not dtypes.is_float(x.dtype):
        raise invalid(f"only floats can be averaged, and the input is {x!r}")
    window = given.rounded_up(x.shape) if ceil_mode else given
    if counts_padding:
        if window is given:
            return _mean_with_zeros(x, window)
        x, unpadded = padded(x, given)  # What ceil mode adds never counts.
        window = replace(unpadded, after=tuple(a - b for a, b in zip(window.after, given.after, strict=True)))
    if _fits_layer(x, window):
        return _pool("AVERAGE", x, window)
    if not window.has_padding:
        return _mean_with_zeros(x, window)
    ones = full(x.emitter, (1, 1, *x.shape[2:]), 1, x.dtype)
    mean = _mean_with_zeros(x, window) / _mean_with_zeros(ones, window)
    return _with_exact_form(mean, lambda: precise_mean(x, window, counts_padding=False))


def sum_pool(x: Value, window: Window) -> Value:
    """For floats."""
    mean = _mean_with_zeros(x, window)
    if volume(window.kernel) == 1:
        return mean
    return _with_exact_form(mean * volume(window.kernel), lambda: _sums(x, window))


def precise_mean(x: Value, window: Window, *, counts_padding: bool) -> Value:
    """The nearest float32 to each window's sum over its count, which the layer's own division does not give."""
    if counts_padding or not window.has_padding:
        return precise_divide(_sums(x, window), x.emitter.literal(math.prod(window.kernel), FLOAT32))
    return precise_divide(_sums(x, window), _sums(full(x.emitter, (1, 1, *x.shape[2:]), 1, FLOAT32), window))


def _with_exact_form(y: Value, compute: Callable[[], Value]) -> Value:
    """For the result of a multiplication or division. `compute` takes its place if it turns out to be rounded."""
    if y.dtype == FLOAT32 and y.known is None:
        y.emitter.layers.exact_forms[y.tensor()] = compute
    return y


def _sums(x: Value, window: Window) -> Value:
    if window.has_padding:
        x, window = padded(x, window)
    return slide([x.astype(FLOAT32)], lambda a, b: [a[0] + b[0]], window)[0]


def _mean_with_zeros(x: Value, window: Window) -> Value:
    """The padding counts."""
    if window.before != window.after or not _fits_layer(x, window):
        x, window = padded(x, window)
    if _fits_layer(x, window):
        return _pool("AVERAGE", x, window, counts_padding=True)
    return (_sums(x, window) / volume(window.kernel)).astype(x.dtype)


def max_pool(x: Value, window: Window) -> Value:
    """It may pass a NaN over."""
    dtype = x.dtype
    if x.rank > 3 and _is_quantized(x) and _fits_layer(x, window):
        return _pool("MAX", x, window)
    if not dtypes.is_float(dtype) and dtype.itemsize == 1:  # float16 holds these exactly.
        x = x.astype(FLOAT16)
    if not _fits_layer(x, window):
        x, window = padded(x, window, dtypes.limits(dtype)[0])
    if _fits_layer(x, window):
        return _pool("MAX", x, window).astype(dtype)
    return slide([x], lambda a, b: [maximum(a[0], b[0])], window)[0].astype(dtype)


def _is_quantized(x: Value) -> bool:
    """Whether a quantize layer made it. Pooled as it is, it leaves no cast between that and the dequantize layer."""
    tensor = x.emitted
    return (
        x.dtype == dtypes.INT8
        and tensor is not None
        and tensor.dtype == x.emitter.trt.int8
        and not tensor.is_network_input
    )


def maxima_and_positions(x: Value, window: Window, *, column_major: bool) -> tuple[Value, Value]:
    """Each position is that of the first maximum, and counts within its own image and channel."""

    def first_maximum(earlier: list[Value], later: list[Value]) -> list[Value]:
        wins = (later[0] > earlier[0]) | (earlier[1] < 0)
        return [where(wins, b, a) for a, b in zip(earlier, later, strict=True)]

    sizes = x.shape[2:]
    positions = arange(x.emitter, volume(sizes), INT32).reshape(sizes[::-1] if column_major else sizes)
    if column_major:
        positions = positions.transpose(range(len(sizes))[::-1])
    positions, _ = padded(positions[None, None], window, -1)
    x, window = padded(x, window, dtypes.limits(x.dtype)[0])
    maxima, positions = slide([x, positions], first_maximum, window)
    return maxima, positions


def _fits_layer(x: Value, window: Window) -> bool:
    if not dtypes.is_float(x.dtype) and not _is_quantized(x):
        return False
    if x.rank > 5 or set(window.dilations) != {1} or not window.has_plain_padding:
        return False
    sides = zip(window.before, window.after, window.kernel, strict=True)
    return volume(window.kernel) <= _LARGEST_KERNEL and bool(window.mode or all(max(a, b) < k for a, b, k in sides))


def _pool(kind: str, x: Value, window: Window, *, counts_padding: bool = False) -> Value:
    emitter = x.emitter
    result_shape = (*x.shape[:2], *window.output_sizes(x.shape))
    if x.rank == 3:
        return _pool(kind, x[..., None], window.with_unit_axis(), counts_padding=counts_padding).reshape(result_shape)
    layer = emitter.network.add_pooling_nd(
        x.emitted if _is_quantized(x) else x, getattr(emitter.trt.PoolingType, kind), window.kernel
    )
    configure(layer, window, emitter.trt)
    layer.average_count_excludes_padding = not counts_padding
    return emitter.result(layer, x.dtype, result_shape)
