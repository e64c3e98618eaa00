"""If."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from onnx2trt_py.errors import invalid
from onnx2trt_py.importer import dtypes, shape
from onnx2trt_py.importer.context import Context
from onnx2trt_py.importer.registry import converter
from onnx2trt_py.importer.shape import Dim
from onnx2trt_py.importer.value import Value
from onnx2trt_py.importer.walk import Item, import_subgraph
from onnx2trt_py.model.graph import Graph
from onnx2trt_py.ops.control.choice import check_alike, chosen_dim, crop, have_one_shape, pad_alike
from onnx2trt_py.ops.control.containers import as_scalar, merge
from onnx2trt_py.ops.control.lineage import as_size, wrap_boundary
from onnx2trt_py.ops.control.repetition import is_in_loop


@converter("If")
def if_(ctx: Context, condition: Value, *, then_branch: Graph, else_branch: Graph) -> list[Item]:
    """Unless the condition is known at import, the branches must give equal ranks."""
    condition = as_condition(condition)
    if (known := condition.try_constant()) is not None:
        return import_subgraph(ctx, then_branch if known else else_branch, [])
    if len(then_branch.outputs) != len(else_branch.outputs):
        raise invalid(f"the branches have {len(then_branch.outputs)} and {len(else_branch.outputs)} outputs")
    if_true, if_false = import_subgraph(ctx, then_branch, []), import_subgraph(ctx, else_branch, [])
    conditional = _Conditional(condition)
    return [merge(ctx, pair, conditional.choose) for pair in zip(if_false, if_true, strict=True)]


def as_condition(item: Item) -> Value:
    condition = as_scalar(item)
    if condition.dtype != dtypes.BOOL:
        raise invalid(f"a condition must be bool, and is {condition!r}")
    return condition


class _Conditional:
    """It has no input layers: with them, TensorRT fails to build a branch that holds a loop or computes a size."""

    def __init__(self, condition: Value) -> None:
        self._ctx = condition.ctx
        self._condition = condition

    @cached_property
    def _conditional(self) -> Any:
        conditional = self._ctx.network.add_if_conditional()
        conditional.set_condition(self._condition.tensor())
        return conditional

    @cached_property
    def _taken(self) -> Dim:
        return as_size(self._condition)

    def choose(self, pair: Sequence[Value]) -> Value:
        """The else branch's value comes first."""
        check_alike(pair)
        if have_one_shape(pair):
            return self._choose_sizes(pair) if all(map(_holds_sizes, pair)) else self._output(pair)
        # No size may depend on a loop's trip, so there TensorRT is left to find that the shapes are equal.
        if is_in_loop(self._ctx) and not any(map(_differ, pair[0].shape, pair[1].shape)):
            return self._output(pair)
        # A conditional's own output fails at run time when the lengths differ.
        return crop(self._output(pad_alike(pair)), self._taken, [one.shape for one in pair])

    def _choose_sizes(self, pair: Sequence[Value]) -> Value:
        """Keeps them usable as sizes, which a conditional's output is not."""
        dims = [chosen_dim(self._taken, both) for both in zip(pair[0].dims(), pair[1].dims(), strict=True)]
        return self._ctx.folded(np.array(dims, dtype=object).reshape(shape.fixed(pair[0].shape)), pair[0].dtype)

    def _output(self, pair: Sequence[Value]) -> Value:
        if_false, if_true = pair
        layer = self._conditional.add_output(if_true.tensor(), if_false.tensor())
        dims = [a if a == b else None for a, b in zip(if_true.shape, if_false.shape, strict=True)]
        return wrap_boundary(self._ctx, layer, if_true, dims)


def _holds_sizes(value: Value) -> bool:
    is_short = value.known is not None and value.known.size <= 2 * shape.MAX_RANK
    return is_short and value.dtype in (dtypes.INT32, dtypes.INT64)


def _differ(a: Dim, b: Dim) -> bool:
    return shape.equal(a, b) == 0
