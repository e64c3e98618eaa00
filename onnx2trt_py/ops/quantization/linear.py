"""The operators of linear quantization."""

from __future__ import annotations

from collections.abc import Sequence

from onnx2trt_py import arrays as xp
from onnx2trt_py.arrays import primitives as p
from onnx2trt_py.arrays.primitives.quantization import (
    Groups,
    dequantize,
    is_everywhere,
    quantize,
    saturating,
    steps_of,
)
from onnx2trt_py.arrays.value import Value
from onnx2trt_py.errors import invalid
from onnx2trt_py.importer.context import Context
from onnx2trt_py.importer.registry import converter
from onnx2trt_py.model.tensors import dtype_from_onnx
from onnx2trt_py.symbolic import dtypes
from onnx2trt_py.symbolic.bounds import is_within
from onnx2trt_py.symbolic.dtypes import UINT8

_WORTH_A_BARRIER = 2**16


def centered(x: Value, zero_point: Value | None) -> Value:
    """`x - zero_point` in float32, for a zero point that broadcasts."""
    storage = dtypes.storage(x.dtype, x.shape)
    if zero_point is None or (storage and is_everywhere(zero_point, storage[1])):
        offset = None if zero_point is None or storage is None else x.emitter.literal(storage[1], x.dtype)
        return dequantize(x, x.emitter.value(1.0), offset)
    return x.astype(xp.float32) - single(zero_point).astype(xp.float32)


def single(parameter: Value) -> Value:
    """A scale or zero point of one element as a scalar, which leaves the rank of a result alone."""
    return parameter.reshape(()) if parameter.size == 1 else parameter


def quantize_dynamically(x: Value, axes: Sequence[int] | None = None) -> tuple[Value, Value, Value]:
    """To uint8, with its scale and zero point, for the range along `axes` or all, stretched to include zero."""
    lows = highs = x
    if axes is None and x.rank > 1:  # One kernel finds both ends of each row; each end of the whole would take its own.
        lows, highs = x.min(axis=-1), x.max(axis=-1)
    low = xp.minimum(lows.min(axis=axes, keepdims=axes is not None), 0)
    high = xp.maximum(highs.max(axis=axes, keepdims=axes is not None), 0)
    scale = p.precise_divide(high - low, x.emitter.literal(255, x.dtype))
    with x.emitter.layers.quantizing():
        scale = xp.where(high == low, 1, scale)  # As in onnxruntime: the specification gives NaN.
    zero_point = saturating(steps_of(-low, scale, xp.uint8), None, xp.uint8)
    if axes is None and x.dtype == xp.float32 and not is_within(x.size, _WORTH_A_BARRIER):
        # Or every element would work both out again.
        scale, offset = xp.unstack(p.optimization_barrier(xp.stack([scale, zero_point.astype(xp.float32)])))
        with x.emitter.layers.quantizing():
            zero_point = p.retype(offset.astype(xp.int32), UINT8)
    return saturating(steps_of(x, scale, xp.uint8), zero_point, xp.uint8), scale, zero_point


def default_axis(ctx: Context, axis: int | None) -> int:
    """Opsets before 13 have no axis, and NVIDIA's exporters then mean the first."""
    opset = ctx.frame.opsets.get("", 13) if ctx.node.domain else ctx.node.opset
    return int(opset >= 13) if axis is None else axis


@converter("QuantizeLinear")
@converter("QuantizeLinear", domain="com.microsoft")
@converter("QuantizeLinear", domain="trt")
def quantize_linear(
    ctx: Context,
    x: Value,
    scale: Value,
    zero_point: Value | None = None,
    *,
    axis: int | None = None,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Value:
    """On TensorRT's own layer, a value within a rounding error of halfway between two steps may go to either."""
    dtype = dtype_from_onnx(output_dtype) if output_dtype else xp.uint8 if zero_point is None else zero_point.dtype
    if zero_point is not None and zero_point.dtype != dtype:
        raise invalid(f"output_dtype is {dtype}, and the zero point is {zero_point!r}")
    if precision:
        scale = scale.astype(dtype_from_onnx(precision))
    elif not dtypes.is_float(scale.dtype):
        scale = scale.astype(xp.float32)
    groups = Groups.of(x, scale, default_axis(ctx, axis), block_size)
    return quantize(x, scale, zero_point, dtype, groups, saturate=bool(saturate))


@converter("DequantizeLinear")
@converter("DequantizeLinear", domain="com.microsoft")
@converter("DequantizeLinear", domain="trt")
def dequantize_linear(
    ctx: Context,
    x: Value,
    scale: Value,
    zero_point: Value | None = None,
    *,
    axis: int | None = None,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Value:
    groups = Groups.of(x, scale, default_axis(ctx, axis), block_size)
    return dequantize(x, scale, zero_point, groups, dtype_from_onnx(output_dtype) if output_dtype else None)


@converter("DynamicQuantizeLinear")
def dynamic_quantize_linear(ctx: Context, x: Value) -> tuple[Value, Value, Value]:
    return quantize_dynamically(x)
