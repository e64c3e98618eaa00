"""From a library's logical name or path to the file that the system's loader opens for it."""

from __future__ import annotations

import ctypes
import os
import sys
from collections.abc import Iterator
from pathlib import Path

from onnx2trt_py.errors import Onnx2TrtError

_RTLD_DI_LINKMAP = 2
_LONGEST_WINDOWS_PATH = 32768
_WHEEL_FOLDERS = ("tensorrt*_libs", "nvidia/*/lib", "nvidia/*/bin")


class LibraryError(Onnx2TrtError):
    """A library that cannot be opened, or that provides no plugin."""


class _LinkMap(ctypes.Structure):
    _fields_ = (("address", ctypes.c_void_p), ("name", ctypes.c_char_p))


def file_name(library: str | os.PathLike[str], major: int, platform: str = sys.platform) -> str:
    """Completes a logical name such as "nvinfer_vc_plugin". A file's name or path stays as it is."""
    text = os.fspath(library)
    if isinstance(library, os.PathLike):
        return os.path.abspath(text)
    if os.path.dirname(text) or ".so." in text or text.lower().endswith((".so", ".dll")):
        return text
    return f"{text}_{major}.dll" if platform == "win32" else f"lib{text}.so.{major}"


def resolve(name: str) -> str:
    """The real path of a library, which is open only for the moment."""
    library = open_library(name)
    try:
        return path_of(library)
    finally:
        close_library(library)


def open_library(name: str) -> ctypes.CDLL:
    """A bare file name is sought on the loader's path, and then in NVIDIA's wheels."""
    reason = ""
    for candidate in _candidates(name):
        try:
            return ctypes.CDLL(candidate)
        except (OSError, ValueError) as error:
            reason = str(error)  # The last one is about a file that exists, if any does.
    raise LibraryError(f"cannot open the library {name}: {reason}")


def _candidates(name: str) -> Iterator[str]:
    if os.path.dirname(name):
        yield os.path.abspath(name)
        return
    yield name
    yield from wheel_files(name)


def wheel_files(name: str) -> Iterator[str]:
    for root in filter(os.path.isabs, sys.path):
        for pattern in _WHEEL_FOLDERS:
            yield from (str(folder / name) for folder in sorted(Path(root).glob(pattern)) if (folder / name).is_file())


if sys.platform == "win32":

    def path_of(library: ctypes.CDLL) -> str:
        path = ctypes.create_unicode_buffer(_LONGEST_WINDOWS_PATH)
        if not ctypes.windll.kernel32.GetModuleFileNameW(ctypes.c_void_p(library._handle), path, len(path)):
            raise LibraryError(f"cannot learn the path of {library._name}: {ctypes.WinError()}")
        return os.path.realpath(path.value)

    def close_library(library: ctypes.CDLL) -> None:
        ctypes.windll.kernel32.FreeLibrary(ctypes.c_void_p(library._handle))

else:

    def path_of(library: ctypes.CDLL) -> str:
        link_map = ctypes.POINTER(_LinkMap)()
        if ctypes.CDLL(None).dlinfo(ctypes.c_void_p(library._handle), _RTLD_DI_LINKMAP, ctypes.byref(link_map)):
            raise LibraryError(f"cannot learn the path of {library._name}")
        return os.path.realpath(os.fsdecode(link_map.contents.name))

    def close_library(library: ctypes.CDLL) -> None:
        ctypes.CDLL(None).dlclose(ctypes.c_void_p(library._handle))
