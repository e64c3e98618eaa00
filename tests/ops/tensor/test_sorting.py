import numpy as np
import pytest
from drawing import NUMBERS, draws
from helpers import model_from
from hypothesis import given

from onnx2trt_py.backend.quirks import Quirk
from onnx2trt_py.compiler.importing import import_model
from onnx2trt_py.testing import check, check_node, evaluate, verify
from onnx2trt_py.testing.models import node_model


@given(draws)
def test_top_k(draw):
    x = draw.tensor(draw.shape(1, 6), NUMBERS, -2, 2)
    axis = draw.axis(x.ndim)
    draw.check("TopK", x, [draw.integer(1, x.shape[axis])], axis=axis, largest=draw.integer(0, 1), outputs=2)


@pytest.mark.parametrize("k", [100, 4000])
@pytest.mark.parametrize(
    ("dtype", "base"), [("float32", 0), ("int32", 2**30), ("int64", 2**60), ("uint64", 2**63 - 20)]
)
def test_top_k_is_exact_and_keeps_ties_in_order(dtype, base, k):
    offsets = np.random.default_rng(0).integers(0, 40, (2, 4100))
    x, order = offsets.astype(dtype) + base, np.argsort(-offsets, kind="stable")[:, :k]
    check_node("TopK", x, [k], constants=[1], dynamic=False, expected=(np.take_along_axis(x, order, 1), order))


@given(draws)
def test_positions_of_extremes(draw):
    x = draw.tensor(draw.shape(), (*NUMBERS, "uint8"), -2, 2)
    attributes = {"axis": draw.axis(x.ndim), "keepdims": draw.integer(0, 1), "select_last_index": draw.integer(0, 1)}
    draw.check(draw.choice("ArgMax", "ArgMin"), x, **attributes)


@given(draws)
def test_hardmax(draw):
    x = draw.tensor(draw.shape(), ["float32"], -2, 2)
    draw.check("Hardmax", x, axis=draw.axis(x.ndim), opset=draw.choice(11, 13))


@given(draws)
def test_non_zero(draw):
    x = draw.tensor(draw.shape(empty=True), low=0, high=draw.integer(0, 2))
    draw.check("NonZero", x, expected=np.argwhere(x).T)


def test_non_zero_by_the_native_layer(trt):
    """Evaluated only: TensorRT-RTX cannot build it."""
    model, feeds = node_model("NonZero", [np.float32([[0, 1, 0], [2, 0, 3]])], {})
    with Quirk.NO_NON_ZERO_KERNEL.forced(on=False):
        network = import_model(model)
    assert trt.LayerType.NON_ZERO in [network.get_layer(index).type for index in range(network.num_layers)]
    assert evaluate(network, feeds)["y0"].tolist() == [[0, 1, 1], [1, 0, 2]]


@given(draws)
def test_compress(draw):
    x = draw.tensor(draw.shape())
    axis = draw.choice(None, draw.axis(x.ndim))
    condition = draw.tensor([draw.integer(1, x.size if axis is None else x.shape[axis])], ["bool"])
    draw.check("Compress", x, condition, axis=axis, free=(0, 1))


@given(draws)
def test_unique(draw):
    x = draw.tensor([dim + 1 for dim in draw.shape(1, 3)], ["float32", "int64"], -1, draw.choice(0, 9))
    draw.check("Unique", x, axis=draw.choice(None, draw.axis(x.ndim)), sorted=draw.integer(0, 1), outputs=4)


@pytest.mark.parametrize("constants", [[], [0]])
def test_unique_puts_all_nans_last_as_one(constants):
    x = np.float32([np.nan, np.inf, 0, np.nan, -0.0, -np.inf])
    expected = np.unique(x, return_index=True, return_inverse=True, return_counts=True)
    check_node("Unique", x, constants=constants, dynamic=False, expected=expected)


@pytest.mark.parametrize(
    "nodes",
    [
        "y = Unique (picked)",
        "size = Shape (picked)  k = Min (size, five)  values, y = TopK (picked, k)",
        'places = Mod (at, five)  y = ScatterElements <reduction = "add"> (x, places, picked)',
    ],
)
def test_a_data_dependent_size_is_used_further_on(nodes):
    model = f"""<ir_version: 10, opset_import: ["" : 18]>
    g (float[100] x) => (y) <int64[1] zero = {{0}}, int64[1] five = {{5}}>
    {{ found = NonZero (x)  at = Squeeze (found, zero)  picked = Gather (x, at)  {nodes} }}"""
    check(model, {"x": np.arange(100) % 3}, dynamic=False)


def test_layers_grow_with_the_logarithm_of_the_length():
    models = (node_model("Unique", [np.zeros(length, np.float32)], {}, outputs=4)[0] for length in (10**5, 10**7))
    short, long = (import_model(model).num_layers for model in models)
    assert long < 2 * short


def awkward_floats(*shape):
    """Of every magnitude, with ties, neighbours, both zeros, infinities and NaN."""
    random, info = np.random.default_rng(0), np.finfo(np.float32)
    pool = np.float32(random.uniform(1, 2, 500) * 2.0 ** random.integers(-125, 127, 500))
    powers = np.float32(2.0 ** np.arange(-125, 128))
    pool = [
        *pool,
        *powers,
        *np.nextafter(powers, 0),
        *info.tiny * np.float32([1, 1 + info.eps]),
        info.max,
        *[0, np.inf, np.nan] * 9,
    ]
    return random.choice(np.float32(pool), shape) * random.choice(np.float32([-1, 1]), shape)


SORT = "g ({type}[{rows}, n] x) => (y, at) {{ k = Shape <start = 1> (x)  y, at = TopK <largest = {largest}> (x, k) }}"


def sorted_like_numpy(x, largest):
    order = np.argsort(x[:, ::-1] if largest else x, kind="stable")
    order = x.shape[1] - 1 - order[:, ::-1] if largest else order
    return {"y": np.take_along_axis(x, order, 1), "at": order}


@pytest.mark.parametrize(
    ("shape", "largest", "dynamic"), [((1, 24_001), 1, False), ((3, 4000), 0, False), ((3, 7000), 1, True)]
)
def test_a_sort_is_stable_and_has_nan_as_the_largest(shape, largest, dynamic):
    x, text = awkward_floats(*shape), SORT.format(type="float", rows=shape[0], largest=largest)
    check(text, {"x": x}, sorted_like_numpy(x, largest), rtol=0, atol=0, static=not dynamic, dynamic=dynamic)


@pytest.mark.parametrize("largest", [0, 1])
def test_the_ends_of_the_range_keep_their_order_beside_padding(largest):
    x = np.random.default_rng(0).choice([-(2**63), 1 - 2**63, 0, 2**63 - 2, 2**63 - 1], (2, 7777))
    check(SORT.format(type="int64", rows=2, largest=largest), {"x": x}, sorted_like_numpy(x, largest), dynamic=False)


@pytest.mark.parametrize("length", [300, 2500])
def test_a_sort_under_a_profile(length):
    """`verify` imports for twice the length, which is within the limit of TensorRT's layer or beyond it."""
    x = awkward_floats(2, length)
    expected = {"at": sorted_like_numpy(x, 1)["at"]}
    assert verify(SORT.format(type="float", rows=2, largest=1), {"x": x}, expected=expected)


def test_a_profile_that_bounds_k_keeps_nan_the_largest():
    x = awkward_floats(2, 5000)
    expected = {"at": sorted_like_numpy(x, 1)["at"][:, :400]}
    text = "g (float[2, 5000] x, float[k] like) => (y, at) { k = Shape (like)  y, at = TopK (x, k) }"
    assert verify(text, {"x": x, "like": np.zeros(400, np.float32)}, expected=expected)


def test_a_sort_beside_a_data_dependent_size_builds():
    text = "g (float[m, n] x) => (y, at, found) { k = Shape <start = 1> (x)  y, at = TopK (x, k)  found = NonZero (x) }"
    check(text, {"x": np.arange(12).reshape(3, 4) % 5}, static=False)


@pytest.mark.parametrize("length", [8193, 10_240])
def test_non_zero_over_several_blocks(length):
    x = np.random.default_rng(0).random(length) < 0.4
    check_node("NonZero", x, expected=np.argwhere(x).T)


@pytest.mark.parametrize("choice", ["best, y = TopK(rows, k)", "y = ArgMax<axis = 1>(rows)"])
def test_tokens_keep_their_order_after_attention(choice):
    random = np.random.default_rng(0)
    shapes = {"p": (3, 2, 5, 12), "v": (3, 2, 12, 16), "w": (32, 32)}
    feeds = {name: random.integers(-3, 4, shape).astype(np.float32) for name, shape in shapes.items()}
    text = f"""g (float[N,2,S,L] p, float[N,2,L,16] v) => (y) <int64[3] tokens = {{0, 0, 32}}, int64[1] k = {{1}}> {{
        heads = MatMul(p, v)  t = Transpose<perm = [0, 2, 1, 3]>(heads)  joined = Reshape(t, tokens)
        scores = MatMul(joined, w)  rows = Flatten<axis = 2>(scores)  {choice} }}"""
    check(model_from(text, w=feeds.pop("w") + random.random((32, 32), np.float32)), feeds)
