"""What classic TensorRT would be given keeps to its headers, and computes the right values."""

import numpy as np
import pytest
from backend.classic.headers import violations
from check_classic import TARGETS, as_classic, cases, judge, label
from helpers import first_error, imported, layers_of, model_from

from onnx2trt_py.backend.api import inputs_of, numpy_type
from onnx2trt_py.backend.quirks import Quirk
from onnx2trt_py.evaluator.step import KERNELS
from onnx2trt_py.testing import evaluate
from onnx2trt_py.testing.oracle import run_oracle

SUBSET = """test_attention_4d_fp16 test_quantizelinear_blocked_symmetric test_dequantizelinear_e4m3fn_float16
    test_gridsample_volumetric_nearest_align_corners_0 test_nonmaxsuppression_two_classes test_loop11
    test_onehot_negative_indices test_rotary_embedding if_branch_lengths_differ"""
HEADS = "float16[1,2,4,64]"
ATTENTION = f"g ({HEADS} q, {HEADS} k, {HEADS} v) => ({HEADS} y) {{ y = Attention(q, k, v) }}"
SPELLED_OUT = f"""g ({HEADS} q, {HEADS} k, {HEADS} v) => ({HEADS} y)
    {{ t = Transpose<perm=[0,1,3,2]>(k) s = MatMul(q, t) p = Softmax(s) n = IsNaN(p) w = Where(n, zero, p)
    y = MatMul(w, v) }}"""
ROUND_TRIP = "{{ q = QuantizeLinear<output_dtype=3{0}>(x, s) y = DequantizeLinear<output_dtype=1{0}>(q, s) }}"
BRANCHES = """g (float[4] x, bool c) => (float[N] y) { y = If(c) <
    then_branch = a () => (float[4] u) { u = Neg(x) }, else_branch = b () => (float[8] v) { v = Concat<axis=0>(x, x) }
>}"""
SCATTERED_SIZE = """g (float[2,6] x, int64[1] n) => (float[A,B] y) <int64[2] s = {4, -1}, int64[1] i = {1}>
    { t = ScatterElements(s, i, n) y = Reshape(x, t) }"""
WEIGHTS = {"w": np.arange(-32, 32, dtype=np.int8).reshape(8, 8), "s": np.float32([[0.5, 0.25]] * 8)}

# The model, the first target that takes TensorRT-RTX's layers for it, and what the others object to.
FORBIDDEN = {
    "attention": (model_from(ATTENTION, 23), (11, 0), "ATTENTION_INPUT"),
    "spelled-out attention": (model_from(SPELLED_OUT, zero=np.float16(0)), (11, 0), "ATTENTION_INPUT"),
    "run-time scale": (
        model_from("g (float[2,4] x, float s) => (float[2,4] y)" + ROUND_TRIP.format(""), 23),
        (10, 13),
        "the scale is no constant",
    ),
    "channels of activations": (
        model_from("g (float[2,2] x) => (float[2,2] y)" + ROUND_TRIP.format(", axis=1"), 23, s=np.float32([0.5, 0.25])),
        None,
        "a scale for each channel",
    ),
    "INT8 blocks": (
        model_from(
            "g (float[2,8] x) => (float[2,8] y) { d = DequantizeLinear<block_size=4>(w, s) y = MatMul(x, d) }",
            21,
            **WEIGHTS,
        ),
        None,
        "INT8 is in blocks",
    ),
    "unequal branches": (model_from(BRANCHES), (10, 11), "the branches differ in shape"),
    "size from a scatter": (model_from(SCATTERED_SIZE), None, "SCATTER: it gives a shape tensor"),
}
FEEDS = {"s": np.float32(0.125), "c": np.bool_(True), "n": np.int64([3])}


def feeds_for(network):
    random = np.random.default_rng(0)
    return {
        x.name: np.asarray(FEEDS.get(x.name, random.normal(size=x.shape[:])), numpy_type(x.dtype))
        for x in inputs_of(network)
    }


@pytest.mark.parametrize("name", SUBSET.split())
def test_cases_on_the_oldest_and_a_recent_release(name):
    (case,) = cases(f"^{name}$")
    for target in ((10, 3), False), ((10, 16), True):
        outcomes = list(judge(case, target, values=True))
        assert outcomes[0][1] == "ok" and not any(problems for _, _, problems in outcomes), (label(target), outcomes)


@pytest.mark.parametrize("name", FORBIDDEN)
def test_a_forbidden_layer_is_found_and_is_not_emitted(name):
    model, since, objection = FORBIDDEN[name]
    # Data-dependent sizes then reach TensorRT as they do with a classic release.
    with Quirk.BRANCH_LENGTHS.forced(on=False), Quirk.NO_NON_ZERO_KERNEL.forced(on=False):
        unrestricted = imported(model)
    feeds = feeds_for(unrestricted)
    expected = run_oracle(model, feeds)[1]
    tolerance = 2e-2 if "attention" in name else 1e-6  # Attention is in float16.
    for release, weak in TARGETS:
        is_forbidden = (weak or release < (10, 14)) if "attention" in name else since is None or release < since
        assert any(objection in problem for problem in violations(unrestricted, release, weak=weak)) == is_forbidden
        with as_classic(release, weak):
            network = imported(model)
        assert violations(network, release, weak=weak) == []
        assert is_forbidden or network.num_layers <= unrestricted.num_layers
        np.testing.assert_allclose(evaluate(network, feeds)["y"], expected["y"], atol=tolerance)


def test_attention_that_cannot_be_spelled_out_asks_for_strong_typing():
    with as_classic((10, 16), weak=True):
        error = first_error(model_from(f"g ({HEADS} q) => ({HEADS} y) {{ y = TRT_Attention<nb_rank=2>(q, q, q) }}"))
    assert "strongly typed" in error.desc()


@pytest.mark.parametrize("is_constant", [False, True])
@pytest.mark.parametrize(
    ("node", "indices"),
    [("Gather", -1), ("Gather<axis=1>", [-3, 2]), ("GatherElements", [[-1, 0, -2]]), ("GatherND", [[-1, 0], [1, -2]])],
)
def test_no_negative_index_reaches_a_dynamic_axis(monkeypatch, node, indices, is_constant):
    def strict(step, x, places, gather=KERNELS["GATHER"]):
        assert (places >= 0).all()
        return gather(step, x, places)

    x, indices = np.arange(6, dtype=np.float32).reshape(2, 3), np.int64(indices)
    declared = "" if is_constant else f", int64{list(indices.shape) or ''} i"
    weights, feeds = ({"i": indices}, {"x": x}) if is_constant else ({}, {"x": x, "i": np.asarray(indices)})
    model = model_from(f"g (float[A,B] x{declared}) => (float[] y) {{ y = {node}(x, i) }}", **weights)
    with as_classic((11, 0)):
        network = imported(model)
    monkeypatch.setitem(KERNELS, "GATHER", strict)
    np.testing.assert_equal(evaluate(network, feeds), run_oracle(model, feeds)[1])


def top_k_with_ties_backwards(step, x, *k, forwards=KERNELS["TOPK"]):
    values, indices = forwards(step, x[..., ::-1], *k)
    return values, x.shape[-1] - 1 - indices


@pytest.mark.parametrize(
    ("classes", "count", "cut", "most_layers"), [(1, 5000, None, 30), (40, 1000, None, 60), (40, "N", 1000, 100)]
)
def test_nms_takes_the_layer_and_keeps_ties_in_order(monkeypatch, classes, count, cut, most_layers):
    """The count may be dynamic where the model or the profile bounds it."""
    text = f"""g (float[1,{count},4] b, float[1,{classes},{count}] s) => (int64[K,3] y)
        <int64[1] zero = {{0}}, int64[1] one = {{1}}, int64[1] two = {{2}}, int64[1] cut = {{{cut or count}}},
        int64 limit = {{8}}, float overlap = {{0.3}}, float least = {{0.2}}> {{
        boxes = Slice(b, zero, cut, one)
        scores = Slice(s, zero, cut, two)
        y = NonMaxSuppression(boxes, scores, limit, overlap, least)
    }}"""
    with as_classic((10, 13)):
        network = imported(text)
    assert layers_of(network, "NMS") and not layers_of(network, "RECURRENCE") and network.num_layers <= most_layers
    assert violations(network, (10, 13)) == []
    monkeypatch.setitem(KERNELS, "TOPK", top_k_with_ties_backwards)
    random, count = np.random.default_rng(0), 300 if cut else count
    feeds = {
        "b": random.random((1, count, 4), np.float32),
        "s": random.random((1, classes, count), np.float32).round(1),
    }
    np.testing.assert_equal(evaluate(network, feeds), run_oracle(model_from(text), feeds)[1])


def test_nms_leaves_the_layer_where_that_would_drop_candidates():
    text = "g (float[1,5001,4] b, float[1,1,5001] s, int64 n) => (int64[K,3] y) { y = NonMaxSuppression(b, s, n) }"
    with as_classic((10, 13)):
        network = imported(text)
    assert not layers_of(network, "NMS") and violations(network, (10, 13)) == []
