"""Runs engines in a child process, since a miscompiled one may crash, hang, or leave CUDA unusable."""

from __future__ import annotations

import contextlib
import faulthandler
import functools
import itertools
import logging
import os
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from onnx2trt_py.backend import cuda
from onnx2trt_py.backend.api import is_rtx
from onnx2trt_py.backend.loading import load_backend
from onnx2trt_py.bindings.ports import Arrays
from onnx2trt_py.compiler.builder.process import BuilderProcess
from onnx2trt_py.compiler.builder.refittable import build_with_note
from onnx2trt_py.compiler.importing import Source, import_for_build
from onnx2trt_py.engine.plan import Plan
from onnx2trt_py.engine.runtime.execution import Execution, RunOptions
from onnx2trt_py.engine.runtime.runner import run_on_arrays
from onnx2trt_py.importer.converter_sources import registries
from onnx2trt_py.processes import Child, Crash, Notify
from onnx2trt_py.settings.record import Settings

_ROUNDS = 6  # A race shows only in some runs.
_SECONDS_FOR_ROUNDS = 0.5


class Work(NamedTuple):
    feeds: Sequence[Arrays]
    takes_cuda_graphs: bool
    """They leave no pause between kernels, so races show more often."""


@dataclass
class Runs:
    results: list[list[Arrays]]
    """For each set of inputs, the different results that it gave."""
    failure: str | None = None
    """Why the runs ended early."""
    was_loaded: bool = False


class GpuProcess(contextlib.ExitStack):
    """It keeps the kernels that TensorRT-RTX has compiled, so a later engine needs only those that differ."""

    def __init__(self, settings: Settings) -> None:
        """Make it early: Python then starts while this process does other work."""
        super().__init__()
        self._backend = settings.backend
        self._kernels = Path(self.enter_context(tempfile.TemporaryDirectory(dir=settings.tempdir))) / "kernels"
        self._child: Child | None = self._start()

    def _start(self) -> Child:
        child = self.enter_context(Child())
        child.submit(functools.partial(_prepare, self._backend))
        self._is_prepared = False
        return child

    def run(self, source: Source, settings: Settings, work: Work, seconds: float, content: Any = None) -> Runs:
        """Runs the engine in `content`, or else one that it builds. Gives up after so many seconds."""
        runs, start = Runs([[] for _ in work.feeds]), time.monotonic()

        def listen(message: tuple[int, Arrays] | None) -> None:
            runs.was_loaded = True
            if message is not None:
                runs.results[message[0]].append(message[1])

        try:
            if content is None and registries(settings.converters, lambda _: None):  # They may not reach the child.
                model = source.load(settings)
                with BuilderProcess(source, model, settings) as builder:
                    content = builder.finish(*import_for_build(model, settings), None)
            device = cuda.current_device() if settings.gpu is None else settings.gpu
            settings = replace(settings, device=device, converters=(), samples=(), plugin_libs=())
            engine = source.portable() if content is None else np.frombuffer(content, np.uint8)  # It is not copied.
            child = self._child = self._child or self._start()
            if not self._is_prepared:
                child.result()
                self._is_prepared = True
            child.submit(functools.partial(_run, engine, settings, work, self._kernels, seconds))
            child.result(listen)
        except Exception as error:  # Whatever the child raised.
            runs.failure = " ".join(str(error).split())
            if isinstance(error, Crash):
                is_late = time.monotonic() - start >= seconds
                runs.failure = f"it did not finish in {seconds:.0f} s" if is_late else f"its process ended {error}"
            if self._child is not None:
                self._child.close()
                self._child = None
        return runs


def _prepare(backend: str, _: Notify) -> None:
    logging.disable()
    load_backend(backend)


def _run(engine: Any, settings: Settings, work: Work, kernels: Path, seconds: float, notify: Notify) -> None:
    with open(os.devnull, "w") as nowhere, cuda.selected(settings.gpu):
        faulthandler.dump_traceback_later(seconds, exit=True, file=nowhere)  # It needs no lock that TensorRT may hold.
        if isinstance(engine, Source):
            model = engine.load(settings)
            content = build_with_note(*import_for_build(model, settings), settings, model)
        else:
            content = memoryview(engine)
        plan = Plan(load_backend(settings.backend), content, settings)
        plan.release_bytes()
        notify(None)
        _run_all(plan, work, kernels, notify)
        faulthandler.cancel_dump_traceback_later()


def _run_all(plan: Plan, work: Work, kernels: Path, notify: Notify) -> None:
    """Inputs of one shape take turns, so that a value left over from the last run is wrong."""
    feeds = work.feeds
    groups = [list(group) for _, group in itertools.groupby(range(len(feeds)), lambda i: _shapes(feeds[i]))]
    seen: list[list[list[bytes]]] = [[] for _ in feeds]

    def run_with(options: RunOptions, groups: list[list[int]]) -> None:
        execution = Execution(plan, options)
        for group in groups:
            _repeat(lambda index: run_once(execution, index), group)
        execution.save_cache()

    def run_once(execution: Execution, index: int) -> None:
        results = run_on_arrays(execution, execution.signature.bindings.to_network(feeds[index]))
        if (content := [array.tobytes() for array in results.values()]) not in seen[index]:
            seen[index].append(content)
            notify((index, results))

    if not is_rtx(plan.trt):
        return run_with(RunOptions("NONE"), groups)
    # A call takes general kernels at first, and later ones that were compiled for its shape.
    run_with(RunOptions("NONE", runtime_cache=kernels), groups)
    if len(groups) > 1 or work.takes_cuda_graphs:
        run_with(RunOptions("EAGER", work.takes_cuda_graphs, kernels), groups[:1])
    return None


def _repeat(run: Callable[[int], None], group: list[int]) -> None:
    deadline = None
    for _ in range(_ROUNDS):
        for index in group:
            run(index)
        if deadline is not None and time.monotonic() > deadline:
            break
        deadline = deadline or time.monotonic() + _SECONDS_FOR_ROUNDS  # The first round compiles kernels.


def _shapes(feed: Arrays) -> list[tuple[int, ...]]:
    return [array.shape for array in feed.values()]
