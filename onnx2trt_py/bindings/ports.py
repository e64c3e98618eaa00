"""Inputs and outputs between the model's names and types and the network's, which may differ."""

from __future__ import annotations

import json
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np
from numpy.typing import ArrayLike, NDArray

from onnx2trt_py.backend.api import Network, inputs_of, numpy_type, outputs_of
from onnx2trt_py.emit.checks import CHECK_OUTPUT
from onnx2trt_py.emit.record import record_of
from onnx2trt_py.emit.seed import SEED_INPUT, new_seed
from onnx2trt_py.errors import Onnx2TrtError, quoted
from onnx2trt_py.settings.state import StateLayout
from onnx2trt_py.symbolic.dtypes import WHOLE_IN_FLOAT32, is_lost_in_float32

Arrays: TypeAlias = dict[str, NDArray[Any]]

_NOTE_MARK = " onnx-bindings="


class CheckFailed(Onnx2TrtError):
    """An engine with run-time checks has found a fault in its run."""


@dataclass(frozen=True)
class Port:
    """One input or output, as TensorRT has it and as the model has it."""

    name: str
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    onnx_name: str
    onnx_dtype: np.dtype[Any]

    @cached_property
    def type_names(self) -> tuple[str, str]:
        """The model's and TensorRT's. numpy takes microseconds to give one."""
        return self.onnx_dtype.name, self.dtype.name


@dataclass(frozen=True)
class Bindings:
    inputs: list[Port]
    outputs: list[Port]
    check: Port | None = None
    """The output of `runtime_checks=True`, which is none of the model's."""
    seed: Port | None = None
    """The input of `seed_input=True`, which is none of the model's either."""
    state: StateLayout | None = None

    @classmethod
    def _of_ports(cls, inputs: list[Port], outputs: list[Port], state: StateLayout | None) -> Bindings:
        check = next((port for port in outputs if port.name == CHECK_OUTPUT), None)
        seed = next((port for port in inputs if port.name == SEED_INPUT), None)
        return cls([x for x in inputs if x is not seed], [y for y in outputs if y is not check], check, seed, state)

    @property
    def written(self) -> list[Port]:
        """All that a run writes."""
        return self.outputs if self.check is None else [*self.outputs, self.check]

    @classmethod
    def of_network(cls, network: Network) -> Bindings:
        record = record_of(network)
        groups = []
        for tensors, declared in ((inputs_of(network), record.inputs), (outputs_of(network), record.outputs)):
            ports = []
            for tensor in tensors:
                name, dtype, binding = tensor.name, numpy_type(tensor.dtype), declared.get(tensor.name)
                onnx_side = (binding.onnx_name, binding.onnx_dtype) if binding else (name, dtype)
                ports.append(Port(name, dtype, tuple(tensor.shape), *onnx_side))
            groups.append(ports)
        return cls._of_ports(groups[0], groups[1], record.state)

    @classmethod
    def of_engine(cls, engine: Any) -> Bindings:
        names = [engine.get_tensor_name(index) for index in range(engine.num_io_tensors)]
        onnx_types, onnx_names, state = _read_note(engine.name, sorted(names))
        groups: tuple[list[Port], list[Port]] = [], []
        for name in names:
            dtype, shape = numpy_type(engine.get_tensor_dtype(name)), tuple(engine.get_tensor_shape(name))
            ports = groups[engine.get_tensor_mode(name).name != "INPUT"]
            ports.append(Port(name, dtype, shape, onnx_names.get(name, name), onnx_types.get(name, dtype)))
        return cls._of_ports(*groups, state)

    def note(self) -> str:
        """What changed, as a suffix for the network's name. The engine inherits that name, and stays a plain plan."""
        types: dict[str, list[int]] = {}
        names, ports = [], [*self.inputs, *self.written, *filter(None, [self.seed])]
        ports.sort(key=lambda port: port.name)
        for index, port in enumerate(ports):
            if port.onnx_dtype != port.dtype:
                types.setdefault(port.onnx_dtype.name, []).append(index)
            if port.onnx_name != port.name:
                names.append((index, port.onnx_name))
        state = {"state": self.state.to_json([port.onnx_name for port in ports])} if self.state else {}
        if not types and not names and not state:
            return ""
        return _NOTE_MARK + json.dumps({"types": types, "names": names} | state, separators=(",", ":"))

    def to_network(self, feeds: Mapping[str, ArrayLike]) -> Arrays:
        """The model's inputs under the network's names and in its types, with their shapes checked."""
        expected = [port.onnx_name for port in self.inputs]
        if unknown := [name for name in feeds if name not in expected]:
            raise Onnx2TrtError(f"there is no input {quoted(unknown)}; the inputs are {quoted(expected)}")
        if missing := [name for name in expected if name not in feeds]:
            raise Onnx2TrtError(f"no value was given for the input {quoted(missing)}")
        arrays = {}
        for port in self.inputs:
            array = arrays[port.name] = to_binding(port, np.asarray(feeds[port.onnx_name]))
            if not fits(array.shape, port.shape):
                raise Onnx2TrtError(f"input {port.onnx_name!r} has shape {list(port.shape)}, not {list(array.shape)}")
        return arrays

    def seeded(self, arrays: dict[str, Any]) -> dict[str, Any]:
        """For a call on the evaluator that draws new random numbers."""
        return arrays if self.seed is None else arrays | {self.seed.name: new_seed()}

    def from_network(self, results: Mapping[str, NDArray[Any]], but: Collection[str] = ()) -> Arrays:
        """`but` names, as the network does, the outputs that have stayed on the GPU."""
        if self.check is not None:
            require_no_fault(results[self.check.name])
        ports = (port for port in self.outputs if port.name not in but)
        return {port.onnx_name: _cast(np.asarray(results[port.name]), port.onnx_dtype) for port in ports}


def require_no_fault(check: ArrayLike) -> None:
    """The check's output holds a message in UTF-8, followed by zeros."""
    if message := np.asarray(check, "<i4").tobytes().rstrip(b"\0"):
        raise CheckFailed(f"a run-time check failed at {message.decode(errors='replace')}")


def to_binding(port: Port, array: NDArray[Any]) -> NDArray[Any]:
    """An input in the network's type."""
    array = by_value(array, port.onnx_dtype, port.onnx_name)
    if array.dtype == np.float64 and port.dtype == np.float32:
        check_whole_numbers(array, port.onnx_name)
    as_bits = array.dtype == np.uint64 and port.dtype == np.int64
    return array.view(np.int64) if as_bits else by_value(array, port.dtype, port.onnx_name)


def check_whole_numbers(doubles: NDArray[Any], name: str) -> None:
    """For an input that is bound as float32."""
    if not (np.abs(doubles) > WHOLE_IN_FLOAT32).any() or not (lost := is_lost_in_float32(doubles)).any():
        return
    raise Onnx2TrtError(
        f"input {name!r} is a double that the engine takes as float32, which cannot hold the whole number "
        f"{doubles[lost].flat[0]:.0f}; make it int64 in the model, or pass float32 if the rounding does no harm"
    )


def _read_note(
    engine_name: str, names: list[str]
) -> tuple[dict[str, np.dtype[Any]], dict[str, str], StateLayout | None]:
    _, mark, text = engine_name.rpartition(_NOTE_MARK)
    if not mark:
        return {}, {}, None
    try:
        note = json.loads(text)
        types = {names[index]: np.dtype(dtype) for dtype, indices in note["types"].items() for index in indices}
        renamed = {names[index]: str(name) for index, name in note["names"]}
        state = note.get("state") and StateLayout.from_json(note["state"], [renamed.get(one, one) for one in names])
        return types, renamed, state
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise Onnx2TrtError(f"the engine's name holds a damaged list of ONNX types: {text!r}") from error


def fits(shape: tuple[int, ...], declared: tuple[int, ...]) -> bool:
    return len(shape) == len(declared) and all(want in (-1, have) for have, want in zip(shape, declared, strict=True))


@cache  # numpy takes microseconds to give a name.
def is_float(dtype: np.dtype[Any]) -> bool:
    """Also for the types of ml_dtypes, which numpy does not class."""
    return "float" in dtype.name


def by_value(array: NDArray[Any], dtype: np.dtype[Any], name: str) -> NDArray[Any]:
    """The same numbers in another type. Floats round; a number that an integer type cannot hold is an error."""
    if array.dtype == dtype:
        return array
    if array.dtype.kind in "OSUcmM" or (array.dtype.kind == "V" and array.dtype.name.startswith("void")):
        raise Onnx2TrtError(f"input {name!r} takes {dtype.name}, not {array.dtype.name}")
    if not is_float(dtype) and array.size:
        wide = widen(array)
        low, high = (0, 1) if dtype == np.bool_ else (ml_dtypes.iinfo(dtype).min, ml_dtypes.iinfo(dtype).max)
        if is_float(wide.dtype) and (wide != np.floor(wide)).any():
            raise Onnx2TrtError(f"input {name!r} takes {dtype.name}, but the values are not whole numbers")
        for value in (wide.min().item(), wide.max().item()):
            if not low <= value <= high:
                raise Onnx2TrtError(f"input {name!r} takes {dtype.name}, which cannot hold {value}")
    return _cast(array, dtype)


def widen(array: NDArray[Any]) -> NDArray[Any]:
    """In a type of numpy's own: ml_dtypes has no casts between some of its types."""
    if array.dtype.type.__module__ == "numpy":
        return array
    return array.astype(np.float32 if is_float(array.dtype) else np.int8)


def _cast(array: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    if array.dtype == dtype:
        return array
    with np.errstate(over="ignore", invalid="ignore"):
        return widen(array).astype(dtype)
