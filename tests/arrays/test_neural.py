"""Convolution, pooling and normalization: as layers and in numpy, both against onnxruntime."""

import numpy as np
import pytest
from arrays.agreement import agree
from helpers import first_error, imported, layers_of, model_from

from onnx2trt_py import Onnx2TrtError, converter
from onnx2trt_py import arrays as xp
from onnx2trt_py.backend.quirks import Quirk
from onnx2trt_py.testing import check_node
from onnx2trt_py.testing.execution import run_on_cpu
from onnx2trt_py.testing.models import node_model
from onnx2trt_py.testing.oracle import run_oracle


def noise(*shape, seed=0):
    """In 32nds, which TF32 holds exactly."""
    return ((np.random.default_rng([seed, *shape]).standard_normal(shape) * 32).round() / 32).astype(np.float32)


X, W, SMALL = noise(2, 4, 7, 9), noise(4, 2, 3, 2), noise(4, 4, 1, 1)
A, B, MEAN, VARIANCE = (abs(noise(4, seed=seed)) + 0.5 for seed in range(4))
ONES, ZEROS, PLANE = np.ones(4, np.float32), np.zeros(4, np.float32), noise(7, 9)
POOL = {"kernel_shape": [3, 2], "strides": [3, 2]}
CEIL = {"kernel_shape": [3, 3], "strides": [3, 3], "pads": [0, 1, 0, 1], "ceil_mode": 1}

# The call, and the node that means the same.
CASES = {
    "conv": (
        lambda x: xp.conv(x, W, B, stride=(2, 1), padding=[1, (0, 2)], dilation=(1, 2), groups=2),
        ("Conv", [W, B], {"strides": [2, 1], "pads": [1, 0, 1, 2], "dilations": [1, 2], "group": 2}),
    ),
    "conv-same": (
        lambda x: xp.conv(x, W, padding="same", groups=2),
        ("Conv", [W], {"auto_pad": "SAME_UPPER", "group": 2}),
    ),
    "conv_transpose": (
        lambda x: xp.conv_transpose(x, W, B, stride=2, padding=(1, 0), output_padding=1, groups=2),
        ("ConvTranspose", [W, B], {"strides": [2, 2], "pads": [1, 0, 1, 0], "output_padding": [1, 1], "group": 2}),
    ),
    "max_pool": (lambda x: xp.max_pool(x, (3, 2)), ("MaxPool", [], POOL)),
    "max_pool-ceil": (lambda x: xp.max_pool(x, 3, padding=(0, 1), ceil_mode=True), ("MaxPool", [], CEIL)),
    "avg_pool": (lambda x: xp.avg_pool(x, (3, 2)), ("AveragePool", [], POOL)),
    "avg_pool-ceil": (
        lambda x: xp.avg_pool(x, 3, padding=(0, 1), ceil_mode=True),
        ("AveragePool", [], CEIL | {"count_include_pad": 1}),
    ),
    "avg_pool-inside": (
        lambda x: xp.avg_pool(x, 3, padding=(0, 1), ceil_mode=True, count_include_pad=False),
        ("AveragePool", [], CEIL),
    ),
    "layer_norm": (
        lambda x: xp.layer_norm(x, PLANE, -PLANE, axis=2, eps=0.1),
        ("LayerNormalization", [PLANE, -PLANE], {"axis": 2, "epsilon": 0.1}),
    ),
    "layer_norm-bare": (xp.layer_norm, ("LayerNormalization", [np.ones(9, np.float32)], {})),
    "rms_norm": (lambda x: xp.rms_norm(x, PLANE, axis=-2), ("RMSNormalization", [PLANE], {"axis": -2})),
    "rms_norm-bare": (xp.rms_norm, ("RMSNormalization", [np.ones(9, np.float32)], {})),
    "instance_norm": (lambda x: xp.instance_norm(x, A), ("InstanceNormalization", [A, ZEROS], {})),
    "group_norm": (lambda x: xp.group_norm(x, 2, A, B), ("GroupNormalization", [A, B], {"num_groups": 2})),
    "group_norm-bare": (lambda x: xp.group_norm(x, 2), ("GroupNormalization", [ONES, ZEROS], {"num_groups": 2})),
    "batch_norm": (
        lambda x: xp.batch_norm(x, MEAN, VARIANCE, A, B),
        ("BatchNormalization", [A, B, MEAN, VARIANCE], {}),
    ),
    "batch_norm-bare": (
        lambda x: xp.batch_norm(x, MEAN, VARIANCE),
        ("BatchNormalization", [ONES, ZEROS, MEAN, VARIANCE], {}),
    ),
}


def declared(formula):
    return [converter("F", domain="local", register=False)(lambda ctx, x: formula(x))]


def model_of(shape):
    return model_from(f"g (float[{shape}] x) => (y) {{ y = local.F(x) }}")


@pytest.mark.parametrize("name", CASES)
def test_against_onnxruntime(name):
    formula, (operator, parameters, attributes) = CASES[name]
    (expected,) = run_oracle(*node_model(operator, [X, *parameters], attributes))[1].values()
    assert formula(X).dtype == np.float32
    np.testing.assert_allclose(formula(X), expected, atol=1e-5)
    check_node("F", X, domain="local", converters=declared(formula), expected=expected, build=False)


def test_types_and_nan():
    x = X.copy()
    x[1, 2, 3, 4] = np.nan
    cases = {
        "NaN": lambda xp, x, pixels: xp.max_pool(x, 2, stride=1),
        "bytes": lambda xp, x, pixels: xp.max_pool(pixels, 2, padding=1),
        "wide integers": lambda xp, x, pixels: xp.max_pool(pixels.astype(xp.int32) - 2**30, 2, padding=1),
        "promotion": lambda xp, x, pixels: xp.conv(pixels, SMALL),
    }
    assert np.isnan(xp.max_pool(x, 2, stride=1)).sum() == 4
    agree(cases, x, (abs(X) * 50).astype(np.uint8), oracle=xp, dynamic=False)


@pytest.mark.parametrize(
    ("formula", "kind", "dtype"),
    [
        (lambda x: xp.conv(x, SMALL), "CONVOLUTION", "HALF"),
        (lambda x: xp.conv_transpose(x, SMALL), "DECONVOLUTION", "HALF"),
        (lambda x: xp.conv(xp.exp(x * 4), SMALL), "CONVOLUTION", "FLOAT"),
        (lambda x: xp.avg_pool(x, 2), "POOLING", "FLOAT"),
        (lambda x: xp.conv(xp.avg_pool(xp.conv(x, SMALL), 2), SMALL), "POOLING", "HALF"),
        (lambda x: xp.conv(xp.group_norm(xp.conv(x, SMALL), 2, A, B), SMALL), "NORMALIZATION", "HALF"),
    ],
)
def test_half_precision_goes_by_the_rules_of_the_operators(formula, kind, dtype):
    network = imported(model_of("2,4,7,9"), precision="fp16", converters=declared(formula))
    assert [layer.get_output(0).dtype.name for layer in layers_of(network, kind)] == [dtype]
    expected = formula(X)
    np.testing.assert_allclose(run_on_cpu(network, {"x": X})["y"], expected, atol=3e-3 * abs(expected).max())


def resampled_thrice(x):
    for axis in (1, 2, 3):
        pairs = np.arange(3)[:, None] + np.arange(2)
        x = (xp.take(x, pairs, axis=axis) * 0.5).sum(axis + 1)
    return x


@pytest.mark.parametrize(
    ("quirk", "formula"),
    [
        (Quirk.DECONVOLUTION_KERNELS, lambda x: xp.conv_transpose(x, W, stride=2, dilation=2)),
        (Quirk.INLINED_GATHERS, resampled_thrice),
        (Quirk.FUSED_NUMBER, lambda x: xp.clip(x[:, :, :1] @ x.mT, -1, 1)),
    ],
)
def test_a_users_converter_gets_the_workarounds(quirk, formula):
    counts = []
    for on in (False, True):
        with quirk.forced(on=on), Quirk.MERGED_READS.forced(on=False):  # That one's gathers would blur the count.
            network = imported(model_of("2,4,7,9"), converters=declared(formula))
        counts.append(network.num_layers)
        np.testing.assert_allclose(run_on_cpu(network, {"x": X})["y"], formula(X), atol=1e-5)
    assert counts[0] < counts[1]


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        (lambda x: xp.conv(x, SMALL, stride=(1, 2, 3)), "must have 2 number"),
        (lambda x: xp.conv(x, SMALL, stride=1.5), "must be positive integers"),
        (lambda x: xp.conv(x, SMALL, padding="full"), "padding must be numbers"),
        (lambda x: xp.conv_transpose(x, SMALL, padding="same"), "takes numbers as its padding"),
        (lambda x: xp.max_pool(x, 8), "does not fit"),
        (lambda x: xp.avg_pool(x[0, 0], 2), "needs a batch, channels and a spatial axis"),
    ],
)
def test_bad_settings(formula, message):
    assert message in first_error(model_of("2,4,7,9"), converters=declared(formula)).desc()
    with pytest.raises(Onnx2TrtError, match=message):
        formula(X)
