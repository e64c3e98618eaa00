"""Reducing a ragged array: a loop reads it tile by tile, so the time follows its true length and not a bound."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from onnx2trt_py.arrays import primitives as p
from onnx2trt_py.arrays.control_flow import while_loop
from onnx2trt_py.arrays.primitives.merging import MAX_NATIVE_K
from onnx2trt_py.arrays.primitives.reduction import neutral_of
from onnx2trt_py.arrays.primitives.segments import REDUCTIONS
from onnx2trt_py.arrays.ragged import movement
from onnx2trt_py.arrays.ragged.array import Ragged, elementwise, grid, stored
from onnx2trt_py.arrays.ragged.batching import SMALL_TRIP
from onnx2trt_py.arrays.ragged.handover import SORTED_ELEMENTS, require_cheap
from onnx2trt_py.arrays.ragged.lengths import as_number, bound, capacity, varies
from onnx2trt_py.arrays.tracing import current
from onnx2trt_py.arrays.value import Value
from onnx2trt_py.symbolic import dtypes, shapes
from onnx2trt_py.symbolic.axes import spread
from onnx2trt_py.symbolic.bounds import is_within
from onnx2trt_py.symbolic.dtypes import BOOL, FLOAT32, INT32, INT32_MAX
from onnx2trt_py.symbolic.shapes import Dim

# In elements. Pieces of a tensor are mostly short; what has no bound was enlarged, as by a resize.
_TILE_IF_BOUNDED, _TILE_OTHERWISE = SMALL_TRIP, 2**20
_SHORTEST_TILE = 16
_SORTED_TILE = 2**13  # One block of threads works through a row of a top-k layer, so a longer tile saves no time.
_COMBINATIONS = {"SUM": "add", "PROD": "mul", "MAX": "max", "MIN": "min"}

Summary = tuple[Value, ...]


def reduce(operation: str, x: Ragged, axes: Sequence[int]) -> Ragged:
    """`operation` is SUM, PROD, MAX or MIN. The axes stay, with length 1."""
    if not axes:
        return x
    if not current().loop_depth:  # It is stored anyway, and a loop would make the host wait.
        wide = x if not dtypes.is_float(x.dtype) else elementwise(lambda y: y.astype(FLOAT32), x)
        total = p.reduce(operation, wide.padded(neutral_of(operation, wide.dtype)), axes, keepdims=True)
        return stored(total.astype(x.dtype), spread(axes, [1] * len(axes), x.shape))
    first, combine = min(axes), REDUCTIONS[_COMBINATIONS[operation]]
    later = [axis for axis in range(first, x.rank) if axis not in axes]
    length = shapes.volume(x.shape[axis] for axis in axes)
    merged = movement.reshape(
        movement.transpose(x, [*range(first), *sorted(axes), *later]),
        [*x.shape[:first], length, *(x.shape[axis] for axis in later)],
    )
    (total,) = _by_tiles(
        merged,
        first,
        operation,
        lambda tile, _: (p.reduce(operation, tile, [first], keepdims=True),),
        lambda a, b: (combine(a[0], b[0]),),
    )
    result = stored(total.astype(x.dtype), spread([first], [1], merged.shape))
    return movement.reshape(result, spread(axes, [1] * len(axes), x.shape))


def mean(x: Ragged, axes: Sequence[int]) -> Ragged:
    """Of nothing it is 0, as in onnxruntime and in torch's EmbeddingBag."""
    count = as_number(shapes.maximum(shapes.volume(x.shape[axis] for axis in axes), 1))
    total = reduce("SUM", x if dtypes.is_float(x.dtype) else elementwise(lambda y: y.astype(dtypes.INT64), x), axes)
    return elementwise(lambda y: p.divide(y, current().operand(count).astype(y.dtype)), total)


def position_of_extreme(x: Ragged, axis: int, *, largest: bool) -> Ragged:
    """The first, as INT32. The axis stays, with length 1."""

    def summarize(tile: Value, start: Value | int) -> Summary:
        best, position = p.top_k(tile.astype(INT32) if x.dtype == BOOL else tile, 1, axis, largest=largest)
        return best.astype(tile.dtype), position + start

    def better(earlier: Summary, later: Summary) -> Summary:
        wins = later[0] > earlier[0] if largest else later[0] < earlier[0]
        return tuple(p.where(wins, new, old) for new, old in zip(later, earlier, strict=True))

    _, position = _by_tiles(x, axis, "MAX" if largest else "MIN", summarize, better, positions=True)
    return stored(position, spread([axis], [1], x.shape))


def extremes(x: Ragged, count: Dim, axis: int, *, largest: bool) -> Summary:
    """`top_k`, with the other axes padded. Where the array is shorter than `count`, padding fills up."""
    worst, extents = dtypes.limits(x.dtype)[not largest], [*map(capacity, x.shape)]

    def best_of(candidates: Value) -> Summary:
        return p.top_k(candidates, count, axis, largest=largest, expects_nan=True)

    is_short = not varies(x.shape[axis]) or is_within(extents[axis], _SORTED_TILE)
    if current().loop_depth or is_short or not is_within(count, MAX_NATIVE_K):
        require_cheap([x.shape[axis]] * varies(x.shape[axis]), SORTED_ELEMENTS)
        return best_of(x.padded(worst, spread([axis], [shapes.maximum(extents[axis], count)], extents)))
    extents[axis], length = _SORTED_TILE, as_number(x.shape[axis])

    def with_next_tile(state: Summary) -> Summary:
        start, best, places = state
        along = (index := grid(extents))[axis] + start
        tile = p.where(along < length, x.at(movement.replaced(index, axis, along)), current().literal(worst, x.dtype))
        best, chosen = best_of(p.concat([best, p.expand(tile, extents)], axis))
        earlier = p.gather_elements(places, p.minimum(chosen, as_number(count - 1)), axis)
        return (
            start + _SORTED_TILE,
            best,
            p.where(chosen < as_number(count), earlier, chosen - as_number(count) + start),
        )

    first = (current().literal(_SORTED_TILE, INT32), *best_of(x.padded(worst, extents)))
    found: Summary = while_loop(lambda state: state[0] < length, with_next_tile, first)[1:]
    return found


def _by_tiles(
    x: Ragged,
    axis: int,
    operation: str,
    summarize: Callable[[Value, Value | int], Summary],
    combine: Callable[[Summary, Summary], Summary],
    *,
    positions: bool = False,
) -> Summary:
    """A summary is the reduced tensor, and with `positions` an INT32 one beside it. Other axes are padded."""
    emitter, length = current(), as_number(x.shape[axis])
    dtype = FLOAT32 if dtypes.is_float(x.dtype) else x.dtype
    neutral = neutral_of(operation, dtype)
    reduced = [1 if at == axis else capacity(dim) for at, dim in enumerate(x.shape)]
    if not emitter.loop_depth:
        return summarize(elementwise(lambda y: y.astype(dtype), x).padded(neutral), 0)
    most = bound(x.shape[axis])
    width = _tile_width(reduced, most)

    def of_tile(start: Value | int) -> Summary:
        extents = spread([axis], [width], reduced)
        index = grid(extents)
        along = index[axis] + start
        elements = x.at(movement.replaced(index, axis, along)).astype(dtype)
        return summarize(p.expand(p.where(along < length, elements, emitter.literal(neutral, dtype)), extents), start)

    if isinstance(most, int) and most <= width:
        return of_tile(0)
    end = as_number(shapes.minimum(x.shape[axis], INT32_MAX - width))  # The start must not wrap round.
    nothing = (p.full(emitter, reduced, neutral, dtype), *[p.full(emitter, reduced, 0, INT32)] * positions)
    summary: Summary = while_loop(
        lambda state: state[0] < end,
        lambda state: (state[0] + width, combine(state[1], of_tile(state[0]))),
        (emitter.literal(0, INT32), nothing),
    )[1]
    return summary


def _tile_width(others: Sequence[Dim], most: Dim | None) -> int:
    # An axis of unknown length counts as a short one.
    across = math.prod(max(dim, 1) if isinstance(dim, int) else _SHORTEST_TILE for dim in others)
    width = max((_TILE_OTHERWISE if most is None else _TILE_IF_BOUNDED) // across, _SHORTEST_TILE)
    return min(width, max(most, 1)) if isinstance(most, int) else width
