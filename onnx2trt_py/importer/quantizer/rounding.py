"""Rounds weights: to the nearest step, or so that the errors cancel on the inputs that were seen, as GPTQ does."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import ml_dtypes
import numpy as np

from onnx2trt_py.model.tensors import Array, DType
from onnx2trt_py.settings.scales import Rounding
from onnx2trt_py.symbolic import dtypes

BLOCK = 64
"""So many INT4 weights share a scale. Every release of TensorRT has kernels for that."""

SMALLEST_SCALE = float(np.finfo(np.float32).tiny)
_SMALLEST_HALF = 2.0**-24
_BLOCK_RANGES = (1.0, 0.93, 0.86, 0.79)  # The shares of a block's largest number that are tried as its range.
_PANEL = 64
_CHUNK = 1 << 18  # Elements.


class Grid(NamedTuple):
    """The numbers that a type holds."""

    dtype: DType
    lowest: float
    highest: float

    def nearest(self, x: Array) -> Array:
        x = np.minimum(np.maximum(x, self.lowest), self.highest)
        if self.dtype != dtypes.FP8:
            return np.rint(x, out=x)
        # A float32 sum keeps 3 bits of a term that is 2**20 times smaller. This is ten times as fast as a cast.
        large = np.maximum((x.view(np.int32) & 0x7F800000).view(np.float32), 2.0**-6) * np.float32(1.5 * 2**20)
        return np.asarray(x + large - large)

    def as_bytes(self, steps: Array) -> Array:
        return steps.astype(self.dtype).view(np.int8) if self.dtype == dtypes.FP8 else steps.astype(np.int8)

    def from_bytes(self, steps: Array) -> Array:
        return steps.view(self.dtype) if self.dtype == dtypes.FP8 else steps.astype(self.dtype, copy=False)

    def restored(self, weights: Rounding) -> Array:
        """What the engine multiplies by."""
        assert weights.steps is not None
        numbers = np.arange(256, dtype=np.uint8).view(self.dtype if self.dtype == dtypes.FP8 else np.int8)
        steps = numbers.astype(np.float32)[weights.steps.view(np.uint8)].reshape(*weights.scale.shape, -1)
        return np.asarray(steps * weights.scale[..., None]).reshape(weights.steps.shape)


GRIDS = {"int8": Grid(dtypes.INT8, -127, 127), "fp8": Grid(dtypes.FP8, -448, 448), "int4": Grid(dtypes.INT4, -8, 7)}


class Feedback(NamedTuple):
    """For some columns: the order in which to round them, and how much of each one's error the later ones make up."""

    order: Array
    shares: Array

    @classmethod
    def of(cls, moments: Array, first: int, damping: float) -> Feedback:
        """From the inputs' second moments. Damping keeps it from trusting correlations that are only chance."""
        energy = moments.diagonal().astype(np.float64)
        rising = np.argsort(energy, kind="stable")  # The largest inputs are rounded first, with most left to help.
        size = np.sqrt(np.maximum(energy[rising], max(energy.max() * 1e-12, 1e-30))).astype(np.float32)
        correlations = moments[np.ix_(rising, rising)] / size / size[:, None]
        np.fill_diagonal(correlations, 1 + damping)
        lower = np.linalg.cholesky(correlations) * size[:, None]
        return cls(first + rising[::-1], np.ascontiguousarray((lower / lower.diagonal()).T[::-1, ::-1]))


def round_weights(
    rows: Array,
    grid: Grid,
    feedback: Sequence[Feedback] = (),
    smoothing: Array | None = None,
    energy: Array | None = None,
) -> Rounding:
    """`smoothing` and `energy`, the inputs' mean squares, have a number for each column."""
    sketch, rows = sketch_of(rows), rows if smoothing is None else rows / smoothing
    if grid.dtype == dtypes.INT4:
        at_once = max(_CHUNK // rows.shape[1], 1)
        scale = np.concatenate(
            [_block_scales(rows[i : i + at_once], grid, energy) for i in range(0, len(rows), at_once)]
        )
    else:
        scale = np.maximum(rows.max(1, keepdims=True), -rows.min(1, keepdims=True)) / np.float32(grid.highest)
        scale[scale < SMALLEST_SCALE] = 1
    if not feedback:
        steps = grid.nearest(rows.reshape(*scale.shape, -1) / scale[..., None]).reshape(rows.shape)
        return Rounding(scale, None, grid.as_bytes(steps), sketch)
    columns, scales = np.ascontiguousarray(rows.T), np.ascontiguousarray(scale.T)
    rounded = np.empty(columns.shape, np.int8)
    for order, shares in feedback:
        blocks = order // (len(columns) // len(scales))
        rounded[order] = grid.as_bytes(_with_feedback(columns[order], [scales[i] for i in blocks], shares, grid))
    return Rounding(scale, None, rounded.T, sketch)


def _with_feedback(errors: Array, scales: Sequence[Array], shares: Array, grid: Grid) -> Array:
    """The steps of these columns, which it turns into their errors. Most of the work is done a panel at a time."""
    steps, is_sparse = np.empty_like(errors), not errors.all()
    for start in range(0, len(errors), _PANEL):
        wanted = errors[start : start + _PANEL] + shares[start : start + _PANEL, :start] @ errors[:start]
        for i, column in enumerate(wanted, start):
            steps[i] = grid.nearest((column + shares[i, start:i] @ errors[start:i]) / scales[i])
            if is_sparse:  # Zeros stay, for the kernels that skip them.
                steps[i] *= errors[i] != 0
            errors[i] -= steps[i] * scales[i]
    return steps


def _block_scales(rows: Array, grid: Grid, energy: Array | None) -> Array:
    """Those that cause the least error. Bfloat16 holds them exactly, and so does float16 within its range."""
    blocks = rows.reshape(len(rows), -1, BLOCK)
    importance = np.ones(blocks.shape[1:], np.float32) if energy is None else energy.reshape(-1, BLOCK)
    full = np.maximum(blocks.max(2) / grid.highest, blocks.min(2) / grid.lowest)
    tried = np.maximum([full * share for share in _BLOCK_RANGES], SMALLEST_SCALE).astype(ml_dtypes.bfloat16)
    halves = tried.astype(np.float32).astype(np.float16)
    tried = np.where((halves > 0) & np.isfinite(halves), halves, tried.astype(np.float32))
    misses = (grid.nearest(blocks / scale) - blocks / scale for scale in tried[..., None])
    errors = [np.einsum("nbk,nbk,bk->nb", miss, miss, importance) for miss in misses] * (tried / tried[0]) ** 2
    return np.asarray(np.take_along_axis(tried, np.argmin(errors, 0)[None], 0)[0])


def sketch_of(rows: Array) -> Array:
    return np.asarray(rows @ np.cos(np.arange(rows.shape[1]) ** 2.0).astype(np.float32))


def are_the_same(rows: Array, rounding: Rounding, dtype: DType) -> bool:
    """Whether these weights are the ones that were rounded, as far as their type tells."""
    if rounding.steps is None or rounding.sketch is None or rounding.steps.shape != rows.shape:
        return False
    sizes = np.sqrt(np.einsum("nk,nk->n", rows, rows))
    noise = 4 * max(float(ml_dtypes.finfo(dtype).eps), 2.0**-14) * sizes + _SMALLEST_HALF * rows.shape[1]
    return bool((np.abs(sketch_of(rows) - rounding.sketch) <= noise).all())
