"""Carries on past a failed node, so that one import reports every problem that it can find.

What a failed node would have given is replaced by a new network input of the type and shape that the file declares
or that ONNX infers. Nodes for whose inputs neither is known still have their operator and attributes checked.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import onnx

from onnx2trt_py.arrays.value import Composite, Value
from onnx2trt_py.errors import ErrorCode, ModelError, invalid_graph
from onnx2trt_py.importer import dispatch, schemas, walk
from onnx2trt_py.importer.context import Context
from onnx2trt_py.importer.error_context import place_error
from onnx2trt_py.importer.lenient.nodes import check_spelling
from onnx2trt_py.importer.registry import Converter
from onnx2trt_py.importer.rewriting import nodes_to_import
from onnx2trt_py.model.graph import Function, Graph, Node, Port
from onnx2trt_py.model.limits import MAX_NESTING
from onnx2trt_py.symbolic import dtypes
from onnx2trt_py.symbolic.shapes import check_rank

# A stand-in is neither constant nor as static as the real value, so these say nothing about the nodes after it.
_DUE_TO_STAND_INS = (ErrorCode.UNSUPPORTED_NODE_DYNAMIC, ErrorCode.UNSUPPORTED_NODE_INPUT)


class _Unknown(Composite):
    def __repr__(self) -> str:
        return "unknown"


def stand_in(ctx: Context, dtype: Any, dims: Sequence[object]) -> Value:
    check_rank(len(dims))
    name = ctx.naming.tensor_names.claim("ONNXTRT_stand_in")
    shape = tuple(dim if isinstance(dim, int) else -1 for dim in dims)
    tensor = ctx.network.add_input(name, ctx.types[dtypes.binding_type(dtype)], shape)
    ctx.naming.name_binding(tensor, name, name)
    return ctx.wrap(tensor, dtype)


class Diagnosis:
    def __init__(self, ctx: Context) -> None:
        self.errors: list[ModelError] = []
        self._ctx = ctx
        self._unknown: set[str] = set()
        self._tainted: set[str] = set()  # Unknown, a stand-in, or computed from one.
        self._declared: dict[str, onnx.TypeProto] | None = None
        self._checked_functions: set[Function] = set()

    def is_tainted(self, name: str) -> bool:
        return name in self._tainted

    def give_up_on(self, name: str) -> None:
        self._ctx.scopes.replace(name, _Unknown())
        self._unknown.add(name)
        self._tainted.add(name)

    def import_nodes(self, graph: Graph) -> None:
        for node in nodes_to_import(self._ctx, graph, lambda: not self._tainted):
            if self._tainted:
                self._import_with_care(node)
                continue
            try:
                walk.import_node(self._ctx, node)
            except ModelError as error:
                self._recover(node, error)

    def _import_with_care(self, node: Node) -> None:
        needs = node.needs()
        if not self._unknown.isdisjoint(needs):
            self.errors += self._static_errors(node, self._ctx.model.opsets, (), 0)
            self._replace_outputs(node, infer=False)
            return
        is_tainted = not self._tainted.isdisjoint(needs)
        if is_tainted:
            self._tainted.update(filter(None, node.outputs))
        try:
            walk.import_node(self._ctx, node)
        except ModelError as error:
            self._recover(node, error, is_doubtful=is_tainted and error.code in _DUE_TO_STAND_INS)

    def _recover(self, node: Node, error: ModelError, *, is_doubtful: bool = False) -> None:
        ctx = self._ctx
        ctx.naming.note_node(node.name)
        ctx.layers.forget_failure()
        if not is_doubtful:
            self.errors.append(error)
        assert error.place is not None
        if error.place.path or node.subgraphs():  # The import of a body stops at its first fault.
            others = self._static_errors(node, ctx.model.opsets, (), 0)
            self.errors += [other for other in others if other.place and other.place.name != error.place.name]
        # ONNX's inference is native code, which a malformed node can crash.
        self._replace_outputs(node, infer=error.code.name.startswith("UNSUPPORTED") and not node.subgraphs())

    def _replace_outputs(self, node: Node, *, infer: bool) -> None:
        ctx = self._ctx
        if self._declared is None:
            graph = ctx.model.graph.proto
            self._declared = {info.name: info.type for info in (*graph.value_info, *graph.output)}
        inferred = schemas.output_types(ctx, node) if infer else {}
        for name in filter(None, node.outputs):
            self.give_up_on(name)
            for found in filter(None, (inferred.get(name), self._declared.get(name))):
                try:
                    port = Port(name, found)
                    if port.dtype is not None and port.dimensions is not None:
                        ctx.scopes.replace(name, stand_in(ctx, ctx.graph_type(port.dtype), port.dimensions))
                        self._unknown.remove(name)
                        break
                except ModelError:  # TensorRT has no such tensor.
                    continue

    def _static_errors(
        self, node: Node, opsets: dict[str, int], functions: tuple[str, ...], depth: int
    ) -> Iterator[ModelError]:
        """What shows without knowing any input."""
        ctx, found = self._ctx, None
        try:
            opset = dispatch.opset_of(opsets, node.domain)
            attributes = node.attributes()
            found = dispatch.route(ctx, node, opset, attributes)
            if found is None and not schemas.has_body(node.op_type, opset, node.domain):
                raise dispatch.no_route(ctx, node.op_type, node.domain, opset, attributes)
            if isinstance(found, Converter) and not any(one.ref_attr_name for one in node.proto.attribute):
                check_spelling(found, opset, [name or None for name in node.inputs], attributes)
            if not depth and (missing := [name for name in node.inputs if name and name not in ctx.scopes]):
                raise invalid_graph(f"'{missing[0]}' is not defined: no input, initializer or node provides it")
            bodies = [(f"subgraph '{graph.name}'", graph.nodes, opsets, functions) for graph in node.subgraphs()]
            if isinstance(found, Function) and found not in self._checked_functions:
                self._checked_functions.add(found)
                bodies.append(
                    (f"function '{found.name}'", found.nodes, opsets | found.opsets, (*functions, found.name))
                )
        except Exception as error:
            yield place_error(error, node, opsets, functions, None if depth else ctx.scopes)
            return
        for title, nodes, inner_opsets, inner_functions in bodies if depth < MAX_NESTING else ():
            for inner in nodes:
                for fault in self._static_errors(inner, inner_opsets, inner_functions, depth + 1):
                    yield place_error(fault.within(title), node, opsets, functions, None)
