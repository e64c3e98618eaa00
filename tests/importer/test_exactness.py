"""What leads to an index or a rounding is exact under TF32, and the rest of a network keeps its speed."""

import numpy as np
import pytest
from helpers import first_error, imported, layers_of, model_from
from tf32 import run_with_tf32, simulated

from onnx2trt_py import converter
from onnx2trt_py.emit.record import record_of
from onnx2trt_py.evaluator.compare import relative_error
from onnx2trt_py.testing import verify
from onnx2trt_py.testing.execution import build_for
from onnx2trt_py.testing.oracle import run_oracle

RANDOM = np.random.default_rng(0)
CHOICES = RANDOM.integers(0, 64, 1024)
ONE_HOT = np.eye(64, dtype=np.float32)[CHOICES]


def normal(*shape):
    return RANDOM.standard_normal(shape, np.float32)


def ids(first):
    return np.float32(first + RANDOM.integers(0, 1000, (64, 16)))


def terms(network):
    """The length of each product's sums, or a convolution's channels."""
    products = ("MATRIX_MULTIPLY", -1), ("CONVOLUTION", 1)
    return [layer.get_input(0).shape[axis] for kind, axis in products for layer in layers_of(network, kind)]


def types_of_products(network):
    return [layer.get_output(0).dtype.name for layer in layers_of(network, "MATRIX_MULTIPLY")]


@pytest.mark.parametrize("first", [5000, 2**24 - 1000])
@pytest.mark.parametrize(
    "product",
    [
        "p = MatMul(x, w)",
        "t = Transpose(x)  u = Transpose(w)  p = Gemm<transA=1, transB=1>(t, u)",
        'p = Einsum<equation="ij,jk">(x, w)',
        "q = MatMul(x, w)  p = MatMul(q, eye)",
        "i = Unsqueeze(x, axis)  t = Transpose(w)  k = Unsqueeze(t, axis)  c = Conv(i, k)  p = Flatten(c)",
        "i = Unsqueeze(x, axis)  k = Unsqueeze(w, axis)  c = ConvTranspose(i, k)  p = Flatten(c)",
    ],
    ids=["MatMul", "Gemm", "Einsum", "chain", "Conv", "ConvTranspose"],
)
def test_a_product_that_becomes_an_integer_is_exact(product, first):
    table = ids(first)
    text = f"g (float[1024,64] x) => (int64[1024,16] y) {{ {product}  y = Cast<to=7>(p) }}"
    model = model_from(text, w=table, eye=np.eye(16, dtype=np.float32), axis=[2])
    np.testing.assert_array_equal(run_with_tf32(model, {"x": ONE_HOT})["y"], table[CHOICES])
    assert build_for(imported(model), {"x": ONE_HOT})


def test_these_tests_run_with_tf32():
    model = model_from("g (float[1024,64] x) => (y) { y = MatMul(x, w) }", w=(table := ids(5000)))
    assert 0 < abs(run_with_tf32(model, {"x": ONE_HOT})["y"] - table[CHOICES]).max() < 4


def test_both_factors_may_be_long():
    a, b = np.float32(RANDOM.integers(2049, 4096, (2, 300)))
    text = "g (float[300,1] a, float[1,300] b) => (y) { p = MatMul(a, b)  y = Floor(p) }"
    actual = run_with_tf32(model_from(text), {"a": a[:, None], "b": b[None]})["y"]
    np.testing.assert_array_equal(actual, np.outer(a, b))


def test_a_choice_by_a_network_picks_exact_numbers():
    text = """g (float[1024,64] x) => (int64[1024,16] y) {
        a = MatMul(x, eye)  b = Relu(a)  c = MatMul(b, eye)  h = Hardmax(c)  p = MatMul(h, w)  y = Cast<to=7>(p)
    }"""
    model = model_from(text, w=(table := ids(5000)), eye=np.eye(64, dtype=np.float32))
    np.testing.assert_array_equal(run_with_tf32(model, {"x": ONE_HOT})["y"], table[CHOICES])
    assert terms(imported(model)) == [64, 64, 6 * 64]


def test_a_loop_carries_exact_numbers():
    text = """g (float[1024,64] x, int64 n) => (int64[1024,16] y) {
        p = MatMul(x, w)
        s = Loop(n, , p) <body = l (int64 i, bool go, float[1024,16] s) => (bool on, float[1024,16] r) {
            on = Identity(go)  r = MatMul(s, turn)
        }>
        y = Cast<to=7>(s)
    }"""
    model = model_from(text, w=(table := ids(5000)), turn=np.roll(np.eye(16, dtype=np.float32), 1, 1))
    network, feeds = imported(model), {"x": ONE_HOT, "n": np.array(3)}
    np.testing.assert_array_equal(simulated(network, feeds)["y"], np.roll(table[CHOICES], 3, 1))
    assert build_for(network, feeds)


def test_angles_are_exact():
    text = "g (float[300,1] position) => (y) { a = MatMul(position, rates)  y = Cos(a) }"
    position, rates = np.float32(np.arange(300)[:, None] + 2049), np.float32([[1, 0.1, 0.01]])
    actual = run_with_tf32(model_from(text, rates=rates), {"position": position})["y"]
    np.testing.assert_allclose(actual, np.cos(position * rates), atol=1e-3)


def test_a_users_own_layers_are_covered():
    @converter("Pick", domain="local", register=False)
    def pick(ctx, x, w):
        kernel = np.ascontiguousarray(w.constant.T)
        layer = ctx.network.add_convolution_nd(x[..., None, None], 16, (1, 1), kernel, ctx.trt.Weights())
        return np.round(ctx.value(layer))[..., 0, 0]

    model = model_from("g (float[1024,64] x) => (y) { y = local.Pick(x, w) }", w=(table := ids(5000)))
    np.testing.assert_array_equal(simulated(imported(model, converters=[pick]), {"x": ONE_HOT})["y"], table[CHOICES])


@pytest.mark.parametrize(
    "ending",
    ["y = ArgMax<axis=1>(p)", "v, y = TopK(p, three)", "q = Div(p, seven)  y = Floor(q)", "y = Sin(p)"],
    ids=["ArgMax", "TopK", "boxes", "sine"],
)
def test_a_neural_network_keeps_tf32(ending):
    text = f"g (float[8,64] x) => (y) {{ a = MatMul(x, w)  b = Relu(a)  p = MatMul(b, w)  {ending} }}"
    network = imported(model_from(text, w=normal(64, 64), three=[3], seven=np.float32(7)))
    assert terms(network) == [64, 64] and len(layers_of(network, "ELEMENTWISE")) <= 1


def test_products_of_integers_are_not_split():
    text = "g (uint8[8,64] x, uint8[1,8,4,4] z) => (y, c) { y = MatMulInteger(x, w)  c = ConvInteger(z, k) }"
    assert terms(imported(model_from(text, w=np.ones((64, 8), np.uint8), k=np.ones((2, 8, 1, 1), np.uint8)))) == [64, 8]


def test_split_weights_have_names_for_a_refit():
    text = "g (float[1,8,4,4] x) => (y) { c = Conv(x, k, b)  p = MatMul(c, w)  y = Round(p) }"
    network = imported(model_from(text, k=normal(8, 8, 1, 1), b=normal(8), w=normal(4, 4)))
    assert terms(network) == [24, 48] and {"k_split", "b", "w"} <= set(record_of(network).layer_weights.values())


@pytest.mark.parametrize(
    "body",
    [
        "q = Div(a, b)  y = Round(q)",
        "q = Div(a, b)  h = Add(q, half)  y = Cast<to=7>(h)",
        "y = Reciprocal(b)  z = Ceil(y)",
    ],
    ids=["Round", "Cast", "Reciprocal"],
)
def test_a_quotient_that_is_rounded_is_that_of_float32(body):
    divisors = np.float32(np.arange(1, 301))[None]
    feeds = {"a": np.float32(np.arange(-150, 150) + 0.5)[:, None] * divisors, "b": divisors}
    outputs = "y, z" if "z" in body else "y"
    model = model_from(f"g (float[300,300] a, float[1,300] b) => ({outputs}) {{ {body} }}", half=np.float32(0.5))
    np.testing.assert_array_equal(run_with_tf32(model, feeds)["y"], run_oracle(model, feeds)[1]["y"])


def test_a_corrected_quotient_keeps_infinities():
    numbers = np.float32([0, 1, -3, 1e36, -3e38, np.inf, np.nan])
    feeds = {"a": numbers[:, None], "b": np.float32([[0, 1, -4, np.inf, np.nan]])}
    model = model_from("g (float[7,1] a, float[1,5] b) => (y) { q = Div(a, b)  y = Round(q) }")
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(run_with_tf32(model, feeds)["y"], np.round(feeds["a"] / feeds["b"]), rtol=3e-7)


def test_a_size_is_divided_on_the_host():
    text = """g (float[n] x) => (y) {
        s = Shape(x)  f = Cast<to=1>(s)  q = Div(f, three)  c = Ceil(q)  k = Cast<to=7>(c)  y = Slice(x, zero, k)
    }"""
    network = imported(model_from(text, three=np.float32(3), zero=[0]))
    assert not layers_of(network, "SELECT") and build_for(network, {"x": normal(9)})


SOFTMAXES = ["s = Softmax(z)", "e = Exp(z)  t = ReduceSum(e, last)  s = Div(e, t)"]
BINS = np.float32(np.arange(64) + 4970)[:, None]


@pytest.mark.parametrize("precision", [None, "fp16", "bf16"])
@pytest.mark.parametrize("softmax", SOFTMAXES, ids=["operator", "spelled out"])
@pytest.mark.parametrize("logits", ["z = MatMul(x, w)", "a = MatMul(x, w)  b = Relu(a)  z = MatMul(b, eye)"])
def test_an_expected_bin_is_exact(logits, softmax, precision):
    text = f"""g (float[1024,64] x) => (int64[1024,1] y) {{
        {logits}  {softmax}  p = MatMul(s, bins)  r = Round(p)  y = Cast<to=7>(r)
    }}"""
    eye = np.eye(64, dtype=np.float32)
    model = model_from(text, w=7 * eye, eye=eye, bins=BINS, last=[-1])
    expected = run_oracle(model, {"x": ONE_HOT})[1]["y"]
    np.testing.assert_array_equal(run_with_tf32(model, {"x": ONE_HOT}, precision=precision)["y"], expected)


def test_what_a_users_converter_rounds_stays_out_of_16_bits():
    @converter("Snap", domain="local", register=False)
    def snap(ctx, x, w):
        return np.round(x), np.maximum(x @ w, 0)

    text = "g (float[1024,64] x) => (y, z) { p = MatMul(x, w)  y, q = local.Snap(p, v)  z = MatMul(q, v) }"
    network = imported(
        model_from(text, w=(table := ids(5000)), v=normal(16, 16) / 64), converters=[snap], precision="fp16"
    )
    np.testing.assert_array_equal(simulated(network, {"x": ONE_HOT})["y"], table[CHOICES])
    assert types_of_products(network) == ["FLOAT", "HALF", "HALF"]


def test_a_network_before_an_index_takes_16_bits():
    text = """g (float[8,64] x) => (y) {
        a = Gemm(x, w, bias)  b = Relu(a)  p = Gemm(b, w, bias)  q = Mul(p, seven)  y = Cast<to=7>(q)
    }"""
    network = imported(model_from(text, w=normal(64, 64), bias=normal(64), seven=np.float32(7)), precision="fp16")
    assert types_of_products(network) == ["HALF", "HALF"]
    assert [layer.get_output(0).dtype.name for layer in layers_of(network, "ELEMENTWISE")[:3]] == [
        "HALF",
        "HALF",
        "FLOAT",
    ]


def test_boxes_are_decoded_in_float32_before_a_suppression():
    text = """g (float[1,2,64] x, float[1,1,2] scores) => (int64[n,3] kept, y) {
        d = MatMul(x, w)  boxes = Add(d, anchors)  kept = NonMaxSuppression(boxes, scores, two, overlap)
        y = MatMul(boxes, v)
    }"""
    anchors = np.float32([[4096, 4096, 4097, 4097], [4096.1, 4096, 4097.1, 4097]])  # In 16 bits they have no area.
    model = model_from(text, w=normal(64, 4), v=normal(4, 8), anchors=anchors, two=[2], overlap=np.float32([0.5]))
    network = imported(model, precision="fp16")
    feeds = {"x": np.zeros((1, 2, 64), np.float32), "scores": np.float32([[[0.9, 0.8]]])}
    assert simulated(network, feeds)["kept"].tolist() == [[0, 0, 0]] and types_of_products(network)[0] == "HALF"


def test_a_quantizer_asks_nothing_of_the_products_before_it():
    text = """g (float[n,64] x) => (y, s) {
        p = MatMul(x, w)  q, s, z = DynamicQuantizeLinear(p)  y = MatMulInteger(q, v, z)
    }"""
    assert set(terms(imported(model_from(text, w=normal(64, 64), v=np.ones((64, 64), np.int8))))) == {64}


def test_a_users_einsum_layer_is_covered():
    @converter("Pick", domain="local", register=False)
    def pick(ctx, x, w):
        return np.round(ctx.value(ctx.network.add_einsum([x, w], "ij,jk->ik")))

    model = model_from("g (float[1024,64] x) => (y) { y = local.Pick(x, w) }", w=(table := ids(5000)))
    np.testing.assert_array_equal(simulated(imported(model, converters=[pick]), {"x": ONE_HOT})["y"], table[CHOICES])


IMAGE = (2, 32, 24, 24)
PRODUCTS = {
    "network": ("a = MatMul(x, w)  b = Relu(a)  y = Gemm<transB=1>(b, w)", (256, 128), {"w": (128, 128)}),
    "convolution": ("y = Conv<pads=[1,1,1,1]>(x, w, b)", IMAGE, {"w": (64, 32, 3, 3), "b": (64,)}),
    "groups": ("y = Conv<group=4, strides=[2,2]>(x, w)", IMAGE, {"w": (64, 8, 3, 3)}),
    "depthwise": ("y = Conv<group=32>(x, w)", IMAGE, {"w": (32, 1, 3, 3)}),
    "one axis": ("y = Conv<pads=[2,0]>(x, w)", (1, 1, 400), {"w": (8, 1, 3)}),
    "computed kernel": ("y = Conv<group=2>(x, k)", IMAGE, {"k": (16, 16, 3, 3)}),
    "transposed": ("y = ConvTranspose<group=2, strides=[2,2]>(x, w)", IMAGE, {"w": (32, 8, 2, 2)}),
    "attention": ("y = Attention<is_causal=1>(x, w, k)", IMAGE, {"w": IMAGE, "k": IMAGE}),
    "recurrence": ("y = GRU<hidden_size=32>(x, w, r)", (3, 16, 32), {"w": (1, 96, 32), "r": (1, 96, 32)}),
}


@pytest.mark.parametrize(("body", "shape", "others"), PRODUCTS.values(), ids=PRODUCTS)
def test_without_tf32_products_have_the_precision_of_float32(body, shape, others):
    weights = {name: normal(*sizes) / 4 for name, sizes in others.items()}
    feeds = {"x": normal(*shape)} | ({"k": weights.pop("k")} if "k" in weights else {})
    inputs = ", ".join(f"float{list(array.shape)} {name}" for name, array in feeds.items())
    model = model_from(f"g ({inputs}) => (y) {{ {body} }}", 23, **weights)
    expected = run_oracle(model, feeds)[1]["y"]
    assert relative_error(simulated(imported(model), feeds)["y"], expected) > 1e-4
    assert relative_error(run_with_tf32(model, feeds, tf32=False)["y"], expected) < 1e-5
    assert build_for(imported(model, tf32=False), feeds)


def test_without_tf32_an_attention_layer_is_spelled_out_or_refused():
    @converter("Attend", domain="local", register=False)
    def attend(ctx, x):
        return ctx.network.add_attention(x, x, x, ctx.trt.AttentionNormalizationOp.SOFTMAX, False).get_output(0)

    text = "g (float[1,2,8,16] x) => (y) {{ y = {} }}"
    assert terms(imported(model_from(text.format("trt.TRT_Attention(x, x, x)")), tf32=False)) == [48, 24]
    assert (
        "tf32=False" in first_error(model_from(text.format("local.Attend(x)")), converters=[attend], tf32=False).desc()
    )


NOT_FINITE = [np.inf, -np.inf, np.nan]


@pytest.mark.parametrize("number", NOT_FINITE)
def test_roi_align_reads_only_its_region_and_takes_no_tf32(number):
    text = "g (float[2,8,20,24] x) => (y) { y = RoiAlign<output_height=3, output_width=2>(x, rois, images) }"
    rois = np.float32([[1.2, 2.1, 9.7, 11.3], [11.3, 3.2, 21.5, 17.6], [1.2, 2.1, 9.7, 11.3], [0.3, 13.1, 9.2, 19.4]])
    model, x = model_from(text, rois=rois, images=[0, 0, 1, 1]), normal(2, 8, 20, 24)
    x[1, 3, 6, 3] = number
    expected = run_oracle(model, {"x": x})[1]["y"]
    assert 0 < np.count_nonzero(~np.isfinite(expected)) == np.count_nonzero(~np.isfinite(expected[2, 3])) < 6
    np.testing.assert_allclose(run_with_tf32(model, {"x": x})["y"], expected, atol=1e-5)


@pytest.mark.parametrize("numbers", [*zip(NOT_FINITE, [1, 1, 1], strict=True), (np.inf, -np.inf)])
def test_adaptive_pooling_reads_only_its_cell_and_takes_no_tf32(numbers):
    text = 'g (float[2,3,8,12] x) => (y) { y = org.pytorch.aten.ATen<operator="adaptive_avg_pool2d">(x, size) }'
    x = normal(2, 3, 8, 12)
    x[1, 2, 5, 6], x[1, 2, 4, 7] = numbers
    with np.errstate(invalid="ignore"):
        expected = x.reshape(2, 3, 4, 2, 4, 3).mean((3, 5))
    np.testing.assert_allclose(run_with_tf32(model_from(text, size=[4, 4]), {"x": x})["y"], expected, atol=1e-6)


def test_a_linear_model_takes_no_tf32():
    text = "g (float[300,2] x) => (y) { y = ai.onnx.ml.LinearRegressor<coefficients=[1.0, -1.0]>(x) }"
    years = np.float32(RANDOM.integers(2049, 4096, (300, 2)))
    np.testing.assert_array_equal(run_with_tf32(model_from(text), {"x": years})["y"][:, 0], years[:, 0] - years[:, 1])


def test_verify_shows_what_tf32_spoils(monkeypatch):
    monkeypatch.delenv("NVIDIA_TF32_OVERRIDE")
    # Nothing in the graph shows that `x` selects, or what `w` holds.
    text = "g (float[1024,64] x, float[64,16] w) => (y, p) { p = MatMul(x, w)  y = Less(p, limit) }"
    table = ids(5000) + 0.5
    few_ties = verify(model_from(text, limit=table[0]), {"x": ONE_HOT, "w": table}, device="cpu")
    assert few_ties and "at ties, which rounding decides; TF32 is the cause" in few_ties.outputs[0].remark
    model = model_from(text, limit=np.float32(5001))
    feeds = {"x": ONE_HOT, "w": 5000 + table % 2}  # TF32 makes them all 5,000.
    result = verify(model, feeds, device="cpu", tolerance=1e-5)
    flags, numbers = result.outputs
    assert not result and "TF32 is the cause" in flags.problem and result.divergence.operator == "Less"
    assert numbers.error > 1e-5 and not numbers.problem
    assert verify(model, feeds, device="cpu", tf32=False)


def test_verify_does_not_blame_tf32_for_another_fault(monkeypatch):
    monkeypatch.delenv("NVIDIA_TF32_OVERRIDE")
    wrong = converter("Neg", register=False)(lambda ctx, x: x * -1.001)
    model = model_from("g (float[8,64] x) => (y) { p = MatMul(x, w)  y = Neg(p) }", w=normal(64, 64))
    result = verify(model, device="cpu", tolerance=1e-5, converters=[wrong])
    assert not result and "TF32" not in result.outputs[0].problem and result.divergence.operator == "Neg"


def test_a_mean_that_is_rounded_is_that_of_float32():
    x = np.float32(RANDOM.integers(0, 256, (1024, 41)))
    x[:, 0] -= x.sum(1) % 41
    model = model_from("g (float[1024,41] x) => (y) { m = ReduceMean<keepdims=0>(x, last)  y = Floor(m) }", last=[-1])
    np.testing.assert_array_equal(run_with_tf32(model, {"x": x})["y"], x.sum(1) // 41)


STEP = "p = MatMul({0}, w)  m = ReduceMean(d, last)  e = Mul(d, m)  q = Div(p, e)  {1} = Round(q)"


@pytest.mark.parametrize("tf32", [True, False])
@pytest.mark.parametrize(
    "body",
    [
        STEP.format("x", "y"),
        f"""y = If(c) <then_branch = t () => (a) {{ {STEP.format("x", "a")} }},
                       else_branch = f () => (b) {{ b = Neg(x) }}>""",
        f"""y = Loop(k, , x) <body = l (int64 i, bool go, float[n,m] s) => (bool on, float[n,m] r) {{
            on = Identity(go)  {STEP.format("s", "r")} }}>""",
    ],
    ids=["plain", "branch", "loop"],
)
def test_dynamic_shapes_and_control_flow(body, tf32):
    model = model_from(f"g (float[n,m] x, float[m,m] w, float[n,m] d, bool c, int64 k) => (y) {{ {body} }}", last=[-1])
    feeds = {"x": ids(5000)[:5, :6], "w": np.eye(6, dtype=np.float32)[::-1], "d": np.full((5, 6), 2, np.float32)}
    feeds |= {"c": np.array(True), "k": np.array(2)}
    network = imported(model, tf32=tf32)
    np.testing.assert_array_equal(simulated(network, feeds)["y"], run_oracle(model, feeds)[1]["y"])
    assert build_for(network, feeds)
