"""Sample inputs as a user gives them, in a form that can be counted and read again without holding them in memory."""

from __future__ import annotations

import os
import tempfile
import weakref
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

Sample: TypeAlias = Mapping[str, ArrayLike] | str | os.PathLike[str]
"""The inputs of one run, or a file that holds them."""

SUFFIXES = (".npy", ".npz", ".pb")


def samples_of(given: Any) -> tuple[Sample, ...]:
    """A folder stands for its files. What a generator or a data loader yields waits on disk."""
    is_single = isinstance(given, str | os.PathLike | Mapping) or not isinstance(given, Iterable)
    items = () if given is None else (given,) if is_single else given
    spool, found = None if isinstance(items, list | tuple) else Spool(), list[Sample]()
    for number, item in enumerate(items, 1):
        if isinstance(item, Mapping):
            found.append(item if spool is None else spool.add(item, f"sample {number}"))
        elif isinstance(item, str | os.PathLike):
            found += _files_in(Path(item)) if os.path.isdir(item) else [item]
        else:
            kinds = "dictionaries of arrays by input name, .npz files of them, or folders"
            raise TypeError(f"takes {kinds}, and sample {number} is a {type(item).__name__}")
    return tuple(found)


def _files_in(folder: Path) -> list[Path]:
    paths = [path for path in sorted(folder.rglob("[!.]*")) if path.suffix.lower() in SUFFIXES and path.is_file()]
    if not paths:
        raise ValueError(f"names the folder {folder}, which holds no .npy, .npz or .pb file")
    return paths


class Spool:
    """Arrays in a temporary file, which goes with the last of them."""

    def __init__(self) -> None:
        self.file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self.file.close)

    def add(self, arrays: Mapping[str, ArrayLike], title: str) -> Mapping[str, NDArray[Any]]:
        places = {}
        for name, item in arrays.items():
            try:
                if (array := np.asarray(item)).dtype.hasobject:
                    raise TypeError(f"it is a {type(item).__name__}")
            except (TypeError, ValueError, RuntimeError) as error:
                raise TypeError(f"takes arrays of numbers, and {name!r} in {title} is none: {error}") from None
            places[name] = self.file.seek(0, os.SEEK_END), array.dtype, array.shape
            self.file.write(array.tobytes())
        self.file.flush()
        return _Spooled(self, places)


class _Spooled(Mapping[str, NDArray[Any]]):
    def __init__(self, spool: Spool, places: dict[str, tuple[int, np.dtype[Any], tuple[int, ...]]]) -> None:
        self._spool, self._places = spool, places

    def __getitem__(self, name: str) -> NDArray[Any]:
        offset, dtype, shape = self._places[name]
        return (
            np.empty(shape, dtype) if 0 in shape else np.array(np.memmap(self._spool.file, dtype, "r", offset, shape))
        )

    def __iter__(self) -> Iterator[str]:
        return iter(self._places)

    def __len__(self) -> int:
        return len(self._places)

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)
