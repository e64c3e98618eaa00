"""Where tensors come from, which decides whether TensorRT can use them as sizes."""

from __future__ import annotations

import weakref
from collections.abc import Iterable
from typing import NamedTuple

from onnx2trt_py.arrays import primitives as p
from onnx2trt_py.arrays.value import Value
from onnx2trt_py.backend.api import Layer, Tensor
from onnx2trt_py.importer.context import Context, context_of
from onnx2trt_py.symbolic.dtypes import INT32, INT32_MAX, INT64
from onnx2trt_py.symbolic.shapes import Dim, Size, Symbol, clamp

_SIZE_ARITHMETIC = frozenset(
    ["CAST", "CONCATENATION", "CONSTANT", "ELEMENTWISE", "GATHER", "IDENTITY", "SELECT", "SHUFFLE", "SLICE", "UNARY"]
)
_READINGS = ("DIMENSION", "ELEMENT")
_SIZE_INPUTS = {"SLICE": (1, 2, 3), "SHUFFLE": (1,), "FILL": (0,), "RESIZE": (1,), "TOPK": (1,), "LOOP_OUTPUT": (1,)}


class Step(NamedTuple):
    position: int
    kind: str
    layer: Layer

    @property
    def inputs(self) -> list[Tensor]:
        """With None for those that are not set."""
        return [self.layer.get_input(index) for index in range(self.layer.num_inputs)]

    @property
    def outputs(self) -> list[Tensor]:
        return [self.layer.get_output(index) for index in range(self.layer.num_outputs)]

    @property
    def size_inputs(self) -> list[Tensor]:
        wanted = _SIZE_INPUTS.get(self.kind, ())
        return [tensor for index, tensor in enumerate(self.inputs) if index in wanted and tensor is not None]


class Lineage:
    """An index of the network's layers, which catches up when it is asked."""

    def __init__(self, ctx: Context) -> None:
        self._network = ctx.layers.network
        self._type_of = ctx.trt.ILayer.type.fget
        self._steps: list[Step] = []
        self._producers: dict[Tensor, Step] = {}

    def steps_since(self, first: int) -> list[Step]:
        for position in range(len(self._steps), self._network.num_layers):
            layer = self._network.get_layer(position)
            self._steps.append(step := Step(position, self._type_of(layer).name, layer))
            self._producers.update(dict.fromkeys(step.outputs, step))
        return self._steps[first:]

    def _producer(self, tensor: Tensor) -> Step | None:
        if tensor not in self._producers:
            self.steps_since(self._network.num_layers)
        return self._producers.get(tensor)

    def is_from_shapes(self, tensor: Tensor) -> bool:
        """Whether it is computed from shapes and constants alone."""
        pending, seen = [tensor], {tensor, None}
        while pending:
            step = self._producer(pending.pop())
            if step is not None and step.kind == "SHAPE":
                continue
            if step is None or step.kind not in _SIZE_ARITHMETIC:
                return False
            pending += set(step.inputs) - seen
            seen.update(step.inputs)
        return True

    def predates(self, dim: Dim, position: int) -> bool:
        """Whether the size needs no layer from this position on."""
        steps = (self._producer(symbol.operands[0]) for symbol in symbols([dim]) if symbol.kind in _READINGS)
        return all(step is None or step.position < position for step in steps)


_LINEAGES: weakref.WeakKeyDictionary[Context, Lineage] = weakref.WeakKeyDictionary()


def lineage_of(ctx: Context) -> Lineage:
    if ctx not in _LINEAGES:
        _LINEAGES[ctx] = Lineage(ctx)
    return _LINEAGES[ctx]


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
    if not lineage_of(ctx).is_from_shapes(bounded.tensor()):
        # TensorRT would try to compute all that lies behind it on the host, but stops at a cumulative layer.
        bounded = p.cumsum(bounded.astype(INT32), 0)
    return ctx.symbols.size("ELEMENT", bounded.tensor(), 0)


def wrap_boundary(ctx: Context, layer: Layer, like: Value, shape: Iterable[Dim | None]) -> Value:
    """The output of a loop or conditional. None stands for a size that only TensorRT can tell."""
    # A loop that reads such an output directly fails to build.
    tensor = ctx.network.add_identity(layer.get_output(0)).get_output(0)
    dims = [found if dim is None else dim for dim, found in zip(shape, ctx.wrap(tensor).shape, strict=True)]
    return ctx.wrap(tensor, like.dtype, dims)
