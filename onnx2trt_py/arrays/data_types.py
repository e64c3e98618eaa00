"""The standard's functions on data types."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any

import ml_dtypes
import numpy as np

from onnx2trt_py.arrays.tracing import as_value, public
from onnx2trt_py.model.tensors import DType
from onnx2trt_py.symbolic import dtypes

if TYPE_CHECKING:
    from onnx2trt_py.arrays.value import Value


def _dtype_of(item: Any) -> DType:
    dtype: DType = np.dtype(item if isinstance(item, type) else getattr(item, "dtype", item))
    return dtype


@public
def astype(x: Any, dtype: Any, /, *, copy: bool = True, device: None = None) -> Value:
    return as_value(x).astype(dtype)


def result_type(*arrays_and_dtypes: Any) -> DType:
    typed = [_dtype_of(item) for item in arrays_and_dtypes if not isinstance(item, int | float)]
    dtype = functools.reduce(dtypes.promote, typed)
    numbers = (item for item in arrays_and_dtypes if isinstance(item, int | float))
    return functools.reduce(dtypes.promote_weakly, (np.dtype(type(number)) for number in numbers), dtype)


def can_cast(from_: Any, to: Any, /) -> bool:
    return bool(np.can_cast(_dtype_of(from_), to))


def finfo(type: Any, /) -> Any:
    return ml_dtypes.finfo(_dtype_of(type))


def iinfo(type: Any, /) -> Any:
    return ml_dtypes.iinfo(_dtype_of(type))


def isdtype(dtype: Any, kind: Any) -> bool:
    dtype = np.dtype(dtype)
    if isinstance(kind, tuple):
        return any(isdtype(dtype, one) for one in kind)
    if not isinstance(kind, str):
        return bool(dtype == kind)
    is_integer = dtypes.is_integer(dtype)
    kinds: dict[str, bool] = {
        "bool": dtype == dtypes.BOOL,
        "signed integer": is_integer and dtypes.limits(dtype)[0] < 0,
        "unsigned integer": is_integer and dtypes.limits(dtype)[0] == 0,
        "integral": is_integer,
        "real floating": dtypes.is_float(dtype),
        "complex floating": False,
        "numeric": dtype != dtypes.BOOL,
    }
    return kinds[kind]
