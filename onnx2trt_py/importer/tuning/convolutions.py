"""Convolutions whose shapes leave most of a kernel's tile idle, or most of the GPU."""

from __future__ import annotations

import math

import numpy as np

from onnx2trt_py.arrays.primitives.convolution import Convolution, add_bias, convolve, with_zeros
from onnx2trt_py.arrays.primitives.generation import arange
from onnx2trt_py.arrays.primitives.indexing import gather
from onnx2trt_py.arrays.primitives.movement import cut_along, cut_to, pad_to
from onnx2trt_py.arrays.primitives.pooling import average_pool
from onnx2trt_py.arrays.primitives.promotion import where
from onnx2trt_py.arrays.primitives.reduction import reduce
from onnx2trt_py.arrays.value import Value
from onnx2trt_py.backend.api import inputs_of
from onnx2trt_py.emit import hazards
from onnx2trt_py.emit.dataflow import Dataflow
from onnx2trt_py.emit.epilogues import POINTWISE, follows_convolution
from onnx2trt_py.emit.layer_index import Step
from onnx2trt_py.importer.context import Context
from onnx2trt_py.importer.precision.constants import peak
from onnx2trt_py.importer.tuning.constants import beside_constant, value_of
from onnx2trt_py.symbolic.bounds import is_within
from onnx2trt_py.symbolic.dtypes import FLOAT16, FLOAT32
from onnx2trt_py.symbolic.shapes import fixed, volume
from onnx2trt_py.symbolic.windows import Window

_ALIGNMENT = 8  # The fast kernels want channels in multiples of this.
_IMAGE_CHANNELS, _MANY_TAPS = 4, 16
_LONG_SUM_BYTES, _FEW_RESULTS = 8192, 2**19
_PARTS, _PART_CHANNELS = 4, 32  # Narrower groups get the slow kernels of depthwise convolutions.
_FEW_WEIGHTS, _FEW_TERMS = 2**18, 2**24
_MANY_PIXELS = 512
_LEAST_PEAK = 2.0**-10  # Of a float16 kernel, whose smaller weights must not all be subnormal.


def in_other_shapes(ctx: Context, flow: Dataflow, step: Step) -> Value | None:
    found = _operands(ctx, step)
    return None if found is None else _faster(ctx, flow, found, step)


def with_scale_folded(ctx: Context, flow: Dataflow, step: Step) -> Value | None:
    """For `convolution * factors + shifts`, as a frozen batch normalization is exported."""
    layers = ctx.layers
    terms = beside_constant(layers, step, "SUM")
    factors = None if terms is None else beside_constant(layers, layers.index.producer(terms[0]), "PROD")
    found = None if factors is None else _operands(ctx, layers.index.producer(factors[0]))
    if terms is None or factors is None or found is None or found.bias is not None:
        return None
    maps, scale, shift = found.weights.shape[0], value_of(ctx, factors[1]), value_of(ctx, terms[1])
    if scale is None or shift is None or not scale.shape == shift.shape == (1, maps, 1, 1):
        return None
    if len(flow.users(factors[0])) > 1 or not _stays_in_range(found.weights, scale):
        return None
    kernel = _as_tensor(found.weights) * ctx.wrap(factors[1]).reshape((maps, 1, 1, 1))
    scaled = found._replace(weights=kernel, bias=shift.reshape((maps,)))
    y = _faster(ctx, flow, scaled, step)
    return convolve(*scaled) if y is None else y


def _stays_in_range(weights: Value, scale: Value) -> bool:
    """Whether their product would neither overflow, nor lose its bits in most channels."""
    if weights.dtype != FLOAT16:
        return True
    largest, factors = peak(weights.require_constant("a kernel")), np.abs(scale.require_constant("a scale"))
    typical, greatest = largest * float(np.median(factors)), largest * float(factors.max())
    return typical > _LEAST_PEAK and greatest < float(np.finfo(FLOAT16).max)


def _operands(ctx: Context, step: Step | None) -> Convolution | None:
    """Of a layer on two spatial axes, with constant weights and one group. `x` is what the layer reads now."""
    found = None if step is None else ctx.layers.operands.get(step.outputs[0])
    if step is None or not isinstance(found, Convolution) or step.position in ctx.layers.record.tf32_safe:
        return None
    is_plain = found.groups == 1 and found.x.rank == 4 and step.layer.num_inputs == 1
    return found._replace(x=ctx.wrap(step.inputs[0], None, found.x.shape)) if is_plain else None


def _as_tensor(weights: Value) -> Value:
    """The builder then rearranges it, under its own name."""
    return weights.emitter.wrap(weights.tensor())


def _faster(ctx: Context, flow: Dataflow, found: Convolution, last: Step) -> Value | None:
    x, weights, _, window, _ = found
    if x.shape[2:] == window.kernel == (1, 1) and not window.has_padding:
        is_light = is_within(weights.size, _FEW_WEIGHTS) or is_within(x.shape[0] * weights.size, _FEW_TERMS)
        return _on_one_pixel(found) if is_light and not hazards.may_be_joined(flow, last.outputs[0]) else None
    is_image = int(weights.shape[1]) <= _IMAGE_CHANNELS and min(window.kernel) > 1
    if is_image and math.prod(window.kernel) >= _MANY_TAPS and max(window.dilations) == 1 and not window.mode:
        return _in_patches(found) if window.kernel == window.strides and not window.has_padding else _in_rows(found)
    return in_partial_sums(found, _LONG_SUM_BYTES) if has_one_shape(ctx) else None


def has_one_shape(ctx: Context) -> bool:
    """Where shapes vary, kernels for single shapes are not safe for all convolutions, and `Engine` does without."""
    if ctx.size_ranges:
        return all(least == most for least, most in ctx.size_ranges.values())
    return all(-1 not in tensor.shape[:] for tensor in inputs_of(ctx.layers.network))


def _on_one_pixel(found: Convolution) -> Value:
    """As in a squeeze-and-excitation block. A reduction starts sooner than a kernel with tiles."""
    x, weights, bias, _, _ = found
    rows, kernel = (
        x.reshape(x.shape[:2]).astype(FLOAT32),
        _as_tensor(weights).reshape(weights.shape[:2]).astype(FLOAT32),
    )
    y = reduce("SUM", rows[:, None] * kernel, [2]).astype(x.dtype)
    return add_bias(y, bias).reshape((*y.shape, 1, 1))


def _in_patches(found: Convolution) -> Value:
    """A kernel pads an image's few channels to a whole tile at each tap. So here a patch's taps become channels."""
    x, weights, bias, window, _ = found
    (batch, channels, *_), (rows, columns), (height, width) = x.shape, window.kernel, window.output_sizes(x.shape)
    x = cut_to(x, (batch, channels, height * rows, width * columns))
    x = x.reshape((batch, channels, height, rows, width, columns)).transpose((0, 3, 5, 1, 2, 4))
    kernel = _aligned(_as_tensor(weights).transpose((0, 2, 3, 1)).reshape((weights.shape[0], -1, 1, 1)))
    x = pad_to(x.reshape((batch, rows * columns * channels, height, width)), (batch, kernel.shape[1], height, width))
    return convolve(x, kernel, bias, Window.of(x.shape, 1), 1)


def _in_rows(found: Convolution) -> Value:
    """Where patches overlap, one row of taps becomes the channels. No pixel meets a made-up weight of zero."""
    x, weights, bias, window, _ = found
    (batch, channels, height, width), (rows, columns) = x.shape, window.kernel
    kernel = _aligned(_as_tensor(weights).transpose((0, 3, 1, 2)).reshape((weights.shape[0], -1, rows, 1)))
    taps, starts = (arange(x.emitter, count) for count in (kernel.shape[1], window.output_sizes(x.shape)[1]))
    places = (starts[:, None] * window.strides[1] - window.before[1]) * channels + taps
    is_met = (places >= 0) & (places < width * channels) & (taps < columns * channels)
    lines = x.transpose((0, 2, 3, 1)).reshape((batch, height, width * channels))
    x = where(is_met, gather(lines, where(is_met, places, 0), 2), 0).transpose((0, 3, 1, 2))
    column = Window.of(x.shape, (rows, 1), (window.strides[0], 1), [(window.before[0], window.after[0]), 0])
    return convolve(x, kernel, bias, column, 1)


def _aligned(kernel: Value) -> Value:
    return with_zeros(kernel, 1, -int(kernel.shape[1]) % _ALIGNMENT)


def in_partial_sums(found: Convolution, least_bytes: int) -> Value | None:
    """For long sums and few results: groups of channels are summed side by side, which occupies more of the GPU."""
    x, weights, bias, window, _ = found
    maps, channels, *taps = fixed(weights.shape)
    if channels * math.prod(taps) * x.dtype.itemsize < least_bytes or channels % (_PARTS * _PART_CHANNELS):
        return None
    if maps % _ALIGNMENT or not is_within(volume((x.shape[0], maps, *window.output_sizes(x.shape))), _FEW_RESULTS):
        return None
    kernel = _as_tensor(weights).reshape((maps, _PARTS, -1, *taps)).transpose((1, 0, 2, 3, 4))
    sums = convolve(x, kernel.reshape((_PARTS * maps, -1, *taps)), None, window, _PARTS)
    first, *others = (cut_along(sums, 1, part * maps, maps) for part in range(_PARTS))
    return add_bias(sum(others, first), bias)


def mean_by_pooling(ctx: Context, flow: Dataflow, step: Step) -> Value | None:
    """For the mean of each channel of a convolution's result, whose layout a reduction reads slowly."""
    layers, layer, operand = ctx.layers, ctx.layers.typed(step), step.inputs[0]
    dims = operand.shape[:]
    if layer.op.name != "AVG" or layer.axes != 0b1100 or len(dims) != 4 or min(dims[1:]) < 1:
        return None
    if dims[2] * dims[3] < _MANY_PIXELS or not follows_convolution(layers, operand):
        return None
    if hazards.may_be_joined(flow, step.outputs[0], lambda one: one.kind in POINTWISE):
        return None
    x = ctx.wrap(operand)
    mean = average_pool(x, Window.of(x.shape, x.shape[2:]))
    return mean if layer.keep_dims else mean.reshape(mean.shape[:2])
