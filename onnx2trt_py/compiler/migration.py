"""What a stored engine tells about its model and its build, for building it again with this release."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from onnx2trt_py.backend.api import Network
from onnx2trt_py.bindings.ports import Bindings, Port
from onnx2trt_py.compiler.refit_note import Note
from onnx2trt_py.emit.checks import model_outputs_of
from onnx2trt_py.emit.seed import model_inputs_of
from onnx2trt_py.engine.signature import Signature
from onnx2trt_py.errors import Onnx2TrtError, quoted
from onnx2trt_py.model.reader import Model
from onnx2trt_py.settings.record import Settings


def require_same_ports(stored: Bindings, new: Bindings) -> None:
    for kind, old_ports, new_ports in (("input", stored.inputs, new.inputs), ("output", stored.outputs, new.outputs)):
        old = {port.name: port for port in old_ports}
        if old.keys() != (names := {port.name for port in new_ports}):
            raise _another_model(f"its {kind}s are {quoted(sorted(names))}, and the engine's {quoted(sorted(old))}")
        for port in new_ports:
            if not _agree(old[port.name], port):
                have, want = (f"{one.dtype} {list(one.shape)}" for one in (port, old[port.name]))
                raise _another_model(f"its {kind} {port.name!r} is {have}, and the engine's {want}")


def _agree(old: Port, new: Port) -> bool:
    """A profile may fix a dynamic size, and one release may know a size that another left open."""
    sizes = zip(old.shape, new.shape, strict=False)
    return (old.dtype, len(old.shape)) == (new.dtype, len(new.shape)) and all(a == b or -1 in (a, b) for a, b in sizes)


def require_same_initializers(elements: Mapping[str, int], model: Model) -> None:
    """In every release, only an initializer's own numbers get its name. Other weights are each release's choice."""
    for name, initializer in model.initializers_by_name.items():
        if (count := math.prod(initializer.shape)) != elements.get(name, count):
            raise _another_model(f"its weights {name!r} have {count} values, and the engine's {elements[name]}")


def _another_model(reason: str) -> Onnx2TrtError:
    return Onnx2TrtError(f"the engine was not built from this model: {reason}. To change that, build again")


def require_bounded_shape_inputs(engine: Any, network: Network) -> None:
    for name in (tensor.name for tensor in model_inputs_of(network) if tensor.is_shape_tensor):
        if not engine.is_shape_inference_io(name):
            raise Onnx2TrtError(f"input {name!r} decides a shape, and the engine has no bounds for it: build again")


def stored_settings(engine: Any, note: Note | None, given: Settings, model: Model) -> Settings:
    """Those that a `trt.ICudaEngine` was built with, as far as it and its note tell."""
    settings = given if note is None else note.applied_to(given, model)
    if note is None or note.format == 1:
        settings = replace(settings, version_compatible=given.version_compatible, dla_core=given.dla_core)
    signature = Signature.of_engine(engine)
    return replace(settings, profiles=signature.bounds(), seed_input=signature.bindings.seed is not None)


def for_rebuild(settings: Settings, engine: Any, network: Network) -> Settings:
    """For an engine that holds its weights, and takes new ones if the stored engine did."""
    input_formats, output_formats = (
        tuple(engine.get_tensor_format(tensor.name, 0).name for tensor in tensors)
        for tensors in (model_inputs_of(network), model_outputs_of(network))
    )
    return replace(
        settings,
        profiling_verbosity=engine.profiling_verbosity.name.lower(),
        input_formats=settings.input_formats or input_formats,
        output_formats=settings.output_formats or output_formats,
        strip_weights=False,
    )
