"""A stable merge sort of integers: TensorRT's top-k layer sorts tiles, and each pass merges several runs into one."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from onnx2trt_py.arrays.primitives.elementwise import divide, minimum
from onnx2trt_py.arrays.primitives.generation import iota
from onnx2trt_py.arrays.primitives.indexing import gather, scatter_elements
from onnx2trt_py.arrays.primitives.movement import cut_to, pad
from onnx2trt_py.arrays.primitives.promotion import where
from onnx2trt_py.arrays.primitives.scanning import doublings, repeat
from onnx2trt_py.arrays.primitives.size_classes import Shorten, by_size, is_left_to_builder
from onnx2trt_py.backend.features import Feature
from onnx2trt_py.backend.quirks import Quirk
from onnx2trt_py.emit import hazards
from onnx2trt_py.symbolic import dtypes, shapes
from onnx2trt_py.symbolic.axes import spread
from onnx2trt_py.symbolic.bounds import is_within, symbols, upper_bound
from onnx2trt_py.symbolic.dtypes import INT32, INT64
from onnx2trt_py.symbolic.shapes import Dim, Size, ceil_divide, is_static

if TYPE_CHECKING:
    from onnx2trt_py.arrays.value import Value

MAX_NATIVE_K = 3840
_LONGEST = 2**30 - 1
_WAYS = 6  # More ways take more searches in each pass, and fewer take more passes.
_MAX_UNROLLED = MAX_NATIVE_K * _WAYS**4
_FIRST_PASSES = 2  # Without a bound, so many stand before the loop, which most profiles then do not need.


def top_k_layer(keys: Value, k: Dim, axis: int, *, largest: bool) -> tuple[Value, Value]:
    """Of at least two axes, along one of the last four. A NaN spoils the order."""
    emitter, shape = keys.emitter, spread([axis], [k], keys.shape)
    if hazards.permutes_rows(emitter.layers, keys.shape, axis):
        values, indices = top_k_layer(keys.reshape((1, *keys.shape)), k, 2, largest=largest)
        return values.reshape(shape), indices.reshape(shape)
    operation = emitter.trt.TopKOperation.MAX if largest else emitter.trt.TopKOperation.MIN
    layer = emitter.network.add_topk(keys, operation, 1 if isinstance(k, Size) else k, 1 << axis)
    if isinstance(k, Size):
        is_read = any(symbol.kind == "ELEMENT" for symbol in symbols([k]))  # Then the builder cannot bound it.
        most = min(upper_bound(k) or MAX_NATIVE_K, MAX_NATIVE_K)
        layer.set_input(1, emitter.value(shapes.minimum(k, most) if is_read else k).tensor(INT32))
    widens = Quirk.TOP_K_INT32_INDICES.affects(emitter.trt) and Feature.TOP_K_INDEX_TYPE.is_in(emitter.trt)
    if widens and not is_static((k, *keys.shape)):
        layer.indices_type = emitter.trt.int64
    found = emitter.wrap(layer.get_output(1), None, shape)
    indices = found.astype(INT32)
    if found.dtype == INT64:
        indices.adopt(found.tensor(), INT64)
    emitter.checks.spans.note_positions(indices, keys.shape[axis])
    return emitter.result(layer, keys.dtype, shape), indices


def last_below(keys: Value, limits: Value, before: Value, last: Value | Dim, longest: int | None) -> Value:
    """The last position after `before` and up to `last` whose key is below the limit, or else `before`.

    That stretch of the vector is sorted, and has at most `longest` keys. The search is unrolled into one kernel.
    """
    for exponent in reversed(range(min(longest or _LONGEST, _LONGEST).bit_length())):
        candidate = minimum(before + 2**exponent, last)
        before = where(gather(keys, candidate) < limits, candidate, before)
    return before


def merge_sort(keys: Value) -> tuple[Value, Value]:
    """Each row of an INT32 or INT64 matrix in ascending order, and where its keys were.

    Several rows must be within the layer's limit. Where it merges two runs in each, TensorRT-RTX 1.6 emits a kernel
    that never stores one of its outputs, the positions.
    """
    emitter, (rows, length) = keys.emitter, keys.shape
    if is_within(length, MAX_NATIVE_K):
        return top_k_layer(keys, length, 1, largest=False)
    assert rows == 1
    tiles = shapes.maximum(ceil_divide(length, MAX_NATIVE_K), 1)
    tile = MAX_NATIVE_K if isinstance(tiles, Size) else int(ceil_divide(length, tiles))
    padded = pad(keys, [0, 0], [0, tiles * tile - length], fill=dtypes.limits(keys.dtype)[1])
    runs, order = top_k_layer(padded.reshape((tiles, tile)), tile, 1, largest=False)
    order = order.reshape((rows, tiles, tile)) + iota(emitter, tiles)[:, None] * tile
    runs, places = _merge_runs(runs.reshape((padded.size,)), tile, tiles)
    order = _permuted(order.reshape((padded.size,)), places)
    return cut_to(runs.reshape(padded.shape), keys.shape), cut_to(order.reshape(padded.shape), keys.shape)


def _merge_runs(keys: Value, run: int, count: Dim) -> Sequence[Value]:
    """The keys with their `count` runs merged, and where each key went."""
    length = count * run
    if (bound := upper_bound(length)) is not None and bound <= _MAX_UNROLLED:
        return _in_passes(keys, run, bound)
    if not is_left_to_builder(keys.emitter, length):
        return _in_loop(keys, run)
    merged = run * _WAYS**_FIRST_PASSES
    keys, places = _in_passes(keys, run, merged)

    def further(shorten: Shorten) -> list[Value]:
        in_order, moves = _in_loop(cut_to(keys, (shorten(length),)), merged)
        return [in_order, gather(moves, minimum(places, moves.size - 1))]

    return by_size(length, merged, lambda _: [keys, places], further, 0)


def _in_passes(keys: Value, run: int, wanted: int) -> tuple[Value, Value]:
    """Merges the runs until they have at least the wanted length."""
    places = unmoved = iota(keys.emitter, keys.size)
    while run < wanted:
        ways = min(_WAYS, -(-wanted // run))
        moves = _merged_places(keys, run, ways)
        keys, places = _permuted(keys, moves), moves if places is unmoved else gather(moves, places)
        run *= ways
    return keys, places


def _in_loop(keys: Value, run: int) -> Sequence[Value]:
    def merge_four(state: Sequence[Value], run: Value | int) -> list[Value]:
        keys, places = state
        moves = _merged_places(keys, run, 4)
        return [_permuted(keys, moves), gather(moves, places)]

    schedule = [(run * 4**level,) for level in range(15) if run * 4**level <= _LONGEST]
    trips = ceil_divide(doublings(keys.emitter, ceil_divide(keys.size, run)), 2)
    return repeat(merge_four, [keys, iota(keys.emitter, keys.size)], schedule, trips)


def _merged_places(keys: Value, run: Value | int, ways: int) -> Value:
    """A key's place is the number of keys that precede it in its own run, and in each of the others of its group."""
    emitter, (length,), largest = keys.emitter, keys.shape, dtypes.limits(keys.dtype)[1]
    columns = iota(emitter, length)
    own = divide(columns, run)
    first = divide(own, ways) * ways
    other = own + 1 + iota(emitter, ways - 1).reshape((ways - 1, 1))
    other = where(other < first + ways, other, other - ways)
    before = minimum(other * run - 1, length - 1)
    last = minimum(before + run, length - 1)
    wins_ties = other < own
    limits = where(wins_ties, minimum(keys, largest - 1) + 1, keys)
    found = last_below(keys, limits, before, last, run if isinstance(run, int) else None)
    ahead = where(wins_ties & (keys == largest), last, found) - before
    return sum(ahead, columns - (own - first) * run)


def _permuted(x: Value, places: Value) -> Value:
    # What the scatter writes over comes from the places, so that a loop cannot fill its state with it too early.
    return scatter_elements((places + 1).astype(x.dtype), places, x, 0)
