"""ONNX's attention and rotary embedding."""

from __future__ import annotations

import math

from onnx2trt_py import arrays as xp
from onnx2trt_py.arrays.primitives import checks, guards
from onnx2trt_py.arrays.primitives.attention import key_positions, per_sequence, token_positions, window_masks
from onnx2trt_py.arrays.ragged.array import as_ragged
from onnx2trt_py.arrays.ragged.lengths import capacity
from onnx2trt_py.arrays.value import Value
from onnx2trt_py.backend import api
from onnx2trt_py.backend.features import Feature
from onnx2trt_py.errors import invalid, unsupported
from onnx2trt_py.importer.context import Context, context_of
from onnx2trt_py.importer.lenient.inputs import with_last_size
from onnx2trt_py.importer.registry import converter
from onnx2trt_py.model.tensors import dtype_from_onnx
from onnx2trt_py.ops.nn.dot_product_attention import Attention, Window, merge_heads, split_heads
from onnx2trt_py.symbolic import shapes
from onnx2trt_py.symbolic.dtypes import is_integer
from onnx2trt_py.symbolic.shapes import Dim


@converter("Attention")
def attention(
    ctx: Context,
    query: Value,
    key: Value,
    value: Value,
    attn_mask: Value | None = None,
    past_key: Value | None = None,
    past_value: Value | None = None,
    nonpad_kv_seqlen: Value | None = None,
    *,
    is_causal: int = 0,
    q_num_heads: int = 0,
    kv_num_heads: int = 0,
    scale: float | None = None,
    softcap: float = 0.0,
    softmax_precision: int = 0,
    qk_matmul_output_mode: int = 0,
    left_window_size: int = -1,
    right_window_size: int = -1,
    TRT_decomposable: int = 1,
    TRT_normalization_op: str = "softmax",
    nb_rank: int = 1,
) -> tuple[Value | None, ...]:
    if not 0 <= qk_matmul_output_mode <= 3 or min(left_window_size, right_window_size) < -1:
        raise invalid("qk_matmul_output_mode must be 0 to 3, and a window size at least -1")
    if past_key is not None and nonpad_kv_seqlen is not None:
        raise invalid("nonpad_kv_seqlen cannot be combined with past_key")
    is_merged = query.rank == 3
    if is_merged:
        query = split_heads(query, q_num_heads)
        key, value = split_heads(key, kv_num_heads), split_heads(value, kv_num_heads)
    key, value, past_length = with_past(key, value, past_key, past_value)

    present, window = (key, value), Window(key.shape[2])
    masks = [] if attn_mask is None else [_padded_mask(attn_mask, key.shape[2], window, ctx.node.opset)]
    key, value = map(window.whole, present)

    offset: Value | Dim = past_length
    outside = None
    if nonpad_kv_seqlen is not None:
        nonpad_kv_seqlen, outside = guards.guard_lengths(nonpad_kv_seqlen, key.shape[2])
        offset = nonpad_kv_seqlen.astype(xp.int32) - query.shape[2]
        masks.append(key_positions(key) < per_sequence(nonpad_kv_seqlen))
    if max(left_window_size, right_window_size) >= 0:
        masks += window_masks(token_positions(query, offset), key, left_window_size, right_window_size)
    result = Attention(
        query,
        key,
        value,
        scale,
        masks + window.masks,
        causal_offset=offset if is_causal else None,
        softcap=softcap,
        softmax_type=dtype_from_onnx(softmax_precision) if softmax_precision else None,
        zero_blind_rows=bool(masks),
        normalization=TRT_normalization_op,
        ranks=nb_rank,
    )
    if window.is_padded and ctx.node.wants(3):
        raise unsupported("its scores have a column for each cached token")
    stages = result.stages() if ctx.node.wants(3) else None
    y = guards.spoil_taken(stages.output if stages else result.output(), outside, 3)
    return merge_heads(y) if is_merged else y, *present, stages[qk_matmul_output_mode] if stages else None


def with_past(key: Value, value: Value, past_key: Value | None, past_value: Value | None) -> tuple[Value, Value, Dim]:
    """All keys, all values, and how many of them are past."""
    if past_key is None and past_value is None:
        return key, value, 0
    if past_key is None or past_value is None:
        raise invalid("past_key and past_value must be given together")
    return _extended(past_key, key), _extended(past_value, value), past_key.shape[2]


def _extended(past: Value, new: Value) -> Value:
    caches = context_of(past).caches
    in_place = None if caches is None else caches.extended(past, new)
    return xp.concat([with_last_size(past, new.shape[-1]), new], axis=2) if in_place is None else in_place


def _padded_mask(mask: Value, keys: Dim, window: Window, opset: int) -> Value:
    """A short mask hides the keys beyond its end. Before opset 24, masks only broadcast."""
    if opset < 24 or not mask.rank or mask.shape[-1] == keys:
        return window.mask(mask)
    *rows, length = mask.shape
    if shapes.less(keys, length) == 1:
        raise invalid(f"the mask {mask!r} is longer than the {keys} keys")
    mask = mask.astype(xp.float32) if is_integer(mask.dtype) else mask
    hidden = False if mask.dtype == xp.bool else -math.inf
    if window.is_padded:
        return as_ragged(mask).padded(hidden, (*rows, capacity(keys)))
    padding = xp.full((*rows, shapes.maximum(keys - length, 0)), hidden, dtype=mask.dtype)
    return xp.concat([mask, padding], axis=-1).reshape((*rows, keys))


@converter("RotaryEmbedding")
def rotary_embedding(
    ctx: Context,
    x: Value,
    cos_cache: Value,
    sin_cache: Value,
    position_ids: Value | None = None,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
) -> Value:
    """The head size must be fixed, or with no `rotary_embedding_dim` the last dimension of the caches."""
    heads = split_heads(x, num_heads) if x.rank == 3 else x
    if not rotary_embedding_dim and not shapes.is_static(heads.shape[-1:]):  # The layer needs a fixed head size.
        heads = heads.reshape((*heads.shape[:-1], 2 * int(cos_cache.shape[-1])))
    width = rotary_embedding_dim or heads.shape[-1]
    if shapes.is_static((width, cos_cache.shape[-1])) and width != 2 * cos_cache.shape[-1]:
        raise invalid(f"the cache {cos_cache!r} cannot rotate {width} elements")
    if isinstance(width, int):
        cos_cache, sin_cache = (cache.reshape((*cache.shape[:-1], width // 2)) for cache in (cos_cache, sin_cache))
    y = rotate(heads, cos_cache, sin_cache, position_ids, interleaved=bool(interleaved))
    return merge_heads(y) if x.rank == 3 else y


def rotate(x: Value, cos: Value, sin: Value, positions: Value | None, *, interleaved: bool) -> Value:
    """Turns as many pairs in each head of `x` as there are angles. `positions` picks rows from tables of angles."""
    if x.rank != 4 or not cos.rank == sin.rank == (3 if positions is None else 2):
        raise invalid(f"cannot rotate {x!r} by {cos!r} and {sin!r}")
    ctx, tokens, width = x.emitter, (x.shape[0], x.shape[2]), 2 * int(cos.shape[-1])
    if width > int(x.shape[-1]):
        raise invalid(f"{cos!r} has more angles than {x!r} has pairs")
    cos, sin = cos.astype(x.dtype), sin.astype(x.dtype)
    if positions is not None:
        with ctx.checks.trusting(False):
            positions, outside = guards.guard(positions, cos.shape[0])
        x = x if outside is None else checks.spoiled(_broadcast(outside, tokens)[:, None, :, None], x)
    if not Feature.ROTARY_EMBEDDING.is_in(ctx.trt) or api.is_weakly_typed(ctx.layers.network):
        if positions is not None:
            cos, sin = (table[_broadcast(positions, tokens)] for table in (cos, sin))
        return _rotate_pairs(x, cos[:, None], sin[:, None], width, interleaved)
    if positions is None:
        cos, sin = (_broadcast(angles, (*tokens, width // 2)) for angles in (cos, sin))
    rows = None if positions is None else _broadcast(positions, tokens).astype("int64").tensor()
    layer = ctx.network.add_rotary_embedding(x, cos, sin, interleaved, width)
    if rows is not None:
        layer.set_input(3, rows)
    return ctx.result(layer, x.dtype, x.shape)


def _rotate_pairs(x: Value, cos: Value, sin: Value, width: int, interleaved: bool) -> Value:
    if interleaved:
        a, b = x[..., 0:width:2], x[..., 1:width:2]
    else:
        a, b = x[..., : width // 2], x[..., width // 2 : width]
    turned = xp.stack([a * cos - b * sin, a * sin + b * cos], axis=-1 if interleaved else -2).reshape(
        (*x.shape[:3], width)
    )
    return turned if width == x.shape[3] else xp.concat([turned, x[..., width:]], axis=-1)


def _broadcast(x: Value, target: shapes.Shape) -> Value:
    return xp.broadcast_to(checks.require_broadcast(x, target), target).reshape(target)
