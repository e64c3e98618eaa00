"""Judges detections as sets: rounding reorders rows of nearly equal score, and moves some across a threshold."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from onnx2trt_py.evaluator.arrays import Array
from onnx2trt_py.evaluator.compare.elements import judge_elements
from onnx2trt_py.evaluator.compare.verdicts import MARGIN, MOST_EXCUSED, Judgement, Verdict
from onnx2trt_py.symbolic.dtypes import is_float

Run = Mapping[str, Array]
_MOST_ROWS = 4096  # Pairing takes the square of it.
_MOST_FIELDS = 128  # A wider output, such as masks, follows the rows of the others.
_FEWEST_FIELDS = 4  # A box. Among shorter rows of floats, any row finds a partner.
_NEAR = 0.25  # Rows further apart, in their columns' scales, are different detections.


@dataclass(frozen=True)
class _Pairing:
    partners: Array
    """For each expected row, the other run's row, or -1."""
    strays: int
    """The rows of either run that have no partner."""

    @property
    def moved(self) -> int:
        """By how many places the order has moved a row, at most."""
        order = np.argsort(self.partners[self.partners >= 0])
        return int(np.abs(order - np.arange(len(order))).max(initial=0))


def judge_rows(
    expected: Run, actual: Run, tolerances: Mapping[str, float], nudged: Sequence[Run], axis: int
) -> dict[str, Judgement]:
    """The outputs share their rows, which lie along `axis`; an axis before it is the batch.

    Gives nothing unless the nudged runs show that rounding decides the rows. Elsewhere another order is a fault.
    """
    keys = [name for name, array in expected.items() if math.prod(array.shape[axis + 1 :]) <= _MOST_FIELDS]
    runs = [run for run in nudged if _has_rows(run, expected, axis)]
    if not (keys and runs and _has_rows(actual, expected, axis) and _has_rows(expected, expected, axis)):
        return {}
    table = _table(expected, keys, axis)
    is_measured = np.concatenate(
        [[False], *(np.full(math.prod(expected[key].shape[axis + 1 :]), is_float(expected[key].dtype)) for key in keys)]
    )
    if is_measured[1:].all() and table.shape[1] <= _FEWEST_FIELDS:
        return {}
    scale = np.where(is_measured & table.any(0), np.abs(table).sum(0) / np.count_nonzero(table, axis=0), 1.0)
    ours, *others = (_pair(table / scale, _table(run, keys, axis) / scale) for run in (actual, *runs))
    moved, strays = max(one.moved for one in others), max(one.strays for one in others)
    kept = np.all([one.partners >= 0 for one in (ours, *others)], 0)
    is_resized = any(run[keys[0]].shape != expected[keys[0]].shape for run in runs)
    _, first_places, counts = np.unique(table, axis=0, return_index=True, return_counts=True)
    distinct = first_places[counts == 1]  # Labels repeat, so a tie between two would pass for a move.
    is_reordered = any(((one.partners[distinct] != distinct) & (one.partners[distinct] >= 0)).any() for one in others)
    if not (is_reordered or is_resized) or strays > 2 * MOST_EXCUSED * len(table):
        return {}
    if ours.strays > MARGIN * (strays + 1) or ours.moved > MARGIN * (moved + 1):
        problem = f"{ours.strays} rows are on one side only, and others are up to {ours.moved} places away"
        return dict.fromkeys(expected, Judgement(Verdict.MISMATCH, None, f"{problem}; rounding explains less"))
    if (ours.partners < 0).mean() > MOST_EXCUSED or not kept.any():
        return {}

    remark = "rows were matched as a set, since rounding decides their order"
    remark += f"; {ours.strays} near the cut are on one side only" if ours.strays else ""
    judgements = {}
    for name, array in expected.items():
        first, *rest = (
            _rows(run[name], axis)[one.partners[kept]]
            for run, one in zip((actual, *runs), (ours, *others), strict=True)
        )
        found = judge_elements(_rows(array, axis)[kept], first, tolerances[name], rest)
        judgements[name] = replace(found, reason="; ".join(filter(None, [remark, found.reason])))
    return judgements


def _has_rows(run: Run, expected: Run, axis: int) -> bool:
    """Whether the run's outputs differ from the expected ones only in a number of rows, which they share."""
    for name, array in expected.items():
        other = run.get(name)
        if other is None or (other.dtype, other.ndim) != (array.dtype, array.ndim):
            return False
        if not np.array_equal(np.delete(other.shape, axis), np.delete(array.shape, axis)):
            return False
    counts = {math.prod(run[name].shape[: axis + 1]) for name in expected}
    return len(counts) == 1 and 0 < counts.pop() <= _MOST_ROWS


def _rows(array: Array, axis: int) -> Array:
    return array.reshape(math.prod(array.shape[: axis + 1]), *array.shape[axis + 1 :])


def _table(run: Run, keys: Sequence[str], axis: int) -> Array:
    """A row for each detection: its place in the batch, and then its fields."""
    shape = run[keys[0]].shape
    batch = np.arange(math.prod(shape[: axis + 1])) // shape[axis]
    fields = [run[key].reshape(len(batch), -1).astype(np.float64) for key in keys]
    return np.nan_to_num(np.column_stack([batch, *fields]), nan=0.0, posinf=0.0, neginf=0.0)


def _pair(expected: Array, other: Array) -> _Pairing:
    """A row that is near the one in its place stays. The others take the nearest that is free, the surest first."""
    distances = np.zeros((len(expected), len(other)))
    for ours, theirs in zip(expected.T, other.T, strict=True):
        distances += np.square(ours[:, None] - theirs)
    if len(expected) == len(other):
        staying = np.flatnonzero(distances.diagonal() <= _NEAR**2)
        distances[staying, staying] = -1
    partners = np.full(len(expected), -1)
    for row in np.argsort(distances.min(1), kind="stable"):
        if distances[row, nearest := distances[row].argmin()] <= _NEAR**2:
            partners[row], distances[:, nearest] = nearest, np.inf
    return _Pairing(partners, len(expected) + len(other) - 2 * int((partners >= 0).sum()))
