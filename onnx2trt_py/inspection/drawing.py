"""The emitted network as a picture, with the layers of each ONNX node together."""

from __future__ import annotations

import subprocess
from collections import defaultdict
from pathlib import Path
from typing import Any, NamedTuple

import onnx
from onnx import helper

from onnx2trt_py.backend.api import Network, Tensor, inputs_of, numpy_type, outputs_of
from onnx2trt_py.emit.layer_index import steps_of
from onnx2trt_py.emit.layer_names import node_of
from onnx2trt_py.errors import Onnx2TrtError, UsageError, printable
from onnx2trt_py.inspection.layers import layer_kind, shape_of, tensor_form
from onnx2trt_py.model.tensors import dtype_to_onnx

_DOMAIN = "tensorrt"
_LONGEST_LABEL = 60
_MOST_LAID_OUT = 3000  # The time that graphviz takes grows faster than the graph.


class _Box(NamedTuple):
    name: str
    kind: str
    node: str
    """Empty for weights and for helpers, which several nodes may share."""
    inputs: list[Tensor | None]
    outputs: list[Tensor]


def require_format(path: Path) -> str:
    if (suffix := path.suffix.lower()) not in (".onnx", ".dot", ".svg"):
        raise UsageError(f"--graph takes a .onnx, .dot or .svg file, not {path}")
    return suffix


def draw(network: Network, suffix: str) -> bytes:
    boxes = [
        _Box(step.layer.name, layer_kind(step), node_of(step.layer) or "", step.inputs, [*filter(None, step.outputs)])
        for step in steps_of(network)
    ]
    if suffix == ".onnx":
        return bytes(_as_onnx(network, boxes).SerializeToString())
    graph = _as_dot(network, boxes)
    return str(graph.source).encode() if suffix == ".dot" else _as_svg(graph, len(boxes))


def _as_onnx(network: Network, boxes: list[_Box]) -> onnx.ModelProto:
    """For viewers only: each layer is a node of the domain `tensorrt`, and there are no weights."""

    def typed(tensor: Tensor) -> onnx.ValueInfoProto:
        shape = shape_of(tensor)
        sizes = None if shape is None else [None if size < 0 else size for size in shape]
        return helper.make_tensor_value_info(tensor.name, dtype_to_onnx(numpy_type(tensor.dtype)), sizes)

    nodes = []
    for box in boxes:
        inputs, outputs = (["" if one is None else one.name for one in side] for side in (box.inputs, box.outputs))
        nodes.append(helper.make_node(box.kind, inputs, outputs, box.name, domain=_DOMAIN, onnx_node=box.node or None))
    inner = [typed(tensor) for box in boxes for tensor in box.outputs if not tensor.is_network_output]
    ends = list(map(typed, inputs_of(network))), list(map(typed, outputs_of(network)))
    graph = helper.make_graph(nodes, "network", *ends, value_info=inner)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid(_DOMAIN, 1)])


def _as_dot(network: Network, boxes: list[_Box]) -> Any:
    import graphviz

    def label(*lines: str) -> Any:
        """Graphviz would read backslashes, entities and angle brackets."""
        return graphviz.nohtml(r"\n".join(graphviz.escape(_shown(line).replace("&", "&amp;")) for line in lines))

    font = {"fontname": "Helvetica", "fontsize": "10"}
    graph = graphviz.Digraph("network", graph_attr=font, node_attr=font | {"shape": "box"})
    sources = {tensor.name: f"layer{index}" for index, box in enumerate(boxes) for tensor in box.outputs}
    for index, tensor in enumerate(inputs_of(network)):
        sources[tensor.name] = f"input{index}"
        graph.node(f"input{index}", label(tensor.name, tensor_form(tensor)), shape="ellipse")
    groups = defaultdict(list)
    for index, box in enumerate(boxes):
        groups[box.node].append((f"layer{index}", box))
    for number, (node, members) in enumerate(groups.items()):
        with graph.subgraph(name=f"cluster{number}" if node else None) as group:
            if node:
                group.attr(label=label(node), labeljust="l", style="rounded,filled", color="gray92")
            for key, box in members:
                title = [box.name] if box.kind == "CONSTANT" and not node else []
                text = label(box.kind, *title, *map(tensor_form, box.outputs))
                group.node(key, text, style="filled" if node else "dashed", fillcolor="white")
    for index, box in enumerate(boxes):
        graph.edges((sources[tensor.name], f"layer{index}") for tensor in filter(None, box.inputs))
    for index, tensor in enumerate(outputs_of(network)):
        graph.node(f"output{index}", label(tensor.name, tensor_form(tensor)), shape="ellipse")
        graph.edge(sources[tensor.name], f"output{index}")
    return graph


def _shown(name: str) -> str:
    """A long name keeps its end, which tells it from its neighbours."""
    return printable(name if len(name) <= _LONGEST_LABEL else f"...{name[-_LONGEST_LABEL:]}")


def _as_svg(graph: Any, layers: int) -> bytes:
    import graphviz

    if layers > _MOST_LAID_OUT:
        raise Onnx2TrtError(f".svg takes up to {_MOST_LAID_OUT} layers, and this network has {layers}: use .onnx")
    graph.attr(nslimit="2", mclimit="0.5")  # Bounds its search for a tidier layout.
    try:
        return bytes(graph.pipe(format="svg", quiet=True))
    except graphviz.ExecutableNotFound:
        raise Onnx2TrtError(".svg needs Graphviz's program `dot`: install Graphviz, or use .onnx or .dot") from None
    except subprocess.CalledProcessError as error:
        raise Onnx2TrtError(f"Graphviz could not draw the network: {error}") from error
