"""Gives float32's precision to the products and divisions of a finished network that need it.

Only the whole network shows which these are, and TensorRT removes no layer. So each keeps its place and its result,
and is given other inputs.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from onnx2trt_py.arrays.primitives import pooling, precise, reduce
from onnx2trt_py.arrays.primitives.sliding import padded
from onnx2trt_py.arrays.tracing import emitting_into
from onnx2trt_py.arrays.value import Value
from onnx2trt_py.backend.api import Layer
from onnx2trt_py.backend.quirks import Quirk
from onnx2trt_py.emit.dataflow import Dataflow
from onnx2trt_py.emit.emitter import Emitter
from onnx2trt_py.emit.exactness import FUSED_PRODUCTS, PRODUCTS, Exactness
from onnx2trt_py.emit.hazards import dequantized
from onnx2trt_py.emit.layer_index import Step
from onnx2trt_py.errors import ErrorCode, unsupported
from onnx2trt_py.symbolic.dtypes import FLOAT32
from onnx2trt_py.symbolic.shapes import volume
from onnx2trt_py.symbolic.windows import Padding, Window

_SAME_PADDINGS = {"SAME_UPPER": "same", "SAME_LOWER": "same_lower"}


def refine(emitter: Emitter[Value]) -> None:
    layers, flow = emitter.layers, Dataflow(emitter.layers)
    exactness = Exactness(flow)
    exact = {step.position: step for step in exactness.products()}
    products = [
        step for step in (exact.values() if layers.allows_tf32 else flow.steps) if _may_take_tf32(emitter, step)
    ]
    divisions = exactness.divisions() if Quirk.APPROXIMATE_DIVISION.affects(layers.trt) else []
    # The host, which computes sizes, divides exactly. All is asked first, since TensorRT analyses anew after a change.
    divisions = [step for step in divisions if not step.outputs[0].is_shape_tensor]
    for step in [step for step in (*products, *divisions) if step.outputs[0].dtype == layers.trt.float32]:
        with np.errstate(all="ignore"), emitting_into(emitter):
            if step.kind in FUSED_PRODUCTS:
                reason = f"layer '{step.layer.name}' has float32 products inside, which tf32=False cannot reach"
                raise unsupported(reason, ErrorCode.UNSUPPORTED_GRAPH)
            if step.kind in PRODUCTS:
                split = {"MATRIX_MULTIPLY": _split_matmul, "EINSUM": _split_einsum}.get(step.kind, _split_convolution)
                split(emitter, step, exact=step.position in exact)
                layers.record.tf32_safe.add(step.position)
            elif compute := layers.exact_forms.get(step.outputs[0]):
                _set_inputs(step, exact_form := compute(), emitter.literal(1, FLOAT32, exact_form.rank))
            else:
                {"REDUCE": _correct_mean, "POOLING": _correct_pooling}.get(step.kind, _correct_division)(emitter, step)
        emitter.naming.note_node_of(step.layer)
    emitter.naming.apply()
    layers.check()


def _may_take_tf32(emitter: Emitter[Value], step: Step) -> bool:
    """A product of two dequantized factors is one of integers."""
    is_product = step.kind in PRODUCTS | FUSED_PRODUCTS and bool(step.outputs)
    if not is_product or step.position in emitter.layers.record.tf32_safe:
        return False
    return sum(dequantized(emitter.layers, x) is not None for x in step.data_inputs[:2]) < 2


def _split_matmul(emitter: Emitter[Value], step: Step, *, exact: bool) -> None:
    layer, (a, b) = emitter.layers.typed(step), map(emitter.wrap, step.inputs)
    axes = (-2 if layer.op0.name == "TRANSPOSE" else -1), (-2 if layer.op1.name == "NONE" else -1)
    _set_inputs(step, *precise.split_factors(a, b, axes, exact=exact))


def _split_einsum(emitter: Emitter[Value], step: Step, *, exact: bool) -> None:
    """One label that two operands sum over is enough. Without one, there is no product for TF32."""
    operands, _, result = emitter.layers.typed(step).equation.replace(" ", "").partition("->")
    left, _, right = operands.partition(",")
    if summed := [label for label in left if label in right and label not in result]:
        (a, b), axes = map(emitter.wrap, step.inputs), (left.index(summed[0]), right.index(summed[0]))
        _set_inputs(step, *precise.split_factors(a, b, axes, exact=exact))


def _split_convolution(emitter: Emitter[Value], step: Step, *, exact: bool) -> None:
    layer, x = emitter.layers.typed(step), emitter.wrap(step.inputs[0])
    is_transposed, groups = step.kind == "DECONVOLUTION", layer.num_groups
    axes, grouping = (1, 0 if is_transposed else 1), (groups, groups if is_transposed else 1)
    if layer.num_inputs > 1 and (tensor := step.inputs[1]) is not None:
        _set_inputs(step, *precise.split_factors(x, emitter.wrap(tensor), axes, grouping, exact=exact))
        return
    channels, maps = int(x.shape[1]), layer.num_output_maps
    leading = (channels, maps // groups) if is_transposed else (maps, channels // groups)
    x, parts = precise.split_factors(
        x, layer.kernel.reshape(*leading, *layer.kernel_size_nd), axes, grouping, exact=exact
    )
    kernel, name = emitter.constant(parts), emitter.layers.record.layer_weights.get((step.position, "kernel"))
    kernel.name = f"{name or layer.name}_split"
    emitter.weights.replace_kernel(step, kernel)
    _set_inputs(step, x)


def _correct_division(emitter: Emitter[Value], step: Step) -> None:
    """The layer itself is left to divide by one, or to negate."""
    *dividend, divisor = map(emitter.wrap, step.inputs)
    one = emitter.literal(1, FLOAT32, divisor.rank)
    if dividend:
        _set_inputs(step, precise.precise_divide(dividend[0], divisor), one)
    else:
        _set_inputs(step, precise.precise_divide(-one, divisor))
        emitter.layers.typed(step).op = emitter.trt.UnaryOperation.NEG


def _correct_mean(emitter: Emitter[Value], step: Step) -> None:
    """The layer itself is left with one number for each mean."""
    x, mask = emitter.wrap(step.inputs[0]), emitter.layers.typed(step).axes
    axes = [axis for axis in range(x.rank) if mask >> axis & 1]
    count = emitter.value(volume(x.shape[axis] for axis in axes)).astype(FLOAT32)
    _set_inputs(step, precise.precise_divide(reduce("SUM", x, axes, keepdims=True), count))


def _correct_pooling(emitter: Emitter[Value], step: Step) -> None:
    """The layer itself is left with windows of one element."""
    layer, x = emitter.layers.typed(step), emitter.wrap(step.inputs[0])
    kernel, mode = tuple(layer.window_size_nd), layer.padding_mode.name
    leading, sizes = x.shape[: -len(kernel)], x.shape[-len(kernel) :]
    batched = x if len(leading) == 2 else x.reshape((volume(leading), 1, *sizes))
    window = Window.of(batched.shape, kernel, tuple(layer.stride_nd), padding_of(layer))
    counts_padding = not layer.average_count_excludes_padding
    if mode == "EXPLICIT_ROUND_UP":  # Only a user's own layer has it. What it adds never counts.
        if counts_padding:
            batched, window = padded(batched, window)
        axes = window.along_axes(batched.shape)
        after = tuple(last + (extent - size - first - last) % stride for size, extent, stride, first, last in axes)
        window, counts_padding = replace(window, after=after), False
    mean = pooling.precise_mean(batched, window, counts_padding=counts_padding)
    _set_inputs(step, mean.reshape((*leading, *mean.shape[2:])))
    layer.padding_mode = emitter.trt.PaddingMode.EXPLICIT_ROUND_DOWN
    layer.window_size_nd = layer.stride_nd = (1,) * len(kernel)
    layer.pre_padding = layer.post_padding = (0,) * len(kernel)


def padding_of(layer: Layer) -> Padding:
    return _SAME_PADDINGS.get(layer.padding_mode.name) or list(zip(layer.pre_padding, layer.post_padding, strict=True))


def _set_inputs(step: Step, *values: Value) -> None:
    for index, tensor in enumerate([value.tensor() for value in values]):
        step.layer.set_input(index, tensor)
