"""How an engine was made, for a refit. The note travels in the engine's name, so that the file stays a plain plan."""

from __future__ import annotations

import base64
import functools
import hashlib
import itertools
import json
import zlib
from collections.abc import Collection
from dataclasses import asdict, dataclass, field, fields, replace
from pathlib import Path
from typing import Any

import numpy as np

from onnx2trt_py.backend.api import TensorRT
from onnx2trt_py.bindings.ports import widen
from onnx2trt_py.emit.fingerprint import Fingerprint, Inventory
from onnx2trt_py.errors import Onnx2TrtError, UsageError
from onnx2trt_py.model.reader import Model
from onnx2trt_py.refitter import misfit
from onnx2trt_py.settings.record import InRefit, Settings

_MARK = " onnx-refit="
_FORMAT = 3
_LONGEST_SETTING = 700  # An engine's name holds 4,095 bytes.
_FLAGS = {
    "barriers": "--barrier",
    "respell": "--respell",
    "constants": "--constant",
    "io_types": "--io-type",
    "outputs": "--onnx-outputs",
    "input_formats": "--input-formats",
    "output_formats": "--output-formats",
}


@dataclass(frozen=True)
class Note:
    settings: dict[str, Any] = field(default_factory=dict)
    """Those that differ from the defaults."""
    again: list[str] = field(default_factory=list)
    """The settings that the build had, and that are too long for the note or name a file."""
    kept: str = ""
    """The nodes chosen to stay in float32. Their names would not fit, so each node of the model has a bit."""
    fingerprint: list[str] | None = None
    """Of a refittable engine. Without `refit` among the settings, it covers all weights."""
    release: str | None = None
    format: int = _FORMAT

    @classmethod
    def of(cls, settings: Settings, model: Model) -> Note:
        defaults, noted, again = Settings(), {}, ["calibration_table"] * (settings.calibration_table is not None)
        for name in Settings.names(InRefit.NOTED):
            text = _as_json(getattr(settings, name))
            if len(text) > _LONGEST_SETTING and name in _FLAGS:
                again.append(name)
            elif text != _as_json(getattr(defaults, name)):
                noted[name] = json.loads(text)
        if not settings.kept:
            return cls(noted, again)
        bits = np.packbits([name in settings.kept for name in _node_names(model)])
        return cls(noted, again, base64.b64encode(zlib.compress(bits.tobytes())).decode())

    @classmethod
    def read(cls, engine_name: str) -> Note | None:
        _, mark, text = engine_name.partition(_MARK)
        if not mark:
            return None
        try:
            items = json.JSONDecoder().raw_decode(text)[0]
            items = items if "format" in items else _migrated(items)
            return cls(**{one.name: items[one.name] for one in fields(cls) if one.name in items})
        except (ValueError, TypeError, KeyError) as error:
            raise _damaged(text) from error

    def __str__(self) -> str:
        return "" if self == Note() else _MARK + _as_json({name: item for name, item in asdict(self).items() if item})

    @property
    def takes_new_weights(self) -> bool:
        return bool(self.settings.get("refit"))

    def applied_to(self, given: Settings, model: Model) -> Settings:
        """The build's settings. `given` supplies only what the note cannot hold."""
        if given.calibration_table is not None and "calibration_table" not in self.again:
            raise UsageError("the engine was built without --calibration-table, so it must be refitted without one")
        if given.calibration_table is None and "calibration_table" in self.again:
            raise UsageError(
                "the engine was calibrated, or built with --calibration-table: give that option its scales"
            )
        if missing := [_FLAGS.get(name, name) for name in self.again if not getattr(given, name, None)]:
            raise UsageError(f"the engine was built with {' and '.join(missing)}, so it must be refitted with the same")
        defaults = Settings()
        names = [name for name in Settings.names(InRefit.NOTED) if name not in self.again]
        noted = {name: self.settings.get(name, getattr(defaults, name)) for name in names}
        try:
            packed = zlib.decompress(base64.b64decode(self.kept)) if self.kept else b""
            bits = np.unpackbits(np.frombuffer(packed, np.uint8))
            kept = dict.fromkeys(itertools.compress(_node_names(model), bits), "as in the engine")
            return replace(given, **noted, keep_fp32=(), samples=(), max_error=None, kept=kept, ranges_measured=True)
        except (ValueError, TypeError, zlib.error) as error:
            raise _damaged(str(self)) from error

    def admits(self, new: Inventory, offered: Collection[str], release: str) -> bool:
        """Whether new weights are all that the engine needs. Raises where the note shows that the model differs.

        Other layers show that only if the same release emitted both.
        """
        assert self.fingerprint is not None
        expected = Fingerprint(*self.fingerprint)
        found = new.fingerprint(offered if self.takes_new_weights else ())
        if found == expected:
            return True
        if release != self.release and found.structure != expected.structure:
            return False
        if not self.takes_new_weights:
            raise Onnx2TrtError("the engine takes only the model that it was built from: build it with --refit too")
        raise misfit(expected, new, offered)


def _migrated(old: dict[str, Any]) -> dict[str, Any]:
    """From format 1, or from format 2, which added `release`, `settings`, `precision` and `kept`."""
    settings = dict(old.get("settings", {}))
    is_sparse = settings.pop("sparse_weights", False)
    if "profiling_verbosity" in settings:
        settings["profiling_verbosity"] = settings["profiling_verbosity"].lower()
    settings |= {
        "int64": old["int64"],
        "fuse": old["fuse"],
        "precision": old.get("precision"),
        "sparsity": "force" if old["pruned"] else "enable" if is_sparse else "disable",
        "refit": not old["identical"],
    }
    return old | {
        "settings": settings,
        "again": ["calibration_table"] if old["calibrated"] else [],
        "fingerprint": [old["structure"], old["constants"]],
        "format": 2 if "release" in old else 1,
    }


@functools.cache
def release_of(trt: TensorRT) -> str:
    """Changes whenever the layers for a model may. A version number would miss the commits between two releases."""
    digest = hashlib.sha256(trt.__version__.encode())
    for path in sorted(Path(__file__).parents[1].rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.hexdigest()[:16]


def _node_names(model: Model) -> list[str]:
    return sorted({node.name for node in model.all_nodes()})


def _as_json(item: Any) -> str:
    return json.dumps(item, separators=(",", ":"), default=lambda array: widen(np.asarray(array)).tolist())


def _damaged(text: str) -> Onnx2TrtError:
    return Onnx2TrtError(f"the engine's name holds a damaged note for refits: {text!r}")
