"""Loops whose state keeps its shapes, and the barriers that keep TensorRT from fusing too much."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from onnx2trt_py.arrays.primitives.generation import arange
from onnx2trt_py.arrays.primitives.indexing import scatter_elements
from onnx2trt_py.arrays.primitives.reduction import cumsum
from onnx2trt_py.emit.emitter import Emitter
from onnx2trt_py.symbolic.dtypes import BOOL, INT32
from onnx2trt_py.symbolic.shapes import MAX_RANK, Dim, minimum

if TYPE_CHECKING:
    from onnx2trt_py.arrays.value import Value


class Loop:
    """A TensorRT loop. `state` holds the values that a trip begins with."""

    def __init__(self, emitter: Emitter[Value], initial: Sequence[Value]) -> None:
        self._emitter, tensors = emitter, [value.tensor() for value in initial]
        self._loop = emitter.network.add_loop()
        self._recurrences = [self._loop.add_recurrence(tensor) for tensor in tensors]
        self.state = [
            emitter.result(layer, x.dtype, x.shape) for layer, x in zip(self._recurrences, initial, strict=True)
        ]

    def limit(self, count: Dim) -> None:
        self._loop.add_trip_limit(self._emitter.value(count).astype(INT32).tensor(), self._emitter.trt.TripLimit.COUNT)

    def limit_while(self, condition: Value) -> None:
        self._loop.add_trip_limit(condition.tensor(), self._emitter.trt.TripLimit.WHILE)

    def hand_on(self, values: Sequence[Value]) -> None:
        for layer, value in zip(self._recurrences, values, strict=True):
            layer.set_input(1, value.tensor())

    def last(self) -> list[Value]:
        kind = self._emitter.trt.LoopOutput.LAST_VALUE
        return [
            self._emitter.result(self._loop.add_loop_output(x.tensor(), kind), x.dtype, x.shape) for x in self.state
        ]

    def stack(self, row: Value, count: Dim) -> Value:
        layer = self._loop.add_loop_output(row.tensor(), self._emitter.trt.LoopOutput.CONCATENATE, 0)
        layer.set_input(1, self._emitter.tensor(count))
        return self._emitter.result(layer, row.dtype, (count, *row.shape))


class CheckedLoop(Loop):
    """For a body that knows nothing of TensorRT's faults."""

    def read(self) -> list[Value]:
        return list(map(snapshot, self.state))

    def close(self, following: Sequence[Value], rows: Sequence[Value]) -> list[Value]:
        self.hand_on(following)
        return list(rows)


def fori_loop(count: Dim, step: Callable[..., Sequence[Value]], *initial: Value) -> list[Value]:
    """`state = step(*state)`, `count` times. The step must itself put a barrier before what it broadcasts.

    Unrolled, a dozen gathers that each feed the next one's indices keep TensorRT compiling for minutes.
    """
    if count == 0:
        return list(initial)
    loop = Loop(initial[0].emitter, initial)
    loop.limit(count)
    loop.hand_on(step(*(snapshot(x) if x.size == 1 else x for x in loop.state)))  # Every thread reads a counter.
    return loop.last()


def while_loop(step: Callable[..., Sequence[Value]], goes_on: Value, *initial: Value) -> list[Value]:
    """`goes_on, *state = step(*state)` while the bool scalar `goes_on` holds. Barriers are left to the step."""
    loop = Loop(goes_on.emitter, (goes_on, *initial))
    loop.limit_while(loop.state[0])
    loop.hand_on(step(*loop.state[1:]))
    return loop.last()[1:]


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
