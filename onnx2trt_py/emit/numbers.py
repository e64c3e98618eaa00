"""What kind of numbers the factors of a product hold, as far as the layers and constants behind them show."""

from __future__ import annotations

from enum import IntEnum

import numpy as np

from onnx2trt_py.backend.api import Tensor, numpy_type
from onnx2trt_py.emit.dataflow import Dataflow
from onnx2trt_py.emit.hazards import PLUMBING
from onnx2trt_py.emit.layer_index import Step
from onnx2trt_py.model.tensors import Array
from onnx2trt_py.symbolic import dtypes

_MAX_DEPTH = 60
_MAX_EXAMINED = 1 << 20  # Numbers of a table, along each axis.
_NARROW = 1 / 8
_CLOSE = 2.0**-8  # What bfloat16 cannot tell apart, which has the fewest bits.
_CHANCE = 1e-7
_MOVING = frozenset(
    {*PLUMBING, "SLICE", "GATHER", "SCATTER", "CONCATENATION", "SELECT", "ONE_HOT", "NEG", "ABS", "RELU", "MIN", "MAX"}
    | {"PROD", "CONDITIONAL_INPUT", "CONDITIONAL_OUTPUT", "ITERATOR"}
)
_ADDING = frozenset(["SUM", "SUB", "CUMULATIVE", "MATRIX_MULTIPLY", "EINSUM"])
ROUNDING = frozenset(["ROUND", "FLOOR", "CEIL", "FLOOR_DIV"])


class Kind(IntEnum):
    """A mix of two is of the later kind."""

    SELECTION = 0  # 0, 1 and -1.
    WHOLE = 1
    UNKNOWN = 2
    FRACTIONS = 3  # Trained weights, and what they have been mixed into.


class Numbers:
    def __init__(self, flow: Dataflow) -> None:
        self._flow, self._layers = flow, flow.layers
        self._found: dict[Tensor, Kind] = {}

    def of_factors(self, product: Step) -> list[Kind]:
        kinds = [self._of(x, _MAX_DEPTH) for x in product.data_inputs[:2]]
        kernel = self._layers.record.weights_of(product.position, "kernel")
        return kinds if kernel is None else [kinds[0], _of_array(kernel)]

    def has_crowded_table(self, product: Step) -> bool:
        """Whether a constant factor's numbers differ mostly in their last bits, as prices or dates do."""
        steps = [self._layers.index.origin(x, (*PLUMBING, "SLICE", "GATHER")) for x in product.data_inputs[:2]]
        weights_of = self._layers.record.weights_of
        tables = [weights_of(product.position, "kernel"), *(weights_of(step.position) for step in steps if step)]
        return any(_is_crowded(np.asarray(table)) for table in tables if table is not None)

    def has_magnitude(self, x: Tensor, magnitude: float) -> bool:
        """Whether it is a constant with this magnitude throughout."""
        step = self._layers.index.origin(x, PLUMBING)
        array = step and self._layers.record.weights_of(step.position)
        return array is not None and bool((np.abs(array) == magnitude).all())

    def _of(self, x: Tensor, depth: int) -> Kind:
        if x not in self._found:
            step = self._layers.index.producer(x)
            kind = self._of_layer(step, depth - 1) if step and depth else Kind.UNKNOWN
            self._found[x] = min(kind, Kind.WHOLE) if dtypes.is_integer(numpy_type(x.dtype)) else kind
        return self._found[x]

    def _of_layer(self, step: Step, depth: int) -> Kind:
        operation = self._layers.typed(step).op.name if step.kind == "REDUCE" else self._layers.operation(step)
        if operation == "CONSTANT":
            array = self._layers.record.weights_of(step.position)
            return Kind.UNKNOWN if array is None else _of_array(array)
        if operation in ROUNDING:
            return Kind.WHOLE
        # Booleans are no sources, so what comes from them alone is a selection.
        mixed = max((self._of(x, depth) for x in self._flow.sources(step)), default=Kind.SELECTION)
        return mixed if operation in _MOVING else max(mixed, Kind.WHOLE if operation in _ADDING else Kind.UNKNOWN)


def _of_array(weights: object) -> Kind:
    flat = np.asarray(weights).reshape(-1)
    for part in (flat[:1024], flat):  # The first few betray trained weights.
        numbers = part.astype(np.float32, copy=False)
        if (numbers != np.rint(numbers)).any():
            return Kind.FRACTIONS
    return Kind.SELECTION if np.abs(numbers).max(initial=0) <= 1 else Kind.WHOLE


@np.errstate(all="ignore")
def _is_crowded(table: Array) -> bool:
    """Trained weights have near ties too, but they spread as widely as they are large.

    A line of the table is crowded if it has a near tie, and the middle half of its different magnitudes is narrow. A
    short line may be so by chance, so it takes many such lines, or one that chance does not explain.
    """
    table = np.atleast_1d(table.squeeze())
    for axis in range(table.ndim if table.size > 1 else 0):
        lines = np.atleast_2d(np.moveaxis(table, axis, -1))[:: 1 + table.size // _MAX_EXAMINED]
        numbers = np.sort(np.abs(lines.reshape(-1, table.shape[axis]).astype(np.float32)))
        gaps = np.diff(numbers, prepend=np.float32(0))
        is_new = (gaps > 0) & np.isfinite(numbers)
        counts, different = is_new.sum(1, keepdims=True), np.sort(np.where(is_new, numbers, np.inf))
        low, high = (np.take_along_axis(different, at, 1) for at in (counts // 4, counts - 1 - counts // 4))
        widths = (high - low) / high
        crowded = (widths[:, 0] < _NARROW) & (is_new & (gaps < _CLOSE * numbers)).any(1)
        if crowded.mean() > 1 / 4 or (widths[crowded] ** (counts[crowded] // 2 - 1) < _CHANCE).any():
            return True
    return False
