"""Brings operands to one type and rank, and selects between them."""

from __future__ import annotations

import copy
import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from onnx2trt_py.arrays.primitives import checks
from onnx2trt_py.arrays.primitives.movement import can_fold, with_rank
from onnx2trt_py.arrays.primitives.routing import routed
from onnx2trt_py.emit import hazards
from onnx2trt_py.emit.emitter import Emitter
from onnx2trt_py.errors import invalid
from onnx2trt_py.model.tensors import DType
from onnx2trt_py.symbolic import dtypes, shapes
from onnx2trt_py.symbolic.broadcasting import broadcast_shapes
from onnx2trt_py.symbolic.dtypes import BOOL

if TYPE_CHECKING:
    from onnx2trt_py.arrays.value import Operand, Value


def as_values(operands: Sequence[Any]) -> list[Value]:
    """One of them must be a value."""
    for operand in operands:
        if hasattr(operand, "emitter"):
            return list(map(operand.emitter.operand, operands))
    raise TypeError("at least one operand must be a value")


def weak_if(is_weak: bool, x: Value) -> Value:
    """A result of nothing but Python numbers and sizes, which takes the other operand's type as they do."""
    if not is_weak or x.dtype == BOOL or x.is_weak:
        return x
    weak = copy.copy(x)  # `x` may be shared.
    weak.is_weak = True
    return weak


def strong(x: Value) -> Value:
    """With a type of its own, as a number has once numpy has made an array of it."""
    if not x.is_weak:
        return x
    typed = copy.copy(x)
    typed.is_weak, typed.number = False, None
    return typed


def common_type(values: Sequence[Value]) -> DType:
    dtype = functools.reduce(
        dtypes.promote, [value.dtype for value in values if not value.is_weak] or [values[0].dtype]
    )
    return functools.reduce(dtypes.promote_weakly, [value.dtype for value in values if value.is_weak], dtype)


def of_one_type(*operands: Any) -> list[Value]:
    """Python numbers and sizes take the type of the others, unless a float meets integers."""
    return _converted(as_values(operands), 0)


def _converted(values: Sequence[Value], rank: int) -> list[Value]:
    dtype = common_type(values)
    return [
        with_rank(_in_type(value, dtype), rank)
        if value.number is None
        else _literal(value.emitter, value.number, dtype, rank)
        for value in values
    ]


def _in_type(x: Value, dtype: DType) -> Value:
    """Like a Python number, a size must fit the type."""
    if x.dtype == dtype:
        return x
    if x.is_weak and x.known is not None and is_narrow(dtype) and x.emitter.symbols.serves_user:
        (low, high), size = map(int, dtypes.limits(dtype)), x.dim()
        x = checks.require(x, shapes.maximum(size - high, low - size), f"a size is no {dtype}")
    return x.astype(dtype)


def is_narrow(dtype: DType) -> bool:
    """Whether it is an integer type that an ordinary size may not fit."""
    return dtypes.is_integer(dtype) and dtypes.carrier(dtype) != dtype != dtypes.UINT64


def unify(*operands: Any) -> list[Value]:
    """Values of one type and rank."""
    values = as_values(operands)
    return _converted(values, max([value.rank for value in values]))


def _literal(emitter: Emitter[Value], number: float, dtype: DType, rank: int) -> Value:
    if not dtypes.is_float(dtype):
        low, high = dtypes.limits(dtype)
        if not low <= number <= high or number != int(number):
            raise invalid(f"{number} is no {dtype}; cast the other operand first")
    return emitter.literal(number, dtype, rank)


@routed
def where(condition: Value, if_true: Operand, if_false: Operand) -> Value:
    emitter = condition.emitter
    if condition.dtype != BOOL:
        raise invalid(f"a condition must be bool, and is {condition!r}")
    a, b = unify(emitter.operand(if_true), if_false)
    result_shape = broadcast_shapes(condition.shape, a.shape, b.shape)
    if condition.constant is not None and a.known is not None and b.known is not None and can_fold(result_shape, a, b):
        return emitter.folded(np.where(condition.constant, a.known, b.known), a.dtype)
    if condition.size == 1 and a.shape == b.shape and hazards.may_be_twins(emitter.layers, a.emitted, b.emitted):
        b = _select(condition, emitter.literal(0, b.dtype), b, result_shape)
    return _select(condition, a, b, result_shape)


def _select(condition: Value, a: Value, b: Value, result_shape: shapes.Shape) -> Value:
    emitter = condition.emitter
    operands = (with_rank(value, len(result_shape)) for value in (condition, a, b))
    form = ("select", a.dtype, condition.shape, a.shape, b.shape)
    return emitter.result(emitter.network.add_select(*operands), a.dtype, result_shape, form)
