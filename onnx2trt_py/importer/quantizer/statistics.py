"""What calibration keeps of the tensors that it sees. None of it grows with the number of samples."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

import ml_dtypes
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from onnx2trt_py.importer.quantizer.products import Product
from onnx2trt_py.importer.quantizer.rounding import GRIDS, SMALLEST_SCALE, Feedback
from onnx2trt_py.model.tensors import Array
from onnx2trt_py.settings.scales import Rounding

# A magnitude's bin is its exponent and three more bits.
_PER_OCTAVE, _LOWEST, _HIGHEST = 8, -20, 20
_BINS, _FIRST_BIN = (_HIGHEST - _LOWEST) * _PER_OCTAVE, (127 + _LOWEST) * _PER_OCTAVE
_TOPS = ((np.arange(_BINS, dtype=np.int32) + _FIRST_BIN + 1) << 20).view(np.float32).astype(np.float64)
_RANGES = 2.0 ** (_LOWEST + (np.arange(_BINS) + 1) / _PER_OCTAVE)

_CLIPPING_PENALTY = 8  # Rounding errors cancel, while clipping always pulls the same way, and at what stands out.
_STRENGTHS = (0, 0.4, 0.55, 0.7, 0.85, 1.0)  # Of smoothing.
_MOST_SMOOTHING = 8 * _PER_OCTAVE
_WEIGHT_ERROR_LEFT = 0.3  # After feedback.
_TAIL = 1.4  # An exponential tail passes the largest of n draws by this over log(n), in the root of the mean square.
_COST_OF_PADDING = 1.25  # On the squared error.
_FP8_HEADROOM = 2  # It costs a float nothing.

_WIDEST_MOMENTS = 1152  # Longer sums are treated in parts.
_ROWS_AT_ONCE = 512
_LARGEST_SUM = 1e30  # Beyond it, float32 overflows on the way.
_DAMPING, _DAMPING_BY_CHANCE = 0.01, 0.3  # The second is for as many rows as columns.
_LEAST_ENERGY = 0.1  # Of the median. An input that was quiet must not take up the others' errors, since it may wake.


class Magnitudes:
    """A histogram for each channel of a factor, and another for its padding."""

    def __init__(self, *, by_channel: bool) -> None:
        self._by_channel, self._peak = by_channel, 0.0
        self._counts: dict[bool, Array] = {}

    def add(self, rows: Array, *, is_padding: bool = False) -> None:
        """Channels are the columns."""
        magnitudes = np.abs(rows if self._by_channel else rows.reshape(-1, 1))
        channels = magnitudes.shape[1]
        self._peak = self._peak if is_padding else max(self._peak, float(magnitudes.max()))
        bins = np.clip((magnitudes.view(np.int32) >> 20) - _FIRST_BIN, 0, _BINS - 1)
        bins += np.arange(channels, dtype=np.int32) * _BINS
        if is_padding not in self._counts:
            self._counts[is_padding] = np.zeros((channels, _BINS), np.float32)
        self._counts[is_padding] += np.bincount(bins.ravel("K"), minlength=channels * _BINS).reshape(channels, _BINS)

    def rounding(self, precision: str, readers: Sequence[Array], worth: float) -> Rounding:
        """`readers` are the weights it meets, by row, channel and tap. Smoothing must cut the error `worth` times."""
        highest = GRIDS[precision].highest
        if precision == "fp8" or not _TOPS[_BINS // 8] < self._peak < _RANGES[-1]:
            return Rounding(_scale(self._peak * (_FP8_HEADROOM if precision == "fp8" else 1) / highest))
        real = _Int8Errors(self._counts[False], readers)
        shifts, place = real.best(worth)
        if True in self._counts:  # Padding gets room only where that costs the real numbers next to nothing.
            roomy = _Int8Errors(self._counts[False] + self._counts[True], readers).best(worth)
            if real.by_range(roomy[0])[roomy[1]] <= _COST_OF_PADDING * real.by_range(shifts)[place]:
                shifts, place = roomy
        smoothing = (2.0 ** (-shifts / _PER_OCTAVE)).astype(ml_dtypes.bfloat16).astype(np.float32)  # Exact in 16 bits.
        return Rounding(_scale(_RANGES[place] / highest), smoothing if shifts.any() else None)


class _Int8Errors:
    """Estimates the squared error that rounding a factor and its weights causes in their products."""

    def __init__(self, counts: Array, readers: Sequence[Array]) -> None:
        self._errors, self._energy = counts @ _errors_by_range(), counts @ _TOPS**2
        self._peaks = _BINS - 1 - (counts[:, ::-1] > 0).argmax(1)
        # In as many other rows, each channel will pass its peak about once, and by more if the rows are few.
        beyond = round(_PER_OCTAVE * math.log2(1 + _TAIL / math.log(counts[0].sum() + 1)))
        self._errors += _errors_by_range()[np.minimum(self._peaks + beyond * (self._peaks > 0), _BINS - 1)]
        self._importance, self._tops = np.full(len(counts), 1e-9), []
        for weights in readers:  # Each counts alike, however large its numbers are.
            squares = np.einsum("nct,nct->c", weights, weights)
            norm = max(float(squares.sum()), SMALLEST_SCALE)
            self._importance += squares / norm
            self._tops.append(np.abs(weights).max(2) * math.sqrt(weights.shape[2] / norm))

    def by_range(self, shifts: Array) -> Array:
        """Where each channel is divided by so many eighths of an octave, and its weights are multiplied by as much."""
        places = np.minimum(np.arange(_BINS) + shifts[:, None], _BINS - 1)
        divisors = (2.0 ** (shifts / _PER_OCTAVE)).astype(np.float32)
        steps = sum(float(np.square((top * divisors).max(1) / GRIDS["int8"].highest).sum()) for top in self._tops)
        of_weights = _WEIGHT_ERROR_LEFT * steps / 12 * (self._energy / divisors**2).sum()
        return np.asarray(self._importance @ np.take_along_axis(self._errors, places, 1) + of_weights)

    def best(self, worth: float) -> tuple[Array, int]:
        """The shifts, and the index of the range. Only channels above the median are shifted."""
        excess = np.maximum(self._peaks - np.median(self._peaks[self._peaks > 0]), 0)
        tried = [np.minimum(np.rint(excess * strength), _MOST_SMOOTHING).astype(int) for strength in _STRENGTHS]
        errors = np.array([self.by_range(shifts) * (worth if shifts.any() else 1) for shifts in tried])
        choice, place = divmod(int(errors.argmin()), _BINS)
        return tried[choice], place


def _scale(step: float) -> Array:
    return np.array(step if step >= SMALLEST_SCALE else 1, np.float32)


@functools.cache
def _errors_by_range() -> Array:
    """INT8's squared error, with a row for each magnitude and a column for each range."""
    size, step = _TOPS[:, None], _RANGES / GRIDS["int8"].highest
    rounding = np.minimum(size**2, step**2 / 12) + _CLIPPING_PENALTY * np.maximum(size - _RANGES, 0) ** 2
    return np.asarray(rounding * (size > _TOPS[0]))


class Moments:
    """The second moments of what a matrix of weights multiplies. For a convolution, those are patches."""

    def __init__(self, product: Product, rows_per_run: int) -> None:
        self._layer = None if product.is_matmul else product.step.layer
        self._rows_per_run, self._generator = rows_per_run, np.random.default_rng(0)
        self._waiting: list[Array] = []
        self._sums: list[Array] = []
        self._count = 0
        self._feedback: list[Feedback] = []
        self._energy: list[Array] = []

    def add(self, x: Array, rows: Array) -> None:
        """`rows` are those of `x` that count."""
        if self._layer is None:
            self._waiting.append(rows[self._some(len(rows))])
        else:
            patches = self._patches(x)
            places = patches.shape[: x.ndim - 1]
            chosen = patches[np.unravel_index(self._some(math.prod(places)), places)]
            self._waiting.append(np.nan_to_num(chosen.reshape(len(chosen), -1), posinf=0, neginf=0))
        if sum(map(len, self._waiting)) >= _ROWS_AT_ONCE:
            self._sum_up()

    def _some(self, count: int) -> Array:
        return self._generator.choice(count, min(count, self._rows_per_run), replace=False)

    def _patches(self, x: Array) -> Array:
        """A view, by image, position, channel and tap."""
        layer = self._layer
        assert layer is not None
        extents = [(size - 1) * gap + 1 for size, gap in zip(layer.kernel_size_nd, layer.dilation_nd, strict=True)]
        margins = [*zip(layer.pre_padding, layer.post_padding, strict=True)]
        if layer.padding_mode.name != "EXPLICIT_ROUND_DOWN":
            margins = [(extent // 2, extent // 2) for extent in extents]  # Near enough for statistics.
        windows = sliding_window_view(np.pad(x, [(0, 0), (0, 0), *margins]), extents, tuple(range(2, x.ndim)))
        strides = (slice(None, None, stride) for stride in (1, 1, *layer.stride_nd, *layer.dilation_nd))
        return np.moveaxis(windows[tuple(strides)], 1, x.ndim - 1)

    def _sum_up(self) -> None:
        if self._waiting:
            rows, self._waiting = np.concatenate(self._waiting), []
            parts = np.array_split(rows, -(-rows.shape[1] // _WIDEST_MOMENTS), 1)
            self._sums = self._sums or [np.zeros((part.shape[1],) * 2, np.float32) for part in parts]
            for total, part in zip(self._sums, parts, strict=True):
                total += part.T @ part
            self._count += len(rows)

    def feedback(self, smoothing: Array | None) -> tuple[list[Feedback], Array | None]:
        """For inputs that are multiplied by `smoothing`; and their mean squares. The first call uses the sums up."""
        self._sum_up()
        if not all(total.diagonal().sum() < _LARGEST_SUM for total in self._sums):
            return [], None
        while self._sums:
            total, first = self._sums.pop(0) / self._count, sum(map(len, self._energy))
            if smoothing is not None:
                total *= np.outer(*[smoothing[first : first + len(total)]] * 2)
            self._energy.append(total.diagonal().copy())
            total[np.diag_indices(len(total))] += _LEAST_ENERGY * np.median(self._energy[-1])
            self._feedback.append(Feedback.of(total, first, _DAMPING + _DAMPING_BY_CHANCE * len(total) / self._count))
        return self._feedback, np.concatenate(self._energy)
