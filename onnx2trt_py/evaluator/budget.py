"""Limits for an evaluation whose inputs nobody has sized with a CPU in mind."""

from __future__ import annotations

import math
import time

import numpy as np

from onnx2trt_py.errors import Onnx2TrtError
from onnx2trt_py.evaluator.arrays import Array, integers
from onnx2trt_py.evaluator.step import Step

MAX_ELEMENTS = 1 << 26  # Of a tensor that is computed. A layer may need several such, some in float64.
_SIZE_INPUTS = {"FILL": 0, "RESIZE": 1, "SLICE": 2}


class OverBudget(Onnx2TrtError):
    """It says nothing about the network or its inputs."""


def require_time(deadline: float) -> None:
    if time.monotonic() > deadline:
        raise OverBudget("the evaluator ran out of time")


def require_affordable(step: Step, inputs: list[Array | None], deadline: float) -> None:
    """Before a layer is computed."""
    require_time(deadline)
    if _elements(step, inputs) > MAX_ELEMENTS:
        raise OverBudget(f"a tensor has more than {MAX_ELEMENTS:,} elements, which is too many for the evaluator")


def _elements(step: Step, inputs: list[Array | None]) -> int:
    """Of its result or its attention scores, roughly, for the layers that can give far more than they take."""
    arrays = [x for x in inputs if x is not None]
    if step.kind == "ATTENTION_INPUT":  # It takes one sequence at a time.
        query, key = arrays[:2]
        return int(query.shape[1] * (query.shape[2] * key.shape[2] if query.ndim == 4 else len(query) * len(key)))
    if step.kind in ("CONSTANT", "SHUFFLE"):  # A view, such as a large table's.
        return 0
    if -1 not in (shape := step.layer.get_output(0).shape[:]):
        return int(math.prod(shape))
    if step.kind in ("ELEMENTWISE", "SELECT"):
        return math.prod(np.broadcast_shapes(*(x.shape for x in arrays)))
    if step.kind == "MATRIX_MULTIPLY" and min(x.ndim for x in arrays) > 1:
        rows, columns = -1 if step.layer.op0.name == "TRANSPOSE" else -2, -1 if step.layer.op1.name == "NONE" else -2
        batch = max(math.prod(x.shape[:-2]) for x in arrays)
        return int(batch * arrays[0].shape[rows] * arrays[1].shape[columns])
    if step.kind in ("CONVOLUTION", "DECONVOLUTION"):
        layer, x = step.layer, arrays[0]
        stride = math.prod(layer.stride_nd) ** (1 if step.kind == "DECONVOLUTION" else -1)
        return int(x.size / max(x.shape[-len(layer.stride_nd) - 1], 1) * layer.num_output_maps * stride)
    if step.kind == "GATHER" and step.layer.mode.name == "DEFAULT" and not step.layer.num_elementwise_dims:
        return arrays[0].size // max(int(arrays[0].shape[step.layer.axis]), 1) * arrays[1].size
    position = _SIZE_INPUTS.get(step.kind, len(inputs))
    return math.prod(integers(sizes)) if position < len(inputs) and (sizes := inputs[position]) is not None else 0
