"""Convolutions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from onnx2trt_py.arrays import primitives as p
from onnx2trt_py.arrays.value import Value
from onnx2trt_py.backend.api import Layer
from onnx2trt_py.backend.quirks import Quirk
from onnx2trt_py.emit import hazards
from onnx2trt_py.errors import ErrorCode, invalid, unsupported
from onnx2trt_py.importer.context import Context
from onnx2trt_py.importer.registry import converter
from onnx2trt_py.ops.nn.dynamic_kernels import convolve_patches
from onnx2trt_py.ops.nn.windows import Window
from onnx2trt_py.symbolic.dtypes import BFLOAT16
from onnx2trt_py.symbolic.shapes import Dim, Size, fixed, is_static, maximum, spread, volume

_FEW_CHANNELS = 4


@converter("Conv")
def conv(
    ctx: Context,
    x: Value,
    weights: Value,
    bias: Value | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Sequence[int] | None = None,
    group: int = 1,
    kernel_shape: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
) -> Value:
    """At most three spatial axes. Weights of a dynamic shape take a slower route, through a matrix product."""
    if not is_static(weights.shape) and weights.rank == x.rank and group > 0:
        weights = _with_implied_sizes(weights, x.shape[1] // group, bias, kernel_shape)
        if not is_static(weights.shape):
            window = Window.of(x, weights.shape[2:], strides, dilations, pads, auto_pad)
            return add_bias(convolve_patches(x, weights, window, group), bias)
    kernel = kernel_of(x, weights, bias, kernel_shape, group)
    return convolve(x, weights, bias, Window.of(x, kernel, strides, dilations, pads, auto_pad), group)


def _with_implied_sizes(weights: Value, channels: Dim, bias: Value | None, kernel_shape: Sequence[int] | None) -> Value:
    implied = (weights.shape[0] if bias is None else bias.size, channels, *(kernel_shape or weights.shape[2:]))
    pairs = zip(weights.shape, implied, strict=True)
    return weights.reshape([other if is_static([other]) and not is_static([own]) else own for own, other in pairs])


@converter("ConvTranspose")
def conv_transpose(
    ctx: Context,
    x: Value,
    weights: Value,
    bias: Value | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Sequence[int] | None = None,
    group: int = 1,
    kernel_shape: Sequence[int] | None = None,
    output_padding: Sequence[int] | None = None,
    output_shape: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
) -> Value:
    """At most three spatial axes. The weights' shape must be static."""
    window = Window.of(x, kernel_of(x, weights, bias, kernel_shape, group), strides, dilations, pads, auto_pad)
    count = x.rank - 2
    extras = output_padding or [0] * count
    if len(extras) != count or min(extras) < 0 or (output_shape and len(output_shape) not in (count, x.rank)):
        raise invalid(f"output_padding {output_padding} and output_shape {output_shape} do not fit {x!r}")
    before, after = window.before, window.after
    if output_shape or auto_pad.startswith("SAME"):
        wanted = output_shape[-count:] if output_shape else map(lambda a, b: a * b, x.shape[2:], window.strides)
        totals = [full + extra - size for full, extra, size in zip(_full_sizes(x, window), extras, wanted, strict=True)]
        # An output larger than the kernel reaches grows at its end.
        before = tuple(maximum(total + (auto_pad != "SAME_UPPER"), 0) // 2 for total in totals)
        after = tuple(total - first for total, first in zip(totals, before, strict=True))
    after = tuple(last - extra for last, extra in zip(after, extras, strict=True))
    return _deconvolve(x, weights, bias, replace(window, before=before, after=after, mode=None), group)


def kernel_of(
    x: Value, weights: Value, bias: Value | None, kernel_shape: Sequence[int] | None, group: int
) -> tuple[int, ...]:
    """The kernel's sizes, once the operands are seen to fit each other."""
    kernel = fixed(weights.shape[2:])
    if weights.dtype != x.dtype or weights.rank != x.rank or tuple(kernel_shape or kernel) != kernel or not kernel:
        raise invalid(f"the weights {weights!r} do not fit the input {x!r} and kernel_shape {kernel_shape}")
    if group < 1 or int(weights.shape[0]) % group:
        raise invalid(f"the weights {weights!r} do not divide into {group} group(s)")
    if bias is not None and (bias.dtype != x.dtype or bias.rank != 1):
        raise invalid(f"the bias {bias!r} does not fit the weights {weights!r}")
    return kernel


def convolve(x: Value, weights: Value, bias: Value | None, window: Window, group: int = 1) -> Value:
    if x.rank == 3:
        return _without_unit_axis(convolve(x[..., None], weights[..., None], bias, window.with_unit_axis(), group))
    x = with_channels(x, int(weights.shape[1]) * group)
    if not window.has_plain_padding:
        x, window = window.padded(x)
    result_shape = (x.shape[0], int(weights.shape[0]), *window.output_sizes(x))
    if bias is None and _may_get_faulty_kernel(x, window, group):
        bias = x.emitter.literal((0,) * int(weights.shape[0]), x.dtype)  # That kernel adds no bias.
    return _add_layer(x.emitter.network.add_convolution_nd, x, weights, bias, window, group, result_shape)


def _may_get_faulty_kernel(x: Value, window: Window, group: int) -> bool:
    """TensorRT has a kernel for one column that keeps its length. It is right only if that is fixed and centred."""
    if x.rank != 4 or group > 1 or window.kernel[1] > 1 or window.strides[0] > 1:
        return False
    (batch, channels, length, width), before, after = x.shape, window.before[0], window.after[0]
    may_be_one = all(size == 1 or isinstance(size, Size) for size in (batch, width))  # A profile may fix it.
    is_chosen = may_be_one and int(channels) <= _FEW_CHANNELS and before + after == window.kernel[0] - 1
    is_right = before == after and is_static([length])
    return is_chosen and not is_right and Quirk.NARROW_CONVOLUTION.affects(x.emitter.trt)


def _deconvolve(x: Value, weights: Value, bias: Value | None, window: Window, group: int) -> Value:
    """The window's padding is cut off the result, and added where it is negative."""
    if x.rank == 3:
        return _without_unit_axis(_deconvolve(x[..., None], weights[..., None], bias, window.with_unit_axis(), group))
    x = with_channels(x, int(weights.shape[0]))
    if not _suits_deconvolution(x, window, group):
        return _as_convolution(x, weights, bias, window, group)
    if not window.has_plain_padding:
        zeros = (0,) * len(window.kernel)
        y = _deconvolve(x, weights, None, replace(window, before=zeros, after=zeros), group)
        before, after = ([0, 0, *(-amount for amount in side)] for side in (window.before, window.after))
        return add_bias(p.pad(y, before, after), bias)
    sizes = [size - a - b for size, a, b in zip(_full_sizes(x, window), window.before, window.after, strict=True)]
    result_shape = (x.shape[0], int(weights.shape[1]) * group, *sizes)
    return _add_layer(x.emitter.network.add_deconvolution_nd, x, weights, bias, window, group, result_shape)


def _suits_deconvolution(x: Value, window: Window, group: int) -> bool:
    strided = max(window.strides) > 1
    lacks_kernel = x.dtype == BFLOAT16 or (strided and max(window.dilations) > 1)
    if lacks_kernel and Quirk.DECONVOLUTION_KERNELS.affects(x.emitter.trt):
        return False
    geometry = zip(x.shape[2:], window.strides, window.extents, window.before, window.after, strict=True)
    may_be_short = any(
        stride > 1 and extent - before - after in range(1, stride) and (size == 1 or isinstance(size, Size))
        for size, stride, extent, before, after in geometry
    )
    if may_be_short and Quirk.SHORT_DECONVOLUTION.affects(x.emitter.trt):
        return False
    is_wide = is_static(x.shape[-1:]) and x.shape[-1] != 1 and len(set(window.strides)) == 1
    may_be_narrow = group > 1 and strided and not is_static(x.shape) and not is_wide
    return not (may_be_narrow and Quirk.GROUPED_DECONVOLUTION.affects(x.emitter.trt))


def _as_convolution(x: Value, weights: Value, bias: Value | None, window: Window, group: int) -> Value:
    """The mirrored kernel, over the input with zeros between its elements."""
    channels, maps = fixed(weights.shape[:2])
    taps = weights.reshape((group, channels // group, maps, volume(window.kernel)))[..., ::-1]
    mirrored = taps.transpose([0, 2, 1, 3]).reshape((group * maps, channels // group, *window.kernel))
    for axis, stride in enumerate(window.strides, start=2):
        if stride > 1:
            outer, size, inner = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
            spaced = p.pad(
                x.reshape((*outer, size, 1, *inner)),
                [0] * (x.rank + 1),
                spread([axis + 1], [stride - 1], [0] * (x.rank + 1)),
            )
            x = spaced.reshape((*outer, size * stride, *inner))
    before = tuple(extent - 1 - cut for extent, cut in zip(window.extents, window.before, strict=True))
    ends = zip(window.extents, window.strides, window.after, strict=True)
    after = tuple(extent - stride - cut for extent, stride, cut in ends)  # The last element has its zeros too.
    return convolve(x, mirrored, bias, replace(window, strides=(1,) * len(before), before=before, after=after), group)


def _full_sizes(x: Value, window: Window) -> list[Dim]:
    """The sizes of a transposed convolution without padding."""
    geometry = zip(x.shape[2:], window.strides, window.extents, strict=True)
    return [(size - 1) * stride + extent for size, stride, extent in geometry]


def _without_unit_axis(y: Value) -> Value:
    return y.reshape(y.shape[:-1])


def with_channels(x: Value, channels: int) -> Value:
    """TensorRT must know the channels, even where the model leaves them open."""
    if isinstance(x.shape[1], int) and x.shape[1] != channels:
        raise invalid(f"the weights need {channels} channel(s), and the input is {x!r}")
    return x.reshape((x.shape[0], channels, *x.shape[2:]))


def add_bias(y: Value, bias: Value | None) -> Value:
    return y if bias is None else y + bias.reshape((1, y.shape[1], *[1] * (y.rank - 2)))


def _add_layer(
    add: Callable[..., Layer],
    x: Value,
    weights: Value,
    bias: Value | None,
    window: Window,
    group: int,
    result_shape: tuple[Dim, ...],
) -> Value:
    """A kernel that is a tensor goes straight in: behind a dequantize layer, TensorRT then computes on integers."""
    ctx, maps = x.emitter, result_shape[1]
    if x.rank > 5:
        raise unsupported("TensorRT convolves at most three spatial axes", ErrorCode.UNSUPPORTED_NODE_SHAPE)
    if weights.constant is None and hazards.picks_int8_convolution(ctx.layers, weights.tensor()):
        weights = weights + ctx.literal(0, weights.dtype, weights.rank)  # It then convolves in floats.
    operands = {"kernel": weights} if bias is None else {"kernel": weights, "bias": bias.reshape((maps,))}
    tensors = {index: one.tensor() for index, one in enumerate(operands.values(), start=1) if one.constant is None}
    layer = add(x, maps, window.kernel, ctx.trt.Weights(), ctx.trt.Weights())
    ctx.weights.attach(layer, **{name: one for name, one in operands.items() if one.constant is not None})
    for index, tensor in tensors.items():
        layer.set_input(index, tensor)
    layer.num_groups, layer.dilation_nd = group, window.dilations
    window.configure(layer, ctx.trt)
    return ctx.result(layer, x.dtype, result_shape)
