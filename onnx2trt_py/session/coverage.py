"""The calls that one engine serves, and how that grows when a call lies outside."""

from __future__ import annotations

import hashlib
import json
import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from onnx2trt_py.bindings.profiles import Profile, Range, bounds_of
from onnx2trt_py.model.graph import Port
from onnx2trt_py.session.model import Feeds
from onnx2trt_py.settings.record import Settings
from onnx2trt_py.settings.shapes import Bounds, Dimensions, Shape

SMALL = 64  # TensorRT's limit on the elements of a tensor that decides a shape.
_FROM_ONE = 32  # Below this, a size is likely a batch or a count, which may fall to 1.


@dataclass(frozen=True)
class Coverage:
    shapes: Profile
    values: Profile
    """Of every small integer input."""
    untied: frozenset[str]
    """Names of dimensions that stand for unequal sizes, which onnxruntime allows."""
    bounded: frozenset[str] = frozenset()
    """The inputs whose values decide a shape, and must lie within `values`."""
    constants: tuple[tuple[str, str], ...] = ()
    """The inputs that are built in, each with the digest of its array."""

    @classmethod
    def of(cls, inputs: Sequence[Port], feeds: Feeds) -> Coverage:
        """Exactly this call."""
        arrays = {port.name: feeds[port.name] for port in inputs}
        shapes = {name: _point(x.shape) for name, x in arrays.items()}
        small = (name for name, x in arrays.items() if x.dtype.kind in "iub" and math.prod(x.shape) <= SMALL)
        values = {name: _point(tuple(map(int, np.asarray(arrays[name]).flat))) for name in small}
        return cls(shapes, values, _untied(inputs, shapes))

    @classmethod
    def from_json(cls, items: Mapping[str, Any]) -> Coverage:
        shapes, values = ({name: Range(*map(tuple, x)) for name, x in items[k].items()} for k in ("shapes", "values"))
        constants = tuple(map(tuple, items["constants"]))
        return cls(shapes, values, frozenset(items["untied"]), frozenset(items["bounded"]), constants)

    def to_json(self) -> dict[str, Any]:
        """Other values stay out of it, since they may be a user's tokens."""
        values = {name: self.values[name] for name in self.bounded}
        return vars(self) | {"values": values, "untied": sorted(self.untied), "bounded": sorted(self.bounded)}

    @property
    def _limits(self) -> Profile:
        return self.shapes | {f"{name}'s values": self.values[name] for name in sorted(self.bounded)}

    @property
    def name(self) -> str:
        """The same for two that take the same calls."""
        limits = [(name, each.min, each.max) for name, each in self._limits.items()]
        return hashlib.sha256(json.dumps([limits, sorted(self.untied), self.constants]).encode()).hexdigest()[:16]

    @property
    def breadth(self) -> float:
        """It is 0 if there is no room at all."""
        return sum(_gap(low, high) for x in self._limits.values() for low, high in zip(x.min, x.max, strict=True))

    def __str__(self) -> str:
        spans = (f"{name} [{', '.join(map(_span, each.min, each.max))}]" for name, each in self._limits.items())
        return ", ".join(spans) or "no inputs"

    def distance(self, call: Coverage) -> float:
        """How far it would have to grow. That is infinite for another rank."""
        pairs: list[tuple[Range, Range | None]] = [(each, call.shapes[name]) for name, each in self.shapes.items()]
        pairs += [(self.values[name], call.values.get(name)) for name in self.bounded]
        if any(other is None or len(own.min) != len(other.min) for own, other in pairs):
            return math.inf
        axes = (axis for own, other in pairs if other for axis in zip(own.min, other.opt, own.max, strict=True))
        return len(call.untied - self.untied) + sum(_gap(size, low) + _gap(high, size) for low, size, high in axes)

    def has_constants(self, feeds: Feeds, names: Collection[str]) -> bool:
        """Whether these inputs are built in, with the values that they have in this call."""
        return all(name in feeds for name in names) and set(constants_of(feeds, names)) <= set(self.constants)

    def takes(self, call: Coverage, feeds: Feeds) -> bool:
        names = {name for name, _ in self.constants} | (feeds.keys() - self.shapes.keys())
        return not self.distance(call) and self.has_constants(feeds, names)

    def widenings(self, inputs: Sequence[Port], call: Coverage) -> Iterator[Coverage]:
        """They take the call too. The first has room to spare at both ends, and the last has none."""
        for below, above in ((True, True), (False, True), (True, False), (False, False)):
            shapes, values = (
                {name: _widened(own.get(name, each), each.opt, below, above) for name, each in wanted.items()}
                for own, wanted in ((self.shapes, call.shapes), (self.values, call.values))
            )
            yield replace(call, shapes=shapes, values=values, untied=self.untied | _untied(inputs, shapes))

    def hinted(self, inputs: Sequence[Port], profiles: Sequence[Bounds]) -> Coverage:
        """This call's, with the sizes that the user expects besides."""
        shapes, values = dict(self.shapes), dict(self.values)
        for port in inputs:
            name = port.name
            for bounds in profiles:
                if name in self.bounded:
                    values[name] = _hinted(values[name], [one.values_of(name) for one in bounds[:3]])
                else:
                    shapes[name] = _hinted(shapes[name], [one.sizes_of(name, port.dimensions) for one in bounds[:3]])
        return replace(self, shapes=shapes, values=values, untied=_untied(inputs, shapes))

    def applied(self, settings: Settings, inputs: Sequence[Port], feeds: Feeds) -> Settings:
        """A size that has not varied is static, so it settles the ranks and branches that depend on it."""
        constants = {name: np.asarray(feeds[name]) for name, _ in self.constants}
        declared = {port.name: self._dimensions(port) for port in inputs if port.name not in constants}
        ranges = {name: self.shapes[name] for name in declared if self.shapes[name].min != self.shapes[name].max}
        profile = bounds_of(ranges | {name: self.values[name] for name in self.bounded})
        return replace(
            settings, constants={**settings.constants, **constants}, input_shapes=declared, profiles=(profile,)
        )

    def _dimensions(self, port: Port) -> Dimensions:
        low, _, high = self.shapes[port.name]
        names = (name if isinstance(name, str) and name not in self.untied else None for name in _names(port, len(low)))
        return [least if least == most else name for least, most, name in zip(low, high, names, strict=True)]


def constants_of(feeds: Feeds, names: Collection[str]) -> tuple[tuple[str, str], ...]:
    return tuple((name, digest_of_array(feeds[name])) for name in sorted(names))


def digest_of_array(values: Any) -> str:
    array = np.asarray(values)
    return hashlib.sha256(f"{array.dtype}{array.shape}".encode() + array.tobytes()).hexdigest()[:32]


def _point(sizes: Shape) -> Range:
    return Range(sizes, sizes, sizes)


def _span(low: int, high: int) -> str:
    return str(low) if low == high else f"{low}..{high}"


def _gap(low: int, high: int) -> float:
    """Roughly the logarithm of their ratio, and 0 unless `high` is the greater."""
    return math.log1p((high - low) / (1 + abs(low))) if high > low else 0


def _names(port: Port, rank: int) -> Dimensions:
    return port.dimensions or [None] * rank


def _untied(inputs: Sequence[Port], shapes: Profile) -> frozenset[str]:
    sizes: dict[str, set[tuple[int, ...]]] = {}
    for port in inputs:
        each = shapes[port.name]
        for name, *bounds in zip(_names(port, len(each.min)), *each, strict=True):
            if isinstance(name, str):
                sizes.setdefault(name, set()).add(tuple(bounds))
    return frozenset(name for name, found in sizes.items() if len(found) > 1)


def _widened(old: Range, sizes: Shape, below: bool, above: bool) -> Range:
    """Only an axis that has varied gets room. Its ends are powers of two, which strided and pooled models accept."""
    if len(old.min) != len(sizes):
        return _point(sizes)
    lows, highs = [], []
    for low, size, high in zip(old.min, sizes, old.max, strict=True):
        least, most = (min(low, size), max(high, size)) if low == high else (size, size)
        has_varied = not low == size == high
        if has_varied and below and least > 0:
            least = 1 if least < _FROM_ONE else 1 << (least.bit_length() - 3)
        if has_varied and above and most > 0:
            most = 16 if most < 8 else max(128, 2 << most.bit_length())  # A sequence grows fastest while it is short.
        lows.append(min(low, least))
        highs.append(max(high, most))
    return Range(tuple(lows), sizes, tuple(highs))


def _hinted(own: Range, given: Sequence[Dimensions | None]) -> Range:
    """`given` are a user's minimum, optimum and maximum. As in `build`, a maximum with no minimum starts at 1."""
    rows = [row if row is not None and len(row) == len(own.min) else [None] * len(own.min) for row in given]
    axes = []
    for low, best, high, *hints in zip(*own, *rows, strict=True):
        least, wanted, most = hints
        sizes = [size for size in hints if isinstance(size, int)]
        sizes += [1] * (least is None and most is not None)
        axes.append((min([low, *sizes]), best if wanted is None else wanted, max([high, *sizes])))
    return Range(*zip(*axes, strict=True)) if axes else own
