"""Expected values: from onnxruntime, or from `onnx.reference` for what onnxruntime cannot run."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

from onnx2trt_py.errors import Onnx2TrtError

_NUMPY_OWN = {onnx.helper.np_dtype_to_tensor_dtype(np.dtype(np.dtype(code).name)) for code in "?bBhHiIqQefd"}
_SAFE_IR_VERSION = 10


class OracleError(Onnx2TrtError):
    """No expected values are to be had."""


class _Unable(Exception):
    """onnxruntime is absent, or does not implement the model."""


def run_oracle(
    model: onnx.ModelProto, feeds: Mapping[str, NDArray[Any]], folder: Path | None = None
) -> tuple[str, dict[str, Any]]:
    """The oracle's name, and the outputs. `folder` holds the model's external data."""
    try:
        oracle, results = "onnxruntime", _run_onnxruntime(model, feeds, folder)
    except _Unable as unable:
        try:
            oracle, results = "onnx.reference", _run_reference(model, feeds, folder)
        except Exception as error:  # It raises whatever numpy does.
            reason = str(error).strip().partition("\n")[0]
            raise OracleError(f"no oracle runs the model.\nonnxruntime: {unable}\nonnx.reference: {reason}") from error
    values = [np.asarray(value) if isinstance(value, np.generic) else value for value in results]
    return oracle, dict(zip((output.name for output in model.graph.output), values, strict=True))


def _run_onnxruntime(model: onnx.ModelProto, feeds: Mapping[str, NDArray[Any]], folder: Path | None) -> list[Any]:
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
    content = model.SerializeToString() + version.SerializeToString()
    if folder is not None:
        options.add_session_config_entry("session.model_external_initializers_file_folder_path", str(folder))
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


def _run_reference(model: onnx.ModelProto, feeds: Mapping[str, NDArray[Any]], folder: Path | None) -> list[Any]:
    from onnx.reference import ReferenceEvaluator

    if folder is not None:
        model = onnx.ModelProto.FromString(model.SerializeToString())
        onnx.load_external_data_for_model(model, str(folder))
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        return list(ReferenceEvaluator(model).run(None, dict(feeds)))
