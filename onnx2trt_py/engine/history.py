"""The tokens that a decoder has seen, and the inputs that follow from them."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from onnx2trt_py.bindings.ports import Arrays, Port, is_float
from onnx2trt_py.engine.signature import RunFailed
from onnx2trt_py.errors import UsageError
from onnx2trt_py.settings.state import CACHE_SWITCH, LENGTH_INPUT, WINDOW_INPUT, StateLayout

_SHORTEST_WINDOW = 256


def window_for(length: int, room: int) -> int:
    """256, 512, 768, 1024, 1536, 2048 and so on. There are few, since each gets kernels and a CUDA graph of its own."""
    step = max(_SHORTEST_WINDOW, 1 << max(length.bit_length() - 2, 0))
    return min(-(-max(length, 1) // step) * step, room)


@dataclass(frozen=True)
class History:
    layout: StateLayout
    ports: Mapping[str, Port]
    length: int = 0
    mask: NDArray[Any] | None = None
    """None before the first token, and for a model that takes none."""
    holds_all: bool = True
    """Whether each cache has a row for each token."""
    has_own_positions: bool = False
    """Whether the caller has given positions other than those that follow from the mask."""

    @property
    def state(self) -> Arrays:
        return {} if self.layout.mask is None or self.mask is None else {self.layout.mask: self.mask.copy()}

    def advanced(self, given: Arrays) -> tuple[Arrays, History]:
        """The inputs that a call needs beside or in place of these, and the history after it."""
        layout, derived = self.layout, {}
        if CACHE_SWITCH in self.ports:
            derived[CACHE_SWITCH] = self._as(CACHE_SWITCH, np.full(self._ones(CACHE_SWITCH), self.length > 0))
            if CACHE_SWITCH in given and bool(given[CACHE_SWITCH].any()) != (self.length > 0):
                raise RunFailed(f"{CACHE_SWITCH!r} follows from the state, so leave it out")
        if not layout.room or layout.tokens is None or layout.tokens.input not in given:
            return derived, self
        shape = given[layout.tokens.input].shape
        batch, total = shape[0], self.length + shape[layout.tokens.axis]
        if total > layout.room and (layout.has_window or layout.mask):
            raise self._full(total)
        # A mask of floats may hold ones for tokens or be added to the scores, so nothing follows from it.
        is_plain = not (layout.mask and is_float(self.ports[layout.mask].dtype))
        if not is_plain and layout.mask not in given:
            return derived, self
        mask = self._mask(given.get(layout.mask or ""), batch, total)
        width = window_for(total, layout.room) if layout.has_window else total
        if layout.mask:
            derived[layout.mask] = np.zeros((batch, width), self.ports[layout.mask].dtype)
            derived[layout.mask][:, :total] = mask
        if layout.has_window:
            derived |= {LENGTH_INPUT: np.array([self.length], np.int32), WINDOW_INPUT: np.zeros(width, np.int32)}
        has_own = self.has_own_positions
        if is_plain and (layout.mask or self.holds_all):
            for name, positions in self._positions(mask).items():
                if name in given:
                    has_own |= not self._agree(given[name], positions, mask)
                elif not self.has_own_positions:
                    derived[name] = self._as(name, positions)
        return derived, History(layout, self.ports, total, mask if layout.mask else None, self.holds_all, has_own)

    def _mask(self, given: NDArray[Any] | None, batch: int, total: int) -> NDArray[Any]:
        if given is not None and given.shape == (batch, total):
            return given.copy()
        count = total - self.length
        if given is not None and given.shape != (batch, count):
            wanted = f"{[batch, total]} for all tokens" + f", or {[batch, count]} for the new ones" * (count != total)
            raise RunFailed(f"input {self.layout.mask!r} has shape {list(given.shape)}, and needs {wanted}")
        mask = np.ones((batch, total), self.ports[self.layout.mask].dtype if self.layout.mask else np.int32)
        if self.mask is not None and len(self.mask) == batch:  # Another batch size is refused with the caches.
            mask[:, : self.length] = self.mask
        if given is not None:
            mask[:, self.length :] = given
        return mask

    def _positions(self, mask: NDArray[Any]) -> Arrays:
        """Padding takes no position, as in transformers."""
        found = {}
        if port := self.ports.get("position_ids"):
            old = np.array([[np.count_nonzero(row) - 1] for row in mask[:, : self.length]])
            counted = np.maximum(old + (mask[:, self.length :] != 0).cumsum(1), 0)
            copies = self._ones(port.onnx_name)[:-2]
            counted = np.broadcast_to(counted, (*copies, *counted.shape)) if copies else counted
            found[port.onnx_name] = counted if len(port.shape) > 1 else counted[0]
        if "cache_position" in self.ports:
            found["cache_position"] = np.arange(self.length, mask.shape[1])
        return found

    def _agree(self, given: NDArray[Any], positions: NDArray[Any], mask: NDArray[Any]) -> bool:
        return given.shape == positions.shape and bool(((given == positions) | (mask[:, self.length :] == 0)).all())

    def _ones(self, name: str) -> tuple[int, ...]:
        """The input's shape, with 1 where that is dynamic."""
        return tuple(map(abs, self.ports[name].shape))

    def _as(self, name: str, array: NDArray[Any]) -> NDArray[Any]:
        return array.astype(self.ports[name].dtype)

    def _full(self, total: int) -> RunFailed:
        return RunFailed(f"the caches have room for {self.layout.room} tokens, and this call would make it {total}")

    def with_copies(self, sizes: Collection[int]) -> History:
        """Once a call has shown how long the copied caches are."""
        if not sizes:
            return self
        if max(sizes) > self.layout.room:
            raise self._full(max(sizes))
        length = max(sizes) if self.layout.tokens is None else self.length
        return replace(self, length=length, holds_all=set(sizes) == {length})

    def cut(self, length: int) -> History:
        mask = None if self.mask is None else self.mask[:, :length]
        return replace(self, length=length, mask=mask, has_own_positions=self.has_own_positions and length > 0)

    def resumed(self, sizes: Mapping[str, int], mask: NDArray[Any] | None) -> History:
        """From the sizes of caches that a caller gives."""
        length = max(sizes.values(), default=0) if mask is None or not sizes else mask.shape[1]
        if (longest := max([length, *sizes.values()])) > self.layout.room:
            raise UsageError(f"the caches have room for {self.layout.room} tokens, and the state has {longest}")
        holds_all = set(sizes.values()) <= {length}
        if (self.layout.has_window and not holds_all) or (mask is not None and mask.shape[1] != length):
            raise UsageError("the caches and the mask must all have the same number of tokens")
        return replace(self, length=length, mask=None if mask is None else mask.copy(), holds_all=holds_all)
