"""Turns a repetition whose sizes vary into one that a TensorRT loop can hold.

Inside a trip such arrays are formulas. What outlives a trip is padded to a bound that follows from the graph and the
input shapes, so no run can exceed it, and its true lengths go beside it.
"""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property

from onnx2trt_py import arrays as xp
from onnx2trt_py.arrays.ragged import movement
from onnx2trt_py.arrays.ragged.array import AnyArray, Ragged, as_ragged, stored
from onnx2trt_py.arrays.ragged.lengths import as_number, bound, capacity, larger, length_of, never_exceeds, varies
from onnx2trt_py.arrays.value import Value
from onnx2trt_py.errors import ErrorCode, ModelError, unsupported
from onnx2trt_py.importer.context import Context
from onnx2trt_py.importer.ragged import allowing_ragged, cut, sizes_in
from onnx2trt_py.importer.walk import Item
from onnx2trt_py.ops.control.choice import seem_equal
from onnx2trt_py.ops.control.containers import Earlier, Tensors, as_array, as_tensor
from onnx2trt_py.ops.control.loop_spec import Repetition, Results, Trip
from onnx2trt_py.ops.control.padded import Padded, size_within
from onnx2trt_py.symbolic import shapes
from onnx2trt_py.symbolic.bounds import upper_bound
from onnx2trt_py.symbolic.dtypes import INT32_MAX
from onnx2trt_py.symbolic.shapes import Dim

_MAX_ENLARGEMENTS = 4  # Of one axis. A bound that has not settled by then never will.


class RoomNeeded(ModelError):
    """A state outgrows its padding. The loop has noted how much it takes, and must be emitted again."""

    def __init__(self) -> None:
        super().__init__(ErrorCode.UNSUPPORTED_NODE_DYNAMIC, "a state outgrows its padding")


class RaggedLoop:
    def __init__(self, ctx: Context, job: Repetition) -> None:
        self._ctx, self._job = ctx, job
        self._carried = [index for index in range(len(job.states)) if index not in job.appends]
        self._room: dict[tuple[int, int], Dim] = {  # By state and axis, in the order in which lengths are carried.
            (index, axis): capacity(length)
            for index, state in enumerate(job.states)
            if isinstance(state, Ragged)
            for axis, length in enumerate(state.shape)
            if varies(length)
        }
        self._enlargements: Counter[tuple[int, int]] = Counter()
        self._profiled_trips: int | None = None  # The profile's largest trip count, if the padding relies on it.
        # For each group of rows: the state that it is appended to, if any, and the axes whose lengths follow it.
        self._groups: list[tuple[int | None, list[int]]] = []

    def packed(self) -> Repetition:
        return replace(self._job, body=self._trip, states=self._pack(self._job.states), appends={})

    def unpacked(self, results: Results) -> Results:
        if (most := self._profiled_trips) is not None:  # This makes the input a shape tensor, with a checked range.
            self._ctx.network.add_assertion(as_tensor(self._job.limit) <= most, f"a loop may make at most {most} trips")
        (last, stacks), initial = results, self._job.states
        states = dict(zip(self._carried, last, strict=False))
        lengths = [as_tensor(one) for one in last[len(self._carried) :]]
        sizes = {key: size_within(one, room) for (key, room), one in zip(self._room.items(), lengths, strict=True)}
        for index in {index for index, _ in self._room}:
            whole = as_tensor(states[index])
            states[index] = cut(whole, [sizes.get((index, axis), extent) for axis, extent in enumerate(whole.shape)])
        rows, remaining = [], map(as_tensor, stacks)
        for owner, axes in self._groups:
            pieces = Padded(_in_one_row(next(remaining)), {axis: _in_one_row(next(remaining)) for axis in axes})
            if owner is None:
                rows.append(pieces.as_one())
            elif (axis := self._job.appends.get(owner)) is not None:
                states[owner] = _joined([as_tensor(initial[owner]), pieces.joined(axis)], axis)
            else:
                sequence = states[owner]
                assert isinstance(sequence, Tensors)
                states[owner] = Tensors([*sequence.parts, pieces])
        return [states[index] for index in range(len(initial))], rows

    def _pack(self, states: Sequence[Item]) -> list[Item]:
        lengths = [_number(as_array(states[index]).shape[axis]) for index, axis in self._room]
        return [*(self._padded(index, states[index]) for index in self._carried), *lengths]

    def _padded(self, index: int, state: Item) -> Item:
        if not isinstance(state, Value | Ragged) or all(index != owner for owner, _ in self._room):
            return state
        return as_ragged(state).padded(0, [self._room.get((index, axis), dim) for axis, dim in enumerate(state.shape)])

    def _trip(self, number: Value, packed: Sequence[Item]) -> Trip:
        if self._job.limit is not None and (trips := bound(self._limit)) is not None:
            shapes.note_bound(number.dim(), shapes.maximum(trips - 1, 0))
        before = self._unpack(packed)
        with allowing_ragged(self._ctx):
            trip = self._job.body(number, before)
        after = list(trip.states)
        self._check_room(before, after)
        self._groups, rows = [], []
        for owner, pieces in [*((None, [row]) for row in trip.rows), *self._take_appended(before, after)]:
            axes, tensors = _as_rows(pieces)
            self._groups.append((owner, axes))
            rows += tensors
        return Trip(trip.again, self._pack(after), rows)

    def _unpack(self, packed: Sequence[Item]) -> list[Item]:
        states = dict(zip(self._carried, packed, strict=False))
        carried = zip(self._room.items(), packed[len(self._carried) :], strict=True)
        lengths = {key: length_of(as_tensor(one), room) for (key, room), one in carried}
        for index in {index for index, _ in self._room}:
            whole = as_tensor(states[index])
            states[index] = stored(whole, [lengths.get((index, axis), dim) for axis, dim in enumerate(whole.shape)])
        for index, axis in self._job.appends.items():  # From an empty state, the body gives just what it adds.
            state = as_tensor(self._job.states[index])
            states[index] = stored(
                xp.zeros([1] * state.rank, dtype=state.dtype), shapes.spread([axis], [0], state.shape)
            )
        return [states[index] for index in range(len(states))]

    def _take_appended(self, before: Sequence[Item], after: list[Item]) -> Iterator[tuple[int, list[AnyArray]]]:
        """What the trip adds to each state that it does not read. A sequence in `after` loses those parts."""
        for index, (old, new) in enumerate(zip(before, after, strict=True)):
            if index in self._job.appends:
                yield index, [as_array(new)]
            elif isinstance(new, Tensors) and any(isinstance(part, Ragged) for part in new.parts):
                first, *added = new.parts
                if not (isinstance(first, Earlier) and isinstance(old, Tensors) and old.parts == (first,)):
                    raise unsupported(
                        "a loop reads a sequence to which it adds tensors whose size depends on the trip or on data",
                        ErrorCode.UNSUPPORTED_NODE_DYNAMIC,
                    )
                after[index] = old
                yield index, [as_array(part) for part in added]

    def _check_room(self, before: Sequence[Item], after: Sequence[Item]) -> None:
        wanted = {}
        for index in self._carried:
            old, new = before[index], after[index]
            if isinstance(old, Value | Ragged) and isinstance(new, Value | Ragged) and old.rank == new.rank:
                for axis, lengths in enumerate(zip(old.shape, new.shape, strict=True)):
                    if (room := self._more_room((index, axis), *lengths, before)) is not None:
                        wanted[index, axis] = room
        if wanted:
            self._room |= wanted
            raise RoomNeeded

    def _more_room(self, key: tuple[int, int], old: Dim, new: Dim, states: Sequence[Item]) -> Dim | None:
        """None if the axis holds its length on every trip, given that each does at the trip's start."""
        if key not in self._room:
            return shapes.maximum(capacity(old), 1) if varies(new) or not seem_equal(old, new) else None
        room, most = self._room[key], capacity(new)
        if never_exceeds(most, room):
            return None
        carried = frozenset(shapes.as_symbol(as_array(states[index]).shape[axis]) for index, axis in self._room)
        if (ceiling := bound(new, carried)) is not None:
            most = ceiling
        elif (growth := bound(new - old, carried)) is not None:
            first = capacity(as_array(self._job.states[key[0]]).shape[key[1]])
            most = first + self._most_trips * shapes.maximum(growth, 0)
            if never_exceeds(most, room):
                return None
        self._enlargements[key] += 1
        if self._enlargements[key] > _MAX_ENLARGEMENTS:
            raise unsupported(
                f"a state, {states[key[0]]!r}, is read and grows by more on each trip, so it has no bound",
                ErrorCode.UNSUPPORTED_NODE_DYNAMIC,
            )
        return larger(room, most)

    @cached_property
    def _limit(self) -> Dim:
        return INT32_MAX if self._job.limit is None else sizes_in(self._job.limit)[0]

    @cached_property
    def _most_trips(self) -> Dim:
        if (most := bound(self._limit)) is not None:
            return shapes.maximum(most, 0)
        if (most := upper_bound(self._limit)) is None or most >= INT32_MAX:
            raise unsupported(
                "a loop reads a state that grows, and its trips have no bound; let the trip count be a constant or "
                "follow from shapes, cap it with Min, or if it is an input give its largest value in the profile",
                ErrorCode.UNSUPPORTED_NODE_DYNAMIC,
            )
        self._profiled_trips = most
        return max(most, 0)


def _number(length: Dim) -> Value:
    return xp.asarray(as_number(length), dtype=xp.int32)


def _as_rows(pieces: Sequence[AnyArray]) -> tuple[list[int], list[Value]]:
    """The axes on which the pieces may differ; and the pieces, padded and stacked, and their lengths along each."""
    columns = list(zip(*(piece.shape for piece in pieces), strict=True))
    axes = [axis for axis, lengths in enumerate(columns) if len(set(lengths)) > 1 or varies(lengths[0])]
    extents = [functools.reduce(larger, map(capacity, lengths)) for lengths in columns]
    whole = xp.stack([as_ragged(piece).padded(0, extents) for piece in pieces])
    return axes, [whole, *(xp.stack([*map(_number, columns[axis])]) for axis in axes)]


def _in_one_row(stack: Value) -> Value:
    """Merges the trips with the pieces of each."""
    trips, each, *dims = stack.shape
    return stack.reshape((trips * each, *dims))


def _joined(parts: Sequence[AnyArray], axis: int) -> AnyArray:
    tensors = [part for part in parts if isinstance(part, Value)]
    return xp.concat(tensors, axis=axis) if len(tensors) == len(parts) else movement.concat(parts, axis)
