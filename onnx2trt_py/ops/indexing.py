"""Operators that pick elements."""

from __future__ import annotations

from collections.abc import Sequence

from onnx2trt_py.importer import dtypes, shape
from onnx2trt_py.importer import primitives as p
from onnx2trt_py.importer.context import Context
from onnx2trt_py.importer.registry import converter
from onnx2trt_py.importer.shape import Dim
from onnx2trt_py.importer.value import Value


@converter("Slice")
def slice_by_attributes(
    ctx: Context, x: Value, *, starts: Sequence[int], ends: Sequence[int], axes: Sequence[int] | None = None
) -> Value:
    return slice_(ctx, x, ctx.value(starts), ctx.value(ends), None if axes is None else ctx.value(axes))


@converter("Slice", since=10)
def slice_(
    ctx: Context, x: Value, starts: Value, ends: Value, axes: Value | None = None, steps: Value | None = None
) -> Value:
    firsts, lasts = starts.dims(), ends.dims()
    along: Sequence[Dim] = range(len(firsts)) if axes is None else axes.dims()
    strides = [1] * len(firsts) if steps is None else steps.dims()
    if not shape.is_static(along):  # Placing them then takes arithmetic, which must not overflow.
        firsts, lasts = (
            [shape.clamp(at, -dtypes.INT32_MAX, dtypes.INT32_MAX) for at in ats] for ats in (firsts, lasts)
        )
    return p.slice_axes(
        x,
        shape.spread(along, firsts, [0] * x.rank),
        shape.spread(along, lasts, x.shape),
        shape.spread(along, strides, [1] * x.rank),
    )


@converter("Gather")
def gather(ctx: Context, x: Value, indices: Value, *, axis: int = 0) -> Value:
    return p.gather(x, indices, axis)


@converter("GatherElements")
def gather_elements(ctx: Context, x: Value, indices: Value, *, axis: int = 0) -> Value:
    return p.gather_elements(x, indices, axis)


@converter("GatherND")
def gather_nd(ctx: Context, x: Value, indices: Value, *, batch_dims: int = 0) -> Value:
    return p.gather_nd(x, indices, batch_dims)
