"""`barriers=`: copies in a finished network that keep TensorRT from fusing layers wrongly.

They are added last, so every other layer is what it would be without them.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from onnx2trt_py.arrays.primitives.barriers import optimization_barrier, scatter_barrier
from onnx2trt_py.arrays.tracing import emitting_into
from onnx2trt_py.arrays.value import Value
from onnx2trt_py.backend.api import Network, Tensor, inputs_of
from onnx2trt_py.emit.emitter import Emitter
from onnx2trt_py.emit.layer_index import LayerIndex, Step, reached, readers_of
from onnx2trt_py.emit.layer_names import node_name_of
from onnx2trt_py.errors import ErrorCode, ModelError
from onnx2trt_py.settings.patterns import near_names
from onnx2trt_py.symbolic.dtypes import BOOL, INT32

COPIED_TYPES = ("FLOAT", "HALF", "BF16", "INT32", "INT64", "BOOL")
# These compute nothing, or must read one particular tensor.
_UNTOUCHED = frozenset(
    ["ASSERTION", "ATTENTION_OUTPUT", "CONDITION", "KV_CACHE_UPDATE", "LOOP_OUTPUT", "SHAPE", "TRIP_LIMIT"]
)
_FEW_ELEMENTS = 1 << 14


class Site(NamedTuple):
    """An input of a layer, which can take a barrier."""

    step: Step
    slot: int
    tensor: Tensor
    node: str | None
    """The layer's."""


def sites(network: Network) -> Iterator[Site]:
    """Where data flows, and where the builder would fold a scale into weights, or write an integer into a kernel.

    Sizes are left alone.
    """
    steps = LayerIndex(network).steps_since(0)
    readers = readers_of(steps)
    states = [step.outputs[0] for step in steps if step.kind in ("RECURRENCE", "ITERATOR")]
    variable = reached([*inputs_of(network), *states], lambda x: [y for one in readers.get(x, ()) for y in one.outputs])
    data = {x for x in variable if x.dtype.name in COPIED_TYPES and not x.is_shape_tensor}
    for step in (step for step in steps if step.kind not in _UNTOUCHED):
        node = node_name_of(step.layer)
        computes_on_data = step.kind == "ELEMENTWISE" and not data.isdisjoint(step.inputs)
        for slot, tensor in enumerate(step.inputs):
            is_scale = step.kind == "DEQUANTIZE" and slot == 1 and step.inputs[0] not in variable
            is_literal = computes_on_data and tensor not in variable and tensor.dtype.name in ("INT32", "INT64")
            if tensor in data or is_literal or (is_scale and tensor.dtype.name in COPIED_TYPES):
                yield Site(step, slot, tensor, node)


def add_barriers(emitter: Emitter[Value], names: Sequence[str]) -> None:
    """A tensor's name puts one barrier after it. A node's puts one before each of its layers."""
    found, wanted = list(sites(emitter.layers.network)), set(names)
    known = {site.tensor.name for site in found} | {site.node for site in found if site.node}
    for name in names:
        if name not in known:
            reason = f"barriers: no layer reads data for a node or from a tensor {name!r}{near_names(name, known)}"
            raise ModelError(ErrorCode.INVALID_VALUE, reason)
    copies: dict[tuple[Tensor, bool], Tensor] = {}
    with emitting_into(emitter):
        for step, slot, tensor, node in found:
            is_isolated = node in wanted
            if not is_isolated and tensor.name not in wanted:
                continue
            if (tensor, is_isolated) not in copies:
                copies[tensor, is_isolated] = _copy(emitter.wrap(tensor), is_isolated).tensor()
            copy = copies[tensor, is_isolated]
            if is_isolated and copy in step.inputs:  # TensorRT would merge two equal copies.
                copy = _copy(emitter.wrap(copy), is_isolated).tensor()
            step.layer.set_input(slot, copy)
            emitter.naming.note_node_of(step.layer)
    emitter.naming.apply()
    emitter.layers.check()


def _copy(x: Value, is_isolated: bool) -> Value:
    if x.dtype == BOOL:
        return _copy(x.astype(INT32), is_isolated).astype(BOOL)
    is_small = isinstance(x.size, int) and x.size <= _FEW_ELEMENTS
    return optimization_barrier(x) if is_isolated and is_small else scatter_barrier(x)
