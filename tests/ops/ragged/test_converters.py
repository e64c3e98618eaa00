"""Users' converters on lengths that depend on data, and on a loop's trip."""

import numpy as np
import pytest
from helpers import counts_read, first_error, model_from, plain_engine

from onnx2trt_py import arrays as xp
from onnx2trt_py import converter

W = np.float32([[1, 2], [3, 4], [-1, 0], [0.5, 2]])


def softmax_of_columns(x):
    weights = xp.exp(x - x.max(0))
    return weights / weights.sum(0)


FUNCTIONS = {
    "arithmetic": lambda x: xp.where(x > 0, xp.tanh(x) * np.float32([1, 2, 3, 4]), -x / 2).astype(xp.float16),
    "centred": lambda x: x - x.mean(0),
    "uses its length": lambda x: x.sum(0) / x.shape[0] + xp.arange(x.shape[0], dtype=xp.float32)[:, None],
    "softmax": softmax_of_columns,
    "products": lambda x: x @ (x.T @ (x @ W)),
    "moves": lambda x: xp.concat([x[1:, ::2], x[::-1].reshape(-1, 2)[:5], x[:, 2:]]).T,
    "pads": lambda x: xp.pad(x, [(1, 2), (0, 1)], constant_values=3),
    "sums up": lambda x: xp.cumulative_sum(x, axis=0),
    "masks": lambda x: x[x > 0] * 2,
    "masks rows": lambda x: x[x[:, 0] > 0].sum(0),
    "assigns": lambda x: x.at[x > 0].set(xp.sqrt(x[x > 0])),
    "any": lambda x: (x > 1).any(0) & (x > -3).all(),
}
OUTSIDE = "g (float[N,4] x, bool[N] keep) => (y) { piece = Compress<axis = 0>(x, keep)  y = local.F(piece) }"
INSIDE = """g (float[N,4] x, int64[B] ends) => (y) <float[0] none = {}, int64[1] zero = {0}, int64[1] all = {-1}> {
    trips = Size(ends)
    y = Loop(trips, , none) <body = b (int64 i, bool go, before) => (go, after) {
        end = Gather(ends, i)  last = Unsqueeze(end, zero)  piece = Slice(x, zero, last)  r = local.F(piece)
        real = Cast<to = 1>(r)  flat = Reshape(real, all)  after = Concat<axis = 0>(before, flat) }> }"""


def options_for(function):
    return {"converters": [converter("F", domain="local", register=False)(lambda ctx, x: function(x))]}


def in_numpy(name, x):
    return np.where(x > 0, np.sqrt(abs(x)), x) if name == "assigns" else FUNCTIONS[name](x)


def rows(count):
    return np.random.default_rng(count).standard_normal((count, 4), np.float32)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_after_a_mask(name):
    feeds = [{"x": rows(count), "keep": np.arange(count) % 3 > 0} for count in (300, 9)]
    network, results = plain_engine(OUTSIDE, feeds, **options_for(FUNCTIONS[name]))
    for feed, found in zip(feeds, results, strict=True):
        np.testing.assert_allclose(found["y"], in_numpy(name, feed["x"][feed["keep"]]), rtol=1e-3, atol=1e-3)
    assert counts_read(network) == (-1 in tuple(network.get_output(0).shape))


@pytest.mark.parametrize("name", FUNCTIONS)
def test_in_a_ragged_loop(name):
    feed = {"x": rows(300), "ends": np.int64([7, 290, 2])}
    _, (found,) = plain_engine(INSIDE, [feed], {"x": ((1, 4), (300, 4))}, **options_for(FUNCTIONS[name]))
    expected = np.concatenate([np.float32(in_numpy(name, feed["x"][:end])).ravel() for end in feed["ends"]])
    np.testing.assert_allclose(found["y"], expected, rtol=1e-3, atol=1e-3)


def test_a_function_with_no_rule_waits_for_the_length_or_is_refused():
    options, feed = options_for(lambda x: xp.sort(x, axis=0)), {"x": rows(30), "keep": np.arange(30) % 3 > 0}
    _, (found,) = plain_engine(OUTSIDE, [feed], {"x": ((1, 4), (30, 4)), "keep": ((1,), (30,))}, **options)
    np.testing.assert_array_equal(found["y"], np.sort(feed["x"][feed["keep"]], 0))
    assert "whose size in a loop depends on the trip or on data" in first_error(model_from(INSIDE), **options).desc()


def test_updates_that_do_not_fit_their_mask_stand_out():
    feed = {"x": rows(30), "keep": np.arange(30) % 3 > 0}
    _, (found,) = plain_engine(OUTSIDE, [feed], **options_for(lambda x: x.at[x > 0].set(x[x > 1])))
    assert np.isnan(found["y"]).all()
