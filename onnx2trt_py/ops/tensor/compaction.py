"""Operators whose output has a size that depends on the input's values."""

from __future__ import annotations

import numpy as np

from onnx2trt_py.arrays import primitives as p
from onnx2trt_py.arrays.value import Value
from onnx2trt_py.errors import invalid
from onnx2trt_py.importer.context import Context
from onnx2trt_py.importer.registry import converter
from onnx2trt_py.model.tensors import Array
from onnx2trt_py.symbolic import dtypes, shapes
from onnx2trt_py.symbolic.dtypes import BOOL, INT32, INT64


@converter("NonZero")
def non_zero(ctx: Context, x: Value) -> Value:
    positions = p.true_positions(x.astype(BOOL).reshape((x.size,)))
    if x.rank == 0 or 0 in x.shape:
        return p.full(ctx, (x.rank, *positions.shape), 0, INT64)
    if x.rank == 1:
        return p.unsqueeze(positions, [0]).astype(INT64)
    strides = [shapes.volume(x.shape[axis + 1 :]) for axis in range(x.rank)]
    step, length = (p.unsqueeze(ctx.value(dims).astype(INT32), [1]) for dims in (strides, x.shape))
    return (positions // step % length).astype(INT64)


def _flat_unless(x: Value, axis: int | None) -> tuple[Value, int]:
    return (x.reshape((x.size,)), 0) if axis is None else (x, shapes.normalize_axis(axis, x.rank))


@converter("Compress")
def compress(ctx: Context, x: Value, condition: Value, *, axis: int | None = None) -> Value:
    if condition.dtype != BOOL or condition.rank != 1:
        raise invalid(f"the condition must be a bool vector, and is {condition!r}")
    x, axis = _flat_unless(x, axis)
    return p.gather(x, p.true_positions(condition[: x.shape[axis]]), axis)


@converter("Unique")
def unique(ctx: Context, x: Value, *, axis: int | None = None, sorted: int = 1) -> tuple[Value, ...]:
    """All NaNs count as one value, which sorts last."""
    x, axis = _flat_unless(x, axis)
    length = x.shape[axis]
    if length == 0:
        return x, *[p.arange(ctx, 0, INT64)] * 3
    if (constant := x.try_constant()) is not None:  # TensorRT cannot fold a data-dependent size itself.
        return _unique_of_constant(x, constant, axis, bool(sorted))
    rows = p.move_axis(x, axis, 0)
    rows = rows.reshape((length, shapes.volume(rows.shape[1:])))
    order, positions = p.argsort_rows(rows), p.arange(ctx, length)

    # Until the last step every vector has the full length, with unused entries after the first `count`.
    previous = p.gather(order, p.maximum(positions - 1, 0))
    starts_group = p.reduce("MAX", p.precedes(p.gather(rows, previous), p.gather(rows, order)), [1]) | (positions == 0)
    starts, count = p.partition(starts_group)
    firsts = p.gather(order, starts)
    inverse = p.scatter_elements(positions, order, p.cumsum(starts_group.astype(INT32), 0) - 1, 0)
    counts = p.where(positions + 1 < count, p.gather(starts, p.minimum(positions + 1, length - 1)), length) - starts
    if not sorted:
        own_first = p.gather(firsts, inverse)
        is_first = own_first == positions
        firsts, _ = p.partition(is_first)
        counts = p.gather(counts, p.gather(inverse, firsts))
        inverse = p.gather(p.cumsum(is_first.astype(INT32), 0) - 1, own_first)
    firsts = p.head(firsts, count)
    return p.gather(x, firsts, axis), firsts.astype(INT64), inverse.astype(INT64), p.head(counts, count).astype(INT64)


def _unique_of_constant(x: Value, constant: Array, axis: int, in_order: bool) -> tuple[Value, ...]:
    keys = constant.astype(np.float64) if dtypes.is_float(x.dtype) else constant
    # Ranks first, because numpy tells NaNs apart when it compares rows.
    ranks = np.unique(keys, return_inverse=True)[1].reshape(keys.shape)
    _, firsts, inverse, counts = np.unique(ranks, True, True, True, axis)
    order = np.arange(len(firsts)) if in_order else firsts.argsort()
    results = [
        x.emitter.folded(item, INT64) for item in (firsts[order], order.argsort()[inverse.ravel()], counts[order])
    ]
    return p.gather(x, results[0], axis), *results
