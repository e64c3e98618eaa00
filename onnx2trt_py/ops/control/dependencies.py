"""Where tensors come from, which decides whether TensorRT can use them as sizes."""

from __future__ import annotations

from collections.abc import Iterable

from onnx2trt_py.arrays import primitives as p
from onnx2trt_py.arrays.value import Value
from onnx2trt_py.backend.api import Layer
from onnx2trt_py.backend.quirks import Quirk
from onnx2trt_py.emit.layer_index import Step
from onnx2trt_py.importer.context import Context, context_of
from onnx2trt_py.symbolic.dtypes import INT32, INT32_MAX, INT64
from onnx2trt_py.symbolic.shapes import Dim, Size, Symbol, clamp

_READINGS = ("DIMENSION", "ELEMENT")


def predates(ctx: Context, dim: Dim, position: int) -> bool:
    """Whether the size needs no layer from this position on."""
    steps = (ctx.layers.index.producer(symbol.operands[0]) for symbol in symbols([dim]) if symbol.kind in _READINGS)
    return all(step is None or step.position < position for step in steps)


def symbols(dims: Iterable[Dim]) -> set[Symbol]:
    """All that these sizes are made of, at any depth."""
    pending = list(dims)
    found: set[Symbol] = set()
    while pending:
        size = pending.pop()
        terms = size.terms if isinstance(size, Size) else ()
        for symbol in {symbol for factors, _ in terms for symbol in factors} - found:
            found.add(symbol)
            pending += () if symbol.kind in _READINGS else symbol.operands
    return found


def size_symbols(ctx: Context, steps: Iterable[Step]) -> set[Symbol]:
    """Those in the sizes that these layers are given."""
    tensors = {tensor for step in steps for tensor in step.size_inputs}
    vectors = ctx.shape_tensors._cache.items()
    return symbols(dim for dims, tensor in vectors if tensor in tensors for dim in dims)


def as_size(count: Value) -> Dim:
    """A bool or an integer of any origin, held between 0 and the largest INT32, in a form that may size a tensor."""
    ctx = context_of(count)
    if count.known is not None:
        return clamp(count.astype(INT64).dim(), 0, INT32_MAX)
    bounded = p.clip(count.astype(INT64), 0, INT32_MAX).reshape((1,))
    if not ctx.layers.index.is_from_shapes(bounded.tensor()):
        # TensorRT would try to compute all that lies behind it on the host, but stops at a cumulative layer.
        bounded = p.cumsum(bounded.astype(INT32), 0)
    return ctx.symbols.size("ELEMENT", bounded.tensor(), 0)


def wrap_boundary(ctx: Context, layer: Layer, like: Value, shape: Iterable[Dim | None]) -> Value:
    """The output of a loop or conditional. None stands for a size that only TensorRT can tell."""
    tensor = layer.get_output(0)
    if Quirk.CHAINED_CONTROL_FLOW.affects(ctx.trt):
        tensor = ctx.network.add_identity(tensor).get_output(0)
    dims = [found if dim is None else dim for dim, found in zip(shape, ctx.wrap(tensor).shape, strict=True)]
    return ctx.wrap(tensor, like.dtype, dims)
