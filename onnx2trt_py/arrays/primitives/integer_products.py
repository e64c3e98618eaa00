"""Exact matrix products of integers, for which TensorRT has no layer."""

from __future__ import annotations

from typing import TYPE_CHECKING

from onnx2trt_py.arrays.primitives.carriers import retype, wrap_around
from onnx2trt_py.arrays.primitives.casting import cast
from onnx2trt_py.arrays.primitives.movement import concat, move_axis, pad, squeeze
from onnx2trt_py.arrays.primitives.reduction import matmul, reduce
from onnx2trt_py.errors import invalid
from onnx2trt_py.model.tensors import DType
from onnx2trt_py.symbolic import dtypes, folding
from onnx2trt_py.symbolic.axes import spread
from onnx2trt_py.symbolic.broadcasting import broadcast_shapes
from onnx2trt_py.symbolic.dtypes import FLOAT32, INT32
from onnx2trt_py.symbolic.shapes import Dim, best_known, ceil_divide, conflict

if TYPE_CHECKING:
    from onnx2trt_py.arrays.value import Value


def product(a: Value, b: Value) -> Value:
    """numpy's matmul, for any type."""
    return matmul(a, b) if dtypes.is_float(a.dtype) else integer_matmul(a, b)


def integer_matmul(a: Value, b: Value) -> Value:
    """Exact, and wraps as the operands' type does."""
    if a.dtype != b.dtype or not dtypes.is_integer(a.dtype) or not a.shape or not b.shape:
        raise invalid(f"cannot multiply {a!r} by {b!r}")
    if b.rank == 1:
        return squeeze(integer_matmul(a, b[:, None]), [-1])
    if a.rank == 1:
        return squeeze(integer_matmul(a[None], b), [-2])
    if conflict(a.shape[-1], b.shape[-2]):
        raise invalid(f"cannot multiply {a!r} by {b!r}: the inner dimensions differ")
    dtype, wide = a.dtype, dtypes.carrier(a.dtype)
    a, b = retype(a, wide), retype(b, wide)
    terms = broadcast_shapes((*a.shape, 1), (*b.shape[:-2], 1, *b.shape[-2:]))
    if folding.is_small(terms):
        return wrap_around(reduce("SUM", a[..., None] * b[..., None, :, :], [-2]), dtype)
    # Long multiplication in base 256. The pairs of digits that share a place make one product.
    left, right = (_bytes(value, dtype.itemsize) for value in (a, b))
    total = None
    for count in range(dtype.itemsize, 0, -1):
        place = bounded_matmul(concat(left[:count], -1), concat(right[:count][::-1], -2), 255 * 255, wide)
        total = place if total is None else total * 256 + place
    assert total is not None
    return wrap_around(total, dtype)


def _bytes(x: Value, count: int) -> list[Value]:
    """The lowest first."""
    digits = []
    for _ in range(count - 1):
        higher = x // 256
        digits.append(x - higher * 256)
        x = higher
    return [digit.astype(FLOAT32) for digit in (*digits, x)]


def bounded_matmul(a: Value, b: Value, bound: int, dtype: DType = INT32) -> Value:
    """The exact product of whole numbers, of any type, as int32 or int64.

    No element may exceed 2,048 in magnitude, which TF32 still holds, and no product of two may exceed `bound`.
    """
    if not a.shape or not b.shape:
        raise invalid(f"cannot multiply {a!r} by {b!r}")
    a, b = a.astype(FLOAT32), b.astype(FLOAT32)
    if b.rank == 1:
        return squeeze(bounded_matmul(a, b[:, None], bound, dtype), [-1])
    if a.rank == 1:
        return squeeze(bounded_matmul(a[None], b, bound, dtype), [-2])
    inner = best_known([a.shape[-1], b.shape[-2]])
    longest = int(dtypes.WHOLE_IN_FLOAT32) // bound
    if isinstance(inner, int) and inner <= longest:
        return _whole_matmul(a, b, dtype)
    # Longer sums would round, so they are split into runs that are added as integers.
    runs = ceil_divide(inner, longest)
    length = ceil_divide(inner, runs) if isinstance(inner, int) else longest
    a, b = (_in_runs(value, axis, runs, length, inner) for value, axis in ((a, a.rank - 1), (b, b.rank - 2)))
    return reduce("SUM", _whole_matmul(move_axis(a, -2, -3), b, dtype), [-3])


def _whole_matmul(a: Value, b: Value, dtype: DType) -> Value:
    with a.emitter.layers.unharmed_by_tf32():
        return cast(matmul(a, b), dtype, is_whole=True)


def _in_runs(x: Value, axis: int, runs: Dim, length: Dim, inner: Dim) -> Value:
    zeros = [0] * x.rank
    padded = pad(x, zeros, spread([axis], [runs * length - inner], zeros))
    return padded.reshape((*x.shape[:axis], runs, length, *x.shape[axis + 1 :]))
