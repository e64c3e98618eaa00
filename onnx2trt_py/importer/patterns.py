"""Patterns of nodes, written as the forward graph: `op.Log(op.Add("x", "one"))`. A string labels an operand."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Protocol, TypeAlias


@dataclass(frozen=True)
class Call:
    """A standard node with one output. `...` as its last input stands for any further ones."""

    op_type: str
    inputs: tuple[Any, ...]
    may_have: tuple[str, ...] = ()  # Attributes. Any other is left to the node's converter to judge.
    label: str = ""

    @cached_property
    def needs(self) -> set[str]:
        """The operators that every match has."""
        return {self.op_type}.union(*map(_needs, self.inputs))

    @cached_property
    def listed_inputs(self) -> tuple[Pattern, ...]:
        return tuple(one for one in self.inputs if one is not ...)

    def named(self, label: str) -> Call:
        """Lets the rewrite see the node. A node that occurs twice in a pattern needs a label."""
        return replace(self, label=label)


class Either(NamedTuple):
    choices: tuple[Pattern, ...]


class Traced(NamedTuple):
    """An operand whose value came from these nodes, which are converted as usual.

    It is matched by values, so it sees through nodes that change nothing, and into callers and outer graphs.
    """

    label: str
    origin: Pattern


Pattern: TypeAlias = str | Call | Either | Traced


def either(*choices: Pattern) -> Either:
    """The first that matches."""
    return Either(choices)


def _needs(pattern: Pattern) -> set[str]:
    if isinstance(pattern, Either):
        return set.intersection(*map(_needs, pattern.choices))
    return pattern.needs if isinstance(pattern, Call) else set()


class _Operators:
    def __getattr__(self, op_type: str) -> Callable[..., Call]:
        return lambda *inputs, may_have="": Call(op_type, inputs, tuple(may_have.split()))


op = _Operators()


class Source(Protocol):
    """A node, whose inputs are names or values."""

    @property
    def inputs(self) -> Sequence[Any]: ...


class PartialMatch(NamedTuple):
    """What a pattern has met so far. The first two are by label."""

    operands: dict[str, Any]
    labelled: dict[str, Any]
    nodes: tuple[Any, ...]
    traced: tuple[Traced, ...]


NOTHING = PartialMatch({}, {}, (), ())


def match(
    pattern: Pattern, result: Any, source: Callable[[Any, Call], Source | None], found: PartialMatch
) -> PartialMatch | None:
    """`source` gives the node behind a result, if that is the call's kind of node."""
    if isinstance(pattern, str):
        earlier = found.operands.get(pattern, result)
        is_same = earlier is result or (isinstance(result, str) and earlier == result)
        return PartialMatch(found.operands | {pattern: result}, *found[1:]) if is_same else None
    if isinstance(pattern, Traced):
        return match(pattern.label, result, source, found._replace(traced=(*found.traced, pattern)))
    if isinstance(pattern, Either):
        for choice in pattern.choices:
            if chosen := match(choice, result, source, found):
                return chosen
        return None
    if (node := source(result, pattern)) is None:
        return None
    if pattern.label in found.labelled:
        return found if found.labelled[pattern.label] is node else None
    inputs = pattern.listed_inputs
    if len(node.inputs) < len(inputs) or (len(node.inputs) > len(inputs) and ... not in pattern.inputs):
        return None
    labelled = found.labelled | {pattern.label: node} if pattern.label else found.labelled
    further: PartialMatch | None = PartialMatch(found.operands, labelled, (*found.nodes, node), found.traced)
    for inner, operand in zip(inputs, node.inputs, strict=False):
        further = further and match(inner, operand, source, further)
    return further
