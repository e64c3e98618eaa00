"""Finds the constants among a layer's inputs."""

from __future__ import annotations

import math

import numpy as np

from onnx2trt_py.arrays.value import Value
from onnx2trt_py.backend.api import Tensor, numpy_type
from onnx2trt_py.emit.hazards import PLUMBING
from onnx2trt_py.emit.layer_index import Step
from onnx2trt_py.emit.layers import Layers
from onnx2trt_py.importer.context import Context


def is_constant(layers: Layers, x: Tensor) -> bool:
    source = layers.index.origin(x, PLUMBING)
    return source is not None and source.kind == "CONSTANT"


def value_of(ctx: Context, x: Tensor) -> Value | None:
    """The constant whose own layer gives this tensor."""
    source = ctx.layers.index.producer(x)
    name = source and ctx.layers.record.layer_weights.get((source.position, "weights"))
    value = ctx.weights.values.get(name or "")
    return value.reshape(x.shape[:]) if isinstance(value, Value) and value.dtype == numpy_type(x.dtype) else None


def number_in(layers: Layers, x: Tensor) -> float:
    """NaN unless it is a constant of one element."""
    source = layers.index.origin(x, ("SHUFFLE",))
    array = None if source is None else layers.record.weights_of(source.position)
    return float(np.asarray(array).item()) if array is not None and math.prod(array.shape) == 1 else math.nan


def beside_constant(layers: Layers, step: Step | None, operation: str) -> tuple[Tensor, Tensor] | None:
    """For a sum or a product with a constant: the other operand, and the constant."""
    if step is None or step.kind != "ELEMENTWISE" or layers.operation(step) != operation:
        return None
    a, b = step.inputs
    return (a, b) if is_constant(layers, b) else (b, a) if is_constant(layers, a) else None


def has_one_matrix_of_weights(layers: Layers, product: Step) -> bool:
    """Whether a matrix product is a linear layer's."""
    layer, weights = layers.typed(product), product.inputs[1]
    if layer.op0.name != "NONE" or layer.op1.name == "VECTOR" or not is_constant(layers, weights):
        return False
    *batch, inner, outer = weights.shape[:]
    return math.prod(batch) == 1 and min(inner, outer) > 1
