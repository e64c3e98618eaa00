"""The arrays that a stateful engine keeps between calls: on its GPU, or on the host for the evaluator."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from onnx2trt_py.bindings.ports import Port, to_binding
from onnx2trt_py.engine.runtime.device_array import DeviceArray
from onnx2trt_py.settings.shapes import Shape


@dataclass
class StateMemory:
    gpu: int | None
    arrays: dict[str, NDArray[Any] | DeviceArray] = field(default_factory=dict)
    """In the engine's types, by the model's names."""
    _spares: dict[str, DeviceArray] = field(default_factory=dict)

    def copy(self) -> StateMemory:
        """With the same arrays, for a call that may fail."""
        return StateMemory(self.gpu, dict(self.arrays), dict(self._spares))

    def zeros(self, name: str, shape: Shape, dtype: np.dtype[Any]) -> NDArray[Any] | DeviceArray:
        if self.gpu is None:
            self.arrays[name] = np.zeros(shape, dtype)
        else:
            self.arrays[name] = array = DeviceArray.empty(shape, dtype, self.gpu)
            array.zero()
        return self.arrays[name]

    def store(self, name: str, values: NDArray[Any]) -> None:
        if self.gpu is None:
            self.arrays[name] = values.copy()
        else:
            self.arrays[name] = array = DeviceArray.empty(values.shape, values.dtype, self.gpu)
            array.assign(values)

    def read(self, name: str) -> NDArray[Any]:
        return np.array(self.arrays[name])

    def clear(self, name: str, start: int, stop: int) -> None:
        """Sets these rows of a cache to zero."""
        if isinstance(array := self.arrays[name], DeviceArray):
            array.zero(start, stop)
        else:
            array[:, :, start:stop] = 0

    def spare(self, name: str, shape: Shape, dtype: np.dtype[Any]) -> DeviceArray:
        """For the next value, while the present one must stay. It is generous, since a cache goes on growing."""
        assert self.gpu is not None
        old, count = self._spares.get(name), math.prod(shape)
        if old is None or old.memory is None or old.memory.size < count * dtype.itemsize:
            old = self._spares[name] = DeviceArray.empty((count if old is None else count * 5 // 4,), dtype, self.gpu)
        return replace(old, shape=shape, dtype=dtype)

    def swap(self, name: str, new: NDArray[Any] | DeviceArray, port: Port) -> None:
        """The present value's memory becomes the spare one."""
        old = self.arrays[name]
        self.arrays[name] = new if isinstance(new, DeviceArray) else np.array(to_binding(port, new))
        self._spares.pop(name, None)
        if isinstance(old, DeviceArray):
            self._spares[name] = old
