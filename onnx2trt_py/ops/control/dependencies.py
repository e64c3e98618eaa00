"""Where tensors come from, which decides whether TensorRT can use them as sizes."""

from __future__ import annotations

from collections.abc import Iterable

from onnx2trt_py import arrays as xp
from onnx2trt_py.arrays import primitives as p
from onnx2trt_py.arrays.value import Value
from onnx2trt_py.backend.api import Layer
from onnx2trt_py.backend.quirks import Quirk
from onnx2trt_py.importer.context import Context, context_of
from onnx2trt_py.symbolic.dtypes import INT32_MAX
from onnx2trt_py.symbolic.shapes import Dim, clamp


def as_size(count: Value) -> Dim:
    """A bool or an integer of any origin, held between 0 and the largest INT32, in a form that may size a tensor."""
    ctx = context_of(count)
    if count.known is not None:
        return clamp(count.astype(xp.int64).dim(), 0, INT32_MAX)
    bounded = xp.clip(count.astype(xp.int64), 0, INT32_MAX).reshape((1,))
    if not ctx.layers.index.is_from_shapes(bounded.tensor()):
        # TensorRT would try to compute all that lies behind it on the host, but stops at a cumulative layer.
        bounded = p.cumsum(bounded.astype(xp.int32), 0)
        if Quirk.SIZE_BOUND_OVERFLOW.affects(ctx.trt):
            bounded = xp.clip(bounded.astype(xp.int64), 0, INT32_MAX)
    return ctx.symbols.size("ELEMENT", bounded.tensor(), 0)


def wrap_boundary(ctx: Context, layer: Layer, like: Value, shape: Iterable[Dim | None]) -> Value:
    """The output of a loop or conditional. None stands for a size that only TensorRT can tell."""
    tensor = layer.get_output(0)
    if Quirk.CHAINED_CONTROL_FLOW.affects(ctx.trt):
        tensor = ctx.network.add_identity(tensor).get_output(0)
    dims = [found if dim is None else dim for dim, found in zip(shape, ctx.wrap(tensor).shape, strict=True)]
    return ctx.wrap(tensor, like.dtype, dims)
