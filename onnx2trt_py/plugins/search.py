"""Finds plugin libraries in folders, and the libraries that they depend on, by reading files alone."""

from __future__ import annotations

import contextlib
import os
import shutil
import subprocess
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from onnx2trt_py.plugins.elf import LibraryFile, host_machine
from onnx2trt_py.plugins.libraries import LibraryError, wheel_files

_DRIVER_LIBRARIES = ("libcuda.so", "libnvidia-", "libnvcuvid.so")
_DEFAULT_FOLDERS = ("/lib64", "/usr/lib64", "/lib", "/usr/lib")


@dataclass(frozen=True)
class Skipped:
    path: str
    reason: str


@dataclass(frozen=True)
class Dependency:
    name: str
    needed_by: str
    path: str | None
    missing: bool
    source: str | None
    """Either "search" for a file to ship, "system" for one installed here, or "driver" for one never to ship."""


class LibrarySearch:
    """The libraries in some folders, at any depth, and in some single files."""

    def __init__(self, folders: Sequence[Path] = (), files: Sequence[Path] = ()) -> None:
        self.skipped: list[Skipped] = []
        self._found: list[tuple[str, LibraryFile]] = []  # Each under the name of its file or link.
        for path in dict.fromkeys([*files, *(path for folder in folders for path in self._walk(folder))]):
            try:
                self._found.append((path.name, LibraryFile.read(path.absolute())))
            except LibraryError as error:
                self.skipped.append(Skipped(str(path), str(error)))
        # A folder with nothing for this machine is meant for another, such as a Jetson.
        if (host := host_machine()) in {file.machine for _, file in self._found}:
            for _, file in self._found:
                if file.machine != host:
                    self.skipped.append(Skipped(str(file.path), f"it is for {file.machine}, not {host}"))
            self._found = [entry for entry in self._found if entry[1].machine == host]

    def providers(self, plugin: str, *, loosely: bool = False) -> list[str]:
        paths = []
        for file in {file.path: file for _, file in self._found}.values():
            try:
                if file.seems_to_provide(plugin, loosely=loosely):
                    paths.append(str(file.path))
            except LibraryError as error:
                self.skipped.append(Skipped(str(file.path), str(error)))
                self._found = [entry for entry in self._found if entry[1].path != file.path]
        return paths

    def locate(self, name: str, user: LibraryFile | None = None) -> LibraryFile | None:
        """The file that a loader would open for `user`, with the searched folders on its path."""
        machine = user and user.machine
        for file in self._candidates(name, user.run_path if user else ()):
            if machine in (None, file.machine):
                return file
        return None

    def dependencies(self, path: str) -> list[Dependency]:
        """Direct and indirect ones, each once."""
        users, found = list(_readable([path])), dict[str, Dependency]()
        shipped = {file.path for _, file in self._found}
        for user in users:
            for name in user.needed:
                if name in found:
                    continue
                file, source = self.locate(name, user), None
                if name.startswith(_DRIVER_LIBRARIES):
                    source = "driver"
                elif file:
                    source = "search" if file.path in shipped or file.path.parent == users[0].path.parent else "system"
                    users.append(file)
                found[name] = Dependency(name, user.path.name, str(file.path) if file else None, not file, source)
        return list(found.values())

    def _walk(self, folder: Path) -> Iterator[Path]:
        if not folder.is_dir():
            raise LibraryError(f"cannot search {folder}: it is no folder")

        def note(error: OSError) -> None:
            self.skipped.append(Skipped(str(error.filename), f"it cannot be read: {error.strerror}"))

        for parent, folders, names in os.walk(folder, onerror=note):
            folders.sort()
            yield from (Path(parent, name) for name in sorted(names))

    def _candidates(self, name: str, run_path: Sequence[str]) -> Iterator[LibraryFile]:
        if os.path.dirname(name):
            yield from _readable([name])
            return
        yield from _readable(os.path.join(folder, name) for folder in run_path)
        yield from (file for link, file in self._found if name in (link, file.soname))
        folders = filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(":"))
        yield from _readable(os.path.join(folder, name) for folder in folders)
        yield from _readable(path for path in self._loader_cache if os.path.basename(path) == name)
        yield from _readable([*(os.path.join(folder, name) for folder in _DEFAULT_FOLDERS), *wheel_files(name)])

    @cached_property
    def _loader_cache(self) -> list[str]:
        ldconfig = shutil.which("ldconfig", path="/sbin:/usr/sbin")
        listing = subprocess.run([ldconfig, "-p"], capture_output=True).stdout if ldconfig else b""
        return [line.partition(" => ")[2] for line in os.fsdecode(listing).splitlines()]


def _readable(paths: Iterable[str]) -> Iterator[LibraryFile]:
    for path in paths:
        with contextlib.suppress(LibraryError):
            yield LibraryFile.read(Path(path).absolute())
