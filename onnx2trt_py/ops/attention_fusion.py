"""Recognizes attention that an exporter spelled out, by looking back from its last MatMul.

TensorRT fuses the plain form by itself, so this is only for PyTorch's, whose NaN guard after the softmax prevents that.
The layers that were emitted for the earlier steps stay in the network; TensorRT drops those that nothing else uses.
"""

from __future__ import annotations

import math

import ml_dtypes

from onnx2trt_py.importer import dtypes, shape
from onnx2trt_py.importer import primitives as p
from onnx2trt_py.importer.value import Value
from onnx2trt_py.ops.dot_product_attention import Attention


def find_attention(weights: Value, value: Value) -> Attention | None:
    """The attention that `weights @ value` completes."""
    scores = _guarded_softmax_input(weights)
    if scores is None or weights.dtype != value.dtype:
        return None
    product, mask = _inputs(scores, "Add") or (scores, None)
    product, scale = _unscaled(product)
    if not (factors := _inputs(product, "MatMul")) or _is_broadcast(product, scores):
        return None
    (query, query_scale), (transposed_key, key_scale) = map(_unscaled, factors)
    if not _fits(query, transposed_key, value):
        return None
    scale *= query_scale * key_scale
    key, value = _without_repeated_heads(_untransposed(transposed_key), value)
    return Attention(query, key, value, scale) if mask is None else _masked(query, key, value, scale, mask)


def _masked(query: Value, key: Value, value: Value, scale: float, mask: Value) -> Attention | None:
    """For `Where(visible, 0, lowest)`, with the same result for a query that sees no key."""
    visible, *choices = _inputs(mask, "Where") or [mask]
    numbers = [_scalar(choice) for choice in choices]
    if not numbers or numbers[0] != 0 or numbers[1] not in (-math.inf, float(ml_dtypes.finfo(mask.dtype).min)):
        return None
    source = (_inputs(visible, "Expand") or [visible])[0]
    if source.constant is not None and source.constant.all():
        return Attention(query, key, value, scale)
    if numbers[1] == -math.inf:
        return Attention(query, key, value, scale, [visible], zero_blind_rows=True)
    # The lowest finite number swallows the scores, so that such a query weighs all keys alike.
    sees, opened = query.ctx.once(_open_blind_rows, visible)
    return Attention(query * p.where(sees, query.ctx.literal(scale, query.dtype), 0), key, value, 1.0, [opened])


def _open_blind_rows(visible: Value) -> tuple[Value, Value]:
    visible = p.with_rank(visible, 4)
    sees = p.reduce("MAX", visible, [3], keepdims=True)
    return sees, visible | ~sees


def _inputs(x: Value, op_type: str) -> list[Value]:
    """Those of the node that gave `x`, if it is of this type."""
    return x.producer.inputs if x.producer and x.producer.op_type == op_type else []


def _scalar(x: Value) -> float | None:
    return float(x.constant.item()) if x.constant is not None and x.constant.size == 1 else None


def _guarded_softmax_input(x: Value) -> Value | None:
    """The `s` of `p = Softmax(s); Where(IsNaN(p), 0, p)`."""
    if x.rank != 4 or not (inputs := _inputs(x, "Where")):
        return None
    condition, zero, softmax = inputs
    if _scalar(zero) != 0 or not any(tested is softmax for tested in _inputs(condition, "IsNaN")):
        return None
    node = softmax.producer
    if node is None or node.op_type != "Softmax" or softmax.rank != 4:
        return None
    along_keys = node.attributes.get("axis", -1 if node.opset >= 13 else 1) in (3, -1)
    return _inputs(softmax, "Softmax")[0] if along_keys else None


def _unscaled(x: Value) -> tuple[Value, float]:
    for op_type, power in (("Mul", 1), ("Div", -1)):
        if (inputs := _inputs(x, op_type)) and inputs[0].shape == x.shape:
            factor = _scalar(inputs[1])
            if factor and math.isfinite(factor):
                return inputs[0], factor**power
    return x, 1.0


def _is_broadcast(product: Value, scores: Value) -> bool:
    return product.rank != 4 or any(a == 1 and b != 1 for a, b in zip(product.shape, scores.shape, strict=True))


def _fits(query: Value, transposed_key: Value, value: Value) -> bool:
    """Whether nothing broadcasts."""
    return (
        query.rank == transposed_key.rank == value.rank == 4
        and dtypes.carrier(query.dtype) == query.dtype
        and query.shape[:2] == transposed_key.shape[:2] == value.shape[:2]
        and shape.is_static((query.shape[1], query.shape[3], value.shape[3]))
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
