"""Gives a finished network its faster forms.

They come last, so that every rule about precision has seen the model's own arithmetic. They rearrange weights with
layers, which the builder folds, so a weight keeps its name and is not copied.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping

from onnx2trt_py.arrays.tracing import emitting_into
from onnx2trt_py.arrays.value import Value
from onnx2trt_py.backend.api import Tensor, is_rtx
from onnx2trt_py.emit.dataflow import Dataflow
from onnx2trt_py.emit.layer_index import Step
from onnx2trt_py.importer.context import Context
from onnx2trt_py.importer.tuning import activations, convolutions, group_norm, layouts, products

_FORMS: Mapping[str, tuple[Callable[[Context, Dataflow, Step], Value | None], ...]] = {
    "ACTIVATION": (activations.gelu,),
    "CONVOLUTION": (convolutions.in_other_shapes,),
    "ELEMENTWISE": (activations.gelu, activations.swish, convolutions.with_scale_folded),
    "NORMALIZATION": (group_norm.in_strips,),
    "REDUCE": (convolutions.mean_by_pooling,),
    "SHUFFLE": (layouts.tokens_by_row,),
}
# Around these, the arrangement of layers decides whether TensorRT builds the right thing.
_DELICATE = frozenset(["add_loop", "add_if_conditional", "add_quantize"])


def take_faster_forms(ctx: Context) -> None:
    if not _may_change(ctx):
        return
    flow = Dataflow(ctx.layers)
    steps = [step for step in flow.steps if step.position not in ctx.layers.record.tf32_safe]
    results: dict[Tensor, Tensor] = {}
    with emitting_into(ctx):
        for step in steps:
            for form in _FORMS.get(step.kind, ()):
                if (result := form(ctx, flow, step)) is not None:
                    results[step.outputs[0]] = result.tensor()
                    ctx.naming.note_node_of(step.layer)
                    break
        results |= products.linear_layers(ctx, flow, steps)
    ctx.substitute(results)
    ctx.layers.check()


def _may_change(ctx: Context) -> bool:
    """A refit, sparsity and a decoder's profiles each count on how the weights lie."""
    settings, used = ctx.settings, ctx.layers.used
    if settings.is_refittable or settings.sparsity != "disable" or ctx.layers.record.state:
        return False
    has_products = not used.isdisjoint(["add_convolution_nd", "add_matrix_multiply"])
    return settings.fuse and is_rtx(ctx.trt) and has_products and used.isdisjoint(_DELICATE)
