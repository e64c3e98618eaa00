"""Recognizes attention that an exporter spelled out, by looking back from its last MatMul.

The layers that were emitted for the earlier steps stay in the network; TensorRT drops those that nothing else uses.
"""

from __future__ import annotations

import math

from onnx2trt_py.importer import dtypes, shape
from onnx2trt_py.importer.value import Value
from onnx2trt_py.ops.dot_product_attention import Attention


def find_attention(weights: Value, value: Value) -> Attention | None:
    """The attention that `weights @ value` completes."""
    if weights.rank != 4 or value.rank != 4 or weights.dtype != value.dtype:
        return None
    softmax = _behind_nan_guard(weights)
    scores = _softmax_input(weights if softmax is None else softmax)
    if scores is None:
        return None
    summands = _inputs(scores, "Add")
    for product, masks in [(summands[0], summands[1:]), (summands[1], summands[:1])] if summands else [(scores, [])]:
        product, scale = _unscaled(product)
        factors = _inputs(product, "MatMul")
        if not factors or factors[0].rank != 4 or factors[1].rank != 4:
            continue
        (query, query_scale), (transposed_key, key_scale) = map(_unscaled, factors)
        if not _fits(query, transposed_key, value, masks):
            continue
        key, value = _without_repeated_heads(_untransposed(transposed_key), value)
        guarded = softmax is not None and any(map(_can_hide_a_row, masks))
        return Attention(query, key, value, scale * query_scale * key_scale, masks, zero_blind_rows=guarded)
    return None


def _inputs(x: Value, op_type: str) -> list[Value]:
    """Those of the node that gave `x`, if it is of this type."""
    return x.producer.inputs if x.producer and x.producer.op_type == op_type else []


def _scalar(x: Value) -> float | None:
    return float(x.constant.item()) if x.constant is not None and x.constant.size == 1 else None


def _behind_nan_guard(x: Value) -> Value | None:
    """The `p` of `Where(IsNaN(p), 0, p)`."""
    if inputs := _inputs(x, "Where"):
        condition, zero, guarded = inputs
        if _scalar(zero) == 0 and any(tested is guarded for tested in _inputs(condition, "IsNaN")):
            return guarded
    return None


def _softmax_input(x: Value) -> Value | None:
    if x.producer is None or x.producer.op_type != "Softmax" or x.rank != 4:
        return None
    axis = x.producer.attributes.get("axis", -1 if x.producer.opset >= 13 else 1)
    scores: Value = x.producer.inputs[0]
    return scores if axis in (3, -1) else None


def _unscaled(x: Value) -> tuple[Value, float]:
    for op_type, power in (("Mul", 1), ("Div", -1)):
        if (inputs := _inputs(x, op_type)) and inputs[0].shape == x.shape:
            factor = _scalar(inputs[1])
            if factor and math.isfinite(factor):
                return inputs[0], factor**power
    return x, 1.0


def _fits(query: Value, transposed_key: Value, value: Value, masks: list[Value]) -> bool:
    """Whether nothing broadcasts but the mask."""
    sizes = (query.shape[:2], transposed_key.shape[:2], value.shape[:2])
    scores = (*query.shape[:3], transposed_key.shape[3])
    return (
        dtypes.carrier(query.dtype) == query.dtype
        and sizes[0] == sizes[1] == sizes[2]
        and shape.is_static((query.shape[1], query.shape[3], value.shape[3]))
        and all(
            ours in (1, theirs) or not shape.is_static([ours])
            for mask in masks
            for ours, theirs in zip(mask.shape[::-1], scores[::-1], strict=False)
        )
    )


def _untransposed(x: Value) -> Value:
    """`x` with its last two axes swapped, undoing the way in which the exporter swapped them."""
    if x.producer and x.producer.op_type == "Transpose" and (order := x.producer.attributes.get("perm")):
        source: Value = x.producer.inputs[0]
        return source.transpose([*order[:2], order[3], order[2]])
    # PyTorch transposes with batch and heads merged.
    if (outer := _inputs(x, "Reshape")) and (middle := _inputs(outer[0], "Transpose")):
        inner, swapped = _inputs(middle[0], "Reshape"), (*x.shape[:2], x.shape[3], x.shape[2])
        swaps_last_two = outer[0].producer and outer[0].producer.attributes.get("perm") == [0, 2, 1]
        if swaps_last_two and inner and inner[0].shape == swapped and middle[0].shape[1:] == swapped[2:]:
            return inner[0]
    return x.transpose([0, 1, 3, 2])


def _without_repeated_heads(key: Value, value: Value) -> tuple[Value, Value]:
    shared_key, shared_value = _shared_heads(key), _shared_heads(value)
    return (shared_key, shared_value) if shared_key.shape[1] == shared_value.shape[1] else (key, value)


def _shared_heads(x: Value) -> Value:
    """The `s` of `s[:, :, None].expand(...).reshape(...)`, by which grouped queries get their keys."""
    if (outer := _inputs(x, "Reshape")) and (middle := _inputs(outer[0], "Expand")) and middle[0].rank == 5:
        batch, groups, one, tokens, size = middle[0].shape
        repeats = outer[0].shape[2]
        expanded, merged = (batch, groups, repeats, tokens, size), (batch, groups * repeats, tokens, size)
        if one == 1 and outer[0].shape == expanded and x.shape == merged and (inner := _inputs(middle[0], "Unsqueeze")):
            return inner[0].reshape((batch, groups, tokens, size))
    return x


def _can_hide_a_row(mask: Value) -> bool:
    """Only infinities make the softmax NaN, and most masks choose between two finite numbers."""
    choices = [_scalar(choice) for choice in _inputs(mask, "Where")[1:]]
    return not choices or not all(choice is not None and math.isfinite(choice) for choice in choices)
