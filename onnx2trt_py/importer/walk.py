"""Walks graphs, subgraphs and functions, and converts each node in its scope."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from onnx2trt_py.arrays.ragged import handover
from onnx2trt_py.arrays.value import Composite, Value
from onnx2trt_py.errors import ErrorCode, ModelError, invalid, unsupported
from onnx2trt_py.importer import dispatch, ragged, recipes, runtime_checks, schemas, user_converters
from onnx2trt_py.importer.context import Context, Origin
from onnx2trt_py.importer.error_context import place_error
from onnx2trt_py.importer.lenient.nodes import read_attributes, repair
from onnx2trt_py.importer.position import Frame, NodeInfo
from onnx2trt_py.importer.registry import Converter
from onnx2trt_py.importer.rewriting import Fused, nodes_to_import
from onnx2trt_py.model.graph import AttributeReference, Body, Function, Graph, Node
from onnx2trt_py.model.limits import MAX_ELEMENTS, MAX_NESTING, too_deep, too_many_elements
from onnx2trt_py.overriding import overriding
from onnx2trt_py.symbolic import dtypes, folding

_ON_SIZES = frozenset(["Shape", "Slice", "Concat"])

Item: TypeAlias = Value | Composite


def import_node(ctx: Context, node: Node) -> None:
    caller, frame = ctx.node, ctx.frame
    try:
        opset = dispatch.opset_of(frame.opsets, node.domain)
        ctx.node = NodeInfo(node.name, node.op_type, node.domain, opset, node.outputs)
        if ctx.log.is_verbose:
            ctx.log.verbose(f"Importing node: {node.name} [{node.op_type}]")
        inputs, attributes = ctx.scopes.lookup_all(node.inputs), node.attributes()
        if frame.functions:
            inputs = [None if item is _OMITTED else item for item in inputs]
            attributes = _resolve_references(attributes, frame.attributes)
        route = None if isinstance(node, Fused) else dispatch.route(ctx, node, opset, attributes)
        read_attributes(ctx, route, attributes)
        for prepare in ctx.passes:
            with ctx.precision.owned_by(node, opens_products=True) if ctx.precision else nullcontext():
                inputs = prepare(ctx, node, inputs, attributes)
        kind = (node.op_type if route.is_built_in else "") if isinstance(route, Converter) else None
        if ctx.allows_ragged and (results := ragged.convert_in_loop(ctx, route, inputs, attributes)) is not None:
            if ctx.precision:
                ctx.precision.note_ragged(node)
            runtime_checks.watch(ctx, node, inputs, results)
            return _define_outputs(ctx, node, results)
        if ctx.attempt and not ctx.allows_ragged:
            ragged.foresee(ctx.attempt, route, inputs)
        plain = partial(_convert_as_it_is, ctx, node, route, kind)
        results = ctx.caches.convert(kind, inputs, attributes) if ctx.caches and not node.domain else None
        if results is None and (results := ragged.convert_padded(ctx, route, inputs, attributes, plain)) is None:
            results = plain(inputs, attributes)
        elif ctx.caches and kind and isinstance(results, list) and handover.is_cut(results[0]):
            ctx.origins.setdefault(results[0], Origin(node.name, kind, inputs, attributes, results[0]))
        runtime_checks.watch(ctx, node, inputs, results, is_custom=kind == "")
        if ctx.weak_typing:
            ctx.weak_typing.note_node(node.name, kind or "")
        _define_outputs(ctx, node, results)
    except Exception as error:
        raise place_error(error, node, frame.opsets, frame.functions, ctx.scopes)  # noqa: B904 - it sets the cause.
    finally:
        ctx.node = caller


def _convert_as_it_is(
    ctx: Context, node: Node, route: dispatch.Route, kind: str | None, inputs: list[Any], attributes: dict[str, Any]
) -> Any:
    """`kind` is the operator, if a built-in converter gets the node; "" for a user's converter; otherwise None."""
    if kind and isinstance(route, Converter):
        route, inputs = repair(ctx, route, inputs, attributes)
    convert = partial(_convert, ctx, node, route)
    if ctx.precision is None:
        results = convert(inputs, attributes)
    else:
        results = ctx.precision.convert_node(node, inputs, attributes, convert, kind=kind)
    if kind and not node.domain and _is_new_tensor(ctx, results):
        ctx.origins[results] = Origin(node.name, node.op_type, inputs, attributes, results)
    return results


def _is_new_tensor(ctx: Context, result: Any) -> bool:
    """A converter may hand back one of its inputs, or a tensor that an earlier node gave."""
    is_tensor = isinstance(result, Value) and result.known is None and not result.is_weight
    return is_tensor and result.emitted not in ctx.naming.named_tensors


def _import_body(ctx: Context, title: str, body: Body) -> None:
    try:
        with overriding(ctx, "body", body):
            for node in nodes_to_import(ctx, body):
                import_node(ctx, node)
    except ModelError as error:
        error.within(title)
        raise


def import_subgraph(ctx: Context, graph: Graph, inputs: Sequence[Item]) -> list[Item]:
    if len(inputs) != len(graph.inputs):
        raise invalid(f"subgraph '{graph.name}' takes {len(graph.inputs)} input(s), and is given {len(inputs)}")
    with _nested(ctx, ctx.frame):
        for port, item in zip(graph.inputs, inputs, strict=True):
            define(ctx, port.name, item)
        for initializer in graph.initializers:
            define(ctx, initializer.name, ctx.constant(initializer.view()))
        _import_body(ctx, f"subgraph '{graph.name}'", graph)
        return [ctx.scopes.lookup(port.name) for port in graph.outputs]


def call_function(
    ctx: Context, function: Function, inputs: Sequence[Item | None], attributes: dict[str, Any]
) -> list[Item | None]:
    outer, node = ctx.frame, ctx.node
    if len(inputs) > len(function.inputs):
        raise invalid(f"function '{function.name}' takes {len(function.inputs)} input(s), and is given {len(inputs)}")
    if any(isinstance(item, Graph) and item.captures for item in attributes.values()):
        raise unsupported("a graph that is passed to a function cannot use the caller's values")
    frame = Frame(
        outer.opsets | function.opsets,
        function.defaults | attributes,
        (*outer.functions, function.name),
        f" | {node.name} ({function.name}){outer.calls}",
    )
    with _nested(ctx, frame):
        for index, name in enumerate(function.inputs):
            item = inputs[index] if index < len(inputs) else None
            ctx.scopes.define(name, _OMITTED if item is None else item)
        _import_body(ctx, f"function '{function.name}'", function)
        return [_lookup(ctx, name) if node.wants(index) else None for index, name in enumerate(function.outputs)]


def call_schema_function(ctx: Context, inputs: Sequence[Item | None], attributes: dict[str, Any]) -> list[Item | None]:
    """Converts the current node as the body that ONNX's schema gives its operator."""
    found = schemas.function_body(ctx.node, inputs, attributes, ctx.model.tensors)
    if found is None:
        raise dispatch.no_route(ctx, ctx.node.op_type, ctx.node.domain, ctx.node.opset, attributes)
    function, defaults = found
    return call_function(ctx, function, inputs, defaults | attributes)


def define(ctx: Context, name: str, item: Item) -> Item:
    """Binds an ONNX name, and passes it on to the weight or tensor."""
    if isinstance(item, Value):
        if math.prod([dim for dim in item.shape if type(dim) is int]) > MAX_ELEMENTS:
            raise unsupported(f"tensor '{name}' {too_many_elements(item.shape)}", ErrorCode.UNSUPPORTED_NODE_SHAPE)
        if ctx.settings.int64 == "narrow" and item.dtype == dtypes.INT64:
            item = _narrowed(ctx, name, item)
        if item.cut_from is not None:
            item = handover.with_single_counts(item)
        item.number, item.is_weak = None, False
        if item.is_weight:
            root = item.root()
            root.name = root.name or name
        elif item.known is None:
            ctx.naming.offer(item.emitted, name)
    ctx.scopes.define(name, item)
    return item


def _narrowed(ctx: Context, name: str, value: Value) -> Value:
    narrow = ctx.graph_type(value.dtype)
    if value.constant is None:
        return value.astype(narrow)
    if not dtypes.fits_int32(value.constant):
        ctx.clamped.append(name)
    return ctx.folded(np.clip(value.constant, dtypes.INT32_MIN, dtypes.INT32_MAX), narrow)


_OMITTED = Composite()  # A function's input that the caller left out.


def _lookup(ctx: Context, name: str) -> Item | None:
    item = ctx.scopes.lookup(name) if name else None
    return None if item is _OMITTED else item


@contextmanager
def _nested(ctx: Context, frame: Frame) -> Iterator[None]:
    if ctx.scopes.depth >= MAX_NESTING:
        raise too_deep()
    ctx.naming.note_node(ctx.node.name, ctx.frame.calls)
    with ctx.scopes.nested(isolated=frame is not ctx.frame), overriding(ctx, "frame", frame):
        yield


def _define_outputs(ctx: Context, node: Node, returned: Any) -> None:
    results = returned if isinstance(returned, tuple | list) else (returned,)
    tensors = []
    for index, name in enumerate(node.outputs):
        if not name:
            continue
        result = results[index] if index < len(results) else None
        if result is None:
            raise unsupported(f"the converter for {node.op_type} gives nothing for output {index} ('{name}')")
        item = define(ctx, name, result if isinstance(result, Value | Composite) else ctx.value(result))
        if isinstance(item, Value) and item.known is None and not item.is_weight:
            tensors.append(item.emitted)
    ctx.node_outputs.setdefault(node.name, tensors)
    ctx.naming.note_node(node.name, ctx.frame.calls)
    ctx.layers.check()
    if ctx.attempt:
        ctx.attempt.check_layers()


def _resolve_references(attributes: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
    return {
        name: given[item.name] if isinstance(item, AttributeReference) else item
        for name, item in attributes.items()
        if not isinstance(item, AttributeReference) or item.name in given
    }


def _convert(ctx: Context, node: Node, found: dispatch.Route, inputs: list[Any], attributes: dict[str, Any]) -> Any:
    if isinstance(node, Fused):
        return node.emit()
    if not isinstance(found, Converter) or not found.is_built_in:
        return _convert_otherwise(ctx, found, inputs, attributes)
    key = _fold_key(node, ctx.node.opset, inputs, attributes) if node.op_type in _ON_SIZES else ()
    if key in ctx.folds:
        return ctx.folds[key][0]
    returned = found(ctx, inputs, attributes)
    if key and isinstance(returned, Value) and returned.known is not None:
        ctx.folds[key] = returned, inputs  # The inputs are kept, so that their ids stay theirs.
    if all(x is None or (isinstance(x, Value) and (x.constant is not None or x.recipe)) for x in inputs):
        _leave_recipes(ctx.node, inputs, attributes, returned)
    return returned


def _convert_otherwise(ctx: Context, found: dispatch.Route, inputs: list[Any], attributes: dict[str, Any]) -> Any:
    if found is None:
        return call_schema_function(ctx, inputs, attributes)
    if isinstance(found, Function):
        return call_function(ctx, found, inputs, attributes)
    if isinstance(found, Converter):
        return user_converters.call(ctx, found, inputs, attributes)
    return ctx.plugins.convert(found, inputs, attributes)


def _fold_key(node: Node, opset: int, inputs: list[Any], attributes: dict[str, Any]) -> tuple[Any, ...]:
    """Exporters repeat the same arithmetic on sizes in each layer of a model."""
    if node.domain or not all(type(item) is int for item in attributes.values()):
        return ()
    operands = inputs[0].shape if node.op_type == "Shape" and inputs and type(inputs[0]) is Value else map(id, inputs)
    return (node.op_type, opset, tuple(operands), *attributes.items())


def _leave_recipes(node: NodeInfo, inputs: list[Any], attributes: dict[str, Any], returned: Any) -> None:
    """Marks results that came from constants alone and still were not folded."""
    for index, result in enumerate(returned if isinstance(returned, tuple | list) else (returned,)):
        if (
            isinstance(result, Value)
            and result.known is None
            and result.recipe is None
            and not node.domain
            and folding.is_small(result.shape, folding.MAX_ELEMENTS_ON_DEMAND)
            and recipes.can_compute(node.op_type, attributes)
        ):
            result.recipe = recipes.Recipe(node.op_type, node.opset, inputs, attributes, len(node.outputs), index)
