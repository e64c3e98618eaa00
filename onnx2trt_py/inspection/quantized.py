"""Which of a model's quantized products run in 8 bits, and why the others do not."""

from __future__ import annotations

import math
from collections import ChainMap, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from onnx2trt_py.backend.api import Network, Tensor, module_of, numpy_type
from onnx2trt_py.backend.quirks import Quirk
from onnx2trt_py.emit.hazards import PLUMBING
from onnx2trt_py.emit.layer_index import LayerIndex, Step, steps_of
from onnx2trt_py.emit.layer_names import node_name_of, node_of
from onnx2trt_py.inspection.kernels import Kernel, kernels_of
from onnx2trt_py.inspection.layers import shape_of
from onnx2trt_py.model.graph import Body, Graph, Initializer, Node
from onnx2trt_py.model.reader import Model
from onnx2trt_py.model.tensors import DType
from onnx2trt_py.symbolic.dtypes import FLOAT32, FP8, INT8

_Sources = ChainMap[str, Node | Initializer]

_VIEWS = ("Cast", "Flatten", "Identity", "QuantizeLinear", "Reshape", "Squeeze", "Transpose", "Unsqueeze")
_FP8_WINDOW = 32
_LAYERS = ("MATRIX_MULTIPLY", "CONVOLUTION", "DECONVOLUTION")
_WEIGHTS_ALONE = "only the weights are quantized, which saves memory, and the product is computed in floats"
_ONE_FACTOR = "the other factor is not quantized"
_INTEGERS = "the operator is computed in floats; only int8 factors with no zero point can get an 8-bit kernel"
_OPERATORS = dict.fromkeys(["MatMulNBits", "QMoE"], _WEIGHTS_ALONE) | dict.fromkeys(
    [
        *("ConvInteger", "DynamicQuantizeLSTM", "DynamicQuantizeMatMul", "MatMulInteger", "MatMulIntegerToFloat"),
        *("QAttention", "QGemm", "QLinearConv", "QLinearMatMul"),
    ],
    _INTEGERS,
)


@dataclass(frozen=True)
class Product:
    node: str
    in_8_bits: bool
    why_not: str | None
    stray_conversions: list[str]
    """The kernels that do nothing but convert one of its factors. Only a plan shows them."""


@dataclass(frozen=True)
class QuantizedProducts:
    from_plan: bool
    """Whether the engine's list of kernels says so, or else the rules by which TensorRT chooses them."""
    products: list[Product]


class _Factor(NamedTuple):
    dtype: DType
    is_weight: bool
    scales: str
    """What has a scale of its own: the "tensor", each "block", or each position along a "summed" or "kept" axis."""


def quantized_products(
    model: Model, network: Network, plan: bytes | memoryview | None = None
) -> QuantizedProducts | None:
    """One for each node that multiplies a quantized factor, or None if no node does."""
    bodies = (*model.functions.values(), model.graph)
    nodes = {node.name: (node, sources) for body in bodies for node, sources in _nodes_in(body, ChainMap())}
    layers = _Layers(network)
    objections: dict[str, list[str | None]] = defaultdict(list)
    emulated: dict[str, list[str | None]] = {}
    for step in layers.products:
        node, place = node_of(step.layer) or step.layer.name, nodes.get(node_name_of(step.layer) or "")
        reason = _as_declared(*place) if place else None
        left, right = layers.factor(step, 0), layers.factor(step, 1)
        if left or right:
            objections[node].append(_objection(network, step, left, right, reason))
        elif reason:
            emulated[node] = [reason]
    if not (found := emulated | objections):
        return None
    kernels: dict[str, list[Kernel]] = defaultdict(list)
    for kernel in kernels_of(plan or b""):
        for name in kernel.nodes or [""]:
            kernels[name].append(kernel)
    products = [
        _judged(node, reasons, kernels[node], kernels[""]) if kernels else _expected(node, reasons)
        for node, reasons in found.items()
    ]
    return QuantizedProducts(bool(kernels), products)


def _expected(node: str, objections: Sequence[str | None]) -> Product:
    return Product(node, not any(objections), next(filter(None, objections), None), [])


def _judged(node: str, objections: Sequence[str | None], own: list[Kernel], nameless: list[Kernel]) -> Product:
    """`objections` has an entry for each of the node's quantized layers. Of several, the plan does not tell which."""
    chosen = [one for one in own if one.multiplies] or [one for one in own if one.sums]
    in_8_bits = any(one.in_8_bits for one in chosen) and (len(objections) == 1 or not any(objections))
    reason = "TensorRT chose a kernel that computes in floats"
    if not chosen:
        chosen, reason = [one for one in nameless if one.multiplies], "the plan does not say which kernel is its own"
        in_8_bits = bool(chosen) and all(one.in_8_bits for one in chosen) and not any(objections)
    writers = [factor.writer for one in chosen if one.multiplies for factor in one.inputs[:2] if factor.writer]
    stray = [one.name for one in writers if one.is_stray_conversion and (in_8_bits or _reads_quantized(one))]
    return Product(node, in_8_bits, None if in_8_bits else next(filter(None, objections), reason), sorted(set(stray)))


def _reads_quantized(kernel: Kernel) -> bool:
    return any(one.is_quantized for one in kernel.inputs)


def _objection(
    network: Network, step: Step, left: _Factor | None, right: _Factor | None, declared: str | None
) -> str | None:
    """Why TensorRT would compute this layer in floats, as its plans for Ada show."""
    factors = [one for one in (left, right) if one]
    if step.kind == "DECONVOLUTION":
        return "TensorRT-RTX has no 8-bit kernel for a transposed convolution"
    if (
        step.kind == "CONVOLUTION"
        and left
        and left.dtype == INT8
        and Quirk.INT8_CONVOLUTION.affects(module_of(network))
    ):
        return "TensorRT-RTX before 1.7 builds no INT8 convolution"
    if left is None or right is None:
        return declared or (_WEIGHTS_ALONE if factors[0].is_weight else _ONE_FACTOR)
    if any(one.scales == "block" for one in factors):
        return "a factor has its scales in blocks"
    if any(one.scales == "summed" for one in factors):
        return "a factor has a scale for each position along an axis that the product sums over"
    if step.kind == "CONVOLUTION" and left.dtype == FP8 and math.prod(step.layer.kernel_size_nd) > _FP8_WINDOW:
        return f"TensorRT-RTX has no FP8 kernel for a window of more than {_FP8_WINDOW} positions"
    return None


class _Layers:
    def __init__(self, network: Network) -> None:
        steps, self._index = steps_of(network), LayerIndex(network)
        self._producers = {tensor: step for step in steps for tensor in step.outputs}
        self.products = [step for step in steps if step.kind in _LAYERS]

    def factor(self, product: Step, side: int) -> _Factor | None:
        """None unless it comes from a dequantize layer, by way of layers that TensorRT sees through."""
        tensor = product.layer.get_input(side) if side < product.layer.num_inputs else None
        is_matrix = product.kind == "MATRIX_MULTIPLY"
        is_transposed = is_matrix and (product.layer.op1 if side else product.layer.op0).name == "TRANSPOSE"
        summed = -2 if bool(side) != is_transposed else -1
        while (step := self._producers.get(tensor)) and self._is_transparent(step):
            tensor = step.layer.get_input(0)
            if step.kind == "SHUFFLE":
                summed = _before(step.layer.second_transpose, shape_of(step.outputs[0]), summed)
                summed = _before(step.layer.first_transpose, shape_of(tensor), summed)
        if step is None or step.kind != "DEQUANTIZE":
            return None
        stored, scale, rank = step.inputs[0], shape_of(step.inputs[1]) or (), len(shape_of(tensor) or ())
        axis = step.layer.axis % max(rank, 1)
        is_summed = axis - rank == summed if is_matrix else axis > 0
        scales = "tensor" if set(scale) <= {1} else "block" if len(scale) > 1 else "summed" if is_summed else "kept"
        return _Factor(numpy_type(stored.dtype), self._is_constant(stored), scales)

    def _is_constant(self, tensor: Tensor) -> bool:
        source = self._index.origin(tensor, (*PLUMBING, "QUANTIZE"))
        return source is not None and source.kind == "CONSTANT"

    def _is_transparent(self, step: Step) -> bool:
        if step.kind == "ELEMENTWISE" and step.layer.op.name == "PROD":  # A constant factor joins the scales.
            return self._is_constant(step.inputs[1]) and set(shape_of(step.inputs[1]) or ()) <= {1}
        return step.kind in (*PLUMBING, "SLICE", "CONDITIONAL_INPUT")


def _before(permutation: Sequence[int], shape: tuple[int, ...] | None, axis: int) -> int:
    """Where an axis was before a transposition. Both count from the end."""
    rank = len(shape or ())
    return permutation[rank + axis] - rank if rank + axis >= 0 else axis


def _nodes_in(body: Body, outer: _Sources) -> Iterator[tuple[Node, _Sources]]:
    """Those of subgraphs too, each with what gives the names that it can see."""
    given = body.initializers_by_name if isinstance(body, Graph) else {}
    sources = outer.new_child({**given, **{name: node for node in body.unsorted_nodes for name in node.outputs}})
    for node in body.unsorted_nodes:
        yield node, sources
        for graph in node.subgraphs():
            yield from _nodes_in(graph, sources)


def _as_declared(node: Node, sources: _Sources) -> str | None:
    """If the model quantizes this node: why the network might have no dequantize layers for it."""
    if node.op_type in _OPERATORS:
        return _OPERATORS[node.op_type]
    factors = [_behind_views(name, sources) for name in node.inputs[:2]]
    nodes = [one for one in factors if isinstance(one, Node) and one.op_type == "DequantizeLinear"]
    if not nodes:
        return None
    if len(nodes) == 1:
        is_weight = any(isinstance(_behind_views(name, sources), Initializer) for name in nodes[0].inputs[:1])
        return _WEIGHTS_ALONE if is_weight else _ONE_FACTOR
    zero_points = [sources.get(name) for one in nodes for name in one.inputs[2:]]
    if any(isinstance(one, Initializer) and one.read().astype(FLOAT32).any() for one in zero_points):
        return "a factor has a zero point, and TensorRT's kernels take only symmetric quantization"
    return "the factors are not both int8 or both float8e4m3fn, or no kernel takes their scales"


def _behind_views(name: str, sources: _Sources) -> Node | Initializer | None:
    seen = set()  # A node that the import never reached may be part of a cycle.
    while isinstance(source := sources.get(name), Node) and source.op_type in _VIEWS and name not in seen:
        seen.add(name)
        name = next(iter(source.inputs), name)
    return source
