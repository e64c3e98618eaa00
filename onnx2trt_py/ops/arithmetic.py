"""Element-wise arithmetic, comparison and logic."""

from __future__ import annotations

import functools

from onnx2trt_py.errors import ErrorCode, unsupported
from onnx2trt_py.importer import dtypes
from onnx2trt_py.importer import primitives as p
from onnx2trt_py.importer.context import Context
from onnx2trt_py.importer.registry import converter
from onnx2trt_py.importer.value import Value

_UNARY = {
    "Abs": "ABS", "Neg": "NEG", "Sign": "SIGN", "Reciprocal": "RECIP", "Sqrt": "SQRT", "Exp": "EXP", "Log": "LOG",
    "Erf": "ERF", "Ceil": "CEIL", "Floor": "FLOOR", "Round": "ROUND", "Not": "NOT", "IsNaN": "ISNAN",
    "Sin": "SIN", "Cos": "COS", "Tan": "TAN", "Asin": "ASIN", "Acos": "ACOS", "Atan": "ATAN",
    "Sinh": "SINH", "Cosh": "COSH", "Asinh": "ASINH", "Acosh": "ACOSH", "Atanh": "ATANH",
}  # fmt: skip
_BINARY = {
    "Add": "SUM", "Sub": "SUB", "Mul": "PROD", "Div": "DIV",
    "Equal": "EQUAL", "Less": "LESS", "Greater": "GREATER", "And": "AND", "Or": "OR", "Xor": "XOR",
}  # fmt: skip
_VARIADIC = {"Sum": "SUM", "Max": "MAX", "Min": "MIN"}


def unary(ctx: Context, x: Value) -> Value:
    return p.unary(_UNARY[ctx.node.op_type], x)


def binary(ctx: Context, a: Value, b: Value) -> Value:
    return p.binary(_BINARY[ctx.node.op_type], a, b)


def variadic(ctx: Context, first: Value, *others: Value) -> Value:
    return functools.reduce(functools.partial(p.binary, _VARIADIC[ctx.node.op_type]), others, first)


for _table, _function in ((_UNARY, unary), (_BINARY, binary), (_VARIADIC, variadic)):
    for _op_type in _table:
        converter(_op_type)(_function)


@converter("Mean")
def mean(ctx: Context, first: Value, *others: Value) -> Value:
    return sum(others, first) / (1 + len(others))


@converter("LessOrEqual")
def less_or_equal(ctx: Context, a: Value, b: Value) -> Value:
    return a <= b


@converter("GreaterOrEqual")
def greater_or_equal(ctx: Context, a: Value, b: Value) -> Value:
    return a >= b


@converter("Pow")
def power(ctx: Context, base: Value, exponent: Value) -> Value:
    if not dtypes.is_float(base.dtype):
        raise unsupported("the base must be a float", ErrorCode.UNSUPPORTED_NODE_DATATYPE)
    return base ** exponent.astype(base.dtype)


@converter("Where")
def where(ctx: Context, condition: Value, if_true: Value, if_false: Value) -> Value:
    return p.where(condition, if_true, if_false)


@converter("Clip")
def clip_by_attributes(ctx: Context, x: Value, *, min: float | None = None, max: float | None = None) -> Value:
    return p.clip(x, min, max)


@converter("Clip", since=11)
def clip(ctx: Context, x: Value, low: Value | None = None, high: Value | None = None) -> Value:
    return p.clip(x, low, high)
