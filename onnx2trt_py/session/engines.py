"""A session's engines: the one for a call is in memory, is in the cache, or is built."""

from __future__ import annotations

import contextlib
import math
import threading
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

import numpy as np

from onnx2trt_py.backend import cuda
from onnx2trt_py.backend.api import Network, is_rtx
from onnx2trt_py.backend.loading import load_backend
from onnx2trt_py.bindings.ports import Bindings, to_binding
from onnx2trt_py.compiler.importing import ImportFailed, import_model, with_chosen_nodes
from onnx2trt_py.engine.plan import Plan
from onnx2trt_py.engine.runtime.execution import Execution, RunOptions
from onnx2trt_py.engine.runtime.runner import Target, run_on_arrays
from onnx2trt_py.engine.signature import RunFailed
from onnx2trt_py.errors import Onnx2TrtError, printable, quoted
from onnx2trt_py.evaluator import EvaluationError, evaluate
from onnx2trt_py.session.cache import Cache
from onnx2trt_py.session.coverage import Coverage
from onnx2trt_py.session.keys import converters_digest, key_of
from onnx2trt_py.session.model import Feeds, SessionModel
from onnx2trt_py.session.narrator import Narrator, log
from onnx2trt_py.session.probing import specialized
from onnx2trt_py.settings.record import Settings

_MOST_ENGINES = 8  # In memory. Each has its own copy of the weights.
_MOST_CONSTANTS = 32  # So many sets of values may a session build in.
_REMEMBERED_CALLS = 1024
_COMPILING_SECONDS = 0.5  # A call that takes longer may have compiled kernels.
_MOST_KERNEL_BYTES = 1 << 26  # More would slow down the next start.
_building = threading.Lock()  # TensorRT's builders and our log are the whole process's.


class NoEngine(Onnx2TrtError):
    """No engine could be made for a call. Its cause says why."""


class _Engine:
    def __init__(self, name: str, coverage: Coverage, runner: Execution | Network) -> None:
        self.name, self.coverage, self.runner = name, coverage, runner
        self.kept_bytes = 0
        """Of its kernels in the cache."""
        self._bindings = runner.signature.bindings if isinstance(runner, Execution) else Bindings.of_network(runner)
        self._lock = threading.Lock()

    def run(self, feeds: Feeds, targets: Mapping[str, Target] | None) -> dict[str, Any]:
        arrays = {}
        for port in self._bindings.inputs:
            array = feeds[port.onnx_name]
            arrays[port.name] = array if array.dtype == port.dtype else to_binding(port, np.asarray(array))
        if isinstance(self.runner, Execution):
            return run_on_arrays(self.runner, arrays, None, targets)
        with self._lock:
            results = self._bindings.from_network(evaluate(self.runner, self._bindings.seeded(arrays)))
        return {name: array.copy() for name, array in results.items()}  # The evaluator may give views of weights.


def _own(settings: Settings, feeds: Feeds) -> dict[str, Any]:
    return {name: np.asarray(feeds[name]) for name in settings.input_shapes}


class Engines:
    """Threads may share it. While one waits for a build, the others' calls go on."""

    def __init__(self, model: SessionModel, settings: Settings) -> None:
        self._model, self._settings, self._cache = model, settings, Cache()
        self._loaded: list[_Engine] = []
        self._chosen: tuple[list[str], dict[object, _Engine]] = [], {}
        """The inputs whose values choose an engine, and the engine for each call that is remembered."""
        self._calibrated: Settings | None = None
        self._built_in: set[object] = set()
        self._lock = threading.Lock()

    def run(self, feeds: Feeds, targets: Mapping[str, Target] | None = None) -> dict[str, Any]:
        watched, chosen = self._chosen
        values = [(name, np.asarray(feeds[name]).tobytes()) for name in watched if name in feeds]
        key = (*feeds, *[array.shape for array in feeds.values()], *values)
        engine = chosen.get(key)
        refusing: list[str] = []
        while True:
            engine = engine or self._engine_for(feeds, refusing)
            start = time.monotonic()
            try:
                results = engine.run(feeds, targets)
                break
            except (RunFailed, EvaluationError):
                # Within its ranges, a size may still change a rank, as in Squeeze. That takes another engine.
                if not engine.coverage.breadth:
                    raise
                refusing.append(engine.coverage.name)
                engine = None
        if len(chosen) >= _REMEMBERED_CALLS:
            chosen.clear()
        chosen[key] = engine  # If the engines have changed meanwhile, this table is no longer in use.
        if not engine.kept_bytes or time.monotonic() - start > _COMPILING_SECONDS:
            self._keep_kernels(engine)
        return results

    def _engine_for(self, feeds: Feeds, refusing: Sequence[str]) -> _Engine:
        call = Coverage.of(self._model.graph.inputs, feeds)

        def serves(coverage: Coverage) -> bool:
            return coverage.takes(call, feeds) and coverage.name not in refusing

        if engine := next((one for one in self._loaded if serves(one.coverage)), None):
            return engine
        with self._lock, cuda.selected(self._settings.gpu):
            if engine := next((one for one in self._loaded if serves(one.coverage)), None):
                return engine
            if self._settings.device is None:  # All engines live on the GPU that was current at the first call.
                self._settings = replace(self._settings, device=cuda.call("cudaGetDevice"))
            key = self._key()

            def stored() -> _Engine | None:
                found = ((name, coverage) for name, coverage in self._stored(key).items() if serves(coverage))
                return next(filter(None, (self._load(key, *one, feeds) for one in found)), None)

            if not (engine := stored()):
                with _building, self._cache.building(key):
                    try:
                        engine = stored() or self._build(key, feeds, refusing)
                    except Onnx2TrtError as error:
                        self._model.require_unchanged()
                        raise NoEngine(f"{self._model.title}: {error}") from error
            self._use([*self._loaded[1 - _MOST_ENGINES :], engine])
            return engine

    def _key(self) -> str:
        settings = self._settings
        with ThreadPoolExecutor(1) as pool:
            if settings.gpu is not None:  # CUDA takes as long to start as the model takes to hash.
                pool.submit(cuda.call, "cudaSetDevice", settings.gpu)
            key = key_of(load_backend(settings.backend), self._model.digest, settings)
        self._model.require_unchanged()
        return key

    def _use(self, engines: list[_Engine]) -> None:
        watched = {name for one in engines for name in (*one.coverage.bounded, *dict(one.coverage.constants))}
        self._loaded, self._chosen = engines, (sorted(watched), {})

    def _stored(self, key: str) -> dict[str, Coverage]:
        return {entry.name: Coverage.from_json(entry.about["coverage"]) for entry in self._cache.entries(key)}

    def _name(self, key: str, coverage: Coverage, settings: Settings) -> str:
        return f"{key}-{coverage.name}{converters_digest(self._model.source, settings)}"

    def _settings_for(self, coverage: Coverage, feeds: Feeds) -> Settings:
        """The call is the sample for the self-check, and for the ranges of half precision."""
        settings = coverage.applied(self._settings, self._model.graph.inputs, feeds)
        return (
            settings if settings.samples or settings.quantized else replace(settings, samples=(_own(settings, feeds),))
        )

    def _with_scales(self, settings: Settings, feeds: Feeds, narrator: Narrator | None = None) -> Settings:
        """One calibration, on the shapes that the model declares, serves all engines."""
        from onnx2trt_py.compiler.error_budget import measured

        if settings.calibrates and self._calibrated is None:
            with contextlib.suppress(ImportFailed):  # The import may need what only a call tells.
                self._calibrated = measured(self._model.loaded, self._settings, narrator)
        if self._calibrated is None:
            return settings
        of_call = {name: getattr(settings, name) for name in ("constants", "input_shapes", "profiles")}
        return replace(self._calibrated, **of_call, samples=(_own(settings, feeds),))

    def _load(self, key: str, name: str, coverage: Coverage, feeds: Feeds) -> _Engine | None:
        settings = self._settings_for(coverage, feeds)
        try:
            if name != self._name(key, coverage, settings) or (content := self._cache.read(name)) is None:
                return None
            if settings.device == "cpu":
                model = self._model.loaded
                return _Engine(
                    name, coverage, import_model(model, with_chosen_nodes(model, self._with_scales(settings, feeds)))
                )
            plan, kernels = content
            engine = self._start(name, coverage, Plan(load_backend(settings.backend), plan, settings), kernels)
            engine.kept_bytes = len(kernels)
            return engine
        except Onnx2TrtError as error:
            log.info("the cache's engine %s is passed over: %s", name, error)
            return None

    def _start(self, name: str, coverage: Coverage, plan: Plan, kernels: bytes) -> _Engine:
        execution = Execution(
            plan, RunOptions(cuda_graphs=None, runtime_cache=kernels if is_rtx(plan.trt) else None, fits_scratch=True)
        )
        plan.release_bytes()
        return _Engine(name, coverage, execution)

    def _keep_kernels(self, engine: _Engine) -> None:
        if isinstance(engine.runner, Execution) and engine.kept_bytes < _MOST_KERNEL_BYTES:
            with engine.runner.device.turn():
                kernels = engine.runner.compiled_kernels()
            if kernels is not None and len(kernels) > engine.kept_bytes:
                self._cache.write_kernels(engine.name, kernels)
            engine.kept_bytes = _MOST_KERNEL_BYTES if kernels is None else max(len(kernels), 1)

    def _build(self, key: str, feeds: Feeds, refusing: Sequence[str]) -> _Engine:
        """With as much room as the model and the GPU allow."""
        known = self._stored(key) | {one.name: one.coverage for one in self._loaded}
        exact = specialized(self._model, self._settings, feeds, list(known.values()))
        inputs, constants = self._model.graph.inputs, dict(exact.constants)
        if len(self._built_in | {exact.constants}) > _MOST_CONSTANTS:
            problem = f"input {quoted(constants)} must be a constant, and has had {_MOST_CONSTANTS} values"
            raise Onnx2TrtError(f"{problem}. Each takes a build, so make a session for each, or change the model")
        self._built_in.add(exact.constants)
        distances = {
            name: one.distance(exact)
            for name, one in known.items()
            if one.name not in refusing
            and one.has_constants(feeds, constants)
            and dict(one.constants).keys() <= feeds.keys()
        }
        nearest = min(distances, key=distances.__getitem__, default=None)
        if nearest is None or math.isinf(distances[nearest]):
            nearest, wider = None, [exact.hinted(inputs, self._settings.profiles)]
        else:
            wider = list(known[nearest].widenings(inputs, exact))
        attempts = {one.name: one for one in wider if one.name not in (*refusing, exact.name)}
        with Narrator(self._model.title) as narrator:
            for coverage in attempts.values():
                try:
                    engine = self._compile(key, coverage, feeds, narrator, is_last=False)
                except Onnx2TrtError as error:
                    log.info("no engine takes %s: %s", printable(str(coverage)), error)
                    continue
                if nearest not in (None, engine.name):  # The new engine takes all of its calls.
                    self._cache.remove(nearest)
                    self._use([one for one in self._loaded if one.name != nearest])
                return engine
            return self._compile(key, exact, feeds, narrator, is_last=True)

    def _compile(self, key: str, coverage: Coverage, feeds: Feeds, narrator: Narrator, *, is_last: bool) -> _Engine:
        from onnx2trt_py.compiler.compile import compile  # A start from the cache does without the self-check.

        source, settings = self._model.source, self._settings_for(coverage, feeds)
        narrator.announce(str(coverage))
        name = self._name(key, coverage, settings)
        compiled = compile(
            source.model, self._with_scales(settings, feeds, narrator), source.path, narrator, seeks_node=is_last
        )
        content = compiled.plan.content
        if settings.device == "cpu":
            engine = _Engine(name, coverage, compiled.network)
        else:
            engine = self._start(name, coverage, compiled.plan, compiled.kernels)
        self._model.require_unchanged()
        about = {"model": self._model.title, "precision": settings.precision, "inputs": str(coverage)}
        self._cache.write(name, about | {"coverage": coverage.to_json()}, content)
        return engine
