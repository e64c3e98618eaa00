"""Keeps single numbers out of the kernel of a batched product that may have one row, which misreads them.

It works on the finished network, since only that shows whether the product is an attention's, which must stay fusable.
"""

from __future__ import annotations

from onnx2trt_py.arrays.primitives import checks
from onnx2trt_py.arrays.tracing import emitting_into
from onnx2trt_py.backend.api import Tensor, dims_of
from onnx2trt_py.backend.quirks import Quirk
from onnx2trt_py.emit.dataflow import Dataflow
from onnx2trt_py.emit.epilogues import POINTWISE
from onnx2trt_py.emit.hazards import PLUMBING, dequantized
from onnx2trt_py.emit.layer_index import Step
from onnx2trt_py.emit.layers import Layers
from onnx2trt_py.importer.context import Context


def keep_numbers_out_of_products(ctx: Context) -> None:
    layers = ctx.layers
    if layers.used.isdisjoint(["add_matrix_multiply", "add_einsum"]) or not Quirk.FUSED_NUMBER.affects(layers.trt):
        return
    flow, results = Dataflow(layers), {}
    with emitting_into(ctx):
        for product in [step for step in flow.steps if _may_have_single_rows(layers, step)]:
            fused = flow.ahead(product.outputs, lambda step: step.kind in POINTWISE or step.kind == "SLICE")
            readers = {step.position: step for x in fused for step in flow.users(x)}.values()
            if not (faulty := [step for step in readers if _reads_a_number(layers, step)]):
                continue
            is_attention = any(step.kind == "SOFTMAX" for step in readers)
            if is_attention and len(faulty) == 1 and (way := _way_to(flow, product, faulty[0])) is not None:
                results[faulty[0].outputs[0]] = _scaled_first(ctx, product, way, faulty[0])
            else:
                _end_kernel(ctx, flow, product)
            ctx.naming.note_node_of(product.layer)
    ctx.substitute(results)


def _may_have_single_rows(layers: Layers, step: Step) -> bool:
    """Or columns. A dynamic number counts only where each has its own matrix, so that linear layers stay fused."""
    if step.kind == "EINSUM":
        terms, _, result = layers.typed(step).equation.partition("->")
        return len(step.inputs) > 1 and bool(set(result).intersection(*terms.split(",")))
    if step.kind != "MATRIX_MULTIPLY":
        return False
    dims: list[int] = [1, 1, *step.outputs[0].shape[:]]
    *batch, rows, columns = dims
    is_paired = all(set(x.shape[:-2]) - {1} for x in step.inputs)
    return set(batch) != {1} and (rows == 1 or (is_paired and min(rows, columns) <= 1))


def _reads_a_number(layers: Layers, step: Step) -> bool:
    """Most functions are spelled with numbers inside TensorRT."""
    if step.kind == "ELEMENTWISE":
        return any(set(x.shape[:]) <= {1} for x in step.inputs)
    return step.kind in ("ACTIVATION", "SCALE", "UNARY") and layers.operation(step) not in ("RELU", "TANH")


def _way_to(flow: Dataflow, product: Step, scaling: Step) -> list[Step] | None:
    """The layers between, if nothing else reads the product, and its first factor can take the scale."""
    layers, scores, operation = flow.layers, product.outputs[0], flow.layers.operation(scaling)
    if product.kind == "EINSUM" or dequantized(layers, product.inputs[0]) or scaling.outputs[0].is_network_output:
        return None
    way: list[Step] = []
    while not scores.is_network_output and len(users := flow.users(scores)) == 1:
        if users[0].position == scaling.position:
            is_linear = operation == "PROD" or (operation == "DIV" and scaling.inputs[0] is scores)
            return way if is_linear else None
        if users[0].kind not in PLUMBING or users[0].outputs[0].dtype.name not in ("FLOAT", "HALF", "BF16"):
            break
        way.append(users[0])
        scores = users[0].outputs[0]
    return None


def _scaled_first(ctx: Context, product: Step, way: list[Step], scaling: Step) -> Tensor:
    """The scaling's result, from new layers. The old ones keep their values, which a caller may mark as outputs."""
    (first, second), scores, old = product.inputs, [product, *way][-1].outputs[0], ctx.layers.typed(product)
    factor, number = ctx.wrap(first), ctx.wrap(next(x for x in scaling.inputs if x is not scores))
    wide, number = factor.astype(number.dtype), number.reshape(())
    scaled = wide * number if ctx.layers.operation(scaling) == "PROD" else wide / number
    result = ctx.network.add_matrix_multiply(scaled.astype(factor.dtype), old.op0, second, old.op1).get_output(0)
    for step in way:
        result = _repeated(ctx, step, result)
    return result


def _repeated(ctx: Context, step: Step, x: Tensor) -> Tensor:
    if step.kind != "SHUFFLE":
        return ctx.network.add_cast(x, step.outputs[0].dtype).get_output(0)
    old, new = ctx.layers.typed(step), ctx.network.add_shuffle(x)
    new.first_transpose, new.second_transpose = old.first_transpose, old.second_transpose
    new.zero_is_placeholder = old.zero_is_placeholder
    if step.size_inputs:
        new.set_input(1, step.inputs[1])
    elif (dims := dims_of(old, "reshape_dims")) is not None:
        new.reshape_dims = dims
    return new.get_output(0)


def _end_kernel(ctx: Context, flow: Dataflow, product: Step) -> None:
    old = product.outputs[0]
    new = checks.in_own_kernel(ctx.wrap(old)).tensor()
    for step in flow.users(old):
        for slot in [slot for slot, tensor in enumerate(step.inputs) if tensor is old]:
            step.layer.set_input(slot, new)
