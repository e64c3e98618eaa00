"""Copies that keep TensorRT from fusing too much."""

from __future__ import annotations

from typing import TYPE_CHECKING

from onnx2trt_py.arrays.primitives.carriers import retype
from onnx2trt_py.arrays.primitives.generation import arange
from onnx2trt_py.backend.api import is_rtx
from onnx2trt_py.backend.features import Feature
from onnx2trt_py.backend.quirks import Quirk
from onnx2trt_py.symbolic.dtypes import BOOL, INT32
from onnx2trt_py.symbolic.shapes import MAX_RANK, Dim, is_static, minimum

if TYPE_CHECKING:
    from onnx2trt_py.arrays.value import Value


def optimization_barrier(x: Value) -> Value:
    """A copy that TensorRT fuses nothing across, as it comes out of a cumulative layer."""
    emitter = x.emitter
    if x.dtype == BOOL:
        return optimization_barrier(x.astype(INT32)).astype(BOOL)
    if 0 in x.shape:
        return x
    if not Feature.CUMULATIVE.is_in(emitter.trt):
        return scatter_barrier(x)
    column = x.reshape((*x.shape, 1) if x.rank < MAX_RANK else (x.size, 1))
    axis = emitter.literal(column.rank - 1, INT32)
    layer = emitter.network.add_cumulative(column, axis, emitter.trt.CumulativeOperation.SUM, False, False)
    return retype(emitter.result(layer, None, column.shape), x.dtype).reshape(x.shape)


def barrier_against(quirk: Quirk, x: Value) -> Value:
    """An optimization barrier, in the releases that have this fault."""
    return optimization_barrier(x) if quirk.affects(x.emitter.trt) else x


def scatter_barrier(x: Value) -> Value:
    """Keeps the layers that give `x` from being inlined into each gather that reads it.

    TensorRT stops at a scatter, and this one writes the first element onto itself. It suits large tensors better than
    a cumulative layer, which starts a block of threads for each element.
    """
    return _written_onto_itself(x, minimum(x.size, 1))


def stored(x: Value) -> Value:
    """Has TensorRT store `x` in row-major order. This is for speed alone, and no workaround may count on it.

    With TensorRT-RTX and a fixed shape, its scatter writes no element and so takes no launch.
    """
    return _written_onto_itself(x, 0) if is_rtx(x.emitter.trt) and is_static(x.shape) else scatter_barrier(x)


def _written_onto_itself(x: Value, count: Dim) -> Value:
    if x.size == 0:
        return x
    emitter, flat = x.emitter, x.reshape((x.size,))
    places, first = arange(emitter, count), flat[:count]
    layer = emitter.network.add_scatter(flat, emitter.indices(places), first, emitter.trt.ScatterMode.ELEMENT)
    layer.axis = 0
    emitter.layers.copies.add(layer.get_output(0))
    return emitter.result(layer, x.dtype, flat.shape).reshape(x.shape)
