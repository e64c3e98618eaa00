"""Layers that slide a window: convolution, deconvolution and pooling."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from onnx2trt_py.backend.api import Layer
from onnx2trt_py.evaluator.arrays import Array, along, pad_or_crop, widen
from onnx2trt_py.evaluator.step import Step, computes_in_float32, in_float32, require

_COLUMN_BUFFER_ELEMENTS = 1 << 22


@dataclass(frozen=True)
class _Axis:
    """How the window moves along one spatial axis."""

    size: int
    stride: int
    dilation: int
    before: int
    after: int
    positions: int

    @property
    def reach(self) -> int:
        """The length that all positions of the window cover together."""
        return (self.positions - 1) * self.stride + (self.size - 1) * self.dilation + 1

    def visits(self, tap: int) -> slice:
        """The places that one element of the window passes over."""
        first = tap * self.dilation
        return slice(first, first + self.positions * self.stride, self.stride)


def _split(total: int, mode: str) -> tuple[int, int]:
    less = total // 2
    return (less, total - less) if mode == "SAME_UPPER" else (total - less, less)


def _axes(layer: Layer, lengths: Sequence[int], window: Sequence[int], dilations: Sequence[int]) -> list[_Axis]:
    mode, axes = layer.padding_mode.name, []
    settings = zip(lengths, window, layer.stride_nd, dilations, layer.pre_padding, layer.post_padding, strict=True)
    for length, size, stride, dilation, before, after in settings:
        extent = (size - 1) * dilation + 1
        if mode.startswith("SAME"):
            positions = -(-length // stride)
            before, after = _split(max((positions - 1) * stride + extent - length, 0), mode)
        else:
            room = length + before + after - extent
            positions = (-(-room // stride) if mode == "EXPLICIT_ROUND_UP" else room // stride) + 1
            require(positions >= 0, f"a window of {extent} does not fit a padded length of {length + before + after}")
        axes.append(_Axis(size, stride, dilation, before, after, positions))
    return axes


def _taps(x: Array, axes: Sequence[_Axis]) -> list[Array]:
    """For each element of the window, a view of what it meets at every position."""
    whole = [slice(None)] * (x.ndim - len(axes))
    return [x[(*whole, *map(_Axis.visits, axes, tap))] for tap in np.ndindex(*(a.size for a in axes))]


def _padded(x: Array, axes: Sequence[_Axis], value: Any = 0) -> Array:
    after = [max(a.reach - a.before - n, 0) for a, n in zip(axes, x.shape[-len(axes) :], strict=True)]
    return pad_or_crop(x, [a.before for a in axes], after, value)


def _add_bias(step: Step, y: Array, bias: Array | None, rank: int) -> Array:
    bias = widen(step.weights("bias")) if bias is None else bias
    return y + along(bias, 0, rank + 1) if bias.size else y


@computes_in_float32("CONVOLUTION")
def convolution(
    step: Step, x: Array, kernel: Array | None = None, bias: Array | None = None, sums: Any = np.float64
) -> Array:
    """With `sums` of float32, BLAS rounds equal channels differently, which a GPU does not."""
    layer, window = step.layer, tuple(step.layer.kernel_size_nd)
    rank, groups, maps = len(window), layer.num_groups, layer.num_output_maps
    batch, depth = x.shape[: -rank - 1], x.shape[-rank - 1] // groups
    axes = _axes(layer, x.shape[-rank:], window, layer.dilation_nd)
    grid = [axis.positions for axis in axes]
    kernel = widen(step.weights("kernel")) if kernel is None else kernel
    kernel = kernel.reshape(groups, maps // groups, depth, math.prod(window))

    taps = _taps(_padded(x, axes), axes)
    # One matrix product for as many taps as fit the buffer.
    at_once = max(_COLUMN_BUFFER_ELEMENTS // max(taps[0].size, 1), 1)
    kernel = kernel.astype(sums, copy=False)
    y = np.zeros((*batch, groups, maps // groups, math.prod(grid)), sums)
    for first in range(0, len(taps), at_once):
        chunk = taps[first : first + at_once]
        columns = np.stack(chunk, -rank - 1).reshape(*batch, groups, depth * len(chunk), math.prod(grid))
        y += kernel[..., first : first + at_once].reshape(groups, maps // groups, depth * len(chunk)) @ columns
    return _add_bias(step, y.astype(np.float32, copy=False).reshape(*batch, maps, *grid), bias, rank)


quick_convolution = in_float32(functools.partial(convolution, sums=np.float32))


@computes_in_float32("DECONVOLUTION")
def deconvolution(step: Step, x: Array, kernel: Array | None = None, bias: Array | None = None) -> Array:
    layer, window = step.layer, tuple(step.layer.kernel_size_nd)
    rank, groups, maps = len(window), layer.num_groups, layer.num_output_maps
    batch, depth, grid = x.shape[: -rank - 1], x.shape[-rank - 1] // groups, x.shape[-rank:]
    settings = zip(window, layer.stride_nd, layer.dilation_nd, layer.pre_padding, layer.post_padding, grid, strict=True)
    axes = [_Axis(*setting) for setting in settings]
    kernel = widen(step.weights("kernel")) if kernel is None else kernel
    kernel = kernel.reshape(groups, depth, maps // groups, math.prod(window)).transpose(3, 0, 2, 1).copy()

    columns = x.reshape(*batch, groups, depth, math.prod(grid))
    y = np.zeros((*batch, maps, *(max(axis.reach, 0) for axis in axes)), np.float32)
    for weights, tap in zip(kernel, _taps(y, axes), strict=True):
        tap += (weights @ columns).reshape(tap.shape)
    mode = layer.padding_mode.name
    crops = [
        _split(max(a.reach - a.positions * a.stride, 0), mode) if mode.startswith("SAME") else (a.before, a.after)
        for a in axes
    ]
    return _add_bias(step, pad_or_crop(y, [-low for low, _ in crops], [-high for _, high in crops]), bias, rank)


@computes_in_float32("POOLING")
def pooling(step: Step, x: Array) -> Any:
    layer, window = step.layer, tuple(step.layer.window_size_nd)
    axes = _axes(layer, x.shape[-len(window) :], window, [1] * len(window))
    if layer.type.name == "MAX":
        return _largest(x, axes)
    average = _average(x, axes, layer.average_count_excludes_padding)
    if layer.type.name == "AVERAGE":
        return average
    return (1 - layer.blend_factor) * _largest(x, axes) + layer.blend_factor * average


def _largest(x: Array, axes: Sequence[_Axis]) -> Any:
    lowest = np.iinfo(x.dtype).min if x.dtype.kind in "iu" else -np.inf
    return functools.reduce(np.maximum, _taps(_padded(x, axes, lowest), axes))


def _average(x: Array, axes: Sequence[_Axis], exclude_padding: bool) -> Any:
    total = functools.reduce(np.add, _taps(_padded(x.astype(np.float64), axes), axes))
    for index, axis in enumerate(axes, x.ndim - len(axes)):
        # What a rounded-up window covers beyond the padding never counts.
        low, high = (0, x.shape[index]) if exclude_padding else (-axis.before, x.shape[index] + axis.after)
        starts = np.arange(axis.positions) * axis.stride - axis.before
        total = total / along(np.clip(starts + axis.size, low, high) - np.clip(starts, low, high), index, x.ndim)
    return total
