"""Cuts a node out of a model, with the types, shapes and constants that the import found for its inputs."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

import onnx
from onnx import helper

from onnx2trt_py.arrays.value import Value
from onnx2trt_py.errors import Onnx2TrtError, UsageError
from onnx2trt_py.importer.context import Context
from onnx2trt_py.inspection.report import attempted_import
from onnx2trt_py.model.graph import Node
from onnx2trt_py.model.proto import standalone
from onnx2trt_py.model.tensors import dtype_to_onnx, to_proto
from onnx2trt_py.settings.record import Settings


def extract_node(path: Path, wanted: str, settings: Settings) -> onnx.ModelProto:
    """`wanted` is the name or index of a node of the main graph."""
    with attempted_import(path, replace(settings, fuse=False)) as (ctx, _):
        model, node = ctx.model, _find(ctx.model.graph.unsorted_nodes, wanted)
        graph = onnx.GraphProto(name="extract", node=[node.proto])
        for name in dict.fromkeys(filter(None, node.needs())):
            _add_operand(ctx, graph, name)
        declared = {info.name: info for info in (*model.graph.proto.value_info, *model.graph.proto.output)}
        for name in filter(None, node.outputs):
            graph.output.append(_typed(ctx, name) or declared.get(name) or onnx.ValueInfoProto(name=name))
        return standalone(model, graph, [node])


def _find(nodes: list[Node], wanted: str) -> Node:
    found = [node for node in nodes if node.name == wanted] or [node for node in nodes if str(node.index) == wanted]
    if not found:
        raise UsageError(
            f"the main graph has no node {wanted!r}; for one inside a subgraph or function, name the node around it"
        )
    if len(found) > 1:
        indices = ", ".join(str(node.index) for node in found[:10])
        raise UsageError(f"{len(found)} nodes are named {wanted!r}; give an index instead, such as {indices}")
    return found[0]


def _value(ctx: Context, name: str) -> Value | None:
    item = ctx.scopes.lookup(name) if name in ctx.scopes else None
    return item if isinstance(item, Value) else None


def _typed(ctx: Context, name: str) -> onnx.ValueInfoProto | None:
    value = _value(ctx, name)
    if value is None:
        return None
    dims = [dim if isinstance(dim, int) else None for dim in value.shape]
    return helper.make_tensor_value_info(name, dtype_to_onnx(value.dtype), dims)


def _add_operand(ctx: Context, graph: onnx.GraphProto, name: str) -> None:
    value = _value(ctx, name)
    if value is not None and (constant := value.try_constant()) is not None:
        graph.initializer.append(to_proto(constant, name))
    elif info := _typed(ctx, name) or next((one for one in ctx.model.graph.proto.input if one.name == name), None):
        graph.input.append(info)
    else:
        raise Onnx2TrtError(f"the node's input {name!r} is no tensor of a known type and rank; see `inspect` for why")
