"""Names that TensorRT takes: each used once."""

from __future__ import annotations

import itertools
from collections.abc import Iterable

from onnx2trt_py.errors import invalid_graph


class UniqueNames:
    def __init__(self) -> None:
        self._taken: set[str] = set()
        self._reserved: set[str] = set()
        self._counter = itertools.count()  # Shared, so that n equal names cost n steps.

    def reserve(self, names: Iterable[str]) -> None:
        """Keeps names for their owners."""
        self._reserved.update(names)

    def claim(self, base: str, *, owner: bool = False) -> str:
        if not isinstance(base, str):  # Protobuf hands over as bytes what it cannot decode.
            raise invalid_graph(f"the name {base!r} is not valid UTF-8")
        name = base = base.replace("\0", "_") if "\0" in base else base  # TensorRT would cut it there.
        while name in self._taken or (name in self._reserved and not owner):
            name, owner = f"{base}_{next(self._counter)}", False
        self._taken.add(name)
        return name
