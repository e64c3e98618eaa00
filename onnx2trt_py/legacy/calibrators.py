"""Feeds the quantizer from a script's INT8 calibrator."""

from __future__ import annotations

import tempfile
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from onnx2trt_py.backend import cuda
from onnx2trt_py.backend.api import Network, inputs_of, numpy_type
from onnx2trt_py.bindings.ports import Arrays
from onnx2trt_py.emit.record import record_of
from onnx2trt_py.engine.runtime.device_array import DeviceArray
from onnx2trt_py.errors import Onnx2TrtError
from onnx2trt_py.legacy.reimport import parses
from onnx2trt_py.settings.samples import samples_of


def calibrated(
    network: Network, calibrator: Any, profile: Any, half: str | None, reimport: Callable[..., Network]
) -> Network:
    """`reimport` takes settings. The calibrator's cache is TensorRT's table, or the scales that we gave it earlier."""
    precision = "int8+bf16" if half == "bf16" else "int8"
    with tempfile.TemporaryDirectory() as folder:
        file, failure = Path(folder, "cache"), None
        if cache := _call(calibrator, "read_calibration_cache"):
            file.write_bytes(cache)
            try:
                return reimport(calibration_table=file, precision=precision if zipfile.is_zipfile(file) else half)
            except Onnx2TrtError as error:  # As TensorRT does with a cache that it cannot use.
                failure = error
        samples = samples_of(_batches(network, calibrator, profile))
        if not samples:
            raise failure or Onnx2TrtError("the calibrator gives neither a batch nor a cache")
        built = reimport(precision=precision, samples=samples, save_scales=file)
        _call(calibrator, "write_calibration_cache", memoryview(file.read_bytes()))
        return built


def _call(calibrator: Any, method: str, *arguments: Any) -> Any:
    return getattr(calibrator, method)(*arguments) if hasattr(calibrator, method) else None


def _batches(network: Network, calibrator: Any, profile: Any) -> Iterator[Arrays]:
    """By the model's names. Dynamic inputs have the profile's optimal shapes."""
    tensors, forms = inputs_of(network), {}
    for index, (tensor, binding) in enumerate(zip(tensors, record_of(network).inputs.values(), strict=True)):
        shape = tuple(tensor.shape)
        if -1 in shape and profile is None:
            raise Onnx2TrtError(f"to calibrate the dynamic input {tensor.name!r}, the builder needs a profile")
        dtype = numpy_type(parses[network].types.get((None, index), tensor.dtype))
        forms[binding.onnx_name] = tuple(profile.get_shape(tensor.name)[1]) if -1 in shape else shape, dtype
    while addresses := _call(calibrator, "get_batch", [tensor.name for tensor in tensors]):
        if len(addresses) != len(forms):
            raise Onnx2TrtError(f"the calibrator gives {len(addresses)} address(es) for {len(forms)} input(s)")
        yield {name: download(int(address), *forms[name]) for name, address in zip(forms, addresses, strict=True)}


def download(address: int, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Any:
    cuda.call("cudaDeviceSynchronize")  # The script may have filled it on any stream.
    return np.asarray(DeviceArray(address, shape, dtype, cuda.call("cudaGetDevice")))
