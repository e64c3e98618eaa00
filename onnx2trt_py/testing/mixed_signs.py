"""Rewrites products of uint8 with int8 for onnxruntime.

On x86 without VNNI, it adds pairs of such products in 16 bits, which saturate. Adding 128 to a signed factor and to its
zero point changes no result, and gets the exact kernel for two uint8 factors.
"""

from __future__ import annotations

import contextlib
import itertools
from collections import ChainMap
from collections.abc import Iterator

import onnx
import onnx.inliner
from onnx import TensorProto, helper

from onnx2trt_py.testing.references import all_nodes

_OFFSET = 128
# The positions of each factor and of its zero point. A float factor has none, and becomes uint8.
_FACTORS: dict[str, list[tuple[int, ...]]] = {
    "MatMulInteger": [(0, 2), (1, 3)],
    "ConvInteger": [(0, 2), (1, 3)],
    "QLinearMatMul": [(0, 2), (3, 5)],
    "QLinearConv": [(0, 2), (3, 5)],
    "QGemm": [(0, 2), (3, 5)],
    "QAttention": [(0, 6), (1, 7)],
    "MatMulIntegerToFloat": [(0, 4), (1, 5)],
    "DynamicQuantizeMatMul": [(0,), (1, 3)],
    "DynamicQuantizeLSTM": [(0,), (1, 9), (2, 11)],
}


def without_mixed_signs(model: onnx.ModelProto) -> onnx.ModelProto:
    if not any(map(_factors, all_nodes(model))):
        return model
    typed = copy = onnx.inliner.inline_local_functions(model)  # Types are not inferred within a function.
    with contextlib.suppress(onnx.shape_inference.InferenceError, onnx.checker.ValidationError):
        typed = onnx.shape_inference.infer_shapes(copy)
    _rewrite(copy.graph, typed.graph, ChainMap(), (f"onnx2trt_py/unsigned/{n}" for n in itertools.count()))
    return copy


def _factors(node: onnx.NodeProto) -> list[tuple[int, ...]]:
    return _FACTORS.get(node.op_type, []) if node.domain in ("", "ai.onnx", "com.microsoft") else []


def _rewrite(graph: onnx.GraphProto, typed: onnx.GraphProto, outer: ChainMap[str, int], names: Iterator[str]) -> None:
    """`typed` is the same graph with inferred types."""
    infos = (*typed.input, *typed.output, *typed.value_info)
    types = outer.new_child({info.name: info.type.tensor_type.elem_type for info in infos})
    types.update((tensor.name, tensor.data_type) for tensor in graph.initializer)
    nodes = []
    for node, typed_node in zip(graph.node, typed.node, strict=True):
        for attribute, typed_attribute in zip(node.attribute, typed_node.attribute, strict=True):
            if attribute.HasField("g"):
                _rewrite(attribute.g, typed_attribute.g, types, names)
        given = dict(enumerate(node.input))
        signed = [one for one in _factors(node) if any(types.get(given.get(at, "")) == TensorProto.INT8 for at in one)]
        if signed != _factors(node):
            for position in itertools.chain(*signed):
                nodes += _make_unsigned(node, position, names)
        nodes.append(node)
    del graph.node[:]
    graph.node.extend(nodes)


def _make_unsigned(node: onnx.NodeProto, position: int, names: Iterator[str]) -> list[onnx.NodeProto]:
    """Gives the node another input, and returns the nodes that compute it. An omitted zero point is 0."""
    node.input.extend([""] * (position + 1 - len(node.input)))
    offset, wide, shifted, result = itertools.islice(names, 4)
    given, node.input[position] = node.input[position], result
    steps = [helper.make_node("Constant", [], [offset], value=helper.make_tensor("", TensorProto.INT32, [], [_OFFSET]))]
    if given:
        steps.append(helper.make_node("Cast", [given], [wide], to=TensorProto.INT32))
        steps.append(helper.make_node("Add", [wide, offset], [shifted]))
    return [*steps, helper.make_node("Cast", steps[-1].output, [result], to=TensorProto.UINT8)]
