"""A converter that adds TensorRT's layers itself. Run this file to test it."""

import numpy as np

import onnx2trt_py


@onnx2trt_py.converter("TopKMean", domain="com.acme")
def top_k_mean(ctx, x, *, k: int, axis: int = -1):
    axes = 1 << (axis % x.rank)
    top = ctx.network.add_topk(ctx.tensor(x), ctx.trt.TopKOperation.MAX, k, axes)
    mean = ctx.network.add_reduce(top.get_output(0), ctx.trt.ReduceOperation.AVG, axes, keep_dims=False)
    return mean.get_output(0)


if __name__ == "__main__":
    from onnx2trt_py.testing import check_node

    x = np.random.default_rng(0).standard_normal((4, 10), np.float32)
    check_node("TopKMean", x, domain="com.acme", k=3, expected=np.sort(x)[:, -3:].mean(-1))
    print("TopKMean is right")
