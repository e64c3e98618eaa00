"""What an import without state shows about the state's sizes and types. It runs only if it is asked."""

from __future__ import annotations

from collections import defaultdict
from functools import cached_property
from typing import NamedTuple

from onnx2trt_py.arrays.value import Value
from onnx2trt_py.backend.api import Network, Tensor, inputs_of, outputs_of
from onnx2trt_py.compiler.bisect import quietly
from onnx2trt_py.compiler.importing import prepared_network, reported
from onnx2trt_py.emit.layer_index import LayerIndex, Step, reached
from onnx2trt_py.emit.layer_names import node_name_of
from onnx2trt_py.emit.record import record_of
from onnx2trt_py.importer.entry import importing
from onnx2trt_py.importer.main_graph import import_graph
from onnx2trt_py.model.reader import Model
from onnx2trt_py.settings.record import Settings
from onnx2trt_py.settings.state import Axis, StateTensor
from onnx2trt_py.symbolic.bounds import symbols
from onnx2trt_py.symbolic.shapes import Dim, as_symbol

_COPIES = {"CAST", "CONCATENATION", "GATHER", "IDENTITY", "SCATTER", "SELECT", "SHUFFLE", "SLICE"}
_COPIES |= {"CONDITIONAL_INPUT", "CONDITIONAL_OUTPUT", "LOOP_OUTPUT", "RECURRENCE"}


class _Found(NamedTuple):
    network: Network
    layers: LayerIndex
    sizes: dict[tuple[str, int], tuple[list[Axis], bool]]


class PlainImport:
    def __init__(self, model: Model, settings: Settings) -> None:
        self._model, self._settings = model, settings

    @cached_property
    def _found(self) -> _Found:
        network, log = prepared_network(self._settings)
        with quietly(), reported(), importing(network, log, self._model, self._settings) as ctx:
            import_graph(ctx, is_rehearsal=True)
            outputs = {name: ctx.scopes.lookup(name) for name in ctx.model.graph.output_names}
            sizes = {
                (name, axis): (_sources(size), _repeats(size))
                for name, value in outputs.items()
                if isinstance(value, Value)
                for axis, size in enumerate(value.shape)
            }
            return _Found(network, ctx.layers.index, sizes)

    @cached_property
    def _ports(self) -> dict[str, Tensor]:
        network = self._found.network
        return {tensor.name: tensor for tensor in (*inputs_of(network), *outputs_of(network))}

    @cached_property
    def _readers(self) -> dict[Tensor, list[Step]]:
        readers = defaultdict(list)
        for step in self._found.layers.steps_since(0):
            for tensor in step.data_inputs:
                readers[tensor].append(step)
        return readers

    def takes_16_bits(self, one: StateTensor) -> bool:
        """Whether a node rounds its values anyway, and none that gives or reads them was chosen to stay in float32."""
        index, report = self._found.layers, record_of(self._found.network).precision
        assert report is not None

        def later(x: Tensor) -> list[Tensor]:
            return [y for step in self._readers[x] if step.kind in _COPIES for y in step.outputs]

        def earlier(y: Tensor) -> list[Tensor]:
            return step.data_inputs if (step := index.producer(y)) and step.kind in _COPIES else []

        read = reached(filter(None, [self._ports.get(one.input)]), later)
        written = reached(filter(None, [self._ports.get(one.output or "")]), earlier)
        steps = [*(step for x in read for step in self._readers[x]), *filter(None, map(index.producer, written))]
        if any(node_name_of(step.layer) in self._settings.kept for step in steps):
            return False
        return not {x.name for x in read | written}.isdisjoint(name for _, name in report.rounded)

    def last_size(self, name: str, declared: int | str) -> int | str:
        """Of an input. An operator may allow only one, as attention does for the size of a head."""
        size = -1 if isinstance(declared, int) or name not in self._ports else self._ports[name].shape[-1]
        return declared if size < 0 else size

    def traced(self, output: str, axis: int) -> tuple[list[Axis], bool]:
        return self._found.sizes.get((output, axis), ([], False))


def _sources(size: Dim) -> list[Axis]:
    read = (one.operands for one in symbols([size]) if one.kind == "DIMENSION")
    return sorted(Axis(tensor.name, axis) for tensor, axis in read if tensor.is_network_input)


def _repeats(size: Dim) -> bool:
    symbol = as_symbol(size)
    if symbol is not None and symbol.kind == "BROADCAST":
        return all(map(_repeats, symbol.operands))
    return symbol is not None and symbol.kind == "DIMENSION"
