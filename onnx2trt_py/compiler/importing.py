"""A model imported into a network of its own."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import onnx2trt_py.rewrites  # noqa: F401 - it registers the built-in patterns and converters.
from onnx2trt_py.backend import api
from onnx2trt_py.backend.api import Network
from onnx2trt_py.backend.loading import load_backend, new_network
from onnx2trt_py.backend.log import captured_errors, logger_of
from onnx2trt_py.bindings.profiles import Profile, beyond_limits, make_profile
from onnx2trt_py.emit.log import Log
from onnx2trt_py.errors import ModelError, Onnx2TrtError, ParserError, group_by_cause
from onnx2trt_py.files import require_destinations
from onnx2trt_py.importer.converter_sources import registries
from onnx2trt_py.importer.edits import edited
from onnx2trt_py.importer.entry import importing, settled
from onnx2trt_py.importer.main_graph import import_graph
from onnx2trt_py.importer.quantizer.host import Host
from onnx2trt_py.model.proto import data_files, read_proto
from onnx2trt_py.model.reader import Model, load_model
from onnx2trt_py.plugins.loading import load_plugin_library
from onnx2trt_py.settings.record import Settings
from onnx2trt_py.settings.shapes import Bounds

_CAUSES_SHOWN = 20


class ImportFailed(Onnx2TrtError):
    """With every problem that the import found."""

    def __init__(self, errors: Sequence[ParserError]) -> None:
        groups = group_by_cause(errors)
        lines = [_describe(group) for group in groups[:_CAUSES_SHOWN]]
        if len(groups) > _CAUSES_SHOWN:
            lines.append(f"and {len(groups) - _CAUSES_SHOWN} more causes, which `onnx2trt-py inspect` lists")
        super().__init__("\n".join(lines))
        self.errors = list(errors)


def _describe(group: list[ParserError]) -> str:
    """Errors with one cause."""
    first, *others = group
    if not first.node_operator():
        return first.desc()
    more = f" and {len(others)} more" if others else ""
    return f"node {first.node_name()!r}{more} ({first.node_operator()}): {first.desc()}"


class Source(NamedTuple):
    """A model as `OnnxParser.parse` takes it. `path` is the file of one that is in memory, for its external data."""

    model: Any
    path: Path | None = None

    def load(self, settings: Settings) -> Model:
        # A build checks afterwards that no mapped file has changed. The evaluator reads the weights at every call.
        copy_weights = bool(settings.copy_weights) or settings.device == "cpu"
        with reported():
            return load_model(self.model, self.path, copy_weights=copy_weights, allow_folders=settings.allow_folders)

    def portable(self) -> Source:
        """For another process."""
        if isinstance(self.model, str | os.PathLike | bytes):
            return self
        return Source(read_proto(self.model).SerializeToString(), self.path)


def source_files(model: Model, settings: Settings) -> list[Path]:
    """The files that a build reads, and must not overwrite."""
    named = (*settings.samples, *settings.converters, *settings.plugin_libs, settings.calibration_table)
    with reported():
        return [Path(one).absolute() for one in (*data_files(model), *named) if isinstance(one, str | os.PathLike)]


def require_safe_to_write(
    destinations: Sequence[Path | None], model: Path, settings: Settings, *, are_models: bool = False
) -> None:
    """Before the work, so that no result is lost, and no file of the model either."""
    replaces = any(path.exists() for path in filter(None, destinations))
    sources = source_files(Source(model).load(settings), settings) if replaces else []
    require_destinations(sources, destinations, are_models=are_models)


def prepared_network(settings: Settings) -> tuple[Network, Log]:
    """An empty network, with the user's plugin libraries and converters loaded."""
    trt = load_backend(settings.backend)
    for library in settings.plugin_libs:
        load_plugin_library(library, logger_of(trt))
    registries(settings.converters, lambda _: None)
    # TensorRT 10 puts layers on DLA only where it may choose their types.
    for_dla = settings.dla_core is not None and not api.is_rtx(trt) and api.major_version(trt) == 10
    return new_network(trt, strongly_typed=not for_dla), Log(trt, logger_of(trt))


@api.collector_paused()  # Nearly all that is allocated lives to the end.
def import_model(model: Any, settings: Settings | None = None, path: Path | None = None) -> Network:
    """From a loaded model, or from anything that `OnnxParser.parse` takes."""
    settings = settings or Settings()
    network, log = prepared_network(settings)
    loaded = model if isinstance(model, Model) else Source(model, path).load(settings)
    if not api.is_rtx(api.module_of(network)):  # Classic TensorRT obeys the builder's flag, which costs less.
        settings = replace(settings, tf32=True)
    with reported(), importing(network, log, loaded, settings) as ctx:
        import_graph(ctx)
    return network


def edited_model(model: Model, settings: Settings) -> Model:
    with reported():
        return edited(model, settings)


def import_for_build(model: Model, settings: Settings) -> tuple[Network, list[Profile]]:
    network = import_model(model, settings)
    profiles = [make_profile(network, bounds) for bounds in settings.profiles or [Bounds()]]
    if beyond_limits(network, profiles):  # What was taken for an input's values was its shape.
        network = import_model(model, replace(settings, trusts_maxima=False))
    return network, profiles


def with_chosen_nodes(model: Model, settings: Settings, host: Host | None = None) -> Settings:
    """With the nodes that stay in float32 and with the scales, so that no later import measures or reads them again."""
    if not settings.keep_fp32 and not settings.samples and not isinstance(settings.calibration_table, Path):
        return settings
    network, log = prepared_network(settings)
    with reported():
        return settled(network, log, model, settings, host=host)


@contextlib.contextmanager
def reported() -> Iterator[None]:
    try:
        with captured_errors():  # The import's own errors say the same.
            yield
    except ModelError as error:
        raise ImportFailed([ParserError(one) for one in (error, *error.further)]) from None
