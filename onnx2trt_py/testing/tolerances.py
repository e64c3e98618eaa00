"""How close a model's results must be to the oracle's."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from onnx2trt_py.backend.api import Network, numpy_type
from onnx2trt_py.bindings.ports import Arrays
from onnx2trt_py.emit.exactness import FUSED_PRODUCTS, PRODUCTS
from onnx2trt_py.emit.record import record_of
from onnx2trt_py.evaluator.compare import Judgement, Verdict, judge
from onnx2trt_py.evaluator.compare.tolerances import (
    FLOAT32_TOLERANCE,
    HALF_TOLERANCES,
    QUANTIZED_TOLERANCE,
    TF32_TOLERANCE,
)
from onnx2trt_py.evaluator.compare.verdicts import MARGIN
from onnx2trt_py.model.graph import Body, Node
from onnx2trt_py.model.reader import Model

_MOST_IF_MEASURED, _IF_NOT_MEASURED = 0.5, 0.25  # For a model that the import quantizes.
_ARITHMETIC = (
    "ACTIVATION", "ATTENTION_OUTPUT", "CONVOLUTION", "CUMULATIVE", "DECONVOLUTION", "EINSUM", "ELEMENTWISE",
    "MATRIX_MULTIPLY", "NORMALIZATION", "POOLING", "REDUCE", "RESIZE", "SCALE", "SOFTMAX", "UNARY",
)  # fmt: skip


@dataclass(frozen=True)
class Tolerances:
    """Unless one is `given`, that of the lowest precision inside the model."""

    given: float | None
    is_quantized: bool
    has_halves: bool
    has_float32_products: bool
    default: float
    least: float = 0
    by_norm: bool = False
    """The import has quantized the model, and the oracle has not, so single elements may be far apart."""

    @classmethod
    def for_network(cls, model: Model, network: Network, given: float | None) -> Tolerances:
        report = record_of(network).calibration
        is_quantized = any(map(_quantizes, _computed_nodes(model)))
        layers = [one for one in map(network.get_layer, range(network.num_layers)) if one.type.name in _ARITHMETIC]
        kinds = {(layer.type.name, numpy_type(layer.get_output(0).dtype).name) for layer in layers}
        halves = [HALF_TOLERANCES[dtype] for _, dtype in kinds if dtype in HALF_TOLERANCES]
        has_products = any((kind, "float32") in kinds for kind in PRODUCTS | FUSED_PRODUCTS)
        default = QUANTIZED_TOLERANCE if is_quantized else max(halves, default=FLOAT32_TOLERANCE)
        if report is None or not report.quantized:
            return cls(given, is_quantized, bool(halves), has_products, default)
        expected = min(2 * max(report.errors.values()), _MOST_IF_MEASURED) if report.errors else _IF_NOT_MEASURED
        return cls(given, True, bool(halves), has_products, max(expected, QUANTIZED_TOLERANCE), by_norm=True)

    def with_tf32(self) -> Tolerances:
        return replace(self, least=TF32_TOLERANCE)

    def of(self, outputs: Arrays) -> dict[str, float]:
        usual = {
            name: max(self.default, HALF_TOLERANCES.get(x.dtype.name, FLOAT32_TOLERANCE)) for name, x in outputs.items()
        }
        chosen = usual if self.given is None else dict.fromkeys(outputs, self.given)
        return {name: max(limit, self.least) for name, limit in chosen.items()}


def judge_strictly(expected: Arrays, actual: Arrays, limits: Mapping[str, float]) -> dict[str, Judgement]:
    """As if rounding moved nothing. What matches so needs no nudged runs."""
    return judge(expected, actual, tolerance=limits, nudged=[expected])


def judge_coarsely(
    expected: Arrays, actual: Arrays, limits: Mapping[str, float], nudged: Sequence[Arrays] = ()
) -> dict[str, Judgement]:
    """For rounding that could not be measured. The tolerance bounds the norm, and single elements get a margin."""
    close = judge(expected, actual, tolerance=limits, nudged=nudged)
    wide = {
        name: limits[name] * MARGIN
        for name, one in close.items()
        if one.verdict is Verdict.MISMATCH and one.error is not None and one.error <= limits[name]
    }
    return close | judge({name: expected[name] for name in wide}, actual, tolerance=wide, nudged=nudged)


def _computed_nodes(model: Model) -> Iterator[Node]:
    """All but those that work on an initializer: both sides read the same numbers from quantized weights."""
    bodies: list[Body] = [model.graph, *model.functions.values()]
    while bodies:
        for node in bodies.pop().nodes:
            bodies += node.subgraphs()
            if node.inputs and node.inputs[0] not in model.initializers_by_name:
                yield node


def _quantizes(node: Node) -> bool:
    return "Quantize" in node.op_type or node.op_type.startswith("QLinear")
