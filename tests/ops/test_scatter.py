import numpy as np
import pytest
from drawing import draws
from hypothesis import given

from onnx2trt_py.testing import check, check_node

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
    [([1.0], "median", "reduction must be"), ([1.0, 2.0], "add", "updates must be"), ([1], "none", "updates must be")],
)
def test_invalid_nodes_are_refused(updates, reduction, message):
    x = np.zeros(3, np.float32)
    with pytest.raises(AssertionError, match=f"the import fails.*{message}"):
        check_node("ScatterElements", x, [0], updates, reduction=reduction, expected=x)
