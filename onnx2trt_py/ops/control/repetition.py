"""Repeats a body, in a TensorRT loop where one can hold it and otherwise unrolled. Loop, Scan and RNNs come here."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from onnx2trt_py.compat import Layer
from onnx2trt_py.errors import ErrorCode, ModelError, unsupported
from onnx2trt_py.importer import primitives as p
from onnx2trt_py.importer import shape
from onnx2trt_py.importer.context import Context
from onnx2trt_py.importer.dtypes import INT64
from onnx2trt_py.importer.shape import Dim, Size
from onnx2trt_py.importer.value import Value
from onnx2trt_py.importer.walk import Item
from onnx2trt_py.ops.control.choice import pick
from onnx2trt_py.ops.control.containers import ContentsNeeded, Cut, Earlier, Maybe, Tensors, merge
from onnx2trt_py.ops.control.lineage import as_size, lineage_of, wrap_boundary

MAX_UNROLLED_TRIPS = 1024
MAX_REPEATED_NODES = 200_000  # In one model, so that nested loops do not multiply without end.
_FEW_TRIPS = 32  # Up to here, unrolling is better than leaving it to the engine to check that a state keeps its shape.
_MAX_SPARE_ROWS = 4096  # A loop that may stop early gets room for all its trips, up to here.


class Trip(NamedTuple):
    """What one pass through a body gives."""

    again: Value
    states: Sequence[Item]
    rows: Sequence[Value]


Body: TypeAlias = Callable[[Value, Sequence[Item]], Trip]
Results: TypeAlias = tuple[list[Item], list[Value]]


@dataclass(frozen=True)
class Repetition:
    body: Body  # From the trip's number and the states.
    states: Sequence[Item]
    limit: Value | None  # The most trips, as an INT64 scalar.
    begins: Value  # Whether the first trip is made.
    nodes: int = 1  # In the body.
    is_random: bool = False
    may_stop: bool = False  # Whether the body computes a condition.
    has_rows: bool = True

    @property
    def known_limit(self) -> int | None:
        return None if self.limit is None or self.limit.constant is None else max(int(self.limit.constant), 0)


def counted(ctx: Context, body: Body, states: Sequence[Item], trips: Dim, nodes: int = 1) -> Repetition:
    return Repetition(body, states, ctx.value(trips), ctx.value(True), nodes)


@dataclass
class Activity:
    """The loops of one import."""

    open_loops: list[NativeLoop] = field(default_factory=list)
    repeated_nodes: int = 0

    def affords(self, nodes: int) -> bool:
        return self.repeated_nodes + nodes <= MAX_REPEATED_NODES

    def spend(self, nodes: int) -> None:
        if not self.affords(nodes):
            raise unsupported(f"the model's loops expand to more than {MAX_REPEATED_NODES} nodes")
        self.repeated_nodes += nodes


_ACTIVITIES: weakref.WeakKeyDictionary[Context, Activity] = weakref.WeakKeyDictionary()


def activity_of(ctx: Context) -> Activity:
    return _ACTIVITIES.setdefault(ctx, Activity())


def is_in_loop(ctx: Context) -> bool:
    return bool(activity_of(ctx).open_loops)


def repeat(ctx: Context, job: Repetition) -> Results:
    """The last states, and each row of the body stacked along a new first axis."""
    if job.known_limit == 0 or _is(job.begins, False):
        return list(job.states), _no_rows(ctx, job)
    if job.known_limit == 1 and _is(job.begins, True):
        return _unroll(ctx, job, None)
    read: set[int] = set()  # The sequences that the body does more with than append.
    while True:
        loop = NativeLoop(ctx, job, read)
        try:
            return loop.run()
        except ModelError as error:
            loop.abandon()
            if isinstance(error, ContentsNeeded):
                if error.earlier not in loop.earlier:  # It belongs to a loop further out.
                    raise
                read = read | {loop.earlier[error.earlier]}
                activity_of(ctx).spend(job.nodes)
                continue
            return _unroll(ctx, job, error)


def _is(flag: Value, expected: bool) -> bool:
    return flag.constant is not None and bool(flag.constant) == expected


def _no_rows(ctx: Context, job: Repetition) -> list[Value]:
    rows = job.body(ctx.literal(0, INT64), job.states).rows if job.has_rows else []
    return [p.full(ctx, (0, *row.shape), 0, row.dtype) for row in rows]


def _unroll(ctx: Context, job: Repetition, obstacle: ModelError | None) -> Results:
    """Trips after a stop that shows only at run time are computed too, and dropped."""
    activity, limit = activity_of(ctx), job.known_limit
    fits = limit is not None and limit <= MAX_UNROLLED_TRIPS and activity.affords(limit * job.nodes)
    if obstacle is not None and not fits and not _stops_by_itself(job):
        raise _cannot_unroll(obstacle)
    history, rows, flags, again = [job.states], [], [], job.begins
    while len(rows) != limit and not _is(again, False):
        if obstacle is not None and not fits and (again.constant is None or len(rows) == MAX_UNROLLED_TRIPS):
            raise _cannot_unroll(obstacle)
        activity.spend(job.nodes)
        trip = job.body(ctx.literal(len(rows), INT64), history[-1])
        flags.append(again)
        history.append(trip.states)
        rows.append(trip.rows)
        again = trip.again if _is(again, True) else again if _is(trip.again, True) else again & trip.again
    stacks = [Tensors(column).stacked() for column in zip(*rows, strict=True)]
    certain = sum(flag.constant is not None for flag in flags)
    if certain == len(flags):
        return list(history[-1]), stacks
    further = p.reduce("SUM", p.stack(flags[certain:], 0).astype(INT64))
    states = [
        merge(ctx, candidates, lambda values: pick(further, values))
        for candidates in zip(*history[certain:], strict=True)
    ]
    return states, [_first_rows(stack, certain + as_size(further)) for stack in stacks]


def _stops_by_itself(job: Repetition) -> bool:
    """Whether a condition that follows from constants could end the loop."""
    return _is(job.begins, True) and job.may_stop and (job.limit is None or job.known_limit is not None)


def _cannot_unroll(obstacle: ModelError) -> ModelError:
    if obstacle.code in (ErrorCode.UNSUPPORTED_NODE_DYNAMIC, ErrorCode.UNSUPPORTED_NODE_INPUT):
        obstacle.args = (
            f"{obstacle}. The loop could be unrolled if its trip count were a constant, "
            f"with at most {MAX_UNROLLED_TRIPS} trips and {MAX_REPEATED_NODES} nodes in all",
        )
    return obstacle


def _first_rows(stack: Value, count: Dim) -> Value:
    return p.strided(stack, [0] * stack.rank, (count, *stack.shape[1:]), [1] * stack.rank)


def _obstacle(what: str) -> ModelError:
    return unsupported(f"{what}, which a TensorRT loop does not allow", ErrorCode.UNSUPPORTED_NODE_DYNAMIC)


class _Carried(NamedTuple):
    layer: Layer
    value: Value


class NativeLoop:
    """One attempt at a TensorRT loop. Layers cannot be removed, so one that fails is left without users."""

    def __init__(self, ctx: Context, job: Repetition, read: set[int]) -> None:
        self._ctx, self._job, self._read = ctx, job, read
        self._lineage = lineage_of(ctx)
        self._first_layer = ctx.network.num_layers
        self._loop = ctx.network.add_loop()
        self._carried: list[_Carried] = []
        self._has_limit = False
        self.earlier: dict[Earlier, int] = {}
        self._counter = self._carry(ctx.literal(0, INT64))
        self.trip_number = ctx.symbols.size("ELEMENT", self._counter.value.tensor(), 0)

    def most_trips(self) -> Dim | None:
        job = self._job
        if job.limit is None:
            return None
        return as_size(job.limit if _is(job.begins, True) else p.where(job.begins, job.limit, 0))

    def run(self) -> Results:
        ctx, job = self._ctx, self._job
        number = ctx.folded(np.array(self.trip_number, dtype=object), INT64)
        number.adopt(self._counter.value.tensor(), INT64)
        bundles = [self._enter(index, state) for index, state in enumerate(job.states)]
        open_loops = activity_of(ctx).open_loops
        open_loops.append(self)
        try:
            trip = job.body(number, [bundle.inside for bundle in bundles])
            appended = [self._close(bundle, state) for bundle, state in zip(bundles, trip.states, strict=True)]
        finally:
            open_loops.pop()
        following = self._counter.value + 1
        self._counter.layer.set_input(1, following.tensor())
        self._check_sizes()

        rows = [*trip.rows, *(stack for stack in appended if stack is not None)]
        if _is(trip.again, True) and job.limit is not None:
            stacks = self._run_counted(rows)
        elif rows and not self._has_room():
            return self._run_twice(trip.again, following)
        else:
            stacks = self._run_conditional(trip.again, following, rows)
        extra = iter(stacks[len(trip.rows) :])
        states = [
            self._leave(bundle, None if stack is None else next(extra))
            for bundle, stack in zip(bundles, appended, strict=True)
        ]
        return states, stacks[: len(trip.rows)]

    def abandon(self) -> None:
        ctx = self._ctx
        for carried in self._carried:
            carried.layer.set_input(1, carried.value.tensor())
        if not self._has_limit:
            self._limit(ctx.literal(0, INT64), "COUNT")
        for step in self._lineage.steps_since(self._first_layer):
            if step.kind == "ASSERTION":  # It would keep the body alive.
                step.layer.set_input(0, ctx.literal(True, np.dtype(bool)).tensor())

    def _run_counted(self, rows: list[Value]) -> list[Value]:
        count = self.most_trips()
        assert count is not None
        self._limit(self._ctx.value(count), "COUNT")
        return [self._collect(row, count) for row in rows]

    def _has_room(self) -> bool:
        limit = self._job.limit
        if limit is None or limit.known is None:  # An input may well be the largest INT64.
            return False
        return limit.constant is None or int(limit.constant) <= _MAX_SPARE_ROWS

    def _run_conditional(self, again: Value, following: Value, rows: list[Value]) -> list[Value]:
        begins, limit = self._job.begins, self._job.limit
        if limit is not None:
            begins, again = begins & (limit > 0), again & (following < limit)
        going = self._carry(begins)
        going.layer.set_input(1, again.tensor())
        self._limit(going.value, "WHILE")
        if not rows:
            return []
        assert limit is not None
        made = as_size(self._last(self._counter))
        return [_first_rows(self._collect(row, shape.maximum(limit.dim(), 1)), made) for row in rows]

    def _run_twice(self, again: Value, following: Value) -> Results:
        """TensorRT needs the number of rows before the first trip, so one loop counts and a second collects."""
        ctx, job = self._ctx, self._job
        if job.is_random:
            raise _obstacle("a loop draws random numbers and gives an unbounded number of rows")
        self._run_conditional(again, following, [])

        def body(number: Value, states: Sequence[Item]) -> Trip:
            return job.body(number, states)._replace(again=ctx.value(True))

        activity_of(ctx).spend(job.nodes)
        return repeat(ctx, replace(job, body=body, limit=self._last(self._counter), begins=ctx.value(True)))

    def _limit(self, value: Value, kind: str) -> None:
        self._loop.add_trip_limit(value.tensor(), getattr(self._ctx.trt.TripLimit, kind))
        self._has_limit = True

    def _carry(self, initial: Value) -> _Carried:
        layer = self._loop.add_recurrence(initial.tensor())
        self._carried.append(carried := _Carried(layer, self._ctx.result(layer, initial.dtype, initial.shape)))
        return carried

    def _last(self, carried: _Carried) -> Value:
        layer = self._loop.add_loop_output(carried.value.tensor(), self._ctx.trt.LoopOutput.LAST_VALUE)
        return wrap_boundary(self._ctx, layer, carried.value, carried.value.shape)

    def _collect(self, row: Value, length: Dim) -> Value:
        layer = self._loop.add_loop_output(row.tensor(), self._ctx.trt.LoopOutput.CONCATENATE, 0)
        layer.set_input(1, self._ctx.tensor(length))
        dims = [dim if self._lineage.predates(dim, self._first_layer) else None for dim in row.shape]
        return wrap_boundary(self._ctx, layer, row, (length, *dims))

    def _enter(self, index: int, state: Item) -> _Bundle:
        if isinstance(state, Tensors) and index not in self._read:
            earlier = Earlier()
            self.earlier[earlier] = index
            return _Bundle(state, Tensors([earlier]), [], earlier)
        carried = [self._carry(value) for value in _flatten(state)]
        return _Bundle(state, _rebuild(state, [one.value for one in carried]), carried, None)

    def _close(self, bundle: _Bundle, state: Item) -> Value | None:
        """Hands the state to the next trip. For a sequence that is only appended to, gives this trip's tensors."""
        if bundle.earlier is not None:
            if not isinstance(state, Tensors) or not state.parts or state.parts[0] is not bundle.earlier:
                raise ContentsNeeded(bundle.earlier)
            return Tensors(state.parts[1:]).stacked() if state.parts[1:] else None
        values = _flatten(state)
        if _layout(state) != _layout(bundle.before) or len(values) != len(bundle.carried):
            raise _obstacle(f"a state, {bundle.before!r}, is read and changes its length or kind from trip to trip")
        for carried, value in zip(bundle.carried, values, strict=True):
            if not self._keeps_shape(carried.value, value):
                raise _obstacle(f"a state changes from {carried.value!r} to {value!r} in a trip")
            carried.layer.set_input(1, value.tensor())
        return None

    def _leave(self, bundle: _Bundle, appended: Value | None) -> Item:
        if bundle.earlier is None:
            return _rebuild(bundle.before, [self._last(carried) for carried in bundle.carried])
        if appended is None:
            return bundle.before
        assert isinstance(bundle.before, Tensors)
        trips, each, *dims = appended.shape
        return Tensors([*bundle.before.parts, Cut(appended.reshape((trips * each, *dims)))])

    def _keeps_shape(self, before: Value, after: Value) -> bool:
        """The types that a body declares are only claims. Sizes that may be equal are checked by the engine."""
        if (before.dtype, before.rank) != (after.dtype, after.rank):
            return False
        limit = self._job.known_limit
        trusting = limit is None or limit > _FEW_TRIPS
        return all(
            a == b or (trusting and not shape.is_nonnegative(a - b) and not shape.is_nonnegative(b - a))
            for a, b in zip(before.shape, after.shape, strict=True)
        )

    def _check_sizes(self) -> None:
        """TensorRT's builder fails or crashes on a size in a loop that does not follow from shapes."""
        inside: set[Any] = {carried.value.tensor() for carried in self._carried}
        changing = set(inside)  # Leaves out the shapes of what is inside, which stay the same.
        for step in self._lineage.steps_since(self._first_layer):
            inputs = step.inputs
            if inside.isdisjoint(inputs):
                continue
            sizes = inputs if step.kind == "ASSERTION" else step.size_inputs
            if not changing.isdisjoint(sizes):
                raise _obstacle(f"a size in layer '{step.layer.name}' changes from trip to trip")
            if not all(map(self._lineage.is_from_shapes, sizes)):
                raise _obstacle(f"a size in layer '{step.layer.name}' depends on a tensor's values")
            inside.update(step.outputs)
            if step.kind != "SHAPE" and not changing.isdisjoint(inputs):
                changing.update(step.outputs)


class _Bundle(NamedTuple):
    """The recurrences of one state."""

    before: Item
    inside: Item
    carried: list[_Carried]
    earlier: Earlier | None


def _layout(item: Item | None) -> object:
    if isinstance(item, Maybe):
        return Maybe, _layout(item.content)
    return (Tensors, isinstance(item.length, Size)) if isinstance(item, Tensors) else type(item)


def _flatten(item: Item | None) -> list[Value]:
    if isinstance(item, Maybe):
        return [item.present, *_flatten(item.content)]
    if isinstance(item, Tensors):
        return [item.stacked()] if isinstance(item.length, Size) else item.separate()
    return [item] if isinstance(item, Value) else []


def _rebuild(like: Item, values: list[Value]) -> Item:
    if isinstance(like, Maybe):
        return Maybe(None if like.content is None else _rebuild(like.content, values[1:]), values[0])
    if isinstance(like, Tensors):
        return Tensors([Cut(values[0])] if isinstance(like.length, Size) else values)
    return values[0]
