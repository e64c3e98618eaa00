"""Two branches, of which a condition picks one at run time."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from onnx2trt_py.arrays.primitives.choice import check_alike, chosen_dim, crop, have_one_shape, pad_alike, seem_equal
from onnx2trt_py.arrays.primitives.counts import as_size
from onnx2trt_py.arrays.primitives.iteration import boundary_output
from onnx2trt_py.arrays.primitives.promotion import where
from onnx2trt_py.arrays.primitives.skipping import Branch, BranchInput, skip_heavy
from onnx2trt_py.backend.api import inputs_of
from onnx2trt_py.backend.features import Feature
from onnx2trt_py.backend.quirks import Quirk
from onnx2trt_py.symbolic import dtypes, shapes
from onnx2trt_py.symbolic.shapes import Dim

if TYPE_CHECKING:
    from onnx2trt_py.arrays.value import Value

_CONTROL = frozenset(["RECURRENCE", "CONDITION", "ASSERTION"])
_HEAVY = frozenset(["MATRIX_MULTIPLY", "EINSUM", "CONVOLUTION", "DECONVOLUTION", "ATTENTION_INPUT"])


class Conditional:
    """TensorRT skips only the layers behind a conditional's input layers, and cannot be trusted there.

    With loops or dynamic shapes behind them it crashes, fails or gives zeros. So the branches read their tensors
    through identities, which get input layers only once the branches have turned out plain. Other branches are
    computed and then selected from, and the heavy ones among them are skipped by a loop.
    """

    def __init__(self, condition: Value) -> None:
        self._emitter = condition.emitter
        self._condition = condition
        self._first_layer = self._emitter.network.num_layers
        self._branches: list[Branch] = []
        self._outer: dict[Value, Value] = {}  # What each identity reads.
        self._is_safe = False  # Whether the branches may lie behind input layers.
        self._selects = False  # Whether select layers take the conditional's place.

    @contextmanager
    def branch(self) -> Iterator[Callable[[Value], Value]]:
        """First the true branch, and then the false. Gives the function through which it reads outer values."""
        emitter, is_first = self._emitter, not self._branches
        first_layer = emitter.network.num_layers
        inputs: list[BranchInput] = []

        def is_taken() -> Value:
            return self._condition if is_first else ~self._condition

        def read(x: Value) -> Value:
            is_mostly_a_size = x.rank < 2 and not dtypes.is_float(x.dtype)
            if x.known is not None or x.recipe is not None or is_mostly_a_size or _is_padded(x):
                return x
            layer = emitter.network.add_identity(x)
            inner = emitter.result(layer, x.dtype, x.shape)
            inputs.append(BranchInput(layer, x, inner))
            self._outer[inner] = x
            return inner

        with emitter.in_branch(is_taken):
            yield read
        self._branches.append(Branch(inputs, range(first_layer, emitter.network.num_layers), is_taken))
        if not is_first:
            self._is_safe = not Quirk.GUARDED_BRANCHES.affects(emitter.trt) or self._is_plain()
            is_worthwhile = self._is_safe and self._is_worth_a_conditional()
            self._selects = Quirk.DYNAMIC_CONDITIONAL.affects(emitter.trt) and not is_worthwhile

    def outputs(self, if_true: Sequence[Value], if_false: Sequence[Value]) -> list[Value]:
        """All results at once. The branch that is not taken is then skipped, where that is safe."""
        if self._emitter.checks.is_reporting:  # What the checks find in a branch is read outside it.
            return [self.choose(pair) for pair in zip(if_false, if_true, strict=True)]
        if self._selects and not self._emitter.loop_depth:
            if_true, if_false = skip_heavy(self._emitter, self._branches, [if_true, if_false])
        results = [self.choose(pair) for pair in zip(if_false, if_true, strict=True)]
        if self._is_safe and "_conditional" in vars(self):
            for layer, _, _ in (entry for branch in self._branches for entry in branch.inputs):
                layer.set_input(0, self._conditional.add_input(layer.get_input(0)).get_output(0))
        return results

    def choose(self, pair: Sequence[Value]) -> Value:
        """One result, with both branches computed. The false branch's value comes first."""
        if_false, if_true = (self._outer.get(x, x) for x in pair)
        if if_false is if_true:
            return if_true
        check_alike(pair)
        if any(map(_is_padded, pair)) and not self._emitter.loop_depth:
            wholes = [one.cut_from if one.cut_from is not None and _is_padded(one) else one for one in pair]
            return crop(self._output(pad_alike(wholes)), self._taken, [one.shape for one in pair])
        if have_one_shape(pair):
            return self._choose_sizes(pair) if all(map(_holds_sizes, pair)) else self._output(pair)
        if self._emitter.loop_depth and all(map(seem_equal, pair[0].shape, pair[1].shape)):
            return self._output(pair)  # No size may depend on the trip, so TensorRT is left to find them equal.
        trt = self._emitter.trt
        if Feature.UNEQUAL_BRANCHES.is_in(trt) and not Quirk.BRANCH_LENGTHS.affects(trt):
            return self._output(pair)
        return crop(self._output(pad_alike(pair)), self._taken, [one.shape for one in pair])

    def _is_plain(self) -> bool:
        """Whether the branches have fixed shapes throughout, and no control flow of their own."""
        return not any(
            step.kind in _CONTROL or step.size_inputs or any(-1 in tensor.shape[:] for tensor in step.outputs)
            for step in self._emitter.layers.index.steps_since(self._first_layer)
        )

    def _is_worth_a_conditional(self) -> bool:
        """Beside dynamic shapes one may fail the build, so there it must have heavy work to skip."""
        steps = self._emitter.layers.index.steps_since(self._first_layer)
        is_static = not any(-1 in tensor.shape[:] for tensor in inputs_of(self._emitter.network))
        return is_static or any(step.kind in _HEAVY for step in steps)

    @cached_property
    def _conditional(self) -> Any:
        conditional = self._emitter.network.add_if_conditional()
        conditional.set_condition(self._condition.tensor())
        return conditional

    @cached_property
    def _taken(self) -> Dim:
        return as_size(self._condition)

    def _choose_sizes(self, pair: Sequence[Value]) -> Value:
        """Keeps them usable as sizes, which a conditional's output is not."""
        dims = [chosen_dim(self._taken, both) for both in zip(pair[0].dims(), pair[1].dims(), strict=True)]
        return self._emitter.folded(np.array(dims, dtype=object).reshape(shapes.fixed(pair[0].shape)), pair[0].dtype)

    def _output(self, pair: Sequence[Value]) -> Value:
        if_false, if_true = pair
        if self._selects:
            return where(self._condition, if_true, if_false)
        layer = self._conditional.add_output(if_true.tensor(), if_false.tensor())
        dims = [a if a == b else None for a, b in zip(if_true.shape, if_false.shape, strict=True)]
        return boundary_output(layer, if_true, dims)


def _is_padded(x: Value) -> bool:
    """Whether its lengths can stay on the GPU, if the tensor that it is cut from is read in its place."""
    return x.cut_from is not None and not all(map(x.emitter.checks.precedes_run, x.shape))


def _holds_sizes(value: Value) -> bool:
    is_short = value.known is not None and value.known.size <= 2 * shapes.MAX_RANK
    return is_short and value.dtype in (dtypes.INT32, dtypes.INT64)
