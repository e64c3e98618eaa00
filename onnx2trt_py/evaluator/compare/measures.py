"""How far one result lies from another."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from onnx2trt_py.symbolic.dtypes import is_float


def form_mismatch(actual: NDArray[Any], expected: NDArray[Any]) -> str | None:
    if actual.shape != expected.shape:
        return f"the shape is {list(actual.shape)} and should be {list(expected.shape)}"
    if actual.dtype != expected.dtype:
        return f"the type is {actual.dtype.name} and should be {expected.dtype.name}"
    return None


def output_error(actual: NDArray[Any], expected: NDArray[Any]) -> float:
    """The relative error of floats, or the share of integers that differ."""
    if form_mismatch(actual, expected):
        return np.inf
    if is_float(expected.dtype):
        return relative_error(actual, expected)
    return float(np.mean(actual != expected)) if actual.size else 0.0


def relative_error(actual: NDArray[Any], expected: NDArray[Any]) -> float:
    """The norm of the difference over that of `expected`. Infinities and NaNs must match, and then do not count."""
    ours, theirs = actual.astype(np.float64).ravel(), expected.astype(np.float64).ravel()
    finite = np.isfinite(theirs)
    if not np.array_equal(ours[~finite], theirs[~finite], equal_nan=True) or not np.isfinite(ours[finite]).all():
        return float("inf")
    difference, size = np.linalg.norm(ours[finite] - theirs[finite]), np.linalg.norm(theirs[finite])
    return float(difference / size if size else difference)
