"""An array that is a formula for its elements.

It takes no memory, so its lengths need no bound. Layers appear where something reads it at a fixed number of positions.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import TypeAlias

from onnx2trt_py.arrays import primitives as p
from onnx2trt_py.arrays.ragged.lengths import as_number, capacity, never_exceeds, varies
from onnx2trt_py.arrays.tracing import current
from onnx2trt_py.arrays.value import Composite, Value
from onnx2trt_py.emit.spans import Column
from onnx2trt_py.errors import ErrorCode, ModelError, unsupported
from onnx2trt_py.model.tensors import DType
from onnx2trt_py.symbolic import shapes
from onnx2trt_py.symbolic.broadcasting import broadcast_shapes
from onnx2trt_py.symbolic.dtypes import INT32
from onnx2trt_py.symbolic.shapes import Dim, Shape, Size

Index: TypeAlias = Sequence[Value]
"""INT32 positions along each axis, which broadcast against each other."""

_MAX_READS = 64  # Of one formula: as many as a cubic resize of three axes has taps.


class Ragged(Composite):
    def __init__(
        self,
        dtype: DType,
        shape: Sequence[Dim],
        formula: Callable[[Index], Value],
        at_once: Callable[[], Value] | None = None,
    ) -> None:
        """`at_once` gives a tensor that holds the array, from padded operands. Outside loops it takes fewer layers."""
        self.dtype, self.shape, self.rank = dtype, tuple(shape), len(shape)
        self._whole: Value | None = None  # The tensor that holds it, once it is stored.
        self._formula, self._at_once = formula, at_once
        self._read: dict[tuple[int, ...], tuple[Index, Value]] = {}  # The index is kept, so that its ids stay its own.

    def __repr__(self) -> str:
        return f"{self.dtype}{list(self.shape)}"

    @property
    def size(self) -> Dim:
        return shapes.volume(self.shape)

    def at(self, index: Index) -> Value:
        """The elements there, in a shape that broadcasts to the index's. A position outside gives any number."""
        key = tuple(map(id, index))
        if key not in self._read:
            self._store_if_cheaper()
            with current().checks.muted():  # It cannot tell a fault from a position outside.
                self._read[key] = index, self._formula(index) if self._whole is None else _read(self._whole, index)
        return self._read[key][1]

    def _store_if_cheaper(self) -> None:
        if self._whole is None and self._at_once and not current().loop_depth:
            with current().checks.muted():
                self._whole = self._at_once()
        elif self._whole is None and len(self._read) == _MAX_READS:
            # Along a chain such as `x[1:] + x[:-1]`, the readings would double with each link.
            self._whole = Ragged(self.dtype, self.shape, self._formula).padded()

    def padded(self, fill: float | None = None, extents: Sequence[Dim] | None = None) -> Value:
        """As a tensor, by default of the smallest shape that always holds it. With no `fill`, the rest is anything."""
        extents = tuple(map(capacity, self.shape) if extents is None else extents)
        if 0 in extents:
            return p.full(current(), extents, 0, self.dtype)
        self._store_if_cheaper()
        whole = None if current().loop_depth else self._whole
        elements = self.at(grid(extents)) if whole is None else _fitted(whole, extents)
        for axis, (length, extent) in enumerate(zip(self.shape, extents, strict=True)):
            if fill is not None and length != extent:
                is_used = grid(extents)[axis] < as_number(length)
                elements = p.where(is_used, elements, current().literal(fill, self.dtype))
        return p.expand(elements, extents)

    def note_positions(self, length: Dim, column: Column = None) -> None:
        """Its elements lie on an axis of this length. The padding need not, so what reads that must clip them."""
        if not current().loop_depth:
            self._whole = self.padded()
            current().checks.spans.note_positions(self._whole, length, column)

    def refusal(self, taker: str) -> ModelError:
        return unsupported(
            f"{taker} cannot take {self!r}, whose size in a loop depends on the trip or on data",
            ErrorCode.UNSUPPORTED_NODE_DYNAMIC,
        )


AnyArray: TypeAlias = Value | Ragged


def origin() -> Value:
    """The position along an axis of length 1."""
    return current().literal(0, INT32)


def grid(extents: Sequence[Dim]) -> Index:
    """Every position in this shape."""
    rank, table = len(extents), current().symbols
    return [table[_positions, extent, rank - axis - 1] for axis, extent in enumerate(extents)]


def _positions(extent: Dim, later_axes: int) -> Value:
    return origin() if extent == 1 else p.arange(current(), extent).reshape((extent, *[1] * later_axes))


def stored(whole: Value, shape: Sequence[Dim]) -> Ragged:
    """The first elements along each axis of a tensor."""
    array = Ragged(whole.dtype, shape, functools.partial(_read, whole))
    array._whole = whole
    return array


def _read(whole: Value, index: Index) -> Value:
    extents = _grid_extents(index, whole.shape)
    is_plain = extents == whole.shape and not any(map(varies, whole.shape))
    if extents is not None and (is_plain or not current().loop_depth):
        return _fitted(whole, extents).reshape(list(itertools.dropwhile(lambda extent: extent == 1, extents)))
    if 0 in whole.shape:
        return current().literal(0, whole.dtype)
    elements, last = current().once(_flat, whole), whole.size - (not isinstance(whole.size, Size))
    return p.gather(elements, p.clip(flat_position(index, whole.shape), 0, as_number(last)))


def _grid_extents(index: Index, shape: Shape) -> Shape | None:
    """Those of the grid that this index is, if it is one. Along an axis of length 1, any position will do."""
    table, extents = current().symbols, []
    for axis, (along, length) in enumerate(zip(index, shape, strict=True)):
        extents.append(1 if length == 1 or not along.rank else along.shape[0])
        if length != 1 and along is not table.get((_positions, extents[-1], len(shape) - axis - 1)):
            return None
    return tuple(extents)


def _fitted(whole: Value, extents: Shape) -> Value:
    if whole.shape == extents:
        return whole
    fits = all(map(never_exceeds, extents, whole.shape))
    return p.cut_to(whole, extents) if fits else p.pad_to(whole, extents)


def _flat(x: Value) -> Value:
    """With a spare element if it may be empty, so that there is always one to read."""
    flat = x.reshape((x.size,))
    return p.pad(flat, [0], [1]) if isinstance(x.size, Size) else flat


def flat_position(index: Index, shape: Shape) -> Value:
    position = origin()
    for along, length in zip(index, shape, strict=True):
        if length != 1:
            position = along if position is origin() else position * as_number(length) + along
    return position


def as_ragged(x: AnyArray) -> Ragged:
    if isinstance(x, Ragged):
        return x
    return stored(x if x.cut_from is None or not any(map(varies, x.shape)) else x.cut_from, x.shape)


def settled(x: AnyArray) -> AnyArray:
    """A tensor, if its shape allows."""
    return x.padded() if isinstance(x, Ragged) and not any(map(varies, x.shape)) else x


def broadcast_at(x: AnyArray, shape: Shape, index: Index) -> Value:
    """The elements of `x`, broadcast to `shape`."""
    skipped = len(shape) - x.rank
    own = [
        along if length == full else origin() if length == 1 else p.minimum(along, as_number(length - 1))
        for along, length, full in zip(index[skipped:], x.shape, shape[skipped:], strict=True)
    ]
    return as_ragged(x).at(own)


def broadcast_to(x: AnyArray, shape: Shape) -> Ragged:
    return as_ragged(x) if x.shape == shape else Ragged(x.dtype, shape, lambda index: broadcast_at(x, shape, index))


def elementwise(function: Callable[..., Value], *operands: AnyArray | None) -> Ragged:
    shape = broadcast_shapes(*(x.shape for x in operands if x is not None))

    def read(index: Index) -> Value:
        return function(*(x if x is None or _is_scalar(x) else broadcast_at(x, shape, index) for x in operands))

    samples = (x if x is None or _is_scalar(x) else current().literal(1, x.dtype) for x in operands)
    return Ragged(function(*samples).dtype, shape, read)


def _is_scalar(x: AnyArray) -> bool:
    return isinstance(x, Value) and x.rank == 0
