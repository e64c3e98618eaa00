"""Where in the graph an import stands."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from onnx2trt_py.arrays.value import Value
from onnx2trt_py.emit.emitter import Emitter


class NodeInfo(NamedTuple):
    """`ctx.node`. An output that is not wanted has an empty name."""

    name: str
    op_type: str
    domain: str
    opset: int
    outputs: Sequence[str]

    def wants(self, index: int) -> bool:
        return index < len(self.outputs) and bool(self.outputs[index])


@dataclass(frozen=True)
class Frame:
    """The main graph, or one call of a function."""

    opsets: dict[str, int]
    attributes: dict[str, Any] = field(default_factory=dict)
    functions: tuple[str, ...] = ()  # Outermost first.
    calls: str = ""  # For layer metadata, innermost first.


class NodeEmitter(Emitter[Value]):
    """An emitter that knows for which node it works."""

    node: NodeInfo
    frame: Frame

    def owner_name(self) -> str:
        return self.node.name
