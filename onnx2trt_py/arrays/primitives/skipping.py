"""Skips a heavy branch that no conditional can be trusted with, by making it a loop of zero or one trips."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

from onnx2trt_py.arrays.primitives.generation import full
from onnx2trt_py.arrays.primitives.iteration import Loop
from onnx2trt_py.arrays.primitives.promotion import where
from onnx2trt_py.backend.api import Layer
from onnx2trt_py.backend.quirks import Quirk
from onnx2trt_py.emit.emitter import Emitter
from onnx2trt_py.emit.layer_index import Step
from onnx2trt_py.emit.loop_body import LoopBody, predates
from onnx2trt_py.errors import ModelError
from onnx2trt_py.symbolic.bounds import symbols
from onnx2trt_py.symbolic.dtypes import INT32
from onnx2trt_py.symbolic.shapes import Dim

if TYPE_CHECKING:
    from onnx2trt_py.arrays.value import Value

# The layers that are known to work in a loop with dynamic shapes.
_LOOPABLE = frozenset(
    {"CAST", "CONCATENATION", "FILL", "GATHER", "IDENTITY", "SELECT", "SHAPE", "SHUFFLE", "SLICE"}
    | {"ACTIVATION", "ELEMENTWISE", "PARAMETRIC_RELU", "SCALE", "UNARY"}
    | {"CONVOLUTION", "CUMULATIVE", "MATRIX_MULTIPLY", "NORMALIZATION", "POOLING", "REDUCE", "SOFTMAX"}
)
_SUMMED_AXIS = {"MATRIX_MULTIPLY": -1, "CONVOLUTION": 1}
_TYPICAL_SIZE = 128  # What a dynamic size counts as.
_WORTH_SKIPPING = 2**27  # Multiplications. Reading the condition stalls the stream for about as long as they take.


class BranchInput(NamedTuple):
    """The identity layer through which a branch reads an outer tensor."""

    layer: Layer
    outer: Value
    inner: Value


class Branch(NamedTuple):
    inputs: list[BranchInput]
    layers: range
    is_taken: Callable[[], Value]


def skip_heavy(
    emitter: Emitter[Value], branches: Sequence[Branch], given: Sequence[Sequence[Value]]
) -> list[list[Value]]:
    """The two branches' results, of which a skipped branch's may be anything.

    Where the shapes allow, a loop starts from the other branch's result. Both branches then give the loop's.
    """
    bodies = [_body(emitter, branch, values) for branch, values in zip(branches, given, strict=True)]
    results = [list(values) for values in given]
    for side, (branch, body) in enumerate(zip(branches, bodies, strict=True)):
        if not body:
            continue
        own, other = results[side], results[1 - side]
        inside = {tensor for step in body for tensor in step.outputs} | {x.inner.tensor() for x in branch.inputs}
        computed = {i: x for i, x in enumerate(own) if x.known is None and x.emitted in inside}
        starts: dict[int, Value] = {}
        if side == 1 or not bodies[1]:  # Or the other's results have yet to go into their own loop.
            starts = {i: x for i, x in enumerate(other) if _alike(x, computed.get(i))}
        initial = [starts[i] if i in starts else full(emitter, x.shape, 0.0, x.dtype) for i, x in computed.items()]
        last = _once_if_taken(emitter, branch, body, initial, [*computed.values()])
        for index, result in zip(computed, last, strict=True):
            own[index] = result
            if index in starts:
                other[index] = result
    return results


def _alike(a: Value, b: Value | None) -> bool:
    return b is not None and (a.dtype, a.shape) == (b.dtype, b.shape)


def _once_if_taken(
    emitter: Emitter[Value], branch: Branch, body: list[Step], initial: list[Value], computed: list[Value]
) -> list[Value]:
    """Puts a loop around the body's layers."""
    loop = Loop(emitter, [branch.is_taken(), *initial])
    going, *state = loop.state
    for entry in branch.inputs:  # A layer is in a loop if it depends on the state.
        entry.layer.set_input(0, where(going, entry.outer, 0).tensor())
    loop.bring_outer_sizes(body, branch.layers.start, lambda: going.astype(INT32))
    loop.repeat_while(going, ~going)
    loop.hand_on(state, [*map(loop.with_outer_sizes, computed)])
    return loop.last()[1:]


def _body(emitter: Emitter[Value], branch: Branch, values: Sequence[Value]) -> list[Step]:
    """The layers that a loop would hold. None if they are light, or if a loop cannot hold them."""
    first = branch.layers.start
    steps = emitter.layers.index.steps_since(first)[: len(branch.layers)]
    # Weights would be dequantized before the loop, and no longer inside their product's kernel.
    if any(step.kind == "DEQUANTIZE" for step in steps):
        return []
    if "add_resize" in emitter.layers.used and Quirk.RESIZE_AFTER_CONTROL_FLOW.affects(emitter.trt):
        return []  # The builder may move an earlier resize behind the loop.
    try:
        body = LoopBody(emitter, first, [entry.inner.tensor() for entry in branch.inputs]).checked()
    except ModelError:
        return []
    if sum(map(_multiplications, body)) < _WORTH_SKIPPING or not all(_is_loopable(emitter, step) for step in body):
        return []
    dims = [dim for x in (*values, *(entry.outer for entry in branch.inputs)) for dim in _sizes_in(x)]
    is_from_data = any(symbol.kind == "ELEMENT" for symbol in symbols(dims))
    return body if not is_from_data and all(predates(emitter, dim, first) for dim in dims) else []


def _sizes_in(x: Value) -> Sequence[Dim]:
    return x.shape if x.known is None or x.constant is not None else list(x.known.flat)


def _multiplications(step: Step) -> int:
    """Roughly."""
    if step.kind not in _SUMMED_AXIS:
        return 0
    dims = [*step.outputs[0].shape, step.inputs[0].shape[_SUMMED_AXIS[step.kind]]]
    return math.prod(_TYPICAL_SIZE if dim < 0 else dim for dim in dims)


def _is_loopable(emitter: Emitter[Value], step: Step) -> bool:
    if step.kind == "ACTIVATION" and Quirk.ELU_IN_LOOP.affects(emitter.trt):
        return bool(emitter.layers.typed(step).type != emitter.trt.ActivationType.ELU)
    return step.kind in _LOOPABLE
