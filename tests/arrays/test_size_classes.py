"""`OnnxParser` knows no bounds, and yet its engines have the form that suits their profile."""

import numpy as np
import pytest
from helpers import imported, model_from, plain_engine
from numpy.testing import assert_array_equal
from plain_builder import build_plainly

from onnx2trt_py.inspection.kernels import kernels_of

SORT = "g (float[{rows},n] x) => (y, at) {{ k = Shape<start = 1>(x)  y, at = TopK(x, k) }}"
BEST = "g (float[{shape}] x, float[k] like) => (y, at) {{ k = Shape(like)  y, at = TopK<axis = {axis}>(x, k) }}"
ROWS = """g (float[50,16] x, int64[n,1] i, float[n,16] u) => (y) { y = ScatterND<reduction = "add">(x, i, u) }"""


def with_ties(*shape):
    pool = np.float32([*range(-300, 300), np.inf, -np.inf, np.nan])
    return np.random.default_rng(shape).choice(pool, shape)


def assert_best(result, x, k, axis):
    order = np.argsort(-np.nan_to_num(x, nan=2e3, posinf=1e3, neginf=-1e3), axis, kind="stable").take(range(k), axis)
    assert_array_equal(result["at"], order)
    assert_array_equal(result["y"], np.take_along_axis(x, order, axis))


@pytest.mark.parametrize(
    ("rows", "lengths"),
    [(3, [1, 1000]), (3, [5000, 3840, 1, 3841]), (1, [138_241, 2, 138_240, 600_000]), (2, [69_121, 70_000])],
)
def test_a_sort_is_right_on_each_side_of_each_limit(rows, lengths):
    feeds = [{"x": with_ties(rows, length)} for length in lengths]
    for feed, result in zip(feeds, plain_engine(model_from(SORT.format(rows=rows)), feeds)[1], strict=True):
        assert_best(result, feed["x"], feed["x"].shape[1], 1)


@pytest.mark.parametrize("counts", [[1, 40], [3841, 7, 3840, 5000]])
@pytest.mark.parametrize(("shape", "axis"), [((5000,), 0), ((5000, 2, 1, 1, 2), 0), ((2, 5000), 1)])
def test_k_alone_may_decide(shape, axis, counts):
    model, x = model_from(BEST.format(shape=",".join(map(str, shape)), axis=axis)), with_ties(*shape)
    _, results = plain_engine(model, [{"x": x, "like": np.zeros(k, np.float32)} for k in counts])
    for k, result in zip(counts, results, strict=True):
        assert_best(result, x, k, axis)


@pytest.mark.parametrize("counts", [[1, 50_000], [200_000, 3, 138_223, 138_224, 138_240]])
def test_a_scatter_is_right_with_and_without_its_loop(counts):
    random = np.random.default_rng(0)
    x, updates = (np.float32(random.integers(-9, 9, (rows, 16))) for rows in (50, max(counts)))
    feeds = [{"x": x, "i": random.integers(0, 49, (n, 1)), "u": updates[:n]} for n in counts]
    for feed, result in zip(feeds, plain_engine(model_from(ROWS), feeds)[1], strict=True):
        expected = x.copy()
        np.add.at(expected, feed["i"][:, 0], feed["u"])
        assert_array_equal(result["y"], expected)


def kinds_of_kernels(text, **largest):
    ranges = {name: ([1 if size > 100 else size for size in shape], shape, shape) for name, shape in largest.items()}
    return [kernel.kind for kernel in kernels_of(build_plainly(imported(text), ranges))]


def test_the_builder_drops_the_form_that_its_profile_never_needs():
    assert kinds_of_kernels(SORT.format(rows=16), x=(16, 1000)).count("function") == 2
    assert "cjmp" not in kinds_of_kernels(ROWS, i=(50_000, 1), u=(50_000, 16))
    assert "cjmp" in kinds_of_kernels(ROWS, i=(500_000, 1), u=(500_000, 16))
