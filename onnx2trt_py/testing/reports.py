"""What `verify` reports."""

from __future__ import annotations

from dataclasses import dataclass, field

from onnx2trt_py.emit.record import CalibrationReport, PrecisionReport
from onnx2trt_py.evaluator.compare import Judgement, Verdict
from onnx2trt_py.model.tensors import Array


@dataclass(frozen=True)
class Comparison:
    name: str
    dtype: str
    shape: tuple[int, ...]
    verdict: Verdict
    error: float | None
    """The norm of the difference over the oracle's norm. None where that is no finite number."""
    problem: str | None
    """Why it is no match."""
    remark: str | None
    """What a match had to allow for."""
    sample: str | None = None
    """Among several, the one with the worst result, which is this."""

    @classmethod
    def of(cls, name: str, actual: Array, found: Judgement, sample: str | None = None) -> Comparison:
        problem, remark = (None, found.reason or None) if found.verdict is Verdict.MATCH else (found.reason, None)
        return cls(name, actual.dtype.name, actual.shape, found.verdict, found.error, problem, remark, sample)


@dataclass(frozen=True)
class Divergence:
    node: str
    operator: str
    output: Comparison


@dataclass(frozen=True)
class Closeness:
    """To the float original, over all samples. A figure that does not apply is None."""

    error: float | None
    cosine: float | None
    top_1: float | None
    """The share of rows along the last axis whose largest element is in the same place, or of equal integers."""
    top_5: float | None
    """The share of each row's five largest that are among the original's five."""


@dataclass(frozen=True)
class Agreement:
    name: str
    engine: Closeness
    oracle: Closeness


@dataclass(frozen=True)
class Verification:
    """True if every output matches."""

    verdict: Verdict
    advice: str | None
    """Where nothing was shown: what would show more."""
    backend: str
    device: str
    why_not_gpu: str | None
    oracle: str
    samples: int
    input_shapes: dict[str, tuple[int, ...]]
    """Of the first sample."""
    outputs: list[Comparison]
    divergence: Divergence | None
    """On a mismatch, the first node that is wrong although its inputs are right."""
    reference: list[Agreement] = field(default_factory=list)
    compared_with_itself: list[str] = field(default_factory=list)
    """The operators whose converters have `reference=True`, so that a mistake in them is on both sides."""
    random_nodes: dict[str, bool] = field(default_factory=dict)
    """By name: whether the oracle was given the engine's numbers. If not, what depends on the node cannot match."""
    precision: PrecisionReport | None = None
    calibration: CalibrationReport | None = None

    def __bool__(self) -> bool:
        return self.verdict is Verdict.MATCH
