"""Whether a condition on sizes comes out the same for all inputs that the optimization profiles allow."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np

from onnx2trt_py.backend.api import Tensor, numpy_type
from onnx2trt_py.emit.emitter import Emitter
from onnx2trt_py.emit.record import InputAxis
from onnx2trt_py.emit.spans import Span
from onnx2trt_py.symbolic import bounds, dtypes
from onnx2trt_py.symbolic.shapes import Symbol

_MAX_DEPTH = 60


def decided(emitter: Emitter[Any], condition: Tensor, ranges: Mapping[InputAxis, tuple[int, int]]) -> bool | None:
    """None if it may go either way. The build checks its profiles against each range that a decision has used."""
    layers, used = emitter.layers, {}

    def range_of(symbol: Symbol) -> bounds.Interval | None:
        tensor, axis = symbol.operands
        if symbol.kind != "DIMENSION" or not tensor.is_network_input or (key := (tensor.name, axis)) not in ranges:
            return None
        used[key] = ranges[key]
        return ranges[key]

    def compare(operation: str, *operands: Tensor) -> bool | None:
        """A single operand is compared with 0."""
        if not dtypes.is_integer(numpy_type(operands[0].dtype)):
            return None
        a, b, *_ = *(emitter.checks.spans.of(emitter.wrap(x)) for x in operands), Span(0, 0)
        if a.low is None or a.high is None or b.low is None or b.high is None:
            return None
        least, most = bounds.interval(a.low - b.high, range_of)[0], bounds.interval(a.high - b.low, range_of)[1]
        possible = {"LESS": least < 0, "EQUAL": least <= 0 <= most, "GREATER": most > 0}
        return None if possible.pop(operation) == (otherwise := any(possible.values())) else not otherwise

    @functools.cache
    def truth(tensor: Tensor, depth: int) -> bool | None:
        if numpy_type(tensor.dtype) != dtypes.BOOL:
            return _negated(compare("EQUAL", tensor))
        if not depth or (step := layers.index.producer(tensor)) is None:
            return None
        match operation := layers.operation(step):
            case "EQUAL" | "LESS" | "GREATER":
                return compare(operation, *step.inputs)
            case "CAST" | "IDENTITY" | "SHUFFLE":
                return truth(step.inputs[0], depth - 1)
            case "NOT":
                return _negated(truth(step.inputs[0], depth - 1))
            case "CONSTANT" if (array := layers.record.weights_of(step.position)) is not None:
                return bool(np.all(array))
            case "AND" | "OR" | "XOR":
                a, b = (truth(x, depth - 1) for x in step.inputs)
                if operation != "XOR" and (operation == "OR") in (a, b):
                    return operation == "OR"
                return None if a is None or b is None else a != b if operation == "XOR" else a
        return None

    if (verdict := truth(condition, _MAX_DEPTH)) is not None:
        layers.record.ranges |= used
    return verdict


def _negated(truth: bool | None) -> bool | None:
    return None if truth is None else not truth
