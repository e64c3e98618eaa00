"""The search for the fewest barriers with which an engine is right."""

from __future__ import annotations

import time
from collections.abc import Callable, Collection
from dataclasses import dataclass

from onnx2trt_py.backend.api import Network
from onnx2trt_py.compiler.bisect import fewest
from onnx2trt_py.compiler.builder.progress import Progress
from onnx2trt_py.importer.barriers import sites
from onnx2trt_py.model.reader import Model

_PHASE = "Looking for the barriers that repair the engine"


@dataclass(frozen=True)
class Candidates:
    """Names for `barriers=`, in groups that stand at like places: a faulty fusion recurs in each block of a model."""

    tensors: list[list[str]]
    nodes: list[list[str]]
    """Their barriers reach inside a node, and cost more."""
    nodes_around: dict[str, list[str]]
    """The nodes that each name concerns."""

    @classmethod
    def of(cls, model: Model, network: Network) -> Candidates:
        operators = {node.name: node.op_type for node in model.all_nodes()}
        producers = {name: node.name for node in model.all_nodes() for name in node.outputs}
        around: dict[str, list[str]] = {}
        nodes: dict[str, dict[str, None]] = {}
        for site in sites(network):
            if site.node in operators:
                nodes.setdefault(operators[site.node], {})[site.node] = None
            if (name := site.tensor.name) in producers:
                around.setdefault(name, [producers[name]]).extend([site.node] if site.node in operators else [])
        tensors: dict[tuple[str, ...], list[str]] = {}
        for name, (producer, *readers) in around.items():
            tensors.setdefault((operators[producer], *sorted({operators[one] for one in readers})), []).append(name)
        own = {name: [name] for group in nodes.values() for name in group}
        return cls([*tensors.values()], [*map(list, nodes.values())], around | own)


def find_barriers(
    candidates: Candidates, repairs: Callable[[list[str]], bool], seconds: float, progress: Progress | None
) -> list[list[str]]:
    """The fewest that it finds in time. Two larger sets follow, for a race that passed with those by luck."""
    deadline, verdicts = time.monotonic() + seconds, {frozenset[str](): False}

    def suffices(names: Collection[str]) -> bool:
        if (key := frozenset(names)) not in verdicts:
            verdicts[key] = time.monotonic() < deadline and repairs(sorted(key))
        return verdicts[key]

    def pared(groups: list[list[str]]) -> list[list[str]]:
        def joined(numbers: Collection[int]) -> list[str]:
            return [name for number in sorted(numbers) for name in groups[number]]

        needed = fewest([list(range(len(groups)))], lambda some: suffices(joined(some)), progress, _PHASE)
        names = fewest([groups[number] for number in needed], suffices, progress, _PHASE)
        return [*map(list, dict.fromkeys(map(tuple, (names, joined(needed), joined(range(len(groups)))))))]

    # Barriers everywhere may meet another fault, or not be built. Then one group alone may still do.
    singly = [[group] for group in (*candidates.tensors, *candidates.nodes)]
    attempts = [candidates.tensors, candidates.nodes, *singly]
    if progress:
        progress.start(_PHASE, len(attempts))
    for done, groups in enumerate(attempts, 1):
        if suffices([name for group in groups for name in group]):
            return pared(groups)
        if progress:
            progress.advance(_PHASE, done)
    if progress:
        progress.finish(_PHASE)
    return []
