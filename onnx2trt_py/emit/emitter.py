"""Turns values into layers and layers into values. It knows the network, and nothing of the graph."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any, Generic, TypeVar

import numpy as np

from onnx2trt_py.backend import api
from onnx2trt_py.backend.api import Layer, Network, Tensor
from onnx2trt_py.emit.checks import Checks
from onnx2trt_py.emit.conversion import convert_tensor
from onnx2trt_py.emit.layers import Layers
from onnx2trt_py.emit.log import Log
from onnx2trt_py.emit.shape_tensors import ShapeTensors
from onnx2trt_py.emit.storage import Storage
from onnx2trt_py.emit.weights import Weights
from onnx2trt_py.errors import ErrorCode, ModelError, invalid, unsupported
from onnx2trt_py.model.tensors import Array, DType, Packed
from onnx2trt_py.overriding import overriding
from onnx2trt_py.symbolic import dtypes, folding
from onnx2trt_py.symbolic.shapes import Dim, Shape, Size, Symbol, SymbolTable, as_int32, is_static

T = TypeVar("T")
V = TypeVar("V", bound=Storage)
S = TypeVar("S", bound=Hashable)

_SCALAR_TYPES: dict[type, DType] = {bool: dtypes.BOOL, int: dtypes.INT64, float: dtypes.FLOAT32}


class Emitter(Generic[V]):
    """`value_type` is the class of the values that it makes."""

    def __init__(self, network: Network, log: Log, value_type: type[V], *, narrows_indices: bool = True) -> None:
        self.log = log
        self.layers = Layers(network, log, lambda *numbers: self.literal(*numbers).tensor())
        self.trt, self.types = self.layers.trt, self.layers.types
        self.network, self.naming = self.layers.proxy, self.layers.naming
        self.weights = Weights(self.layers, log, self.owner_name)
        self.symbols = SymbolTable(self.operand)
        self.shape_tensors = ShapeTensors(self.layers)
        self.checks: Checks[V] = Checks(self.layers, self.shape_tensors)
        self.allows_ragged = False  # In the body of a loop whose sizes vary.
        self.tight_counts: set[Symbol] = set()  # They stay near their bounds, so that padding to those costs little.
        self.loop_depth = 0  # Of the loops whose bodies are being emitted.
        self.open_branches: list[Callable[[], V]] = []  # Whether each branch that is being emitted is taken.
        self._value_type = value_type
        self._narrows_indices = narrows_indices
        self._confirmed: dict[Hashable, tuple[DType, Shape]] = {}
        self._shared: dict[tuple[object, Hashable], tuple[int, Any]] = {}
        self._literals: dict[tuple[str, DType], V] = {}

    def owner_name(self) -> str:
        """What is being emitted, after which weights that have no name are called."""
        return "ONNXTRT"

    def product(self, compute: Callable[..., V], operands: Sequence[V], op_type: str) -> V:
        """`compute(*operands)`: a MatMul or Einsum of floats that a converter asks for, and that may take 16 bits."""
        return compute(*operands)

    def in_branch(self, is_taken: Callable[[], V]) -> overriding:
        return overriding(self, "open_branches", [*self.open_branches, is_taken])

    def close(self) -> None:
        """Breaks the reference cycles, so that the network and its buffers go as soon as the caller drops it."""
        self.layers.close()
        self.symbols.clear()
        vars(self).clear()

    def tensor(self, value: Any) -> Tensor:
        """The TensorRT tensor of a value, array or number."""
        return self.value(value).tensor()

    def materialize(self, value: Storage, dtype: DType) -> Tensor:
        """Emits what `Storage.tensor` has not yet got."""
        if value.is_weight:
            return self.weights.tensor(value, dtype)
        if value.emitted is None:
            assert value.known is not None
            sizes = self.shape_tensors.vector(value.known.reshape(-1).tolist())
            if value.rank != 1:
                with self.naming.helpers():
                    sizes = self.layers.reshape(sizes, value.shape)
            value.adopt(sizes, dtypes.INT64)
        return convert_tensor(self.layers, value.emitted, next(iter(value.tensors)), dtype)

    def value(self, item: Any) -> V:
        """A value for a number, array, size, list of those, TensorRT tensor or layer."""
        if isinstance(item, self._value_type):
            return item
        kind = type(item)
        if kind in _SCALAR_TYPES:
            return self._scalar(item)
        if isinstance(item, np.ndarray | np.generic):
            return self.constant(np.array(item) if item.flags.writeable else np.asarray(item))
        if isinstance(item, list | tuple) and any(isinstance(one, Storage) for one in item):
            raise invalid("expected a tensor, and got a list of them: pass them one by one, as in `Concat(*tensors)`")
        if isinstance(item, Size) or (isinstance(item, list | tuple) and not is_static(item)):
            return self.folded(np.array(item, dtype=object), dtypes.INT64)
        if isinstance(item, list | tuple):
            return self.constant(_in_default_float(np.array(item, None if item else dtypes.INT64)))
        if isinstance(item, self.trt.ILayer):
            return self.result(item)
        if isinstance(item, self.trt.ITensor):
            return self.wrap(item)
        raise invalid(f"expected a tensor, and got {'nothing' if item is None else f'a {kind.__name__}'}")

    def operand(self, item: Any) -> V:
        """`value`, for arithmetic: a size is weak, and numpy's default float, float64, counts as ours, float32."""
        if isinstance(item, self._value_type):
            return item
        if isinstance(item, np.ndarray):
            item = _in_default_float(item)
        value = self.value(float(item) if isinstance(item, float) else item)
        value.is_weak |= isinstance(item, Size)
        return value

    def _scalar(self, number: float) -> V:
        value = self._value_type(self, _SCALAR_TYPES[type(number)], ())
        value.constant = value.known = np.array(number).astype(value.dtype)
        value.number, value.is_weak, value.is_weight = number, True, True
        return value

    def constant(self, array: Array | Packed) -> V:
        """Takes the array as it is, so nothing may write to it again."""
        value = self._value_type(self, array.dtype, array.shape)
        value.is_weight = True
        if isinstance(array, Packed):
            if not folding.is_small(array.shape):
                value.packed = array
                return value
            array = np.asarray(array)
        array.setflags(write=False)
        value.constant = value.known = array
        return value

    def folded(self, result: Any, dtype: DType) -> V:
        """The result of host arithmetic on `.known` arrays."""
        array = np.asarray(result)
        if array.dtype.hasobject and dtype == dtypes.INT32:
            array = np.array([as_int32(dim) for dim in array.flat], object).reshape(array.shape)
        if array.dtype.hasobject and not dtype.hasobject and not is_static(array.flat):
            value = self._value_type(self, dtype, array.shape)
            value.known = array
            return value
        return self.constant(array.astype(dtype, copy=False))

    def literal(self, numbers: float | tuple[Any, ...], dtype: DType, rank: int = 0) -> V:
        """A constant from a converter's own source. Equal ones are shared, so model weights must not come this way."""
        key = (f"{numbers!r}{rank}", dtype)
        if key not in self._literals:
            value = self._literals[key] = self.constant(np.array(numbers, ndmin=rank).astype(dtype))
            value.name = "ONNXTRT_constant"
        return self._literals[key]

    def once(self, compute: Callable[[S], T], value: S) -> T:
        """`compute(value)`, shared among the nodes that ask for it."""
        key = (compute, value)
        if key not in self._shared:
            first, made = self.network.num_layers, compute(value)
            self._shared[key] = first if self.network.num_layers > first else -1, made
        result: T = self._shared[key][1]
        return result

    def forget(self, first_layer: int) -> None:
        """`once` stops sharing the layers from this one on."""
        self._shared = {key: entry for key, entry in self._shared.items() if entry[0] < first_layer}

    def result(
        self, layer: Layer, dtype: DType | None = None, shape: Sequence[Dim] | None = None, form: Hashable = None
    ) -> V:
        """A layer's first output. See `wrap`.

        `form` is all that TensorRT's verdict on the layer depends on, so that it is asked once for each form.
        """
        if (confirmed := self._confirmed.get(form)) is not None:
            dtype, shape = confirmed
            return self._value_type(self, dtype, shape, layer.get_output(0))
        value = self.wrap(layer.get_output(0), dtype, shape)
        if form is not None and value.dtype in dtypes.NATIVE:  # Other types travel in more than one way.
            self._confirmed[form] = value.dtype, value.shape
        return value

    def wrap(self, tensor: Tensor, dtype: DType | None = None, shape: Sequence[Dim] | None = None) -> V:
        """`dtype` is the ONNX type that the tensor carries. `shape` keeps sizes recognizable that TensorRT calls -1."""
        dims: tuple[Dim, ...] = self.layers.dimensions(tensor)
        if shape is None:
            if -1 in dims:
                dims = tuple(self.symbols.size("DIMENSION", tensor, i) if d == -1 else d for i, d in enumerate(dims))
        elif dims != shape:
            dims = _reconcile(dims, shape)
        actual = api.numpy_type(tensor.dtype)
        value = self._value_type(self, actual if dtype is None else dtype, dims)
        value.adopt(tensor, actual)
        return value

    def indices(self, value: V) -> Tensor:
        """A tensor for a layer's indices. Constants become INT32 when that changes nothing."""
        if not dtypes.is_integer(value.dtype):
            raise invalid(f"indices must be integers, and are {value!r}")
        narrows = self._narrows_indices and value.constant is not None and dtypes.fits_int32(value.constant)
        return value.tensor(dtypes.INT32 if narrows or dtypes.INT32 in value.tensors else None)


def _in_default_float(array: Array) -> Array:
    is_narrowed = array.dtype == dtypes.FLOAT64 and not dtypes.is_lost_in_float32(array).any()
    return array.astype(np.float32) if is_narrowed else array


def _reconcile(inferred: tuple[Dim, ...], expected: Sequence[Dim]) -> tuple[Dim, ...]:
    if inferred == tuple([-1 if type(dim) is Size else dim for dim in expected]):
        return tuple(expected)
    dims = tuple(ours if theirs == -1 else theirs for theirs, ours in zip(inferred, expected, strict=False))
    if len(inferred) != len(expected) or any(type(b) is int and a != b for a, b in zip(dims, expected, strict=True)):
        raise _shape_disagreement(inferred, expected)
    return dims


def _shape_disagreement(inferred: Sequence[Dim], expected: Sequence[Dim]) -> ModelError:
    return unsupported(
        f"TensorRT gives a layer the shape {list(inferred)}, where {list(expected)} is right",
        ErrorCode.UNSUPPORTED_NODE_SHAPE,
    )
