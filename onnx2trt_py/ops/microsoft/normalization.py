"""onnxruntime's normalizations, fused with the sums and lookups before them."""

from __future__ import annotations

from onnx2trt_py import arrays as xp
from onnx2trt_py.arrays import primitives as p
from onnx2trt_py.arrays.primitives.checks import checked
from onnx2trt_py.arrays.primitives.normalization import axes_from, mean_square, moments, widened
from onnx2trt_py.arrays.value import Value
from onnx2trt_py.errors import invalid
from onnx2trt_py.importer.context import Context
from onnx2trt_py.importer.registry import converter
from onnx2trt_py.model.tensors import dtype_from_onnx


def _total(x: Value, *terms: Value | None) -> Value:
    return sum((term for term in terms if term is not None), x)


def _inverse_rms(x: Value, axis: int, epsilon: float) -> Value:
    return 1 / xp.sqrt(mean_square(x, axes_from(x, axis)) + epsilon)


@converter("SkipLayerNormalization", domain="com.microsoft")
def skip_layer_normalization(
    ctx: Context,
    x: Value,
    skip: Value,
    gamma: Value,
    beta: Value | None = None,
    bias: Value | None = None,
    *,
    epsilon: float = 1e-12,
) -> tuple[Value | None, ...]:
    total = _total(x, skip, bias)
    y = xp.layer_norm(total, gamma, beta, eps=epsilon)
    if not ctx.node.wants(1) and not ctx.node.wants(2):
        return y, None, None, total
    mean, variance = moments(total, [-1])
    return y, mean, 1 / xp.sqrt(variance + epsilon), total


@converter("SkipSimplifiedLayerNormalization", domain="com.microsoft")
def skip_simplified_layer_normalization(
    ctx: Context, x: Value, skip: Value, gamma: Value, bias: Value | None = None, *, epsilon: float = 1e-12
) -> tuple[Value | None, ...]:
    total = _total(x, skip, bias)
    mean = xp.zeros((*total.shape[:-1], 1), dtype=xp.float32) if ctx.node.wants(1) else None
    inverse = _inverse_rms(total, -1, epsilon) if ctx.node.wants(2) else None
    return xp.rms_norm(total, gamma, eps=epsilon), mean, inverse, total


@converter("SimplifiedLayerNormalization")  # onnxruntime writes it in the default domain.
def simplified_layer_normalization(
    ctx: Context, x: Value, scale: Value, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> tuple[Value, Value | None]:
    y = xp.rms_norm(x, scale, axis=axis, eps=epsilon)
    stash = dtype_from_onnx(stash_type)
    return y, _inverse_rms(x, axis, epsilon).astype(stash) if ctx.node.wants(1) else None


@converter("GatedRMSNorm", domain="com.microsoft")
def gated_rms_norm(
    ctx: Context, x: Value, scale: Value, gate: Value, *, activation: str = "silu", epsilon: float = 1e-5
) -> Value:
    if activation not in ("silu", "swish", "sigmoid"):
        raise invalid(f"unknown activation {activation!r}")
    heads = widened(x).reshape((*x.shape[:-1], x.shape[-1] // scale.size, scale.size))
    y, gate = xp.rms_norm(heads, widened(scale), eps=epsilon).reshape(x.shape), widened(gate)
    return (y * (xp.sigmoid(gate) if activation == "sigmoid" else gate * xp.sigmoid(gate))).astype(x.dtype)


@converter("EmbedLayerNormalization", domain="com.microsoft")
@checked
def embed_layer_normalization(
    ctx: Context,
    input_ids: Value,
    segment_ids: Value | None = None,
    word_embedding: Value | None = None,
    position_embedding: Value | None = None,
    segment_embedding: Value | None = None,
    gamma: Value | None = None,
    beta: Value | None = None,
    mask: Value | None = None,
    position_ids: Value | None = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 1,
) -> tuple[Value, Value | None, Value]:
    if word_embedding is None or position_embedding is None or gamma is None or input_ids.rank != 2:
        raise invalid("EmbedLayerNormalization needs input_ids of rank 2, word_embedding, position_embedding and gamma")
    if position_ids is None:
        position_ids = xp.arange(input_ids.shape[1], dtype=xp.int32)[None]
    total = word_embedding[input_ids] + position_embedding[position_ids]
    if segment_ids is not None and segment_embedding is not None:
        total = total + segment_embedding[segment_ids]
    lengths = _lengths(input_ids, mask) if ctx.node.wants(1) else None
    return xp.layer_norm(total, gamma, beta, eps=epsilon), lengths, total


def _lengths(input_ids: Value, mask: Value | None) -> Value:
    if mask is None:
        return xp.zeros(input_ids.shape[:1], dtype=xp.int32)
    return (mask == 1).sum(axis=1, dtype=xp.int32)


@converter("GroupNorm", domain="com.microsoft")
def group_norm(
    ctx: Context,
    x: Value,
    gamma: Value,
    beta: Value,
    *,
    groups: int,
    activation: int,
    channels_last: int = 1,
    epsilon: float = 1e-5,
) -> Value:
    planes = xp.moveaxis(x, -1, 1) if channels_last else x
    y = xp.group_norm(planes, groups, gamma.astype(x.dtype), beta.astype(x.dtype), eps=epsilon)
    if activation:
        y = y * xp.sigmoid(y)
    return xp.moveaxis(y, 1, -1) if channels_last else y


@converter("SkipGroupNorm", domain="com.microsoft")
def skip_group_norm(
    ctx: Context,
    x: Value,
    gamma: Value,
    beta: Value,
    skip: Value,
    bias: Value | None = None,
    *,
    groups: int,
    activation: int,
    channels_last: int = 1,
    epsilon: float = 1e-5,
) -> tuple[Value, Value]:
    pixels = [1, 2] if channels_last else [2, 3]
    terms = (
        term if term.rank == 4 else xp.expand_dims(p.with_rank(term, 2), pixels)
        for term in (skip, bias)
        if term is not None
    )
    total = _total(x, *terms)
    y = group_norm(
        ctx, total, gamma, beta, groups=groups, activation=activation, channels_last=channels_last, epsilon=epsilon
    )
    return y, total
