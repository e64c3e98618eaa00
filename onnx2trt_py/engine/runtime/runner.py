"""Running an engine on the GPU, from numpy arrays to numpy arrays."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from onnx2trt_py.bindings.ports import Arrays
from onnx2trt_py.engine.plan import Plan
from onnx2trt_py.engine.runtime.device_array import DeviceArray
from onnx2trt_py.engine.runtime.execution import Execution, RunOptions
from onnx2trt_py.engine.signature import RunFailed
from onnx2trt_py.settings.shapes import Shape

__all__ = ["RunFailed", "Runner", "run_on_arrays"]

Target: TypeAlias = Callable[[Shape, np.dtype[Any]], DeviceArray]
"""Gives the memory for an output of this shape and type."""


class Runner:
    """For checks and timings, whose values and times must repeat: no kernel is swapped in from the background.

    `specialize` has TensorRT-RTX compile kernels for each new input shape: a slower first run, and faster later ones.
    """

    def __init__(self, engine: Plan, *, specialize: bool = False) -> None:
        self.execution = Execution(engine, RunOptions("EAGER" if specialize else "NONE", repeats_draws=True))
        self.bindings = self.execution.signature.bindings
        self.profiles = self.execution.signature.profiles

    def run(self, feeds: Mapping[str, ArrayLike], profile: int | None = None) -> Arrays:
        """By default, uses the first optimization profile that takes the inputs."""
        return run_on_arrays(self.execution, self.bindings.to_network(feeds), profile)

    def time_again(self) -> float:
        """Repeats the last run without its copies, and gives the GPU's time in milliseconds."""
        with self.execution.device.turn():
            return self.execution.device.milliseconds(self.execution.enqueue)

    def is_shape_input(self, name: str) -> bool:
        return name in self.execution.signature.shape_inputs


def run_on_arrays(
    execution: Execution,
    arrays: Mapping[str, Any],
    profile: int | None = None,
    targets: Mapping[str, Target] | None = None,
    lent: Collection[str] = (),
) -> dict[str, Any]:
    """Takes the engine's names and types, and gives the model's.

    With `targets`, the run follows the default stream, and an input may be a `DeviceArray`. An output that has a
    target, by the model's name, goes there unless it must be converted on the host. An input that is `lent` is
    bound where it lies, and an output that shares its memory is left out of the results.
    """
    bindings, on_host, device = execution.signature.bindings, execution.on_host, execution.device
    shapes = {name: array.shape for name, array in arrays.items()}
    host_inputs = {name: np.asarray(array) for name, array in arrays.items() if name in on_host}
    downloads, on_gpu = {}, {}
    bound = {name: x.address for name in lent if isinstance(x := arrays[name], DeviceArray) and name not in on_host}
    bound |= {name: bound[source] for name, source in execution.aliases.items() if source in bound}
    written = [port for port in bindings.written if port.name not in bound]
    with device.turn(None if targets is None else 0):
        execution.configure(shapes, host_inputs, profile)
        try:
            execution.bind_all(bound | _sent(execution, {name: x for name, x in arrays.items() if name not in bound}))
            for port in written:
                if port.name in execution.layouts:
                    execution.bind_own(port.name)
            execution.enqueue()
            free = device.staging
            for port in written:
                address, layout = execution.result(port)
                if targets and port.onnx_name in targets and layout.is_plain and port.dtype == port.onnx_dtype:
                    on_gpu[port.onnx_name] = targets[port.onnx_name](layout.shape, port.dtype)
                    device.copy(on_gpu[port.onnx_name].address, address, layout.size)
                else:
                    is_small = layout.size <= free.size
                    data = free[: layout.size] if is_small else np.empty(layout.size, np.uint8)
                    downloads[port.name], free = (layout, data, is_small), free[layout.size * is_small :]
                    device.copy(data.ctypes.data, address, layout.size)
        finally:
            device.stream.sync()
        results = {
            name: layout.decode(x.copy() if is_small else x) for name, (layout, x, is_small) in downloads.items()
        }
    stayed = {port.name for port in written if port.onnx_name in on_gpu}.union(bound)
    return bindings.from_network(results, but=stayed) | on_gpu


def _sent(execution: Execution, arrays: Mapping[str, Any]) -> dict[str, int]:
    """Puts inputs on the GPU. It gives the addresses of the small ones, which go together, and binds the others."""
    device, layouts, encoded = execution.device, execution.layouts, {}
    for name, array in arrays.items():
        if isinstance(array, DeviceArray) and name not in execution.on_host and layouts[name].is_plain:
            device.copy(execution.bind_own(name).handle, array.address, array.nbytes)
        elif name in execution.aliases.values():
            execution.upload(name, np.asarray(array))
        elif name not in execution.on_host:
            encoded[name] = layouts[name].encode(np.asarray(array))
    addresses = device.send(encoded)
    for name in encoded.keys() - addresses.keys():
        device.write(execution.bind_own(name), encoded[name], on_host=False)
    return addresses
