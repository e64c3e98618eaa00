"""Imports a script's model again, with what the script has asked for since its parse.

A network's types are settled when its layers are added, and TensorRT can remove no layer. So the script's network stays
as it is, and another one is built in its place. Changes to inputs and outputs carry over. Any other change is refused.
"""

from __future__ import annotations

import functools
import weakref
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

import numpy as np

import onnx2trt_py.rewrites  # noqa: F401 - it registers the built-in patterns and converters.
from onnx2trt_py.backend.api import Network, Tensor, TensorRT, create_network, inputs_of, numpy_type, outputs_of
from onnx2trt_py.bindings.profiles import dimension_names
from onnx2trt_py.emit.fingerprint import Inventory
from onnx2trt_py.emit.layer_index import steps_of
from onnx2trt_py.emit.layer_names import node_name_of, node_of
from onnx2trt_py.emit.log import Log
from onnx2trt_py.emit.record import record_of
from onnx2trt_py.errors import Onnx2TrtError, as_model_error
from onnx2trt_py.importer.context import ParserState
from onnx2trt_py.importer.entry import importing
from onnx2trt_py.importer.main_graph import import_graph
from onnx2trt_py.model.reader import Model
from onnx2trt_py.settings.record import Settings
from onnx2trt_py.settings.shapes import Dimensions

Place: TypeAlias = tuple[int | None, int]
"""A layer's position and the index of its output, or None and the index of an input. A script may change names."""

# Their effects cannot be read back from a network.
_UNREPEATABLE = (
    "mark_debug",
    "mark_output_for_shapes",
    "mark_unfused_tensors_as_debug_tensors",
    "mark_weights_refittable",
    "remove_tensor",
    "set_weights_name",
)


@dataclass
class Parse:
    """It holds no layer or tensor, since those would keep the network alive."""

    model: Model
    settings: Settings
    state: ParserState
    log: Log
    layer_count: int
    shapes: list[tuple[int, ...]]
    types: dict[Place, Any] = field(default_factory=dict)
    """What the script has assigned to `tensor.dtype`."""

    def imported(self, builder: Any, settings: Settings) -> Network:
        network = create_network(builder)
        try:
            with importing(network, self.log, self.model, settings, self.state) as ctx:
                import_graph(ctx)
        except Exception as error:
            raise Onnx2TrtError(f"the second import fails: {as_model_error(error)}") from error
        return network

    def is_resized(self, network: Network) -> bool:
        """Whether an input has lost a size that the layers may have built in."""
        return any(
            len(x.shape) != len(old) or any(was not in (-1, size) for was, size in zip(old, x.shape, strict=True))
            for x, old in zip(inputs_of(network), self.shapes, strict=False)
        )


parses: weakref.WeakKeyDictionary[Network, Parse] = weakref.WeakKeyDictionary()
_calls: weakref.WeakKeyDictionary[Network, frozenset[str]] = weakref.WeakKeyDictionary()


def watch_networks(trt: TensorRT) -> None:
    """From now on, what a second import must know is noted."""

    class OnnxParser(trt.OnnxParser):  # type: ignore[misc]
        def _import(self, model: Model) -> None:
            network = self._network
            calls = _calls.get(network, frozenset())
            super()._import(model)
            _calls[network] = calls  # Without the import's own.
            shapes = [tuple(x.shape) for x in inputs_of(network)]
            parses[network] = Parse(model, self._settings, self._state, self._log, network.num_layers, shapes)

    def noting(method: Any) -> Any:
        @functools.wraps(method)
        def call(network: Network, *arguments: Any, **keywords: Any) -> Any:
            _calls[network] = _calls.get(network, frozenset()) | {method.__name__}
            return method(network, *arguments, **keywords)

        return call

    trt.OnnxParser = OnnxParser
    trt.ITensor.dtype = property(trt.ITensor.dtype.fget, functools.partial(_set_type, trt.ITensor.dtype.fset))
    for name in _UNREPEATABLE:
        if hasattr(trt.INetworkDefinition, name):
            setattr(trt.INetworkDefinition, name, noting(getattr(trt.INetworkDefinition, name)))


def _set_type(own_setter: Any, tensor: Tensor, dtype: Any) -> None:
    for network, parse in list(parses.items()):
        if (dtype != tensor.dtype or parse.types) and (place := _places(network).get(tensor)):
            parse.types[place] = dtype
            return
    if dtype != tensor.dtype:
        if own_setter is None:
            raise Onnx2TrtError(f"{tensor.name!r} is no tensor of a parsed model, so only add_cast can change its type")
        own_setter(tensor, dtype)


def _places(network: Network) -> dict[Tensor, Place]:
    inputs: dict[Tensor, Place] = {x: (None, index) for index, x in enumerate(inputs_of(network))}
    return inputs | {y.get_output(i): (position, i) for position, y in enumerate(network) for i in range(y.num_outputs)}


def _at(network: Network, place: Place) -> Tensor:
    position, index = place
    return network.get_input(index) if position is None else network.get_layer(position).get_output(index)


def asked_types(network: Network) -> dict[Place, Any]:
    """Those that differ. As in TensorRT 10, only those of inputs and outputs have an effect."""
    tensors = {place: (_at(network, place), dtype) for place, dtype in parses[network].types.items()}
    return {at: to for at, (x, to) in tensors.items() if to != x.dtype and (x.is_network_input or x.is_network_output)}


def reimported(network: Network, kept_layers: list[int], **changes: Any) -> Network:
    """`changes` are settings. The nodes of the layers at `kept_layers` stay in float32."""
    parse = parses[network]
    if calls := _calls.get(network):
        raise Onnx2TrtError(f"the script has called {', '.join(sorted(calls))}")
    if (network.num_layers, network.num_inputs) != (parse.layer_count, len(parse.shapes)):
        raise Onnx2TrtError("the script has added layers or inputs")
    if any(stamp.changed() for stamp in parse.model.files.stamps):
        raise Onnx2TrtError("the model's file has changed")

    # The network as it was parsed tells the model's names for what the script has touched.
    original, places = parse.imported(network.builder, parse.settings), _places(network)
    record = record_of(original)
    model_names = {name: binding.onnx_name for name, binding in (record.inputs | record.outputs).items()}
    outputs = [_at(original, places[y]) for y in outputs_of(network)]
    output_names = [y.name for y in outputs]
    if added := [y.name for y in outputs if not y.is_network_output]:
        changes["outputs"] = (*(binding.onnx_name for binding in record.outputs.values()), *added)
    types = {}
    for place, dtype in asked_types(network).items():
        tensor = _at(original, place)
        if dtype.name == "INT8" != tensor.dtype.name:
            raise Onnx2TrtError(f"INT8 for {tensor.name!r} stands for a calibrated scale, which it does not have")
        types[model_names.get(tensor.name, tensor.name)] = numpy_type(dtype).name
    layers = map(original.get_layer, kept_layers)
    kept = {name: "asked for" for layer in layers for name in (node_of(layer), node_name_of(layer)) if name}
    shapes = {
        model_names[old.name]: _dimensions(x, old)
        for x, old in zip(inputs_of(network), inputs_of(original), strict=True)
        if tuple(x.shape) != tuple(old.shape)
    }

    _copy_ends(network, original, outputs)
    if _differ(network, original):
        raise Onnx2TrtError("the script has changed a layer")
    del original, outputs, record

    io_types = {**parse.settings.io_types, **types}
    settings = replace(parse.settings, io_types=io_types, input_shapes=shapes, kept=kept, **changes)
    result = parse.imported(network.builder, settings)
    by_name = {y.name: y for y in outputs_of(result)}
    _copy_ends(network, result, [by_name[name] for name in output_names])
    result.name = network.name
    return result


def _dimensions(given: Tensor, parsed: Tensor) -> Dimensions:
    """A dynamic axis keeps the name that the model gave it."""
    shape = tuple(given.shape)
    names = dimension_names(parsed) if len(parsed.shape) == len(shape) else {}
    return [names.get(axis) or None if size < 0 else size for axis, size in enumerate(shape)]


def _copy_ends(source: Network, target: Network, outputs: list[Tensor]) -> None:
    """Gives `target` the inputs and outputs of `source`. `outputs` are its own tensors for the latter."""
    for tensor in outputs_of(target):
        target.unmark_output(tensor)
    for tensor in outputs:
        target.mark_output(tensor)
    for given, tensor in zip(inputs_of(source), inputs_of(target), strict=True):
        if tuple(tensor.shape) != tuple(given.shape):
            tensor.shape = given.shape
        for axis in range(len(given.shape)):
            if (name := given.get_dimension_name(axis)) and given.shape[axis] < 0:
                tensor.set_dimension_name(axis, name)
    for given, tensor in zip([*inputs_of(source), *outputs_of(source)], [*inputs_of(target), *outputs], strict=True):
        for setting in ("name", "allowed_formats", "location"):  # TensorRT-RTX lacks the last.
            if getattr(given, setting, None) != getattr(tensor, setting, None):
                setattr(tensor, setting, getattr(given, setting))


def _differ(network: Network, original: Network) -> bool:
    if Inventory(network).structure != Inventory(original).structure:
        return True
    # An inventory takes weights from the import's record, and not from the layers.
    both = steps_of(network), steps_of(original)
    for position, setting in record_of(original).layer_weights:
        a, b = (getattr(steps[position].layer, setting) for steps in both)
        if type(a) is not type(b) or (isinstance(a, np.ndarray) and not np.array_equal(a.view("B"), b.view("B"))):
            return True
    return False
