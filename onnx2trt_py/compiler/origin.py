"""What an engine takes and gives, and what it was built from. TensorRT tells the first only on a GPU that can load it.

The record travels in the engine's name, which the file holds as plain text.
"""

from __future__ import annotations

import base64
import hashlib
import json
import re
import zlib
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from onnx2trt_py.backend.api import Network, TensorRT, module_of
from onnx2trt_py.bindings.ports import Bindings, Port
from onnx2trt_py.bindings.profiles import Profile, Range
from onnx2trt_py.engine.signature import Signature
from onnx2trt_py.errors import Onnx2TrtError
from onnx2trt_py.model.proto import data_files
from onnx2trt_py.model.reader import Model
from onnx2trt_py.settings.state import StateLayout
from onnx2trt_py.version import __version__

_MARK = " onnx-origin="


@dataclass(frozen=True)
class Origin:
    versions: dict[str, str]
    model_sha256: str | None
    """None for a model that was in memory."""
    signature: Signature | None
    """None if the name had no room for it."""

    @classmethod
    def of(cls, network: Network, profiles: Sequence[Profile], model: Model) -> Origin:
        digest = digest_of(data_files(model)) if model.files.model_path else None
        return cls(versions_of(module_of(network)), digest, Signature.of_network(network, profiles))

    def within(self, room: int) -> str:
        """A suffix for the name, with as much as fits into so many bytes."""
        whole = asdict(self)
        if self.signature and (state := (bindings := self.signature.bindings).state):
            whole["signature"]["bindings"]["state"] = state.to_json(_names(bindings.inputs + bindings.outputs))
        for items in (whole, whole | {"signature": None}):
            text = json.dumps(items, separators=(",", ":"), default=_jsonable)
            if len(suffix := f"{_MARK}{base64.b64encode(zlib.compress(text.encode(), 9)).decode()};") <= room:
                return suffix
        return ""

    @classmethod
    def read(cls, engine_name: str) -> Origin | None:
        if not (found := re.search(rf"{_MARK}([^;]*)", engine_name)):
            return None
        try:
            items = json.loads(zlib.decompress(base64.b64decode(found[1])))
            signature = items["signature"] and _signature(**items["signature"])
            return cls(dict(items["versions"]), items["model_sha256"], signature)
        except (ValueError, TypeError, KeyError, AttributeError, zlib.error) as error:
            raise Onnx2TrtError("the engine's name holds a damaged record of its origin") from error


def versions_of(trt: TensorRT) -> dict[str, str]:
    return {"onnx2trt_py": __version__, trt.__name__: trt.__version__, "onnx": onnx.__version__}


def digest_of(files: Sequence[Path]) -> str:
    """Of the files one after another. One that is absent holds only weights that no output needs."""
    digest = hashlib.sha256()
    for path in filter(Path.is_file, files):
        with path.open("rb") as file:
            while block := file.read(1 << 20):
                digest.update(block)
    return digest.hexdigest()


def _names(ports: Sequence[Port]) -> list[str]:
    return [port.onnx_name for port in ports]


def _jsonable(item: Any) -> Any:
    return item.name if isinstance(item, np.dtype) else sorted(item) if isinstance(item, frozenset) else int(item)


def _signature(bindings: dict[str, Any], profiles: list[dict[str, Any]], shape_inputs: list[str]) -> Signature:
    def port(one: dict[str, Any]) -> Port:
        dtype, onnx_dtype = np.dtype(one["dtype"]), np.dtype(one["onnx_dtype"])
        return Port(one["name"], dtype, tuple(map(int, one["shape"])), one["onnx_name"], onnx_dtype)

    inputs, outputs = (list(map(port, bindings[key])) for key in ("inputs", "outputs"))
    ranges = [{name: Range(*map(tuple, ends)) for name, ends in profile.items()} for profile in profiles]
    check, seed = (bindings.get(key) and port(bindings[key]) for key in ("check", "seed"))
    state = bindings.get("state") and StateLayout.from_json(bindings["state"], _names(inputs + outputs))
    return Signature(Bindings(inputs, outputs, check, seed, state), ranges, frozenset(shape_inputs))
