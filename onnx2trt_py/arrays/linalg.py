"""The part of the standard's `linalg` extension that needs no decomposition."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

from onnx2trt_py.arrays import primitives as p
from onnx2trt_py.arrays import statistics
from onnx2trt_py.arrays.elementwise import in_float32, sqrt
from onnx2trt_py.arrays.manipulation import moveaxis, stack, unstack
from onnx2trt_py.arrays.products import matmul, matrix_transpose, tensordot, vecdot
from onnx2trt_py.arrays.tracing import Axes, as_value, public
from onnx2trt_py.errors import unsupported
from onnx2trt_py.symbolic import shapes

if TYPE_CHECKING:
    from onnx2trt_py.arrays.value import Value

__all__ = [
    "cross", "diagonal", "matmul", "matrix_norm", "matrix_transpose", "outer", "tensordot", "trace", "vecdot",
    "vector_norm",
]  # fmt: skip


@public
def vector_norm(x: Any, /, *, axis: Axes = None, keepdims: bool = False, ord: float = 2) -> Value:
    def norm(wide: Value) -> Value:
        if math.isinf(ord):
            return (statistics.max if ord > 0 else statistics.min)(abs(wide), axis=axis, keepdims=keepdims)
        terms = wide * wide if ord == 2 else (wide != 0).astype(wide.dtype) if ord == 0 else abs(wide) ** ord
        total = statistics.sum(terms, axis=axis, keepdims=keepdims)
        return sqrt(total) if ord == 2 else total ** (1 / (ord or 1))

    return in_float32(norm)(as_value(x))


@public
def matrix_norm(x: Any, /, *, keepdims: bool = False, ord: float | str = "fro") -> Value:
    if ord == "fro":
        return vector_norm(x, axis=(-2, -1), keepdims=keepdims)
    if isinstance(ord, str) or abs(ord) not in (1, math.inf):
        raise unsupported(f"the matrix norm of order {ord!r} needs singular values, which TensorRT cannot compute")
    sums = vector_norm(x, axis=-2 if abs(ord) == 1 else -1, keepdims=True, ord=1)
    return (statistics.max if ord > 0 else statistics.min)(sums, axis=(-2, -1), keepdims=keepdims)


@public
def outer(x1: Any, x2: Any, /) -> Value:
    return as_value(x1)[:, None] * as_value(x2)


@public
def cross(x1: Any, x2: Any, /, *, axis: int = -1) -> Value:
    (a, b, c), (d, e, f) = unstack(x1, axis=axis), unstack(x2, axis=axis)
    return moveaxis(stack([b * f - c * e, c * d - a * f, a * e - b * d], axis=-1), -1, axis)


@public
def diagonal(x: Any, /, *, offset: int = 0) -> Value:
    corner = as_value(x)[..., max(-offset, 0) :, max(offset, 0) :]
    *batch, rows, columns = corner.shape
    positions = p.arange(corner.emitter, shapes.minimum(rows, columns)) * (columns + 1)
    return p.gather(corner.reshape((*batch, rows * columns)), positions, -1)


@public
def trace(x: Any, /, *, offset: int = 0, dtype: Any = None) -> Value:
    return statistics.sum(diagonal(x, offset=offset), axis=-1, dtype=dtype)
