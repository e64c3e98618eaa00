"""Slices and gathers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from onnx2trt_py.arrays.primitives.barriers import scatter_barrier
from onnx2trt_py.arrays.primitives.movement import can_fold, pad_to, reshape, strided
from onnx2trt_py.arrays.primitives.promotion import where
from onnx2trt_py.arrays.primitives.routing import routed
from onnx2trt_py.backend.features import Feature
from onnx2trt_py.emit import hazards
from onnx2trt_py.errors import invalid
from onnx2trt_py.symbolic import dtypes
from onnx2trt_py.symbolic.axes import normalize_axis, spread
from onnx2trt_py.symbolic.bounds import is_never_negative
from onnx2trt_py.symbolic.dtypes import INT32_MAX
from onnx2trt_py.symbolic.shapes import (
    Dim,
    Shape,
    Size,
    as_symbol,
    ceil_divide,
    check_rank,
    clamp,
    is_static,
    less,
    maximum,
    minimum,
    shapes_conflict,
)

if TYPE_CHECKING:
    from onnx2trt_py.arrays.value import Value


def slice_axes(x: Value, starts: Sequence[Dim], ends: Sequence[Dim], steps: Sequence[Dim]) -> Value:
    """One bound for each axis. Negative ones count from the end, and all are clamped, as in ONNX's Slice."""
    return strided(x, *x.emitter.symbols[plan_slice, x.shape, tuple(starts), tuple(ends), tuple(steps)])


def plan_slice(
    shape: Shape, starts: Shape, ends: Shape, steps: Shape, as_numpy: bool = False
) -> tuple[Shape, Shape, Shape]:
    """Going backwards from before the first element, ONNX takes that one, and numpy none."""
    if 0 in steps:
        raise invalid("a slice has step 0")
    steps = tuple(clamp(step, -INT32_MAX, INT32_MAX) for step in steps)
    firsts, counts = [], []
    for dim, start, end, step in zip(shape, starts, ends, steps, strict=True):
        backwards = less(step, 0)
        first = _position(start, dim, -backwards if as_numpy else 0, dim - backwards)
        last = _position(end, dim, -backwards, dim - backwards)
        count = _count(first, last, step)
        firsts.append(0 if count == 0 else maximum(first, 0))
        counts.append(count)
    return tuple(firsts), tuple(counts), steps


def _position(bound: Dim, dim: Dim, low: Dim, high: Dim) -> Dim:
    if not isinstance(bound, Size):
        if abs(bound) >= INT32_MAX:  # How exporters say "to the end".
            return high if bound > 0 else minimum(low, high)
        return minimum(bound, high) if bound >= 0 else minimum(maximum(bound + dim, low), high)
    symbol = as_symbol(bound)
    if symbol and symbol.kind == "ELEMENT":  # It may be as large, and must not overflow.
        bound = clamp(bound, -INT32_MAX, INT32_MAX)
    return clamp(bound + dim * less(bound, 0), low, high)


def _count(first: Dim, last: Dim, step: Dim) -> Dim:
    if not isinstance(step, Size) and step < 0:
        first, last, step = last, first, -step
    return maximum(ceil_divide(last - first, step), 0)


def subscript(x: Value, index: Any) -> Value:
    """numpy's basic indexing: integers, slices, `None` and `...`. Bounds may be run-time sizes."""
    items = list(index) if isinstance(index, tuple) else [index]
    missing = x.rank - sum(item is not None and item is not ... for item in items)
    if missing < 0:
        raise invalid(f"too many indices for {x!r}")
    at = next((position for position, item in enumerate(items) if item is ...), len(items))
    items[at : at + 1] = [slice(None)] * missing
    axes = [item for item in items if item is not None]
    if axes:
        bounds = zip(*map(_bounds, axes, x.shape), strict=True)
        x = strided(x, *x.emitter.symbols[(plan_slice, x.shape, *bounds, True)])
    dims = iter(dim for dim, item in zip(x.shape, axes, strict=True) if isinstance(item, slice))
    return reshape(x, [1 if item is None else next(dims) for item in items if item is None or isinstance(item, slice)])


def _bounds(item: Any, dim: Dim) -> tuple[Dim, Dim, Dim]:
    if not isinstance(item, slice):
        if isinstance(dim, int) and not isinstance(item, Size) and not -dim <= item < dim:
            raise invalid(f"index {item} is out of range for a dimension of {dim}")
        position = item if isinstance(item, Size) else int(item)
        return position, position + 1 + dim * less(position, 0) if position != -1 else INT32_MAX, 1
    step = 1 if item.step is None else item.step
    first, last = (0, INT32_MAX) if step > 0 else (INT32_MAX, -INT32_MAX)
    return first if item.start is None else item.start, last if item.stop is None else item.stop, step


def check_range(indices: Value, dim: Dim) -> None:
    if not dtypes.is_integer(indices.dtype):
        raise invalid(f"indices must be integers, and are {indices!r}")
    if indices.constant is not None and indices.constant.size and not isinstance(dim, Size):
        for index in (indices.constant.min(), indices.constant.max()):
            if not -dim <= int(index) < dim:
                raise invalid(f"index {index} is out of range for a dimension of {dim}")


@routed
def gather(x: Value, indices: Value, axis: int = 0) -> Value:
    """Negative indices count from the end."""
    emitter, axis = x.emitter, normalize_axis(axis, x.rank)
    shape = x.shape[:axis] + indices.shape + x.shape[axis + 1 :]
    check_range(indices, x.shape[axis])
    if x.known is not None and indices.constant is not None and can_fold(shape, x):
        return emitter.folded(x.known[(slice(None),) * axis + (indices.constant,)], x.dtype)
    check_rank(len(shape))
    if dtypes.is_float(x.dtype) and hazards.inlines_two_interpolations(emitter.layers, x.emitted):
        x = scatter_barrier(x)
    indices = _for_axes(x, indices, [axis])
    if emitter.allows_ragged and isinstance(x.shape[axis], Size):
        # TensorRT refuses an empty axis even if the loop makes no trip.
        x = pad_to(x, spread([axis], [maximum(x.shape[axis], 1)], x.shape))
    layer = emitter.network.add_gather(x, emitter.indices(indices), axis)
    if indices.rank == 0 and (indices.known is not None or indices.is_weight):  # TensorRT makes a slice of it.
        place = indices.number
        emitter.layers.picks[layer.get_output(0)] = {} if place is None or place < 0 else {axis: int(place)}
    return emitter.result(layer, x.dtype, shape)


def _for_axes(x: Value, indices: Value, axes: Sequence[int]) -> Value:
    """Indices that a gather layer defines on these axes. With several axes they are tuples."""
    emitter, lengths = x.emitter, [x.shape[axis] for axis in axes]
    if is_static(lengths) or Feature.NEGATIVE_INDICES.is_in(emitter.trt) or indices.size == 0:
        return indices
    lowest = emitter.checks.spans.of(indices).low
    if lowest is not None and is_never_negative(lowest):
        return indices
    indices = indices.astype(dtypes.INT32)
    length = lengths[0] if len(lengths) == 1 else emitter.value(lengths).astype(dtypes.INT32)
    return where(indices < 0, indices + length, indices)


def from_front(indices: Value, dim: Dim) -> Value:
    """As INT32, with the negative ones counted from the end."""
    check_range(indices, dim)
    indices = indices.astype(dtypes.INT32)
    return where(indices < 0, indices + dim, indices)


def gather_elements(x: Value, indices: Value, axis: int) -> Value:
    emitter, axis = x.emitter, normalize_axis(axis, x.rank)
    check_range(indices, x.shape[axis])
    if indices.rank != x.rank:
        raise invalid(f"the indices {indices!r} must have the rank of {x!r}")
    if x.rank == 1:
        return gather(x, indices)
    indices = _for_axes(x, indices, [axis])
    layer = emitter.network.add_gather_v2(x, emitter.indices(indices), emitter.trt.GatherMode.ELEMENT)
    layer.axis = axis
    return emitter.result(layer, x.dtype, indices.shape)


def index_depth(x: Value, indices: Value, batch_dims: int = 0) -> int:
    """How many axes the index tuples of an ND gather or scatter address."""
    if not 0 <= batch_dims < indices.rank or batch_dims + int(indices.shape[-1]) > x.rank:
        raise invalid(f"{indices!r} holds no index tuples for {x!r} with {batch_dims} batch axes")
    depth = int(indices.shape[-1])
    if indices.constant is not None:
        for position, dim in enumerate(x.shape[batch_dims : batch_dims + depth]):
            check_range(x.emitter.constant(indices.constant[..., position]), dim)
    return depth


def gather_nd(x: Value, indices: Value, batch_dims: int = 0) -> Value:
    emitter = x.emitter
    end = batch_dims + index_depth(x, indices, batch_dims)
    shape, indices = indices.shape[:-1] + x.shape[end:], _for_axes(x, indices, range(batch_dims, end))
    layer = emitter.network.add_gather_v2(x, emitter.indices(indices), emitter.trt.GatherMode.ND)
    layer.num_elementwise_dims = batch_dims
    return emitter.result(layer, x.dtype, shape)


def check_updates(x: Value, updates: Value, shape: Shape) -> None:
    if updates.dtype != x.dtype or shapes_conflict(updates.shape, shape):
        raise invalid(f"the updates must be {x.dtype}{list(shape)}, and are {updates!r}")


def scatter_elements(x: Value, indices: Value, updates: Value, axis: int) -> Value:
    """Of several updates to one place, any may win."""
    emitter, axis = x.emitter, normalize_axis(axis, x.rank)
    check_range(indices, x.shape[axis])
    check_updates(x, updates, indices.shape)
    if updates.size == 0:
        return x
    layer = emitter.network.add_scatter(x, emitter.indices(indices), updates, emitter.trt.ScatterMode.ELEMENT)
    layer.axis = axis
    return emitter.result(layer, x.dtype, x.shape)


def scatter_nd(x: Value, indices: Value, updates: Value) -> Value:
    """Of several updates to one place, any may win."""
    emitter = x.emitter
    check_updates(x, updates, indices.shape[:-1] + x.shape[index_depth(x, indices) :])
    if updates.size == 0:
        return x
    layer = emitter.network.add_scatter(x, emitter.indices(indices), updates, emitter.trt.ScatterMode.ND)
    return emitter.result(layer, x.dtype, x.shape)
