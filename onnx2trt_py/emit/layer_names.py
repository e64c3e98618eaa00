"""Gives layers and tensors their unique names and their metadata."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice

from onnx2trt_py.backend.api import Layer, Network, Tensor
from onnx2trt_py.emit.layer_index import LayerIndex, Step
from onnx2trt_py.emit.log import Log
from onnx2trt_py.emit.unique_names import UniqueNames, shortened

_METADATA = re.compile(r"\[ONNX Layer: (.*)\]", re.DOTALL)
_PLUMBING = frozenset(["SHUFFLE", "CAST", "CONSTANT"])


def node_of(layer: Layer) -> str | None:
    """The node's name, followed by the calls of the functions around it."""
    match = _METADATA.fullmatch(layer.metadata)
    return match[1] if match else None


def node_name_of(layer: Layer) -> str | None:
    """Without the calls."""
    node = node_of(layer)
    return node and node.partition(" | ")[0]


class Naming:
    """Notes what each layer and tensor belongs to, and names them in `apply`: in one pass, that takes half the time.

    It goes by the network's own list of layers, so those made through a loop or an attention are covered too.
    """

    def __init__(self, network: Network, index: LayerIndex, log: Log) -> None:
        self.layer_names = UniqueNames()
        self.tensor_names = UniqueNames()
        self.named_tensors: set[Tensor] = set()  # Tensors that have, or will get, the name of an ONNX value.
        self._network = network
        self._index = index
        self._log = log
        self._tensors: list[tuple[Tensor, str]] = []
        self._weights: list[tuple[Layer, str]] = []
        self._weight_layers: set[int] = set()
        self._nodes: list[tuple[int, str, str]] = []
        self._helpers: set[int] = set()
        self._in_helpers = False
        self._named_count: int = network.num_layers

    def offer(self, tensor: Tensor, onnx_name: str) -> None:
        """A tensor keeps the first name that it is offered."""
        if tensor not in self.named_tensors:
            self.named_tensors.add(tensor)
            self._tensors.append((tensor, onnx_name))

    def name_binding(self, tensor: Tensor, name: str, onnx_name: str) -> None:
        """At once, and with a name that is already unique."""
        tensor.name = name
        self.named_tensors.add(tensor)
        self._log_tensor(name, onnx_name)

    def note_weights(self, index: int, layer: Layer, name: str) -> None:
        """For a constant layer, whose name is already unique."""
        self._weight_layers.add(index)
        self._weights.append((layer, name))

    def note_node(self, name: str, calls: str = "") -> None:
        """The layers added since the last note belong to this node. `calls` describes the function calls around it."""
        self._nodes.append((self._network.num_layers, name, calls))

    def note_node_of(self, layer: Layer) -> None:
        """The layers added since the last note belong to the same node as this one, which has its name already."""
        self.note_node(node_of(layer) or layer.name)

    @contextmanager
    def helpers(self) -> Iterator[None]:
        """Layers made in here serve no node in particular."""
        if self._in_helpers:
            yield
            return
        first, self._in_helpers = self._network.num_layers, True
        try:
            yield
        finally:
            self._in_helpers = False
            self._helpers.update(range(first, self._network.num_layers))

    def apply(self) -> None:
        """Writes what has been noted so far into the network."""
        tensors, weights, nodes = self._tensors, self._weights, self._nodes
        self._tensors, self._weights, self._nodes = [], [], []
        is_verbose, claim = self._log.is_verbose, self.tensor_names.claim
        for tensor, onnx_name in tensors:
            tensor.name = name = claim(onnx_name)
            if is_verbose:
                self._log_tensor(name, onnx_name)
        for layer, name in weights:
            layer.name = name
            if is_verbose:
                self._log.verbose(f"Registering constant layer: {name}")
        for (_, _, layer, outputs), base, node_name, metadata in self._unnamed_layers(nodes):
            layer.name = name = self.layer_names.claim(base)
            if metadata:
                layer.metadata = metadata
            if is_verbose:
                self._log.verbose(f"Registering layer: {name} for ONNX node: {node_name}")
            for tensor in outputs:
                if tensor not in self.named_tensors and tensor is not None:
                    # TensorRT's default name could be that of an ONNX tensor. A better one may still come.
                    tensor.name = claim(f"{name}_output")

    def _unnamed_layers(self, nodes: list[tuple[int, str, str]]) -> Iterator[tuple[Step, str, str, str]]:
        """Each with the name that it asks for, its node's name, and its metadata."""
        steps = iter(self._index.steps_since(self._named_count))
        for end, node_name, calls in nodes:
            own = []
            for step in islice(steps, end - self._named_count):
                if step.position in self._weight_layers:
                    continue
                if step.position in self._helpers:
                    yield step, f"ONNXTRT_{step.kind.lower()}", node_name, ""
                else:
                    own.append(step)
            self._named_count = end
            if len(own) > 1:  # The plain name goes to the layer that does the work.
                own.sort(key=lambda step: step.kind in _PLUMBING)
            for step in own:
                yield step, node_name, node_name, shortened(f"[ONNX Layer: {node_name}{calls}]")

    def _log_tensor(self, name: str, onnx_name: str) -> None:
        if self._log.is_verbose:
            self._log.verbose(f"Registering tensor: {name} for ONNX tensor: {onnx_name}")
