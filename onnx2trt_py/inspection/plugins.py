"""Which plugins and libraries a model needs, found without creating a plugin or building an engine."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import onnx

import onnx2trt_py.rewrites  # noqa: F401 - it registers the built-in patterns and converters.
from onnx2trt_py.arrays.value import Value
from onnx2trt_py.backend.api import Layer, Network, major_version, module_of
from onnx2trt_py.emit.log import Log
from onnx2trt_py.errors import ModelError
from onnx2trt_py.importer import dispatch, schemas
from onnx2trt_py.importer.context import Context, ParserState
from onnx2trt_py.importer.main_graph import import_graph
from onnx2trt_py.importer.plugin_layers import Need, PluginLayers
from onnx2trt_py.importer.recovery import stand_in
from onnx2trt_py.importer.registry import BUILT_IN, Converter
from onnx2trt_py.model.graph import Function, Node, Port
from onnx2trt_py.model.limits import MAX_NESTING
from onnx2trt_py.model.reader import load_model
from onnx2trt_py.plugins import creators, libraries
from onnx2trt_py.plugins.creators import PluginId
from onnx2trt_py.plugins.search import Dependency, LibrarySearch, Skipped
from onnx2trt_py.settings.record import Settings


@dataclass(frozen=True)
class NodeName:
    name: str
    functions: tuple[str, ...]  # Around the node, outermost first.


@dataclass
class Requirement:
    """A plugin, or a library that a converter asks for. Without a library, the plugin was registered already."""

    plugin: str | None
    version: str | None
    namespace: str | None
    library: str | None
    path: str | None
    missing: bool
    reason: str | None
    nodes: list[NodeName] = field(default_factory=list)
    read_from_file: bool = False
    """The library only seems to provide it: its code has not run, so the version and namespace are unchecked."""
    unchecked: str | None = None
    """Says so in words, and how to check them."""
    candidates: list[str] = field(default_factory=list)
    """All the searched libraries that seem to provide it."""
    dependencies: list[Dependency] = field(default_factory=list)


@dataclass
class Converted:
    """An operator outside ONNX's own, whose nodes need no library."""

    operator: str
    domain: str
    built_in: bool
    nodes: list[NodeName]
    candidates: list[str]


@dataclass
class Survey:
    plugins: list[Requirement]
    unchecked: list[NodeName]
    """Nodes whose converters did not get to say what they need."""
    obstacle: str | None
    """Why not."""
    converted: list[Converted]
    skipped: list[Skipped]

    @property
    def ok(self) -> bool:
        needed = [one for plugin in self.plugins for one in plugin.dependencies if one.source != "driver"]
        return not self.unchecked and not any([one.missing for one in self.plugins] + [one.missing for one in needed])


def survey_plugins(
    network: Network, logger: Any, source: Any, settings: Settings | None = None, search: LibrarySearch | None = None
) -> Survey:
    """Reading the nodes finds the plugins that they name. Users' converters have to run, into `network`."""
    settings = settings or Settings()
    model = load_model(source, allow_folders=settings.allow_folders)
    ctx = Context(network, Log(module_of(network), logger), model, settings, ParserState())
    try:
        reader = _Reader(ctx)
        reader.read(model.graph.nodes, model.opsets, {}, ())
        ctx.plugins = _StandIns(ctx, search)
        unchecked, obstacle = [], None
        if by_users := [node for node, converter in reader.converted.items() if not converter.is_built_in]:
            try:
                import_graph(ctx)
            except ModelError as error:
                unchecked = [node for node in by_users if node.name not in ctx.node_outputs]
                obstacle = "; ".join(
                    f"node '{one.place.name}': {one}" if one.place else str(one) for one in (error, *error.further)
                )
        plugins = _group([*reader.needs, *ctx.plugins.needs])
        if search:
            loaded = {registered.path for registered in ctx.plugins.creators.values()}
            for requirement in plugins:
                _look_in_files(requirement, search, loaded)
        needy = {*unchecked, *(node for requirement in plugins for node in requirement.nodes)}
        converted = _converted({node: one for node, one in reader.converted.items() if node not in needy}, search)
        return Survey(plugins, unchecked, obstacle if unchecked else None, converted, search.skipped if search else [])
    finally:
        ctx.close()


def _look_in_files(requirement: Requirement, search: LibrarySearch, loaded: set[str | None]) -> None:
    """What a loaded library provides is known, and needs no guess."""
    if requirement.plugin and requirement.version:
        requirement.candidates = [path for path in search.providers(requirement.plugin) if path not in loaded]
    if requirement.missing and requirement.candidates:
        requirement.path = requirement.candidates[0]
        requirement.library = os.path.basename(requirement.path)
        requirement.missing, requirement.reason = False, None
        requirement.unchecked = (
            f"the version and namespace are not checked: the library may lack version '{requirement.version}'. "
            f"To check, load it with --plugin-lib {requirement.path}"
        )
    elif requirement.missing and requirement.plugin and requirement.version:
        paths = [path for path in search.providers(requirement.plugin, loosely=True) if path not in loaded]
        if paths:
            requirement.reason = f"{requirement.reason}; the name only ends a longer one in {', '.join(paths)}"
    if requirement.path:
        requirement.read_from_file = requirement.path not in loaded
        requirement.dependencies = search.dependencies(requirement.path)


def _converted(converters: Mapping[NodeName, Converter], search: LibrarySearch | None) -> list[Converted]:
    groups: dict[Converter, list[NodeName]] = {}
    for node, converter in converters.items():
        groups.setdefault(converter, []).append(node)
    return [
        Converted(one.op_type, one.domain, one.is_built_in, nodes, search.providers(one.op_type) if search else [])
        for one, nodes in groups.items()
    ]


def _group(needs: Sequence[Need]) -> list[Requirement]:
    groups: dict[tuple[Any, ...], Requirement] = {}
    for need in dict.fromkeys(needs):
        name, version, namespace = need.plugin or (None, None, None)
        if not version:  # `require_library` knows the name at most.
            version = namespace = None
        key = (name, version, namespace, need.library, need.path, need.problem is not None, need.problem)
        groups.setdefault(key, Requirement(*key)).nodes.append(NodeName(need.node, need.functions))
    return list(groups.values())


class _Reader:
    """Follows the importer's dispatch, and goes on where the importer would stop."""

    def __init__(self, ctx: Context) -> None:
        self._ctx = ctx
        self.needs: list[Need] = []
        self.converted: dict[NodeName, Converter] = {}
        self._calls: set[tuple[Any, ...]] = set()

    def read(
        self, nodes: Sequence[Node], opsets: dict[str, int], given: dict[str, Any], functions: tuple[str, ...]
    ) -> None:
        for node in nodes:
            try:
                self._read_node(node, opsets, given, functions)
            except ModelError as error:
                raise ModelError(error.code, f"node '{node.name}': {error}") from None
            for graph in node.subgraphs():
                self.read(graph.nodes, opsets, given, functions)

    def _read_node(self, node: Node, opsets: dict[str, int], given: dict[str, Any], functions: tuple[str, ...]) -> None:
        ctx, attributes = self._ctx, _texts(node, given)
        opset = dispatch.opset_of(opsets, node.domain)
        found = dispatch.route(ctx, node, opset, attributes)
        if isinstance(found, Converter):
            if not found.is_built_in or not onnx.defs.has(node.op_type, node.domain):
                self.converted[NodeName(node.name, functions)] = found
        elif isinstance(found, Function):
            call = (found, *sorted(attributes.items()))
            if call not in self._calls and len(functions) < MAX_NESTING:  # Each kind of call once.
                self._calls.add(call)
                self.read(found.nodes, opsets | found.opsets, found.defaults | attributes, (*functions, found.name))
        elif found or _means_plugin(node.op_type, node.domain, opset, attributes):
            wanted = [found] if found else creators.candidates(node.op_type, node.domain, attributes)
            self.needs.append(_need(ctx.plugins, node.name, functions, wanted))


def _means_plugin(op_type: str, domain: str, opset: int, attributes: Mapping[str, Any]) -> bool:
    """For a node that nothing converts. One of ONNX's own operators is just unsupported, unless it names a plugin."""
    if "plugin_namespace" in attributes:
        return not schemas.has_body(op_type, opset, domain)
    return not onnx.defs.has(op_type, domain)


def _texts(node: Node, given: dict[str, Any]) -> dict[str, Any]:
    """The attributes that can pick a plugin, here or inside a function. No tensor is read for this."""
    texts: dict[str, Any] = {}
    for attribute in node.proto.attribute:
        if attribute.ref_attr_name:
            if isinstance(item := given.get(attribute.ref_attr_name), str):
                texts[attribute.name] = item
        elif attribute.type == attribute.STRING:
            texts[attribute.name] = attribute.s.decode(errors="surrogateescape")
        elif attribute.name in ("plugin_version", "plugin_namespace"):
            texts[attribute.name] = attribute.i  # For the importer's own complaint.
    return texts


def _need(plugins: PluginLayers, node: str, functions: tuple[str, ...], wanted: Sequence[PluginId]) -> Need:
    if registered := plugins.creators.get(wanted[0]):
        return Need(node, functions, wanted[0], registered.path and os.path.basename(registered.path), registered.path)
    also = "".join(f", nor in namespace '{one.namespace}'" for one in wanted[1:])
    return Need(node, functions, wanted[0], None, None, f"not registered{also}{plugins.near_matches(wanted[0].name)}")


class _StandIns(PluginLayers):
    """Notes each need, and gives a new network input for each output of a plugin, so that the import can go on."""

    def __init__(self, ctx: Context, search: LibrarySearch | None) -> None:
        super().__init__(ctx, ctx.state.flags)
        self.ctx: Context = ctx
        self._search = search
        graph = ctx.model.graph.proto
        self._declared = {port.name: Port(port.name, port.type) for port in (*graph.value_info, *graph.output)}

    def find(self, op_type: str, domain: str, attributes: Mapping[str, Any]) -> PluginId | None:
        found = super().find(op_type, domain, attributes)
        opset = self.ctx.frame.opsets.get(domain, 1)
        is_function = any(key[:2] == (domain, op_type) for key in self.ctx.model.functions)
        if found or is_function or BUILT_IN.find(domain, op_type, opset):
            return found
        return PluginId(op_type) if _means_plugin(op_type, domain, opset, attributes) else None

    def convert(self, found: PluginId, inputs: Sequence[Any], attributes: Mapping[str, Any]) -> tuple[Value, ...]:
        return self._outputs(inputs)  # The reader has noted it.

    def add_raw(self, method: str, *arguments: Any, **keywords: Any) -> Layer:
        ctx, plugin = self.ctx, keywords["plugin"] if "plugin" in keywords else arguments[-1]
        self.needs.append(_need(self, ctx.node.name, ctx.frame.functions, [creators.id_of_plugin(ctx.trt, plugin)]))
        return super().add_raw(method, *arguments, **keywords)

    def require_library(self, library: str | os.PathLike[str], plugin: str | None, major: int | None) -> str:
        ctx, named = self.ctx, PluginId(plugin, "") if plugin else None
        name = libraries.file_name(library, major_version(ctx.trt) if major is None else major)
        path, problem = None, f"{name} is neither in the searched folders nor installed"
        if self._search is None:
            try:
                return super().require_library(library, plugin, major)
            except ModelError as error:
                problem = str(error)
        elif file := self._search.locate(name):
            path = str(file.path)
        self.needs.append(
            Need(ctx.node.name, ctx.frame.functions, named, os.fspath(library), path, None if path else problem)
        )
        return path or os.fspath(library)

    def add(
        self, wanted: PluginId, inputs: Sequence[Any], shape_inputs: Sequence[Any], attributes: Mapping[str, Any]
    ) -> tuple[Value, ...]:
        ctx = self.ctx
        self.needs.append(_need(self, ctx.node.name, ctx.frame.functions, [wanted]))
        return self._outputs(inputs)

    def _outputs(self, inputs: Sequence[Any]) -> tuple[Value, ...]:
        first = self.ctx.value(next((item for item in inputs if item is not None), 0.0))
        return tuple(self._stand_in(self._declared.get(name), first) for name in self.ctx.node.outputs)

    def _stand_in(self, declared: Port | None, like: Value) -> Value:
        ctx = self.ctx
        dtype = like.dtype if declared is None or declared.dtype is None else ctx.graph_type(declared.dtype)
        dims = like.shape if declared is None or declared.dimensions is None else declared.dimensions
        return stand_in(ctx, dtype, dims)
