"""Binary search, in a number of layers that is logarithmic in the table."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from onnx2trt_py.importer import primitives as p
from onnx2trt_py.importer.dtypes import INT32
from onnx2trt_py.importer.shape import Dim, Size
from onnx2trt_py.importer.value import Value
from onnx2trt_py.model.tensors import Array


def last_where(holds: Callable[[Value], Value], length: Dim, start: Value) -> Value:
    """The last position below `length` at which a condition holds that only ever turns false, or else `start`."""
    position = start
    for bit in reversed(range(30 if isinstance(length, Size) else (length - 1).bit_length())):
        candidate = p.minimum(position + (1 << bit), length - 1)
        position = p.where(holds(candidate), candidate, position)
    return position


def index_in(keys: Array, x: Value) -> Value:
    """Where each element is in `keys`, which are sorted and hold no NaN; `len(keys)` if nowhere."""
    ctx = x.ctx
    if not keys.size:
        return p.full(ctx, x.shape, 0, INT32)
    table = ctx.constant(np.asarray(keys, x.dtype))
    position = last_where(lambda candidate: ~(x < p.gather(table, candidate)), len(keys), ctx.literal(0, INT32))
    return p.where(p.gather(table, position) == x, position, len(keys))
