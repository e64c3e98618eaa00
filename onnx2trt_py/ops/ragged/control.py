"""Branches, inner loops and sequences."""

from __future__ import annotations

from typing import Any

from onnx2trt_py import arrays as xp
from onnx2trt_py.arrays.primitives.choice import check_alike, pick
from onnx2trt_py.arrays.ragged import movement
from onnx2trt_py.arrays.ragged.array import AnyArray, Ragged
from onnx2trt_py.arrays.value import Value
from onnx2trt_py.errors import invalid
from onnx2trt_py.importer.context import Context
from onnx2trt_py.importer.ragged import Plain, rule
from onnx2trt_py.importer.walk import Item, import_subgraph
from onnx2trt_py.model.graph import Graph
from onnx2trt_py.ops.control.branches import as_condition
from onnx2trt_py.ops.control.containers import Tensors, as_sequence, merge


@rule("If", always=True, only_in_loops=True)
def if_(plain: Plain, condition: AnyArray, *, then_branch: Graph, else_branch: Graph) -> list[Item]:
    """Both branches are computed."""
    ctx, flag = plain.ctx, as_condition(condition)
    if (known := flag.try_constant()) is not None:
        return import_subgraph(ctx, then_branch if known else else_branch, [])
    if len(then_branch.outputs) != len(else_branch.outputs):
        raise invalid(f"the branches have {len(then_branch.outputs)} and {len(else_branch.outputs)} outputs")

    pairs = zip(_branch(ctx, then_branch, flag), _branch(ctx, else_branch, ~flag), strict=True)
    return [_choose(ctx, flag, a, b) for a, b in pairs]


def _choose(ctx: Context, flag: Value, a: Item, b: Item) -> Item:
    if not isinstance(a, Value | Ragged) or not isinstance(b, Value | Ragged):
        return merge(ctx, [b, a], lambda pair: pick(flag.astype(xp.int64), pair))
    check_alike([xp.zeros([1] * x.rank, dtype=x.dtype) for x in (a, b)])
    if isinstance(a, Value) and isinstance(b, Value) and a.shape == b.shape:
        return xp.where(flag, a, b)
    return movement.select(flag, a, b)


def _branch(ctx: Context, graph: Graph, is_taken: Value) -> list[Item]:
    with ctx.in_branch(lambda: is_taken):
        return import_subgraph(ctx, graph, [])


@rule("Loop", only_in_loops=True)
def loop(plain: Plain, *inputs: Item | None, **_: Any) -> Any:
    return plain(*inputs)


@rule("SequenceInsert", only_in_loops=True)
def sequence_insert(plain: Plain, sequence: Item, x: Ragged, position: Value | None = None) -> Tensors:
    if position is not None:
        raise x.refusal("SequenceInsert with a position")
    return as_sequence(sequence).appended(x)
