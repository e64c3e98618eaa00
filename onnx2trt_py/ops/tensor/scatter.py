"""Operators that write at given positions.

TensorRT's layer cannot combine updates to one place. So they are sorted by place and combined first.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from onnx2trt_py.arrays import primitives as p
from onnx2trt_py.arrays.value import Value
from onnx2trt_py.backend.quirks import Quirk
from onnx2trt_py.errors import invalid
from onnx2trt_py.importer.context import Context
from onnx2trt_py.importer.registry import converter
from onnx2trt_py.ops.tensor.indexing import positions_along
from onnx2trt_py.symbolic.dtypes import BOOL, FLOAT32, INT32, INT64, UINT64, is_float
from onnx2trt_py.symbolic.shapes import Dim, ceil_divide, is_at_most, maximum, normalize_axis, spread, volume

_REDUCTIONS: dict[str, Callable[[Value, Value], Value]] = {
    "add": lambda a, b: a | b if a.dtype == BOOL else a + b,
    "mul": lambda a, b: a & b if a.dtype == BOOL else a * b,
    "max": p.maximum,
    "min": p.minimum,
}


@converter("Scatter")
@converter("ScatterElements")
def scatter_elements(
    ctx: Context, x: Value, indices: Value, updates: Value, *, axis: int = 0, reduction: str = "none"
) -> Value:
    """With no reduction, any one of several updates to a place may win."""
    axis = normalize_axis(axis, x.rank)
    if indices.rank != x.rank:
        raise invalid(f"the indices {indices!r} must have the rank of {x!r}")
    if reduction == "none":
        return write_elements(x, indices, updates, axis)
    p.check_updates(x, updates, indices.shape)
    coordinates = [positions_along(ctx, dim, k, x.rank) for k, dim in enumerate(indices.shape)]
    coordinates[axis] = p.from_front(indices, x.shape[axis])
    return _combine_at(x, coordinates, updates, reduction)


@converter("ScatterND")
def scatter_nd(ctx: Context, x: Value, indices: Value, updates: Value, *, reduction: str = "none") -> Value:
    """With no reduction, any one of several updates to a place may win."""
    if reduction == "none":
        return _write_slices(x, indices, updates)
    depth = p.index_depth(x, indices)
    p.check_updates(x, updates, indices.shape[:-1] + x.shape[depth:])
    return _combine_at(x, [p.from_front(indices[..., k], x.shape[k]) for k in range(depth)], updates, reduction)


def write_elements(x: Value, indices: Value, updates: Value, axis: int) -> Value:
    """`p.scatter_elements`, also for more updates than the axis has places, which TensorRT's layer does not take."""
    if is_at_most(indices.shape[axis], x.shape[axis]):
        return p.scatter_elements(x, indices, updates, axis)
    roomy = _lengthened(x, axis, maximum(x.shape[axis], indices.shape[axis]))
    return p.cut_to(p.scatter_elements(roomy, p.from_front(indices, x.shape[axis]), updates, axis), x.shape)


def _write_slices(x: Value, indices: Value, updates: Value) -> Value:
    depth, count = p.index_depth(x, indices), volume(indices.shape[:-1])
    if not depth or _has_room(x, volume(x.shape[:depth]), count):
        return p.scatter_nd(x, indices, updates)
    roomy = _lengthened(x, 0, maximum(x.shape[0], ceil_divide(count, maximum(volume(x.shape[1:depth]), 1))))
    indices = p.where(indices < 0, indices + x.emitter.value(x.shape[:depth]).astype(indices.dtype), indices)
    return p.cut_to(p.scatter_nd(roomy, indices, updates), x.shape)


def _has_room(x: Value, places: Dim, count: Dim) -> bool:
    return isinstance(count, int) or is_at_most(count, places) or not Quirk.SCATTER_DROPS_UPDATES.affects(x.emitter.trt)


def _lengthened(x: Value, axis: int, length: Dim) -> Value:
    return p.pad_to(x, spread([axis], [length], x.shape))


def _combine_at(x: Value, coordinates: Sequence[Value], updates: Value, reduction: str) -> Value:
    """There is one tensor of coordinates for each of the leading axes, and together they broadcast to the updates."""
    if reduction == "mean":
        return _mean_at(x, coordinates, updates)
    if reduction not in _REDUCTIONS:
        raise invalid(f"reduction must be none, mean or one of {', '.join(_REDUCTIONS)}, and is {reduction!r}")
    if updates.size == 0:
        return x
    ctx, combine, depth = x.emitter, _REDUCTIONS[reduction], len(coordinates)
    places, width = volume(x.shape[:depth]), volume(x.shape[depth:])
    grid = updates.shape[: updates.rank - (x.rank - depth)]
    targets = ctx.literal(0, INT32)
    for dim, coordinate in zip(x.shape, coordinates, strict=False):
        targets = targets * dim + coordinate
    count = volume(grid)
    targets = p.expand(targets, grid).reshape((count,))

    order = p.argsort_below(targets, places)
    targets = p.gather(targets, order)
    running = p.scan(combine, p.gather(updates.reshape((count, width)), order), 0, groups=targets)
    rows = x.reshape((places, width))
    # The last update to each place holds the result. The others go to a spare row.
    following = p.concat([targets, ctx.literal((-1,), INT32)], 0)[1:]
    destinations = p.unsqueeze(p.where(following == targets, places, targets), [1])
    roomy = _lengthened(rows, 0, places + 1 if _has_room(x, places + 1, count) else maximum(places + 1, count))
    written = p.scatter_nd(roomy, destinations, combine(p.gather(rows, targets), running))
    return p.cut_to(written, rows.shape).reshape(x.shape)


def _mean_at(x: Value, coordinates: Sequence[Value], updates: Value) -> Value:
    """The old element counts as one of the values. Integers round down."""
    wide = FLOAT32 if is_float(x.dtype) else UINT64 if x.dtype == UINT64 else INT64
    total = _combine_at(x.astype(wide), coordinates, updates.astype(wide), "add")
    old, new = (p.full(x.emitter, value.shape, 1, INT32) for value in (x, updates))
    count = _combine_at(old, coordinates, new, "add").astype(wide)
    return (total / count if wide == FLOAT32 else total // count).astype(x.dtype)


@converter("TensorScatter")
def tensor_scatter(
    ctx: Context, cache: Value, update: Value, starts: Value | None = None, *, axis: int = -2, mode: str = "linear"
) -> Value:
    """The result is a new tensor: the cache is not updated in place."""
    axis = normalize_axis(axis, cache.rank)
    if axis == 0 or mode not in ("linear", "circular") or update.rank != cache.rank:
        raise invalid(f"cannot write {update!r} into {cache!r} along axis {axis} in mode {mode!r}")
    positions = positions_along(ctx, update.shape[axis], axis, cache.rank, INT64)
    if starts is not None:
        positions += p.unsqueeze(starts.astype(INT64), range(1, cache.rank))
    if mode == "circular":
        positions %= cache.shape[axis]
    return p.scatter_elements(cache, p.expand(positions.astype(INT32), update.shape), update, axis)
