"""Whether a whole model gives the oracle's results, and if not, at which node it first departs from them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from onnx2trt_py.backend import cuda
from onnx2trt_py.backend.api import Network, module_of
from onnx2trt_py.backend.loading import describe_backend
from onnx2trt_py.backend.log import warnings_counted
from onnx2trt_py.bindings.feeds import complete_feeds, sample_shapes, without_removed
from onnx2trt_py.bindings.ports import Arrays, Bindings, Port
from onnx2trt_py.compiler.builder.progress import Progress
from onnx2trt_py.compiler.error_budget import measured
from onnx2trt_py.compiler.importing import Source, import_model
from onnx2trt_py.emit.record import record_of
from onnx2trt_py.engine.gpu import find_gpu
from onnx2trt_py.errors import Onnx2TrtError, UsageError, quoted
from onnx2trt_py.evaluator.compare import Judgement, Verdict, overall
from onnx2trt_py.importer.quantizer.calibration import held_out
from onnx2trt_py.settings.record import PathLike, Settings
from onnx2trt_py.settings.shapes import Bounds, Shapes
from onnx2trt_py.testing.engine_file import EngineFile
from onnx2trt_py.testing.models import as_model, is_text
from onnx2trt_py.testing.onnxruntime_process import isolated
from onnx2trt_py.testing.oracle import InputsRejected, OracleError, self_referring
from onnx2trt_py.testing.original import Original
from onnx2trt_py.testing.random_nodes import random_nodes
from onnx2trt_py.testing.reports import Comparison, Divergence, Verification
from onnx2trt_py.testing.samples import Given, Run, listed, read_expected, read_runs
from onnx2trt_py.testing.subject import Subject, has_mismatch, is_swamped
from onnx2trt_py.testing.trial import Outcome, Trial, cast, unedited


def verify(
    model: Any,
    feeds: Given = None,
    *,
    expected: Given = None,
    reference: Any = None,
    engine: PathLike | None = None,
    shapes: str = "",
    tolerance: float | None = None,
    seed: int = 0,
    **settings: Any,
) -> Verification:
    """Imports, builds, runs (on the GPU if it can, else on the CPU evaluator) and compares with the oracle.

    `feeds` is one run's inputs, a file or folder of them, or a list of those. `shapes` sizes the inputs that it leaves
    out: `"image:1x3x224x224,batch=8"`. `expected` holds the outputs that the original framework gave for `feeds`, and
    takes the oracle's place. `reference` is the float model that this one was made from. `engine` is a file to run
    instead of building one. `tolerance` bounds a float's error, relative to the scale of its column: by default 1e-3,
    or 1e-2 with float16 inside, and 5e-2 with bfloat16 or quantized activations. The other keywords are those of
    `build`. A model that does not import or build raises `Onnx2TrtError`.
    """
    if settings.get("state"):
        raise UsageError("verify compares single calls, with the state among their inputs, so leave out state")
    return verify_with(
        model,
        Settings.of(settings),
        Shapes.of(shapes),
        feeds=feeds,
        expected=expected,
        reference=reference,
        engine=engine,
        tolerance=tolerance,
        seed=seed,
    )


@isolated()
@warnings_counted(shows_counts=False)  # The model is imported several times.
def verify_with(
    model: Any,
    settings: Settings,
    shapes: Shapes,
    *,
    feeds: Given = None,
    expected: Given = None,
    reference: Any = None,
    engine: PathLike | None = None,
    tolerance: float | None = None,
    seed: int = 0,
    progress: Progress | None = None,
) -> Verification:
    # The parser reads a file first, since it says best what is wrong with one.
    source = Source(as_model(model)[0] if is_text(model) else model)
    loaded, items = source.load(settings), listed(feeds)
    stored = None if engine is None else EngineFile(engine, loaded, settings)
    if stored is None:
        first = next((item for item in items if isinstance(item, Mapping)), {})
        fed = Shapes({name: np.shape(array) for name, array in first.items()})
        settings = replace(settings, profiles=(Bounds(shapes, fed),))
        if settings.calibrates and not items:  # The scales do not suit random numbers.
            items = [settings.samples[index] for index in held_out(settings) or [0]]
        settings = measured(loaded, settings, progress)
    else:
        settings = stored.settings
    network = import_model(loaded, settings)
    bindings = Bindings.of_network(network)
    if stored is not None:
        stored.require_bindings(bindings)

    sizes = [shapes] if stored is None or _are_given(shapes) else stored.optimal_shapes()
    runs, made_up = _runs(network, items, sizes, seed)
    saved = read_expected(outputs, bindings.outputs, len(runs)) if (outputs := listed(expected)) else []
    if saved and made_up:
        names = quoted(port.onnx_name for port in made_up)
        raise Onnx2TrtError(f"expected outputs need the inputs that gave them: {names} would be random")
    guessed = [] if stored or _are_given(shapes) else [port for port in made_up if -1 in port.shape]

    with cuda.selected(settings.gpu):
        gpu = find_gpu(module_of(network))
    why_not_gpu = "the CPU was asked for" if settings.device == "cpu" else gpu.problem
    samples = [run.arrays for run in runs]
    trial = Trial(
        source, loaded, network, settings, samples, tolerance=tolerance, on_gpu=not why_not_gpu, progress=progress
    )
    original = None if reference is None else Original(reference, settings)
    # Before the build, which takes long to refuse the same inputs.
    oracle, wanted = ("the expected values", saved[0]) if saved else _ask(trial, samples[0], guessed)
    subject = trial.built(shares_draws=not saved) if stored is None else trial.stored(stored.runner)
    random = random_nodes(trial.proto, trial.drawn)

    comparisons: dict[str, list[Comparison]] = {}
    divergence, is_searched = None, False
    for index, (label, arrays) in enumerate(runs):
        actual = subject.run(arrays)
        if saved:
            wanted = saved[index]
        elif index or trial.drawn:
            oracle, wanted = _ask(trial, arrays, guessed, actual if trial.drawn else None)
        if settings.io_types or settings.output_formats or stored:
            wanted = {name: cast(array, actual[name].dtype) for name, array in wanted.items()}
        outcome = trial.judge(subject, arrays, wanted, actual)
        found = outcome.judgements if all(random.values()) else _allowing_for_chance(outcome.judgements)
        if original is not None:
            found = original.reconsider(trial.declared(arrays), actual, wanted, found, subject.tolerances.is_quantized)
        if not is_searched and (has_mismatch(found) or (all(random.values()) and any(map(is_swamped, found.values())))):
            divergence, found = _searched(trial, arrays, replace(outcome, judgements=found))
            is_searched = has_mismatch(found)
        for name, one in found.items():
            comparison = Comparison.of(name, actual[name], one, label if len(runs) > 1 else None)
            comparisons.setdefault(name, []).append(comparison)

    worst = {name: max(each, key=_badness) for name, each in comparisons.items()}
    for name, reason in (original.strays() if original else {}).items():
        if worst[name].verdict is not Verdict.MISMATCH:
            worst[name] = replace(worst[name], verdict=Verdict.MISMATCH, problem=reason, remark=None, sample=None)
    verdict = overall(one.verdict for one in worst.values())
    is_open = verdict is Verdict.NOTHING_SHOWN and all(random.values())
    return Verification(
        verdict=verdict,
        advice=_advice(subject, list(worst.values()), bool(made_up), original is not None) if is_open else None,
        backend=describe_backend(module_of(network)),
        device="CPU evaluator" if why_not_gpu else str(gpu.name),
        why_not_gpu=why_not_gpu,
        oracle=oracle,
        samples=len(runs),
        input_shapes={name: array.shape for name, array in samples[0].items()},
        outputs=list(worst.values()),
        divergence=divergence,
        reference=original.agreements() if original else [],
        compared_with_itself=[] if saved else self_referring(trial.proto, trial.path, unedited(settings)),
        random_nodes=random,
        precision=record_of(subject.network).precision,
        calibration=record_of(subject.network).calibration,
    )


def _are_given(shapes: Shapes) -> bool:
    return bool(shapes.inputs or shapes.dimensions)


def _runs(network: Network, items: Sequence[Any], sizes: Sequence[Shapes], seed: int) -> tuple[list[Run], list[Port]]:
    """With random values where none are given, and the inputs that got those. With no items, a run for each size."""
    bindings = Bindings.of_network(network)
    has_files = not all(isinstance(item, Mapping) for item in items)
    given = read_runs(items, bindings.inputs, sample_shapes(network, sizes[0], {}) if has_files else {})
    pairs = [(run, sizes[0]) for run in given] or [(Run(f"profile {i}", {}), one) for i, one in enumerate(sizes)]
    runs = [
        Run(label, complete_feeds(network, without_removed(network, arrays), shapes, seed + index))
        for index, ((label, arrays), shapes) in enumerate(pairs)
    ]
    for run in runs:
        bindings.to_network(run.arrays)  # Our messages on bad inputs are plainer than the oracle's.
    return runs, [port for port in bindings.inputs if any(port.onnx_name not in run.arrays for run, _ in pairs)]


def _ask(trial: Trial, feeds: Arrays, guessed: Sequence[Port], draws: Arrays | None = None) -> tuple[str, Arrays]:
    """`guessed` are the inputs whose sizes nobody gave."""
    try:
        return trial.ask_oracle(feeds, draws)
    except InputsRejected as error:
        sizes = ",".join(f"{port.onnx_name}:{'x'.join(map(str, feeds[port.onnx_name].shape))}" for port in guessed)
        advice = f"The sizes {sizes} are a guess: give ones that the model takes with --shapes"
        raise InputsRejected(f"{error}\n{advice if guessed else 'Try other --shapes or --inputs'}.") from None
    except OracleError as error:
        advice = "Give a custom operator's converter reference=True (or a function), or pass outputs with --expected."
        raise OracleError(f"{error}\n{advice}") from None


def _allowing_for_chance(found: dict[str, Judgement]) -> dict[str, Judgement]:
    reason = "it differs, but the two sides drew other random numbers"
    return {
        name: Judgement(Verdict.NOTHING_SHOWN, one.error, reason) if one.verdict is Verdict.MISMATCH else one
        for name, one in found.items()
    }


def _searched(trial: Trial, feeds: Arrays, outcome: Outcome) -> tuple[Divergence | None, dict[str, Judgement]]:
    """The first wrong node, and the judgements in the light of it."""
    found = dict(outcome.judgements)
    if has_mismatch(found):
        return trial.divergence(outcome.culprit, feeds), found
    if fault := trial.hidden_fault(outcome.culprit, feeds):
        for name, one in outcome.judgements.items():
            if is_swamped(one):
                found[name] = Judgement(Verdict.MISMATCH, one.error, f"it differs, after a fault in {fault.node!r}")
    return fault, found


def _badness(one: Comparison) -> tuple[int, float]:
    """A sample in which nothing was detected does not undo a match in the others."""
    rank = 3 if one.verdict is Verdict.MISMATCH else 2 if is_swamped(one) else int(one.verdict is Verdict.MATCH)
    return rank, np.inf if one.error is None else one.error


def _advice(subject: Subject, outputs: Sequence[Comparison], is_made_up: bool, has_original: bool) -> str:
    is_noisy = any(map(is_swamped, outputs))
    if is_noisy and subject.tolerances.is_quantized and not has_original:
        return "Quantizers magnify rounding. With --reference FLOAT.onnx, the distance from the float model decides."
    if is_made_up:
        return "The inputs were random. Give real ones with --inputs."
    if is_noisy and subject.settings.precision:
        return "16 bits are too few for these inputs. Keep more nodes in float32, with --samples and --max-error."
    return "Give other inputs with --inputs" + (", or accept more error with --tolerance." if is_noisy else ".")
