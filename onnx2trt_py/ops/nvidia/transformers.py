"""Operators that stand for one TensorRT layer each: attention, the key-value cache, experts and collectives."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from onnx import TensorProto

from onnx2trt_py import arrays as xp
from onnx2trt_py.arrays.primitives.attention import (
    PACKED,
    PADDED,
    Attention,
    add_attention,
    hiding_padding,
    member,
    packed_attention_layer,
    set_form,
)
from onnx2trt_py.arrays.value import Value
from onnx2trt_py.backend.features import Feature
from onnx2trt_py.errors import ErrorCode, invalid, unsupported
from onnx2trt_py.importer.context import Context
from onnx2trt_py.importer.registry import converter
from onnx2trt_py.model.tensors import dtype_from_onnx
from onnx2trt_py.ops.edge_llm import references
from onnx2trt_py.ops.edge_llm.attention import packed_attention

_DOMAINS = ("", "trt")


def _attention_layer(
    query: Value,
    key: Value,
    value: Value,
    mask: Value | None,
    query_lengths: Value | None = None,
    kv_lengths: Value | None = None,
    *,
    query_form: str = PADDED,
    kv_form: str = PADDED,
    is_causal: int = 0,
    causal_kind: str = "",
    q_num_heads: int = 0,  # The tensors have an axis for the heads.
    kv_num_heads: int = 0,
    nb_rank: int = 1,
    TRT_decomposable: int = 0,
    TRT_normalization_op: str = "softmax",
) -> Any:
    trt, causal = query.emitter.trt, _causal(is_causal, causal_kind)
    if kv_lengths is not None and query_form.lower() == kv_form.lower() == PADDED:
        mask, kv_lengths, causal = hiding_padding(query, key, mask, kv_lengths, causal)
    layer = add_attention(query, key, value, mask, causal, bool(TRT_decomposable), TRT_normalization_op, nb_rank)
    set_form(trt, layer, "query", query_form, query_lengths)
    set_form(trt, layer, "key_value", kv_form, kv_lengths)
    return layer


def _causal(is_causal: int, causal_kind: str) -> str:
    return causal_kind.lower() or ("upper_left" if is_causal else "none")


def _plain_attention(
    query: Value,
    key: Value,
    value: Value,
    mask: Value | None,
    query_lengths: Value | None = None,
    kv_lengths: Value | None = None,
    *,
    scale: float,
    query_form: str = PADDED,
    kv_form: str = PADDED,
    is_causal: int = 0,
    causal_kind: str = "",
    q_num_heads: int = 0,
    kv_num_heads: int = 0,
    TRT_decomposable: int = 0,
    **others: Any,
) -> Value | None:
    """The kinds that can be spelled out where TensorRT's layer would not build. None for any other."""
    causal, form, decomposable = _causal(is_causal, causal_kind), query_form.lower(), bool(TRT_decomposable)
    if not others.items() <= {"nb_rank": 1, "TRT_normalization_op": "softmax"}.items() or form != kv_form.lower():
        return None
    if form == PADDED and query_lengths is None and kv_lengths is None and causal in ("none", "upper_left"):
        masks, offset = [] if mask is None else [mask], None if causal == "none" else 0
        return Attention(query, key, value, scale, masks, offset).as_layer(decomposable=decomposable)
    if form != PACKED or mask is not None:
        return None
    if query_lengths is None or kv_lengths is None:
        raise invalid("packed TRT_Attention needs query_lengths and kv_lengths")
    y = packed_attention_layer(query, key, value, (query_lengths, kv_lengths), scale, causal, decomposable)
    return packed_attention(query, key, value, query_lengths, kv_lengths, scale, causal) if y is None else y


@converter("TRT_Attention", domain=_DOMAINS, reference=references.trt_attention)
def attention(
    ctx: Context,
    query: Value,
    key: Value,
    value: Value,
    mask: Value | None = None,
    *lengths: Value | None,
    scale: float = 1.0,
    **settings: Any,
) -> Value:
    """No past keys or values. Without `scale`, the scores are not scaled."""
    if len(lengths) > 2:  # The first schema has ONNX's past key and value before them.
        if lengths[0] is not None or lengths[1] is not None:
            raise unsupported("TRT_Attention takes no past keys or values", ErrorCode.UNSUPPORTED_NODE_INPUT)
        lengths = lengths[2:]
    if (y := _plain_attention(query, key, value, mask, *lengths, scale=scale, **settings)) is not None:
        return y
    layer = _attention_layer(query * scale, key, value, mask, *lengths, **settings)
    return ctx.result(layer, query.dtype, (*query.shape[:-1], value.shape[-1]))


@converter("TRT_QuantizedAttention", domain=_DOMAINS)
def quantized_attention(
    ctx: Context,
    query: Value,
    key: Value,
    value: Value,
    mask: Value | None = None,
    normalization_quantize_scale: Value | None = None,
    query_lengths: Value | None = None,
    kv_lengths: Value | None = None,
    *,
    scale: float | None = None,
    normalization_quantize_to_type: int = TensorProto.FLOAT8E4M3FN,
    **settings: Any,
) -> Value:
    """The head size must be fixed, unless `scale` is given."""
    if normalization_quantize_scale is None:
        raise invalid("TRT_QuantizedAttention lacks its input 4 ('normalization_quantize_scale')")
    if normalization_quantize_to_type not in (TensorProto.FLOAT8E4M3FN, TensorProto.INT8):
        raise invalid("normalization_quantize_to_type must be float8e4m3fn or int8")
    factor = math.sqrt(1 / math.sqrt(int(query.shape[-1])) if scale is None else scale)
    layer = _attention_layer(query * factor, key * factor, value, mask, query_lengths, kv_lengths, **settings)
    layer.normalization_quantize_scale = normalization_quantize_scale.tensor()
    layer.normalization_quantize_to_type = ctx.types[dtype_from_onnx(normalization_quantize_to_type)]
    return ctx.result(layer, query.dtype, (*query.shape[:-1], value.shape[-1]))


@converter("TRT_KVCacheUpdate", domain=_DOMAINS)
def update_cache(
    ctx: Context,
    cache: Value,
    update: Value,
    write_indices: Value | None = None,
    update_lengths: Value | None = None,
    *,
    axis: int = -2,
    mode: str = "linear",
    update_form: str = PADDED,
) -> Value:
    """The cache is updated in place: it must be an input of the model, and the result an output."""
    if cache.rank != 4 or axis not in (-2, 2):
        raise invalid(f"the cache must have rank 4 and its tokens on axis 2, and is {cache!r} with axis {axis}")
    starts = xp.zeros(cache.shape[:1], dtype=xp.int32) if write_indices is None else write_indices.astype(xp.int32)
    layer = ctx.network.add_kv_cache_update(cache, update, starts, member(ctx.trt.KVCacheMode, mode))
    set_form(ctx.trt, layer, "update", update_form, update_lengths)
    return ctx.result(layer, cache.dtype, cache.shape)


@converter("TRT_MoE", domain=_DOMAINS)
def mixture_of_experts(
    ctx: Context,
    x: Value,
    selected: Value,
    scores: Value,
    gate: Value,
    up: Value,
    down: Value,
    gate_bias: Value | None = None,
    up_bias: Value | None = None,
    down_bias: Value | None = None,
    quantize_scale: Value | None = None,
    *,
    activation_type: int = 0,
    quantization_mode: int = 0,
    quantization_dtype: int | None = None,
    quantization_block_shape: Sequence[int] = (),
    dyn_q_output_scale_dtype: int | None = None,
    swiglu_limit: float = math.inf,
    swiglu_alpha: float = 1.0,
    swiglu_beta: float = 0.0,
) -> Value:
    """TensorRT builds this layer only for the GPUs that have kernels for it."""
    trt, biases = ctx.trt, [bias.tensor() for bias in (gate_bias, up_bias, down_bias) if bias is not None]
    if len(biases) not in (0, 3) or activation_type not in (0, 1) or quantization_mode not in (0, 1, 2):
        raise invalid("TRT_MoE takes all biases or none, activation_type 0 or 1, and quantization_mode 0 to 2")
    layer = ctx.network.add_moe(x, selected, scores)
    layer.set_gated_weights(gate.tensor(), up.tensor(), down.tensor(), trt.MoEActType(activation_type))
    if biases:
        layer.set_gated_biases(*biases)
    layer.set_swiglu_params(swiglu_limit, swiglu_alpha, swiglu_beta)
    if quantization_mode:  # These attributes hold TensorRT's type codes, not ONNX's.
        if quantize_scale is None or quantization_dtype is None:
            raise invalid("a quantized TRT_MoE needs its scale and quantization_dtype")
        quantization = (quantize_scale.tensor(), trt.DataType(quantization_dtype))
        if quantization_mode == 1:
            layer.set_quantization_static(*quantization)
        elif len(quantization_block_shape) != 4 or dyn_q_output_scale_dtype is None:
            raise invalid("quantization_mode 2 needs dyn_q_output_scale_dtype and a quantization_block_shape of rank 4")
        else:
            scale_type = trt.DataType(dyn_q_output_scale_dtype)
            layer.set_quantization_dynamic_dbl_q(*quantization, quantization_block_shape, scale_type)
    return ctx.result(layer, x.dtype, x.shape)


@converter("DistCollective", domain=_DOMAINS)
def collective(
    ctx: Context,
    x: Value,
    *,
    collective_operation: str,
    reduce_op: str = "none",
    root: int = -1,
    nb_rank: int = 1,
    groups: Sequence[int] = (),
    group_size: int | None = None,
) -> Value:
    if group_size not in (None, len(groups)):
        raise invalid(f"group_size is {group_size}, and groups has {len(groups)} ranks")
    Feature.COLLECTIVES.require(ctx.trt)
    operation = member(ctx.trt.CollectiveOperation, collective_operation)
    reduction = member(ctx.trt.ReduceOperation, reduce_op)
    layer = ctx.network.add_dist_collective(x, operation, reduction, root, list(groups))
    layer.num_ranks = nb_rank
    return ctx.result(layer, x.dtype)
