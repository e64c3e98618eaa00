"""Matches the caller's arrays to a network's inputs."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from onnx2trt_py.backend.api import Network, Tensor, inputs_of, numpy_type
from onnx2trt_py.bindings.ports import fits
from onnx2trt_py.emit.record import record_of
from onnx2trt_py.emit.seed import FIXED_SEED, SEED_INPUT
from onnx2trt_py.evaluator.arrays import Array
from onnx2trt_py.evaluator.graph import inferred_shape
from onnx2trt_py.evaluator.step import EvaluationError, require
from onnx2trt_py.symbolic.dtypes import is_float


def bind_feeds(network: Network, feeds: Mapping[str, ArrayLike]) -> dict[str, Array]:
    """An array of the right type and shape for each input, by the network's name for it."""
    tensors = inputs_of(network)
    if any(tensor.name == SEED_INPUT for tensor in tensors):
        feeds = {SEED_INPUT: FIXED_SEED, **feeds}
    bindings = record_of(network).inputs
    onnx_names = {t.name: bindings[t.name].onnx_name if t.name in bindings else t.name for t in tensors}
    unknown = [name for name in feeds if name not in onnx_names and name not in onnx_names.values()]
    require(not unknown, f"the network has no input named {unknown}; its inputs are {list(onnx_names.values())}")
    missing = [onnx_name for name, onnx_name in onnx_names.items() if name not in feeds and onnx_name not in feeds]
    require(not missing, f"no feed for the inputs {missing}")

    arrays = {}
    named_sizes: dict[str, tuple[int, str]] = {}
    for tensor in tensors:
        name = tensor.name if tensor.name in feeds else onnx_names[tensor.name]
        arrays[tensor.name] = _convert(name, np.asarray(feeds[name]), numpy_type(tensor.dtype))
        _check_shape(name, arrays[tensor.name].shape, tensor, named_sizes)
    return arrays


def _convert(name: str, array: Array, dtype: np.dtype[Any]) -> Array:
    if array.dtype == dtype:
        return array
    require(array.dtype.kind not in "OSUcMm", f"the feed {name!r} has type {array.dtype}, but the input takes {dtype}")
    if array.dtype == np.uint64 and dtype == np.int64:
        return array.view(np.int64)
    # The types of ml_dtypes do not all convert to each other directly.
    source = array if array.dtype.kind in "biuf" else array.astype(np.float32)
    converted = source.astype(dtype)
    require(
        is_float(dtype) or np.array_equal(converted.astype(np.int64), source),
        f"the feed {name!r} of type {array.dtype} has values that the input's type, {dtype}, cannot hold",
    )
    return converted


def _check_shape(name: str, shape: tuple[int, ...], tensor: Tensor, named_sizes: dict[str, tuple[int, str]]) -> None:
    declared = inferred_shape(tensor)
    require(fits(shape, declared), f"the feed {name!r} has shape {shape}, but the input takes {declared}")
    for axis, size in enumerate(shape):
        dimension = tensor.get_dimension_name(axis)
        if dimension:
            other_size, other = named_sizes.setdefault(dimension, (size, name))
            if size != other_size:
                raise EvaluationError(
                    f"the dimension {dimension!r} is {other_size} in {other!r} but {size} in {name!r}"
                )
