"""Runs a float32 network on the samples, and chooses how each factor is rounded."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from onnx2trt_py.importer.quantizer.products import Factor, Product, Products
from onnx2trt_py.importer.quantizer.rounding import GRIDS, round_weights
from onnx2trt_py.importer.quantizer.statistics import Magnitudes, Moments
from onnx2trt_py.model.tensors import Array
from onnx2trt_py.settings.scales import Rounding

_PADDING_MASK = re.compile(r"(attention|input)_mask", re.IGNORECASE)
_MASK_NUMBER = 1e4  # The smallest magnitude that models hide things with.
_MASKED = "a factor holds numbers as low as a mask's"
_TAME = 4  # Padding beyond so many times the real numbers is ignored altogether.
_MOMENT_ROWS = {"int8": 4096, "fp8": 4096, "int4": 8192}  # Over all samples.
_LEAST_ROWS = 16  # From each.
# Smoothing adds a multiplication, which parts two convolutions that would hand over 8 bits.
_WORTH_SMOOTHING, _WORTH_PARTING = 1.3, 3.0


def token_masks(feeds: Mapping[str, Array]) -> list[Array]:
    """The inputs that tell tokens from padding."""
    named = (x for name, x in feeds.items() if _PADDING_MASK.search(name) and x.ndim == 2)
    return [x != 0 for x in named if x.any() and ((x == 0) | (x == 1)).all()]


def real_rows(leading: tuple[int, ...], masks: Sequence[Array]) -> Array | None:
    """Which rows are no padding, if a mask fits an array with these axes before its last. They are flattened."""
    fitting = [mask.reshape(-1) for mask in masks if leading in (mask.shape, (mask.size,))]
    return np.any(fitting, 0) if fitting else None


@dataclass(eq=False)
class _Input:
    """A computed factor. All products that read it share one scale."""

    axis: int
    readers: list[tuple[Product, Factor]] = field(default_factory=list)
    magnitudes: Magnitudes | None = None
    moments: dict[object, Moments] = field(default_factory=dict)
    problem: str | None = "no sample reaches it"


class Measurement:
    def __init__(self, products: Products, chosen: Sequence[Product], precision: str, samples: int) -> None:
        self.multiplications = Counter[str]()
        self.roundings: dict[str, dict[int, Rounding]] = {}
        self.masks: Sequence[Array] = ()
        """Of the sample that is running."""
        self._products, self._precision = products, precision
        self._results = {one.step.outputs[0].name: one for one in products.all}
        self._channels = {one: one.channels for one in products.all}
        self._firsts: dict[str, list[Product]] = {}  # Of the products whose sums have a dynamic length.
        for product in (one for one in products.all if one.channels < 0):
            self._firsts.setdefault(product.step.inputs[0].name, []).append(product)
        layers: dict[str, list[Product]] = {}
        for product in chosen:
            layers.setdefault(product.name, []).append(product)
        inputs: dict[tuple[frozenset[str], int], _Input] = {}
        for first, *others in layers.values():
            for factor in first.computed:
                names = frozenset(one.step.inputs[factor.slot].name for one in (first, *others))
                found = inputs.setdefault((names, factor.summed_axis), _Input(factor.summed_axis))
                found.readers.append((first, factor))
        self.inputs = list(inputs.values())
        self._watched: dict[str, list[_Input]] = {}
        rows = max(_MOMENT_ROWS[precision] // samples, _LEAST_ROWS)
        for (names, _), one in inputs.items():
            if precision != "int4":
                one.magnitudes = Magnitudes(by_channel=precision == "int8" and _are_dense(one))
            one.moments = {_geometry(reader): Moments(reader, rows) for reader, _ in one.readers if reader.is_dense}
            for name in names:
                self._watched.setdefault(name, []).append(one)

    @property
    def tensors(self) -> set[str]:
        """Those that it must be shown."""
        return {*self._watched, *self._firsts, *self._results}

    def observe(self, name: str, x: Array) -> None:
        for product in self._firsts.get(name, ()):
            self._channels[product] = x.shape[product.factors[0].summed_axis]
        if result := self._results.get(name):
            self.multiplications[result.name] += x.size * result.terms(self._channels[result])
        for one in self._watched.get(name, ()) if x.size else ():
            self._add(one, x.astype(np.float32, copy=False))

    def _add(self, one: _Input, x: Array) -> None:
        moved = np.moveaxis(x, one.axis, -1)
        rows, is_real = moved.reshape(-1, moved.shape[-1]), real_rows(moved.shape[:-1], self.masks)
        rows, padding = (rows, rows[:0]) if is_real is None else (rows[is_real], rows[~is_real])
        if not np.isfinite(rows).all():  # The padding of a size that depends on data may hold anything.
            rows = rows[np.isfinite(rows).all(1)]
        if not len(rows) or one.problem == _MASKED:
            return
        one.problem = _MASKED if one.magnitudes is not None and rows.min() <= -_MASK_NUMBER else None
        if one.magnitudes is not None:
            one.magnitudes.add(rows)
        if len(padding):  # Some callers do read its results, so it is served where that is cheap.
            padding = padding[np.abs(padding).max(1) <= _TAME * np.abs(rows).max()]
            if one.magnitudes is not None:
                one.magnitudes.add(padding, is_padding=True)
            rows = np.concatenate([rows, padding[:: len(padding) * 4 // len(rows) + 1]])
        for moments in one.moments.values():
            moments.add(x, rows)

    def groups(self) -> list[list[str]]:
        """The products that read one tensor, in the model's order. TensorRT merges those, so they share their fate."""
        found = ([one.name for one, x in each.readers if x.slot == one.computed[0].slot] for each in self.inputs)
        return list(filter(None, found))

    def round(self, one: _Input, left: dict[str, str]) -> None:
        """Adds the roundings of this factor, and of the weights that it meets, or adds its readers to those left."""
        if one.problem and self._precision != "int4":
            left.update({reader.name: one.problem for reader, _ in one.readers} | left)
        readers = [(reader, factor) for reader, factor in one.readers if reader.name not in left]
        weights = {reader: self._products.rows_of(reader) for reader, _ in readers if reader.weights}
        smoothing = None
        if one.magnitudes is not None and readers:
            by_tap = [rows.reshape(len(rows), -1, x.terms(1)) for x, rows in weights.items() if _are_dense(one)]
            worth = _WORTH_SMOOTHING if readers[0][0].is_matmul else _WORTH_PARTING
            rounding = one.magnitudes.rounding(self._precision, by_tap, worth)
            smoothing = rounding.smoothing
            for reader, factor in readers:
                self.roundings.setdefault(reader.name, {})[factor.slot] = rounding
        for reader, rows in weights.items():
            assert reader.weights is not None
            by_column = None if smoothing is None else smoothing.repeat(reader.terms(1))
            is_seen = reader.is_dense and not one.problem
            feedback, energy = one.moments[_geometry(reader)].feedback(by_column) if is_seen else ([], None)
            rounded = round_weights(rows, GRIDS[self._precision], feedback, by_column, energy)
            self.roundings.setdefault(reader.name, {})[reader.weights.slot] = rounded
        one.magnitudes, one.moments = None, {}


def _are_dense(one: _Input) -> bool:
    return all(reader.is_dense for reader, _ in one.readers)


def _geometry(product: Product) -> object:
    """Products that agree in this multiply the same patches."""
    settings = () if product.is_matmul else ("kernel_size_nd", "stride_nd", "dilation_nd")
    return tuple(tuple(getattr(product.step.layer, name)) for name in settings)
