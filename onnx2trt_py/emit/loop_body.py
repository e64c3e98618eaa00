"""What the layers inside a loop depend on, and which of that TensorRT allows."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from onnx2trt_py.backend.api import Tensor
from onnx2trt_py.emit.emitter import Emitter
from onnx2trt_py.emit.layer_index import Step
from onnx2trt_py.errors import ErrorCode, ModelError, unsupported
from onnx2trt_py.symbolic.shapes import Dim, Size, Symbol

_READINGS = ("DIMENSION", "ELEMENT")


def predates(emitter: Emitter[Any], dim: Dim, position: int) -> bool:
    """Whether the size needs no layer from this position on."""
    steps = (emitter.layers.index.producer(symbol.operands[0]) for symbol in symbols([dim]) if symbol.kind in _READINGS)
    return all(step is None or step.position < position for step in steps)


def symbols(dims: Iterable[Dim]) -> set[Symbol]:
    """All that these sizes are made of, at any depth."""
    pending = list(dims)
    found: set[Symbol] = set()
    while pending:
        size = pending.pop()
        terms = size.terms if isinstance(size, Size) else ()
        for symbol in {symbol for factors, _ in terms for symbol in factors} - found:
            found.add(symbol)
            pending += () if symbol.kind in _READINGS else symbol.operands
    return found


def size_symbols(emitter: Emitter[Any], steps: Iterable[Step]) -> set[Symbol]:
    """Those in the sizes that these layers are given."""
    tensors = {tensor for step in steps for tensor in step.size_inputs}
    vectors = emitter.shape_tensors._cache.items()
    return symbols(dim for dims, tensor in vectors if tensor in tensors for dim in dims)


def obstacle_to_loop(what: str) -> ModelError:
    return unsupported(f"{what}, which a TensorRT loop does not allow", ErrorCode.UNSUPPORTED_NODE_DYNAMIC)


def checked_body(emitter: Emitter[Any], first_layer: int, state: Iterable[Tensor]) -> list[Step]:
    """The layers inside the loop. The builder fails or crashes on a size there that does not follow from shapes."""
    body, index = [], emitter.layers.index
    inside = set(state)
    changing = set(inside)  # Leaves out the shapes of what is inside, which stay the same.
    for step in index.steps_since(first_layer):
        inputs = step.inputs
        if step.kind == "ITERATOR":
            inside.update(step.outputs)
            changing.update(step.outputs)
        if inside.isdisjoint(inputs):
            continue
        sizes = inputs if step.kind == "ASSERTION" else step.size_inputs
        if not changing.isdisjoint(sizes):
            raise obstacle_to_loop(f"a size in {_describe(emitter, step)} changes from trip to trip")
        if not all(map(index.is_from_shapes, sizes)):
            raise obstacle_to_loop(f"a size in {_describe(emitter, step)} depends on a tensor's values")
        body.append(step)
        inside.update(step.outputs)
        if step.kind != "SHAPE" and not changing.isdisjoint(inputs):
            changing.update(step.outputs)
    return body


def _describe(emitter: Emitter[Any], step: Step) -> str:
    emitter.naming.apply()
    return f"layer '{step.layer.name}'"
