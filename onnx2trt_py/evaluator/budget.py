"""Limits for an evaluation whose inputs nobody has sized with a CPU in mind."""

from __future__ import annotations

import contextlib
import math
import time
from collections.abc import Callable, Iterator
from typing import TypeAlias

import numpy as np

from onnx2trt_py.errors import Onnx2TrtError
from onnx2trt_py.evaluator.arrays import Array, integers
from onnx2trt_py.evaluator.step import Step

MAX_ELEMENTS = 1 << 26  # Of a tensor that is computed. A layer may need several such, some in float64.
_SIZE_INPUTS = {"FILL": 0, "RESIZE": 1, "SLICE": 2}
_TELLING_SHARE, _TELLING_SECONDS = 0.05, 0.5  # After so much of an evaluation, its pace says how long it will take.
_HOPELESS = 1.5  # Times the seconds that it was given.

Observer: TypeAlias = Callable[[str, Array], None]


class OverBudget(Onnx2TrtError):
    """It says nothing about the network or its inputs."""


class Pace:
    """Ends an evaluation early that cannot finish in time, by comparing it with an earlier one of the same network."""

    def __init__(self) -> None:
        self._shares: dict[str, float] = {}
        """For each tensor, the share of its time after which the slowest evaluation so far had computed it."""
        self._longest = 0.0

    @contextlib.contextmanager
    def watching(self, deadline: float) -> Iterator[Observer]:
        start, reached = time.monotonic(), dict[str, float]()

        def observe(name: str, _: Array) -> None:
            reached[name] = seconds = time.monotonic() - start  # In a loop, the last trip counts.
            share = self._shares.get(name, 0)
            is_telling = share > _TELLING_SHARE and seconds > _TELLING_SECONDS
            if is_telling and seconds / share > _HOPELESS * (deadline - start):
                raise OverBudget("the evaluator would have run out of time")

        yield observe
        if (total := time.monotonic() - start) > self._longest:
            self._longest, self._shares = total, {name: seconds / total for name, seconds in reached.items()}


def require_time(deadline: float) -> None:
    if time.monotonic() > deadline:
        raise OverBudget("the evaluator ran out of time")


def require_affordable(step: Step, inputs: list[Array | None], deadline: float) -> None:
    """Before a layer is computed."""
    require_time(deadline)
    if _elements(step, inputs) > MAX_ELEMENTS:
        raise OverBudget(f"a tensor has more than {MAX_ELEMENTS:,} elements, which is too many for the evaluator")


def _elements(step: Step, inputs: list[Array | None]) -> int:
    """Of its result or its attention scores, roughly, for the layers that can give far more than they take."""
    arrays = [x for x in inputs if x is not None]
    if step.kind == "ATTENTION_INPUT":  # It takes one sequence at a time.
        query, key = arrays[:2]
        return int(query.shape[1] * (query.shape[2] * key.shape[2] if query.ndim == 4 else len(query) * len(key)))
    if step.kind in ("CONSTANT", "SHUFFLE"):  # A view, such as a large table's.
        return 0
    if -1 not in (shape := step.layer.get_output(0).shape[:]):
        return int(math.prod(shape))
    if step.kind in ("ELEMENTWISE", "SELECT"):
        return math.prod(np.broadcast_shapes(*(x.shape for x in arrays)))
    if step.kind == "MATRIX_MULTIPLY" and min(x.ndim for x in arrays) > 1:
        rows, columns = -1 if step.layer.op0.name == "TRANSPOSE" else -2, -1 if step.layer.op1.name == "NONE" else -2
        batch = max(math.prod(x.shape[:-2]) for x in arrays)
        return int(batch * arrays[0].shape[rows] * arrays[1].shape[columns])
    if step.kind in ("CONVOLUTION", "DECONVOLUTION"):
        layer, x = step.layer, arrays[0]
        stride = math.prod(layer.stride_nd) ** (1 if step.kind == "DECONVOLUTION" else -1)
        return int(x.size / max(x.shape[-len(layer.stride_nd) - 1], 1) * layer.num_output_maps * stride)
    if step.kind == "GATHER" and step.layer.mode.name == "DEFAULT" and not step.layer.num_elementwise_dims:
        return arrays[0].size // max(int(arrays[0].shape[step.layer.axis]), 1) * arrays[1].size
    position = _SIZE_INPUTS.get(step.kind, len(inputs))
    return math.prod(integers(sizes)) if position < len(inputs) and (sizes := inputs[position]) is not None else 0
