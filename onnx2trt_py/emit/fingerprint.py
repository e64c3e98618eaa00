"""Divides a network into the weights that a refit can replace, and all the rest, which an engine has built in."""

from __future__ import annotations

import functools
import hashlib
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

import numpy as np

from onnx2trt_py.backend.api import Network, Tensor, inputs_of, module_of, outputs_of
from onnx2trt_py.emit.layer_index import Step, reached, steps_of
from onnx2trt_py.emit.layers import recorder_class
from onnx2trt_py.emit.record import record_of
from onnx2trt_py.model.tensors import Array, Packed
from onnx2trt_py.overriding import overriding

_LABELS = ("name", "metadata", "message")
_LINKS = ("loop", "conditional", "plugin")  # The layers' inputs and `plugin_settings` cover these.
_ROLES = {"weights": "CONSTANT", "kernel": "KERNEL", "bias": "BIAS", "scale": "SCALE", "shift": "SHIFT"}
# The input that takes the place of a setting. TensorRT warns if such a setting is read.
_REPLACING_INPUTS = {
    "FILL": {"shape": 0, "alpha": 1, "beta": 2},
    "RESIZE": {"shape": 1, "scales": 1},
    "SHUFFLE": {"reshape_dims": 1},
    "SLICE": {"start": 1, "shape": 2, "stride": 3, "axes": 5},
    "TOPK": {"k": 1},
}
# These act through their loop, conditional or attention, even if no layer takes their outputs.
_BOUNDARIES = ("TRIP_LIMIT", "CONDITION", "ATTENTION_INPUT", "ASSERTION")


class Fingerprint(NamedTuple):
    """Equal for two networks if a refit turns an engine of the one into an engine of the other."""

    structure: str
    constants: str


class Inventory:
    """A network, read back. It holds no reference to the network, and keeps the weights' memory alive."""

    def __init__(self, network: Network) -> None:
        self._trt = module_of(network)
        self._record = record_of(network)
        self._numbers: dict[str, int] = {}  # Tensors count by position, since exporters number their names freely.
        self._hash = hashlib.sha256()
        self.weights: dict[str, Array | Packed] = dict(self._record.weights)
        self.used: set[str] = set()
        """The weights that the outputs depend on."""
        self.in_shapes: set[str] = set()
        """Those that decide a size, which no refit can change."""
        self.has_loops = False
        # TensorRT complains when a setting is read that was never set.
        with overriding(network, "error_recorder", recorder_class(self._trt)()):
            self._read(network)

    @property
    def refittable(self) -> set[str]:
        """The weights that TensorRT is expected to offer. Only an engine can tell for sure."""
        return self.used - self.in_shapes

    @property
    def structure(self) -> str:
        return self._hash.hexdigest()[:16]

    def fingerprint(self, refittable: Collection[str]) -> Fingerprint:
        constants = hashlib.sha256()
        for name in sorted(self.used - self.refittable.intersection(refittable)):
            constants.update(name.encode())
            constants.update(_bytes_of(self.weights[name]).data)
        return Fingerprint(self.structure, constants.hexdigest()[:16])

    def _read(self, network: Network) -> None:
        for tensor in (*inputs_of(network), *outputs_of(network)):
            self._note(tensor.name, tensor)
        steps = steps_of(network)
        self.has_loops = any(step.kind == "TRIP_LIMIT" for step in steps)
        needed = _needed(steps, outputs_of(network))
        for step in steps:
            index, kind, layer, _ = step
            self._note(kind, step.inputs, step.outputs, self._record.plugin_settings.get(index))
            given = {slot for slot, tensor in enumerate(step.inputs) if tensor is not None}
            replaced = [setting for setting, slot in _REPLACING_INPUTS.get(kind, {}).items() if slot in given]
            for setting, item in _settings(layer, replaced):
                name = self._record.layer_weights.get((index, setting))
                if name is None and setting in _ROLES and isinstance(item, np.ndarray) and item.size:
                    name = f"{layer.name} {_ROLES[setting]}"  # TensorRT's name for weights that were given none.
                    self.weights[name] = item
                if name is None:
                    self._note(setting, item)
                    continue
                weights = self.weights[name]
                self._note(setting, name, weights.dtype.name, weights.shape)
                if index in needed and 0 not in weights.shape:
                    self.used.add(name)
                    if kind == "CONSTANT" and layer.get_output(0).is_shape_tensor:
                        self.in_shapes.add(name)

    def _note(self, *items: Any) -> None:
        self._hash.update(repr(self._plain(items)).encode())

    def _plain(self, item: Any) -> Any:
        """Something whose `repr` is complete, and the same in every process."""
        trt = self._trt
        if item is None or isinstance(item, str | bytes | int | float):
            return item
        if isinstance(item, list | tuple):
            return [self._plain(one) for one in item]
        if isinstance(item, trt.ITensor):
            if item.name in self._numbers:
                return self._numbers[item.name]
            self._numbers[item.name] = len(self._numbers)
            return item.dtype.name, self._plain(item.shape)
        if isinstance(item, trt.Dims):
            return None if item.__len__() < 0 else tuple(item)
        if isinstance(item, trt.Permutation):
            return tuple(item)
        if isinstance(item, np.ndarray | np.generic):
            return item.dtype.name, item.shape, hashlib.sha256(_bytes_of(np.asarray(item)).data).hexdigest()
        if isinstance(item, getattr(trt, "IAttention", ())):
            return self._plain(list(_settings(item)))
        return item.name if hasattr(item, "__members__") else type(item).__name__


def _settings(owner: object, skipped: Collection[str] = ()) -> Iterator[tuple[str, Any]]:
    cls: type = type(owner)
    for setting in _setting_names(cls):
        try:
            yield setting, None if setting in skipped else getattr(owner, setting)
        except RuntimeError:  # It is not set.
            yield setting, None


@functools.cache
def _setting_names(cls: type) -> list[str]:
    properties = (name for name in dir(cls) if isinstance(getattr(cls, name), property))
    # TensorRT 10 warns when its deprecated precision settings are read.
    return [name for name in properties if name not in _LABELS + _LINKS and not name.startswith("precision")]


def _bytes_of(weights: Array | Packed) -> Array:
    return weights.data if isinstance(weights, Packed) else np.ascontiguousarray(weights).reshape(-1).view(np.uint8)


def _needed(steps: list[Step], outputs: list[Tensor]) -> set[int]:
    """The indices of the layers that TensorRT does not drop."""
    producers = {tensor: step.position for step in steps for tensor in step.outputs if tensor}
    ends = [*map(producers.__getitem__, outputs), *(step.position for step in steps if step.kind in _BOUNDARIES)]
    return reached(ends, lambda index: [producers[tensor] for tensor in steps[index].inputs if tensor in producers])
