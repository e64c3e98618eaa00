"""Rounds to the float formats of 4, 6 and 8 bits, by arithmetic that is exact on every GPU."""

from __future__ import annotations

from typing import TYPE_CHECKING

import ml_dtypes
import numpy as np

from onnx2trt_py.arrays.primitives.elementwise import maximum, minimum, unary
from onnx2trt_py.arrays.primitives.indexing import gather
from onnx2trt_py.arrays.primitives.promotion import where
from onnx2trt_py.errors import invalid
from onnx2trt_py.model.tensors import DType
from onnx2trt_py.symbolic.dtypes import E8M0, INT32

if TYPE_CHECKING:
    from onnx2trt_py.arrays.value import Value


def round_to(x: Value, dtype: DType, *, saturate: bool, round_mode: str) -> Value:
    """The nearest numbers that `dtype` has, ties to even, still in `x`'s own type."""
    if dtype == E8M0:
        return _power_of_two(abs(x), saturate, round_mode)
    info = ml_dtypes.finfo(dtype)
    largest, has_nan = float(info.max), info.bits == 8
    # Next to a power of two the exponent may be off by one. Either spacing then rounds to that power.
    position = _exponent(abs(x), info.minexp, info.maxexp) - info.minexp
    spacing = _powers(position, x.dtype, info.minexp - info.nmant, info.maxexp - info.nmant)
    y = unary("ROUND", x / spacing) * spacing

    with np.errstate(invalid="ignore"):
        beyond = largest if saturate or not has_nan else float(np.float32(np.inf).astype(dtype))
    # Comparisons let NaN through, which a minimum or maximum need not.
    y = where(y > largest, beyond, where(y < -largest, -beyond, y))
    if not has_nan:
        return where(unary("ISNAN", x), 0.0, y)
    return where(y == 0, 0.0, y) if dtype.name.endswith("uz") else y


def _power_of_two(x: Value, saturate: bool, round_mode: str) -> Value:
    if round_mode not in ("up", "down", "nearest"):
        raise invalid(f"unknown round_mode {round_mode!r}")
    low, high = -127, 127
    # The estimate errs upwards only, so that one comparison makes it exact.
    position = _exponent(x, low, high, margin=0.5) - low
    position = maximum(position - (x < _powers(position, x.dtype, low, high)).astype(INT32), 0)
    if round_mode != "down":
        below = _powers(position, x.dtype, low, high)
        rises = x > below if round_mode == "up" else x >= below * 1.5
        position = minimum(position + rises.astype(INT32), high - low)
    lost = unary("ISNAN", x)
    if not saturate:
        lost = lost | (x < 2.0**low) | (x > 2.0**high)
    return where(lost, np.nan, _powers(position, x.dtype, low, high))


def _exponent(magnitude: Value, low: int, high: int, margin: float = 0) -> Value:
    """Roughly the binary exponent, and always within the bounds, also for zero, infinity and NaN."""
    estimate = unary("LOG", magnitude) * float(1 / np.log(2)) + margin
    estimate = where(estimate > low, where(estimate < high, estimate, high), low)
    return unary("FLOOR", estimate).astype(INT32)


def _powers(position: Value, dtype: DType, low: int, high: int) -> Value:
    """Two to the power of `low + position`. From a table, since a GPU's own powers are approximate."""
    return gather(position.emitter.literal(tuple(2.0**n for n in range(low, high + 1)), dtype), position)
