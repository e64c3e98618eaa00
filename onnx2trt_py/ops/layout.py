"""Operators that rearrange a tensor."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from onnx2trt_py.errors import invalid
from onnx2trt_py.importer import primitives as p
from onnx2trt_py.importer import shape
from onnx2trt_py.importer.context import Context
from onnx2trt_py.importer.registry import converter
from onnx2trt_py.importer.shape import Dim, fixed, normalize_axis
from onnx2trt_py.importer.value import Composite, Value


@converter("Identity")
def identity(ctx: Context, x: Value | Composite) -> Value | Composite:
    return x


@converter("Reshape")
def reshape(ctx: Context, x: Value, sizes: Value, *, allowzero: int = 0) -> Value:
    """A size that is computed from shapes and is zero at run time counts as zero, whatever `allowzero` says."""
    dims = sizes.dims()
    if not all(isinstance(dim, int) or shape.is_nonnegative(dim) for dim in dims):
        return _reshape_at_run_time(ctx, x, dims, allowzero)
    if not allowzero:
        if 0 in dims[x.rank :]:
            raise invalid(f"{dims} copies a dimension that {x!r} does not have")
        dims = [x.shape[axis] if dim == 0 else dim for axis, dim in enumerate(dims)]
    return x.reshape(dims)


def _reshape_at_run_time(ctx: Context, x: Value, dims: list[Dim], allowzero: int) -> Value:
    """For sizes that may turn out to be 0 or -1."""
    layer = ctx.network.add_shuffle(x)
    layer.set_input(1, ctx.shape_tensors.vector(dims))
    layer.zero_is_placeholder = not allowzero
    return ctx.result(layer, x.dtype)


@converter("Flatten")
def flatten(ctx: Context, x: Value, *, axis: int = 1) -> Value:
    axis = axis if axis == x.rank else normalize_axis(axis, x.rank)
    return x.reshape((shape.volume(x.shape[:axis]), shape.volume(x.shape[axis:])))


@converter("Transpose")
def transpose(ctx: Context, x: Value, *, perm: Sequence[int] | None = None) -> Value:
    return x.transpose(range(x.rank)[::-1] if perm is None else perm)


@converter("Squeeze")
def squeeze_by_attribute(ctx: Context, x: Value, *, axes: Sequence[int] | None = None) -> Value:
    return squeeze(ctx, x, ctx.value(axes) if axes else None)


@converter("Squeeze", since=13)
def squeeze(ctx: Context, x: Value, axes: Value | None = None) -> Value:
    """Without `axes`, the shape must be static."""
    if axes is None:
        return x.reshape([dim for dim in fixed(x.shape) if dim != 1])
    return p.squeeze(x, fixed(axes.dims()))


@converter("Unsqueeze")
def unsqueeze_by_attribute(ctx: Context, x: Value, *, axes: Sequence[int]) -> Value:
    return p.unsqueeze(x, axes)


@converter("Unsqueeze", since=13)
def unsqueeze(ctx: Context, x: Value, axes: Value) -> Value:
    return p.unsqueeze(x, fixed(axes.dims()))


@converter("Expand")
def expand(ctx: Context, x: Value, sizes: Value) -> Value:
    return p.expand(x, sizes.dims())


@converter("Concat")
def concat(ctx: Context, first: Value, *others: Value, axis: int) -> Value:
    return p.concat([first, *others], axis)


@converter("Split")
def split_by_attribute(ctx: Context, x: Value, *, axis: int = 0, split: Sequence[int] | None = None) -> list[Value]:
    return split_by_input(ctx, x, ctx.value(split) if split else None, axis=axis)


@converter("Split", since=13)
def split_by_input(
    ctx: Context, x: Value, split: Value | None = None, *, axis: int = 0, num_outputs: int | None = None
) -> list[Value]:
    axis = normalize_axis(axis, x.rank)
    if split is not None:
        return split_into(x, split.dims(), axis)
    count, length = num_outputs or len(ctx.node.outputs), x.shape[axis]
    if num_outputs is None and isinstance(length, int) and length % count:
        raise invalid(f"cannot split {length} into {count} equal parts")
    part = shape.ceil_divide(length, count)
    return split_into(x, [part] * (count - 1) + [length - part * (count - 1)], axis)


def split_into(x: Value, lengths: Sequence[Dim], axis: int) -> list[Value]:
    *offsets, total = itertools.accumulate(lengths, initial=0)
    if shape.is_static((total, x.shape[axis])) and total != x.shape[axis]:
        raise invalid(f"parts of {list(lengths)} do not add up to {x.shape[axis]}")
    zeros, ones = [0] * x.rank, [1] * x.rank
    return [
        p.strided(x, shape.spread([axis], [offset], zeros), shape.spread([axis], [length], x.shape), ones)
        for offset, length in zip(offsets, lengths, strict=True)
    ]
