"""Between a type that TensorRT lacks and the wider one in which it travels."""

from __future__ import annotations

from typing import TYPE_CHECKING

from onnx2trt_py.model.tensors import DType
from onnx2trt_py.symbolic import dtypes

if TYPE_CHECKING:
    from onnx2trt_py.arrays.value import Value


def retype(x: Value, dtype: DType) -> Value:
    """Declares that a value in `dtype`'s carrier holds values of `dtype`, or the reverse."""
    if dtype == x.dtype:
        return x
    return x.emitter.folded(x.known, dtype) if x.known is not None else x.emitter.wrap(x.tensor(), dtype, x.shape)


def wrap_around(x: Value, dtype: DType) -> Value:
    """The result of arithmetic in `dtype`'s carrier, as the narrower integer type would have it."""
    if dtypes.is_integer(dtype) and dtype.itemsize < x.dtype.itemsize:
        low, high = dtypes.limits(dtype)
        x = (x - low) % (high - low + 1) + low
    return retype(x, dtype)
