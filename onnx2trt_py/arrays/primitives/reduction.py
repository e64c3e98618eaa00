"""Operations that combine elements along axes."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from onnx2trt_py.arrays.primitives import checks
from onnx2trt_py.arrays.primitives.barriers import optimization_barrier, scatter_barrier
from onnx2trt_py.arrays.primitives.carriers import retype, wrap_around
from onnx2trt_py.arrays.primitives.elementwise import clip, divide, keeps_nan, unary
from onnx2trt_py.arrays.primitives.generation import full
from onnx2trt_py.arrays.primitives.movement import around_axis, axis_flags, squeeze, unsqueeze, with_rank
from onnx2trt_py.arrays.primitives.promotion import where
from onnx2trt_py.arrays.primitives.routing import routed
from onnx2trt_py.backend.quirks import Quirk
from onnx2trt_py.emit import epilogues, hazards, row_order
from onnx2trt_py.errors import ErrorCode, invalid, unsupported
from onnx2trt_py.model.tensors import DType
from onnx2trt_py.symbolic import dtypes, folding
from onnx2trt_py.symbolic.axes import normalize_axes, normalize_axis
from onnx2trt_py.symbolic.broadcasting import broadcast_shapes
from onnx2trt_py.symbolic.dtypes import BOOL, INT32, INT64, UINT64
from onnx2trt_py.symbolic.shapes import (
    Dim,
    choose,
    conflict,
    is_static,
    maximum,
    minimum,
    volume,
)

if TYPE_CHECKING:
    from onnx2trt_py.arrays.value import Value

_FOLDS: dict[str, Callable[..., Any]] = {"SUM": np.sum, "PROD": np.prod, "MAX": np.max, "MIN": np.min, "AVG": np.mean}


@routed
def reduce(operation: str, x: Value, axes: Iterable[Dim] | None = None, *, keepdims: bool = False) -> Value:
    """`operation` is a name from `trt.ReduceOperation`. No `axes` means all, and an empty list none."""
    along = list(range(x.rank) if axes is None else axes)
    axis_flags(along, x.rank)  # For its errors.
    if not along:
        return x
    if len(along) == x.rank:  # Whatever their order, they are all of them.
        return checks.require_axes(_reduce(operation, x, [*range(x.rank)], keepdims), along, x.rank, decide_shape=False)
    return _reduce(operation, checks.require_axes(x, along, x.rank, decide_shape=x.size != 1), along, keepdims)


def _reduce(operation: str, x: Value, along: list[Dim], keepdims: bool) -> Value:
    dtype, flags = x.dtype, axis_flags(along, x.rank)
    if dtype == BOOL:
        return reduce(operation, x.astype(INT32), along, keepdims=keepdims) > 0
    if 0 in x.shape:
        result = full(x.emitter, _reduced_shape(x, flags), neutral_of(operation, dtype), dtype)
        return result if keepdims else squeeze(result, along)
    if operation == "AVG" and dtypes.is_integer(dtype):
        count = volume(choose(flag, dim, 1) for flag, dim in zip(flags, x.shape, strict=True))
        total = reduce("SUM", x if dtype == UINT64 else x.astype(INT64), along, keepdims=keepdims)
        return divide(total, maximum(count, 1)).astype(dtype)
    if dtype == UINT64 and operation in ("MAX", "MIN"):
        return retype(_flip_sign_bit(reduce(operation, as_signed(x), along, keepdims=keepdims)), dtype)
    if is_static(along):
        return _reduce_fixed(operation, x, normalize_axes(along, x.rank), keepdims)
    for axis in along:
        x = _reduce_fixed(operation, around_axis(x, axis), [1], True).reshape(
            _reduced_shape(x, axis_flags([axis], x.rank))
        )
    return x if keepdims else squeeze(x, along)


def neutral_of(operation: str, dtype: DType) -> float:
    """What a reduction of no elements gives."""
    low, high = dtypes.limits(dtype)
    return {"SUM": 0, "PROD": 1, "MAX": low, "MIN": high, "AVG": np.nan if dtypes.is_float(dtype) else 0}[operation]


def as_signed(x: Value) -> Value:
    """Values that layers put in the same order. Only uint64, which travels as int64 bits, has to change."""
    return _flip_sign_bit(retype(x, INT64)) if x.dtype == UINT64 else x


def _flip_sign_bit(x: Value) -> Value:
    if not Quirk.INT64_WRAP.affects(x.emitter.trt):
        return x + -(2**63)
    # In two steps that never overflow.
    half = where(x < 0, 2**62, -(2**62))
    return x + half + half


def _reduced_shape(x: Value, flags: list[Dim]) -> list[Dim]:
    return [flag + maximum(1 - flag, 0) * dim for flag, dim in zip(flags, x.shape, strict=True)]


def _reduce_fixed(operation: str, x: Value, axes: list[int], keepdims: bool) -> Value:
    emitter, dtype = x.emitter, x.dtype
    if x.known is not None and folding.is_small(x.shape):
        known = x.known.astype(np.float64) if dtypes.is_float(dtype) else x.known
        if x.constant is not None or operation in ("SUM", "PROD"):
            return emitter.folded(_FOLDS[operation](known, tuple(axes), keepdims=keepdims), dtype)
        if x.rank == 1:
            extreme = functools.reduce(maximum if operation == "MAX" else minimum, x.dims())
            return emitter.folded(np.array([extreme] if keepdims else extreme, object), dtype)
    shape = tuple(1 if axis in axes else dim for axis, dim in enumerate(x.shape) if keepdims or axis not in axes)
    mask = sum(1 << axis for axis in axes)
    if x.emitted is not None and hazards.fuses_with_earlier_reduction(emitter.layers, x.emitted):
        x = optimization_barrier(x)
    elif row_order.reduces_merged_rows(emitter.layers, x.emitted, axes):
        x = scatter_barrier(x)
    layer = emitter.network.add_reduce(x, getattr(emitter.trt.ReduceOperation, operation), mask, keepdims)
    result = emitter.result(layer, None, shape, (operation, dtype, x.shape, mask, keepdims))
    if operation in ("SUM", "PROD"):
        return wrap_around(result, dtype)
    if operation in ("MAX", "MIN") and keeps_nan(x):
        result = where(reduce("MAX", unary("ISNAN", x), axes, keepdims=keepdims), np.nan, result)
    if dtypes.is_integer(dtype) and result.dtype != dtype and not is_static(x.shape):
        result = clip(result, *dtypes.limits(dtype))  # An empty set gives the limit of the wider type.
    return retype(result, dtype)


@routed
def softmax(x: Value, axis: int) -> Value:
    mask = 1 << normalize_axis(axis, x.rank)
    if x.rank == 1:  # The layer needs two axes.
        return softmax(with_rank(x, 2), 1).reshape(x.shape)
    if row_order.reduces_merged_rows(x.emitter.layers, x.emitted, [normalize_axis(axis, x.rank)]):
        x = scatter_barrier(x)
    layer = x.emitter.network.add_softmax(x)
    layer.axes = mask
    result = x.emitter.result(layer, x.dtype, x.shape, ("softmax", x.dtype, x.shape, mask))
    if x.rank > 4 and x.dtype.itemsize == 2 and Quirk.BLOCK_ATTENTION.affects(x.emitter.trt):
        return unary("NEG", unary("NEG", result))  # It is then not taken for part of an attention.
    return result


def as_factors(a: Value, b: Value) -> tuple[Value, Value]:
    """With the workarounds for quantized factors."""
    emitter = a.emitter
    if hazards.merges_quantized_weights(emitter.layers, a.emitted, b.emitted):
        return a, b + emitter.literal(0, b.dtype, b.rank)
    if hazards.has_unlike_factors(emitter.layers, a.emitted, b.emitted):  # It then multiplies in floats.
        return a + emitter.literal(0, a.dtype, a.rank), b + emitter.literal(0, b.dtype, b.rank)
    return a, b


@routed
def matmul(a: Value, b: Value, *, transpose_a: bool = False, transpose_b: bool = False) -> Value:
    """numpy's matmul, for floats. The transposes cost nothing."""
    emitter, layers = a.emitter, a.emitter.layers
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
    if conflict(inner, other_inner):
        raise invalid(f"cannot multiply {a!r} by {b!r}: the inner dimensions are {inner} and {other_inner}")
    shape = (*emitter.symbols[broadcast_shapes, a.shape[:-2], b.shape[:-2]], rows, columns)
    if inner == 0:
        return full(emitter, shape, 0, a.dtype)
    if inner == other_inner == 1 and a.dtype == dtypes.FLOAT32:  # As in rotary angles. TF32 would round both factors.
        return a.reshape((*a.shape[:-2], rows, 1)) * b.reshape((*b.shape[:-2], 1, columns))
    is_tensor = a.emitted is not None and b.emitted is not None
    a, b = as_factors(a, b) if is_tensor else (a, b)
    are_square = a.shape == b.shape and transpose_a == transpose_b
    if is_tensor and are_square and hazards.squares_matrix(layers, a.emitted, b.emitted):
        b = scatter_barrier(b)
    a, b = (
        scatter_barrier(x) if row_order.reads_rows_transposed(layers, x.emitted, x.rank, is_transposed=flag) else x
        for x, flag in ((a, transpose_a), (b, transpose_b))
    )
    if epilogues.weighs_by_head(layers, a.emitted):
        a = scatter_barrier(a)
    modes = (emitter.trt.MatrixOperation.NONE, emitter.trt.MatrixOperation.TRANSPOSE)
    layer = emitter.network.add_matrix_multiply(
        with_rank(a, len(shape)), modes[transpose_a], with_rank(b, len(shape)), modes[transpose_b]
    )
    y = emitter.result(layer, a.dtype, shape, ("matmul", a.dtype, a.shape, transpose_a, b.shape, transpose_b))
    layers.operands[y.emitted] = a, b
    return y
