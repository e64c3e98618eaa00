"""The little of CUDA that running an engine takes: a device, a stream, memory and a timer."""

from __future__ import annotations

import ctypes
import functools
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from onnx2trt_py.errors import Onnx2TrtError


class CudaError(Onnx2TrtError):
    """CUDA is absent, or a call failed."""


@functools.cache
def _cuda() -> Any:
    try:
        from cuda.bindings import runtime
    except ImportError as error:
        raise CudaError("the package cuda-bindings is not installed") from error
    return runtime


def _call(function: str, *arguments: object) -> Any:
    try:
        status, *results = getattr(_cuda(), function)(*arguments)
    except RuntimeError as error:  # A CUDA library could not be loaded.
        raise CudaError(str(error)) from error
    if status.name == "cudaErrorInsufficientDriver":
        raise CudaError("there is no NVIDIA driver, or it is too old for the installed cuda-bindings")
    if status.name == "cudaErrorNoDevice":
        raise CudaError("CUDA sees no GPU")
    if status.name != "cudaSuccess":
        raise CudaError(f"{function} failed with {status.name}")
    return results[0] if results else None


def describe_device() -> str:
    """The current GPU's name and compute capability. Raises `CudaError` when there is none."""
    _call("cudaGetDeviceCount")
    properties = _call("cudaGetDeviceProperties", _call("cudaGetDevice"))
    name = bytes(properties.name).partition(b"\0")[0].decode()
    return f"{name} (compute capability {properties.major}.{properties.minor})"


def _release_with(owner: object, function: str, handle: object) -> None:
    # At exit the process frees everything, and CUDA may be gone already.
    weakref.finalize(owner, getattr(_cuda(), function), handle).atexit = False


class Stream:
    def __init__(self) -> None:
        self.handle = int(_call("cudaStreamCreate"))
        _release_with(self, "cudaStreamDestroy", self.handle)

    def synchronize(self) -> None:
        _call("cudaStreamSynchronize", self.handle)

    def milliseconds(self, enqueue: Callable[[], None]) -> float:
        """How long the GPU takes over the work that `enqueue` puts on this stream."""
        start, end = _call("cudaEventCreate"), _call("cudaEventCreate")
        try:
            _call("cudaEventRecord", start, self.handle)
            enqueue()
            _call("cudaEventRecord", end, self.handle)
            _call("cudaEventSynchronize", end)
            return float(_call("cudaEventElapsedTime", start, end))
        finally:
            _cuda().cudaEventDestroy(start)
            _cuda().cudaEventDestroy(end)


class Buffer:
    """Memory on the GPU, or pinned on the host. Its address is never null, which TensorRT wants of empty tensors."""

    def __init__(self, size: int, *, on_host: bool = False) -> None:
        self.size = size
        self._on_host = on_host
        self.address = int(_call("cudaMallocHost" if on_host else "cudaMalloc", max(size, 1)))
        _release_with(self, "cudaFreeHost" if on_host else "cudaFree", self.address)

    def write(self, data: NDArray[np.uint8]) -> None:
        if data.size > self.size:
            raise ValueError(f"{data.size} bytes do not fit a buffer of {self.size}")
        self._copy(self.address, data.ctypes.data, data.size)

    def read(self, size: int) -> NDArray[np.uint8]:
        if size > self.size:
            raise CudaError(f"TensorRT reports a result of {size} bytes in a buffer of {self.size}")
        data = np.empty(size, np.uint8)
        self._copy(data.ctypes.data, self.address, size)
        return data

    def _copy(self, target: int, source: int, size: int) -> None:
        if size and self._on_host:
            ctypes.memmove(target, source, size)
        elif size:
            _call("cudaMemcpy", target, source, size, _cuda().cudaMemcpyKind.cudaMemcpyDefault)
