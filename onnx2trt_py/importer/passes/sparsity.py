"""Pruning weights to 2:4, the pattern that sparse tensor cores take."""

from __future__ import annotations

import itertools
from dataclasses import dataclass
from typing import Any

import numpy as np

from onnx2trt_py.arrays.value import Value
from onnx2trt_py.emit.record import Pruned
from onnx2trt_py.importer.context import Context
from onnx2trt_py.importer.passes.matmul_operands import FLOATS, Factor, factors_of, named_constant, shared, weight_name
from onnx2trt_py.model.graph import Node
from onnx2trt_py.model.tensors import Array


@dataclass
class Pruning:
    """Other users of a weight keep all its numbers."""

    pruned: list[Pruned]

    def __call__(self, ctx: Context, node: Node, inputs: list[Any], attributes: dict[str, Any]) -> list[Any]:
        factors = factors_of(node, inputs, attributes)
        if not factors or node.op_type == "ConvTranspose":
            return inputs
        first, second = factors
        return [
            first.value if node.op_type == "Conv" else self._sparse(first, node, node.inputs[0]),
            self._sparse(second, node, node.inputs[1]),
            *inputs[2:],
        ]

    def _sparse(self, factor: Factor, node: Node, input_name: str) -> Value:
        value, weights, axis = factor.value, factor.weights, factor.reduced_axis
        if weights is None or weights.dtype not in FLOATS or weights.shape[axis] <= 2:
            return value

        def make() -> Value:
            sparse, name = prune(weights, axis), weight_name(value, input_name)
            zeroed = int(np.count_nonzero(_magnitudes(weights)) - np.count_nonzero(_magnitudes(sparse)))
            self.pruned.append(Pruned(name, node.name, weights.shape, zeroed))
            return named_constant(value, sparse, f"{name}_pruned")

        return shared(value, ("pruned", axis), make)


def prune(weights: Array, axis: int) -> Array:
    """A copy that keeps the two largest magnitudes of each four along the axis, and the first of equal ones."""
    sparse = np.array(weights, order="C")
    lanes = [np.moveaxis(sparse, axis, 0)[lane::4] for lane in range(4)]  # The last group may be short.
    magnitudes = [_magnitudes(lane) for lane in lanes]
    defeats = [np.zeros_like(lane, np.uint8) for lane in lanes]
    for early, late in itertools.combinations(range(4), 2):
        groups = len(lanes[late])
        late_wins = magnitudes[late] > magnitudes[early][:groups]
        defeats[early][:groups] += late_wins
        defeats[late] += ~late_wins
    for lane, count in zip(lanes, defeats, strict=True):
        lane[count >= 2] = 0
    return sparse


def _magnitudes(floats: Array) -> Array:
    """The bits after the sign, which order as the magnitudes do, with NaN above all."""
    bits: Array = floats.view(f"u{floats.itemsize}") << 1
    return bits
