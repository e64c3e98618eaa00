"""Operations that combine elements along axes."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from onnx2trt_py.errors import ErrorCode, invalid, unsupported
from onnx2trt_py.importer import dtypes, folding
from onnx2trt_py.importer.dtypes import BOOL, INT32, UINT64
from onnx2trt_py.importer.primitives.casting import wrap_around
from onnx2trt_py.importer.primitives.generation import full
from onnx2trt_py.importer.primitives.movement import squeeze, unsqueeze, with_rank
from onnx2trt_py.importer.shape import Size, broadcast_shapes, normalize_axes, normalize_axis, volume

if TYPE_CHECKING:
    from onnx2trt_py.importer.value import Value

_FOLDS: dict[str, Callable[..., Any]] = {"SUM": np.sum, "PROD": np.prod, "MAX": np.max, "MIN": np.min, "AVG": np.mean}


def reduce(operation: str, x: Value, axes: Iterable[int] | None = None, *, keepdims: bool = False) -> Value:
    """`operation` is a name from `trt.ReduceOperation`. No `axes` means all, and an empty list none."""
    ctx, dtype = x.ctx, x.dtype
    gone = normalize_axes(range(x.rank) if axes is None else axes, x.rank)
    if not gone:
        return x
    shape = tuple(1 if axis in gone else dim for axis, dim in enumerate(x.shape) if keepdims or axis not in gone)
    count = volume(x.shape[axis] for axis in gone)
    if dtype == BOOL:
        return reduce(operation, x.astype(INT32), gone, keepdims=keepdims) > 0
    if count == 0:
        low, high = dtypes.limits(dtype)
        mean = np.nan if dtypes.is_float(dtype) else 0
        return full(ctx, shape, {"SUM": 0, "PROD": 1, "MAX": low, "MIN": high, "AVG": mean}[operation], dtype)
    if operation == "AVG" and dtypes.is_integer(dtype):
        return (reduce("SUM", x.astype(dtypes.INT64), gone, keepdims=keepdims) / count).astype(dtype)
    if x.known is not None and folding.is_small(x.shape) and (x.constant is not None or operation in ("SUM", "PROD")):
        known = x.known.astype(np.float64) if dtypes.is_float(dtype) else x.known
        return ctx.folded(_FOLDS[operation](known, tuple(gone), keepdims=keepdims), dtype)
    if dtype == UINT64 and operation in ("MAX", "MIN"):
        raise unsupported(f"{operation.lower()} of uint64 is not supported", ErrorCode.UNSUPPORTED_NODE_DATATYPE)
    mask = sum(1 << axis for axis in gone)
    layer = ctx.network.add_reduce(x, getattr(ctx.trt.ReduceOperation, operation), mask, keepdims)
    if operation in ("SUM", "PROD"):
        return wrap_around(ctx.result(layer, None, shape), dtype)
    return ctx.result(layer, dtype, shape)


def cumsum(x: Value, axis: int, *, exclusive: bool = False, reverse: bool = False) -> Value:
    ctx = x.ctx
    along = ctx.literal(normalize_axis(axis, x.rank), INT32)
    layer = ctx.network.add_cumulative(x, along, ctx.trt.CumulativeOperation.SUM, exclusive, reverse)
    return wrap_around(ctx.result(layer, None, x.shape), x.dtype)


def softmax(x: Value, axis: int) -> Value:
    mask = 1 << normalize_axis(axis, x.rank)
    layer = x.ctx.network.add_softmax(x)
    layer.axes = mask
    return x.ctx.result(layer, x.dtype, x.shape)


def matmul(a: Value, b: Value, *, transpose_a: bool = False, transpose_b: bool = False) -> Value:
    """numpy's matmul, for floats. The transposes cost nothing."""
    ctx = a.ctx
    if a.dtype != b.dtype or not a.shape or not b.shape:
        raise invalid(f"cannot multiply {a!r} by {b!r}")
    if not dtypes.is_float(a.dtype):
        raise unsupported(f"TensorRT multiplies no {a.dtype} matrices", ErrorCode.UNSUPPORTED_NODE_DATATYPE)
    if b.rank == 1:
        return squeeze(matmul(a, unsqueeze(b, [1]), transpose_a=transpose_a), [-1])
    if a.rank == 1:
        return squeeze(matmul(unsqueeze(a, [0]), b, transpose_b=transpose_b), [-2])
    rows, inner = a.shape[:-3:-1] if transpose_a else a.shape[-2:]
    other_inner, columns = b.shape[:-3:-1] if transpose_b else b.shape[-2:]
    if inner != other_inner and not isinstance(inner, Size) and not isinstance(other_inner, Size):
        raise invalid(f"cannot multiply {a!r} by {b!r}: the inner dimensions are {inner} and {other_inner}")
    shape = (*broadcast_shapes(a.shape[:-2], b.shape[:-2]), rows, columns)
    if inner == 0:
        return full(ctx, shape, 0, a.dtype)
    modes = (ctx.trt.MatrixOperation.NONE, ctx.trt.MatrixOperation.TRANSPOSE)
    layer = ctx.network.add_matrix_multiply(
        with_rank(a, len(shape)), modes[transpose_a], with_rank(b, len(shape)), modes[transpose_b]
    )
    return ctx.result(layer, a.dtype, shape)
