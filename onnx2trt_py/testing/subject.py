"""A model as it runs, on the GPU or on the evaluator, and how its results are judged."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from onnx2trt_py.backend.api import Network
from onnx2trt_py.bindings.ports import Arrays, Bindings, is_float
from onnx2trt_py.errors import Onnx2TrtError
from onnx2trt_py.evaluator import evaluate
from onnx2trt_py.evaluator.compare import Judgement, Verdict, judge
from onnx2trt_py.evaluator.compare.measures import output_error
from onnx2trt_py.model.tensors import Array
from onnx2trt_py.settings.record import Settings
from onnx2trt_py.testing.reports import Comparison
from onnx2trt_py.testing.tolerances import Tolerances, judge_coarsely, judge_strictly

_NUDGES = ((1, 2), (3, 4), (5, 6))
_COARSE_NUDGES = (9, 10)  # For a GPU's approximate kernels.
_JUMP = 0.1  # A larger relative move is no rounding error, but another outcome of a tie.


@dataclass(frozen=True)
class Subject:
    network: Network
    """For nudged runs. It computes what `run` does."""
    settings: Settings
    tolerances: Tolerances
    takes_tf32: bool
    on_gpu: bool
    run: Callable[[Arrays], Arrays]

    @property
    def widest(self) -> Tolerances:
        return self.tolerances.with_tf32() if self.takes_tf32 else self.tolerances

    def judge(self, feeds: Arrays, expected: Arrays, actual: Arrays) -> dict[str, Judgement]:
        """Nudged runs cost time, so they are made only while a mismatch is left for them to explain."""
        limits = self.widest.of(expected)
        found = judge_strictly(expected, actual, limits)
        if self.tolerances.by_norm:
            errors = {
                name: output_error(actual[name], expected[name])
                for name, one in found.items()
                if one.verdict is Verdict.MISMATCH
            }
            return found | {name: Judgement(Verdict.MATCH, x, "") for name, x in errors.items() if x <= limits[name]}
        if not has_mismatch(found):
            return found
        try:
            for nudged in self._nudged(feeds, expected):
                if self.tolerances.is_quantized:  # TensorRT may move a quantizer, which no nudge imitates.
                    found = judge_coarsely(expected, actual, limits, nudged)
                else:
                    found = judge(expected, actual, tolerance=limits, nudged=nudged)
                if not has_mismatch(found):
                    break
        except Onnx2TrtError:  # The evaluator cannot run a plugin.
            return judge_coarsely(expected, actual, limits)
        return found

    def _nudged(self, feeds: Arrays, expected: Arrays) -> Iterator[list[Arrays]]:
        """Ever more of what the oracle might have given with other rounding."""
        bindings = Bindings.of_network(self.network)
        arrays = bindings.to_network(feeds)

        def evaluated(nudge: int | None) -> Arrays:
            return bindings.from_network(evaluate(self.network, arrays, tf32=self.takes_tf32, nudge=nudge))

        precise = evaluated(0)
        runs = [evaluated(None)] if self.takes_tf32 or self.tolerances.has_halves else []
        for pair in (*_NUDGES, _COARSE_NUDGES) if self.on_gpu else _NUDGES:
            for nudge in pair:
                with contextlib.suppress(Onnx2TrtError):  # A nudge may push an index out of range.
                    runs.append(evaluated(nudge))
            resized = {name for run in runs for name in expected if run[name].shape != precise[name].shape}
            yield [
                {
                    name: run[name] if name in resized else _shifted(x, precise[name], run[name])
                    for name, x in expected.items()
                }
                for run in [*runs, *[precise] * bool(resized or not runs)]
            ]


def has_mismatch(found: dict[str, Judgement]) -> bool:
    return any(one.verdict is Verdict.MISMATCH for one in found.values())


def is_swamped(one: Judgement | Comparison) -> bool:
    """Nothing was shown although there were numbers to compare."""
    return one.verdict is Verdict.NOTHING_SHOWN and one.error is not None


def _shifted(expected: Array, precise: Array, nudged: Array) -> Array:
    """The expected output, moved as the nudge moved ours. Ours itself would excuse a fault of the import.

    At a tie, it is whichever of our two outcomes the oracle did not take. Nothing excuses a NaN
    or an infinity on one side only.
    """
    if (precise.shape, precise.dtype) != (expected.shape, expected.dtype):
        return expected
    if not is_float(expected.dtype):
        return np.where(nudged == precise, expected, np.where(nudged == expected, precise, nudged))
    with np.errstate(all="ignore"):
        theirs, ours, other = (array.astype(np.float64) for array in (expected, precise, nudged))
        move = np.where(np.isfinite(theirs + other - ours), other - ours, 0.0)
        jump = _JUMP * np.maximum(np.abs(theirs), np.abs(ours))
        outcome = np.where(np.abs(other - theirs) > jump, other, ours)
        return np.where(np.abs(move) > jump, outcome, theirs + move).astype(expected.dtype)
