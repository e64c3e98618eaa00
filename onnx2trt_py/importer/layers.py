"""The one route by which layers enter the network, get their names and metadata, and report failure."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from onnx2trt_py.compat import Layer, Network, Tensor, TensorRT
from onnx2trt_py.errors import ModelError, invalid
from onnx2trt_py.importer.log import Log
from onnx2trt_py.importer.names import UniqueNames
from onnx2trt_py.importer.record import record_of
from onnx2trt_py.importer.value import Value

_METADATA_HALF = 2000
_SOURCE_LOCATION = re.compile(r"\s*In \S+ at /\S+:\d+")


@functools.cache
def recorder_class(trt: TensorRT) -> Callable[[], Any]:
    class Recorder(trt.IErrorRecorder):  # type: ignore[misc]
        def __init__(self) -> None:
            super().__init__()
            self.errors: list[tuple[Any, str]] = []

        def report_error(self, code: Any, description: str) -> bool:
            # Without a GPU, a complaint about the driver follows every real error.
            if "catchCudaError" not in description:
                self.errors.append((code, description))
            return False

        def num_errors(self) -> int:
            return len(self.errors)

        def get_error_code(self, index: int) -> Any:
            return self.errors[index][0]

        def get_error_desc(self, index: int) -> str:
            return self.errors[index][1]

        def has_overflowed(self) -> bool:
            return False

        def clear(self) -> None:
            self.errors.clear()

    return Recorder


class Layers:
    """Names whatever was added since it last looked, so layers made through a loop or an attention are covered too."""

    def __init__(self, trt: TensorRT, network: Network, log: Log) -> None:
        self.network = network
        self.record = record_of(network)
        self.layer_names = UniqueNames()
        self.tensor_names = UniqueNames()
        self.has_control_flow = False  # So far.
        self._log = log
        self._named_tensors: set[Tensor] = set()
        self._named_count = network.num_layers
        self._weight_layers: set[int] = set()
        self._helper_layers: set[int] = set()
        self._in_helpers = False
        self._type_of = trt.ILayer.type.fget  # Some subclasses hide it behind a setting of the same name.
        self._plumbing = {trt.LayerType.SHUFFLE, trt.LayerType.CAST, trt.LayerType.CONSTANT}
        self._callers_recorder = network.error_recorder
        self._recorder = network.error_recorder = recorder_class(trt)()

    def close(self) -> None:
        self.network.error_recorder = self._callers_recorder

    def failure(self) -> ModelError:
        """Takes TensorRT's complaints."""
        reasons = dict.fromkeys(_SOURCE_LOCATION.sub("", description) for _, description in self._recorder.errors)
        self._recorder.clear()
        return invalid(f"TensorRT refuses a layer: {'; '.join(reasons) or 'it gives no reason'}")

    def forget_failure(self) -> None:
        self._recorder.clear()

    def check(self) -> None:
        """A setting that TensorRT refuses raises nothing, and leaves the old value in force."""
        if self._recorder.errors:
            raise self.failure()

    def dimensions(self, tensor: Tensor) -> tuple[int, ...]:
        try:
            dims: tuple[int, ...] = tuple(tensor.shape[:])
        except (RuntimeError, ValueError, IndexError):
            raise self.failure() from None
        return dims

    @contextmanager
    def helpers(self) -> Iterator[None]:
        """Layers made in here serve no node in particular."""
        if self._in_helpers:
            yield
            return
        first, self._in_helpers = self.network.num_layers, True
        try:
            yield
        finally:
            self._in_helpers = False
            self._helper_layers.update(range(first, self.network.num_layers))

    def name_tensor(self, tensor: Tensor, base: str, *, owner: bool = False) -> None:
        """The first name stays, unless the owner of a reserved name claims it."""
        if owner or tensor not in self._named_tensors:
            tensor.name = name = self.tensor_names.claim(base, owner=owner)
            self.keep_name(tensor, name, base)

    def is_named(self, tensor: Tensor) -> bool:
        return tensor in self._named_tensors

    def keep_name(self, tensor: Tensor, name: str, onnx_name: str) -> None:
        self._named_tensors.add(tensor)
        if self._log.is_verbose:
            self._log.verbose(f"Registering tensor: {name} for ONNX tensor: {onnx_name}")

    def name_weight_layer(self, layer: Layer, name: str) -> None:
        """For the constant layer just added, whose name is already unique."""
        self._weight_layers.add(self.network.num_layers - 1)
        layer.name = name
        if self._log.is_verbose:
            self._log.verbose(f"Registering constant layer: {name}")

    def name_new_layers(self, node_name: str, calls: str = "") -> None:
        """`calls` describes the function calls around the node."""
        count = self.network.num_layers
        if count == self._named_count:
            return
        own = []
        for index in range(self._named_count, count):
            if index in self._weight_layers:
                continue
            layer = self.network.get_layer(index)
            if index in self._helper_layers:
                self._name_layer(layer, f"ONNXTRT_{self._type_of(layer).name.lower()}", node_name)
            else:
                own.append(layer)
        self._named_count = count
        if len(own) > 1:  # The plain name goes to the layer that does the work.
            own.sort(key=lambda layer: self._type_of(layer) in self._plumbing)
        metadata = f"[ONNX Layer: {node_name}{calls}]"
        if len(metadata) > 2 * _METADATA_HALF:
            metadata = f"{metadata[:_METADATA_HALF]} ... {metadata[-_METADATA_HALF:]}"
        for layer in own:
            self._name_layer(layer, node_name, node_name)
            layer.metadata = metadata

    def _name_layer(self, layer: Layer, base: str, node_name: str) -> None:
        layer.name = name = self.layer_names.claim(base)
        if self._log.is_verbose:
            self._log.verbose(f"Registering layer: {name} for ONNX node: {node_name}")
        for index in range(layer.num_outputs):
            tensor = layer.get_output(index)
            if tensor is not None and tensor not in self._named_tensors:
                # TensorRT's default name could be that of an ONNX tensor. A better one may still come.
                tensor.name = self.tensor_names.claim(f"{name}_output")


class NetworkProxy:
    """`ctx.network`: the network, whose `add_*` methods also take values, keep arrays alive, and raise on failure."""

    def __init__(self, layers: Layers) -> None:
        self._layers = layers

    def __getattr__(self, name: str) -> Any:
        member = getattr(self._layers.network, name)
        if not name.startswith("add_"):
            return member
        layers, adapt = self._layers, self._adapt
        layers.has_control_flow |= name in ("add_loop", "add_if_conditional")

        def add(*arguments: Any, **keywords: Any) -> Any:
            if keywords:
                keywords = {key: adapt(argument) for key, argument in keywords.items()}
            added = member(*map(adapt, arguments), **keywords)
            if added is None:
                raise layers.failure()
            return added

        setattr(self, name, add)
        return add

    def _adapt(self, argument: Any) -> Any:
        kind = type(argument)
        if kind is Value:
            return argument.tensor()
        if kind is list:
            return [self._adapt(item) for item in argument]
        if kind is np.ndarray:
            argument = np.array(argument, order="C") if argument.flags.writeable else np.asarray(argument, order="C")
            self._layers.record.buffers.append(argument)
        return argument
