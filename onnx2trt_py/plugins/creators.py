"""Finds a plugin's creator in a builder's registry, and has it make the plugin."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from onnx2trt_py.backend import api
from onnx2trt_py.backend.api import Network, TensorRT
from onnx2trt_py.backend.features import Feature
from onnx2trt_py.errors import ErrorCode, invalid, unsupported


class PluginId(NamedTuple):
    name: str
    version: str = "1"
    namespace: str = ""

    def __str__(self) -> str:
        return f"{self.name} (version '{self.version}', namespace '{self.namespace}')"


def by_id(creators: Iterable[Any]) -> dict[PluginId, Any]:
    """The first creator of each identity. Asking a registry for one that it lacks would log an error."""
    table: dict[PluginId, Any] = {}
    for creator in creators or ():
        table.setdefault(PluginId(creator.name, creator.plugin_version, creator.plugin_namespace), creator)
    return table


def id_of_plugin(trt: TensorRT, plugin: Any) -> PluginId:
    if isinstance(plugin, trt.IPluginV2):
        return PluginId(plugin.plugin_type, plugin.plugin_version, plugin.plugin_namespace)
    core = plugin.get_capability_interface(trt.PluginCapabilityType.CORE)
    return PluginId(core.plugin_name, core.plugin_version, core.plugin_namespace)


def candidates(op_type: str, domain: str, attributes: Mapping[str, Any]) -> list[PluginId]:
    """What a node may stand for, the better first."""
    version, namespace = attributes.get("plugin_version", "1"), attributes.get("plugin_namespace", "")
    for name, text in (("plugin_version", version), ("plugin_namespace", namespace)):
        if not isinstance(text, str):
            raise invalid(f"attribute '{name}' must be a string, and is {text!r:.80}")
    spaces = [namespace, domain] if domain and domain != namespace else [namespace]
    return [PluginId(op_type, version, space) for space in spaces]


def is_v2(trt: TensorRT, creator: Any) -> bool:
    return isinstance(creator, trt.IPluginCreator)


def is_quick(trt: TensorRT, creator: Any) -> bool:
    return Feature.QUICK_PLUGINS.is_in(trt) and isinstance(creator, trt.IPluginCreatorV3Quick)


def create(network: Network, creator: Any, found: PluginId, layer_name: str, fields: Any, aot: bool | None) -> Any:
    """`aot` asks a quick plugin for its ahead-of-time or its just-in-time form."""
    trt = api.module_of(network)
    if is_v2(trt, creator):
        plugin = creator.create_plugin(layer_name, fields)
    elif is_quick(trt, creator):
        prefers_aot = api.has_flag(network, "PREFER_AOT_PYTHON_PLUGINS")
        prefers_jit = api.has_flag(network, "PREFER_JIT_PYTHON_PLUGINS")
        request = api.quick_plugin_request(trt, quick_request(aot, prefers_aot, prefers_jit))
        plugin = creator.create_plugin(found.name, found.namespace, fields, trt.TensorRTPhase.BUILD, *request)
    else:
        plugin = creator.create_plugin(layer_name, fields, trt.TensorRTPhase.BUILD)
    if plugin is None:
        raise invalid(f"the creator of plugin {found} refuses these attributes; it may have logged why")
    return plugin


def quick_request(aot: bool | None, prefers_aot: bool, prefers_jit: bool) -> str:
    if aot is not None:
        return "STRICT_AOT" if aot else "STRICT_JIT"
    if prefers_aot and prefers_jit:
        raise unsupported(
            "the network has both PREFER_AOT_PYTHON_PLUGINS and PREFER_JIT_PYTHON_PLUGINS; set one at most",
            ErrorCode.UNSUPPORTED_GRAPH,
        )
    return "PREFER_AOT" if prefers_aot else "PREFER_JIT" if prefers_jit else "UNKNOWN"
