"""From a layer, or from TensorRT's words about layers, back to ONNX nodes."""

from __future__ import annotations

import re

from onnx2trt_py.backend.api import Network
from onnx2trt_py.emit.layer_names import node_of


def nodes_named_in(network: Network, message: str) -> list[str]:
    """The nodes whose layers the message names, in the network's order."""
    nodes = []
    for index in range(network.num_layers):
        layer = network.get_layer(index)
        name = layer.name
        if name in message and re.search(rf"(?<![\w/]){re.escape(name)}(?![\w/])", message):
            nodes.append(node_of(layer))
    return list(dict.fromkeys(filter(None, nodes)))
