"""Plugin layers, and the record of which node needs which plugin from which library."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple

from onnx2trt_py.arrays.value import Value
from onnx2trt_py.backend import api
from onnx2trt_py.backend.api import Layer, Tensor
from onnx2trt_py.errors import ErrorCode, invalid, unsupported
from onnx2trt_py.importer.position import NodeEmitter
from onnx2trt_py.plugins import creators, libraries, loading
from onnx2trt_py.plugins.creators import PluginId
from onnx2trt_py.plugins.fields import make_fields
from onnx2trt_py.symbolic import dtypes

_SHAPE_INPUTS = "tensorrt_plugin_shape_input_indices"
_LOOKUP_ATTRIBUTES = ("plugin_version", "plugin_namespace", _SHAPE_INPUTS)

# NVIDIA's plugins that take no INT64, though exporters write it.
_INT32_ONLY = frozenset(
    {
        "CustomEmbLayerNormPluginDynamic",
        "CustomQKVToContextPluginDynamic",
        "EfficientNMS_Explicit_TF_TRT",
        "EfficientNMS_Implicit_TF_TRT",
        "EfficientNMS_ONNX_TRT",
        "EfficientNMS_TRT",
        "MultiscaleDeformableAttnPlugin_TRT",
        "PillarScatterPlugin",
        "ROIAlign_TRT",
        "ScatterND",
        "VoxelGeneratorPlugin",
    }
)


class Need(NamedTuple):
    """One node's need. Without a library, the plugin is TensorRT's own or was registered by the program."""

    node: str
    functions: tuple[str, ...]  # Around the node, outermost first.
    plugin: PluginId | None
    library: str | None  # As it was asked for.
    path: str | None
    problem: str | None = None  # Why it is missing.


class PluginLayers:
    """`ctx.plugins`."""

    def __init__(self, ctx: NodeEmitter, flags: frozenset[str]) -> None:
        self.ctx = ctx
        self.needs: list[Need] = []
        self.overrides = "ENABLE_PLUGIN_OVERRIDE" in flags
        self._paths: dict[str, str] = {}
        for method in api.PLUGIN_METHODS:  # So that a converter's own plugin layers are recorded too.
            setattr(ctx.network, method, partial(self.add_raw, method))

    @cached_property
    def creators(self) -> dict[PluginId, loading.Registered]:
        return loading.creators_of(self.ctx.layers.network.builder)

    def find(self, op_type: str, domain: str, attributes: Mapping[str, Any]) -> PluginId | None:
        return next((one for one in creators.candidates(op_type, domain, attributes) if one in self.creators), None)

    def can_add(self) -> bool:
        return any(api.plugin_method(self.ctx.layers.network, method) for method in api.PLUGIN_METHODS)

    def describe_miss(self, wanted: Sequence[PluginId]) -> str:
        """Empty unless something similar is registered."""
        near = self.near_matches(wanted[0].name)
        return near and f"; the plugin sought is {' or '.join(map(str, wanted))}{near}"

    def near_matches(self, name: str) -> str:
        near = sorted(one for one in self.creators if one.name.casefold() == name.casefold())
        return f"; near matches: {', '.join(map(str, near))}" if near else ""

    def convert(self, found: PluginId, inputs: Sequence[Any], attributes: Mapping[str, Any]) -> tuple[Value, ...]:
        """Makes the current node a plugin layer."""
        shape_indices = self._shape_indices(found, attributes.get(_SHAPE_INPUTS, []), len(inputs))
        results = self.add(
            found,
            [item for index, item in enumerate(inputs) if index not in shape_indices],
            [item for index, item in enumerate(inputs) if index in shape_indices],
            {name: item for name, item in attributes.items() if name not in _LOOKUP_ATTRIBUTES},
        )
        if any(self.ctx.node.outputs[len(results) :]):
            raise invalid(f"plugin {found} has {len(results)} output(s), and the node {len(self.ctx.node.outputs)}")
        return results

    def add(
        self, wanted: PluginId, inputs: Sequence[Any], shape_inputs: Sequence[Any], attributes: Mapping[str, Any]
    ) -> tuple[Value, ...]:
        if wanted not in self.creators:
            error = unsupported(f"no plugin {wanted} is registered{self.near_matches(wanted.name)}")
            error.remedy = "Load its library with --plugin-lib or onnx2trt_py.load_plugin_library."
            raise error
        ctx, creator = self.ctx, self.creators[wanted].creator
        is_v2 = creators.is_v2(ctx.trt, creator)
        if is_v2 and shape_inputs:
            raise invalid(f"plugin {wanted} is a V2 plugin, and those take no shape inputs")
        add_layer = self._method("add_plugin_v2" if is_v2 else "add_plugin_v3", wanted)

        attributes = dict(attributes)
        aot = attributes.pop("aot", None) if creators.is_quick(ctx.trt, creator) else None
        if not isinstance(aot, int | None):
            raise invalid(f"attribute 'aot' must be 0 or 1, and is {aot!r:.80}")
        fields, borrowed = make_fields(ctx.trt, creator, attributes, partial(self._warn, wanted))
        ctx.layers.record.buffers += borrowed
        plugin = creators.create(
            ctx.layers.network, creator, wanted, ctx.node.name, fields, None if aot is None else bool(aot)
        )
        tensors = [self._tensor(item, narrow=wanted.name in _INT32_ONLY) for item in inputs]
        if is_v2:
            layer = add_layer(tensors, plugin)
        else:
            layer = add_layer(tensors, [self._tensor(item) for item in shape_inputs], plugin)
        self._keep(layer, plugin, wanted)
        ctx.layers.record.plugin_settings[ctx.layers.network.num_layers - 1] = [str(wanted), *attributes.items()]
        return tuple(ctx.wrap(layer.get_output(index)) for index in range(layer.num_outputs))

    def require_library(self, library: str | os.PathLike[str], plugin: str | None, major: int | None) -> str:
        name = libraries.file_name(library, api.major_version(self.ctx.trt) if major is None else major)
        if name not in self._paths:
            try:
                self._paths[name] = libraries.resolve(name)
            except libraries.LibraryError as error:
                refusal = unsupported(str(error))
                refusal.remedy = "Install the library, or put its folder on the loader's path."
                raise refusal from None
        self.note(PluginId(plugin, "") if plugin else None, os.fspath(library), self._paths[name])
        return self._paths[name]

    def note(self, plugin: PluginId | None, library: str | None, path: str | None) -> None:
        ctx = self.ctx
        self.needs.append(Need(ctx.node.name, ctx.frame.functions, plugin, library, path))
        if path is not None:
            ctx.layers.record.plugin_libraries = sorted({*ctx.layers.record.plugin_libraries, path})
        ctx.log.verbose(f"Node {ctx.node.name} needs plugin {plugin or '(unnamed)'} from {path or 'no known library'}")

    def add_raw(self, method: str, *arguments: Any, **keywords: Any) -> Layer:
        """`ctx.network.add_plugin_*`."""
        plugin = keywords["plugin"] if "plugin" in keywords else arguments[-1]
        found = creators.id_of_plugin(self.ctx.trt, plugin)

        def adapt(argument: Any) -> Any:
            return [self._tensor(item) for item in argument] if isinstance(argument, list | tuple) else argument

        add_layer = self._method(method, found)
        layer = add_layer(*map(adapt, arguments), **{key: adapt(argument) for key, argument in keywords.items()})
        self._keep(layer, plugin, found)
        return layer

    def _method(self, name: str, plugin: PluginId) -> Callable[..., Layer]:
        method = api.plugin_method(self.ctx.layers.network, name)
        if method is None:
            node = self.ctx.node
            arguments = f'"{node.op_type}"' + (f', domain="{node.domain}"' if node.domain else "")
            error = unsupported(f"{self.ctx.trt.__name__} cannot add plugin layers from Python, as {plugin} needs")
            error.remedy = f"Compose the operator with @onnx2trt_py.converter({arguments}), or use classic TensorRT."
            raise error
        return method

    def _keep(self, layer: Layer, plugin: Any, found: PluginId) -> None:
        if layer is None:
            raise self.ctx.layers.failure()
        self.ctx.layers.record.buffers.append(plugin)  # The layer does not keep it alive.
        path = self.creators[found].path if found in self.creators else None
        self.note(found, path and os.path.basename(path), path)

    def _tensor(self, item: Any, *, narrow: bool = False) -> Tensor:
        if item is None:
            return None
        value = self.ctx.value(item)
        if narrow and value.dtype == dtypes.INT64:
            if value.constant is not None and not dtypes.fits_int32(value.constant):
                raise unsupported(
                    f"the plugin takes INT32, which cannot hold its input {value!r}", ErrorCode.UNSUPPORTED_NODE_INPUT
                )
            return value.tensor(dtypes.INT32)
        return value.tensor(value.dtype if value.dtype in self.ctx.types else None)

    def _shape_indices(self, found: PluginId, indices: Any, count: int) -> set[int]:
        if indices != [] and creators.is_v2(self.ctx.trt, self.creators[found].creator):
            self._warn(found, f"'{_SHAPE_INPUTS}' is ignored, since V2 plugins take no shape inputs")
            return set()
        if not isinstance(indices, list) or not all(type(one) is int and -count <= one < count for one in indices):
            raise unsupported(f"'{_SHAPE_INPUTS}' must list positions among {count} input(s), and is {indices!r:.80}")
        unique = {index % count for index in indices}
        if len(unique) < len(indices):
            self._warn(found, f"'{_SHAPE_INPUTS}' names an input twice")
        return unique

    def _warn(self, plugin: PluginId, message: str) -> None:
        self.ctx.log.warning(f"Plugin {plugin}: {message}.")
