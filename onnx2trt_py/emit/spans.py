"""Between which sizes the elements of an integer tensor lie, by the layers behind it. That spares indices a guard."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterable, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from onnx2trt_py.backend.api import Tensor, numpy_type
from onnx2trt_py.emit.layer_index import Step
from onnx2trt_py.emit.layers import Layers
from onnx2trt_py.emit.shape_tensors import ShapeTensors
from onnx2trt_py.emit.storage import Storage
from onnx2trt_py.model.tensors import Array
from onnx2trt_py.symbolic import dtypes, shapes
from onnx2trt_py.symbolic.bounds import is_never_negative, symbols
from onnx2trt_py.symbolic.shapes import Dim

Column: TypeAlias = tuple[int, int] | None
"""An axis and one position along it, such as one coordinate of all index tuples. None is the whole tensor."""

_MAX_DEPTH = 60


class Span(NamedTuple):
    """Both ends are included, and None is an open end."""

    low: Dim | None = None
    high: Dim | None = None
    is_exact: bool = False  # Whether elements lie at both ends, unless there are no elements.

    @property
    def is_one_number(self) -> bool:
        return self.low is not None and self.low == self.high

    @property
    def loose(self) -> Span:
        return Span(self.low, self.high, self.is_one_number)


class Spans:
    def __init__(self, layers: Layers, shape_tensors: ShapeTensors) -> None:
        self._layers, self._sizes = layers, shape_tensors.sizes
        self._noted: dict[Tensor, dict[Column, Span]] = {}
        self._found: dict[tuple[Tensor, Column], Span] = {}

    def note_positions(self, positions: Storage, length: Dim, column: Column = None) -> None:
        """Declares what the layers do not show: that these elements are positions along an axis of this length."""
        for tensor in positions.tensors.values() if positions.constant is None else ():
            self._noted.setdefault(tensor, {})[column] = Span(0, length - 1)

    def of(self, x: Storage, column: Column = None) -> Span:
        if x.known is not None and self._are_plain_sizes(x.known):
            return _of_array(x.known, column)
        if x.emitted is None and x.known is None and not x.is_weight:  # It is ragged, and has no tensor.
            return Span()
        span = self._of(x.tensor() if x.emitted is None else x.emitted, column, _MAX_DEPTH)
        return span if x.dtype != dtypes.UINT64 or _is_not_negative(span) else Span()

    def _are_plain_sizes(self, known: Array) -> bool:
        """What is computed from a loop's trip number is followed through its layers instead."""
        read = (
            one.operands[0] for one in symbols(known.flat if known.dtype.hasobject else ()) if one.kind == "ELEMENT"
        )
        return not any(tensor in self._noted for tensor in read)

    def _of(self, tensor: Tensor, column: Column, depth: int) -> Span:
        column = None if column is None or tensor.shape[column[0]] == 1 else column
        noted = self._noted.get(tensor, {})
        if known := noted.get(column) or noted.get(None):
            return known
        if (tensor, column) not in self._found:
            self._found[tensor, column] = self._compute(tensor, column, depth - 1) if depth else Span()
        return self._found[tensor, column]

    def _compute(self, tensor: Tensor, column: Column, depth: int) -> Span:
        dtype, step = numpy_type(tensor.dtype), self._layers.index.producer(tensor)
        if tensor in self._sizes and self._are_plain_sizes(sizes := np.array(self._sizes[tensor], object)):
            return _of_array(sizes, column)
        if dtype in (dtypes.BOOL, dtypes.INT8, dtypes.UINT8):
            low, high = dtypes.limits(dtype)
            return Span(int(low), int(high))
        if step is None or (not dtypes.is_integer(dtype) and step.kind != "CAST"):
            return Span()
        span = self._of_layer(step, column, depth)
        low, high = dtypes.limits(dtype)
        may_wrap = any(isinstance(end, int) and not low <= end <= high for end in span[:2])
        is_narrowed = step.kind == "CAST" and dtype != dtypes.INT64 and None in span[:2]
        return Span() if may_wrap or is_narrowed else span

    def _of_layer(self, step: Step, column: Column, depth: int) -> Span:
        layer, inputs = self._layers.typed(step), step.inputs

        def of(index: int, at: Column = column) -> Span:
            return self._of(inputs[index], at, depth)

        match step.kind:
            case "CONSTANT":
                array = self._layers.record.weights_of(step.position)
                return Span() if array is None else _of_array(np.reshape(array, layer.shape[:]), column)
            case "CAST" if dtypes.is_float(numpy_type(step.outputs[0].dtype)):  # As uint8 travels.
                return of(0) if numpy_type(inputs[0].dtype).itemsize == 1 else Span()
            case "CAST" | "IDENTITY":
                return of(0)
            case "FILL" if len(inputs) == 3 and layer.operation.name == "LINSPACE" and len(step.outputs[0].shape) == 1:
                count = layer.shape[0] if inputs[0] is None else of(0, None).high
                positions = Span(0, None if count is None else count - 1, column is None)
                return _combine("SUM", of(1, None), _combine("PROD", positions, of(2, None)))
            case "SHUFFLE":
                source = column and _before_shuffle(step, column)
                return of(0, source) if source or not column else of(0, None).loose
            case "CONCATENATION":
                lengths = [tensor.shape[layer.axis] for tensor in inputs]
                if column and column[0] == layer.axis and -1 not in lengths:
                    starts = enumerate(itertools.accumulate(lengths, initial=0))
                    part, start = max((part, start) for part, start in starts if start <= column[1])
                    return of(part, (layer.axis, column[1] - start))
                return _hull(
                    of(part, None if column and column[0] == layer.axis else column) for part in range(len(inputs))
                )
            case "SLICE" if layer.mode.name == "FILL":
                return _hull([of(0, None), of(4, None) if len(inputs) > 4 else Span(0, 0)])
            case "SLICE":
                return self._of_slice(step, column, depth)
            case "GATHER":
                return self._of_gather(step, column, depth)
            case "SELECT":
                return _hull([of(1), of(2)])
            case "SCATTER":
                return _hull([of(0, None), of(2, None)])
            case "REDUCE" if layer.op.name in ("MIN", "MAX") and -1 not in inputs[0].shape[:]:
                return of(0, None).loose
            case "ELEMENTWISE" if divisor := self._divisor_of_remainder(step):
                return _remainder(of(0), self._of(divisor[0], column, depth), is_floored=divisor[1])
            case "ELEMENTWISE":
                return _combine(layer.op.name, of(0), of(1))
        return Span()

    def _of_slice(self, step: Step, column: Column, depth: int) -> Span:
        """Expand is a slice too, and leaves no element out."""
        (x, *given), layer = step.inputs, step.layer
        start, _, stride = (
            self._sizes.get(tensor) if tensor is not None else tuple(getattr(layer, name))
            for name, tensor in itertools.zip_longest(("start", "shape", "stride"), given[:3])
        )
        if column is not None:
            axis, position = column
            is_known = start and stride and layer.mode.name == "STRICT_BOUNDS"
            source = start[axis] + position * stride[axis] if start and stride and is_known else None
            return self._of(x, (axis, source) if isinstance(source, int) else None, depth).loose
        lengths = zip(x.shape[:], step.outputs[0].shape[:], strict=True)
        for axis, (before, after) in enumerate(lengths):
            if after == 1 < before and start and isinstance(start[axis], int) and layer.mode.name == "STRICT_BOUNDS":
                return self._of(x, (axis, int(start[axis])), depth).loose
        return self._of(x, None, depth).loose

    def _of_gather(self, step: Step, column: Column, depth: int) -> Span:
        (x, indices), layer = step.inputs, step.layer
        if layer.mode.name != "DEFAULT" or layer.num_elementwise_dims:
            return self._of(x, None, depth).loose
        axis, added = layer.axis, len(indices.shape)
        if column is not None and not axis <= column[0] < axis + added:
            return self._of(x, (column[0] - (added - 1) * (column[0] >= axis), column[1]), depth).loose
        chosen, length = self._of(indices, column and (column[0] - axis, column[1]), depth), x.shape[axis]
        is_one = chosen.is_one_number and isinstance(chosen.low, int) and length > 0
        return self._of(x, (axis, int(chosen.low or 0) % length) if is_one else None, depth).loose

    def _divisor_of_remainder(self, step: Step) -> tuple[Tensor, bool] | None:
        """The `b` in `a - a // b * b`, and whether the quotient rounds down."""
        index = self._layers.index

        def operation(tensor: Tensor) -> tuple[str, list[Tensor]]:
            found = index.producer(tensor)
            return (
                (self._layers.typed(found).op.name, found.inputs) if found and found.kind == "ELEMENTWISE" else ("", [])
            )

        def are_same(a: Tensor, b: Tensor) -> bool:
            steps = [index.producer(tensor) for tensor in (a, b)]
            sources = [one.inputs if one and one.kind == "SHUFFLE" else None for one in steps]
            return a is b or (a.shape[:] == b.shape[:] and sources[0] is not None and sources[0] == sources[1])

        kind, factors = operation(step.inputs[1]) if step.layer.op.name == "SUB" else ("", [])
        kind, operands = operation(factors[0]) if kind == "PROD" else ("", [])
        if kind in ("DIV", "FLOOR_DIV") and are_same(operands[0], step.inputs[0]) and are_same(operands[1], factors[1]):
            return factors[1], kind == "FLOOR_DIV"
        return None


def _of_array(array: Array, column: Column) -> Span:
    array = array if column is None or array.shape[column[0]] == 1 else array.take([column[1]], column[0])
    if not array.size:
        return Span(0, -1)
    if not array.dtype.hasobject:
        return Span(int(array.min()), int(array.max()), True)
    return Span(functools.reduce(shapes.minimum, array.flat), functools.reduce(shapes.maximum, array.flat), True)


def _before_shuffle(step: Step, column: tuple[int, int]) -> Column:
    """Where the axis was, if the layer only transposes, or adds and removes axes of length 1."""
    before, after, (axis, position) = step.inputs[0].shape[:], step.outputs[0].shape[:], column
    order = [one for one in tuple(step.layer.first_transpose)[: len(before)] if before[one] != 1]
    kept = [one for one, length in enumerate(after) if length != 1]
    lengths = [before[one] for one in order]
    is_same = lengths == [after[one] for one in kept] and (lengths.count(-1) < 2 or axis in (kept[0], kept[-1]))
    return (order[kept.index(axis)], position) if is_same and after[axis] > 0 else None


def _hull(spans: Iterable[Span]) -> Span:
    lows, highs, _ = zip(*spans, strict=True)
    return Span(_of_all("MIN", lows), _of_all("MAX", highs))


def _of_all(operation: str, ends: Sequence[Dim | None]) -> Dim | None:
    return None if None in ends else _of_any(operation, ends)


def _of_any(operation: str, ends: Sequence[Dim | None]) -> Dim | None:
    closed = [end for end in ends if end is not None]
    return functools.reduce(shapes.minimum if operation == "MIN" else shapes.maximum, closed) if closed else None


def _is_not_negative(span: Span) -> bool:
    return span.low is not None and is_never_negative(span.low)


def _remainder(a: Span, b: Span, *, is_floored: bool) -> Span:
    if b.high is None or not _is_not_negative(b):
        return Span()
    return Span(0 if is_floored or _is_not_negative(a) else 1 - b.high, b.high - 1)


def _combine(operation: str, a: Span, b: Span) -> Span:
    is_exact = (a.is_exact and b.is_one_number) or (b.is_exact and a.is_one_number)
    if operation == "MIN":
        return Span(_of_all("MIN", (a.low, b.low)), _of_any("MIN", (a.high, b.high)), is_exact)
    if operation == "MAX":
        return Span(_of_any("MAX", (a.low, b.low)), _of_all("MAX", (a.high, b.high)), is_exact)
    if a.low is None or a.high is None or b.low is None or b.high is None:  # It may overflow.
        return Span()
    match operation:
        case "SUM":
            return Span(a.low + b.low, a.high + b.high, is_exact)
        case "SUB":
            return Span(a.low - b.high, a.high - b.low, is_exact)
        case "PROD" if _is_not_negative(a) and _is_not_negative(b):
            return Span(a.low * b.low, a.high * b.high, is_exact)
        case "PROD":
            corners = [x * y for x in (a.low, a.high) for y in (b.low, b.high)]
            return Span(_of_any("MIN", corners), _of_any("MAX", corners), is_exact)
        case "DIV" | "FLOOR_DIV" if _is_not_negative(a) and _is_not_negative(b) and b.low != 0:
            return Span(0, _last_quotient(a.high, b.low))
    return Span()


def _last_quotient(high: Dim, divisor: Dim) -> Dim:
    """Written so that `(n * m - 1) // m` comes out as `n - 1`, and no size is ever divided by zero in a check."""
    whole = (high + 1) // divisor
    return whole - 1 if whole * divisor == high + 1 else high // shapes.maximum(divisor, 1)
