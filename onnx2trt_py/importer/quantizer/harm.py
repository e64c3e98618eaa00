"""Finds out how much of the outputs' error each group of products causes, by quantizing it alone."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from onnx2trt_py.bindings.ports import Arrays
from onnx2trt_py.evaluator.compare.measures import output_error
from onnx2trt_py.evaluator.step import KERNELS, EvaluationError, Step
from onnx2trt_py.importer.quantizer.measuring import real_rows, token_masks
from onnx2trt_py.importer.quantizer.products import Product, Products
from onnx2trt_py.importer.quantizer.rounding import Grid
from onnx2trt_py.model.tensors import Array
from onnx2trt_py.settings.scales import Rounding


def errors_of(actual: Mapping[str, Array], expected: Mapping[str, Array], feeds: Arrays) -> dict[str, float]:
    """By output. What a model gives for padding does not count."""
    masks = token_masks(feeds)

    def real(x: Array) -> Array:
        rows = real_rows(x.shape[:2], masks)
        return x if rows is None else x.reshape(len(rows), -1)[rows]

    return {name: output_error(real(actual[name]), real(x)) for name, x in expected.items()}


class Trials:
    """Runs of the float32 network on one sample, in which some products round their factors."""

    def __init__(self, products: Products, found: Mapping[str, dict[int, Rounding]], grid: Grid, feeds: Arrays) -> None:
        self._products, self._found, self._grid, self._feeds = products, found, grid, feeds
        self._own_errors = dict.fromkeys(found, 0.0)
        self._results: dict[Product, Array] = {}  # The exact ones, which spare a trial the layers before it.
        self._exact = self._run(found, self._compared)

    def harms(self, runs: Iterable[Sequence[Sequence[str]]]) -> list[float]:
        """The squared error from each group. Those of a run share a trial, and their own errors divide it."""
        harms = []
        for run in runs:
            try:
                results = self._run({name for group in run for name in group}, self._rounded)
                error = sum(min(one, 1) ** 2 for one in errors_of(results, self._exact, self._feeds).values())
            except EvaluationError:  # An index may have left its range.
                error = 1.0
            own = np.array([sum(self._own_errors[name] for name in group) for group in run]) + 1e-30
            harms += (own * (error / own.sum() + 1e-6)).tolist()  # Integer outputs may show no error at all.
        return harms

    def _run(self, names: Collection[str], compute: Callable[..., Array]) -> Arrays:
        chosen = [one for one in self._products.all if one.name in names]
        kernels = {one.step.position: functools.partial(compute, one) for one in chosen}
        known = {one.step.outputs[0].name: y for one, y in self._results.items() if one.step.position < min(kernels)}
        return self._products.evaluator.run(self._feeds, kernels=kernels, known=known)

    def _computed(self, step: Step, *inputs: Any) -> Array:
        kernel = self._products.evaluator.kernels.get(step.index, KERNELS[step.kind])
        return np.asarray(kernel(step, *inputs)).astype(step.dtype, copy=False)

    def _rounded(self, product: Product, step: Step, *given: Any) -> Array:
        inputs: list[Any] = [*given, None][: max(len(given), 2)]
        for slot, rounding in self._found[product.name].items():
            factor = product.factors[slot]
            if factor.is_constant:
                inputs[slot] = factor.from_rows(self._grid.restored(rounding))
                continue
            x = inputs[slot].astype(np.float32)
            if rounding.smoothing is not None:
                x *= rounding.smoothing.reshape(-1, *[1] * (x.ndim - 1 - factor.summed_axis))
            inputs[slot] = self._grid.nearest(x / rounding.scale) * rounding.scale
        return self._computed(step, *inputs)

    def _compared(self, product: Product, step: Step, *inputs: Any) -> Array:
        """Notes the product's own relative error, and gives the exact result."""
        exact = self._computed(step, *inputs)
        if not self._products.evaluator.graph.loops_around.get(step):
            self._results[product] = exact
        wide = np.nan_to_num(exact.astype(np.float32), posinf=0, neginf=0)
        miss = np.nan_to_num(self._rounded(product, step, *inputs) - wide, posinf=0, neginf=0)
        self._own_errors[product.name] += float(np.square(miss).sum() / max(np.square(wide).sum(), 1e-30))
        return exact
