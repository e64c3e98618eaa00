"""The state of one import, and what a converter sees of it as `ctx`."""

from __future__ import annotations

import os
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal, NamedTuple, Protocol, TypeAlias, TypeVar, overload

import numpy as np

from onnx2trt_py import compat
from onnx2trt_py.compat import Layer, Network, Tensor
from onnx2trt_py.errors import ErrorCode, ModelError, invalid, unsupported
from onnx2trt_py.importer import dtypes, folding, user_converters
from onnx2trt_py.importer.layers import Layers, NetworkProxy
from onnx2trt_py.importer.log import Log
from onnx2trt_py.importer.names import Scopes
from onnx2trt_py.importer.naming import Naming
from onnx2trt_py.importer.plugin_layers import PluginLayers
from onnx2trt_py.importer.registry import BUILT_IN, Converter, Registry
from onnx2trt_py.importer.shape import Dim, Shape, Size, SymbolTable, is_static
from onnx2trt_py.importer.shape_tensors import ShapeTensors
from onnx2trt_py.importer.value import Composite, Value
from onnx2trt_py.importer.weights import Weights
from onnx2trt_py.model.graph import Node
from onnx2trt_py.model.reader import Model
from onnx2trt_py.model.tensors import Array, DType, Packed
from onnx2trt_py.plugins.creators import PluginId

T = TypeVar("T")
Int64Mode: TypeAlias = Literal["safe", "narrow", "keep"]

OP_OPSET = 28
"""The opset of `ctx.op`. It is part of the public interface, and never changes."""

_SCALAR_TYPES: dict[type, DType] = {bool: dtypes.BOOL, int: dtypes.INT64, float: dtypes.FLOAT32}


class Preparation(Protocol):
    """Sees a node with its inputs and attributes, and gives the inputs to convert it with."""

    needs_every_node: ClassVar[bool]  # Then no pattern stands for several.

    def __call__(self, ctx: Context, node: Node, inputs: list[Any], attributes: dict[str, Any]) -> list[Any]: ...


@dataclass(frozen=True)
class Options:
    int64: Int64Mode = "safe"
    converters: Registry = field(default_factory=Registry)
    flags: frozenset[str] = frozenset()  # Names from `trt.OnnxParserFlag`.
    initializers: dict[str, Array] = field(default_factory=dict)  # Stand in for the main graph's own.
    fuse: bool = True
    preparations: Sequence[Preparation] = ()


class NodeInfo(NamedTuple):
    """`ctx.node`. An output that is not wanted has an empty name."""

    name: str
    op_type: str
    domain: str
    opset: int
    outputs: Sequence[str]

    def wants(self, index: int) -> bool:
        return index < len(self.outputs) and bool(self.outputs[index])


@dataclass(frozen=True)
class Frame:
    """The main graph, or one call of a function."""

    opsets: dict[str, int]
    attributes: dict[str, Any] = field(default_factory=dict)
    functions: tuple[str, ...] = ()  # Outermost first.
    calls: str = ""  # For layer metadata, innermost first.


class _Operator(Protocol):
    @overload
    def __call__(self, *inputs: Any, outputs: int, **attributes: Any) -> tuple[Value, ...]: ...
    @overload
    def __call__(self, *inputs: Any, **attributes: Any) -> Value: ...


class Operators:
    """`ctx.op`: the built-in converters of the default domain, whatever the model's opset and the user's overrides."""

    def __init__(self, ctx: Context) -> None:
        self._ctx = ctx

    def __getattr__(self, op_type: str) -> _Operator:
        ctx, found = self._ctx, BUILT_IN.find("", op_type, OP_OPSET)
        if found is None:
            raise AttributeError(f"ctx.op has no operator {op_type!r}")

        def call(*inputs: Any, outputs: int | None = None, **attributes: Any) -> Any:
            operands = [item if item is None or isinstance(item, Composite) else ctx.value(item) for item in inputs]
            caller = ctx.node
            ctx.node = NodeInfo(caller.name, op_type, "", OP_OPSET, ["output"] * (outputs or 1))
            try:
                result = found(ctx, operands, attributes)
            finally:
                ctx.node = caller
            results = tuple(result) if isinstance(result, tuple | list) else (result,)
            if outputs is not None:
                return results[:outputs]
            results = tuple(item for item in results if item is not None)
            return results[0] if len(results) == 1 else results

        return call


class Context:
    def __init__(self, network: Network, log: Log, model: Model, options: Options) -> None:
        self.trt = compat.module_of(network)
        self.types = compat.tensorrt_types(self.trt)
        self.log = log
        self.model = model
        self.options = options
        self.user_registries = user_converters.registries(options.converters, log.warning)
        self.layers = Layers(self.trt, network)
        self.naming = Naming(self.trt, network, log)
        self.network = NetworkProxy(self.layers)
        self.plugins = PluginLayers(self)
        self.op = Operators(self)
        self.weights = Weights(self)
        self.symbols = SymbolTable()
        self.shape_tensors = ShapeTensors(self)
        self.scopes: Scopes[Value | Composite] = Scopes()
        self.frame = Frame(model.opsets)
        self.node = NodeInfo("", "", "", 0, ())
        self.node_outputs: dict[str, list[Tensor]] = {}
        self.clamped: list[str] = []  # Constants that `int64="narrow"` changed.
        self.converters: dict[tuple[str, str, int], Converter | None] = {}  # Those looked up so far.
        self.folds: dict[tuple[Any, ...], tuple[Value, object]] = {}  # Results on sizes, by node and inputs.
        self._confirmed: dict[Hashable, tuple[DType, Shape]] = {}
        self._shared: dict[tuple[object, Value], Any] = {}
        self._literals: dict[tuple[str, DType], Value] = {}

    def close(self) -> None:
        """Breaks the reference cycles, so that the network and its buffers go as soon as the caller drops it."""
        self.layers.close()
        self.symbols.clear()
        vars(self.network).clear()
        vars(self).clear()

    def tensor(self, value: Any) -> Tensor:
        """The TensorRT tensor of a value, array or number."""
        return self.value(value).tensor()

    def plugin(
        self,
        name: str,
        inputs: Sequence[Any],
        fields: Mapping[str, Any] | None = None,
        *,
        version: str = "1",
        namespace: str = "",
        shape_inputs: Sequence[Any] = (),
    ) -> Any:
        """Adds a layer for a registered plugin, and returns its one value or a tuple of them."""
        results = self.plugins.add(PluginId(name, str(version), namespace), inputs, shape_inputs, fields or {})
        return results[0] if len(results) == 1 else results

    def require_library(
        self, name_or_path: str | os.PathLike[str], plugin: str | None = None, major: int | None = None
    ) -> str:
        """Records that this node needs a plugin library, and returns its real path.

        A logical name stands for `lib<name>.so.<major>` or `<name>_<major>.dll`, by default with TensorRT's major.
        """
        return self.plugins.require_library(name_or_path, plugin, major)

    def value(self, item: Any) -> Value:
        """A value for a number, array, size, list of those, TensorRT tensor or layer."""
        kind = type(item)
        if kind is Value:
            same: Value = item
            return same
        if kind in _SCALAR_TYPES:
            return self._scalar(item)
        if isinstance(item, np.ndarray | np.generic):
            return self.constant(np.array(item) if item.flags.writeable else np.asarray(item))
        if isinstance(item, Size) or (isinstance(item, list | tuple) and not is_static(item)):
            return self.folded(np.array(item, dtype=object), dtypes.INT64)
        if isinstance(item, list | tuple):
            array = np.array(item, None if item else dtypes.INT64)
            return self.constant(array.astype(np.float32) if array.dtype == dtypes.FLOAT64 else array)
        if isinstance(item, self.trt.ILayer):
            return self.result(item)
        if isinstance(item, self.trt.ITensor):
            return self.wrap(item)
        raise invalid(f"expected a tensor, and got {'nothing' if item is None else f'a {kind.__name__}'}")

    def _scalar(self, number: float) -> Value:
        value = Value(self, _SCALAR_TYPES[type(number)], ())
        value.constant = value.known = np.array(number).astype(value.dtype)
        value.number, value.is_weight = number, True
        return value

    def constant(self, array: Array | Packed) -> Value:
        """Takes the array as it is, so nothing may write to it again."""
        value = Value(self, array.dtype, array.shape)
        value.is_weight = True
        if isinstance(array, Packed):
            if not folding.is_small(array.shape):
                value.packed = array
                return value
            array = np.asarray(array)
        array.setflags(write=False)
        value.constant = value.known = array
        return value

    def folded(self, result: Any, dtype: DType) -> Value:
        """The result of host arithmetic on `.known` arrays."""
        array = np.asarray(result)
        if array.dtype.hasobject and not dtype.hasobject and not is_static(array.flat):
            value = Value(self, dtype, array.shape)
            value.known = array
            return value
        return self.constant(array.astype(dtype, copy=False))

    def literal(self, numbers: float | tuple[Any, ...], dtype: DType, rank: int = 0) -> Value:
        """A constant from a converter's own source. Equal ones are shared, so model weights must not come this way."""
        key = (f"{numbers!r}{rank}", dtype)
        if key not in self._literals:
            value = self._literals[key] = self.constant(np.array(numbers, ndmin=rank).astype(dtype))
            value.name = "ONNXTRT_constant"
        return self._literals[key]

    def once(self, compute: Callable[[Value], T], value: Value) -> T:
        """`compute(value)`, shared among the nodes that ask for it."""
        key = (compute, value)
        if key not in self._shared:
            self._shared[key] = compute(value)
        result: T = self._shared[key]
        return result

    def result(
        self, layer: Layer, dtype: DType | None = None, shape: Sequence[Dim] | None = None, form: Hashable = None
    ) -> Value:
        """A layer's first output. See `wrap`.

        `form` is all that TensorRT's verdict on the layer depends on, so that it is asked once for each form.
        """
        if (confirmed := self._confirmed.get(form)) is not None:
            dtype, shape = confirmed
            return Value(self, dtype, shape, layer.get_output(0))
        value = self.wrap(layer.get_output(0), dtype, shape)
        if form is not None and value.dtype in dtypes.NATIVE:  # Other types travel in more than one way.
            self._confirmed[form] = value.dtype, value.shape
        return value

    def wrap(self, tensor: Tensor, dtype: DType | None = None, shape: Sequence[Dim] | None = None) -> Value:
        """`dtype` is the ONNX type that the tensor carries. `shape` keeps sizes recognizable that TensorRT calls -1."""
        dims: tuple[Dim, ...] = self.layers.dimensions(tensor)
        if shape is None:
            if -1 in dims:
                dims = tuple(self.symbols.size("DIMENSION", tensor, i) if d == -1 else d for i, d in enumerate(dims))
        elif dims != shape:
            dims = _reconcile(dims, shape)
        actual = compat.numpy_type(tensor.dtype)
        value = Value(self, actual if dtype is None else dtype, dims)
        value.adopt(tensor, actual)
        return value

    def indices(self, value: Value) -> Tensor:
        """A tensor for a layer's indices. Constants become INT32 when that changes nothing."""
        if not dtypes.is_integer(value.dtype):
            raise invalid(f"indices must be integers, and are {value!r}")
        narrows = self.options.int64 != "keep" and value.constant is not None and dtypes.fits_int32(value.constant)
        return value.tensor(dtypes.INT32 if narrows else None)

    def graph_type(self, dtype: DType) -> DType:
        """The type that a tensor of the model has in this import."""
        if dtype == dtypes.FLOAT64:
            self.warn_of_double()
        elif dtype == dtypes.INT64 and self.options.int64 == "narrow":
            self.log.warning('int64="narrow": INT64 weights, tensors and bindings become INT32.')
            return dtypes.INT32
        return dtype

    def warn_of_double(self) -> None:
        self.log.warning("TensorRT has no double precision: double tensors are computed and bound as float32.")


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
