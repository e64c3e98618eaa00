"""Convolution with a kernel whose shape is known only at run time, which TensorRT's layer cannot take."""

from __future__ import annotations

from onnx2trt_py import arrays as xp
from onnx2trt_py.arrays.value import Value
from onnx2trt_py.ops.nn.windows import Window
from onnx2trt_py.symbolic.shapes import volume


def convolve_patches(x: Value, weights: Value, window: Window, group: int) -> Value:
    """A matrix product with the input's patches, which take the input's memory times the kernel's size."""
    x, window = window.padded(x)
    (batch, channels, *sizes), maps, counts = x.shape, weights.shape[0], window.output_sizes(x)
    taps = corners = xp.asarray(0, dtype=xp.int32)  # Positions in the flattened image.
    geometry = zip(sizes, window.kernel, counts, window.dilations, window.strides, strict=True)
    for size, length, count, dilation, stride in geometry:
        taps = taps[..., None] * size + xp.arange(length, dtype=xp.int32) * dilation
        corners = corners[..., None] * size + xp.arange(count, dtype=xp.int32) * stride
    positions = taps.reshape((taps.size, 1)) + corners.reshape((1, corners.size))
    patches = xp.take(x.reshape((batch, channels, volume(sizes))), positions, axis=2)
    depth = weights.shape[1] * taps.size
    products = weights.reshape((group, maps // group, depth)) @ patches.reshape((batch, group, depth, corners.size))
    return products.reshape((batch, maps, *counts))
