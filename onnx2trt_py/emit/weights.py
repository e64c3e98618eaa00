"""Hands constants to TensorRT: under which name, in which type, and without a copy where possible."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from onnx2trt_py.backend.api import Layer, Tensor
from onnx2trt_py.backend.quirks import Quirk
from onnx2trt_py.emit.conversion import convert_tensor
from onnx2trt_py.emit.layer_index import Step
from onnx2trt_py.emit.layers import Layers
from onnx2trt_py.emit.log import Log
from onnx2trt_py.emit.storage import Storage
from onnx2trt_py.model.files import is_mapped
from onnx2trt_py.model.tensors import Array, DType, Packed, bit_width
from onnx2trt_py.symbolic import dtypes, folding
from onnx2trt_py.symbolic.dtypes import FLOAT32, FP4, FP8, INT4, INT8, QUANTIZED, UINT8
from onnx2trt_py.symbolic.shapes import Shape, check_rank

NO_DOUBLE = "TensorRT has no double precision: double tensors are computed and bound as float32."


class _Weight:
    """A constant's numbers in one type, as TensorRT borrows them."""

    __slots__ = ("array", "data", "handle", "memory", "name", "tensors")

    def __init__(self, layers: Layers, array: Array | Packed, dtype: DType, *, copy: bool = False) -> None:
        data = array.data if isinstance(array, Packed) else dtypes.to_bytes(array)
        self.array, self.data = array, data.copy() if copy else data
        address, count = self.memory = self.data.ctypes.data, math.prod(array.shape)
        self.handle = layers.trt.Weights(layers.types[dtype], address if count else 0, count)
        self.name = ""  # Given on its first use.
        self.tensors: dict[Shape, Tensor] = {}  # Of its constant layers.


class Weights:
    """A constant and its reshaped views share one weight, and one constant layer, for each type that is needed."""

    def __init__(self, layers: Layers, log: Log, owner_name: Callable[[], str]) -> None:
        self._layers = layers
        self._naming = layers.naming
        self._log = log
        self._owner_name = owner_name
        self._weights: dict[tuple[Storage, DType], _Weight] = {}
        self._memory: set[tuple[int, int]] = set()
        self.values: dict[str, Storage] = {}  # By the name of each weight.
        self.copies_mapped = False  # For files that may change once the import has ended.

    def tensor(self, value: Storage, dtype: DType) -> Tensor:
        """A tensor that any layer may take."""
        if dtype is value.dtype and dtype in dtypes.NATIVE:
            return self._constant(value, dtype)
        storage = dtypes.storage(value.dtype, value.shape)
        # A constant layer of a quantized type can feed nothing but a dequantize layer.
        if dtype not in QUANTIZED and dtype != UINT8 and (storage is None or folding.is_small(value.shape)):
            return self._constant(value, dtype)
        if dtype == FLOAT32:
            return self._widened(value)
        return convert_tensor(self._layers, value.tensor(FLOAT32), FLOAT32, dtype)

    def _widened(self, value: Storage) -> Tensor:
        """To float32 as the engine runs, so that the engine stays small."""
        layers, (dtype, offset) = self._layers, _storage(value)
        stored = self._constant(value, FP8 if dtype == FP4 and Quirk.FUSED_FP4.affects(layers.trt) else dtype)
        layer = layers.proxy.add_dequantize(stored, layers.literal(1, FLOAT32, 0), layers.types[FLOAT32])
        if offset:
            operands = layer.get_output(0), layers.literal(offset, FLOAT32, value.rank)
            layer = layers.proxy.add_elementwise(*operands, layers.trt.ElementWiseOperation.SUM)
        return layer.get_output(0)

    def stored(self, value: Storage) -> Tensor:
        """The input of a dequantize layer: the constant as `dtypes.storage` describes it."""
        is_private = Quirk.SHARED_QUANTIZED_WEIGHTS.affects(self._layers.trt)
        return self._constant(value, _storage(value)[0], shared=not is_private)

    def _constant(self, value: Storage, dtype: DType, *, shared: bool = True) -> Tensor:
        weight, shape = self._weight(value.root(), dtype), value.shape
        tensors, name = weight.tensors, weight.name
        if shared and shape in tensors:
            return tensors[shape]
        check_rank(len(shape))
        if tensors and dtype not in QUANTIZED:
            with self._naming.helpers():
                return self._layers.reshape(next(iter(tensors.values())), shape)
        layer = self._layers.proxy.add_constant(shape, weight.handle)
        index = self._register(weight, "weights")
        self._naming.note_weights(index, layer, self._naming.layer_names.claim(name) if tensors else name)
        tensor = tensors[shape] = layer.get_output(0)
        self._naming.offer(tensor, name)
        return tensor

    def attach(self, layer: Layer, **settings: Storage) -> None:
        """Makes constants the `kernel` or `bias` of the layer just added."""
        for setting, value in settings.items():
            weight = self._weight(value.root(), dtypes.carrier(value.dtype))
            setattr(layer, setting, weight.handle)
            self._register(weight, setting)

    def replace_kernel(self, step: Step, kernel: Storage) -> None:
        """Gives an earlier convolution another constant kernel."""
        weight = self._weight(kernel, kernel.dtype)
        self._layers.typed(step).kernel = weight.handle
        self._register(weight, "kernel", step.position)

    def _register(self, weight: _Weight, setting: str, index: int | None = None) -> int:
        """By default for the layer just added, whose index it returns."""
        network = self._layers.network
        index = int(network.num_layers) - 1 if index is None else index
        self._layers.record.layer_weights[index, setting] = weight.name
        if weight.memory[1]:
            network.set_weights_name(weight.handle, weight.name)
        return index

    def _weight(self, value: Storage, dtype: DType) -> _Weight:
        weight = self._weights.get((value, dtype))
        if weight is None:
            weight = _Weight(self._layers, self._lasting(self._converted(value, dtype)), dtype)
            if weight.memory in self._memory:  # TensorRT would take the two for one weight, with one name.
                weight = _Weight(self._layers, weight.array, dtype, copy=True)
            self._weights[value, dtype] = weight
            self._memory.add(weight.memory)
            wanted = value.name or f"{self._owner_name()}_constant"
            weight.name = self._naming.layer_names.claim(wanted, owner=value.is_initializer)
            self._layers.record.weights[weight.name], self.values[weight.name] = weight.array, value
            if weight.data is not weight.array:
                self._layers.record.buffers.append(weight.data)
        return weight

    def _lasting(self, array: Array | Packed) -> Array | Packed:
        data = array.data if isinstance(array, Packed) else array
        if not self.copies_mapped or not is_mapped(data):
            return array
        return Packed(data.copy(), array.dtype, array.shape) if isinstance(array, Packed) else data.copy()

    def _converted(self, value: Storage, dtype: DType) -> Array | Packed:
        array = value.constant if value.packed is None else value.packed
        assert array is not None
        if dtype in QUANTIZED:
            return _in_storage(array, dtype)
        array = np.asarray(array)
        if array.dtype == dtypes.FLOAT64:
            self._log.warning(NO_DOUBLE)
            largest = np.finfo(np.float32).max
            array = np.where(np.isinf(array), array, np.clip(array, -largest, largest))
        return array.astype(dtype, copy=False)


def _storage(weights: Storage | Array | Packed) -> tuple[DType, int]:
    storage = dtypes.storage(weights.dtype, weights.shape)
    assert storage is not None
    return storage


def _in_storage(array: Array | Packed, dtype: DType) -> Array | Packed:
    """Flipping the top bit of an unsigned number subtracts half its range."""
    if array.dtype == dtype:
        return array
    if array.dtype == UINT8:
        return np.asarray(np.asarray(array) ^ np.uint8(0x80)).view(INT8)
    if isinstance(array, Packed) and bit_width(array.dtype) == 4 and dtype == INT4:
        return Packed(array.data ^ np.uint8(0x88), INT4, array.shape)
    if dtypes.is_float(dtype):
        return np.asarray(array).astype(FLOAT32).astype(dtype)
    return np.asarray(np.asarray(array).astype(INT8) - _storage(array)[1]).astype(dtype)
