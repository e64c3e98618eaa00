import numpy as np
import pytest
from drawing import draws
from helpers import imported, layers_of, model_from
from hypothesis import given

from onnx2trt_py.backend.quirks import Quirk
from onnx2trt_py.bindings.profiles import Range
from onnx2trt_py.compiler.builder.building import build_plan
from onnx2trt_py.compiler.importing import import_model
from onnx2trt_py.settings.record import Settings
from onnx2trt_py.settings.shapes import Bounds, Shapes
from onnx2trt_py.testing import check, check_node
from onnx2trt_py.testing.execution import build_for, run_on_cpu
from onnx2trt_py.testing.models import as_model
from onnx2trt_py.testing.oracle import run_oracle

UFUNCS = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}
TYPES = ("float32", "int32", "int64", "uint8", "bool")


def scattered(x, places, updates, reduction):
    result = x.copy()
    UFUNCS[reduction].at(result, places, updates)
    return result


@given(draws)
def test_scatter_elements_with_a_reduction(draw):
    x, reduction = draw.tensor(draw.shape(1, 3), TYPES), draw.choice(*UFUNCS)
    axis, shape = draw.axis(x.ndim), [draw.integer(1, dim) for dim in x.shape]
    shape[axis] = draw.integer(0, 9)
    indices = draw.tensor(shape, ["int32", "int64"], -x.shape[axis], x.shape[axis] - 1)
    updates, places = draw.tensor(shape, [x.dtype.name]), list(np.indices(shape))
    places[axis] = indices
    expected = scattered(x, tuple(places), updates, reduction)
    draw.check(
        "ScatterElements", x, indices, updates, axis=axis, reduction=reduction, expected=expected, free=(0, 1, 2)
    )


@given(draws)
def test_scatter_nd_with_a_reduction(draw):
    x, reduction, grid = draw.tensor(draw.shape(), TYPES), draw.choice(*UFUNCS), draw.shape(0, 2, empty=True)
    dims = np.array(x.shape[: draw.integer(1, x.ndim)])
    indices = draw.integers(-dims, dims - 1, (*grid, len(dims)))
    updates = draw.tensor((*grid, *x.shape[len(dims) :]), [x.dtype.name])
    expected = scattered(x, tuple(np.moveaxis(indices, -1, 0)), updates, reduction)
    draw.check("ScatterND", x, indices, updates, reduction=reduction, expected=expected, free=(0, 2))


@given(draws)
def test_scatter_to_distinct_places(draw):
    x = draw.tensor(draw.shape())
    rows = draw.axes(len(x))
    updates = draw.tensor((len(rows), *x.shape[1:]), [x.dtype.name])
    if draw.integer(0, 1):
        draw.check("ScatterND", x, rows[:, None], updates, free=(0, 2))
    else:
        operator, opset = draw.choice(("Scatter", 9), ("ScatterElements", 18))
        updates = updates[(slice(None), *(slice(draw.integer(1, dim)) for dim in x.shape[1:]))]
        draw.check(operator, x, np.broadcast_to(rows, updates.T.shape).T, updates, opset=opset, free=(0, 1, 2))


def test_thousands_of_updates_to_few_places():
    random = np.random.default_rng(0)
    updates, indices = random.integers(-99, 99, 3000).astype(np.float32), random.integers(0, 3, 3000)
    updates[indices == 0] *= 2**100  # Must not cost the other places their precision.
    check_node("ScatterElements", np.float32([0, 1, 2, np.inf]), indices, updates, reduction="add", dynamic=False)


@pytest.mark.parametrize("operator", ["ScatterElements", "ScatterND"])
@pytest.mark.parametrize("reduction", ["none", "add"])
@pytest.mark.parametrize(
    "dynamic", [False, {1: [0], 2: [0]}, {0: [0, 1], 1: [0], 2: [0]}], ids=["static", "count", "all"]
)
def test_far_more_updates_than_places(operator, reduction, dynamic):
    """Some places get only the last updates. Those to one place are equal, so that any may win."""
    x, rows = np.full((6, 2), 100, np.float32), np.repeat([0, -5, 2, -3, 5], [1200, 600, 300, 2, 1])
    updates = np.float32(rows[:, None] * [1, 2])
    expected = scattered(x, rows, updates, "add") if reduction == "add" else x.copy()
    if reduction == "none":
        expected[rows] = updates
    indices = rows[:, None].repeat(1 if operator == "ScatterND" else 2, 1)
    check_node(
        operator, x, indices, updates, reduction=reduction, expected=expected, static=not dynamic, dynamic=dynamic
    )


@pytest.mark.parametrize("reduction", ["none", "add"])
def test_more_updates_than_places_when_data_decides_their_number(reduction):
    model = f"""g (float[3,2] x, float[2000] u) => (y)
    <int64[1] zero = {{0}}, int64 step = {{400}}, int64 two = {{2}}> {{
        found = NonZero (u)  at = Transpose (found)  place = Div (at, step)
        row = Div (place, two)  column = Mod (place, two)  indices = Concat <axis = 1> (row, column)
        flat = Squeeze (found, zero)  updates = Gather (u, flat)
        y = ScatterND <reduction = "{reduction}"> (x, indices, updates)
    }}"""
    u = np.float32((np.arange(2000) // 400 + 1) * (np.arange(2000) % 3 > 0))
    check(model, {"x": np.zeros((3, 2), np.float32), "u": u}, dynamic=False)


MASKED = """g (float[b,t] x, float[{mask}] mask) => (y) {{
    found = NonZero (mask)  at = Transpose (found)  updates = GatherND (mask, at)
    sizes = Shape (x)  indices = Mod (at, sizes)  y = ScatterND <reduction = "{reduction}"> (x, indices, updates)
}}"""


@pytest.mark.parametrize("reduction", ["none", "add"])
@pytest.mark.parametrize("chosen", [0, 1], ids=["none", "all"])
@pytest.mark.parametrize("mask", ["b,t", "c,u"], ids=["of its shape", "larger"])
def test_updates_under_a_mask(reduction, chosen, mask):
    x = np.arange(6, dtype=np.float32).reshape(2, 3)
    feeds = {"x": x, "mask": np.tile(x + 10, (1, 1) if mask == "b,t" else (20, 10)) * chosen}
    check(MASKED.format(mask=mask, reduction=reduction), feeds, static=False)


@pytest.mark.parametrize("reduction", ["none", "add"])
@pytest.mark.parametrize("count", [2, 700])
def test_into_rows_whose_number_data_decides(reduction, count):
    model = f"""g (float[n,11] x, bool[n] kept, int64[k,2] at, float[k] updates) => (y) {{
        rows = Compress <axis = 0> (x, kept)  y = ScatterND <reduction = "{reduction}"> (rows, at, updates)
    }}"""
    at = np.stack([np.arange(count) * 3 // count, np.arange(count) % 11], 1)
    feeds = {"kept": np.array([True, False, True, True]), "at": at, "updates": np.float32(at @ [100, 1])}
    check(model, feeds, static=False)


def test_a_mask_of_the_same_shape_needs_no_padding():
    def slices(mask):
        return len(layers_of(imported(MASKED.format(mask=mask, reduction="none")), "SLICE"))

    with Quirk.NO_NON_ZERO_KERNEL.forced(on=False):
        assert slices("b,t") == slices("c,u") - 2


@pytest.mark.parametrize(
    ("count", "shape", "reduction"),
    [(9000, (700, 1), "add"), (70_000, (66_000, 1), "min"), (9000, (700, 64), "add"), (900, (70_000, 2), "mul")],
    ids=["in a table", "sorted", "wide rows", "few updates"],
)
def test_runs_of_every_length_stay_in_their_places(count, shape, reduction):
    """Most updates go to one place, next to one with a NaN and one with an infinity."""
    random = np.random.default_rng(0)
    at = random.permutation(np.minimum(random.geometric(0.02, count), 300) * (np.arange(count) % 3 == 0) + 5)
    x, updates = (np.float32(random.choice([-1, 1, 1], size)) for size in (shape, (count, shape[1])))
    at[:3], updates[:3].T[:] = [4, 6, shape[0] - 1], [-np.inf, 3 if reduction == "min" else np.nan, -7]
    expected = scattered(x, at, updates, reduction)
    check_node("ScatterND", x, at[:, None], updates, reduction=reduction, expected=expected, dynamic=False)


@pytest.mark.parametrize(
    ("spread", "sorted_keys"),
    [
        ("Expand (column, shape)", 5000),
        ("Tile (column, repeats)", 5000),
        ("Add (column, zeros)", 20_000),
        ("Pad (column, pads)", 20_000),
    ],
)
def test_an_index_that_repeats_along_its_row_is_sorted_once(spread, sorted_keys):
    text = f"""g (float[70000,4] x, int64[5000,1] column, int64[1,4] zeros, float[5000,4] u) => (y)
    <int64[2] repeats = {{1, 4}}, int64[4] pads = {{0, 0, 0, 3}}> {{
        shape = Shape (u)  at = {spread}  y = ScatterElements <reduction = "max"> (x, at, u) }}"""
    (tiles,) = layers_of(imported(text), "TOPK")
    assert np.prod(tiles.get_input(0).shape) == pytest.approx(sorted_keys, rel=0.01)
    check(text, {"column": np.arange(5000)[:, None] % 999 - 50, "zeros": [[0, 1, 0, 2]]}, dynamic=False, build=False)


def test_the_passes_of_a_scan_stay_apart():
    """Fused, twelve of them make a kernel of 12 MB, which a GPU does not finish compiling."""
    network = imported(model_from("g (float[3000] x) => (y) <int64 axis = {0}> { y = CumProd (x, axis) }", 26))
    assert build_for(network, {"x": np.zeros(3000, np.float32)}).nbytes < 7_000_000


def test_a_reduction_inside_a_loop():
    model = """<ir_version: 10, opset_import: ["" : 18]>
    g (int64 trips, float[50] x, int64[50] places) => (float[50] y) {
      y = Loop (trips, , x) <body = b (int64 trip, bool going, float[50] before) => (bool goes, float[50] after) {
        goes = Identity (going)
        after = ScatterElements <reduction = "add"> (before, places, before)
      }>
    }"""
    check(model, {"trips": 3, "x": np.arange(50) % 7, "places": np.arange(50) % 5}, dynamic=False)


@given(draws)
def test_tensor_scatter(draw):
    cache, mode = draw.tensor(draw.shape(2), ["float32", "float16"]), draw.choice("linear", "circular")
    axis = draw.integer(1, cache.ndim - 1)
    capacity, shape = cache.shape[axis], list(cache.shape)
    shape[axis] = length = draw.integer(1, capacity)
    starts = draw.choice(None, draw.integers(0, capacity - length if mode == "linear" else 20, len(cache)))
    update = draw.tensor(shape, [cache.dtype.name])
    draw.check("TensorScatter", cache, update, starts, axis=axis, mode=mode, opset=24, free=(0, 1))


@pytest.mark.parametrize(
    ("updates", "reduction", "message"),
    [([1.0], "median", "reduction must be"), ([1.0, 2.0], "add", "updates must be"), ([True], "none", "one type")],
)
def test_invalid_nodes_are_refused(updates, reduction, message):
    x = np.zeros(3, np.float32)
    with pytest.raises(AssertionError, match=f"the import fails.*{message}"):
        check_node("ScatterElements", x, [0], updates, reduction=reduction, expected=x)


def test_a_long_computation_before_a_small_scatter_is_not_repeated_in_its_kernel():
    """The engine holds its kernels' source. Repeated for each update of a tile, that has 6 MB, and takes minutes."""
    text = """g (float[N,4,L] x) => (y) <float one = {1}> {
        mask = Greater(x, one)  where = NonZero(mask)  at = Transpose(where)  found = GatherND(x, at)
        whole = Cast<to = 7>(found)  count = Shape(found)  places = Mod(whole, count)
        y = ScatterElements<reduction = "add">(found, places, found) }"""
    model, largest = as_model(text)[0], (5, 4, 300)
    network = import_model(model, Settings(profiles=[Bounds(max=Shapes({"x": largest}))]))
    assert len(build_plan(network, [{"x": Range((1, 4, 19), largest, largest)}])) < 4e6
    feeds = {"x": np.random.default_rng(0).integers(-6, 7, (2, 4, 19)).astype(np.float32)}
    np.testing.assert_array_equal(run_on_cpu(network, feeds)["y"], run_oracle(model, feeds)[1]["y"])
