import functools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from onnx2trt_py.testing import check_node

check_microsoft = functools.partial(check_node, domain="com.microsoft", dynamic={0: [0], 1: [0]})
generators = st.integers(0, 99).map(np.random.default_rng)
SWIGLU = {"activation_type": "swiglu", "swiglu_fusion": 1, "activation_alpha": 1.7, "activation_beta": 1.0}
EXPERTS, HIDDEN, INNER = 4, 32, 64


def normal(rng, *shape, dtype=np.float32):
    return (rng.standard_normal(shape) / 3).astype(dtype)


@given(
    generators,
    st.integers(1, 5),
    st.integers(1, 3),
    st.booleans(),
    st.sampled_from(["relu", "gelu", "silu", "identity", "swiglu"]),
)
def test_mixture_of_experts(rng, tokens, k, normalize, activation):
    width = INNER * (1 + (activation == "swiglu"))
    first = normal(rng, EXPERTS, width, HIDDEN), normal(rng, EXPERTS, width)
    second = normal(rng, EXPERTS, HIDDEN, INNER), normal(rng, EXPERTS, HIDDEN)
    inputs = (normal(rng, tokens, 2, HIDDEN), normal(rng, tokens * 2, EXPERTS), *first, *second)
    attributes = SWIGLU | {"swiglu_limit": 0.7} if activation == "swiglu" else {"activation_type": activation}
    attributes |= {"k": k, "normalize_routing_weights": int(normalize)}
    check_microsoft("MoE", *inputs, constants=range(2, 6), build=False, **attributes)


def test_the_three_layouts_of_a_gated_expert_agree():
    rng = np.random.default_rng(0)
    x, router, down = normal(rng, 3, HIDDEN), normal(rng, 3, EXPERTS), normal(rng, EXPERTS, HIDDEN, INNER)
    fused = normal(rng, EXPERTS, 2 * INNER, HIDDEN)
    gate, up = fused[:, ::2], fused[:, 1::2]
    run = functools.partial(check_microsoft, "MoE", x, router, k=2, activation_type="swiglu", build=False)
    (expected,) = run(fused, None, down, swiglu_fusion=1, build=True)
    run(np.concatenate([gate, up], 1), None, down, swiglu_fusion=2, expected=expected)
    run(gate, None, down, None, up, expected=expected)
    run(gate, None, down, None, up, activation_type="silu", expected=expected)


def quantized(rng, outputs, inputs, bits, block, dtype):
    data = rng.integers(0, 256, (EXPERTS, outputs, inputs * bits // 8), np.uint8)
    scales = rng.uniform(0.3, 0.6, (EXPERTS, outputs, *([inputs // block] if block else []))) / 2**bits
    zero_points = rng.integers(0, 256, (*scales.shape[:-1], -(-scales.shape[-1] * bits // 8)), np.uint8)
    return (data, scales.astype(dtype), normal(rng, EXPERTS, outputs, dtype=dtype)), zero_points


@pytest.mark.parametrize(
    ("bits", "block", "has_zero_points", "dtype"),
    [
        (4, 0, False, np.float32),
        (8, 0, False, np.float32),
        (4, 16, True, np.float32),
        (4, 0, True, np.float32),
        (4, 16, False, np.float16),
        (4, 0, False, np.float16),
    ],
)
def test_quantized_mixture_of_experts(bits, block, has_zero_points, dtype):
    rng = np.random.default_rng(0)
    first, first_zeros = quantized(rng, 2 * INNER, HIDDEN, bits, block, dtype)
    second, second_zeros = quantized(rng, HIDDEN, INNER, bits, block, dtype)
    zero_points = (None, None, None, first_zeros, second_zeros) if has_zero_points else ()
    inputs = (normal(rng, 5, HIDDEN, dtype=dtype), normal(rng, 5, EXPERTS, dtype=dtype), *first, *second, *zero_points)
    attributes = {"expert_weight_bits": bits, "block_size": block or None, "normalize_routing_weights": 1}
    constants = [index for index, array in enumerate(inputs) if index > 1 and array is not None]
    check_microsoft("QMoE", *inputs, constants=constants, k=2, **SWIGLU, **attributes)


def test_quantized_experts_keep_unnormalized_routing_weights():
    """onnxruntime's QMoE normalizes them on the CPU whatever the attribute says, so its MoE is the oracle."""
    rng = np.random.default_rng(0)
    x, router = normal(rng, 5, HIDDEN), normal(rng, 5, EXPERTS)
    first, second = (quantized(rng, *sizes, 8, 0, np.float32)[0] for sizes in ((INNER, HIDDEN), (HIDDEN, INNER)))
    floats = [((data - np.float32(128)) * scales[..., None], bias) for data, scales, bias in (first, second)]
    (expected,) = check_microsoft("MoE", x, router, *floats[0], *floats[1], k=2, build=False)
    check_microsoft("QMoE", x, router, *first, *second, k=2, expert_weight_bits=8, expected=expected, build=False)


def test_experts_that_are_prepacked_without_saying_so_are_refused():
    rng = np.random.default_rng(0)
    x, router = normal(rng, 5, HIDDEN), normal(rng, 5, EXPERTS)
    first, second = (quantized(rng, *sizes, 4, 16, np.float32)[0] for sizes in ((2 * INNER, HIDDEN), (HIDDEN, INNER)))
    prepacked = first[0].reshape(EXPERTS, HIDDEN, INNER)
    with pytest.raises(AssertionError, match="qmoe_weights_prepacked=0"):
        check_microsoft("QMoE", x, router, prepacked, *first[1:], *second, expected=x, **SWIGLU)


def test_gated_add():
    rng = np.random.default_rng(0)
    (x, y), gate, weight = normal(rng, 2, 9, HIDDEN), normal(rng, 9, 5), normal(rng, 5, 1)
    run = functools.partial(check_microsoft, "GatedAdd", x, y, dynamic=[0], build=False)
    run(gate[:, :1])
    run(gate, weight, constants=[3], expected=x + y / (1 + np.exp(-gate @ weight)))  # onnxruntime's CPU lacks this.
