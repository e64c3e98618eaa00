"""What an engine takes and gives, and whether a call fits that."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from onnx2trt_py.backend.api import Network, inputs_of
from onnx2trt_py.bindings.ports import Arrays, Bindings, Port, fits
from onnx2trt_py.bindings.profiles import Profile, Range, bounds_of
from onnx2trt_py.errors import Onnx2TrtError, quoted
from onnx2trt_py.settings.shapes import Bounds, Shape


class RunFailed(Onnx2TrtError):
    """The engine did not run."""


@dataclass(frozen=True)
class Signature:
    bindings: Bindings
    profiles: list[Profile]
    shape_inputs: frozenset[str]
    """The inputs whose values decide a shape. TensorRT reads them on the host."""

    @classmethod
    def of_network(cls, network: Network, profiles: Sequence[Profile]) -> Signature:
        shape_inputs = frozenset(tensor.name for tensor in inputs_of(network) if tensor.is_shape_tensor)
        return cls(Bindings.of_network(network), list(profiles), shape_inputs)

    @classmethod
    def of_engine(cls, engine: Any) -> Signature:
        bindings = Bindings.of_engine(engine)
        shape_inputs = frozenset(port.name for port in bindings.inputs if engine.is_shape_inference_io(port.name))
        profiles = [_read_profile(engine, index, bindings.inputs) for index in range(engine.num_optimization_profiles)]
        return cls(bindings, profiles, shape_inputs)

    def bounds(self) -> tuple[Bounds, ...]:
        """The profiles as a user would give them. Static inputs are among them, since a model may not declare those."""
        fixed = {port.name: Range(port.shape, port.shape, port.shape) for port in self.bindings.inputs}
        return tuple(
            bounds_of({port.onnx_name: (fixed | profile)[port.name] for port in self.bindings.inputs})
            for profile in self.profiles or [{}]
        )

    def refusal(self, problem: str) -> RunFailed:
        return RunFailed(f"{problem}. The engine takes {', '.join(map(self._describe, self.bindings.inputs))}")

    def _describe(self, port: Port) -> str:
        spans = [f"{list(each[port.name].min)} to {list(each[port.name].max)}" for each in self._bounding(port)]
        sizes = " or ".join(spans) or str(list(port.shape))
        if port.name in self.shape_inputs:
            sizes = f"{list(port.shape)} with values {sizes}"
        return f"{port.onnx_name!r}: {port.onnx_dtype.name} {sizes}"

    def _bounding(self, port: Port) -> list[Profile]:
        return [profile for profile in self.profiles if port.name in profile]

    def require_names(self, given: Collection[str]) -> None:
        expected = [port.onnx_name for port in self.bindings.inputs]
        if unknown := [name for name in given if name not in expected]:
            raise self.refusal(f"there is no input {quoted(unknown)}")
        if len(given) < len(expected):
            raise self.refusal(f"no value was given for {quoted(name for name in expected if name not in given)}")

    def require_type(self, port: Port, type_name: str) -> None:
        """The model's type will do, and so will the one that the engine has in its place."""
        if type_name not in port.type_names:
            raise self.refusal(f"input {port.onnx_name!r} is {type_name}")

    def require_shape(self, port: Port, shape: Shape) -> None:
        if not fits(shape, port.shape):
            raise self.refusal(f"input {port.onnx_name!r} has shape {list(shape)}")

    @cached_property
    def step_profiles(self) -> int:
        """How many of the first profiles serve calls with state whose shapes repeat."""
        state = self.bindings.state
        if state is None or not state.room:
            return len(self.profiles)
        if not state.has_window or state.tokens is None:
            return 0
        name, axis = state.tokens
        counts = [each[name].max[axis] if name in each else 1 for each in self.profiles]
        return len(counts) if len(set(counts)) == 1 else counts.count(1)

    def profile_for(self, arrays: Arrays) -> int:
        values = {name: tuple(arrays[name].ravel().tolist()) for name in self.shape_inputs}
        return self.choose_profile({name: array.shape for name, array in arrays.items()} | values)

    def choose_profile(self, sizes: Mapping[str, Shape], wanted: int | None = None) -> int:
        """The first that takes these shapes, and these values of shape inputs."""
        objections = []
        for index in range(len(self.profiles)) if wanted is None else [wanted]:
            for name, (low, _, high) in self.profiles[index].items():
                if not all(a <= b <= c for a, b, c in zip(low, sizes[name], high, strict=False)):
                    what = f"{'values' if name in self.shape_inputs else 'shape'} {list(sizes[name])}"
                    objections.append(
                        f"input {name!r} has {what}, but profile {index} takes {list(low)} to {list(high)}"
                    )
                    break
            else:
                return index
        raise RunFailed("; ".join(objections))


def _read_profile(engine: Any, index: int, inputs: list[Port]) -> Profile:
    profile = {}
    for port in inputs:
        if engine.is_shape_inference_io(port.name):
            try:
                bounds = engine.get_tensor_profile_values(index, port.name)
            except TypeError:  # Releases differ in the order of the two.
                bounds = engine.get_tensor_profile_values(port.name, index)
        elif -1 in port.shape:
            bounds = engine.get_tensor_profile_shape(port.name, index)
        else:
            continue
        if len(bounds) == 3:
            profile[port.name] = Range(*map(tuple, bounds))
    return profile
