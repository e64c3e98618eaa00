"""Names that TensorRT takes: each used once."""

from __future__ import annotations

import itertools
from collections.abc import Iterable

MAX_NAME_BYTES = 4095
_END_BYTES = 2000


def is_too_long(name: str) -> bool:
    return len(name.encode()) > MAX_NAME_BYTES


def shortened(text: str) -> str:
    """Its two ends, with room for a suffix."""
    data = text.encode()
    if len(data) <= 2 * _END_BYTES:
        return text
    return (data[:_END_BYTES] + b" ... " + data[-_END_BYTES:]).decode(errors="ignore")


class UniqueNames:
    def __init__(self) -> None:
        self._taken: set[str] = set()
        self._reserved: set[str] = set()
        self._counter = itertools.count()  # Shared, so that n equal names cost n steps.

    def reserve(self, names: Iterable[str]) -> None:
        """Keeps names for their owners."""
        self._reserved.update(names)

    def claim(self, base: str, *, owner: bool = False) -> str:
        name = base = base.replace("\0", "_") if "\0" in base else base  # TensorRT would cut it there.
        while name in self._taken or (name in self._reserved and not owner) or is_too_long(name):
            name, owner = f"{base}_{next(self._counter)}", False
            if is_too_long(name):
                name = base = shortened(base)
        self._taken.add(name)
        return name
