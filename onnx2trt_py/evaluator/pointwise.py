"""Layers that compute each element on its own."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import ml_dtypes
import numpy as np

from onnx2trt_py.evaluator.arrays import Array, along, saturate, widen
from onnx2trt_py.evaluator.step import Step, computes, computes_in_float32, require
from onnx2trt_py.symbolic.dtypes import is_float

_ERF_STEPS_PER_UNIT = 2048
_ERF_SATURATES_AT = 4
_FITS_CACHE = 1 << 15  # Elements.


@functools.cache
def _erf_table() -> tuple[Array, Array]:
    knots = np.arange(_ERF_SATURATES_AT * _ERF_STEPS_PER_UNIT + 1) / _ERF_STEPS_PER_UNIT
    slopes = 2 / math.sqrt(math.pi) * np.exp(-(knots**2))
    return np.array([math.erf(knot) for knot in knots], np.float32), slopes.astype(np.float32)


def erf(x: Array) -> Array:
    """Two Taylor terms around the nearest tabulated point, which reaches float32's precision."""
    if x.size > _FITS_CACHE:
        return np.concatenate([*map(erf, np.array_split(x.ravel(), x.size // _FITS_CACHE + 1))]).reshape(x.shape)
    values, slopes = _erf_table()
    magnitude = np.minimum(np.abs(x), _ERF_SATURATES_AT)
    position = np.rint(magnitude * _ERF_STEPS_PER_UNIT)
    knot, index = position / _ERF_STEPS_PER_UNIT, position.astype(np.intp)
    offset = magnitude - knot
    change = slopes.take(index, mode="clip") * offset * (1 - knot * offset)
    return np.asarray(np.copysign(values.take(index, mode="clip") + change, x))


def sigmoid(x: Array) -> Array:
    return np.asarray(1 / (1 + np.exp(-x)))


def _floor_divide(a: Array, b: Array) -> Any:
    if is_float(a.dtype):
        return np.floor(a / b)
    require(a.size == 0 or b.all(), "an integer is divided by zero")
    return a // b


def _divide(a: Array, b: Array) -> Any:
    if is_float(a.dtype):
        return a / b
    return _floor_divide(a, b) + ((a % b != 0) & ((a < 0) != (b < 0)))


def _power(a: Array, b: Array) -> Any:
    if is_float(a.dtype) or is_float(b.dtype):
        return np.power(a, b).astype(a.dtype, copy=False)
    # The reciprocal of an integer truncates to zero, except for 1 and -1.
    return np.where((b < 0) & (np.abs(a) != 1), 0, np.power(a, np.abs(b))).astype(a.dtype)


_BINARY: dict[str, Callable[[Array, Array], Any]] = {
    "SUM": np.add,
    "SUB": np.subtract,
    "PROD": np.multiply,
    "DIV": _divide,
    "FLOOR_DIV": _floor_divide,
    "POW": _power,
    "MAX": np.maximum,
    "MIN": np.minimum,
    "AND": np.logical_and,
    "OR": np.logical_or,
    "XOR": np.logical_xor,
    "EQUAL": np.equal,
    "GREATER": np.greater,
    "LESS": np.less,
}

_UNARY: dict[str, Callable[[Array], Any]] = {
    "EXP": np.exp,
    "LOG": np.log,
    "SQRT": np.sqrt,
    "RECIP": np.reciprocal,
    "ABS": np.abs,
    "NEG": np.negative,
    "SIN": np.sin,
    "COS": np.cos,
    "TAN": np.tan,
    "SINH": np.sinh,
    "COSH": np.cosh,
    "ASIN": np.arcsin,
    "ACOS": np.arccos,
    "ATAN": np.arctan,
    "ASINH": np.arcsinh,
    "ACOSH": np.arccosh,
    "ATANH": np.arctanh,
    "CEIL": np.ceil,
    "FLOOR": np.floor,
    "ROUND": np.rint,
    "ERF": erf,
    "NOT": np.logical_not,
    "SIGN": np.sign,
    "ISINF": np.isinf,
    "ISNAN": np.isnan,
}

_ACTIVATIONS: dict[str, Callable[[Array, float, float], Any]] = {
    "RELU": lambda x, alpha, beta: np.maximum(x, 0),
    "SIGMOID": lambda x, alpha, beta: sigmoid(x),
    "TANH": lambda x, alpha, beta: np.tanh(x),
    "LEAKY_RELU": lambda x, alpha, beta: np.where(x >= 0, x, alpha * x),
    "ELU": lambda x, alpha, beta: np.where(x >= 0, x, alpha * np.expm1(x)),
    "SELU": lambda x, alpha, beta: beta * np.where(x > 0, x, alpha * np.expm1(x)),
    "SOFTSIGN": lambda x, alpha, beta: x / (1 + np.abs(x)),
    "SOFTPLUS": lambda x, alpha, beta: alpha * np.logaddexp(beta * x, 0),
    "CLIP": lambda x, alpha, beta: np.maximum(alpha, np.minimum(beta, x)),
    "HARD_SIGMOID": lambda x, alpha, beta: np.clip(alpha * x + beta, 0, 1),
    "SCALED_TANH": lambda x, alpha, beta: alpha * np.tanh(beta * x),
    "THRESHOLDED_RELU": lambda x, alpha, beta: np.where(x > alpha, x, 0),
    "GELU_ERF": lambda x, alpha, beta: 0.5 * x * (1 + erf(x * math.sqrt(0.5))),
    "GELU_TANH": lambda x, alpha, beta: 0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x))),
}


@computes_in_float32("ELEMENTWISE")
def elementwise(step: Step, a: Array, b: Array) -> Any:
    return _BINARY[step.layer.op.name](a, b)


@computes_in_float32("UNARY")
def unary(step: Step, x: Array) -> Any:
    return _UNARY[step.layer.op.name](x)


@computes_in_float32("ACTIVATION")
def activation(step: Step, x: Array) -> Any:
    return _ACTIVATIONS[step.layer.type.name](x, step.layer.alpha, step.layer.beta)


@computes_in_float32("PARAMETRIC_RELU")
def parametric_relu(step: Step, x: Array, slopes: Array) -> Array:
    return np.where(x >= 0, x, x * slopes)


@computes_in_float32("SCALE")
def scale(step: Step, x: Array) -> Array:
    axis, mode = step.layer.channel_axis, step.layer.mode.name
    for setting, operation in (("scale", np.multiply), ("shift", np.add), ("power", np.power)):
        weights = widen(step.weights(setting))
        if weights.size:
            x = operation(x, weights.reshape(x.shape[axis:]) if mode == "ELEMENTWISE" else along(weights, axis, x.ndim))
    return x


@computes("SELECT")
def select(step: Step, condition: Array, if_true: Array, if_false: Array) -> Array:
    return np.where(condition, if_true, if_false)


@computes("CAST", "IDENTITY")
def cast(step: Step, x: Array) -> Array:
    dtype = step.dtype
    if x.dtype == dtype:
        return x
    x = widen(x)
    if x.dtype == ml_dtypes.int4:
        x = x.astype(np.int8)
    if is_float(x.dtype) and dtype.kind in "iu":
        return _truncate(x, dtype)
    return saturate(x, dtype) if is_float(dtype) and dtype.itemsize == 1 else x.astype(dtype)


def _truncate(x: Array, dtype: np.dtype[Any]) -> Array:
    limits = np.iinfo(dtype)
    if dtype.itemsize == 1:
        require(((x > limits.min - 1) & (x < limits.max + 1)).all(), f"a float is outside the range of {dtype}")
        return x.astype(dtype)
    # A GPU's conversion saturates, where the CPU's gives the lowest integer.
    inside = np.where(np.isnan(x), 0, x).astype(dtype)
    low, high = dtype.type(limits.min), dtype.type(limits.max)
    return np.where(x >= float(high), high, np.where(x <= float(low), low, inside))
