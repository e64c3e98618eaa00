"""BEVFormer_tensorrt's plugins in numpy, as their float32 kernels define them, for `verify`."""

from __future__ import annotations

import numpy as np

from onnx2trt_py.model.tensors import Array
from onnx2trt_py.ops.mmdeploy import references as mmdeploy
from onnx2trt_py.ops.vision import references as plain


def rotate(x: Array, angle: Array, centre: Array, *, interpolation: int) -> Array:
    rows, columns = np.indices(x.shape[1:]) + 0.5
    pivot = complex(*centre.ravel().tolist())
    source = (columns + 1j * rows - pivot) * np.exp(1j * np.radians(angle.item())) + pivot
    grid = np.stack([source.real / x.shape[2], source.imag / x.shape[1]], -1) * 2 - 1
    return np.asarray(mmdeploy.grid_sampler(x[None], grid[None], interpolation_mode=interpolation)[0])


def grid_sampler(x: Array, grid: Array, **settings: int) -> Array:
    return mmdeploy.grid_sampler(x, np.moveaxis(grid.astype(np.float64), 1, -1) / 10, **settings)


def deformable_attention(value: Array, sizes: Array, anchors: Array, offsets: Array, logits: Array) -> Array:
    weights = np.exp(logits - np.logaddexp.reduce(logits.astype(np.float64), 3, keepdims=True))
    weights = weights.reshape(*logits.shape[:3], len(sizes), -1)
    locations = offsets.astype(np.float64).reshape(*weights.shape, 2) / sizes[:, None, ::-1]
    for point in range(weights.shape[4]):
        first = 2 * point % anchors.shape[3]
        locations[..., point, :] += anchors[:, :, :, None, first : first + 2]
    return plain.deformable_attention(value, sizes, np.cumsum([0, *sizes.prod(1)]), locations, weights)


def attention(query: Array, key: Array, value: Array) -> Array:
    return mmdeploy.scaled_dot_product_attention(query, key, value)[0]


def inverse(x: Array) -> Array:
    return np.linalg.inv(x.astype(np.float64))
