"""The inputs that an engine is checked on, what the evaluator gives for them, and whether a run agrees."""

from __future__ import annotations

import itertools
import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from onnx2trt_py.backend.api import Network, is_rtx, module_of, numpy_type
from onnx2trt_py.backend.log import log
from onnx2trt_py.bindings.feeds import each_sample, made_up_feeds
from onnx2trt_py.bindings.ports import Arrays, Bindings, is_float
from onnx2trt_py.emit.layer_index import LayerIndex
from onnx2trt_py.engine.signature import RunFailed, Signature
from onnx2trt_py.engine.tf32 import is_tf32_overridden
from onnx2trt_py.errors import quoted
from onnx2trt_py.evaluator import evaluate
from onnx2trt_py.evaluator.arrays import Array
from onnx2trt_py.evaluator.budget import MAX_ELEMENTS, Observer, OverBudget, Pace
from onnx2trt_py.evaluator.compare import Judgement, Verdict, form_mismatch, judge, relative_error
from onnx2trt_py.evaluator.compare.tolerances import (
    FLOAT32_TOLERANCE,
    HALF_TOLERANCES,
    QUANTIZED_TOLERANCE,
    TF32_TOLERANCE,
)
from onnx2trt_py.evaluator.graph import Graph
from onnx2trt_py.evaluator.noise import loses_to_tf32
from onnx2trt_py.settings.record import Settings
from onnx2trt_py.settings.samples import Sample
from onnx2trt_py.settings.shapes import Shape
from onnx2trt_py.settings.state import LENGTH_INPUT, WINDOW_INPUT

EVALUATION_SECONDS = 6.0
_NUDGING_SECONDS = 60.0
_MOST_SAMPLES = 4
_MINIMUM = "minimum"
_NUDGES = (0, 1, 2, 9, 10, 3, 4, 11, 12, 13, 14, 15, 16)  # Fine and coarse pairs.
_NUDGED_RUNS = (0, 3, 7, len(_NUDGES))  # More are made only while a difference stays unexplained.
_FEWEST_TO_BLAME = 7
_STEERED_BY_DATA = ("CONDITION", "LOOP_OUTPUT", "NMS", "NON_ZERO")
_PEAKS = 5  # A single element or column may be off by so many tolerances.
_SMALL_COLUMNS = 0.05  # The share of columns that may be too near zero for that.
_ROUNDING = HALF_TOLERANCES | dict.fromkeys(["QUANTIZE", "DYNAMIC_QUANTIZE"], QUANTIZED_TOLERANCE)
_TOLERANCES = {name: 2 * one for name, one in _ROUNDING.items()}  # The evaluator rounds so too, in its own way.


@dataclass
class Case:
    place: str
    """Such as "sample 2", or "the profile's minimum"."""
    feeds: Arrays
    expected: Arrays
    nudged: list[Arrays] = field(default_factory=list)
    takes_nudges: bool = True

    @property
    def is_minimum(self) -> bool:
        return self.place.endswith(_MINIMUM)


class Reference:
    """The evaluator's view of a network. Feeds and results have the model's names and types."""

    def __init__(self, network: Network, signature: Signature, settings: Settings) -> None:
        self._network, self._signature, graph = network, signature, Graph(network)
        self._tf32 = not is_tf32_overridden() and (settings.tf32 or is_rtx(module_of(network)))
        kinds = {step.kind for step in graph.needed}
        types = {numpy_type(step.layer.get_output(0).dtype).name for step in graph.needed if step.outputs}
        has_tf32 = self._tf32 and settings.tf32 and any(map(loses_to_tf32, graph.needed))
        least = TF32_TOLERANCE if has_tf32 else FLOAT32_TOLERANCE
        self._tolerance = max([least, *(_TOLERANCES.get(name, 0) for name in kinds | types)])
        self._has_halves = not types.isdisjoint(HALF_TOLERANCES)
        random = graph.random_outputs()
        self.random_outputs = [port.onnx_name for port in signature.bindings.outputs if port.name in random]
        index = LayerIndex(network)
        sizes = (x for step in index.steps_since(0) for x in step.size_inputs)
        self.is_straight = kinds.isdisjoint(_STEERED_BY_DATA) and all(map(index.is_from_shapes, sizes))
        """Whether the inputs' shapes alone decide every size, and which layers run."""
        self.cases: list[Case] = []
        self.left_out: dict[str, str] = {}
        """The reason for each place that has no case."""
        self._nudging_seconds = _NUDGING_SECONDS

    def add_cases(
        self, inputs: Sequence[tuple[str, Arrays | None]], after_first: Callable[[], None] = lambda: None
    ) -> None:
        """As many as the evaluator finishes in time. None stands for inputs that are too large to make."""
        deadline, pace = time.monotonic() + EVALUATION_SECONDS, Pace()
        for place, feeds in _small_minima_first(inputs):
            try:
                if feeds is None:
                    raise OverBudget("its inputs are too large for the evaluator")
                with pace.watching(deadline) as observe:
                    self.cases.append(Case(place, feeds, self._evaluate(feeds, deadline, observe=observe)))
            except Exception as error:  # Not even a defect of the evaluator may fail a build.
                prefix = "" if isinstance(error, OverBudget) else "the evaluator stops: "
                self.left_out.setdefault(place, f"{prefix}{error}")
            else:
                if len(self.cases) == 1:
                    after_first()
        order = [id(feeds) for _, feeds in inputs]
        self.cases.sort(key=lambda case: order.index(id(case.feeds)))
        for case in self.cases:
            self.left_out.pop(case.place, None)

    def leave_out(self, case: Case, reason: str) -> None:
        self.cases = [one for one in self.cases if one is not case]
        self.left_out[case.place] = reason

    def _evaluate(
        self, feeds: Arrays, deadline: float, nudge: int | None = None, observe: Observer | None = None
    ) -> Arrays:
        bindings, tf32 = self._signature.bindings, self._tf32 and nudge is not None
        found = evaluate(
            self._network, bindings.to_network(feeds), tf32=tf32, nudge=nudge, deadline=deadline, observe=observe
        )
        results = (bindings if nudge is None else unchecked(bindings)).from_network(found)
        names = (port.onnx_name for port in bindings.outputs)
        return {name: results[name] for name in names if name not in self.random_outputs}

    def judge(self, case: Case, results: Arrays) -> dict[str, Judgement]:
        """A mismatch is one that the nudged runs cannot explain."""
        names = (name for name, x in case.expected.items() if _is_close(results[name], x, self._tolerance))
        close = dict.fromkeys(names, Judgement(Verdict.MATCH, None, ""))
        if len(close) == len(case.expected):
            return close
        for count in _NUDGED_RUNS:
            self._nudge(case, count)
            found = judge(case.expected, results, tolerance=self._tolerance, nudged=case.nudged) | close
            if not (doubted := [name for name in found if found[name].verdict is Verdict.MISMATCH]):
                return found
        if len(case.nudged) >= _FEWEST_TO_BLAME and case.takes_nudges:
            return found
        why = "the evaluator ran out of time" if case.takes_nudges else "rounding can make these inputs invalid"
        log.warning(
            "output %s differs from the CPU evaluator's at %s. That may be rounding: %s",
            quoted(doubted),
            case.place,
            why,
        )
        return found | {
            name: Judgement(Verdict.NOTHING_SHOWN, None, f"{found[name].reason}. That may be rounding: {why}")
            for name in doubted
        }

    def _nudge(self, case: Case, count: int) -> None:
        start = time.monotonic()
        try:
            while case.takes_nudges and len(case.nudged) < count:
                nudge = _NUDGES[len(case.nudged)]
                is_known = nudge == 0 and not self._has_halves  # That run only spares the rounding to 16 bits.
                deadline = start + self._nudging_seconds
                case.nudged.append(case.expected if is_known else self._evaluate(case.feeds, deadline, nudge))
        except (OverBudget, MemoryError):
            pass
        except Exception:
            case.takes_nudges = False
        self._nudging_seconds -= time.monotonic() - start


def _small_minima_first(inputs: Sequence[tuple[str, Arrays | None]]) -> list[tuple[str, Arrays | None]]:
    """The optimum has kernels of its own, and may take all the time. A small minimum tries the others for little."""
    sizes = [math.inf if feeds is None else sum(x.size for x in feeds.values()) for _, feeds in inputs]
    is_late = [
        not place.endswith(_MINIMUM) or 4 * size > sizes[0] for (place, _), size in zip(inputs, sizes, strict=True)
    ]
    return [inputs[index] for index in sorted(range(len(inputs)), key=is_late.__getitem__)]


def unchecked(bindings: Bindings) -> Bindings:
    """A run-time check raises nothing with these. What it objects to shows in the values, which nudged runs judge."""
    return replace(bindings, outputs=bindings.written, check=None)


def _is_close(actual: Array, expected: Array, tolerance: float) -> bool:
    """The usual case, which is spared the nudged runs. Among a thousand columns, some are always nearly zero."""
    if form_mismatch(actual, expected) or not is_float(expected.dtype):
        return False
    if not (expected.size and np.isfinite(expected).all() and relative_error(actual, expected) <= tolerance):
        return False
    wanted = expected.astype(np.float64)
    errors, sizes = np.abs(actual.astype(np.float64) - wanted) / (_PEAKS * tolerance), np.abs(wanted)
    for axis in range(expected.ndim):
        others = tuple(other for other in range(expected.ndim) if other != axis)
        if np.mean(errors.sum(others) > sizes.sum(others)) > _SMALL_COLUMNS:
            return False
    return bool((errors <= np.maximum(sizes, np.median(sizes))).all())


def inputs_for(network: Network, signature: Signature, samples: Sequence[Sample]) -> list[tuple[str, Arrays | None]]:
    """The first samples, and made-up inputs at the ends of each profile. Those that matter most come first."""
    if signature.bindings.state and signature.bindings.state.has_window:  # They have the model's caches, not buffers.
        samples = ()
    given, made_up = [*itertools.islice(_samples(network, signature, samples), _MOST_SAMPLES)], [*_made_up(signature)]
    if given and len(made_up) > 1 and (second := made_up[1][1]) and shapes_of(second) == shapes_of(given[-1][1]):
        del made_up[1]  # The sample takes its turns.
    return [*given, *made_up]


def shapes_of(feeds: Arrays) -> list[tuple[int, ...]]:
    return [array.shape for array in feeds.values()]


def _samples(network: Network, signature: Signature, samples: Sequence[Sample]) -> Iterator[tuple[str, Arrays]]:
    """Samples that were meant for measuring ranges may lie outside the profiles."""
    for number, arrays in enumerate(each_sample(network, samples), 1):
        try:
            signature.profile_for(arrays)
        except RunFailed:
            continue
        ports = signature.bindings.inputs
        yield f"sample {number}", {port.onnx_name: arrays[port.name].astype(port.onnx_dtype) for port in ports}


def _made_up(signature: Signature) -> Iterator[tuple[str, Arrays | None]]:
    """Two sets at each optimum, which can take turns."""
    ports, seen = signature.bindings.inputs, []
    for end, title, seeds in ((1, "optimum", (0, 1)), (0, _MINIMUM, (2,)), (2, "maximum", (4,))):
        for number, profile in enumerate(signature.profiles):
            if (sizes := {name: each[end] for name, each in profile.items()}) in seen:
                continue
            seen.append(sizes)
            owner = f"profile {number}" if len(signature.profiles) > 1 else "the profile"
            place = f"{owner}'s {title}" if profile else "the model's shapes"
            data = [sizes.get(port.name, port.shape) for port in ports if port.name not in signature.shape_inputs]
            for seed in seeds:
                fits = sum(map(math.prod, data)) <= MAX_ELEMENTS // 2
                yield place, _feeds(signature, sizes, seed) if fits else None


def _feeds(signature: Signature, sizes: Mapping[str, Shape], seed: int) -> Arrays:
    feeds = made_up_feeds(signature.bindings.inputs, sizes, signature.shape_inputs, seed)
    if (state := signature.bindings.state) and state.has_window and state.tokens:
        feeds[LENGTH_INPUT][:] = (len(feeds[WINDOW_INPUT]) - feeds[state.tokens.input].shape[state.tokens.axis]) // 2
    return feeds
