"""A model imported into a network of its own."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from onnx2trt_py.compat import Network, Tensor, TensorRT, create_network
from onnx2trt_py.engine.backend import load_backend
from onnx2trt_py.engine.log import captured_errors, logger_of
from onnx2trt_py.errors import Onnx2TrtError, ParserError
from onnx2trt_py.parser import OnnxParser


class ImportFailed(Onnx2TrtError):
    """The parser returned False."""

    def __init__(self, errors: Sequence[ParserError]) -> None:
        super().__init__("\n".join(map(_describe, errors)))
        self.errors = list(errors)


def _describe(error: ParserError) -> str:
    if not error.node_operator():
        return error.desc()
    return f"node {error.node_name()!r} ({error.node_operator()}): {error.desc()}"


@dataclass(frozen=True)
class ImportOptions:
    backend: str = "auto"
    int64: Any = "safe"
    converters: Sequence[Any] = ()


def import_model(model: Any, options: ImportOptions | None = None, path: Path | None = None) -> Network:
    """A strongly typed network, from a path or from anything that `OnnxParser.parse` takes.

    `path` is the file of a model that is given in memory, beside which its external data lie.
    """
    options = options or ImportOptions()
    trt = load_backend(options.backend)
    network = new_network(trt)
    parser = OnnxParser(network, logger_of(trt), int64=options.int64, converters=options.converters)
    with captured_errors():  # The parser both logs and records them.
        is_path = isinstance(model, str | os.PathLike)
        parsed = parser.parse_from_file(model) if is_path else parser.parse(model, path and str(path))
    if not parsed:
        raise ImportFailed(list(filter(None, map(parser.get_error, range(parser.num_errors)))))
    return network


def new_network(trt: TensorRT) -> Network:
    """An empty network, which keeps its builder alive as `network.builder`."""
    return create_network(trt.Builder(logger_of(trt)))


def inputs_of(network: Network) -> list[Tensor]:
    return [network.get_input(index) for index in range(network.num_inputs)]


def outputs_of(network: Network) -> list[Tensor]:
    return [network.get_output(index) for index in range(network.num_outputs)]
