"""Exact work on the parts of a float32, which TensorRT cannot reinterpret as bits."""

from __future__ import annotations

import math

import ml_dtypes
import numpy as np

from onnx2trt_py.importer import primitives as p
from onnx2trt_py.importer.dtypes import FLOAT32, INT32, INT64
from onnx2trt_py.importer.primitives.integers import power_of_two
from onnx2trt_py.importer.value import Value
from onnx2trt_py.model.tensors import DType

_LOWEST, _HIGHEST, _FRACTION_BITS = -126, 127, 23
_POWERS = tuple(2.0**exponent for exponent in range(_LOWEST, _HIGHEST + 1))
_SPARE_BITS = 63 - 24  # Of an int64 that holds a significand.


def _power(exponent: Value) -> Value:
    return p.gather(exponent.ctx.literal(_POWERS, FLOAT32), exponent - _LOWEST)


def scale(x: Value, exponent: Value) -> Value:
    """`x * 2**exponent`, in two steps since that power may itself be no float32."""
    half = exponent // 2
    return x * _power(half) * _power(exponent - half)


def has_sign_bit(x: Value) -> Value:
    """Also true of negative zero."""
    return (x < 0) | (1 / x < 0)


def decompose(magnitude: Value, fraction_bits: int = _FRACTION_BITS, lowest: int = _LOWEST) -> tuple[Value, Value]:
    """The int32 significand and exponent of a finite number, as a format with these parameters stores them."""
    normal = p.maximum(magnitude, 2.0**lowest)
    nearest = p.clip(p.unary("ROUND", p.unary("LOG", normal) * math.log2(math.e)).astype(INT32), lowest, _HIGHEST)
    exponent = p.where(normal < _power(nearest), nearest - 1, nearest)
    return scale(magnitude, fraction_bits - exponent).astype(INT32), exponent


def remainder(a: Value, b: Value, source: DType) -> Value:
    """C's `fmod` for float32 magnitudes that came from type `source`.

    `a - floor(a / b) * b` is off by all of `b` where the quotient rounds up to a whole number, and loses every digit
    where it is large. So this is a long division of the significands.
    """
    is_defined = (a < math.inf) & (b > 0)
    divides = is_defined & ~(a < b)
    (dividend, high), (divisor, low) = decompose(p.where(divides, a, 1.0)), decompose(p.where(b > 0, b, 1.0))
    rest, divisor, gap = dividend.astype(INT64), p.maximum(divisor, 1).astype(INT64), high - low
    info = ml_dtypes.finfo(source if source.itemsize < 4 else np.float32)
    widest_gap = info.maxexp - max(info.minexp - info.nmant, _LOWEST)
    for done in range(0, widest_gap, _SPARE_BITS):
        rest = rest * power_of_two(p.clip(gap - done, 0, _SPARE_BITS), INT64)
        rest = rest - rest / divisor * divisor
    exact = scale(rest.astype(FLOAT32), low - _FRACTION_BITS)
    return p.where(divides, exact, p.where(is_defined, a, math.nan))
