"""mmdeploy's other plugins: sampling, attention, normalization and indexing."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from onnx2trt_py import arrays as xp
from onnx2trt_py.arrays import primitives as p
from onnx2trt_py.arrays.primitives.checks import checked, spoil_if
from onnx2trt_py.arrays.value import Value
from onnx2trt_py.errors import ErrorCode, invalid, unsupported
from onnx2trt_py.importer.context import Context
from onnx2trt_py.importer.registry import stands_in_for
from onnx2trt_py.ops.mmdeploy import DOMAINS, references
from onnx2trt_py.ops.vision import pyramid, torch_forms
from onnx2trt_py.ops.vision.layouts import require_among, require_positive, shaped
from onnx2trt_py.symbolic import shapes
from onnx2trt_py.symbolic.shapes import Dim


@stands_in_for("MMCVModulatedDeformConv2d", domain=DOMAINS, reference=references.modulated_deform_conv)
def modulated_deform_conv(
    ctx: Context,
    x: Value,
    offset: Value,
    mask: Value,
    weight: Value,
    bias: Value | None = None,
    *,
    stride: Sequence[int] = (1, 1),
    padding: Sequence[int] = (0, 0),
    dilation: Sequence[int] = (1, 1),
    groups: int = 1,
    deform_groups: int = 1,
) -> Value:
    inputs = x, offset, mask, weight, bias
    return torch_forms.deform_conv(ctx, inputs, (stride, padding, dilation), groups, deform_groups)


@stands_in_for("MMCVDeformConv2d", domain=DOMAINS, reference=references.deform_conv)
def deform_conv(
    ctx: Context,
    x: Value,
    offset: Value,
    weight: Value,
    *,
    stride: Sequence[int] = (1, 1),
    padding: Sequence[int] = (0, 0),
    dilation: Sequence[int] = (1, 1),
    groups: int = 1,
    deform_groups: int = 1,
    bias: int = 0,
    im2col_step: int = 0,
) -> Value:
    require_among(range(1), bias=bias)
    if len(padding) == 4 and padding[::2] == padding[1::2]:  # mmdeploy writes each number twice.
        padding = padding[::2]
    inputs = x, offset, None, weight, None
    return torch_forms.deform_conv(ctx, inputs, (stride, padding, dilation), groups, deform_groups)


@stands_in_for("MMCVMultiScaleDeformableAttention", domain=DOMAINS, reference=references.deformable_attention)
def deformable_attention(
    ctx: Context, value: Value, sizes: Value, starts: Value, locations: Value, weights: Value, *, im2col_step: int = 0
) -> Value:
    y = pyramid.deformable_attention(value, sizes, starts, locations, weights)
    return y.reshape(*y.shape[:2], y.shape[2] * y.shape[3])


@stands_in_for("grid_sampler", domain=DOMAINS, reference=references.grid_sampler)
def grid_sampler(
    ctx: Context, x: Value, grid: Value, *, interpolation_mode: int = 0, padding_mode: int = 0, align_corners: int = 0
) -> Value:
    """Not bicubic, which the plugin silently takes for bilinear."""
    if interpolation_mode == 2:
        raise unsupported(
            "interpolation_mode=2 is bicubic in torch, and bilinear in the plugin; use GridSample, or set it to 0",
            ErrorCode.UNSUPPORTED_NODE_ATTR,
        )
    if interpolation_mode != 1:
        return torch_forms.grid_sample(ctx, x, grid, interpolation_mode, padding_mode, align_corners)
    require_among(range(3), padding_mode=padding_mode)

    def snapped(unit: Value, length: Dim) -> Value:
        """To the centre of the nearest pixel. The plugin rounds halves away from 0, and GridSample to even."""
        at = (unit + 1) / 2 * (length - 1) if align_corners else ((unit + 1) * length - 1) / 2
        if padding_mode == 2:
            low, span = (0, shapes.maximum(length - 1, 1)) if align_corners else (-0.5, length)
            at = span - abs(p.rough_remainder(at - low, 2 * span) - span) + low
        return (2 * xp.sign(at) * xp.floor(abs(at) + 0.5) + 1) / length - 1

    grid = shaped(grid, "the grid", *[None] * (x.ndim - 1), x.ndim - 2).astype(xp.float32)
    centres = xp.stack(list(map(snapped, xp.unstack(grid, axis=-1), x.shape[:1:-1])), axis=-1)
    return torch_forms.grid_sample(ctx, x, centres, 1, min(padding_mode, 1), 0)


@stands_in_for("TRTBicubicInterpolate", domain=DOMAINS, reference=references.bicubic_interpolate)
def bicubic_interpolate(ctx: Context, x: Value, *, scale_factor: Sequence[float], align_corners: int = 1) -> Value:
    """The factors must be whole: the plugin cuts off a fraction, which torch keeps."""
    if len(scale_factor) != 2 or not all(factor >= 1 and factor % 1 == 0 for factor in scale_factor):
        raise unsupported(
            f"scale_factor={list(scale_factor)} must be two whole numbers, since the plugin cuts off a fraction and "
            "torch keeps it; use ONNX's Resize",
            ErrorCode.UNSUPPORTED_NODE_ATTR,
        )
    x, mapping = shaped(x, "the input", None, None, None, None), "align_corners" if align_corners else "half_pixel"
    scales = np.array([1, 1, *scale_factor], np.float32)
    return ctx.op.Resize(x, None, scales, mode="cubic", coordinate_transformation_mode=mapping)


@stands_in_for("TRTInstanceNormalization", domain=DOMAINS, reference=references.instance_normalization)
def instance_normalization(ctx: Context, x: Value, scale: Value, bias: Value, *, epsilon: float = 1e-5) -> Value:
    return ctx.op.InstanceNormalization(x, scale.astype(x.dtype), bias.astype(x.dtype), epsilon=epsilon)


@stands_in_for("ScaledDotProductAttentionTRT", domain=DOMAINS, reference=references.scaled_dot_product_attention)
def scaled_dot_product_attention(
    ctx: Context, query: Value, key: Value, value: Value, mask: Value | None = None
) -> tuple[Value, Value]:
    if mask is not None and mask.dtype == xp.bool:
        raise invalid("the mask is added to the scores, so it must not be boolean")
    width = shaped(query, "the queries", None, None, None).shape[2]
    scores = query.astype(xp.float32) @ key.astype(xp.float32).mT / xp.sqrt(xp.asarray(width, dtype=xp.float32))
    weights = xp.softmax(scores if mask is None else scores + mask.astype(xp.float32)).astype(query.dtype)
    return weights @ value, weights


@stands_in_for("GatherTopk", domain=DOMAINS, reference=references.gather_topk)
@checked
def gather_topk(ctx: Context, x: Value, indices: Value) -> Value:
    if not 0 < indices.ndim <= x.ndim:
        raise invalid(f"the indices {indices!r} do not fit {x!r}")
    leading, rest = x.shape[: indices.ndim - 1], x.shape[indices.ndim :]
    count, batch = shaped(indices, "the indices", *leading, None).shape[-1], shapes.volume(leading)
    rows = x.reshape(batch, x.shape[indices.ndim - 1], shapes.volume(rest))
    picked = rows[xp.arange(batch, dtype=xp.int32)[:, None], indices.reshape(batch, count)]
    return picked.reshape((*leading, count, *rest))


@stands_in_for("GridPriorsTRT", domain=DOMAINS, reference=references.grid_priors)
def grid_priors(
    ctx: Context, anchors: Value, rows: Value, columns: Value, *, stride_h: int = 1, stride_w: int = 1
) -> Value:
    """Of `rows` and `columns`, only the lengths count."""
    anchors = shaped(anchors, "the base anchors", None, 4)
    down = xp.arange(rows.shape[0], dtype=xp.float32)[:, None, None, None] * xp.asarray([0.0, stride_h] * 2)
    across = xp.arange(columns.shape[0], dtype=xp.float32)[:, None, None] * xp.asarray([stride_w, 0.0] * 2)
    priors = (down + across + anchors.astype(xp.float32)).astype(anchors.dtype)
    return priors.reshape(shapes.volume(priors.shape[:3]), 4)


@stands_in_for("ScatterND", domain=("mmdeploy", "mmcv"), reference=references.scatter_nd)
def scatter_nd(ctx: Context, x: Value, indices: Value, updates: Value) -> Value:
    return ctx.op.ScatterND(x, indices, updates)


@stands_in_for("bev_pool_v2", domain=DOMAINS, reference=references.bev_pool)
@checked
def bev_pool(
    ctx: Context,
    depth: Value,
    features: Value,
    depth_ranks: Value,
    feature_ranks: Value,
    cells: Value,
    starts: Value,
    lengths: Value,
    *,
    out_height: int = 128,
    out_width: int = 128,
) -> Value:
    """From BEVDet's fork. An interval whose points lie in several cells, which BEVDet never makes, gives NaN."""
    require_positive(out_height=out_height, out_width=out_width)
    channels, area = shaped(features, "the features", None, None, None, None).shape[3], out_height * out_width
    # A fixed number of points is padded with some that lie in no interval.
    edges = xp.zeros(shaped(cells, "the cells' ranks", None).shape, dtype=xp.int32)
    firsts = edges.at[starts].add(xp.sign(lengths), mode="drop")
    inside = xp.cumulative_sum(firsts.at[starts + lengths].add(-xp.sign(lengths), mode="drop")) > 0
    strays = inside & (firsts == 0) & (cells != xp.roll(cells, 1))
    rows = features.reshape(shapes.volume(features.shape[:3]), channels)[xp.where(inside, feature_ranks, 0)]
    weighted = rows.astype(xp.float32) * depth.ravel()[xp.where(inside, depth_ranks, 0)].astype(xp.float32)[:, None]
    weighted = spoil_if(strays[:, None], weighted, "an interval holds the points of several cells")
    y = xp.zeros((area, channels)).at[xp.where(inside, cells, area)].add(weighted, mode="drop")
    overhangs = (lengths != 0) & ((starts < 0) | (lengths < 0) | (lengths > cells.shape[0] - starts))
    is_invalid = overhangs.any() | (inside & ((cells < 0) | (cells >= area))).any()
    y = spoil_if(is_invalid, y, "a cell or an interval is out of range")
    return y.astype(features.dtype).reshape(1, out_height, out_width, channels)
