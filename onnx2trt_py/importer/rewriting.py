"""Converts several nodes as one, and leaves out those of them that then serve nothing."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import chain
from typing import Any, NamedTuple, TypeAlias

from onnx2trt_py.arrays.value import Value
from onnx2trt_py.errors import invalid
from onnx2trt_py.importer import dispatch, patterns
from onnx2trt_py.importer.context import Context, Origin
from onnx2trt_py.importer.patterns import Call, PartialMatch
from onnx2trt_py.importer.registry import Converter
from onnx2trt_py.model.graph import Body, Node

Emit: TypeAlias = Callable[[], Value]


class Rewrite(NamedTuple):
    name: str
    pattern: Call
    plan: Callable[[Match], Emit | None]  # Adds no layer, and gives None if the values do not fit.
    concerns: Callable[[Context, Body], bool] = lambda ctx, body: True  # Spares other models the search.


REWRITES: list[Rewrite] = []
"""Filled by `onnx2trt_py.rewrites`."""


@dataclass(frozen=True)
class Match:
    """A pattern's operands and labelled nodes, by label."""

    ctx: Context
    operands: dict[str, Any]
    nodes: dict[str, Node | Origin]
    names: Sequence[str]  # Of all the nodes that it stands for.

    def __contains__(self, label: str) -> bool:
        return label in self.operands or label in self.nodes

    def __getitem__(self, label: str) -> Value:
        """An operand, or the result of a traced node."""
        node = self.nodes.get(label)
        item = node.result if isinstance(node, Origin) else self.operands[label]
        if not isinstance(item, Value):
            raise invalid(f"'{label}' is no tensor")
        return item

    def attribute(self, label: str, name: str, default: Any = None) -> Any:
        node = self.nodes[label]
        return (node.attributes if isinstance(node, Origin) else node.attributes()).get(name, default)


class Fused(Node):
    """The last node of a match, standing for all of them."""

    __slots__ = ("emit",)

    def __init__(self, last: Node, emit: Emit) -> None:
        for field in Node.__slots__:
            setattr(self, field, getattr(last, field))
        self.inputs, self.emit = [], emit


def nodes_to_import(ctx: Context, body: Body, is_healthy: Callable[[], bool] = lambda: True) -> Iterator[Node]:
    """The body's nodes. Each must be imported before the next is asked for."""
    if not ctx.settings.fuse:
        return iter(body.nodes)
    return _Rewriter(ctx, body, is_healthy).nodes()


class _Rewriter:
    """Wiring shows before the import, but whether the values fit shows only at a match's last node.

    So the nodes that only a match needs wait for that one, and are imported after all if no rewrite takes them.
    """

    def __init__(self, ctx: Context, body: Body, is_healthy: Callable[[], bool]) -> None:
        self._ctx, self._body, self._is_healthy = ctx, body, is_healthy
        self._ending_in: dict[str, list[Rewrite]] = {}
        operators = {node.op_type for node in body.nodes}
        is_concerned = cache(lambda concerns: concerns(ctx, body))
        for rewrite in REWRITES:
            if rewrite.pattern.needs <= operators and is_concerned(rewrite.concerns):
                self._ending_in.setdefault(rewrite.pattern.op_type, []).append(rewrite)
        self._matches: dict[Node, Iterator[tuple[Rewrite, PartialMatch]]] = {}
        self._waiting: dict[Node, list[Node]] = {}  # By the last node.
        self._attribute_names: dict[Node, set[str] | None] = {}  # None where no built-in converter gets the node.

    def nodes(self) -> Iterator[Node]:
        postponed: set[Node] = set()
        for node in reversed(self._body.nodes):  # Where matches overlap, the later one has the first choice.
            if node.op_type in self._ending_in and (first := next(matches := self._match(node), None)):
                self._matches[node] = chain([first], matches)
                if node not in postponed and len(first[1].nodes) > 1:
                    self._waiting[node] = self._private(first[1])
                    postponed.update(self._waiting[node])
        for node in self._body.nodes:
            if node not in postponed:
                yield from self._resolve(node) if node in self._matches else (node,)

    def _resolve(self, last: Node) -> Iterator[Node]:
        waiting = self._waiting.get(last, [])
        for rewrite, found in self._matches.pop(last, ()):
            private = self._private(found) if waiting else []
            for node in waiting:
                if node not in private:
                    yield from self._resolve(node)
            waiting = [node for node in waiting if node in private]
            if self._is_healthy() and (emit := self._plan(rewrite, found)):
                self._ctx.log.verbose(f"Rewriting node: {last.name} as {rewrite.name}")
                yield Fused(last, emit)
                return
        for node in waiting:
            yield from self._resolve(node)
        yield last

    def _match(self, last: Node) -> Iterator[tuple[Rewrite, PartialMatch]]:
        """One by one, since the first is usually taken."""
        result = next(iter(last.outputs), "")
        for rewrite in self._ending_in[last.op_type]:
            if found := patterns.match(rewrite.pattern, result, self._node_behind, patterns.NOTHING):
                yield rewrite, found

    def _plan(self, rewrite: Rewrite, wired: PartialMatch) -> Emit | None:
        ctx = self._ctx
        try:
            found = wired._replace(operands={label: ctx.scopes.lookup(name) for label, name in wired.operands.items()})
            for label, origin in wired.traced:
                if (further := patterns.match(origin, found.operands[label], self._origin_of, found)) is None:
                    return None
                found = further
            return rewrite.plan(Match(ctx, found.operands, found.labelled, [node.name for node in found.nodes]))
        except Exception:  # A malformed node, which says what is wrong with it when it is converted on its own.
            return None

    def _private(self, found: PartialMatch) -> list[Node]:
        """The inner nodes whose results nothing else needs, in an order for importing them."""
        last, *inner = found.nodes
        private = [last]
        for node in sorted(set(inner), key=self._positions.__getitem__, reverse=True):
            (name,) = node.outputs
            is_needed = name in self._outputs or name in found.operands.values()
            if not is_needed and all(user in private for user in self._body.users[name]):
                private.append(node)
        return private[:0:-1]

    def _node_behind(self, name: str, call: Call) -> Node | None:
        """Only one that the built-in converter would get."""
        node, ctx = self._producers.get(name), self._ctx
        if node is None or node.op_type != call.op_type or node.domain or len(node.outputs) != 1:
            return None
        if node not in self._attribute_names:
            converter = dispatch.route(ctx, node, ctx.frame.opsets.get("", 0), {})
            is_built_in = isinstance(converter, Converter) and converter.is_built_in
            self._attribute_names[node] = {one.name for one in node.proto.attribute} if is_built_in else None
        names = self._attribute_names[node]
        return node if names is not None and names.issubset(call.may_have) else None

    def _origin_of(self, item: Any, call: Call) -> Origin | None:
        origin = self._ctx.origins.get(item)
        return origin if origin and origin.op_type == call.op_type else None

    @cached_property
    def _producers(self) -> dict[str, Node]:
        """None at all if a name is defined twice, which importing each node reports."""
        pairs = [(name, node) for node in self._body.nodes for name in node.outputs if name]
        producers = dict(pairs)
        return producers if len(producers) == len(pairs) and self._body.given.isdisjoint(producers) else {}

    @cached_property
    def _positions(self) -> dict[Node, int]:
        return {node: position for position, node in enumerate(self._body.nodes)}

    @cached_property
    def _outputs(self) -> set[str]:
        return set(self._body.output_names)
