"""`h[t] = decay[t] * h[t - 1] + x[t]`, the core of state-space models, as a scan. Run this file to test it."""

import numpy as np

import onnx2trt_py
from onnx2trt_py import arrays as xp


def step_by_step(decay, x):
    h = x.copy()
    for t in range(1, h.shape[1]):
        h[:, t] += decay[:, t] * h[:, t - 1]
    return h


@onnx2trt_py.converter("LinearRecurrence", domain="com.acme", reference=step_by_step)
def linear_recurrence(ctx, decay, x):
    def combine(earlier, later):
        return earlier[0] * later[0], earlier[1] * later[0] + later[1]

    return xp.associative_scan(combine, (decay, x), axis=1)[1]


if __name__ == "__main__":
    from onnx2trt_py.testing import check_node

    for shape in ((1, 7, 4), (2, 500, 16)):
        check_node("LinearRecurrence", *np.random.default_rng(0).random((2, *shape), np.float32), domain="com.acme")
    print("LinearRecurrence is right")
