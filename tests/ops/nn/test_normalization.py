"""The normalizations against onnxruntime, or numpy where it has none."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from onnx2trt_py.testing import check_node

FLOATS = st.sampled_from([np.float32, np.float32, np.float16])
CONSTANTS = st.sets(st.integers(1, 4)) | st.just({1, 2, 3, 4})


def shapes(low, high=5):
    return st.lists(st.integers(2, 5), min_size=low, max_size=high)


def noise(*shape, dtype=np.float32, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype)


def vectors(count, length, dtype):
    return [abs(noise(length, dtype=dtype, seed=seed)) / 2 + 0.5 for seed in range(count)]


@given(shapes(1), FLOATS, CONSTANTS, st.booleans(), st.sampled_from([1, 3]), st.data())
def test_layer_normalization(shape, dtype, constants, biased, outputs, data):
    axis = data.draw(st.integers(-len(shape), len(shape) - 1))
    own = data.draw(st.sampled_from([shape[axis:], shape[axis:], shape[-1:], shape]))
    scale, bias = noise(*own, dtype=dtype, seed=1), noise(*own, dtype=dtype, seed=2) if biased else None
    x = noise(*shape, dtype=dtype)
    check_node(
        "LayerNormalization", x, scale, bias, axis=axis, epsilon=0.01, outputs=outputs, constants=constants, build=False
    )


@given(shapes(1), FLOATS, CONSTANTS, st.data())
def test_rms_normalization(shape, dtype, constants, data):
    axis = data.draw(st.integers(-len(shape), len(shape) - 1))
    x, scale = noise(*shape, dtype=dtype), noise(*shape[axis:], dtype=dtype, seed=1)
    check_node("RMSNormalization", x, scale, axis=axis, constants=constants, build=False)


@pytest.mark.parametrize("operator", ["LayerNormalization", "RMSNormalization", "InstanceNormalization"])
def test_float16_squares_do_not_overflow(operator):
    x = noise(2, 64, 64, dtype=np.float16) * 2000
    check_node(operator, x, *vectors(1 if operator.startswith("RMS") else 2, 64, np.float16), constants=[1, 2])


@given(shapes(2), FLOATS, CONSTANTS, st.sampled_from([7, 9, 15]))
def test_batch_normalization(shape, dtype, constants, opset):
    x, parameters = noise(*shape, dtype=dtype), vectors(4, shape[1], dtype)
    check_node("BatchNormalization", x, *parameters, epsilon=0.01, constants=constants, opset=opset, build=False)


@given(shapes(2), CONSTANTS)
def test_batch_normalization_in_training(shape, constants):
    x, (scale, bias, mean, variance) = noise(*shape), vectors(4, shape[1], np.float32)
    last = np.moveaxis(x, 1, -1)
    rows = last.reshape(-1, shape[1])
    y = np.moveaxis((last - rows.mean(0)) / np.sqrt(rows.var(0) + 1e-5) * scale + bias, -1, 1)
    expected = (y, mean * 0.75 + rows.mean(0) * 0.25, variance * 0.75 + rows.var(0) * 0.25)
    attributes = {"training_mode": 1, "momentum": 0.75, "constants": constants, "build": False}
    check_node("BatchNormalization", x, scale, bias, mean, variance, expected=expected, **attributes)


def test_batch_normalization_for_each_position():
    parameters = [one.reshape(3, 4) for one in vectors(4, 12, np.float32)]
    check_node("BatchNormalization", noise(2, 3, 4), *parameters, spatial=0, opset=7, build=False)


@given(shapes(3), FLOATS, CONSTANTS)
def test_instance_normalization(shape, dtype, constants):
    x = noise(*shape, dtype=dtype)
    check_node("InstanceNormalization", x, *vectors(2, shape[1], dtype), epsilon=0.01, constants=constants, build=False)


@given(shapes(2), st.integers(1, 3), CONSTANTS, st.sampled_from([18, 21]), st.sampled_from([True, [0]]))
def test_group_normalization(shape, groups, constants, opset, dynamic):
    x = noise(shape[0], shape[1] * groups, *shape[2:])
    parameters = vectors(2, groups if opset == 18 else x.shape[1], np.float32)
    scale, bias = (one.repeat(x.shape[1] // len(one)).reshape(-1, *[1] * (x.ndim - 2)) for one in parameters)
    rows = x.reshape(len(x), groups, -1)
    y = ((rows - rows.mean(2, keepdims=True)) / np.sqrt(rows.var(2, keepdims=True) + 0.01)).reshape(x.shape)
    settings = {"constants": constants, "opset": opset, "dynamic": dynamic, "build": False}
    check_node(
        "GroupNormalization", x, *parameters, num_groups=groups, epsilon=0.01, expected=y * scale + bias, **settings
    )


@given(shapes(1), st.integers(1, 2), st.data())
def test_lp_normalization(shape, p, data):
    x = noise(*shape).round()  # With rows of zeros.
    check_node("LpNormalization", x, p=p, axis=data.draw(st.integers(-1, len(shape) - 1)), opset=18, build=False)


@given(st.sets(st.integers(0, 3), min_size=2))
def test_mean_variance_normalization(axes):
    check_node("MeanVarianceNormalization", noise(2, 3, 4, 5), axes=sorted(axes), build=False)


@given(shapes(3), st.integers(1, 18), st.sampled_from([0.5, 0.75]))
def test_lrn(shape, size, beta):
    x = noise(shape[0], 4 * shape[1], *shape[2:])
    windows = [x[:, max(c - (size - 1) // 2, 0) : c + size // 2 + 1] for c in range(x.shape[1])]
    squares = np.stack([np.square(window).sum(1) for window in windows], 1)
    check_node(
        "LRN", x, size=size, alpha=0.5, beta=beta, bias=2.0, expected=x / (2 + squares / 2 / size) ** beta, build=False
    )


def test_image_scaler():
    x = noise(2, 2, 3, 3)
    expected = x * 0.5 + np.float32([1, -2]).reshape(2, 1, 1)
    check_node("ImageScaler", x, scale=0.5, bias=[1.0, -2.0], opset=8, expected=expected, build=False)
