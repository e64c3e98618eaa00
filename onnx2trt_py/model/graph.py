"""Plain Python views of ONNX's graphs, nodes and functions."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import onnx
from google.protobuf.message import Message
from onnx import AttributeProto

from onnx2trt_py.errors import invalid
from onnx2trt_py.model.order import sort_nodes
from onnx2trt_py.model.tensors import Array, DType, Packed, TensorReader, dtype_from_onnx

_M = TypeVar("_M", bound=Message)


def as_name(name: str | bytes) -> str:
    """Protobuf hands over as bytes what is not UTF-8."""
    return name if isinstance(name, str) else name.decode(errors="backslashreplace")


def _with_text_names(proto: _M, *fields: str) -> _M:
    """A copy in which these fields have been through `as_name`."""
    proto = copy.deepcopy(proto)
    for field, content in proto.ListFields():
        if field.name in fields and isinstance(content, str | bytes):
            setattr(proto, field.name, as_name(content))
        elif field.name in fields:
            content[:] = [as_name(name) for name in content]
    return proto


def canonical_domain(domain: str) -> str:
    return "" if domain == "ai.onnx" else domain


def opset_table(imports: Iterable[onnx.OperatorSetIdProto]) -> dict[str, int]:
    return {canonical_domain(as_name(entry.domain)): entry.version for entry in imports}


@dataclass(frozen=True)
class AttributeReference:
    """Inside a function: the attribute of this name on the calling node."""

    name: str


def _text(data: bytes) -> str:
    # Plugins pass binary data as strings; this encoding gives it back unchanged.
    return data.decode(errors="surrogateescape")


_WITH_GRAPHS = (AttributeProto.GRAPH, AttributeProto.GRAPHS)
_TYPE_BY_FIELD: dict[str, int] = {
    "f": AttributeProto.FLOAT, "i": AttributeProto.INT, "s": AttributeProto.STRING, "t": AttributeProto.TENSOR,
    "floats": AttributeProto.FLOATS, "ints": AttributeProto.INTS, "strings": AttributeProto.STRINGS,
}  # fmt: skip
_DECODERS: dict[int, Callable[[AttributeProto, TensorReader], Any]] = {
    AttributeProto.FLOAT: lambda attribute, _: attribute.f,
    AttributeProto.INT: lambda attribute, _: attribute.i,
    AttributeProto.STRING: lambda attribute, _: _text(attribute.s),
    AttributeProto.TENSOR: lambda attribute, reader: reader.read(attribute.t),
    AttributeProto.SPARSE_TENSOR: lambda attribute, reader: reader.read(attribute.sparse_tensor),
    AttributeProto.GRAPH: lambda attribute, reader: Graph(attribute.g, reader),
    AttributeProto.TYPE_PROTO: lambda attribute, _: attribute.tp,
    AttributeProto.FLOATS: lambda attribute, _: attribute.floats[:],
    AttributeProto.INTS: lambda attribute, _: attribute.ints[:],
    AttributeProto.STRINGS: lambda attribute, _: [_text(item) for item in attribute.strings],
    AttributeProto.TENSORS: lambda attribute, reader: [reader.read(item) for item in attribute.tensors],
    AttributeProto.SPARSE_TENSORS: lambda attribute, reader: [reader.read(item) for item in attribute.sparse_tensors],
    AttributeProto.GRAPHS: lambda attribute, reader: [Graph(item, reader) for item in attribute.graphs],
    AttributeProto.TYPE_PROTOS: lambda attribute, _: attribute.type_protos[:],
}


def _implied_type(attribute: AttributeProto) -> int:
    """The first IR version had no `type`, and said it by the field that is set."""
    kinds = [_TYPE_BY_FIELD[field.name] for field, _ in attribute.ListFields() if field.name in _TYPE_BY_FIELD]
    return kinds[0] if len(kinds) == 1 else AttributeProto.UNDEFINED


def _decode(attribute: AttributeProto, reader: TensorReader) -> Any:
    if attribute.ref_attr_name:
        return AttributeReference(attribute.ref_attr_name)
    if (decoder := _DECODERS.get(attribute.type or _implied_type(attribute))) is None:
        raise invalid(f"attribute '{attribute.name}' has no type")
    item = decoder(attribute, reader)
    if isinstance(item, int | float | str | list) and not item:  # Protobuf gives that for a field that is not set.
        for field, content in attribute.ListFields():
            if field.name in _TYPE_BY_FIELD and content:
                kind = AttributeProto.AttributeType.Name(attribute.type)
                raise invalid(f"attribute '{attribute.name}' has the type {kind}, and its value in '{field.name}'")
    return item


class Node:
    __slots__ = (
        "_attribute_protos",
        "_reader",
        "_subgraphs",
        "domain",
        "index",
        "inputs",
        "name",
        "op_type",
        "outputs",
        "proto",
    )

    def __init__(self, proto: onnx.NodeProto, index: int, reader: TensorReader) -> None:
        self.proto = proto
        self.index = index  # In the file, before sorting.
        self.op_type = proto.op_type
        self.domain = canonical_domain(proto.domain)
        self.inputs: list[str] = proto.input[:]
        self.outputs: list[str] = proto.output[:]
        self.name: str = proto.name or f"node_of_{next(filter(None, self.outputs), '')}"
        if bytes in map(type, (self.op_type, self.domain, self.name, *self.inputs, *self.outputs)):
            Node.__init__(self, _with_text_names(proto, "op_type", "domain", "name", "input", "output"), index, reader)
            return
        self._reader = reader
        self._attribute_protos = proto.attribute[:]
        self._subgraphs: list[Graph] | None = None

    @property
    def function_key(self) -> tuple[str, str, str]:
        return self.domain, self.op_type, self.proto.overload

    def attributes(self) -> dict[str, Any]:
        """Numbers, strings, arrays and graphs, or lists of them, in a new dictionary."""
        return {as_name(attribute.name): _decode(attribute, self._reader) for attribute in self._attribute_protos}

    def subgraphs(self) -> list[Graph]:
        if self._subgraphs is None:  # Kept, or sorting nested graphs would take exponential time.
            self._subgraphs = [
                Graph(graph, self._reader)
                for attribute in self._attribute_protos
                if attribute.type in _WITH_GRAPHS
                for graph in attribute.graphs or [attribute.g]
            ]
        return self._subgraphs

    def needs(self) -> list[str]:
        """Its inputs, and the outer values that its subgraphs use."""
        graphs = self.subgraphs()
        return self.inputs + [name for graph in graphs for name in graph.captures] if graphs else self.inputs


@dataclass(frozen=True)
class Port:
    """A graph's input or output. Dimensions are sizes, names, or None; so is what the file leaves out."""

    name: str
    type: onnx.TypeProto

    @property
    def is_optional(self) -> bool:
        return self.type.HasField("optional_type")

    @property
    def _tensor_type(self) -> onnx.TypeProto.Tensor:
        return (self.type.optional_type.elem_type if self.is_optional else self.type).tensor_type

    @property
    def dtype(self) -> DType | None:
        code = self._tensor_type.elem_type
        return dtype_from_onnx(code) if code else None

    @property
    def dimensions(self) -> list[int | str | None] | None:
        if not self._tensor_type.HasField("shape"):
            return None
        return [
            dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else as_name(dim.dim_param) or None
            for dim in self._tensor_type.shape.dim
        ]


class Initializer(NamedTuple):
    name: str
    proto: onnx.TensorProto | onnx.SparseTensorProto
    reader: TensorReader

    @property
    def dtype(self) -> DType:
        tensor = self.proto.values if isinstance(self.proto, onnx.SparseTensorProto) else self.proto
        return dtype_from_onnx(tensor.data_type)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.proto.dims)

    def read(self) -> Array:
        return self.reader.read(self.proto)

    def view(self) -> Array | Packed:
        return self.reader.view(self.proto)


class Body:
    """The nodes of a graph or function. `given` names what is defined before any of them."""

    def __init__(
        self, protos: Sequence[onnx.NodeProto], reader: TensorReader, given: set[str], outputs: list[str]
    ) -> None:
        self.output_names = outputs
        self._protos = protos
        self._reader = reader
        self.given = given

    @cached_property
    def unsorted_nodes(self) -> list[Node]:
        return [Node(proto, index, self._reader) for index, proto in enumerate(self._protos[:])]

    @cached_property
    def nodes(self) -> list[Node]:
        """Those that the outputs need, each after those that it depends on."""
        needed, nodes = set(self.output_names), []
        for node in reversed(self.sorted_nodes):
            if not needed.isdisjoint(filter(None, node.outputs)):
                needed.update(node.needs())
                nodes.append(node)
        if len(nodes) < len(self.sorted_nodes):
            names = [name for node in self.sorted_nodes for name in node.outputs if name]
            if len(set(names)) < len(names):  # Which definition is meant is unclear, and the import says so.
                return self.sorted_nodes
        return nodes[::-1]

    @cached_property
    def sorted_nodes(self) -> list[Node]:
        return sort_nodes(self.unsorted_nodes, self.given)

    @cached_property
    def users(self) -> dict[str, list[Node]]:
        """The nodes that need each name."""
        users: dict[str, list[Node]] = {}
        for node in self.nodes:
            for name in node.needs():
                users.setdefault(name, []).append(node)
        return users


class Graph(Body):
    """A graph or subgraph. Large tensors in `proto` are placeholders: read them through this class."""

    def __init__(self, proto: onnx.GraphProto, reader: TensorReader) -> None:
        self.proto = proto
        self.name = proto.name
        self.initializers = [Initializer(as_name(tensor.name), tensor, reader) for tensor in proto.initializer[:]]
        self.initializers += [Initializer(as_name(one.values.name), one, reader) for one in proto.sparse_initializer]
        constants = {initializer.name for initializer in self.initializers}
        self.inputs = [
            Port(as_name(port.name), port.type) for port in proto.input if as_name(port.name) not in constants
        ]
        self.outputs = [Port(as_name(port.name), port.type) for port in proto.output]
        super().__init__(
            proto.node, reader, constants | {port.name for port in self.inputs}, [port.name for port in self.outputs]
        )

    def with_ports(self, inputs: list[Port], initializers: list[Initializer], outputs: list[Port]) -> Graph:
        """The same nodes between other ends. `proto` stays as it is."""
        graph = Graph(self.proto, self._reader)
        graph.inputs, graph.initializers, graph.outputs = inputs, initializers, outputs
        graph.output_names, graph.unsorted_nodes = [port.name for port in outputs], self.unsorted_nodes
        return graph

    @cached_property
    def initializers_by_name(self) -> dict[str, Initializer]:
        return {initializer.name: initializer for initializer in self.initializers}

    @cached_property
    def captures(self) -> list[str]:
        """The names that it takes from enclosing graphs."""
        defined = self.given.union([""], *(node.outputs for node in self.nodes))
        used = [name for node in self.nodes for name in node.needs()] + self.output_names
        return [name for name in dict.fromkeys(used) if name not in defined]


class Function(Body):
    """A model-local function, or an operator's body from its schema."""

    def __init__(self, proto: onnx.FunctionProto, reader: TensorReader) -> None:
        self.proto = proto
        self.name = as_name(proto.name)
        self.inputs = list(map(as_name, proto.input))
        self.outputs = list(map(as_name, proto.output))
        self.opsets = opset_table(proto.opset_import)
        super().__init__(proto.node, reader, set(self.inputs), self.outputs)

    @cached_property
    def defaults(self) -> dict[str, Any]:
        return {attribute.name: _decode(attribute, self._reader) for attribute in self.proto.attribute_proto}
