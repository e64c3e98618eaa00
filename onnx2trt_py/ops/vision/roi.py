"""Pooling over regions of interest."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from onnx2trt_py import arrays as xp
from onnx2trt_py.arrays import primitives as p
from onnx2trt_py.arrays.primitives import guards
from onnx2trt_py.arrays.primitives.barriers import stored
from onnx2trt_py.arrays.value import Value
from onnx2trt_py.errors import invalid
from onnx2trt_py.importer.context import Context
from onnx2trt_py.importer.registry import converter
from onnx2trt_py.ops.vision.interpolation import as_indices, kernel_weights, neighbours
from onnx2trt_py.symbolic.shapes import Dim, is_static

_SAMPLES_NEAR_A_PIXEL = 6  # Adaptive samples lie over half a pixel apart, so at most four are within its reach.
_MAX_SPELLED_OUT_SAMPLES = 3  # Along each axis. A bin then has 36 taps.
_PARTS, _WARP = 4, 32


class _Bins(NamedTuple):
    """The regions along one axis. The values broadcast to [regions, bins, 1]."""

    length: Dim
    starts: Value
    size: Value
    samples: Value

    def coordinates(self, numbers: Value) -> Value:
        return self.starts + (numbers + 0.5) * self.size / xp.maximum(self.samples, 1)

    def is_near(self, coordinates: Value) -> Value:
        return ~((coordinates < -1) | (coordinates > self.length))

    def taps(self, numbers: Value) -> tuple[Value, Value]:
        """The pixels that these samples of each bin read, and their weights: [regions, bins, 2 * samples]."""
        coordinates = self.coordinates(numbers)
        inside = xp.clip(coordinates, 0, self.length - 1)
        positions = neighbours(inside, 1)
        weights = xp.where(
            self.is_near(coordinates)[..., None], kernel_weights("linear", positions - inside[..., None]), 0
        )
        merged = (*coordinates.shape[:2], 2 * coordinates.shape[2])
        return as_indices(positions, self.length).reshape(merged), weights.reshape(merged)

    def shares(self) -> Value:
        """What each pixel adds to the mean of each bin, whatever the number of samples: [regions, bins, length]."""
        pixels, count = xp.arange(self.length, dtype=xp.float32), xp.maximum(self.samples, 1)
        first = xp.maximum(xp.floor((pixels - 1 - self.starts) * count / xp.maximum(self.size, 1e-30) - 0.5), 0)
        numbers = first + xp.arange(_SAMPLES_NEAR_A_PIXEL, dtype=xp.float32)[:, None, None, None]
        coordinates = self.coordinates(numbers)
        weights = kernel_weights("linear", xp.clip(coordinates, 0, self.length - 1) - pixels)
        return xp.sum(xp.where(self.is_near(coordinates) & (numbers < self.samples), weights, 0), axis=0) / count


@converter("RoiAlign")
def roi_align_without_offset(
    ctx: Context,
    x: Value,
    rois: Value,
    batch_indices: Value,
    *,
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
) -> Value:
    return roi_align(
        ctx,
        x,
        rois,
        batch_indices,
        coordinate_transformation_mode="output_half_pixel",
        mode=mode,
        output_height=output_height,
        output_width=output_width,
        sampling_ratio=sampling_ratio,
        spatial_scale=spatial_scale,
    )


@converter("RoiAlign", since=16)
def roi_align(
    ctx: Context,
    x: Value,
    rois: Value,
    batch_indices: Value,
    *,
    coordinate_transformation_mode: str = "half_pixel",
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
) -> Value:
    if mode not in ("avg", "max") or coordinate_transformation_mode not in ("half_pixel", "output_half_pixel"):
        raise invalid(f"unknown mode {mode!r} or {coordinate_transformation_mode!r}")
    if x.rank != 4 or rois.rank != 2 or min(output_height, output_width, sampling_ratio + 1) < 1:
        raise invalid(f"cannot pool regions {rois!r} of {x!r} to {output_height} by {output_width}")
    count, centred = rois.shape[0], coordinate_transformation_mode == "half_pixel"
    if count == 0:
        return xp.zeros((0, x.shape[1], output_height, output_width), dtype=x.dtype)
    corners = rois.astype(xp.float32).reshape((count, 1, 4)) * spatial_scale - 0.5 * centred
    images, outside = _guarded(x, batch_indices.reshape((count,)))

    def bins(column: int, number: int, length: Dim) -> _Bins:
        start, end = corners[..., column : column + 1], corners[..., column + 2 : column + 3]
        size = (end - start if centred else xp.maximum(end - start, 1)) / number
        samples = ctx.literal(sampling_ratio, xp.float32) if sampling_ratio else xp.ceil(size)
        return _Bins(length, start + xp.arange(number, dtype=xp.float32)[:, None] * size, size, samples)

    rows, columns = bins(1, output_height, x.shape[2]), bins(0, output_width, x.shape[3])
    if 0 < sampling_ratio <= _MAX_SPELLED_OUT_SAMPLES and not ctx.loop_depth:  # Its barriers are scatters.
        parts = _tap_by_tap(x, images, rows, columns, sampling_ratio, mode)
        return xp.concat([stored(guards.spoil_taken(y, outside, 3)).transpose([0, 3, 1, 2]) for y in parts], axis=1)
    y = _aligned(ctx, x, images, rows, columns, mode, sampling_ratio, (count, output_height, output_width, x.shape[1]))
    return guards.spoil_taken(y, outside, 3)


def _guarded(x: Value, images: Value) -> tuple[Value, Value | None]:
    images, outside = guards.guard_lengths(images, x.shape[0] - 1, "a batch index is out of range")
    return images.astype(xp.int32), outside


def _aligned(
    ctx: Context,
    x: Value,
    images: Value,
    rows: _Bins,
    columns: _Bins,
    mode: str,
    sampling_ratio: int,
    result_shape: Sequence[Dim],
) -> Value:
    if mode == "avg" and not sampling_ratio:
        return _weighted_sums(x, images, rows.shares(), columns.shares())
    read = _reader(x, images)

    def pooled(operation: str, row_numbers: Value, column_numbers: Value) -> Value:
        (ys, y_weights), (xs, x_weights) = rows.taps(row_numbers), columns.taps(column_numbers)
        weights = y_weights[:, :, None, :, None] * x_weights[:, None, :, None, :]
        return p.reduce(operation, read(ys, xs) * weights[..., None], [3, 4])

    if sampling_ratio:
        numbers = xp.arange(sampling_ratio, dtype=xp.float32)
        y = pooled("MAX", numbers, numbers) if mode == "max" else pooled("SUM", numbers, numbers) / sampling_ratio**2
    else:
        y = _largest(lambda i, j: pooled("MAX", i, j), rows.samples, columns.samples, result_shape)
    return y.astype(x.dtype).transpose([0, 3, 1, 2])


@converter("MaxRoiPool")
def max_roi_pool(
    ctx: Context, x: Value, rois: Value, *, pooled_shape: Sequence[int], spatial_scale: float = 1.0
) -> Value:
    if x.rank != 4 or rois.rank != 2 or len(pooled_shape) != 2 or min(pooled_shape) < 1:
        raise invalid(f"cannot pool regions {rois!r} of {x!r} to {list(pooled_shape)}")
    count = rois.shape[0]
    result_shape = (count, *pooled_shape, x.shape[1])
    if count == 0:
        return xp.zeros(result_shape, dtype=x.dtype).transpose([0, 3, 1, 2])
    table = rois.astype(xp.float32).reshape((count, 1, 5))
    scaled = table * spatial_scale
    corners = xp.sign(scaled) * xp.floor(abs(scaled) + 0.5)

    def bins(column: int, number: int, length: Dim) -> tuple[Value, Value]:
        start, end = corners[..., column : column + 1], corners[..., column + 2 : column + 3]
        size, steps = xp.maximum(end - start + 1, 1) / number, xp.arange(number, dtype=xp.float32)[:, None]
        first = xp.clip(xp.floor(steps * size) + start, 0, length)
        return first, xp.clip(xp.ceil((steps + 1) * size) + start, 0, length) - first

    (top, heights), (left, widths) = bins(2, pooled_shape[0], x.shape[2]), bins(1, pooled_shape[1], x.shape[3])
    images, outside = _guarded(x, table[:, 0, 0].astype(xp.int32))
    read = _reader(x, images)

    def pixel(i: Value, j: Value) -> Value:
        return read(as_indices(top + i, x.shape[2]), as_indices(left + j, x.shape[3])).reshape(result_shape)

    y = _largest(pixel, heights, widths, result_shape).astype(x.dtype).transpose([0, 3, 1, 2])
    return guards.spoil_taken(y, outside, 3)


def _tap_by_tap(x: Value, images: Value, rows: _Bins, columns: _Bins, samples: int, mode: str) -> list[Value]:
    """[regions, rows, columns, channels] from one elementwise kernel, which is several times as fast as a reduction.

    Many channels come in several parts, so that a thread finds a tap's place and weight once for all of them.
    What is stored stays out of that kernel: the input's transposition, and the arithmetic on coordinates.
    """
    pixels, numbers = stored(_pixels(x)), xp.arange(samples, dtype=xp.float32)
    (ys, y_weights), (xs, x_weights) = rows.taps(numbers), columns.taps(numbers)
    starts, y_weights, xs, x_weights = map(stored, (_row_starts(x, images, ys), y_weights, xs, x_weights))
    combine, taps = xp.maximum if mode == "max" else xp.add, range(2 * samples)
    places = [[starts[:, :, None, i] + xs[:, None, :, j] for j in taps] for i in taps]
    down, across = [y_weights[:, :, None, i, None] for i in taps], [x_weights[:, None, :, j, None] for j in taps]

    def pooled(part: Value) -> Value:
        def row(i: int) -> Value:
            return functools.reduce(combine, (part[places[i][j]].astype(xp.float32) * across[j] for j in taps))

        y = functools.reduce(combine, (row(i) * down[i] for i in taps))  # No weight is negative.
        return (y if mode == "max" else y / samples**2).astype(x.dtype)

    channels = x.shape[1]
    if not isinstance(channels, int) or channels % (_PARTS * _WARP):
        return [pooled(pixels)]
    return [pooled(p.cut_along(pixels, 1, part * channels // _PARTS, channels // _PARTS)) for part in range(_PARTS)]


def _pixels(x: Value) -> Value:
    """Of all images, each as a row of channels."""
    batch, channels, height, width = x.shape
    return x.transpose([0, 2, 3, 1]).reshape((batch * height * width, channels))


def _row_starts(x: Value, images: Value, rows: Value) -> Value:
    """Where these rows of each region's image begin among the `_pixels`."""
    return (images[:, None, None] * x.shape[2] + rows) * x.shape[3]


def _reader(x: Value, images: Value) -> Callable[[Value, Value], Value]:
    """Reads rows [R, H, I] and columns [R, W, J] of each region's image, as [R, H, W, I, J, channels]."""
    pixels = _pixels(x)

    def read(rows: Value, columns: Value) -> Value:
        places = _row_starts(x, images, rows)[:, :, None, :, None] + columns[:, None, :, None, :]
        return pixels[places].astype(xp.float32)

    return read


def _largest(sample: Callable[[Value, Value], Value], heights: Value, widths: Value, shape: Sequence[Dim]) -> Value:
    """The maximum of `sample(i, j)` over each bin's `heights` by `widths` samples, and 0 for a bin without any."""
    most_rows, most_columns = (xp.clip(counts.max(), 0, 2**15).astype(xp.int32) for counts in (heights, widths))
    total = most_rows * most_columns

    def step(number: Value, best: Value) -> list[Value]:
        i, j = (index.astype(xp.float32) for index in (p.divide(number, most_columns), number % most_columns))
        found = sample(xp.minimum(i, heights - 1), xp.minimum(j, widths - 1))  # A smaller bin repeats its last sample.
        return [number + 1 < total, number + 1, xp.maximum(best, found)]

    _, best = p.while_loop(step, total > 0, xp.asarray(0, dtype=xp.int32), xp.full(shape, -np.inf, dtype=xp.float32))
    return xp.where((heights > 0)[..., None] & (widths > 0)[:, None], best, 0)


def _weighted_sums(x: Value, images: Value, rows: Value, columns: Value) -> Value:
    """`rows @ image @ columns.T` for each region and channel."""
    if is_static(x.shape[2:]) and x.shape[3] > x.shape[2]:  # The shorter axis stays in the intermediate.
        return _weighted_sums(x.transpose([0, 1, 3, 2]), images, columns, rows).transpose([0, 1, 3, 2])
    (batch, channels, height, width), (count, bins, _) = x.shape, rows.shape
    if batch != 1:
        own = images[:, None, None, None] == xp.arange(batch, dtype=xp.int32)[:, None]
        rows = xp.where(own, rows[:, :, None], 0)
    stacked = x.transpose([0, 2, 3, 1]).reshape((batch * height, width * channels))
    strips = p.weighted_sums(rows.astype(x.dtype).reshape((count * bins, batch * height)), stacked)
    # The strips are large, and a second precise product would copy them several times. This reduction copies nothing.
    strips, shares = strips.reshape((count, bins, 1, width, channels)), columns[:, None, :, :, None]
    y = xp.sum(xp.where(shares == 0, 0, strips.astype(xp.float32) * shares), axis=3)
    return y.astype(x.dtype).transpose([0, 3, 1, 2])
