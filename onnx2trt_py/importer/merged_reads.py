"""Has a reduction's kernel read each element that it needs, where it needs several of one tensor.

With fixed shapes, the kernel remembers what it has read by the tensor and the start of a slice. It forgets steps,
broadcasts and concatenations, so that `(x - x[:, :1]).sum(-1)` gives zeros. Behind a gather it works every index out,
and a gather that moves nothing costs no kernel. A profile can fix any size, so dynamic shapes get the gather too.

Each thread also keeps what it has computed for the reduction, and takes that even where a broadcast wants another's.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Iterator
from typing import TypeAlias

from onnx2trt_py.arrays.primitives.barriers import scatter_barrier
from onnx2trt_py.arrays.primitives.generation import iota
from onnx2trt_py.arrays.primitives.indexing import gather
from onnx2trt_py.arrays.tracing import emitting_into
from onnx2trt_py.arrays.value import Value
from onnx2trt_py.backend.api import Tensor
from onnx2trt_py.backend.quirks import Quirk
from onnx2trt_py.emit.epilogues import POINTWISE
from onnx2trt_py.emit.layer_index import Step, readers_of
from onnx2trt_py.emit.layers import Layers
from onnx2trt_py.importer.barriers import COPIED_TYPES
from onnx2trt_py.importer.context import Context
from onnx2trt_py.importer.tuning.constants import is_constant
from onnx2trt_py.symbolic.shapes import MAX_RANK

_Edge: TypeAlias = tuple[Step, int]  # A layer, and the position of one of its inputs.

_KEEPS_SHAPE = frozenset(["SOFTMAX", "NORMALIZATION"])
_REDUCING = _KEEPS_SHAPE | {"REDUCE"}
_PRODUCTS = frozenset(["MATRIX_MULTIPLY", "EINSUM"])
_INLINED = POINTWISE | _KEEPS_SHAPE | {"CONCATENATION", "GATHER", "PARAMETRIC_RELU", "SELECT", "SLICE"}
_FEW_TERMS = 6  # TensorRT may spell such a reduction out, with a slice for each term.
_KERNEL_DEPTH = 48


def keep_reads_apart(ctx: Context) -> None:
    layers = ctx.layers
    if not Quirk.MERGED_READS.affects(ctx.trt):
        return
    kernels, steps = _Kernels(layers), layers.index.steps_since(0)
    misread = [edge for step in steps for edge in kernels.misread_inputs(step)]
    repeated = [edge for step in steps for edge in kernels.repeated_inputs(step)]
    for edges in misread, repeated:  # Apart, or the gather that both share would itself be kept.
        _add_gathers(ctx, edges)


def _add_gathers(ctx: Context, edges: list[_Edge]) -> None:
    gathered: dict[Tensor, Tensor] = {}
    with emitting_into(ctx):
        for reader, slot in edges:
            if (tensor := reader.layer.get_input(slot)) not in gathered:
                gathered[tensor] = _through_gather(ctx.wrap(tensor)).tensor()
                ctx.naming.note_node_of(reader.layer)
    for reader, slot in dict.fromkeys(edges):  # TensorRT analyses the network anew after each change.
        reader.layer.set_input(slot, gathered[reader.layer.get_input(slot)])
    ctx.naming.apply()


def _through_gather(x: Value) -> Value:
    return scatter_barrier(x) if x.rank == MAX_RANK else gather(x[None], iota(x.emitter, 1)).reshape(x.shape)


class _Kernels:
    """What may share a kernel, as the network stands before any gather is added."""

    def __init__(self, layers: Layers) -> None:
        self._layers = layers
        self._dims = functools.cache(layers.dimensions)

    @functools.cached_property
    def _readers(self) -> dict[Tensor, list[Step]]:
        return readers_of(self._layers.index.steps_since(0))

    def readers(self, tensor: Tensor) -> list[Step]:
        return self._readers.get(tensor, [])

    def misread_inputs(self, step: Step) -> list[_Edge]:
        """Those of its readers. For a concatenation, whose first part may be a large cache, its own later parts."""
        if not self._is_misread(step):
            return []
        if step.kind == "CONCATENATION":
            return [(step, slot) for slot in range(1, len(step.inputs))]
        moved = step.outputs[0]
        return [(one, slot) for one in self.readers(moved) for slot, x in enumerate(one.inputs) if x is moved]

    def repeated_inputs(self, step: Step) -> list[_Edge]:
        inputs = step.inputs if step.kind in ("ELEMENTWISE", "SELECT") else []
        return [(step, slot) for slot, x in enumerate(inputs) if self._is_kept_and_broadcast(x, step)]

    def _is_kept_and_broadcast(self, x: Tensor, reader: Step) -> bool:
        """Whether the reader repeats an operand that is computed from what a reduction takes in, element by element."""
        if not (lengths := self._lengths(x)) or lengths == self._lengths(reader.outputs[0]):
            return False
        if not self._operands(x) or is_constant(self._layers, x):
            return False

        def results(one: Tensor) -> list[Tensor]:
            inlined = (step for step in self.readers(one) if self._is_inlined(step) and step.kind != "REDUCE")
            outputs = ((step.kind, step.outputs[0]) for step in inlined)
            return [y for kind, y in outputs if kind == "CONCATENATION" or self._lengths(y) == lengths]

        readers = (step for one in _within_kernel(self._alike(x), results) for step in self.readers(one))
        is_kept = any(step.kind in _REDUCING for step in readers)
        return is_kept and x.dtype.name in COPIED_TYPES and not x.is_shape_tensor

    def _alike(self, x: Tensor) -> Iterator[Tensor]:
        """What it is computed from element by element, with unit axes in any place."""
        lengths = self._lengths(x)
        return _within_kernel([x], lambda y: [one for one in self._operands(y) if self._lengths(one) == lengths])

    def _is_misread(self, step: Step) -> bool:
        """Whether it moves elements in a way that is forgotten, for a reduction, and one also reads them another way.

        The two need not be the same reduction, since several can share a kernel.
        """
        if not self._moves(step) or step.outputs[0].dtype.name not in COPIED_TYPES:
            return False
        if not self._reach_a_reduction(step.outputs, step) or self._layers.index.is_from_shapes(step.outputs[0]):
            return False
        has_both_ways = step.kind in _KEEPS_SHAPE or self._reach_a_reduction(self._behind(step), step)
        return has_both_ways and not step.outputs[0].is_shape_tensor

    def _moves(self, step: Step) -> bool:
        if step.kind in _REDUCING:
            return self._may_be_spelled_out(step)
        if step.kind != "SHUFFLE":
            return step.kind == "CONCATENATION" or (step.kind in _INLINED and step.outputs[0] in self._layers.picks)
        result = step.outputs[0]
        if 1 not in (dims := self._dims(result)) or set(dims) == {1} or is_constant(self._layers, result):
            return False
        # A column becomes a row, perhaps in several steps.
        return any(len(one) == len(dims) and one != dims for one in map(self._dims, self._alike(result)))

    def _lengths(self, x: Tensor) -> list[int]:
        return [dim for dim in self._dims(x) if dim != 1]

    def _behind(self, move: Step) -> Iterator[Tensor]:
        """What the moved elements are computed from within a kernel, but for single numbers."""
        moved = move.inputs[1:] if move.kind == "CONCATENATION" else move.inputs[:1]
        return (x for x in _within_kernel(moved, self._operands) if self._lengths(x))

    def _operands(self, x: Tensor) -> list[Tensor]:
        step = self._layers.index.producer(x)
        return step.data_inputs if step is not None and self._is_inlined(step) else []

    def _reach_a_reduction(self, tensors: Iterable[Tensor], move: Step) -> bool:
        """By a way that does not lead through `move`."""

        def readers(x: Tensor) -> list[Step]:
            return [step for step in self.readers(x) if step is not move and not self._are_apart(step, move)]

        ahead = _within_kernel(tensors, lambda x: [step.outputs[0] for step in readers(x) if self._is_inlined(step)])
        return any(self._reduces(step, after=move) for x in ahead for step in readers(x))

    def _are_apart(self, a: Step, b: Step) -> bool:
        """Whether both take one position of the same tensor's axis, and not the same one."""
        mine, theirs = (self._layers.picks.get(one.outputs[0], {}) if one.outputs else {} for one in (a, b))
        return any(theirs.get(axis, at) != at for axis, at in mine.items()) and a.inputs[0] is b.inputs[0]

    def _is_inlined(self, step: Step) -> bool:
        return step.kind in _INLINED or (step.kind == "REDUCE" and self._may_be_spelled_out(step))

    def _may_be_spelled_out(self, reduction: Step) -> bool:
        return abs(math.prod(self._terms(reduction))) <= _FEW_TERMS

    def _terms(self, reduction: Step) -> list[int]:
        """The lengths of the reduced axes."""
        axes = self._layers.typed(reduction).axes
        return [dim for axis, dim in enumerate(self._dims(reduction.layer.get_input(0))) if axes >> axis & 1]

    def _reduces(self, step: Step, after: Step) -> bool:
        """Whether it may get a reduction's kernel. Along a dynamic axis of `after`, both get one or neither does."""
        is_short_by_profile = after.kind in _REDUCING and -1 in self._terms(after)
        if step.kind in _PRODUCTS:  # With one row or column. That of an attention sums along its softmax's axis.
            is_thin = step.kind == "EINSUM" or min(step.outputs[0].shape[-2:], default=1) <= 1
            return is_thin and (not is_short_by_profile or any(is_constant(self._layers, x) for x in step.inputs))
        if step.kind == "POOLING":
            return bool(max(step.outputs[0].shape[2:]) <= 1)
        typed = self._layers.typed
        return step.kind in _REDUCING and not (is_short_by_profile and typed(step).axes == typed(after).axes)


def _within_kernel(starts: Iterable[Tensor], neighbours: Callable[[Tensor], Iterable[Tensor]]) -> Iterator[Tensor]:
    """The nearest first."""
    level, seen = set(starts), set[Tensor]()
    for _ in range(_KERNEL_DEPTH):
        yield from level
        seen |= level
        if not (level := {y for x in level for y in neighbours(x)} - seen):
            break
