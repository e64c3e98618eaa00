import functools

import numpy as np
import onnxruntime
import pytest
from helpers import first_error, model_from
from hypothesis import given
from hypothesis import strategies as st

from onnx2trt_py import build
from onnx2trt_py.testing import check_node
from onnx2trt_py.testing.models import node_model

check_microsoft = functools.partial(check_node, domain="com.microsoft", build=False)
generators = st.integers(0, 99).map(np.random.default_rng)
has_oracle = pytest.mark.skipif(onnxruntime.__version__ < "1.31", reason="this onnxruntime has no GatedDeltaNet")
RULES = ["linear", "gated", "delta", "gated_delta"]


def normal(rng, *shape):
    return rng.standard_normal(shape).astype(np.float32)


def pick(rng, *options):
    return options[rng.integers(len(options))]


def refusal(op_type, *inputs, **attributes):
    return first_error(node_model(op_type, inputs, attributes, domain="com.microsoft")[0]).desc()


def test_causal_convolution():
    rng = np.random.default_rng(0)
    inputs = normal(rng, 2, 3, 5), normal(rng, 3, 1, 4), normal(rng, 3), normal(rng, 2, 3, 3)
    attributes = {"activation": "silu", "outputs": 2, "constants": [1, 2], "dynamic": {0: [0, 2], 3: [0]}}
    expected = tuple(check_microsoft("CausalConvWithState", *inputs, ndim=1, build=True, **attributes))
    with pytest.raises(AssertionError, match="dilation=2 is not supported"):
        check_microsoft("CausalConvWithState", *inputs, dilation=2, expected=expected, **attributes)


@pytest.mark.parametrize(("rule", "tokens"), [("linear", 3), ("gated", 1), ("delta", 5), ("gated_delta", 40)])
def test_linear_attention(rule, tokens):
    rng = np.random.default_rng(0)
    q, k, v = normal(rng, 2, tokens, 16), normal(rng, 2, tokens, 8) / 4, normal(rng, 2, tokens, 12)
    decay, beta = rng.random((2, 2, tokens, 2), np.float32)
    inputs = (q, k, v, normal(rng, 2, 2, 4, 6), -decay if "gated" in rule else None, beta if "delta" in rule else None)
    attributes = {"q_num_heads": 4, "kv_num_heads": 2, "update_rule": rule, "outputs": 2}
    dynamic = {index: [0] if index == 3 else [0, 1] for index, x in enumerate(inputs) if x is not None}
    dynamic |= {0: [0, 1, 2], 1: [0, 1, 2]} if rule == "linear" else {}
    check_microsoft("LinearAttention", *inputs, dynamic=dynamic, build=rule == "gated_delta", **attributes)


@pytest.mark.parametrize(("queries", "keys", "values"), [(2, 2, 4), (2, 3, 6), (1, 4, 4), (4, 1, 2)])
def test_linear_attention_shares_heads(queries, keys, values):
    rng = np.random.default_rng(0)
    q, k, v = normal(rng, 2, 9, queries * 8), normal(rng, 2, 9, keys * 8) / 4, normal(rng, 2, 9, values * 6)
    decay, beta = -rng.random((2, 9, values * pick(rng, 1, 8)), np.float32), rng.random((2, 9, values), np.float32)
    dynamic = {index: [0] if index == 3 else [0, 1] for index in range(6)}
    attributes = {"q_num_heads": queries, "kv_num_heads": values, "outputs": 2, "dynamic": dynamic}
    check_microsoft("LinearAttention", q, k, v, normal(rng, 2, values, 8, 6), decay, beta, **attributes)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("outputs", [1, 2])
def test_linear_attention_gate(dtype, outputs):
    rng = np.random.default_rng(0)
    a, b = (normal(rng, 2, 2, 40, 4) * 9).astype(dtype)
    inputs = (a, normal(rng, 4), -np.exp(normal(rng, 4)), b)[: 2 + outputs]
    check_microsoft("LinearAttentionGate", *inputs, outputs=outputs, constants=[1, 2], dynamic=[0, 1])


@has_oracle
@given(generators, st.sampled_from(RULES), st.sampled_from(["batched", "flat", "packed"]))
def test_gated_delta_net(rng, rule, layout):
    batch, tokens, heads = pick(rng, 1, 2), pick(rng, 1, 3), pick(rng, 2, 4)
    lead = (batch, tokens) if layout == "batched" else (batch * tokens,)
    projections = normal(rng, *lead, 2, 8), normal(rng, *lead, 2, 8) / 4, normal(rng, *lead, heads, 6)
    if layout == "packed":
        projections = np.concatenate([x.reshape(*lead, -1) for x in projections], -1), None, None
    gate = pick(rng, "none", "qwen", "softplus", "sigmoid") if "gated" in rule else "none"
    each = pick(rng, (heads,), (heads, 8))
    decay = -abs(normal(rng, *lead, *each)) if "gated" in rule else None
    beta = rng.random((*lead, heads), np.float32) if "delta" in rule else None
    state = None if layout == "batched" and pick(rng, 0, 1) else normal(rng, batch, heads, 6, 8)
    weights = () if gate == "none" else (normal(rng, heads), normal(rng, *pick(rng, each, (heads,), (np.prod(each),))))
    attributes = {"update_rule": rule, "gate_activation": gate, "qk_l2_norm": pick(rng, 0, 1)}
    attributes |= {"beta_activation": pick(rng, "none", "sigmoid"), "scale": pick(rng, None, 0.5)}
    inputs = (*projections, None, decay, beta, state, *weights)
    dynamic = {index: [0] if index == 6 else [*range(len(lead))] for index, x in enumerate(inputs[:7]) if x is not None}
    check_microsoft("GatedDeltaNet", *inputs, outputs=2, dynamic=dynamic, **attributes)


@has_oracle
def test_gated_delta_net_as_qwen_has_it():
    rng = np.random.default_rng(0)
    q, k, v = (normal(rng, 2, 9, heads, 16).astype(np.float16) for heads in (2, 2, 4))
    q[0, 0] = 0
    inputs = (q, k, v, None, *normal(rng, 2, 2, 9, 4), normal(rng, 2, 4, 16, 16), *normal(rng, 2, 4))
    attributes = {"gate_activation": "qwen", "beta_activation": "sigmoid", "qk_l2_norm": 1, "constants": [7, 8]}
    dynamic = {index: [0, 1] for index in (0, 1, 2, 4, 5)} | {6: [0]}
    check_microsoft("GatedDeltaNet", *inputs, outputs=2, dynamic=dynamic, static=False, build=True, **attributes)


def test_refusals_name_the_export_option():
    x, heads = np.zeros((1, 2, 8), np.float32), {"q_num_heads": 2, "kv_num_heads": 2}
    assert "state_window=0" in refusal("LinearAttention", x, x, x, state_window=2, **heads)
    assert "state_window=0" in refusal("CausalConvWithState", x, x, state_window=2)
    assert "use_paged_attention=false" in refusal("GatedDeltaNet", x, x, x, np.int32([0, 1]))
    assert "use_paged_attention=false" in refusal("VarlenCausalConvWithState", x)
    assert "use_paged_attention=false" in refusal("PagedAttention", x)


def test_invalid_settings_are_refused():
    x, state = np.zeros((1, 2, 12), np.float32), np.zeros((1, 2, 12, 12), np.float32)
    attention = functools.partial(refusal, "LinearAttention", x, x, x, update_rule="linear", kv_num_heads=3)
    assert "neither divides" in attention(q_num_heads=2)
    assert "whose number divides" in attention(q_num_heads=9)
    assert "update_rule must be" in attention(q_num_heads=3, update_rule="other")
    assert "needs the input decay" in attention(q_num_heads=3, update_rule="gated")
    assert "initial_state" in refusal("GatedDeltaNet", x, x, x)
    assert "needs a_log" in refusal("GatedDeltaNet", x, x, x, None, x[..., 0], None, state, gate_activation="qwen")


def test_shared_heads_build_with_a_batch_of_one():
    text = """g (float[1, n, 32] q, float[1, n, 32] k, float[1, n, 128] v, float[1, 4, 16, 32] s) => (y, t) {
        y, t = com.microsoft.LinearAttention<q_num_heads = 2, kv_num_heads = 4, update_rule = "linear">(q, k, v, s) }"""
    engine = build(model_from(text), device="cpu", max_shapes={"n": 30})
    rng = np.random.default_rng(0)
    q, k, v = (normal(rng, 1, 1, width) for width in (32, 32, 128))
    state = engine(q=q, k=k, v=v, s=np.zeros((1, 4, 16, 32), np.float32))["t"]
    np.testing.assert_allclose(state[0], k.reshape(2, 16, 1).repeat(2, 0) * v.reshape(4, 1, 32), atol=1e-5)
