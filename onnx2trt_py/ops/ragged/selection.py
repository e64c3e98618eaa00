"""Operators that choose some of the elements. They work on padded tensors, and the count stays on the GPU."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any, cast

from onnx2trt_py import arrays as xp
from onnx2trt_py.arrays import primitives as p
from onnx2trt_py.arrays.primitives import checks
from onnx2trt_py.arrays.primitives.guards import OUT_OF_RANGE, is_outside
from onnx2trt_py.arrays.primitives.scattering import row_depth
from onnx2trt_py.arrays.primitives.unique import padded_unique
from onnx2trt_py.arrays.ragged import guards, movement
from onnx2trt_py.arrays.ragged.array import AnyArray, Index, Ragged, as_ragged, flat_position, grid, stored
from onnx2trt_py.arrays.ragged.handover import SORTED_ELEMENTS, require_cheap
from onnx2trt_py.arrays.ragged.lengths import as_number, capacity, length_of, never_exceeds
from onnx2trt_py.arrays.ragged.reduction import extremes
from onnx2trt_py.arrays.ragged.selection import true_positions, update_rows
from onnx2trt_py.arrays.tracing import current
from onnx2trt_py.arrays.value import Value
from onnx2trt_py.importer.ragged import Plain, as_single, rule, sizes_in
from onnx2trt_py.ops.vision import nms
from onnx2trt_py.symbolic import shapes
from onnx2trt_py.symbolic.axes import normalize_axis, spread
from onnx2trt_py.symbolic.shapes import Dim


def _is_settled(mask: AnyArray) -> bool:
    return isinstance(mask, Value) and not current().loop_depth and (mask.size == 0 or mask.try_constant() is not None)


@rule("NonZero", always=True)
def non_zero(plain: Plain, x: AnyArray) -> AnyArray:
    if _is_settled(x):
        return cast(Value, plain(x))
    found = true_positions(x)

    def read(index: Index) -> Value:
        rest, coordinates = found.at(index[1:]), []
        for dim in x.shape[:0:-1]:
            quotient = p.divide(rest, length := as_number(shapes.maximum(dim, 1)))
            coordinates.append(rest - quotient * length)
            rest = quotient
        for axis, coordinate in enumerate(reversed(coordinates), start=1):
            rest = xp.where(index[0] == axis, coordinate, rest)
        return rest.astype(xp.int64)

    coordinates = Ragged(xp.int64, (x.rank, *found.shape), read)
    for axis, length in enumerate(x.shape):
        coordinates.note_positions(length, (0, axis))
    return coordinates


@rule("Compress", always=True)
def compress(plain: Plain, x: AnyArray, condition: AnyArray, *, axis: int | None = None) -> AnyArray:
    if condition.dtype != xp.bool or condition.rank != 1 or (isinstance(x, Value) and _is_settled(condition)):
        return cast(Value, plain(x, condition))
    x, axis = (movement.reshape(x, [x.size]), 0) if axis is None else (x, normalize_axis(axis, x.rank))
    if not never_exceeds(condition.shape[0], x.shape[axis]):
        condition = movement.strided(condition, [0], [shapes.minimum(condition.shape[0], x.shape[axis])], [1])
    return movement.take(x, true_positions(condition), axis)


@rule("Unique")
def unique(plain: Plain, x: AnyArray, *, axis: int | None = None, sorted: int = 1) -> list[Ragged]:
    """The padding repeats the first slice, so it changes only that one's count."""
    x, axis = (movement.reshape(x, [x.size]), 0) if axis is None else (as_ragged(x), normalize_axis(axis, x.rank))
    require_cheap([x.shape[axis]], SORTED_ELEMENTS)
    extent, length = capacity(x.shape[axis]), as_number(x.shape[axis])
    positions = p.arange(current(), extent)
    whole = p.gather(x.padded(0), xp.where(positions < length, positions, 0), axis)
    values, firsts, inverse, counts, count = padded_unique(whole, axis, in_order=bool(sorted))
    counts = xp.where(firsts == 0, counts - (as_number(extent) - length), counts)
    found = length_of(xp.minimum(count, length), x.shape[axis])
    shape = spread([axis], [found], x.shape)
    groups = stored(inverse, [x.shape[axis]])
    groups.note_positions(found)
    return [stored(values, shape), stored(firsts, [found]), groups, stored(counts, [found])]


@rule("TopK", sizes=[1])
def top_k(plain: Plain, x: AnyArray, k: AnyArray | int, *, axis: int = -1, largest: int = 1, **_: Any) -> list[Ragged]:
    axis, (wanted,) = normalize_axis(axis, x.rank), sizes_in(k)
    count = wanted if isinstance(wanted, int) else shapes.clamp(wanted, 0, x.shape[axis])
    found = extremes(as_ragged(x), capacity(count), axis, largest=bool(largest))
    results = [stored(y, spread([axis], [count], x.shape)) for y in (found[0], found[1].astype(xp.int64))]
    results[1].note_positions(x.shape[axis])
    return [guards.require(y, wanted - x.shape[axis], "K exceeds the length of the axis") for y in results]


@rule("NonMaxSuppression", always=True)
def non_max_suppression(
    plain: Plain, boxes: AnyArray, scores: AnyArray, *settings: AnyArray | None, center_point_box: int = 0
) -> AnyArray:
    nms.check_ranks(boxes, scores)
    batch, count = (movement.common_length(dims) for dims in zip(scores.shape[::2], boxes.shape[:2], strict=True))
    require_cheap([count] * isinstance(scores, Ragged), SORTED_ELEMENTS)
    rows, found = nms.selection(
        as_ragged(boxes).padded(0, [capacity(batch), capacity(count), 4]),
        # A NaN is no candidate.
        as_ragged(scores).padded(math.nan, [*map(capacity, (batch, scores.shape[1], count))]),
        *(as_single(one) if isinstance(one, Ragged) else one for one in settings),
        centred=bool(center_point_box),
        padded=True,
    )
    if found is None:
        return rows
    selected = stored(rows.astype(xp.int64), [length_of(found, shapes.minimum(rows.shape[0], scores.size)), 3])
    for column, length in enumerate((*scores.shape[:2], boxes.shape[1])):
        selected.note_positions(length, (1, column))
    return guards.require(selected, checks.unequal(*zip(scores.shape[::2], boxes.shape[:2], strict=True)))


@rule("ScatterND")
def scatter_nd(plain: Plain, x: AnyArray, indices: AnyArray, updates: AnyArray, *, reduction: str = "none") -> Ragged:
    places = [*map(movement.common_length, zip(indices.shape[:-1], updates.shape[: indices.rank - 1], strict=True))]
    index = grid([*map(capacity, places)])
    coordinates = [column.at(index) for column in movement.columns(indices)]
    misfit = checks.unequal(*zip(updates.shape, (*indices.shape[:-1], *x.shape[len(coordinates) :]), strict=True))
    return guards.require(_scattered(x, places, coordinates, updates, reduction), misfit)


@rule("Scatter", "ScatterElements")
def scatter_elements(
    plain: Plain, x: AnyArray, indices: AnyArray, updates: AnyArray, *, axis: int = 0, reduction: str = "none"
) -> Ragged:
    axis = normalize_axis(axis, x.rank)
    places = [*map(movement.common_length, zip(indices.shape, updates.shape, strict=True))]
    depth = x.rank if current().loop_depth else _row_depth(x, as_ragged(indices), axis)
    index = grid([*map(capacity, places[:depth])])
    firsts = movement.strided(indices, [0] * x.rank, spread(range(depth), places[:depth], [1] * x.rank), [1] * x.rank)
    rows = as_ragged(indices) if depth == x.rank else movement.reshape(firsts, places[:depth])
    y = _scattered(x, places[:depth], movement.replaced(index, axis, rows.at(index)), updates, reduction)
    misfit = checks.unequal(*zip(indices.shape, updates.shape, strict=True)) + checks.overhang(places, x.shape, axis)
    return guards.require(y, misfit)


def _row_depth(x: AnyArray, indices: Ragged, axis: int) -> int:
    """Where an index is a broadcast over the last axes, whole rows move as one."""
    return row_depth(x.shape, indices.shape, indices.padded(), axis)


def _scattered(x: AnyArray, places: Sequence[Dim], coordinates: Index, updates: AnyArray, reduction: str) -> Ragged:
    """`places` is the shape in which the updates are listed, and `coordinates` are given for its padded form."""
    whole, extents, depth = as_ragged(x).padded(), [*map(capacity, places)], len(coordinates)
    rows = whole.reshape((shapes.volume(whole.shape[:depth]), *whole.shape[depth:]))
    is_used = Ragged(xp.bool, places, lambda _: xp.asarray(True)).padded(False)
    flags = map(is_outside, coordinates, map(as_number, x.shape))
    outside = is_used & functools.reduce(operator.or_, flags, xp.asarray(False))
    checks.report(outside, OUT_OF_RANGE)
    position = flat_position([*map(movement.from_front, coordinates, x.shape)], whole.shape[:depth])
    positions = stored(p.expand(xp.where(outside, as_number(rows.shape[0]), position), extents), places)
    values = stored(as_ragged(updates).padded(None, [*extents, *rows.shape[1:]]), [*places, *rows.shape[1:]])
    written = update_rows(rows, positions, values, None if reduction == "none" else reduction).padded()
    return stored(checks.spoiled(checks.any_of(outside), written).reshape(whole.shape), x.shape)
