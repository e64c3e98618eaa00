import functools

import pytest

from onnx2trt_py import build
from onnx2trt_py.engine.gpu import find_gpu


@pytest.fixture(scope="session")
def built(trt):
    """`build`, for the GPU if there is one."""
    return functools.partial(build, device=0 if find_gpu(trt).usable else "cpu")
