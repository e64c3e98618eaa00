"""What a shared library's file says about it. None of its code runs."""

from __future__ import annotations

import mmap
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from onnx2trt_py.plugins.libraries import LibraryError

_PLUGIN_EXPORT = re.compile(r"getCreators|getPluginCreators|init\w*Plugins")
_PLUGIN_IMPORTS = ("getPluginRegistry", "getBuilderPluginRegistry")
_PARSER_EXPORT = "createNvOnnxParser_INTERNAL"  # The stock parser names the plugins that it uses.


@dataclass(frozen=True)
class LibraryFile:
    path: Path
    machine: str
    soname: str | None
    needed: tuple[str, ...]
    run_path: tuple[str, ...]
    """The folders in which it asks the loader to look."""

    @classmethod
    def read(cls, path: Path) -> LibraryFile:
        with _opened(path) as elf:
            tags = [tag for segment in elf.iter_segments("PT_DYNAMIC") for tag in segment.iter_tags()]
            if elf["e_type"] != "ET_DYN" or not tags:
                raise LibraryError("it is no shared library")
            if any(part["p_offset"] + part["p_filesz"] > elf.stream_len for part in elf.iter_segments("PT_LOAD")):
                raise LibraryError("it is cut short")

            def texts(name: str) -> list[str]:
                return [getattr(tag, name) for tag in tags if hasattr(tag, name)]

            folders = [one for text in texts("runpath") or texts("rpath") for one in text.split(":")]
            run_path = tuple(re.sub(r"\$ORIGIN|\$\{ORIGIN\}", lambda _: str(path.parent), one) for one in folders)
            soname = next(iter(texts("soname")), None)
            return cls(path.resolve(), _machine(elf), soname, tuple(texts("needed")), run_path)

    def seems_to_provide(self, plugin: str, *, loosely: bool = False) -> bool:
        """Whether it holds that name and has TensorRT's plugin interface. Only its code knows the version.

        A linker stores a string as the end of a longer one where it can. That counts beside a C++ class of the same
        name, or `loosely`.
        """
        name = os.fsencode(plugin)
        classes = [b"%d%s" % (len(name + suffix), name + suffix) for suffix in (b"", b"Creator")]  # As mangled.
        with self.path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            start = data.find(name + b"\0")
            holds = start > 0 and (loosely or any(data.find(symbol) > 0 for symbol in classes))
            while start > 0 and not holds:
                holds = not 0x20 <= data[start - 1] < 0x7F
                start = data.find(name + b"\0", start + 1)
        return holds and self._has_plugin_interface

    @cached_property
    def _has_plugin_interface(self) -> bool:
        with _opened(self.path) as elf:
            symbols = [symbol for segment in elf.iter_segments("PT_DYNAMIC") for symbol in segment.iter_symbols()]
        exports = {symbol.name for symbol in symbols if symbol["st_shndx"] != "SHN_UNDEF"}
        registers = any(symbol.name in _PLUGIN_IMPORTS and symbol.name not in exports for symbol in symbols)
        return _PARSER_EXPORT not in exports and (registers or any(map(_PLUGIN_EXPORT.fullmatch, exports)))


def host_machine() -> str | None:
    """None where programs are not ELF files."""
    with suppress(LibraryError), _opened(Path(sys.executable)) as elf:
        return _machine(elf)
    return None


def _machine(elf: Any) -> str:
    return f"{elf.get_machine_arch()} ({elf.elfclass}-bit)"


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    from elftools.elf.elffile import ELFFile  # It would slow the start of every command.

    if not path.is_file():  # Opening a pipe would wait for ever.
        raise LibraryError("it is a broken link, or no regular file")
    try:
        with path.open("rb") as file:
            if file.read(4) != b"\x7fELF":
                raise LibraryError("it is no Linux library")
            yield ELFFile(file)
    except LibraryError:
        raise
    except PermissionError as error:
        raise LibraryError(f"it cannot be read: {error.strerror}") from error
    except Exception as error:  # On a damaged file, pyelftools raises much besides its own errors.
        raise LibraryError(f"it is damaged ({type(error).__name__}: {error})") from error
