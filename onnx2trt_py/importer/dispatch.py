"""Decides what converts a node."""

from __future__ import annotations

from typing import Any, TypeAlias

from onnx2trt_py.errors import ModelError, invalid_graph, unsupported
from onnx2trt_py.importer.context import Context
from onnx2trt_py.importer.registry import BUILT_IN, Converter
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
        found = (registry.find(*key) for registry in (*ctx.user_registries, BUILT_IN))
        converter = ctx.converters[key] = next(filter(None, found), None)
    wants_plugin = ctx.plugins.overrides or "plugin_namespace" in attributes
    prefers_plugin = wants_plugin and (converter is None or converter.is_built_in)
    return (
        (ctx.plugins.find(node.op_type, node.domain, attributes) if prefers_plugin else None)
        or converter
        or ctx.model.functions.get(node.function_key)
        or ctx.plugins.find(node.op_type, node.domain, attributes)
    )


def no_route(ctx: Context, op_type: str, domain: str, opset: int, attributes: dict[str, Any]) -> ModelError:
    arguments = repr(op_type) + (f", domain={domain!r}" if domain else "")
    near_misses = ctx.plugins.describe_miss(candidates(op_type, domain, attributes))
    error = unsupported(
        f"no converter, function or plugin for {op_type} (domain '{domain}', opset {opset}){near_misses}"
    )
    error.remedy = f"Write one with @onnx2trt_py.converter({arguments}); `onnx2trt-py inspect` prints a skeleton."
    return error
