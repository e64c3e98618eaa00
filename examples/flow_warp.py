"""Bilinear warping of images [n, c, h, w] by a flow [n, 2, h, w] of x and y in pixels. Run this file to test it."""

import numpy as np

import onnx2trt_py
from onnx2trt_py import arrays as xp


@onnx2trt_py.converter("FlowWarp", domain="com.acme", reference=True)
def flow_warp(ctx, image, flow):
    batch, _, height, width = image.shape
    x = np.clip(xp.arange(width) + flow[:, 0], 0, width - 1)
    y = np.clip(xp.arange(height)[:, None] + flow[:, 1], 0, height - 1)
    result = 0
    for row in (np.floor(y), np.floor(y) + 1):
        for column in (np.floor(x), np.floor(x) + 1):
            weight = (1 - abs(y - row)) * (1 - abs(x - column))
            rows, columns = np.minimum(row, height - 1).astype(int), np.minimum(column, width - 1).astype(int)
            result = result + image[xp.arange(batch)[:, None, None], :, rows, columns] * weight[..., None]
    return np.moveaxis(result, -1, 1)


if __name__ == "__main__":
    from onnx2trt_py.testing import check_node

    random = np.random.default_rng(0)
    for batch, *size in ((1, 4, 5), (2, 30, 41)):
        image, flow = (random.standard_normal((batch, channels, *size), np.float32) for channels in (3, 2))
        check_node("FlowWarp", image, flow * 3, domain="com.acme")
    print("FlowWarp is right")
