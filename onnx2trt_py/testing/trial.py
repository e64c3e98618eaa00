"""One sample after another: asks the oracle, runs the engine, and finds out what a difference is due to."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from onnx2trt_py.backend.api import Network
from onnx2trt_py.bindings.ports import Arrays, Bindings, by_value, is_float
from onnx2trt_py.bindings.profiles import Profile
from onnx2trt_py.compiler.builder.progress import Progress
from onnx2trt_py.compiler.compile import Compiled, compile
from onnx2trt_py.compiler.importing import Source, import_model
from onnx2trt_py.emit.record import record_of
from onnx2trt_py.engine.runtime.runner import Runner
from onnx2trt_py.engine.signature import Signature
from onnx2trt_py.engine.tf32 import is_tf32_overridden
from onnx2trt_py.errors import Onnx2TrtError
from onnx2trt_py.evaluator.compare import Judgement, Verdict, relative_error
from onnx2trt_py.importer.lenient.inputs import ranks_depend_on_sizes
from onnx2trt_py.model.reader import Model, load_model
from onnx2trt_py.model.tensors import Array
from onnx2trt_py.settings.record import Settings
from onnx2trt_py.testing.divergence import Search
from onnx2trt_py.testing.execution import around, run_on_cpu
from onnx2trt_py.testing.models import as_model, with_edits, with_outputs
from onnx2trt_py.testing.oracle import run_oracle
from onnx2trt_py.testing.random_nodes import drawn_tensors, with_draws
from onnx2trt_py.testing.reports import Divergence
from onnx2trt_py.testing.subject import Subject, has_mismatch, is_swamped
from onnx2trt_py.testing.tolerances import Tolerances, judge_strictly

_TF32_IS_THE_CAUSE = "TF32 is the cause, and with --no-tf32 (tf32=False) the outputs are right"


@dataclass(frozen=True)
class Outcome:
    judgements: dict[str, Judgement]
    culprit: Subject
    """The one in which to look for the first wrong node."""


class Trial:
    """`network` is the model's under these settings, and gives the bindings."""

    def __init__(
        self,
        source: Source,
        loaded: Model,
        network: Network,
        settings: Settings,
        samples: Sequence[Arrays],
        *,
        tolerance: float | None,
        on_gpu: bool,
        progress: Progress | None,
    ) -> None:
        self._source, self._loaded, self._network, self._settings = source, loaded, network, settings
        self._samples, self._tolerance, self._on_gpu, self._progress = samples, tolerance, on_gpu, progress
        proto, self.path = as_model(source.model)
        self.proto = with_edits(proto, settings)
        """The model as the edits leave it, for the oracle."""
        self._edited = load_model(self.proto, self.path, allow_folders=settings.allow_folders)
        self.drawn: list[str] = []
        """The random tensors that the engine hands to the oracle."""
        self._wants_precise = False

    def declared(self, feeds: Arrays) -> Arrays:
        """In the types that the model declares, whatever the bindings have."""
        declared = {port.name: np.dtype(port.dtype) for port in self._loaded.graph.inputs}
        bound = {port.onnx_name: port.onnx_dtype for port in Bindings.of_network(self._network).inputs}
        return {name: cast(by_value(array, bound[name], name), declared[name]) for name, array in feeds.items()}

    def ask_oracle(self, feeds: Arrays, draws: Arrays | None = None) -> tuple[str, Arrays]:
        model = with_draws(self.proto, draws) if draws else self.proto
        return run_oracle(model, self.declared(feeds), self.path, unedited(self._settings))

    def built(self, *, shares_draws: bool) -> Subject:
        """The engine that `build` gives. It is built even where only the evaluator can run its network."""
        settings = self._settings
        if shares_draws and (drawn := drawn_tensors(self.proto)):
            self.drawn = drawn
            settings = replace(settings, outputs=(*(output.name for output in self.proto.graph.output), *drawn))
        compiled = self._compiled(self._source, settings, self._samples)
        self._settings = replace(self._settings, profiles=compiled.settings.profiles)
        self._wants_precise = not self.drawn
        return self._subject(compiled.network, compiled.settings, Runner(compiled.plan) if self._on_gpu else None)

    def stored(self, runner: Runner) -> Subject:
        return self._subject(self._network, self._settings, runner)

    def judge(self, subject: Subject, feeds: Arrays, expected: Arrays, actual: Arrays) -> Outcome:
        """16 bits and TF32 need a wide tolerance, in which a small fault could hide. So float32 is tried as well."""
        found = judge_strictly(expected, actual, subject.tolerances.of(expected))
        if not has_mismatch(found) and not subject.settings.precision:
            return Outcome(found, subject)
        found = subject.judge(feeds, expected, actual)
        is_rounded = subject.takes_tf32 or subject.settings.precision
        if not (is_rounded and self._wants_precise) or (precise := self._in_float32) is None:
            return Outcome(found, subject)
        culprit = subject
        for name, exact in precise.judge(feeds, expected, precise.run(feeds)).items():
            own = found[name]
            if exact.verdict is Verdict.MISMATCH and _shares(exact, actual[name], expected[name]):
                found[name], culprit = exact, precise
            elif is_swamped(exact) and not has_mismatch(found):
                culprit = precise
            elif own.reason and not exact.reason and not subject.tolerances.has_halves:
                spoils_integers = own.verdict is not Verdict.MATCH and not is_float(expected[name].dtype)
                verdict = Verdict.MISMATCH if spoils_integers else own.verdict
                found[name] = Judgement(verdict, own.error, f"{own.reason}; {_TF32_IS_THE_CAUSE}")
        return Outcome(found, culprit)

    def divergence(self, subject: Subject, feeds: Arrays) -> Divergence | None:
        search = self._search(subject, feeds)
        return search.first_wrong() if search else None

    def hidden_fault(self, subject: Subject, feeds: Arrays) -> Divergence | None:
        """An overflow, or a fault that makes all scores tie, moves nudged runs just as ill-conditioned inputs do."""
        if not (search := self._search(subject, feeds)):
            return None
        if (overflow := search.first_overflow()) or subject.settings.precision or subject.tolerances.is_quantized:
            return overflow
        if not (first := search.first_wrong()):
            return None
        name, settings = first.output.name, unedited(subject.settings)
        network = import_model(with_outputs(self.proto, [name]), settings, self.path)
        ends_there = self._subject(network, settings, None, tf32=subject.takes_tf32)
        found = ends_there.judge(self.declared(feeds), {name: search.expected[name]}, search.actual)
        return first if has_mismatch(found) else None

    def _search(self, subject: Subject, feeds: Arrays) -> Search | None:
        """Runs both sides again with every tensor as an output. Nothing if that fails."""
        nodes, settings, originals = self.proto.graph.node, unedited(subject.settings), self.declared(feeds)
        used = {name for node in nodes for name in node.input} | {output.name for output in self.proto.graph.output}
        names = [name for node in nodes for name in node.output if name and name in used]
        try:
            _, values = run_oracle(with_outputs(self.proto, names), originals, self.path, settings)
            expected = {name: value for name, value in values.items() if isinstance(value, np.ndarray)}
            exposed = with_outputs(self.proto, list(expected))
            if self._on_gpu:
                results = Runner(self._compiled(Source(exposed, self.path), settings, [feeds]).plan).run(originals)
            else:
                results = run_on_cpu(import_model(exposed, settings, self.path), originals, tf32=subject.takes_tf32)
            if drawn_tensors(self.proto):
                _, expected = run_oracle(with_draws(exposed, results), originals, self.path, settings)
        except Onnx2TrtError:
            return None
        report = record_of(subject.network).precision
        return Search(self._edited, subject.widest, report, originals | results, expected)

    @functools.cached_property
    def _in_float32(self) -> Subject | None:
        settings = self._settings.in_float32()
        try:
            if not self._on_gpu:  # The evaluator needs no other layers to leave TF32 out.
                return self._subject(import_model(self._loaded, settings), settings, None, tf32=False)
            compiled = self._compiled(self._source, replace(settings, tf32=False), self._samples)
            return self._subject(compiled.network, compiled.settings, Runner(compiled.plan))
        except Onnx2TrtError:  # It may not fit the GPU.
            return None

    def _subject(self, network: Network, settings: Settings, runner: Runner | None, *, tf32: bool = True) -> Subject:
        tolerances = Tolerances.for_network(self._edited, network, self._tolerance)
        tf32 = tf32 and settings.tf32 and not is_tf32_overridden() and tolerances.has_float32_products
        run = runner.run if runner else functools.partial(run_on_cpu, network, tf32=tf32)
        return Subject(network, settings, tolerances, tf32, runner is not None, run)

    def _compiled(self, source: Source, settings: Settings, samples: Sequence[Arrays]) -> Compiled:
        def build(profile: Profile) -> Compiled:
            bounds = Signature.of_network(self._network, [profile]).bounds()
            unchecked = replace(settings, profiles=bounds, self_check=False)
            return compile(source.model, unchecked, source.path, self._progress)

        return around(self._network, samples, build, grows=not ranks_depend_on_sizes(self._loaded))


def _shares(fault: Judgement, actual: Array, expected: Array) -> bool:
    """A fault of the float32 engine that the other does not have is TensorRT's, and concerns no file that ships."""
    return fault.error is None or actual.shape != expected.shape or relative_error(actual, expected) >= fault.error / 2


def unedited(settings: Settings) -> Settings:
    """For a model in which the edits are made already, with the types that it declares."""
    return replace(settings, outputs=(), constants={}, io_types={}, input_formats=(), output_formats=())


def cast(array: Array, dtype: np.dtype[Any]) -> Array:
    """As a binding with another type is cast: integers saturate."""
    if dtype.kind in "iu" and not np.can_cast(array.dtype, dtype):
        array = np.clip(array.astype(np.longdouble), np.iinfo(dtype).min, np.iinfo(dtype).max)
    return array.astype(dtype, copy=False)
