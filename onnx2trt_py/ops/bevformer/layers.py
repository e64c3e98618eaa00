"""Rotation, sampling and attention. Several plugins are mmdeploy's, under another name or with another layout."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from onnx2trt_py import arrays as xp
from onnx2trt_py.arrays.value import Value
from onnx2trt_py.errors import invalid
from onnx2trt_py.importer.context import Context
from onnx2trt_py.importer.registry import F, stands_in_for
from onnx2trt_py.ops.bevformer import references
from onnx2trt_py.ops.microsoft.inverse import inverse
from onnx2trt_py.ops.mmdeploy import layers as mmdeploy
from onnx2trt_py.ops.mmdeploy import references as mmdeploy_references
from onnx2trt_py.ops.nvidia import DOMAINS
from onnx2trt_py.ops.vision import pyramid, torch_forms
from onnx2trt_py.ops.vision.layouts import require_among, shaped
from onnx2trt_py.symbolic import shapes


def _with_twin(plugin: str, reference: Callable[..., Any]) -> Callable[[F], F]:
    """The twin's name ends in 2. It differs only in handling float16 numbers in pairs."""
    first, second = (stands_in_for(name, domain=DOMAINS, reference=reference) for name in (plugin, f"{plugin}2"))
    return lambda function: first(second(function))


_with_twin("ModulatedDeformableConv2dTRT", mmdeploy_references.modulated_deform_conv)(mmdeploy.modulated_deform_conv)
_with_twin("BEVPoolV2TRT", mmdeploy_references.bev_pool)(mmdeploy.bev_pool)
stands_in_for("InverseTRT", domain=DOMAINS, reference=references.inverse)(inverse)


@_with_twin("RotateTRT", references.rotate)
def rotate(ctx: Context, x: Value, angle: Value, centre: Value, *, interpolation: int) -> Value:
    require_among(range(2), interpolation=interpolation)
    _, height, width = shaped(x, "the image", None, None, None).shape
    radians = shaped(angle.ravel(), "the angle", 1).astype(xp.float32) * (math.pi / 180)
    centre_x, centre_y = xp.unstack(shaped(centre.ravel(), "the centre", 2).astype(xp.float32))
    across = xp.arange(width, dtype=xp.float32) + 0.5 - centre_x
    down = xp.arange(height, dtype=xp.float32)[:, None] + 0.5 - centre_y
    cos, sin = xp.cos(radians), xp.sin(radians)
    columns, rows = across * cos - down * sin + centre_x, across * sin + down * cos + centre_y
    grid = xp.stack([columns * 2 / width - 1, rows * 2 / height - 1], axis=-1)
    return mmdeploy.grid_sampler(ctx, x[None], grid[None], interpolation_mode=interpolation)[0]


@_with_twin("GridSampler2DTRT", references.grid_sampler)
@_with_twin("GridSampler3DTRT", references.grid_sampler)
def grid_sampler(
    ctx: Context, x: Value, grid: Value, *, interpolation_mode: int, padding_mode: int, align_corners: int
) -> Value:
    """As in the plugin, the grid has its coordinates on axis 1, and they run from -10 to 10."""
    if x.ndim not in (4, 5):
        raise invalid(f"the input must be a batch of images or volumes, and is {x!r}")
    require_among(range(3 if x.ndim == 4 else 2), interpolation_mode=interpolation_mode)
    grid = shaped(grid, "the grid", x.shape[0], x.ndim - 2, *[None] * (x.ndim - 2))
    grid = xp.moveaxis(grid.astype(xp.float32) / 10, 1, -1)
    if interpolation_mode == 1:  # Halves round away from 0.
        return mmdeploy.grid_sampler(
            ctx, x, grid, interpolation_mode=1, padding_mode=padding_mode, align_corners=align_corners
        )
    return torch_forms.grid_sample(ctx, x, grid, interpolation_mode, padding_mode, align_corners)


@_with_twin("MultiScaleDeformableAttnTRT", references.deformable_attention)
def deformable_attention(
    ctx: Context, value: Value, sizes: Value, anchors: Value, offsets: Value, logits: Value
) -> Value:
    batch, _, heads, _ = shaped(value, "the values", None, None, None, None).shape
    levels = shaped(sizes, "the spatial shapes", None, 2).shape[0]
    logits = shaped(logits, "the attention weights", batch, None, heads, None).astype(xp.float32)
    queries, points = logits.shape[1], logits.shape[3] // shapes.maximum(levels, 1)
    each = (batch, queries, heads, levels, points)
    logits = shaped(logits, "the attention weights", *each[:3], levels * points)
    offsets = shaped(offsets, "the sampling offsets", *each[:3], levels * points * 2).astype(xp.float32)
    count = shapes.maximum(shaped(anchors, "the reference points", batch, queries, 1, None).shape[3] // 2, 1)
    anchors = shaped(anchors, "the reference points", batch, queries, 1, 2 * count).astype(xp.float32)
    # The points of a level take turns among the reference points. Their offsets are in that level's pixels.
    anchors = xp.take(
        anchors.reshape(batch, queries, 1, 1, count, 2), xp.arange(points, dtype=xp.int32) % count, axis=4
    )
    sizes = sizes.astype(xp.int32)
    locations = anchors + offsets.reshape(*each, 2) / sizes[:, None, ::-1].astype(xp.float32)
    areas = sizes[:, 0] * sizes[:, 1]
    starts = xp.cumulative_sum(areas, dtype=xp.int32) - areas
    return pyramid.deformable_attention(value, sizes, starts, locations, xp.softmax(logits).reshape(each))


@_with_twin("QKVTRT", references.attention)
def attention(ctx: Context, query: Value, key: Value, value: Value) -> Value:
    batch, _, width = shaped(query, "the queries", None, None, None).shape
    key = shaped(key, "the keys", batch, None, width)
    value = shaped(value, "the values", *key.shape)
    y: Value = ctx.op.Attention(query[:, None], key[:, None], value[:, None], outputs=1)[0]
    return y[:, 0]
