"""All that an engine depends on, so that the cache never gives a stale one."""

from __future__ import annotations

import functools
import hashlib
import json
import os
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

from onnx2trt_py.backend import cuda, features
from onnx2trt_py.backend.api import TensorRT
from onnx2trt_py.backend.log import logger_of
from onnx2trt_py.compiler.bisect import quietly
from onnx2trt_py.compiler.importing import Source, import_model
from onnx2trt_py.compiler.origin import digest_of, versions_of
from onnx2trt_py.emit.fingerprint import Inventory
from onnx2trt_py.engine.tf32 import is_tf32_overridden
from onnx2trt_py.importer.converter_sources import registries
from onnx2trt_py.plugins.loading import load_plugin_library, loaded_libraries
from onnx2trt_py.session.coverage import digest_of_array
from onnx2trt_py.settings.record import Settings
from onnx2trt_py.settings.shapes import Shapes


def key_of(trt: TensorRT, model_digest: str, settings: Settings) -> str:
    """It covers all but users' converters, and the calls that the engine serves."""
    for library in settings.plugin_libs:
        load_plugin_library(library, logger_of(trt))
    named = (*settings.samples, settings.calibration_table, *loaded_libraries())
    paths = [Path(one) for one in named if isinstance(one, str | os.PathLike)]
    files = [digest_of([path, *sorted(path.rglob("*"))]) for path in paths]
    gpu = "cpu" if settings.device == "cpu" else (cuda.describe_device(), cuda.driver_version())
    options = vars(replace(settings, converters=(), device=None))
    environment = is_tf32_overridden(), os.environ.get(features.SWITCH)
    parts = model_digest, options, files, _code_digest(), versions_of(trt), np.__version__, gpu, environment
    return hashlib.sha256(json.dumps(parts, default=_jsonable).encode()).hexdigest()[:32]


def converters_digest(source: Source, settings: Settings) -> str:
    """A converter may depend on any code or data, so only its layers and weights are a safe key."""
    if not registries(settings.converters, lambda _: None):
        return ""
    with quietly():
        network = import_model(source.model, settings.without_samples(), source.path)
    return "".join(Inventory(network).fingerprint(()))


@functools.cache
def _code_digest() -> str:
    """The version alone would miss an edited or a newer checkout."""
    return digest_of(sorted(Path(__file__).parents[1].rglob("*.py")))


def _jsonable(item: Any) -> Any:
    if isinstance(item, Shapes):
        return asdict(item)
    if isinstance(item, os.PathLike):
        return os.fspath(item)
    return dict(item) if hasattr(item, "keys") else digest_of_array(item)
