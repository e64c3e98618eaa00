"""Hands constants to TensorRT: under which name, in which type, and without a copy where possible."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from onnx2trt_py.compat import Layer, Tensor
from onnx2trt_py.importer import dtypes
from onnx2trt_py.importer.shape import fixed
from onnx2trt_py.importer.value import Value
from onnx2trt_py.model.tensors import Array, DType

if TYPE_CHECKING:
    from onnx2trt_py.importer.context import Context


class _Weight(NamedTuple):
    name: str
    handle: Any


class Weights:
    """A constant and its reshaped views share one weight, and one constant layer, for each type that is needed."""

    def __init__(self, ctx: Context) -> None:
        self._ctx = ctx
        self._layers = ctx.layers
        self._weights: dict[tuple[Value, DType], _Weight] = {}
        self._tensors: dict[tuple[Value, DType], tuple[Tensor, tuple[int, ...]]] = {}

    def tensor(self, value: Value, dtype: DType) -> Tensor:
        key, shape = (value.root(), dtype), fixed(value.shape)
        if key in self._tensors:
            tensor, first_shape = self._tensors[key]
            return tensor if shape == first_shape else self._reshape(tensor, shape)
        weight = self._weight(*key)
        layer = self._ctx.network.add_constant(shape, weight.handle)
        self._layers.name_weight_layer(layer, weight.name)
        self._register(weight, "weights")
        tensor = layer.get_output(0)
        self._layers.name_tensor(tensor, weight.name)
        self._tensors[key] = tensor, shape
        return tensor

    def attach(self, layer: Layer, **settings: Value) -> None:
        """Makes constants the `kernel` or `bias` of the layer just added."""
        for setting, value in settings.items():
            weight = self._weight(value.root(), dtypes.carrier(value.dtype))
            setattr(layer, setting, weight.handle)
            self._register(weight, setting)

    def _reshape(self, tensor: Tensor, shape: tuple[int, ...]) -> Tensor:
        with self._layers.helpers():
            layer = self._ctx.network.add_shuffle(tensor)
            layer.reshape_dims, layer.zero_is_placeholder = shape, False
        return layer.get_output(0)

    def _register(self, weight: _Weight, setting: str) -> None:
        network = self._layers.network
        self._layers.record.layer_weights[network.num_layers - 1, setting] = weight.name
        if weight.handle.size:
            network.set_weights_name(weight.handle, weight.name)

    def _weight(self, value: Value, dtype: DType) -> _Weight:
        if (value, dtype) not in self._weights:
            name = self._layers.layer_names.claim(
                value.name or f"{self._ctx.node.name}_constant", owner=value.is_initializer
            )
            array = self._converted(value, dtype)
            data = dtypes.to_bytes(array)
            self._layers.record.weights[name] = array
            if data is not array:
                self._layers.record.buffers.append(data)
            address = data.ctypes.data if array.size else 0
            handle = self._ctx.trt.Weights(self._ctx.types[dtype], address, array.size)
            self._weights[value, dtype] = _Weight(name, handle)
        return self._weights[value, dtype]

    def _converted(self, value: Value, dtype: DType) -> Array:
        array = value.constant
        assert array is not None
        if array.dtype == dtypes.FLOAT64:
            self._ctx.warn_of_double()
            largest = np.finfo(np.float32).max
            array = np.where(np.isinf(array), array, np.clip(array, -largest, largest))
        return array.astype(dtype, copy=False)
