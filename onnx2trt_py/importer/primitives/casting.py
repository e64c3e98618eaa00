"""Conversions between types, with the wrapping of those that travel in a wider one."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from onnx2trt_py.compat import Tensor
from onnx2trt_py.errors import ErrorCode, unsupported
from onnx2trt_py.importer import dtypes, folding
from onnx2trt_py.importer.dtypes import BOOL, FLOAT32, INT32, INT64, UINT8, UINT64
from onnx2trt_py.model.tensors import DType

if TYPE_CHECKING:
    from onnx2trt_py.importer.context import Context
    from onnx2trt_py.importer.value import Value


def convert_tensor(ctx: Context, tensor: Tensor, source: DType, target: DType) -> Tensor:
    """Between two of TensorRT's own types."""
    if source == target:
        return tensor
    if UINT8 in (source, target) and FLOAT32 not in (source, target):  # It converts only to and from floats.
        tensor = ctx.network.add_cast(tensor, ctx.types[FLOAT32]).get_output(0)
    return ctx.network.add_cast(tensor, ctx.types[target]).get_output(0)


def cast(x: Value, dtype: DType) -> Value:
    """As C would: floats truncate to integers, and integers wrap."""
    ctx = x.ctx
    if dtype == x.dtype:
        return x
    if x.constant is not None and folding.is_small(x.shape):
        source = x.constant
        if not np.can_cast(source.dtype, dtype, "unsafe"):
            source = source.astype(np.float32)
        return ctx.folded(source, dtype)
    if x.known is not None and x.constant is None and dtype in (INT32, INT64):
        return ctx.folded(x.known, dtype)
    if dtype in dtypes.SMALL_FLOATS or (
        UINT64 in (x.dtype, dtype) and (dtypes.is_float(x.dtype) or dtypes.is_float(dtype))
    ):
        raise unsupported(f"cannot cast {x.dtype} to {dtype}", ErrorCode.UNSUPPORTED_NODE_DATATYPE)
    wide = dtypes.carrier(dtype)
    result = ctx.wrap(convert_tensor(ctx, x.tensor(), dtypes.carrier(x.dtype), wide), wide, x.shape)
    return retype(result, dtype) if _holds(dtype, x.dtype) else wrap_around(result, dtype)


def _holds(dtype: DType, source: DType) -> bool:
    (low, high), (source_low, source_high) = dtypes.limits(dtype), dtypes.limits(source)
    return dtype == BOOL or (low <= source_low and source_high <= high)


def retype(x: Value, dtype: DType) -> Value:
    """Declares that a value in `dtype`'s carrier holds values of `dtype`, or the reverse."""
    if dtype == x.dtype:
        return x
    return x.ctx.folded(x.known, dtype) if x.known is not None else x.ctx.wrap(x.tensor(), dtype, x.shape)


def wrap_around(x: Value, dtype: DType) -> Value:
    """The result of arithmetic in `dtype`'s carrier, as the narrower integer type would have it."""
    if dtypes.is_integer(dtype) and dtype.itemsize < x.dtype.itemsize:
        low, high = dtypes.limits(dtype)
        x = (x - low) % (high - low + 1) + low
    return retype(x, dtype)
