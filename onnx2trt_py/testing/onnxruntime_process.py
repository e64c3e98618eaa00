"""Running onnxruntime, if asked in a process of its own: on some models it aborts."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import cloudpickle

from onnx2trt_py.processes import Child, Crash

_child: ContextVar[Child | None] = ContextVar("onnxruntime_process", default=None)
cloudpickle.register_pickle_by_value(sys.modules[__name__])  # So the child need not import the package.


@dataclass(eq=False)
class Failure(Exception):
    stage: str
    """load, run or crash."""
    reason: str


@contextlib.contextmanager
def isolated() -> Iterator[None]:
    """Inside, `run` uses another process."""
    with Child() as child:
        token = _child.set(child)
        try:
            yield
        finally:
            _child.reset(token)


def run(model: bytes, feeds: dict[str, Any], weights: dict[str, Any]) -> list[Any]:
    """`weights` are the bytes of each external data file."""
    if (child := _child.get()) is None:
        stage, result = _attempt(model, feeds, weights)
    else:
        try:
            child.submit(lambda _: _attempt(model, feeds, weights))
            stage, result = child.result()
        except Crash as crash:
            raise Failure("crash", f"it crashed {crash}") from None
    if stage != "done":
        raise Failure(stage, result)
    return list(result)


def real_onnxruntime() -> Any:
    """Under `exec --onnxruntime` the module holds our own session, which cannot be its own judge."""
    import onnxruntime

    real = vars(onnxruntime).get("__wrapped__", onnxruntime)
    if not hasattr(real, "InferenceSession"):
        raise ImportError("onnxruntime is not installed")
    return real


def _attempt(model: bytes, feeds: dict[str, Any], weights: dict[str, Any]) -> tuple[str, Any]:
    onnxruntime = real_onnxruntime()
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
