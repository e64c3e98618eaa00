"""What differs between TensorRT packages and releases, found by feature detection."""

from __future__ import annotations

import functools
import gc
import importlib
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np

# TensorRT ships no type information, and either of two packages may supply these classes.
TensorRT: TypeAlias = Any
Network: TypeAlias = Any
Layer: TypeAlias = Any
Tensor: TypeAlias = Any

PLUGIN_METHODS = ("add_plugin", "add_plugin_v2", "add_plugin_v3")

_IRREGULAR_CLASS_NAMES = {
    "CONDITIONAL_INPUT": "IIfConditionalInputLayer",
    "CONDITIONAL_OUTPUT": "IIfConditionalOutputLayer",
}
_NUMPY_TYPES: dict[str, np.dtype[Any]] = {
    "FLOAT": np.dtype(np.float32),
    "HALF": np.dtype(np.float16),
    "BF16": np.dtype(ml_dtypes.bfloat16),
    "INT8": np.dtype(np.int8),
    "INT32": np.dtype(np.int32),
    "INT64": np.dtype(np.int64),
    "BOOL": np.dtype(np.bool_),
    "UINT8": np.dtype(np.uint8),
    "FP8": np.dtype(ml_dtypes.float8_e4m3fn),
    "INT4": np.dtype(ml_dtypes.int4),
    "FP4": np.dtype(ml_dtypes.float4_e2m1fn),
    "E8M0": np.dtype(ml_dtypes.float8_e8m0fnu),
}


def module_of(tensorrt_object: object) -> TensorRT:
    """The package, `tensorrt` or `tensorrt_rtx`, that a network, builder, refitter or engine came from."""
    for cls in type(tensorrt_object).__mro__:
        package = cls.__module__.partition(".")[0]
        if package.startswith("tensorrt"):
            public = package.removesuffix("_bindings")
            return sys.modules.get(public) or importlib.import_module(package)
    raise TypeError(f"expected an object from tensorrt or tensorrt_rtx, not a {type(tensorrt_object).__name__}")


@functools.cache
def numpy_type(tensorrt_type: Any) -> np.dtype[Any]:
    return _NUMPY_TYPES[tensorrt_type.name]


@functools.cache
def tensorrt_types(trt: TensorRT) -> dict[np.dtype[Any], Any]:
    """Every type that this release has, by its numpy equivalent."""
    members = trt.DataType.__members__
    return {dtype: members[name] for name, dtype in _NUMPY_TYPES.items() if name in members}


def create_network(builder: Any) -> Network:
    """A strongly typed network: the only kind in TensorRT 11 and RTX, and a choice in TensorRT 10."""
    flag = getattr(module_of(builder).NetworkDefinitionCreationFlag, "STRONGLY_TYPED", None)
    network: Network = builder.create_network(0 if flag is None else 1 << int(flag))
    return network


def inputs_of(network: Network) -> list[Tensor]:
    return [network.get_input(index) for index in range(network.num_inputs)]


def outputs_of(network: Network) -> list[Tensor]:
    return [network.get_output(index) for index in range(network.num_outputs)]


def dims_of(layer: Layer, setting: str) -> tuple[int, ...] | None:
    """A `trt.Dims` setting, or None when it is not set. Releases differ in how they say so."""
    try:
        dims = getattr(layer, setting, None)
    except RuntimeError:
        return None
    return None if dims is None or dims.__len__() < 0 else tuple(dims)


def major_version(trt: TensorRT) -> int:
    return int(trt.__version__.partition(".")[0])


def release_of(trt: TensorRT) -> tuple[int, ...]:
    """The major and minor version."""
    return tuple(map(int, trt.__version__.split(".")[:2]))


def has_flag(network: Network, name: str) -> bool:
    """Whether the network was created with this flag, which not every release has."""
    flag = module_of(network).NetworkDefinitionCreationFlag.__members__.get(name)
    return flag is not None and bool(network.flags >> int(flag) & 1)


def is_weakly_typed(network: Network) -> bool:
    """The default in TensorRT 10, and the only kind that its DLA takes."""
    return hasattr(module_of(network).ILayer, "precision") and not has_flag(network, "STRONGLY_TYPED")


def plugin_method(network: Network, name: str) -> Callable[..., Layer] | None:
    """One of `PLUGIN_METHODS`. TensorRT-RTX has none of them."""
    method: Callable[..., Layer] | None = getattr(network, name, None)
    return method


def quick_plugin_request(trt: TensorRT, name: str) -> tuple[Any, ...]:
    """The last argument of a quick creator, in the releases that have ahead-of-time plugins."""
    requests = getattr(trt, "QuickPluginCreationRequest", None)
    return () if requests is None else (requests.__members__[name],)


def is_rtx(trt: TensorRT) -> bool:
    return hasattr(trt, "ComputeCapability")


def typed_layers(network: Network) -> Iterator[tuple[str, Layer]]:
    """The name of each layer's `trt.LayerType`, and the layer in the class that has its settings."""
    trt = module_of(network)
    classes = layer_classes(trt)
    for index in range(network.num_layers):
        layer = network.get_layer(index)
        kind = trt.ILayer.type.fget(layer).name  # Some subclasses hide `type` behind a setting of that name.
        if type(layer) is trt.ILayer and kind in classes:
            layer.__class__ = classes[kind]
        yield kind, layer


@functools.cache
def layer_classes(trt: TensorRT) -> dict[str, type]:
    """By the name of the `trt.LayerType`."""
    by_name = {name.lower(): getattr(trt, name) for name in dir(trt) if name.endswith("Layer")}
    names = {
        kind: _IRREGULAR_CLASS_NAMES.get(kind, f"I{kind.replace('_', '')}Layer").lower()
        for kind in trt.LayerType.__members__
    }
    return {kind: by_name[name] for kind, name in names.items() if name in by_name}


@contextmanager
def collector_paused() -> Iterator[None]:
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


_creation_lock = threading.Lock()


def construct(cls: Any, *arguments: Any) -> Any:
    """A builder, runtime or refitter.

    TensorRT calls the logger from these constructors while it holds a lock. Another thread that wants the lock would
    wait with the GIL, and a garbage collection in the logger that frees an old builder would wait for itself.
    """
    with _creation_lock, collector_paused():
        return cls(*arguments)
