"""`Engine`: a TensorRT engine that is called like a function."""

from __future__ import annotations

import html
import os
import threading
from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from onnx2trt_py.backend.api import Network
from onnx2trt_py.backend.loading import load_backend
from onnx2trt_py.bindings.ports import Arrays, Port, to_binding
from onnx2trt_py.bindings.profiles import Profile
from onnx2trt_py.engine.plan import Plan
from onnx2trt_py.engine.runtime.execution import Execution, RunOptions
from onnx2trt_py.engine.runtime.libraries import Library, library_of
from onnx2trt_py.engine.runtime.runner import Target, run_on_arrays
from onnx2trt_py.engine.runtime.tensors import run_on_tensors, unfit_port
from onnx2trt_py.engine.signature import RunFailed, Signature
from onnx2trt_py.engine.stateful import Backend, Stateful
from onnx2trt_py.errors import UsageError
from onnx2trt_py.evaluator import evaluate
from onnx2trt_py.settings.record import Settings
from onnx2trt_py.settings.shapes import Shape

_PYTHON_VALUES = (list, tuple, int, float)
_BY_DEFAULT = RunOptions(cuda_graphs=None)


class TensorType(NamedTuple):
    dtype: np.dtype[Any]
    shape: Shape
    """With -1 for a dynamic size."""


class Engine:
    """From `onnx2trt_py.build` or `Engine.load`. Names and types are the model's, whatever TensorRT made of them.

    Threads may share an engine: their calls take turns.
    """

    def __init__(
        self, plan: Plan, signature: Signature, options: RunOptions = _BY_DEFAULT, on_cpu: Network | None = None
    ) -> None:
        """With the network `on_cpu`, calls evaluate that and leave the plan alone."""
        self._plan, self._signature, self._options, self._on_cpu = plan, signature, options, on_cpu
        self._step_options = replace(options, step_profiles=signature.step_profiles)
        if (state := signature.bindings.state) and state.room:  # The longest prompt may need much scratch memory.
            self._options = replace(options, cuda_graphs=False, fits_scratch=True)
        self._execution: Execution | None = None
        self._steps: Execution | None = None
        self._fit_libraries: set[type] = set()
        self._saved_caches: set[Execution] = set()
        self._lock = threading.Lock()

    @classmethod
    def load(
        cls,
        path: str | os.PathLike[str],
        *,
        backend: str = "auto",
        device: int | None = None,
        allow_host_code: bool = False,
        cuda_graphs: bool | None = None,
        runtime_cache: str | os.PathLike[str] | None = None,
    ) -> Engine:
        """Loads a file onto a GPU, by default the current one. `allow_host_code` trusts the native code in it.

        Calls that repeat launch all kernels as one CUDA graph, unless `cuda_graphs` is False. With TensorRT-RTX, the
        file `runtime_cache` keeps the kernels that the first call compiles for the next process.
        """
        cache = None if runtime_cache is None else Path(runtime_cache)
        settings = Settings(backend=backend, device=device, version_compatible=allow_host_code)
        if settings.device == "cpu":
            raise UsageError('an engine file runs only on a GPU; build(model, device="cpu") runs a model without one')
        plan = Plan.from_file(load_backend(backend), path, settings)
        plan.release_bytes()
        engine = cls(plan, Signature.of_engine(plan.loaded), RunOptions(None, cuda_graphs, cache))
        engine._started()
        return engine

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a plain TensorRT plan, whole or not at all."""
        self._plan.save(path)

    @property
    def inputs(self) -> dict[str, TensorType]:
        return {port.onnx_name: TensorType(port.onnx_dtype, port.shape) for port in self._signature.bindings.inputs}

    @property
    def outputs(self) -> dict[str, TensorType]:
        return {port.onnx_name: TensorType(port.onnx_dtype, port.shape) for port in self._signature.bindings.outputs}

    @property
    def profiles(self) -> list[Profile]:
        """The `(min, opt, max)` of each dynamic input: shapes, or values for an input whose values decide a shape."""
        names = {port.name: port.onnx_name for port in self._signature.bindings.inputs}
        return [{names[name]: each for name, each in one.items()} for one in self._signature.profiles if one]

    def __call__(self, feeds: Mapping[str, Any] | None = None, /, **named: Any) -> dict[str, Any]:
        """numpy arrays give numpy arrays. CUDA tensors of torch or cupy give the like, on the current stream."""
        signature = self._signature
        if feeds is not None:
            if not isinstance(feeds, Mapping):
                raise signature.refusal("inputs go by name, as keywords or in one dict")
            named = {**feeds, **named}
        signature.require_names(named)
        arrays: Arrays = {}
        tensors, library = {}, None
        for port in signature.bindings.inputs:
            value = named[port.onnx_name]
            own = library_of(value)
            if own is None or port.name in signature.shape_inputs:
                arrays[port.name] = self._as_array(port, value, own)
                continue
            if own.device_of(value) is None:
                raise self._misplaced(port, "is a torch tensor on the CPU")
            if self._on_cpu is not None:
                raise signature.refusal(f'input {port.onnx_name!r} is on a GPU, and this engine has device="cpu"')
            if library is not None and type(own) is not type(library):
                raise self._misplaced(port, "is of another library than the rest")
            signature.require_type(port, own.type_name(value))
            tensors[port.name], library = value, own
        if library is None:
            if self._execution is None:  # A wrong call needs no GPU to be told so.
                signature.profile_for(arrays)
            if self._on_cpu is not None:
                return self._evaluate(self._on_cpu, arrays)
            results = run_on_arrays(execution := self._started(), arrays)
        else:
            results = run_on_tensors(execution := self._started_for(library, tensors), library, tensors, arrays)
        self._save_cache(execution)
        return results

    def stateful(self) -> Stateful:
        """A callable that keeps the state of an engine that was built with `state=`. Each has a state of its own."""
        if self._signature.bindings.state is None:
            raise UsageError('the engine has no state: build it with state="auto" or --state')
        gpu = None if self._on_cpu is not None else self._started().device.index
        return Stateful(self._signature, Backend(gpu, self._as_array, self._run_with_state))

    def _run_with_state(
        self, arrays: dict[str, Any], lent: Collection[str], targets: Mapping[str, Target], tokens: int
    ) -> Arrays:
        signature = self._signature
        if self._on_cpu is not None:
            signature.profile_for(arrays)
            return self._evaluate(self._on_cpu, arrays)
        count = signature.step_profiles
        is_step = count and (count == len(signature.profiles) or tokens == 1)
        execution = self._started_for_steps() if is_step else self._started()
        results = run_on_arrays(execution, arrays, None, targets or None, lent)
        self._save_cache(execution)
        return results

    def _evaluate(self, network: Network, arrays: Arrays) -> Arrays:
        bindings = self._signature.bindings
        with self._lock:
            return bindings.from_network(evaluate(network, bindings.seeded(arrays)))

    def _as_array(self, port: Port, value: Any, library: Library | None) -> Any:
        if library is not None:
            self._signature.require_type(port, library.type_name(value))
            value = np.reshape(value.tolist(), tuple(value.shape))
        elif isinstance(value, np.ndarray | np.generic):
            self._signature.require_type(port, value.dtype.name)
        elif not isinstance(value, _PYTHON_VALUES):
            raise self._misplaced(port, f"is a {type(value).__name__}")
        try:
            array = np.asarray(value)
        except ValueError:
            raise self._signature.refusal(f"the rows of input {port.onnx_name!r} differ in length") from None
        self._signature.require_shape(port, array.shape)
        return to_binding(port, array)

    def _misplaced(self, port: Port, problem: str) -> RunFailed:
        choice = "give all inputs as numpy arrays, or all as CUDA tensors of torch or of cupy"
        return self._signature.refusal(f"input {port.onnx_name!r} {problem}: {choice}")

    def _started(self) -> Execution:
        with self._lock:
            if self._execution is None:
                self._plan.require_weights()
                self._execution = Execution(self._plan, self._options)
                self._signature = self._execution.signature
            return self._execution

    def _started_for_steps(self) -> Execution:
        with self._lock:
            if self._steps is None:
                self._steps = Execution(self._plan, self._step_options)
            return self._steps

    def _started_for(self, library: Library, tensors: Mapping[str, Any]) -> Execution:
        execution = self._execution or self._started()
        for port in execution.signature.bindings.inputs:
            if port.name not in tensors:
                if port.name not in execution.on_host:
                    raise self._misplaced(port, "is on the host, unlike others")
            elif (index := library.device_of(tensors[port.name])) != execution.device.index:
                place = f"is on GPU {index}, and the engine on GPU {execution.device.index}"
                raise self._signature.refusal(f"input {port.onnx_name!r} {place}")
        if type(library) not in self._fit_libraries:
            if unfit := unfit_port(execution, library):
                raise RunFailed(
                    f"{type(library).__name__.lower()} has no tensors with the type ({unfit.onnx_dtype.name}) "
                    f"and memory format of {unfit.onnx_name!r}: call this engine with numpy arrays"
                )
            self._fit_libraries.add(type(library))
        return execution

    def _save_cache(self, execution: Execution) -> None:
        """After its first call."""
        if execution not in self._saved_caches:
            self._saved_caches.add(execution)
            with execution.device.turn():
                execution.save_cache()

    def _rows(self) -> list[list[str]]:
        profiles = self.profiles
        rows = [["", "name", "type", "shape", *(f"profile {i}: min, opt, max" for i in range(len(profiles)))]]
        for kind, types in (("input", self.inputs), ("output", self.outputs)):
            for name, (dtype, shape) in types.items():
                ranges = [one.get(name, ()) if kind == "input" else () for one in profiles]
                bounds = [", ".join(str(list(bound)) for bound in each) for each in ranges]
                rows.append([kind, name, dtype.name, str(list(shape)), *bounds])
        return rows

    def _repr_html_(self) -> str:
        head, *body = ([html.escape(cell) for cell in row] for row in self._rows())
        rows = [f"<th>{'</th><th>'.join(head)}</th>", *(f"<td>{'</td><td>'.join(row)}</td>" for row in body)]
        return f"<table><tr>{'</tr><tr>'.join(rows)}</tr></table>"

    def __repr__(self) -> str:
        inputs, outputs = (
            ", ".join(f"{name!r}: {dtype.name}{list(shape)}" for name, (dtype, shape) in types.items())
            for types in (self.inputs, self.outputs)
        )
        return f"<Engine ({inputs}) -> ({outputs})>"
