"""Choosing some of the elements, and writing to some. Both work on padded tensors, and the count stays on the GPU."""

from __future__ import annotations

from onnx2trt_py.arrays import primitives as p
from onnx2trt_py.arrays.primitives import checks, scattering
from onnx2trt_py.arrays.ragged import guards, movement
from onnx2trt_py.arrays.ragged.array import AnyArray, Ragged, as_ragged, broadcast_to, elementwise, stored
from onnx2trt_py.arrays.ragged.handover import padded_size
from onnx2trt_py.arrays.ragged.lengths import as_number, length_of
from onnx2trt_py.arrays.tracing import current
from onnx2trt_py.errors import invalid
from onnx2trt_py.symbolic.dtypes import BOOL

_WIDE_ROW = 32


def true_positions(mask: AnyArray) -> Ragged:
    """In the flattened array. Nodes that share a mask share the count, so their lengths are known to be equal."""
    return current().once(_partitioned, mask)


def _partitioned(mask: AnyArray) -> Ragged:
    flat = movement.reshape(elementwise(lambda x: x.astype(BOOL), mask), [mask.size])
    positions, count = p.partition(flat.padded(False))
    found = stored(positions, [length_of(count, mask.size)])
    found.note_positions(mask.size)
    return found


def update_rows(rows: AnyArray, positions: AnyArray, updates: AnyArray, reduction: str | None) -> Ragged:
    """As the primitive. The updates that are only padding go one past the last row, where they are dropped."""
    whole, is_used = as_ragged(rows).padded(), Ragged(BOOL, positions.shape, lambda _: current().literal(True, BOOL))
    places = p.where(is_used.padded(False), as_ragged(positions).padded(), as_number(whole.shape[0]))
    shape = (*positions.shape, *rows.shape[1:])
    if updates.rank > len(shape):
        raise invalid(f"the updates {updates!r} do not broadcast to {list(shape)}")
    pairs = zip(updates.shape[::-1], shape[::-1], strict=False)
    misfit = sum(checks.differ(own, full) * checks.differ(own, 1) for own, full in pairs)
    values = broadcast_to(updates, shape).padded(None, places.shape + whole.shape[1:])
    if reduction is None and not current().loop_depth and padded_size(rows.shape[1:]) >= _WIDE_ROW:
        written = scattering.replace_rows(whole, places, values)
    else:
        written = scattering.update_rows(whole, places, values, reduction)
    return guards.require(stored(written, rows.shape), misfit)
