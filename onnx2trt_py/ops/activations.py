"""Activation functions."""

from __future__ import annotations

from onnx2trt_py.errors import invalid
from onnx2trt_py.importer import dtypes, shape
from onnx2trt_py.importer import primitives as p
from onnx2trt_py.importer.context import Context
from onnx2trt_py.importer.registry import converter
from onnx2trt_py.importer.shape import normalize_axis
from onnx2trt_py.importer.value import Value


@converter("Relu")
def relu(ctx: Context, x: Value) -> Value:
    return p.activation("RELU", x) if dtypes.is_float(x.dtype) else p.maximum(x, 0)


@converter("Sigmoid")
def sigmoid(ctx: Context, x: Value) -> Value:
    return p.activation("SIGMOID", x)


@converter("Tanh")
def tanh(ctx: Context, x: Value) -> Value:
    return p.activation("TANH", x)


@converter("Gelu")
def gelu(ctx: Context, x: Value, *, approximate: str = "none") -> Value:
    if approximate not in ("none", "tanh"):
        raise invalid(f"approximate must be 'none' or 'tanh', and is {approximate!r}")
    return p.activation("GELU_TANH" if approximate == "tanh" else "GELU_ERF", x)


@converter("Softmax")
def softmax_over_trailing_axes(ctx: Context, x: Value, *, axis: int = 1) -> Value:
    axis = normalize_axis(axis, x.rank)
    return p.softmax(x.reshape((*x.shape[:axis], shape.volume(x.shape[axis:]))), axis).reshape(x.shape)


@converter("Softmax", since=13)
def softmax(ctx: Context, x: Value, *, axis: int = -1) -> Value:
    return p.softmax(x, axis)
