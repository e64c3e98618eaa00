"""Emits the layers that compute run-time sizes, each once."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from onnx2trt_py.backend.api import Tensor, numpy_type
from onnx2trt_py.backend.quirks import Quirk
from onnx2trt_py.emit.data_sizes import DataSizes
from onnx2trt_py.emit.layers import Layers
from onnx2trt_py.symbolic.dtypes import INT32, INT32_MAX, INT64
from onnx2trt_py.symbolic.shapes import Dim, Factors, Size, as_symbol, is_static


class ShapeTensors:
    def __init__(self, layers: Layers) -> None:
        self._layers = layers
        self._network = layers.proxy
        self.data_sizes = DataSizes(layers)
        self._cache: dict[Any, Tensor] = {}
        self.sizes: dict[Tensor, tuple[Dim, ...]] = {}  # What each vector holds.
        self._unbounded: set[Size] = set()  # Computed from the elements of a tensor.

    def vector(self, dims: Sequence[Dim]) -> Tensor:
        """A one-dimensional INT64 tensor."""
        key = tuple(dims)
        if key not in self._cache:
            with self._layers.naming.helpers():
                self._cache[key] = self._emit_vector(key)
        self.sizes[self._cache[key]] = key
        return self._cache[key]

    def _emit_vector(self, dims: tuple[Dim, ...]) -> Tensor:
        if is_static(dims):
            return self._layers.literal(dims, INT64, 0)
        read = self._read_directly(dims)
        if read is not None:
            return read
        if len(dims) == 1:
            assert isinstance(dims[0], Size)
            return self._emit_from_below(dims[0])
        pieces: list[Tensor] = []
        for source, group in itertools.groupby(dims, _source):
            run = list(group)
            pieces += [self.vector([dim]) for dim in run] if source is Size else [self.vector(run)]
        layer = self._network.add_concatenation(pieces)
        layer.axis = 0
        return layer.get_output(0)

    def _read_directly(self, dims: tuple[Dim, ...]) -> Tensor | None:
        """For dimensions or elements of a single tensor."""
        source, *other_sources = {_source(dim) for dim in dims}
        if other_sources or not isinstance(source, tuple):
            return None
        whole = self._whole(*source)
        positions = [symbol.operands[1] for symbol in map(as_symbol, dims) if symbol]
        if positions == list(range(whole.shape[0])):
            return whole
        return self._network.add_gather(whole, self._layers.literal(tuple(positions), INT32, 0), 0).get_output(0)

    def _whole(self, kind: str, tensor: Tensor) -> Tensor:
        """The tensor's shape, or its elements, as a vector."""
        key = ("whole", kind, tensor)
        if key not in self._cache:
            if kind == "DIMENSION":
                tensor = self._network.add_shape(tensor).get_output(0)
            if len(tensor.shape) != 1:
                tensor = self._layers.reshape(tensor, (int(np.prod(tensor.shape[:])),))
            if numpy_type(tensor.dtype) != INT64:
                tensor = self._network.add_cast(tensor, self._layers.trt.int64).get_output(0)
            self._cache[key] = self.data_sizes.usable(tensor) if kind == "ELEMENT" else tensor
        return self._cache[key]

    def _emit_from_below(self, size: Size) -> Tensor:
        """Without recursion, since each layer of a deep model may add a level to a size."""
        stack = [size]
        while stack:
            kind, operands = _last_step(stack[-1])
            waiting = (dim for dim in operands if _source(dim) is Size and (dim,) not in self._cache)
            if isinstance(operand := next(waiting, None), Size):
                stack.append(operand)
            else:
                tensor = self._emit_step(kind, [self.vector([dim]) for dim in operands])
                done = stack.pop()
                self._cache[(done,)] = self._bounded(tensor, done, kind, operands)
        return self._cache[(size,)]

    def _bounded(self, tensor: Tensor, size: Size, kind: str, operands: tuple[Dim, ...]) -> Tensor:
        """A length that comes from data is held within INT32. Under a wider bound the builder runs out of memory."""
        if not any(dim in self._unbounded or _is_element(dim) for dim in operands):
            return tensor
        if kind == "MAX" and 0 in operands and Quirk.SIZE_BOUND_OVERFLOW.affects(self._layers.trt):
            return self._apply("MIN", tensor, self.vector([INT32_MAX]))
        self._unbounded.add(size)
        return tensor

    def _emit_step(self, kind: str, operands: list[Tensor]) -> Tensor:
        if kind == "BROADCAST":
            return functools.reduce(self._broadcast, operands)
        result = self._apply(kind, *operands)
        return self._network.add_cast(result, self._layers.trt.int64).get_output(0) if kind == "EQUAL" else result

    def _broadcast(self, a: Tensor, b: Tensor) -> Tensor:
        return self._network.add_select(self._apply("EQUAL", a, self.vector([1])), b, a).get_output(0)

    def _apply(self, operation: str, a: Tensor, b: Tensor) -> Tensor:
        layer = self._network.add_elementwise(a, b, getattr(self._layers.trt.ElementWiseOperation, operation))
        return layer.get_output(0)


def _last_step(size: Size) -> tuple[str, tuple[Dim, ...]]:
    """The operation that gives a computed size, and its operands."""
    *earlier, (factors, coefficient) = size.terms
    if earlier:
        return "SUM", (Size(tuple(earlier)), _term(factors, coefficient))
    if coefficient != 1:
        return "PROD", (_term(factors, 1), _term((), coefficient))
    if len(factors) > 1:
        return "PROD", (_term(factors[:-1], 1), _term(factors[-1:], 1))
    return factors[0].kind, factors[0].operands


def _term(factors: Factors, coefficient: int) -> Dim:
    coefficient = (coefficient + 2**63) % 2**64 - 2**63  # As the model's own INT64 arithmetic wraps.
    return Size(((factors, coefficient),)) if factors else coefficient


def _is_element(dim: Dim) -> bool:
    symbol = as_symbol(dim)
    return symbol is not None and symbol.kind == "ELEMENT"


def _source(dim: Dim) -> Any:
    """Where a dimension comes from: `int`, a tensor's shape or elements, or `Size` for a computation."""
    if not isinstance(dim, Size):
        return int
    symbol = as_symbol(dim)
    return (symbol.kind, symbol.operands[0]) if symbol and symbol.kind in ("DIMENSION", "ELEMENT") else Size
