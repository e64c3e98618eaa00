"""Loads plugin libraries, and remembers which creators each provides."""

from __future__ import annotations

import os

from onnx2trt_py.compat import TensorRT
from onnx2trt_py.plugins import libraries
from onnx2trt_py.plugins.creators import PluginId, by_id

_providers: dict[tuple[TensorRT, PluginId], str] = {}


def load_plugin_library(library: str | os.PathLike[str], trt: TensorRT) -> str:
    """Registers a library's plugins with `tensorrt` or `tensorrt_rtx`, and returns its real path."""
    registry = trt.get_plugin_registry()
    before = by_id(registry.all_creators)
    path = libraries.path_of(libraries.open_library(os.path.abspath(library)))
    registry.load_library(path)
    _providers.update({(trt, one): path for one in by_id(registry.all_creators) if one not in before})
    return path


def provider(trt: TensorRT, plugin: PluginId) -> str | None:
    return _providers.get((trt, plugin))
