"""The self-check of a build: run, compare, repair, and report."""

from __future__ import annotations

import contextlib
import shlex
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, NamedTuple

from onnx2trt_py.backend import cuda
from onnx2trt_py.backend.api import Network
from onnx2trt_py.backend.log import log
from onnx2trt_py.compiler.bisect import quietly
from onnx2trt_py.compiler.builder.progress import Progress
from onnx2trt_py.compiler.importing import Source
from onnx2trt_py.compiler.self_check.cases import EVALUATION_SECONDS, Reference, inputs_for
from onnx2trt_py.compiler.self_check.gpu_process import GpuProcess
from onnx2trt_py.compiler.self_check.repair import Candidates, Remedy, find_remedies, with_remedies
from onnx2trt_py.compiler.self_check.shrinking import write_failing_graph
from onnx2trt_py.compiler.self_check.trials import Trial, try_engine
from onnx2trt_py.engine.signature import Signature
from onnx2trt_py.errors import Onnx2TrtError, quoted
from onnx2trt_py.model.reader import Model
from onnx2trt_py.settings.record import Settings

_RUN_SECONDS = 300.0  # TensorRT-RTX compiles its kernels in that time.
_SEARCH_SECONDS = 600.0
_SEARCH_SECONDS_AFTER_TIMEOUT = 120.0
_PATIENCE = 3  # A trial may take so many times as long as the first engine did, and a minute more.
_PHASE = "Checking the engine"
_GAPS_SHOWN = 3
_WAY_OUT = "--no-self-check (self_check=False) gives the engine as it is."


class Built(NamedTuple):
    settings: Settings
    network: Network
    signature: Signature
    content: Any
    seconds: float


@dataclass(frozen=True)
class Repair:
    fault: str
    nodes: list[str]
    barriers: list[str]
    respell: list[str]
    """All that the engine has of both. With these settings, any import gives the repaired network."""
    failing_graph: Path | None

    def __str__(self) -> str:
        flags = [f"--barrier={shlex.quote(name)}" for name in self.barriers]
        flags += [f"--respell={shlex.quote(name)}" for name in self.respell]
        keywords = [f"{key}={names!r}" for key in ("barriers", "respell") if (names := getattr(self, key))]
        means = "Other layers, which may be much slower," if self.respell else "Barriers"
        written = f" The smallest graph that fails is in {self.failing_graph}." if self.failing_graph else ""
        return (
            f"TensorRT miscompiled the model: {self.fault}. {means} at the nodes {quoted(self.nodes)} repaired the "
            f"engine. To repeat that without a GPU, give {' '.join(flags)}, or {', '.join(keywords)} in Python."
            f"{written}"
        )


@dataclass(frozen=True)
class SelfCheck:
    checked: Literal["whole", "in part", "not at all"]
    compared: list[str] = field(default_factory=list)
    """The samples and ends of profiles at which an output matched."""
    gaps: list[str] = field(default_factory=list)
    """What was not compared, and why."""
    repair: Repair | None = None
    seconds: float = 0.0

    def __str__(self) -> str:
        gaps = "; ".join(self.gaps[:_GAPS_SHOWN])
        gaps += f"; and {more} more" if (more := len(self.gaps) - _GAPS_SHOWN) > 0 else ""
        if self.checked == "not at all":
            return f"The engine was not checked: {gaps}."
        matches = f"it matches the CPU evaluator at {', '.join(self.compared)} ({self.seconds:.1f} s)"
        return f"The engine was checked {self.checked}: {matches}." + f" Left open: {gaps}." * bool(gaps)


class Miscompiled(Onnx2TrtError):
    """The engine gives wrong values or fails on valid inputs, and nothing repairs it."""


def obstacle(settings: Settings) -> str | None:
    """Why no check can be made. It leaves CUDA unstarted."""
    if not settings.self_check:
        return "the self-check is turned off"
    if settings.device == "cpu" or not cuda.has_driver():
        return "there is no GPU to run it on" if settings.device != "cpu" else "its calls run on the CPU"
    if settings.strip_weights:
        return "it has no weights"
    if settings.dla_core is not None:
        return "the evaluator does not model DLA's arithmetic"
    return None


class Checker(contextlib.ExitStack):
    """Make it before the build, so that its process starts meanwhile."""

    def __init__(
        self, source: Source, model: Model, settings: Settings, progress: Progress | None, gpu: GpuProcess | None = None
    ) -> None:
        """`settings` still have their samples. Several checks may share a `gpu`."""
        super().__init__()
        self._source, self._model, self._samples, self._progress = source, model, settings.samples, progress
        self._obstacle = obstacle(settings)
        if self._obstacle is None:
            self._gpu = gpu or self.enter_context(GpuProcess(settings))

    def checked(self, built: Built, build: Callable[[Settings], Built]) -> tuple[Built, SelfCheck]:
        """The same engine or a repaired one. Raises `Miscompiled`."""
        start = time.perf_counter()
        if self._obstacle is not None:
            return built, SelfCheck("not at all", gaps=[self._obstacle])
        built, report = self._checked(built, build)
        report = replace(report, seconds=time.perf_counter() - start)
        log.info("%s", report)
        return built, report

    def kernels(self) -> bytes:
        return self._gpu.kernels() if self._obstacle is None else b""

    def _checked(self, built: Built, build: Callable[[Settings], Built]) -> tuple[Built, SelfCheck]:
        reference = Reference(built.network, built.signature, built.settings)
        if self._progress:
            self._progress.start(_PHASE, 2)
        # The GPU compiles its kernels while the evaluator works, unless that gets nowhere.
        reference.add_cases(inputs_for(built.network, built.signature, self._samples), lambda: self._load(built))
        if self._progress:
            self._progress.advance(_PHASE, 1)
        first = self._first_trial(built, reference)
        if self._progress:
            self._progress.finish(_PHASE)
        if first is None or _cause(first) not in ("values", "engine", "sizes", "time"):
            return built, _report(reference, first)

        fault = first.mismatch or f"the engine does not run: {first.failure and first.failure.reason}"
        log.warning("%s; looking for a repair", fault)
        candidates, written = Candidates.of(self._model, built.network), None
        with quietly():
            repaired = self._repaired(reference, built, first, candidates, build)
            if (path := built.settings.failing_graph) and first.mismatch:
                arguments = self._gpu, self._model, built.settings, reference.cases, self._progress
                written = path if write_failing_graph(path, *arguments) else None
        if repaired is not None:
            mended, remedies, last = repaired
            nodes = dict.fromkeys(node for one in remedies for node in candidates.nodes_around[one.name])
            repair = Repair(fault, [*nodes], [*mended.settings.barriers], [*mended.settings.respell], written)
            log.warning("%s", repair)
            return mended, replace(_report(reference, last), repair=repair)
        if _cause(first) == "time":  # Others may have kept the GPU busy.
            log.warning("no repair was found, so calls of this engine may not end")
            return built, _report(reference, first)
        if first.mismatch is None:
            raise Miscompiled(f"on valid inputs {fault}\nNothing repairs it. {_WAY_OUT}")
        advice = "--failing-graph FILE writes the smallest graph that fails, for a report to NVIDIA"
        if path:
            advice = f"The smallest graph that fails is in {path}" if written else "No part of it fails on its own"
        raise Miscompiled(
            f"the engine differs from the CPU evaluator, and nothing repairs it: {fault}.\n{advice}. {_WAY_OUT}"
        )

    def _first_trial(self, built: Built, reference: Reference) -> Trial | None:
        has_failed = False
        while reference.cases:
            trial = try_engine(self._gpu, reference)
            if trial.mismatch or (failure := trial.failure) is None:
                return trial
            if failure.cause == "sizes" and trial.unfinished and trial.unfinished.is_minimum:
                # A minimum is 1 unless one is given, and need not be a size that the model takes.
                reference.leave_out(trial.unfinished, failure.reason)
            elif failure.cause == "engine" and not has_failed:  # Once may be the machine's fault.
                log.warning("the engine does not run, and is tried again: %s", failure.reason)
                has_failed = True
            else:
                return trial
            self._load(built)
        return None

    def _load(self, built: Built) -> None:
        self._gpu.load(self._source, built.settings, _RUN_SECONDS, built.content)

    def _repaired(
        self,
        reference: Reference,
        built: Built,
        first: Trial,
        candidates: Candidates,
        build: Callable[[Settings], Built],
    ) -> tuple[Built, list[Remedy], Trial] | None:
        seconds = 60 + _PATIENCE * (built.seconds + EVALUATION_SECONDS + (first.seconds if first.mismatch else 0))

        def repairs(remedies: list[Remedy]) -> bool:
            self._gpu.load(self._source, with_remedies(built.settings, remedies), seconds)
            return try_engine(self._gpu, reference).repairs(first)

        limit = _SEARCH_SECONDS_AFTER_TIMEOUT if _cause(first) == "time" else _SEARCH_SECONDS
        for remedies in find_remedies(candidates, repairs, limit, self._progress):
            with contextlib.suppress(Onnx2TrtError):
                self._load(mended := build(with_remedies(built.settings, remedies)))
                if (last := try_engine(self._gpu, reference)).repairs(first):
                    return mended, remedies, last
        return None


def _cause(trial: Trial) -> str | None:
    return "values" if trial.mismatch else trial.failure.cause if trial.failure else None


def _report(reference: Reference, trial: Trial | None) -> SelfCheck:
    gaps = [f"output {name!r} is random" for name in reference.random_outputs]
    gaps += [f"at {place}, {reason}" for place, reason in reference.left_out.items()]
    if trial is None:
        return SelfCheck("not at all", gaps=gaps)
    if failure := trial.failure:
        gaps.insert(0, failure.reason if failure.cause == "loading" else f"it does not run: {failure.reason}")
    gaps += [f"output {name!r} shows nothing at {place}: {why}" for (name, place), why in trial.unshown.items()]
    places = {place for _, place in trial.matched}
    compared = list(dict.fromkeys(case.place for case in reference.cases if case.place in places))
    return SelfCheck("not at all" if not compared else "in part" if gaps else "whole", compared, gaps)
