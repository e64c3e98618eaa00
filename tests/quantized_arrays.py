"""Random operands for the tests of quantized operators."""

import ml_dtypes
import numpy as np
from hypothesis import strategies as st

BYTES = [np.dtype(np.int8), np.dtype(np.uint8)]
generators = st.integers(0, 1000).map(np.random.default_rng)


def steps(rng, dtype, shape=()):
    if "float" in np.dtype(dtype).name:
        return np.asarray(rng.uniform(-6, 6, shape)).astype(np.float32).astype(dtype)
    info = ml_dtypes.iinfo(dtype)
    return np.asarray(rng.integers(int(info.min), int(info.max) + 1, shape)).astype(dtype)


def scales(rng, shape=(), dtype=np.float32):
    return np.asarray(rng.uniform(0.01, 0.1, shape)).astype(dtype)
