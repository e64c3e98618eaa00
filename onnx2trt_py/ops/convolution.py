"""Convolutions."""

from __future__ import annotations

from collections.abc import Sequence

from onnx2trt_py.errors import ErrorCode, invalid, unsupported
from onnx2trt_py.importer.context import Context
from onnx2trt_py.importer.registry import converter
from onnx2trt_py.importer.shape import fixed
from onnx2trt_py.importer.value import Value
from onnx2trt_py.ops.windows import Window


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
    """At most three spatial axes. The weights' shape must be static."""
    kernel = fixed(weights.shape[2:])
    if weights.dtype != x.dtype or weights.rank != x.rank or tuple(kernel_shape or kernel) != kernel:
        raise invalid(f"the weights {weights!r} do not fit the input {x!r} and kernel_shape {kernel_shape}")
    if bias is not None and (bias.dtype != x.dtype or bias.rank != 1):
        raise invalid(f"the bias {bias!r} does not fit the weights {weights!r}")
    return convolve(x, weights, bias, Window.of(x, kernel, strides, dilations, pads, auto_pad), group)


def convolve(x: Value, weights: Value, bias: Value | None, window: Window, group: int = 1) -> Value:
    ctx = x.ctx
    if x.rank == 3:
        return convolve(x[..., None], weights[..., None], bias, window.with_unit_axis(), group)[..., 0]
    if x.rank > 5:
        raise unsupported("TensorRT convolves at most three spatial axes", ErrorCode.UNSUPPORTED_NODE_SHAPE)
    maps, channels = int(weights.shape[0]), int(weights.shape[1]) * group
    if isinstance(x.shape[1], int) and x.shape[1] != channels:
        raise invalid(f"the weights {weights!r} in {group} group(s) need {channels} channels, and the input is {x!r}")
    x = x.reshape((x.shape[0], channels, *x.shape[2:]))  # TensorRT must know the channels.
    if not window.has_plain_padding:
        x, window = window.padded(x)
    result_shape = (x.shape[0], maps, *window.output_sizes(x))

    kernel = None if weights.constant is not None else weights.tensor()
    own_bias = bias if bias is not None and bias.constant is not None and kernel is None else None
    layer = ctx.network.add_convolution_nd(x, maps, window.kernel, ctx.trt.Weights(), ctx.trt.Weights())
    if kernel is None:
        ctx.weights.attach(layer, kernel=weights)
    else:
        layer.set_input(1, kernel)
    if own_bias is not None:
        ctx.weights.attach(layer, bias=own_bias.reshape((maps,)))
    layer.num_groups, layer.stride_nd, layer.dilation_nd = group, window.strides, window.dilations
    layer.pre_padding, layer.post_padding = window.before, window.after
    y = ctx.result(layer, x.dtype, result_shape)
    return y if bias is None or own_bias is not None else y + bias.reshape((1, maps, *[1] * (x.rank - 2)))
