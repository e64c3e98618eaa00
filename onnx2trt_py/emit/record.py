"""What must outlive the parser: one table for each network, freed with it.

The table holds no parser, layer or tensor, since any of them would keep the network alive for ever.
"""

from __future__ import annotations

import weakref
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from onnx2trt_py.backend.api import Network
from onnx2trt_py.model.files import FileStamp
from onnx2trt_py.model.tensors import Packed
from onnx2trt_py.settings.state import StateLayout

InputAxis: TypeAlias = tuple[str, int]


@dataclass(frozen=True)
class Binding:
    """A graph input or output as ONNX declares it. The network may give it a wider type, or an input another name."""

    onnx_name: str
    onnx_dtype: np.dtype[Any]


@dataclass
class PrecisionReport:
    """What a 16-bit import did. Nodes go by their names."""

    precision: str
    chosen: dict[str, str]
    """The nodes that the user, the samples or a search keep in float32, and why. They reproduce the import."""
    ranges_measured: bool
    """Whether samples have shown how large the tensors get."""
    kept: dict[str, str] = field(default_factory=dict)
    """All that compute in float32, and why."""
    narrowed: dict[str, bool] = field(default_factory=dict)
    """Those that compute in 16 bits, in order, and whether each holds a product."""
    rounded: list[tuple[str, str]] = field(default_factory=list)
    """After a rehearsal: each node with each tensor that it would take or give in 16 bits."""

    def by_reason(self) -> dict[str, list[str]]:
        """The chosen nodes come first."""
        groups: dict[str, list[str]] = {}
        for name, reason in (self.chosen | self.kept).items():
            groups.setdefault(reason, []).append(name)
        return groups


@dataclass(frozen=True)
class Pruned:
    weights: str
    node: str
    shape: tuple[int, ...]
    zeroed: int
    """How many numbers were not zero before, and are now."""


@dataclass
class CalibrationReport:
    """What the quantizer did. Products go by their nodes' names."""

    type: str
    quantized: list[str] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)
    """With the reasons."""
    share: float = 0.0
    """Of the multiplications by weights, how many are quantized."""
    errors: dict[str, float] = field(default_factory=dict)
    """By output: the largest relative error against float32, on the samples that were held out."""
    calibrated_on: int = 0
    held_out: int = 0
    """With none, the errors are those on the calibration's own sample."""
    unmatched: list[str] = field(default_factory=list)
    """A table's names that match no tensor."""


@dataclass
class NetworkRecord:
    buffers: list[object] = field(default_factory=list)
    """Memory that TensorRT borrows."""
    weights: dict[str, NDArray[Any] | Packed] = field(default_factory=dict)
    """The values behind each weight name. `np.asarray` gives one element for each number, also for 4-bit types."""
    layer_weights: dict[tuple[int, str], str] = field(default_factory=dict)
    """Weight names by layer index and setting ("weights", "kernel", "bias"): TensorRT cannot read all types back."""
    tf32_safe: set[int] = field(default_factory=set)
    """The indices of the layers that TF32 takes nothing from."""
    splitting: set[int] = field(default_factory=set)
    """Those of the layers that split numbers into parts. They count on IEEE's rounding, which every GPU has."""
    plugin_settings: dict[int, list[object]] = field(default_factory=dict)
    """By layer index: the plugin's identity and its attributes, which a layer does not give back."""
    inputs: dict[str, Binding] = field(default_factory=dict)
    """By the network's name for the tensor."""
    outputs: dict[str, Binding] = field(default_factory=dict)
    removed_inputs: set[str] = field(default_factory=set)
    """The model's, which `outputs` and `constants` have taken away."""
    inferred_dimensions: list[str] = field(default_factory=list)
    """Named in the model, and fixed in the network, since an operator allows them only one size."""
    mapped_files: list[FileStamp] = field(default_factory=list)
    """Files that must not change until the build ends."""
    plugin_libraries: list[str] = field(default_factory=list)
    """Paths, sorted and unique."""
    precision: PrecisionReport | None = None
    state: StateLayout | None = None
    has_refit_marks: bool = False
    """Only the weights that are marked in the network may be refittable."""
    pruned: list[Pruned] | None = None
    calibration: CalibrationReport | None = None
    limits: dict[str, tuple[int, ...]] = field(default_factory=dict)
    """By input: the largest shape, or values of a shape tensor, that the layers rely on. No profile may exceed it."""
    ranges: dict[InputAxis, tuple[int, int]] = field(default_factory=dict)
    """The least and the greatest sizes for which the import has decided an If. No profile may leave them."""

    def weights_of(self, position: int, setting: str = "weights") -> NDArray[Any] | Packed | None:
        name = self.layer_weights.get((position, setting))
        return None if name is None else self.weights[name]


_records: weakref.WeakKeyDictionary[Network, NetworkRecord] = weakref.WeakKeyDictionary()


def record_of(network: Network) -> NetworkRecord:
    """The network's table, which is empty if this package did not fill the network."""
    return _records.setdefault(network, NetworkRecord())
