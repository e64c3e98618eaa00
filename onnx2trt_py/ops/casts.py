"""Changes of type."""

from __future__ import annotations

from onnx2trt_py.errors import ErrorCode, unsupported
from onnx2trt_py.importer import dtypes
from onnx2trt_py.importer.context import Context
from onnx2trt_py.importer.registry import converter
from onnx2trt_py.importer.value import Value
from onnx2trt_py.model.tensors import dtype_from_onnx


@converter("Cast")
def cast(ctx: Context, x: Value, *, to: int, saturate: int = 1, round_mode: str = "up") -> Value:
    dtype = dtype_from_onnx(to)
    if dtype in dtypes.SMALL_FLOATS:
        raise unsupported(f"cannot cast to {dtype}", ErrorCode.UNSUPPORTED_NODE_DATATYPE)
    return x.astype(dtype if x.constant is not None else ctx.graph_type(dtype))


@converter("CastLike", since=15)
def cast_like(ctx: Context, x: Value, like: Value, *, saturate: int = 1, round_mode: str = "up") -> Value:
    return x.astype(like.dtype)
