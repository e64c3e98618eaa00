"""Judges one output, element by element.

A column is a slice across any one axis, since exporters put a detection's fields on the last axis or on another.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

import numpy as np

from onnx2trt_py.evaluator.arrays import Array
from onnx2trt_py.evaluator.compare.measures import form_mismatch, relative_error
from onnx2trt_py.evaluator.compare.verdicts import MARGIN, MOST_EXCUSED, Judgement, Verdict
from onnx2trt_py.symbolic.dtypes import is_float

_SMALLEST_SCALE = 1e-3  # Of the whole output's. A column below it may be what is left of a cancellation.
_MASKED = 1e30  # Such numbers stand for infinity, and say nothing about their neighbours' scale.
_FAR = 1e100  # The distance from a number to a NaN or an infinity. Its square is finite.
_ENOUGH_ELEMENTS = 8
_RUINOUS = 10  # Times the tolerance.
_CUSHION = 30  # For its scale, an element may move this much further than any was seen to.
_ODDS = 1e6


def judge_elements(expected: Array, actual: Array, tolerance: float, nudged: Sequence[Array]) -> Judgement:
    if problem := form_mismatch(actual, expected):
        if actual.dtype == expected.dtype and any(run.shape != expected.shape for run in nudged):
            return Judgement(Verdict.NOTHING_SHOWN, None, f"{problem}, but rounding alone changes the shape too")
        return Judgement(Verdict.MISMATCH, None, problem)
    if not expected.size:
        return Judgement(Verdict.NOTHING_SHOWN, None, "it is empty on both sides")
    distance = _distance(actual, expected)
    if not distance.any():
        if is_float(expected.dtype) and np.isnan(expected).all():
            return Judgement(Verdict.NOTHING_SHOWN, None, "it is all NaN on both sides")
        return Judgement(Verdict.MATCH, 0.0, "")
    error = relative_error(actual, expected)
    verdict, reason = _weigh(expected, actual, distance, tolerance, [x for x in nudged if x.shape == expected.shape])
    return Judgement(verdict, error if np.isfinite(error) else None, reason)


def _weigh(
    expected: Array, actual: Array, distance: Array, tolerance: float, nudged: Sequence[Array]
) -> tuple[Verdict, str]:
    is_exact = not is_float(expected.dtype)
    if is_exact:
        scale, whole_scale, tolerance = np.ones(expected.shape), 1.0, 0.5
    else:
        # Only nudged runs can tell a short column of small numbers from a cancellation.
        scale, whole_scale = _scales(expected, 1 if nudged else _ENOUGH_ELEMENTS)
    coarse_scale = np.maximum(scale, _SMALLEST_SCALE * whole_scale)
    # Nudges show cancellations too, but not that an approximate function's error is relative to 1.
    scale = np.maximum(scale, _SMALLEST_SCALE * min(whole_scale, 1)) if nudged else coarse_scale
    errors = distance / scale
    beyond = errors > tolerance
    if not beyond.any():
        return Verdict.MATCH, ""

    moves = [_distance(run, expected) for run in nudged]
    blamed = beyond & (distance > MARGIN * _noise(moves, scale)) if moves else beyond
    if not blamed.any():
        blamed = _too_frequent(errors, [move / scale for move in moves], tolerance)
    if blamed.any():
        worst = tuple(map(int, np.unravel_index(np.argmax(np.where(blamed, errors, -1)), errors.shape)))
        amount = "" if is_exact else f" by more than {tolerance:g} of their column's scale"
        return Verdict.MISMATCH, (
            f"{int(blamed.sum())} of {errors.size} elements differ{amount}; "
            f"the worst, at {list(worst)}, is {actual[worst]!s} and should be {expected[worst]!s}"
        )

    differing = distance > tolerance * np.maximum(scale, whole_scale)
    ties = differing & _are_whole(expected) & _are_whole(actual)
    count = f"{int(differing.sum())} of {errors.size} elements differ"
    # A mask tells only as much as its rarer value does.
    telling = min(expected.sum(), (~expected).sum()) if expected.dtype == np.bool_ else expected.size
    if ties.sum() > MOST_EXCUSED * telling:
        return Verdict.NOTHING_SHOWN, f"{count} at ties, which rounding decides"
    is_far = relative_error(np.where(ties, expected, actual), expected) > tolerance
    if is_far or _ruins_a_column(~ties & (distance > _RUINOUS * tolerance * coarse_scale)):
        moved = max(relative_error(run, expected) for run in nudged)
        amount = f"moves it by {moved:.1e}" if is_far else "swamps one of its columns"
        return Verdict.NOTHING_SHOWN, f"these inputs are ill-conditioned: rounding alone {amount}"
    if ties.any():
        return Verdict.MATCH, f"{count} at ties, which rounding decides"
    return Verdict.MATCH, f"{count}, but only as rounding makes them" if differing.any() else ""


def _are_whole(array: Array) -> Array:
    """A label or a count may be carried as a float."""
    return np.asarray(array.astype(np.float64) % 1 == 0)


def _ruins_a_column(ruined: Array) -> bool:
    cuts = (axes for axes in _across_columns(ruined) if math.prod(ruined.shape[i] for i in axes) >= _ENOUGH_ELEMENTS)
    return any((ruined.mean(axes) > 1 - MOST_EXCUSED).any() for axes in cuts)


def _distance(one: Array, other: Array) -> Array:
    """Integers may be labels, so any two that differ are 1 apart."""
    if not is_float(other.dtype):
        return np.asarray(one != other, np.float64)
    a, b = one.astype(np.float64), other.astype(np.float64)
    return np.where((a == b) | (np.isnan(a) & np.isnan(b)), 0.0, np.fmin(np.abs(a - b), _FAR))


def _across_columns(array: Array) -> Iterator[tuple[int, ...]]:
    """The axes to reduce for each way to cut the array into columns."""
    for axis, size in enumerate(array.shape):
        if size > 1:
            yield tuple(other for other in range(array.ndim) if other != axis)


def _scales(expected: Array, fewest: int) -> tuple[Array, float]:
    """Each element's, and the whole output's: the mean magnitude, zeros aside.

    An element takes the smallest among its columns that have `fewest` numbers, or its own magnitude if that is larger.
    """
    own = np.nan_to_num(np.abs(expected.astype(np.float64)), nan=0.0, posinf=0.0)
    sizes = np.where(own < _MASKED, own, 0.0)
    whole = float(sizes.sum() / np.count_nonzero(sizes)) if sizes.any() else 1.0
    scale = np.full(expected.shape, whole)
    for axes in _across_columns(sizes):
        counts = np.count_nonzero(sizes, axes, keepdims=True)
        scale = np.minimum(scale, np.where(counts >= fewest, sizes.sum(axes, keepdims=True) / counts, whole))
    return np.maximum(scale, own), whole


def _noise(moves: Sequence[Array], scale: Array) -> Array:
    """How far rounding may move each element: as far as it moved any in the quietest of the element's columns.

    A column may have been quiet by chance. The odds that n draws all fall t times short are about t**n to 1.
    """
    largest, total, squares = np.max(moves, 0), np.sum(moves, 0), np.sum(np.square(moves), 0)
    noise = np.minimum(largest.max(), _CUSHION * (largest / scale).max() * scale)
    for axes in _across_columns(largest):
        draws = total.sum(axes, keepdims=True) ** 2 / squares.sum(axes, keepdims=True)  # NaN if nothing moved.
        noise = np.fmin(noise, largest.max(axes, keepdims=True) * _ODDS ** (1 / draws))
    return np.asarray(noise)


def _too_frequent(errors: Array, nudged_errors: Sequence[Array], tolerance: float) -> Array:
    """Each run meets other ties, but about as many. One tie must not excuse a whole output."""
    unexplained = errors > MARGIN * np.max(nudged_errors, 0)
    for level in (tolerance, 10 * tolerance, 100 * tolerance):
        found = unexplained & (errors > level)
        if found.sum() > MARGIN * (1 + max(int((run > level / MARGIN).sum()) for run in nudged_errors)):
            return np.asarray(found)
    return np.zeros(errors.shape, bool)
