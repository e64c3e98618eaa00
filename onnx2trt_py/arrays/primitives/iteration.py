"""Loops whose state keeps its shapes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from onnx2trt_py.arrays.primitives.barriers import barrier_against, optimization_barrier
from onnx2trt_py.arrays.primitives.elementwise import binary
from onnx2trt_py.arrays.primitives.generation import arange
from onnx2trt_py.arrays.primitives.indexing import gather
from onnx2trt_py.arrays.primitives.movement import strided
from onnx2trt_py.arrays.primitives.promotion import where
from onnx2trt_py.backend.api import Layer, Tensor, inputs_of
from onnx2trt_py.backend.quirks import Quirk
from onnx2trt_py.emit import hazards
from onnx2trt_py.emit.emitter import Emitter
from onnx2trt_py.emit.layer_index import Step
from onnx2trt_py.emit.loop_body import LoopBody, predates, size_symbols
from onnx2trt_py.overriding import overriding
from onnx2trt_py.symbolic.bounds import symbols
from onnx2trt_py.symbolic.dtypes import INT32, INT64, is_float, is_integer
from onnx2trt_py.symbolic.shapes import Dim

if TYPE_CHECKING:
    from onnx2trt_py.arrays.value import Value

_PROBED = ("FLOAT", "HALF", "BF16", "INT32", "INT64")  # Floats come first, since integers may lie on the host.


def _as_initial_state(x: Value) -> Tensor:
    """The tensor that a recurrence starts from, and may overwrite."""
    emitter = x.emitter
    if x.known is not None or x.is_weight or not Quirk.INITIAL_STATE_ALIAS.affects(emitter.trt):
        return x.tensor()
    # TensorRT merges equal copies, so each depends on a number of its own.
    serial = optimization_barrier(_read_at_run_time(emitter.literal(emitter.network.num_layers + 1, INT32)))
    return where(serial > 0, x, emitter.literal(0, x.dtype)).tensor()


def _read_at_run_time(number: Value) -> Value:
    """The number or the next one, from a kernel that reads an input of the network."""
    emitter = number.emitter
    state = emitter.layers.record.state
    changing = {one.input for one in state.in_place} if state else ()
    inputs = [x for x in inputs_of(emitter.network) if x.dtype.name in _PROBED and x.name not in changing]
    if not inputs or not Quirk.HOISTED_KERNELS.affects(emitter.trt):
        return number
    x = emitter.wrap(min(inputs, key=lambda tensor: _PROBED.index(tensor.dtype.name)))
    first = strided(x, [0] * x.rank, [1] * x.rank, [1] * x.rank, "FILL").reshape(())
    return number + (first > 0).astype(INT32)


class Loop:
    """A TensorRT loop. `state` holds the values that a trip begins with."""

    def __init__(self, emitter: Emitter[Value], initial: Sequence[Value] = ()) -> None:
        self._emitter, self._loop = emitter, emitter.network.add_loop()
        self.first_layer: int = emitter.network.num_layers
        self.has_limit = False
        self.state: list[Value] = []
        self._recurrences: dict[Value, Layer] = {}
        self._has_outer_sizes: Value | None = None
        self.carry(initial)

    def carry(self, initial: Sequence[Value]) -> list[Value]:
        """Adds to the state."""
        tensors = [_as_initial_state(x) for x in initial]
        for x, tensor in zip(initial, tensors, strict=True):
            layer = self._loop.add_recurrence(tensor)
            self.state.append(self._emitter.result(layer, x.dtype, x.shape))
            self._recurrences[self.state[-1]] = layer
        return self.state[len(self.state) - len(initial) :]

    def body(self) -> overriding:
        return overriding(self._emitter, "loop_depth", self._emitter.loop_depth + 1)

    def limit(self, count: Value) -> None:
        self._limit(count, self._emitter.trt.TripLimit.COUNT)

    def limit_while(self, going: Value) -> None:
        self._limit(going, self._emitter.trt.TripLimit.WHILE)

    def _limit(self, value: Value, kind: object) -> None:
        self._loop.add_trip_limit(value.tensor(), kind)
        self.has_limit = True

    def row_of(self, x: Value, axis: int) -> Value:
        """This trip's slice of a tensor that has exactly one for each trip."""
        layer = self._loop.add_iterator(x.tensor(), axis)
        return self._emitter.result(layer, x.dtype, x.shape[:axis] + x.shape[axis + 1 :])

    def hand_on(self, state: Sequence[Value], following: Sequence[Value]) -> None:
        for x, value in zip(state, following, strict=True):
            self._recurrences[x].set_input(1, value.tensor())

    def last(self, state: Sequence[Value] | None = None) -> list[Value]:
        """After the last trip. By default the whole state."""
        kind, wanted = self._emitter.trt.LoopOutput.LAST_VALUE, self.state if state is None else state
        return [boundary_output(self._loop.add_loop_output(x.tensor(), kind), x, x.shape) for x in wanted]

    def read(self, x: Value) -> Value:
        """A copy of a state for the body, which a broadcast would otherwise read while it is overwritten.

        It also keeps the builder from following a tiny state through the loop symbolically, which may never end.
        """
        return barrier_against(Quirk.STATE_IN_PLACE, x)

    def checked_body(self) -> list[Step]:
        """The layers so far that depend on the state."""
        return LoopBody(self._emitter, self.first_layer, (x.tensor() for x in self.state)).checked()

    def close_body(self, counter: Callable[[], Value]) -> None:
        """After the body's last layer. `counter` reads a state that is not negative."""
        self.bring_outer_sizes(self.checked_body(), self.first_layer, counter)

    def bring_outer_sizes(self, body: Sequence[Step], first_layer: int, counter: Callable[[], Value]) -> None:
        """The builder crashes on a dimension that the body uses as a size, unless some tensor brings it along.

        This makes a flag that is always true and is read from such a tensor, for `with_outer_sizes`.
        """
        emitter = self._emitter
        used = size_symbols(emitter, body) - symbols(dim for value in self.state for dim in value.shape)
        outer = sorted((one for one in used if one.kind == "DIMENSION"), key=lambda one: one.serial)
        sizes = [emitter.symbols.size(one.kind, *one.operands) for one in outer]
        total = sum(size for size in sizes if predates(emitter, size, first_layer))
        if total != 0 and Quirk.FOREIGN_SIZE_IN_LOOP.affects(emitter.trt):
            self._has_outer_sizes = gather(arange(emitter, total + 1, INT64), binary("MIN", counter(), 0)) < 1

    def with_outer_sizes(self, result: Value) -> Value:
        """Each result of the body goes through here."""
        return result if self._has_outer_sizes is None else where(self._has_outer_sizes, result, 0)

    def repeat_while(self, going: Value, again: Value) -> None:
        """`going` is a state, and `again` its next value, which is kept on the GPU."""
        self.hand_on([going], [barrier_against(Quirk.HOST_CONDITION, again)])
        self.limit_while(going)

    def stack(self, row: Value, count: Dim) -> Value:
        emitter = self._emitter
        if is_float(row.dtype) and hazards.stacks_cast(emitter.layers, row.tensor()):
            row = optimization_barrier(row)
        layer = self._loop.add_loop_output(self.with_outer_sizes(row).tensor(), emitter.trt.LoopOutput.CONCATENATE, 0)
        layer.set_input(1, emitter.tensor(count))
        dims = [dim if predates(emitter, dim, self.first_layer) else None for dim in row.shape]
        return boundary_output(layer, row, (count, *dims))


def boundary_output(layer: Layer, like: Value, shape: Sequence[Dim | None]) -> Value:
    """The output of a loop or conditional. None stands for a size that only TensorRT can tell."""
    emitter, tensor = like.emitter, layer.get_output(0)
    if Quirk.CHAINED_CONTROL_FLOW.affects(emitter.trt):
        tensor = emitter.network.add_identity(tensor).get_output(0)
    dims = [found if dim is None else dim for dim, found in zip(shape, emitter.wrap(tensor).shape, strict=True)]
    return emitter.wrap(tensor, like.dtype, dims)


def between_trips(state: Value) -> Value:
    """What one trip of an unrolled loop hands to the next."""
    is_computed = is_float(state.dtype) and state.known is None and state.recipe is None
    return barrier_against(Quirk.FUSED_TRIPS, state) if is_computed else state


def fori_loop(count: Dim, step: Callable[..., Sequence[Value]], *initial: Value) -> list[Value]:
    """`state = step(*state)`, `count` times. Of the state, the step may broadcast only counters.

    Unrolled, a dozen gathers that each feed the next one's indices can keep TensorRT compiling for minutes.
    """
    if count == 0:
        return list(initial)
    emitter = initial[0].emitter
    if hazards.merges_with_earlier_loop(emitter.layers, count):
        count = optimization_barrier(emitter.value(count).astype(INT32)).dim()
    loop = Loop(emitter, initial)
    loop.limit(emitter.value(count).astype(INT32))
    with loop.body():
        loop.hand_on(loop.state, step(*_with_counters_copied(loop.state)))
    return loop.last()


def while_loop(step: Callable[..., Sequence[Value]], goes_on: Value, *initial: Value) -> list[Value]:
    """`goes_on, *state = step(*state)` while the bool scalar `goes_on` holds. See `fori_loop`."""
    if goes_on.constant is not None and not goes_on.constant:  # TensorRT does not build such a loop.
        return list(initial)
    loop = Loop(goes_on.emitter, (goes_on, *initial))
    loop.limit_while(loop.state[0])
    with loop.body():
        loop.hand_on(loop.state, step(*_with_counters_copied(loop.state[1:])))
    return loop.last()[1:]


def _with_counters_copied(state: Sequence[Value]) -> list[Value]:
    """Many threads read a counter: one number, or one for each row of another state. Large states stay in place."""
    columns = {(*x.shape[:-1], 1) for x in state if x.shape[-1:] != (1,)}
    return [
        barrier_against(Quirk.STATE_IN_PLACE, x) if x.size == 1 or (is_integer(x.dtype) and x.shape in columns) else x
        for x in state
    ]
