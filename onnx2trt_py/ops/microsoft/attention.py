"""onnxruntime's fused attentions for encoders, and its rotary embeddings."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from onnx2trt_py import arrays as xp
from onnx2trt_py.arrays import primitives as p
from onnx2trt_py.arrays.primitives.attention import key_positions, per_sequence
from onnx2trt_py.arrays.primitives.checks import checked
from onnx2trt_py.arrays.value import Value
from onnx2trt_py.errors import ErrorCode, invalid, unsupported
from onnx2trt_py.importer.context import Context, context_of
from onnx2trt_py.importer.registry import converter
from onnx2trt_py.ops.nn.attention import rotate, with_past
from onnx2trt_py.ops.nn.dot_product_attention import Attention, merge_heads, split_heads
from onnx2trt_py.symbolic import shapes
from onnx2trt_py.symbolic.shapes import Dim

_NO_SHARED_BUFFER = "a cache that past and present share is not supported here; export the model without it"


@converter("Attention", domain="com.microsoft")
def attention(
    ctx: Context,
    x: Value,
    weights: Value,
    bias: Value | None = None,
    mask_index: Value | None = None,
    past: Value | None = None,
    attention_bias: Value | None = None,
    past_sequence_length: Value | None = None,
    *,
    num_heads: int,
    scale: float = 0.0,
    unidirectional: int = 0,
    mask_filter_value: float = -10000.0,
    qkv_hidden_sizes: Sequence[int] | None = None,
    do_rotary: int = 0,
    rotary_embedding_dim: int = 0,
    past_present_share_buffer: int = 0,
) -> tuple[Value, Value | None]:
    """No `do_rotary` or `past_present_share_buffer`."""
    if past_present_share_buffer:
        raise unsupported(_NO_SHARED_BUFFER, ErrorCode.UNSUPPORTED_NODE_ATTR)
    if do_rotary:
        raise unsupported("do_rotary is not supported; use a RotaryEmbedding node", ErrorCode.UNSUPPORTED_NODE_ATTR)
    projected = x @ weights
    return attend_projected(
        projected if bias is None else projected + bias,
        mask_index,
        past,
        attention_bias,
        heads=num_heads,
        scale=scale,
        causal=bool(unidirectional),
        filter_value=mask_filter_value,
        sizes=qkv_hidden_sizes,
    )


def attend_projected(
    projected: Value,
    mask: Value | None,
    past: Value | None,
    attention_bias: Value | None = None,
    *,
    heads: int,
    scale: float,
    causal: bool,
    filter_value: float,
    sizes: Sequence[Dim] | None = None,
) -> tuple[Value, Value | None]:
    """The outputs of `Attention`, from queries, keys and values that lie side by side."""
    query, key, value = (split_heads(part, heads) for part in split_last(projected, sizes or _thirds(projected)))
    key, value, past_length = with_past(key, value, *((None, None) if past is None else (past[0], past[1])))
    masks = _biases(query, key, mask, attention_bias, filter_value)
    y = Attention(query, key, value, scale or None, masks, past_length if causal else None).output()
    return merge_heads(y), xp.stack([key, value]) if context_of(projected).node.wants(1) else None


@converter("MultiHeadAttention", domain="com.microsoft")
def multi_head_attention(
    ctx: Context,
    query: Value,
    key: Value | None = None,
    value: Value | None = None,
    bias: Value | None = None,
    key_padding_mask: Value | None = None,
    attention_bias: Value | None = None,
    past_key: Value | None = None,
    past_value: Value | None = None,
    past_sequence_length: Value | None = None,
    cache_indirection: Value | None = None,
    *,
    num_heads: int,
    scale: float = 0.0,
    unidirectional: int = 0,
    mask_filter_value: float = -10000.0,
) -> tuple[Value | None, ...]:
    """No `past_sequence_length` or `cache_indirection`. `unidirectional` needs one query, or a new key for each."""
    if past_sequence_length is not None or cache_indirection is not None:
        raise unsupported(_NO_SHARED_BUFFER, ErrorCode.UNSUPPORTED_NODE_INPUT)
    query, key, value = _heads(_unpacked(query, key, value), bias, num_heads)
    if unidirectional:
        _require_aligned(query, key)
    key, value, _ = with_past(key, value, past_key, past_value)
    masks = _biases(query, key, key_padding_mask, attention_bias, mask_filter_value)
    offset = key.shape[2] - query.shape[2] if unidirectional else None  # The last query sees the last key.
    result = Attention(query, key, value, scale or None, masks, offset)
    stages = result.stages() if ctx.node.wants(3) else None
    return merge_heads(stages.output if stages else result.output()), key, value, stages.masked if stages else None


def _require_aligned(query: Value, key: Value) -> None:
    """Where only the engine knows the lengths, it refuses the inputs."""
    problem = "unidirectional attention needs one query, or a new key for each; use attention_bias"
    ways = shapes.equal(query.shape[2], 1) + shapes.equal(query.shape[2], key.shape[2])
    if (fails := shapes.equal(ways, 0)) == 1:
        raise unsupported(problem)
    if fails != 0:
        query.emitter.network.add_assertion(xp.asarray(fails) < 1, problem)


def _unpacked(query: Value, key: Value | None, value: Value | None) -> list[Value]:
    """A packed input is [batch, tokens, heads, 2 or 3, size]."""
    parts = []
    for x in (query, key, value):
        if x is not None and x.rank == 5:
            merged = (*x.shape[:2], x.shape[2] * x.shape[4])
            parts += [x[:, :, :, index].reshape(merged) for index in range(int(x.shape[3]))]
        elif x is not None:
            parts.append(x)
    if len(parts) != 3:
        raise invalid(f"the inputs hold {len(parts)} tensors, and not a query, a key and a value")
    return parts


def _heads(parts: list[Value], bias: Value | None, heads: int) -> list[Value]:
    """Keys and values of rank 4 come from a cache, where they already have their heads and their bias."""
    if bias is not None:
        sizes = [x.shape[2] if x.rank == 3 else x.shape[1] * x.shape[3] for x in parts]
        parts = [x + own if x.rank == 3 else x for x, own in zip(parts, split_last(bias, sizes), strict=True)]
    return [x if x.rank == 4 else split_heads(x, heads) for x in parts]


def _thirds(x: Value) -> list[Dim]:
    return [x.shape[-1] // 3] * 3


def split_last(x: Value, sizes: Sequence[Dim]) -> list[Value]:
    if shapes.equal(sum(sizes), x.shape[-1]) == 0:
        raise invalid(f"{x!r} does not divide into parts of {list(sizes)}")
    starts = itertools.accumulate(sizes, initial=0)
    return [p.cut_along(x, -1, start, size) for start, size in zip(starts, sizes, strict=False)]


def _biases(query: Value, key: Value, mask: Value | None, bias: Value | None, filter_value: float) -> list[Value]:
    """Padding lowers a score by a finite amount, so that a sequence of nothing else still gives numbers."""
    biases = [] if bias is None else [bias]
    if mask is not None:
        penalty = query.emitter.literal(max(filter_value, float(ml_dtypes.finfo(query.dtype).min)), query.dtype)
        biases.append(xp.where(_unpadded(mask, query, key), 0, penalty))
    return biases


def _unpadded(mask: Value, query: Value, key: Value) -> Value:
    batch, queries, keys = query.shape[0], query.shape[2], key.shape[2]
    if mask.rank == 4:  # It has the model's greatest length.
        return mask[:, :, keys - queries : keys, :keys] > 0
    if mask.rank != 1:
        return xp.expand_dims(mask, [1, 2] if mask.rank == 2 else [1]) > 0
    # Each sequence's end. If there are twice as many numbers, the starts follow.
    positions, has_starts = key_positions(key), shapes.equal(mask.shape[0], 2 * batch)
    before_end = positions < per_sequence(p.strided(mask, [0], [batch], [1]))
    if has_starts == 0:
        return before_end
    return before_end & (positions >= per_sequence(p.strided(mask, [has_starts * batch], [batch], [1])) * has_starts)


@converter("RotaryEmbedding", domain="com.microsoft")
def rotary_embedding(
    ctx: Context,
    x: Value,
    position_ids: Value,
    cos_cache: Value,
    sin_cache: Value,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    is_packed_batching: int = 0,  # Neither this nor the scale changes onnxruntime's result.
    scale: float = 1.0,
) -> Value:
    """The last dimension of the caches must be fixed."""
    heads = _heads_to_rotate(x, cos_cache, num_heads, rotary_embedding_dim)
    if position_ids.rank < 2:  # The first token's position.
        position_ids = xp.arange(heads.shape[2], dtype=xp.int32)[None] + position_ids.astype(xp.int32).reshape(())
    y = rotate(heads, cos_cache, sin_cache, position_ids, interleaved=bool(interleaved))
    return merge_heads(y) if x.rank == 3 else y


@converter("MRotaryEmbedding", domain="com.microsoft")
@checked
def multimodal_rotary_embedding(
    ctx: Context,
    x: Value,
    position_ids: Value,
    cos_cache: Value,
    sin_cache: Value,
    *,
    mrope_section: Sequence[int],
    mrope_layout: int = 0,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    is_packed_batching: int = 0,
    scale: float = 1.0,
) -> Value:
    """The last dimension of the caches must be fixed."""
    heads = _heads_to_rotate(x, cos_cache, num_heads, rotary_embedding_dim)
    if position_ids.rank != 3 or shapes.conflict(position_ids.shape[0], 3):
        raise invalid(f"position_ids must be [3, batch, tokens], and is {position_ids!r}")
    streams = _streams(mrope_section, mrope_layout, int(cos_cache.shape[-1]))
    rows = xp.where(position_ids < 0, cos_cache.shape[0], position_ids)  # A position does not count from the end.

    def angles(cache: Value) -> Value:
        time, height, width = xp.unstack(cache[rows.reshape((3, *rows.shape[1:]))])
        return xp.where(streams == 1, height, xp.where(streams == 2, width, time)) * scale

    y = rotate(heads, angles(cos_cache), angles(sin_cache), None, interleaved=bool(interleaved))
    return merge_heads(y) if x.rank == 3 else y


def _streams(sections: Sequence[int], layout: int, pairs: int) -> NDArray[np.int64]:
    """For each pair, the position that turns it: 0 for time, 1 for height and 2 for width."""
    if len(sections) != 3 or min(sections) < 0 or sum(sections) != pairs or layout not in (0, 1):
        raise invalid(f"mrope_section must be three counts that add up to {pairs}, and mrope_layout 0 or 1")
    if layout == 0:
        return np.repeat(np.arange(3), sections)
    rounds, streams = np.divmod(np.arange(pairs), 3)  # They take turns, and time fills in for one that has run out.
    return np.where(rounds < np.take(sections, streams), streams, 0)


def _heads_to_rotate(x: Value, cache: Value, heads: int, rotated: int) -> Value:
    width = 2 * int(cache.shape[-1])
    if rotated not in (0, width):
        raise invalid(f"the cache {cache!r} cannot rotate {rotated} elements")
    return split_heads(x, heads or int(x.shape[2] // width)) if x.rank == 3 else x
