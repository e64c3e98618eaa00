"""PyTorch's adaptive average pooling, which ONNX lacks when the output size does not divide the input's.

The windows then differ in length and overlap, so each is taken as a difference of running sums.
The same code serves static and dynamic image sizes. Run this file to test it.
"""

import math

import numpy as np

import onnx2trt_py
from onnx2trt_py import arrays as xp


@onnx2trt_py.converter("AdaptiveAveragePool", domain="com.acme")
def adaptive_average_pool(ctx, x, *, output_size: list[int]):
    y = x.astype(np.float32)  # Running sums need the precision.
    for axis, count in enumerate(output_size, start=x.ndim - len(output_size)):
        length = x.shape[axis]
        window = xp.arange(count)
        first, end = window * length // count, ((window + 1) * length + count - 1) // count
        sums = xp.cumulative_sum(y, axis=axis, include_initial=True)
        sizes = (end - first).reshape([count] + [1] * (x.ndim - 1 - axis))
        y = (np.take(sums, end, axis) - np.take(sums, first, axis)) / sizes
    return y.astype(x.dtype)


def in_numpy(x, height, width):
    def window(index, length, count):
        return slice(index * length // count, math.ceil((index + 1) * length / count))

    y = np.empty((*x.shape[:-2], height, width), x.dtype)
    for i, j in np.ndindex(height, width):
        y[..., i, j] = x[..., window(i, x.shape[-2], height), window(j, x.shape[-1], width)].mean((-2, -1))
    return y


if __name__ == "__main__":
    from onnx2trt_py.testing import check_node

    x = np.random.default_rng(0).standard_normal((2, 3, 11, 7), np.float32)
    check_node("AdaptiveAveragePool", x, domain="com.acme", output_size=[4, 3], expected=in_numpy(x, 4, 3))
    print("AdaptiveAveragePool is right")
