"""A network's layers as text, for the message of a failed check."""

from __future__ import annotations

from onnx2trt_py.backend.api import Layer, Network, Tensor, module_of, numpy_type
from onnx2trt_py.engine.importing import inputs_of

_OPERATIONS = {
    "ACTIVATION": ("IActivationLayer", "type"),
    "ELEMENTWISE": ("IElementWiseLayer", "op"),
    "REDUCE": ("IReduceLayer", "op"),
    "UNARY": ("IUnaryLayer", "op"),
}


def list_layers(network: Network, limit: int = 60) -> str:
    """One line a layer, with tensors numbered in order. A longer list loses its middle."""
    labels = {tensor.name: tensor.name for tensor in inputs_of(network)}
    lines = [f"{tensor.name}: {_form(tensor)}" for tensor in inputs_of(network)]
    for index in range(network.num_layers):
        layer = network.get_layer(index)
        results = []
        for tensor in filter(None, map(layer.get_output, range(layer.num_outputs))):
            labels[tensor.name] = tensor.name if tensor.is_network_output else f"%{len(labels)}"
            results.append(f"{labels[tensor.name]}: {_form(tensor)}")
        operands = (layer.get_input(position) for position in range(layer.num_inputs))
        arguments = ", ".join("_" if tensor is None else labels.get(tensor.name, tensor.name) for tensor in operands)
        lines.append(f"{', '.join(results) or '_'} = {_kind(network, layer)}({arguments})  # {layer.name}")
    if len(lines) > limit:
        lines[limit // 2 : -limit // 2] = [f"... {len(lines) - limit} more ..."]
    return "\n".join(f"  {line}" for line in lines)


def _kind(network: Network, layer: Layer) -> str:
    trt = module_of(network)
    kind: str = trt.ILayer.type.fget(layer).name
    if kind not in _OPERATIONS:
        return kind
    class_name, setting = _OPERATIONS[kind]
    layer.__class__ = getattr(trt, class_name)
    return f"{kind}.{getattr(layer, setting).name}"


def _form(tensor: Tensor) -> str:
    try:
        sizes = ",".join("?" if size < 0 else str(size) for size in tensor.shape)
    except (RuntimeError, ValueError):  # TensorRT cannot infer the shape.
        return "invalid"
    return f"{numpy_type(tensor.dtype).name}[{sizes}]"
