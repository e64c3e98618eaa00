"""Activations of 16-bit products, in float32 and with a tanh.

They run inside the product's kernel, where a tanh is one instruction. An erf, a sigmoid, or rounding to 16 bits after
each step can take as long there as the product itself.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

from onnx2trt_py.arrays.primitives.elementwise import activation, minimum
from onnx2trt_py.arrays.value import Value
from onnx2trt_py.backend.api import Tensor
from onnx2trt_py.emit.dataflow import Dataflow
from onnx2trt_py.emit.epilogues import POINTWISE
from onnx2trt_py.emit.layer_index import Step
from onnx2trt_py.emit.layers import Layers
from onnx2trt_py.importer.context import Context
from onnx2trt_py.importer.tuning.constants import beside_constant, number_in
from onnx2trt_py.symbolic.dtypes import FLOAT32
from onnx2trt_py.symbolic.shapes import volume

_GELU_TERMS = (0.7975078843, 0.0370056460, -0.0003515168)  # Of the odd polynomial with the least greatest error.
_SATURATED_SQUARE = 50.0  # The tanh is 1 from here on, and further out the polynomial would turn round.
_EPILOGUE_DEPTH = 4


def gelu(ctx: Context, flow: Dataflow, step: Step) -> Value | None:
    if step.outputs[0].dtype.itemsize != 2:
        return None
    operation = ctx.layers.operation(step)
    operand = step.inputs[0] if operation in ("GELU_ERF", "GELU_TANH") else _gelu_operand(ctx.layers, step)
    if operand is None or (product := _product_behind(ctx.layers, operand)) is None:
        return None
    function = partial(activation, operation) if operation == "GELU_TANH" else _gelu
    return _in_float32(function, ctx.wrap(operand), product)


def _gelu(x: Value) -> Value:
    """It is within 3e-5 of the true one, which is nearer than float16 holds `1 + erf`."""
    square, (linear, cubic, quintic) = minimum(x * x, _SATURATED_SQUARE), _GELU_TERMS
    return x * (activation("TANH", x * ((square * quintic + cubic) * square + linear)) * 0.5 + 0.5)


def _gelu_operand(layers: Layers, step: Step) -> Tensor | None:
    """The x of `x * (1 + erf(x / sqrt(2))) * 0.5`, whose factors may come in any order."""
    if layers.operation(step) != "PROD":
        return None
    for outer, inner in (step.inputs, step.inputs[::-1]):
        if (product := layers.index.producer(inner)) is None or layers.operation(product) != "PROD":
            continue
        rest = [one for one in (outer, *product.inputs) if number_in(layers, one) != 0.5]
        for x, gate in (rest, rest[::-1]) if len(rest) == 2 else ():
            if _is_gate_of(layers, gate, x):
                return x
    return None


def _is_gate_of(layers: Layers, gate: Tensor, x: Tensor) -> bool:
    """Whether it is `1 + erf(x / sqrt(2))`."""
    terms = beside_constant(layers, layers.index.producer(gate), "SUM")
    erf = None if terms is None or number_in(layers, terms[1]) != 1 else layers.index.producer(terms[0])
    scaling = None if erf is None or layers.operation(erf) != "ERF" else layers.index.producer(erf.inputs[0])
    if scaling is None or scaling.kind != "ELEMENTWISE":
        return False
    scaled, number = beside_constant(layers, scaling, "PROD") or scaling.inputs
    wanted = {"DIV": math.sqrt(2), "PROD": math.sqrt(0.5)}.get(layers.operation(scaling), math.nan)
    return scaled is x and math.isclose(number_in(layers, number), wanted, rel_tol=3e-4)


def swish(ctx: Context, flow: Dataflow, step: Step) -> Value | None:
    """`x * sigmoid(x)` or `x * hard_sigmoid(x)` of a convolution."""
    layers = ctx.layers
    if step.outputs[0].dtype.itemsize != 2 or layers.operation(step) != "PROD":
        return None
    for x, other in (step.inputs, step.inputs[::-1]):
        gate = layers.index.producer(other)
        if gate is None or layers.operation(gate) not in ("SIGMOID", "HARD_SIGMOID") or gate.inputs[0] is not x:
            continue
        if (product := _product_behind(layers, x)) is not None and product.kind == "CONVOLUTION":
            return _in_float32(partial(_swish, layers, gate), ctx.wrap(x), product)
    return None


def _swish(layers: Layers, gate: Step, x: Value) -> Value:
    if layers.operation(gate) == "HARD_SIGMOID":
        return x * activation("HARD_SIGMOID", x, layers.typed(gate).alpha, layers.typed(gate).beta)
    half = x * 0.5
    return half * (activation("TANH", half) + 1)


def _product_behind(layers: Layers, x: Tensor) -> Step | None:
    behind = layers.index.upstream([x], lambda step: step.kind in POINTWISE, _EPILOGUE_DEPTH)
    return next((step for step in behind if step.kind in ("MATRIX_MULTIPLY", "CONVOLUTION")), None)


def _in_float32(function: Callable[[Value], Value], x: Value, product: Step) -> Value:
    return function(_as_written(x, product).astype(FLOAT32)).astype(x.dtype).reshape(x.shape)


def _as_written(x: Value, product: Step) -> Value:
    """A function joins the product's kernel only if it gets `x` in the shape that the kernel writes."""
    if product.kind == "MATRIX_MULTIPLY":
        return x if x.rank < 3 or x.shape[:-2] == (1,) else _as_matrix(x)
    if len(product.outputs[0].shape) == x.rank + 1:  # A convolution on one axis.
        return x.reshape((*x.shape, 1))
    return x.reshape(x.shape[:2]) if x.shape[2:] == (1, 1) else x  # On one pixel it becomes a reduction.


def _as_matrix(x: Value) -> Value:
    """With more than three axes, a bias must be added in that shape too."""
    emitter, shape = x.emitter, (volume(x.shape[:-1]), x.shape[-1])
    terms = beside_constant(emitter.layers, emitter.layers.index.producer(x.tensor()), "SUM")
    if x.rank > 3 and terms is not None:
        unbiased, bias = map(emitter.wrap, terms)
        if unbiased.shape[-1] == bias.shape[-1] == bias.size:
            return unbiased.reshape(shape) + bias.reshape((1, bias.size))
    return x.reshape(shape)
