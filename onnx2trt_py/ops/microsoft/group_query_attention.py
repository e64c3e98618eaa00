"""The attention that onnxruntime's LLM builders write, with its key-value cache."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from onnx2trt_py import arrays as xp
from onnx2trt_py.arrays import primitives as p
from onnx2trt_py.arrays.primitives import checks
from onnx2trt_py.arrays.primitives.attention import key_positions, per_sequence, token_positions, window_masks
from onnx2trt_py.arrays.primitives.normalization import rms_norm
from onnx2trt_py.arrays.value import Value
from onnx2trt_py.errors import ErrorCode, invalid, unsupported
from onnx2trt_py.importer.caches import Caches
from onnx2trt_py.importer.context import Context
from onnx2trt_py.importer.lenient.inputs import with_last_size
from onnx2trt_py.importer.registry import converter
from onnx2trt_py.ops.microsoft.attention import split_last
from onnx2trt_py.ops.nn.attention import rotate
from onnx2trt_py.ops.nn.dot_product_attention import Attention, Window, merge_heads, split_heads
from onnx2trt_py.symbolic import shapes
from onnx2trt_py.symbolic.bounds import is_within
from onnx2trt_py.symbolic.shapes import Dim

_FEW_QUERIES = 128  # Over all sequences and heads.
_LONG_CACHE = 4096  # From about half of this, the further kernels pay for themselves.
_RUN = 256
_JOINED_TABLES = (
    "The rotary tables start again at row {0}, as those of long-context Phi-3 do. Sequences of more than {0} tokens "
    "use the second part, as in transformers and unlike onnxruntime's CPU."
)


@converter("GroupQueryAttention", domain="com.microsoft")
def group_query_attention(
    ctx: Context,
    query: Value,
    key: Value | None = None,
    value: Value | None = None,
    past_key: Value | None = None,
    past_value: Value | None = None,
    seqlens_k: Value | None = None,
    total_sequence_length: Value | None = None,
    cos_cache: Value | None = None,
    sin_cache: Value | None = None,
    position_ids: Value | None = None,
    attention_bias: Value | None = None,
    head_sink: Value | None = None,
    k_scale: Value | None = None,
    v_scale: Value | None = None,
    q_norm_weight: Value | None = None,
    k_norm_weight: Value | None = None,
    query_seqlens: Value | None = None,
    *,
    num_heads: int,
    kv_num_heads: int,
    scale: float = 0.0,
    softcap: float = 0.0,
    causal: int = 1,
    local_window_size: int = -1,
    do_rotary: int = 0,
    rotary_interleaved: int = 0,
    smooth_softmax: int = -1,
    qk_output: int = 0,
    qk_norm_epsilon: float = 1e-6,
    q_norm_epsilon: float | None = None,
    k_norm_epsilon: float | None = None,
    sliding_window_cache: int = 0,
    k_quant_type: str = "NONE",
    v_quant_type: str = "NONE",
    kv_cache_bit_width: int = 0,
) -> tuple[Value, Value, Value]:
    """No quantized cache or `qk_output`, and no bias on a windowed cache. Only `state` updates in place."""
    if {k_quant_type, v_quant_type} != {"NONE"}:
        advice = "export with onnxruntime-genai's option kv_cache_quant_scheme=none"
        raise unsupported(f"a quantized cache is not supported; {advice}", ErrorCode.UNSUPPORTED_NODE_ATTR)
    if qk_output or (sliding_window_cache and attention_bias is not None):
        message = "qk_output, and attention_bias with sliding_window_cache, are not supported; export without them"
        raise unsupported(message, ErrorCode.UNSUPPORTED_NODE_ATTR)
    if sliding_window_cache and (local_window_size < 1 or not causal or past_key is None):
        raise invalid("sliding_window_cache needs a past, and causal attention with a positive local_window_size")
    if seqlens_k is None or total_sequence_length is None:
        raise invalid("GroupQueryAttention needs seqlens_k and total_sequence_length")
    query, key, value = _heads(query, key, value, num_heads, kv_num_heads)
    if q_norm_weight is not None:
        query = rms_norm(query, q_norm_weight, -1, q_norm_epsilon or qk_norm_epsilon)
    if k_norm_weight is not None:
        key = rms_norm(key, k_norm_weight, -1, k_norm_epsilon or qk_norm_epsilon)

    if past_key is not None and past_value is not None:
        past_key, past_value = _fitting(past_key, key), _fitting(past_value, value)
    tokens, last = query.shape[2], per_sequence(seqlens_k)
    count = tokens if query_seqlens is None else per_sequence(query_seqlens)
    start = xp.maximum(last + 1 - count, 0)  # A first prompt may end in padding.
    positions = token_positions(query, start)
    if do_rotary:
        if cos_cache is None or sin_cache is None:
            raise invalid("do_rotary needs cos_cache and sin_cache")
        rows = positions[:, 0, :, 0] if position_ids is None else position_ids
        if position_ids is None and query_seqlens is not None:  # Padding may lie beyond the tables.
            rows = xp.minimum(rows, xp.maximum(last[:, 0, 0], cos_cache.shape[0] - 1))
        if position_ids is None and (short := ctx.once(_length_of_first_table, sin_cache)):
            ctx.log.warning(_JOINED_TABLES.format(short))
            rows = xp.where(last.max() < short, rows, rows + short)
        if position_ids is not None and query_seqlens is None:  # A first prompt counts on from the first of them.
            counted = position_ids[:1, :1] + xp.arange(tokens, dtype=position_ids.dtype)
            rows = xp.where(total_sequence_length.reshape(()) == tokens, counted, position_ids)
        query, key = (rotate(x, cos_cache, sin_cache, rows, interleaved=bool(rotary_interleaved)) for x in (query, key))

    if past_key is not None and past_value is not None:
        if query_seqlens is None and key.shape[2] != tokens:  # A layer that shares another's cache brings no keys.
            start = xp.maximum(last + 1 - key.shape[2], 0)
        capacity = length = shapes.maximum(
            past_key.shape[2], local_window_size if sliding_window_cache else total_sequence_length.dim()
        )
        if sliding_window_cache:  # From here on, positions count from the past's first row.
            before, after = (_evicted(total, capacity, local_window_size) for total in (start, last + 1))
            start, last, positions, length = start - before, last - before, positions - before, capacity + key.shape[2]
        caches = ctx.caches if not sliding_window_cache and length == past_key.shape[2] + tokens else None
        present = _written(past_key, key, start, length, caches), _written(past_value, value, start, length, caches)
        key, value = map(Window(length).whole, present)
        if sliding_window_cache:
            present = _kept(key, after - before, last, capacity), _kept(value, after - before, last, capacity)
        is_beyond = (last >= length) | (start > past_key.shape[2])
    elif past_key is None and past_value is None:
        present, is_beyond = (key, value), last >= key.shape[2]
    else:
        raise invalid("past_key and past_value must be given together")

    is_decoding = _is_step_on_long_cache(query, key)
    if is_decoding:  # The masks hide the keys that this adds.
        length = shapes.ceil_divide(key.shape[2], _RUN) * _RUN
        key, value = (p.pad_to(x, (*x.shape[:2], length, x.shape[3])) for x in (key, value))

    # Padding looks from the last real token's place, and so never finds its window empty.
    reach = local_window_size - 1 if local_window_size > 0 else -1
    masks = window_masks(xp.minimum(positions, last), key, reach, 0) if causal else [key_positions(key) <= last]
    if attention_bias is not None:
        masks.append(p.pad(attention_bias, [0] * 4, [0, 0, 0, key.shape[2] - attention_bias.shape[3]]))
    if head_sink is None and smooth_softmax == 1:
        head_sink = xp.asarray(0, dtype=query.dtype)
    attention = Attention(query, key, value, scale or None, masks, softcap=softcap, sink=head_sink)
    y = _in_runs(attention) if is_decoding else attention.output()
    y = checks.spoil_if((last < 0) | is_beyond, y, "seqlens_k lies outside the cache")
    return merge_heads(y), *present


def _fitting(past: Value, new: Value) -> Value:
    """Writing pads a past, which must change only its length."""
    if past.rank != 4:
        raise invalid(f"the past {past!r} does not fit the new {new!r}")
    past = with_last_size(past, new.shape[3])
    fails = sum(checks.differ(past.shape[axis], new.shape[axis]) for axis in (0, 1, 3))
    return checks.require(past, fails, "the past has another batch, number of heads or head size than the new tokens")


def _length_of_first_table(sines: Value) -> int:
    """0 for a single table. onnxruntime-genai joins a short and a long one, and says so only in its configuration.

    Each begins with position 0, the only one at which every sine is 0.
    """
    table = sines.try_constant()
    if table is None or table.ndim != 2 or not table.size:
        return 0
    candidates = np.flatnonzero(table[:, 0] == 0)
    starts = candidates[(table[candidates] == 0).all(axis=1)].tolist()
    return starts[1] if len(starts) == 2 and starts[0] == 0 and 1 < starts[1] < len(table) / 2 else 0


def _is_step_on_long_cache(query: Value, key: Value) -> bool:
    """TensorRT's attention divides its work by query, so that a few queries leave most of the GPU idle."""
    return is_within(shapes.volume(query.shape[:3]), _FEW_QUERIES) and not is_within(key.shape[2], _LONG_CACHE - 1)


def _in_runs(attention: Attention) -> Value:
    """Each run of values has a product of its own. The scores stay in float32, as they do in a fused kernel."""
    query, key, value = (x.astype(xp.float32) for x in (attention.query, attention.key, attention.value))
    weights = replace(attention, query=query, key=key, value=value).stages().weights
    (batch, groups, length, size), (heads, tokens) = value.shape, query.shape[1:3]
    runs, rows = length // _RUN, heads // groups * tokens
    weights = weights.reshape((batch, groups, rows, runs, _RUN)).transpose((0, 1, 3, 2, 4))
    parts = p.matmul(weights, value.reshape((batch, groups, runs, _RUN, size)))
    return parts.sum(axis=2).astype(attention.query.dtype).reshape((batch, heads, tokens, size))


def _heads(query: Value, key: Value | None, value: Value | None, heads: int, kv_heads: int) -> list[Value]:
    if key is None and value is None:
        size = query.shape[-1] // (heads + 2 * kv_heads)
        query, key, value = split_last(query, [heads * size, kv_heads * size, kv_heads * size])
    if key is None or value is None:
        raise invalid("key and value must be given together")
    return [split_heads(query, heads), split_heads(key, kv_heads), split_heads(value, kv_heads)]


def _written(past: Value, new: Value, start: Value, capacity: Dim, caches: Caches | None) -> Value:
    """A cache with each sequence's past up to `start`, then its new tokens, then zeros.

    That serves both a cache that grows at each step and one of a fixed size.
    """
    if caches is not None and (in_place := caches.extended(past, new, start)) is not None:
        return in_place
    batch, heads, tokens, size = new.shape
    rows = p.pad_to(new, (batch, heads, tokens + 1, size)).reshape((batch * heads * (tokens + 1), size))
    places = xp.arange(capacity, dtype=xp.int32)[None, None] - start[..., 0]  # Counted from the first new token.
    firsts = xp.arange(batch * heads, dtype=xp.int32).reshape((batch, heads, 1)) * (tokens + 1)
    fresh = rows[firsts + xp.clip(places, 0, tokens)]
    return xp.where(places[..., None] < 0, p.pad_to(past, (batch, heads, capacity, size)), fresh)


def _evicted(total: Value, capacity: Dim, window: int) -> Value:
    """How many of `total` tokens a windowed cache has dropped. When it overflows, it keeps only the window."""
    step = capacity - window + 1
    return xp.maximum(total - window, 0) // step * step


def _kept(cache: Value, first: Value, last: Value, capacity: Dim) -> Value:
    """Each sequence's rows from `first` to `last`, then zeros."""
    batch, heads, length, size = cache.shape
    places = xp.arange(capacity, dtype=xp.int32)[None, None] + first[..., 0]
    firsts = xp.arange(batch * heads, dtype=xp.int32).reshape((batch, heads, 1)) * length
    rows = cache.reshape((batch * heads * length, size))[firsts + xp.clip(places, 0, length - 1)]
    return xp.where(places[..., None] <= last, rows, 0)
