"""Repeats a body, in a TensorRT loop where one can hold it and otherwise unrolled. Loop, Scan and RNNs come here."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from onnx2trt_py import arrays as xp
from onnx2trt_py.arrays import primitives as p
from onnx2trt_py.arrays.value import Value
from onnx2trt_py.backend.quirks import Quirk
from onnx2trt_py.emit.loop_body import obstacle_to_loop
from onnx2trt_py.errors import ErrorCode, ModelError
from onnx2trt_py.importer.context import Context
from onnx2trt_py.importer.walk import Item
from onnx2trt_py.ops.control.choice import pick
from onnx2trt_py.ops.control.containers import ContentsNeeded, Tensors, merge
from onnx2trt_py.ops.control.dependencies import as_size
from onnx2trt_py.ops.control.loop_spec import MAX_REPEATED_NODES, Repetition, Results, Trip, activity_of, is_known
from onnx2trt_py.ops.control.native_loop import NativeLoop
from onnx2trt_py.symbolic.dtypes import is_float
from onnx2trt_py.symbolic.shapes import Dim

MAX_UNROLLED_TRIPS = 1024


def repeat(ctx: Context, job: Repetition) -> Results:
    """The last states, and each row of the body stacked along a new first axis."""
    if job.known_limit == 0 or is_known(job.begins, False):
        return list(job.states), _no_rows(ctx, job)
    if job.known_limit == 1 and is_known(job.begins, True):
        return _unroll(ctx, job, None)
    read: set[int] = set()  # The sequences that the body does more with than append.
    while True:
        loop = NativeLoop(ctx, job, read)
        try:
            outcome = loop.run()
            return _collect_rows(ctx, job, outcome) if isinstance(outcome, Value) else outcome
        except ModelError as error:
            loop.abandon()
            if isinstance(error, ContentsNeeded):
                if error.earlier not in loop.earlier:  # It belongs to a loop further out.
                    raise
                read = read | {loop.earlier[error.earlier]}
                activity_of(ctx).spend(job.nodes)
                continue
            return _unroll(ctx, job, error)


def _collect_rows(ctx: Context, job: Repetition, trips: Value) -> Results:
    """A second loop, for as many trips as the first has counted."""
    if job.is_random:
        raise obstacle_to_loop("a loop that stops on a condition draws random numbers and collects rows")

    def body(number: Value, states: Sequence[Item]) -> Trip:
        return job.body(number, states)._replace(again=ctx.value(True))

    activity_of(ctx).spend(job.nodes)
    return repeat(ctx, replace(job, body=body, limit=trips, begins=ctx.value(True), may_stop=False))


def _no_rows(ctx: Context, job: Repetition) -> list[Value]:
    rows = job.body(xp.asarray(0, dtype=xp.int64), job.states).rows if job.has_rows else []
    return [xp.zeros((0, *row.shape), dtype=row.dtype) for row in rows]


def _unroll(ctx: Context, job: Repetition, obstacle: ModelError | None) -> Results:
    """Trips after a stop that shows only at run time are computed too, and dropped."""
    activity, limit = activity_of(ctx), job.known_limit
    fits = limit is not None and limit <= MAX_UNROLLED_TRIPS and activity.affords(limit * job.nodes)
    if obstacle is not None and not fits and not _stops_by_itself(job):
        raise _cannot_unroll(obstacle)
    history, flags, again = [job.states], [], job.begins
    rows: list[Sequence[Value]] = []
    while len(rows) != limit and not is_known(again, False):
        if obstacle is not None and not fits and (again.constant is None or len(rows) == MAX_UNROLLED_TRIPS):
            raise _cannot_unroll(obstacle)
        activity.spend(job.nodes)
        trip = job.body(ctx.literal(len(rows), xp.int64), [*map(_set_apart, history[-1])] if rows else job.states)
        flags.append(again)
        history.append(trip.states)
        rows.append(trip.rows)
        again = trip.again if is_known(again, True) else again if is_known(trip.again, True) else again & trip.again
    stacks = [Tensors(column).stacked() for column in zip(*rows, strict=True)]
    certain = sum(flag.constant is not None for flag in flags)
    if certain == len(flags):
        return list(history[-1]), stacks
    further = xp.stack(flags[certain:]).sum()
    states = [
        merge(ctx, candidates, lambda values: pick(further, values))
        for candidates in zip(*history[certain:], strict=True)
    ]
    return states, [_first_rows(stack, certain + as_size(further)) for stack in stacks]


def _set_apart(state: Item) -> Item:
    if isinstance(state, Value) and is_float(state.dtype) and state.known is None and state.recipe is None:
        return p.barrier_against(Quirk.FUSED_TRIPS, state)
    return state


def _stops_by_itself(job: Repetition) -> bool:
    """Whether a condition that follows from constants could end the loop."""
    return is_known(job.begins, True) and job.may_stop and (job.limit is None or job.known_limit is not None)


def _cannot_unroll(obstacle: ModelError) -> ModelError:
    if obstacle.code in (ErrorCode.UNSUPPORTED_NODE_DYNAMIC, ErrorCode.UNSUPPORTED_NODE_INPUT):
        obstacle.args = (
            f"{obstacle}. The loop could be unrolled if its trip count were a constant, "
            f"with at most {MAX_UNROLLED_TRIPS} trips and {MAX_REPEATED_NODES} nodes in all",
        )
    return obstacle


def _first_rows(stack: Value, count: Dim) -> Value:
    return p.cut_to(stack, (count, *stack.shape[1:]))
