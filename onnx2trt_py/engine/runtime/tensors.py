"""Running an engine on the caller's CUDA tensors and stream. The outputs are new tensors of the same library."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from onnx2trt_py.bindings.layout import FOUR_BIT
from onnx2trt_py.bindings.ports import Arrays, Port, by_value, check_whole_numbers, require_no_fault
from onnx2trt_py.engine.runtime.device import ALIGNMENT
from onnx2trt_py.engine.runtime.execution import Execution
from onnx2trt_py.engine.runtime.libraries import Library
from onnx2trt_py.symbolic.dtypes import WHOLE_IN_FLOAT32


def run_on_tensors(
    execution: Execution, library: Library, tensors: Mapping[str, Any], host_inputs: Arrays
) -> dict[str, Any]:
    """Takes the engine's names, and gives the model's. Waits for the GPU only where a size or a check needs values."""
    with execution.device.selected():  # The libraries convert only tensors of the current GPU.
        return _run(execution, library, tensors, host_inputs)


def _run(execution: Execution, library: Library, tensors: Mapping[str, Any], host_inputs: Arrays) -> dict[str, Any]:
    bindings, device = execution.signature.bindings, execution.device
    # Any conversion is put on the caller's stream before the turn, which then follows it.
    ready = {
        port.name: _as_bound(execution, library, port, tensors[port.name])
        for port in bindings.inputs
        if port.name in tensors
    }
    shapes = {name: tuple(array.shape) for name, array in host_inputs.items()}
    shapes |= {name: tuple(tensor.shape) for name, (tensor, _) in ready.items()}
    results = {}
    with device.turn(library.stream(device.index)):
        execution.configure(shapes, host_inputs)
        for name, (_, address) in ready.items():
            _bind(execution, name, address)
        staged = []
        for port in bindings.written:
            layout = execution.layouts.get(port.name)
            if port.name in execution.aliases:
                results[port.name], address = ready[execution.aliases[port.name]]
                _bind(execution, port.name, address)
            elif layout is None or port.name in execution.on_host:
                staged.append(port)
                if layout is not None:
                    execution.bind_own(port.name)
            else:
                results[port.name], address = library.empty(layout.shape, port.dtype, device.index)
                _bind(execution, port.name, address)
        execution.enqueue()
        for port in staged:
            address, layout = execution.result(port)
            results[port.name], target = library.empty(layout.shape, port.dtype, device.index)
            device.copy(target, address, layout.size)
        if staged:  # The next run may overwrite or free that memory from the host.
            device.stream.sync()
    if bindings.check is not None:
        require_no_fault(results[bindings.check.name].tolist())
    return {port.onnx_name: _retyped(library, results[port.name], port, port.onnx_dtype) for port in bindings.outputs}


def unfit_port(execution: Execution, library: Library) -> Port | None:
    """A binding whose type or memory format no tensor of this library has."""
    bindings, engine = execution.signature.bindings, execution.engine
    for port in bindings.inputs + bindings.outputs:
        types_exist = all(library.has_type(one) and one.name not in FOUR_BIT for one in (port.dtype, port.onnx_dtype))
        if not types_exist or engine.get_tensor_format(port.name).name != "LINEAR":
            return port
    return None


def _address(library: Library, tensor: Any) -> int:
    return library.address(tensor) if all(tensor.shape) else 0


def _bind(execution: Execution, name: str, address: int) -> None:
    if address:
        execution.bind(name, address)
    else:
        execution.bind_own(name)


def _as_bound(execution: Execution, library: Library, port: Port, tensor: Any) -> tuple[Any, int]:
    """The tensor and its address: the caller's own, unless TensorRT cannot read it or would overwrite it."""
    tensor = library.dense(tensor)
    if port.dtype != port.onnx_dtype and library.type_name(tensor) != port.dtype.name:
        if port.dtype.kind == "i" and port.dtype.itemsize < port.onnx_dtype.itemsize and all(tensor.shape):
            by_value(np.array([tensor.min().item(), tensor.max().item()]), port.dtype, port.onnx_name)
        if port.onnx_dtype == np.float64 and (large := abs(tensor) > WHOLE_IN_FLOAT32).any():
            check_whole_numbers(np.array(tensor[large].tolist()), port.onnx_name)
        tensor = _retyped(library, tensor, port, port.dtype)
    address = _address(library, tensor)
    if address % ALIGNMENT or port.name in execution.aliases.values():
        tensor = library.copy(tensor, port.dtype)
        address = _address(library, tensor)
    return tensor, address


def _retyped(library: Library, tensor: Any, port: Port, dtype: np.dtype[Any]) -> Any:
    if port.dtype == port.onnx_dtype:
        return tensor
    has_same_bits = port.onnx_dtype == np.uint64 and port.dtype == np.int64
    return library.view(tensor, dtype) if has_same_bits else library.copy(tensor, dtype)
