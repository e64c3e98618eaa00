"""Layers and tensors in a few words."""

from __future__ import annotations

from onnx2trt_py.backend.api import Layer, Network, Tensor, module_of, numpy_type

_OPERATIONS = {
    "ACTIVATION": ("IActivationLayer", "type"),
    "ELEMENTWISE": ("IElementWiseLayer", "op"),
    "REDUCE": ("IReduceLayer", "op"),
    "UNARY": ("IUnaryLayer", "op"),
}


def layer_kind(network: Network, layer: Layer) -> str:
    """Such as `SHUFFLE` or `UNARY.ABS`."""
    trt = module_of(network)
    kind: str = trt.ILayer.type.fget(layer).name
    if kind not in _OPERATIONS:
        return kind
    class_name, setting = _OPERATIONS[kind]
    layer.__class__ = getattr(trt, class_name)
    return f"{kind}.{getattr(layer, setting).name}"


def shape_of(tensor: Tensor) -> tuple[int, ...] | None:
    """None if TensorRT cannot infer it."""
    try:
        return tuple(tensor.shape)
    except (RuntimeError, ValueError):
        return None


def tensor_form(tensor: Tensor) -> str:
    """Such as `float32[?,3]`."""
    if (shape := shape_of(tensor)) is None:
        return "invalid"
    return f"{numpy_type(tensor.dtype).name}[{','.join('?' if size < 0 else str(size) for size in shape)}]"
