"""Warns of a race in TensorRT-RTX's kernels that has no known workaround."""

from __future__ import annotations

from onnx2trt_py.backend.api import Network, module_of, typed_layers
from onnx2trt_py.backend.log import log


def warn_of_races(network: Network, gpu: str | None) -> None:
    """For a GPU outside TensorRT-RTX's support matrix, the only kind on which the race was seen."""
    trt = module_of(network)
    layers = list(typed_layers(network))
    results = (layer.get_output(0) for kind, layer in layers if kind == "CONVOLUTION")
    convolved = {tensor.name for tensor in results if tensor.dtype == trt.float32}
    for kind, layer in layers:
        if kind == "ELEMENTWISE" and {layer.get_input(0).name, layer.get_input(1).name} <= convolved:
            log.warning(
                "%r joins two float32 convolutions. TensorRT-RTX does not support the %s, and on such a GPU these have "
                "given wrong values that change from run to run at small batches. Use --fp16, or a supported GPU.",
                layer.name,
                gpu,
            )
            return
