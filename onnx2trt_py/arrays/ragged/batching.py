"""Emits the layers of a loop's body again with a leading axis of trips, so that all trips run at once."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

from onnx2trt_py.arrays import primitives as p
from onnx2trt_py.arrays.control_flow import while_loop
from onnx2trt_py.arrays.tracing import current
from onnx2trt_py.arrays.value import Value
from onnx2trt_py.backend.api import Tensor
from onnx2trt_py.emit.layer_index import Step
from onnx2trt_py.symbolic.dtypes import INT32
from onnx2trt_py.symbolic.shapes import MAX_RANK, Dim

SMALL_TRIP = 2**13
"""In elements. A trip whose tensors are larger keeps the GPU busy by itself, and would take memory for every trip."""

_WITH_RULES = frozenset([
    "ACTIVATION", "CAST", "CONCATENATION", "CUMULATIVE", "ELEMENTWISE", "GATHER", "IDENTITY", "LOOP_OUTPUT",
    "RECURRENCE", "REDUCE", "SELECT", "SHUFFLE", "SLICE", "TRIP_LIMIT", "UNARY",
])  # fmt: skip


def steps_of_a_trip(steps: Sequence[Step], number: Tensor) -> list[Step]:
    """Those that follow from the trip's number, or belong to an inner loop."""
    inside, found = {number}, []
    for step in steps:
        if step.kind in ("RECURRENCE", "TRIP_LIMIT") or not inside.isdisjoint(step.inputs):
            inside.update(step.outputs)
            found.append(step)
    return found


def can_batch(steps: Sequence[Step]) -> bool:
    shapes = [tensor.shape[:] for step in steps for tensor in step.outputs]
    is_small = all(-1 not in shape and math.prod(shape) <= SMALL_TRIP and len(shape) < MAX_RANK - 1 for shape in shapes)
    is_plain = is_small and all(step.kind in _WITH_RULES and _has_rule(step) for step in steps)
    return is_plain and not _nests_loops(steps)


def _nests_loops(steps: Sequence[Step]) -> bool:
    loops = [step.layer.loop for step in steps if step.kind in ("RECURRENCE", "TRIP_LIMIT", "LOOP_OUTPUT")]
    return len(list(itertools.groupby(loops))) > len(set(loops))


def _has_rule(step: Step) -> bool:
    layer = current().layers.typed(step)
    match step.kind:
        case "CUMULATIVE":  # Only an optimization barrier.
            shape, axis = step.inputs[0].shape[:], step.inputs[1]
            return shape[-1] == 1 and axis is current().literal(len(shape) - 1, INT32).tensor() and not layer.exclusive
        case "GATHER":
            return bool(layer.mode.name == "DEFAULT" and not layer.num_elementwise_dims)
        case "SLICE":
            return not step.size_inputs and layer.mode.name == "STRICT_BOUNDS"
        case "TRIP_LIMIT":
            return bool(layer.kind.name == "WHILE")
    return not step.size_inputs


class Batch:
    """`values` has a leading axis of trips for each tensor of the body that is known so far."""

    def __init__(self, trips: Dim, values: dict[Tensor, Value]) -> None:
        self._trips, self._values = trips, values

    def __getitem__(self, tensor: Tensor) -> Value:
        x = self._operand(tensor)
        return x if tensor in self._values else p.expand(x, (self._trips, *x.shape))

    def _operand(self, tensor: Tensor) -> Value:
        return self._values[tensor] if tensor in self._values else current().wrap(tensor)

    def emit(self, steps: Sequence[Step]) -> None:
        waiting: set[Tensor] = set()  # For the states of an inner loop.
        for at, step in enumerate(steps):
            if step.kind == "TRIP_LIMIT" or step.outputs[0] in self._values:
                continue
            if step.kind == "LOOP_OUTPUT":
                self._values |= self._inner_loop(step, steps, at)
            elif step.kind == "RECURRENCE" or not waiting.isdisjoint(step.inputs):
                waiting.update(step.outputs)
            else:
                self._values[step.outputs[0]] = self._layer(step)

    def _inner_loop(self, output: Step, steps: Sequence[Step], at: int) -> dict[Tensor, Value]:
        """It runs for as long as it would on any trip, and the others keep their states."""
        own = [step for step in steps if getattr(step.layer, "loop", None) is output.layer.loop]
        states = [step for step in own if step.kind == "RECURRENCE"]
        carried = [step.outputs[0] for step in states]
        (flag,) = (carried.index(step.inputs[0]) for step in own if step.kind == "TRIP_LIMIT")

        def trip(before: list[Value]) -> list[Value]:
            inner = Batch(self._trips, self._values | dict(zip(carried, before, strict=True)))
            inner.emit(steps[steps.index(states[0]) : at])
            return [
                p.where(before[flag].reshape((self._trips, *[1] * (old.rank - 1))), inner[step.inputs[1]], old)
                for step, old in zip(states, before, strict=True)
            ]

        last = while_loop(lambda state: state[flag].any(), trip, [self[step.inputs[0]] for step in states])
        return {step.outputs[0]: last[carried.index(step.inputs[0])] for step in own if step.kind == "LOOP_OUTPUT"}

    def _layer(self, step: Step) -> Value:
        layer = current().layers.typed(step)
        operands, result = [*map(self._operand, step.data_inputs)], current().wrap(step.outputs[0])
        x, shape = operands[0], (self._trips, *result.shape)
        match step.kind:
            case "ELEMENTWISE":
                return p.binary(layer.op.name, *operands)
            case "SELECT":
                return p.where(*operands)
            case "UNARY":
                return p.unary(layer.op.name, x)
            case "ACTIVATION":
                return p.activation(layer.type.name, x, layer.alpha, layer.beta)
            case "SHUFFLE":
                order = [axis + 1 for axis in tuple(layer.first_transpose)[: x.rank - 1]]
                return p.transpose(x, [0, *order]).reshape(shape)
            case "SLICE":
                return p.strided(x, (0, *layer.start), shape, (1, *layer.stride))
            case "CONCATENATION":
                return p.concat([self[tensor] for tensor in step.inputs], layer.axis + 1)
            case "REDUCE":
                axes = [axis + 1 for axis in range(x.rank - 1) if layer.axes >> axis & 1]
                return p.reduce(layer.op.name, x, axes, keepdims=layer.keep_dims)
            case "GATHER":
                return self._gather(*step.inputs, axis=layer.axis)
        return x.astype(result.dtype)

    def _gather(self, source: Tensor, positions: Tensor, *, axis: int) -> Value:
        x, indices = self._operand(source), self._operand(positions)
        if positions not in self._values:
            return p.gather(x, indices, axis + 1)
        # A trip whose inner loop has ended goes on computing, from states that may point anywhere.
        length = x.shape[axis + (source in self._values)]
        indices = p.clip(p.from_front(indices, length), 0, length - 1)
        if source in self._values:  # The trips' tensors lie one after another along the axis.
            _, *dims = x.shape
            x = p.move_axis(x, 0, axis).reshape((*dims[:axis], self._trips * length, *dims[axis + 1 :]))
            starts = p.arange(current(), self._trips, INT32).reshape((self._trips, *[1] * (indices.rank - 1)))
            indices += starts * length
        return p.move_axis(p.gather(x, indices, axis), axis, 0)
