"""Sums, products and extremes along axes."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from onnx2trt_py.evaluator.arrays import Array, axes_of
from onnx2trt_py.evaluator.step import Step, computes_in_float32, require
from onnx2trt_py.symbolic.dtypes import is_float, limits


def _accumulator(x: Array) -> np.dtype[Any]:
    # A GPU adds in a tree. numpy often adds in sequence, which in float32 would lose much more.
    return np.dtype(np.float64) if is_float(x.dtype) else x.dtype


@computes_in_float32("REDUCE")
def reduce(step: Step, x: Array) -> Any:
    operation, axes, keep = step.layer.op.name, axes_of(step.layer.axes), step.layer.keep_dims
    if operation == "MAX":
        return x.max(axes, keepdims=keep, initial=limits(x.dtype)[0])
    if operation == "MIN":
        return x.min(axes, keepdims=keep, initial=limits(x.dtype)[1])
    if operation == "PROD":
        return x.prod(axes, _accumulator(x), keepdims=keep)
    total = x.sum(axes, _accumulator(x), keepdims=keep)
    if operation == "SUM":
        return total
    require(operation == "AVG", f"{operation} is not a reduction")
    count = math.prod(x.shape[axis] for axis in axes)
    if is_float(x.dtype):
        return total / count
    require(count or total.size == 0, "the mean of no integers is undefined")
    return np.sign(total) * (np.abs(total) // count)


@computes_in_float32("CUMULATIVE")
def cumulative(step: Step, x: Array, axis: Array) -> Array:
    direction = -1 if step.layer.reverse else 1
    sums = np.cumsum(np.moveaxis(x, axis.item(), 0)[::direction], 0, _accumulator(x))
    if step.layer.exclusive:
        sums = np.concatenate([np.zeros_like(sums[:1]), sums[:-1]])
    if sums.dtype == np.int64 and (sums == np.iinfo(np.int64).min).any():  # Sizes that are read from data pass here.
        require(not step.layer.get_output(0).is_shape_tensor, "TensorRT takes a size of -2**63 for an overflow")
    return np.moveaxis(sums[::direction], 0, axis.item())
