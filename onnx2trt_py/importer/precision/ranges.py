"""Follows, with no data, the values that may be too large or too small for 16 bits.

A square, an exponential or a long sum is wide, and so is what is computed from it, until something normalizes it.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np

from onnx2trt_py.arrays.value import Value
from onnx2trt_py.importer.precision import constants
from onnx2trt_py.importer.precision import operators as kinds
from onnx2trt_py.model.graph import Node
from onnx2trt_py.model.tensors import Array, DType, bit_width
from onnx2trt_py.symbolic.dtypes import FLOAT32

_SHORT_SUM = 64

CONSTANT = "a constant beyond the type's range"
DIVISION = "a division by what may be tiny"
EXPONENTIAL = "an exponential or a power"
SIZE = "a size"
SUM = "a long sum"


@dataclass(frozen=True)
class Step:
    """An operator on its inputs."""

    op_type: str
    inputs: list[Any]
    attributes: dict[str, Any]
    places: list[int]  # Of the inputs that 16 bits would apply to.

    @classmethod
    def of(cls, op_type: str, inputs: list[Any], attributes: dict[str, Any]) -> Step:
        data = inputs[:1] if op_type in kinds.FIRST_INPUT_ONLY else inputs
        places = [index for index, x in enumerate(data) if isinstance(x, Value) and x.dtype == FLOAT32]
        return cls(op_type, inputs, attributes, places)

    @property
    def operands(self) -> list[Value]:
        return [self.inputs[index] for index in self.places]

    @property
    def dequantizes_bytes(self) -> bool:
        stored = self.value(0)
        return self.op_type == "DequantizeLinear" and stored is not None and bit_width(stored.dtype) >= 8

    def with_operands(self, operands: Sequence[Value]) -> list[Any]:
        given = dict(zip(self.places, operands, strict=True))
        return [given.get(index, x) for index, x in enumerate(self.inputs)]

    def value(self, index: int) -> Value | None:
        return next((x for x in self.inputs[index : index + 1] if isinstance(x, Value)), None)

    def is_constant(self, index: int) -> bool:
        return (x := self.value(index)) is not None and x.constant is not None


class Ranges:
    def __init__(self, dtype: DType) -> None:
        limits = ml_dtypes.finfo(dtype)
        self._largest, self._smallest = float(limits.max), float(limits.smallest_normal)
        self._wide: dict[Value, str] = {}
        self._wide_names: dict[str, str] = {}  # If and Loop hand a value on as another one.
        self._within_one: set[Value] = set()
        self._peaks: dict[object, float] = {}

    def why_wide(self, x: Value, *, is_bias: bool = False) -> str | None:
        """A bias may vanish unharmed; a tiny factor or an epsilon may not."""
        if x.constant is None:
            return self._wide.get(x)
        if (root := x.root()) not in self._peaks:
            self._peaks[root] = constants.peak(x.constant)
        peak, may_vanish = self._peaks[root], is_bias and x.constant.size > 1
        return CONSTANT if peak > self._largest or (0 < peak < self._smallest and not may_vanish) else None

    def is_beyond_range(self, array: Array) -> bool:
        peak = constants.peak(array)
        return peak > self._largest or 0 < peak < self._smallest

    def mark(self, x: Value, reason: str | None) -> None:
        if reason:
            self._wide.setdefault(x, reason)

    def objection(self, step: Step) -> str | None:
        """Why the step needs float32's range, if it does."""
        fill = step.attributes.get("value") if step.op_type == "ConstantOfShape" else None
        if isinstance(fill, np.ndarray) and fill.dtype == FLOAT32 and self.is_beyond_range(fill):
            return CONSTANT
        return _origin(step) or self._wide_operand(step)

    def _wide_operand(self, step: Step) -> str | None:
        # From 8 bits on, a dequantize layer takes a float32 scale whatever type it gives.
        places = () if step.dequantizes_bytes else step.places
        reasons = (self.why_wide(step.inputs[i], is_bias=step.op_type == "Add" or i >= 2) for i in places)
        return next(filter(None, reasons), None)

    def note(self, step: Step, outputs: Sequence[Value]) -> None:
        """For a step that was computed in float32."""
        for y in outputs:
            self.mark(y, self._of_result(step))

    def _of_result(self, step: Step) -> str | None:
        op_type = step.op_type
        if op_type in kinds.BOUNDED or op_type in kinds.COMPOSED or not op_type:
            return None
        if op_type == "Conv":  # Or one exponential would keep the rest of a network without norms in float32.
            return CONSTANT if any(x.is_weight and self.why_wide(x, is_bias=True) for x in step.operands) else None
        if op_type in ("Pow", "Mul") and step.value(0) in self._within_one and _origin(step) == EXPONENTIAL:
            return None if op_type == "Mul" or step.is_constant(1) else EXPONENTIAL
        if op_type == "Clip" and step.is_constant(1) and step.is_constant(2):
            return next(filter(None, map(self.why_wide, step.operands[1:])), None)
        if op_type == "Div" and not step.is_constant(1):
            return DIVISION if step.is_constant(0) else None
        if op_type == "Mul" and sum(self._wide.get(x) == DIVISION for x in step.operands) == 1:
            return DIVISION if step.is_constant(0) or step.is_constant(1) else None  # The quotient, in two steps.
        return self.objection(step)

    def enter(self, node: Node, inputs: Sequence[Any]) -> None:
        self._recall(node.inputs, inputs)
        for graph in node.subgraphs():
            self._remember([port.name for port in graph.inputs][::-1], inputs[::-1])

    def leave(self, node: Node, results: Sequence[Any]) -> None:
        for graph in node.subgraphs():
            self._recall(graph.output_names[::-1], results[::-1])
        self._remember(node.outputs, results)
        if node.op_type in kinds.WITHIN_ONE and not node.domain:
            self._within_one.update(y for y in results if isinstance(y, Value))

    def _recall(self, names: Sequence[str], inputs: Sequence[Any]) -> None:
        for name, x in zip(names, inputs, strict=False):
            if isinstance(x, Value):
                self.mark(x, self._wide_names.get(name))

    def _remember(self, names: Sequence[str], items: Sequence[Any]) -> None:
        for name, x in zip(names, items, strict=False):
            if isinstance(x, Value) and x in self._wide:
                self._wide_names[name] = self._wide[x]
            else:
                self._wide_names.pop(name, None)


def _origin(step: Step) -> str | None:
    """Why the step may give a wide value, whatever its inputs."""
    op_type, first, second = step.op_type, step.value(0), step.value(1)
    if op_type == "Reciprocal" or (op_type == "Div" and not step.is_constant(1)):
        return DIVISION
    if op_type == "Pow":
        is_negative = second is not None and second.constant is not None and bool((second.constant < 0).any())
        return DIVISION if is_negative else EXPONENTIAL
    if op_type in kinds.EXPONENTIALS or (op_type == "Mul" and first is second):
        return EXPONENTIAL
    if op_type in kinds.SUMS and not (op_type == "ReduceSum" and _terms(step) <= _SHORT_SUM):
        return SUM
    if op_type == "Cast" and first is not None and first.known is not None and first.constant is None:
        return SIZE
    return None


def _terms(step: Step) -> float:
    """How many numbers each result of a reduction comes from."""
    x, given = step.value(0), step.value(1)
    axes = step.attributes.get("axes") if given is None else given.known
    if x is None or (given is not None and given.constant is None):
        return math.inf
    chosen = {int(axis) % max(x.rank, 1) for axis in np.ravel([] if axes is None else axes)} or range(x.rank)
    return math.prod(size if isinstance(size, int) else math.inf for i, size in enumerate(x.shape) if i in chosen)
