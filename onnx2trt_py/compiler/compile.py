"""`compile`: the one way from a model to an engine."""

from __future__ import annotations

import functools
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from onnx2trt_py.backend import cuda
from onnx2trt_py.backend.api import Network, module_of
from onnx2trt_py.compiler.bisect import node_at_fault
from onnx2trt_py.compiler.builder.building import BuildFailed
from onnx2trt_py.compiler.builder.process import BuilderProcess
from onnx2trt_py.compiler.builder.progress import Progress
from onnx2trt_py.compiler.error_budget import measured
from onnx2trt_py.compiler.importing import Source, import_for_build, source_files
from onnx2trt_py.compiler.self_check.check import Built, Checker, SelfCheck
from onnx2trt_py.compiler.state.forms import with_state
from onnx2trt_py.engine.plan import Plan
from onnx2trt_py.engine.signature import Signature
from onnx2trt_py.files import require_destinations
from onnx2trt_py.model.reader import Model
from onnx2trt_py.settings.record import PathLike, Settings


@dataclass(frozen=True)
class Compiled:
    plan: Plan
    network: Network
    signature: Signature
    settings: Settings
    """These give the same network again, with nothing left to measure or to search for."""
    model: Model
    import_seconds: float
    build_seconds: float
    self_check: SelfCheck
    kernels: bytes
    """Those that TensorRT-RTX compiled for the self-check, as the content of a runtime cache, or nothing."""


def compile(
    model: Any,
    settings: Settings,
    path: PathLike | None = None,
    progress: Progress | None = None,
    *,
    seeks_node: bool = True,
) -> Compiled:
    """`model` and `path` are as for `OnnxParser.parse`. `seeks_node` spends a minute on the cause of a failed build."""
    start, source = time.perf_counter(), Source(model, Path(path) if path else None)
    loaded = source.load(settings)
    files = source_files(loaded, settings)
    require_destinations(files, [settings.timing_cache, settings.save_scales])
    if graph := settings.failing_graph:
        require_destinations(files, [graph, graph.with_suffix(".npz")], are_models=True)

    with Checker(source, loaded, settings, progress) as checker:
        with cuda.selected(
            settings.gpu if settings.samples or settings.keep_fp32 or settings.calibration_table else None
        ):
            settings = measured(loaded, settings, progress)
        settings = with_state(loaded, settings)
        build = functools.partial(_build, source, loaded, progress, seeks_node)
        first = build(settings)
        import_seconds = time.perf_counter() - start - first.seconds
        with cuda.selected(settings.gpu):
            (settings, network, signature, content, _), report = checker.checked(first, build)
            plan = Plan(module_of(network), content, settings, sources=files)
        kernels = checker.kernels()
    if settings.lean_runtime or settings.tempdir or settings.tempfile_controls:
        plan.load()  # These settings concern loading alone, so only that can try them.
    seconds = import_seconds, first.seconds
    return Compiled(plan, network, signature, settings, loaded, *seconds, report, kernels)


def _build(source: Source, model: Model, progress: Progress | None, seeks_node: bool, settings: Settings) -> Built:
    with BuilderProcess(source, model, settings) as builder, cuda.selected(settings.gpu):
        network, profiles = import_for_build(model, settings)
        signature, imported = Signature.of_network(network, profiles), time.perf_counter()
        try:
            content = builder.finish(network, profiles, progress)
        except BuildFailed as failure:
            raise node_at_fault(failure, source, settings, signature) if seeks_node else failure from None
    return Built(settings, network, signature, content, time.perf_counter() - imported)
