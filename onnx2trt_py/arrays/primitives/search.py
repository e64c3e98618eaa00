"""Binary search."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from onnx2trt_py.arrays.primitives.elementwise import minimum
from onnx2trt_py.arrays.primitives.generation import arange, full
from onnx2trt_py.arrays.primitives.indexing import gather
from onnx2trt_py.arrays.primitives.iteration import fori_loop
from onnx2trt_py.arrays.primitives.movement import pad
from onnx2trt_py.arrays.primitives.promotion import where
from onnx2trt_py.arrays.primitives.reduction import reduce
from onnx2trt_py.arrays.primitives.sorting import precedes
from onnx2trt_py.model.tensors import Array
from onnx2trt_py.symbolic.dtypes import INT32
from onnx2trt_py.symbolic.shapes import Dim, Size

if TYPE_CHECKING:
    from onnx2trt_py.arrays.value import Value

_LONGEST_SCANNED = 32


def last_where(holds: Callable[[Value], Value], length: Dim, start: Value) -> Value:
    """The last position below `length` at which a condition holds that only ever turns false, or else `start`.

    `start` holds int32 zeros, in the shape of the result.
    """

    def halve(position: Value, stride: Value) -> tuple[Value, Value]:
        candidate = minimum(position + stride, length - 1)
        return where(holds(candidate), candidate, position), stride // 2

    steps = 30 if isinstance(length, Size) else (length - 1).bit_length()
    return fori_loop(steps, halve, start, start.emitter.literal(2**steps // 2, INT32, start.rank))[0]


def index_in(keys: Array, x: Value, *, in_loop: bool = False) -> Value:
    """Where each element is in `keys`, which are sorted and hold no NaN; `len(keys)` if nowhere.

    `in_loop` searches even a short table in a loop, for chains of look-ups (see `fori_loop`).
    """
    emitter = x.emitter
    if not keys.size:
        return full(emitter, x.shape, 0, INT32)
    table = emitter.constant(np.asarray(keys, x.dtype))
    if len(keys) <= _LONGEST_SCANNED and not in_loop:
        return reduce("MIN", where(x[..., None] == table, arange(emitter, len(keys)), len(keys)), [-1])
    zeros = full(emitter, x.shape, 0, INT32)
    position = last_where(lambda candidate: ~(x < gather(table, candidate)), len(keys), zeros)
    return where(gather(table, position) == x, position, len(keys))


def count_below(table: Value, x: Value, *, inclusive: bool = False) -> Value:
    """How many elements of a sorted vector precede each element of `x`, or with `inclusive` do not follow it."""
    (length,) = table.shape
    zeros = full(x.emitter, x.shape, 0, INT32)
    if length == 0:
        return zeros
    shifted = pad(table, [1], [0])

    def counts(count: Value) -> Value:
        last = gather(shifted, count)
        return ~precedes(x, last) if inclusive else precedes(last, x)

    return last_where(counts, length + 1, zeros)
