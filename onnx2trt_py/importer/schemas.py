"""Operators that ONNX defines by a function body. Schemas are slow to load, so this is the last resort."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import onnx

from onnx2trt_py.importer.context import Context, NodeInfo
from onnx2trt_py.importer.folding import make_node
from onnx2trt_py.importer.value import Value
from onnx2trt_py.model.graph import Function, Node
from onnx2trt_py.model.tensors import TensorReader


def function_body(
    node: NodeInfo, inputs: Sequence[object], attributes: dict[str, Any], reader: TensorReader
) -> tuple[Function, dict[str, Any]] | None:
    """The body for this node, and the defaults of the operator's attributes."""
    try:
        schema: Any = onnx.defs.get_schema(node.op_type, node.opset, node.domain)
    except onnx.defs.SchemaError:
        return None
    if schema.has_context_dependent_function:
        names = ["" if item is None else f"input_{index}" for index, item in enumerate(inputs)]
        serialized = schema.get_context_dependent_function_with_opset_version(
            _nearest(schema.context_dependent_function_opset_versions, node.opset),
            make_node(node.op_type, names, list(node.outputs), attributes).SerializeToString(),
            [_type_of(item).SerializeToString() for item in inputs],
        )
    elif schema.has_function:
        serialized = schema.get_function_with_opset_version(_nearest(schema.function_opset_versions, node.opset))
    else:
        return None
    body = onnx.FunctionProto.FromString(serialized)
    if not body.node:  # The schema has none for these types or attributes.
        return None
    defaults = [attribute.default_value for attribute in schema.attributes.values() if attribute.default_value.type]
    return Function(body, reader), Node(onnx.NodeProto(attribute=defaults), 0, reader).attributes()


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
    return onnx.helper.make_tensor_type_proto(onnx.helper.np_dtype_to_tensor_dtype(item.dtype), dims)
