"""numpy's indexing with arrays and masks, and JAX's `x.at[index]`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from onnx2trt_py.arrays import primitives as p
from onnx2trt_py.arrays.creation import asarray
from onnx2trt_py.arrays.manipulation import flat_unless
from onnx2trt_py.arrays.primitives import scattering
from onnx2trt_py.arrays.primitives.segments import REDUCTIONS
from onnx2trt_py.arrays.searching import nonzero
from onnx2trt_py.arrays.tracing import as_dim, as_value, public
from onnx2trt_py.errors import invalid
from onnx2trt_py.symbolic import shapes
from onnx2trt_py.symbolic.dtypes import BOOL, INT32

if TYPE_CHECKING:
    from onnx2trt_py.arrays.value import Value

_WHOLE = slice(None)


@public
def take(x: Any, indices: Any, /, *, axis: int | None = None) -> Value:
    value, axis = flat_unless(x, axis)
    return p.gather(value, as_value(indices), axis)


@public
def take_along_axis(x: Any, indices: Any, /, *, axis: int = -1) -> Value:
    (value, axis), indices = flat_unless(x, axis), as_value(indices)
    if indices.rank != value.rank:
        raise invalid(f"the indices {indices!r} must have the rank of {value!r}")
    common = shapes.broadcast_shapes(*(tuple(shapes.spread([axis], [1], one.shape)) for one in (value, indices)))
    return p.gather_elements(p.expand(value, common), p.expand(indices, common), axis)


def _is_integer(item: Any) -> bool:
    return isinstance(item, int | shapes.Size | np.integer) and not isinstance(item, bool)


def _is_array(item: Any) -> bool:
    return not (item is None or item is ... or isinstance(item, slice) or _is_integer(item))


def _items(index: Any) -> list[Any]:
    """Arrays become values, and the bounds of slices sizes."""

    def read(item: Any) -> Any:
        if isinstance(item, slice):
            return slice(*(None if bound is None else as_dim(bound) for bound in (item.start, item.stop, item.step)))
        return asarray(item) if _is_array(item) else item

    return list(map(read, index if isinstance(index, tuple) else (index,)))


def _is_mask(item: Any) -> bool:
    return _is_array(item) and bool(item.dtype == BOOL)


def _split(x: Value, items: list[Any]) -> tuple[Value, dict[int, Value]]:
    """`x` after the index's slices and new axes, and the index array for each of its remaining axes."""
    used = sum(item.rank if _is_mask(item) else item is not None and item is not ... for item in items)
    basic: list[Any] = []
    arrays: dict[int, Value] = {}
    for item in items:
        if item is ...:
            basic += [_WHOLE] * (x.rank - used)
        elif item is None or isinstance(item, slice):
            basic.append(item)
        else:
            if _is_mask(item):
                _check_mask(x, item, sum(one is not None for one in basic))
            for array in nonzero(item) if _is_mask(item) else [asarray(item)]:
                arrays[len(basic)] = array
                basic.append(_WHOLE)
    return p.subscript(x, tuple(basic)), arrays


def _check_mask(x: Value, mask: Value, axis: int) -> None:
    dims = x.shape[axis : axis + mask.rank]
    pairs = zip(dims, mask.shape, strict=False)
    if not 0 < mask.rank == len(dims) or any(shapes.is_static(pair) and pair[0] != pair[1] for pair in pairs):
        raise invalid(f"the mask {mask!r} does not fit {x!r} at axis {axis}")


def subscript(x: Value, index: Any) -> Value:
    items = _items(index)
    if not any(map(_is_array, items)):
        return p.subscript(x, tuple(items))
    x, arrays = _split(x, items)
    first, *others = axes = list(arrays)
    if not others:
        return p.gather(x, arrays[first], first)
    # As in numpy, the index arrays' axes come first if anything stands between the arrays.
    places = [place for place, item in enumerate(items) if _is_array(item) or _is_integer(item)]
    at = first if places[-1] - places[0] < len(places) else 0
    rest = [axis for axis in range(x.rank) if axis not in arrays]
    dims = [x.shape[axis] for axis in axes]
    positions = scattering.flat_positions([p.from_front(arrays[axis], x.shape[axis]) for axis in axes], dims)
    x = x.transpose(rest[:at] + axes + rest[at:])
    return p.gather(x.reshape((*x.shape[:at], shapes.volume(dims), *x.shape[at + len(axes) :])), positions, at)


class At:
    """`x.at[index].add(y)` gives a new value. Updates to one place combine, and those out of range are dropped."""

    def __init__(self, x: Value, index: Any = ...) -> None:
        self._x, self._index = x, index

    def __getitem__(self, index: Any) -> At:
        return At(self._x, index)

    def set(self, values: Any) -> Value:
        """Of several updates to one place, any may win."""
        return self._update(values, None)

    def add(self, values: Any) -> Value:
        return self._update(values, "add")

    def multiply(self, values: Any) -> Value:
        return self._update(values, "mul")

    def min(self, values: Any) -> Value:
        return self._update(values, "min")

    def max(self, values: Any) -> Value:
        return self._update(values, "max")

    def _update(self, values: Any, reduction: str | None) -> Value:
        x, items, updates = self._x, _items(self._index), asarray(values, dtype=self._x.dtype)
        while items and (
            items[-1] is ...
            or (isinstance(items[-1], slice) and items[-1] == _WHOLE and not any(item is ... for item in items))
        ):
            items.pop()
        if len(items) == 1 and _is_mask(mask := items[0]) and updates.rank <= x.rank - mask.rank:
            _check_mask(x, mask, 0)  # Every place gets the same update, so none need be counted.
            changed = updates if reduction is None else REDUCTIONS[reduction](x, updates)
            return p.where(mask[(..., *[None] * (x.rank - mask.rank))], changed, x)
        if items and all(_is_array(item) or _is_integer(item) for item in items):
            arrays = _split(x, items)[1]
            rows = x.reshape((shapes.volume(x.shape[: len(arrays)]), *x.shape[len(arrays) :]))
            positions = _positions_or_end(x, list(arrays.values()))
        else:
            rows, positions = x.reshape((x.size,)), self._element_positions(items)
        if reduction is not None and all(not _is_array(item) or _is_mask(item) for item in items):  # No place repeats.
            updates, reduction = REDUCTIONS[reduction](subscript(x, tuple(items)), updates), None
        return scattering.update_rows(rows, positions, updates, reduction).reshape(x.shape)

    def _element_positions(self, items: list[Any]) -> Value:
        """Each element's position in the flat array. A position out of range reads a border of `x.size`."""
        x = self._x
        positions = p.arange(x.emitter, x.size).reshape(x.shape)
        axis, after = 0, [0] * x.rank
        used = sum(item.rank if _is_mask(item) else item is not None and item is not ... for item in items)
        for place, item in enumerate(items):
            if _is_array(item) and not _is_mask(item) and item.constant is None:
                dim, after[axis] = x.shape[axis], 1
                items[place] = p.where(_is_within(item, dim), p.from_front(item, dim), dim)
            axis += x.rank - used if item is ... else item.rank if _is_mask(item) else item is not None
        return subscript(p.pad(positions, [0] * x.rank, after, fill=x.size), tuple(items))


def _is_within(indices: Value, dim: shapes.Dim) -> Value:
    wide = indices.astype(np.int64) if indices.dtype != INT32 else indices
    return (wide >= -dim) & (wide < dim)


def _positions_or_end(x: Value, arrays: list[Value]) -> Value:
    """Flat positions along the leading axes. One past the last stands for any that is out of range."""
    dims = x.shape[: len(arrays)]
    positions = scattering.flat_positions(list(map(p.from_front, arrays, dims)), dims)
    for array, dim in zip(arrays, dims, strict=True):
        positions = p.where(_is_within(array, dim), positions, shapes.volume(dims))
    return positions
