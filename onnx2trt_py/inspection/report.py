"""What a model consists of, what each operator becomes, and what stands in the way."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from onnx2trt_py.backend.api import Network, Tensor, inputs_of, numpy_type, outputs_of, typed_layers
from onnx2trt_py.backend.log import captured_errors
from onnx2trt_py.compiler.importing import prepared_network
from onnx2trt_py.emit.layer_names import node_of
from onnx2trt_py.emit.record import CalibrationReport, PrecisionReport, record_of
from onnx2trt_py.errors import ModelError, ParserError, group_by_cause
from onnx2trt_py.importer import dispatch, schemas
from onnx2trt_py.importer.context import Context
from onnx2trt_py.importer.entry import importing
from onnx2trt_py.importer.main_graph import import_graph
from onnx2trt_py.importer.registry import Converter, operator_of
from onnx2trt_py.inspection.quantized import QuantizedProducts, quantized_products
from onnx2trt_py.inspection.skeleton import converter_skeleton
from onnx2trt_py.model.graph import Function, Node, Port
from onnx2trt_py.model.reader import load_model
from onnx2trt_py.settings.record import Settings

_PLUMBING = ("SHUFFLE", "CAST")
_KINDS = ("native", "composed", "custom", "plugin", "unsupported")  # An operator counts as the last of its nodes'.


@dataclass(frozen=True)
class PortReport:
    name: str
    dtype: str | None
    shape: list[int | str | None] | None
    binding_dtype: str | None
    """Where it differs."""
    binding_name: str | None


@dataclass(frozen=True)
class OperatorReport:
    domain: str
    operator: str
    nodes: int
    kind: str


@dataclass(frozen=True)
class Problem:
    code: str
    operator: str
    cause: str
    remedy: str
    nodes: list[dict[str, object]]
    skeleton: str | None


@dataclass(frozen=True)
class Inspection:
    inputs: list[PortReport]
    outputs: list[PortReport]
    opsets: dict[str, int]
    operators: list[OperatorReport]
    problems: list[Problem]
    layers: dict[str, list[str]]
    """The types of the layers that each node became."""
    precision: PrecisionReport | None
    calibration: CalibrationReport | None
    quantized_products: QuantizedProducts | None


@contextmanager
def attempted_import(path: Path, settings: Settings) -> Iterator[tuple[Context, list[ParserError]]]:
    """The context as the import left it, whether or not that succeeded."""
    network, log = prepared_network(settings)
    model = load_model(path, allow_folders=settings.allow_folders)
    with importing(network, log, model, settings) as ctx:
        errors = []
        try:
            with captured_errors():
                import_graph(ctx)
        except ModelError as error:
            errors = [ParserError(one) for one in (error, *error.further)]
        yield ctx, errors


def inspect_model(path: Path, settings: Settings) -> Inspection:
    with attempted_import(path, settings) as (ctx, errors):
        network, graph = ctx.layers.network, ctx.model.graph
        layers, record = _layers_by_node(network), record_of(network)
        failed = {(error.node_name(), error.node_operator()) for error in errors if "UNSUPPORTED" in error.code().name}
        counts: Counter[tuple[str, str]] = Counter()
        kinds: dict[tuple[str, str], str] = {}
        skeletons: dict[tuple[str, str], str] = {}
        operators: dict[tuple[str, str], tuple[str, str]] = {}  # By the node's name and type.
        for node, opsets in _all_nodes(ctx):
            key, kind = (node.domain, node.op_type), _kind(ctx, node, opsets, layers.get(node.name, []))
            if kind == "unsupported":
                operator = operators[node.name, node.op_type] = _operator(node)
                if operator not in skeletons:
                    skeletons[operator] = converter_skeleton(node, *operator, ctx.scopes)
            kind = "unsupported" if (node.name, node.op_type) in failed else kind
            counts[key] += 1
            kinds[key] = max(kind, kinds.get(key, kind), key=_KINDS.index)
        inputs = {record.inputs[t.name].onnx_name: t for t in inputs_of(network) if t.name in record.inputs}
        outputs = {record.outputs[t.name].onnx_name: t for t in outputs_of(network) if t.name in record.outputs}
        return Inspection(
            [_port(port, inputs) for port in graph.inputs],
            [_port(port, outputs) for port in graph.outputs],
            {str(domain or "ai.onnx"): opset for domain, opset in ctx.model.opsets.items()},
            [OperatorReport(str(key[0]), str(key[1]), counts[key], kinds[key]) for key in sorted(counts, key=str)],
            [_problem(group, operators, skeletons) for group in group_by_cause(errors)],
            layers,
            record.precision,
            record.calibration,
            None if errors else quantized_products(ctx.model, network),
        )


def _all_nodes(ctx: Context) -> Iterator[tuple[Node, dict[str, int]]]:
    """Those in subgraphs and functions too, each once, and in the file's order, which a cycle cannot upset."""
    model = ctx.model
    bodies = [(function.unsorted_nodes, model.opsets | function.opsets) for function in model.functions.values()]
    bodies.append((model.graph.unsorted_nodes, model.opsets))
    while bodies:
        nodes, opsets = bodies.pop()
        for node in nodes:
            yield node, opsets
            bodies += [(graph.unsorted_nodes, opsets) for graph in node.subgraphs()]


def _operator(node: Node) -> tuple[str, str]:
    try:
        return operator_of(node.domain, node.op_type, node.attributes())
    except ModelError:
        return node.domain, node.op_type


def _kind(ctx: Context, node: Node, opsets: dict[str, int], layers: Sequence[str]) -> str:
    opset = opsets.get(node.domain, 1)
    try:
        found = dispatch.route(ctx, node, opset, node.attributes())
        if found is None:
            return "composed" if schemas.has_body(node.op_type, opset, node.domain) else "unsupported"
    except ModelError:
        return "unsupported"
    if isinstance(found, Converter):
        is_single = sum(kind not in _PLUMBING for kind in layers) <= len(node.outputs)
        return "custom" if not found.is_built_in else "native" if is_single else "composed"
    if isinstance(found, Function):
        return "composed"
    return "plugin" if ctx.plugins.can_add() else "unsupported"


def _layers_by_node(network: Network) -> dict[str, list[str]]:
    layers: dict[str, list[str]] = {}
    for kind, layer in typed_layers(network):
        if (node := node_of(layer)) is not None:
            layers.setdefault(node, []).append(kind)
    return layers


def _port(port: Port, tensors: dict[str, Tensor]) -> PortReport:
    try:
        dtype = port.dtype
    except ModelError:
        dtype = None
    tensor = tensors.get(port.name)
    bound = dtype if tensor is None else numpy_type(tensor.dtype)
    name = port.name if tensor is None else tensor.name
    return PortReport(
        str(port.name),
        None if dtype is None else "string" if dtype.hasobject else dtype.name,
        port.dimensions,
        None if bound is None or (dtype is not None and bound == dtype) else bound.name,
        None if name == port.name else name,
    )


def _problem(
    group: list[ParserError], operators: dict[tuple[str, str], tuple[str, str]], skeletons: dict[tuple[str, str], str]
) -> Problem:
    first = group[0]
    places = [error.place for error in group if error.node() >= 0]
    nodes = [{"index": place.index, "name": str(place.name), "details": place.details()} for place in places]
    operator = operators.get((first.place.name, first.place.operator))
    skeleton = skeletons.pop(operator, None) if operator else None
    return Problem(first.code().name, str(first.node_operator()), first.cause, first.remedy, nodes, skeleton)
