"""`build`: from a model to an `Engine`."""

from __future__ import annotations

from typing import Any

from onnx2trt_py.backend.log import log
from onnx2trt_py.compiler.compile import compile
from onnx2trt_py.engine.engine import Engine
from onnx2trt_py.settings.record import PathLike, Settings


def build(model: Any, path: PathLike | None = None, **settings: Any) -> Engine:
    """Builds an engine. `model` and `path` are as for `OnnxParser.parse`. Raises `Onnx2TrtError` with every problem.

    It takes the parser's keywords, and one for each option of the `build` command; docs/api.md lists them.

    `shapes`, `min_shapes`, `opt_shapes` and `max_shapes` map an input's name to its shape, or a dimension's name to its
    size. A list of them makes several profiles. `shapes` and `opt_shapes` are the sizes to be fastest at, and alone the
    only ones. A size that has a maximum but no minimum starts at 1.
    """
    compiled = compile(model, Settings.of(settings), path)
    if (state := compiled.settings.state_layout) and (state.obstacle or compiled.settings.state == "auto"):
        log.warning("%s", state)
    return Engine(
        compiled.plan, compiled.signature, on_cpu=compiled.network if compiled.settings.device == "cpu" else None
    )
