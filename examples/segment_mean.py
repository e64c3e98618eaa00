"""The mean of the rows in each segment, as graph networks pool their nodes. Run this file to test it."""

import numpy as np

import onnx2trt_py
from onnx2trt_py import arrays as xp


@onnx2trt_py.converter("SegmentMean", domain="com.acme", reference=True)
def segment_mean(ctx, rows, segments, *, count: int):
    sums = xp.zeros((count, rows.shape[1]), dtype=rows.dtype).at[segments].add(rows)
    sizes = xp.zeros(count, dtype=rows.dtype).at[segments].add(1)
    return sums / np.maximum(sizes, 1)[:, None]


if __name__ == "__main__":
    from onnx2trt_py.testing import check_node

    random = np.random.default_rng(0)
    for length, width, count in ((6, 2, 4), (700, 16, 30)):
        rows, segments = random.standard_normal((length, width), np.float32), random.integers(0, count, length)
        check_node("SegmentMean", rows, segments, domain="com.acme", count=count, dynamic=[0])
    print("SegmentMean is right")
