"""Operators that make a tensor from attributes or sizes."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from onnx2trt_py import arrays as xp
from onnx2trt_py.arrays.value import Value
from onnx2trt_py.errors import invalid
from onnx2trt_py.importer.context import Context
from onnx2trt_py.importer.registry import converter
from onnx2trt_py.model.tensors import Array, dtype_from_onnx
from onnx2trt_py.symbolic import dtypes, shapes


@converter("Constant")
def constant(
    ctx: Context,
    *,
    value: Array | None = None,
    sparse_value: Array | None = None,
    value_float: float | None = None,
    value_floats: Sequence[float] | None = None,
    value_int: int | None = None,
    value_ints: Sequence[int] | None = None,
) -> Value:
    choices = (
        (value, None),
        (sparse_value, None),
        (value_float, np.float32),
        (value_floats, np.float32),
        (value_int, np.int64),
        (value_ints, np.int64),
    )
    given = [np.asarray(item, dtype) for item, dtype in choices if item is not None]
    if len(given) != 1:
        raise invalid(f"Constant needs exactly one value, and has {len(given)}")
    return ctx.constant(given[0])


@converter("ConstantOfShape")
def constant_of_shape(ctx: Context, sizes: Value, *, value: Array | None = None) -> Value:
    fill = xp.asarray(0, dtype=xp.float32) if value is None else ctx.constant(value).reshape(())
    return xp.broadcast_to(fill, sizes.dims())


@converter("Shape")
def shape_of(ctx: Context, x: Value, *, start: int = 0, end: int | None = None) -> Value:
    return ctx.value(x.shape[start:end])


@converter("Size")
def size_of(ctx: Context, x: Value) -> Value:
    return ctx.value([x.size]).reshape(())


@converter("Range")
def range_(ctx: Context, start: Value, limit: Value, delta: Value, *, stash_type: int = 1) -> Value:
    start, limit, delta = (value.reshape(()) for value in (start, limit, delta))
    if delta.constant is not None and delta.constant == 0:
        raise invalid("the step is 0")
    dtype = start.dtype
    if dtypes.is_integer(dtype):
        return xp.arange(start, limit, delta, dtype=dtype)
    if dtype.itemsize < 4:
        start, limit, delta = (value.astype(dtype_from_onnx(stash_type)) for value in (start, limit, delta))
    count = xp.ceil((limit - start) / delta).astype(xp.int64).dim()
    return (xp.arange(shapes.maximum(count, 0), dtype=start.dtype) * delta + start).astype(dtype)


@converter("EyeLike")
def eye_like(ctx: Context, x: Value, *, dtype: int | None = None, k: int = 0) -> Value:
    if x.rank != 2:
        raise invalid(f"expected a matrix, and got {x!r}")
    return xp.eye(*x.shape, k=k, dtype=x.dtype if dtype is None else ctx.graph_type(dtype_from_onnx(dtype)))
