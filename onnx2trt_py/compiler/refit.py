"""Gives an engine new weights, or builds it again where that is not enough."""

from __future__ import annotations

import time
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from onnx2trt_py.backend.log import captured_errors, log, reasons
from onnx2trt_py.bindings.ports import Bindings
from onnx2trt_py.compiler import migration
from onnx2trt_py.compiler.builder.building import require_unchanged_files
from onnx2trt_py.compiler.compile import compile
from onnx2trt_py.compiler.importing import Source, import_model
from onnx2trt_py.compiler.refit_note import Note, release_of
from onnx2trt_py.emit.fingerprint import Inventory
from onnx2trt_py.engine.plan import Plan
from onnx2trt_py.errors import Onnx2TrtError
from onnx2trt_py.refitter import set_weights
from onnx2trt_py.settings.record import Settings


@dataclass(frozen=True)
class Refit:
    weights: int
    import_seconds: float
    refit_seconds: float
    """Handing the weights to TensorRT, and its own work."""
    rebuilt: bool
    """New weights were not provably enough, so the engine was built again."""


def refit_engine(plan: Plan, path: Path, given: Settings) -> tuple[Plan, Refit]:
    """Gives the engine, changed, or one that is built in its place. The settings in its note win over `given`."""
    stored, refitter = plan.loaded, plan.refitter()
    if Bindings.of_engine(stored).state:
        raise Onnx2TrtError("an engine with state cannot be refitted: build it again from the new model")
    start, model, note = time.perf_counter(), Source(path).load(given), Note.read(stored.name)
    settings = migration.stored_settings(stored, note, given, model)
    # An engine from the user's own builder may be refittable with no note that says so.
    network = import_model(model, replace(settings, trusts_maxima=refitter is None))
    new = Inventory(network)
    obstacle = _obstacle(refitter, note, new, release_of(plan.trt))
    imported = time.perf_counter()
    if obstacle is None:
        with captured_errors() as errors:
            set_weights(refitter, new)
            if not refitter.refit_cuda_engine():
                raise Onnx2TrtError(f"TensorRT could not refit the engine: {reasons(errors)}")
        require_unchanged_files(network)
        plan.release_bytes()
        return plan, Refit(len(refitter.get_all_weights()), imported - start, time.perf_counter() - imported, False)

    migration.require_same_ports(Bindings.of_engine(stored), Bindings.of_network(network))
    migration.require_bounded_shape_inputs(stored, network)
    if refitter is not None:
        migration.require_same_initializers({one.name: one.elements for one in plan.refittable_weights()}, model)
    log.warning("%s, so it is built again from the model, with its own profiles%s", obstacle, _unknown_settings(note))
    settings = replace(settings, refit=settings.refit or (note is None and refitter is not None))
    rebuilt = compile(path, migration.for_rebuild(settings, stored, network))
    return rebuilt.plan, Refit(len(new.refittable), imported - start, time.perf_counter() - imported, True)


def _obstacle(refitter: Any, note: Note | None, new: Inventory, release: str) -> str | None:
    """Why setting the weights is not enough."""
    if refitter is None:
        if note is not None and note.fingerprint and not note.takes_new_weights:
            note.admits(new, (), release)  # For its refusals.
        return "the engine is not refittable"
    if note is None or not note.fingerprint:
        return "`build` did not make this engine, and nothing shows that the model has its graph"
    fits = note.admits(new, refitter.get_all_weights(), release)
    return None if fits else "the engine is from another release, and its layers are not the model's in this one"


def _unknown_settings(note: Note | None) -> str:
    if note is not None and note.format > 1:
        return " and settings"
    unknown = "TF32, workspace, optimization level and targets" if note else "other options of the build"
    return f" and formats. The {unknown} were not recorded, and get their defaults"
