"""onnxruntime's `OrtValue` and `IOBinding`: tensors that may stay on the GPU between calls."""

from __future__ import annotations

import ctypes
import functools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from onnx2trt_py.backend import cuda
from onnx2trt_py.engine.runtime.device_array import DeviceArray
from onnx2trt_py.engine.runtime.runner import Target
from onnx2trt_py.model.tensors import DType, dtype_from_onnx, dtype_to_onnx
from onnx2trt_py.session.errors import failure
from onnx2trt_py.session.model import type_text
from onnx2trt_py.settings.shapes import Shape

Tensor = NDArray[Any] | DeviceArray


class OrtValue:
    """A tensor on the host or on a GPU. One on the host shares the memory of its numpy array."""

    def __init__(self, array: Tensor, owner: object = None) -> None:
        self.array, self._owner = array, owner

    @classmethod
    def ortvalue_from_numpy(cls, array: NDArray[Any], /, device_type: str = "cpu", device_id: int = 0) -> OrtValue:
        if not _is_gpu(device_type):
            return cls(np.asarray(array, order="C"))
        value = cls(DeviceArray.empty(array.shape, array.dtype, device_id))
        value.update_inplace(array)
        return value

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(cls, array: NDArray[Any], /, onnx_element_type: int) -> OrtValue:
        return cls(np.asarray(array, order="C").view(dtype_from_onnx(onnx_element_type)))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls, shape: Sequence[int], element_type: Any, device_type: str = "cpu", device_id: int = 0
    ) -> OrtValue:
        sizes, dtype = tuple(map(int, shape)), _dtype_of(element_type)
        return cls(DeviceArray.empty(sizes, dtype, device_id) if _is_gpu(device_type) else np.zeros(sizes, dtype))

    def numpy(self) -> NDArray[Any]:
        return np.asarray(self.array)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self.array, dtype) if copy else np.asarray(self.array, dtype)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        """torch and cupy take the memory through this, with no copy."""
        if not isinstance(array := self.array, DeviceArray):
            raise AttributeError("this OrtValue is not on a GPU")
        return {"shape": array.shape, "typestr": array.dtype.str, "data": (array.address, False), "version": 2}

    def update_inplace(self, data: NDArray[Any] | OrtValue) -> None:
        source = data.array if isinstance(data, OrtValue) else data
        _require_like(self.array, source.shape, source.dtype, "the OrtValue")
        if isinstance(self.array, DeviceArray):
            self.array.assign(source)
        else:
            self.array[...] = np.asarray(source)

    def data_ptr(self) -> int:
        return self.array.address if isinstance(self.array, DeviceArray) else self.array.ctypes.data

    def device_name(self) -> str:
        return "cuda" if isinstance(self.array, DeviceArray) else "cpu"

    def shape(self) -> list[int]:
        return list(self.array.shape)

    def data_type(self) -> str:
        return type_text(self.array.dtype)

    def element_type(self) -> int:
        return dtype_to_onnx(self.array.dtype)

    def tensor_size_in_bytes(self) -> int:
        return self.array.nbytes

    def has_value(self) -> bool:
        return True

    def is_tensor(self) -> bool:
        return True

    def is_sparse_tensor(self) -> bool:
        return False

    def is_tensor_sequence(self) -> bool:
        return False


@dataclass(frozen=True)
class _Output:
    gpu: int | None
    value: OrtValue | None = None
    """None if each run allocates it."""

    def memory(self, name: str, shape: Shape, dtype: DType) -> DeviceArray:
        assert self.gpu is not None
        if self.value is None:
            return DeviceArray.empty(shape, dtype, self.gpu)
        assert isinstance(self.value.array, DeviceArray)
        _require_like(self.value.array, shape, dtype, f"the memory that is bound to output {name!r}")
        return self.value.array

    def holding(self, result: Tensor) -> OrtValue:
        if self.value is not None:
            if result is not self.value.array:
                self.value.update_inplace(OrtValue(result))
            return self.value
        if self.gpu is None or isinstance(result, DeviceArray):
            return OrtValue(result)
        return OrtValue.ortvalue_from_numpy(result, "cuda", self.gpu)


class IOBinding:
    def __init__(self, session: object) -> None:
        self._inputs: dict[str, Any] = {}
        self._outputs: dict[str, _Output] = {}
        self._results: list[OrtValue] = []

    def bind_cpu_input(self, name: str, arr_on_cpu: NDArray[Any]) -> None:
        self._inputs[name] = arr_on_cpu

    def bind_input(
        self, name: str, device_type: str, device_id: int, element_type: Any, shape: Sequence[int], buffer_ptr: int
    ) -> None:
        self._inputs[name] = _at_address(device_type, device_id, element_type, shape, buffer_ptr)

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self._inputs[name] = ortvalue

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        if buffer_ptr is None:
            self._outputs[name] = _Output(device_id if _is_gpu(device_type) else None)
        elif element_type is None or shape is None:
            raise ValueError("`element_type` and `shape` are to be provided if pre-allocated memory is provided")
        else:
            self.bind_ortvalue_output(name, _at_address(device_type, device_id, element_type, shape, buffer_ptr))

    def bind_ortvalue_output(self, name: str, ortvalue: Any) -> None:
        if not isinstance(ortvalue, OrtValue):  # It is onnxruntime's own.
            place = ortvalue.device_name(), 0, ortvalue.element_type(), ortvalue.shape(), ortvalue.data_ptr()
            ortvalue = OrtValue(_at_address(*place).array, ortvalue)
        array = ortvalue.array
        self._outputs[name] = _Output(array.device if isinstance(array, DeviceArray) else None, ortvalue)

    def synchronize_inputs(self) -> None:
        """Waits for the work of every stream, which may still write the inputs."""
        arrays = (value.array for value in self._inputs.values() if isinstance(value, OrtValue))
        for device in {array.device for array in arrays if isinstance(array, DeviceArray)}:
            with cuda.selected(device):
                cuda.call("cudaDeviceSynchronize")

    def synchronize_outputs(self) -> None:
        """A run has waited for them."""

    def get_outputs(self) -> list[OrtValue]:
        return list(self._results)

    def copy_outputs_to_cpu(self) -> list[NDArray[Any]]:
        return [x.copy() if isinstance(x := value.array, np.ndarray) else np.asarray(x) for value in self._results]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._outputs.clear()
        self._results = []

    def run(self, compute: Callable[[list[str], Mapping[str, Any], Mapping[str, Target]], list[Any]]) -> None:
        outputs = self._outputs
        if not outputs:
            raise failure("InvalidArgument", "no output is bound")
        targets = {name: functools.partial(one.memory, name) for name, one in outputs.items() if one.gpu is not None}
        results = compute(list(outputs), self._inputs, targets)
        self._results = [one.holding(result) for one, result in zip(outputs.values(), results, strict=True)]


def unwrapped(value: Any) -> Any:
    """The array in an `OrtValue`, be that ours or onnxruntime's own."""
    if isinstance(value, OrtValue):
        return value.array
    return value.numpy() if type(value).__name__ == "OrtValue" else value


def _is_gpu(device_type: str) -> bool:
    if device_type not in ("cpu", "cuda", "gpu"):
        raise failure("InvalidArgument", f"a tensor lies on 'cpu' or on 'cuda', not on {device_type!r}")
    return device_type != "cpu"


def _dtype_of(element_type: Any) -> DType:
    return dtype_from_onnx(element_type) if isinstance(element_type, int) else np.dtype(element_type)


def _at_address(
    device_type: str, device_id: int | None, element_type: Any, shape: Sequence[int], address: int
) -> OrtValue:
    sizes, dtype = tuple(map(int, shape)), _dtype_of(element_type)
    if any(size < 0 for size in sizes) or (not address and all(sizes)):
        raise failure("InvalidArgument", f"cannot bind a tensor of shape {list(sizes)} at address {address}")
    if _is_gpu(device_type):
        return OrtValue(DeviceArray(address, sizes, dtype, device_id or 0))
    memory = (ctypes.c_byte * (math.prod(sizes) * dtype.itemsize)).from_address(address)
    return OrtValue(np.frombuffer(memoryview(memory), dtype).reshape(sizes))


def _require_like(array: Tensor, shape: Shape, dtype: DType, what: str) -> None:
    if array.shape != shape or array.dtype != dtype:
        raise failure("InvalidArgument", f"{what} is {array.dtype}{list(array.shape)}, not {dtype}{list(shape)}")
