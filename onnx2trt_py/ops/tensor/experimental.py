"""Operators from Caffe2 that ONNX withdrew in 1.5, and that early PyTorch exported."""

from __future__ import annotations

from collections.abc import Sequence

from onnx import TensorProto

from onnx2trt_py.arrays.value import Value
from onnx2trt_py.importer.context import Context
from onnx2trt_py.importer.registry import converter
from onnx2trt_py.model.tensors import dtype_from_onnx
from onnx2trt_py.symbolic.shapes import Dim


@converter("Scale")
def scaled(ctx: Context, x: Value, *, scale: float = 1.0) -> Value:
    return x * scale


@converter("DynamicSlice")
def dynamic_slice(ctx: Context, x: Value, starts: Value, ends: Value, axes: Value | None = None) -> Value:
    return ctx.op.Slice(x, starts, ends, axes)


def _filled_shape(like: Value | None, shape: Sequence[int], extra: Sequence[int], is_shape: int) -> list[Dim]:
    return list(shape) if like is None else [*(like.dims() if is_shape else like.shape), *extra]


@converter("ConstantFill")
def constant_fill(
    ctx: Context,
    like: Value | None = None,
    *,
    dtype: int = TensorProto.FLOAT,
    value: float = 0.0,
    shape: Sequence[int] = (),
    extra_shape: Sequence[int] = (),
    input_as_shape: int = 0,
) -> Value:
    number = ctx.literal(value, dtype_from_onnx(dtype))
    return ctx.op.Expand(number, _filled_shape(like, shape, extra_shape, input_as_shape))


@converter("GivenTensorFill")
def given_tensor_fill(
    ctx: Context,
    like: Value | None = None,
    *,
    values: Sequence[float],
    shape: Sequence[int] = (),
    extra_shape: Sequence[int] = (),
    input_as_shape: int = 0,
) -> Value:
    return ctx.value([float(one) for one in values]).reshape(_filled_shape(like, shape, extra_shape, input_as_shape))
