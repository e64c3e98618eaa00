"""Functions of float32 that must stay accurate where their result is near zero."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

from onnx2trt_py.arrays.primitives.elementwise import unary
from onnx2trt_py.arrays.primitives.promotion import where

if TYPE_CHECKING:
    from onnx2trt_py.arrays.value import Value


def log1p(x: Value) -> Value:
    """Near zero, where adding 1 would round most of `x` away, by the series of `2 * atanh(x / (2 + x))`."""
    ratio = x / (x + 2)
    series = ratio * _polynomial(ratio * ratio, [2 / (2 * power + 1) for power in range(7)])
    return where(abs(x) < 0.5, series, unary("LOG", x + 1))


def expm1(x: Value) -> Value:
    series = x * _polynomial(x, [1 / math.factorial(power) for power in range(1, 9)])
    return where(abs(x) < 0.5, series, unary("EXP", x) - 1)


def _polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """The constant one comes first."""
    *lower, highest = coefficients
    return functools.reduce(lambda total, coefficient: total * x + coefficient, lower[::-1], x.emitter.value(highest))
