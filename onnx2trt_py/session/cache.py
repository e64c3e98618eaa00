"""Engines and their compiled kernels on disk. The cache only saves time, so no fault of it stops a session."""

from __future__ import annotations

import contextlib
import json
import os
import time
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import platformdirs

from onnx2trt_py.errors import Onnx2TrtError, UsageError
from onnx2trt_py.files import replacing
from onnx2trt_py.session.narrator import log
from onnx2trt_py.settings.record import byte_count

FOLDER_VARIABLE, SIZE_VARIABLE = "ONNX2TRT_PY_CACHE", "ONNX2TRT_PY_CACHE_SIZE"
_DEFAULT_SIZE = "20G"
_ENGINE, _KERNELS, _LOCK, _DRAFT = ".plan.zip", ".kernels.zip", ".lock", ".tmp"
_ABANDONED_SECONDS = 3600


@dataclass(frozen=True)
class Entry:
    name: str
    about: dict[str, Any]
    size: int
    """In bytes, with the kernels."""
    last_used: float


class Cache:
    """Each file is a zip archive, for the sake of its checksums."""

    def __init__(self) -> None:
        root = os.environ.get(FOLDER_VARIABLE) or platformdirs.user_cache_dir("onnx2trt_py", appauthor=False)
        self.folder = Path(root).expanduser().absolute() / "engines"
        try:
            self.limit = byte_count(os.environ.get(SIZE_VARIABLE) or _DEFAULT_SIZE) or 0
        except ValueError as error:
            raise UsageError(f"{SIZE_VARIABLE} {error}") from None
        self._has_warned = False

    def entries(self, key: str = "") -> list[Entry]:
        """The one that was used last comes last."""
        found = []
        for path in self.folder.glob(f"{key}*{_ENGINE}") if self._is_usable() else ():
            name = path.name.removesuffix(_ENGINE)
            if (about := self._read(path, "about.json")) is not None:
                with contextlib.suppress(OSError):  # Another process has removed it.
                    size = sum(one.stat().st_size for one in self._files(name) if one.exists())
                    found.append(Entry(name, json.loads(about), size, path.stat().st_mtime))
        return sorted(found, key=lambda entry: entry.last_used)

    def read(self, name: str) -> tuple[bytes, bytes] | None:
        """The plan, and its kernels, which may be empty."""
        engine, kernels = self._files(name)
        if (plan := self._read(engine, "content")) is None:
            return None
        with contextlib.suppress(OSError):
            os.utime(engine)
        return plan, self._read(kernels, "content") or b""

    def write(self, name: str, about: dict[str, Any], plan: bytes | memoryview) -> None:
        self._write(name, self._files(name)[0], {"about.json": json.dumps(about).encode(), "content": plan})

    def write_kernels(self, name: str, kernels: bytes | memoryview) -> None:
        engine, path = self._files(name)
        if os.path.exists(engine):
            self._write(name, path, {"content": kernels})

    def remove(self, name: str) -> None:
        for path in self._files(name):
            _delete(path)

    def clear(self) -> None:
        for path in self._own_files() if self._is_usable() else ():
            try:
                path.unlink(missing_ok=True)
            except OSError as error:
                raise Onnx2TrtError(f"cannot delete {path}: {error.strerror}") from error

    @contextlib.contextmanager
    def building(self, key: str) -> Iterator[None]:
        """Processes take turns, so that the second finds the first one's engine."""
        import filelock  # It is slow to import, and a start from the cache does without it.

        with contextlib.ExitStack() as stack:
            if self.limit and self._is_usable(creates=True):
                lock = filelock.FileLock(self.folder / f"{key}{_LOCK}")
                with contextlib.suppress(OSError, NotImplementedError):  # Without a lock, both build.
                    try:
                        stack.enter_context(lock.acquire(timeout=1))
                    except filelock.Timeout:
                        log.warning("onnx2trt_py waits for another process, which builds the same model")
                        stack.enter_context(lock)
            yield

    def _files(self, name: str) -> tuple[Path, Path]:
        return self.folder / f"{name}{_ENGINE}", self.folder / f"{name}{_KERNELS}"

    def _own_files(self) -> list[Path]:
        return [path for suffix in (_ENGINE, _KERNELS, _LOCK, _DRAFT) for path in self.folder.glob(f"*{suffix}")]

    def _is_usable(self, *, creates: bool = False) -> bool:
        """An engine holds the model's weights, and runs as code, so no other user may read or plant one."""
        try:
            if creates:
                self.folder.mkdir(0o700, parents=True, exist_ok=True)
            status = self.folder.stat()
            if os.name == "posix" and status.st_uid != os.geteuid():
                raise PermissionError(0, "it belongs to another user")
            if os.name == "posix" and status.st_mode & 0o077:
                if status.st_mode & 0o022 and self._own_files():
                    raise PermissionError(0, "other users can write to it, so delete it")
                self.folder.chmod(0o700)
        except OSError as error:
            if creates or not isinstance(error, FileNotFoundError):
                self._warn(f"cannot use {self.folder}: {error.strerror}")
            return False
        return True

    def _read(self, path: Path, member: str) -> bytes | None:
        try:
            with zipfile.ZipFile(path) as archive:
                return archive.read(member)
        except FileNotFoundError:
            pass
        except Exception as error:  # zipfile has many classes for damage.
            log.warning("onnx2trt_py drops the damaged file %s from its cache: %s", path, error)
            _delete(path)
        return None

    def _write(self, name: str, path: Path, members: dict[str, bytes | memoryview]) -> None:
        size = sum(map(len, members.values()))
        if not self.limit or not self._is_usable(creates=True):
            return
        if size > self.limit:
            self._warn(f"{size} bytes are more than the {self.limit} that {SIZE_VARIABLE} allows")
            return
        self._trim(self.limit - size, name)
        try:
            with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
                for member, content in members.items():
                    archive.writestr(member, content)
        except Onnx2TrtError as error:
            self._warn(str(error))
        self._trim(self.limit, None)  # Other processes may have written too.

    def _trim(self, room: int, spared: str | None) -> None:
        """Removes what killed processes left, and then the entries that were used longest ago."""
        sizes: dict[str, int] = {}
        used: dict[str, float] = {}
        for path in self._own_files():
            with contextlib.suppress(OSError):
                status, name = path.stat(), path.name.partition(".")[0]
                if path.suffix not in (_LOCK, _DRAFT):
                    sizes[name] = sizes.get(name, 0) + status.st_size
                    used[name] = max(used.get(name, 0), status.st_mtime)
                elif status.st_mtime < time.time() - _ABANDONED_SECONDS:
                    path.unlink()
        excess = sum(sizes.values()) - room
        for name in sorted(used.keys() - {spared}, key=used.__getitem__):
            if excess > 0:
                self.remove(name)
                excess -= sizes[name]

    def _warn(self, problem: str) -> None:
        if not self._has_warned:
            self._has_warned = True
            log.warning("onnx2trt_py keeps no engine for the next start: %s", problem)


def _delete(path: Path) -> None:
    with contextlib.suppress(OSError):
        path.unlink()
