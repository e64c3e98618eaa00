"""Moving the elements of a ragged array, which only changes the positions at which it is read."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence

from onnx2trt_py.arrays import primitives as p
from onnx2trt_py.arrays.ragged.array import AnyArray, Index, Ragged, as_ragged, flat_position, origin
from onnx2trt_py.arrays.ragged.lengths import as_number, bound, capacity, larger, length_of, varies
from onnx2trt_py.arrays.tracing import current
from onnx2trt_py.arrays.value import Value
from onnx2trt_py.errors import invalid
from onnx2trt_py.symbolic import shapes
from onnx2trt_py.symbolic.axes import spread
from onnx2trt_py.symbolic.dtypes import INT32, INT64
from onnx2trt_py.symbolic.shapes import Dim, Shape, conflict


def replaced(index: Index, axis: int, positions: Value) -> Index:
    return [*index[:axis], positions, *index[axis + 1 :]]


def strided(x: AnyArray, starts: Sequence[Dim], shape: Sequence[Dim], steps: Sequence[Dim]) -> Ragged:
    """Element i is `x[starts + i * steps]`."""

    def read(index: Index) -> Value:
        moves = zip(index, starts, steps, strict=True)
        return as_ragged(x).at([along * as_number(step) + as_number(start) for along, start, step in moves])

    def at_once() -> Value:
        whole, extents = as_ragged(x).padded(), [*map(capacity, shape)]
        moving = [axis for axis in range(x.rank) if varies(starts[axis]) or varies(steps[axis])]
        for axis in moving:
            positions = p.arange(current(), extents[axis]) * as_number(steps[axis]) + as_number(starts[axis])
            whole = _gathered(whole, positions, axis)
        firsts, strides = (spread(moving, [own] * len(moving), given) for own, given in ((0, starts), (1, steps)))
        may_leave = any(varies(new) and old != new for old, new in zip(x.shape, shape, strict=True))
        return p.strided(whole, firsts, extents, strides, "FILL" if may_leave else "STRICT_BOUNDS")

    return Ragged(x.dtype, shape, read, at_once)


def _gathered(whole: Value, positions: Value, axis: int) -> Value:
    """A position outside gives any number."""
    length = shapes.maximum(whole.shape[axis], 1)  # TensorRT refuses to index an empty axis.
    whole = p.pad_to(whole, spread([axis], [length], whole.shape))
    return p.gather(whole, p.clip(positions, 0, as_number(length - 1)), axis)


def flip(x: AnyArray, axis: int) -> Ragged:
    starts, steps = spread([axis], [x.shape[axis] - 1], [0] * x.rank), spread([axis], [-1], [1] * x.rank)
    return strided(x, starts, x.shape, steps)


def transpose(x: AnyArray, order: Sequence[int]) -> Ragged:
    return Ragged(
        x.dtype,
        [x.shape[axis] for axis in order],
        lambda index: as_ragged(x).at([index[order.index(axis)] for axis in range(x.rank)]),
        lambda: p.transpose(as_ragged(x).padded(), order),
    )


def reshape(x: AnyArray, shape: Sequence[Dim]) -> Ragged:
    """Axes that stay as they are at either end keep their positions. Those between are counted through."""
    old, new = ([axis for axis, length in enumerate(dims) if length != 1] for dims in (x.shape, shape))
    kept = {}
    for end in (0, -1):
        while old and new and x.shape[old[end]] == shape[new[end]]:
            kept[old.pop(end)] = new.pop(end)

    def read(index: Index) -> Value:
        own = [index[kept[axis]] if axis in kept else origin() for axis in range(x.rank)]
        rest = flat_position([index[axis] for axis in new], tuple(shape[axis] for axis in new))
        for axis in old[:0:-1]:
            length = as_number(shapes.maximum(x.shape[axis], 1))
            quotient = p.divide(rest, length)
            own[axis], rest = rest - quotient * length, quotient
        return as_ragged(x).at(replaced(own, old[0], rest) if old else own)

    def at_once() -> Value:
        whole, extents = as_ragged(x).padded(), [*map(capacity, shape)]
        if old and whole.size != shapes.volume(extents):
            before, after = (
                [whole.shape[axis] for axis in sorted(kept) if (axis < old[0]) == is_before] for is_before in (1, 0)
            )
            between = shapes.volume(whole.shape[axis] for axis in old), shapes.volume(extents[axis] for axis in new)
            whole = p.pad_to(whole.reshape((*before, between[0], *after)), (*before, between[1], *after))
        return whole.reshape(extents)

    # Padding stays at the end only behind the first of the axes between.
    moves_padding = any(varies(dims[axis]) for dims, axes in ((x.shape, old), (shape, new)) for axis in axes[1:])
    return Ragged(x.dtype, shape, read, None if moves_padding or bool(old) != bool(new) else at_once)


def without(x: Ragged, axes: Sequence[int]) -> Ragged:
    """These axes have length 1."""
    return reshape(x, [dim for axis, dim in enumerate(x.shape) if axis not in axes])


def take(x: AnyArray, indices: AnyArray, axis: int) -> Ragged:
    end = axis + indices.rank

    def read(index: Index) -> Value:
        chosen = from_front(as_ragged(indices).at(index[axis:end]), x.shape[axis])
        return as_ragged(x).at([*index[:axis], chosen, *index[end:]])

    def at_once() -> Value:
        return _gathered(as_ragged(x).padded(), from_front(as_ragged(indices).padded(), x.shape[axis]), axis)

    return Ragged(x.dtype, (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]), read, at_once)


def columns(tuples: AnyArray) -> list[Ragged]:
    """One array for each position along the last axis."""

    def column(place: int) -> Ragged:
        last = tuples.rank - 1
        starts, shape = spread([last], [place], [0] * tuples.rank), (*tuples.shape[:-1], 1)
        return without(strided(tuples, starts, shape, [1] * tuples.rank), [last])

    return [*map(column, range(int(tuples.shape[-1])))]


def from_front(indices: Value, length: Dim) -> Value:
    lowest = None if current().loop_depth else current().checks.spans.of(indices).low
    indices = indices.astype(INT32)
    if lowest is not None and shapes.is_nonnegative(lowest):
        return indices
    return p.where(indices < 0, indices + as_number(length), indices)


def common_length(lengths: Sequence[Dim]) -> Dim:
    """Of lengths that are equal in a valid model, the one about which most is known."""
    if conflict(*lengths):
        raise invalid(f"the lengths {list(lengths)} must be equal")
    return min(lengths, key=lambda length: (varies(length), bound(length) is None, not isinstance(length, int)))


def concat(parts: Sequence[AnyArray], axis: int) -> Ragged:
    first = parts[0]
    if any((part.dtype, part.rank) != (first.dtype, first.rank) for part in parts):
        raise invalid(f"cannot concatenate {list(parts)}: their types or ranks differ")
    columns = zip(*(part.shape for part in parts), strict=True)
    shape = [sum(lengths) if at == axis else common_length(lengths) for at, lengths in enumerate(columns)]
    parts = [part for part in parts if part.shape[axis] != 0] or [first]
    starts = list(itertools.accumulate((part.shape[axis] for part in parts), initial=0))

    def read(index: Index) -> Value:
        elements = as_ragged(parts[0]).at(index)
        for part, start in zip(parts[1:], starts[1:], strict=False):
            within = index[axis] - as_number(start)
            elements = p.where(within < 0, elements, as_ragged(part).at(replaced(index, axis, within)))
        return elements

    def at_once() -> Value:
        extents, rooms = [*map(capacity, shape)], [capacity(part.shape[axis]) for part in parts]
        wholes = [
            as_ragged(x).padded(None, spread([axis], [room], extents)) for x, room in zip(parts, rooms, strict=True)
        ]
        if not any(map(varies, starts[:-1])):
            return p.concat(wholes, axis)
        # Each position skips the padding of the parts that end before it.
        lengths = current().value([part.shape[axis] for part in parts]).astype(INT32)
        along, spare = p.arange(current(), extents[axis]), current().value(rooms).astype(INT32) - lengths
        skipped = p.reduce("SUM", p.where(along[:, None] < p.cumsum(lengths, 0), 0, spare), [1])
        return _gathered(p.concat(wholes, axis), along + skipped, axis)

    return Ragged(first.dtype, shape, read, at_once)


def pad(x: AnyArray, before: Sequence[Dim], after: Sequence[Dim], mode: str, fill: Value) -> Ragged:
    """`mode` is ONNX's. Negative amounts crop."""
    shape = [length + first + last for length, first, last in zip(x.shape, before, after, strict=True)]
    axes = [axis for axis in range(x.rank) if before[axis] != 0 or after[axis] != 0]
    if mode != "constant":  # What is cropped must not come back as padding.
        starts = [shapes.maximum(-first, 0) for first in before]
        kept = [dim - start + shapes.minimum(last, 0) for dim, start, last in zip(x.shape, starts, after, strict=True)]
        x, before = strided(x, starts, kept, [1] * x.rank), [shapes.maximum(first, 0) for first in before]

    def read(index: Index) -> Value:
        outside = []
        for axis in axes:
            along = index[axis] - as_number(before[axis])
            index = replaced(index, axis, _folded_in(along, x.shape[axis], mode))
            outside += [along < 0, along >= as_number(x.shape[axis])] if mode == "constant" else []
        elements = as_ragged(x).at(index)
        return p.where(functools.reduce(Value.__or__, outside), fill, elements) if outside else elements

    return Ragged(x.dtype, shape, read)


def _folded_in(along: Value, length: Dim, mode: str) -> Value:
    last = as_number(length - 1)
    match mode:
        case "constant":
            return along
        case "edge":
            return p.clip(along, 0, last)
        case "wrap":
            return along % as_number(shapes.maximum(length, 1))
        case "reflect":
            return last - abs(along % as_number(shapes.maximum(2 * length - 2, 1)) - last)
    raise invalid(f"unknown mode {mode!r}")


def select(condition: Value, if_true: AnyArray, if_false: AnyArray) -> Ragged:
    """One of two arrays of one rank, by a bool scalar."""
    shape: Shape = tuple(_either(condition, a, b) for a, b in zip(if_true.shape, if_false.shape, strict=True))
    return Ragged(
        if_true.dtype, shape, lambda index: p.where(condition, *(as_ragged(x).at(index) for x in (if_true, if_false)))
    )


def _either(condition: Value, a: Dim, b: Dim) -> Dim:
    if a == b:
        return a
    chosen = p.where(condition, *(current().value(length).astype(INT64) for length in (a, b)))
    has_bound = bound(a) is not None and bound(b) is not None
    return length_of(chosen, larger(a, b) if has_bound else None)
