import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes

from onnx2trt_py.testing import check_node

generators = st.integers(0, 2**32).map(np.random.default_rng)
# numpy's function, the input's last dimension, and the attributes.
KINDS = {
    "real": (np.fft.fft, 1, {}),
    "complex": (np.fft.fft, 2, {}),
    "inverse": (np.fft.ifft, 2, {"inverse": 1}),
    "onesided": (np.fft.rfft, 1, {"onesided": 1}),
    "onesided inverse": (np.fft.irfft, 2, {"inverse": 1, "onesided": 1}),
}


def as_complex(x):
    x = x.astype(np.float64)
    return x[..., 0] + 1j * x[..., 1] if x.shape[-1] == 2 else x[..., 0]


def as_pairs(z):
    return np.stack([z.real, z.imag] if np.iscomplexobj(z) else [z], -1).astype(np.float32)


def tolerance(expected):
    """A transform's rounding error is spread over all bins, so it scales with the largest."""
    return {"expected": expected, "atol": 1e-5 * np.abs(expected).max()}


@given(
    st.sampled_from(list(KINDS)),
    array_shapes(max_dims=3, min_side=2, max_side=7),
    st.none() | st.integers(1, 9),
    st.sampled_from([(), (2,), (1, 2)]),
    generators,
)
def test_dft(kind, shape, length, constants, rng):
    function, parts, attributes = KINDS[kind]
    x, axis = rng.standard_normal((*shape, parts), np.float32), int(rng.integers(len(shape)))
    expected = tolerance(as_pairs(function(as_complex(x), length, axis)))
    axis -= x.ndim * int(rng.integers(2))
    dynamic = {0: range(len(shape))}
    check_node("DFT", x, length, axis, constants=constants, dynamic=dynamic, build=False, **attributes, **expected)


@pytest.mark.parametrize(
    ("kind", "length"), [("onesided", 160_000), ("complex", 10_007), ("inverse", 2048), ("onesided inverse", 1500)]
)
def test_long_signals(kind, length):
    function, parts, attributes = KINDS[kind]
    x = np.random.default_rng(0).standard_normal((1, length, parts), np.float32)
    expected = tolerance(as_pairs(function(as_complex(x))))
    check_node("DFT", x, opset=17, dynamic=length < 20_000 and [1], build=False, **attributes, **expected)


@given(
    st.integers(1, 12),
    st.integers(1, 5),
    st.sampled_from([(1, 0), (1, 1), (2, 0)]),
    st.booleans(),
    st.sampled_from([(), (1, 2, 3)]),
    generators,
)
def test_stft(length, hop, kind, windowed, constants, rng):
    parts, onesided = kind
    x = rng.standard_normal((2, length + rng.integers(20), parts), np.float32)
    window = rng.random(length, np.float32) if windowed else None
    frames = np.lib.stride_tricks.sliding_window_view(as_complex(x), length, 1)[:, ::hop]
    expected = tolerance(as_pairs((np.fft.rfft if onesided else np.fft.fft)(frames * (window if windowed else 1))))
    options = {"constants": constants, "dynamic": {0: [0, 1]}, "build": False}
    check_node("STFT", x, hop, window, length, onesided=onesided, **options, **expected)


def test_stft_of_ten_seconds_matches_onnxruntime():
    x = np.random.default_rng(0).uniform(-1, 1, (1, 160_000, 1)).astype(np.float32)
    window = np.hanning(512).astype(np.float32)
    check_node("STFT", x, 160, window, 512, constants=[1, 2, 3], dynamic=[0, 1], atol=2e-4)


@given(
    st.sampled_from(["HannWindow", "HammingWindow", "BlackmanWindow"]),
    st.integers(2, 600),
    st.booleans(),
    st.booleans(),
)
def test_windows(operator, size, periodic, constant):
    check_node(operator, size, periodic=int(periodic), constants=[0] * constant, build=False)


@pytest.mark.parametrize("constants", [(), range(5)])
@pytest.mark.parametrize("settings", [(80, 400, 16_000, 0.0, 8000.0), (40, 512, 22_050, 20.0, 7600.0)])
def test_mel_weight_matrix(settings, constants):
    check_node("MelWeightMatrix", *settings, constants=constants, build=False)
