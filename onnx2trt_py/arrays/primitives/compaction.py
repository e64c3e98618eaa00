"""Finding the true elements of a mask, whose number only the GPU knows."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from onnx2trt_py.arrays.primitives.counts import as_size
from onnx2trt_py.arrays.primitives.generation import arange
from onnx2trt_py.arrays.primitives.indexing import scatter_elements
from onnx2trt_py.arrays.primitives.movement import cut_to, pad_to
from onnx2trt_py.arrays.primitives.promotion import where
from onnx2trt_py.arrays.primitives.reduction import reduce
from onnx2trt_py.arrays.primitives.routing import routed
from onnx2trt_py.arrays.primitives.scanning import cumsum
from onnx2trt_py.backend.quirks import Quirk
from onnx2trt_py.symbolic.bounds import is_within
from onnx2trt_py.symbolic.dtypes import INT32
from onnx2trt_py.symbolic.shapes import ceil_divide, note_bound

if TYPE_CHECKING:
    from onnx2trt_py.arrays.value import Value

_BLOCK = 2048  # What one block of threads of a cumulative layer takes at a time. A vector gets only one block.


def count_before(mask: Value) -> Value:
    """For each element of a bool vector, the number of true ones before it."""
    return mask.emitter.once(_counts, mask)[0]


def _counts(mask: Value) -> tuple[Value, Value]:
    """`count_before`, and a short vector whose sum is the number of all true elements."""
    ones, (length,) = mask.astype(INT32), mask.shape
    if is_within(length, 4 * _BLOCK):
        return cumsum(ones, 0, exclusive=True), ones
    rows = ceil_divide(length, _BLOCK)
    ones = pad_to(ones, (rows * _BLOCK,)).reshape((rows, _BLOCK))
    in_row = cumsum(ones, 1, exclusive=True)
    totals = in_row[:, -1] + ones[:, -1]
    counts = in_row + cumsum(totals, 0, exclusive=True)[:, None]
    return cut_to(counts.reshape((rows * _BLOCK,)), mask.shape), totals


def partition(mask: Value) -> tuple[Value, Value]:
    """All positions of a bool vector, the true ones first and each kind in order, and the number of true ones."""
    emitter, (length,) = mask.emitter, mask.shape
    if length == 0:
        return arange(emitter, 0), emitter.literal(0, INT32)
    earlier, parts = emitter.once(_counts, mask)
    positions, total = arange(emitter, length), reduce("SUM", parts, keepdims=True)
    order = scatter_elements(positions, where(mask, earlier, total + positions - earlier), positions, 0)
    emitter.checks.spans.note_positions(order, length)
    return order, total.reshape(())


def head(x: Value, count: Value) -> Value:
    """The first `count` entries along axis 0, which must exist."""
    return cut_to(x, (as_size(count, x.shape[0]), *x.shape[1:]))


@routed
def true_positions(mask: Value) -> Value:
    """The INT32 positions of a bool vector's true elements, in order."""
    emitter, constant, (length,) = mask.emitter, mask.try_constant(), mask.shape
    if constant is not None:
        return emitter.folded(np.flatnonzero(constant), INT32)
    if not Quirk.NO_NON_ZERO_KERNEL.affects(emitter.trt):
        found = emitter.result(emitter.network.add_non_zero(mask))
        note_bound(found.shape[1], length)
        emitter.checks.spans.note_positions(found, length)
        return found.reshape(found.shape[1:])
    return head(*partition(mask))
