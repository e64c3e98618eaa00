"""RNN, GRU and LSTM. Both directions share one loop, and the inputs of all steps are projected before it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

from onnx2trt_py import arrays as xp
from onnx2trt_py.arrays import primitives as p
from onnx2trt_py.arrays.primitives import guards
from onnx2trt_py.arrays.value import Value
from onnx2trt_py.errors import ErrorCode, invalid, unsupported
from onnx2trt_py.importer.context import Context, context_of
from onnx2trt_py.importer.registry import converter
from onnx2trt_py.importer.walk import Item
from onnx2trt_py.ops.control.containers import as_tensor
from onnx2trt_py.ops.control.loop_spec import Trip, counted, row_of
from onnx2trt_py.ops.control.repetition import repeat
from onnx2trt_py.symbolic.shapes import Dim, Shape, shapes_conflict

Activation: TypeAlias = tuple[str, tuple[float, ...]]
Cell: TypeAlias = Callable[..., Sequence[Value]]  # From a step's projected input and the states to the new states.

# By ONNX's name: TensorRT's, and the defaults of alpha and beta for those that take them.
_ACTIVATIONS: dict[str, Activation] = {
    "relu": ("RELU", ()),
    "tanh": ("TANH", ()),
    "sigmoid": ("SIGMOID", ()),
    "affine": ("AFFINE", (1.0, 0.0)),
    "leakyrelu": ("LEAKY_RELU", (0.01,)),
    "thresholdedrelu": ("THRESHOLDED_RELU", (1.0,)),
    "scaledtanh": ("SCALED_TANH", (1.0, 1.0)),
    "hardsigmoid": ("HARD_SIGMOID", (0.2, 0.5)),
    "elu": ("ELU", (1.0,)),
    "softsign": ("SOFTSIGN", ()),
    "softplus": ("SOFTPLUS", ()),
}
_NARROW_STATE = 32
_BACKWARDS = {"forward": (False,), "reverse": (True,), "bidirectional": (False, True)}


def _activate(activation: Activation, x: Value) -> Value:
    kind, parameters = activation
    if kind == "AFFINE":
        return x * parameters[0] + parameters[1]
    return context_of(x).op.Softplus(x) if kind == "SOFTPLUS" else p.activation(kind, x, *parameters)


def _parse_activations(names: Sequence[str], alphas: Sequence[float], betas: Sequence[float]) -> list[Activation]:
    """Only a function that takes an alpha or a beta uses one up."""
    supplies, parsed = (iter(alphas), iter(betas)), []
    for name in names:
        if name.lower() not in _ACTIVATIONS:
            raise unsupported(f"there is no activation {name!r}", ErrorCode.UNSUPPORTED_NODE_ATTR)
        kind, defaults = _ACTIVATIONS[name.lower()]
        parsed.append((kind, tuple(map(next, supplies, defaults))))
    return parsed


def _require_shape(name: str, value: Value, expected: Shape) -> None:
    if shapes_conflict(value.shape, expected):
        raise invalid(f"{name} must have the shape {list(expected)}, and is {value!r}")


class _Layer:
    """What the three operators share. States are [directions, batch, hidden]."""

    def __init__(
        self,
        x: Value,
        w: Value,
        r: Value,
        gates: int,
        default_activations: list[str],
        *,
        direction: str = "forward",
        layout: int = 0,
        hidden_size: int | None = None,
        clip: float | None = None,
        activations: Sequence[str] | None = None,
        activation_alpha: Sequence[float] = (),
        activation_beta: Sequence[float] = (),
    ) -> None:
        if direction not in _BACKWARDS or layout not in (0, 1):
            raise invalid(f"there is no direction {direction!r} with layout {layout}")
        if x.rank != 3 or r.rank != 3:
            raise invalid(f"X and R must have rank 3, and are {x!r} and {r!r}")
        self.ctx, self.layout, self.clip = context_of(x), layout, clip
        self.backwards = _BACKWARDS[direction]
        self.directions = len(self.backwards)
        self.x = x.transpose((1, 0, 2)) if layout else x
        self.hidden = r.shape[2] if hidden_size is None else hidden_size
        self.width = gates * self.hidden
        _require_shape("W", w, (self.directions, self.width, x.shape[2]))
        _require_shape("R", r, (self.directions, self.width, self.hidden))
        self.w, self.r = w, r.reshape((self.directions, self.width, self.hidden))
        self._each = len(default_activations)
        names = activations or default_activations * self.directions
        if len(names) not in (self._each * self.directions, self._each * 2):
            raise invalid(f"{len(names)} activations are given, and each direction takes {self._each}")
        self._activations = _parse_activations(names, activation_alpha, activation_beta)

    def per_gate(self, name: str, value: Value, count: int) -> Value:
        """A bias or the peepholes, ready to broadcast over the batch."""
        _require_shape(name, value, (self.directions, count * self.hidden))
        return value.reshape((self.directions, 1, count * self.hidden))

    def gates(self, x: Value, first: int, count: int = 1, axis: int = 2) -> Value:
        return p.cut_along(x, axis, first * self.hidden, count * self.hidden)

    def activate(self, index: int, x: Value, *, clips: bool = True) -> Value:
        if clips and self.clip is not None:
            x = p.clip(x, -self.clip, self.clip)
        functions = self._activations[index :: self._each][: self.directions]
        if len(set(functions)) == 1:
            return _activate(functions[0], x)
        return xp.concat([_activate(function, x[side : side + 1]) for side, function in enumerate(functions)])

    def run(self, cell: Cell, x: Value, lengths: Value | None, initial: Sequence[Value | None]) -> list[Value | None]:
        """Y, and the last states. `x` is `self.x`, or its stand-in."""
        ctx, (steps, batch, size) = self.ctx, x.shape
        projected = x.reshape((1, steps * batch, size)) @ self.w.mT
        projected = self._in_trip_order(projected.reshape((self.directions, steps, batch, self.width)))
        active = outside = None
        if lengths is not None:
            _require_shape("sequence_lens", lengths, (batch,))
            lengths, outside = guards.guard_lengths(lengths, steps)
            active = self._active(lengths, steps, batch)
        wants_rows = ctx.node.wants(0)

        def trip(number: Value, states: Sequence[Item]) -> Trip:
            old = [as_tensor(state) for state in states]
            new = cell(row_of(projected, number, 1), *old)
            if active is not None:
                mask = row_of(active, number, 1)
                new = [xp.where(mask, after, before) for after, before in zip(new, old, strict=True)]
            return Trip(ctx.value(True), new, new[:1] if wants_rows else [])

        states = [self._initial(state, batch) for state in initial]
        # A wide state is read only by the product's own kernel and element by element, so it needs no copy.
        is_wide = isinstance(self.hidden, int) and self.hidden > _NARROW_STATE
        spec = replace(counted(ctx, trip, states, steps), has_checks=False, copies_states=not is_wide)
        items, stacks = repeat(ctx, spec)
        last = [as_tensor(item) for item in items]
        if lengths is not None:  # As in onnxruntime, an example with no steps gives zeros.
            last = [xp.where(lengths.reshape((1, batch, 1)) > 0, state, 0) for state in last]
            last = [guards.spoil_taken(state, outside, 1) for state in last]
        y = self._y(as_tensor(stacks[0]), active) if wants_rows else None
        y = None if y is None else guards.spoil_taken(y, outside, 3 if self.layout else 1)
        return [y, *(state.transpose((1, 0, 2)) if self.layout else state for state in last)]

    def _in_trip_order(self, x: Value) -> Value:
        """Reverses time, axis 1, for the backward direction. That starts with the padding, which leaves the states."""
        if not any(self.backwards):
            return x
        return p.flip(x, 1) if self.directions == 1 else xp.concat([x[:1], p.flip(x[1:], 1)])

    def _active(self, lengths: Value, steps: Dim, batch: Dim) -> Value:
        times = xp.broadcast_to(xp.arange(steps, dtype=xp.int64), (self.directions, steps))
        times = self._in_trip_order(times).reshape((self.directions, steps, 1, 1))
        return times < lengths.astype(xp.int64).reshape((batch, 1))

    def _initial(self, state: Value | None, batch: Dim) -> Value:
        dims = (self.directions, batch, self.hidden)
        if state is None:
            return xp.zeros(dims, dtype=self.x.dtype)
        state = state.transpose((1, 0, 2)) if self.layout else state
        _require_shape("an initial state", state, dims)
        return state.reshape(dims)

    def _y(self, rows: Value, active: Value | None) -> Value:
        if active is None and not any(self.backwards):
            return rows.transpose((2, 0, 1, 3)) if self.layout else rows
        y = rows.transpose((1, 0, 2, 3))
        y = self._in_trip_order(y if active is None else xp.where(active, y, 0))
        return y.transpose((2, 1, 0, 3) if self.layout else (1, 0, 2, 3))

    def summed_bias(self, b: Value | None, gates: int) -> Value | None:
        if b is None:
            return None
        both = self.per_gate("B", b, 2 * gates)
        return self.gates(both, 0, gates) + self.gates(both, gates, gates)


def _recur(h: Value, r: Value) -> Value:
    return h @ r.mT


def _biased(x: Value, bias: Value | None) -> Value:
    """Not for a product itself: TensorRT would fuse the two, into a kernel that is slower than the plain product."""
    return x if bias is None else x + bias


@converter("RNN")
def rnn(
    ctx: Context,
    x: Value,
    w: Value,
    r: Value,
    b: Value | None = None,
    sequence_lens: Value | None = None,
    initial_h: Value | None = None,
    **attributes: Any,
) -> list[Value | None]:
    layer = _Layer(x, w, r, 1, ["Tanh"], **_common(attributes))
    bias = layer.summed_bias(b, 1)

    def cell(projected: Value, h: Value) -> list[Value]:
        return [layer.activate(0, _biased(projected + _recur(h, layer.r), bias))]

    return layer.run(cell, layer.x, sequence_lens, [initial_h])


@converter("GRU")
def gru(
    ctx: Context,
    x: Value,
    w: Value,
    r: Value,
    b: Value | None = None,
    sequence_lens: Value | None = None,
    initial_h: Value | None = None,
    *,
    linear_before_reset: int = 0,
    **attributes: Any,
) -> list[Value | None]:
    layer = _Layer(x, w, r, 3, ["Sigmoid", "Tanh"], **_common(attributes))
    gates, biases = layer.gates, None if b is None else layer.per_gate("B", b, 6)
    gate_bias = candidate_bias = recalled_bias = None
    if biases is not None:
        gate_bias = gates(biases, 0, 2) + gates(biases, 3, 2)
        candidate_bias, recalled_bias = gates(biases, 2), gates(biases, 5)
        if not linear_before_reset:
            candidate_bias = candidate_bias + recalled_bias

    def cell(projected: Value, h: Value) -> list[Value]:
        recurrent = _recur(h, layer.r if linear_before_reset else gates(layer.r, 0, 2, axis=1))
        both = layer.activate(0, _biased(gates(projected, 0, 2) + gates(recurrent, 0, 2), gate_bias))
        update, reset = gates(both, 0), gates(both, 1)
        if linear_before_reset:
            recalled = reset * _biased(gates(recurrent, 2), recalled_bias)
        else:
            recalled = _recur(reset * h, gates(layer.r, 2, axis=1))
        return [(1 - update) * layer.activate(1, _biased(gates(projected, 2) + recalled, candidate_bias)) + update * h]

    return layer.run(cell, layer.x, sequence_lens, [initial_h])


@converter("LSTM")
def lstm(ctx: Context, x: Value, w: Value, r: Value, *others: Value | None, **attributes: Any) -> list[Value | None]:
    return run_lstm(x, w, r, others, attributes)


def run_lstm(
    x: Value,
    w: Value,
    r: Value,
    others: Sequence[Value | None],
    attributes: dict[str, Any],
    before_product: Callable[[Value], Value] = lambda x: x,
) -> list[Value | None]:
    """ONNX's LSTM: Y, Y_h and Y_c. `others` are its inputs from B on.

    `before_product` is applied to the whole of X, and to each step's H as [directions, batch, hidden].
    """
    if len(others) > 5:
        raise invalid(f"LSTM takes at most 8 inputs, and has {len(others) + 3}")
    b, sequence_lens, initial_h, initial_c, peepholes = [*others, *[None] * 5][:5]
    attributes = dict(attributes)
    input_forget = attributes.pop("input_forget", 0)
    layer = _Layer(x, w, r, 4, ["Sigmoid", "Tanh", "Tanh"], **_common(attributes))
    peeps = None if peepholes is None else layer.per_gate("P", peepholes, 3)
    bias = layer.summed_bias(b, 4)

    def cell(projected: Value, h: Value, c: Value) -> list[Value]:
        summed = _biased(projected + _recur(before_product(h), layer.r), bias)

        def gate(index: int, c: Value) -> Value:
            own = layer.gates(summed, index)
            return layer.activate(0, own if peeps is None else own + layer.gates(peeps, index) * c)

        admit = gate(0, c)
        c = (1 - admit if input_forget else gate(2, c)) * c + admit * layer.activate(1, layer.gates(summed, 3))
        return [gate(1, c) * layer.activate(2, c, clips=False), c]

    return layer.run(cell, before_product(layer.x), sequence_lens, [initial_h, initial_c])


def _common(attributes: dict[str, Any]) -> dict[str, Any]:
    taken = {name: item for name, item in attributes.items() if name != "output_sequence"}  # A hint, before opset 7.
    if unknown := [name for name in taken if name not in (_Layer.__init__.__kwdefaults__ or ())]:
        raise unsupported(f"this operator has no attribute '{unknown[0]}'", ErrorCode.UNSUPPORTED_NODE_ATTR)
    return taken
