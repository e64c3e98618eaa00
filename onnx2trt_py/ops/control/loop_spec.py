"""What Loop, Scan and the recurrent layers ask for, and what is in progress while their bodies are imported."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, TypeAlias

from onnx2trt_py import arrays as xp
from onnx2trt_py.arrays.primitives.counts import as_size
from onnx2trt_py.arrays.primitives.iteration import Loop
from onnx2trt_py.arrays.ragged.array import AnyArray
from onnx2trt_py.arrays.value import Value
from onnx2trt_py.errors import unsupported
from onnx2trt_py.importer.context import Context, context_of
from onnx2trt_py.importer.walk import Item
from onnx2trt_py.symbolic.shapes import Dim, Size

MAX_REPEATED_NODES = 200_000  # In one model, so that nested loops do not multiply without end.


class Trip(NamedTuple):
    """What one pass through a body gives."""

    again: Value
    states: Sequence[Item]
    rows: Sequence[AnyArray]


Body: TypeAlias = Callable[[Value, Sequence[Item]], Trip]
Results: TypeAlias = tuple[list[Item], Sequence[AnyArray]]


@dataclass(frozen=True)
class LoopSpec:
    body: Body  # From the trip's number and the states.
    states: Sequence[Item]
    limit: Value | None  # The most trips, as an INT64 scalar.
    begins: Value  # Whether the first trip is made.
    nodes: int = 1  # In the body.
    length: Dim | None = None  # The limit, where it is a tensor's length. The rows then keep that very size.
    is_random: bool = False
    may_stop: bool = False  # Whether the body computes a condition.
    has_rows: bool = True
    has_checks: bool = True  # Whether the body is the model's own nodes, whose run-time checks must come out of it.
    copies_states: bool = True  # See `Loop.read`.
    may_batch: bool = False  # Whether trips that hand nothing on may run all at once.
    appends: Mapping[int, int] = field(default_factory=dict)  # The axis of each state that is only concatenated to.

    @property
    def known_limit(self) -> int | None:
        return None if self.limit is None or self.limit.constant is None else max(int(self.limit.constant), 0)

    @cached_property
    def most_trips(self) -> Dim | None:
        if self.limit is None or self.length is not None:
            return self.length
        return as_size(self.limit if is_known(self.begins, True) else xp.where(self.begins, self.limit, 0))


def counted(ctx: Context, body: Body, states: Sequence[Item], trips: Dim, nodes: int = 1) -> LoopSpec:
    return LoopSpec(body, states, ctx.value(trips), ctx.value(True), nodes, trips)


class OpenLoop(NamedTuple):
    spec: LoopSpec
    trip_number: Size
    loop: Loop


@dataclass
class LoopTracker:
    """The loops of one import."""

    open_loops: list[OpenLoop] = field(default_factory=list)
    repeated_nodes: int = 0

    def affords(self, nodes: int) -> bool:
        return self.repeated_nodes + nodes <= MAX_REPEATED_NODES

    def spend(self, nodes: int) -> None:
        if not self.affords(nodes):
            raise unsupported(f"the model's loops expand to more than {MAX_REPEATED_NODES} nodes")
        self.repeated_nodes += nodes


_TRACKERS: weakref.WeakKeyDictionary[Context, LoopTracker] = weakref.WeakKeyDictionary()


def loop_tracker(ctx: Context) -> LoopTracker:
    return _TRACKERS.setdefault(ctx, LoopTracker())


def row_of(x: Value, number: Value, axis: int = 0) -> Value:
    """For a body: this trip's slice of a tensor that has exactly one for each trip."""
    if number.constant is not None:
        return xp.take(x, number, axis=axis)
    return loop_tracker(context_of(x)).open_loops[-1].loop.row_of(x, axis)


def is_known(flag: Value, expected: bool) -> bool:
    return flag.constant is not None and bool(flag.constant) == expected
