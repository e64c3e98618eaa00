"""PyTorch's adaptive average pooling, which ONNX lacks when the output size does not divide the input's.

The windows then differ in length and overlap, so each axis is multiplied by a matrix that holds them.
The same code serves static and dynamic image sizes. Run this file to test it.
"""

import math

import numpy as np

import onnx2trt_py


@onnx2trt_py.converter("AdaptiveAveragePool", domain="com.acme")
def adaptive_average_pool(ctx, x, *, output_size: list[int]):
    height, width = output_size
    rows = windows(ctx, x.shape[-2], height, x.dtype)
    columns = windows(ctx, x.shape[-1], width, x.dtype)
    return ctx.op.MatMul(rows, ctx.op.MatMul(x, columns.transpose([1, 0])))


def windows(ctx, length, count, dtype):
    """[count, length]: row i averages the elements that overlap the i-th of `count` equal parts."""
    part = ctx.op.Range(0, count, 1)[:, None]
    element = ctx.op.Range(0, length, 1)
    overlaps = ((element + 1) * count > part * length) & (element * count < (part + 1) * length)
    weights = overlaps.astype(dtype)
    return weights / ctx.op.ReduceSum(weights, [1])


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
