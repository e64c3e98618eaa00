"""Attention over packed sequences: tokens are [total, heads, size], and cumulative lengths divide them."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from onnx2trt_py import arrays as xp
from onnx2trt_py.arrays.value import Value
from onnx2trt_py.errors import InvalidModel
from onnx2trt_py.importer.context import Context
from onnx2trt_py.importer.registry import stands_in_for
from onnx2trt_py.ops.edge_llm import references
from onnx2trt_py.ops.nn.dot_product_attention import Attention
from onnx2trt_py.symbolic.shapes import shapes_conflict


def packed_attention(
    query: Value, key: Value, value: Value, query_bounds: Value, key_bounds: Value, scale: float | None, causal: str
) -> Value:
    """As one long sequence, with a mask that keeps each query to its own keys.

    Padding each sequence instead would take the most sequences times the greatest length, which no profile can afford.
    """
    if not query.ndim == key.ndim == value.ndim == 3:
        raise InvalidModel(f"packed tokens are [total, heads, size], and these are {query!r}, {key!r} and {value!r}")
    if causal not in ("none", "upper_left", "lower_right"):
        raise InvalidModel(f"{causal!r} is not one of none, upper_left, lower_right")
    (rows, row_sequences), (columns, column_sequences) = _locate(query, query_bounds), _locate(key, key_bounds)
    visible = row_sequences[:, None] == column_sequences
    if causal != "none":
        edge = row_sequences if causal == "lower_right" else row_sequences - 1  # Where queries and keys line up.
        shift = xp.take(key_bounds, edge) - xp.take(query_bounds, edge)
        visible = visible & (columns <= (rows + shift.astype(xp.int32))[:, None])
    q, k, v = (x.transpose((1, 0, 2))[None] for x in (query, key, value))
    return Attention(q, k, v, scale, [visible]).output()[0].transpose((1, 0, 2))


def _locate(tokens: Value, bounds: Value) -> tuple[Value, Value]:
    """Each token's position, and the number of its sequence from 1."""
    if bounds.ndim != 1 or bounds.dtype.kind not in "iu":
        raise InvalidModel(f"cumulative lengths are a vector of integers, and these are {bounds!r}")
    positions = xp.arange(tokens.shape[0], dtype=xp.int32)
    return positions, xp.sum(positions[:, None] >= bounds.astype(xp.int32), axis=1, dtype=xp.int32)


@stands_in_for("ViTAttentionPlugin", domain=("trt_edgellm", "trt"), reference=references.vit_attention)
def vit_attention(
    ctx: Context,
    query: Value,
    key: Value,
    value: Value,
    cu_seqlens: Value,
    max_seqlen_carrier: Value | None = None,
    *,
    num_heads: int,
    head_size: int,
    attention_scale: float | None = None,
    qkv_scales: Sequence[float] = (1.0, 1.0, 1.0),
    qkv_fused: int | None = None,
    mask_type: int | None = None,
) -> Value:
    """FP8 inputs are dequantized, and attend in float16."""
    if (qkv_fused, mask_type) != (None, None):  # They must not pass for stray attributes.
        raise InvalidModel("'qkv_fused' and 'mask_type' belong to another plugin of this name than Edge-LLM's")
    operands = [query, key, value]
    for x in operands:
        if shapes_conflict(x.shape[1:], (num_heads, head_size)):
            raise InvalidModel(f"the tokens must be [total, {num_heads}, {head_size}], and are {x!r}")
    if query.dtype.itemsize == 1:
        if len(qkv_scales) != 3:
            raise InvalidModel(f"qkv_scales has {len(qkv_scales)} numbers, and needs 3")
        operands = [ctx.op.DequantizeLinear(x, np.float16(s)) for x, s in zip(operands, qkv_scales, strict=True)]
    q, k, v = (x.reshape((x.shape[0], num_heads, head_size)) for x in operands)
    return packed_attention(q, k, v, cu_seqlens, cu_seqlens, attention_scale, "none")
