"""The operands of convolutions and matrix products, as sparsity sees them."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

from onnx2trt_py.arrays.value import Value
from onnx2trt_py.importer.context import context_of
from onnx2trt_py.model.graph import Node
from onnx2trt_py.model.tensors import Array
from onnx2trt_py.symbolic import dtypes
from onnx2trt_py.symbolic.shapes import fixed, is_static

FLOATS = (dtypes.FLOAT32, dtypes.FLOAT16, dtypes.BFLOAT16)


class Factor(NamedTuple):
    value: Value
    weights: Array | None
    """Its numbers, if it is constant."""
    reduced_axis: int
    output_axis: int | None
    """The axis that becomes the result's channels, rows or columns. A vector has none."""


def factors_of(node: Node, inputs: list[Any], attributes: dict[str, Any]) -> list[Factor]:
    """The first two inputs of a product that the engine computes as it runs. Nothing for any other node."""
    if node.domain or node.op_type not in ("Conv", "ConvTranspose", "MatMul", "Gemm"):
        return []
    least_rank = {"MatMul": 1, "Gemm": 2}.get(node.op_type, 3)
    if len(inputs) < 2 or not all(isinstance(one, Value) and one.rank >= least_rank for one in inputs[:2]):
        return []  # The converter reports that.
    if node.op_type in ("Conv", "ConvTranspose"):
        axes = [(1, 0), (1, 0) if node.op_type == "Conv" else (0, 1)]
    else:
        axes = [(-2, -1) if attributes.get("transA") else (-1, -2), (-1, -2) if attributes.get("transB") else (-2, -1)]
    factors = [
        Factor(value, _weights_behind(value), reduced % value.rank, output % value.rank if value.rank > 1 else None)
        for value, (reduced, output) in zip(inputs, axes, strict=False)
    ]
    return factors if any(factor.weights is None for factor in factors) else []


def _weights_behind(value: Value) -> Array | None:
    """Also through the steps that the importer leaves to TensorRT when a weight is large."""
    origin = context_of(value).origins.get(value)
    if value.constant is not None or origin is None or origin.op_type not in ("Transpose", "Reshape", "Cast"):
        return value.constant
    source: Value = origin.inputs[0]
    if source.dtype not in FLOATS or not is_static(value.shape) or (weights := _weights_behind(source)) is None:
        return None
    if origin.op_type == "Transpose":
        return weights.transpose(origin.attributes.get("perm"))
    return weights.reshape(fixed(value.shape)).astype(value.dtype, copy=False)


def weight_name(value: Value, default: str) -> str:
    """Of the initializer, where there is one."""
    while value.constant is None and (origin := context_of(value).origins.get(value)):
        value = origin.inputs[0]
    return value.root().name or default


def named_constant(like: Value, array: Array, name: str) -> Value:
    constant = like.emitter.constant(array)
    constant.name = name
    return constant


def shared(value: Value, key: Hashable, make: Callable[[], Value]) -> Value:
    """What `make` derives from the value, once for all the nodes that take it."""
    derived = value.emitter.once(_new_table, value)
    if key not in derived:
        derived[key] = make()
    return derived[key]


def _new_table(_: Value) -> dict[Hashable, Value]:
    return {}
