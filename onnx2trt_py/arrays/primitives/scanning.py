"""Algorithms that take a number of passes that is logarithmic in a length."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from onnx2trt_py.arrays.primitives.barriers import scatter_barrier
from onnx2trt_py.arrays.primitives.carriers import wrap_around
from onnx2trt_py.arrays.primitives.checks import require_axes
from onnx2trt_py.arrays.primitives.elementwise import maximum
from onnx2trt_py.arrays.primitives.generation import arange
from onnx2trt_py.arrays.primitives.indexing import gather
from onnx2trt_py.arrays.primitives.iteration import fori_loop
from onnx2trt_py.arrays.primitives.movement import around_axis, concat, strided
from onnx2trt_py.arrays.primitives.promotion import where
from onnx2trt_py.arrays.primitives.reduction import reduce
from onnx2trt_py.arrays.primitives.routing import routed
from onnx2trt_py.backend.features import Feature
from onnx2trt_py.backend.quirks import Quirk
from onnx2trt_py.symbolic.axes import normalize_axis, spread
from onnx2trt_py.symbolic.dtypes import FLOAT32, INT32, INT64, is_float
from onnx2trt_py.symbolic.shapes import Dim, Size

if TYPE_CHECKING:
    from onnx2trt_py.arrays.value import Value
    from onnx2trt_py.emit.emitter import Emitter

POWERS_OF_TWO = tuple(2**exponent for exponent in range(30))
_MAX_UNROLLED = 4


def doublings(emitter: Emitter[Value], length: Dim) -> Dim:
    """How often 1 must double to reach `length`."""
    if not isinstance(length, Size):
        return max(length - 1, 0).bit_length()
    count: Dim = emitter.symbols[_count_doublings, emitter, length]  # One size, so that equal counts are recognized.
    return count


def _count_doublings(emitter: Emitter[Value], length: Size) -> Dim:
    return reduce("SUM", (emitter.literal(POWERS_OF_TWO, INT64) < length).astype(INT64)).dim()


def repeat(
    step: Callable[..., Sequence[Value]], state: Sequence[Value], schedule: Sequence[tuple[int, ...]], count: Dim
) -> Sequence[Value]:
    """`state = step(state, *row)` for the first `count` rows of the schedule. The state keeps its shapes."""
    emitter = state[0].emitter
    inlines = Quirk.INLINED_GATHERS.affects(emitter.trt)
    if not isinstance(count, Size):
        schedule = schedule[:count]
        if count <= _MAX_UNROLLED or not inlines:
            for row in schedule:
                state = step(state, *row)
            return state

    def advance(trip: Value, *state: Value) -> tuple[Value, ...]:
        # Iterators would do, but TensorRT-RTX cannot build them when this loop lies within another.
        settings = [gather(emitter.literal(column, INT32), trip) for column in zip(*schedule, strict=True)]
        # TensorRT unrolls a dozen trips of a loop by itself, and would inline their gathers just the same.
        return trip + 1, *step(_behind_barriers(state) if inlines else state, *settings)

    return fori_loop(count, advance, emitter.literal(0, INT32), *state)[1:]


def _behind_barriers(state: Sequence[Value]) -> list[Value]:
    """Arrays of one type share a barrier: of two like scatters in a loop, the kernel may not load."""
    copies = list(state)
    for dtype in dict.fromkeys(x.dtype for x in state):
        alike = {position: x for position, x in enumerate(state) if x.dtype == dtype}
        joined = scatter_barrier(concat([x.reshape((x.size,)) for x in alike.values()], 0))
        start: Dim = 0
        for position, x in alike.items():
            copies[position] = strided(joined, [start], [x.size], [1]).reshape(x.shape)
            start += x.size
    return copies


def associative_scan(
    combine: Callable[[Sequence[Value], Sequence[Value]], Sequence[Value]],
    arrays: Sequence[Value],
    axis: int,
) -> Sequence[Value]:
    """The running results of an associative function."""
    emitter, length = arrays[0].emitter, arrays[0].shape[axis]
    positions = arange(emitter, length)

    def reach_back(partials: Sequence[Value], distance: Value | int) -> list[Value]:
        earlier = maximum(positions - distance, 0)
        joins = positions >= distance
        joined = combine([gather(partial, earlier, axis) for partial in partials], partials)
        return [
            where(joins.reshape(spread([axis], [length], [1] * old.rank)), new, old)
            for new, old in zip(joined, partials, strict=True)
        ]

    return repeat(reach_back, arrays, [(distance,) for distance in POWERS_OF_TWO], doublings(emitter, length))


def running(combine: Callable[[Value, Value], Value], x: Value, axis: int) -> Value:
    """`associative_scan` of one array."""
    return associative_scan(lambda earlier, later: [combine(*earlier, *later)], [x], axis)[0]


@routed
def cumsum(x: Value, axis: Dim, *, exclusive: bool = False, reverse: bool = False) -> Value:
    emitter = x.emitter
    if isinstance(axis, Size):
        view, middle = (around_axis(x, axis), 1) if x.rank > 1 else (require_axes(x, [axis], 1, decide_shape=False), 0)
        return cumsum(view, middle, exclusive=exclusive, reverse=reverse).reshape(x.shape)
    axis = normalize_axis(axis, x.rank)
    if 0 in x.shape:
        return x
    if not Feature.CUMULATIVE.is_in(emitter.trt):
        return _cumsum_in_passes(x, axis, exclusive, reverse)
    if Quirk.MERGED_SUMS.affects(emitter.trt):  # Each kind of sum reads a copy of the one that the last kind read.
        read, kind = emitter.once(_sums_taken, x), (axis, exclusive, reverse)
        if kind not in read:
            read[kind] = scatter_barrier([*read.values()][-1]) if read else x
        x = read[kind]
    along = emitter.literal(axis, INT32)
    layer = emitter.network.add_cumulative(x, along, emitter.trt.CumulativeOperation.SUM, exclusive, reverse)
    return wrap_around(emitter.result(layer, None, x.shape), x.dtype)


def _sums_taken(x: Value) -> dict[tuple[int, bool, bool], Value]:
    return {}


def _cumsum_in_passes(x: Value, axis: int, exclusive: bool, reverse: bool) -> Value:
    length = x.shape[axis]
    positions = arange(x.emitter, length)
    if reverse:
        mirrored = length - 1 - positions
        return gather(_cumsum_in_passes(gather(x, mirrored, axis), axis, exclusive, False), mirrored, axis)
    sums = running(operator.add, x.astype(FLOAT32) if is_float(x.dtype) else x, axis).astype(x.dtype)
    if not exclusive:
        return sums
    is_later = (positions > 0).reshape(spread([axis], [length], [1] * x.rank))
    return where(is_later, gather(sums, maximum(positions - 1, 0), axis), 0)
