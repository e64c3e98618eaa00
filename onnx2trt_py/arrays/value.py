"""The one type that converters compute with."""

from __future__ import annotations

import functools
import operator
import sys
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any, NoReturn, TypeAlias

import numpy as np

from onnx2trt_py.arrays import elementwise, indexing, manipulation, numpy_dispatch, products, searching, statistics
from onnx2trt_py.arrays import primitives as p
from onnx2trt_py.arrays.aliasing import copy_of, outdate, view_of
from onnx2trt_py.arrays.primitives import bits, floats
from onnx2trt_py.arrays.tracing import Axes, as_dims, as_dtype
from onnx2trt_py.backend.api import Tensor
from onnx2trt_py.emit.emitter import Emitter
from onnx2trt_py.emit.storage import Storage
from onnx2trt_py.errors import ErrorCode, invalid, unsupported
from onnx2trt_py.model.tensors import Array, DType
from onnx2trt_py.symbolic import dtypes, folding
from onnx2trt_py.symbolic.shapes import (
    Dim,
    Shape,
    Size,
    fixed,
    shapes_conflict,
    volume,
)

Operand: TypeAlias = "Value | float | Size | Array"


class Composite:
    """What a name in a graph can stand for besides a tensor, such as a sequence."""

    def objection(self, op_type: str) -> Exception | None:
        """Why a node of this operator failed, if taking this is the cause. A graph's output has no operator."""
        return None


def _in_place(compute: Callable[[Value, Any], Value]) -> Callable[[Value, Operand], Value]:
    def method(x: Value, other: Operand) -> Value:
        result, caller = compute(x, other), sys._getframe(1)
        if x.is_weak or not x.emitter.symbols.is_users(caller):  # Python's numbers never change, and nor do our values.
            return result
        if x.rank:  # Without axes it may be one of numpy's scalars, which are replaced.
            result = _stored_in(x, result)
        result = copy_of(result)
        outdate(x, caller)
        return result

    return method


def _stored_in(x: Value, result: Value) -> Value:
    is_cast = dtypes.is_float(x.dtype) or np.can_cast(result.dtype, x.dtype, "same_kind")
    if not is_cast or shapes_conflict(x.shape, result.shape):
        raise invalid(f"the result, {result!r}, cannot be stored in {x!r}; write `a = a + b` in place of `a += b`")
    return result if result.dtype == x.dtype else result.astype(x.dtype)


_modulo = functools.partial(floats.modulo, truncates=False)


def _divided(x: Value, a: Any, b: Any, guarded: Callable[..., Value], plain: Callable[..., Value]) -> Value:
    """Our own divisors are never zero. `x` is the operand whose operator was called."""
    caller = sys._getframe(2)
    caller = sys._getframe(3) if caller.f_globals is globals() else caller  # Behind `//=` and `%=`.
    return (guarded if x.emitter.symbols.is_users(caller) else plain)(a, b)


class Value(Storage):
    """A constant, a small array of run-time sizes, or a tensor. The first two become layers only when used in one.

    Operators broadcast and follow numpy.
    """

    __slots__ = ("cut_from", "transpose_of")
    emitter: Emitter[Value]
    device = None

    def __init__(self, emitter: Emitter[Value], dtype: DType, shape: Shape, tensor: Tensor = None) -> None:
        super().__init__(emitter, dtype, shape, tensor)
        self.transpose_of: Value | None = None  # Where this is its `.mT`.
        self.cut_from: Value | None = None  # Where this is its first elements along each axis.

    @property
    def size(self) -> Dim:
        return volume(self.shape)

    @property
    def ndim(self) -> int:
        return self.rank

    @property
    def T(self) -> Value:
        return self.mT if self.rank == 2 else self.transpose()

    @property
    def mT(self) -> Value:
        return products.matrix_transpose(self)

    @property
    def at(self) -> indexing.At:
        return indexing.At(self)

    def view(self, shape: Any) -> Value:
        """This constant in another shape, as the same weight."""
        assert self.constant is not None
        view = Value(self.emitter, self.dtype, shape)
        view.constant = view.known = self.constant.reshape(shape)
        view.base, view.is_weight = self.root(), True
        return view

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

    def astype(self, dtype: Any, *, copy: bool = True) -> Value:
        result = p.cast(self, as_dtype(dtype))
        return self.copy() if result is self and copy and self.emitter.symbols.is_users(sys._getframe(1)) else result

    def copy(self) -> Value:
        new = copy_of(self)
        if new is not self:
            new.transpose_of = None  # That one may yet be changed in place.
        return new

    def as_float(self) -> Value:
        return elementwise.as_float(self)

    def reshape(self, shape: Any, *more: Any) -> Value:
        return view_of(self, p.reshape(self, as_dims((shape, *more) if more else shape)))

    def transpose(self, permutation: Any = None, *more: int) -> Value:
        order = range(self.rank)[::-1] if permutation is None else (permutation, *more) if more else permutation
        return view_of(self, p.transpose(self, fixed(as_dims(order))))

    def ravel(self) -> Value:
        return self.reshape((self.size,))

    def flatten(self) -> Value:
        return self.ravel().copy()

    squeeze = numpy_dispatch.squeeze
    swapaxes = manipulation.swapaxes
    clip = elementwise.clip
    cumsum = numpy_dispatch.cumsum
    cumprod = numpy_dispatch.cumprod
    nonzero = searching.nonzero

    def sum(self, axis: Axes = None, dtype: Any = None, *, keepdims: bool = False) -> Value:
        return statistics.sum(self, axis=axis, dtype=dtype, keepdims=keepdims)

    def prod(self, axis: Axes = None, dtype: Any = None, *, keepdims: bool = False) -> Value:
        return statistics.prod(self, axis=axis, dtype=dtype, keepdims=keepdims)

    def mean(self, axis: Axes = None, *, keepdims: bool = False) -> Value:
        return statistics.mean(self, axis=axis, keepdims=keepdims)

    def max(self, axis: Axes = None, *, keepdims: bool = False) -> Value:
        return statistics.max(self, axis=axis, keepdims=keepdims)

    def min(self, axis: Axes = None, *, keepdims: bool = False) -> Value:
        return statistics.min(self, axis=axis, keepdims=keepdims)

    def all(self, axis: Axes = None, *, keepdims: bool = False) -> Value:
        return statistics.all(self, axis=axis, keepdims=keepdims)

    def any(self, axis: Axes = None, *, keepdims: bool = False) -> Value:
        return statistics.any(self, axis=axis, keepdims=keepdims)

    def var(self, axis: Axes = None, *, ddof: float = 0, keepdims: bool = False) -> Value:
        return statistics.var(self, axis=axis, correction=ddof, keepdims=keepdims)

    def std(self, axis: Axes = None, *, ddof: float = 0, keepdims: bool = False) -> Value:
        return statistics.std(self, axis=axis, correction=ddof, keepdims=keepdims)

    def argmax(self, axis: int | None = None, *, keepdims: bool = False) -> Value:
        return searching.argmax(self, axis=axis, keepdims=keepdims)

    def argmin(self, axis: int | None = None, *, keepdims: bool = False) -> Value:
        return searching.argmin(self, axis=axis, keepdims=keepdims)

    def argsort(self, axis: int = -1) -> Value:
        return searching.argsort(self, axis=axis)

    def repeat(self, repeats: Any, axis: int | None = None) -> Value:
        return manipulation.repeat(self, repeats, axis=axis)

    def __array_namespace__(self, /, *, api_version: str | None = None) -> ModuleType:
        return sys.modules[__package__]

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **keywords: Any) -> Any:
        return numpy_dispatch.call_ufunc(ufunc, method, inputs, keywords)

    def __array_function__(
        self, function: Any, types: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]
    ) -> Any:
        return numpy_dispatch.call_function(function, arguments, keywords)

    def __array__(self, dtype: Any = None, copy: Any = None) -> NoReturn:
        raise TypeError("a value cannot become a numpy array; use onnx2trt_py.arrays.asarray, or `value.constant`")

    def __getitem__(self, index: Any) -> Value:
        result = indexing.subscript(self, index)
        if not self.emitter.symbols.serves_user:
            return result
        items = index if isinstance(index, tuple) else (index,)
        has_arrays = any(isinstance(item, list | tuple) or getattr(item, "ndim", 0) for item in items)
        is_element = not result.rank and not any(item is ... for item in items)
        return result.copy() if has_arrays or is_element else view_of(self, result)

    def __setitem__(self, index: Any, item: Any) -> NoReturn:
        raise TypeError("a value cannot be changed in place; write `x = x.at[index].set(y)`")

    def __len__(self) -> int:
        if not self.rank:
            raise TypeError("a value with no axes has no length")
        return int(self.shape[0])

    def __iter__(self) -> Iterator[Value]:
        return map(self.__getitem__, range(len(self)))

    def __bool__(self) -> NoReturn:
        raise unsupported(
            "a value, or a size that is known only at run time, has no truth while the network is built; use `where` "
            "or `cond` of onnx2trt_py.arrays, test `value is None`, or give that dimension a fixed size in the model",
            ErrorCode.UNSUPPORTED_NODE_DYNAMIC,
        )

    def __hash__(self) -> int:
        if self.emitter.symbols.serves_user and self.emitter.symbols.is_users(sys._getframe(1)):
            raise TypeError("a value cannot be a key, or a member of a set")
        return id(self)

    def __pos__(self) -> Value:
        return self.copy()

    def __neg__(self) -> Value:
        return elementwise.negative(self)

    def __abs__(self) -> Value:
        return elementwise.abs(self)

    def __invert__(self) -> Value:
        return bits.invert(self)

    def __eq__(self, other: Operand) -> Value:  # type: ignore[override]
        return NotImplemented if other is None else p.binary("EQUAL", self, other)

    def __ne__(self, other: Operand) -> Value:  # type: ignore[override]
        return NotImplemented if other is None else ~(self == other)

    def __le__(self, other: Operand) -> Value:  # type: ignore[misc]
        return p.less_or_equal(self, other)

    def __ge__(self, other: Operand) -> Value:  # type: ignore[misc]
        return p.less_or_equal(other, self)

    def __mod__(self, other: Operand) -> Value:
        return _divided(self, self, other, elementwise.remainder, _modulo)

    def __rmod__(self, other: Any) -> Value:
        return _divided(self, other, self, elementwise.remainder, _modulo)

    def __lt__(self, other: Operand) -> Value:  # type: ignore[misc]
        return p.binary("LESS", self, other)

    def __gt__(self, other: Operand) -> Value:  # type: ignore[misc]
        return p.binary("GREATER", self, other)

    def __add__(self, other: Operand) -> Value:
        return p.binary("SUM", self, other)

    def __radd__(self, other: Any) -> Value:
        return p.binary("SUM", other, self)

    def __sub__(self, other: Operand) -> Value:
        return p.binary("SUB", self, other)

    def __rsub__(self, other: Any) -> Value:
        return p.binary("SUB", other, self)

    def __mul__(self, other: Operand) -> Value:
        return p.binary("PROD", self, other)

    def __rmul__(self, other: Any) -> Value:
        return p.binary("PROD", other, self)

    def __truediv__(self, other: Operand) -> Value:
        return elementwise.true_divide(self, other)

    def __rtruediv__(self, other: Operand) -> Value:
        return elementwise.true_divide(other, self)

    def __floordiv__(self, other: Operand) -> Value:
        return _divided(self, self, other, elementwise.floor_divide, floats.floor_divide)

    def __rfloordiv__(self, other: Any) -> Value:
        return _divided(self, other, self, elementwise.floor_divide, floats.floor_divide)

    def __pow__(self, other: Operand) -> Value:
        return elementwise.power(self, other)

    def __rpow__(self, other: Operand) -> Value:
        return elementwise.power(other, self)

    def __matmul__(self, other: Operand) -> Value:
        return products.matmul(self, other)

    def __rmatmul__(self, other: Operand) -> Value:
        return products.matmul(other, self)

    def __and__(self, other: Operand) -> Value:
        return bits.combine("AND", self, other)

    def __rand__(self, other: Operand) -> Value:
        return bits.combine("AND", other, self)

    def __or__(self, other: Operand) -> Value:
        return bits.combine("OR", self, other)

    def __ror__(self, other: Operand) -> Value:
        return bits.combine("OR", other, self)

    def __xor__(self, other: Operand) -> Value:
        return bits.combine("XOR", self, other)

    def __rxor__(self, other: Operand) -> Value:
        return bits.combine("XOR", other, self)

    def __lshift__(self, other: Operand) -> Value:
        return bits.shift(self, other, left=True)

    def __rlshift__(self, other: Operand) -> Value:
        return bits.shift(other, self, left=True)

    def __rshift__(self, other: Operand) -> Value:
        return bits.shift(self, other, left=False)

    def __rrshift__(self, other: Operand) -> Value:
        return bits.shift(other, self, left=False)

    __iadd__ = _in_place(operator.add)
    __isub__ = _in_place(operator.sub)
    __imul__ = _in_place(operator.mul)
    __itruediv__ = _in_place(operator.truediv)
    __ifloordiv__ = _in_place(operator.floordiv)
    __imod__ = _in_place(operator.mod)
    __ipow__ = _in_place(operator.pow)
    __imatmul__ = _in_place(operator.matmul)
    __iand__ = _in_place(operator.and_)
    __ior__ = _in_place(operator.or_)
    __ixor__ = _in_place(operator.xor)
    __ilshift__ = _in_place(operator.lshift)
    __irshift__ = _in_place(operator.rshift)
