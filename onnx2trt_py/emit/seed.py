"""The input by which an engine gets new random numbers. TensorRT-RTX starts its own generator afresh in every run."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from onnx2trt_py.backend.api import Network, Tensor, inputs_of

SEED_INPUT = "ONNXTRT_random_seed"
FIXED_SEED = np.array([0.25, 0.75], np.float32)
"""For checks, whose values must repeat. A seed is float32, so that TensorRT never wants it on the host."""


def new_seed() -> NDArray[Any]:
    return np.random.default_rng().random(FIXED_SEED.shape, np.float32)


def model_inputs_of(network: Network) -> list[Tensor]:
    return [tensor for tensor in inputs_of(network) if tensor.name != SEED_INPUT]
