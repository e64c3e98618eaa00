"""Has a reduction's kernel read each element that it needs, where it needs several of one tensor.

With fixed shapes, the kernel remembers what it has read by the tensor and the start of a slice, and forgets the steps
and the broadcasts. So `(x - x[:, :1]).sum(-1)` gives zeros. Behind a gather it works every index out, and a gather
that moves nothing costs no kernel. A profile can fix any size, so dynamic shapes get the gather too.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterable

from onnx2trt_py.arrays.primitives.barriers import scatter_barrier
from onnx2trt_py.arrays.primitives.generation import iota
from onnx2trt_py.arrays.primitives.indexing import gather
from onnx2trt_py.arrays.tracing import emitting_into
from onnx2trt_py.arrays.value import Value
from onnx2trt_py.backend.api import Tensor
from onnx2trt_py.backend.quirks import Quirk
from onnx2trt_py.emit.epilogues import POINTWISE
from onnx2trt_py.emit.layer_index import Step
from onnx2trt_py.emit.layers import Layers
from onnx2trt_py.importer.context import Context
from onnx2trt_py.importer.tuning.constants import is_constant
from onnx2trt_py.symbolic.shapes import MAX_RANK

_KEEPS_SHAPE = frozenset(["SOFTMAX", "NORMALIZATION"])
_REDUCING = _KEEPS_SHAPE | {"REDUCE"}
_PRODUCTS = frozenset(["MATRIX_MULTIPLY", "EINSUM"])
_INLINED = POINTWISE | _KEEPS_SHAPE | {"CONCATENATION", "GATHER", "PARAMETRIC_RELU", "SELECT", "SLICE"}
_GATHERED_TYPES = ("FLOAT", "HALF", "BF16", "INT32", "INT64", "BOOL")
_FEW_TERMS = 4  # TensorRT spells such a reduction out, with a slice for each term.
_KERNEL_DEPTH = 48


def keep_reads_apart(ctx: Context) -> None:
    layers = ctx.layers
    if not Quirk.MERGED_READS.affects(ctx.trt):
        return
    kernels = _Kernels(layers)
    misread = [step.outputs[0] for step in layers.index.steps_since(0) if kernels.is_misread(step)]
    with emitting_into(ctx):
        for tensor in misread:
            own = _through_gather(ctx.wrap(tensor)).tensor()
            for reader in kernels.readers(tensor):
                for slot in [slot for slot, one in enumerate(reader.inputs) if one is tensor]:
                    reader.layer.set_input(slot, own)
            ctx.naming.note_node_of(kernels.readers(tensor)[0].layer)
    ctx.naming.apply()


def _through_gather(x: Value) -> Value:
    return scatter_barrier(x) if x.rank == MAX_RANK else gather(x[None], iota(x.emitter, 1)).reshape(x.shape)


class _Kernels:
    """What may share a kernel, as the network stands before any gather is added."""

    def __init__(self, layers: Layers) -> None:
        self._layers, self._steps = layers, layers.index.steps_since(0)
        self._readers: dict[Tensor, list[Step]] = {}

    def readers(self, tensor: Tensor) -> list[Step]:
        for step in () if self._readers else self._steps:
            for one in dict.fromkeys(step.data_inputs if step.kind != "SHAPE" else ()):
                self._readers.setdefault(one, []).append(step)
        return self._readers.get(tensor, [])

    def is_misread(self, step: Step) -> bool:
        """Whether this layer moves elements in a way that is forgotten, and a reduction also reads them unmoved."""
        if not self._moves(step) or step.outputs[0].dtype.name not in _GATHERED_TYPES:
            return False
        ahead = _within_kernel(step.outputs, self._results_of_readers)
        reductions = [one for x in ahead for one in self.readers(x) if self._reduces(one, after=step)]
        if not reductions or self._layers.index.is_from_shapes(step.outputs[0]):
            return False
        if step.kind in _KEEPS_SHAPE:  # It has both ways within itself.
            return True

        def by_other_ways(x: Tensor) -> Collection[Tensor]:
            return () if x is step.outputs[0] or self._are_apart(x, step) else self._operands(x)

        others = _within_kernel((x for one in reductions for x in one.data_inputs), by_other_ways)
        return not others.isdisjoint(self._behind(step))

    def _moves(self, step: Step) -> bool:
        if step.kind in _REDUCING:
            return self._may_be_spelled_out(step)
        if step.kind != "SHUFFLE":
            return step.kind in ("SLICE", "GATHER") and step.outputs[0] in self._layers.picks
        dims = step.outputs[0].shape[:]
        if 1 not in dims or set(dims) == {1} or is_constant(self._layers, step.outputs[0]):
            return False
        # A column becomes a row, perhaps in several steps.
        shapes = (x.shape[:] for x in self._behind(step))
        return any(len(one) == len(dims) and one != dims and _lengths(one) == _lengths(dims) for one in shapes)

    def _behind(self, step: Step) -> set[Tensor]:
        """What it is computed from within a kernel, but for single numbers."""
        return {x for x in _within_kernel(step.inputs[:1], self._operands) if set(x.shape[:]) - {1}}

    def _are_apart(self, x: Tensor, pick: Step) -> bool:
        """Whether both take one position of the same tensor's axis, and not the same one."""
        picks, other = self._layers.picks, self._layers.index.producer(x)
        if other is None or x not in picks or other.inputs[0] is not pick.inputs[0]:
            return False
        return any(picks[x].get(axis, place) != place for axis, place in picks.get(pick.outputs[0], {}).items())

    def _operands(self, x: Tensor) -> Collection[Tensor]:
        step = self._layers.index.producer(x)
        return step.data_inputs if step is not None and self._is_inlined(step) else ()

    def _results_of_readers(self, x: Tensor) -> Collection[Tensor]:
        return [step.outputs[0] for step in self.readers(x) if self._is_inlined(step)]

    def _is_inlined(self, step: Step) -> bool:
        return step.kind in _INLINED or (step.kind == "REDUCE" and self._may_be_spelled_out(step))

    def _may_be_spelled_out(self, reduction: Step) -> bool:
        terms = self._terms(reduction)
        return set(terms) != {1} and abs(math.prod(terms)) <= _FEW_TERMS

    def _terms(self, reduction: Step) -> list[int]:
        """The lengths of the reduced axes."""
        axes = self._layers.typed(reduction).axes
        return [dim for axis, dim in enumerate(reduction.inputs[0].shape[:]) if axes >> axis & 1]

    def _reduces(self, step: Step, after: Step) -> bool:
        """Whether it may get a reduction's kernel. Along the axes that `after` reduces, both get one or neither."""
        is_short_by_profile = after.kind in _REDUCING and -1 in self._terms(after)
        if (
            step.kind in _PRODUCTS
        ):  # It needs a single row or column. An attention's sums along the axis of its softmax.
            is_thin = step.kind == "EINSUM" or min(step.outputs[0].shape[-2:], default=1) <= 1
            return is_thin and (not is_short_by_profile or any(is_constant(self._layers, x) for x in step.inputs))
        if step.kind == "POOLING":
            return bool(max(step.outputs[0].shape[2:]) <= 1)
        if step.kind not in _REDUCING:
            return False
        terms, typed = self._terms(step), self._layers.typed
        is_long = -1 in terms or math.prod(terms) > _FEW_TERMS
        return is_long and not (is_short_by_profile and typed(step).axes == typed(after).axes)


def _lengths(dims: Iterable[int]) -> list[int]:
    return [dim for dim in dims if dim != 1]


def _within_kernel(starts: Iterable[Tensor], neighbours: Callable[[Tensor], Collection[Tensor]]) -> set[Tensor]:
    found = level = set(starts)
    for _ in range(_KERNEL_DEPTH):
        if not (level := {y for x in level for y in neighbours(x)} - found):
            break
        found = found | level
    return found
