"""Equalities and orderings after a product, and roundings after a pooling, are exact with TF32 on."""

import numpy as np
import pytest
from helpers import imported, layers_of, model_from
from tf32 import run_with_tf32, simulated

from onnx2trt_py import converter
from onnx2trt_py.testing.execution import build_for

RANDOM = np.random.default_rng(0)
CHOICES = RANDOM.integers(0, 64, 1024)
ONE_HOT = np.eye(64, dtype=np.float32)[CHOICES]
IDS = np.float32(RANDOM.permuted(np.tile(np.arange(16), (64, 1)), axis=1) + 4994)  # TF32 holds every fourth.
ID = np.float32(5001)
ENDINGS = {
    "y = Equal(p, id)": lambda p: p == ID,
    "d = Sub(p, id)  y = Cast<to=9>(d)": lambda p: p != ID,
    "y = Less(p, id)": lambda p: p < ID,
    "y = GreaterOrEqual(p, id)": lambda p: p >= ID,
    "d = Sub(p, id)  y = Sign(d)": lambda p: np.sign(p - ID),
    "y = ArgMax<axis=1, keepdims=0>(p)": lambda p: p.argmax(1),
    "y = ArgMin<axis=1, keepdims=0, select_last_index=1>(p)": lambda p: p.argmin(1),
    "v, y = TopK(p, three)": lambda p: np.argsort(-p, 1)[:, :3],
}


@pytest.mark.parametrize("precision", [None, "fp16"])
@pytest.mark.parametrize("ending", ENDINGS)
def test_a_test_of_selected_ids_is_exact(ending, precision):
    text = f"g (float[1024,64] x) => (y) {{ p = MatMul(x, w)  {ending} }}"
    model = model_from(text, w=IDS, id=ID, three=[3])
    actual = run_with_tf32(model, {"x": ONE_HOT}, precision=precision)["y"]
    np.testing.assert_array_equal(actual, ENDINGS[ending](IDS[CHOICES]))


@pytest.mark.parametrize("test", ["y = Equal(p, id)", "d = Sub(p, id)  y = Equal(d, zero)"])
def test_an_equality_of_selected_fractions_is_exact(test):
    text = f"g (float[1024,64] x) => (y) {{ p = MatMul(x, w)  {test} }}"
    model = model_from(text, w=IDS + 0.5, id=np.float32(5001.5), zero=np.float32(0))
    np.testing.assert_array_equal(run_with_tf32(model, {"x": ONE_HOT})["y"], IDS[CHOICES] == ID)


@pytest.mark.parametrize(
    "product",
    [
        "h = OneHot(i, depth, values)  p = MatMul(h, w)",
        "c = Unsqueeze(i, one)  e = Equal(c, all)  h = Cast<to=1>(e)  p = MatMul(h, w)",
        """h = OneHot(i, depth, values)  u = Unsqueeze(h, two)  t = Transpose(w)  k = Unsqueeze(t, two)
           c = Conv(u, k)  p = Flatten(c)""",
    ],
    ids=["OneHot", "mask", "Conv"],
)
def test_an_ordering_of_selected_fractions_is_exact(product):
    text = f"g (int64[1024] i) => (y) {{ {product}  y = ArgMax<axis=1, keepdims=0>(p) }}"
    model = model_from(text, w=IDS / 7, depth=64, values=np.float32([0, 1]), one=[1], two=[2], all=np.arange(64))
    np.testing.assert_array_equal(run_with_tf32(model, {"i": CHOICES})["y"], IDS[CHOICES].argmax(1))
    assert build_for(imported(model), {"i": CHOICES})


PRICES = IDS / 7
PLAIN = RANDOM.standard_normal((64, 16), np.float32)
TABLES = {
    "fractions": PRICES,
    "negative": -PRICES,
    "masked": np.where(PLAIN > 0, PRICES, np.float32(-1e9)),
    "sparse": PRICES * (PLAIN > 0.5),
    "one row": np.where(np.arange(64)[:, None] == 9, PRICES, np.sign(PLAIN) / 3),
    "pairs": PLAIN[:, :1] * np.float32([1, 1.0001]),
}


@pytest.mark.parametrize("precision", [None, "fp16", "bf16"])
@pytest.mark.parametrize("table", TABLES)
def test_an_input_that_selects_from_close_fractions_is_ordered_exactly(table, precision):
    text = "g (float[1024,64] x) => (y) { p = MatMul(x, w)  y = ArgMax<axis=1, keepdims=0>(p) }"
    actual = run_with_tf32(model_from(text, w=TABLES[table]), {"x": ONE_HOT}, precision=precision)["y"]
    np.testing.assert_array_equal(actual, TABLES[table][CHOICES].argmax(1))


@pytest.mark.parametrize(
    ("product", "table"),
    [
        ("p = MatMul(x, w)", PRICES[:, :1]),
        ("p = Gemm<transB=1>(x, w)", PRICES.T),
        ('p = Einsum<equation="ik,jk->ij">(x, w)', PRICES.T),
        ("u = Unsqueeze(x, two)  c = Conv(u, w)  p = Flatten(c)", PRICES.T[..., None]),
    ],
    ids=["one column", "Gemm", "Einsum", "Conv"],
)
def test_close_fractions_meet_a_threshold_exactly(product, table):
    text = f"g (float[1024,64] x) => (y) {{ {product}  y = Less(p, limit) }}"
    actual = run_with_tf32(model_from(text, w=table, two=[2], limit=ID / 7), {"x": ONE_HOT})["y"]
    np.testing.assert_array_equal(actual, IDS[CHOICES, : actual.shape[1]] < ID)


@pytest.mark.parametrize("shape", [(768, 2), (768, 8), (5, 768), (512, 4000)], ids=str)
@pytest.mark.parametrize("draw", ["normal", "uniform"])
def test_a_linear_classifier_has_near_ties_and_keeps_its_speed(shape, draw):
    weights = np.float32(getattr(np.random.default_rng(0), draw)(size=shape))
    text = f"g (float[8,{shape[0]}] x) => (y) {{ p = MatMul(x, w)  y = ArgMax<axis=1>(p) }}"
    (product,) = layers_of(imported(model_from(text, w=weights)), "MATRIX_MULTIPLY")
    assert product.get_input(0).shape[-1] == shape[0]


def test_an_ordering_of_products_of_integers_is_exact():
    text = """g (int32[1024,64] i, int32[64,16] j) => (y) {
        a = Cast<to=1>(i)  b = Cast<to=1>(j)  p = MatMul(a, b)  y = ArgMax<axis=1, keepdims=0>(p)
    }"""
    feeds = {"i": np.int32(3 * ONE_HOT), "j": np.int32(IDS)}
    np.testing.assert_array_equal(run_with_tf32(model_from(text), feeds)["y"], IDS[CHOICES].argmax(1))


LAYERS = "a = MatMul(f, w)  b = Relu(a)  c = MatMul(b, w)"


@pytest.mark.parametrize("precision", [None, "fp16"])
@pytest.mark.parametrize(
    "body",
    [
        "p = MatMul(f, w)  y = ArgMax<axis=1>(p)",
        "p = MatMul(f, w)  y = GreaterOrEqual(p, id)",
        "p = MatMul(f, w)  y = Equal(p, p)",
        "p = MatMul(f, w)  y = Equal(p, infinity)",
        "p = MatMul(f, w)  y = LpNormalization(p)",
        f"{LAYERS}  p = Add(a, c)  v, y = TopK(p, three)",
        "p = MatMul(f, w)  m = ReduceMax(p, one)  y = Equal(p, m)",
        f"{LAYERS}  y = Equal(c, id)",
    ],
    ids=["linear classifier", "threshold", "NaN", "infinity", "norm", "residual", "peaks", "network"],
)
def test_scores_from_trained_weights_keep_their_speed(body, precision):
    weights = RANDOM.standard_normal((64, 64), np.float32) / 64
    text = f"g (uint8[8,64] x) => (y) {{ f = Cast<to=1>(x)  {body} }}"
    model = model_from(text, w=weights, id=ID, three=[3], one=[1], infinity=np.float32(np.inf))
    network = imported(model, precision=precision)
    factors = [layer.get_input(0) for layer in layers_of(network, "MATRIX_MULTIPLY")]
    assert {(x.shape[-1], x.dtype.name) for x in factors} == {(64, "HALF" if precision else "FLOAT")}


LEVELS = np.float32(np.arange(1, 257)).reshape(2, 128, 1, 1)  # The mean of any window in a plane.
PLANES = np.ascontiguousarray(np.broadcast_to(LEVELS, (2, 128, 41, 15)))
POOLS = [
    "AveragePool<kernel_shape=[41,1]>(x)",
    "AveragePool<kernel_shape=[7,7], strides=[3,2], pads=[3,2,1,0]>(x)",
    "AveragePool<kernel_shape=[7,3], strides=[4,2], ceil_mode=1>(x)",
    "AveragePool<kernel_shape=[7,3], strides=[4,2], ceil_mode=1, count_include_pad=1>(x)",
    'AveragePool<kernel_shape=[6,7], strides=[3,2], auto_pad="SAME_LOWER">(x)',
    "AveragePool<kernel_shape=[7,3], dilations=[2,2], pads=[2,2,2,2]>(x)",
    "GlobalAveragePool(x)",
    'org.pytorch.aten.ATen<operator="adaptive_avg_pool2d">(x, size)',
]


@pytest.mark.parametrize("pool", POOLS)
def test_an_average_that_is_rounded_is_that_of_float32(pool):
    text = "g (float[{}] x) => (down, up) {{ m = {}  down = Floor(m)  up = Ceil(m) }}"
    static, dynamic = (model_from(text.format(shape, pool), size=[6, 2]) for shape in ("2,128,41,15", "n,128,h,w"))
    network = imported(dynamic)
    for y in (*run_with_tf32(static, {"x": PLANES}).values(), *simulated(network, {"x": PLANES}).values()):
        np.testing.assert_array_equal(y, np.broadcast_to(LEVELS, y.shape))
    if "ceil_mode=1>" in pool:  # One build stands for the others, which take a second each.
        assert build_for(network, {"x": PLANES})


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("m = AveragePool<kernel_shape=[14], strides=[14]>(x)  y = Round(m)", lambda s: np.round(s / 14)),
        ("m = AveragePool<kernel_shape=[14], strides=[14]>(x)  y = Cast<to=7>(m)", lambda s: s // 14),
        ("m = AveragePool<kernel_shape=[14], strides=[14]>(x)  y = Equal(m, seven)", lambda s: s == 98),
        ("m = LpPool<kernel_shape=[14], strides=[14], p=1>(x)  y = Floor(m)", lambda s: s),
    ],
    ids=["Round", "Cast", "Equal", "LpPool"],
)
def test_the_ties_of_an_average_stay(body, expected):
    x = np.float32(RANDOM.integers(0, 16, (2, 32, 64 * 14)))
    model = model_from(f"g (float[2,32,896] x) => (y) {{ {body} }}", seven=np.float32(7))
    sums = x.reshape(2, 32, 64, 14).sum(-1, np.float64)
    np.testing.assert_array_equal(run_with_tf32(model, {"x": x})["y"], expected(sums))


@pytest.mark.parametrize("excludes_padding", [True, False])
@pytest.mark.parametrize("mode", ["EXPLICIT_ROUND_DOWN", "EXPLICIT_ROUND_UP", "SAME_UPPER"])
def test_a_users_own_pooling_layer_keeps_its_meaning(mode, excludes_padding):
    @converter("Pool", domain="local", register=False)
    def pool(ctx, x):
        layer = ctx.network.add_pooling_nd(x, ctx.trt.PoolingType.AVERAGE, (3, 5))
        layer.stride_nd, layer.padding_nd, layer.padding_mode = (2, 3), (1, 1), getattr(ctx.trt.PaddingMode, mode)
        layer.average_count_excludes_padding = excludes_padding
        return layer

    feeds = {"x": RANDOM.standard_normal((2, 3, 8, 10), np.float32)}
    plain, corrected = (
        imported(f"g (float[2,3,8,10] x) => (m, y) {{ m = local.Pool(x)  y = {last}(m) }}", converters=[pool])
        for last in ("Neg", "Round")
    )
    assert layers_of(corrected, "SLICE") and not layers_of(plain, "SLICE")
    np.testing.assert_allclose(simulated(corrected, feeds)["m"], simulated(plain, feeds)["m"], atol=1e-6)
    assert build_for(corrected, feeds)
