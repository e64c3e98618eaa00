"""Keeps a tensor apart from a reshape of it that a profile may leave with nothing to do.

Where data decides a size, an engine runs in parts. A part that must hand both tensors on to the next stores only one.
It works on the finished network, since that size may come much later.
"""

from __future__ import annotations

from onnx2trt_py.arrays.primitives.checks import in_own_kernel
from onnx2trt_py.arrays.tracing import emitting_into
from onnx2trt_py.backend.api import is_rtx
from onnx2trt_py.backend.quirks import Quirk
from onnx2trt_py.emit.dataflow import Dataflow
from onnx2trt_py.emit.layer_index import Step
from onnx2trt_py.emit.row_order import only_reshapes
from onnx2trt_py.importer.context import Context
from onnx2trt_py.symbolic.dtypes import is_float


def keep_reshapes_apart(ctx: Context) -> None:
    layers = ctx.layers
    if "add_cumulative" not in layers.used or not is_rtx(ctx.trt) or not Quirk.IDLE_RESHAPE.affects(ctx.trt):
        return
    flow = Dataflow(layers)
    idle = [step for step in flow.steps if step.kind == "SHUFFLE" and _may_be_idle(flow, step)]
    if not idle or all(layers.index.is_from_shapes(size) for step in flow.steps for size in step.size_inputs):
        return
    with emitting_into(ctx):
        for step in idle:
            x = ctx.wrap(step.inputs[0])
            if is_float(x.dtype) or x.rank > 1:  # A vector of integers may be sizes, which must stay on the host.
                step.layer.set_input(0, in_own_kernel(x).tensor())
                ctx.naming.note_node_of(step.layer)
    ctx.naming.apply()


def _may_be_idle(flow: Dataflow, reshape: Step) -> bool:
    """And whether anything else needs its input."""
    x = reshape.inputs[0]
    before, after = x.shape[:], reshape.outputs[0].shape[:]
    if len(before) != len(after) or -1 not in before or x.is_network_input or not only_reshapes(flow.layers, reshape):
        return False
    is_shared = len(flow.users(x)) > 1 or x.is_network_output
    return is_shared and all(a == b or -1 in (a, b) for a, b in zip(before, after, strict=True))
