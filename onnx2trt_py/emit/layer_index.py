"""The network read backwards: which layer gives each tensor. Workarounds look here, and never at ONNX's nodes."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator
from typing import NamedTuple, TypeVar

from onnx2trt_py.backend.api import Layer, Network, Tensor, module_of, typed_layers

T = TypeVar("T")

_SIZE_INPUTS = {"SLICE": (1, 2, 3), "SHUFFLE": (1,), "FILL": (0,), "RESIZE": (1,), "TOPK": (1,), "LOOP_OUTPUT": (1,)}
SIZE_ARITHMETIC = frozenset(
    ["CAST", "CONCATENATION", "CONSTANT", "ELEMENTWISE", "GATHER", "IDENTITY", "SELECT", "SHUFFLE", "SLICE", "UNARY"]
)


class Step(NamedTuple):
    position: int
    kind: str  # The name of its `trt.LayerType`.
    layer: Layer
    outputs: tuple[Tensor, ...]

    @classmethod
    def of(cls, position: int, kind: str, layer: Layer) -> Step:
        return cls(position, kind, layer, tuple(map(layer.get_output, range(layer.num_outputs))))

    @property
    def inputs(self) -> list[Tensor]:
        """With None for those that are not set. Unlike the outputs, they may change."""
        return [*map(self.layer.get_input, range(self.layer.num_inputs))]

    @property
    def size_inputs(self) -> list[Tensor]:
        wanted = _SIZE_INPUTS.get(self.kind, ())
        return [tensor for index, tensor in enumerate(self.inputs) if index in wanted and tensor is not None]

    @property
    def data_inputs(self) -> list[Tensor]:
        sizes = _SIZE_INPUTS.get(self.kind, ())
        return [tensor for index, tensor in enumerate(self.inputs) if index not in sizes and tensor is not None]


def steps_of(network: Network) -> list[Step]:
    """Of a finished network, with each layer in the class that has its settings."""
    return [Step.of(position, *typed) for position, typed in enumerate(typed_layers(network))]


def readers_of(steps: Iterable[Step]) -> dict[Tensor, list[Step]]:
    """The layers that read each tensor's elements, and not only its shape."""
    readers: dict[Tensor, list[Step]] = {}
    for step in steps:
        for tensor in dict.fromkeys(step.data_inputs if step.kind != "SHAPE" else ()):
            readers.setdefault(tensor, []).append(step)
    return readers


class LayerIndex:
    """It catches up with the network when it is asked."""

    def __init__(self, network: Network) -> None:
        trt = module_of(network)
        self._network = network
        self._type_of = trt.ILayer.type.fget  # Some subclasses hide it behind a setting of the same name.
        self._kinds = {int(kind): name for name, kind in trt.LayerType.__members__.items()}
        self._steps: list[Step] = []
        self._producers: dict[Tensor, Step] = {}
        self._from_data: set[Tensor] = set()  # As found so far, so that a chain is walked once.

    def steps_since(self, first: int) -> list[Step]:
        for position in range(len(self._steps), self._network.num_layers):
            layer = self._network.get_layer(position)
            self._steps.append(step := Step.of(position, self._kinds[int(self._type_of(layer))], layer))
            for tensor in step.outputs:
                self._producers[tensor] = step
        return self._steps[first:]

    def producer(self, tensor: Tensor) -> Step | None:
        """None for an input of the network."""
        if tensor not in self._producers:
            self.steps_since(self._network.num_layers)
        return self._producers.get(tensor)

    def source(self, tensor: Tensor, through: Collection[str]) -> Tensor:
        """The tensor behind all layers of these kinds, on the way back along first inputs."""
        while (step := self.producer(tensor)) is not None and step.kind in through:
            tensor = step.layer.get_input(0)
        return tensor

    def origin(self, tensor: Tensor, through: Collection[str]) -> Step | None:
        """The layer that gives the `source`."""
        return self.producer(self.source(tensor, through))

    def upstream(self, tensors: Iterable[Tensor], passes: Callable[[Step], bool], depth: int) -> Iterator[Step]:
        """The layers at most `depth` steps back, nearest first. It looks behind those that `passes` accepts."""
        level, seen = list(tensors), set()
        for _ in range(depth):
            behind: list[Tensor] = []
            for tensor in level:
                step = self.producer(tensor)
                if step is not None and step.position not in seen:
                    seen.add(step.position)
                    yield step
                    behind += step.data_inputs if passes(step) else ()
            level = behind

    def is_from_shapes(self, tensor: Tensor) -> bool:
        """Whether it is computed from shapes and constants alone."""
        pending, seen = [tensor], {tensor, None}
        while pending:
            step = self.producer(earlier := pending.pop())
            if step is not None and step.kind == "SHAPE":
                continue
            if step is None or step.kind not in SIZE_ARITHMETIC or earlier in self._from_data:
                self._from_data.add(tensor)
                return False
            pending += set(step.inputs) - seen
            seen.update(step.inputs)
        return True


def reached(starts: Iterable[T], neighbours: Callable[[T], Iterable[T]]) -> set[T]:
    """The starts, and all that a chain of neighbours leads to."""
    found = set(starts)
    pending = list(found)
    while pending:
        new = set(neighbours(pending.pop())) - found
        found |= new
        pending += new
    return found
