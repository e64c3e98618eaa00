"""Finding the true elements of a mask, whose number only the GPU knows."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from onnx2trt_py.arrays.primitives.generation import arange
from onnx2trt_py.arrays.primitives.indexing import scatter_elements
from onnx2trt_py.arrays.primitives.movement import cut_to
from onnx2trt_py.arrays.primitives.promotion import where
from onnx2trt_py.arrays.primitives.reduction import reduce
from onnx2trt_py.arrays.primitives.scanning import cumsum
from onnx2trt_py.backend.quirks import Quirk
from onnx2trt_py.symbolic.dtypes import INT32
from onnx2trt_py.symbolic.shapes import maximum, note_bound

if TYPE_CHECKING:
    from onnx2trt_py.arrays.value import Value


def partition(mask: Value) -> tuple[Value, Value]:
    """All positions of a bool vector, the true ones first and each kind in order, and the number of true ones."""
    emitter, (length,) = mask.emitter, mask.shape
    if length == 0:
        return arange(emitter, 0), emitter.literal(0, INT32)
    ones = mask.astype(INT32)
    earlier = cumsum(ones, 0, exclusive=True)
    # TensorRT reads a size back from the GPU where it comes out of a small cumulative layer.
    total = cumsum(reduce("SUM", ones, keepdims=True), 0).reshape(())
    positions = arange(emitter, length)
    return scatter_elements(positions, where(mask, earlier, total + positions - earlier), positions, 0), total


def head(x: Value, count: Value) -> Value:
    """The first `count` entries along axis 0, which must exist."""
    length = maximum(count.dim(), 0)
    note_bound(length, x.shape[0])
    return cut_to(x, (length, *x.shape[1:]))


def true_positions(mask: Value) -> Value:
    """The INT32 positions of a bool vector's true elements, in order."""
    emitter, constant, (length,) = mask.emitter, mask.try_constant(), mask.shape
    if constant is not None:
        return emitter.folded(np.flatnonzero(constant), INT32)
    if not Quirk.NO_NON_ZERO_KERNEL.affects(emitter.trt):
        found = emitter.result(emitter.network.add_non_zero(mask))
        note_bound(found.shape[1], length)
        return found.reshape(found.shape[1:])
    return head(*partition(mask))
