"""Operators on bits. TensorRT has none, so these are exact arithmetic and table look-ups."""

from __future__ import annotations

import operator
from collections.abc import Callable

from onnx2trt_py.arrays import primitives as p
from onnx2trt_py.arrays.integers import power_of_two
from onnx2trt_py.arrays.value import Value
from onnx2trt_py.errors import invalid
from onnx2trt_py.importer.context import Context
from onnx2trt_py.importer.registry import converter
from onnx2trt_py.model.tensors import bit_width, dtype_from_onnx
from onnx2trt_py.ops.math import floats
from onnx2trt_py.symbolic import dtypes, folding
from onnx2trt_py.symbolic.dtypes import BOOL, FLOAT64, INT32, INT64, UINT64

_OPERATIONS: dict[str, Callable[..., Value]] = {
    "BitwiseAnd": operator.and_,
    "BitwiseOr": operator.or_,
    "BitwiseXor": operator.xor,
}


def _carried(x: Value) -> Value:
    if not dtypes.is_integer(x.dtype):
        raise invalid(f"expected integers, and got {x!r}")
    return p.retype(x, dtypes.carrier(x.dtype))


@converter("BitwiseAnd")
@converter("BitwiseOr")
@converter("BitwiseXor")
def bitwise(ctx: Context, a: Value, b: Value) -> Value:
    """The rank is at most 7."""
    operation = _OPERATIONS[ctx.node.op_type]
    a, b = p.unify(a, b)
    if a.dtype == BOOL:
        return operation(a, b)
    wide = dtypes.carrier(a.dtype)
    places = ctx.literal(tuple(1 << bit for bit in range(0, bit_width(a.dtype), 4)), wide)
    table = ctx.literal(tuple(operation(high, low) for high in range(16) for low in range(16)), wide)
    left, right = ((_carried(x)[..., None] // places).astype(INT32) % 16 for x in (a, b))
    return p.wrap_around(p.reduce("SUM", p.gather(table, left * 16 + right) * places, [-1]), a.dtype)


@converter("BitwiseNot")
def bitwise_not(ctx: Context, x: Value) -> Value:
    if x.dtype == BOOL:
        return ~x
    low, high = dtypes.limits(x.dtype)
    return p.retype((-1 if x.dtype == UINT64 else low + high) - _carried(x), x.dtype)


@converter("BitShift")
def bit_shift(ctx: Context, x: Value, amount: Value, *, direction: str) -> Value:
    if direction not in ("LEFT", "RIGHT"):
        raise invalid(f"direction must be 'LEFT' or 'RIGHT', and is {direction!r}")
    bits, amount, width = _carried(x), _carried(amount), bit_width(x.dtype)
    amount = p.where(amount < 0, width, p.minimum(amount, width)).astype(INT32)
    if direction == "LEFT":
        return p.wrap_around(bits * power_of_two(amount, bits.dtype), x.dtype)
    half = amount // 2  # The whole divisor may not fit the type.
    shifted = bits // power_of_two(half, bits.dtype) // power_of_two(amount - half, bits.dtype)
    if x.dtype == UINT64:  # Its top bit is no sign, so the copies that were shifted in must go.
        shifted = p.where(bits < 0, shifted + power_of_two(width - amount, INT64), shifted)
    return p.retype(shifted, x.dtype)


@converter("BitCast")
def bit_cast(ctx: Context, x: Value, *, to: int) -> Value:
    """At run time a NaN loses its sign and payload, and a double has only the bits that float32 holds."""
    dtype = dtype_from_onnx(to)
    if bit_width(dtype) != bit_width(x.dtype):
        raise invalid(f"{x.dtype} and {dtype} differ in width")
    if dtype == x.dtype:
        return x
    if x.constant is not None and folding.is_small(x.shape) and bit_width(dtype) >= 8 and dtype != BOOL:
        return ctx.constant(x.constant.view(dtype))
    if x.dtype == FLOAT64:
        ctx.log.warning(f"BitCast '{ctx.node.name}' gives the bits of doubles that were rounded to float32.")
    if dtypes.is_float(x.dtype):
        x = floats.to_bits(x)
    if dtypes.is_float(dtype):
        return floats.from_bits(x, ctx.graph_type(dtype))
    return x.astype(dtype)
