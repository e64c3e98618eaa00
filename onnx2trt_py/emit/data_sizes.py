"""Lets TensorRT take a size from the values of ordinary inputs.

TensorRT computes sizes on the host as far back as it can, and so demands that what lies behind them be small, and
inputs be integers. It stops at a cumulative layer, and reads that layer's result back from the GPU.
"""

from __future__ import annotations

import math

from onnx2trt_py.backend.api import Tensor, numpy_type
from onnx2trt_py.backend.features import Feature
from onnx2trt_py.emit.layers import Layers
from onnx2trt_py.symbolic.dtypes import INT32, INT64

_MAX_HOST_ELEMENTS = 64
_BARRIERS = frozenset(
    ["SHAPE", "CUMULATIVE", "RECURRENCE", "ITERATOR", "LOOP_OUTPUT", "CONDITIONAL_INPUT", "CONDITIONAL_OUTPUT"]
)


class DataSizes:
    def __init__(self, layers: Layers) -> None:
        self._layers = layers
        self._from_data: dict[Tensor, bool] = {}

    def usable(self, vector: Tensor) -> Tensor:
        """The same INT64 vector, in a form that may decide a shape."""
        if not self.comes_from_data(vector):
            return vector
        layers = self._layers
        column = layers.reshape(vector, (-1, 1))
        if Feature.CUMULATIVE.is_in(layers.trt):
            axis = layers.literal(1, INT32, 0)
            layer = layers.proxy.add_cumulative(column, axis, layers.trt.CumulativeOperation.SUM, False, False)
        else:  # It also stops at a top-k layer, here of rows with one element.
            layer = layers.proxy.add_topk(column, layers.trt.TopKOperation.MAX, 1, 1 << 1)
        return layers.reshape(layer.get_output(0), (-1,))

    def comes_from_data(self, tensor: Tensor) -> bool:
        """Whether the host cannot compute it."""
        known, pending = self._from_data, [tensor]
        while pending:
            current = pending.pop()
            on_device = _cannot_be_on_host(current) or self._is_forbidden_as_size(current)
            sources = [] if on_device else self._sources(current)
            if unknown := [source for source in sources if source not in known]:
                pending += [current, *unknown]
            else:
                known[current] = on_device or any(known[source] for source in sources)
        return known[tensor]

    def _is_forbidden_as_size(self, tensor: Tensor) -> bool:
        step = self._layers.index.producer(tensor)
        return step is not None and step.kind == "SCATTER" and not Feature.SIZES_FROM_SCATTERS.is_in(self._layers.trt)

    def _sources(self, tensor: Tensor) -> list[Tensor]:
        step = self._layers.index.producer(tensor)
        return [] if step is None or step.kind in _BARRIERS else [one for one in step.inputs if one is not None]


def _cannot_be_on_host(tensor: Tensor) -> bool:
    dims = tensor.shape[:]
    if -1 in dims or math.prod(dims) > _MAX_HOST_ELEMENTS:
        return True
    return bool(tensor.is_network_input) and numpy_type(tensor.dtype) not in (INT32, INT64)
