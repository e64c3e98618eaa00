"""Runs the numpy definitions that converters declare with `reference=`."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import onnx
from onnx.reference.op_run import OpRun

from onnx2trt_py.arrays.eager import with_at
from onnx2trt_py.bindings.ports import Bindings, is_float
from onnx2trt_py.compiler.importing import import_model
from onnx2trt_py.errors import Onnx2TrtError
from onnx2trt_py.importer import converter_sources
from onnx2trt_py.importer.dispatch import yields_to_function
from onnx2trt_py.importer.lenient.attributes import fit_attributes
from onnx2trt_py.importer.position import NodeInfo
from onnx2trt_py.importer.registry import BUILT_IN, Converter, find_converter
from onnx2trt_py.model.graph import Node, canonical_domain, opset_table
from onnx2trt_py.model.tensors import TensorReader
from onnx2trt_py.settings.record import Settings
from onnx2trt_py.testing.models import with_input_shapes, with_outputs


class ReferenceFailed(Onnx2TrtError):
    """A reference raised, or left out an output."""


def nested_nodes(nodes: Sequence[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    """The nodes, and those of their subgraphs."""
    waiting = list(nodes)
    while waiting:
        yield (node := waiting.pop())
        waiting += [inner for attribute in node.attribute for inner in attribute.g.node]


def all_nodes(model: onnx.ModelProto) -> Iterator[onnx.NodeProto]:
    return nested_nodes([*model.graph.node, *(node for function in model.functions for node in function.node)])


class References:
    """Those of the converters that an import of one model with these settings would use."""

    def __init__(
        self,
        model: onnx.ModelProto,
        feeds: Mapping[str, Any],
        path: Path | None,
        settings: Settings,
        reader: TensorReader,
    ) -> None:
        self._model, self._feeds, self._path, self._settings, self._reader = model, feeds, path, settings, reader
        self._registries = [*converter_sources.registries(settings.converters, lambda _: None), BUILT_IN]
        imports = [*(entry for function in model.functions for entry in function.opset_import), *model.opset_import]
        self._opsets = opset_table(imports)
        self._functions = {(canonical_domain(function.domain), function.name) for function in model.functions}

    def find(self, node: onnx.NodeProto) -> Converter | None:
        """The node's converter, if that has a reference."""
        domain = canonical_domain(node.domain)
        attributes = Node(node, 0, self._reader).attributes() if node.op_type == "ATen" else {}
        opset, has_function = self._opsets.get(domain, 1), (domain, node.op_type) in self._functions
        converter = find_converter(self._registries, domain, node.op_type, opset, attributes)
        if converter is None or (has_function and yields_to_function(converter, node, opset)):
            return None
        return converter if converter.reference else None

    def is_converter_itself(self, node: onnx.NodeProto) -> bool:
        converter = self.find(node)
        return converter is not None and converter.reference is True

    def run(self, node: Node, inputs: Sequence[Any]) -> list[Any]:
        """One value for each output, with None for those that are not wanted."""
        converter = self.find(node.proto)
        assert converter is not None
        info = NodeInfo(node.name, node.op_type, node.domain, self._opsets.get(node.domain, 1), node.outputs)
        arguments = [np.array(x) if isinstance(x, np.ndarray) else x for x in inputs]  # It may write to them.
        title = f"the reference of {node.op_type} (node {node.name!r})"
        try:
            with np.errstate(all="ignore"):
                returned = _call(converter, SimpleNamespace(node=info), arguments, node.attributes())
        except Exception as error:
            raise ReferenceFailed(f"{title} raised {type(error).__name__}: {error}") from error
        results = dict(enumerate(returned if isinstance(returned, tuple | list) else [returned]))
        for index, name in enumerate(node.outputs):
            if name and results.get(index) is None:
                raise ReferenceFailed(f"{title} gives nothing for output {index} ({name!r})")
        return [self._typed(name, results[index], inputs) if name else None for index, name in enumerate(node.outputs)]

    def operators(self, model: onnx.ModelProto) -> list[type[OpRun]]:
        """The references as `onnx.reference` takes them, which reaches those inside subgraphs."""

        def run(operator: OpRun, *inputs: Any, **_: Any) -> tuple[Any, ...]:
            return tuple(self.run(Node(operator.onnx_node, 0, self._reader), inputs))

        keys = {(node.domain, node.op_type) for node in nested_nodes(model.graph.node) if self.find(node)}
        members = {"run": run, "_run": run, "op_schema": None}
        return [type(name, (OpRun,), members | {"op_domain": domain}) for domain, name in keys]

    def _typed(self, name: str, result: Any, inputs: Sequence[Any]) -> Any:
        """numpy drifts into float64, so that type stands for the float type that the converter gives."""
        array = np.asarray(result)
        if array.dtype != np.float64:
            return array
        known = [self._computed_types.get(name), *(getattr(item, "dtype", None) for item in inputs)]
        return array.astype(next((dtype for dtype in known if dtype is not None and is_float(dtype)), np.float32))

    @functools.cached_property
    def _computed_types(self) -> dict[str, np.dtype[Any]]:
        names = [name for node in self._model.graph.node if self.find(node) for name in node.output if name]
        if not names:
            return {}
        shapes = {name: np.shape(array) for name, array in self._feeds.items()}
        static = with_input_shapes(with_outputs(self._model, names), shapes)
        network = import_model(static, replace(self._settings, trusts_maxima=False), self._path)
        return {port.onnx_name: port.onnx_dtype for port in Bindings.of_network(network).outputs}


def _call(converter: Converter, ctx: Any, inputs: list[Any], attributes: dict[str, Any]) -> Any:
    reference, inputs = converter.reference, list(map(with_at, inputs))
    if converter.is_built_in:
        fit_attributes(converter, attributes)
    if not callable(reference):
        return converter.apply(ctx, inputs, attributes)
    while inputs and inputs[-1] is None:
        inputs.pop()
    names = _parameter_names(reference)
    taken = {name: item for name, item in attributes.items() if name in names or not converter.is_for_lookup(name)}
    return reference(ctx, *inputs, **taken) if names[:1] == ["ctx"] else reference(*inputs, **taken)


def _parameter_names(function: Callable[..., Any]) -> list[str]:
    try:
        return list(inspect.signature(function).parameters)
    except ValueError:  # numpy's ufuncs have no signature.
        return []
