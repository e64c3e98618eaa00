"""Matrix products."""

from __future__ import annotations

from onnx2trt_py.errors import invalid
from onnx2trt_py.importer import primitives as p
from onnx2trt_py.importer.context import Context
from onnx2trt_py.importer.registry import converter
from onnx2trt_py.importer.value import Value


@converter("MatMul")
def matmul(ctx: Context, a: Value, b: Value) -> Value:
    return p.matmul(a, b)


@converter("Gemm")
def gemm(
    ctx: Context,
    a: Value,
    b: Value,
    c: Value | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Value:
    if a.rank != 2 or b.rank != 2:
        raise invalid(f"Gemm multiplies matrices, and got {a!r} and {b!r}")
    y = p.matmul(a, b, transpose_a=bool(transA), transpose_b=bool(transB)) * alpha
    return y if c is None or beta == 0 else y + c * beta
