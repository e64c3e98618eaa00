import numpy as np
import pytest

from onnx2trt_py.testing import check_node


@pytest.mark.parametrize(
    ("image", "kernel", "dynamic", "attributes"),
    [
        ((2, 4, 9), (6, 2, 3), {1: [0]}, {"group": 2, "strides": [2], "pads": [1, 2]}),
        ((2, 3, 7, 8), (2, 3, 2, 3), {0: [0, 1, 2, 3], 1: [0, 1, 2, 3]}, {"dilations": [2, 1], "strides": [1, 3]}),
        ((1, 2, 6, 7), (2, 1, 2, 4), {1: [2, 3]}, {"group": 2, "auto_pad": "SAME_LOWER", "strides": [2, 1]}),
        ((1, 2, 4, 5, 4), (3, 2, 2, 3, 1), {0: [2], 1: [2, 3]}, {"pads": [0, 1, 0, 1, 0, 0]}),
        ((1, 2, 5, 5), (3, 2, 3, 3), {1: [0, 1, 2, 3]}, {"kernel_shape": [3, 3]}),
    ],
)
def test_a_kernel_of_dynamic_shape(image, kernel, dynamic, attributes):
    rng = np.random.default_rng(0)
    operands = [rng.integers(-4, 5, shape).astype(np.float32) for shape in (image, kernel, kernel[:1])]
    check_node("Conv", *operands[: 2 if dynamic[1] == [0] else 3], dynamic=dynamic, static=False, **attributes)
