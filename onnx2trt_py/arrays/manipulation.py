"""Functions that rearrange arrays."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from onnx2trt_py.arrays import primitives as p
from onnx2trt_py.arrays.creation import asarray
from onnx2trt_py.arrays.primitives import checks
from onnx2trt_py.arrays.primitives.search import count_below
from onnx2trt_py.arrays.tracing import Axes, as_axes, as_dim, as_dims, as_value, public
from onnx2trt_py.errors import invalid, unsupported
from onnx2trt_py.symbolic import shapes
from onnx2trt_py.symbolic.axes import normalize_axes, normalize_axis, spread
from onnx2trt_py.symbolic.broadcasting import broadcast_shapes as broadcast_all
from onnx2trt_py.symbolic.dtypes import INT32
from onnx2trt_py.symbolic.shapes import Dim, Shape

if TYPE_CHECKING:
    from onnx2trt_py.arrays.value import Value

_PAD_MODES = {"constant": "FILL", "reflect": "REFLECT", "edge": "CLAMP", "wrap": "WRAP"}


def flat_unless(x: Any, axis: int | None) -> tuple[Value, int]:
    """No axis means the flattened array."""
    x = as_value(x)
    return (x.reshape((x.size,)), 0) if axis is None else (x, normalize_axis(axis, x.rank))


@public
def reshape(x: Any, /, shape: Any, *, copy: bool | None = None) -> Value:
    return as_value(x).reshape(shape)


@public
def permute_dims(x: Any, /, axes: Sequence[int]) -> Value:
    return p.transpose(as_value(x), axes)


@public
def moveaxis(x: Any, source: int | Sequence[int], destination: int | Sequence[int], /) -> Value:
    x = as_value(x)
    sources, destinations = (normalize_axes(as_dims(axes), x.rank) for axes in (source, destination))
    order = [axis for axis in range(x.rank) if axis not in sources]
    for place, axis in sorted(zip(destinations, sources, strict=True)):
        order.insert(place, axis)
    return p.transpose(x, order)


@public
def swapaxes(a: Any, axis1: int, axis2: int) -> Value:
    x = as_value(a)
    order, first, second = list(range(x.rank)), normalize_axis(axis1, x.rank), normalize_axis(axis2, x.rank)
    order[first], order[second] = second, first
    return p.transpose(x, order)


@public
def expand_dims(x: Any, /, axis: Dim | Iterable[Dim] | Value) -> Value:
    return p.unsqueeze(as_value(x), as_dims(axis))


@public
def squeeze(x: Any, /, axis: Dim | Iterable[Dim] | Value) -> Value:
    value, axes = as_value(x), as_dims(axis)
    if value.emitter.checks.is_trusting or not value.rank:
        return p.squeeze(value, axes)
    flags = spread(axes, [1] * len(axes), [0] * value.rank)
    fails = sum(flag * checks.differ(dim, 1) for flag, dim in zip(flags, value.shape, strict=True))
    if value.emitter.open_branches and fails != 0 and shapes.is_static(flags):
        # TensorRT checks the shapes of a branch that is not taken, where the axis may have any length.
        value = p.pad_to(value, [1 if flag else dim for flag, dim in zip(flags, value.shape, strict=True)])
    return checks.require(p.squeeze(value, axes), fails, "an axis to squeeze is not of length 1")


def broadcast_shapes(*shapes: Iterable[Dim]) -> Shape:
    return broadcast_all((), *map(tuple, shapes))


@public
def broadcast_to(x: Any, /, shape: Any) -> Value:
    value, dims = as_value(x), as_dims(shape)
    if not value.emitter.checks.is_trusting:
        value = checks.require_broadcast(value, dims)
    return p.expand(value, dims)


@public
def broadcast_arrays(*arrays: Any) -> tuple[Value, ...]:
    values = list(map(as_value, arrays))
    shape = broadcast_shapes(*(value.shape for value in values))
    return tuple(broadcast_to(value, shape) for value in values)


@public
def concat(arrays: Sequence[Any], /, *, axis: int | None = 0) -> Value:
    values = p.of_one_type(*map(as_value, arrays))
    return p.concat([flat_unless(value, axis)[0] for value in values], axis or 0)


@public
def stack(arrays: Sequence[Any], /, *, axis: int = 0) -> Value:
    return p.stack(p.of_one_type(*map(asarray, arrays)), axis)


@public
def unstack(x: Any, /, *, axis: int = 0) -> tuple[Value, ...]:
    """The axis must have a fixed size."""
    x, axis = flat_unless(x, axis)
    return tuple(x[(slice(None),) * axis + (position,)] for position in range(x.shape[axis]))


@public
def split(ary: Any, indices_or_sections: Any, axis: int = 0) -> list[Value]:
    x, axis = flat_unless(ary, axis)
    length = x.shape[axis]
    if np.iterable(indices_or_sections):
        bounds = [0, *as_dims(indices_or_sections), length]
    elif isinstance(length, int) and length % indices_or_sections:
        raise invalid(f"axis {axis} of {x!r} does not divide into {indices_or_sections} equal parts")
    else:
        x = checks.require(x, length % indices_or_sections, "the axis does not divide into equal parts")
        bounds = [length // indices_or_sections * part for part in range(indices_or_sections + 1)]
    return [x[(slice(None),) * axis + (slice(*pair),)] for pair in itertools.pairwise(bounds)]


@public
def flip(x: Any, /, *, axis: Axes = None) -> Value:
    value = as_value(x)
    for one in normalize_axes(as_axes(axis, value.rank), value.rank):
        value = p.flip(value, one)
    return value


@public
def roll(x: Any, /, shift: Any, *, axis: Axes = None) -> Value:
    value = as_value(x)
    if axis is None:
        return roll(value.reshape((value.size,)), shift, axis=0).reshape(value.shape)
    shifts, axes = as_dims(shift), shapes.fixed(as_dims(axis))
    for amount, one in zip(shifts * len(axes) if len(shifts) == 1 else shifts, axes, strict=True):
        length = value.shape[normalize_axis(one, value.rank)]
        value = p.gather(value, (p.arange(value.emitter, length) - amount) % shapes.maximum(length, 1), one)
    return value


@public
def tile(x: Any, repetitions: Any, /) -> Value:
    counts = as_dims(repetitions)
    value = p.with_rank(as_value(x), len(counts))
    counts = (1,) * (value.rank - len(counts)) + counts
    sizes = [dim * count for dim, count in zip(value.shape, counts, strict=True)]
    if all(1 in pair for pair in zip(value.shape, counts, strict=True)):
        return p.expand(value, sizes)
    return p.strided(value, [0] * value.rank, sizes, [1] * value.rank, "WRAP")


@public
def repeat(x: Any, repeats: Any, /, *, axis: int | None = None) -> Value:
    value, axis = flat_unless(x, axis)
    length, counts = value.shape[axis], as_value(repeats)
    if counts.size == 1:
        count = as_dim(counts)
        copies = p.expand(p.unsqueeze(value, [axis + 1]), (*value.shape[: axis + 1], count, *value.shape[axis + 1 :]))
        return copies.reshape(spread([axis], [length * count], value.shape))
    if counts.constant is not None:
        return p.gather(value, as_value(np.repeat(np.arange(counts.constant.size), counts.constant)), axis)
    counts = counts.astype(INT32)
    positions = p.arange(value.emitter, shapes.maximum(p.reduce("SUM", counts).dim(), 0))
    return p.gather(value, count_below(p.cumsum(counts, 0), positions, inclusive=True), axis)


@public
def pad(array: Any, pad_width: Any, mode: str = "constant", *, constant_values: Any = 0) -> Value:
    """A negative width crops."""
    x = as_value(array)
    if mode not in _PAD_MODES:
        raise invalid(f"mode must be one of {', '.join(_PAD_MODES)}, and is {mode!r}")
    if isinstance(constant_values, tuple | list):
        raise unsupported("pad takes one number as constant_values")
    if not x.rank:
        return x
    before, after = map(as_dims, np.broadcast_to(np.array(pad_width, dtype=object), (x.rank, 2)).T)
    return p.pad(x, before, after, _PAD_MODES[mode], constant_values)
