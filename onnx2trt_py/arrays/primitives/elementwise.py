"""Element-wise operations, with broadcasting."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from onnx2trt_py.arrays.primitives import doubles, integers
from onnx2trt_py.arrays.primitives.carriers import retype, wrap_around
from onnx2trt_py.arrays.primitives.movement import can_fold, with_rank
from onnx2trt_py.arrays.primitives.promotion import as_values, is_narrow, unify, weak_if, where
from onnx2trt_py.arrays.primitives.routing import routed
from onnx2trt_py.backend.quirks import Quirk
from onnx2trt_py.emit import epilogues, hazards
from onnx2trt_py.errors import invalid
from onnx2trt_py.model.tensors import Array, DType
from onnx2trt_py.symbolic import dtypes, folding, shapes
from onnx2trt_py.symbolic.broadcasting import broadcast_shapes
from onnx2trt_py.symbolic.dtypes import BOOL, FLOAT16, FLOAT32, FLOAT64, INT64, UINT64
from onnx2trt_py.symbolic.shapes import MAX_RANK, Dim, Shape, Size

if TYPE_CHECKING:
    from onnx2trt_py.arrays.value import Operand, Value


def _divide(a: Array, b: Array) -> Any:
    return (a - np.fmod(a, b)) // b if dtypes.is_integer(a.dtype) else a / b


def _floor_divide(a: Array, b: Array) -> Any:
    return a // b if dtypes.is_integer(a.dtype) else np.floor(a / b)


def _power(a: Array, b: Array) -> Any:
    return None if dtypes.is_integer(a.dtype) else a**b


def _divide_sizes(a: Dim, b: Dim) -> Dim | None:
    return a // b if shapes.is_nonnegative(a) and shapes.is_nonnegative(b) else None


def _if_known(comparison: Callable[[Dim, Dim], Dim]) -> Callable[[Dim, Dim], Dim | None]:
    return lambda a, b: None if isinstance(result := comparison(a, b), Size) else result


# By TensorRT's name: the fold for constants, and the fold for sizes, which gives None where it cannot tell.
_BINARY: dict[str, tuple[Callable[..., Any], Callable[[Dim, Dim], Dim | None] | None]] = {
    "SUM": (np.add, lambda a, b: a + b),
    "SUB": (np.subtract, lambda a, b: a - b),
    "PROD": (np.multiply, lambda a, b: a * b),
    "DIV": (_divide, _divide_sizes),
    "FLOOR_DIV": (_floor_divide, lambda a, b: a // b),
    "POW": (_power, None),
    "MAX": (np.maximum, shapes.maximum),
    "MIN": (np.minimum, shapes.minimum),
    "EQUAL": (np.equal, _if_known(shapes.equal)),
    "LESS": (np.less, _if_known(shapes.less)),
    "GREATER": (np.greater, _if_known(lambda a, b: shapes.less(b, a))),
    "AND": (np.logical_and, None),
    "OR": (np.logical_or, None),
    "XOR": (np.logical_xor, None),
}
_UNARY: dict[str, Callable[..., Any]] = {
    "EXP": np.exp, "LOG": np.log, "SQRT": np.sqrt, "RECIP": np.reciprocal, "ABS": np.abs, "NEG": np.negative,
    "SIN": np.sin, "COS": np.cos, "TAN": np.tan, "SINH": np.sinh, "COSH": np.cosh,
    "ASIN": np.arcsin, "ACOS": np.arccos, "ATAN": np.arctan, "ASINH": np.arcsinh, "ACOSH": np.arccosh,
    "ATANH": np.arctanh, "CEIL": np.ceil, "FLOOR": np.floor, "ROUND": np.rint, "SIGN": np.sign,
    "ERF": np.vectorize(math.erf, otypes=[float]), "NOT": np.logical_not, "ISINF": np.isinf, "ISNAN": np.isnan,
}  # fmt: skip
_COMPARISONS = frozenset(["EQUAL", "LESS", "GREATER"])
_LOGICAL = frozenset(["AND", "OR", "XOR"])
_CAN_OVERFLOW = frozenset(["SUM", "SUB", "PROD", "DIV", "FLOOR_DIV"])
_NEUTRAL = {"SUM": 0, "SUB": 0, "PROD": 1, "DIV": 1, "POW": 1}
_IMAGE_RANK = 4


def _may_exceed_float16(x: Value) -> bool:
    """Whether it is a number or size that this type's range may not hold."""
    magnitude = math.nan if x.number is None else abs(x.number)
    return x.is_weak and (x.number is None or 0 < magnitude < 2**-14 or 65504 < magnitude < math.inf)


def _may_exceed(x: Value, dtype: DType) -> bool:
    """Whether it is a whole number or a size that this integer type may not hold."""
    low, high = dtypes.limits(dtype)
    return x.is_weak and dtypes.is_integer(x.dtype) and (x.number is None or not low <= x.number <= high)


@routed
def binary(operation: str, left: Any, right: Any) -> Value:
    """`operation` is a name from `trt.ElementWiseOperation`."""
    a, b = as_values((left, right))
    if not a.is_weak and not b.is_weak and a.dtype == b.dtype:
        return _binary(operation, with_rank(a, b.rank), with_rank(b, a.rank))
    if (operation in _COMPARISONS or operation in ("SUM", "SUB")) and doubles.needs_double(a, b):
        return doubles.in_double(functools.partial(binary, operation), a, b)
    for value, other, commutes in ((a, b, True), (b, a, operation in ("SUM", "PROD"))):
        is_neutral = commutes and operation in _NEUTRAL and other.number == _NEUTRAL[operation]
        if is_neutral and dtypes.promote_weakly(value.dtype, other.dtype) == value.dtype != BOOL:
            return value.copy()
        if operation in _COMPARISONS and is_narrow(value.dtype) and _may_exceed(other, value.dtype):
            return binary(operation, *(one.astype(INT64) if one is value else one for one in (a, b)))
        if value.dtype == FLOAT16 and _may_exceed_float16(other):
            wide = binary(operation, *(one.astype(FLOAT32) if one is value else one for one in (a, b)))
            return wide if operation in _COMPARISONS else wide.astype(FLOAT16)
    return weak_if(a.is_weak and b.is_weak, _binary(operation, *unify(a, b)))


def _binary(operation: str, a: Value, b: Value) -> Value:
    if a.dtype == FLOAT64 and operation not in _LOGICAL:
        return doubles.binary(operation, a, b, functools.partial(_of_one_type, operation))
    return _of_one_type(operation, a, b)


def _of_one_type(operation: str, a: Value, b: Value) -> Value:
    emitter, dtype = a.emitter, a.dtype
    result_type = BOOL if operation in _COMPARISONS else dtype
    result_shape = a.shape if a.shape == b.shape else emitter.symbols[broadcast_shapes, a.shape, b.shape]
    if (dtype == BOOL) != (operation in _LOGICAL):
        return _on_booleans(operation, a, b)
    if a.known is not None and b.known is not None and can_fold(result_shape, a, b):
        folded = _fold(operation, a.known, b.known)
        if folded is not None:
            return emitter.folded(folded, result_type)
    if operation == "POW" and dtypes.is_integer(dtype):
        return integers.power(a, b)
    if dtype == UINT64 and operation not in ("SUM", "SUB", "PROD", "EQUAL"):
        return _on_uint64(operation, a, b)
    if _must_leave_convolution(operation, a, b):  # With more axes than that has, it gets a kernel of its own.
        more = (1,) * max(1, _IMAGE_RANK + 1 - a.rank)
        left, right = (x.reshape((*x.shape, *more)) for x in (a, b))
        result = _layer(operation, left, right, result_type, (*result_shape, *more)).reshape(result_shape)
    else:
        result = _layer(operation, a, b, result_type, result_shape)
    return with_nans(result, a, b) if operation in ("MAX", "MIN") else result


def keeps_nan(x: Value) -> bool:
    """Whether a NaN in `x` must reach an extreme, as in numpy. TensorRT may pass it over, and ONNX allows that."""
    if not x.emitter.symbols.serves_user or not dtypes.is_float(x.dtype):
        return False
    return x.constant is None or bool(np.isnan(x.constant).any())


def with_nans(result: Value, *operands: Value) -> Value:
    for x in filter(keeps_nan, operands):
        result = where(unary("ISNAN", x), x, result)
    return result


def _must_leave_convolution(operation: str, a: Value, b: Value) -> bool:
    layers = a.emitter.layers
    if "add_convolution_nd" not in layers.used:
        return False
    if operation in ("SUM", "SUB") and any(hazards.takes_number_as_bias(layers, x.emitted) for x in (a, b)):
        return True
    faults = epilogues.reads_operand_early, epilogues.rereads_own_input
    return a.rank < MAX_RANK and any(meets(layers, a.emitted, b.emitted) for meets in faults)


def _layer(operation: str, a: Value, b: Value, result_type: DType, result_shape: Shape) -> Value:
    emitter, dtype = a.emitter, a.dtype
    if operation == "PROD" and dtypes.is_float(dtype):
        a, b = map(_as_factor, (a, b))
    layer = emitter.network.add_elementwise(a, b, getattr(emitter.trt.ElementWiseOperation, operation))
    if operation in _CAN_OVERFLOW and dtypes.carrier(dtype) != dtype:
        return wrap_around(emitter.result(layer, None, result_shape), dtype)
    return emitter.result(layer, result_type, result_shape, (operation, dtype, a.shape, b.shape))


def _as_factor(x: Value) -> Value:
    """Two negations hide a gate from the faulty fusion, and cost no kernel."""
    return unary("NEG", unary("NEG", x)) if epilogues.drops_bias_of_gate(x.emitter.layers, x.emitted) else x


def _fold(operation: str, a: Array, b: Array) -> Array | None:
    on_constants, on_sizes = _BINARY[operation]
    if not a.dtype.hasobject and not b.dtype.hasobject:
        result = on_constants(a, b)
        return None if result is None else np.asarray(result)
    if on_sizes is None:
        return None
    result = np.asarray(np.frompyfunc(on_sizes, 2, 1)(a, b), dtype=object)
    return None if any(item is None for item in result.flat) else result


def _on_booleans(operation: str, a: Value, b: Value) -> Value:
    if a.dtype == BOOL and operation == "EQUAL":
        return ~(a ^ b)
    if a.dtype == BOOL and operation in ("MAX", "MIN"):
        return a | b if operation == "MAX" else a & b
    if a.dtype == BOOL and operation in ("SUM", "PROD") and a.emitter.symbols.serves_user:  # ONNX has no such thing.
        return a | b if operation == "SUM" else a & b
    if a.dtype == BOOL and operation in ("LESS", "GREATER"):
        return ~a & b if operation == "LESS" else a & ~b
    raise invalid(f"{operation.lower()} does not apply to {a.dtype}")


def _on_uint64(operation: str, a: Value, b: Value) -> Value:
    if operation in ("LESS", "GREATER"):
        x, y = retype(a, INT64), retype(b, INT64)
        return binary(operation, x, y) ^ (x < 0) ^ (y < 0)
    if operation in ("MAX", "MIN"):
        return where(binary("GREATER" if operation == "MAX" else "LESS", a, b), a, b)
    return integers.divide_uint64(a, b)


def divide(a: Operand, b: Operand) -> Value:
    """ONNX's Div: integers stay integers, and their quotient is rounded towards zero."""
    return binary("DIV", a, b)


def rough_remainder(a: Value, b: Operand) -> Value:
    """`a % b` in three layers. It is exact for integers, and for floats only while the quotient is small."""
    return a - binary("FLOOR_DIV", a, b) * b


def maximum(a: Operand, b: Operand) -> Value:
    return binary("MAX", a, b)


def minimum(a: Operand, b: Operand) -> Value:
    return binary("MIN", a, b)


def clip(x: Value, low: Operand | None, high: Operand | None) -> Value:
    x = x if low is None else maximum(x, low)
    return x if high is None else minimum(x, high)


def less_or_equal(left: Operand, right: Operand) -> Value:
    a, b = as_values((left, right))
    if not dtypes.is_float(a.dtype) and not dtypes.is_float(b.dtype):
        return ~(a > b)
    a, b = (a, b) if doubles.needs_double(a, b) else unify(a, b)
    return (a < b) | (a == b)  # NaN is neither.


@routed
def unary(operation: str, x: Value) -> Value:
    """`operation` is a name from `trt.UnaryOperation`."""
    emitter = x.emitter
    if dtypes.is_integer(x.dtype) and operation != "NOT":
        return _unary_on_integers(operation, x)
    if x.dtype == BOOL and operation in ("ABS", "CEIL", "FLOOR") and emitter.symbols.serves_user:
        return x
    if (x.dtype == BOOL) != (operation == "NOT"):
        raise invalid(f"{operation.lower()} does not apply to {x.dtype}")
    dtype = BOOL if operation in ("ISINF", "ISNAN") else x.dtype
    if x.constant is not None and folding.is_small(x.shape):
        return emitter.folded(_UNARY[operation](x.constant), dtype)
    layer = emitter.network.add_unary(x, getattr(emitter.trt.UnaryOperation, operation))
    result = emitter.result(layer, dtype, x.shape, (operation, x.dtype, x.shape))
    return with_nans(result, x) if operation == "SIGN" else result


def _unary_on_integers(operation: str, x: Value) -> Value:
    signed = dtypes.limits(x.dtype)[0] < 0
    if operation == "NEG":
        return 0 - x
    if operation == "ABS":
        return maximum(x, -x) if signed else x
    if operation == "SIGN":
        return clip(x, -1 if signed else None, 1)
    if operation in ("CEIL", "FLOOR", "ROUND"):
        return x
    return unary(operation, x.astype(FLOAT32)).astype(BOOL if operation in ("ISINF", "ISNAN") else x.dtype)


def parametric_relu(x: Value, slope: Value) -> Value:
    x, slope = unify(x, slope)
    if not dtypes.is_float(x.dtype):
        return where(x < 0, x * slope, x)
    return x.emitter.result(x.emitter.network.add_parametric_relu(x, slope), x.dtype, x.shape)


@routed
def activation(kind: str, x: Value, alpha: float | None = None, beta: float | None = None) -> Value:
    """`kind` is a name from `trt.ActivationType`."""
    if not dtypes.is_float(x.dtype):
        raise invalid(f"{kind.lower()} needs floats, and got {x!r}")
    if kind == "ELU" and "add_loop" in x.emitter.layers.used and Quirk.ELU_IN_LOOP.affects(x.emitter.trt):
        return where(x > 0, x, (unary("EXP", x) - 1) * (1.0 if alpha is None else alpha))
    layer = x.emitter.network.add_activation(x, getattr(x.emitter.trt.ActivationType, kind))
    if alpha is not None:
        layer.alpha = alpha
    if beta is not None:
        layer.beta = beta
    return x.emitter.result(layer, x.dtype, x.shape, (kind, x.dtype, x.shape))
