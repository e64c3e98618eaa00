"""Inputs like a detector's, for the tests of the vendors' plugins."""

import numpy as np

from onnx2trt_py.testing import check_node


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)


def uniform(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).random(shape, np.float32)


def crowded(*shape, extent=1.0):
    """Corner boxes [*shape, 4], of which many overlap and some leave the picture."""
    low = uniform(*shape, 2) * 0.7 - 0.1
    return np.concatenate([low, low + 0.2 + uniform(*shape, 2, seed=1) * 0.4], -1) * np.float32(extent)


def regions(count, batch, extent):
    """Rows of image, left, top, right and bottom, from tiny to nearly the whole picture."""
    low = (uniform(count, 2) * 0.6 - 0.1) * extent
    sizes = np.geomspace(0.02, 0.9, count)[:, None] * (0.6 + uniform(count, 2, seed=1) * 0.6) * extent
    return np.column_stack([np.arange(count) % batch, low, low + sizes]).astype(np.float32)


def deformable_attention_inputs(dtype=np.float32):
    sizes, starts = np.int64([[4, 5], [2, 3], [1, 1]]), np.int64([0, 20, 26])
    locations, weights = uniform(2, 5, 3, 3, 2, 2) * 1.6 - 0.3, uniform(2, 5, 3, 3, 2)
    return normal(2, 27, 3, 4).astype(dtype), sizes, starts, locations.astype(dtype), weights.astype(dtype)


def deform_conv_inputs(stride, padding, dilation, groups, offset_groups):
    """x, offset, mask, weight and bias."""
    window = zip((6, 7), (3, 2), stride, padding, dilation, strict=True)
    size = [(n + 2 * p - d * (k - 1) - 1) // s + 1 for n, k, s, p, d in window]
    offset, mask = normal(2, 12 * offset_groups, *size) * 2, uniform(2, 6 * offset_groups, *size)
    return normal(2, 4, 6, 7), offset, mask, normal(6, 4 // groups, 3, 2), normal(6)


WINDOWS = [([1, 1], [1, 1], [1, 1], 1, 1), ([2, 1], [0, 2], [1, 2], 2, 4)]


def check_plugin(operator, /, *inputs, **settings):
    """Against the operator's reference. Without a GPU, only the cases in tests/models/ build an engine."""
    return check_node(operator, *inputs, **{"build": False, "static": settings.get("dynamic") is False} | settings)
