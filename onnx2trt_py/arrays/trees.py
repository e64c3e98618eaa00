"""Nested tuples, lists and dictionaries of arrays, which JAX calls pytrees."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any


def tree_map(function: Callable[..., Any], tree: Any, *others: Any) -> Any:
    if any(_structure(other) != _structure(tree) for other in others):
        raise TypeError(f"{tree!r:.200} and {others[0]!r:.200} are nested differently")
    if isinstance(tree, dict):
        return {key: tree_map(function, *(one[key] for one in (tree, *others))) for key in sorted(tree)}
    if isinstance(tree, tuple | list):
        items = [tree_map(function, *group) for group in zip(tree, *others, strict=True)]
        return getattr(tree, "_make", type(tree))(items)
    return None if tree is None else function(tree, *others)


def _structure(tree: Any) -> object:
    if isinstance(tree, dict):
        return set(tree)
    return len(tree) if isinstance(tree, tuple | list) else "none" if tree is None else "leaf"


def leaves(tree: Any) -> list[Any]:
    found: list[Any] = []
    tree_map(found.append, tree)
    return found


def rebuilt(tree: Any, new_leaves: Iterable[Any]) -> Any:
    supply = iter(new_leaves)
    return tree_map(lambda _: next(supply), tree)
