"""Where the two readings of an invalid node give the same result, so that it need not be refused.

Each test may miss an agreement, and never claims one that depends on the data or on a dynamic size.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import TensorProto

from onnx2trt_py.arrays.value import Value
from onnx2trt_py.importer.context import Context
from onnx2trt_py.symbolic import dtypes
from onnx2trt_py.symbolic.shapes import volume

_COMPARISONS = ("Equal", "Less", "Greater", "LessOrEqual", "GreaterOrEqual")
_SELECTIONS = ("Max", "Min", "Clip", "Where", "Concat", "Pad")


def _numbers(inputs: Sequence[Any], index: int) -> list[Any] | None:
    """Those of a constant input. One that is left out has none."""
    if index >= len(inputs) or inputs[index] is None:
        return []
    known = inputs[index].try_constant() if isinstance(inputs[index], Value) else None
    return None if known is None else known.ravel().tolist()


def flag_is_idle(ctx: Context, name: str, inputs: Sequence[Any], attributes: dict[str, Any]) -> bool:
    """Whether the result with this flag at 1 is also right for 0."""
    is_explicit = attributes.get("auto_pad", "NOTSET") in ("NOTSET", "VALID")
    match name:
        case "count_include_pad":
            return is_explicit and not np.any(attributes.get("pads", 0)) and not attributes.get("ceil_mode")
        case "ceil_mode":
            return is_explicit and _windows_fit(inputs, attributes)
        case "storage_order":
            return not ctx.node.wants(1)
        case "sorted":  # At 0, TopK may give any order.
            return ctx.node.op_type == "TopK"
        case "allowzero":
            return (shape := _numbers(inputs, 1)) is not None and 0 not in shape
        case "noop_with_empty_axes":
            return bool(_numbers(inputs, 1))
        case "antialias" | "exclude_outside":
            return bool(attributes.get("mode", "nearest") == "nearest")
        case "saturate":
            narrow = [number for kind, number in TensorProto.DataType.items() if kind.startswith(("FLOAT8", "FLOAT4"))]
            return ctx.node.op_type == "Cast" and attributes.get("to") not in narrow
    return False


def _windows_fit(inputs: Sequence[Any], attributes: dict[str, Any]) -> bool:
    """Whether a pool's last window ends with the padded input, on each axis."""
    kernel = attributes.get("kernel_shape", [])
    ones, lengths = [1] * len(kernel), inputs[0].shape[2:] if inputs and isinstance(inputs[0], Value) else ()
    strides, dilations = attributes.get("strides") or ones, attributes.get("dilations") or ones
    pads = attributes.get("pads") or [0, 0] * len(kernel)
    axes = zip(lengths, pads, pads[len(kernel) :], kernel, dilations, strides, strict=False)
    return all(
        s == 1 or (s > 1 and (n + before + after - d * (k - 1) - 1) % s == 0) for n, before, after, k, d, s in axes
    )


def resizes_alike(scales: Value, attributes: dict[str, Any]) -> bool:
    """Whether opset 10's coordinates and rounding read the same pixels as the later defaults."""
    factors = _numbers([scales], 0)
    if factors is None:
        return False
    if attributes.get("mode", "nearest") == "nearest" and "nearest_mode" not in attributes:
        return all(factor == 0.5 or factor % 1 == 0 for factor in factors)
    return all(factor == 1 for factor in factors)


def is_uniform(x: Value) -> bool:
    """A constant of one number throughout is the same along any axes that it fits."""
    return x.constant is not None and len(np.unique(x.constant)) == 1


def settings_agree(op_type: str, first: Sequence[Any], second: Sequence[Any]) -> bool:
    """For two lists of a node's inputs, which have the same data and spell axes or sizes differently."""
    meaning = _meaning(op_type, first)
    return meaning is not None and meaning == _meaning(op_type, second)


def _meaning(op_type: str, inputs: Sequence[Any]) -> Any:
    x, settings = inputs[0], [_numbers(inputs, index) for index in range(1, 5)]
    if not isinstance(x, Value) or any(one is None for one in settings):
        return None
    first, ends, axes, steps = (one or [] for one in settings)
    if op_type.startswith("Reduce") or op_type in ("Squeeze", "Unsqueeze"):
        rank = x.rank + len(first) * (op_type == "Unsqueeze")
        return sorted(axis + rank * (axis < 0) for axis in first)
    if op_type == "Reshape":
        dims = [x.shape[axis] if dim == 0 and axis < x.rank else dim for axis, dim in enumerate(first)]
        rest = volume([dim for dim in dims if dim != -1])
        return [x.size // rest if dim == -1 and rest != 0 else dim for dim in dims]
    if op_type == "Slice" and all(step == 1 for step in steps):
        axes = axes or list(range(len(first)))
        if len(first) == len(ends) == len(axes) and all(-x.rank <= axis < x.rank for axis in axes):
            parts = zip(axes, first, ends, strict=True)
            return {axis % x.rank: _taken(x.shape[axis], start, end) for axis, start, end in parts}
    return None


def _taken(length: Any, start: int, end: int) -> Any:
    return range(length)[start:end] if isinstance(length, int) else (start, min(end, dtypes.INT32_MAX))


def type_is_idle(ctx: Context, integers: np.dtype[Any]) -> bool:
    """Whether the nodes that follow cannot tell if this one computes in these integers or in the other type."""
    if ctx.node.op_type in _COMPARISONS:
        return True
    cannot_wrap = integers == dtypes.INT64 and ctx.node.op_type in ("Add", "Sub", "Mul")
    if not (cannot_wrap or ctx.node.op_type in _SELECTIONS):
        return False
    name = next(iter(ctx.node.outputs), "")
    users = ctx.body.users.get(name, [])
    is_cast = all(not user.domain and user.op_type == "Cast" for user in users)
    return is_cast and bool(users) and name not in ctx.body.output_names
