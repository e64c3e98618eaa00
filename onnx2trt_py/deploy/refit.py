"""Refittable engines: building them with a note of what a refit cannot change, and giving them new weights."""

from __future__ import annotations

import contextlib
import json
import math
import time
from collections.abc import Callable, Collection
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from onnx2trt_py.backend.api import Network, module_of, numpy_type
from onnx2trt_py.backend.log import captured_errors, create, log, reasons
from onnx2trt_py.deploy.compression import Compression
from onnx2trt_py.emit.fingerprint import Fingerprint, Inventory
from onnx2trt_py.emit.record import record_of
from onnx2trt_py.engine.bindings import is_float
from onnx2trt_py.engine.builder.compile import BuildFailed
from onnx2trt_py.engine.builder.config import BuildOptions
from onnx2trt_py.engine.importing import ImportOptions, import_model, require_unchanged_files
from onnx2trt_py.engine.plan import Engine, LoadOptions
from onnx2trt_py.engine.usage import UsageError
from onnx2trt_py.errors import Onnx2TrtError
from onnx2trt_py.refitter import set_weights

_NOTE_MARK = " onnx-refit="


@dataclass(frozen=True)
class Note:
    """How an engine was made. It travels in the engine's name, so that the file stays a plain plan."""

    structure: str
    constants: str
    identical: bool
    """The engine takes only the weights that it was built with, and `constants` covers them all."""
    int64: str
    fuse: bool
    pruned: bool
    calibrated: bool

    @classmethod
    def read(cls, engine_name: str) -> Note | None:
        _, mark, text = engine_name.partition(_NOTE_MARK)
        try:
            return cls(**json.JSONDecoder().raw_decode(text)[0]) if mark else None
        except (ValueError, TypeError) as error:
            raise Onnx2TrtError(f"the engine's name holds a damaged note for refits: {text!r}") from error

    def __str__(self) -> str:
        return _NOTE_MARK + json.dumps(asdict(self), separators=(",", ":"))


class Weight(NamedTuple):
    name: str
    dtype: str
    elements: int


@dataclass(frozen=True)
class Refit:
    weights: int
    import_seconds: float
    refit_seconds: float
    """Handing the weights to TensorRT, and its own work."""


def build_refittable(
    network: Network,
    build: Callable[[BuildOptions], memoryview],
    importing: ImportOptions,
    compression: Compression,
    building: BuildOptions,
) -> memoryview:
    name, inventory = network.name, Inventory(network)

    def build_with(refittable: Collection[str], options: BuildOptions) -> memoryview:
        pruned, calibrated = compression.pruning is not None, compression.calibration is not None
        fingerprint = inventory.fingerprint(refittable)
        note = Note(*fingerprint, not building.refit, importing.int64, importing.fuse, pruned, calibrated)
        network.name = f"{name}{note}"
        try:
            return build(options)
        finally:
            network.name = name

    if not building.refit:
        return build_with((), building)
    numbers = {one for one in inventory.refittable if math.prod(inventory.weights[one].shape) == 1}
    expected, options = inventory.refittable, building
    if inventory.has_loops:  # A refittable trip count makes TensorRT-RTX fail so that no later build succeeds.
        counts = {one for one in numbers if not is_float(inventory.weights[one].dtype)}
        expected, options = _only(network, inventory.refittable - counts, building)
    try:
        plan = build_with(expected, options)
    except BuildFailed:
        if not expected & numbers:
            raise
        # It also fails on some refittable numbers, such as one that a condition compares with.
        expected, options = _only(network, inventory.refittable - numbers, building)
        plan = build_with(expected, options)
        log.warning("TensorRT cannot refit single numbers in this model, so a refit must leave those as they are")
    # The note must cover the weights that TensorRT builds in, and only the finished engine tells which those are.
    offered = expected
    with contextlib.suppress(Onnx2TrtError):  # It may be for another GPU. A wrong note refuses every refit.
        loading = LoadOptions(allow_host_code=building.version_compatible)
        offered = {weight.name for weight in refittable_weights(Engine(module_of(network), plan, loading))}
    if offered & inventory.refittable == expected:
        return plan
    log.info("TensorRT cannot refit some of the weights; building again to note their values")
    return build_with(offered, options)


def _only(network: Network, names: set[str], building: BuildOptions) -> tuple[set[str], BuildOptions]:
    """Marks these weights as the refittable ones. Gives those that took the mark, and the options to build with."""
    marked = set()
    for name, weights in record_of(network).weights.items():
        if name in names:
            if network.mark_weights_refittable(name):
                marked.add(name)
        elif 0 not in weights.shape and network.are_weights_marked_refittable(name):
            network.unmark_weights_refittable(name)
    return marked, replace(building, flags=[*building.flags, "REFIT_INDIVIDUAL"])


def refittable_weights(engine: Engine) -> list[Weight]:
    refitter = _refitter_of(engine)
    prototypes = {name: refitter.get_weights_prototype(name) for name in sorted(refitter.get_all_weights())}
    return [Weight(name, numpy_type(one.dtype).name, one.size) for name, one in prototypes.items()]


def refit_engine(engine: Engine, model: Any, importing: ImportOptions, table: Path | None = None) -> Refit:
    """Changes the loaded engine. The import options in its note win over `importing`."""
    refitter, note = _refitter_of(engine), Note.read(engine.loaded.name)
    if note is None:
        log.warning("`build` did not make this engine, so only the weights' names, types and sizes can be checked")
    elif note.calibrated != (table is not None):
        how = "with" if note.calibrated else "without"
        raise UsageError(f"the engine was built {how} --calibration-table, so it must be refitted {how} one")
    else:
        importing = replace(importing, int64=note.int64, fuse=note.fuse)
    start = time.perf_counter()
    compression = Compression.of(prune=note is not None and note.pruned, table=table)
    network = import_model(model, compression.added_to(importing))
    compression.check()
    new = Inventory(network)
    offered = refitter.get_all_weights()
    expected = None if note is None else Fingerprint(note.structure, note.constants)
    if note is not None and note.identical:
        if new.fingerprint(()) != expected:
            raise Onnx2TrtError("the engine takes only the model that it was built from: build it with --refit too")
        expected = new.fingerprint(offered)
    imported = time.perf_counter()
    with captured_errors() as errors:
        set_weights(refitter, new, expected, log.warning)
        if not refitter.refit_cuda_engine():
            raise Onnx2TrtError(f"TensorRT could not refit the engine: {reasons(errors)}")
    finished = time.perf_counter()
    require_unchanged_files(network)
    engine.release_plan()
    return Refit(len(offered), imported - start, finished - imported)


def _refitter_of(engine: Engine) -> Any:
    loaded = engine.loaded
    # Asking is the only way to tell: `loaded.refittable` is false for marked and for identical weights.
    with captured_errors(), contextlib.suppress(TypeError):  # How the bindings report that TensorRT declined.
        return create(engine.trt, "Refitter", loaded)
    raise Onnx2TrtError("the engine is not refittable: build it with --refit")
