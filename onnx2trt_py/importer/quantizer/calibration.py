"""From samples to scales: measure, round, find the most harmful products, and measure the error that remains."""

from __future__ import annotations

import bisect
import functools
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from onnx2trt_py.backend.api import numpy_type
from onnx2trt_py.bindings.feeds import each_sample, naming_sample
from onnx2trt_py.bindings.ports import Arrays, Bindings
from onnx2trt_py.emit.layers import Layers
from onnx2trt_py.errors import Onnx2TrtError, UsageError
from onnx2trt_py.evaluator.walk import Evaluator
from onnx2trt_py.importer.precision.choice import Peaks
from onnx2trt_py.importer.quantizer.harm import Trials, errors_of
from onnx2trt_py.importer.quantizer.host import Host
from onnx2trt_py.importer.quantizer.measuring import Measurement, token_masks
from onnx2trt_py.importer.quantizer.placement import IN_FLOAT32, NOT_FINITE, nothing_quantized
from onnx2trt_py.importer.quantizer.products import Product, Products, objection
from onnx2trt_py.importer.quantizer.rounding import GRIDS
from onnx2trt_py.model.tensors import Array
from onnx2trt_py.settings.record import Settings
from onnx2trt_py.settings.samples import Spool
from onnx2trt_py.settings.scales import Rounding, Scales
from onnx2trt_py.symbolic.dtypes import FLOAT32

Importer: TypeAlias = Callable[[Settings], AbstractContextManager[Layers]]

_HOLDS_OUT_EVERY = 8
_MOST_HELD_OUT, _MOST_FOR_MAX_ERROR = 4, 16
_SHARE_LEFT = 0.145  # Of the weights' multiplications.
_HARMFUL = 1.5  # Times the average harm for each multiplication.
_FEWEST_TRIALS, _CHEAP_TRIALS = 8, 1e11  # The second counts the multiplications of all trials.
_MOST_HARMFUL = "it is among the most harmful"


def calibrate(rehearsal: Layers, settings: Settings, host: Host, imported: Importer) -> Settings:
    """With scales in place of the samples. `rehearsal` is the model in float32, and `imported` imports it again."""
    with np.errstate(all="ignore"):
        calibration = _Calibration(rehearsal, settings, host, imported)
        calibration.measure()
        calibration.round()
        return calibration.settings_for(calibration.choose())


def held_out(settings: Settings) -> list[int]:
    """The indices of the samples that only judge the result. They are spread evenly."""
    count, most = len(settings.samples), _MOST_HELD_OUT if settings.max_error is None else _MOST_FOR_MAX_ERROR
    judges = min(max(count // _HOLDS_OUT_EVERY, count > 1), most)
    return [(2 * i + 1) * count // (2 * judges) for i in range(judges)]


class _Calibration:
    def __init__(self, rehearsal: Layers, settings: Settings, host: Host, imported: Importer) -> None:
        assert settings.quantized is not None and rehearsal.record.precision is not None
        self._settings, self._host, self._imported, self._precision = settings, host, imported, settings.quantized
        self._network, self._products, self._policy = rehearsal.network, Products(rehearsal), rehearsal.record.precision
        count = len(settings.samples)
        if settings.max_error is not None and count < 2:
            raise UsageError("max_error is judged on samples that calibration does not use, so give at least two")
        self._held_out = held_out(settings)
        self._judges: list[tuple[Mapping[str, Array], Mapping[str, Array]]] = []  # Feeds, and float32's results.
        self._kept = dict(settings.kept)
        self._left = {one.name: reason for one in self._products.all if (reason := self._obstacle(one))}
        chosen = [one for one in self._products.all if one.name not in self._left]
        if not chosen:
            raise nothing_quantized(self._precision, self._left)
        self._measurement = Measurement(self._products, chosen, self._precision, count - len(self._held_out))
        self._found: dict[str, dict[int, Rounding]] = {}

    def _obstacle(self, product: Product) -> str | None:
        if reason := self._products.obstacle(product) or self._in_float32(product, self._policy.kept):
            return reason
        if reason := objection(product, self._precision):
            return reason
        return NOT_FINITE if product.weights and not np.isfinite(self._products.rows_of(product)).all() else None

    @staticmethod
    def _in_float32(product: Product, kept: Mapping[str, str]) -> str | None:
        is_kept = product.node in kept and numpy_type(product.step.outputs[0].dtype) == FLOAT32
        return f"{IN_FLOAT32}: {kept[product.node]}" if is_kept else None

    def measure(self) -> None:
        samples, measurement, peaks, spool = self._settings.samples, self._measurement, Peaks(self._network), Spool()

        def observe(name: str, x: Array) -> None:
            peaks.observe(name, x)
            measurement.observe(name, x)

        # A bad sample shows now, and not after all the others have run.
        for number, feeds in enumerate(each_sample(self._network, samples)):
            with naming_sample(samples, number):
                if names := [name for name, x in feeds.items() if x.dtype.kind == "f" and np.isnan(x).any()]:
                    raise Onnx2TrtError(f"input {names[0]!r} holds NaN")
        run = self._host.runner(self._products.evaluator, self._settings, peaks.tensors | measurement.tensors)
        for number, feeds in zip(
            self._host.track("Calibrating", range(len(samples))), each_sample(self._network, samples), strict=True
        ):
            measurement.masks = token_masks(feeds)
            with naming_sample(samples, number):
                if number not in self._held_out:
                    run(feeds, observe)
                if number in self._held_out or len(samples) == 1:
                    results = self._products.evaluator.run(feeds, peaks.observe)
                    self._judges.append((spool.add(feeds, "a sample"), spool.add(results, "a result")))
        self._kept = peaks.out_of_range() | self._kept
        for product in self._products.all:
            if reason := self._in_float32(product, self._kept):
                self._left.setdefault(product.name, reason)

    def round(self) -> None:
        for one in self._host.track("Rounding the weights", self._measurement.inputs):
            self._measurement.round(one, self._left)
        self._found = {name: each for name, each in self._measurement.roundings.items() if name not in self._left}
        if not self._found:
            raise nothing_quantized(self._precision, self._left)

    def choose(self) -> Scales:
        groups = [found for group in self._measurement.groups() if (found := [x for x in group if x in self._found])]
        counts = self._measurement.multiplications
        costs = np.array([max(sum(counts[name] for name in group), 1) for group in groups], float)
        harms = np.array(self._harms(groups)) if len(groups) > 1 else np.ones(len(groups))
        order = np.argsort(-harms / costs, kind="stable").tolist()
        if (limit := self._settings.max_error) is None:
            return self._measured(
                [name for i in self._most_harmful(order, harms, costs) for name in groups[i]], _MOST_HARMFUL
            )

        @functools.cache
        def leaving(count: int) -> Scales:
            return self._measured(
                [name for i in order[:count] for name in groups[i]], f"needed for an error within {limit:g}"
            )

        def suffices(count: int) -> bool:
            return max(leaving(count).errors.values()) <= limit

        if suffices(0):
            return leaving(0)
        if (count := bisect.bisect_left(range(len(groups)), True, 1, key=suffices)) >= len(groups):
            raise Onnx2TrtError(
                f"no product can take {self._precision} with an error within {limit:g}: with all of them it is "
                f"{max(leaving(0).errors.values()):.1e}. Allow more, or build with --fp16"
            )
        return leaving(count)

    def _harms(self, groups: Sequence[Sequence[str]]) -> list[float]:
        """The trials cost at most half of what the samples did, unless they are cheap anyway."""
        count = len(self._settings.samples) - len(self._held_out)
        cheap = _CHEAP_TRIALS * count / max(self._measurement.multiplications.total(), 1)
        trials = min(max(_FEWEST_TRIALS, count // 2, int(cheap)), len(groups))
        runs = [groups[len(groups) * i // trials : len(groups) * (i + 1) // trials] for i in range(trials)]
        tried = Trials(self._products, self._found, GRIDS[self._precision], dict(self._judges[0][0]))
        return tried.harms(self._host.track("Finding the most harmful layers", runs))

    def _most_harmful(self, order: Sequence[int], harms: Array, costs: Array) -> Iterator[int]:
        """As many as fit a small share of the multiplications. What rules have left counts, unless that fills it."""
        counts = self._measurement.multiplications
        total = sum(counts[name] for name in {one.name for one in self._products.all if one.weights})
        room = _SHARE_LEFT * total - max(total - costs.sum(), 0)
        room = room if room > 0 else _SHARE_LEFT * costs.sum()
        harm, cost = harms.sum(), costs.sum()
        for i in order:
            if costs[i] <= room and harms[i] / costs[i] > _HARMFUL * harm / cost:
                room, harm, cost = room - costs[i], harm - harms[i], cost - costs[i]
                yield i

    def _measured(self, left: Collection[str], reason: str) -> Scales:
        """With the error of the very network that will be built."""
        scales = Scales(
            str(self._settings.precision),
            {name: factors for name, factors in self._found.items() if name not in left},
            self._left | dict.fromkeys(left, reason),
            dict(self._measurement.multiplications),
            self._kept,
            len(self._settings.samples) - len(self._held_out),
            len(self._held_out),
        )
        with self._imported(self.settings_for(scales)) as layers:
            evaluator = Evaluator(layers.network)
        errors = [
            self._errors(evaluator, dict(feeds), exact)
            for feeds, exact in self._host.track("Measuring the error", self._judges)
        ]
        ports = Bindings.of_network(self._network).outputs
        return replace(scales, errors={port.onnx_name: max(one[port.name] for one in errors) for port in ports})

    @staticmethod
    def _errors(evaluator: Evaluator, feeds: Arrays, exact: Mapping[str, Array]) -> dict[str, float]:
        try:
            return errors_of(evaluator.run(feeds), exact, feeds)
        except Onnx2TrtError:  # An index may have left its range.
            return dict.fromkeys(exact, np.inf)

    def settings_for(self, scales: Scales) -> Settings:
        return replace(
            self._settings, samples=(), max_error=None, calibration_table=scales, kept=self._kept, ranges_measured=True
        )
