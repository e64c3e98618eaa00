"""What an engine file takes and gives, and where it came from."""

from __future__ import annotations

import mmap
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from onnx2trt_py.backend.loading import load_backend
from onnx2trt_py.compiler.builder.building import NAME_LIMIT
from onnx2trt_py.compiler.origin import Origin
from onnx2trt_py.compiler.refit_note import Note
from onnx2trt_py.engine.plan import HEADER_SIZE, Plan, is_plan, missing_bytes, rtx_version
from onnx2trt_py.engine.signature import Signature
from onnx2trt_py.errors import Onnx2TrtError
from onnx2trt_py.settings.record import Settings


@dataclass(frozen=True)
class EngineReport:
    size: int
    versions: dict[str, str]
    """Of what built it, as far as the file tells."""
    model_sha256: str | None
    settings: dict[str, Any]
    """Those that differ from the defaults."""
    signature: Signature | None
    why_no_signature: str | None


def is_engine_file(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            return is_plan(file.read(HEADER_SIZE))
    except OSError:  # Reading it as a model says why.
        return False


def inspect_engine(path: Path, settings: Settings) -> EngineReport:
    """From the record in the file. Only an engine without one is loaded, which takes a GPU that it runs on."""
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        size, header, found = len(content), content[:HEADER_SIZE], re.search(rb" onnx-(origin|refit)=", content)
        name = content[found.start() : found.start() + NAME_LIMIT].decode(errors="replace") if found else ""
    if problem := missing_bytes(header, size):
        raise Onnx2TrtError(f"{path} is no whole engine: {problem}")
    origin, note = Origin.read(name), Note.read(name)
    signature, problem = origin.signature if origin else None, None
    if signature is None:
        try:
            plan = Plan.from_file(load_backend(settings.backend), path, settings)
            signature = Signature.of_engine(plan.loaded)
        except Onnx2TrtError as error:
            problem = f"the file has no record of them, and TensorRT {str(error).splitlines()[0]}"
    release = rtx_version(header)
    versions = origin.versions if origin else {"tensorrt_rtx": release} if release else {}
    return EngineReport(size, versions, origin.model_sha256 if origin else None, _changed(note), signature, problem)


def _changed(note: Note | None) -> dict[str, Any]:
    """Earlier formats noted defaults too."""
    if note is None:
        return {}
    defaults = Settings()
    changed = {name: value for name, value in note.settings.items() if value != getattr(defaults, name, None)}
    return changed | dict.fromkeys(note.again, "given, but not recorded")
