"""Repeats a body in a TensorRT loop, ragged if its sizes vary, or else unrolled. Loop, Scan and RNNs come here."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial

from onnx2trt_py import arrays as xp
from onnx2trt_py.arrays import primitives as p
from onnx2trt_py.arrays.primitives import checks
from onnx2trt_py.arrays.primitives.choice import pick
from onnx2trt_py.arrays.primitives.counts import as_size
from onnx2trt_py.arrays.primitives.iteration import between_trips
from onnx2trt_py.arrays.value import Value
from onnx2trt_py.emit.loop_body import obstacle_to_loop
from onnx2trt_py.errors import ErrorCode, ModelError
from onnx2trt_py.importer.context import Attempt, Context
from onnx2trt_py.importer.walk import Item
from onnx2trt_py.ops.control.containers import ContentsNeeded, Tensors, as_tensor, merge
from onnx2trt_py.ops.control.counters import TripCountFound
from onnx2trt_py.ops.control.loop_spec import MAX_REPEATED_NODES, LoopSpec, Results, Trip, is_known, loop_tracker
from onnx2trt_py.ops.control.native_loop import NativeLoop, discard
from onnx2trt_py.ops.control.pieces import join_pieces
from onnx2trt_py.ops.control.ragged_loop import RaggedLoop, UnboundedPiece
from onnx2trt_py.ops.control.state_padding import PaddingTooSmall
from onnx2trt_py.overriding import overriding
from onnx2trt_py.symbolic.shapes import Dim

MAX_UNROLLED_TRIPS = 1024


def repeat(ctx: Context, spec: LoopSpec) -> Results:
    """The last states, and each row of the body stacked along a new first axis."""
    first_layer, count = ctx.network.num_layers, len(spec.states)
    checked = _with_checks(ctx, spec) if spec.has_checks else spec
    outcome = _as_loop(ctx, checked)
    if isinstance(outcome, UnboundedPiece) and _only_collects(ctx, spec):
        return join_pieces(ctx, spec, outcome.axis, repeat)
    states, rows = outcome if isinstance(outcome, tuple) else _unroll(ctx, checked, outcome)
    checks.resume([*map(as_tensor, states[count:])], first_layer)
    return states[:count], rows


def _with_checks(ctx: Context, spec: LoopSpec) -> LoopSpec:
    """With `runtime_checks=True`, the code of the trips so far is one more state."""
    count = len(spec.states)

    def body(number: Value, states: Sequence[Item]) -> Trip:
        if spec.limit is not None and spec.limit.known is not None:
            ctx.checks.spans.note_positions(number, spec.limit.dim())
        with checks.collecting(ctx, [*map(as_tensor, states[count:])]) as codes:
            trip = spec.body(number, states[:count])
        return trip._replace(states=[*trip.states, *codes])

    return replace(spec, body=body, states=[*spec.states, *checks.initial_codes(ctx)])


def _as_loop(ctx: Context, spec: LoopSpec) -> Results | ModelError | None:
    """Or what keeps it from being a TensorRT loop. None is a single trip."""
    if spec.known_limit == 0 or is_known(spec.begins, False):
        return list(spec.states), _no_rows(ctx, spec)
    if spec.known_limit == 1 and is_known(spec.begins, True):
        return None
    # Inside a ragged loop, the body may read ragged arrays whatever its own sizes do.
    outcome = _attempt(_ragged if ctx.allows_ragged else _rolled, ctx, spec)
    is_about_sizes = isinstance(outcome, ModelError) and outcome.code == ErrorCode.UNSUPPORTED_NODE_DYNAMIC
    if is_about_sizes and not ctx.allows_ragged and not _unrolls_to_plain_sizes(ctx, spec):
        outcome = _attempt(_ragged, ctx, spec)
    return outcome


def _only_collects(ctx: Context, spec: LoopSpec) -> bool:
    """Whether its trips are independent, and can be made again in any order."""
    is_counted = spec.limit is not None and not ctx.loop_depth
    return is_counted and len(spec.states) == 1 and not spec.has_rows and not spec.is_random


def _attempt(way: Callable[[Context, LoopSpec], Results], ctx: Context, spec: LoopSpec) -> Results | ModelError:
    try:
        return way(ctx, spec)
    except ContentsNeeded:  # It belongs to a loop further out.
        raise
    except ModelError as error:
        return error


def _unrolls_to_plain_sizes(ctx: Context, spec: LoopSpec) -> bool:
    """Judged by the first trip, whose layers find no user. Each size that depends on data would stall the stream."""
    if not _fits(ctx, spec) and not _stops_by_itself(spec):
        return False
    index = ctx.layers.index
    checked = first_layer = ctx.network.num_layers

    def check() -> None:
        nonlocal checked
        steps, checked = index.steps_since(checked), ctx.network.num_layers
        if not all(index.is_from_shapes(size) for step in steps for size in step.size_inputs):
            raise obstacle_to_loop("a size depends on a tensor's values")

    try:
        loop_tracker(ctx).spend(spec.nodes)
        with overriding(ctx, "attempt", Attempt(check, lambda _: True)):
            trip = spec.body(ctx.literal(0, xp.int64), spec.states)
    except ModelError:
        return False
    finally:
        discard(ctx, first_layer)
    return _fits(ctx, spec) or trip.again.constant is not None


def _fits(ctx: Context, spec: LoopSpec) -> bool:
    limit = spec.known_limit
    return limit is not None and limit <= MAX_UNROLLED_TRIPS and loop_tracker(ctx).affords(limit * spec.nodes)


def _rolled(ctx: Context, spec: LoopSpec) -> Results:
    read: set[int] = set()  # The sequences that the body does more with than append.
    while True:
        loop = NativeLoop(ctx, spec, read)
        try:
            outcome = loop.run()
            return _collect_rows(ctx, spec, outcome) if isinstance(outcome, Value) else outcome
        except ModelError as error:
            loop.abandon()
            if not isinstance(error, ContentsNeeded) or error.prefix not in loop.prefixes:
                raise
            read = read | {loop.prefixes[error.prefix]}
            loop_tracker(ctx).spend(spec.nodes)


def _ragged(ctx: Context, spec: LoopSpec) -> Results:
    loop = RaggedLoop(ctx, spec)
    while True:
        loop_tracker(ctx).spend(spec.nodes)
        try:
            return loop.unpacked(_rolled(ctx, loop.packed()))
        except PaddingTooSmall:
            continue
        except TripCountFound as found:
            return found.with_counter(_ragged(ctx, found.spec))


def _collect_rows(ctx: Context, spec: LoopSpec, trips: Value) -> Results:
    """A second loop, for as many trips as the first has counted."""
    if spec.is_random:
        raise obstacle_to_loop("a loop that stops on a condition draws random numbers and collects rows")

    def body(number: Value, states: Sequence[Item]) -> Trip:
        return spec.body(number, states)._replace(again=ctx.value(True))

    loop_tracker(ctx).spend(spec.nodes)
    return _rolled(ctx, replace(spec, body=body, limit=trips, begins=ctx.value(True), may_stop=False))


def _no_rows(ctx: Context, spec: LoopSpec) -> list[Value]:
    with ctx.in_branch(lambda: ctx.value(False)):
        rows = spec.body(xp.asarray(0, dtype=xp.int64), spec.states).rows if spec.has_rows else []
    return [xp.zeros((0, *row.shape), dtype=row.dtype) for row in rows]


def _unroll(ctx: Context, spec: LoopSpec, obstacle: ModelError | None) -> Results:
    """Trips after a stop that shows only at run time are computed too, and dropped."""
    tracker, limit, fits = loop_tracker(ctx), spec.known_limit, _fits(ctx, spec)
    if obstacle is not None and not fits and not _stops_by_itself(spec):
        raise _cannot_unroll(obstacle)
    history, flags, again = [spec.states], [], spec.begins
    rows: list[Sequence[Value]] = []
    while len(rows) != limit and not is_known(again, False):
        if obstacle is not None and not fits and (again.constant is None or len(rows) == MAX_UNROLLED_TRIPS):
            raise _cannot_unroll(obstacle)
        tracker.spend(spec.nodes)
        given = [*map(_set_apart, history[-1])] if rows else spec.states
        with ctx.in_branch(partial(xp.asarray, again)) if again.constant is None else nullcontext():
            trip = spec.body(ctx.literal(len(rows), xp.int64), given)
        flags.append(again)
        history.append(trip.states)
        rows.append([*map(as_tensor, trip.rows)])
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
    return between_trips(state) if isinstance(state, Value) else state


def _stops_by_itself(spec: LoopSpec) -> bool:
    """Whether a condition that follows from constants could end the loop."""
    return is_known(spec.begins, True) and spec.may_stop and (spec.limit is None or spec.known_limit is not None)


def _cannot_unroll(obstacle: ModelError) -> ModelError:
    if obstacle.code in (ErrorCode.UNSUPPORTED_NODE_DYNAMIC, ErrorCode.UNSUPPORTED_NODE_INPUT):
        obstacle.args = (
            f"{obstacle}. The loop could be unrolled if its trip count were a constant, "
            f"with at most {MAX_UNROLLED_TRIPS} trips and {MAX_REPEATED_NODES} nodes in all",
        )
    return obstacle


def _first_rows(stack: Value, count: Dim) -> Value:
    return p.cut_to(stack, (count, *stack.shape[1:]))
