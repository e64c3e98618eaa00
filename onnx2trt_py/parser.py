"""`OnnxParser`: the stock parser's interface."""

from __future__ import annotations

import ctypes
import itertools
import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, TypeVar

import onnx2trt_py.rewrites  # noqa: F401 - it registers the built-in patterns and converters.
from onnx2trt_py.backend import api
from onnx2trt_py.backend.api import Network, Tensor, TensorRT
from onnx2trt_py.emit.log import Log
from onnx2trt_py.emit.record import record_of
from onnx2trt_py.errors import ErrorCode, ModelError, ParserError, as_model_error, group_by_cause
from onnx2trt_py.importer.context import ParserState
from onnx2trt_py.importer.converter_sources import registries
from onnx2trt_py.importer.entry import importing
from onnx2trt_py.importer.main_graph import import_graph
from onnx2trt_py.importer.registry import BUILT_IN
from onnx2trt_py.model.reader import Model, load_model
from onnx2trt_py.model.tensors import byte_size, from_bytes
from onnx2trt_py.settings.record import PathLike, Scope, Settings

Loader = TypeVar("Loader", bound="ModelLoader")


class ModelLoader:
    """What the parser and the refitter share: the error list, and loading a model and its weights in steps."""

    def __init__(self, trt: TensorRT, logger: Any, keywords: Mapping[str, Any]) -> None:
        self._trt = trt
        self._log = Log(trt, logger)
        self._settings = Settings.of(keywords, Scope.PARSER)
        self._has_converters = bool(registries(self._settings.converters, self._log.warning))
        self._state = ParserState()
        self._errors: list[ParserError] = []
        self._loaded: Model | None = None

    def __enter__(self: Loader) -> Loader:
        return self

    def __exit__(self, *_: object) -> None:
        pass

    @property
    def num_errors(self) -> int:
        return len(self._errors)

    def get_error(self, index: int) -> ParserError | None:
        return self._errors[index] if 0 <= index < len(self._errors) else None

    def clear_errors(self) -> None:
        self._errors.clear()

    def load_model_proto(self, model: Any, path: PathLike | None = None) -> bool:
        """Loads a model without importing it, so that `load_initializer` can supply weights."""
        if self._loaded is not None:
            return self._fail(ModelError(ErrorCode.INVALID_VALUE, "a model is already loaded"))
        self._loaded = self._load(model, path)
        return self._loaded is not None

    def load_initializer(self, name: str, data: int, size: int) -> bool:
        """Replaces an initializer by the `size` bytes at address `data`, which must stay valid until the build ends."""
        return self._attempt(lambda: self._replace_initializer(name, data, size))

    def _replace_initializer(self, name: str, address: int, size: int) -> None:
        initializer = self._require_loaded().initializers_by_name.get(name)
        if initializer is None:
            raise ModelError(ErrorCode.INVALID_VALUE, f"the model has no initializer '{name}'")
        needed = byte_size(initializer.dtype, initializer.shape)
        if size != needed or (size and address <= 0):
            raise ModelError(
                ErrorCode.INVALID_VALUE, f"initializer '{name}' needs {needed} bytes, and got {size} at {address:#x}"
            )
        data = (ctypes.c_char * size).from_address(address) if size else b""
        data = bytes(data) if self._settings.copy_weights else data
        self._state.initializers[name] = from_bytes(data, initializer.dtype, initializer.shape)

    def _require_loaded(self) -> Model:
        if self._loaded is None:
            raise ModelError(ErrorCode.INVALID_VALUE, "no model is loaded: call load_model_proto first")
        return self._loaded

    def _load(self, source: Any, path: PathLike | None, *, briefly: bool = False) -> Model | None:
        """The caller builds or refits when it likes, so a file stays mapped only on request."""
        asked, folders = self._settings.copy_weights, self._settings.allow_folders
        briefly = briefly and asked is None
        copy_weights = not briefly if asked is None else asked
        try:
            return load_model(source, path, copy_weights=copy_weights, allow_folders=folders, briefly=briefly)
        except ModelError as error:
            self._fail(error)
        except MemoryError:
            self._fail(ModelError(ErrorCode.MEM_ALLOC_FAILED, "out of memory while reading the model"))
        return None

    def _attempt(self, action: Callable[[], object]) -> bool:
        """No fault of a model may reach the caller as an exception."""
        try:
            action()
        except Exception as error:
            return self._fail(as_model_error(error))
        return True

    def _fail(self, error: ModelError) -> bool:
        found = [ParserError(one, self._trt.ErrorCode) for one in (error, *error.further)]
        self._errors += found
        for first, *others in group_by_cause(found):
            self._log.error(f"{first} The same holds for {len(others)} more node(s)." if others else str(first))
        return False


class OnnxParser(ModelLoader):
    """Fills a network from `tensorrt` or `tensorrt_rtx` with one ONNX model.

    docs/api.md describes the keywords: `outputs`, `constants`, `io_types`, `precision`, `keep_fp32`, `samples`, `tf32`,
    `int64`, `fuse`, `runtime_checks`, `converters`, `allow_folders` and `copy_weights`.
    """

    def __init__(self, network: Network, logger: Any, **settings: Any) -> None:
        super().__init__(api.module_of(network), logger, settings)
        self.flags = 1 << int(self._trt.OnnxParserFlag.NATIVE_INSTANCENORM)
        self._network = network
        self._node_outputs: dict[str, list[Tensor]] = {}
        self._subgraphs: list[tuple[list[int], bool]] = []

    @api.collector_paused()  # Nearly all that is allocated lives to the end.
    def parse(self, model: Any, path: PathLike | None = None) -> bool:
        """`model` is a buffer, a path, a `ModelProto` or a graphsurgeon graph. External data lies beside `path`."""
        # Weights that get 16 bits need not all be in memory in 32. A user's converter might keep a view of one.
        briefly = self._settings.precision is not None and not self._has_converters
        loaded = self._load(model, path, briefly=briefly)
        return loaded is not None and self._parse(loaded)

    def parse_from_file(self, model: PathLike) -> bool:
        return self.parse(os.fsdecode(model))

    @api.collector_paused()
    def parse_model_proto(self) -> bool:
        return self._attempt(self._require_loaded) and self._parse(self._require_loaded())

    def supports_operator(self, op_name: str) -> bool:
        return any(found.op_type == op_name for found in BUILT_IN)

    def supports_model_v2(self, model: Any, path: PathLike | None = None) -> bool:
        return self.parse(model, path)

    def supports_model(self, model: Any, path: PathLike | None = None) -> tuple[bool, list[tuple[list[int], bool]]]:
        return self.parse(model, path), [(list(nodes), supported) for nodes, supported in self._subgraphs]

    def parse_with_weight_descriptors(self, model: Any) -> bool:
        return self.parse(model)

    @property
    def num_subgraphs(self) -> int:
        return len(self._subgraphs)

    def is_subgraph_supported(self, index: int) -> bool:
        return self._subgraph(index)[1]

    def get_subgraph_nodes(self, index: int) -> list[int]:
        return list(self._subgraph(index)[0])

    def set_flag(self, flag: Any) -> None:
        self.flags |= 1 << int(flag)

    def clear_flag(self, flag: Any) -> None:
        self.flags &= ~(1 << int(flag))

    def get_flag(self, flag: Any) -> bool:
        return bool(self.flags >> int(flag) & 1)

    def set_builder_config(self, builder_config: Any) -> bool:
        self._state.builder_config = builder_config
        return True

    def get_layer_output_tensor(self, name: str, i: int) -> Tensor | None:
        tensors = self._node_outputs.get(name, [])
        return tensors[i] if 0 <= i < len(tensors) else None

    def get_used_vc_plugin_libraries(self) -> list[str]:
        return list(record_of(self._network).plugin_libraries)

    def _subgraph(self, index: int) -> tuple[list[int], bool]:
        if 0 <= index < len(self._subgraphs):
            return self._subgraphs[index]
        return [], self._fail(ModelError(ErrorCode.INVALID_VALUE, f"there is no subgraph {index}"))

    def _parse(self, model: Model) -> bool:
        if self._network.num_layers:
            reason = "The network already has layers: parse each model into a new network."
            return self._fail(ModelError(ErrorCode.INVALID_VALUE, reason))
        return self._attempt(lambda: self._import(model))

    def _import(self, model: Model) -> None:
        flags = frozenset(name for name, flag in self._trt.OnnxParserFlag.__members__.items() if self.get_flag(flag))
        if "REPORT_CAPABILITY_DLA" in flags and self._state.builder_config is None:
            raise ModelError(ErrorCode.INVALID_VALUE, "REPORT_CAPABILITY_DLA needs set_builder_config")
        self._state = replace(self._state, flags=flags)
        with importing(self._network, self._log, model, self._settings, self._state) as ctx:
            self._node_outputs = ctx.node_outputs
            try:
                import_graph(ctx)
            except ModelError as error:
                if failed := {one.place.index for one in (error, *error.further) if one.place}:
                    runs = itertools.groupby((node.index for node in model.graph.sorted_nodes), failed.__contains__)
                    # As in the stock parser, a run counts as supported only if it is the whole graph.
                    self._subgraphs = [(list(run), False) for has_failed, run in runs if not has_failed]
                raise
        self._subgraphs = [([node.index for node in model.graph.sorted_nodes], True)]
