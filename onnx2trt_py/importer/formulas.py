"""Looks at the nodes behind a short integer tensor, to tell which of its elements are fixed and which have a bound."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from onnx2trt_py.arrays.ragged.lengths import bound, larger, varies
from onnx2trt_py.arrays.value import Value
from onnx2trt_py.importer.context import context_of
from onnx2trt_py.symbolic import dtypes, shapes
from onnx2trt_py.symbolic.shapes import Dim

_RESHAPES = frozenset(["Reshape", "Squeeze", "Unsqueeze", "Flatten", "Cast"])
_ARITHMETIC: dict[str, Callable[[Dim, Dim], Dim]] = {
    "Add": operator.add, "Sub": operator.sub, "Mul": operator.mul, "Min": shapes.minimum, "Max": shapes.maximum,
}  # fmt: skip
_COMPARISONS: dict[str, Callable[[Dim, Dim], Dim]] = {
    "Less": lambda a, b: b - a, "LessOrEqual": lambda a, b: b - a + 1,
    "Greater": lambda a, b: a - b, "GreaterOrEqual": lambda a, b: a - b + 1,
}  # fmt: skip
_MAX_DEPTH = 10


def is_data(item: Any) -> bool:
    if not isinstance(item, Value) or item.constant is not None or item.recipe is not None or item.size == 0:
        return False
    if item.known is not None:
        return any(map(varies, item.known.flat))
    return not item.emitter.layers.index.is_from_shapes(item.tensor())


def comes_late(item: Any) -> bool:
    """Whether it takes a kernel to tell its numbers."""
    if not is_data(item):
        return False
    first = item.emitter.symbols.size("ELEMENT", item.tensor(), 0, nonnegative=False) if item.known is None else None
    return any(map(varies, item.known.flat if first is None else [first]))


def traced(x: Value, depth: int = _MAX_DEPTH) -> list[Dim]:
    """`x.dims()`, as formulas where the nodes allow."""
    origin = context_of(x).origins.get(x) if depth and x.rank <= 1 and is_data(x) else None
    if origin is None:
        return x.dims()
    kind, operands = origin.op_type, origin.inputs[:1] if origin.op_type in _RESHAPES else origin.inputs
    if kind == "Where":
        return _chosen(x, *operands, depth=depth - 1)
    if not all(one is None or (_is_short_list(one) and one.dtype == x.dtype) for one in operands):
        return x.dims()
    if kind == "Concat" or kind in _RESHAPES:
        return [dim for one in operands for dim in traced(one, depth - 1)]
    if kind in _ARITHMETIC:
        return [functools.reduce(_ARITHMETIC[kind], column) for column in _columns(x, operands, depth - 1)]
    if kind == "Clip" and len(operands) > 1:
        low, high = (*operands[1:], None)[:2]
        dims = traced(operands[0], depth - 1)
        for limit, clamp in ((low, shapes.maximum), (high, shapes.minimum)):
            dims = dims if limit is None else [clamp(dim, *traced(limit, depth - 1)) for dim in dims]
        return dims
    if kind in ("ReduceMin", "ReduceMax") and len(operands) == 1 and x.size == 1 and operands[0].size != 0:
        return [functools.reduce(_ARITHMETIC[kind.removeprefix("Reduce")], traced(operands[0], depth - 1))]
    return x.dims()


def _columns(x: Value, operands: Sequence[Value], depth: int) -> Iterator[tuple[Dim, ...]]:
    """The operands' elements, broadcast to the result's."""
    lists, count = [traced(one, depth) for one in operands], len(x.dims())
    return zip(*(dims if len(dims) == count else dims * count for dims in lists), strict=True)


def _chosen(x: Value, condition: Value, if_true: Value, if_false: Value, *, depth: int) -> list[Dim]:
    """torch's `expand` replaces -1 among its sizes with Equal and Where."""
    origin, dims = context_of(x).origins.get(condition), x.dims()
    if origin is None or origin.op_type != "Equal" or not all(map(_is_short_list, origin.inputs)):
        return dims
    for at, (left, right, a, b) in enumerate(_columns(x, [*origin.inputs, if_true, if_false], depth)):
        if not varies(flag := shapes.equal(left, right)):
            dims[at] = shapes.choose(flag, a, b)
        elif bound(a) is not None and bound(b) is not None:
            shapes.note_bound(dims[at], larger(a, b))
    return dims


def _is_short_list(item: Any) -> bool:
    is_list = isinstance(item, Value) and dtypes.is_integer(item.dtype) and item.rank <= 1
    return is_list and isinstance(item.size, int) and item.size <= 2 * shapes.MAX_RANK


def exits(again: Value) -> Iterator[Dim | None]:
    """A loop's condition holds where all these sizes are positive. None is a part of it that compares no sizes."""
    pending = [again]
    while pending:
        origin = context_of(again).origins.get(pending.pop())
        kind, operands = (origin.op_type, origin.inputs) if origin else ("", [])
        if kind == "And" or (kind in _RESHAPES and operands[0].dtype == dtypes.BOOL):
            pending += operands[: 2 if kind == "And" else 1]
        elif kind in _COMPARISONS and all(_is_short_list(one) and one.size == 1 for one in operands):
            yield _COMPARISONS[kind](*(traced(one)[0] for one in operands))
        else:
            yield None
