"""Algorithms that take a number of passes that is logarithmic in a length."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from onnx2trt_py.arrays.elementwise import maximum, where
from onnx2trt_py.arrays.generation import arange
from onnx2trt_py.arrays.indexing import gather
from onnx2trt_py.arrays.iteration import in_memory, iterate
from onnx2trt_py.arrays.reduction import reduce
from onnx2trt_py.symbolic.dtypes import INT32, INT64
from onnx2trt_py.symbolic.shapes import Dim, Size, spread

if TYPE_CHECKING:
    from onnx2trt_py.arrays.value import Value
    from onnx2trt_py.emit.emitter import Emitter

POWERS_OF_TWO = tuple(2**exponent for exponent in range(30))
_MAX_UNROLLED = 4  # TensorRT-RTX inlines chains of gathers, at a cost that doubles with each step.


def doublings(emitter: Emitter[Value], length: Dim) -> Dim:
    """How often 1 must double to reach `length`."""
    if isinstance(length, Size):
        return reduce("SUM", (emitter.literal(POWERS_OF_TWO, INT64) < length).astype(INT64)).dim()
    return max(length - 1, 0).bit_length()


def repeat(step: Callable[..., Value], state: Value, schedule: Sequence[tuple[int, ...]], count: Dim) -> Value:
    """`state = step(state, *row)` for the first `count` rows of the schedule. The state keeps its shape."""
    emitter = state.emitter
    if not isinstance(count, Size):
        schedule = schedule[:count]
        if count <= _MAX_UNROLLED:
            for row in schedule:
                state = step(state, *row)
            return state

    def advance(state: Value, trip: Value) -> tuple[Value, Value]:
        # Iterators would do, but TensorRT-RTX cannot build them when this loop lies within another.
        settings = [gather(emitter.literal(column, INT32), trip) for column in zip(*schedule, strict=True)]
        # It unrolls a dozen trips of a loop by itself, and would inline their gathers just the same.
        return step(in_memory(state), *settings), trip + 1

    return iterate(count, advance, state, emitter.literal(0, INT32))


def scan(combine: Callable[[Value, Value], Value], x: Value, axis: int, groups: Value | None = None) -> Value:
    """The running results of an associative function. They start anew wherever the sorted vector `groups` changes."""
    length = x.shape[axis]
    positions = arange(x.emitter, length)

    def reach_back(partial: Value, distance: Value | int) -> Value:
        earlier = maximum(positions - distance, 0)
        joins = positions >= distance
        if groups is not None:
            joins &= gather(groups, earlier) == groups
        joins = joins.reshape(spread([axis], [length], [1] * x.rank))
        return where(joins, combine(gather(partial, earlier, axis), partial), partial)

    return repeat(reach_back, x, [(distance,) for distance in POWERS_OF_TWO], doublings(x.emitter, length))
