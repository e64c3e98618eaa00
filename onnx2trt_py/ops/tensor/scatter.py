"""Operators that write at given positions."""

from __future__ import annotations

from onnx2trt_py import arrays as xp
from onnx2trt_py.arrays import primitives as p
from onnx2trt_py.arrays.primitives import checks, guards
from onnx2trt_py.arrays.primitives.checks import checked
from onnx2trt_py.arrays.primitives.scattering import combine_along, combine_at, write_elements, write_slices
from onnx2trt_py.arrays.value import Value
from onnx2trt_py.errors import invalid
from onnx2trt_py.importer.context import Context
from onnx2trt_py.importer.registry import converter
from onnx2trt_py.ops.tensor.indexing import positions_along
from onnx2trt_py.symbolic.axes import normalize_axis
from onnx2trt_py.symbolic.shapes import Dim, Shape


@converter("Scatter")
@converter("ScatterElements")
@checked
def scatter_elements(
    ctx: Context, x: Value, indices: Value, updates: Value, *, axis: int = 0, reduction: str = "none"
) -> Value:
    """With no reduction, any one of several updates to a place may win."""
    axis = normalize_axis(axis, x.rank)
    if indices.rank != x.rank:
        raise invalid(f"the indices {indices!r} must have the rank of {x!r}")
    p.check_updates(x, updates, indices.shape)
    x = checks.require(x, _misfit(updates, indices.shape) + checks.overhang(indices.shape, x.shape, axis))
    if reduction != "none":
        return combine_along(x, indices, updates, axis, reduction)
    indices, outside = guards.guard(indices, x.shape[axis])
    return write_elements(x, indices, guards.spoil_all(updates, outside), axis)


@converter("ScatterND")
@checked
def scatter_nd(ctx: Context, x: Value, indices: Value, updates: Value, *, reduction: str = "none") -> Value:
    """With no reduction, any one of several updates to a place may win."""
    depth = p.index_depth(x, indices)
    p.check_updates(x, updates, shape := indices.shape[:-1] + x.shape[depth:])
    # TensorRT's layer checks this itself, and a second check of sizes that depend on data can break its builder.
    if reduction != "none" or updates.size == 0:
        x = checks.require(x, _misfit(updates, shape))
    indices, outside = guards.guard_tuples(indices, x.shape[:depth])
    if reduction == "none":
        return write_slices(x, indices, guards.spoil_all(updates, outside))
    coordinates = [p.from_front(indices[..., k], x.shape[k]) for k in range(depth)]
    return guards.spoil_all(combine_at(x, coordinates, updates, reduction), outside)


def _misfit(updates: Value, shape: Shape) -> Dim:
    return checks.unequal(*zip(updates.shape, shape, strict=True))


@converter("TensorScatter")
def tensor_scatter(
    ctx: Context, cache: Value, update: Value, starts: Value | None = None, *, axis: int = -2, mode: str = "linear"
) -> Value:
    """The result is a new tensor, unless the cache is `state`."""
    axis = normalize_axis(axis, cache.rank)
    if axis == 0 or mode not in ("linear", "circular") or update.rank != cache.rank:
        raise invalid(f"cannot write {update!r} into {cache!r} along axis {axis} in mode {mode!r}")
    positions = positions_along(update.shape[axis], axis, cache.rank, xp.int64)
    if starts is not None:
        positions += xp.expand_dims(starts.astype(xp.int64), range(1, cache.rank))
    if mode == "circular":
        positions %= cache.shape[axis]
    positions, outside = guards.guard_lengths(positions, cache.shape[axis] - 1, guards.OUT_OF_RANGE)
    places = p.expand(positions.astype(xp.int32), update.shape)
    return p.scatter_elements(cache, places, guards.spoil_all(update, outside), axis)
