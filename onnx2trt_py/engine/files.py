"""Output files that are written whole or not at all."""

from __future__ import annotations

import contextlib
import os
import secrets
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from onnx2trt_py.errors import Onnx2TrtError


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` when the block ends. Any failure leaves what was there before."""
    target = Path(os.path.realpath(path))
    draft = target.with_name(f".{target.name[:100]}.{secrets.token_hex(4)}.tmp")
    try:
        if target.exists() and not target.is_file():  # A device or a pipe must be written to, not replaced.
            with target.open("wb") as file:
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


def write_whole(path: str | os.PathLike[str], content: bytes | memoryview) -> None:
    with replacing(path) as file:
        file.write(content)


def require_writable(path: Path) -> None:
    """Fails now, and not after a build of many minutes."""
    if path.is_dir():
        raise Onnx2TrtError(f"cannot write {path}: it is a folder")
    if not path.parent.is_dir():
        raise Onnx2TrtError(f"cannot write {path}: the folder {path.parent} does not exist")
    if not os.access(path if path.exists() and not path.is_file() else path.parent, os.W_OK):
        raise Onnx2TrtError(f"cannot write {path}: permission denied")
