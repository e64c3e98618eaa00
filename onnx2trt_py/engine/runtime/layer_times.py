"""Where an engine's time goes, by ONNX node."""

from __future__ import annotations

import json
import re
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from onnx2trt_py.backend.api import module_of
from onnx2trt_py.engine.runtime.execution import Execution

# A fused layer's metadata is that of its parts, with control characters between them.
_NODE = re.compile(r"\[ONNX Layer: (.*?)\](?=[\x1e\x1f]|\Z)", re.DOTALL)


@dataclass(frozen=True)
class LayerTime:
    nodes: list[str]
    """Several if TensorRT fused them. None for a layer of its own making, or if the engine keeps no metadata."""
    layers: list[str]
    milliseconds: float
    """The mean for one run."""


def nodes_in(metadata: str) -> list[str]:
    return list(dict.fromkeys(_NODE.findall(metadata)))


def time_layers(execution: Execution, runs: int) -> list[LayerTime]:
    """Repeats the last run under TensorRT's profiler. Layers of the same nodes count as one. Slowest first."""
    trt = module_of(execution.engine)
    totals: dict[str, float] = defaultdict(float)

    class Profiler(trt.IProfiler):  # type: ignore[misc, name-defined]
        def report_layer_time(self, layer_name: str, ms: float) -> None:
            totals[layer_name] += ms

    with execution.device.turn():
        execution.context.profiler = Profiler()
        for run in range(runs + 1):
            execution.enqueue()
            execution.device.stream.sync()
            if run == 0:  # It sets the profiler's events up.
                totals.clear()
        inspector = execution.engine.create_engine_inspector()
        inspector.execution_context = execution.context
        layers = json.loads(inspector.get_engine_information(trt.LayerInformationFormat.JSON), strict=False)["Layers"]
    return by_node({name: total / runs for name, total in totals.items()}, layers)


def by_node(milliseconds: dict[str, float], layers: list[Any]) -> list[LayerTime]:
    """`layers` are the inspector's: names, or for an engine built with detailed verbosity, descriptions."""
    metadata = {layer["Name"]: layer.get("Metadata", "") for layer in layers if isinstance(layer, dict)}
    groups: dict[tuple[tuple[str, ...], str], list[str]] = defaultdict(list)
    for name in milliseconds:
        nodes = tuple(nodes_in(metadata.get(name, "")))
        groups[nodes, "" if nodes else name].append(name)
    times = [
        LayerTime(list(nodes), names, sum(map(milliseconds.__getitem__, names))) for (nodes, _), names in groups.items()
    ]
    return sorted(times, key=lambda time: -time.milliseconds)
