"""Attributes as typed plugin fields."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from onnx2trt_py.backend.api import TensorRT
from onnx2trt_py.errors import ErrorCode, ModelError, unsupported
from onnx2trt_py.model.tensors import Array
from onnx2trt_py.plugins.creators import is_quick

_FIELD_TYPES = {
    "float16": "FLOAT16",
    "bfloat16": "BF16",
    "float32": "FLOAT32",
    "float64": "FLOAT64",
    "float8_e4m3fn": "FP8",
    "int8": "INT8",
    "int16": "INT16",
    "int32": "INT32",
    "int64": "INT64",
}
_INT32 = np.iinfo(np.int32)


def make_fields(
    trt: TensorRT, creator: Any, attributes: Mapping[str, Any], warn: Callable[[str], None]
) -> tuple[Any, list[object]]:
    """The fields in the creator's order, and the memory that they borrow."""
    fields, borrowed = [], list[object]()
    declared = {field.name: field.type.name for field in creator.field_names or ()}
    for name, expected in declared.items():
        if name not in attributes:
            warn(f"no attribute fills the field '{name}'")
            continue
        kind, data = _encode(name, attributes[name], expected)
        if is_quick(trt, creator):  # It converts numbers itself, and would take a string's terminator for text.
            data = data[:-1] if kind == "CHAR" else data
        elif expected not in (kind, "UNKNOWN"):
            warn(f"the field '{name}' is declared as {expected}, and is given as {kind}")
        fields.append(trt.PluginField(name, data, trt.PluginFieldType.__members__[kind]))
        borrowed += [name, data]
    for name in attributes:
        if name not in declared:
            warn(f"attribute '{name}' is dropped, since the fields are: {', '.join(declared) or 'none'}")
    return trt.PluginFieldCollection(fields), [*borrowed, *fields]


def _encode(name: str, item: Any, declared: str) -> tuple[str, Array]:
    """The attribute's type picks the field's, as in the stock parser. The declared one only settles the width."""
    if isinstance(item, np.ndarray | np.generic):
        return _encode_tensor(name, np.asarray(item).reshape(-1), declared)
    items = list(item) if isinstance(item, list | tuple) else [item]
    if not items:  # It shows no type.
        return declared, np.empty(0, np.int8)
    if all(isinstance(one, str | bytes) for one in items):
        texts = [one.encode(errors="surrogateescape") if isinstance(one, str) else one for one in items]
        return "CHAR", np.frombuffer(b"\0".join([*texts, b""]), np.int8)
    if all(isinstance(one, int | np.integer) for one in items):
        if not all(-(2**63) <= one < 2**63 for one in items):
            raise _overflow(name, "INT64")
        return _integers(name, np.array(items, np.int64), wide=declared == "INT64")
    if all(isinstance(one, int | float | np.integer | np.floating) for one in items):
        return _floats(name, np.array(items, np.float64), wide=declared == "FLOAT64")
    raise _untyped(name, f"holds a {type(items[0]).__name__}")


def _encode_tensor(name: str, array: Array, declared: str) -> tuple[str, Array]:
    kind = _FIELD_TYPES.get(array.dtype.name)
    if kind is None:
        raise _untyped(name, f"is a tensor of {'string' if array.dtype.kind in 'OSU' else array.dtype.name}")
    array = np.require(array, requirements=["C", "A"])
    if kind == "INT64":
        return _integers(name, array, wide=declared != "INT32")
    if kind == "FLOAT64":
        return _floats(name, array, wide=declared == "FLOAT64")
    # Python's buffers know neither of these, and TensorRT only counts the elements.
    return kind, array.view(f"i{array.itemsize}") if kind in ("BF16", "FP8") else array


def _integers(name: str, array: Array, *, wide: bool) -> tuple[str, Array]:
    if wide:
        return "INT64", array
    if array.size and (array.min() < _INT32.min or array.max() > _INT32.max):
        raise _overflow(name, "INT32")
    return "INT32", array.astype(np.int32)


def _floats(name: str, array: Array, *, wide: bool) -> tuple[str, Array]:
    if wide:
        return "FLOAT64", array
    with np.errstate(over="ignore"):
        narrow = array.astype(np.float32)
    if (np.isinf(narrow) & np.isfinite(array)).any():
        raise _overflow(name, "FLOAT32")
    return "FLOAT32", narrow


def _overflow(name: str, kind: str) -> ModelError:
    return unsupported(f"attribute '{name}' overflows its {kind} plugin field", ErrorCode.UNSUPPORTED_NODE_ATTR)


def _untyped(name: str, what: str) -> ModelError:
    return unsupported(f"attribute '{name}' {what}, which no plugin field can carry", ErrorCode.UNSUPPORTED_NODE_ATTR)
