"""`max_error`: a search, on the CPU evaluator, for the nodes that must stay in float32."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace

from onnx2trt_py.backend.api import Network
from onnx2trt_py.bindings.feeds import each_sample
from onnx2trt_py.bindings.ports import Arrays
from onnx2trt_py.compiler.bisect import fewest
from onnx2trt_py.compiler.builder.progress import Progress
from onnx2trt_py.compiler.calibrating import BuildHost
from onnx2trt_py.compiler.importing import import_model, with_chosen_nodes
from onnx2trt_py.emit.record import PrecisionReport, record_of
from onnx2trt_py.errors import Onnx2TrtError
from onnx2trt_py.evaluator import evaluate
from onnx2trt_py.evaluator.compare.measures import output_error
from onnx2trt_py.model.reader import Model
from onnx2trt_py.settings.record import Settings

_PHASE = "Choosing the nodes that stay in float32"


def measured(model: Model, settings: Settings, progress: Progress | None = None) -> Settings:
    """Settings that give the same network every time, with nothing left to measure or to search for."""
    return with_chosen_nodes(model, _within_max_error(model, settings, progress), BuildHost(progress))


def _within_max_error(model: Model, settings: Settings, progress: Progress | None) -> Settings:
    """Settings that keep so many nodes in float32 that each output on the samples is within the error of float32's."""
    if (limit := settings.max_error) is None or settings.calibrates:  # Calibration has a search of its own.
        return settings
    given, settings = settings.samples, with_chosen_nodes(model, settings)
    network = import_model(model, settings)
    samples = list(each_sample(network, given))
    exact = _run(import_model(model, replace(settings, precision=None, kept={})), samples)
    reason = f"needed for an error within {limit:g}"

    def keeping(nodes: Collection[str]) -> Settings:
        return replace(settings, kept=dict.fromkeys(nodes, reason) | dict(settings.kept))

    def error_of(candidate: Network) -> float:
        pairs = zip(_run(candidate, samples), exact, strict=True)
        return max(output_error(ours[name], theirs[name]) for ours, theirs in pairs for name in theirs)

    if (error := error_of(network)) <= limit:
        return settings
    verdicts: dict[frozenset[str], bool] = {}

    def suffices(kept: Collection[str]) -> bool:
        candidate = import_model(model, keeping(kept))
        narrowed = frozenset(_report(candidate).narrowed)  # Releasing a node whose inputs are float32 changes nothing.
        if narrowed not in verdicts:
            verdicts[narrowed] = error_of(candidate) <= limit
        return verdicts[narrowed]

    # Products gain the most from 16 bits, so they are the first to use up the error.
    nodes = _report(network).narrowed
    groups = [[node for node in nodes if nodes[node] == first] for first in (True, False)]
    kept = fewest(groups, suffices, progress, _PHASE)
    if not _report(import_model(model, keeping(kept))).narrowed:
        raise Onnx2TrtError(
            f"no node can take {settings.precision} with an error within {limit:g}: "
            f"with all of them it is {error:.1e}. Allow more, or build in float32"
        )
    return keeping(kept)


def _report(network: Network) -> PrecisionReport:
    report = record_of(network).precision
    assert report is not None
    return report


def _run(network: Network, samples: Sequence[Arrays]) -> list[Arrays]:
    return [evaluate(network, feeds) for feeds in samples]
