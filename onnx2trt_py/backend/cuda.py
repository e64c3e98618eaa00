"""Whether there is a GPU, and which."""

from __future__ import annotations

import functools
from typing import Any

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


def driver_version() -> tuple[int, int] | None:
    """The newest CUDA that the driver serves. Raises `CudaError` without cuda-bindings."""
    _cuda()
    from cuda.bindings import driver

    try:  # Unlike the runtime's, this call works when the driver is older than the bindings.
        _, version = driver.cuDriverGetVersion()
    except RuntimeError:
        return None
    return (version // 1000, version % 1000 // 10) if version else None


def describe_device() -> str:
    """The current GPU's name and compute capability. Raises `CudaError` when there is none."""
    _call("cudaGetDeviceCount")
    properties = _call("cudaGetDeviceProperties", _call("cudaGetDevice"))
    name = bytes(properties.name).partition(b"\0")[0].decode()
    return f"{name} (compute capability {properties.major}.{properties.minor})"
