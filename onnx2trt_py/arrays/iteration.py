"""Loops whose state keeps its shapes, and the barriers that keep TensorRT from fusing too much."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from onnx2trt_py.arrays.generation import arange
from onnx2trt_py.arrays.indexing import scatter_elements
from onnx2trt_py.arrays.reduction import cumsum
from onnx2trt_py.symbolic.dtypes import BOOL, INT32
from onnx2trt_py.symbolic.shapes import MAX_RANK, Dim, minimum

if TYPE_CHECKING:
    from onnx2trt_py.arrays.value import Value


def iterate(count: Dim, step: Callable[..., Sequence[Value]], *initial: Value) -> Value:
    """The first of some values after `step` has replaced them all `count` times, with others of the same shapes.

    Unrolled, a dozen gathers that each feed the next one's indices keep TensorRT compiling for minutes.
    """
    emitter = initial[0].emitter
    if count == 0:
        return initial[0]
    trips, tensors = emitter.value(count).astype(INT32).tensor(), [value.tensor() for value in initial]
    loop = emitter.network.add_loop()
    loop.add_trip_limit(trips, emitter.trt.TripLimit.COUNT)
    recurrences = [loop.add_recurrence(tensor) for tensor in tensors]
    state = [emitter.result(layer, one.dtype, one.shape) for layer, one in zip(recurrences, initial, strict=True)]
    readable = [snapshot(one) if one.size == 1 else one for one in state]  # Every thread reads a counter.
    for layer, value in zip(recurrences, step(*readable), strict=True):
        layer.set_input(1, value.tensor())
    last = loop.add_loop_output(state[0].tensor(), emitter.trt.LoopOutput.LAST_VALUE)
    return emitter.result(last, state[0].dtype, state[0].shape)


def iterate_while(step: Callable[..., Sequence[Value]], goes_on: Value, *state: Value) -> list[Value]:
    """`goes_on, *state = step(*state)` while the bool scalar `goes_on` holds. The state keeps its shapes."""
    emitter, firsts = goes_on.emitter, (goes_on, *state)
    tensors = [value.tensor() for value in firsts]
    loop = emitter.network.add_loop()
    recurrences = [loop.add_recurrence(tensor) for tensor in tensors]
    condition, *current = (
        emitter.result(layer, x.dtype, x.shape) for layer, x in zip(recurrences, firsts, strict=True)
    )
    loop.add_trip_limit(condition.tensor(), emitter.trt.TripLimit.WHILE)
    for recurrence, value in zip(recurrences, step(*current), strict=True):
        recurrence.set_input(1, value.tensor())
    last = emitter.trt.LoopOutput.LAST_VALUE
    return [emitter.result(loop.add_loop_output(x.tensor(), last), x.dtype, x.shape) for x in current]


def snapshot(x: Value) -> Value:
    """A copy that TensorRT fuses nothing across, as it comes out of a cumulative layer.

    A step must read through one any part of the state that it broadcasts: TensorRT updates the state in place,
    even within a fused kernel whose other threads have yet to read it.
    """
    if x.dtype == BOOL:
        return snapshot(x.astype(INT32)).astype(BOOL)
    return cumsum(x[..., None] if x.rank < MAX_RANK else x.reshape((x.size, 1)), -1).reshape(x.shape)


def in_memory(x: Value) -> Value:
    """Keeps the layers that give `x` from being inlined into each gather that reads it, which grows exponentially.

    TensorRT stops at a scatter, and this one writes the first element onto itself. It suits large tensors better than
    a `snapshot`, which starts a block of threads for each element.
    """
    flat, count = x.reshape((x.size,)), minimum(x.size, 1)
    return scatter_elements(flat, arange(x.emitter, count), flat[:count], 0).reshape(x.shape)
