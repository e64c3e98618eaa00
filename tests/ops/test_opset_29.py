"""What opset 29 adds, against plain arithmetic, since older releases of onnx have no oracle for it."""

import functools

import numpy as np
import pytest
from helpers import Recorder, first_error, imported, model_from

from onnx2trt_py.testing import check_node

check_29 = functools.partial(check_node, opset=29)
MAGNITUDES = np.float32([0, 1e-30, 1e-8, 1e-3, 0.1, 0.4999, 0.5, 0.9])


def noise(*shape):
    return np.random.default_rng(shape).standard_normal(shape).astype(np.float32)


@pytest.mark.parametrize(("operator", "function"), [("Log1p", np.log1p), ("Expm1", np.expm1)])
def test_small_arguments_keep_their_digits(operator, function):
    x = np.float32([*MAGNITUDES, *-MAGNITUDES, 20, np.inf, np.nan])
    check_29(operator, x, expected=function(x), rtol=1e-5, atol=0)


def test_log_softmax_keeps_the_digits_of_a_sure_class():
    x = np.float32([[0, -18, -18], [4, 4, -200], [0, -np.inf, -np.inf]])
    totals = np.logaddexp.reduce(x.astype(np.float64), 1, keepdims=True)
    check_node("LogSoftmax", x, expected=(x - totals).astype(np.float32), rtol=1e-4, atol=0)


@pytest.mark.parametrize(("attributes", "alpha"), [({}, 0.54), ({"alpha": 0.7, "beta": 0.3}, 0.7)])
def test_hamming_window_has_new_coefficients(attributes, alpha):
    expected = alpha - (1 - alpha) * np.cos(2 * np.pi * np.arange(10) / 10)
    check_29("HammingWindow", 10, constants=[0], expected=expected.astype(np.float32), **attributes)


@pytest.mark.parametrize("shape", [(5,), (2, 5, 5)])
@pytest.mark.parametrize("transposed", [0, 1])
def test_gemm_takes_any_rank(shape, transposed):
    a, b, c = noise(*shape), noise(5, 3), noise(3)
    expected = (a.swapaxes(-1, -2) if transposed and a.ndim > 1 else a) @ b + c
    check_29("Gemm", a, b, c, transA=transposed, expected=expected, build=False)


@pytest.mark.parametrize(("dtype", "expected"), [(np.float32, [-2.5, 4, 3]), (np.int32, [-3, 4, 3])])
def test_scatter_takes_a_mean(dtype, expected):
    x, updates, at = dtype([1, 2, 3]), dtype([-6, 4, 6]), np.int64([0, 1, 1])
    check_29("ScatterElements", x, at, updates, reduction="mean", expected=dtype(expected), dynamic=False)
    check_29("ScatterND", x, at[:, None], updates, reduction="mean", expected=dtype(expected), dynamic=False)


def test_mean_variance_normalization_takes_epsilon():
    x = noise(3, 4)
    expected = (x - x.mean()) / (x.std() + 2)
    check_29("MeanVarianceNormalization", x, axes=[0, 1], epsilon=2.0, expected=expected, build=False)


def test_a_function_body_ignores_no_attribute():
    text = "g (float[2,3] x, int64[2] t) => (float y) { y = NegativeLogLikelihoodLoss <smoothing = 0.1> (x, t) }"
    assert "has no attribute 'smoothing'" in first_error(text).desc()


def test_a_later_opset_gives_a_warning():
    logger = Recorder()
    imported(model_from("g (float[3] x) => (float[3] y) { y = Neg(x) }", opset=30), logger)
    assert any("Opset 30 is newer" in line for line in logger.at("WARNING"))
