"""If."""

from __future__ import annotations

from onnx2trt_py.arrays.primitives import checks
from onnx2trt_py.arrays.primitives.conditional import Conditional
from onnx2trt_py.arrays.primitives.counts import as_size
from onnx2trt_py.arrays.value import Value
from onnx2trt_py.emit.conditions import decided
from onnx2trt_py.errors import invalid
from onnx2trt_py.importer.context import Context, OpenIf
from onnx2trt_py.importer.lenient import outlines
from onnx2trt_py.importer.lenient.ranks import foreseen_results, usable_branch
from onnx2trt_py.importer.lenient.verdicts import take
from onnx2trt_py.importer.registry import converter
from onnx2trt_py.importer.walk import Item, import_subgraph
from onnx2trt_py.model.graph import Graph
from onnx2trt_py.ops.control.containers import as_scalar, as_tensor, merge
from onnx2trt_py.overriding import overriding
from onnx2trt_py.symbolic import dtypes


@converter("If")
def if_(ctx: Context, condition: Value, *, then_branch: Graph, else_branch: Graph) -> list[Item]:
    """Unless constants or the profiles decide it, the branches must give equal ranks, or only one a usable rank."""
    condition = as_condition(condition)
    graphs, constant = {True: then_branch, False: else_branch}, condition.try_constant()
    if constant is not None and not ctx.open_branches:
        return _import_alone(ctx, graphs[bool(constant)])
    known = decided(ctx, condition.tensor(), ctx.size_ranges) if constant is None else bool(constant)
    # PyTorch's squeeze(dim) leaves a branch whose rank later nodes cannot take. Even known sizes may choose that one,
    # and the model is still valid while the branch around this If is not taken.
    is_on_sizes = known is not None or ctx.layers.index.is_from_shapes(condition.tensor())
    if is_on_sizes:
        foreseen = (foreseen_results(ctx, graph) for graph in graphs.values())
        way = usable_branch(ctx, *foreseen, surely=known is not None)
        if way is not None and way != known:
            return _requiring(ctx, condition, way, _import_alone(ctx, graphs[way]))
    if known is not None:
        return _import_alone(ctx, graphs[known])
    if len(then_branch.outputs) != len(else_branch.outputs):
        raise invalid(f"the branches have {len(then_branch.outputs)} and {len(else_branch.outputs)} outputs")
    conditional = Conditional(condition)
    if_true, if_false = (_import_branch(ctx, conditional, graph) for graph in graphs.values())
    if is_on_sizes:  # Not all operators' ranks can be foreseen.
        way = usable_branch(ctx, [*map(_outline, if_true)], [*map(_outline, if_false)], surely=False)
        if way is not None:
            return _requiring(ctx, condition, way, if_true if way else if_false)
    if all(isinstance(item, Value) for item in if_true + if_false):
        return [*conditional.outputs([*map(as_tensor, if_true)], [*map(as_tensor, if_false)])]
    return [merge(ctx, pair, conditional.choose) for pair in zip(if_false, if_true, strict=True)]


def as_condition(item: Item) -> Value:
    condition = as_scalar(item)
    if condition.dtype != dtypes.BOOL:
        raise invalid(f"a condition must be bool, and is {condition!r}")
    return condition


def _import_branch(ctx: Context, conditional: Conditional, graph: Graph) -> list[Item]:
    with conditional.branch() as read, ctx.scopes.nested(levels=0):
        for name in graph.captures:
            item = ctx.scopes.lookup(name)
            ctx.scopes.define(name, read(item) if isinstance(item, Value) else item)
        with overriding(ctx, "branch_faults", []):
            results = _import_alone(ctx, graph)
            for fails in ctx.branch_faults:  # A NaN from further up may not have got past a Relu or a comparison.
                results = [checks.spoiled(fails, x) if isinstance(x, Value) else x for x in results]
        return results


def _import_alone(ctx: Context, graph: Graph) -> list[Item]:
    with overriding(ctx, "open_ifs", [*ctx.open_ifs, OpenIf(ctx.body, ctx.node.outputs, graph)]):
        return import_subgraph(ctx, graph, [])


def _requiring(ctx: Context, condition: Value, way: bool, results: list[Item]) -> list[Item]:
    """The results of one branch, in a run that is invalid if the condition chooses the other."""
    branch = "then" if way else "else"
    take(ctx, f"only the {branch} branch gives a usable rank, so the input shapes must choose it")
    fails = as_size(~condition if way else condition)
    problem = f"the If must take its {branch} branch, which alone gives a usable rank: check the input shapes"
    if ctx.open_branches and not ctx.loop_depth and not checks.can_assert(ctx, fails):
        ctx.branch_faults.append(ctx.value(fails) > 0)
    return [checks.require(x, fails, problem) if isinstance(x, Value) else x for x in results]


def _outline(item: Item) -> outlines.Outline:
    return outlines.of_value(item) if isinstance(item, Value) else outlines.UNKNOWN
