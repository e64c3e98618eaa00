"""Turns a repetition whose sizes vary into one that a TensorRT loop can hold.

Inside a trip such arrays are formulas. What outlives a trip is padded to a bound that follows from the graph and the
input shapes, so no run can exceed it, and its true lengths go beside it.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from dataclasses import replace

from onnx2trt_py import arrays as xp
from onnx2trt_py.arrays.primitives.counts import as_size
from onnx2trt_py.arrays.ragged import movement
from onnx2trt_py.arrays.ragged.array import AnyArray, Ragged, as_ragged, stored
from onnx2trt_py.arrays.ragged.lengths import as_number, bound, capacity, larger, length_of, no_bound, varies
from onnx2trt_py.arrays.value import Value
from onnx2trt_py.errors import ErrorCode, ModelError, unsupported
from onnx2trt_py.importer.context import Context
from onnx2trt_py.importer.ragged import cut
from onnx2trt_py.importer.walk import Item
from onnx2trt_py.ops.control.containers import SequencePrefix, Tensors, as_array, as_tensor
from onnx2trt_py.ops.control.counters import check_counted
from onnx2trt_py.ops.control.loop_spec import LoopSpec, Results, Trip, is_known
from onnx2trt_py.ops.control.padded import Padded
from onnx2trt_py.ops.control.state_padding import StatePadding
from onnx2trt_py.overriding import overriding
from onnx2trt_py.symbolic.axes import spread
from onnx2trt_py.symbolic.dtypes import INT32_MAX
from onnx2trt_py.symbolic.shapes import Dim


class UnboundedPiece(ModelError):
    """What a trip adds to a state cannot be padded along this axis."""

    def __init__(self, axis: int) -> None:
        super().__init__(ErrorCode.UNSUPPORTED_NODE_DYNAMIC, str(no_bound()))
        self.axis = axis


class RaggedLoop:
    def __init__(self, ctx: Context, spec: LoopSpec) -> None:
        self._ctx, self._spec = ctx, spec
        self._carried = [index for index in range(len(spec.states)) if index not in spec.appends]
        self._padding = StatePadding(spec)
        # For each group of rows: the state that it is appended to, if any, and the axes whose lengths follow it.
        self._groups: list[tuple[int | None, list[int]]] = []

    def packed(self) -> LoopSpec:
        return replace(self._spec, body=self._trip, states=self._pack(self._spec.states), appends={}, may_batch=True)

    def unpacked(self, results: Results) -> Results:
        self._padding.guard(self._ctx)
        (last, stacks), initial = results, self._spec.states
        for x in (*last, *stacks):
            if isinstance(x, Value) and isinstance(x.size, int) and x.size > INT32_MAX:
                raise unsupported(f"padded, what the trips leave behind is {x!r}, and the limit is 2**31 elements")
        states = dict(zip(self._carried, last, strict=False))
        lengths = [as_tensor(one) for one in last[len(self._carried) :]]
        sizes = {
            key: as_size(one, extent) for (key, extent), one in zip(self._padding.extents.items(), lengths, strict=True)
        }
        for index in {index for index, _ in self._padding.extents}:
            whole = as_tensor(states[index])
            states[index] = cut(whole, [sizes.get((index, axis), extent) for axis, extent in enumerate(whole.shape)])
        rows, remaining = [], map(as_tensor, stacks)
        for owner, axes in self._groups:
            pieces = Padded(_in_one_row(next(remaining)), {axis: _in_one_row(next(remaining)) for axis in axes})
            if owner is None:
                rows.append(pieces.as_one())
            elif (axis := self._spec.appends.get(owner)) is not None:
                states[owner] = _joined([as_tensor(initial[owner]), pieces.joined(axis)], axis)
            else:
                sequence = states[owner]
                assert isinstance(sequence, Tensors)
                states[owner] = Tensors([*sequence.parts, pieces])
        return [states[index] for index in range(len(initial))], rows

    def _pack(self, states: Sequence[Item]) -> list[Item]:
        lengths = [_number(as_array(states[index]).shape[axis]) for index, axis in self._padding.extents]
        return [*(self._padded(index, states[index]) for index in self._carried), *lengths]

    def _padded(self, index: int, state: Item) -> Item:
        if not isinstance(state, Value | Ragged) or all(index != owner for owner, _ in self._padding.extents):
            return state
        return as_ragged(state).padded(
            0, [self._padding.extents.get((index, axis), dim) for axis, dim in enumerate(state.shape)]
        )

    def _trip(self, number: Value, packed: Sequence[Item]) -> Trip:
        self._padding.bound_trip(number)
        before = self._unpack(packed)
        with overriding(self._ctx, "allows_ragged", True):
            trip = self._spec.body(number, before)
        after = list(trip.states)
        check_counted(self._spec, before, trip)
        self._padding.check(number, before, after, trip.again)
        self._groups, rows = [], []
        for owner, pieces in [*((None, [row]) for row in trip.rows), *self._take_appended(before, after)]:
            if owner is not None and len(pieces) == 1 and is_known(trip.again, True):
                _require_bound(pieces[0], self._spec.appends.get(owner))
            axes, tensors = _as_rows(pieces)
            self._groups.append((owner, axes))
            rows += tensors
        return Trip(trip.again, self._pack(after), rows)

    def _unpack(self, packed: Sequence[Item]) -> list[Item]:
        states = dict(zip(self._carried, packed, strict=False))
        carried = zip(self._padding.extents.items(), packed[len(self._carried) :], strict=True)
        lengths = {key: length_of(as_tensor(one), extent) for (key, extent), one in carried}
        for index in {index for index, _ in self._padding.extents}:
            whole = as_tensor(states[index])
            states[index] = stored(whole, [lengths.get((index, axis), dim) for axis, dim in enumerate(whole.shape)])
        for index, axis in self._spec.appends.items():  # From an empty state, the body gives just what it adds.
            states[index] = emptied(self._spec.states[index], axis)
        return [states[index] for index in range(len(states))]

    def _take_appended(self, before: Sequence[Item], after: list[Item]) -> Iterator[tuple[int, list[AnyArray]]]:
        """What the trip adds to each state that it does not read. A sequence in `after` loses those parts."""
        for index, (old, new) in enumerate(zip(before, after, strict=True)):
            if index in self._spec.appends:
                yield index, [as_array(new)]
            elif isinstance(new, Tensors) and any(isinstance(part, Ragged) for part in new.parts):
                first, *added = new.parts
                if not (isinstance(first, SequencePrefix) and isinstance(old, Tensors) and old.parts == (first,)):
                    raise unsupported(
                        "a loop reads a sequence to which it adds tensors whose size depends on the trip or on data",
                        ErrorCode.UNSUPPORTED_NODE_DYNAMIC,
                    )
                after[index] = old
                yield index, [as_array(part) for part in added]


def emptied(state: Item, axis: int) -> Ragged:
    x = as_tensor(state)
    return stored(xp.zeros([1] * x.rank, dtype=x.dtype), spread([axis], [0], x.shape))


def _number(length: Dim) -> Value:
    return xp.asarray(as_number(length), dtype=xp.int32)


def _require_bound(piece: AnyArray, joined_along: int | None) -> None:
    axes = [axis for axis, length in enumerate(piece.shape) if varies(length)]
    if len(axes) == 1 and joined_along in (None, axes[0]) and bound(piece.shape[axes[0]]) is None:
        raise UnboundedPiece(axes[0])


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
