"""What the regressors and classifiers share: their samples, and the way from raw scores to results."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from onnx2trt_py import arrays as xp
from onnx2trt_py.arrays.value import Value
from onnx2trt_py.errors import ErrorCode, InvalidModel, ModelError, Unsupported
from onnx2trt_py.importer.context import Context
from onnx2trt_py.importer.registry import converter
from onnx2trt_py.model.tensors import Array

ML = "ai.onnx.ml"
TRANSFORMS = ("NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT")  # In the order of TreeEnsemble's codes.


def samples_of(x: Value) -> Value:
    """A float32 matrix. A vector is one sample."""
    if x.rank not in (1, 2):
        raise InvalidModel(f"expected one sample or a matrix of them, and got {x!r}")
    return (x if x.rank == 2 else x[None]).astype(xp.float32)


def rows_of(numbers: Sequence[float], count: int, name: str) -> Array:
    if count < 1 or not numbers or len(numbers) % count:
        raise InvalidModel(f"the {len(numbers)} numbers of {name} do not make {count} row(s)")
    return np.array(numbers, np.float32).reshape(count, -1)


def transformed(scores: Value, transform: str) -> Value:
    if transform == "NONE":
        return scores
    if transform == "LOGISTIC":
        return xp.sigmoid(scores)
    if transform == "SOFTMAX":
        return xp.softmax(scores, axis=1)
    if transform == "SOFTMAX_ZERO":
        return xp.where(scores == 0, 0, xp.softmax(xp.where(scores == 0, -xp.inf, scores), axis=1))
    raise Unsupported(f"post_transform {transform} is not supported", ErrorCode.UNSUPPORTED_NODE_ATTR)


def labels_of(integers: Sequence[int], strings: Sequence[str]) -> Array:
    if strings:
        raise _refusal("TensorRT has no strings for the labels", "Train on integer labels, as LabelEncoder gives them.")
    if not integers:
        raise InvalidModel("the classes have no labels")
    return np.array(integers, np.int64)


def top_label(labels: Array, scores: Value) -> Value:
    return xp.take(labels, xp.argmax(scores, axis=1))


@converter("ZipMap", domain=ML)
def zip_map(ctx: Context, scores: Value, **labels: object) -> Value:
    """Always refused, with the export option that avoids it."""
    raise _refusal(
        "ZipMap gives a list of dictionaries, and TensorRT binds only tensors",
        "Export with options={'zipmap': False} in skl2onnx, or zipmap=False in onnxmltools.",
    )


def _refusal(reason: str, remedy: str) -> ModelError:
    error = Unsupported(reason, ErrorCode.UNSUPPORTED_NODE_DATATYPE)
    error.remedy = remedy
    return error
