"""Loops whose sizes differ from trip to trip, against onnxruntime."""

import numpy as np
import pytest
from ragged_nodes import CONSTANTS, OPERATORS

from onnx2trt_py import Onnx2TrtError, build
from onnx2trt_py.compiler.importing import import_model
from onnx2trt_py.emit.layer_index import LayerIndex
from onnx2trt_py.emit.record import record_of
from onnx2trt_py.settings.record import Settings
from onnx2trt_py.settings.shapes import Bounds, Shapes
from onnx2trt_py.testing import check, verify
from onnx2trt_py.testing.execution import run_on_cpu
from onnx2trt_py.testing.models import as_model, with_input_shapes
from onnx2trt_py.testing.oracle import run_oracle

PIECE = """a = Gather(starts, i)  b = Gather(ends, i)  lo = Unsqueeze(a, v0)  hi = Unsqueeze(b, v0)
    piece = Slice(x, lo, hi, v0)  length = Shape<end = 1>(piece)  again = Identity(go)"""


def feeds(rows=300, empty=True):
    """Pieces of one row, of none, of many, from the end, and beyond the end."""
    bounds = [(0, 1), (1, 4), (9, 9 if empty else 11), (4, rows - 3), (-5, -1), (rows - 2, rows + 9)]
    starts, ends = np.int64(bounds).T
    return {"x": np.random.default_rng(rows).standard_normal((rows, 4), np.float32), "starts": starts, "ends": ends}


def model(nodes, states="", before="", after="", trips="trips", results="y"):
    """`states` pairs each initial value with its names before and after a trip. Without any, `row` is collected."""
    initial, old, new = (
        zip(*(state.split() for state in states.split(",")), strict=True) if states else ((), (), ["row"])
    )
    return f"""<ir_version: 10, opset_import: ["": 20]>
    g (float[N,4] x, int64[B] starts, int64[B] ends) => (y) {CONSTANTS} {{
        trips = Size(starts)  {before}
        {results} = Loop({", ".join([trips, "yes", *initial])}) <body = b ({", ".join(["int64 i, bool go", *old])})
            => (bool again, {", ".join(new)}) {{ {PIECE}  {nodes} }}>
        {after} }}"""


def gathered(nodes):
    """Each trip adds all of `r` to a vector."""
    tail = "real = Cast<to = 1>(r)  flat = Reshape(real, back)  more = Concat<axis = 0>(so_far, flat)"
    return model(f"{nodes}  {tail}", "empty so_far more")


@pytest.mark.parametrize("name", OPERATORS)
def test_operators(name):
    check(gathered(OPERATORS[name]), feeds(empty=False), static=False, build=False, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("kind", ["Sum", "Prod", "Max", "Min", "Mean", "L1", "L2", "SumSquare", "LogSumExp"])
def test_reductions(kind):
    axes = "" if kind in ("Mean", "Max", "L2") else ", v0"
    given = feeds(empty=kind != "LogSumExp")
    given["x"] = 1 + given["x"] / 64 if kind == "Prod" else given["x"]
    check(model(f"row = Reduce{kind}(piece{axes})"), given, static=False, build=False, atol=1e-4, rtol=1e-4)


def test_layers_grow_with_the_length_of_a_chain():
    def chain(links):
        link = "a{0} = Slice(p{0}, v1, far)  b{0} = Slice(p{0}, v0, back)  p{1} = Mean(a{0}, b{0})"
        nodes = " ".join(link.format(k, k + 1) for k in range(links))
        return model(f"p0 = Identity(piece)  {nodes}  row = ReduceSum(p{links}, v0)")

    check(chain(7), feeds(20), static=False, build=False, atol=1e-4, rtol=1e-4)
    short, long = (import_model(as_model(chain(links))[0]).num_layers for links in (7, 10))
    assert long < 3 * short


def test_narrow_integers():
    nodes = "at = ArgMax<axis = 1, keepdims = 0>(piece)  r = Concat<axis = 0>(at, v1)"
    check(gathered(nodes), feeds(), static=False, build=False, int64="narrow")


def test_a_piece_of_several_tiles():
    nodes = "s = ReduceMean(piece, v0)  at = ArgMax(piece)  f = Cast<to = 1>(at)  row = Concat<axis = 0>(s, f)"
    check(model(nodes), feeds(40_000, empty=False), static=False)


@pytest.mark.parametrize(
    ("mode", "mapping"), [("nearest", "asymmetric"), ("linear", "align_corners"), ("cubic", "half_pixel")]
)
def test_a_resize_needs_no_bound(mode, mapping):
    nodes = f"""n = Abs(lo)  high = Add(n, v4)  wide = Add(high, v3)  size = Concat<axis = 0>(high, wide)
        large = Resize<mode = "{mode}", coordinate_transformation_mode = "{mapping}">(table, , , size)
        corner = Slice(large, tail, far, v0)  row = ReduceSumSquare(corner, v1)"""
    check(model(nodes), feeds(), static=False, build=False, atol=1e-4, rtol=1e-4)


def trip_limits(text):
    """The kinds of layer that decide how long the loops run. An abandoned loop has a constant."""
    network = import_model(as_model(text)[0])
    index = LayerIndex(network)
    return {index.producer(step.inputs[0]).kind for step in index.steps_since(0) if step.kind == "TRIP_LIMIT"}


def test_small_independent_trips_run_all_at_once():
    text = model("""s = ReduceMean(piece, v0)  h = Relu(s)  t = Transpose(h)  two = Concat<axis = 1>(t, t)
        part = Slice(two, v1, v4, v0)  top = ReduceMax<keepdims = 0>(part, v1)  odd = Mod(i, i2)  at = Sub(odd, i1)
        picked = Gather(top, at)  column = Gather<axis = 1>(table, odd)  own = Gather<axis = 1>(two, i1)
        u = Loop("", yes, picked) <body = c (int64 j, bool on, p) => (bool more, q) {
            q = Add(p, half)  more = Less(j, i) }>
        e = Exp(own)  row = Sum(u, column, e)""")
    check(text, feeds(), static=False, atol=1e-4, rtol=1e-4)
    assert trip_limits(text) == {"CONSTANT", "RECURRENCE"}  # None that counts the trips.


def test_a_while_loop_that_counts_needs_no_size_from_data():
    nodes = """s = ReduceSum(piece, v0)  f = Cast<to = 1>(count)  r = Add(s, f)  longer = SequenceInsert(list, r)
        next = Add(count, i1)  again = Less(next, trips)"""
    after = "all = ConcatFromSequence<axis = 0>(rows)  made = Cast<to = 1>(last)  y = Mul(all, made)"
    text = model(nodes, "i1 count next, none list longer", "none = SequenceEmpty()", after, '""', "last, rows")
    text = text.replace("again = Identity(go)", "")
    check(text, feeds(), static=False, build=False, atol=1e-4, rtol=1e-4)
    fixed = with_input_shapes(as_model(text)[0], {name: list(x.shape) for name, x in feeds().items()})
    assert tuple(import_model(fixed).get_output(0).shape) == (5, 4)


SUMMED = "s = ReduceSum(old, v0)"
LISTED = {"states": "start list longer", "before": "start = SequenceConstruct(x)", "results": "all"}
STATES = {
    "only appended to": model("new = Concat<axis = 0>(old, piece)", "x old new"),
    "appended to along columns": model(
        "t = Transpose(piece)  new = Concat<axis = -1>(old, t)", "start old new", "start = Transpose(x)"
    ),
    "read while it grows": model(f"{SUMMED}  m = Tanh(s)  new = Concat<axis = 0>(old, m)", "x old new"),
    "grows by pieces": model(f"{SUMMED}  m = Add(piece, s)  t = Tanh(m)  new = Concat<axis = 0>(t, old)", "x old new"),
    "sliding window": model(
        "both = Concat<axis = 0>(old, piece)  new = Slice(both, tail, far)", "start old new", "start = Slice(x, v0, v1)"
    ),
    "shrinks": model(
        """column = Gather<axis = 1>(old, i0)  middle = ReduceMean(column)  keep = Greater(column, middle)
        new = Compress<axis = 0>(old, keep)""",
        "x old new",
    ),
    "reads rows whose number depends on data": model(
        f"{SUMMED}  part = Slice(kept, lo, hi, v0)  m = Add(part, s)  t = Tanh(m)  new = Concat<axis = 0>(t, old)",
        "x old new",
        "first = Gather<axis = 1>(x, i0)  keep = Less(first, half)  kept = Compress<axis = 0>(x, keep)",
    ),
    "loses a row": model("new = Slice(old, v1, end)", "x old new", "end = Shape<end = 1>(x)"),
    "is replaced": model(f"{SUMMED}  new = Add(piece, s)", "x old new"),
    "rows of one width from data": model("end = Add(lo, v2)  row = Slice(x, lo, end, v0)"),
    "list": model(
        "n = Neg(x)  one = SequenceInsert(list, piece)  longer = SequenceInsert(one, n)",
        after="y = ConcatFromSequence<axis = 0>(all)",
        **LISTED,
    ),
    "item of a list": model(
        "longer = SequenceInsert(list, piece)",
        after="y = SequenceAt(all, i2)",
        **LISTED,
    ),
}


@pytest.mark.parametrize("name", STATES)
def test_what_outlives_a_trip(name):
    builds = name in ("only appended to", "grows by pieces", "list")
    check(STATES[name], feeds(), static=False, build=builds, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("name", ["only appended to", "read while it grows", "list"])
def test_no_trips(name):
    check(STATES[name], feeds() | {"starts": np.int64([]), "ends": np.int64([])}, static=False, build=False)


def test_nothing_to_slice():
    given = {"x": np.zeros((0, 4), np.float32), "starts": np.int64([0, 0]), "ends": np.int64([0, 3])}
    check(model("row = ReduceSum(piece, v0)"), given, {"y": np.zeros((2, 1, 4), np.float32)}, static=False, build=False)


GROWS_FOR_N_TRIPS = STATES["read while it grows"].replace("Loop(trips", "Loop(n").replace("] ends)", "] ends, int64 n)")


def test_a_trip_count_is_bounded_by_the_graph():
    capped = GROWS_FOR_N_TRIPS.replace("trips = Size(starts)", "trips = Min(n, i5)").replace("Loop(n", "Loop(trips")
    check(capped, feeds() | {"n": np.int64(4)}, static=False, build=False, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    "condition",
    [
        "early = Less(next, i5)",
        "early = Greater(i2, i)",
        "rows = Shape<end = 1>(new)  most = Add(first, v3)  early = LessOrEqual(rows, most)",
    ],
    ids=["counter", "trip", "length"],
)
def test_trips_are_bounded_by_the_condition(condition):
    nodes = f"""{SUMMED}  m = Tanh(s)  new = Concat<axis = 0>(old, m)  next = Add(count, i2)  {condition}
        top = ReduceMax<keepdims = 0>(new)  goes_on = Greater(top, f0)  again = And(goes_on, early)"""
    text = model(nodes, "x old new, i0 count next", "first = Shape<end = 1>(x)", trips='""', results="y, last")
    check(text.replace("again = Identity(go)", ""), feeds(), static=False, build=False, atol=1e-4, rtol=1e-4)


def test_a_trip_count_is_bounded_by_the_profile():
    proto = as_model(GROWS_FOR_N_TRIPS)[0]
    limits = [Bounds(max=Shapes({"x": (300, 4), "starts": (6,), "ends": (6,), "n": (5,)}))]
    network, given = import_model(proto, Settings(profiles=limits)), feeds() | {"n": np.int64(5)}
    np.testing.assert_allclose(run_on_cpu(network, given)["y"], run_oracle(proto, given)[1]["y"], atol=1e-4)
    with pytest.raises(Exception, match="at most 5 trips"):
        run_on_cpu(network, given | {"n": np.int64(6)})


@pytest.mark.gpu
def test_an_engine_makes_no_more_trips_than_its_profile_allows():
    proto = as_model(GROWS_FOR_N_TRIPS)[0]
    engine = build(proto, max_shapes={"N": 300, "B": 6, "n": (5,)})
    for given in (feeds() | {"n": np.int64(5)}, feeds(40) | {"n": np.int64(2)}):
        np.testing.assert_allclose(engine(given)["y"], run_oracle(proto, given)[1]["y"], atol=1e-4)
    with pytest.raises(Onnx2TrtError, match="'n'"):
        engine(feeds() | {"n": np.int64(6)})


def test_a_half_import_says_why_a_ragged_product_stays_in_float32():
    proto = as_model(gathered("[product] r = MatMul(piece, table)"))[0]
    report = record_of(import_model(proto, Settings(precision="fp16"))).precision
    assert "from trip to trip" in report.kept["product"]


def test_pieces_with_no_bound():
    check(gathered("r = Range(i0, b, i1)"), feeds(), static=False)


def test_in_16_bits():
    halves = "t = Cast<to = 10>(piece)  w = Cast<to = 10>(table)  product = MatMul(t, w)"
    assert verify(as_model(gathered(f"{halves}  r = Softmax<axis = 0>(product)"))[0], feeds())


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (model("row = Range(i0, b, i1)"), "has no bound; cap that length in the model, with Min"),
        (GROWS_FOR_N_TRIPS, "its trips have no bound.*largest value in the profile"),
        (model("new = Concat<axis = 0>(old, old)", "x old new"), "grow by more on each trip"),
        (gathered("r = Hardmax(piece)"), "Hardmax cannot take float32.., 4., whose size in a loop depends"),
        (gathered("r = LayerNormalization<axis = 0>(piece, gain)"), "along that axis cannot take"),
        (
            model(
                "longer = SequenceInsert(list, piece)",
                after="s = SequenceErase(all, i1)  y = SequenceAt(s, i1)",
                **LISTED,
            ),
            "sizes that may differ",
        ),
    ],
    ids=["length", "trips", "doubling", "operator", "axis", "sequence"],
)
def test_refusals(text, message):
    with pytest.raises(AssertionError, match=message):
        check(text, feeds() | ({"n": np.int64(2)} if "int64 n)" in text else {}), static=False)
