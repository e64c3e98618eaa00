"""The distinct slices along an axis."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from onnx2trt_py.arrays.primitives.compaction import count_before, partition
from onnx2trt_py.arrays.primitives.counts import as_size
from onnx2trt_py.arrays.primitives.elementwise import maximum, minimum
from onnx2trt_py.arrays.primitives.generation import arange
from onnx2trt_py.arrays.primitives.indexing import gather, scatter_elements
from onnx2trt_py.arrays.primitives.movement import cut_to, move_axis
from onnx2trt_py.arrays.primitives.promotion import where
from onnx2trt_py.arrays.primitives.reduction import reduce
from onnx2trt_py.arrays.primitives.sorting import argsort_rows, sort_keys
from onnx2trt_py.model.tensors import Array
from onnx2trt_py.symbolic import dtypes, shapes
from onnx2trt_py.symbolic.axes import spread
from onnx2trt_py.symbolic.dtypes import INT32, INT64

if TYPE_CHECKING:
    from onnx2trt_py.arrays.value import Value


def unique(x: Value, axis: int, *, in_order: bool = True) -> tuple[Value, ...]:
    """With their first positions, the inverse and the counts, as int64. All NaNs count as one value."""
    if x.shape[axis] == 0:
        return x, *[arange(x.emitter, 0, INT64)] * 3
    if (constant := x.try_constant()) is not None:  # TensorRT cannot fold a data-dependent size itself.
        return _unique_of_constant(x, constant, axis, in_order)
    values, firsts, inverse, counts, count = padded_unique(x, axis, in_order=in_order)
    length = as_size(count, x.shape[axis])
    return (
        cut_to(values, spread([axis], [length], x.shape)),
        cut_to(firsts, [length]),
        inverse,
        cut_to(counts, [length]),
    )


def padded_unique(x: Value, axis: int, *, in_order: bool) -> tuple[Value, ...]:
    """Each result has the length of the axis, and after them comes the number of distinct slices."""
    emitter, length, rows = x.emitter, x.shape[axis], move_axis(x, axis, 0)
    rows = sort_keys(rows.reshape((length, shapes.volume(rows.shape[1:]))))
    order, positions = argsort_rows(rows), arange(emitter, length)

    previous = gather(order, maximum(positions - 1, 0))
    rises = gather(rows, previous) < gather(rows, order)
    starts_group = (rises.reshape((length,)) if rows.shape[1] == 1 else reduce("MAX", rises, [1])) | (positions == 0)
    starts, count = partition(starts_group)
    firsts = gather(order, starts)
    inverse = scatter_elements(positions, order, count_before(starts_group) + starts_group.astype(INT32) - 1, 0)
    counts = where(positions + 1 < count, gather(starts, minimum(positions + 1, length - 1)), length) - starts
    if not in_order:
        own_first = gather(firsts, inverse)
        is_first = own_first == positions
        firsts, _ = partition(is_first)
        counts = gather(counts, gather(inverse, firsts))
        inverse = gather(count_before(is_first), own_first)
    return gather(x, firsts, axis), firsts.astype(INT64), inverse.astype(INT64), counts.astype(INT64), count


def _unique_of_constant(x: Value, constant: Array, axis: int, in_order: bool) -> tuple[Value, ...]:
    keys = constant.astype(np.float64) if dtypes.is_float(x.dtype) else constant
    # Ranks first, because numpy tells NaNs apart when it compares rows.
    ranks = np.unique(keys, return_inverse=True)[1].reshape(keys.shape)
    _, firsts, inverse, counts = np.unique(ranks, True, True, True, axis)
    order = np.arange(len(firsts)) if in_order else firsts.argsort()
    results = [
        x.emitter.folded(item, INT64) for item in (firsts[order], order.argsort()[inverse.ravel()], counts[order])
    ]
    return gather(x, results[0], axis), *results
