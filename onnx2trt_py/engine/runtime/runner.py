"""Running an engine on the GPU, from numpy arrays to numpy arrays."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any

from numpy.typing import ArrayLike

from onnx2trt_py.backend.api import TensorRT
from onnx2trt_py.backend.cuda import Buffer, CudaError, Stream
from onnx2trt_py.backend.log import captured_errors, reasons
from onnx2trt_py.engine.bindings import Arrays, Bindings, Port
from onnx2trt_py.engine.layout import Layout
from onnx2trt_py.engine.plan import Engine
from onnx2trt_py.engine.profiles import Profile, Range
from onnx2trt_py.errors import Onnx2TrtError


class RunFailed(Onnx2TrtError):
    """TensorRT did not run the engine."""


class Runner:
    """Takes and gives arrays under the model's names and in its types, whatever the engine made of them.

    `specialize` has TensorRT-RTX compile kernels for each new input shape: a slower first run, and faster later ones.
    """

    def __init__(self, engine: Engine, *, specialize: bool = False) -> None:
        self._context: Any = None
        self._owner = engine
        self._engine = engine.loaded
        self._stream = Stream()
        self._buffers: dict[str, Buffer] = {}
        self._allocators: dict[str, Any] = {}
        self.bindings = Bindings.of_engine(self._engine)
        self.profiles = [self._read_profile(index) for index in range(self._engine.num_optimization_profiles)]
        with captured_errors() as errors:
            self._context = self._create_context(engine.trt, specialize)
        if self._context is None:
            raise RunFailed(f"TensorRT could not prepare the engine for this GPU: {reasons(errors)}")

    def __del__(self) -> None:
        self._context = self._engine = None  # In this order, and before the memory that they use.

    def run(self, feeds: Mapping[str, ArrayLike], profile: int | None = None) -> Arrays:
        """By default, uses the first optimization profile that takes the inputs."""
        arrays = self.bindings.to_network(feeds)
        self._bind(arrays, self._choose_profile(arrays, profile))
        self._enqueue()
        self._stream.synchronize()
        return self.bindings.from_network({port.name: self._read(port) for port in self.bindings.outputs})

    def time_again(self) -> float:
        """Repeats the last run without its copies, and gives the GPU's time in milliseconds."""
        return self._stream.milliseconds(self._enqueue)

    def is_shape_input(self, name: str) -> bool:
        return bool(self._engine.is_shape_inference_io(name))

    def _create_context(self, trt: TensorRT, specialize: bool) -> Any:
        strategies = getattr(trt, "DynamicShapesKernelSpecializationStrategy", None)
        if strategies is None:
            return self._engine.create_execution_context()
        # The default swaps kernels in from a background thread, so that neither values nor times would repeat.
        self._config = self._engine.create_runtime_config()
        self._config.dynamic_shapes_kernel_specialization_strategy = strategies.EAGER if specialize else strategies.NONE
        return self._engine.create_execution_context(self._config)

    def _read_profile(self, index: int) -> Profile:
        profile = {}
        for port in self.bindings.inputs:
            if self.is_shape_input(port.name):
                try:
                    bounds = self._engine.get_tensor_profile_values(index, port.name)
                except TypeError:  # Releases differ in the order of the two.
                    bounds = self._engine.get_tensor_profile_values(port.name, index)
            elif -1 in port.shape:
                bounds = self._engine.get_tensor_profile_shape(port.name, index)
            else:
                continue
            if len(bounds) == 3:
                profile[port.name] = Range(*map(tuple, bounds))
        return profile

    def _choose_profile(self, arrays: Arrays, wanted: int | None) -> int:
        objections = []
        for index in range(len(self.profiles)) if wanted is None else [wanted]:
            for name, (low, _, high) in self.profiles[index].items():
                array, by_values = arrays[name], self.is_shape_input(name)
                actual = array.ravel().tolist() if by_values else list(array.shape)
                if not all(a <= b <= c for a, b, c in zip(low, actual, high, strict=False)):
                    what = f"input {name!r} has {'values' if by_values else 'shape'} {actual}"
                    objections.append(f"{what}, but profile {index} takes {list(low)} to {list(high)}")
                    break
            else:
                return index
        raise RunFailed("; ".join(objections))

    def _bind(self, arrays: Arrays, profile: int) -> None:
        context = self._context
        with captured_errors() as errors:

            def require(success: bool, action: str) -> None:
                if not success:
                    raise RunFailed(f"TensorRT could not {action}: {reasons(errors)}")

            if profile != context.active_optimization_profile:
                require(context.set_optimization_profile_async(profile, self._stream.handle), "change profile")
                self._stream.synchronize()
            for port in self.bindings.inputs:
                if -1 in port.shape:
                    require(context.set_input_shape(port.name, arrays[port.name].shape), f"size {port.name!r}")
            for port in self.bindings.inputs:
                layout = self._layout(port, arrays[port.name].shape)
                buffer = self._allocate(port.name, layout.size, on_host=self.is_shape_input(port.name))
                buffer.write(layout.encode(arrays[port.name]))
                require(context.set_tensor_address(port.name, buffer.address), f"bind {port.name!r}")
            for port in self.bindings.outputs:
                require(self._bind_output(port), f"bind {port.name!r}")

    def _bind_output(self, port: Port) -> bool:
        name, context = port.name, self._context
        aliased = getattr(self._engine, "get_aliased_input_tensor", lambda _: None)(name)
        if aliased:
            self._buffers[name] = self._buffers[aliased]
            return bool(context.set_tensor_address(name, self._buffers[name].address))
        if name not in self._allocators:
            shape = self._shape_of(name)
            if shape is None:
                return False
            if all(size >= 0 for size in shape):
                buffer = self._allocate(name, self._layout(port, shape).size)
                return bool(context.set_tensor_address(name, buffer.address))
            self._allocators[name] = _allocator_class(self._owner.trt)()
        self._allocators[name].shape = None
        return bool(context.set_output_allocator(name, self._allocators[name]))

    def _shape_of(self, name: str) -> tuple[int, ...] | None:
        """None if the inputs contradict each other."""
        try:
            return tuple(self._context.get_tensor_shape(name))
        except (RuntimeError, ValueError):  # Or a rank of -1, which `len` rejects.
            return None

    def _allocate(self, name: str, size: int, *, on_host: bool = False) -> Buffer:
        if name not in self._buffers or self._buffers[name].size < size:
            on_host = on_host or self._engine.get_tensor_location(name).name == "HOST"
            self._buffers[name] = Buffer(size, on_host=on_host)
        return self._buffers[name]

    def _layout(self, port: Port, shape: tuple[int, ...]) -> Layout:
        engine, name, profile = self._engine, port.name, self._context.active_optimization_profile
        if engine.get_tensor_format(name, profile).name == "LINEAR":
            return Layout(shape, port.dtype)
        axis = engine.get_tensor_vectorized_dim(name, profile)
        length = engine.get_tensor_components_per_element(name, profile) if axis >= 0 else 1
        return Layout(shape, port.dtype, tuple(self._context.get_tensor_strides(name)), axis, length)

    def _enqueue(self) -> None:
        with captured_errors() as errors:
            started = self._context.execute_async_v3(self._stream.handle)
        if not started:
            errors += [allocator.problem for allocator in self._allocators.values() if allocator.problem]
            raise RunFailed(f"TensorRT could not run the engine: {reasons(errors)}")

    def _read(self, port: Port) -> Any:
        allocator = self._allocators.get(port.name)
        buffer = self._buffers[port.name] if allocator is None else allocator.buffer
        shape = None if allocator is None else allocator.shape
        if shape is None:
            shape = self._shape_of(port.name)
        if shape is None or any(size < 0 for size in shape):
            raise RunFailed(f"TensorRT ran the engine but gave no shape for output {port.name!r}")
        layout = self._layout(port, shape)
        return layout.decode((buffer or Buffer(0)).read(layout.size))


@functools.cache
def _allocator_class(trt: TensorRT) -> Any:
    class Allocator(trt.IOutputAllocator):  # type: ignore[misc]
        """Memory for an output whose size depends on the data."""

        def __init__(self) -> None:
            trt.IOutputAllocator.__init__(self)
            self.buffer: Buffer | None = None
            self.shape: tuple[int, ...] | None = None
            self.problem: str | None = None

        def reallocate_output(self, tensor_name: str, memory: int, size: int, alignment: int) -> int:
            try:
                if self.buffer is None or self.buffer.size < size:
                    self.buffer = Buffer(size)
            except CudaError as error:  # No exception can pass through TensorRT.
                self.problem = f"no memory for {size} bytes of output {tensor_name!r}: {error}"
                return 0
            return self.buffer.address

        def reallocate_output_async(self, tensor_name: str, memory: int, size: int, alignment: int, stream: int) -> int:
            return self.reallocate_output(tensor_name, memory, size, alignment)

        def notify_shape(self, tensor_name: str, shape: Any) -> None:
            self.shape = tuple(shape)

    return Allocator
