"""The attention nodes in numpy, one sequence at a time and in float64, for `verify`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from onnx2trt_py.model.tensors import Array


def vit_attention(
    query: Array,
    key: Array,
    value: Array,
    cu_seqlens: Array,
    max_seqlen_carrier: Array | None = None,
    *,
    head_size: int,
    attention_scale: float | None = None,
    qkv_scales: Sequence[float] = (1.0, 1.0, 1.0),
    **_: Any,
) -> Array:
    scales = qkv_scales if query.dtype.itemsize == 1 else (1.0, 1.0, 1.0)
    q, k, v = (x.astype(np.float64) * scale for x, scale in zip((query, key, value), scales, strict=True))
    scale = head_size**-0.5 if attention_scale is None else attention_scale
    return trt_attention(q, k, v, None, cu_seqlens, cu_seqlens, scale=scale)


def trt_attention(
    query: Array,
    key: Array,
    value: Array,
    mask: Array | None = None,
    *lengths: Any,
    scale: float = 1.0,
    is_causal: int = 0,
    causal_kind: str = "",
    TRT_normalization_op: str = "softmax",
    **_: Any,
) -> Array:
    """Packed operands have three axes, and padded ones four."""
    query_lengths, key_lengths = (*lengths[2 if len(lengths) > 2 else 0 :], None, None)[:2]
    queries = _sequences(query, query_lengths if query.ndim == 3 else None)
    causal, results = causal_kind.lower() or ("upper_left" if is_causal else "none"), []
    for index, (q, k, v) in enumerate(zip(queries, *(_sequences(x, key_lengths) for x in (key, value)), strict=True)):
        k, v = (x.repeat(len(q) // len(x), 0) for x in (k, v))
        scores = q @ k.swapaxes(1, 2) * scale
        _, rows, columns = scores.shape
        if mask is not None:
            own = np.broadcast_to(mask, (len(queries), len(q), *mask.shape[-2:]))[index, :, :rows, :columns]
            scores = np.where(own, scores, -np.inf) if own.dtype == bool else scores + own
        if causal != "none":
            scores = np.where(np.tri(rows, columns, (columns - rows) * (causal == "lower_right")), scores, -np.inf)
        if TRT_normalization_op.lower() == "softmax":
            scores = np.exp(scores - scores.max(2, keepdims=True, initial=-np.inf))
            scores /= scores.sum(2, keepdims=True)
        results.append(scores @ v)
    return np.concatenate(results, 1).swapaxes(0, 1) if query.ndim == 3 else np.stack(results)


def _sequences(x: Array, lengths: Array | None) -> list[Array]:
    """Each as [heads, tokens, size]."""
    x = x.astype(np.float64)
    if x.ndim == 4:
        return list(x) if lengths is None else [item[:, :n] for item, n in zip(x, lengths, strict=True)]
    if lengths is None or lengths[0] != 0 or lengths[-1] != len(x) or (np.diff(lengths) < 0).any():
        raise ValueError(f"cumulative lengths must rise from 0 to {len(x)}, and are {lengths}: give real inputs")
    return np.split(x.swapaxes(0, 1), lengths[1:-1], 1)
