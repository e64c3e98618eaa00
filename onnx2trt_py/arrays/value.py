"""The one type that converters compute with."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NoReturn, TypeAlias

import numpy as np

from onnx2trt_py.arrays import primitives as p
from onnx2trt_py.backend.api import Tensor
from onnx2trt_py.emit.emitter import Emitter
from onnx2trt_py.emit.storage import Storage
from onnx2trt_py.errors import ErrorCode, invalid, unsupported
from onnx2trt_py.model.tensors import Array, DType
from onnx2trt_py.symbolic import dtypes, folding
from onnx2trt_py.symbolic.shapes import Dim, Shape, Size, volume

Operand: TypeAlias = "Value | float | Size | Array"


class Composite:
    """What a name in a graph can stand for besides a tensor, such as a sequence."""


@dataclass(slots=True, eq=False)
class Producer:
    """The standard node that a built-in converter made a tensor from, for converters that look back."""

    op_type: str
    opset: int
    inputs: list[Any]
    attributes: dict[str, Any]


class Value(Storage):
    """A constant, a small array of run-time sizes, or a tensor. The first two become layers only when used in one.

    Operators broadcast and follow numpy, except that `/` keeps integers and truncates, as ONNX's Div does.
    """

    __slots__ = ("producer",)
    emitter: Emitter[Value]
    __array_ufunc__ = None  # So that `array * value` comes here.
    __iter__ = None

    def __init__(self, emitter: Emitter[Value], dtype: DType, shape: Shape, tensor: Tensor = None) -> None:
        super().__init__(emitter, dtype, shape, tensor)
        self.producer: Producer | None = None

    @property
    def size(self) -> Dim:
        return volume(self.shape)

    def view(self, shape: Any) -> Value:
        """This constant in another shape, as the same weight."""
        assert self.constant is not None
        view = Value(self.emitter, self.dtype, shape)
        view.constant = view.known = self.constant.reshape(shape)
        view.base, view.is_weight = self.root(), True
        return view

    def inputs_of(self, op_type: str) -> list[Value]:
        """The inputs of the node that gave this tensor, if it is of that type."""
        return self.producer.inputs if self.producer and self.producer.op_type == op_type else []

    def try_constant(self) -> Array | None:
        """Like `.constant`, but also computes what depends on constants alone and was not worth folding."""
        if self.packed is not None:
            return np.asarray(self.packed)
        return self.constant if self.recipe is None else self.recipe()

    def require_constant(self, what: str) -> Array:
        constant = self.try_constant()
        if constant is None:
            raise unsupported(
                f"{what} must be known when the model is imported; make it an initializer",
                ErrorCode.UNSUPPORTED_NODE_INPUT,
            )
        return constant

    def dims(self) -> list[Dim]:
        """The elements of a small integer tensor, such as a shape or axes, whether known now or only at run time."""
        if not dtypes.is_integer(self.dtype):
            raise invalid(f"expected integers, and got {self!r}")
        count = self.size if self.known is None else self.known.size
        if isinstance(count, Size):
            raise unsupported(
                "a list of sizes or axes has a length that is known only at run time, and TensorRT needs fixed ranks",
                ErrorCode.UNSUPPORTED_NODE_DYNAMIC,
            )
        if count > folding.MAX_SIZES_AS_SETTINGS:
            raise invalid(f"expected a short list of sizes or axes, and got {self!r}")
        known = self.try_constant() if self.known is None else self.known
        if known is not None:
            dims: list[Dim] = known.reshape(-1).tolist()
            return dims
        return [self.emitter.symbols.size("ELEMENT", self.tensor(), index, nonnegative=False) for index in range(count)]

    def dim(self) -> Dim:
        """The only element of an integer tensor."""
        if self.size != 1:
            raise invalid(f"expected one integer, and got {self!r}")
        return self.dims()[0]

    def astype(self, dtype: Any) -> Value:
        return self if dtype is self.dtype else p.cast(self, np.dtype(dtype))

    def reshape(self, shape: Sequence[Dim]) -> Value:
        return p.reshape(self, shape)

    def transpose(self, permutation: Sequence[int]) -> Value:
        return p.transpose(self, permutation)

    def __getitem__(self, index: Any) -> Value:
        return p.subscript(self, index)

    def __bool__(self) -> NoReturn:
        raise TypeError("a value has no truth while the network is built; test `value is None` or `value.constant`")

    __hash__ = object.__hash__

    def __neg__(self) -> Value:
        return p.unary("NEG", self)

    def __abs__(self) -> Value:
        return p.unary("ABS", self)

    def __invert__(self) -> Value:
        return p.unary("NOT", self)

    def __eq__(self, other: Operand) -> Value:  # type: ignore[override]
        return NotImplemented if other is None else p.binary("EQUAL", self, other)

    def __ne__(self, other: Operand) -> Value:  # type: ignore[override]
        return NotImplemented if other is None else ~(self == other)

    def __le__(self, other: Operand) -> Value:  # type: ignore[misc]
        return p.less_or_equal(self, other)

    def __ge__(self, other: Operand) -> Value:  # type: ignore[misc]
        return p.less_or_equal(other, self)

    def __mod__(self, other: Operand) -> Value:
        return self - self // other * other

    def __lt__(self, other: Operand) -> Value:  # type: ignore[misc]
        return p.binary("LESS", self, other)

    def __gt__(self, other: Operand) -> Value:  # type: ignore[misc]
        return p.binary("GREATER", self, other)

    def __add__(self, other: Operand) -> Value:
        return p.binary("SUM", self, other)

    def __radd__(self, other: Operand) -> Value:
        return p.binary("SUM", other, self)

    def __sub__(self, other: Operand) -> Value:
        return p.binary("SUB", self, other)

    def __rsub__(self, other: Operand) -> Value:
        return p.binary("SUB", other, self)

    def __mul__(self, other: Operand) -> Value:
        return p.binary("PROD", self, other)

    def __rmul__(self, other: Operand) -> Value:
        return p.binary("PROD", other, self)

    def __truediv__(self, other: Operand) -> Value:
        return p.binary("DIV", self, other)

    def __rtruediv__(self, other: Operand) -> Value:
        return p.binary("DIV", other, self)

    def __floordiv__(self, other: Operand) -> Value:
        return p.binary("FLOOR_DIV", self, other)

    def __rfloordiv__(self, other: Operand) -> Value:
        return p.binary("FLOOR_DIV", other, self)

    def __pow__(self, other: Operand) -> Value:
        return p.binary("POW", self, other)

    def __rpow__(self, other: Operand) -> Value:
        return p.binary("POW", other, self)

    def __and__(self, other: Operand) -> Value:
        return p.binary("AND", self, other)

    def __or__(self, other: Operand) -> Value:
        return p.binary("OR", self, other)

    def __xor__(self, other: Operand) -> Value:
        return p.binary("XOR", self, other)
