"""Tells from the layers whether a tensor only repeats itself along an axis."""

from __future__ import annotations

from onnx2trt_py.backend.api import Tensor
from onnx2trt_py.emit.layers import Layers

_ELEMENTWISE = frozenset(["CAST", "IDENTITY", "ELEMENTWISE", "SELECT", "UNARY"])


def is_broadcast(layers: Layers, tensor: Tensor | None, axis: int, depth: int = 4) -> bool:
    """Whether that is certain, by at most `depth` layers that lead to it."""
    if tensor is None:
        return False
    if tensor.shape[axis] == 1:
        return True
    if depth == 0 or (step := layers.index.producer(tensor)) is None:
        return False
    if step.kind == "SLICE":
        if layers.typed(step).mode == layers.trt.SampleMode.FILL:
            return False
    elif step.kind not in _ELEMENTWISE:
        return False
    return all(is_broadcast(layers, source, axis, depth - 1) for source in step.data_inputs)
