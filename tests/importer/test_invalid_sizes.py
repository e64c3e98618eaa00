"""What sizes decide is asserted."""

import numpy as np
import pytest
from helpers import imported, layers_of
from importer.invalid_input import agree_on_valid, as_model, assert_run_fails, floats, onnxruntime_gives, runners

import onnx2trt_py
from onnx2trt_py.errors import Onnx2TrtError

SPLIT = "g (float[N,3] x) => (a, b) <int64[2] parts = {1, 1}> { [it] a, b = Split(x, parts) }"
EXPAND = "g (float[N,3] x) => (y) <int64[2] to = {2, 3}> { [it] y = Expand(x, to) }"
SCAN = """g (float[N,3] x, float[2,3] w) => (y) {
    [it] y = Scan<num_scan_inputs=2, body=b (float[3] a, float[3] b) => (float[3] c) { c = Add(a, b) }>(x, w) }"""
POSITIONS = """g (float[N,3] x) => (y) <int64 zero = {0}, int64 one = {1}, float[3] table = {5, 6, 7}> {
    s = Shape(x)  n = Gather(s, zero)  r = Range(zero, n, one)  [it] y = Gather(table, r) }"""
PARTS = "<int64[2] parts = {1, 1}, int64 one = {1}>"
MISFITS = {
    "Split": (SPLIT, "do not add up"),
    "Expand": (EXPAND, "do not broadcast"),
    "Scan": (SCAN, "different lengths"),
    "positions": (POSITIONS, "out of range"),
    "Squeeze": (  # With a second dynamic size, a reshape would merge the two.
        "g (float[N,M] x) => (y) <int64[1] a = {0}, int64[1] b = {1}, int64[1] c = {9}> "
        "{ r = Slice(x, b, c, a) [it] y = Squeeze(r, a) }",
        "not of length 1",
    ),
    "SplitToSequence": (
        f"g (float[N,3] x) => (y) {PARTS} {{ [it] s = SplitToSequence(x, parts) y = SequenceAt(s, one) }}",
        "do not add up",
    ),
    "SequenceMap": (
        """g (float[N,3] x, float[2,3] w) => (y) { a = SplitToSequence(w)  b = SplitToSequence(x)
        [it] s = SequenceMap<body=b (float[1,3] p, float[1,3] q) => (float[1,3] r) { r = Add(p, q) }>(a, b)
        y = ConcatFromSequence<axis=0>(s) }""",
        "different lengths",
    ),
}


def feeds_for(text, rows):
    return {"x": floats(rows, 3)} | ({"w": floats(2, 3)} if " w)" in text else {})


@pytest.mark.parametrize("name", MISFITS)
def test_rows_that_do_not_fit_fail_the_run(name):
    text, problem = MISFITS[name]
    # Beyond the only size that fits, an engine's profile refuses the run first.
    assert_run_fails(text, feeds_for(text, 2), feeds_for(text, 4), f"node 'it': .*{problem}|profile 0 takes")
    if name != "SequenceMap":
        with pytest.raises(Exception, match="ONNXRuntimeError"):
            onnxruntime_gives(text, feeds_for(text, 4))


@pytest.mark.parametrize("name", ["Split", "Expand", "Scan", "positions", "Squeeze"])
def test_a_profile_that_can_never_fit_fails_the_build(name):
    text, problem = MISFITS[name]
    with pytest.raises(Onnx2TrtError, match=f"node 'it': .*{problem}"):
        onnx2trt_py.build(as_model(text), min_shapes={"x": (4, 3)}, max_shapes={"x": (6, 3 + (name == "Squeeze"))})


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["Split", "Expand", "Scan", "positions"])
def test_an_engine_refuses_rows_that_its_profile_allows(name):
    text, problem = MISFITS[name]
    engine = onnx2trt_py.build(as_model(text), min_shapes={"N": 2}, opt_shapes={"N": 2}, max_shapes={"N": 6})
    np.testing.assert_array_equal([*engine(feeds_for(text, 2)).values()], onnxruntime_gives(text, feeds_for(text, 2)))
    with pytest.raises(Onnx2TrtError, match=f"node 'it': .*{problem}"):
        engine(feeds_for(text, 6))


@pytest.mark.parametrize(
    ("inputs", "node"),
    [
        ("", "y, b, c = Split<num_outputs=3>(r)"),
        ("", 'y = Einsum<equation="ij,ik->jk">(x, r)'),
        (", int64[4,1] i", 'y = ScatterND<reduction="add">(x, i, r)'),
        (", int64[4,3] i", 'y = ScatterElements<reduction="add">(x, i, r)'),
    ],
)
def test_lengths_that_a_lowering_would_hide_fail_the_run(inputs, node):
    text = f"g (float[4,3] x, float[N,3] r{inputs}) => (y) {{ [it] {node} }}"
    valid = {"x": floats(4, 3), "r": floats(4 + ("Split" in node), 3)}
    valid |= {"i": np.zeros((4, int(inputs[-4])), np.int64)} if inputs else {}
    invalid = {"r": floats(1 if "Split" in node else 3, 3)}
    assert_run_fails(text, valid, invalid, "node 'it': the (parts|lengths) do not|profile 0 takes")


@pytest.mark.parametrize("rows", [1, 3])
def test_updates_whose_number_follows_from_data_must_fit_their_indices(rows):
    text = """g (float[4,3] x, bool[4] places, bool[4] kept) => (y) {
        n = NonZero(places)  i = Transpose(n)  m = Neg(x)  u = Compress<axis=0>(m, kept)
        [it] y = ScatterND(x, i, u) }"""
    valid = {"x": floats(4, 3), "places": np.arange(4) >= 2, "kept": np.arange(4) < 2}
    for run in agree_on_valid(text, valid):
        assert np.isnan(run(valid | {"kept": np.arange(4) < rows})[0]).all()


def test_positions_cost_no_work_on_the_gpu():
    assert not layers_of(imported(as_model(POSITIONS)), "SELECT")


@pytest.mark.parametrize(
    ("node", "valid", "invalid"),
    [
        ("ReduceSum(x, a)", [1], [2]),
        ("ReduceMax<keepdims=0>(x, a)", [-2], [-3]),
        ("ReduceSum(x, a)", [1, 0], [1, -1]),
        ("CumSum(x, a)", 1, 3),
        ("CumSum(row, a)", -1, 1),
        ("Unsqueeze(x, a)", [2], [3]),
        ("Slice(x, one, two, a)", [1], [2]),
        ("Pad(x, pads, , a)", [0], [-4]),
    ],
)
def test_an_axis_does_not_wrap_around(node, valid, invalid):
    text = f"""g (float[2,3] x, int64{[*np.shape(valid)] or ""} a) => (y)
        <int64[1] one = {{1}}, int64[1] two = {{2}}, int64[2] pads = {{1, 1}}, int64 first = {{0}}>
        {{ row = Gather(x, first)  [it] y = {node} }}"""
    feeds = {"x": floats(2, 3), "a": np.array(valid)}
    for run in agree_on_valid(text, feeds):
        try:
            assert np.isnan(run(feeds | {"a": np.array(invalid)})[0]).all()  # An axis that decides no shape is data.
        except Onnx2TrtError as error:
            assert "within rank" in str(error) or "profile 0 takes" in str(error)


def test_a_branch_that_is_not_taken_may_have_sizes_that_do_not_fit():
    text = """g (float[N,3] x, bool c) => (y) <int64[2] parts = {1, 1}> {
        y = If(c) <then_branch = t () => (a) { a, b = Split(x, parts) },
                   else_branch = e () => (m) { m = ReduceMax(x, first) }> }""".replace(
        "1}>", "1}, int64[1] first = {0}>"
    )
    feeds = {"x": floats(4, 3), "c": np.array(False)}
    for run in agree_on_valid(text, feeds):
        assert np.isnan(run(feeds | {"c": np.array(True)})[0]).all()


def test_a_branch_that_is_not_taken_reads_nothing_beyond_its_table():
    text = """g (float[N] x) => (y) <int64 zero = {0}, int64 one = {1}, int64 four = {4}, float[3] table = {5, 6, 7}> {
        n = Size(x)  fits = Less(n, four)
        y = If(fits) <then_branch = t () => (a) { r = Range(zero, n, one)  a = Gather(table, r) },
                      else_branch = e () => (b) { b = Neg(x) }> }"""
    for length in (3, 9):
        agree_on_valid(text, {"x": floats(length)})


def test_a_slice_that_moves_beyond_its_tensor_fails_the_run():
    text = """g (float[N] x) => (y) <int64 trips = {40}, bool go = {1}, int64[1] two = {2}, int64[1] first = {0}> {
        y = Loop(trips, go) <body = b (int64 i, bool c) => (bool d, float s) {
            d = Identity(c)  a = Unsqueeze(i, first)  e = Add(a, two)  [it] p = Slice(x, a, e)
            s = ReduceSum<keepdims=0>(p) }> }"""
    assert_run_fails(text, {"x": floats(41)}, {"x": floats(40)}, "must stay within|profile 0 takes")


@pytest.mark.parametrize(
    "body",
    [
        "r = Add(a, b)",
        "u = Unsqueeze(a, first)  v = Unsqueeze(b, first)  r = Concat<axis=0>(u, v)",
        "r = MatMul(a, b)",
        "z = Shape(b)  r = Expand(a, z)",
        "z = Shape(b)  r = Reshape(a, z)",
        "k = Concat<axis=0>(m, first)  r, rest = Split(a, k)",
        "r, places = TopK(a, m)",
        "z = Squeeze(m)  p = Range(zero, z, one)  r = Gather(a, p)",
        "z = Squeeze(m)  p = Range(zero, z, one)  r = GatherElements(a, p)",
        "z = Squeeze(m)  p = Range(zero, z, one)  q = Unsqueeze(p, second)  r = GatherND(a, q)",
        "z = Squeeze(m)  p = Range(zero, z, one)  r = ScatterElements(a, p, b)",
    ],
)
def test_lengths_that_do_not_fit_on_one_trip_spoil_that_trip(body):
    *earlier, last = body.split("  ")
    text = f"""g (float[8] x, int64[3,1] ns, int64[3,1] ms, int64 trips) => (y)
        <bool go = {{1}}, int64[1] first = {{0}}, int64[1] second = {{1}}, int64 zero = {{0}}, int64 one = {{1}},
         int64[1] most = {{8}}> {{
        y = Loop(trips, go) <body = b (int64 i, bool c) => (bool d, float s) {{
            d = Identity(c)  n = Gather(ns, i)  asked = Gather(ms, i)  m = Min(asked, most)
            a = Slice(x, first, n)  b = Slice(x, first, m)
            {" ".join(earlier)}  [it] {last}  s = ReduceSum<keepdims=0>(r) }}> }}"""
    lengths = np.array([[2], [3], [5]])
    valid = {"x": floats(8), "ns": lengths, "ms": lengths, "trips": np.array(3)}
    invalid = valid | {"ms": np.array([[2], [4], [5]])}
    with pytest.raises(Exception, match="ONNXRuntimeError"):
        onnxruntime_gives(text, invalid)
    for run in runners(text, valid):
        np.testing.assert_allclose(run(invalid)[0], onnxruntime_gives(text, valid)[0] * [1, np.nan, 1])
    assert_run_fails(text, valid, invalid, "node 'it'", runtime_checks=True)
