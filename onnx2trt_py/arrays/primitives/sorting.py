"""Sorting, and picking the extremes. Equal elements keep their order, and indices are INT32."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from onnx2trt_py.arrays.primitives.barriers import scatter_barrier
from onnx2trt_py.arrays.primitives.elementwise import keeps_nan, minimum, unary
from onnx2trt_py.arrays.primitives.generation import arange, full, iota
from onnx2trt_py.arrays.primitives.indexing import gather, gather_elements
from onnx2trt_py.arrays.primitives.merging import MAX_NATIVE_K, merge_sort, top_k_layer
from onnx2trt_py.arrays.primitives.movement import cut_along, cut_to, expand, move_axis, with_rank
from onnx2trt_py.arrays.primitives.promotion import where
from onnx2trt_py.arrays.primitives.reduction import as_signed, reduce
from onnx2trt_py.arrays.primitives.scanning import POWERS_OF_TWO, doublings, repeat
from onnx2trt_py.arrays.primitives.size_classes import Shorten, by_size, is_left_to_builder
from onnx2trt_py.backend.features import Feature
from onnx2trt_py.errors import invalid
from onnx2trt_py.symbolic import dtypes, shapes
from onnx2trt_py.symbolic.axes import normalize_axis, spread
from onnx2trt_py.symbolic.bounds import is_capped, is_within
from onnx2trt_py.symbolic.dtypes import FLOAT32, INT32, INT64
from onnx2trt_py.symbolic.shapes import Dim, Size, volume

if TYPE_CHECKING:
    from onnx2trt_py.arrays.value import Value
    from onnx2trt_py.emit.emitter import Emitter

_FRACTION = 2**23


def precedes(a: Value, b: Value) -> Value:
    """`a < b`, in an order that has NaN last and False first."""
    if a.dtype == dtypes.BOOL:
        return ~a & b
    return (a < b) | (unary("ISNAN", b) & ~unary("ISNAN", a)) if dtypes.is_float(a.dtype) else a < b


def _sort_by(
    emitter: Emitter[Value], shape: Sequence[Dim], compare: Callable[[Value, Value], tuple[Value, Value]]
) -> Value:
    """A bitonic network along the last axis. `compare` takes two tensors of indices, and gives (before, after).

    Every exchange puts the lesser element first, so any length works: partners beyond the end just stay away.
    """
    length = shape[-1]
    positions = arange(emitter, length)

    def exchange(state: Sequence[Value], half: Value | int, mirrored: Value | int) -> list[Value]:
        (order,) = state
        offset = positions % (2 * half)
        shifted = (offset + half) % (2 * half)
        partner = positions - offset + shifted + (2 * half - 1 - offset - shifted) * mirrored
        partner = where(partner < length, partner, positions)
        other = gather(order, partner, -1)
        before, after = compare(order, other)
        goes_first = before | (~after & (order < other))
        return [where(goes_first ^ (positions < partner), other, order)]

    schedule = [(half, int(half == top)) for top in POWERS_OF_TWO for half in POWERS_OF_TWO[::-1] if half <= top]
    levels = doublings(emitter, length)
    return repeat(exchange, [expand(positions, shape)], schedule, levels * (levels + 1) // 2)[0]


def sort_keys(x: Value) -> Value:
    """INT32 or INT64 numbers in the order of `precedes`."""
    if dtypes.is_float(x.dtype):
        return _float_keys(x.astype(FLOAT32))
    return x.astype(INT32) if x.dtype == dtypes.BOOL else as_signed(x).astype(dtypes.carrier(x.dtype))


def _float_keys(x: Value) -> Value:
    """The bits of the magnitude, with the sign of the number. Unlike `to_bits` it reads no table, so it fuses."""
    magnitude = abs(x)
    is_small = magnitude < 1
    significand = where(is_small, magnitude * 2.0**126, magnitude)
    exponent = where(is_small, x.emitter.literal(0, INT32), 126)
    for shift in POWERS_OF_TWO[6::-1]:
        stays = significand < 2.0**shift
        significand = where(stays, significand, significand * 2.0**-shift)
        exponent = where(stays, exponent, exponent + shift)
    infinity = 255 * _FRACTION
    bits = exponent * _FRACTION + (minimum(significand, 2) * _FRACTION).astype(INT32)
    return where(unary("ISNAN", x), infinity + 1, where(x < 0, -bits, bits))


def argsort(x: Value, *, descending: bool = False) -> Value:
    """Along the last axis, for any length and type. NaN counts as the largest."""
    order = _argsort(x, descending)
    x.emitter.checks.spans.note_positions(order, x.shape[-1])
    return order


def _argsort(x: Value, descending: bool) -> Value:
    if 0 in x.shape:
        return full(x.emitter, x.shape, 0, INT32)
    rows, length = volume(x.shape[:-1]), x.shape[-1]
    fits_layer = rows == 1 or is_within(length, MAX_NATIVE_K)
    if Feature.STABLE_TOP_K.is_in(x.emitter.trt):
        keys = -1 - sort_keys(x) if descending else sort_keys(x)
        if fits_layer:
            return merge_sort(keys.reshape((rows, length)))[1].reshape(x.shape)
        if keys.dtype == INT32:  # The rows are sorted as one.
            row = iota(x.emitter, rows)[:, None]
            joined = keys.reshape((rows, length)).astype(INT64) + row.astype(INT64) * 2**32
            order = merge_sort(joined.reshape((1, x.size)))[1]
            return (order.reshape((rows, length)) - row * length).reshape(x.shape)

    def compare(mine: Value, theirs: Value) -> tuple[Value, Value]:
        a, b = (gather_elements(x, order, -1) for order in ((theirs, mine) if descending else (mine, theirs)))
        return precedes(a, b), precedes(b, a)

    return _sort_by(x.emitter, x.shape, compare)


def argsort_rows(rows: Value) -> Value:
    """The rows of a matrix of `sort_keys`, in lexicographic order."""
    count, width = rows.shape
    if width == 1:
        return argsort(rows.reshape((count,)))
    columns = arange(rows.emitter, width)

    def compare(mine: Value, theirs: Value) -> tuple[Value, Value]:
        a, b = gather(rows, mine), gather(rows, theirs)
        lower, higher = (reduce("MIN", where(differs, columns, width), [1]) for differs in (a < b, b < a))
        return lower < higher, higher < lower

    return _sort_by(rows.emitter, (count,), compare)


def top_k(x: Value, k: Dim, axis: int = -1, *, largest: bool = True, expects_nan: bool = False) -> tuple[Value, Value]:
    """The values in order, and their indices. It sorts the whole axis unless K suits TensorRT's layer.

    That layer repeats indices in a row with a NaN. With `expects_nan`, a NaN ranks above all finite numbers.
    """
    emitter, axis = x.emitter, normalize_axis(axis, x.rank)
    length, shape = x.shape[axis], spread([axis], [k], x.shape)
    if not isinstance(k, Size) and (k < 0 or (not isinstance(length, Size) and k > length)):
        raise invalid(f"cannot take {k} elements along axis {axis} of {x!r}")
    if 0 in shape or 0 in x.shape:
        return full(emitter, shape, 0, x.dtype), full(emitter, shape, 0, INT32)
    # Where a profile decides between the layer and a sort, both must put NaN in the same place.
    orders_nan = keeps_nan(x) or (dtypes.is_float(x.dtype) and not is_capped(k, MAX_NATIVE_K))
    if is_within(k, MAX_NATIVE_K) or is_within(length, MAX_NATIVE_K):
        return _by_layer(x, k, axis, largest, orders_nan, expects_nan)

    def by_layer(shorten: Shorten) -> list[Value]:
        few = shapes.minimum(shorten(k), MAX_NATIVE_K)
        return [_by_layer(cut_along(x, axis, 0, few) if k == length else x, few, axis, largest, orders_nan, False)[1]]

    def by_sorting(shorten: Shorten) -> list[Value]:
        rows = move_axis(cut_along(x, axis, 0, shorten(length)), axis, -1)
        return [move_axis(argsort(rows, descending=largest), -1, axis)]

    if is_left_to_builder(emitter, k):
        (indices,) = by_size(k, MAX_NATIVE_K, by_layer, by_sorting, axis)
        emitter.checks.spans.note_positions(indices, length)
    else:
        indices = cut_to(by_sorting(lambda whole: whole)[0], shape)
    return gather_elements(x, indices, axis), indices


def _by_layer(x: Value, k: Dim, axis: int, largest: bool, orders_nan: bool, expects_nan: bool) -> tuple[Value, Value]:
    if x.rank == 1:  # The layer needs two axes.
        values, indices = _by_layer(with_rank(x, 2), k, 1, largest, orders_nan, expects_nan)
        return values.reshape((k,)), indices.reshape((k,))
    if axis < x.rank - 4:  # The layer reaches only the last four.
        values, indices = _by_layer(move_axis(x, axis, -1), k, x.rank - 1, largest, orders_nan, expects_nan)
        return move_axis(values, -1, axis), move_axis(indices, -1, axis)
    keys = as_signed(x)
    if orders_nan:
        keys = _nan_as_largest(x.astype(FLOAT32))
        if not is_within(x.shape[axis], MAX_NATIVE_K):  # Fused, one block of threads would compute a whole row's keys.
            keys = scatter_barrier(keys)
    elif expects_nan and dtypes.is_float(x.dtype):
        indices = top_k_layer(where(unary("ISNAN", x), np.inf, x), k, axis, largest=largest)[1]
        return gather_elements(x, indices.astype(INT64), axis), indices  # It shares the kernel that widens them.
    values, indices = top_k_layer(keys, k, axis, largest=largest)
    return values if keys is x else gather_elements(x, indices, axis), indices


def _nan_as_largest(x: Value) -> Value:
    """Each positive number becomes the one below it, which frees infinity for NaN. Only 2⁻¹⁴⁹ then ties with zero."""
    below = minimum(minimum(x * (1 - 2.0**-24), x - 2.0**-149), float(np.finfo(np.float32).max))
    return where(unary("ISNAN", x), np.inf, where(x > 0, below, x))
