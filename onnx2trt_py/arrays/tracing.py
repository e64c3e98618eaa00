"""What the public functions share: the import that they emit into, and how they read their arguments."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar, cast

import numpy as np

from onnx2trt_py.arrays import aliasing, eager
from onnx2trt_py.emit.emitter import Emitter
from onnx2trt_py.emit.storage import Storage
from onnx2trt_py.model.tensors import DType
from onnx2trt_py.symbolic import dtypes
from onnx2trt_py.symbolic.shapes import Dim, Shape, Size

if TYPE_CHECKING:
    from onnx2trt_py.arrays.value import Value

F = TypeVar("F", bound=Callable[..., Any])
Axes: TypeAlias = "Dim | Iterable[Dim] | None"

PUBLIC: dict[str, Callable[..., Any]] = {}
_active: ContextVar[Emitter[Value] | None] = ContextVar("emitter", default=None)


@contextmanager
def emitting_into(emitter: Emitter[Value]) -> Iterator[None]:
    token = _active.set(emitter)
    try:
        yield
    finally:
        _active.reset(token)


def current() -> Emitter[Value]:
    emitter = _active.get()
    if emitter is None:
        raise RuntimeError("a value can be used only while its model is being imported")
    return emitter


def public(function: F) -> F:
    """Outside an import the function computes with numpy, so that a converter can be its own reference."""

    @functools.wraps(function)
    def call(*arguments: Any, **keywords: Any) -> Any:
        if _active.get() is None:
            return eager.counterpart(function.__name__)(*arguments, **keywords)
        return aliasing.as_in_numpy(function.__name__, arguments, keywords, function(*arguments, **keywords))

    PUBLIC[function.__name__] = call
    return cast(F, call)


def as_value(item: Any) -> Value:
    return current().operand(item)


def as_dtype(dtype: Any, default: DType | None = None) -> DType:
    """Python's `float` is float32."""
    found: DType = dtypes.FLOAT32 if dtype is float else np.dtype(default if dtype is None else dtype)
    return found


def as_dim(item: Any) -> Dim:
    """An integer, a run-time size, or a value that holds one integer."""
    if isinstance(item, Storage):
        return as_value(item).dim()
    return item if isinstance(item, Size) else item.__index__()


def as_dims(items: Any) -> Shape:
    """One or several integers."""
    if isinstance(items, Storage):
        return tuple(as_value(items).dims())
    return tuple(map(as_dim, items)) if np.iterable(items) else (as_dim(items),)


def as_axes(axis: Axes, rank: int) -> Sequence[Dim]:
    return range(rank) if axis is None else as_dims(axis)


def as_index(x: Value) -> Value:
    """INT32 positions in numpy's type for them. A layer that takes indices still gets the narrow tensor."""
    wide = x.astype(dtypes.INT64)
    if wide.known is None and x.emitted is not None:
        wide.adopt(x.tensor(), x.dtype)
    return wide
