import functools
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from onnx2trt_py.testing import check_node

check_microsoft = functools.partial(check_node, domain="com.microsoft", build=False)
sizes = st.integers(1, 4)
flags = st.booleans()
generators = st.integers(0, 99).map(np.random.default_rng)


def normal(rng, *shape):
    return rng.standard_normal(shape).astype(np.float32)


@given(generators, sizes, sizes, flags, flags, st.sampled_from([1, 4, [True, False, False, True]]))
def test_skip_normalizations(rng, batch, tokens, simplified, has_bias, outputs):
    x, skip = normal(rng, 2, batch, tokens, 8)
    gamma, beta, bias = normal(rng, 3, 8)
    name = "SkipSimplifiedLayerNormalization" if simplified else "SkipLayerNormalization"
    inputs = (x, skip, gamma, *[beta] * (not simplified), *[bias] * has_bias)
    check_microsoft(name, *inputs, outputs=outputs, constants=[2], epsilon=1e-5)


@given(generators, sizes, sizes, st.sampled_from([1, -1]), st.sampled_from([1, 2]))
def test_simplified_layer_normalization(rng, batch, tokens, axis, outputs):
    x = normal(rng, batch, tokens, 8)
    check_node("SimplifiedLayerNormalization", x, normal(rng, *x.shape[axis:]), axis=axis, outputs=outputs, build=False)


@given(generators, sizes, sizes, flags, flags, flags)
def test_embed_layer_normalization(rng, batch, tokens, has_segments, has_mask, has_positions):
    words, segments, positions = rng.integers(0, 5, (3, batch, tokens), np.int32)
    tables = list(normal(rng, 3, 5, 8))
    if not has_segments:
        segments = tables[2] = None
    mask = (np.arange(tokens) < rng.integers(0, tokens + 1, (batch, 1))).astype(np.int32) if has_mask else None
    inputs = (words, segments, *tables, *normal(rng, 2, 8), mask, positions if has_positions else None)
    check_microsoft("EmbedLayerNormalization", *inputs, constants=[2, 3, 5, 6], outputs=3)


@pytest.mark.parametrize("channels_last", [0, 1])
def test_group_normalizations(channels_last):
    rng = np.random.default_rng(0)
    x, skip, (gamma, beta, bias) = normal(rng, 2, 6, 3, 4), normal(rng, 2, 6), normal(rng, 3, 6)
    total = x + (skip + bias)[..., None, None]
    (y,) = check_node("GroupNormalization", total, gamma, beta, num_groups=3, build=False)
    x, total, y = (np.moveaxis(a, 1, -1) if channels_last else a for a in (x, total, y / (1 + np.exp(-y))))
    attributes = {"groups": 3, "activation": 1, "channels_last": channels_last, "dynamic": [0], "constants": [1, 2]}
    check_microsoft("GroupNorm", total, gamma, beta, expected=y, **attributes)
    check_microsoft("SkipGroupNorm", x, gamma, beta, skip, bias, expected=(y, total), **attributes)


def test_activations():
    rng = np.random.default_rng(0)
    x, bias, weights = normal(rng, 2, 3, 8), normal(rng, 8), normal(rng, 8, 8)
    for name in ("Gelu", "FastGelu", "QuickGelu"):
        check_microsoft(name, x)
    check_microsoft("QuickGelu", x, alpha=1.0)
    check_microsoft("BiasGelu", x, bias)
    (expected,) = check_microsoft("FastGelu", x @ weights, bias)
    check_microsoft("GemmFastGelu", x, weights, bias, expected=expected)
    check_microsoft("BiasAdd", x, bias, 2 * x, expected=3 * x + bias)
    linear, gate = np.split(x + bias, 2, -1)
    expected = linear * gate * (1 + np.vectorize(math.erf)(gate / math.sqrt(2))) / 2
    check_microsoft("BiasSplitGelu", x, bias, expected=expected.astype(np.float32))


@given(generators, flags, flags, flags, flags)
def test_fused_matmul(rng, trans_a, trans_b, batch_a, batch_b):
    def stored(x, transposed, batch_transposed):
        x = x.swapaxes(-1, -2) if transposed else x
        return np.moveaxis(x, -2, 0) if batch_transposed else x

    a, b = stored(normal(rng, 2, 3, 4, 5), trans_a, batch_a), stored(normal(rng, 2, 3, 5, 6), trans_b, batch_b)
    attributes = {"transA": trans_a, "transB": trans_b, "transBatchA": batch_a, "transBatchB": batch_b}
    check_microsoft("FusedMatMul", a, b, alpha=0.5, **{name: int(flag) for name, flag in attributes.items()})


@pytest.mark.parametrize(
    ("activation", "parameters"),
    [
        ("Relu", {}),
        ("Softplus", {}),
        ("LeakyRelu", {"activation_alpha": 0.3}),
        ("HardSigmoid", {"activation_alpha": 0.3, "activation_beta": 0.4}),
        ("ScaledTanh", {"activation_alpha": 0.3, "activation_beta": 0.4}),
        ("Selu", {"activation_alpha": 0.3, "activation_gamma": 1.5}),
    ],
)
def test_fused_gemm(activation, parameters):
    rng = np.random.default_rng(0)
    inputs = normal(rng, 3, 4), normal(rng, 5, 4), normal(rng, 5)
    check_microsoft("FusedGemm", *inputs, transB=1, alpha=0.5, activation=activation, **parameters)


@pytest.mark.parametrize(
    ("activation", "parameters"),
    [("Relu", None), ("Tanh", None), ("LeakyRelu", [0.2]), ("Clip", [-0.5, 1.0]), ("HardSigmoid", [0.3, 0.4])],
)
def test_fused_conv(activation, parameters):
    rng = np.random.default_rng(0)
    inputs = normal(rng, 2, 3, 5, 5), normal(rng, 4, 3, 3, 3), normal(rng, 4), normal(rng, 2, 4, 5, 5)
    attributes = {"activation": activation, "activation_params": parameters, "pads": [1] * 4}
    check_microsoft("FusedConv", *inputs, constants=[1, 2], **attributes)


def test_nhwc_conv():
    rng = np.random.default_rng(0)
    x, weights = normal(rng, 2, 3, 5, 6), normal(rng, 4, 3, 3, 2)
    (y,) = check_node("Conv", x, weights, constants=[1], build=False)
    x, weights, y = (np.moveaxis(a, 1, -1) for a in (x, weights, y))
    check_microsoft("NhwcConv", x, weights, constants=[1], expected=y, build=True)


@pytest.mark.parametrize(("dtype", "activation"), [(np.float32, None), (np.float32, "sigmoid"), (np.float16, "swish")])
def test_gated_rms_norm(dtype, activation):
    rng = np.random.default_rng(0)
    x, gate = normal(rng, 2, 2, 7, 48).astype(dtype)
    inputs = (x * 300, normal(rng, 16).astype(dtype), gate)  # The squares overflow in float16.
    check_microsoft("GatedRMSNorm", *inputs, activation=activation, constants=[1], dynamic=[0, 1], epsilon=1e-3)
