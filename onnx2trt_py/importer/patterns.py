"""Converts several nodes as one, and leaves out those of them that then serve nothing."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Callable, Container, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

from onnx2trt_py.arrays.value import Value
from onnx2trt_py.importer import dispatch
from onnx2trt_py.importer.context import Context
from onnx2trt_py.importer.registry import Converter
from onnx2trt_py.model.graph import Body, Node

Emit: TypeAlias = Callable[[], Value]


@dataclass(frozen=True)
class Match:
    """Nodes that are wired as a pattern. Whether its values fit shows when the last one's turn comes."""

    last: Node
    inner: Sequence[Node]  # Each after those that use it.
    operands: Sequence[str]
    plan: Callable[[], Emit | None]  # Reads nothing but the operands, and adds no layer.
    simpler: Callable[[], Match | None]  # To try next, with fewer of the same nodes.


class Fused(Node):
    """The last node of a match, standing for all of them."""

    __slots__ = ("emit",)

    def __init__(self, last: Node, emit: Emit) -> None:
        for field in Node.__slots__:
            setattr(self, field, getattr(last, field))
        self.inputs, self.emit = [], emit


class Wiring:
    """Which node of a graph or function gives each name, and how often the name is used."""

    def __init__(self, ctx: Context, body: Body) -> None:
        self.ctx = ctx
        self.nodes = body.nodes
        self._body = body
        self._built_in: dict[str, bool] = {}

    @cached_property
    def _producers(self) -> dict[str, Node]:
        """None at all if a name is defined twice, which importing each node reports."""
        pairs = [(name, node) for node in self.nodes for name in node.outputs if name]
        producers = dict(pairs)
        return producers if len(producers) == len(pairs) and self._body.given.isdisjoint(producers) else {}

    @cached_property
    def _uses(self) -> Counter[str]:
        return Counter(itertools.chain(self._body.output_names, *map(Node.needs, self.nodes)))

    def producer(self, name: str, op_type: str, input_count: int, attribute: str | None = None) -> Node | None:
        node = self._producers.get(name)
        return node if node and node.op_type == op_type and self.is_plain(node, input_count, attribute) else None

    def is_plain(self, node: Node, input_count: int, attribute: str | None = None) -> bool:
        """Whether the built-in converter would get it, with just these inputs and at most this attribute."""
        return (
            not node.domain
            and len(node.inputs) == input_count
            and len(node.outputs) == 1
            and node.has_no_attribute_but(attribute)
            and self._is_built_in(node)
        )

    def _is_built_in(self, node: Node) -> bool:
        if node.op_type not in self._built_in:
            found = dispatch.route(self.ctx, node, self.ctx.frame.opsets.get("", 0), {})
            self._built_in[node.op_type] = isinstance(found, Converter) and found.is_built_in
        return self._built_in[node.op_type]

    def private(self, match: Match, kept: Container[Node]) -> list[Node]:
        """The inner nodes whose results nothing else needs, in an order for importing them."""
        uses, private = list(match.last.inputs), []
        for node in match.inner:
            (name,) = node.outputs
            is_needed = uses.count(name) < self._uses[name] or name in match.operands or node in kept
            if not is_needed and node not in private:
                private.append(node)
                uses += node.inputs
        return private[::-1]


FINDERS: list[Callable[[Wiring], Iterator[Match]]] = []


def nodes_to_import(ctx: Context, body: Body, is_healthy: Callable[[], bool] = lambda: True) -> Iterator[Node]:
    """The body's nodes. Each must be imported before the next is asked for."""
    if not ctx.options.fuse or any(one.needs_every_node for one in ctx.options.passes):
        yield from body.nodes
        return
    wiring = Wiring(ctx, body)
    matches = {match.last: match for find in FINDERS for match in find(wiring)}
    waiting = {last: wiring.private(match, matches) for last, match in matches.items()}
    postponed = set().union(*waiting.values())
    for node in body.nodes:
        if node in matches:
            yield from _resolve(wiring, matches[node], waiting[node], matches, is_healthy)
        elif node not in postponed:
            yield node


def _resolve(
    wiring: Wiring, match: Match, postponed: list[Node], kept: Container[Node], is_healthy: Callable[[], bool]
) -> Iterator[Node]:
    if is_healthy() and (emit := _planned(match)):
        yield Fused(match.last, emit)
    elif simpler := match.simpler():
        private = wiring.private(simpler, kept)
        yield from (node for node in postponed if node not in private)
        yield from _resolve(wiring, simpler, [node for node in postponed if node in private], kept, is_healthy)
    else:
        yield from (*postponed, match.last)


def _planned(match: Match) -> Emit | None:
    try:
        return match.plan()
    except Exception:  # A malformed node, which says what is wrong with it when it is converted on its own.
        return None
