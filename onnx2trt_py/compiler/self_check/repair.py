"""The search for the fewest barriers and respelled nodes with which an engine is right."""

from __future__ import annotations

import time
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from onnx2trt_py.backend.api import Network
from onnx2trt_py.compiler.bisect import fewest
from onnx2trt_py.compiler.builder.progress import Progress
from onnx2trt_py.importer.barriers import sites
from onnx2trt_py.importer.respelling import respellable
from onnx2trt_py.model.reader import Model
from onnx2trt_py.settings.record import Settings

_PHASE = "Looking for a repair of the engine"


class Remedy(NamedTuple):
    setting: Literal["barriers", "respell"]
    name: str


def with_remedies(settings: Settings, remedies: Collection[Remedy]) -> Settings:
    def joined(setting: str) -> tuple[str, ...]:
        added = (one.name for one in remedies if one.setting == setting)
        return tuple(dict.fromkeys([*getattr(settings, setting), *added]))

    return replace(settings, barriers=joined("barriers"), respell=joined("respell"))


@dataclass(frozen=True)
class Candidates:
    """Remedies in groups that stand at like places: a faulty fusion recurs in each block of a model."""

    tensors: list[list[Remedy]]
    nodes: list[list[Remedy]]
    """Their barriers reach inside a node, and cost more."""
    kernels: list[list[Remedy]]
    """These nodes are respelled, which costs most."""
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
        kernels: dict[str, dict[str, None]] = {}
        for node, _ in respellable(network):
            if node in operators:
                kernels.setdefault(operators[node], {})[node] = None
        return cls(
            [[Remedy("barriers", name) for name in group] for group in tensors.values()],
            [[Remedy("barriers", name) for name in group] for group in nodes.values()],
            [[Remedy("respell", name) for name in group] for group in kernels.values()],
            around | {name: [name] for group in (*nodes.values(), *kernels.values()) for name in group},
        )


def find_remedies(
    candidates: Candidates, repairs: Callable[[list[Remedy]], bool], seconds: float, progress: Progress | None
) -> list[list[Remedy]]:
    """The fewest that it finds in time. Two larger sets follow, for a race that passed with those by luck."""
    deadline, verdicts = time.monotonic() + seconds, {frozenset[Remedy](): False}

    def suffices(names: Collection[Remedy]) -> bool:
        if (key := frozenset(names)) not in verdicts:
            verdicts[key] = time.monotonic() < deadline and repairs(sorted(key))
        return verdicts[key]

    def pared(groups: list[list[Remedy]]) -> list[list[Remedy]]:
        def joined(numbers: Collection[int]) -> list[Remedy]:
            return [name for number in sorted(numbers) for name in groups[number]]

        needed = fewest([list(range(len(groups)))], lambda some: suffices(joined(some)), progress, _PHASE)
        names = fewest([groups[number] for number in needed], suffices, progress, _PHASE)
        return [*map(list, dict.fromkeys(map(tuple, (names, joined(needed), joined(range(len(groups)))))))]

    # Barriers everywhere may meet another fault, or not be built. Then one group alone may still do.
    tensors, nodes, kernels = candidates.tensors, candidates.nodes, candidates.kernels
    attempts = [tensors, nodes, kernels, kernels + nodes, *([group] for group in kernels + tensors + nodes)]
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
