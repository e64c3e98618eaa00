"""The plugins that stand inside a network: normalization, deformable sampling and DeBERTa's scores."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from onnx2trt_py import arrays as xp
from onnx2trt_py.arrays.value import Value
from onnx2trt_py.errors import unsupported
from onnx2trt_py.importer.context import Context
from onnx2trt_py.importer.registry import stands_in_for
from onnx2trt_py.ops.nvidia import DOMAINS, references
from onnx2trt_py.ops.vision import pyramid, torch_forms
from onnx2trt_py.ops.vision.layouts import shaped
from onnx2trt_py.ops.vision.references import deformable_attention

_MAX_SPAN = 2**16


@stands_in_for("GroupNormalizationPlugin", domain=DOMAINS, reference=references.group_normalization)
def group_normalization(
    ctx: Context, x: Value, scale: Value, bias: Value, *, eps: float = 1e-5, num_groups: int = 1
) -> Value:
    scale, bias = (part.ravel().astype(x.dtype) for part in (scale, bias))
    return ctx.op.GroupNormalization(x, scale, bias, num_groups=num_groups, epsilon=eps)


@stands_in_for(
    "InstanceNormalization_TRT", domain=DOMAINS, reference=references.instance_normalization, versions=("1", "2", "3")
)
def instance_normalization(
    ctx: Context, x: Value, *, scales: Any, bias: Any, epsilon: float = 0.0, relu: int = 0, alpha: float = 0.0
) -> Value:
    scales, bias = (np.ravel(part).astype(x.dtype) for part in (scales, bias))  # Exporters write lists or tensors.
    y = ctx.op.InstanceNormalization(x, scales, bias, epsilon=epsilon)
    return ctx.op.LeakyRelu(y, alpha=alpha) if relu > 0 else y


@stands_in_for("ModulatedDeformConv2d", domain=DOMAINS, reference=references.modulated_deform_conv, versions=("1", "2"))
def modulated_deform_conv(
    ctx: Context,
    x: Value,
    offset: Value,
    mask: Value,
    weight: Value,
    bias: Value | None = None,
    *,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    group: int,
    deformable_group: int,
) -> Value:
    inputs = x, offset, mask, weight, bias
    return torch_forms.deform_conv(ctx, inputs, (stride, padding, dilation), group, deformable_group)


@stands_in_for(
    "MultiscaleDeformableAttnPlugin_TRT", domain=DOMAINS, reference=deformable_attention, versions=("1", "2")
)
def multiscale_deformable_attention(
    ctx: Context, value: Value, spatial_shapes: Value, level_starts: Value, locations: Value, weights: Value
) -> Value:
    return pyramid.deformable_attention(value, spatial_shapes, level_starts, locations, weights)


@stands_in_for(
    "DisentangledAttention_TRT", domain=DOMAINS, reference=references.disentangled_attention, versions=("1", "2")
)
def disentangled_attention(
    ctx: Context, content: Value, to_position: Value, to_content: Value, *, span: int, factor: float
) -> Value:
    """With DeBERTa-v2's logarithmic buckets, as the plugin is built."""
    if not 2 <= span <= _MAX_SPAN:
        raise unsupported(f"attribute 'span' must be from 2 to {_MAX_SPAN}, and is {span}")
    batch, queries, keys = shaped(content, "the content scores", None, None, None).shape
    to_position = shaped(to_position, "the content-to-position scores", batch, queries, 2 * span)
    to_content = shaped(to_content, "the position-to-content scores", batch, keys, 2 * span)
    # The GPU's logarithm is too coarse to round up. From this distance on, the bucket is the last.
    middle, reach = span // 2, 16 * span
    distances = np.arange(-reach, reach + 1)
    far = np.log(np.maximum(abs(distances), 1) / middle) / np.log((2 * span - 1) / middle) * (middle - 1) * (1 - 1e-7)
    buckets = np.where(abs(distances) <= middle, distances, np.sign(distances) * (np.ceil(far) + middle))
    table = xp.asarray(np.clip(buckets + span, 0, 2 * span - 1).astype(np.int32))
    rows, columns = xp.arange(queries, dtype=xp.int32)[:, None], xp.arange(keys, dtype=xp.int32)
    bucket = table[xp.clip(rows - columns, -reach, reach) + reach]
    terms = [
        term.astype(xp.float32) for term in (content, to_position[:, rows, bucket], to_content[:, columns, bucket])
    ]
    return ((terms[0] + terms[1] + terms[2]) * factor).astype(content.dtype)
