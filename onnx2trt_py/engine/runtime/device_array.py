"""An array in a GPU's memory, for callers who have neither torch nor cupy."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from onnx2trt_py.backend import cuda
from onnx2trt_py.engine.runtime.device import Buffer
from onnx2trt_py.settings.shapes import Shape


@dataclass(frozen=True)
class DeviceArray:
    """Its elements lie in C order. Its own copies take their place on the default stream."""

    address: int
    shape: Shape
    dtype: np.dtype[Any]
    device: int
    memory: Buffer | None = None
    """None if the caller owns it."""

    @classmethod
    def empty(cls, shape: Shape, dtype: np.dtype[Any], device: int) -> DeviceArray:
        with cuda.selected(device):
            memory = Buffer(max(math.prod(shape) * dtype.itemsize, 1), "cudaMalloc", "cudaFree")
        return cls(memory.handle, shape, dtype, device, memory)

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        array = np.empty(self.shape, self.dtype)
        self._copy(array.ctypes.data, self.address)
        return array

    def assign(self, source: NDArray[Any] | DeviceArray) -> None:
        """From an array of the same shape and type. It returns when the values have arrived."""
        if isinstance(source, DeviceArray):
            self._copy(self.address, source.address)
        else:
            dense = np.ascontiguousarray(source)
            self._copy(self.address, dense.ctypes.data)

    def zero(self, start: int = 0, stop: int | None = None) -> None:
        """Sets all elements to zero, or these rows of each matrix."""
        *matrices, rows, columns = (1, 1, *self.shape)
        row = columns * self.dtype.itemsize
        if self.nbytes and (width := ((rows if stop is None else stop) - start) * row):
            with cuda.selected(self.device):
                cuda.call("cudaMemset2D", self.address + start * row, rows * row, 0, width, math.prod(matrices))
                cuda.call("cudaStreamSynchronize", 0)

    def _copy(self, target: int, source: int) -> None:
        if self.nbytes:
            with cuda.selected(self.device):
                cuda.call("cudaMemcpy", target, source, self.nbytes, cuda.runtime().cudaMemcpyKind.cudaMemcpyDefault)
                cuda.call("cudaStreamSynchronize", 0)
