"""Attributes that an operator does not have, or not in that form. Only harmless ones may be left out."""

from __future__ import annotations

import difflib
import functools
import inspect
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import onnx

from onnx2trt_py.errors import ErrorCode, ModelError
from onnx2trt_py.importer.context import NEWEST_OPSET, Context
from onnx2trt_py.importer.lenient.agreement import flag_is_idle
from onnx2trt_py.importer.lenient.verdicts import ambiguous, take
from onnx2trt_py.importer.registry import Converter

_BOOKKEEPING = {
    "ONNX": "broadcast consumed_inputs is_test output_sequence stash_type",
    "Caffe2": "cudnn_exhaustive_search engine exhaustive_search shared_buffer use_cudnn ws_nbytes_limit",
    "MXNet": "cudnn_off cudnn_tune workspace",
    "Paddle": "op_callstack op_device op_namescope op_role op_role_var use_mkldnn",
    "PyTorch": "inplace",
    "TensorFlow": "_class _output_shapes use_cudnn_on_gpu",
    "any tool": "comment doc_string name",
}
_WITHOUT_EFFECT = frozenset(" ".join(_BOOKKEEPING.values()).split())
_CHANNELS_FIRST = ("NCW", "NCHW", "NCDHW", "AnyLayout", "channels_first")
# The settings at which another framework's attribute asks for what ONNX does anyway.
_NEUTRAL: dict[str, tuple[int | str, ...]] = {
    **dict.fromkeys(["order", "data_format", "data_layout"], _CHANNELS_FIRST),
    **dict.fromkeys(["channels_last", "transA", "transB", "transpose_a", "transpose_b"], (0,)),
    "layout": (0, *_CHANNELS_FIRST),
    "activation": ("",),
}
_SYNONYMS = {"dim": "axis", "eps": "epsilon", "negative_slope": "alpha", "padding": "pads"}  # PyTorch's names.
_EVERYWHERE = {"strides": 1, "dilations": 1, "pads": 0}  # The default, on each axis.
# ONNX defines these for 0 and 1 alone. Some runtimes test them for being 1, and others for not being 0.
_FLAG_NAMES = (
    "align_corners allowzero antialias ceil_mode center_point_box count_include_pad detect_negative detect_positive "
    "exclude_outside exclusive input_forget interleaved inverse is_causal keepdims largest noop_with_empty_axes "
    "onesided periodic reverse saturate select_last_index sorted storage_order training_mode upper"
)
_FLAGS = frozenset(_FLAG_NAMES.split())


def fit_attributes(found: Converter, attributes: dict[str, Any]) -> list[str]:
    """Gives a built-in converter's attributes the form that it declares, and says how they were read."""
    readings = []
    for name, setting in attributes.items():
        if isinstance(setting, list | np.ndarray) and _is_single(setting) and _wants_one(found, name):
            attributes[name] = setting[0] if isinstance(setting, list) else setting.item()
            readings.append(f"'{name}' is read as its only element")
    return readings + _fit_fields(found, attributes) if found.plugin_versions else readings


def _is_single(setting: Any) -> bool:
    return len(setting) == 1 if isinstance(setting, list) else bool(setting.size == 1)


def _wants_one(found: Converter, name: str) -> bool:
    if declared := found.schema.attribute_types.get(name):
        return declared in (("int", False), ("float", False), ("str", False))
    return not found.domain and name in _single_in_onnx(found.op_type)


@functools.cache
def _single_in_onnx(op_type: str) -> set[str]:
    """The attributes that some opset defines as one number or one string."""
    opsets = [opset for opset in range(1, NEWEST_OPSET + 1) if onnx.defs.has(op_type, opset)]
    defined = [one for opset in opsets for one in onnx.defs.get_schema(op_type, opset).attributes.values()]
    kinds = onnx.defs.OpSchema.AttrType
    return {one.name for one in defined if one.type in (kinds.INT, kinds.FLOAT, kinds.STRING)}


def _fit_fields(found: Converter, attributes: dict[str, Any]) -> list[str]:
    """A plugin gets only the fields that it declares, and cannot tell a number or a tensor from a list."""
    declared, readings = found.schema.attribute_types, []
    for name, setting in list(attributes.items()):
        if name in declared:
            if (kind := declared[name]) and kind[1] and isinstance(setting, int | float | np.ndarray):
                attributes[name] = np.ravel(setting).tolist()
        elif not found.is_for_lookup(name):
            unset = declared.keys() - attributes.keys()
            if _resembled(name, unset) and not repeats_own(found, name, attributes):
                raise refusal(found.op_type, name, setting, unset)
            del attributes[name]
            readings.append(f"the attribute '{name}' is ignored, since the plugin has no such field")
    return readings


def require_plain_flags(ctx: Context, inputs: Sequence[Any], attributes: dict[str, Any]) -> None:
    for name, setting in attributes.items():
        if name in _FLAGS and type(setting) is int and setting not in (0, 1):
            if not flag_is_idle(ctx, name, inputs, attributes):
                raise ambiguous(f"the flag '{name}' is {setting}", "0", "1", ErrorCode.UNSUPPORTED_NODE_ATTR)
            attributes[name] = 1
            take(ctx, f"the flag '{name}' is neither 0 nor 1, and is read as 1, which serves for both")


def _resembled(name: str, own: Collection[str]) -> str | None:
    if _SYNONYMS.get(name) in own:
        return _SYNONYMS[name]
    return next(iter(difflib.get_close_matches(name, sorted(own), 1, 0.75)), None)


def repeats_own(found: Converter, name: str, attributes: dict[str, Any]) -> bool:
    """Whether a foreign attribute only says what holds already, if it is taken for the one that it resembles."""
    if (own := _resembled(name, found.schema.attribute_types)) is None:
        return False
    in_force, setting = attributes.get(own, inspect.signature(found.function).parameters[own].default), attributes[name]
    if in_force is None and own in _EVERYWHERE:
        return bool(np.size(setting)) and set(np.ravel(setting)) == {_EVERYWHERE[own]}
    given, wanted = np.ravel(setting), np.ravel(in_force)
    return bool(np.array_equal(given, wanted.astype(np.float32) if wanted.dtype.kind == "f" else wanted))


def is_harmless(name: str, setting: Any, *, is_own: bool) -> bool:
    """`is_own` says that the operator has an attribute of this name, in some opset."""
    if name in _WITHOUT_EFFECT or name.startswith("__"):  # ONNX reserves that prefix for a tool's own notes.
        return True
    return not is_own and isinstance(setting, int | str) and setting in _NEUTRAL.get(name, ())


def refusal(op_type: str, name: str, setting: Any, unset: Collection[str]) -> ModelError:
    """`unset` are the operator's own attributes that the node lacks, one of which may have been meant."""
    flaw, code = f"{op_type} has no attribute '{name}'", ErrorCode.UNSUPPORTED_NODE_ATTR
    if similar := _resembled(name, unset):
        return ambiguous(flaw, f"'{similar}'", "nothing", code)
    own = f"; its own that are not set are {', '.join(sorted(unset))}" if unset else ""
    error = ModelError(code, f"{flaw}, and leaving out {name}={setting!r:.80} might change the result{own}")
    error.remedy = f"Say it in ONNX's terms, delete it if it has no effect, or write a converter for {op_type}."
    return error
