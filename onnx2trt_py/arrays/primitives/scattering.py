"""Writing at given positions. TensorRT's layer cannot combine updates to one place, so `segments.py` does that."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from onnx2trt_py.arrays.primitives.generation import arange, full
from onnx2trt_py.arrays.primitives.guards import guard, spoil_all
from onnx2trt_py.arrays.primitives.indexing import (
    check_updates,
    from_front,
    gather,
    index_depth,
    scatter_elements,
    scatter_nd,
)
from onnx2trt_py.arrays.primitives.movement import cut_to, expand, pad_to
from onnx2trt_py.arrays.primitives.promotion import where
from onnx2trt_py.arrays.primitives.routing import routed
from onnx2trt_py.arrays.primitives.segments import REDUCTIONS, combine_rows
from onnx2trt_py.backend.quirks import Quirk
from onnx2trt_py.emit.broadcasts import is_broadcast
from onnx2trt_py.errors import invalid
from onnx2trt_py.symbolic import shapes
from onnx2trt_py.symbolic.axes import spread
from onnx2trt_py.symbolic.dtypes import FLOAT32, INT32, INT64, UINT64, is_float
from onnx2trt_py.symbolic.shapes import Dim, ceil_divide, is_at_most, is_static, volume

if TYPE_CHECKING:
    from onnx2trt_py.arrays.value import Value


def write_elements(x: Value, indices: Value, updates: Value, axis: int) -> Value:
    """`scatter_elements`, also for more updates than the axis has places, which TensorRT's layer does not take."""
    if is_at_most(indices.shape[axis], x.shape[axis]):
        return scatter_elements(x, indices, updates, axis)
    roomy = _lengthened(x, axis, shapes.maximum(x.shape[axis], indices.shape[axis]))
    return cut_to(scatter_elements(roomy, from_front(indices, x.shape[axis]), updates, axis), x.shape)


def write_slices(x: Value, indices: Value, updates: Value) -> Value:
    depth, count = index_depth(x, indices), volume(indices.shape[:-1])
    if not depth or _has_room(x, volume(x.shape[:depth]), count):
        return scatter_nd(x, indices, updates)
    roomy = _lengthened(
        x, 0, shapes.maximum(x.shape[0], ceil_divide(count, shapes.maximum(volume(x.shape[1:depth]), 1)))
    )
    indices = where(indices < 0, indices + x.emitter.value(x.shape[:depth]).astype(indices.dtype), indices)
    return cut_to(scatter_nd(roomy, indices, updates), x.shape)


def _has_room(x: Value, places: Dim, count: Dim) -> bool:
    return isinstance(count, int) or is_at_most(count, places) or not Quirk.SCATTER_DROPS_UPDATES.affects(x.emitter.trt)


def _lengthened(x: Value, axis: int, length: Dim) -> Value:
    return pad_to(x, spread([axis], [length], x.shape))


def combine_along(x: Value, indices: Value, updates: Value, axis: int, reduction: str) -> Value:
    """ScatterElements with a reduction. Where an index is a broadcast over the last axes, whole rows move as one."""
    check_updates(x, updates, indices.shape)
    depth = row_depth(x.shape, indices.shape, indices, axis)
    grid = indices.shape[:depth]
    coordinates = [arange(x.emitter, dim).reshape(spread([k], [dim], [1] * depth)) for k, dim in enumerate(grid)]
    rows, outside = guard(_first_of_rows(indices, depth), x.shape[axis])
    coordinates[axis] = from_front(rows, x.shape[axis])
    return spoil_all(combine_at(x, coordinates, updates, reduction), outside)


def row_depth(shape: Sequence[Dim], places: Sequence[Dim], indices: Value, axis: int) -> int:
    """How many of a scatter's first axes tell its rows apart. The indices have the shape `places`, or are padded."""
    depth, layers = len(shape), indices.emitter.layers
    while depth > axis + 1 and places[depth - 1] == shape[depth - 1] != 0:
        if places[depth - 1] != 1 and not is_broadcast(layers, indices.emitted, depth - 1):
            break
        depth -= 1
    return depth


def _first_of_rows(x: Value, depth: int) -> Value:
    """Zeros, if the rows are empty."""
    shape = x.shape[:depth] + (1,) * (x.rank - depth)
    return (cut_to(x, shape) if is_static(x.shape[depth:]) else pad_to(x, shape)).reshape(x.shape[:depth])


def combine_at(x: Value, coordinates: Sequence[Value], updates: Value, reduction: str) -> Value:
    """There is one tensor of coordinates for each of the leading axes, and together they broadcast to the updates."""
    if reduction == "mean":
        return _mean_at(x, coordinates, updates)
    if reduction not in REDUCTIONS:
        raise invalid(f"reduction must be none, mean or one of {', '.join(REDUCTIONS)}, and is {reduction!r}")
    if updates.size == 0 or x.size == 0:
        return x
    emitter, depth = x.emitter, len(coordinates)
    places, width = volume(x.shape[:depth]), volume(x.shape[depth:])
    grid = updates.shape[: updates.rank - (x.rank - depth)]
    targets = flat_positions(coordinates, x.shape[:depth]) if depth else emitter.literal(0, INT32)
    count = volume(grid)
    targets = expand(targets, grid).reshape((count,))
    combined = combine_rows(x.reshape((places, width)), targets, updates.reshape((count, width)), reduction)
    return combined.reshape(x.shape)


def _mean_at(x: Value, coordinates: Sequence[Value], updates: Value) -> Value:
    """The old element counts as one of the values. Integers round down."""
    wide = FLOAT32 if is_float(x.dtype) else UINT64 if x.dtype == UINT64 else INT64
    total = combine_at(x.astype(wide), coordinates, updates.astype(wide), "add")
    old, new = (full(x.emitter, value.shape, 1, INT32) for value in (x, updates))
    count = combine_at(old, coordinates, new, "add").astype(wide)
    return (total / count if wide == FLOAT32 else total // count).astype(x.dtype)


def flat_positions(coordinates: Sequence[Value], dims: Sequence[Dim]) -> Value:
    positions = coordinates[0]
    for coordinate, dim in zip(coordinates[1:], dims[1:], strict=True):
        positions = positions * dim + coordinate
    return positions


@routed
def update_rows(rows: Value, positions: Value, updates: Value, reduction: str | None) -> Value:
    """The updates broadcast. Those whose INT32 position is one past the last row are dropped."""
    shape = positions.shape + rows.shape[1:]
    spread_out, roomy = expand(updates, shape), _lengthened(rows, 0, rows.shape[0] + 1)
    check_updates(rows, spread_out, shape)
    if reduction is not None:
        return cut_to(combine_at(roomy, [positions], spread_out, reduction), rows.shape)
    count = positions.size
    return cut_to(
        write_slices(roomy, positions.reshape((count, 1)), spread_out.reshape((count, *rows.shape[1:]))), rows.shape
    )


def replace_rows(rows: Value, positions: Value, updates: Value) -> Value:
    """`update_rows` for wide rows, with no reduction. Only their numbers are scattered, so the rest fuses."""
    emitter, count = rows.emitter, positions.size
    check_updates(rows, updates, positions.shape + rows.shape[1:])
    numbers = arange(emitter, count).reshape(positions.shape)
    sources = update_rows(full(emitter, rows.shape[:1], -1, INT32), positions, numbers, None)
    is_new = (sources >= 0).reshape((rows.shape[0], *[1] * (rows.rank - 1)))
    return where(is_new, gather(updates.reshape((count, *rows.shape[1:])), where(sources < 0, 0, sources)), rows)
