"""A repetition as a TensorRT loop."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from onnx2trt_py import arrays as xp
from onnx2trt_py.arrays import primitives as p
from onnx2trt_py.arrays.primitives.checks import where_taken
from onnx2trt_py.arrays.primitives.choice import seem_equal
from onnx2trt_py.arrays.primitives.iteration import Loop
from onnx2trt_py.arrays.ragged.batching import Batch, can_batch, steps_of_a_trip
from onnx2trt_py.arrays.ragged.lengths import varies
from onnx2trt_py.arrays.value import Value
from onnx2trt_py.backend.api import numpy_type
from onnx2trt_py.emit.layer_index import Step
from onnx2trt_py.emit.loop_body import LoopBody, obstacle_to_loop
from onnx2trt_py.importer.context import Attempt, Context
from onnx2trt_py.importer.walk import Item
from onnx2trt_py.ops.control.containers import (
    ContentsNeeded,
    LazySplit,
    OptionalValue,
    SequencePrefix,
    Tensors,
    as_tensor,
)
from onnx2trt_py.ops.control.loop_spec import LoopSpec, OpenLoop, Results, is_known, loop_tracker
from onnx2trt_py.overriding import overriding
from onnx2trt_py.symbolic.dtypes import INT64
from onnx2trt_py.symbolic.shapes import Dim, Size

_FEW_TRIPS = 32  # Up to here, unrolling is better than leaving it to the engine to check that a state keeps its shape.


class NativeLoop:
    """One attempt at a TensorRT loop. Layers cannot be removed, so one that fails is left without users."""

    def __init__(self, ctx: Context, spec: LoopSpec, read: set[int]) -> None:
        self._ctx, self._spec, self._read = ctx, spec, read
        self._index = ctx.layers.index
        self._loop = Loop(ctx, [xp.asarray(0, dtype=xp.int64)])  # The counter.
        self.prefixes: dict[SequencePrefix, int] = {}

    def run(self) -> Results | Value:
        """Gives only the number of trips where there are rows to collect and that number shows only at the end."""
        ctx, spec, loop = self._ctx, self._spec, self._loop
        counter = loop.state[0]
        counted = loop.read(counter)
        trip_number = ctx.symbols.size("ELEMENT", counted.tensor(), 0)
        number = ctx.folded(np.array(trip_number, dtype=object), xp.int64)
        number.adopt(counted.tensor(), xp.int64)
        bundles = [self._enter(index, state) for index, state in enumerate(spec.states)]
        open_loops = loop_tracker(ctx).open_loops
        open_loops.append(OpenLoop(spec, trip_number, loop))
        try:
            body = LoopBody(ctx, loop.first_layer, (x.tensor() for x in loop.state))
            body.checked()
            with loop.body(), overriding(ctx, "attempt", Attempt(body.checked, body.holds)):
                trip = spec.body(number, [bundle.inside for bundle in bundles])
            loop.close_body(lambda: loop.read(counter))
            appended = [self._close(bundle, state) for bundle, state in zip(bundles, trip.states, strict=True)]
        finally:
            open_loops.pop()
        following = counted + 1
        loop.hand_on([counter], [following])
        loop.checked_body()

        rows = [*map(as_tensor, trip.rows), *(stack for stack in appended if stack is not None)]
        count, stacks = spec.most_trips if is_known(trip.again, True) else None, []
        if count is None:
            self._limit_by_condition(trip.again, following)
            if rows:  # Collected here, they would need a length beforehand, and with dynamic shapes come out wrong.
                return loop.last([counter])[0]
        elif not (stacks := self._all_at_once(counted, rows, count)):
            loop.limit(ctx.value(count).astype(xp.int32))  # An INT64 count costs one more synchronization.
            stacks = [loop.stack(row, count) for row in rows]
        extra = iter(stacks[len(trip.rows) :])
        states = [
            self._leave(bundle, None if stack is None else next(extra))
            for bundle, stack in zip(bundles, appended, strict=True)
        ]
        return states, stacks[: len(trip.rows)]

    def _all_at_once(self, number: Value, rows: list[Value], count: Dim) -> list[Value]:
        """The stacked rows, if the trips are small and independent. In a loop, each takes tens of microseconds."""
        if not self._spec.may_batch or len(self._loop.state) > 1 or not rows:
            return []
        if varies(count) and self._spec.length is None:
            return []
        tensors = [row.tensor() for row in rows]
        read = self._index.producer(number.tensor())
        assert read is not None
        steps = steps_of_a_trip(self._index.steps_since(read.position + 1), number.tensor())
        if not can_batch(steps):
            return []
        batch = Batch(count, {number.tensor(): xp.arange(count, dtype=INT64)})
        batch.emit(steps)
        stacks = [p.retype(batch[tensor], row.dtype) for tensor, row in zip(tensors, rows, strict=True)]
        self._loop.limit(xp.asarray(0, dtype=INT64))
        self._ctx.forget(self._loop.first_layer)
        cut_off(self._ctx, steps)
        return [stack.reshape((count, *row.shape)) for stack, row in zip(stacks, rows, strict=True)]

    def abandon(self) -> None:
        discard(self._ctx, self._loop.first_layer)
        if not self._loop.has_limit:
            self._loop.limit(xp.asarray(0, dtype=INT64))

    def _limit_by_condition(self, again: Value, following: Value) -> None:
        begins, limit = where_taken(self._spec.begins), self._spec.limit
        if limit is not None:
            begins, again = begins & (limit > 0), again & (following < limit)
        (going,) = self._loop.carry([begins])
        self._loop.repeat_while(going, self._loop.with_outer_sizes(again))

    def _enter(self, index: int, state: Item) -> _Recurrences:
        if isinstance(state, Tensors) and index not in self._read:
            prefix = SequencePrefix()
            self.prefixes[prefix] = index
            return _Recurrences(state, Tensors([prefix]), [], prefix)
        carried = self._loop.carry(_flatten(state))
        inside = [*map(self._loop.read, carried)] if self._spec.copies_states else carried
        return _Recurrences(state, _rebuild(state, inside), carried, None)

    def _close(self, bundle: _Recurrences, state: Item) -> Value | None:
        """Hands the state to the next trip. For a sequence that is only appended to, gives this trip's tensors."""
        if bundle.prefix is not None:
            if not isinstance(state, Tensors) or not state.parts or state.parts[0] is not bundle.prefix:
                raise ContentsNeeded(bundle.prefix)
            return Tensors(state.parts[1:]).stacked() if state.parts[1:] else None
        values = _flatten(state)
        if _layout(state) != _layout(bundle.before) or len(values) != len(bundle.carried):
            raise obstacle_to_loop(
                f"a state, {bundle.before!r}, is read and changes its length or kind from trip to trip"
            )
        for carried, value in zip(bundle.carried, values, strict=True):
            if not self._keeps_shape(carried, value):
                raise obstacle_to_loop(f"a state changes from {carried!r} to {value!r} in a trip")
            self._loop.hand_on([carried], [self._loop.with_outer_sizes(value)])
        return None

    def _leave(self, bundle: _Recurrences, appended: Value | None) -> Item:
        if bundle.prefix is None:
            return _rebuild(bundle.before, self._loop.last(bundle.carried))
        if appended is None:
            return bundle.before
        assert isinstance(bundle.before, Tensors)
        trips, each, *dims = appended.shape
        return Tensors([*bundle.before.parts, LazySplit(appended.reshape((trips * each, *dims)))])

    def _keeps_shape(self, before: Value, after: Value) -> bool:
        """The types that a body declares are only claims. Sizes that may be equal are checked by the engine."""
        if (before.dtype, before.rank) != (after.dtype, after.rank):
            return False
        limit = self._spec.known_limit
        if limit is not None and limit <= _FEW_TRIPS:
            return before.shape == after.shape
        return all(map(seem_equal, before.shape, after.shape))


def discard(ctx: Context, first_layer: int) -> None:
    """Gives up the layers from this one on."""
    ctx.forget(first_layer)
    index = ctx.layers.index
    cut_off(ctx, steps := index.steps_since(first_layer))
    if steps and (last := steps[-1]).kind == "SLICE":  # The one that ended the attempt.
        for place, tensor in enumerate(last.inputs):
            if tensor in last.size_inputs and not index.is_from_shapes(tensor):
                last.layer.set_input(place, xp.full(tensor.shape[:], int(place > 1), dtype=INT64).tensor())


def cut_off(ctx: Context, steps: Sequence[Step]) -> None:
    """Keeps these layers from holding others alive, when nothing uses their results."""
    for step in steps:
        if step.kind == "RECURRENCE":
            step.layer.set_input(1, step.outputs[0])
        elif step.kind in ("ASSERTION", "CONDITION", "TRIP_LIMIT"):
            harmless = ctx.literal(step.kind == "ASSERTION", numpy_type(step.inputs[0].dtype))
            step.layer.set_input(0, harmless.tensor())


class _Recurrences(NamedTuple):
    """The recurrences of one state."""

    before: Item
    inside: Item
    carried: list[Value]
    prefix: SequencePrefix | None


def _layout(item: Item | None) -> object:
    if isinstance(item, OptionalValue):
        return OptionalValue, _layout(item.content)
    return (Tensors, isinstance(item.length, Size)) if isinstance(item, Tensors) else type(item)


def _flatten(item: Item | None) -> list[Value]:
    if isinstance(item, OptionalValue):
        return [item.present, *_flatten(item.content)]
    if isinstance(item, Tensors):
        return [item.stacked()] if isinstance(item.length, Size) else item.separate()
    return [item] if isinstance(item, Value) else []


def _rebuild(like: Item, values: list[Value]) -> Item:
    if isinstance(like, OptionalValue):
        return OptionalValue(None if like.content is None else _rebuild(like.content, values[1:]), values[0])
    if isinstance(like, Tensors):
        return Tensors([LazySplit(values[0])] if isinstance(like.length, Size) else values)
    return values[0]
