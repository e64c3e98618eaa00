"""Convolutions of floats, plain and transposed."""

from __future__ import annotations

import operator
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from onnx2trt_py.arrays.primitives.generation import arange
from onnx2trt_py.arrays.primitives.indexing import gather
from onnx2trt_py.arrays.primitives.movement import ZeroPadding, concat, cut_along, expand, pad
from onnx2trt_py.arrays.primitives.reduction import matmul
from onnx2trt_py.arrays.primitives.sliding import configure, padded
from onnx2trt_py.backend.api import Layer
from onnx2trt_py.backend.quirks import Quirk
from onnx2trt_py.emit import hazards
from onnx2trt_py.errors import ErrorCode, invalid, unsupported
from onnx2trt_py.symbolic.axes import spread
from onnx2trt_py.symbolic.dtypes import BFLOAT16, INT32
from onnx2trt_py.symbolic.shapes import (
    Shape,
    Size,
    conflict,
    fixed,
    is_static,
    maximum,
    volume,
)
from onnx2trt_py.symbolic.windows import Window

if TYPE_CHECKING:
    from onnx2trt_py.arrays.value import Value

_FEW_CHANNELS = 4


class Convolution(NamedTuple):
    """What a layer was made of."""

    x: Value
    weights: Value
    bias: Value | None
    window: Window
    groups: int


def check_operands(x: Value, weights: Value, bias: Value | None, groups: int) -> None:
    if weights.dtype != x.dtype or weights.rank != x.rank or x.rank < 3:
        raise invalid(f"the weights {weights!r} do not fit the input {x!r}")
    if groups < 1 or (isinstance(weights.shape[0], int) and weights.shape[0] % groups):
        raise invalid(f"the weights {weights!r} do not divide into {groups} group(s)")
    if bias is not None and (bias.dtype != x.dtype or bias.rank != 1):
        raise invalid(f"the bias {bias!r} does not fit the weights {weights!r}")


def convolve(x: Value, weights: Value, bias: Value | None, window: Window, groups: int) -> Value:
    if not is_static(weights.shape):
        return add_bias(_convolve_patches(x, weights, window, groups), bias)
    x, window = _with_padding_taken_in(x, window)
    if x.rank == 3:
        return _without_unit_axis(convolve(x[..., None], weights[..., None], bias, window.with_unit_axis(), groups))
    x = with_channels(x, int(weights.shape[1]) * groups)
    if not window.has_plain_padding:
        x, window = padded(x, window)
    result_shape = (x.shape[0], int(weights.shape[0]), *window.output_sizes(x.shape))
    geometry = weights.shape[1:], window.strides, window.dilations
    if spare := hazards.spare_groups(x.emitter.layers, x.shape, groups, geometry):
        return cut_along(
            _with_spare_groups(Convolution(x, weights, bias, window, groups), spare), 1, 0, result_shape[1]
        )
    if bias is None and _may_get_faulty_kernel(x, window, groups):
        bias = x.emitter.literal((0,) * int(weights.shape[0]), x.dtype)  # That kernel adds no bias.
    y = _add_layer(x.emitter.network.add_convolution_nd, x, weights, bias, window, groups, result_shape)
    x.emitter.layers.operands[y.emitted] = Convolution(x, weights, bias, window, groups)
    return y


def _with_padding_taken_in(x: Value, window: Window) -> tuple[Value, Window]:
    """Zeros that were just put around the image cost nothing as the layer's own."""
    earlier = x.emitter.layers.operands.get(x.emitted)
    if not isinstance(earlier, ZeroPadding) or earlier.x.dtype != x.dtype or earlier.x.rank != x.rank or window.mode:
        return x, window
    amounts = earlier.before + earlier.after + window.before + window.after
    if not is_static(amounts) or min(fixed(amounts)) < 0 or any(earlier.before[:2] + earlier.after[:2]):
        return x, window
    before, after = (
        tuple(map(operator.add, one[2:], own))
        for one, own in ((earlier.before, window.before), (earlier.after, window.after))
    )
    is_usual = all(max(ends) < extent for *ends, extent in zip(before, after, window.extents, strict=True))
    return (earlier.x, replace(window, before=before, after=after)) if is_usual else (x, window)


def _with_spare_groups(given: Convolution, spare: int) -> Value:
    """They are zeros, and follow the others."""
    x, weights, bias, window, groups = given
    maps, channels = int(weights.shape[0]) // groups * spare, int(weights.shape[1]) * spare
    x = pad(x, [0] * x.rank, spread([1], [channels], [0] * x.rank))
    wide_bias = None if bias is None else with_zeros(bias.reshape(weights.shape[:1]), 0, maps)
    return convolve(x, with_zeros(weights, 0, maps), wide_bias, window, groups + spare)


def with_zeros(weights: Value, axis: int, count: int) -> Value:
    """At the end of an axis. The builder folds this concatenation, so the weights keep their name."""
    emitter = weights.emitter
    zeros = emitter.constant(np.zeros(fixed(spread([axis], [count], weights.shape)), weights.dtype))
    return concat([emitter.wrap(weights.tensor(), weights.dtype), zeros], axis)


def _convolve_patches(x: Value, weights: Value, window: Window, groups: int) -> Value:
    """For a kernel whose shape is known only at run time, which TensorRT's layer cannot take.

    It is a matrix product with the input's patches, which take the input's memory times the kernel's size.
    """
    x, window = padded(x, window)
    (batch, channels, *sizes), maps, counts = x.shape, weights.shape[0], window.output_sizes(x.shape)
    taps = corners = x.emitter.literal(0, INT32)  # Positions in the flattened image.
    geometry = zip(sizes, window.kernel, counts, window.dilations, window.strides, strict=True)
    for size, length, count, dilation, stride in geometry:
        taps = taps[..., None] * size + arange(x.emitter, maximum(length, 0)) * dilation
        corners = corners[..., None] * size + arange(x.emitter, maximum(count, 0)) * stride
    positions = taps.reshape((taps.size, 1)) + corners.reshape((1, corners.size))
    patches = gather(x.reshape((batch, channels, volume(sizes))), positions, 2)
    depth = weights.shape[1] * taps.size
    rows = weights.reshape((groups, maps // groups, depth))
    return matmul(rows, patches.reshape((batch, groups, depth, corners.size))).reshape((batch, maps, *counts))


def _may_get_faulty_kernel(x: Value, window: Window, groups: int) -> bool:
    """TensorRT has a kernel for one column that keeps its length. It is right only if that is fixed and centred."""
    if x.rank != 4 or groups > 1 or window.kernel[1] > 1 or window.strides[0] > 1:
        return False
    (batch, channels, length, width), before, after = x.shape, window.before[0], window.after[0]
    may_be_one = all(size == 1 or isinstance(size, Size) for size in (batch, width))  # A profile may fix it.
    is_chosen = may_be_one and int(channels) <= _FEW_CHANNELS and before + after == window.kernel[0] - 1
    is_right = before == after and is_static([length])
    return is_chosen and not is_right and Quirk.NARROW_CONVOLUTION.affects(x.emitter.trt)


def convolve_transposed(x: Value, weights: Value, bias: Value | None, window: Window, groups: int) -> Value:
    if x.rank == 3:
        y = convolve_transposed(x[..., None], weights[..., None], bias, window.with_unit_axis(), groups)
        return _without_unit_axis(y)
    x = with_channels(x, int(weights.shape[0]))
    if not _suits_deconvolution(x, window, groups):
        return _as_convolution(x, weights, bias, window, groups)
    if not window.has_plain_padding:
        y = convolve_transposed(x, weights, None, window.without_padding(), groups)
        before, after = ([0, 0, *(-amount for amount in side)] for side in (window.before, window.after))
        return add_bias(pad(y, before, after), bias)
    result_shape = (x.shape[0], int(weights.shape[1]) * groups, *window.transposed_sizes(x.shape))
    return _add_layer(x.emitter.network.add_deconvolution_nd, x, weights, bias, window, groups, result_shape)


def _suits_deconvolution(x: Value, window: Window, groups: int) -> bool:
    strided = max(window.strides) > 1
    lacks_kernel = x.dtype == BFLOAT16 or (strided and max(window.dilations) > 1)
    if lacks_kernel and Quirk.DECONVOLUTION_KERNELS.affects(x.emitter.trt):
        return False
    may_be_short = any(
        stride > 1 and extent - before - after in range(1, stride) and (size == 1 or isinstance(size, Size))
        for size, extent, stride, before, after in window.along_axes(x.shape)
    )
    if may_be_short and Quirk.SHORT_DECONVOLUTION.affects(x.emitter.trt):
        return False
    is_wide = is_static(x.shape[-1:]) and x.shape[-1] != 1 and len(set(window.strides)) == 1
    may_be_narrow = groups > 1 and strided and not is_static(x.shape) and not is_wide
    return not (may_be_narrow and Quirk.GROUPED_DECONVOLUTION.affects(x.emitter.trt))


def _as_convolution(x: Value, weights: Value, bias: Value | None, window: Window, groups: int) -> Value:
    """The mirrored kernel, over the input with zeros between its elements."""
    channels, maps = fixed(weights.shape[:2])
    taps = weights.reshape((groups, channels // groups, maps, volume(window.kernel)))[..., ::-1]
    mirrored = taps.transpose([0, 2, 1, 3]).reshape((groups * maps, channels // groups, *window.kernel))
    for axis, stride in enumerate(window.strides, start=2):
        if stride > 1:
            outer, size, inner = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
            spaced = pad(
                x.reshape((*outer, size, 1, *inner)),
                [0] * (x.rank + 1),
                spread([axis + 1], [stride - 1], [0] * (x.rank + 1)),
            )
            x = spaced.reshape((*outer, size * stride, *inner))
    before = tuple(extent - 1 - cut for extent, cut in zip(window.extents, window.before, strict=True))
    ends = zip(window.extents, window.strides, window.after, strict=True)
    after = tuple(extent - stride - cut for extent, stride, cut in ends)  # The last element has its zeros too.
    return convolve(x, mirrored, bias, replace(window, strides=(1,) * len(before), before=before, after=after), groups)


def _without_unit_axis(y: Value) -> Value:
    return y.reshape(y.shape[:-1])


def with_channels(x: Value, channels: int) -> Value:
    """TensorRT must know the channels, even where the model leaves them open."""
    if conflict(x.shape[1], channels):
        raise invalid(f"the weights need {channels} channel(s), and the input is {x!r}")
    return x.reshape((x.shape[0], channels, *x.shape[2:]))


def add_bias(y: Value, bias: Value | None) -> Value:
    return y if bias is None else y + bias.reshape((1, y.shape[1], *[1] * (y.rank - 2)))


def as_kernel(x: Value, weights: Value) -> Value:
    """With the workarounds for quantized weights."""
    emitter = x.emitter
    if weights.constant is not None:
        return weights
    layers, kernel = emitter.layers, weights.tensor()
    in_floats = hazards.picks_int8_convolution(layers, kernel) or hazards.has_unlike_factors(layers, x.tensor(), kernel)
    if not in_floats and (step := hazards.scales_fp8_kernel_once(layers, x.tensor(), kernel)):
        if step.outputs[0] is kernel and kernel.shape[0] > 1:
            scales = expand(emitter.wrap(step.inputs[1]).reshape((1,)), weights.shape[:1])
            layer = emitter.network.add_dequantize(step.inputs[0], scales, kernel.dtype)
            layer.axis = 0
            return emitter.result(layer, weights.dtype, weights.shape)
        in_floats = True
    # A layer between keeps the kernel from being taken as quantized.
    return weights + emitter.literal(0, weights.dtype, weights.rank) if in_floats else weights


def _add_layer(
    add: Callable[..., Layer],
    x: Value,
    weights: Value,
    bias: Value | None,
    window: Window,
    groups: int,
    result_shape: Shape,
) -> Value:
    """A kernel that is a tensor goes straight in: behind a dequantize layer, TensorRT then computes on integers."""
    emitter, maps = x.emitter, result_shape[1]
    if x.rank > 5:
        raise unsupported("TensorRT convolves at most three spatial axes", ErrorCode.UNSUPPORTED_NODE_SHAPE)
    weights = as_kernel(x, weights)
    operands = {"kernel": weights} if bias is None else {"kernel": weights, "bias": bias.reshape((maps,))}
    tensors = {index: one.tensor() for index, one in enumerate(operands.values(), start=1) if one.constant is None}
    layer = add(x, maps, window.kernel, emitter.trt.Weights(), emitter.trt.Weights())
    emitter.weights.attach(layer, **{name: one for name, one in operands.items() if one.constant is not None})
    for index, tensor in tensors.items():
        layer.set_input(index, tensor)
    layer.num_groups, layer.dilation_nd = groups, window.dilations
    configure(layer, window, emitter.trt)
    return emitter.result(layer, x.dtype, result_shape)
