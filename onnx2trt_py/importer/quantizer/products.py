"""Finds the products and convolutions of a finished network, and says which of them TensorRT has small kernels for."""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from onnx2trt_py.backend.api import Tensor, inputs_of
from onnx2trt_py.emit.dataflow import Dataflow
from onnx2trt_py.emit.exactness import PRODUCTS, Exactness
from onnx2trt_py.emit.hazards import PLUMBING, dequantized
from onnx2trt_py.emit.layer_index import Step, reached
from onnx2trt_py.emit.layer_names import node_name_of, node_of
from onnx2trt_py.emit.layers import Layers
from onnx2trt_py.evaluator.walk import Evaluator
from onnx2trt_py.importer.quantizer.rounding import BLOCK
from onnx2trt_py.model.tensors import Array

CARRYING = (*PLUMBING, "CONDITIONAL_INPUT")
_ATTENTION = "it is part of an attention"
_NEVER_CONSTANT = ("CONDITIONAL_OUTPUT", "FILL", "ITERATOR", "LOOP_OUTPUT", "RECURRENCE")
_LEAST_WIDTH = 16


class Factor(NamedTuple):
    slot: int
    tensor: Tensor | None
    """None for a kernel that the layer holds itself."""
    shape: tuple[int, ...]
    summed_axis: int
    output_axis: int
    is_constant: bool

    def as_rows(self, weights: Array) -> Array:
        """A row for each output channel."""
        return np.moveaxis(weights, self.output_axis, 0).reshape(self.shape[self.output_axis], -1)

    def from_rows(self, rows: Array) -> Array:
        others = [size for axis, size in enumerate(self.shape) if axis != self.output_axis]
        return np.moveaxis(rows.reshape(len(rows), *others), 0, self.output_axis)


@dataclass(eq=False)
class Product:
    step: Step
    factors: tuple[Factor, Factor]
    groups: int
    node: str
    name: str = ""
    """The same in every import of the model. The trips of an unrolled loop share it if they share their weights."""
    is_attention: bool = False

    @property
    def weights(self) -> Factor | None:
        return next((one for one in self.factors if one.is_constant), None)

    @property
    def computed(self) -> list[Factor]:
        return [one for one in self.factors if not one.is_constant]

    @property
    def is_matmul(self) -> bool:
        return self.step.kind == "MATRIX_MULTIPLY"

    @property
    def is_dense(self) -> bool:
        """Whether one matrix of weights meets every channel of the other factor."""
        if (weights := self.weights) is None or self.is_matmul:
            return weights is not None and math.prod(weights.shape[:-2]) == 1
        return self.step.kind == "CONVOLUTION" and self.groups == 1 and weights.slot == 1

    @property
    def channels(self) -> int:
        """The length of the first factor's summed axis, or -1."""
        return max(one.shape[one.summed_axis] for one in self.factors)

    def terms(self, channels: int) -> int:
        """Of each sum, where the first factor has so many channels."""
        return channels if self.is_matmul else channels // self.groups * math.prod(self.factors[1].shape[2:])

    @property
    def multiplications(self) -> int:
        """As far as the shapes tell: a dynamic size counts as 1."""
        return abs(math.prod(self.step.outputs[0].shape) * self.terms(self.channels))


class Products:
    """Those that an output needs. Constant ones are the builder's to fold."""

    def __init__(self, layers: Layers) -> None:
        self.layers, self.evaluator, flow = layers, Evaluator(layers.network), Dataflow(layers)
        readers: dict[Tensor, list[Tensor]] = {}
        for step in flow.steps:
            for tensor in step.inputs:
                readers.setdefault(tensor, []).extend(step.outputs)
        unknown = [step for step in flow.steps if step.kind in _NEVER_CONSTANT or step.kind.startswith("PLUGIN")]
        starts = [*inputs_of(layers.network), *(y for step in unknown for y in step.outputs)]
        self._computed = reached(starts, lambda x: readers.get(x, ()))
        needed = {step.index for step in self.evaluator.graph.needed}
        steps = [step for step in flow.steps if step.kind in PRODUCTS - {"EINSUM"} and step.position in needed]
        self.all = [one for one in map(self._product, steps) if one.computed]
        self._exact = {step.position for step in Exactness(flow).products()} | layers.record.tf32_safe
        self._mark_attention(flow)
        self._name()

    def _product(self, step: Step) -> Product:
        layer, a = self.layers.typed(step), step.inputs[0]
        b: Tensor = step.inputs[1] if step.layer.num_inputs > 1 else None
        if step.kind == "MATRIX_MULTIPLY":
            last, groups, shape = len(a.shape) - 1, 1, tuple(b.shape)
            rows, columns = (last - 1, last), (last, last - 1)
            axes = (rows if layer.op0.name == "TRANSPOSE" else columns), (rows if layer.op1.name == "NONE" else columns)
        else:
            channels, maps, groups = a.shape[1], layer.num_output_maps, layer.num_groups
            is_plain = step.kind == "CONVOLUTION"
            axes = (1, 0), ((1, 0) if is_plain else (0, 1))
            shape = (*((maps, channels // groups) if is_plain else (channels, maps // groups)), *layer.kernel_size_nd)
        first = Factor(0, a, tuple(a.shape), *axes[0], a not in self._computed)
        second = Factor(1, b, shape, *axes[1], b not in self._computed)
        return Product(step, (first, second), groups, node_name_of(layer) or layer.name)

    def _mark_attention(self, flow: Dataflow) -> None:
        softmaxes = [step for step in flow.steps if step.kind == "SOFTMAX"]
        scores = flow.behind([step.inputs[0] for step in softmaxes], lambda step: step.kind not in PRODUCTS)
        shares = flow.ahead([step.outputs[0] for step in softmaxes], lambda step: step.kind not in PRODUCTS)
        for one in self.all:
            is_beside = one.step.outputs[0] in scores or not shares.isdisjoint(one.step.inputs)
            one.is_attention = one.is_matmul and one.weights is None and is_beside

    def _name(self) -> None:
        """An attention's products come last, since only some imports have layers for them."""
        names: dict[object, str] = {}
        counts = Counter[str]()
        for one in sorted(self.all, key=lambda one: (one.weights is None, one.is_attention)):
            node = node_of(one.step.layer) or one.node
            if (key := (node, self.identity_of(one))) not in names:
                counts[node] += 1
                names[key] = node if counts[node] == 1 else f"{node} #{counts[node]}"
            one.name = names[key]

    def identity_of(self, product: Product) -> object:
        """Equal only for products that read the same weights in the same way."""
        if (weights := product.weights) is None:
            return product
        if weights.tensor is not None:
            return weights.slot, weights.output_axis, self._way_from_constant(weights.tensor)
        name = self.layers.record.layer_weights.get((product.step.position, "kernel"))
        return (name, weights.shape, weights.output_axis) if name else product

    def _way_from_constant(self, tensor: Tensor) -> object:
        source = self.layers.index.source(tensor, ("CAST", "IDENTITY", "CONDITIONAL_INPUT"))
        step = self.layers.index.producer(source)
        if step is None or step.kind != "SHUFFLE":
            return source
        layer, rank = self.layers.typed(step), len(step.inputs[0].shape)
        orders = [*layer.first_transpose][:rank], [*layer.second_transpose][: len(source.shape)]
        return self._way_from_constant(step.inputs[0]), str(orders), tuple(source.shape)

    def rows_of(self, product: Product) -> Array:
        """Its weights in float32."""
        weights = product.weights
        assert weights is not None
        if weights.tensor is None:
            array = self.held(product.step, "kernel")
        else:
            array = self.evaluator.constant(weights.tensor.name)
        return np.asarray(weights.as_rows(array.reshape(weights.shape)), np.float32)

    def held(self, convolution: Step, setting: str) -> Array:
        """The kernel or the bias in the layer itself. It is flat, and may be empty."""
        return self.evaluator.graph.steps[convolution.position].weights(setting)

    def obstacle(self, product: Product) -> str | None:
        """Why no scales can quantize it."""
        if any(one.tensor is not None and dequantized(self.layers, one.tensor) is not None for one in product.factors):
            return "the model quantizes it already"
        if product.step.position in self._exact:
            return "its result must be exact"
        return "it is empty" if any(0 in one.shape for one in product.factors) else None


def objection(product: Product, precision: str) -> str | None:
    """Why quantizing would gain nothing. These are NVIDIA's rules, and what TensorRT-RTX's plans show."""
    (first, second), channels = product.factors, product.channels
    if product.is_attention:
        return _ATTENTION
    if precision == "int4":
        if not (product.is_matmul and product.is_dense and second.is_constant):
            return "INT4 is only for the second factor of a matrix product, if that is one constant matrix"
        return None if channels % BLOCK == 0 else f"its sums do not divide into blocks of {BLOCK}"
    if product.step.kind == "DECONVOLUTION":
        return "a transposed convolution has no 8-bit kernel"
    if product.is_matmul:
        free = product.computed[0] if product.is_dense else first
        others = [size for axis, size in enumerate(free.shape) if axis != free.summed_axis]
        if set(others if product.is_dense else [first.shape[first.output_axis]]) == {1}:
            return "it multiplies a single vector"
    elif product.groups == channels > 1:
        return "it is a depthwise convolution"
    elif precision == "fp8" and channels // product.groups % _LEAST_WIDTH:
        return f"an FP8 convolution needs a multiple of {_LEAST_WIDTH} channels"
    wide = product.weights or second
    widths = product.terms(channels), wide.shape[wide.output_axis]
    is_narrow = any(0 <= width < _LEAST_WIDTH for width in widths)
    return f"it has fewer than {_LEAST_WIDTH} terms or output channels" if is_narrow else None
