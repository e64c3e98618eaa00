"""Small numpy helpers that several layer families need."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from onnx2trt_py.symbolic.dtypes import is_float

Array: TypeAlias = NDArray[Any]


def widen(x: Array) -> Array:
    return x.astype(np.float32) if is_float(x.dtype) and x.itemsize < 4 else x


def finite_range(dtype: np.dtype[Any]) -> tuple[float, float]:
    describe: Any = ml_dtypes.finfo if is_float(dtype) else ml_dtypes.iinfo
    return float(describe(dtype).min), float(describe(dtype).max)


def saturate(x: Array, dtype: np.dtype[Any]) -> Array:
    """The nearest value of a quantized type, ties to even."""
    return np.asarray(np.clip(x if is_float(dtype) else np.rint(x), *finite_range(dtype))).astype(dtype)


def integers(x: Array) -> list[int]:
    """The elements of a shape tensor."""
    return [int(element) for element in x.reshape(-1)]


def axes_of(mask: int) -> tuple[int, ...]:
    return tuple(axis for axis in range(mask.bit_length()) if mask >> axis & 1)


def along(vector: Array, axis: int, rank: int) -> Array:
    """The vector, shaped to broadcast along one axis."""
    return vector.reshape([vector.size if i == axis % rank else 1 for i in range(rank)])


def pad_or_crop(x: Array, before: Sequence[int], after: Sequence[int], value: Any = 0) -> Array:
    """Pads the last axes. A negative amount crops."""
    amounts = [(0, 0)] * (x.ndim - len(before)) + list(zip(before, after, strict=True))
    if any(amount > 0 for pair in amounts for amount in pair):
        x = np.pad(x, [(max(low, 0), max(high, 0)) for low, high in amounts], constant_values=value)
    return x[tuple(slice(max(-low, 0), n + min(high, 0)) for n, (low, high) in zip(x.shape, amounts, strict=True))]


def unspecified(shape: Sequence[int], dtype: np.dtype[Any]) -> Array:
    """Stands for memory that TensorRT does not write, with values that no test would take for a result."""
    value = np.nan if is_float(dtype) else np.iinfo(dtype).max - 1 if dtype.kind in "iu" else 1
    return np.full(shape, value).astype(dtype)


def softmax(x: Array, axis: int | tuple[int, ...]) -> Array:
    """Each stage is rounded to the input's type, as if it were a layer. A sum that would overflow stays wide."""
    shifted = np.asarray(x - x.max(axis, keepdims=True, initial=-np.inf))
    powers = widen(np.exp(shifted, out=shifted))
    total = powers.sum(axis, keepdims=True)
    rounded = widen(total.astype(x.dtype))
    powers /= np.where(np.isinf(rounded), total, rounded)
    return powers.astype(x.dtype, copy=False)
