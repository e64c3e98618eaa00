"""Lengths that depend on data, outside loops: through `OnnxParser` and a plain builder, against onnxruntime."""

import numpy as np
import pytest
from helpers import counts_read, imported, layers_of, model_from, plain_engine
from ragged_nodes import CONSTANTS, OPERATORS

from onnx2trt_py import Onnx2TrtError, build
from onnx2trt_py.backend.quirks import Quirk
from onnx2trt_py.testing.compare import first_mismatch
from onnx2trt_py.testing.oracle import run_oracle

MORE_OPERATORS = {
    "unique": "s = Round(piece)  u, first, inverse, n = Unique(s)  a = Add(first, n)  r = Concat<axis = 0>(a, inverse)",
    "unique rows": "s = Sign(piece)  r = Unique<axis = 0, sorted = 0>(s)",
    "one hot": "at = ArgMax<axis = 1, keepdims = 0>(piece)  on = Slice(gain, v0, v2)  r = OneHot<axis = 0>(at, i5, on)",
    "rows that move as one": """at = ArgMax<axis = 1>(piece)  first = Slice(at, v0, v1)  wide = Tile(piece, many)
        row = Slice(wide, v0, v1)  size = Shape(row)  all = Expand(first, size)  table2 = Tile(x, many)
        r = ScatterElements(table2, all, row)""",
    "a slice from a late start": "r = Slice(x, length, far)",
    "three lengths": "a = Slice(piece, v1, v4)  b = Slice(piece, tail, far)  r = Concat<axis = 0>(a, piece, b)",
    "reductions": """s = ReduceSum(piece, v0)  m = ReduceMax(piece)  l = ReduceL2(piece, v1)  a = ReduceMean(piece, v0)
        r = Sum(s, m, l, a)""",
}
ALL_OPERATORS = {name: nodes for name, nodes in OPERATORS.items() if name != "range of trips"} | MORE_OPERATORS


def with_piece(nodes, rows="N"):
    constants = CONSTANTS.replace("<", "<int64[2] many = {1, 16}, ", 1)
    return f"""g (float[{rows},4] x, bool[{rows}] keep) => (r) {constants} {{
        piece = Compress<axis = 0>(x, keep)  length = Shape<end = 1>(piece)  hi = Identity(length)  {nodes} }}"""


def rows_kept(rows, share):
    random = np.random.default_rng(rows)
    return {"x": random.standard_normal((rows, 4), np.float32), "keep": random.random(rows) < share}


def assert_right(model, feeds, profile=None, tolerance=1e-4, **options):
    """Gives the network."""
    model = model_from(model) if isinstance(model, str) else model
    network, results = plain_engine(model, feeds, profile, **options)
    for feed, found in zip(feeds, results, strict=True):
        assert not first_mismatch(found, run_oracle(model, feed)[1], rtol=tolerance, atol=tolerance)
    return network


@pytest.mark.parametrize("name", ALL_OPERATORS)
def test_operators_keep_the_length_on_the_gpu(name):
    network = assert_right(with_piece(ALL_OPERATORS[name], 300), [rows_kept(300, share) for share in (0.02, 0.5, 1)])
    assert counts_read(network) <= sum(size < 0 for size in network.get_output(0).shape), name


@pytest.mark.parametrize("name", ALL_OPERATORS)
def test_operators_on_a_dynamic_number_of_rows(name):
    assert_right(with_piece(ALL_OPERATORS[name]), [rows_kept(300, 0.9), rows_kept(20, 0.3)])


@pytest.mark.parametrize("name", ["elementwise", "concat", "non-zero", "unique", "scatter", "top k", "gemm", "softmax"])
def test_nothing_is_kept(name):
    assert_right(with_piece(ALL_OPERATORS[name]), [rows_kept(300, 0), rows_kept(1, 0), rows_kept(0, 0)])


def test_classic_tensorrt_keeps_its_own_layer():
    with Quirk.NO_NON_ZERO_KERNEL.forced(on=False):
        network = imported(with_piece(ALL_OPERATORS["elementwise"]))
    assert len(layers_of(network, "NON_ZERO")) == 1
    assert not layers_of(network, "SCATTER")


@pytest.mark.parametrize(("low", "high"), [(352, 384), (20, 40)])
def test_a_profile_that_makes_a_pooled_size_constant(low, high):
    text = """g (float[1,2,N] x) => (y) {
        a = MaxPool<kernel_shape = [1], strides = [64]>(x)  b = Concat<axis = 2>(a, x)  y = NonZero(b) }"""
    assert_right(text, [{"x": np.float32(np.arange(2 * n).reshape(1, 2, n) % 3)} for n in (low, high)])


def test_a_convolution_on_a_few_of_many_rows_waits_for_their_number():
    text = """g (float[400,16,16,16] x, bool[400] keep) => (y, found) {
        some = Compress<axis = 0>(x, keep)  c = Conv(some, kernel)  r = Relu(c)  y = GlobalMaxPool(r)
        found = NonZero(keep) }"""
    random = np.random.default_rng(0)
    x, kernel = (random.integers(-2, 3, shape).astype(np.float32) for shape in ((400, 16, 16, 16), (16, 16, 3, 3)))
    network = assert_right(model_from(text, kernel=kernel), [{"x": x, "keep": np.arange(400) < n} for n in (3, 0)])
    assert [layer.get_input(0).shape[0] for layer in layers_of(network, "CONVOLUTION")] == [-1]
    assert counts_read(network) == 1


def test_all_pairs_of_a_few_of_many_rows_are_not_padded():
    network = assert_right(
        with_piece("a = Unsqueeze(piece, v1)  d = Sub(a, piece)  r = ReduceMax<keepdims = 0>(d, v2)", 20_000),
        [rows_kept(20_000, 0.002)],
    )
    assert max(np.prod(tuple(layer.get_output(0).shape)) for layer in layers_of(network)) <= 4 * 20_000


@pytest.mark.parametrize("largest", [0, 1])
def test_the_best_of_several_tiles(largest):
    nodes = f"""column = Gather<axis = 1>(piece, i0)  ties = Round(column)  k = Min(length, v4)
        best, r = TopK<largest = {largest}>(ties, k)"""
    feeds = [rows_kept(100_000, share) for share in (0.9, 0.1, 2e-5)]
    feeds[0]["x"][[50_000, 90_000, 90_001], 0], feeds[0]["keep"][[50_000, 90_000, 90_001]] = 9 * (2 * largest - 1), True
    assert counts_read(assert_right(with_piece(nodes), feeds)) == 1


def test_a_suppression_among_very_many_boxes():
    text = """g (float[N,4] x, bool[N] keep) => (r) <int64[1] v0 = {0}, int64[2] two = {0, 1}, int64 i0 = {0},
        int64 most = {40}, float half = {0.5}, int64[1] cap = {9000}> {
        some = Compress<axis = 0>(x, keep)  first = Slice(some, v0, cap)  boxes = Unsqueeze(first, v0)
        column = Gather<axis = 1>(first, i0)  ties = Round(column)  scores = Unsqueeze(ties, two)
        r = NonMaxSuppression(boxes, scores, most, half) }"""
    assert_right(text, [rows_kept(12_000, 0.9), rows_kept(50, 0.5)])


def retinanet_like():
    """Each level keeps its best scores above a threshold, and one suppression runs on them all."""
    level = """s{0} = Conv(f{0}, scoring)  t{0} = Transpose<perm = [0, 2, 3, 1]>(s{0})  p{0} = Reshape(t{0}, all)
        d{0} = Conv(f{0}, regression)  e{0} = Transpose<perm = [0, 2, 3, 1]>(d{0})  b{0} = Reshape(e{0}, fours)
        m{0} = Greater(p{0}, least)  n{0} = NonZero(m{0})  at{0} = Squeeze(n{0}, zero)  q{0} = Gather(p{0}, at{0})
        c{0} = Shape(at{0})  k{0} = Min(c{0}, thirty)  scores{0}, o{0} = TopK(q{0}, k{0})  i{0} = Gather(at{0}, o{0})
        a{0} = Div(i{0}, two)  labels{0} = Mod(i{0}, two)  boxes{0} = Gather(b{0}, a{0})"""
    random = np.random.default_rng(1)
    weights = {
        name: random.standard_normal((n, 3, 1, 1), np.float32) for name, n in (("scoring", 2), ("regression", 4))
    }
    text = f"""g (float[1,3,H,16] image) => (boxes, scores, labels)
        <int64[1] all = {{-1}}, int64[2] fours = {{-1, 4}},
        int64[1] zero = {{0}}, int64[1] thirty = {{30}}, int64[1] five = {{5}},
        int64 two = {{2}}, float least = {{0.5}}, int64[2] first_two = {{0, 1}}> {{
        f0 = MaxPool<kernel_shape = [1, 1], strides = [4, 4]>(image)
        f1 = MaxPool<kernel_shape = [1, 1], strides = [16, 4]>(f0)  {level.format(0)}  {level.format(1)}
        b = Concat<axis = 0>(boxes0, boxes1)  s = Concat<axis = 0>(scores0, scores1)
        l = Concat<axis = 0>(labels0, labels1)  count = Size(s)  none = Equal(count, nothing)
        kept = If(none) <then_branch = t () => (empty) <int64[0] no = {{}}> {{ empty = Identity(no) }},
            else_branch = e () => (chosen) {{
                batch = Unsqueeze(b, zero)  ratings = Unsqueeze(s, first_two)
                rows = NonMaxSuppression(batch, ratings, thirty, least)  chosen = Gather<axis = 1>(rows, two) }}>
        best = Slice(kept, zero, five)
        boxes = Gather(b, best)  scores = Gather(s, best)  labels = Gather(l, best) }}"""
    return model_from(text, nothing=np.int64(0), **weights)


@pytest.mark.parametrize("heights", [(166, 174), (16, 400)], ids=["narrow", "wide"])
def test_a_detector_reads_one_count(heights):
    images = [np.random.default_rng(height).standard_normal((1, 3, height, 16), np.float32) for height in heights]
    assert counts_read(assert_right(retinanet_like(), [{"image": x} for x in (*images, 0 * images[0])])) == 1


def test_a_padded_product_takes_16_bits():
    text = with_piece("wide = Tile(piece, many)  h = MatMul(wide, w)  a = Relu(h)  r = MatMul(a, w)")
    model = model_from(text, w=np.random.default_rng(0).standard_normal((64, 64), np.float32) / 8)
    network = assert_right(model, [rows_kept(300, 0.5), rows_kept(9, 1)], None, 1e-2, precision="fp16")
    assert counts_read(network) == 1
    assert [layer.get_output(0).dtype.name for layer in layers_of(network, "MATRIX_MULTIPLY")] == ["HALF"] * 2


def test_checks_name_the_node_and_ignore_the_padding():
    engine = build(model_from(with_piece("root = Sqrt(piece)  r = Neg(root)", 300)), runtime_checks=True, device="cpu")
    x = np.repeat(np.float32(np.arange(300) - 100)[:, None], 4, 1)
    np.testing.assert_allclose(engine(x=x, keep=x[:, 0] > 0)["r"], -np.sqrt(x[101:]))
    with pytest.raises(Onnx2TrtError, match=r"node_of_root.*NaN"):
        engine(x=x, keep=x[:, 0] > -2)


@pytest.mark.parametrize("dtype", ["float", "int64"])
def test_pieces_with_no_bound_get_their_total_from_a_sum(dtype):
    """`repeat_interleave`, as torch exports it."""
    text = f"""g ({dtype}[N,4] x, int64[N] repeats) => (y) <int64[1] one = {{1}}, int64[1] four = {{4}}> {{
        n = Shape(repeats)  ones = ConstantOfShape<value = int64[1] {{1}}>(n)
        counts = SplitToSequence(repeats, ones)  rows = SplitToSequence(x, ones)  none = SequenceEmpty()
        pieces = Loop(n, , none) <body = b (int64 i, bool go, before) => (go, after) {{
            count = SequenceAt(counts, i)  row = SequenceAt(rows, i)  size = Concat<axis = 0>(count, four)
            piece = Expand(row, size)  after = SequenceInsert(before, piece) }}>
        y = ConcatFromSequence<axis = 0>(pieces) }}"""
    kind = np.float32 if dtype == "float" else np.int64
    counts = [np.arange(300) % 5, np.int64([0, 700, 1]), np.int64([0, 0])]
    feeds = [{"x": np.arange(4 * len(one), dtype=kind).reshape(-1, 4), "repeats": one} for one in counts]
    for feed, found in zip(feeds, plain_engine(text, feeds)[1], strict=True):
        np.testing.assert_array_equal(found["y"], np.repeat(feed["x"], feed["repeats"], 0))
