"""The recurrent operators of hybrid language models such as Qwen3.5, and their gates.

ONNX has since adopted the recurrence and the convolution, so both become the bodies that its schemas give them.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from onnx2trt_py import arrays as xp
from onnx2trt_py.arrays.primitives.normalization import inverse_root, widened
from onnx2trt_py.arrays.value import Value
from onnx2trt_py.errors import ErrorCode, invalid, unsupported
from onnx2trt_py.importer import walk
from onnx2trt_py.importer.context import Context
from onnx2trt_py.importer.registry import converter
from onnx2trt_py.ops.microsoft.attention import split_last
from onnx2trt_py.overriding import overriding
from onnx2trt_py.symbolic.shapes import is_static

_STANDARD_SINCE_OPSET = 27
# What onnxruntime's convolution has beyond ONNX's, with the values at which the two agree.
_EXTENSIONS = {
    "ndim": 1,
    "dilation": 1,
    "channels_last": 0,
    "input_channels": 0,
    "input_channel_offset": 0,
    "state_channels_last": -1,
    "state_length": 0,
    "state_update_capacity": 0,
}
_RULES = ("linear", "gated", "delta", "gated_delta")
_L2_EPSILON = 1e-12


def _standard(ctx: Context, op_type: str, inputs: Sequence[Value | None], **attributes: Any) -> Any:
    node = ctx.node._replace(op_type=op_type, domain="", opset=_STANDARD_SINCE_OPSET, outputs=("output", "state"))
    with overriding(ctx, "node", node):
        return walk.call_schema_function(ctx, inputs, attributes)


def _refuse_state_window(state_window: int) -> None:
    if state_window:
        message = "a window of states is not supported; export with onnxruntime-genai's option state_window=0"
        raise unsupported(message, ErrorCode.UNSUPPORTED_NODE_ATTR)


@converter("CausalConvWithState", domain="com.microsoft")
def causal_convolution(
    ctx: Context, *inputs: Value | None, activation: str = "none", state_window: int = 0, **extensions: Any
) -> Any:
    """Only what ONNX's operator of this name can do."""
    _refuse_state_window(state_window)
    for name, item in extensions.items():
        if _EXTENSIONS.get(name) != item:
            raise unsupported(f"{name}={item} is not supported", ErrorCode.UNSUPPORTED_NODE_ATTR)
    return _standard(ctx, "CausalConvWithState", inputs, activation=activation)


@converter("LinearAttention", domain="com.microsoft")
def linear_attention(
    ctx: Context,
    query: Value,
    key: Value,
    value: Value,
    past_state: Value | None = None,
    decay: Value | None = None,
    beta: Value | None = None,
    *,
    q_num_heads: int,
    kv_num_heads: int,
    update_rule: str = "gated_delta",
    scale: float = 0.0,
    chunk_size: int = 64,
    state_window: int = 0,
) -> tuple[Value, Value]:
    """With fewer heads of queries or keys than of values, their widths must be fixed. No `state_window`."""
    _refuse_state_window(state_window)
    if update_rule not in _RULES:
        raise invalid(f"update_rule must be one of {', '.join(_RULES)}, and is {update_rule!r}")
    for name, given, needed in (("decay", decay, "gated" in update_rule), ("beta", beta, "delta" in update_rule)):
        if needed and given is None:
            raise invalid(f"update_rule {update_rule!r} needs the input {name}")
    if {query.rank, key.rank} != {3} or min(q_num_heads, kv_num_heads) < 1:
        raise invalid(f"cannot divide {query!r} and {key!r} among {q_num_heads} and {kv_num_heads} heads")
    heads = max(q_num_heads, kv_num_heads)
    if heads % min(q_num_heads, kv_num_heads):
        raise invalid(f"of q_num_heads={q_num_heads} and kv_num_heads={kv_num_heads}, neither divides the other")
    if heads > q_num_heads or is_static((query.shape[2], key.shape[2])):
        size = int(query.shape[2]) // q_num_heads
        query, key = _repeated(query, size, heads), _repeated(key, size, kv_num_heads)
    attributes = {"q_num_heads": heads, "kv_num_heads": kv_num_heads, "update_rule": update_rule, "scale": scale}
    y, state = _standard(ctx, "LinearAttention", (query, key, value, past_state, decay, beta), **attributes)
    return y, state


def _repeated(x: Value, size: int, heads: int) -> Value:
    """As [batch, tokens, heads * size]. Where `x` has fewer heads, each serves several neighbours."""
    if not (width := int(x.shape[2])) or not size or width % size or heads % (width // size):
        raise invalid(f"{x!r} does not hold heads of size {size} whose number divides {heads}")
    if width == heads * size:
        return x
    # With a batch of 1, TensorRT does not build the recurrence on a broadcast.
    return xp.take(x, np.arange(width).reshape(-1, size).repeat(heads * size // width, axis=0).ravel(), axis=2)


def _merged(x: Value) -> Value:
    """With at most one axis after the batch and the tokens."""
    return x if x.rank == 3 else x.reshape((*x.shape[:2], x.shape[2] * x.shape[3]))


@converter("LinearAttentionGate", domain="com.microsoft")
def linear_attention_gate(
    ctx: Context, a: Value, dt_bias: Value, decay_scale: Value, b: Value | None = None
) -> tuple[Value, Value | None]:
    if b is None and ctx.node.wants(1):
        raise invalid("the output beta needs the input b")
    decay = decay_scale * ctx.op.Softplus(widened(a) + dt_bias)
    return decay.astype(a.dtype), None if b is None else xp.sigmoid(b)


@converter("GatedDeltaNet", domain="com.microsoft")
def gated_delta_net(
    ctx: Context,
    query: Value,
    key: Value | None = None,
    value: Value | None = None,
    cu_seqlens: Value | None = None,
    decay: Value | None = None,
    beta: Value | None = None,
    initial_state: Value | None = None,
    a_log: Value | None = None,
    dt_bias: Value | None = None,
    capture_count: Value | None = None,
    state_update_active: Value | None = None,
    *,
    update_rule: str = "gated_delta",
    scale: float = 0.0,
    gate_activation: str = "none",
    gate_lower_bound: float = -5.0,
    beta_activation: str = "none",
    qk_l2_norm: int = 0,
    chunk_size: int = 64,
    state_update_capacity: int = 0,
) -> tuple[Value, Value]:
    """The numbers and sizes of heads must be fixed. No `cu_seqlens` or `state_update_capacity`."""
    if cu_seqlens is not None or state_update_capacity or ctx.node.wants(2):
        raise unsupported(
            "cu_seqlens and state updates are not supported; "
            "export with onnxruntime-genai's option use_paged_attention=false",
            ErrorCode.UNSUPPORTED_NODE_INPUT,
        )
    if initial_state is None and query.rank == 4 and value is not None:
        initial_state = xp.zeros((query.shape[0], *value.shape[2:], query.shape[3]), dtype=xp.float32)
    if initial_state is None or initial_state.rank != 4:
        raise invalid("GatedDeltaNet needs an initial_state of rank 4, unless its query has that rank")
    if beta_activation not in ("none", "sigmoid"):
        raise invalid(f"unknown beta_activation {beta_activation!r}")
    query, key, value = _unpacked(query, key, value, initial_state)
    shape, dtype = value.shape, value.dtype

    def by_sequence(x: Value) -> Value:
        """Without an axis for the batch, the sequences lie end to end and are equally long."""
        batch = initial_state.shape[0]
        return widened(x if len(shape) == 4 else x.reshape((batch, x.shape[0] // batch, *x.shape[1:])))

    query, key, value = map(by_sequence, (query, key, value))
    if qk_l2_norm:
        query, key = (x * inverse_root((x * x).sum(axis=-1, keepdims=True) + _L2_EPSILON) for x in (query, key))
    if decay is not None:
        decay = _merged(_log_decay(ctx, by_sequence(decay), a_log, dt_bias, gate_activation, gate_lower_bound))
    if beta is not None:
        beta = xp.sigmoid(by_sequence(beta)) if beta_activation == "sigmoid" else by_sequence(beta)
    shared, heads = int(query.shape[2]), int(value.shape[2])
    if shared > heads:
        raise invalid(f"the query {query!r} has more heads than the value {value!r}")
    inputs = (_merged(query), _merged(key), _merged(value), initial_state.mT, decay, beta)
    y, state = linear_attention(
        ctx, *inputs, q_num_heads=shared, kv_num_heads=heads, update_rule=update_rule, scale=scale
    )
    return y.astype(dtype).reshape(shape), state.mT


def _unpacked(query: Value, key: Value | None, value: Value | None, state: Value) -> list[Value]:
    """Each with axes for the heads and their size. The state tells how a query that holds all three divides."""
    if key is None and value is None:
        _, heads, value_size, size = state.shape
        shared = (query.shape[-1] - heads * value_size) // (2 * size)
        layouts = [(shared, size), (shared, size), (heads, value_size)]
        parts = split_last(query, [count * length for count, length in layouts])
        query, key, value = (x.reshape((*x.shape[:-1], *layout)) for x, layout in zip(parts, layouts, strict=True))
    if key is None or value is None or {query.rank, key.rank, value.rank} not in ({3}, {4}):
        raise invalid("GatedDeltaNet needs a query, a key and a value that are all of rank 3 or 4, or packed in one")
    return [query, key, value]


def _log_decay(
    ctx: Context, x: Value, a_log: Value | None, dt_bias: Value | None, activation: str, lower_bound: float
) -> Value:
    """`x` has one number for each token and head, or one for each element of its key."""
    if activation == "none":
        return x
    if activation not in ("softplus", "qwen", "sigmoid", "kda"):
        raise invalid(f"unknown gate_activation {activation!r}")
    if a_log is None or dt_bias is None:
        raise invalid(f"gate_activation {activation!r} needs a_log and dt_bias")
    per_head = (x.shape[2], -1)[: x.rank - 2]
    rate, x = xp.exp(a_log).reshape(per_head), x + dt_bias.reshape(per_head)
    return lower_bound * xp.sigmoid(rate * x) if activation in ("sigmoid", "kda") else -rate * ctx.op.Softplus(x)
