"""Operations on bits. TensorRT has them only for bool, so the others are exact arithmetic and table look-ups."""

from __future__ import annotations

import operator
from typing import TYPE_CHECKING, Any

from onnx2trt_py.arrays.primitives.carriers import retype, wrap_around
from onnx2trt_py.arrays.primitives.elementwise import binary, minimum, unary
from onnx2trt_py.arrays.primitives.indexing import gather
from onnx2trt_py.arrays.primitives.integers import power_of_two
from onnx2trt_py.arrays.primitives.promotion import of_one_type, unify, where
from onnx2trt_py.arrays.primitives.reduction import reduce
from onnx2trt_py.errors import invalid
from onnx2trt_py.model.tensors import bit_width
from onnx2trt_py.symbolic import dtypes
from onnx2trt_py.symbolic.dtypes import BOOL, INT32, INT64, UINT64

if TYPE_CHECKING:
    from onnx2trt_py.arrays.value import Value


_ON_DIGITS = {"AND": operator.and_, "OR": operator.or_, "XOR": operator.xor}


def _carried(x: Value) -> Value:
    if not dtypes.is_integer(x.dtype):
        raise invalid(f"expected integers, and got {x!r}")
    return retype(x, dtypes.carrier(x.dtype))


def combine(operation: str, left: Any, right: Any) -> Value:
    """AND, OR or XOR. Integers may have a rank of at most 7."""
    a, b = unify(left, right)
    if a.dtype == BOOL:
        return binary(operation, a, b)
    wide = dtypes.carrier(a.dtype)
    places = a.emitter.literal(tuple(1 << bit for bit in range(0, bit_width(a.dtype), 4)), wide)
    table = a.emitter.literal(tuple(_ON_DIGITS[operation](high, low) for high in range(16) for low in range(16)), wide)
    a_digits, b_digits = ((_carried(x)[..., None] // places).astype(INT32) % 16 for x in (a, b))
    return wrap_around(reduce("SUM", gather(table, a_digits * 16 + b_digits) * places, [-1]), a.dtype)


def invert(x: Value) -> Value:
    if x.dtype == BOOL:
        return unary("NOT", x)
    low, high = dtypes.limits(x.dtype)
    return retype((-1 if x.dtype == UINT64 else low + high) - _carried(x), x.dtype)


def shift(operand: Any, count: Any, *, left: bool) -> Value:
    x, amount = of_one_type(operand, count)
    bits, amount, width = _carried(x), _carried(amount), bit_width(x.dtype)
    amount = where(amount < 0, width, minimum(amount, width)).astype(INT32)
    if left:
        return wrap_around(bits * power_of_two(amount, bits.dtype), x.dtype)
    half = amount // 2  # The whole divisor may not fit the type.
    shifted = bits // power_of_two(half, bits.dtype) // power_of_two(amount - half, bits.dtype)
    if x.dtype == UINT64:  # Its top bit is no sign, so the copies that were shifted in must go.
        shifted = where(bits < 0, shifted + power_of_two(width - amount, INT64), shifted)
    return retype(shifted, x.dtype)
