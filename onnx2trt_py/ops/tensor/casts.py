"""Changes of type."""

from __future__ import annotations

from onnx2trt_py.arrays import primitives as p
from onnx2trt_py.arrays.value import Value
from onnx2trt_py.importer.context import Context
from onnx2trt_py.importer.registry import converter
from onnx2trt_py.model.tensors import dtype_from_onnx


@converter("Cast")
def cast(ctx: Context, x: Value, *, to: int, saturate: int = 1, round_mode: str = "up") -> Value:
    """No strings, except from a constant to numbers."""
    dtype = dtype_from_onnx(to)
    dtype = dtype if x.constant is not None else ctx.graph_type(dtype)
    return p.cast(x, dtype, saturate=bool(saturate), round_mode=round_mode)


@converter("CastLike")
def cast_like(ctx: Context, x: Value, like: Value, *, saturate: int = 1, round_mode: str = "up") -> Value:
    """No strings, except from a constant to numbers."""
    return p.cast(x, like.dtype, saturate=bool(saturate), round_mode=round_mode)
