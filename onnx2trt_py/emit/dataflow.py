"""Follows numbers through a finished network. Indices, sizes and conditions only choose, and are left out."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable

from onnx2trt_py.backend.api import Tensor
from onnx2trt_py.emit.layer_index import Step, reached
from onnx2trt_py.emit.layers import Layers

_CHOOSING_INPUTS = {"GATHER": 1, "SCATTER": 1, "ONE_HOT": 0, "REVERSE_SEQUENCE": 1, "CUMULATIVE": 1}
_GIVES_NO_NUMBERS = frozenset(["SHAPE", "NMS", "NON_ZERO"])


class Dataflow:
    def __init__(self, layers: Layers) -> None:
        self.layers = layers
        self.steps = layers.index.steps_since(0)
        self._bool = layers.trt.bool
        self._sources: dict[int, list[Tensor]] = {}

    def sources(self, step: Step) -> list[Tensor]:
        """The inputs whose numbers reach the layer's result."""
        if step.position not in self._sources:
            inputs = [] if step.kind in _GIVES_NO_NUMBERS else step.data_inputs
            chooser = _CHOOSING_INPUTS.get(step.kind)
            self._sources[step.position] = [x for i, x in enumerate(inputs) if i != chooser and x.dtype != self._bool]
        return self._sources[step.position]

    def behind(self, tensors: Iterable[Tensor], passes: Callable[[Step], bool] = lambda step: True) -> set[Tensor]:
        """These tensors and all that they are computed from, through the layers that `passes` accepts."""

        def earlier(tensor: Tensor) -> list[Tensor]:
            step = self.layers.index.producer(tensor)
            return self.sources(step) if step is not None and tensor in _results(step) and passes(step) else []

        return reached(tensors, earlier)

    def ahead(self, tensors: Iterable[Tensor], passes: Callable[[Step], bool] = lambda step: True) -> set[Tensor]:
        """These tensors and all that is computed from them, through the layers that `passes` accepts."""
        return reached(tensors, lambda x: [y for step in self.users(x) if passes(step) for y in _results(step)])

    def users(self, tensor: Tensor) -> list[Step]:
        """The layers that its numbers reach."""
        return self._users.get(tensor, [])

    @functools.cached_property
    def _users(self) -> dict[Tensor, list[Step]]:
        users: dict[Tensor, list[Step]] = {}
        for step in self.steps:
            for tensor in self.sources(step):
                users.setdefault(tensor, []).append(step)
        return users


def _results(step: Step) -> tuple[Tensor, ...]:
    return step.outputs[:1] if step.kind == "TOPK" else step.outputs
