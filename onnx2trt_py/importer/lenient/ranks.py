"""The rank that a value must have for the nodes after it, where the file or an If leaves it open.

Each candidate is carried through those nodes without emitting a layer, until all but one have met a node that cannot
take them. Scripted modules test a rank before they use it, so small integers are carried too, and decide further Ifs.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from enum import IntEnum
from typing import Any

from onnx2trt_py.arrays.value import Value
from onnx2trt_py.errors import ModelError
from onnx2trt_py.importer.context import Context
from onnx2trt_py.importer.lenient import outlines
from onnx2trt_py.importer.lenient.outlines import UNKNOWN, Outline
from onnx2trt_py.model.graph import Body, Graph, Node
from onnx2trt_py.symbolic.shapes import MAX_RANK

_HORIZON = 1000  # Nodes, for a search that need not find anything.
_MALFORMED = (ModelError, LookupError, TypeError, ValueError)  # The node's import says what is wrong with it.


class _Misfit(IntEnum):
    NONE = 0
    DOUBTFUL = 1  # With what the file declares, or with a node in a branch that may not be taken.
    CERTAIN = 2


class _Scope(dict[str, Outline]):
    def __init__(self, body: Body, outer: Callable[[str], Outline], given: Mapping[str, Outline] = {}) -> None:
        super().__init__(given)
        self._initializers, self._outer = body.initializers_by_name if isinstance(body, Graph) else {}, outer

    def __missing__(self, name: str) -> Outline:
        if (stored := self._initializers.get(name)) is None:
            return self._outer(name)
        return self.setdefault(name, outlines.of_constant(stored.shape, stored.read))


def input_rank(ctx: Context, name: str) -> int | None:
    ranks = _fitting(ctx, [{name: outlines.of_rank(rank)} for rank in range(MAX_RANK + 1)], 0, _Misfit.DOUBTFUL)
    return ranks[-1] if len(ranks) == 1 or ranks == [0, 1] else None  # Arithmetic with a vector takes a scalar too.


def input_channels(ctx: Context, name: str) -> int | None:
    """The length of axis 1, if a convolution reads the input."""
    graph = ctx.model.graph
    shapes = {one.name: one.shape for one in graph.initializers}
    for node in graph.nodes:
        if node.op_type == "Constant" and node.outputs and node.proto.attribute:
            shapes[node.outputs[0]] = tuple(node.proto.attribute[0].t.dims)
        elif node.op_type == "Conv" and node.inputs[:-1][:1] == [name] and len(shapes.get(node.inputs[1], ())) > 2:
            return int(shapes[node.inputs[1]][1] * node.attributes().get("group", 1))
    return None


def foreseen_results(ctx: Context, branch: Graph) -> list[Outline]:
    """What a branch of the current If would give."""
    return _through_branch(ctx, branch, lambda name: _imported(ctx, name))[0]


def usable_branch(
    ctx: Context, if_true: Sequence[Outline], if_false: Sequence[Outline], *, surely: bool
) -> bool | None:
    """For the current If, if its branches give different ranks and later nodes can take only those of one."""
    if not any(a.ranks.isdisjoint(b.ranks) for a, b in zip(if_true, if_false, strict=False)):
        return None
    candidates = [dict(zip(ctx.node.outputs, results, strict=False)) for results in (if_false, if_true)]
    start = _after(ctx.body, ctx.node.outputs)
    left = _fitting(ctx, candidates, start, _Misfit.CERTAIN if surely else _Misfit.DOUBTFUL)
    return bool(left[0]) if len(left) == 1 else None


def _after(body: Body, outputs: Sequence[str]) -> int:
    return next((at + 1 for at, node in enumerate(body.nodes) if node.outputs == outputs), len(body.nodes))


def _fitting(ctx: Context, candidates: list[dict[str, Outline]], start: int, counts_from: _Misfit) -> list[int]:
    """The positions of the candidates that fit best. A node that fits none of them says nothing."""
    runs = {index: _misfits(ctx, given, start) for index, given in enumerate(candidates)}
    for _ in range(_HORIZON) if counts_from == _Misfit.CERTAIN else itertools.count():
        found = {index: next(run, None) for index, run in runs.items()}
        if None in found.values() or len(runs) == 1:
            break
        least = min(one or 0 for one in found.values())
        runs = {index: runs[index] for index, one in found.items() if one == least or (one or 0) < counts_from}
    return list(runs)


def _misfits(ctx: Context, given: Mapping[str, Outline], start: int) -> Iterator[_Misfit]:
    """One for each node from `start` on, also beyond the branches that are being imported, and then for each output."""
    body, around, declared = ctx.body, list(ctx.open_ifs), []
    while True:
        scope = _Scope(body, lambda name: _imported(ctx, name), given)
        for node in itertools.islice(body.nodes, start, None):
            yield _through_node(ctx, node, scope)
        for port in body.outputs if isinstance(body, Graph) else ():
            fits = not port.dimensions or len(port.dimensions) in scope[port.name].ranks
            declared.append(_Misfit.NONE if fits else _Misfit.DOUBTFUL)
        if not around or around[-1].branch is not body:
            yield from declared
            return
        outer = around.pop()
        given = dict(zip(outer.outputs, map(scope.__getitem__, body.output_names), strict=False))
        body, start = outer.body, _after(outer.body, outer.outputs)


def _imported(ctx: Context, name: str) -> Outline:
    item = ctx.scopes.lookup(name) if name in ctx.scopes else None
    return outlines.of_value(item) if isinstance(item, Value) else UNKNOWN


def _through_node(ctx: Context, node: Node, scope: _Scope) -> _Misfit:
    results: list[Outline] = []
    misfit = _Misfit.NONE
    try:
        inputs = [scope[name] for name in node.inputs if name]
        if not node.domain and node.op_type == "If":
            results, misfit = _through_if(ctx, node, inputs[0], scope)
        elif not node.domain and not node.subgraphs():
            attributes: dict[str, Any] = node.attributes()
            demands = outlines.demands(node.op_type, inputs, attributes, ctx.frame.opsets.get("", 0))
            misfit = _Misfit.CERTAIN if any(a.isdisjoint(inputs[0].ranks) for a in demands) else _Misfit.NONE
            results = outlines.results(node.op_type, inputs, attributes, len(node.outputs))
    except _MALFORMED:
        pass
    scope.update(zip(node.outputs, itertools.chain(results, itertools.repeat(UNKNOWN)), strict=False))
    return misfit


def _through_if(ctx: Context, node: Node, condition: Outline, scope: _Scope) -> tuple[list[Outline], _Misfit]:
    graphs = dict(zip((one.name for one in node.proto.attribute), node.subgraphs(), strict=True))
    ways = [True, False] if condition.number is None else [bool(condition.number)]
    branches = [graphs["then_branch" if way else "else_branch"] for way in ways]
    results, misfits = zip(*(_through_branch(ctx, branch, scope.__getitem__) for branch in branches), strict=True)
    misfit = misfits[0] if len(set(misfits)) == 1 else _Misfit.DOUBTFUL
    return [outlines.one_of(each) for each in zip(*results, strict=True)], misfit


def _through_branch(ctx: Context, branch: Graph, outer: Callable[[str], Outline]) -> tuple[list[Outline], _Misfit]:
    scope = _Scope(branch, outer)
    try:
        misfit = max((_through_node(ctx, node, scope) for node in branch.nodes), default=_Misfit.NONE)
        return [scope[name] for name in branch.output_names], misfit
    except _MALFORMED:
        return [UNKNOWN] * len(branch.outputs), _Misfit.NONE
