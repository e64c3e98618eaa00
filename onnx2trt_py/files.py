"""Text files as any editor saves them, and output files that are written whole or not at all."""

from __future__ import annotations

import contextlib
import json
import os
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import BinaryIO

from onnx2trt_py.errors import Onnx2TrtError, UsageError
from onnx2trt_py.model.reader import load_model

_DATA_SUFFIXES = (".onnx.data", ".onnx_data")  # What the exporters call external data.


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` when the block ends. Any failure leaves what was there before."""
    target = Path(os.path.realpath(path))
    draft = target.with_name(f".{target.name[:100]}.{os.urandom(4).hex()}.tmp")
    try:
        if os.path.exists(path) and not os.path.isfile(path):  # A device or a pipe must be written to, not replaced.
            require_writable(Path(path))
            with Path(path).open("wb") as file:
                yield file
            return
        try:
            with draft.open("xb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            if target.exists():
                shutil.copymode(target, draft)
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise Onnx2TrtError(f"cannot write {path}: {error.strerror or error}") from error


@contextlib.contextmanager
def filling(folder: Path) -> Iterator[Path]:
    """An empty folder whose files move into `folder` when the block ends. Any failure before that leaves no trace."""
    target = Path(os.path.realpath(folder))
    nearest = next(path for path in (target, *target.parents) if os.path.exists(path))
    try:
        with tempfile.TemporaryDirectory(prefix=".draft-", dir=nearest) as scratch:
            draft = Path(scratch, "files")  # Unlike its parent, it has the usual permissions.
            draft.mkdir()
            yield draft
            if not target.exists():
                target.parent.mkdir(parents=True, exist_ok=True)
                draft.rename(target)
                return
            files = sorted(draft.iterdir())
            for file in files:
                require_writable(folder / file.name)
            for file in files:
                file.replace(target / file.name)
    except OSError as error:
        raise Onnx2TrtError(f"cannot write {folder}: {error.strerror or error}") from error


def write_whole(path: str | os.PathLike[str], content: bytes | memoryview) -> None:
    with replacing(path) as file:
        file.write(content)


def require_writable(path: Path) -> None:
    """Fails now, and not after a build of many minutes."""
    if path.is_dir():
        raise Onnx2TrtError(f"cannot write {path}: it is a folder")
    if path.is_fifo() and os.path.samestat(path.stat(), os.fstat(1)):
        raise UsageError(f"cannot write {path}: it is the pipe that the report goes to, so name a file or another pipe")
    if not path.parent.is_dir():
        raise Onnx2TrtError(f"cannot write {path}: the folder {path.parent} does not exist")
    if not os.access(path if path.exists() and not path.is_file() else path.parent, os.W_OK):
        raise Onnx2TrtError(f"cannot write {path}: permission denied")


def require_destinations(
    sources: Sequence[Path], destinations: Sequence[Path | None], *, are_models: bool = False
) -> None:
    """Each can be written, and is none of the files that the job reads. Only a model may replace a model."""
    paths = list(filter(None, destinations))
    if len({os.path.realpath(path) for path in paths}) < len(paths):
        raise UsageError(f"two results would be written to {paths[-1]}")
    for path in paths:
        require_writable(path)
        if not path.is_file():
            continue
        if any(os.path.exists(source) and path.samefile(source) for source in sources):
            raise UsageError(f"writing {path} would overwrite the model, or a file that is read with it")
        if not are_models and _holds_model(path):
            raise UsageError(f"writing {path} would overwrite an ONNX model or its weights: name another file")


def _holds_model(path: Path) -> bool:
    with contextlib.suppress(Onnx2TrtError):
        return path.name.lower().endswith(_DATA_SUFFIXES) or bool(load_model(path).graph.outputs)
    return False


def read_text(path: Path) -> str:
    """UTF-8, or what a byte order mark says, with any kind of line ending as a newline."""
    try:
        content = path.read_bytes()
        text = content.decode(json.detect_encoding(content))
    except OSError as error:
        raise Onnx2TrtError(f"cannot read {path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise Onnx2TrtError(f"{path}, line {line}: this is not {error.encoding} text; save it as UTF-8") from None
    return text.replace("\r\n", "\n").replace("\r", "\n")
