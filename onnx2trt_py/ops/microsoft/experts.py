"""Mixtures of experts.

TensorRT's own layer builds for few GPUs. Here every expert sees every token and the routing only weighs the results,
which needs no data-dependent sizes and no copy of the weights for each token.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from onnx2trt_py import arrays as xp
from onnx2trt_py.arrays import primitives as p
from onnx2trt_py.arrays.primitives.quantization import Groups, dequantize
from onnx2trt_py.arrays.value import Value
from onnx2trt_py.errors import ErrorCode, invalid, unsupported
from onnx2trt_py.importer.context import Context
from onnx2trt_py.importer.registry import converter
from onnx2trt_py.ops.microsoft.attention import split_last
from onnx2trt_py.ops.microsoft.packed_weights import unpacked, unpacked_zero_points


class _Projection(NamedTuple):
    weights: Value  # [experts, outputs, inputs]
    bias: Value | None

    def of_tokens(self, x: Value) -> Value:
        """From [tokens, inputs] to [tokens, experts, outputs]."""
        experts, outputs, inputs = self.weights.shape
        y = x @ self.weights.reshape((experts * outputs, inputs)).mT
        y = y.reshape((x.shape[0], experts, outputs))
        return y if self.bias is None else y + self.bias.astype(x.dtype)


@converter("MoE", domain="com.microsoft")
def mixture_of_experts(
    ctx: Context,
    x: Value,
    router: Value,
    fc1: Value,
    fc1_bias: Value | None = None,
    fc2: Value | None = None,
    fc2_bias: Value | None = None,
    fc3: Value | None = None,
    fc3_bias: Value | None = None,
    **settings: Any,
) -> Value:
    """Every expert computes every token. No `use_sparse_mixer`."""
    if fc2 is None:
        raise invalid("MoE lacks its input 4 ('fc2')")
    third = None if fc3 is None else _Projection(fc3, fc3_bias)
    return _mix(x, router, None, _Projection(fc1, fc1_bias), _Projection(fc2, fc2_bias), third, **settings)


@converter("QMoE", domain="com.microsoft")
def quantized_mixture_of_experts(
    ctx: Context,
    x: Value,
    router: Value,
    fc1: Value,
    fc1_scales: Value | None = None,
    fc1_bias: Value | None = None,
    fc2: Value | None = None,
    fc2_scales: Value | None = None,
    fc2_bias: Value | None = None,
    fc3: Value | None = None,
    fc3_scales: Value | None = None,
    fc3_bias: Value | None = None,
    fc1_zero_points: Value | None = None,
    fc2_zero_points: Value | None = None,
    fc3_zero_points: Value | None = None,
    router_weights: Value | None = None,
    *,
    expert_weight_bits: int = 4,
    fc1_expert_weight_bits: int = 0,
    fc2_expert_weight_bits: int = 0,
    fc3_expert_weight_bits: int = 0,
    block_size: int = 0,  # The scales' shape tells it too.
    quant_type: str = "int",
    weights_prepacked: int = -1,
    accuracy_level: int = 0,
    **settings: Any,
) -> Value:
    """As MoE. Integer weights of 2, 4 or 8 bits, in the plain layout and not that of onnxruntime's CUDA kernels."""
    if quant_type != "int":
        message = "only integer weights are supported; export with onnxruntime-genai's option moe_quant_type=int4"
        raise unsupported(message, ErrorCode.UNSUPPORTED_NODE_ATTR)

    def projection(
        data: Value | None, scales: Value | None, zeros: Value | None, bias: Value | None, bits: int
    ) -> _Projection:
        if data is None or scales is None:
            raise invalid("QMoE needs weights and scales for each projection")
        # Exports for CUDA are prepacked without saying so, and have a row for each input instead of each output.
        if weights_prepacked == 1 or data.shape[:2] != scales.shape[:2]:
            raise unsupported(
                "the weights are prepacked for onnxruntime's CUDA kernels, or do not fit their scales; "
                "export with onnxruntime-genai's option qmoe_weights_prepacked=0",
                ErrorCode.UNSUPPORTED_NODE_ATTR,
            )
        return _Projection(_dequantized(data, scales.astype(x.dtype), zeros, bits or expert_weight_bits), bias)

    first = projection(fc1, fc1_scales, fc1_zero_points, fc1_bias, fc1_expert_weight_bits)
    second = projection(fc2, fc2_scales, fc2_zero_points, fc2_bias, fc2_expert_weight_bits)
    third = None if fc3 is None else projection(fc3, fc3_scales, fc3_zero_points, fc3_bias, fc3_expert_weight_bits)
    return _mix(x, router, router_weights, first, second, third, **settings)


def _dequantized(data: Value, scales: Value, zero_points: Value | None, bits: int) -> Value:
    experts, outputs, _ = data.shape
    rows = unpacked(data.reshape((experts * outputs, -1)), bits)
    flat = (experts * outputs, *scales.shape[2:])
    if zero_points is None:
        offsets = data.emitter.literal(2 ** (bits - 1), rows.dtype)
    else:
        offsets = unpacked_zero_points(zero_points, bits, scales.shape).reshape(flat)
    groups = Groups(1, int(rows.shape[1] // scales.shape[2])) if scales.rank == 3 else Groups(0)
    return dequantize(rows, scales.reshape(flat), offsets, groups).reshape((experts, outputs, rows.shape[1]))


def _mix(
    x: Value,
    router: Value,
    router_weights: Value | None,
    first: _Projection,
    second: _Projection,
    third: _Projection | None,
    *,
    k: int = 1,
    normalize_routing_weights: int = 0,
    use_sparse_mixer: int = 0,
    **activation: Any,
) -> Value:
    if use_sparse_mixer:
        raise unsupported("use_sparse_mixer is not supported", ErrorCode.UNSUPPORTED_NODE_ATTR)
    tokens = x.reshape((math.prod(x.shape[:-1]), x.shape[-1]))
    logits = router.astype(xp.float32).reshape((tokens.shape[0], first.weights.shape[0]))
    _, best = xp.top_k(logits, k)
    selected = xp.max(best[..., None] == xp.arange(logits.shape[1], dtype=best.dtype), axis=1)
    shares = xp.where(
        selected, xp.softmax(logits, 1) if router_weights is None else router_weights.astype(xp.float32), 0
    )
    if normalize_routing_weights:
        shares = shares / shares.sum(axis=1, keepdims=True)
    shares = shares.astype(x.dtype)

    inner = _activated(first.of_tokens(tokens), None if third is None else third.of_tokens(tokens), **activation)
    inner = xp.where(selected[..., None], inner * shares[..., None], 0)  # An idle expert may overflow.
    y = xp.sum(inner.transpose((1, 0, 2)) @ second.weights.mT, axis=0)
    return (y if second.bias is None else y + shares @ second.bias.astype(x.dtype)).reshape(x.shape)


def _activated(
    gate: Value,
    linear: Value | None,
    *,
    activation_type: str = "relu",
    activation_alpha: float = 1.0,
    activation_beta: float = 0.0,
    swiglu_fusion: int = 0,
    swiglu_limit: float = math.inf,
    swiglu_limit_after_activation: int = 0,
) -> Value:
    if activation_type in ("swiglu", "geglu") and linear is None:
        halves = [gate.shape[-1] // 2] * 2
        gate, linear = split_last(gate, halves) if swiglu_fusion == 2 else (gate[..., ::2], gate[..., 1::2])
    match activation_type:
        case "swiglu" if linear is not None:
            if swiglu_limit_after_activation:
                gate = xp.minimum(_swish(gate, activation_alpha), swiglu_limit)
            else:
                gate = _swish(xp.minimum(gate, swiglu_limit), activation_alpha)
            linear = xp.clip(linear, -swiglu_limit, swiglu_limit) + activation_beta
        case "silu":
            gate = _swish(gate, 1)
        case "gelu" | "geglu":
            gate = p.activation("GELU_TANH", gate)
        case "relu" | "relu2":
            gate = xp.maximum(gate, 0)
            gate = gate * gate if activation_type == "relu2" else gate
        case "identity":
            pass
        case _:
            raise invalid(f"unknown activation_type {activation_type!r}")
    return gate if linear is None else gate * linear


def _swish(x: Value, alpha: float) -> Value:
    return x * xp.sigmoid(x * alpha)


@converter("GatedAdd", domain="com.microsoft")
def gated_add(ctx: Context, x: Value, y: Value, gate: Value, gate_weight: Value | None = None) -> Value:
    return x + y * (gate if gate_weight is None else xp.sigmoid(gate @ gate_weight))
