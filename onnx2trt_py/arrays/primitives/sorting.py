"""Sorting, and picking the extremes. Equal elements keep their order, and indices are INT32."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from onnx2trt_py.arrays.primitives.elementwise import unary
from onnx2trt_py.arrays.primitives.generation import arange, full
from onnx2trt_py.arrays.primitives.indexing import gather, gather_elements, scatter_elements
from onnx2trt_py.arrays.primitives.movement import cut_to, expand, move_axis, with_rank
from onnx2trt_py.arrays.primitives.promotion import where
from onnx2trt_py.arrays.primitives.reduction import as_signed, reduce
from onnx2trt_py.arrays.primitives.scanning import POWERS_OF_TWO, cumsum, doublings, repeat
from onnx2trt_py.backend.features import Feature
from onnx2trt_py.backend.quirks import Quirk
from onnx2trt_py.errors import invalid
from onnx2trt_py.symbolic import dtypes
from onnx2trt_py.symbolic.bounds import is_within
from onnx2trt_py.symbolic.dtypes import INT32
from onnx2trt_py.symbolic.shapes import Dim, Size, ceil_divide, is_static, normalize_axis, spread

if TYPE_CHECKING:
    from onnx2trt_py.arrays.value import Value
    from onnx2trt_py.emit.emitter import Emitter

MAX_NATIVE_K = 3840
_DIGIT_BITS = 4
_RADIX = 2**_DIGIT_BITS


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


def argsort(x: Value, *, descending: bool = False) -> Value:
    """Along the last axis, for any length and type. NaN counts as the largest."""

    def compare(mine: Value, theirs: Value) -> tuple[Value, Value]:
        a, b = (gather_elements(x, order, -1) for order in ((theirs, mine) if descending else (mine, theirs)))
        return precedes(a, b), precedes(b, a)

    return _sort_by(x.emitter, x.shape, compare)


def argsort_below(keys: Value, bound: Dim) -> Value:
    """For an INT32 vector of values from 0 to `bound - 1`. A radix sort, which takes far fewer passes."""
    emitter, (length,) = keys.emitter, keys.shape
    if not isinstance(length, int) and Quirk.RADIX_SORT.affects(emitter.trt):
        return argsort(keys)
    positions, digits = arange(emitter, length), arange(emitter, _RADIX).reshape((_RADIX, 1))

    def by_digit(state: Sequence[Value], unit: Value | int) -> list[Value]:
        (order,) = state
        digit = gather(keys, order) // unit % _RADIX
        hits = (digit == digits).astype(INT32)
        with_lower_digit = cumsum(reduce("SUM", hits, [1]), 0, exclusive=True)
        earlier_with_same = gather_elements(cumsum(hits, 1, exclusive=True), with_rank(digit, 2), 0)
        places = gather(with_lower_digit, digit) + earlier_with_same.reshape((length,))
        return [scatter_elements(positions, places, order, 0)]

    units = [(unit,) for unit in POWERS_OF_TWO[::_DIGIT_BITS]]
    return repeat(by_digit, [positions], units, ceil_divide(doublings(emitter, bound), _DIGIT_BITS))[0]


def argsort_rows(rows: Value) -> Value:
    """The rows of a matrix, in lexicographic order."""
    count, width = rows.shape
    if width == 1:
        return argsort(rows.reshape((count,)))
    columns = arange(rows.emitter, width)

    def compare(mine: Value, theirs: Value) -> tuple[Value, Value]:
        a, b = gather(rows, mine), gather(rows, theirs)
        lower, higher = (reduce("MIN", where(precedes(*pair), columns, width), [1]) for pair in ((a, b), (b, a)))
        return lower < higher, higher < lower

    return _sort_by(rows.emitter, (count,), compare)


def top_k(x: Value, k: Dim, axis: int = -1, *, largest: bool = True) -> tuple[Value, Value]:
    """The values in order, and their indices. It sorts the whole axis unless K is sure to suit TensorRT's layer."""
    emitter, axis = x.emitter, normalize_axis(axis, x.rank)
    length, shape = x.shape[axis], spread([axis], [k], x.shape)
    if not isinstance(k, Size) and (k < 0 or (not isinstance(length, Size) and k > length)):
        raise invalid(f"cannot take {k} elements along axis {axis} of {x!r}")
    if 0 in shape or 0 in x.shape:
        return full(emitter, shape, 0, x.dtype), full(emitter, shape, 0, INT32)
    if not (is_within(k, MAX_NATIVE_K) or is_within(length, MAX_NATIVE_K)):
        order = move_axis(argsort(move_axis(x, axis, -1), descending=largest), -1, axis)
        indices = cut_to(order, shape)
        return gather_elements(x, indices, axis), indices
    if x.rank == 1:  # The layer needs two axes.
        values, indices = top_k(with_rank(x, 2), k, largest=largest)
        return values.reshape(shape), indices.reshape(shape)
    if axis < x.rank - 4:  # The layer reaches only the last four.
        values, indices = top_k(move_axis(x, axis, -1), k, largest=largest)
        return move_axis(values, -1, axis), move_axis(indices, -1, axis)
    keys = as_signed(x)
    operation = emitter.trt.TopKOperation.MAX if largest else emitter.trt.TopKOperation.MIN
    layer = emitter.network.add_topk(keys, operation, 1 if isinstance(k, Size) else k, 1 << axis)
    if isinstance(k, Size):
        layer.set_input(1, emitter.value(k).tensor(INT32))
    widens = Quirk.TOP_K_INT32_INDICES.affects(emitter.trt) and Feature.TOP_K_INDEX_TYPE.is_in(emitter.trt)
    if widens and not is_static((k, *x.shape)):
        layer.indices_type = emitter.trt.int64
    indices = emitter.wrap(layer.get_output(1), None, shape).astype(INT32)
    return emitter.result(layer, x.dtype, shape) if keys is x else gather_elements(x, indices, axis), indices
