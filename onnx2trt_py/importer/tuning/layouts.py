"""Where a convolution's image meets a transformer's rows."""

from __future__ import annotations

from onnx2trt_py.arrays.primitives.barriers import stored
from onnx2trt_py.arrays.value import Value
from onnx2trt_py.emit.dataflow import Dataflow
from onnx2trt_py.emit.epilogues import follows_convolution
from onnx2trt_py.emit.layer_index import Step
from onnx2trt_py.emit.row_order import SWAP, order_of
from onnx2trt_py.importer.context import Context


def tokens_by_row(ctx: Context, flow: Dataflow, step: Step) -> Value | None:
    """For pixels that become a transformer's tokens.

    All its residual sums might keep the image's layout, which each normalization would then read across.
    """
    image, tokens = step.inputs[0], step.outputs[0]
    if order_of(ctx.layers, step) != SWAP or -1 in tokens.shape[:] or not follows_convolution(ctx.layers, image):
        return None
    users = (user for x in flow.ahead([tokens], lambda one: one.kind == "CAST") for user in flow.users(x))
    is_residual = {"NORMALIZATION", "SUM"} <= set(map(ctx.layers.operation, users))
    return stored(ctx.wrap(image).mT) if is_residual else None
