import os

import pytest
from hypothesis import HealthCheck, settings

from onnx2trt_py.engine.backend import load_backend
from onnx2trt_py.engine.gpu import find_gpu

# For the whole run, since the first use of TensorRT settles it for the process.
os.environ.setdefault("NVIDIA_TF32_OVERRIDE", "0")

# The same few examples on every run. HYPOTHESIS_EXAMPLES=500 searches further.
settings.register_profile(
    "seeded",
    max_examples=int(os.environ.get("HYPOTHESIS_EXAMPLES", "10")),
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and (problem := find_gpu(load_backend()).problem):
        pytest.skip(f"needs a GPU: {problem}")


@pytest.fixture(scope="session")
def trt():
    return load_backend()
