"""The ATen operators that exports most often hold."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from onnx2trt_py import arrays as xp
from onnx2trt_py.arrays import primitives as p
from onnx2trt_py.arrays.primitives.checks import checked, spoil_if
from onnx2trt_py.arrays.value import Composite, Value
from onnx2trt_py.errors import invalid, unsupported
from onnx2trt_py.importer.context import Context
from onnx2trt_py.ops.aten import references
from onnx2trt_py.ops.aten.arguments import aten
from onnx2trt_py.ops.vision import torch_forms
from onnx2trt_py.ops.vision.layouts import require_among, require_positive, shaped
from onnx2trt_py.symbolic.axes import normalize_axis
from onnx2trt_py.symbolic.shapes import Dim


@aten("layer_norm", references.layer_norm)
def layer_norm(
    ctx: Context,
    x: Value,
    normalized_shape: Sequence[int],
    weight: Value | None = None,
    bias: Value | None = None,
    eps: float = 1e-5,
    cudnn_enable: int = 1,
) -> Value:
    x = shaped(x, "the input", *[None] * (x.ndim - len(normalized_shape)), *normalized_shape)
    weight = xp.ones(normalized_shape, dtype=x.dtype) if weight is None else weight
    return ctx.op.LayerNormalization(x, weight, bias, axis=-len(normalized_shape), epsilon=eps, outputs=1)[0]


@aten("group_norm", references.group_norm)
def group_norm(
    ctx: Context,
    x: Value,
    num_groups: int,
    weight: Value | None = None,
    bias: Value | None = None,
    eps: float = 1e-5,
    cudnn_enabled: int = 1,
) -> Value:
    weight = xp.ones(x.shape[1], dtype=x.dtype) if weight is None else weight
    bias = xp.zeros(x.shape[1], dtype=x.dtype) if bias is None else bias
    return ctx.op.GroupNormalization(x, weight, bias, num_groups=num_groups, epsilon=eps)


@aten("grid_sampler", references.grid_sampler)
def grid_sampler(
    ctx: Context, x: Value, grid: Value, interpolation_mode: int, padding_mode: int, align_corners: int = 1
) -> Value:
    """Without `align_corners` it aligns them, as PyTorch did before it had that argument."""
    return torch_forms.grid_sample(ctx, x, grid, interpolation_mode, padding_mode, align_corners)


def _upsample(ctx: Context, x: Value, size: Value | None, aligned: int, scales: tuple[Any, Any], mode: str) -> Value:
    """The scales are one list in place of the size, or two numbers beside it."""
    if size is not None and scales != (None, None):
        raise unsupported("an output size together with scales is not supported; give one of them")
    x = shaped(x, "the input", None, None, None, None)
    settings = {"mode": mode, "coordinate_transformation_mode": "align_corners" if aligned else "half_pixel"}
    if size is not None:
        return ctx.op.Resize(x, None, None, size.astype(xp.int64), axes=[2, 3], **settings)
    y = ctx.op.Resize(x, None, np.array(scales[0], np.float32), axes=[2, 3], **settings)
    # torch aligns the corners of the whole pixels, and ONNX those of the unrounded size.
    return ctx.op.Resize(x, None, None, xp.asarray(y.shape), **settings) if aligned else y


@aten("upsample_bilinear2d", references.upsample_bilinear2d)
def upsample_bilinear2d(
    ctx: Context, x: Value, output_size: Value | None, align_corners: int, scales_h: Any = None, scales_w: Any = None
) -> Value:
    return _upsample(ctx, x, output_size, align_corners, (scales_h, scales_w), "linear")


@aten("upsample_bicubic2d", references.upsample_bicubic2d)
def upsample_bicubic2d(
    ctx: Context, x: Value, output_size: Value | None, align_corners: int, scales_h: Any = None, scales_w: Any = None
) -> Value:
    return _upsample(ctx, x, output_size, align_corners, (scales_h, scales_w), "cubic")


@aten("adaptive_avg_pool2d", references.adaptive_avg_pool2d)
def adaptive_avg_pool2d(ctx: Context, x: Value, output_size: Value) -> Value:
    def members(old: Dim, new: Dim) -> Value:
        pixels, cells = xp.arange(old, dtype=xp.int32), xp.arange(new, dtype=xp.int32)[:, None]
        return (((pixels + 1) * new > cells * old) & (pixels * new < (cells + 1) * old)).astype(xp.float32)

    rows, columns = map(members, x.shape[-2:], shaped(xp.asarray(output_size), "the output size", 2).dims())
    sums = p.weighted_sums(columns, p.weighted_sums(rows, x.astype(xp.float32)).mT).mT
    return (sums / (rows.sum(1)[:, None] * columns.sum(1))).astype(x.dtype)


class _ForGradient(Composite):
    def objection(self, op_type: str) -> Exception:
        return unsupported("only the first output of embedding_bag is computed; the others serve its gradient")


@aten("embedding_bag", references.embedding_bag)
@checked
def embedding_bag(
    ctx: Context,
    weight: Value,
    indices: Value,
    offsets: Value,
    scale_grad_by_freq: int = 0,
    mode: int = 0,
    sparse: int = 0,
    per_sample_weights: Value | None = None,
    include_last_offset: int = 0,
    padding_idx: int | None = None,
) -> tuple[Value | Composite, ...]:
    """The three outputs that serve only the gradient may be named, but not read."""
    require_among(range(3), mode=mode)
    weight, indices = shaped(weight, "the table", None, None), shaped(indices, "the indices", None)
    count = shaped(offsets, "the offsets", None).shape[0] - bool(include_last_offset)
    bags = xp.searchsorted(offsets, xp.arange(indices.shape[0]), side="right") - 1
    if padding_idx is not None and padding_idx >= 0:
        bags = xp.where(indices == padding_idx, count, bags)
    rows = weight[indices].astype(xp.float32)
    if per_sample_weights is not None:
        rows *= per_sample_weights.astype(xp.float32)[:, None]
    y = xp.full((count, weight.shape[1]), -xp.inf if mode == 2 else 0.0).at[bags]
    pooled = y.max(rows, mode="drop") if mode == 2 else y.add(rows, mode="drop")
    if mode:
        sizes = xp.zeros(count).at[bags].add(1.0, mode="drop")[:, None]
        pooled = xp.where(sizes > 0, pooled / sizes if mode == 1 else pooled, 0)
    is_first = xp.arange(offsets.shape[0]) == 0
    is_invalid = xp.where(is_first, offsets != 0, offsets < xp.roll(offsets, 1)) | (offsets > indices.shape[0])
    pooled = spoil_if(is_invalid.any(), pooled, "the offsets must rise from 0, and stay within the indices")
    return pooled.astype(weight.dtype), *[_ForGradient()] * 3


@aten("triu", references.triu)
def triu(ctx: Context, x: Value, diagonal: Value | int = 0) -> Value:
    return xp.triu(x, k=diagonal)


@aten("tril", references.tril)
def tril(ctx: Context, x: Value, diagonal: Value | int = 0) -> Value:
    return xp.tril(x, k=diagonal)


@aten("cumsum", references.cumsum)
def cumsum(ctx: Context, x: Value, dim: int) -> Value:
    """With no `dtype` argument."""
    return xp.cumulative_sum(x, axis=dim, dtype=xp.int64 if x.dtype.kind in "biu" else None)


@aten("roll", references.roll)
def roll(ctx: Context, x: Value, shifts: Value | Sequence[int], dims: Sequence[int] = ()) -> Value:
    return xp.roll(x, shifts, axis=tuple(dims) or None)


@aten("unfold", references.unfold)
def unfold(ctx: Context, x: Value, dimension: int, size: int, step: int) -> Value:
    require_positive(size=size, step=step)
    axis = normalize_axis(dimension, x.ndim)
    if isinstance(length := x.shape[axis], int) and length < size:
        raise invalid(f"a window of {size} does not fit axis {axis} of {x!r}")
    places = xp.arange((length - size) // step + 1, dtype=xp.int32)[:, None] * step + xp.arange(size, dtype=xp.int32)
    return xp.moveaxis(xp.take(x, places, axis=axis), axis + 1, -1)


def _subscript(indices: Sequence[Value | None]) -> tuple[Any, ...]:
    """Masks were uint8 before PyTorch had booleans."""
    return tuple(slice(None) if i is None else i.astype(xp.bool) if i.dtype == xp.uint8 else i for i in indices)


@aten("index", references.index)
@checked
def index(ctx: Context, x: Value, *indices: Value | None) -> Value:
    """Each index must be an input of the node, not an element of a list."""
    return x[_subscript(indices)]


@aten("index_put", references.index_put)
@checked
def index_put(ctx: Context, x: Value, *arguments: Value | None) -> Value:
    """Each index must be an input of the node, not an element of a list."""
    if len(arguments) < 3:
        raise invalid("index_put takes a tensor, indices, values and 'accumulate'")
    places, (values, accumulate) = x.at[_subscript(arguments[:-2])], map(ctx.value, arguments[-2:])
    return places.add(values) if accumulate.require_constant("index_put's 'accumulate'") else places.set(values)


def _elementwise(operator: str, function: Any, reference: Any) -> None:
    def convert(ctx: Context, *inputs: Value) -> Any:
        return function(*inputs)

    aten(operator, lambda *inputs: reference(*(x.astype(np.float64) for x in inputs)))(convert)


_elementwise("atan2", xp.atan2, np.arctan2)
_elementwise("expm1", xp.expm1, np.expm1)
_elementwise("log1p", xp.log1p, np.log1p)
