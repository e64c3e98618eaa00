"""An execution context: its shapes, the memory that it owns, and enqueueing it."""

from __future__ import annotations

import contextlib
import functools
import weakref
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from numpy.typing import NDArray

from onnx2trt_py.backend.api import TensorRT
from onnx2trt_py.backend.loading import describe_backend
from onnx2trt_py.backend.log import captured_errors, log, reasons
from onnx2trt_py.bindings.layout import Layout
from onnx2trt_py.bindings.ports import Arrays, Port
from onnx2trt_py.emit.seed import FIXED_SEED, new_seed
from onnx2trt_py.engine.plan import Plan
from onnx2trt_py.engine.runtime.device import Buffer, Device
from onnx2trt_py.engine.runtime.graphs import Replay
from onnx2trt_py.engine.runtime.runtime_cache import RuntimeCache
from onnx2trt_py.engine.runtime.traits import Traits
from onnx2trt_py.engine.signature import RunFailed, Signature
from onnx2trt_py.errors import UsageError
from onnx2trt_py.settings.shapes import Shape

_REMEMBERED_SHAPES = 256
_LARGE_SCRATCH = 256 << 20  # Below this, to fit it to the shapes would cost more time than it saves memory.


@dataclass(frozen=True)
class RunOptions:
    """Specialization and the cache are TensorRT-RTX's, which compiles kernels when it runs."""

    specialization: Literal["NONE", "EAGER", "LAZY"] | None = None
    """When kernels are compiled for a new input shape: never, before its first run, or in the background.

    By default it is in the background where that is safe, and else never.
    """
    cuda_graphs: bool | None = False
    """None captures calls that repeat. True leaves that to TensorRT-RTX, which also follows changing addresses."""
    runtime_cache: Path | bytes | None = None
    fits_scratch: bool = False
    """Scratch memory follows the calls, and not the profile's maximum. It then moves, which no CUDA graph survives."""
    repeats_draws: bool = False
    step_profiles: int = 0
    """If given, the context serves only the first so many profiles."""


class SizesRefused(RunFailed):
    """TensorRT rejects the inputs' sizes, before any kernel runs."""


class Execution:
    """Names are the engine's. Methods are for use inside `device.turn()`."""

    def __init__(self, engine: Plan, options: RunOptions) -> None:
        self.context: Any = None
        self._finish: Callable[[], object] = lambda: None
        self._owner, self._options = engine, options
        self.engine = engine.loaded
        self.device = Device(engine.device)
        # In a cycle, finalizers run before `__del__`. This one keeps the device's own from running first.
        self._finish = weakref.finalize(self, _finish_quietly, self.device)
        self.signature = Signature.of_engine(self.engine)
        inputs, outputs = self.signature.bindings.inputs, self.signature.bindings.written
        self.on_host = self.signature.shape_inputs | {
            port.name for port in inputs + outputs if self.engine.get_tensor_location(port.name).name == "HOST"
        }
        aliased = getattr(self.engine, "get_aliased_input_tensor", lambda _: None)
        self.aliases: dict[str, str] = {port.name: source for port in outputs if (source := aliased(port.name))}
        """The input whose memory an output shares."""
        self.layouts: dict[str, Layout] = {}
        """For the present shapes. An output whose size depends on the data has none."""
        self._configured: object = None
        self._known: dict[object, tuple[int, dict[str, Layout]]] = {}
        """The profile and the layouts for shapes that were set before."""
        self._buffers: dict[str, Buffer] = {}
        self._addresses: dict[str, int] = {}
        self._allocators: dict[str, Any] = {}
        self._cache: RuntimeCache | None = None
        traits = Traits(engine.trt, self.engine, self.signature)
        is_large = options.fits_scratch and self.engine.device_memory_size_v2 >= _LARGE_SCRATCH
        self._fits_scratch = is_large and not traits.data_sizes  # TensorRT cannot tell their scratch memory.
        self._scratch: Buffer | None = None
        if 0 < options.step_profiles < len(self.signature.profiles) and not traits.data_sizes:
            sizes = map(self.engine.get_device_memory_size_for_profile_v2, range(options.step_profiles))
            with self.device.selected():
                self._scratch = self.device.allocate(max(sizes))
        self._replay: Replay | None = None
        self._seed = FIXED_SEED.copy()  # A caller's CUDA graph may keep its address.
        with self.device.selected(), captured_errors() as errors:
            self.context = self._create_context(engine.trt, traits)
        if self.context is None:
            raise RunFailed(f"TensorRT could not prepare the engine for this GPU: {reasons(errors)}")
        if self._scratch is not None:
            self.context.set_device_memory(self._scratch.handle, self._scratch.size)

    def __del__(self) -> None:
        self._finish()
        self.context = self._config = self._cache = self.engine = None  # In this order, and before their memory.

    def _create_context(self, trt: TensorRT, traits: Traits) -> Any:
        options, allocations = self._options, trt.ExecutionContextAllocationStrategy
        allocation = allocations.USER_MANAGED if self._fits_scratch or self._scratch else allocations.STATIC
        strategies = getattr(trt, "DynamicShapesKernelSpecializationStrategy", None)
        takes_graphs = self._takes_graphs(traits)
        if strategies is None:
            if options.runtime_cache:
                raise UsageError(f"runtime_cache needs TensorRT-RTX, not {describe_backend(trt)}")
            self._replay = Replay() if takes_graphs else None
            return self.engine.create_execution_context(allocation)
        config = self._config = self.engine.create_runtime_config()
        config.set_execution_context_allocation_strategy(allocation)
        specialization = options.specialization or ("LAZY" if traits.may_specialize else "NONE")
        config.dynamic_shapes_kernel_specialization_strategy = getattr(strategies, specialization)
        if takes_graphs and (options.cuda_graphs or options.step_profiles):  # Its own can spoil a caller's capture.
            config.cuda_graph_strategy = trt.CudaGraphStrategy.WHOLE_GRAPH_CAPTURE
        elif takes_graphs:
            self._replay = Replay()
        if options.runtime_cache is not None:
            self._cache = RuntimeCache(config, options.runtime_cache)
        return self.engine.create_execution_context(config)

    def _takes_graphs(self, traits: Traits) -> bool:
        wanted = self._options.cuda_graphs
        if wanted and traits.data_sizes:  # A graph would run some kernels with an earlier call's sizes.
            log.warning("CUDA graphs stay off, since %s", traits.data_sizes)
        if wanted is False or traits.data_sizes or self._fits_scratch:
            return False
        return wanted or not traits.may_have_plugins

    def save_cache(self) -> None:
        if self._cache is not None:
            self._cache.save()

    def compiled_kernels(self) -> memoryview | None:
        return None if self._cache is None else self._cache.content()

    def configure(self, shapes: Mapping[str, Shape], host_inputs: Arrays, profile: int | None = None) -> None:
        """Sets the inputs' shapes and the values of those on the host. The same ones again cost nothing."""
        wanted = (*shapes.items(), *((name, array.tobytes()) for name, array in host_inputs.items()), profile)
        if wanted == self._configured:
            return
        self._configured = None
        signature, context = self.signature, self.context
        known = self._known.get(wanted)
        index, self.layouts = known or (self._profile_for(shapes, host_inputs, profile), {})
        changes_profile = index != context.active_optimization_profile
        if host_inputs or changes_profile:  # TensorRT reads a shape's values anew when it is given their address.
            self._addresses.clear()
        with captured_errors() as errors:

            def require(success: bool, action: str) -> None:
                if not success:
                    raise SizesRefused(f"TensorRT could not {action}: {reasons(errors)}")

            if changes_profile:
                require(context.set_optimization_profile_async(index, self.device.handle), "change profile")
                self.device.stream.sync()
            for port in signature.bindings.inputs:
                if -1 in port.shape:
                    require(context.set_input_shape(port.name, shapes[port.name]), f"size {port.name!r}")
                if not known:
                    self.layouts[port.name] = self._layout(port, shapes[port.name])
            for name, array in host_inputs.items():
                self.upload(name, array)
            for port in () if known else signature.bindings.written:
                require(self._size_output(port), f"size {port.name!r} for these inputs")
        if self._fits_scratch:
            self._fit_scratch()
        if len(self._known) >= _REMEMBERED_SHAPES:
            self._known.clear()
        self._configured, self._known[wanted] = wanted, (index, self.layouts)

    def _fit_scratch(self) -> None:
        size = self.context.update_device_memory_size_for_shapes()
        if self._scratch is None or self._scratch.size < size:
            self.device.stream.sync()
            self._scratch = None  # The GPU may have no room for both.
            self._scratch = self.device.allocate(size)
        self.context.set_device_memory(self._scratch.handle, self._scratch.size)

    def _profile_for(self, shapes: Mapping[str, Shape], host_inputs: Arrays, wanted: int | None) -> int:
        signature = self.signature
        for port in signature.bindings.inputs:
            signature.require_shape(port, shapes[port.name])
        values = {name: tuple(host_inputs[name].ravel().tolist()) for name in signature.shape_inputs}
        return signature.choose_profile({**shapes, **values}, wanted)

    def _size_output(self, port: Port) -> bool:
        if port.name in self._allocators:
            return True
        if (shape := self._shape_of(port.name)) is None:
            return False
        if all(size >= 0 for size in shape):
            self.layouts[port.name] = self._layout(port, shape)
            return True
        self._known.clear()  # They would give this output a layout.
        self._allocators[port.name] = _allocator_class(self._owner.trt)(self.device.allocate)
        return bool(self.context.set_output_allocator(port.name, self._allocators[port.name]))

    def _shape_of(self, name: str) -> Shape | None:
        """None if the inputs contradict each other."""
        try:
            return tuple(self.context.get_tensor_shape(name))
        except (RuntimeError, ValueError):  # Or a rank of -1, which `len` rejects.
            return None

    def _layout(self, port: Port, shape: Shape) -> Layout:
        engine, name, profile = self.engine, port.name, self.context.active_optimization_profile
        if engine.get_tensor_format(name, profile).name == "LINEAR":
            return Layout(shape, port.dtype)
        axis = engine.get_tensor_vectorized_dim(name, profile)
        length = engine.get_tensor_components_per_element(name, profile) if axis >= 0 else 1
        return Layout(shape, port.dtype, tuple(self.context.get_tensor_strides(name)), axis, length)

    def bind(self, name: str, address: int) -> None:
        if self._addresses.get(name) != address:
            if not self.context.set_tensor_address(name, address):
                raise RunFailed(f"TensorRT could not bind {name!r}")
            self._addresses[name] = address

    def bind_all(self, addresses: Mapping[str, int]) -> None:
        if not addresses.items() <= self._addresses.items():
            for name, address in addresses.items():
                self.bind(name, address)

    def bind_own(self, name: str) -> Buffer:
        """Binds memory that the next run overwrites."""
        size = self.layouts[name].size
        if name in self.aliases:
            self._buffers[name] = self._buffers[self.aliases[name]]
        elif name not in self._buffers or self._buffers[name].size < size:
            self.device.stream.sync()  # An earlier run may still use the memory that this frees.
            if self._options.fits_scratch and name in self._buffers:  # Or a growing cache would move at every call.
                size = max(size, self._buffers[name].size * 5 // 4)
            self._buffers[name] = self.device.allocate(size, on_host=name in self.on_host)
        self.bind(name, int(self._buffers[name].handle))
        return self._buffers[name]

    def upload(self, name: str, array: NDArray[Any]) -> None:
        self.device.write(self.bind_own(name), self.layouts[name].encode(array), on_host=name in self.on_host)

    def enqueue(self) -> None:
        for allocator in self._allocators.values():
            allocator.shape = allocator.problem = None
        if (seed := self.signature.bindings.seed) is not None:
            self._seed[:] = FIXED_SEED if self._options.repeats_draws else new_seed()
            self.layouts[seed.name] = Layout(seed.shape, seed.dtype)
            self.upload(seed.name, self._seed)
        with captured_errors() as errors:
            start = functools.partial(self.context.execute_async_v3, self.device.handle)
            if self._replay is None:
                started = start()
            else:
                started = self._replay.run((self._configured, *self._addresses.items()), self.device.handle, start)
        if not started:
            errors += [allocator.problem for allocator in self._allocators.values() if allocator.problem]
            raise RunFailed(f"TensorRT could not run the engine: {reasons(errors)}")

    def result(self, port: Port) -> tuple[int, Layout]:
        """Where an output in the context's own memory lies."""
        if (allocator := self._allocators.get(port.name)) is None:
            return int(self._buffers[port.name].handle), self.layouts[port.name]
        self.device.stream.sync()
        shape = self._shape_of(port.name) if allocator.shape is None else allocator.shape
        if shape is None or any(size < 0 for size in shape):
            raise RunFailed(f"TensorRT ran the engine but gave no shape for output {port.name!r}")
        layout, buffer = self._layout(port, shape), allocator.buffer
        if layout.size > (0 if buffer is None else buffer.size):
            raise RunFailed(f"TensorRT reports {layout.size} bytes of output {port.name!r}, more than it asked for")
        return 0 if buffer is None else int(buffer.handle), layout


def _finish_quietly(device: Device) -> None:
    with contextlib.suppress(Exception):  # At exit, CUDA may be gone already.
        device.finish()


@functools.cache
def _allocator_class(trt: TensorRT) -> Any:
    class Allocator(trt.IOutputAllocator):  # type: ignore[misc]
        """Memory for an output whose size depends on the data."""

        def __init__(self, allocate: Callable[[int], Buffer]) -> None:
            trt.IOutputAllocator.__init__(self)
            self._allocate = allocate
            self.buffer: Buffer | None = None
            self.shape: Shape | None = None
            self.problem: str | None = None

        def reallocate_output(self, tensor_name: str, memory: int, size: int, alignment: int) -> int:
            try:
                if self.buffer is None or self.buffer.size < size:
                    self.buffer = self._allocate(size)
            except Exception as error:  # No exception can pass through TensorRT.
                self.problem = f"no memory for {size} bytes of output {tensor_name!r}: {error}"
                return 0
            return int(self.buffer.handle)

        def reallocate_output_async(self, tensor_name: str, memory: int, size: int, alignment: int, stream: int) -> int:
            return self.reallocate_output(tensor_name, memory, size, alignment)

        def notify_shape(self, tensor_name: str, shape: Any) -> None:
            self.shape = tuple(shape)

    return Allocator
