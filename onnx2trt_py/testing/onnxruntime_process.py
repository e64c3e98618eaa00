"""Running onnxruntime, if asked in a process of its own: on some models it aborts.

That process runs this file as a script, so it imports nothing of the package.
"""

from __future__ import annotations

import contextlib
import os
import pickle
import subprocess
import sys
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

_process: ContextVar[subprocess.Popen[bytes] | None] = ContextVar("onnxruntime_process", default=None)


@dataclass(eq=False)
class Failure(Exception):
    stage: str
    """load, run or crash."""
    reason: str


@contextlib.contextmanager
def isolated() -> Iterator[None]:
    """Inside, `run` uses another process."""
    code = f"import sys; sys.path[:] = sys.argv[1:]; import runpy; runpy.run_path({__file__!r})['_serve']()"
    command = [sys.executable, "-c", code, *map(str, sys.path)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        token = _process.set(process)
        try:
            yield
        finally:
            _process.reset(token)
            process.kill()


def run(model: bytes, feeds: dict[str, Any], weights: dict[str, Any]) -> list[Any]:
    """`weights` are the bytes of each external data file."""
    if (process := _process.get()) is None:
        stage, result = _attempt(model, feeds, weights)
    else:
        assert process.stdin and process.stdout
        try:
            pickle.dump((model, feeds, weights), process.stdin, pickle.HIGHEST_PROTOCOL)
            process.stdin.flush()
            stage, result = pickle.load(process.stdout)
        except (EOFError, OSError, ValueError, pickle.UnpicklingError):
            with contextlib.suppress(OSError):
                process.stdin.close()
            raise Failure("crash", f"it crashed, with exit status {process.wait()}") from None
    if stage != "done":
        raise Failure(stage, result)
    return list(result)


def _attempt(model: bytes, feeds: dict[str, Any], weights: dict[str, Any]) -> tuple[str, Any]:
    import onnxruntime

    stage, options = "load", onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    try:
        if weights:
            sizes = [buffer.size for buffer in weights.values()]
            options.add_external_initializers_from_files_in_memory(list(weights), list(weights.values()), sizes)
        elif len(model) < 1 << 20:
            options.intra_op_num_threads = 1  # Starting threads takes longer than a tiny model does.
        session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
        stage = "run"
        return "done", session.run(None, feeds)
    except Exception as error:  # Its exceptions share no base class.
        return stage, str(error).strip()


def _serve() -> None:
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # What onnxruntime prints must not get among the answers.
    with contextlib.suppress(EOFError, KeyboardInterrupt):
        while True:
            pickle.dump(_attempt(*pickle.load(sys.stdin.buffer)), answers, pickle.HIGHEST_PROTOCOL)
            answers.flush()
