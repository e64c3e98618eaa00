"""The node at which a model's results first depart from the oracle's."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import ml_dtypes
import numpy as np

from onnx2trt_py.bindings.ports import Arrays, is_float
from onnx2trt_py.emit.record import PrecisionReport
from onnx2trt_py.evaluator.compare import Judgement, Verdict
from onnx2trt_py.evaluator.compare.tolerances import HALF_TOLERANCES
from onnx2trt_py.importer.precision.choice import TYPES
from onnx2trt_py.model.graph import Node
from onnx2trt_py.model.reader import Model
from onnx2trt_py.model.tensors import Array
from onnx2trt_py.testing.reports import Comparison, Divergence
from onnx2trt_py.testing.tolerances import Tolerances, judge_coarsely, judge_strictly

_INFINITE_ON_PURPOSE = ("Constant", "ConstantOfShape", "Log")


class Search:
    """Through all the tensors of a run: ours, and the oracle's."""

    def __init__(
        self, model: Model, tolerances: Tolerances, report: PrecisionReport | None, actual: Arrays, expected: Arrays
    ) -> None:
        self._model, self._tolerances, self._report = model, tolerances, report
        self.actual, self.expected = actual, expected

    def first_wrong(self) -> Divergence | None:
        """The first node that is wrong although its inputs are right, or the overflow behind it.

        What rounding does to the tensors inside is not measured, so a plain fault goes before a slight one.
        """
        for judge in (judge_coarsely, judge_strictly):
            for node, comparison in self._differences(judge):
                return self._overflow_behind(node, self.actual) or Divergence(node.name, node.op_type, comparison)
        return None

    def first_overflow(self) -> Divergence | None:
        overflows = (self._overflow_behind(node, self.actual) for node, _ in self._differences(judge_coarsely))
        return next(filter(None, overflows), None)

    def _differences(self, judge: Callable[..., dict[str, Judgement]]) -> Iterator[tuple[Node, Comparison]]:
        for node in self._model.graph.nodes:
            for name in filter(self.expected.__contains__, node.outputs):
                actual, expected = ({name: x} for x in self._comparable(self.actual[name], self.expected[name]))
                found = judge(expected, actual, self._tolerances.of(expected))
                if found[name].verdict is Verdict.MISMATCH:
                    yield node, Comparison.of(name, actual[name], found[name])

    def _comparable(self, actual: Array, expected: Array) -> tuple[Array, Array]:
        if expected.dtype == np.uint8 and is_float(actual.dtype) and actual.itemsize == 1:
            expected = expected.view(actual.dtype)  # onnxruntime gives the bytes of 8-bit floats.
        if self._tolerances.is_quantized and actual.dtype == expected.dtype != np.bool_ and actual.itemsize == 1:
            return actual.astype(np.float32), expected.astype(np.float32)  # A few may be a step apart.
        return actual, expected

    def _overflow_behind(self, culprit: Node, tensors: Arrays) -> Divergence | None:
        """onnxruntime keeps float16 in float32 between nodes, so an overflow shows only where it is divided away."""
        suspects, found = set(culprit.outputs), None
        for node in reversed(self._model.graph.nodes):
            if not suspects.isdisjoint(node.outputs):
                infinite = [name for name in node.inputs if not self._is_finite(name, tensors)]
                suspects.update(infinite)
                if not infinite and node.op_type not in _INFINITE_ON_PURPOSE:
                    found = self._overflow_in(node, tensors) or found
        return found

    def _is_finite(self, name: str, tensors: Arrays) -> bool:
        initializer = self._model.initializers_by_name.get(name)
        array = tensors.get(name) if initializer is None else initializer.read()
        return array is None or not is_float(array.dtype) or bool(np.isfinite(array).all())

    def _overflow_in(self, node: Node, tensors: Arrays) -> Divergence | None:
        report = self._report if self._report and node.name in self._report.narrowed else None
        for name in filter(tensors.__contains__, node.outputs):
            array = tensors[name]
            dtype = TYPES[report.precision] if report else array.dtype
            if dtype.name in HALF_TOLERANCES and (count := int(np.isinf(array).sum())):
                largest = float(ml_dtypes.finfo(dtype).max)
                problem = f"it overflowed {dtype.name}: {count} of {array.size} elements are beyond {largest:g}"
                problem += "; pass --samples or --keep-fp32" if report else ""
                output = Comparison.of(name, array, Judgement(Verdict.MISMATCH, None, problem))
                return Divergence(node.name, node.op_type, output)
        return None
