"""The model as `outputs`, `constants`, `input_shapes` and `state` leave it."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import onnx

from onnx2trt_py.bindings.ports import by_value, fits
from onnx2trt_py.errors import ErrorCode, ModelError, Onnx2TrtError
from onnx2trt_py.model.graph import Graph, Initializer, Port, as_name
from onnx2trt_py.model.reader import Model
from onnx2trt_py.model.tensors import Array, dtype_to_onnx, to_proto
from onnx2trt_py.settings.patterns import near_names
from onnx2trt_py.settings.record import Settings
from onnx2trt_py.settings.shapes import Dimensions
from onnx2trt_py.settings.state import LENGTH_INPUT, WINDOW_INPUT


def edited(model: Model, settings: Settings) -> Model:
    """Inputs and weights go with the nodes that read them, if no output needs those any longer."""
    graph = model.graph
    if not (settings.outputs or settings.constants or settings.input_shapes):
        return model
    constants = [_constant(model, name, value) for name, value in settings.constants.items()]
    outputs = _outputs(graph, settings.outputs)
    needed = _read_by(graph.with_ports(graph.inputs, graph.initializers, outputs))
    gone = _read_by(graph) - needed | settings.constants.keys()
    inputs = [_reshaped(port, settings.input_shapes.get(port.name)) for port in graph.inputs if port.name not in gone]
    if settings.state_layout and settings.state_layout.has_window:
        for name, shape in ((LENGTH_INPUT, [1]), (WINDOW_INPUT, settings.input_shapes[WINDOW_INPUT])):
            inputs.append(Port(name, onnx.helper.make_tensor_type_proto(onnx.TensorProto.INT32, shape)))
    weights = [one for one in graph.initializers if one.name in needed and one.name not in gone]
    return model.with_graph(graph.with_ports(inputs, weights + constants, outputs))


def _reshaped(port: Port, dimensions: Dimensions | None) -> Port:
    if dimensions is None or port.dtype is None:
        return port
    tensor = onnx.helper.make_tensor_type_proto(dtype_to_onnx(port.dtype), dimensions)
    return Port(port.name, onnx.helper.make_optional_type_proto(tensor) if port.is_optional else tensor)


def _read_by(graph: Graph) -> set[str]:
    return {*graph.users, *graph.output_names}


def _outputs(graph: Graph, wanted: Sequence[str]) -> list[Port]:
    tensors = graph.given.union(*(node.outputs for node in graph.unsorted_nodes)) - {""}
    names = [name if name in tensors else name.removeprefix("+") for name in wanted]
    for name in names:
        if name not in tensors:
            raise _wrong(f"outputs: the main graph has no tensor {name!r}{near_names(name, tensors)}")
    only_adds = all(name != given for name, given in zip(names, wanted, strict=True))
    declared = {port.name: port for port in graph.outputs}
    names = [*declared, *names] if only_adds else names
    return [declared.get(name) or Port(name, onnx.TypeProto()) for name in dict.fromkeys(names)]


def _constant(model: Model, name: str, value: Array) -> Initializer:
    """An input that has a default, in an initializer of its name, takes one too."""
    ports = {as_name(info.name): Port(name, info.type) for info in model.graph.proto.input}
    if name not in ports:
        raise _wrong(f"constants: the model has no input {name!r}{near_names(name, ports)}")
    port = ports[name]
    try:
        value = value if port.dtype is None else by_value(value, port.dtype, name)
    except Onnx2TrtError as error:
        raise _wrong(f"constants: {error}") from None
    if port.dimensions is not None:
        shape = tuple(dim if isinstance(dim, int) else -1 for dim in port.dimensions)
        if value.ndim == 0 and (-1 not in shape or all(size in (-1, 1) for size in shape)):
            value = np.full(tuple(map(abs, shape)), value)
        if not fits(value.shape, shape):
            raise _wrong(f"constants: input {name!r} has shape {list(shape)}, not {list(value.shape)}")
    return Initializer(name, to_proto(value, name), model.tensors)


def _wrong(message: str) -> ModelError:
    return ModelError(ErrorCode.INVALID_VALUE, message)
