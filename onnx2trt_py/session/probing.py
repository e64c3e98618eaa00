"""Imports that build nothing, to learn what a model needs to know of a call."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import onnx

from onnx2trt_py.bindings.ports import Bindings
from onnx2trt_py.compiler.bisect import fewest, quietly
from onnx2trt_py.compiler.importing import ImportFailed, import_model
from onnx2trt_py.emit.seed import model_inputs_of
from onnx2trt_py.importer.converter_sources import registries
from onnx2trt_py.importer.registry import BUILT_IN
from onnx2trt_py.model.graph import Body
from onnx2trt_py.session.coverage import SMALL, Coverage, constants_of
from onnx2trt_py.session.model import Feeds, SessionModel
from onnx2trt_py.settings.record import Settings

_MOST_BRANCHES = 3  # A scalar with more values is a counter rather than a mode.


def require_operators(model: SessionModel, settings: Settings) -> None:
    """Raises `ImportFailed` for an operator that no call could make known. Most models need no import for that."""
    known = {
        one.op_type for registry in (BUILT_IN, *registries(settings.converters, lambda _: None)) for one in registry
    }
    nodes = [node for node in model.graph.nodes if node.op_type not in known]
    suspects = {
        node.name for node in nodes if node.function_key not in model.loaded.functions and not _has_body(node.proto)
    }
    if suspects:
        try:
            with quietly():
                import_model(model.loaded, settings.without_samples())
        except ImportFailed as failure:
            if errors := [error for error in failure.errors if error.node_name() in suspects]:
                raise ImportFailed(errors) from None


def _has_body(node: onnx.NodeProto) -> bool:
    schema: Any = onnx.defs.get_schema(node.op_type, node.domain) if onnx.defs.has(node.op_type, node.domain) else None
    return schema is not None and bool(schema.has_function or schema.has_context_dependent_function)


def specialized(model: SessionModel, settings: Settings, feeds: Feeds, known: Sequence[Coverage]) -> Coverage:
    """Exactly this call, with the inputs that are to be constants and those that decide shapes.

    It raises `ImportFailed` if not even that can be imported.
    """
    inputs = model.graph.inputs
    call, settings = Coverage.of(inputs, feeds), settings.without_samples()
    chosen = (feeds.keys() - call.shapes.keys()) | _modes(model.graph, call, feeds, known)

    def probe(names: Collection[str]) -> Coverage:
        exact = replace(call, constants=constants_of(feeds, {*chosen, *names}))
        network = import_model(model.loaded, exact.applied(settings, inputs, feeds))
        ports = zip(Bindings.of_network(network).inputs, model_inputs_of(network), strict=True)
        deciding = frozenset(port.onnx_name for port, tensor in ports if tensor.is_shape_tensor)
        if others := deciding - call.values.keys():  # No profile can bound a float.
            return probe({*names, *others})
        return replace(exact, bounded=deciding)

    def imports(names: Collection[str]) -> bool:
        try:
            return bool(probe(names))
        except ImportFailed:
            return False

    with quietly():
        try:
            return probe(())
        except ImportFailed:  # Some operators take only constants, such as axes that decide a rank.
            small = [name for name in call.shapes if name not in chosen and math.prod(feeds[name].shape) <= SMALL]
            if not small or not imports(small):
                raise
            needed = fewest([small], imports, None, "")
            if call.shapes.keys() <= {*chosen, *needed}:  # The import would compute the results, on the CPU.
                raise
        return probe(needed)


def _modes(graph: Body, call: Coverage, feeds: Feeds, known: Sequence[Coverage]) -> set[str]:
    """Scalars that steer an If, such as a sample rate. Each value gets its own engine, since it has its own sizes."""
    modes = set()
    for name in _steering(graph, set()) & call.values.keys():
        seen = {dict(one.constants).get(name) for one in known} | {constants_of(feeds, [name])[0][1]}
        if len(call.values[name].opt) == 1 and None not in seen and len(seen) <= _MOST_BRANCHES:
            modes.add(name)
    return modes


def _steering(body: Body, names: set[str]) -> set[str]:
    """The tensors whose values reach the condition of an If, or reach `names`."""
    for node in reversed(body.nodes):
        is_needed = not names.isdisjoint(node.outputs)
        if node.op_type == "If" or (is_needed and node.op_type not in ("Shape", "Size")):
            names.update(node.inputs)
        for graph in node.subgraphs():
            names |= _steering(graph, set(graph.output_names if is_needed else ())).intersection(graph.captures)
    return names
