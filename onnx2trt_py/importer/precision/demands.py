"""Looks back from the uses of each value, to find the nodes whose results must not be rounded."""

from __future__ import annotations

from onnx import TensorProto

from onnx2trt_py.importer.precision.operators import EXACT_INPUTS, NORMALIZATIONS, PRODUCTS
from onnx2trt_py.model.graph import Body, Function, Node
from onnx2trt_py.model.reader import Model

_INTEGERS = {code for name, code in TensorProto.DataType.items() if "INT" in name}
_FEATURES = PRODUCTS | NORMALIZATIONS | {"Attention"}  # What comes before these is no coordinate yet.


class Demands:
    """Nodes go by their names, so all calls of a function share one verdict."""

    def __init__(self, model: Model) -> None:
        self.operators: dict[str, set[str]] = {}  # The nodes of each operator type.
        self.exact: set[str] = set()  # They lead to a size, an index, a coordinate or an angle.
        self.scores: set[str] = set()  # They feed a softmax.
        self.centring: set[str] = set()  # Both nodes of `x - mean(x)`.
        self.decoding = _decoding(model.graph)
        self._functions = model.functions
        self._traced: dict[tuple[Function, frozenset[str]], set[str]] = {}
        self._trace(model.graph, set())
        self.names = set().union(*self.operators.values())

    def _trace(self, body: Body, exact: set[str]) -> set[str]:
        """Extends the names of the exact values, from those among the body's outputs."""
        scores: set[str] = set()
        subtractions = {tuple(node.inputs): node.name for node in body.nodes if node.op_type == "Sub"}
        for node in reversed(body.nodes):
            self.operators.setdefault(node.op_type, set()).add(node.name)
            if node.op_type == "Softmax":
                scores.update(node.inputs)
            elif not scores.isdisjoint(node.outputs):
                self.scores.add(node.name)
            if node.op_type == "ReduceMean" and (pair := (*node.inputs[:1], *node.outputs)) in subtractions:
                self.centring |= {node.name, subtractions[pair]}
            if is_exact := not exact.isdisjoint(node.outputs):
                self.exact.add(node.name)
            if function := self._functions.get(node.function_key):
                exact |= self._through_call(node, function, exact)
            elif node.subgraphs():
                exact |= self._through_subgraphs(node, exact)
            elif _truncates(node) or (is_exact and node.op_type not in _FEATURES):
                exact.update(_operands(node))
            exact.update(name for index in EXACT_INPUTS.get(node.op_type, ()) for name in node.inputs[index:][:1])
            exact.discard("")
        return exact

    def _through_call(self, node: Node, function: Function, exact: set[str]) -> set[str]:
        results = frozenset(own for own, name in zip(function.outputs, node.outputs, strict=False) if name in exact)
        if (function, results) not in self._traced:
            self._traced[function, results] = self._trace(function, set(results))
        inner = self._traced[function, results]
        return {name for own, name in zip(function.inputs, node.inputs, strict=False) if own in inner}

    def _through_subgraphs(self, node: Node, exact: set[str]) -> set[str]:
        """A body's inputs and outputs line up with the node's from the end."""
        found: set[str] = set()
        for graph in node.subgraphs():
            self.decoding |= _decoding(graph)
            outputs = zip(graph.output_names[::-1], node.outputs[::-1], strict=False)
            inner = self._trace(graph, {own for own, name in outputs if name in exact})
            inputs = zip(graph.inputs[::-1], node.inputs[::-1], strict=False)
            found |= inner.intersection(graph.captures) | {name for port, name in inputs if port.name in inner}
        return found


def _truncates(node: Node) -> bool:
    return node.op_type == "Cast" and any(one.name == "to" and one.i in _INTEGERS for one in node.proto.attribute)


def _operands(node: Node) -> list[str]:
    """The inputs whose numbers reach the result. Indices, shapes and conditions only choose among those."""
    if node.op_type in ("Shape", "Size", "ArgMax", "ArgMin", "Equal", "Less", "Greater", "NonMaxSuppression"):
        return []
    if node.op_type.startswith("Gather") or node.op_type in ("Reshape", "Expand", "Slice", "Tile", "Split"):
        return node.inputs[:1]
    return node.inputs[1:] if node.op_type == "Where" else node.inputs


def _decoding(graph: Body) -> set[str]:
    """The nodes between the last products and the outputs, such as those that decode boxes or add to a loop's state.

    The outputs need a cast to float32 anyway, and here it merely comes earlier.
    """
    feeding: set[str] = set()  # The values that some product still depends on.
    nodes = set()
    for node in reversed(graph.nodes):
        if node.op_type in ("Shape", "Size"):
            continue
        if node.op_type in _FEATURES or node.subgraphs() or node.domain or not feeding.isdisjoint(node.outputs):
            feeding.update(filter(None, node.needs()))
        else:
            nodes.add(node.name)
    return nodes
