"""One layer as the evaluator sees it, and the table of functions that compute each layer type."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

import numpy as np

from onnx2trt_py.backend.api import Layer, dims_of, numpy_type
from onnx2trt_py.emit.record import NetworkRecord
from onnx2trt_py.errors import Onnx2TrtError
from onnx2trt_py.evaluator.arrays import Array, widen
from onnx2trt_py.symbolic.dtypes import is_float


class EvaluationError(Onnx2TrtError):
    """A bad feed, or a network whose result TensorRT would refuse to compute or leave undefined."""


def require(condition: object, message: str) -> None:
    if not condition:
        raise EvaluationError(message)


@dataclass(eq=False, slots=True)
class Step:
    index: int
    kind: str
    """The name of the layer's `trt.LayerType`."""
    layer: Layer
    inputs: list[str | None]
    """Tensor names, which are unique in a network; None for a slot that is not in use."""
    outputs: list[str]
    record: NetworkRecord

    def __str__(self) -> str:
        return f"layer {self.index} {self.layer.name!r} ({self.kind})"

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type of the first output, for the layers on which that is a setting."""
        return numpy_type(self.layer.get_output(0).dtype)

    def dims(self, setting: str) -> tuple[int, ...] | None:
        return dims_of(self.layer, setting)

    def weights(self, setting: str) -> Array:
        """A `trt.Weights` setting, flat. It is empty when it is not set."""
        if (recorded := self.record.weights_of(self.index, setting)) is not None:
            return np.asarray(recorded).reshape(-1)
        weights = getattr(self.layer, setting)
        if isinstance(weights, np.ndarray):
            return weights
        require(
            weights.size == 0,
            f"TensorRT cannot read {weights.dtype.name} weights back; "
            "they are only known for layers that onnx2trt_py added",
        )
        return np.empty(0, numpy_type(weights.dtype))


Kernel: TypeAlias = Callable[..., Any]
"""Takes the step and an array (or None) for each input slot. Returns an array, or a tuple with one for each output."""

KERNELS: dict[str, Kernel] = {}

_K = TypeVar("_K", bound=Kernel)


def computes(*kinds: str) -> Callable[[_K], _K]:
    """Registers a kernel that works on its inputs' own types."""

    def register(kernel: _K) -> _K:
        KERNELS.update(dict.fromkeys(kinds, kernel))
        return kernel

    return register


def in_float32(kernel: Kernel) -> Kernel:
    """The kernel gets narrow floats as float32. A float result is rounded to the first input's type."""

    @functools.wraps(kernel)
    def rounded(step: Step, first: Array, *others: Array | None) -> Array:
        result = np.asarray(kernel(step, widen(first), *(None if x is None else widen(x) for x in others)))
        return result.astype(first.dtype, copy=False) if is_float(result.dtype) else result

    return rounded


def computes_in_float32(*kinds: str) -> Callable[[_K], _K]:
    """Registers a kernel through `in_float32`."""

    def register(kernel: _K) -> _K:
        computes(*kinds)(in_float32(kernel))
        return kernel

    return register
