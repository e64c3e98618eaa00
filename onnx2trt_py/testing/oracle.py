"""Expected values: from onnxruntime, or from `onnx.reference` for what onnxruntime cannot run."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx.external_data_helper import ExternalDataInfo, uses_external_data

from onnx2trt_py.errors import Onnx2TrtError
from onnx2trt_py.model.files import ModelFiles
from onnx2trt_py.model.tensors import TensorReader

_NUMPY_OWN = {onnx.helper.np_dtype_to_tensor_dtype(np.dtype(np.dtype(code).name)) for code in "?bBhHiIqQefd"}
_SAFE_IR_VERSION = 10


class OracleError(Onnx2TrtError):
    """No expected values are to be had."""


class _Unable(Exception):
    """onnxruntime is absent, or does not implement the model."""


def run_oracle(
    model: onnx.ModelProto,
    feeds: Mapping[str, NDArray[Any]],
    path: Path | None = None,
    allow_folders: Sequence[Path] = (),
) -> tuple[str, dict[str, Any]]:
    """The oracle's name, and the outputs. External data lie beside `path`, the model's file."""
    # The oracles would refuse the links of Hugging Face's cache, so they get the files as the parser reads them.
    files = ModelFiles(path, copy=False, allowed=allow_folders)
    try:
        oracle, results = "onnxruntime", _run_onnxruntime(model, feeds, files)
    except _Unable as unable:
        try:
            oracle, results = "onnx.reference", _run_reference(model, feeds, files)
        except Exception as error:  # It raises whatever numpy does.
            reason = str(error).strip().partition("\n")[0]
            raise OracleError(f"no oracle runs the model.\nonnxruntime: {unable}\nonnx.reference: {reason}") from error
    values = [np.asarray(value) if isinstance(value, np.generic) else value for value in results]
    return oracle, dict(zip((output.name for output in model.graph.output), values, strict=True))


def _run_onnxruntime(model: onnx.ModelProto, feeds: Mapping[str, NDArray[Any]], files: ModelFiles) -> list[Any]:
    try:
        import onnxruntime
    except ImportError:
        raise _Unable("not installed (pip install onnxruntime)") from None
    for info in (*model.graph.input, *model.graph.output):
        if (code := info.type.tensor_type.elem_type) and code not in _NUMPY_OWN:
            raise _Unable(f"its Python interface does not pass {onnx.TensorProto.DataType.Name(code)}")
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    # Of a field given twice, protobuf keeps the last. The onnx package writes newer versions than onnxruntime reads.
    version = onnx.ModelProto(ir_version=min(model.ir_version, _SAFE_IR_VERSION))
    content = _inlined(model, files, but_initializers=True).SerializeToString() + version.SerializeToString()
    weights = [ExternalDataInfo(tensor) for tensor in model.graph.initializer if uses_external_data(tensor)]
    buffers = {info.location: np.frombuffer(files.external(info.location), np.uint8) for info in weights}
    if buffers:
        sizes = [buffer.size for buffer in buffers.values()]
        options.add_external_initializers_from_files_in_memory(list(buffers), list(buffers.values()), sizes)
    elif len(content) < 1 << 20:
        options.intra_op_num_threads = 1  # Starting threads takes longer than a tiny model does.
    try:
        session = onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])
    except Exception as error:  # Its exceptions share no base class.
        raise _Unable(str(error).strip()) from error
    try:
        return list(session.run(None, {name: np.asarray(array, order="C") for name, array in feeds.items()}))
    except Exception as error:
        if any(text in str(error).lower() for text in ("not_implemented", "not implemented", "support", "numpy")):
            raise _Unable(str(error).strip()) from error
        raise OracleError(f"onnxruntime rejects these inputs: {str(error).strip()}") from error


def _run_reference(model: onnx.ModelProto, feeds: Mapping[str, NDArray[Any]], files: ModelFiles) -> list[Any]:
    from onnx.reference import ReferenceEvaluator

    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        return list(ReferenceEvaluator(_inlined(model, files)).run(None, dict(feeds)))


def _inlined(model: onnx.ModelProto, files: ModelFiles, *, but_initializers: bool = False) -> onnx.ModelProto:
    """With external data moved into the model. The main graph's initializers may be too large for that."""
    if not any(map(uses_external_data, _tensors(model, but_initializers))):
        return model
    copy, reader = onnx.ModelProto(), TensorReader(files, None)
    copy.CopyFrom(model)
    for tensor in filter(uses_external_data, _tensors(copy, but_initializers)):
        tensor.CopyFrom(onnx.numpy_helper.from_array(reader.read(tensor), tensor.name))
    return copy


def _tensors(model: onnx.ModelProto, but_initializers: bool) -> Iterator[onnx.TensorProto]:
    if not but_initializers:
        yield from model.graph.initializer
    nodes = [*model.graph.node, *(node for function in model.functions for node in function.node)]
    while nodes:
        for attribute in nodes.pop().attribute:
            yield from (attribute.t, *attribute.tensors, *attribute.g.initializer)
            nodes += attribute.g.node
