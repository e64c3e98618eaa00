"""Arrays to and from the bytes of a binding: packed 4-bit types, and strided or vectorized formats."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from onnx2trt_py.symbolic.dtypes import to_bytes

FOUR_BIT = ("int4", "uint4", "float4_e2m1fn")


@dataclass(frozen=True)
class Layout:
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    strides: tuple[int, ...] | None = None
    """Counted in vectors, as TensorRT reports them. None is C order."""
    vector_axis: int = -1
    vector_length: int = 1

    @cached_property
    def size(self) -> int:
        """In bytes."""
        return (self._slots + 1) // 2 if self.dtype.name in FOUR_BIT else self._slots * self.dtype.itemsize

    @cached_property
    def is_plain(self) -> bool:
        """Whether the bytes are those of a numpy array in C order."""
        return self.strides is None and self.dtype.name not in FOUR_BIT

    def encode(self, array: NDArray[Any]) -> NDArray[np.uint8]:
        if self.is_plain:
            return array.ravel().view(np.uint8)
        if self.strides is None:
            slots = array.ravel()
        else:
            slots = np.zeros(self._slots, self.dtype)
            slots[self._offsets(self.strides)] = array
        return to_bytes(slots).view(np.uint8)

    def decode(self, data: NDArray[np.uint8]) -> NDArray[Any]:
        if not self.is_plain and self.dtype.name in FOUR_BIT:
            data = np.stack([data & 0xF, data >> 4], axis=-1).reshape(-1)[: self._slots]
        slots = data != 0 if self.dtype == np.bool_ else data.view(self.dtype)
        return slots.reshape(self.shape) if self.strides is None else slots[self._offsets(self.strides)]

    @property
    def _slots(self) -> int:
        """Elements, padding included."""
        if self.strides is None or 0 in self.shape:
            return math.prod(self.shape)
        extents = [-(-n // self.vector_length) if axis == self.vector_axis else n for axis, n in enumerate(self.shape)]
        return max(n * stride for n, stride in zip(extents, self.strides, strict=True)) * self.vector_length

    def _offsets(self, strides: tuple[int, ...]) -> NDArray[np.int64]:
        offsets = np.zeros(self.shape, np.int64)
        for axis, index in enumerate(np.indices(self.shape, sparse=True)):
            vector, lane = divmod(index, self.vector_length) if axis == self.vector_axis else (index, 0)
            offsets += vector * strides[axis] * self.vector_length + lane
        return offsets
