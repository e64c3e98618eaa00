"""Binary search."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from onnx2trt_py.arrays import primitives as p
from onnx2trt_py.arrays.value import Value
from onnx2trt_py.model.tensors import Array
from onnx2trt_py.symbolic.dtypes import INT32
from onnx2trt_py.symbolic.shapes import Dim, Size

_LONGEST_SCANNED = 32


def last_where(holds: Callable[[Value], Value], length: Dim, start: Value) -> Value:
    """The last position below `length` at which a condition holds that only ever turns false, or else `start`.

    `start` holds int32 zeros, in the shape of the result.
    """

    def halve(position: Value, stride: Value) -> tuple[Value, Value]:
        candidate = p.minimum(position + stride, length - 1)
        return p.where(holds(candidate), candidate, position), stride // 2

    steps = 30 if isinstance(length, Size) else (length - 1).bit_length()
    return p.iterate(steps, halve, start, start.emitter.literal(2**steps // 2, INT32, start.rank))


def index_in(keys: Array, x: Value, *, in_loop: bool = False) -> Value:
    """Where each element is in `keys`, which are sorted and hold no NaN; `len(keys)` if nowhere.

    `in_loop` searches even a short table in a loop, for chains of look-ups (see `iterate`).
    """
    ctx = x.emitter
    if not keys.size:
        return p.full(ctx, x.shape, 0, INT32)
    table = ctx.constant(np.asarray(keys, x.dtype))
    if len(keys) <= _LONGEST_SCANNED and not in_loop:
        return p.reduce("MIN", p.where(x[..., None] == table, p.arange(ctx, len(keys)), len(keys)), [-1])
    zeros = p.full(ctx, x.shape, 0, INT32)
    position = last_where(lambda candidate: ~(x < p.gather(table, candidate)), len(keys), zeros)
    return p.where(p.gather(table, position) == x, position, len(keys))
