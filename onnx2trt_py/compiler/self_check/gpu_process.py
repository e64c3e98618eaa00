"""Runs engines in a child process, since a miscompiled one may crash, hang, or leave CUDA unusable."""

from __future__ import annotations

import contextlib
import faulthandler
import functools
import itertools
import logging
import os
import re
import shutil
import tempfile
import textwrap
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from onnx2trt_py.backend import cuda
from onnx2trt_py.backend.api import is_rtx
from onnx2trt_py.backend.loading import load_backend
from onnx2trt_py.bindings.ports import Arrays
from onnx2trt_py.compiler.builder.process import BuilderProcess
from onnx2trt_py.compiler.builder.refittable import build_with_note
from onnx2trt_py.compiler.importing import Source, import_for_build
from onnx2trt_py.compiler.self_check.cases import shapes_of, unchecked
from onnx2trt_py.engine.plan import Plan
from onnx2trt_py.engine.runtime.execution import Execution, RunOptions, SizesRefused
from onnx2trt_py.engine.runtime.runner import run_on_arrays
from onnx2trt_py.importer.converter_sources import registries
from onnx2trt_py.processes import Child, Crash, Notify, Task
from onnx2trt_py.settings.record import Settings

_ROUNDS = 6  # A race shows only in some runs.
_SECONDS_FOR_ROUNDS = 0.5
_GENERAL = "general"  # The file of the kernels that were compiled before any for a single shape.
_LONGEST_REASON = 500
_OUT_OF_MEMORY = re.compile(
    r"out.?of.?memory|no memory|memory ran out|MemoryAllocation|alloc_failed|bad_alloc|(to|not) allocate", re.IGNORECASE
)


class Work(NamedTuple):
    feeds: Sequence[Arrays]
    takes_cuda_graphs: bool
    """They leave no pause between kernels, so races show more often."""


class Failure(NamedTuple):
    reason: str
    cause: Literal["loading", "memory", "time", "sizes", "engine"]
    """An engine that does not load may be meant for another GPU, and others may have taken its memory or time."""


@dataclass
class Runs:
    results: list[list[Arrays]]
    """For each set of inputs, the different results that it gave."""
    failure: Failure | None = None
    """Why the runs ended early."""


class GpuProcess(contextlib.ExitStack):
    """It keeps the kernels that TensorRT-RTX has compiled, so a later engine needs only those that differ."""

    def __init__(self, settings: Settings) -> None:
        """Make it early: Python then starts while this process does other work."""
        super().__init__()
        self._backend = settings.backend
        self._kernels = Path(self.enter_context(tempfile.TemporaryDirectory())) / "kernels"
        self._child: Child | None = None
        self._unanswered = 0
        self._error: Exception | None = None
        self._seconds = self._since = 0.0
        self._start()

    def _start(self) -> Child:
        self._child, self._unanswered = self.enter_context(Child()), 1
        self._child.submit(functools.partial(_prepare, self._backend))
        return self._child

    def _submit(self, task: Task) -> None:
        (self._child or self._start()).submit(functools.partial(_within, self._seconds, task))
        self._unanswered, self._since = self._unanswered + 1, time.monotonic()

    def _wait(self, listen: Notify = lambda _: None) -> None:
        while self._child is not None and self._unanswered:
            self._child.result(listen)
            self._unanswered -= 1

    def load(self, source: Source, settings: Settings, seconds: float, content: Any = None) -> None:
        """Starts to load the engine in `content`, or to build one. That may take so many seconds, and so may `run`."""
        self._error, self._seconds = None, seconds
        try:
            if content is None and registries(settings.converters, lambda _: None):  # They may not reach the child.
                model = source.load(settings)
                with BuilderProcess(source, model, settings) as builder:
                    content = builder.finish(*import_for_build(model, settings), None)
            device = cuda.current_device() if settings.gpu is None else settings.gpu
            settings = replace(settings, device=device, converters=(), samples=(), plugin_libs=(), timing_cache=None)
            engine = source.portable() if content is None else np.frombuffer(content, np.uint8)  # It is not copied.
            self._submit(functools.partial(_load, engine, settings, self._kernels))
        except Exception as error:
            self._error = error

    def run(self, work: Work) -> Runs:
        """After each `load`."""
        runs, loaded = Runs([[] for _ in work.feeds]), list[str]()
        try:
            if self._error is not None:
                raise self._error
            self._wait(loaded.append)
            self._submit(functools.partial(_run, work, self._kernels))
            self._wait(lambda message: runs.results[message[0]].append(message[1]))
        except Exception as error:  # Whatever the child raised.
            runs.failure = self._failure(error, was_loaded=bool(loaded))
            if self._child is not None:
                self._child.close()
                self._child = None
        return runs

    def kernels(self) -> bytes:
        """The content of a runtime cache with no kernels for single shapes, or nothing."""
        general = self._kernels.with_name(_GENERAL)
        return general.read_bytes() if general.exists() else b""

    def _failure(self, error: Exception, *, was_loaded: bool) -> Failure:
        is_crash = isinstance(error, Crash)
        if is_crash and time.monotonic() - self._since >= self._seconds:
            return Failure(f"it took more than {self._seconds:.0f} s", "time" if was_loaded else "loading")
        text = f"its process ended {error}" if is_crash else str(error) or type(error).__name__
        reason = textwrap.shorten(text, _LONGEST_REASON, placeholder=" ...")
        is_starved = isinstance(error, MemoryError) or _OUT_OF_MEMORY.search(text)
        if not was_loaded or is_starved:
            return Failure(reason, "memory" if was_loaded else "loading")
        return Failure(reason, "sizes" if isinstance(error, SizesRefused) else "engine")


_loaded: list[tuple[Plan, Execution]] = []  # In the child, from `_load` to `_run`.


def _prepare(backend: str, _: Notify) -> None:
    logging.disable()
    load_backend(backend)


def _within(seconds: float, task: Task, notify: Notify) -> None:
    with open(os.devnull, "w") as nowhere:
        faulthandler.dump_traceback_later(seconds, exit=True, file=nowhere)  # It needs no lock that TensorRT may hold.
        task(notify)
        faulthandler.cancel_dump_traceback_later()


def _load(engine: Any, settings: Settings, kernels: Path, notify: Notify) -> None:
    _loaded.clear()
    with cuda.selected(settings.gpu):
        if isinstance(engine, Source):
            model = engine.load(settings)
            engine = build_with_note(*import_for_build(model, settings), settings, model)
        plan = Plan(load_backend(settings.backend), memoryview(engine), settings)
        plan.release_bytes()
        notify("loaded")
        options = RunOptions("NONE", runtime_cache=kernels if is_rtx(plan.trt) else None, fits_scratch=True)
        _loaded.append((plan, _started(plan, options)))


def _started(plan: Plan, options: RunOptions) -> Execution:
    execution = Execution(plan, options)
    execution.signature = replace(execution.signature, bindings=unchecked(execution.signature.bindings))
    return execution


def _run(work: Work, kernels: Path, notify: Notify) -> None:
    """Inputs of one shape take turns, so that a value left over from the last run is wrong."""
    (plan, execution), feeds = _loaded.pop(), work.feeds
    groups = [list(group) for _, group in itertools.groupby(range(len(feeds)), lambda i: shapes_of(feeds[i]))]
    seen: set[tuple[object, ...]] = set()

    def run_once(index: int) -> None:
        results = run_on_arrays(execution, execution.signature.bindings.to_network(feeds[index]))
        if (key := (index, *((x.shape, hash(x.tobytes())) for x in results.values()))) not in seen:
            seen.add(key)
            notify((index, results))

    for group in groups:
        _repeat(run_once, group)
    execution.save_cache()
    if kernels.exists() and not kernels.with_name(_GENERAL).exists():
        shutil.copy(kernels, kernels.with_name(_GENERAL))
    # With TensorRT-RTX, calls take general kernels at first, and later ones that were compiled for their shapes.
    if is_rtx(plan.trt) and (len(groups) > 1 or work.takes_cuda_graphs):
        del execution  # Two contexts may not fit the GPU.
        execution = _started(plan, RunOptions("EAGER", work.takes_cuda_graphs, kernels))
        _repeat(run_once, groups[0])
        execution.save_cache()


def _repeat(run: Callable[[int], None], group: list[int]) -> None:
    deadline = None
    for _ in range(_ROUNDS):
        for index in group:
            run(index)
        if deadline is not None and time.monotonic() > deadline:
            break
        deadline = deadline or time.monotonic() + _SECONDS_FOR_ROUNDS  # The first round compiles kernels.
