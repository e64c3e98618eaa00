"""Finds where the last bits of a float matter: before an index, a size, a rounding, a test, a coordinate or an angle.

Half precision, TF32 and TensorRT's approximate division all ask here. The search goes back from each such use, and ends
at the layers of a neural network proper: their results are approximate whatever follows, and their speed counts.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

from onnx2trt_py.backend.api import Tensor, numpy_type
from onnx2trt_py.emit.dataflow import Dataflow
from onnx2trt_py.emit.hazards import PLUMBING, dequantized
from onnx2trt_py.emit.layer_index import Step
from onnx2trt_py.emit.numbers import Kind, Numbers
from onnx2trt_py.symbolic import dtypes

PRODUCTS = frozenset(["MATRIX_MULTIPLY", "CONVOLUTION", "DECONVOLUTION", "EINSUM"])
FUSED_PRODUCTS = frozenset(["ATTENTION_INPUT", "ATTENTION_OUTPUT", "MOE"])

_ROUNDINGS = frozenset(["ROUND", "FLOOR", "CEIL"])
_ORDERINGS = frozenset(["LESS", "GREATER", "SIGN", "TOPK"])
_OF_ANGLES = frozenset(["SIN", "COS", "TAN"])
_APPROXIMATE = frozenset(["NORMALIZATION", "QUANTIZE", "DYNAMIC_QUANTIZE", *FUSED_PRODUCTS])
_NONLINEAR = frozenset(["ACTIVATION", "PARAMETRIC_RELU", "SOFTMAX", *_APPROXIMATE])
_POINT_LENGTHS = range(1, 5)


class Exactness:
    def __init__(self, flow: Dataflow) -> None:
        self._flow, self._layers = flow, flow.layers
        self._numbers = Numbers(flow)
        self._passed: dict[int, Step] = {}
        rounded: list[Tensor] = []
        ordered: list[Tensor] = []
        placing: list[Tensor] = []  # Coordinates and angles.
        boxes = [*self._layers.boxes]  # A plugin's inputs may be such.
        for step in flow.steps:
            operation = self._layers.operation(step)
            if _rounds(step, operation):
                rounded.append(step.outputs[0])
            elif self._tests_equality(step, operation):
                (ordered if self._finds_extreme(step) or self._guards_against_zero(step) else rounded).extend(
                    step.inputs
                )
            elif operation in _ORDERINGS and _is_float(step.inputs[0]):
                ordered += step.data_inputs
            elif step.kind == "GRID_SAMPLE":
                placing.append(step.inputs[1])
            elif step.kind == "UNARY" and operation in _OF_ANGLES:
                placing.append(step.inputs[0])
            elif step.kind == "NMS" or step.kind.startswith("PLUGIN"):
                boxes += step.data_inputs[: 1 if step.kind == "NMS" else None]
        self._before_rounding = self._search(rounded, lambda product: not self._is_neural(product))
        self.tensors = self._before_rounding | self._search(placing, lambda product: not self._is_neural(product))
        """All that must not be rounded on the way."""
        self.tensors |= self._search(boxes, self.moves_points)
        self.tensors |= self._around_exact_products(ordered)

    def products(self) -> list[Step]:
        """The matrix products and convolutions that must keep all the bits of their factors."""
        return [step for _, step in sorted(self._passed.items()) if step.kind in PRODUCTS]

    def divisions(self) -> list[Step]:
        """Those whose last bit can move a tie. After a network's layers that bit is noise already."""
        found = [step for step in self._producers(self._before_rounding) if self._divides(step)]
        noisy = self._flow.ahead(step.outputs[0] for step in self._products if self._is_neural(step)) if found else ()
        return [step for step in found if step.outputs[0] not in noisy]

    def moves_points(self, step: Step) -> bool:
        """Whether it is a matrix product over so few numbers that they are coordinates, as in a camera's projection."""
        if step.kind != "MATRIX_MULTIPLY":
            return False
        layer, (a, b) = self._layers.typed(step), (x.shape[:] for x in step.inputs)
        lengths = a[-2 if layer.op0.name == "TRANSPOSE" else -1], b[-2 if layer.op1.name == "NONE" else -1]
        return max(lengths) in _POINT_LENGTHS

    def _search(self, uses: list[Tensor], passes_product: Callable[[Step], bool]) -> set[Tensor]:
        def passes(step: Step) -> bool:
            if step.kind in _APPROXIMATE or step.position in self._layers.quantizers:
                return False
            if step.kind in PRODUCTS and not passes_product(step):
                return False
            self._passed[step.position] = step
            return True

        return self._flow.behind(uses, passes)

    def _around_exact_products(self, ordered: list[Tensor]) -> set[Tensor]:
        """An ordering asks less than an equality does, since a classifier's scores are as good with TF32."""
        exact: list[Tensor] = []

        def is_meant_to_be_exact(product: Step) -> bool:
            if self._is_neural(product):
                return False
            kinds = self._numbers.of_factors(product)
            if max(kinds) == Kind.SELECTION:  # TF32 holds both factors.
                return False
            is_whole = Kind.WHOLE in kinds and Kind.FRACTIONS not in kinds
            if is_exact := Kind.SELECTION in kinds or is_whole or self._numbers.has_crowded_table(product):
                exact.append(product.outputs[0])
            return is_exact

        before = self._search(ordered, is_meant_to_be_exact)
        return before & (self._flow.ahead(exact) | self._flow.behind(exact)) if exact else set()

    def _tests_equality(self, step: Step, operation: str) -> bool:
        """Other than in `<=`, and in the tests for NaN and infinity."""
        if step.position in self._layers.quantizers:
            return False
        if step.kind == "NON_ZERO" or (step.kind == "CAST" and numpy_type(step.outputs[0].dtype) == dtypes.BOOL):
            return _is_float(step.inputs[0])
        if operation != "EQUAL" or not _is_float(step.inputs[0]):
            return False
        a, b = step.inputs
        is_special = a is b or any(self._numbers.has_magnitude(x, math.inf) for x in (a, b))
        return not is_special and step.outputs[0] not in self._halves_of_orderings

    def _finds_extreme(self, equality: Step) -> bool:
        """`x == max(x)` is an ordering."""
        operands = self._sources(equality)
        steps = [step for step in self._producers(set(operands)) if step.kind == "REDUCE"]
        return any(self._layers.typed(s).op.name in ("MAX", "MIN") and self._sources(s)[0] in operands for s in steps)

    def _guards_against_zero(self, equality: Step) -> bool:
        """As before a division by a norm. A difference that is compared with zero is a test of equality, though."""
        x, *other = equality.inputs
        if not all(self._numbers.has_magnitude(one, 0) for one in other):
            return False
        step = self._layers.index.origin(x, (*PLUMBING, "UNARY"))
        return step is None or self._layers.operation(step) not in ("SUM", "SUB")

    @functools.cached_property
    def _halves_of_orderings(self) -> set[Tensor]:
        """TensorRT has no `<=`, which is therefore `<` or `==`."""
        found: set[Tensor] = set()
        for step in self._flow.steps:
            if step.kind == "ELEMENTWISE" and self._layers.operation(step) == "OR":
                a, b = map(self._layers.index.producer, step.inputs)
                if a and b and self._layers.operation(a) == "LESS" and self._sources(a) == self._sources(b):
                    found.add(step.inputs[1])
        return found

    def _sources(self, step: Step) -> list[Tensor]:
        return [x and self._layers.index.source(x, PLUMBING) for x in step.inputs]

    def _divides(self, step: Step) -> bool:
        if step.kind == "POOLING":
            return bool(self._layers.typed(step).type.name == "AVERAGE")
        if step.outputs[0] in self._layers.exact_forms:
            return True
        operation = self._layers.typed(step).op.name if step.kind == "REDUCE" else self._layers.operation(step)
        return operation in ("DIV", "FLOOR_DIV", "RECIP", "AVG") and _is_float(step.outputs[0])

    def _producers(self, tensors: set[Tensor]) -> list[Step]:
        return sorted(filter(None, map(self._layers.index.producer, tensors)), key=lambda step: step.position)

    def _is_neural(self, product: Step) -> bool:
        """Whether it multiplies a network's activations, other than to move points or to take a weighted mean."""
        factors = product.data_inputs[:2]
        if product.position in self._layers.record.tf32_safe or self.moves_points(product):
            return False
        if any(dequantized(self._layers, x) is not None for x in factors):
            return True
        return not self._activations.isdisjoint(factors) and not any(map(self._adds_up_to_one, factors))

    def _adds_up_to_one(self, x: Tensor) -> bool:
        """Whether it is a softmax, or is divided by a sum as in one that is spelled out."""
        origin = functools.partial(self._layers.index.origin, through=PLUMBING)
        if (step := origin(x)) is None or self._layers.operation(step) != "DIV":
            return step is not None and step.kind == "SOFTMAX"
        return (total := origin(step.inputs[1])) is not None and total.kind == "REDUCE"

    @functools.cached_property
    def _products(self) -> list[Step]:
        return [step for step in self._flow.steps if step.kind in PRODUCTS]

    @functools.cached_property
    def _activations(self) -> set[Tensor]:
        """What has been through a product and then through something nonlinear."""
        linear = self._flow.ahead(step.outputs[0] for step in self._products)
        return self._flow.ahead(x for step in self._producers(linear) if self._is_nonlinear(step) for x in step.outputs)

    def _is_nonlinear(self, step: Step) -> bool:
        operation = self._layers.operation(step)
        return step.kind in _NONLINEAR or operation in ("MAX", "MIN", "POW", "ERF", "EXP", "SIN", "COS")


def _rounds(step: Step, operation: str) -> bool:
    if operation == "CAST":
        return dtypes.is_integer(numpy_type(step.outputs[0].dtype)) and _is_float(step.inputs[0])
    return operation in _ROUNDINGS or (operation == "FLOOR_DIV" and _is_float(step.outputs[0]))


def _is_float(x: Tensor) -> bool:
    return dtypes.is_float(numpy_type(x.dtype))
