"""Judges all the outputs of a run."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from onnx2trt_py.evaluator.compare.elements import judge_elements
from onnx2trt_py.evaluator.compare.rows import Run, judge_rows
from onnx2trt_py.evaluator.compare.verdicts import Judgement, Verdict


def judge(
    expected: Run, actual: Run, *, tolerance: float | Mapping[str, float], nudged: Sequence[Run] = ()
) -> dict[str, Judgement]:
    """A judgement for each expected output.

    A float may be off by `tolerance` times the scale of its column; integers must be equal. `nudged` holds the expected
    outputs of runs whose rounding was disturbed. Differences like theirs are not blamed, so they should be disturbed
    at least as much as `actual` may be: a tie that none of them meets counts as a mismatch.
    """
    tolerances = tolerance if isinstance(tolerance, Mapping) else dict.fromkeys(expected, tolerance)
    judgements = dict.fromkeys(expected, Judgement(Verdict.MISMATCH, None, "it is missing"))
    with np.errstate(all="ignore"):
        for name in filter(actual.__contains__, expected):
            runs = [run[name] for run in nudged if name in run]
            judgements[name] = judge_elements(expected[name], actual[name], tolerances[name], runs)
        doubted = {name for name, one in judgements.items() if one.reason}
        for axis in (0, 1):
            shapes = {name: array.shape[: axis + 1] for name, array in expected.items() if array.ndim > axis}
            for rows in dict.fromkeys(shapes.values()):
                group = {name: expected[name] for name in shapes if shapes[name] == rows}
                if not doubted.isdisjoint(group):
                    found = judge_rows(group, actual, tolerances, nudged, axis)
                    judgements |= {name: found[name] for name in doubted.intersection(found)}
                    doubted.difference_update(found)
    return judgements
