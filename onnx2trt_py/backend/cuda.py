"""Whether there is a GPU, and which."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

from onnx2trt_py.errors import Onnx2TrtError

_PROBLEMS = {
    "cudaErrorInsufficientDriver": "there is no NVIDIA driver, or it is too old for the installed cuda-bindings",
    "cudaErrorNoDevice": "CUDA sees no GPU",
}


class CudaError(Onnx2TrtError):
    """CUDA is absent, or a call failed."""


@functools.cache
def runtime() -> Any:
    try:
        from cuda.bindings import runtime as module
    except ImportError as error:
        raise CudaError("the package cuda-bindings is not installed") from error
    return module


def call(function: str, *arguments: object) -> Any:
    """A function of CUDA's runtime."""
    try:
        status, *results = getattr(runtime(), function)(*arguments)
    except RuntimeError as error:  # A CUDA library could not be loaded.
        raise CudaError(str(error)) from error
    if int(status):
        raise CudaError(_PROBLEMS.get(status.name) or f"{function} failed with {status.name}")
    return results[0] if results else None


def driver_version() -> tuple[int, int] | None:
    """The newest CUDA that the driver serves. Raises `CudaError` without cuda-bindings."""
    runtime()
    from cuda.bindings import driver

    try:  # Unlike the runtime's, this call works when the driver is older than the bindings.
        _, version = driver.cuDriverGetVersion()
    except RuntimeError:
        return None
    return (version // 1000, version % 1000 // 10) if version else None


def has_driver() -> bool:
    """It leaves CUDA unstarted."""
    try:
        return driver_version() is not None
    except CudaError:
        return False


def is_started() -> bool:
    """Whether this process has used CUDA, so that a fork of it cannot."""
    if not has_driver():
        return False
    from cuda.bindings import driver

    return bool(driver.cuDeviceGetCount()[0].name != "CUDA_ERROR_NOT_INITIALIZED")


def current_device() -> int | None:
    """None if there is no GPU."""
    try:
        return int(call("cudaGetDevice"))
    except CudaError:
        return None


@contextlib.contextmanager
def selected(index: int | None) -> Iterator[None]:
    """Makes a GPU the current one of this thread, for the block. None keeps the one that is."""
    if index is None or index == (previous := current_device()):
        yield
        return
    try:
        count = call("cudaGetDeviceCount")
    except CudaError as error:
        raise CudaError(f"there is no GPU {index}: {error}") from None
    if index >= count:
        raise CudaError(f"there is no GPU {index}: CUDA sees {count}, counted from 0")
    call("cudaSetDevice", index)
    try:
        yield
    finally:
        call("cudaSetDevice", previous)


def is_capturing(stream: int) -> bool:
    """Whether the work on this stream is being recorded into a CUDA graph."""
    return bool(int(call("cudaStreamIsCapturing", stream)))


def capability() -> int:
    """The current GPU's, such as 90 for compute capability 9.0."""
    properties = call("cudaGetDeviceProperties", call("cudaGetDevice"))
    return int(10 * properties.major + properties.minor)


def describe_device() -> str:
    """The current GPU's name and compute capability. Raises `CudaError` when there is none."""
    call("cudaGetDeviceCount")
    properties = call("cudaGetDeviceProperties", call("cudaGetDevice"))
    name = bytes(properties.name).partition(b"\0")[0].decode()
    return f"{name} (compute capability {properties.major}.{properties.minor})"
