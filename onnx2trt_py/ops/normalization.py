"""Normalizations."""

from __future__ import annotations

from onnx2trt_py.importer import primitives as p
from onnx2trt_py.importer.context import Context
from onnx2trt_py.importer.registry import converter
from onnx2trt_py.importer.shape import normalize_axis
from onnx2trt_py.importer.value import Value


@converter("LayerNormalization")
def layer_normalization(
    ctx: Context,
    x: Value,
    scale: Value,
    bias: Value | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Value:
    axis = normalize_axis(axis, x.rank)
    x, scale, bias = p.unify(x, scale, p.full(ctx, scale.shape, 0, x.dtype) if bias is None else bias)
    layer = ctx.network.add_normalization_v2(x, scale, bias, sum(1 << one for one in range(axis, x.rank)))
    layer.epsilon = epsilon
    return ctx.result(layer, x.dtype, x.shape)
