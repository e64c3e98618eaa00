"""Joins pieces whose lengths have no bound, as `repeat_interleave` collects them, so that they cannot be padded.

One loop finds each trip's length, and their sum is the result's. A second has a trip for each row of the result.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from onnx2trt_py import arrays as xp
from onnx2trt_py.arrays.primitives.counts import as_size
from onnx2trt_py.arrays.ragged import movement
from onnx2trt_py.arrays.ragged.array import AnyArray
from onnx2trt_py.arrays.ragged.lengths import as_number
from onnx2trt_py.arrays.value import Value
from onnx2trt_py.importer.context import Context
from onnx2trt_py.importer.walk import Item
from onnx2trt_py.ops.control.containers import Joined, Tensors, as_array, as_sequence, as_tensor
from onnx2trt_py.ops.control.loop_spec import LoopSpec, Results, Trip, counted
from onnx2trt_py.ops.control.ragged_loop import emptied


def join_pieces(ctx: Context, spec: LoopSpec, axis: int, repeat: Callable[[Context, LoopSpec], Results]) -> Results:
    """For a loop whose only state gets one piece on each trip."""
    (initial,) = spec.states

    def piece(number: Value) -> AnyArray:
        (state,) = spec.body(number, [emptied(initial, axis) if spec.appends else Tensors()]).states
        return as_array(state if spec.appends else as_sequence(state).parts[0])

    def length(number: Value, _: Sequence[Item]) -> Trip:
        return Trip(ctx.value(True), [], [xp.asarray(as_number(piece(number).shape[axis]), dtype=xp.int64)])

    measuring = replace(spec, body=length, states=[], appends={}, has_rows=True, may_stop=False)
    lengths = as_tensor(repeat(ctx, measuring)[1][0])
    ends, total = xp.cumulative_sum(lengths), as_size(lengths.sum())
    places = xp.arange(total, dtype=xp.int64)
    trips = xp.searchsorted(ends, places, side="right")
    offsets = places - xp.pad(ends, (1, 0))[trips]

    def row(number: Value, _: Sequence[Item]) -> Trip:
        return Trip(ctx.value(True), [], [movement.take(piece(trips[number]), offsets[number], axis)])

    joined = xp.moveaxis(as_tensor(repeat(ctx, counted(ctx, row, [], total, spec.nodes))[1][0]), 0, axis)
    if spec.appends:
        return [xp.concat([as_tensor(initial), joined], axis=axis)], []
    return [Tensors([*as_sequence(initial).parts, Joined(joined, axis)])], []
