"""Operators that ONNX defines by a function body. Schemas are slow to load, so this is the last resort."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import onnx

from onnx2trt_py.arrays.value import Value
from onnx2trt_py.errors import ErrorCode, invalid, unsupported
from onnx2trt_py.importer.context import Context
from onnx2trt_py.importer.position import NodeInfo
from onnx2trt_py.importer.recipes import make_node
from onnx2trt_py.model.graph import AttributeReference, Function, Graph, Node
from onnx2trt_py.model.tensors import TensorReader, dtype_to_onnx

_ATTRIBUTE_TYPES: dict[str, Any] = {"INT": int, "FLOAT": int | float, "STRING": str, "GRAPH": Graph}


def function_body(
    node: NodeInfo, inputs: Sequence[object], attributes: dict[str, Any], reader: TensorReader
) -> tuple[Function, dict[str, Any]] | None:
    """The body for this node, and the defaults of the operator's attributes."""
    if not has_body(node.op_type, node.opset, node.domain):
        return None
    schema: Any = onnx.defs.get_schema(node.op_type, node.opset, node.domain)
    _check_attributes(schema, attributes)
    if schema.has_context_dependent_function:
        names = ["" if item is None else f"input_{index}" for index, item in enumerate(inputs)]
        serialized = schema.get_context_dependent_function_with_opset_version(
            _nearest(schema.context_dependent_function_opset_versions, node.opset),
            make_node(node.op_type, names, list(node.outputs), attributes).SerializeToString(),
            [_type_of(item).SerializeToString() for item in inputs],
        )
    else:
        serialized = schema.get_function_with_opset_version(_nearest(schema.function_opset_versions, node.opset))
    body = onnx.FunctionProto.FromString(serialized)
    if not body.node:
        raise unsupported(
            f"ONNX defines {node.op_type} by other operators, but not for these types, shapes and attributes; "
            "check them, and give dimensions other than the batch and the sequence a fixed size"
        )
    defaults = [attribute.default_value for attribute in schema.attributes.values() if attribute.default_value.type]
    return Function(body, reader), Node(onnx.NodeProto(attribute=defaults), 0, reader).attributes()


def _check_attributes(schema: Any, attributes: dict[str, Any]) -> None:
    """A body would ignore an attribute that a later opset added."""
    for name in attributes:
        if name not in schema.attributes and not name.startswith("plugin_"):
            raise unsupported(
                f"{schema.name} has no attribute '{name}' in onnx {onnx.__version__}; a newer onnx may know it",
                ErrorCode.UNSUPPORTED_NODE_ATTR,
            )
    if problem := _mistyped(schema, attributes):
        raise invalid(problem)


def _mistyped(schema: Any, attributes: dict[str, Any]) -> str | None:
    for name, item in attributes.items():
        kind = schema.attributes[name].type.name if name in schema.attributes else ""
        items = item if kind.endswith("S") else [item]
        expected = _ATTRIBUTE_TYPES.get(kind.removesuffix("S"))
        if expected and not (isinstance(items, list | tuple) and all(isinstance(one, expected) for one in items)):
            return f"attribute '{name}' must be of type {kind}, and is {item!r:.80}"
    return None


def objection(node: Node, opset: int) -> str | None:
    """What the operator's schema has against a node, whatever the types and shapes of its inputs."""
    if not onnx.defs.has(node.op_type, opset, node.domain):
        return None
    schema: Any = onnx.defs.get_schema(node.op_type, opset, node.domain)
    for index, name in enumerate(node.inputs if schema.inputs else ()):
        formal = schema.inputs[min(index, len(schema.inputs) - 1)]
        if not name and formal.option.name != "Optional":
            return f"{node.op_type} lacks its input {index} ('{formal.name}')"
    given = {name: item for name, item in node.attributes().items() if not isinstance(item, AttributeReference)}
    return _mistyped(schema, given)


def has_body(op_type: str, opset: int, domain: str) -> bool:
    if not onnx.defs.has(op_type, opset, domain):
        return False
    schema: Any = onnx.defs.get_schema(op_type, opset, domain)
    return bool(schema.has_function or schema.has_context_dependent_function)


def output_types(ctx: Context, node: Node) -> dict[str, onnx.TypeProto]:
    """By ONNX's inference, as far as it goes."""
    try:
        schema = onnx.defs.get_schema(node.op_type, ctx.frame.opsets[node.domain], node.domain)
        types = {name: _type_of(ctx.scopes.lookup(name)) for name in node.inputs if name}
        return onnx.shape_inference.infer_node_outputs(schema, node.proto, types)
    except Exception:  # No schema, or a node that it does not fit.
        return {}


def _nearest(versions: Sequence[int], opset: int) -> int:
    return max((version for version in versions if version <= opset), default=min(versions))


def _type_of(item: object) -> onnx.TypeProto:
    if not isinstance(item, Value):
        return onnx.TypeProto()
    dims = [dim if isinstance(dim, int) else None for dim in item.shape]
    return onnx.helper.make_tensor_type_proto(dtype_to_onnx(item.dtype), dims)
