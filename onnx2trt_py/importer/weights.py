"""Hands constants to TensorRT: under which name, in which type, and without a copy where possible."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np

from onnx2trt_py.compat import Layer, Tensor
from onnx2trt_py.importer import dtypes, folding
from onnx2trt_py.importer import primitives as p
from onnx2trt_py.importer.dtypes import FLOAT32, FP4, FP8, INT4, INT8, QUANTIZED, UINT8
from onnx2trt_py.importer.shape import Shape
from onnx2trt_py.importer.value import Value
from onnx2trt_py.model.tensors import Array, DType, Packed, bit_width

if TYPE_CHECKING:
    from onnx2trt_py.importer.context import Context

_PLAIN_FLOATS = frozenset([FLOAT32, dtypes.FLOAT16, dtypes.BFLOAT16])


class _Weight:
    """A constant's numbers in one type, as TensorRT borrows them."""

    __slots__ = ("array", "data", "handle", "memory", "name", "tensors")

    def __init__(self, ctx: Context, array: Array | Packed, dtype: DType, *, copy: bool = False) -> None:
        data = array.data if isinstance(array, Packed) else dtypes.to_bytes(array)
        self.array, self.data = array, data.copy() if copy else data
        address, count = self.memory = self.data.ctypes.data, math.prod(array.shape)
        self.handle = ctx.trt.Weights(ctx.types[dtype], address if count else 0, count)
        self.name = ""  # Given on its first use.
        self.tensors: dict[Shape, Tensor] = {}  # Of its constant layers.


class Weights:
    """A constant and its reshaped views share one weight, and one constant layer, for each type that is needed."""

    def __init__(self, ctx: Context) -> None:
        self._ctx = ctx
        self._layers = ctx.layers
        self._naming = ctx.naming
        self._weights: dict[tuple[Value, DType], _Weight] = {}
        self._memory: set[tuple[int, int]] = set()

    def prepare(self, values: Iterable[Value]) -> None:
        """Readies floats that need no conversion. In one pass, that takes a third of the time."""
        for value in values:
            if value.dtype in _PLAIN_FLOATS and value.constant is not None and value.constant.flags.c_contiguous:
                self._weights[value, value.dtype] = _Weight(self._ctx, value.constant, value.dtype)

    def tensor(self, value: Value, dtype: DType) -> Tensor:
        """A tensor that any layer may take."""
        if dtype is value.dtype and dtype in dtypes.NATIVE:
            return self._constant(value, dtype)
        ctx, storage = self._ctx, dtypes.storage(value.dtype, value.shape)
        # A constant layer of a quantized type can feed nothing but a dequantize layer.
        if dtype not in QUANTIZED and dtype != UINT8 and (storage is None or folding.is_small(value.shape)):
            return self._constant(value, dtype)
        if dtype == FLOAT32:
            return self._widened(value)
        return p.convert_tensor(ctx, value.tensor(FLOAT32), FLOAT32, dtype)

    def _widened(self, value: Value) -> Tensor:
        """To float32 as the engine runs, so that the engine stays small."""
        ctx, (dtype, offset) = self._ctx, _storage(value)
        stored = self._constant(value, FP8 if dtype == FP4 else dtype)  # See `casting.output_type`.
        layer = ctx.network.add_dequantize(stored, ctx.literal(1, FLOAT32), ctx.types[FLOAT32])
        return (ctx.result(layer) + offset).tensor()

    def stored(self, value: Value) -> Tensor:
        """The input of a dequantize layer: the constant as `dtypes.storage` describes it."""
        # TensorRT-RTX crashes when it merges matrix products whose constant layers have other users.
        return self._constant(value, _storage(value)[0], shared=False)

    def _constant(self, value: Value, dtype: DType, *, shared: bool = True) -> Tensor:
        weight, shape = self._weight(value.root(), dtype), value.shape
        tensors, name = weight.tensors, weight.name
        if shared and shape in tensors:
            return tensors[shape]
        if tensors and dtype not in QUANTIZED:
            return self._reshape(next(iter(tensors.values())), shape)
        ctx = self._ctx
        layer = ctx.layers.network.add_constant(ctx.symbols[ctx.trt.Dims, shape], weight.handle)
        if layer is None:
            raise ctx.layers.failure()
        index = self._register(weight, "weights")
        self._naming.note_weights(index, layer, self._naming.layer_names.claim(name) if tensors else name)
        tensor = tensors[shape] = layer.get_output(0)
        self._naming.offer(tensor, name)
        return tensor

    def attach(self, layer: Layer, **settings: Value) -> None:
        """Makes constants the `kernel` or `bias` of the layer just added."""
        for setting, value in settings.items():
            weight = self._weight(value.root(), dtypes.carrier(value.dtype))
            setattr(layer, setting, weight.handle)
            self._register(weight, setting)

    def _reshape(self, tensor: Tensor, shape: Shape) -> Tensor:
        with self._naming.helpers():
            layer = self._ctx.network.add_shuffle(tensor)
            layer.reshape_dims, layer.zero_is_placeholder = shape, False
        return layer.get_output(0)

    def _register(self, weight: _Weight, setting: str) -> int:
        """For the layer just added, whose index it returns."""
        network = self._layers.network
        index: int = network.num_layers - 1
        self._layers.record.layer_weights[index, setting] = weight.name
        if weight.memory[1]:
            network.set_weights_name(weight.handle, weight.name)
        return index

    def _weight(self, value: Value, dtype: DType) -> _Weight:
        weight = self._weights.get((value, dtype))
        if weight is None:
            weight = self._weights[value, dtype] = _Weight(self._ctx, self._converted(value, dtype), dtype)
        if not weight.name:
            if weight.memory in self._memory:  # TensorRT would take the two for one weight, with one name.
                weight = self._weights[value, dtype] = _Weight(self._ctx, weight.array, dtype, copy=True)
            self._memory.add(weight.memory)
            wanted = value.name or f"{self._ctx.node.name}_constant"
            weight.name = self._naming.layer_names.claim(wanted, owner=value.is_initializer)
            self._layers.record.weights[weight.name] = weight.array
            if weight.data is not weight.array:
                self._layers.record.buffers.append(weight.data)
        return weight

    def _converted(self, value: Value, dtype: DType) -> Array | Packed:
        array = value.constant if value.packed is None else value.packed
        assert array is not None
        if dtype in QUANTIZED:
            return _in_storage(array, dtype)
        array = np.asarray(array)
        if array.dtype == dtypes.FLOAT64:
            self._ctx.warn_of_double()
            largest = np.finfo(np.float32).max
            array = np.where(np.isinf(array), array, np.clip(array, -largest, largest))
        return array.astype(dtype, copy=False)


def _storage(weights: Value | Array | Packed) -> tuple[DType, int]:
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
