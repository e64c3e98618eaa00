"""A session's model: what it says about itself, and whether a call fits that."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import onnx
from numpy.typing import NDArray

from onnx2trt_py.bindings.ports import by_value, fits
from onnx2trt_py.compiler.importing import Source
from onnx2trt_py.compiler.origin import digest_of
from onnx2trt_py.engine.runtime.device_array import DeviceArray
from onnx2trt_py.errors import Onnx2TrtError, quoted
from onnx2trt_py.importer.binding_types import BindingTypes
from onnx2trt_py.importer.edits import edited
from onnx2trt_py.model import formats
from onnx2trt_py.model.files import FileStamp
from onnx2trt_py.model.graph import Port, as_name
from onnx2trt_py.model.proto import data_files
from onnx2trt_py.model.tensors import DType, dtype_to_onnx
from onnx2trt_py.session.errors import failure, refusal
from onnx2trt_py.settings.record import Settings
from onnx2trt_py.settings.shapes import Shape

Feeds: TypeAlias = Mapping[str, NDArray[Any] | DeviceArray]


@dataclass
class NodeArg:
    name: str
    type: str
    shape: list[int | str | None]


@dataclass
class ModelMetadata:
    producer_name: str
    graph_name: str
    domain: str
    description: str
    graph_description: str
    version: int
    custom_metadata_map: dict[str, str]


class SessionModel:
    """It holds the model's bytes, since an application may delete the file once it has a session."""

    def __init__(self, model: Any, settings: Settings) -> None:
        self.source = source = _source_of(model)
        loaded = source.load(settings)
        self.graph = graph = edited(loaded, settings).graph
        self.loaded, self.title = loaded, str(source.path or as_name(graph.name))
        self._stamps = {path.absolute(): _stamp(path) for path in data_files(loaded) if path != source.path}

        weights = graph.initializers_by_name.keys() - settings.constants.keys() if loaded.proto.ir_version > 3 else ()
        self.defaults = [Port(port.name, port.type) for port in graph.proto.input if port.name in weights]
        """The inputs that have an initializer, which a call may override."""
        self._ports = {port.name: port for port in (*graph.inputs, *self.defaults)}
        types = BindingTypes(graph, settings)
        self.types = {port.name: port.dtype for port in self.defaults}
        self.types |= {port.name: port.dtype and types.of_input(port.name, port.dtype) for port in graph.inputs}
        self.output_types = {port.name: port.dtype and types.of_output(port.name, port.dtype) for port in graph.outputs}
        self._shapes = {name: _required_shape(port) for name, port in self._ports.items()}
        for port in (*graph.inputs, *graph.outputs):
            is_tensor = port.dtype is not None or port.type.WhichOneof("value") in (None, "tensor_type")
            if not is_tensor or (port.dtype is not None and port.dtype.hasobject):
                raise refusal(
                    "NotImplemented", f"{self.title}: TensorRT binds only tensors of numbers, not {port.name!r}"
                )

    @cached_property
    def digest(self) -> str:
        """With the external data."""
        return hashlib.sha256(self.source.model).hexdigest() + digest_of(list(self._stamps))

    def require_unchanged(self) -> None:
        for path, stamp in self._stamps.items():
            if _stamp(path) != stamp:
                raise failure("Fail", f"{path} has changed since the session was made: make a new session")

    def for_onnxruntime(self) -> Any:
        """Only a path leads it to external data."""
        return self.source.path if self._stamps and self.source.path else self.source.model

    def metadata(self) -> ModelMetadata:
        proto = self.loaded.proto
        texts = proto.producer_name, proto.graph.name, proto.domain, proto.doc_string, proto.graph.doc_string
        producer, graph, domain, description, graph_description = map(as_name, texts)
        custom = {as_name(entry.key): as_name(entry.value) for entry in proto.metadata_props}
        version = proto.model_version if proto.HasField("model_version") else np.iinfo(np.int64).max
        return ModelMetadata(producer, graph, domain, description, graph_description, version, custom)

    def checked(self, given: Mapping[str, Any]) -> Feeds:
        """Arrays must have the model's types, as in onnxruntime. Lists and numbers get them."""
        feeds = {}
        for name, value in given.items():
            if name not in self._shapes:
                raise failure("InvalidArgument", f"Invalid input name: {name}. The inputs are {quoted(self._ports)}")
            if value is None:
                continue
            dtype, shape = self.types[name], self._shapes[name]
            if not isinstance(value, np.ndarray | DeviceArray):
                value = _as_array(name, value, dtype)
            if value.dtype != dtype:
                types = f"Actual: ({type_text(value.dtype)}) , expected: ({type_text(dtype)})"
                raise failure("InvalidArgument", f"Unexpected input data type for {name!r}. {types}")
            if shape and not fits(value.shape, shape):
                wrong = "Invalid rank" if len(shape) != len(value.shape) else "Got invalid dimensions"
                shapes = f"Got: {list(value.shape)} Expected: {self._ports[name].dimensions}"
                raise failure("InvalidArgument", f"{wrong} for input: {name} {shapes}")
            feeds[name] = value
        if missing := [port for port in self.graph.inputs if port.name not in feeds]:
            names = [port.name for port in missing]
            if all(port.is_optional for port in missing):
                raise refusal("NotImplemented", f"TensorRT cannot do without the optional input {quoted(names)}")
            raise ValueError(f"Required inputs ({names}) are missing from input feed ({list(feeds)}).")
        return feeds


def node_args(ports: list[Port], types: Mapping[str, DType | None]) -> list[NodeArg]:
    texts = {port.name: type_text(types[port.name]) for port in ports}
    texts |= {port.name: f"optional({texts[port.name]})" for port in ports if port.is_optional}
    return [NodeArg(port.name, texts[port.name], port.dimensions or []) for port in ports]


def type_text(dtype: DType | None) -> str:
    try:
        name = onnx.TensorProto.DataType.Name(0 if dtype is None else dtype_to_onnx(dtype))
    except (KeyError, ValueError):
        name = str(dtype)
    return f"tensor({name.lower()})"


def _source_of(model: Any) -> Source:
    if not isinstance(model, str | os.PathLike):
        return Source(model).portable()
    path = Path(model).absolute()  # The application may change its folder.
    try:
        content = path.read_bytes()
    except OSError as error:
        raise failure("NoSuchFile", f"Load model from {os.fspath(model)} failed: {error.strerror}") from None
    if text_format := formats.text_format(path):
        content = formats.parse_text(memoryview(content), text_format).SerializeToString()
    return Source(content, path)


def _stamp(path: Path) -> FileStamp | None:
    return FileStamp.of(path.absolute(), path.stat()) if path.is_file() else None


def _required_shape(port: Port) -> Shape:
    """Empty if any will do. onnxruntime takes any shape for a scalar too."""
    return tuple(size if isinstance(size, int) else -1 for size in port.dimensions or ())


def _as_array(name: str, value: Any, dtype: DType | None) -> NDArray[Any]:
    try:
        array = np.asarray(value)
        return by_value(array, dtype, name) if dtype and isinstance(value, list | tuple | int | float) else array
    except (Onnx2TrtError, ValueError, TypeError) as error:
        raise failure("InvalidArgument", f"input {name!r} is no array of {type_text(dtype)}: {error}") from None
