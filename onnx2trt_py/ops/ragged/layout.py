"""Operators that make, move or pick elements. None of them stores its result, or needs a bound."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any, TypeAlias

from onnx2trt_py import arrays as xp
from onnx2trt_py.arrays import primitives as p
from onnx2trt_py.arrays.primitives import checks
from onnx2trt_py.arrays.primitives.indexing import plan_slice
from onnx2trt_py.arrays.ragged import guards, movement
from onnx2trt_py.arrays.ragged.array import AnyArray, Index, Ragged, as_ragged, broadcast_to, stored
from onnx2trt_py.arrays.ragged.lengths import length_of, varies
from onnx2trt_py.arrays.value import Value
from onnx2trt_py.errors import invalid
from onnx2trt_py.importer.formulas import is_data
from onnx2trt_py.importer.ragged import Plain, as_single, rule, sizes_in
from onnx2trt_py.ops.control import moving_slices
from onnx2trt_py.symbolic import dtypes, shapes
from onnx2trt_py.symbolic.axes import normalize_axes, normalize_axis, spread
from onnx2trt_py.symbolic.broadcasting import broadcast_shapes
from onnx2trt_py.symbolic.shapes import Dim

Sizes: TypeAlias = AnyArray | Sequence[int]  # An input, or the attribute that it was in earlier opsets.


def _lengths(sizes: Sequence[Dim]) -> list[Dim]:
    return [shapes.maximum(size, 0) for size in sizes]


@rule("Identity", "Shape", "Size", only_in_loops=True)
def from_shape(plain: Plain, x: Ragged, **_: Any) -> AnyArray:
    result: AnyArray = plain(x)
    return result


@rule("ConstantOfShape", sizes=[0])
def constant_of_shape(plain: Plain, sizes: AnyArray, **_: Any) -> Ragged:
    fill = plain(plain.ctx.value([]))
    return Ragged(fill.dtype, _lengths(sizes_in(sizes)), lambda _: fill)


@rule("Range", sizes=[0, 1, 2])
def range_(plain: Plain, start: AnyArray, limit: AnyArray, delta: AnyArray, **_: Any) -> Ragged:
    first, last, step = map(as_single, (start, limit, delta))
    dtype = first.dtype
    if dtypes.is_integer(dtype):
        (low,), (high,), (stride,) = map(sizes_in, (first, last, step))
        count = shapes.maximum(shapes.ceil_divide(high - low, stride), 0)
    else:
        first, last, step = (one.astype(xp.float32) for one in (first, last, step))
        count = length_of(xp.maximum(xp.ceil((last - first) / step).astype(xp.int64), 0))
    return Ragged(dtype, [count], lambda index: (index[0].astype(first.dtype) * step + first).astype(dtype))


@rule("Slice", sizes=[1, 2, 4])
def slice_(
    plain: Plain, x: AnyArray, starts: Sizes, ends: Sizes, axes: Sizes | None = None, steps: Sizes | None = None
) -> AnyArray:
    given = sizes_in(starts)
    along = normalize_axes(range(len(given)) if axes is None else sizes_in(axes), x.rank)
    firsts = spread(along, given, [0] * x.rank)
    lasts = spread(along, sizes_in(ends), [dtypes.INT32_MAX] * x.rank)
    strides = [1] * x.rank if steps is None else spread(along, sizes_in(steps), [1] * x.rank)
    if plain.ctx.loop_depth and isinstance(x, Value) and moving_slices.moves_with_trips_alone(x, [*firsts, *lasts]):
        x, firsts, lasts = moving_slices.take_moving(x, firsts, lasts, strides)
    begins, counts, moves = plan_slice(x.shape, tuple(firsts), tuple(lasts), tuple(strides))
    for count, most in zip(counts, map(_widest, firsts, lasts, strides), strict=True):
        if most is not None and varies(count) and (symbol := shapes.as_symbol(count)) and symbol.bound is None:
            symbol.bound = most
    return movement.strided(x, begins, counts, moves)


def _widest(first: Dim, last: Dim, step: Dim) -> Dim | None:
    """What clamping the ends hides: `x[a : a + 3]` and `x[-3:]` have at most 3 elements."""
    if isinstance(step, int) and step > 0:
        if isinstance(first, int) and first < 0:
            return -first
        if not varies(last - first) and shapes.is_nonnegative(last - first):
            return last - first
    return None


@rule("Split", sizes=[1])
def split(
    plain: Plain, x: AnyArray, split: Sizes | None = None, *, axis: int = 0, num_outputs: int | None = None
) -> list[Ragged]:
    axis, count = normalize_axis(axis, x.rank), num_outputs or len(plain.node.outputs)
    length, part = x.shape[axis], shapes.ceil_divide(x.shape[axis], count)
    wanted = [part] * (count - 1) + [length - part * (count - 1)] if split is None else sizes_in(split)
    lengths = [shapes.clamp(one, 0, length) if varies(one) else one for one in wanted]
    misfit = checks.unequal((sum(wanted), length), *zip(wanted, lengths, strict=True))
    x = guards.require(as_ragged(x), misfit, checks.NOT_ADDING_UP)
    return [
        movement.strided(x, spread([axis], [start], [0] * x.rank), spread([axis], [one], x.shape), [1] * x.rank)
        for start, one in zip(itertools.accumulate(lengths, initial=0), lengths, strict=False)
    ]


@rule("Concat")
def concat(plain: Plain, *parts: AnyArray, axis: int) -> Ragged:
    return guards.joined(parts, normalize_axis(axis, parts[0].rank))


@rule("Transpose")
def transpose(plain: Plain, x: Ragged, *, perm: Sequence[int] | None = None) -> Ragged:
    order = normalize_axes(range(x.rank)[::-1] if perm is None else perm, x.rank)
    if len(order) != x.rank:
        raise invalid(f"{order} is no permutation of the axes of {x!r}")
    return movement.transpose(x, order)


@rule("Reshape", sizes=[1])
def reshape(plain: Plain, x: AnyArray, sizes: AnyArray, *, allowzero: int = 0) -> Ragged:
    dims = sizes_in(sizes)
    for axis, dim in enumerate(dims[: 0 if allowzero else x.rank]):
        if dim == 0 or not shapes.is_nonnegative(dim):
            dims[axis] = dim + shapes.equal(dim, 0) * x.shape[axis]
    if -1 in dims:  # Then the others are not negative.
        dims = [dim if dim == -1 else shapes.maximum(dim, 0) for dim in dims]
        return guards.reshaped(x, [_rest(x.shape, dims) if dim == -1 else dim for dim in dims])
    rest = _rest(x.shape, [dim if shapes.is_nonnegative(dim) else shapes.maximum(dim, 1) for dim in dims])
    return guards.reshaped(x, [dim if shapes.is_nonnegative(dim) else _or_rest(dim, rest, x) for dim in dims])


def _or_rest(dim: Dim, rest: Dim, x: AnyArray) -> Dim:
    """For a size that may turn out to be -1."""
    return shapes.clamp(shapes.choose(shapes.less(dim, 0), rest, dim), 0, x.size)


def _rest(old: Sequence[Dim], new: Sequence[Dim]) -> Dim:
    """What -1 stands for."""
    left, divisors = list(old), []
    for dim in new:
        if dim in left:
            left.remove(dim)
        elif dim != -1:
            divisors.append(dim)
    return shapes.volume(left) // shapes.maximum(shapes.volume(divisors), 1)


@rule("Flatten")
def flatten(plain: Plain, x: Ragged, *, axis: int = 1) -> Ragged:
    axis = axis if axis == x.rank else normalize_axis(axis, x.rank)
    return movement.reshape(x, [shapes.volume(x.shape[:axis]), shapes.volume(x.shape[axis:])])


@rule("Squeeze")
def squeeze(plain: Plain, x: Ragged, axes: Sizes | None = None) -> Ragged:
    if axes is None:
        raise x.refusal("Squeeze without axes")
    gone = normalize_axes(sizes_in(axes), x.rank)
    if any(isinstance(x.shape[axis], int) and x.shape[axis] != 1 for axis in gone):
        raise invalid(f"cannot squeeze axes {gone} of {x!r}")
    ones = Ragged(x.dtype, spread(gone, [1] * len(gone), x.shape), x.at)
    squeezed = movement.reshape(ones, [dim for axis, dim in enumerate(x.shape) if axis not in gone])
    return guards.require(squeezed, checks.unequal([1, *(x.shape[axis] for axis in gone)]))


@rule("Unsqueeze")
def unsqueeze(plain: Plain, x: Ragged, axes: Sizes) -> Ragged:
    given, dims = sizes_in(axes), iter(x.shape)
    added = normalize_axes(given, x.rank + len(given))
    return movement.reshape(x, [1 if axis in added else next(dims) for axis in range(x.rank + len(added))])


@rule("Expand", sizes=[1])
def expand(plain: Plain, x: AnyArray, sizes: AnyArray) -> Ragged:
    wanted = tuple(_lengths(sizes_in(sizes)))
    shape = broadcast_shapes(x.shape, wanted)
    return guards.require(broadcast_to(x, shape), checks.clash(x.shape, wanted), checks.NO_BROADCAST)


@rule("Tile", sizes=[1])
def tile(plain: Plain, x: AnyArray, repeats: AnyArray) -> Ragged:
    after = [dim * (times - 1) for dim, times in zip(x.shape, _lengths(sizes_in(repeats)), strict=True)]
    return movement.pad(x, [0] * x.rank, after, "wrap", plain.ctx.literal(0, x.dtype))


@rule("Pad", sizes=[1])
def pad(
    plain: Plain, x: AnyArray, pads: Sizes, value: Any = None, axes: Value | None = None, *, mode: str = "constant"
) -> Ragged:
    along, amounts = range(x.rank) if axes is None else sizes_in(axes), sizes_in(pads)
    before, after = (spread(along, half, [0] * x.rank) for half in (amounts[: len(along)], amounts[len(along) :]))
    fill = value if isinstance(value, Ragged) else plain.ctx.value(0 if value is None else value)
    return movement.pad(
        x, before, after, mode, as_single(plain.ctx.value(0) if fill.size == 0 else fill).astype(x.dtype)
    )


@rule("Gather")
def gather(plain: Plain, x: AnyArray, indices: AnyArray, *, axis: int = 0) -> Ragged:
    axis = normalize_axis(axis, x.rank)
    return guards.spoil_taken(movement.take(x, indices, axis), indices, x.shape[axis], axis)


@rule("GatherElements")
def gather_elements(plain: Plain, x: AnyArray, indices: AnyArray, *, axis: int = 0) -> Ragged:
    axis = normalize_axis(axis, x.rank)

    def read(index: Index) -> Value:
        chosen = movement.from_front(as_ragged(indices).at(index), x.shape[axis])
        return as_ragged(x).at(movement.replaced(index, axis, chosen))

    taken = guards.spoil_taken(Ragged(x.dtype, indices.shape, read), indices, x.shape[axis])
    return guards.require(taken, checks.overhang(indices.shape, x.shape, axis))


@rule("GatherND")
def gather_nd(plain: Plain, x: AnyArray, indices: AnyArray, *, batch_dims: int = 0) -> Ragged:
    outer, axes = indices.rank - 1, range(batch_dims, batch_dims + int(indices.shape[-1]))

    columns = dict(zip(axes, movement.columns(indices), strict=True))

    def read(index: Index) -> Value:
        chosen = [movement.from_front(one.at(index[:outer]), x.shape[axis]) for axis, one in columns.items()]
        return as_ragged(x).at([*index[:batch_dims], *chosen, *index[outer:]])

    shape = (*indices.shape[:-1], *x.shape[axes.stop :])
    taken = movement.take(x, columns[0], 0) if axes == range(1) else Ragged(x.dtype, shape, read)
    for axis, column in columns.items():
        taken = guards.spoil_taken(taken, column, x.shape[axis])
    return guards.require(taken, checks.unequal(*zip(x.shape[:batch_dims], indices.shape, strict=False)))


@rule("OneHot")
def one_hot(plain: Plain, indices: AnyArray, depth: AnyArray, values: AnyArray, *, axis: int = -1) -> Ragged:
    if not isinstance(indices, Ragged) or is_data(depth) or isinstance(depth, Ragged) or isinstance(values, Ragged):
        raise as_ragged(indices).refusal("OneHot with such a depth")
    y, axis = plain(indices.padded(), depth, values), normalize_axis(axis, indices.rank + 1)
    return stored(y, (*indices.shape[:axis], y.shape[axis], *indices.shape[axis:]))


@rule("Trilu")
def trilu(plain: Plain, x: AnyArray, k: AnyArray | None = None, *, upper: int = 1) -> Ragged:
    diagonal = 0 if k is None else as_single(k)

    def read(index: Index) -> Value:
        above = (index[-1] - index[-2]).astype(xp.int64)
        is_kept = above >= diagonal if upper else above <= diagonal
        return p.where(is_kept, as_ragged(x).at(index), plain.ctx.literal(0, x.dtype))

    return Ragged(x.dtype, x.shape, read)


@rule("Resize", "Upsample", sizes=[1, 2, 3])
def resize(plain: Plain, x: AnyArray, *settings: Value | None, **_: Any) -> AnyArray:
    targets = settings[1:] if plain.node.opset >= 11 else settings  # A region from data changes no size.
    source = as_ragged(x) if any(map(is_data, targets)) else x
    if len(settings) == 3 and settings[2] is not None:
        settings = (*settings[:2], plain.ctx.value(_lengths(sizes_in(settings[2]))))
    result: AnyArray = plain(source, *settings)
    return result
