"""What an import without state shows about the sizes that a file leaves open. It runs only if it is asked."""

from __future__ import annotations

from functools import cached_property

from onnx2trt_py.arrays.value import Value
from onnx2trt_py.backend.api import inputs_of
from onnx2trt_py.compiler.bisect import quietly
from onnx2trt_py.compiler.importing import prepared_network, reported
from onnx2trt_py.importer.entry import importing
from onnx2trt_py.importer.main_graph import import_graph
from onnx2trt_py.model.reader import Model
from onnx2trt_py.settings.record import Settings
from onnx2trt_py.settings.state import Axis
from onnx2trt_py.symbolic.bounds import symbols
from onnx2trt_py.symbolic.shapes import Dim, as_symbol


class PlainImport:
    def __init__(self, model: Model, settings: Settings) -> None:
        self._model, self._settings = model, settings

    @cached_property
    def _found(self) -> tuple[dict[str, tuple[int, ...]], dict[tuple[str, int], tuple[list[Axis], bool]]]:
        network, log = prepared_network(self._settings)
        with quietly(), reported(), importing(network, log, self._model, self._settings) as ctx:
            import_graph(ctx)
            outputs = {name: ctx.scopes.lookup(name) for name in ctx.model.graph.output_names}
            return {tensor.name: tuple(tensor.shape) for tensor in inputs_of(network)}, {
                (name, axis): (_sources(size), _repeats(size))
                for name, value in outputs.items()
                if isinstance(value, Value)
                for axis, size in enumerate(value.shape)
            }

    def last_size(self, name: str, declared: int | str) -> int | str:
        """Of an input. An operator may allow only one, as attention does for the size of a head."""
        size = -1 if isinstance(declared, int) else self._found[0].get(name, (-1,))[-1]
        return declared if size < 0 else size

    def traced(self, output: str, axis: int) -> tuple[list[Axis], bool]:
        return self._found[1].get((output, axis), ([], False))


def _sources(size: Dim) -> list[Axis]:
    read = (one.operands for one in symbols([size]) if one.kind == "DIMENSION")
    return sorted(Axis(tensor.name, axis) for tensor, axis in read if tensor.is_network_input)


def _repeats(size: Dim) -> bool:
    symbol = as_symbol(size)
    if symbol is not None and symbol.kind == "BROADCAST":
        return all(map(_repeats, symbol.operands))
    return symbol is not None and symbol.kind == "DIMENSION"
