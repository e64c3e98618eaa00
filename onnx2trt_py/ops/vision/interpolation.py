"""Interpolation kernels, shared by resizing and sampling."""

from __future__ import annotations

import numpy as np

from onnx2trt_py import arrays as xp
from onnx2trt_py.arrays.value import Operand, Value
from onnx2trt_py.model.tensors import DType
from onnx2trt_py.symbolic import dtypes
from onnx2trt_py.symbolic.shapes import Dim

REACH = {"linear": 1, "cubic": 2}
"""How far from a point each kernel reads."""


def neighbours(coordinates: Value, reach: Dim) -> Value:
    """The `2 * reach` whole positions around each coordinate, as floats on a new last axis."""
    offsets = xp.arange(2 * reach, dtype=xp.float32) - (reach - 1)
    return xp.floor(coordinates)[..., None] + offsets


def kernel_weights(mode: str, offsets: Value, cubic_coefficient: float = -0.75) -> Value:
    """The weight of a point at each offset."""
    distance, a = abs(offsets), cubic_coefficient
    if mode == "linear":
        return xp.maximum(1 - distance, 0)
    near = (distance * (a + 2) - (a + 3)) * distance * distance + 1
    far = (((distance - 5) * distance + 8) * distance - 4) * a
    return xp.where(distance > 1, xp.where(distance < 2, far, 0), near)


def is_outside(positions: Value, length: Operand) -> Value:
    return (positions < 0) | (positions > length - 1)


def as_indices(positions: Value, length: Dim) -> Value:
    """Whole positions, brought inside an axis. The second clip is for NaN."""
    return xp.clip(xp.clip(positions, -1, 2**30).astype(xp.int32), 0, length - 1)


def rounded_to(y: Value, dtype: DType) -> Value:
    """Interpolated floats in the input's own type. Integers round and saturate."""
    if dtypes.is_float(dtype):
        return y.astype(dtype)
    low, high = dtypes.limits(dtype)
    below_high = float(np.nextafter(np.float32(high), np.float32(0))) if high > 2**24 else float(high)
    return xp.clip(xp.round(y), float(low), below_high).astype(dtype)
