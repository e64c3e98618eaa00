import functools

import numpy as np
import onnxruntime
import pytest
from hypothesis import given
from hypothesis import strategies as st

from onnx2trt_py.compiler.importing import import_model
from onnx2trt_py.testing import check, check_node, evaluate
from onnx2trt_py.testing.models import node_model

check_microsoft = functools.partial(check_node, domain="com.microsoft", build=False)
sizes = st.integers(1, 4)
generators = st.integers(0, 99).map(np.random.default_rng)


def normal(rng, *shape):
    return rng.standard_normal(shape).astype(np.float32)


def chooser(data):
    return lambda *options: options[data.draw(st.integers(0, len(options) - 1))]


def padding_masks(rng, batch, queries, keys):
    """Every sequence keeps its first key."""
    ends = rng.integers(1, keys + 1, batch, np.int32)
    flags = rng.integers(0, 2, (batch, queries, keys), np.int32) | (np.arange(keys) == 0)
    return None, ends, flags[:, 0], flags


@given(st.data(), generators, sizes, sizes, st.sampled_from([0, 0, 3]))
def test_attention(data, rng, batch, tokens, held):
    draw = chooser(data)
    widths, causal = draw(None, [8, 8, 6]) if not held else None, draw(0, 1)
    total, keys = sum(widths or [24]), tokens + held
    masks = padding_masks(rng, batch, tokens, keys)
    mask = draw(*masks, *[np.concatenate([masks[1], masks[1] // 2])] * (not causal))
    past = normal(rng, 2, batch, 2, held, 4) if held else None
    bias = None if held else draw(None, normal(rng, 1, 2, tokens, keys), normal(rng, batch, 1, tokens, keys))
    inputs = (normal(rng, batch, tokens, 5), normal(rng, 5, total), normal(rng, total), mask, past, bias)
    attributes = {"num_heads": 2, "unidirectional": causal, "qkv_hidden_sizes": widths, "scale": draw(None, 0.2)}
    dynamic = {0: [0, 1]} | ({} if mask is None else {3: [0, 1, 2]}) | ({4: [1, 3]} if held else {})
    check_microsoft("Attention", *inputs, constants=[1, 2], outputs=1 + bool(held), dynamic=dynamic, **attributes)


@given(st.data(), generators, sizes, sizes, st.sampled_from(["self", "past", "cross", "cached"]))
def test_multi_head_attention(data, rng, batch, tokens, kind):
    draw = chooser(data)
    new, held = tokens if kind in ("self", "past") else 5, 3 * (kind == "past")
    key, value = normal(rng, 2, batch, 2, new, 4) if kind == "cached" else normal(rng, 2, batch, new, 8)
    mask = draw(*padding_masks(rng, batch, tokens, new + held))
    past = normal(rng, 2, batch, 2, held, 4) if held else ()
    biases = draw(None, normal(rng, 24)), draw(None, normal(rng, 1, 2, tokens, new + held))
    inputs = (normal(rng, batch, tokens, 8), key, value, biases[0], mask, biases[1], *past)
    causal = draw(0, 1) if tokens in (1, new) else 0
    attributes = {"num_heads": 2, "unidirectional": causal, "outputs": 3 if held else 1}
    check_microsoft("MultiHeadAttention", *inputs, dynamic=draw(True, [0, -2]), **attributes)


def test_multi_head_attention_gives_its_scores():
    model = """
        <ir_version: 10, opset_import: ["": 21, "com.microsoft": 1]>
        scores (float[2,3,8] q, float[2,2,5,4] k, float[2,2,5,4] v, int32[2] ends, float[1,2,3,5] bias)
            => (float[2,3,8] y, float[2,2,3,5] qk) {
            y, "", "", qk = com.microsoft.MultiHeadAttention<num_heads = 2>(q, k, v, "", ends, bias)
        }"""
    check(model, {"ends": [5, 2]}, dynamic=False)


def test_unidirectional_cross_attention_is_refused():
    q, k = np.zeros((1, 2, 8), np.float32), np.zeros((1, 5, 8), np.float32)
    with pytest.raises(AssertionError, match="a new key for each"):
        check_microsoft("MultiHeadAttention", q, k, k, num_heads=2, unidirectional=1)


def test_packed_multi_head_attention():
    """onnxruntime runs the packed forms only on a GPU."""
    packed = normal(np.random.default_rng(0), 2, 5, 2, 3, 4)
    q, k, v = (packed[:, :, :, index].reshape(2, 5, 8) for index in range(3))
    (expected,) = check_microsoft("MultiHeadAttention", q, k, v, num_heads=2)
    for inputs in ([packed], [q, packed[:, :, :, 1:]]):
        check_microsoft("MultiHeadAttention", *inputs, num_heads=2, expected=expected, dynamic=[0, 1], build=True)


@given(st.data(), generators, sizes, sizes)
def test_rotary_embedding(data, rng, batch, tokens):
    draw = chooser(data)
    x = draw(normal(rng, batch, tokens, 16), normal(rng, batch, 2, tokens, 8))
    width, positions = draw(0, 4), draw(np.array([2]), rng.integers(0, 9, (batch, tokens)))
    attributes = {"interleaved": draw(0, 1), "rotary_embedding_dim": width, "num_heads": 2 if width else 0}
    caches = normal(rng, 2, 9, (width or 8) // 2)
    check_microsoft("RotaryEmbedding", x, positions, *caches, constants=[2, 3], dynamic=[0, -2], **attributes)


@given(st.data(), generators, sizes, sizes)
def test_multimodal_rotary_embedding(data, rng, batch, tokens):
    draw = chooser(data)
    x, width = draw(normal(rng, batch, tokens, 32), normal(rng, batch, 2, tokens, 16)), draw(0, 10)
    pairs = (width or 16) // 2
    attributes = {"interleaved": draw(0, 1), "rotary_embedding_dim": width, "num_heads": 2, "scale": draw(None, 0.5)}
    attributes |= {"mrope_section": rng.multinomial(pairs, rng.dirichlet([1] * 3)).tolist(), "mrope_layout": draw(0, 1)}
    inputs = (x, rng.integers(0, 9, (3, batch, tokens)), *normal(rng, 2, 9, pairs))
    dynamic = {0: [0, -2], 1: [1, 2]}
    check_microsoft("MRotaryEmbedding", *inputs, constants=[2, 3], dynamic=dynamic, **attributes)


@pytest.mark.parametrize("position", [-1, 4])
def test_a_multimodal_position_outside_the_tables_gives_nan(position):
    ones, positions = np.ones((4, 6), np.float32), np.int64([[[0, 1]], [[0, position]], [[0, 1]]])
    inputs, attributes = (ones[None, :2], positions, ones[:, :3], ones[:, :3]), {"mrope_section": [1, 1, 1]}
    model, feeds = node_model("MRotaryEmbedding", inputs, attributes, domain="com.microsoft")
    assert np.isnan(evaluate(import_model(model), feeds)["y0"]).any(axis=-1).tolist() == [[False, True]]


@given(st.data(), generators, sizes, st.sampled_from(["prompt", "chunk", "step"]), st.booleans())
def test_group_query_attention(data, rng, tokens, phase, is_fixed):
    draw = chooser(data)
    batch, tokens = 1 if phase == "chunk" else draw(1, 3), 1 if phase == "step" else tokens
    held = 0 if phase == "prompt" else 4
    total = held + tokens
    lengths = np.r_[total, rng.integers(2, total + 1, batch - 1)] if phase == "step" else np.full(batch, total)
    q, k, v = (normal(rng, batch, tokens, heads * 16) for heads in (4, 2, 2))
    projections = draw((q, k, v), (np.concatenate([q, k, v], -1), None, None))
    past = normal(rng, 2, batch, 2, 10 if is_fixed else held, 16)
    caches = draw((None, None), normal(rng, 2, 12, 8))
    positions = None if caches[0] is None else draw(None, rng.integers(0, 8, (batch, tokens)))
    extras = draw(None, normal(rng, batch, 1, tokens, total)), draw(None, None, normal(rng, 4))
    inputs = (*projections, *past, (lengths - 1).astype(np.int32), np.int32(total), *caches, positions, *extras)
    attributes = {
        "num_heads": 4,
        "kv_num_heads": 2,
        "do_rotary": int(caches[0] is not None),
        "rotary_interleaved": draw(0, 1),
        "local_window_size": draw(None, 2),
        "softcap": draw(None, None, 2.0),
        "smooth_softmax": draw(None, None, 1),
        "constants": draw([], [6]),
        "dynamic": {0: [0, 1], 3: [0, 2], 4: [0, 2], 5: [0]},
    }
    check_microsoft("GroupQueryAttention", *inputs, outputs=3, **attributes)


DECODER = """
<ir_version: 10, opset_import: ["": 21, "com.microsoft": 1]>
decoder (T[B,S,512] qkv, T[B,2,P,64] past_key, T[B,2,P,64] past_value, int64[B,L] mask, T[256,32] cos, T[256,32] sin)
    => (T[B,S,256] y, T[B,2,L,64] key, T[B,2,L,64] value) <int64[1] axes = {1}, int64 one = {1}> {
    lengths = ReduceSum(mask, axes)
    last = Sub(lengths, one)
    seqlens = Cast<to = 6>(last)
    dims = Shape(mask)
    width = Gather(dims, one)
    total = Cast<to = 6>(width)
    y, key, value = com.microsoft.GroupQueryAttention
        <num_heads = 4, kv_num_heads = 2, do_rotary = 1, local_window_size = 40>
        (qkv, "", "", past_key, past_value, seqlens, total, cos, sin)
}"""


@pytest.mark.parametrize(("dtype", "tolerance"), [("float", 1e-4), ("float16", 2e-2)])
def test_a_decoder_as_the_builders_write_it(dtype, tolerance):
    rng, numpy_type = np.random.default_rng(0), np.float32 if dtype == "float" else np.float16
    angles = rng.random((256, 32)) * 6
    key = value = np.zeros((2, 2, 0, 64))
    for tokens in (200, 1):
        arrays = {"qkv": normal(rng, 2, tokens, 512), "past_key": key, "past_value": value}
        arrays |= {"cos": np.cos(angles), "sin": np.sin(angles)}
        feeds = {name: array.astype(numpy_type) for name, array in arrays.items()}
        feeds["mask"] = np.ones((2, key.shape[2] + tokens), np.int64)
        results = check(DECODER.replace("T[", f"{dtype}["), feeds, atol=tolerance, static=False)
        key, value = results["key"], results["value"]


@pytest.mark.parametrize(
    ("dtype", "tokens", "lengths", "attributes"),
    [
        (np.float16, 1, [4200, 700], {}),
        (np.float32, 3, [4200], {"local_window_size": 300, "softcap": 2.0, "smooth_softmax": 1}),
    ],
)
def test_a_few_queries_on_a_long_cache(dtype, tokens, lengths, attributes):
    rng, batch = np.random.default_rng(0), len(lengths)
    new = [normal(rng, batch, tokens, heads * 16).astype(dtype) * 3 for heads in (4, 2, 2)]
    past = normal(rng, 2, batch, 2, 4200 - tokens, 16).astype(dtype)
    inputs = (*new, *past, np.int32(lengths) - 1, np.int32(4200))
    attributes = attributes | {"num_heads": 4, "kv_num_heads": 2, "outputs": 3, "constants": [6]}
    check_microsoft("GroupQueryAttention", *inputs, dynamic=False, build=True, **attributes)


def test_a_padded_prompt_gives_finite_values_and_the_unpadded_result():
    q, k, v = normal(np.random.default_rng(0), 3, 1, 6, 16)
    attributes = {"num_heads": 2, "kv_num_heads": 2, "local_window_size": 2, "dynamic": False, "constants": [6]}

    def run(tokens, **more):
        inputs = (q[:, :tokens], k[:, :tokens], v[:, :tokens], None, None, np.int32([2]), np.int32(tokens))
        return check_microsoft("GroupQueryAttention", *inputs, outputs=3, **attributes, **more)[0]

    padded = run(6, atol=1e9)  # The padding's own values are unspecified.
    assert np.isfinite(padded).all()
    np.testing.assert_allclose(padded[:, :3], run(3), atol=1e-5)


@pytest.mark.parametrize(("new", "causal"), [(3, 0), (0, 1)])
def test_group_query_attention_both_ways_or_without_new_keys(new, causal):
    rng = np.random.default_rng(0)
    past = normal(rng, 2, 1, 1, 7 - new, 8)
    inputs = (normal(rng, 1, 3, 16), *normal(rng, 2, 1, new, 8), *past, np.int32([6]), np.int32(7))
    check_microsoft("GroupQueryAttention", *inputs, num_heads=2, kv_num_heads=1, causal=causal, outputs=3, dynamic=[-2])


def test_a_padded_chunk_with_normalized_heads():
    """onnxruntime normalizes only on a GPU, so it gets the unpadded chunk, already normalized."""
    rng = np.random.default_rng(0)
    (q, k, v), past, weights = normal(rng, 3, 1, 4, 8), normal(rng, 2, 1, 1, 9, 8), normal(rng, 2, 8)
    cache = (*past, np.int32([4]), np.int32(5))
    attributes = {"num_heads": 1, "kv_num_heads": 1, "outputs": 3, "dynamic": False}
    normalized = [x * w / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-6) for x, w in zip((q, k), weights, strict=True)]
    expected, *_ = check_microsoft("GroupQueryAttention", *(x[:, :2] for x in (*normalized, v)), *cache, **attributes)
    inputs = (q, k, v, *cache, *[None] * 7, *weights, np.int32([2]))
    model, feeds = node_model(
        "GroupQueryAttention", inputs, {"num_heads": 1, "kv_num_heads": 1}, domain="com.microsoft"
    )
    np.testing.assert_allclose(evaluate(import_model(model), feeds)["y0"][:, :2], expected, atol=1e-3)


def test_a_quantized_cache_is_refused():
    x, lengths = np.zeros((1, 1, 8), np.float32), (np.int32([0]), np.int32(1))
    attributes = {"num_heads": 1, "kv_num_heads": 1, "k_quant_type": "PER_TENSOR"}
    with pytest.raises(AssertionError, match="kv_cache_quant_scheme=none"):
        check_microsoft("GroupQueryAttention", x, x, x, None, None, *lengths, expected=x, **attributes)


def windowed_step(rng, past, totals, tokens, counts=None, **options):
    """Compares with onnxruntime what it specifies: the real tokens' results, and the rows that the cache holds."""
    batch, capacity, window = len(totals), past.shape[3], options["local_window_size"]
    new = [normal(rng, batch, tokens, heads * 16) for heads in (4, 2, 2)]
    inputs = (*new, *past, np.int32(totals) - 1, np.int32(max(totals)), *normal(rng, 2, 40, 8), *[None] * 7, counts)
    attributes = {"num_heads": 4, "kv_num_heads": 2, "do_rotary": 1, "sliding_window_cache": 1} | options
    model, feeds = node_model("GroupQueryAttention", inputs, attributes, domain="com.microsoft", outputs=3)
    y, *present = onnxruntime.InferenceSession(model.SerializeToString()).run(None, feeds)
    found = evaluate(import_model(model), feeds)
    for index, held in enumerate(totals):
        real = tokens if counts is None else counts[index]
        np.testing.assert_allclose(found["y0"][index, :real], y[index, :real], atol=1e-4)
        while held > capacity:
            held -= capacity - window + 1
        for cache, ours in zip(present, (found["y1"], found["y2"]), strict=True):
            np.testing.assert_allclose(ours[index, :, :held], cache[index, :, :held], atol=1e-5)
            assert not ours[index, :, held:].any()
            cache[index, :, held:] = np.nan
    return np.stack(present), (
        model,
        feeds,
        {"y0": y, "y1": np.nan_to_num(present[0]), "y2": np.nan_to_num(present[1])},
    )


@given(generators, sizes, st.integers(0, 3), st.lists(st.sampled_from([1, 1, 2, 9]), min_size=3, max_size=3))
def test_a_windowed_cache_over_several_steps(rng, window, slack, steps):
    past = normal(rng, 2, 1, 2, window + slack, 16)
    for tokens, total in zip(steps, np.cumsum(steps), strict=True):
        past, _ = windowed_step(rng, past, [total], tokens, local_window_size=window)


@pytest.mark.parametrize("capacity", [4, 7])
def test_a_windowed_cache_with_sequences_of_different_lengths(capacity):
    rng, totals = np.random.default_rng(0), [2, 7, 8, 23]
    past = normal(rng, 2, 4, 2, capacity, 16)
    windowed_step(rng, past, totals, 5, np.int32([2, 0, 5, 3]), local_window_size=4)
    _, case = windowed_step(rng, past, totals, 1, local_window_size=4, softcap=2.0)
    check(*case, atol=1e-4, static=False, dynamic={"x3": [2], "x4": [2]}, build=capacity == 7)
