"""Tensors made from nothing but a shape."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from onnx2trt_py.importer import dtypes, folding
from onnx2trt_py.importer.primitives.movement import expand
from onnx2trt_py.importer.shape import Dim, Size
from onnx2trt_py.model.tensors import DType

if TYPE_CHECKING:
    from onnx2trt_py.importer.context import Context
    from onnx2trt_py.importer.value import Value


def full(ctx: Context, shape: Sequence[Dim], number: float, dtype: DType) -> Value:
    return expand(ctx.literal(number, dtype, len(shape)), shape)


def arange(ctx: Context, count: Dim, dtype: DType = dtypes.INT32) -> Value:
    """0 to `count - 1`."""
    if folding.is_small((count,)):
        return ctx.folded(np.arange(int(count)), dtype)
    counting = dtypes.INT64 if dtypes.carrier(dtype) == dtypes.INT64 else dtypes.INT32
    layer = ctx.network.add_fill(
        (0 if isinstance(count, Size) else count,), ctx.trt.FillOperation.LINSPACE, ctx.types[counting]
    )
    if isinstance(count, Size):
        layer.set_input(0, ctx.shape_tensors.vector([count]))
    layer.set_input(1, ctx.literal(0, counting).tensor())
    layer.set_input(2, ctx.literal(1, counting, 1).tensor())
    return ctx.result(layer, counting, (count,)).astype(dtype)
