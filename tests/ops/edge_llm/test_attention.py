import itertools

import ml_dtypes
import numpy as np
import pytest

from onnx2trt_py.ops.edge_llm import references
from onnx2trt_py.testing import check_node
from onnx2trt_py.testing.models import node_model
from onnx2trt_py.testing.oracle import run_oracle

BOUNDS, CARRIER = np.int32([0, 5, 5, 6, 14]), np.zeros(8, np.int32)
PACKED = {"query_form": "packed_nhd", "kv_form": "packed_nhd", "domain": "trt"}


def tokens(total, heads, size, dtype=np.float16):
    return np.random.default_rng(total + heads).standard_normal((3, total, heads, size)).astype(dtype)


def plugin(q, k, v, bounds=BOUNDS, **options):
    sizes = {"num_heads": q.shape[1], "head_size": q.shape[2], "dynamic": {index: [0] for index in range(5)}}
    return check_node("ViTAttentionPlugin", q, k, v, bounds, CARRIER, domain="trt_edgellm", **sizes | options)


@pytest.mark.parametrize("is_causal", [0, 1])
def test_the_reference_is_onnx_attention_on_each_sequence(is_causal):
    q, k, v = tokens(14, 2, 8, np.float32)
    found = references.trt_attention(q, k, v, None, BOUNDS, BOUNDS, scale=0.3, is_causal=is_causal)
    for start, end in itertools.pairwise(np.unique(BOUNDS)):
        operands = [x[None, start:end].swapaxes(1, 2) for x in (q, k, v)]
        expected = run_oracle(*node_model("Attention", operands, {"scale": 0.3, "is_causal": is_causal}))[1]["y0"]
        np.testing.assert_allclose(found[start:end], expected[0].swapaxes(0, 1), atol=1e-5)


@pytest.mark.parametrize(
    ("size", "dtype", "scale"), [(80, np.float16, None), (72, np.float16, 0.2), (12, np.float32, 1.0)]
)
def test_the_plugin(size, dtype, scale):
    plugin(*tokens(14, 2, size, dtype), attention_scale=scale, qkv_scales=[2.0, 2.0, 2.0], static=False)


def test_fp8_operands():
    (y,) = plugin(*tokens(14, 2, 64, ml_dtypes.float8_e4m3fn), qkv_scales=[0.5, 2.0, 0.25], static=False)
    assert y.dtype == np.float16


@pytest.mark.parametrize("causal", ["none", "upper_left", "lower_right"])
def test_packed_attention_with_shared_heads_and_more_keys(causal):
    q, (_, k, v) = tokens(7, 4, 64)[0], tokens(14, 2, 64)
    lengths = np.int32([0, 2, 2, 3, 7]), BOUNDS
    options = {"causal_kind": causal, "scale": 0.125, "static": False, "dynamic": [0]}
    check_node("TRT_Attention", q, k, v, None, *lengths, **options, **PACKED)


def test_padded_attention_has_a_reference_too():
    q, k, v = tokens(2, 2, 8 * 64).reshape(3, 2, 2, 8, 64)
    mask = np.tri(8, 8, 2, dtype=bool)
    check_node("TRT_Attention", q, k, v, mask, scale=0.125, TRT_decomposable=1, dynamic=False, build=False)


def test_faults_are_named():
    q, k, v = tokens(14, 2, 16)
    with pytest.raises(AssertionError, match=r"must be \[total, 4, 16\]"):
        plugin(q, k, v, num_heads=4)
    with pytest.raises(AssertionError, match="needs query_lengths and kv_lengths"):
        check_node("TRT_Attention", q, k, v, **PACKED)
    with pytest.raises(Exception, match="must rise from 0 to 14"):
        plugin(q, k, v, np.int32([0, 1]))
