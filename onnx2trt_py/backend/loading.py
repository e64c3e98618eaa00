"""The choice between the two TensorRT packages."""

from __future__ import annotations

import functools
import importlib
import importlib.util
from collections.abc import Iterator

from onnx2trt_py.backend.api import Network, TensorRT, create_network, is_rtx
from onnx2trt_py.backend.cuda import CudaError, describe_device
from onnx2trt_py.backend.features import OLDEST_RELEASE
from onnx2trt_py.backend.log import create, log, logger_of
from onnx2trt_py.errors import Onnx2TrtError

_PACKAGES = {"tensorrt": "tensorrt", "rtx": "tensorrt_rtx"}


@functools.cache
def load_backend(name: str = "auto") -> TensorRT:
    """The module for "tensorrt" or "rtx". "auto" is classic TensorRT if that works and has a GPU, else RTX."""
    if name == "auto":
        return load_backend(automatic_choice()[0])
    if name not in _PACKAGES:
        raise Onnx2TrtError(f"unknown backend {name!r}: choose auto, tensorrt or rtx")
    trt = _import(_PACKAGES[name])
    if name == "tensorrt":
        if problem := _missing_device():
            raise Onnx2TrtError(f"classic TensorRT needs a GPU even to build, and {problem}. tensorrt-rtx needs none")
        trt.init_libnvinfer_plugins(logger_of(trt), "")  # NVIDIA's own plugins, as trtexec has them.
    return trt


def automatic_choice() -> tuple[str, str]:
    """The backend that "auto" stands for, and why."""
    classic, rtx = map(_is_installed, _PACKAGES.values())
    if not classic:
        return "rtx", "classic TensorRT is not installed"
    if not rtx:
        return "tensorrt", "TensorRT-RTX is not installed"
    if problem := _missing_device():
        return "rtx", f"classic TensorRT needs a GPU, and {problem}"
    try:
        _import("tensorrt")
    except Onnx2TrtError as error:
        return "rtx", str(error)
    return "tensorrt", "it is installed and has a GPU"


def usable_packages() -> Iterator[TensorRT]:
    """The TensorRT packages that are installed and work, with a GPU or without."""
    for package in filter(_is_installed, _PACKAGES.values()):
        try:
            yield _import(package)
        except Onnx2TrtError as error:
            log.warning("%s is passed over: %s", package, error)


def _is_installed(package: str) -> bool:
    """Python takes any folder for a package, but one without code has no origin."""
    spec = importlib.util.find_spec(package)
    return spec is not None and spec.origin is not None


def _import(package: str) -> TensorRT:
    install = f"pip install {package.replace('_', '-')}"
    try:
        trt = importlib.import_module(package)
    except Exception as error:  # A broken installation fails in any way.
        raise Onnx2TrtError(f"cannot import {package} ({error}): {install}") from error
    if package == "tensorrt" and is_rtx(trt) and not _is_installed(package):  # `exec` gives it that name too.
        raise Onnx2TrtError(f"classic TensorRT is not installed: {install}")
    if not hasattr(trt, "Builder"):
        raise Onnx2TrtError(f"{trt!r} is not TensorRT: rename it if it is yours, and {install}")
    if not is_rtx(trt) and tuple(map(int, trt.__version__.split(".")[:2])) < OLDEST_RELEASE:
        oldest = ".".join(map(str, OLDEST_RELEASE))
        raise Onnx2TrtError(f"{describe_backend(trt)} is too old: pip install 'tensorrt>={oldest}'")
    return trt


def new_network(trt: TensorRT, *, strongly_typed: bool = True) -> Network:
    """An empty network, which keeps its builder alive as `network.builder`."""
    builder = create(trt, "Builder")
    return create_network(builder) if strongly_typed else builder.create_network(0)


def describe_backend(trt: TensorRT) -> str:
    return f"{trt.__name__} {trt.__version__}"


def _missing_device() -> str | None:
    try:
        describe_device()
    except CudaError as error:
        return str(error)
    return None
