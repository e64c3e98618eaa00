"""A new operator in plain numpy. Run this file to test it."""

import numpy as np

import onnx2trt_py


@onnx2trt_py.converter("BiasSwish", domain="com.acme")
def bias_swish(ctx, x, bias, *, beta: float = 1.0):
    y = x + bias
    return y / (1 + np.exp(-beta * y))


if __name__ == "__main__":
    from onnx2trt_py.testing import check_node

    x = np.linspace(-3, 3, 24, dtype=np.float32).reshape(2, 3, 4)
    bias = np.array([0.5, -1, 0, 2], np.float32)
    expected = (x + bias) / (1 + np.exp(-1.702 * (x + bias)))
    check_node("BiasSwish", x, bias, domain="com.acme", beta=1.702, constants=[1], expected=expected)
    print("BiasSwish is right")
