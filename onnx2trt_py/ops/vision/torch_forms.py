"""ONNX's sampling operators with torch's arguments, which the vendors' plugins have too."""

from __future__ import annotations

from collections.abc import Sequence

from onnx2trt_py.arrays.value import Value
from onnx2trt_py.errors import invalid
from onnx2trt_py.importer.context import Context
from onnx2trt_py.ops.vision.layouts import require_among, require_positive, shaped


def grid_sample(ctx: Context, x: Value, grid: Value, interpolation_mode: int, padding_mode: int, aligned: int) -> Value:
    require_among(range(3), interpolation_mode=interpolation_mode, padding_mode=padding_mode)
    mode, padding = ("linear", "nearest", "cubic")[interpolation_mode], ("zeros", "border", "reflection")[padding_mode]
    return ctx.op.GridSample(x, grid, mode=mode, padding_mode=padding, align_corners=int(bool(aligned)))


def deform_conv(
    ctx: Context,
    inputs: tuple[Value, Value, Value | None, Value, Value | None],
    window: tuple[Sequence[int], Sequence[int], Sequence[int]],
    groups: int,
    offset_groups: int,
) -> Value:
    """`window` is the stride, padding and dilation, each as height and width."""
    (x, offset, mask, weight, bias), (stride, padding, dilation) = inputs, window
    if any(len(pair) != 2 for pair in window) or min(*stride, *dilation) < 1 or min(padding) < 0:
        raise invalid(f"the stride, padding and dilation must each be a height and a width, and are {window}")
    require_positive(groups=groups, deform_groups=offset_groups)
    batch, _, *lengths = shaped(x, "the input", None, None, None, None).shape
    kernel = shaped(weight, "the weights", None, None, None, None).shape[2:]
    size = [(n + 2 * p - d * (k - 1) - 1) // s + 1 for n, k, s, p, d in zip(lengths, kernel, *window, strict=True)]
    taps = offset_groups * kernel[0] * kernel[1]
    offset = shaped(offset, "the offsets", batch, 2 * taps, *size)
    mask = None if mask is None else shaped(mask, "the mask", batch, taps, *size).astype(x.dtype)
    bias = None if bias is None else bias.astype(x.dtype)
    settings = {"strides": stride, "pads": [*padding, *padding], "dilations": dilation, "offset_group": offset_groups}
    return ctx.op.DeformConv(x, weight.astype(x.dtype), offset, bias, mask, group=groups, **settings)
