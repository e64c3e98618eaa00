"""Puts nodes in an order in which they can be imported."""

from __future__ import annotations

import heapq
from typing import Protocol, TypeVar

from onnx2trt_py.errors import invalid_graph


class _Node(Protocol):
    index: int
    name: str
    outputs: list[str]

    def needs(self) -> list[str]: ...


Node = TypeVar("Node", bound=_Node)


def sort_nodes(nodes: list[Node], given: set[str]) -> list[Node]:
    """Keeps the file's order as far as possible. `given` names the graph's inputs and initializers.

    Undefined and twice-defined names pass: they are reported on their node when it is imported.
    """
    if _is_sorted(nodes, given):
        return nodes

    producers = {name: node.index for node in reversed(nodes) for name in node.outputs if name and name not in given}
    parents = [[producers[name] for name in node.needs() if name in producers] for node in nodes]
    children: list[list[int]] = [[] for _ in nodes]
    for index, before in enumerate(parents):
        for parent in before:
            children[parent].append(index)
    waiting = [len(before) for before in parents]
    ready = [index for index, count in enumerate(waiting) if not count]
    ordered = []
    while ready:
        index = heapq.heappop(ready)
        ordered.append(nodes[index])
        for child in children[index]:
            waiting[child] -= 1
            if not waiting[child]:
                heapq.heappush(ready, child)
    if len(ordered) < len(nodes):
        names = [f"'{nodes[index].name}'" for index in _find_cycle(parents, waiting)]
        raise invalid_graph(f"the graph has a cycle through {len(names)} node(s): {', '.join(names[:10])}")
    return ordered


def _is_sorted(nodes: list[Node], given: set[str]) -> bool:
    to_come = {name for node in nodes for name in node.outputs} - given - {""}
    for node in nodes:
        if not to_come.isdisjoint(node.needs()):
            return False
        to_come.difference_update(node.outputs)
    return True


def _find_cycle(parents: list[list[int]], waiting: list[int]) -> list[int]:
    # Every waiting node has a waiting parent, so following them must come round.
    path: dict[int, int] = {}
    index = next(index for index, count in enumerate(waiting) if count)
    while index not in path:
        path[index] = len(path)
        index = next(parent for parent in parents[index] if waiting[parent])
    return list(path)[path[index] :][::-1]
