"""A model as a whole `ModelProto`, for other tools."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import onnx
from google.protobuf.message import Message

from onnx2trt_py.model import formats
from onnx2trt_py.model.graph import Node
from onnx2trt_py.model.reader import Model
from onnx2trt_py.model.tensors import to_proto


def read_proto(model: Any) -> onnx.ModelProto:
    """A model to edit or to give to another tool, without its external data, from anything that `parse` takes."""
    graphsurgeon = sys.modules.get("onnx_graphsurgeon")  # Whoever has such a graph has imported it.
    if graphsurgeon and isinstance(model, graphsurgeon.Graph):
        model = graphsurgeon.export_onnx(model, do_type_check=False)
    if isinstance(model, onnx.ModelProto):
        return model
    if not isinstance(model, str | os.PathLike):
        return onnx.ModelProto.FromString(bytes(memoryview(model)))
    path = Path(model)
    if text_format := formats.text_format(path):
        return formats.parse_text(memoryview(path.read_bytes()), text_format)
    return onnx.ModelProto.FromString(path.read_bytes())


def data_files(model: Model) -> list[Path]:
    """The model's own file, if it has one, and then each external data file that it names."""
    graphs = [model.graph.proto]
    tensors: list[onnx.TensorProto] = []
    for node in model.all_nodes():
        graphs += [graph.proto for graph in node.subgraphs()]
        tensors += [one.t for one in node.proto.attribute if one.type == onnx.AttributeProto.TENSOR]
    for graph in graphs:
        tensors += graph.initializer
        tensors += [part for one in graph.sparse_initializer for part in (one.values, one.indices)]
    locations = {os.fsdecode(one.value) for tensor in tensors for one in tensor.external_data if one.key == "location"}
    own = model.files.model_path
    external = [(own.parent if own else Path()) / name for name in sorted(locations)]
    return [own, *external] if own else external


def standalone(model: Model, graph: onnx.GraphProto, nodes: Sequence[Node]) -> onnx.ModelProto:
    """A graph of these nodes of the model, with the functions that they call and the tensors that they hold."""
    version = max(model.proto.ir_version, 4)
    part = onnx.helper.make_model(graph, opset_imports=model.proto.opset_import, ir_version=version)
    part.functions.extend(_called_functions(model, nodes))
    for tensor in _tensors_in(*part.graph.node, *part.functions):
        tensor.CopyFrom(to_proto(model.tensors.read(tensor), tensor.name))
    return part


def _called_functions(model: Model, nodes: Sequence[Node]) -> list[onnx.FunctionProto]:
    called, pending = {}, list(nodes)
    while pending:
        current = pending.pop()
        pending += [inner for graph in current.subgraphs() for inner in graph.unsorted_nodes]
        if (function := model.functions.get(current.function_key)) and current.function_key not in called:
            called[current.function_key] = function.proto
            pending += function.unsorted_nodes
    return list(called.values())


def _tensors_in(*messages: Message) -> Iterator[onnx.TensorProto]:
    """Their bytes may still lie in the model's files."""
    for message in messages:
        if isinstance(message, onnx.TensorProto):
            yield message
            continue
        for field, content in message.ListFields():
            if field.message_type is not None:
                yield from _tensors_in(*([content] if isinstance(content, Message) else content))
