"""Decides what converts a node."""

from __future__ import annotations

from typing import Any, TypeAlias

import onnx

from onnx2trt_py.errors import ModelError, invalid_graph, unsupported
from onnx2trt_py.importer.context import Context
from onnx2trt_py.importer.lenient.nodes import standard_namesake
from onnx2trt_py.importer.registry import BUILT_IN, Converter, find_converter, operator_of
from onnx2trt_py.model.graph import Function, Node
from onnx2trt_py.plugins.creators import PluginId, candidates

Route: TypeAlias = Converter | PluginId | Function | None


def opset_of(opsets: dict[str, int], domain: str) -> int:
    opset = opsets.get(domain, 1 if domain else None)
    if opset is None:
        raise invalid_graph("the model imports no opset for the default domain")
    return opset


def route(ctx: Context, node: Node, opset: int, attributes: dict[str, Any]) -> Route:
    """None leaves only the function body in the operator's ONNX schema."""
    key = (node.domain, node.op_type, opset)
    try:
        converter = ctx.converters[key]
    except KeyError:
        converter = find_converter((*ctx.user_registries, BUILT_IN), *key, attributes)
        if node.op_type != "ATen":  # There the attributes decide.
            ctx.converters[key] = converter
    if converter and converter.plugin_versions:
        return _plugin_or_stand_in(ctx, node, converter, attributes)
    function = ctx.model.functions.get(node.function_key) if ctx.model.functions else None
    if function and converter and yields_to_function(converter, node.proto, opset):
        converter = None
    wants_plugin = ctx.plugins.overrides or "plugin_namespace" in attributes
    prefers_plugin = wants_plugin and (converter is None or converter.is_built_in)
    return (
        (ctx.plugins.find(node.op_type, node.domain, attributes) if prefers_plugin else None)
        or converter
        or function
        or ctx.plugins.find(node.op_type, node.domain, attributes)
        or standard_namesake(ctx, node.op_type, node.domain, attributes)
    )


def yields_to_function(converter: Converter, node: onnx.NodeProto, opset: int) -> bool:
    """For a node that the model has a function for. Only the user or the domain's owner can define it otherwise."""
    if not converter.is_built_in:
        return False
    if converter.plugin_versions or node.overload:
        return True
    if converter.domain and not converter.domain.startswith("ai.onnx."):
        return False
    key = (node.op_type, opset, converter.domain)
    return not onnx.defs.has(*key) or onnx.defs.get_schema(*key).deprecated


def _plugin_or_stand_in(ctx: Context, node: Node, stand_in: Converter, attributes: dict[str, Any]) -> Route:
    function = ctx.model.functions.get(node.function_key)
    plugin = ctx.plugins.find(node.op_type, node.domain, attributes)
    if plugin and ctx.plugins.can_add():
        return plugin if ctx.plugins.overrides or "plugin_namespace" in attributes else function or plugin
    wanted = candidates(node.op_type, node.domain, attributes)[0]
    is_same_plugin = wanted.version in stand_in.plugin_versions and wanted.namespace in ("", node.domain)
    return function or (stand_in if is_same_plugin else plugin)


def no_route(ctx: Context, op_type: str, domain: str, opset: int, attributes: dict[str, Any]) -> ModelError:
    home, operator = operator_of(domain, op_type, attributes)
    arguments = repr(operator) + (f", domain={home!r}" if home else "")
    title = op_type if operator == op_type else f"{op_type} operator {operator!r}"
    near_misses = ctx.plugins.describe_miss(candidates(op_type, domain, attributes))
    error = unsupported(f"no converter, function or plugin for {title} (domain '{domain}', opset {opset}){near_misses}")
    error.remedy = f"Write one with @onnx2trt_py.converter({arguments}); `onnx2trt-py inspect` prints a skeleton."
    if domain and onnx.defs.has(op_type):
        error.remedy += f" If it means exactly ONNX's {op_type}, clear the node's domain."
    if domain == "com.microsoft" and op_type in ("PagedAttention", "VarlenCausalConvWithState"):
        error.remedy = "Export with onnxruntime-genai's option use_paged_attention=false."
    return error
