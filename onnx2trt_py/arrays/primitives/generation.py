"""Tensors made from nothing but a shape."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from onnx2trt_py.arrays.primitives.movement import cut_to, expand
from onnx2trt_py.arrays.primitives.routing import routed
from onnx2trt_py.backend.api import Tensor
from onnx2trt_py.backend.quirks import Quirk
from onnx2trt_py.model.tensors import DType
from onnx2trt_py.symbolic import dtypes, folding
from onnx2trt_py.symbolic.bounds import symbols
from onnx2trt_py.symbolic.shapes import Dim, Size

if TYPE_CHECKING:
    from onnx2trt_py.arrays.value import Value
    from onnx2trt_py.emit.emitter import Emitter


def full(emitter: Emitter[Value], shape: Sequence[Dim], number: float, dtype: DType) -> Value:
    return expand(emitter.literal(number, dtype, len(shape)), shape)


def arange(emitter: Emitter[Value], count: Dim, dtype: DType = dtypes.INT32) -> Value:
    """0 to `count - 1`."""
    if folding.is_small((count,)):
        return emitter.folded(np.arange(int(count)), dtype)
    return iota(emitter, count, dtype)


@routed
def iota(emitter: Emitter[Value], count: Dim, dtype: DType = dtypes.INT32) -> Value:
    """`arange` as a layer, so that what is computed from it does not swell the engine with constants."""
    counting = dtypes.INT64 if dtypes.carrier(dtype) == dtypes.INT64 else dtypes.INT32
    is_shared = isinstance(count, Size) and Quirk.TWIN_RANGES.affects(emitter.trt)
    tensor = emitter.once(_only_range, (emitter, count, counting)) if is_shared else _range((emitter, count, counting))
    return emitter.wrap(tensor, counting, (count,)).astype(dtype)


def _only_range(request: tuple[Emitter[Value], Dim, DType]) -> Tensor:
    emitter, count, dtype = request
    may_equal_another = any(one.kind in ("MIN", "MAX", "BROADCAST") for one in symbols([count]))
    if not may_equal_another or not Quirk.EQUAL_RANGES.affects(emitter.trt):
        return _range(request)
    longer = count + emitter.layers.network.num_layers  # No other range has this length.
    return cut_to(emitter.wrap(_range((emitter, longer, dtype)), dtype, (longer,)), (count,)).tensor()


def _range(request: tuple[Emitter[Value], Dim, DType]) -> Tensor:
    emitter, count, dtype = request
    layer = emitter.network.add_fill(
        (0 if isinstance(count, Size) else count,), emitter.trt.FillOperation.LINSPACE, emitter.types[dtype]
    )
    if isinstance(count, Size):
        layer.set_input(0, emitter.shape_tensors.vector([count]))
    layer.set_input(1, emitter.literal(0, dtype).tensor())
    layer.set_input(2, emitter.literal(1, dtype, 1).tensor())
    return layer.get_output(0)
