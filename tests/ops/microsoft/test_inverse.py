import numpy as np
import pytest

from onnx2trt_py.testing import check_node


@pytest.mark.parametrize("shape", [(1, 1), (3, 2, 2), (2, 3, 7, 7)])
def test_inverse(shape):
    x = np.random.default_rng(0).normal(size=shape).astype(np.float32)
    x[..., 0, 0] *= shape[-1] == 1  # The first pivot needs a swap.
    expected = np.linalg.inv(x.astype(np.float64)).astype(np.float32)
    check_node("Inverse", x, domain="com.microsoft", expected=expected, rtol=1e-3, atol=1e-4)
