"""Layers that make a tensor out of no data: constants, shapes and fills."""

from __future__ import annotations

import numpy as np

from onnx2trt_py.evaluator.arrays import Array, along, integers
from onnx2trt_py.evaluator.graph import inferred_shape
from onnx2trt_py.evaluator.step import Step, computes, require
from onnx2trt_py.symbolic.dtypes import is_float


@computes("CONSTANT")
def constant(step: Step) -> Array:
    return step.weights("weights").reshape(tuple(step.layer.shape))


@computes("SHAPE")
def shape(step: Step, x: Array | None = None) -> Array:
    return np.array(inferred_shape(step.layer.get_input(0)) if x is None else x.shape, np.int64)


@computes("FILL")
def fill(step: Step, size: Array | None = None, alpha: Array | None = None, beta: Array | None = None) -> Array:
    dims = list(step.layer.shape) if size is None else integers(size)
    require(min(dims, default=0) >= 0, f"the shape {dims} has a negative length")
    exact_type = np.float64 if is_float(step.dtype) else np.int64
    first = np.asarray(step.layer.alpha if alpha is None else alpha).astype(exact_type)
    second = np.asarray(step.layer.beta if beta is None else beta).astype(exact_type)
    operation = step.layer.operation.name
    if operation == "LINSPACE":
        result = np.full(dims, first)
        for axis, delta in enumerate(np.broadcast_to(second, len(dims))):
            result += along(np.arange(dims[axis]) * delta, axis, len(dims))
        return result.astype(step.dtype)
    # Seeded by the layer: runs repeat, and two layers do not give the same numbers.
    generator = np.random.default_rng(step.index)
    draw = generator.uniform if operation == "RANDOM_UNIFORM" else generator.normal
    return np.asarray(draw(first.item(), second.item(), dims)).astype(step.dtype)
