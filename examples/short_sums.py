"""Built-in operators replaced, to trade speed for accuracy. Run this file to test it.

Even without TF32, TensorRT-RTX's float32 products come out smaller by a share that grows with the length of their sums.
Here each sum is taken in short parts.
"""

import numpy as np

import onnx2trt_py

TERMS = 288


def parts(length, terms_each=1):
    step = max(TERMS // terms_each, 1)
    return [slice(start, start + step) for start in range(0, length, step)]


@onnx2trt_py.converter("Conv", register=False)
def conv(ctx, x, w, bias=None, *, group: int = 1, **window):
    if group > 1 or w.constant is None:
        return ctx.op.Conv(x, w, bias, group=group, **window)
    first, *rest = parts(w.shape[1], w[0, 0].size)
    y = ctx.op.Conv(x[:, first], w[:, first], bias, **window)
    return sum((ctx.op.Conv(x[:, part], w[:, part], **window) for part in rest), y)


@onnx2trt_py.converter("Gemm", since=7, register=False)
def gemm(ctx, a, b, c=None, *, alpha=1.0, beta=1.0, transA=0, transB=0):
    a, b = a.T if transA else a, b.T if transB else b
    y = a @ b if b.constant is None else sum(a[:, part] @ b[part] for part in parts(b.shape[0]))
    return y * alpha if c is None else y * alpha + c * beta


if __name__ == "__main__":
    from onnx2trt_py.testing import check_node

    def normal(*shape):
        return np.random.default_rng(shape).standard_normal(shape, np.float32)

    given = {"constants": [1, 2], "converters": [conv, gemm], "dynamic": [0]}
    check_node("Conv", normal(2, 80, 5, 5), normal(8, 80, 3, 3) / 30, normal(8), pads=[1, 1, 1, 1], **given)
    check_node("Gemm", normal(2, 700), normal(8, 700) / 30, normal(8), transB=1, **given)
    print("Each is right in short parts")
