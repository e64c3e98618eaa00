"""Unique names for TensorRT, and the scopes in which ONNX's names are looked up."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Generic, TypeVar

from onnx2trt_py.errors import invalid_graph

T = TypeVar("T")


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
        # TensorRT would cut a name at a NUL.
        name = base = base.replace("\0", "_")
        while name in self._taken or (name in self._reserved and not owner):
            name, owner = f"{base}_{next(self._counter)}", False
        self._taken.add(name)
        return name


class Scopes(Generic[T]):
    """A subgraph sees the scopes around it and may shadow their names; a function sees only its own."""

    def __init__(self) -> None:
        self._visible: list[dict[str, T]] = [{}]
        self.depth = 0

    def define(self, name: str, item: T) -> None:
        innermost = self._visible[0]
        if name in innermost:
            raise invalid_graph(f"'{name}' is defined twice")
        innermost[name] = item

    def replace(self, name: str, item: T) -> None:
        self._visible[0][name] = item

    def __contains__(self, name: str) -> bool:
        return any(name in scope for scope in self._visible)

    def lookup(self, name: str) -> T:
        for scope in self._visible:
            if name in scope:
                return scope[name]
        raise invalid_graph(f"'{name}' is not defined: no input, initializer or node provides it")

    @contextmanager
    def nested(self, *, isolated: bool = False) -> Iterator[None]:
        outer = self._visible
        self._visible = [{}] if isolated else [{}, *outer]
        self.depth += 1
        try:
            yield
        finally:
            self._visible = outer
            self.depth -= 1
