"""Whether quantizing has made an engine faster on this GPU."""

from __future__ import annotations

import statistics
from dataclasses import dataclass, replace
from pathlib import Path

from onnx2trt_py.backend import cuda
from onnx2trt_py.backend.log import log
from onnx2trt_py.compiler.builder.progress import Progress
from onnx2trt_py.compiler.compile import Compiled, compile
from onnx2trt_py.compiler.self_check import check
from onnx2trt_py.emit.record import record_of
from onnx2trt_py.engine.plan import Plan
from onnx2trt_py.engine.runtime.inference import infer
from onnx2trt_py.errors import Onnx2TrtError

_WARM_UP_MS, _RUNS = 200, 20


@dataclass(frozen=True)
class Speed:
    """The median time of a run, in milliseconds."""

    quantized: float
    half: float
    half_type: str

    def __str__(self) -> str:
        verdict = "is slower than" if self.quantized > self.half else "is at least as fast as"
        times = f"{self.quantized:.3g} ms against {self.half:.3g} ms"
        return f"On this GPU the quantized engine {verdict} one with --{self.half_type}: {times}."


def beside_half_precision(model: Path, compiled: Compiled, progress: Progress | None = None) -> Speed | None:
    """Builds the model again in 16 bits, and times both. None if the build quantized nothing, or no engine may run."""
    settings, report = compiled.settings, record_of(compiled.network).calibration
    if report is None or not report.quantized or check.obstacle(settings):
        return None
    half = settings.half or "fp16"
    plain = replace(settings.without_samples(), precision=half, self_check=False, timing_cache=None, failing_graph=None)
    try:
        quantized = _milliseconds(compiled)
        return Speed(quantized, _milliseconds(compile(model, plain, progress=progress, seeks_node=False)), half)
    except Onnx2TrtError as error:  # The engine that was asked for is there all the same.
        log.warning("the engine was not timed beside one with --%s: %s", half, error)
        return None


def _milliseconds(compiled: Compiled) -> float:
    """On random inputs, at the first profile's optimum. The copy of the plan takes its GPU memory with it."""
    with cuda.selected(compiled.settings.gpu):
        plan = Plan(compiled.plan.trt, compiled.plan.content, compiled.settings)
        return statistics.median(infer(plan, warm_up=_WARM_UP_MS, iterations=_RUNS).milliseconds)
