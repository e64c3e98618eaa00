"""Lengths that take more than shapes to tell, and the sizes of the tensors that hold such arrays."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

from onnx2trt_py.arrays.primitives.counts import size_from
from onnx2trt_py.arrays.tracing import current
from onnx2trt_py.errors import ErrorCode, ModelError, unsupported
from onnx2trt_py.symbolic import shapes
from onnx2trt_py.symbolic.bounds import interval, symbols
from onnx2trt_py.symbolic.dtypes import INT32, INT32_MAX
from onnx2trt_py.symbolic.shapes import Dim, Size, Symbol

if TYPE_CHECKING:
    from onnx2trt_py.arrays.value import Value

_LONGEST_FIXED = 2**17


class _Range(NamedTuple):
    """Both ends follow from shapes. None is an open end."""

    low: Dim | None = None
    high: Dim | None = None


def varies(dim: Dim) -> bool:
    """Whether it takes a kernel to tell, or in a loop more than shapes: the trip's number, a state or other data."""
    if not isinstance(dim, Size) or not dim.table[_reads_data, dim]:
        return False
    return bool(current().loop_depth or not dim.table[current().checks.precedes_run, dim])


def _reads_data(size: Size) -> bool:
    is_from_shapes = current().layers.index.is_from_shapes
    return not all(is_from_shapes(one.operands[0]) for one in symbols([size]) if one.kind == "ELEMENT")


def length_of(count: Value, at_most: Dim | None = None) -> Size:
    """An integer scalar that is not negative, as a length."""
    if current().loop_depth:
        length = current().symbols.size("ELEMENT", count.tensor(), 0)
    else:  # It may yet size a tensor.
        length = size_from(count, None if at_most is None else bound(at_most))
    if at_most is not None:
        shapes.note_bound(length, at_most)
    return length


def as_number(dim: Dim) -> Value | int:
    """For arithmetic on INT32 positions. A size itself would make a formula of each element of a short vector."""
    number: Value | int = dim.table[_number, dim] if isinstance(dim, Size) else dim
    return number


def _number(size: Size) -> Value:
    return current().wrap(current().tensor(size)).astype(INT32)


def bound(dim: Dim, ignoring: frozenset[Symbol | None] = frozenset()) -> Dim | None:
    """A size that follows from shapes and that this one never exceeds, without the bounds noted for `ignoring`."""
    high = _range(dim, ignoring).high
    return None if isinstance(high, int) and high >= INT32_MAX else high


def capacity(dim: Dim) -> Dim:
    """The length of an axis that is padded to hold this one. Where that varies, it is never empty."""
    if not varies(dim):
        return dim
    if (most := bound(dim)) is None:
        raise no_bound()
    if not current().loop_depth and (fixed := interval(most, lambda _: None)[1]) <= _LONGEST_FIXED:
        most = int(fixed)  # As for `min(n, 1000)`. Fixed shapes build faster, and get better kernels.
    return shapes.maximum(most, 1)


def no_bound() -> ModelError:
    return unsupported(
        "a tensor in a loop must be stored, and has a length that depends on the trip or on data and has no bound; "
        "cap that length in the model, with Min against a constant or a dimension",
        ErrorCode.UNSUPPORTED_NODE_DYNAMIC,
    )


def never_exceeds(a: Dim, b: Dim) -> bool:
    """Whether that is certain."""
    if shapes.is_nonnegative(b - a):
        return True
    left, right = shapes.as_symbol(a), shapes.as_symbol(b)
    if left and left.kind == "MAX":
        return all(never_exceeds(operand, b) for operand in left.operands)
    if left and left.kind == "MIN" and any(never_exceeds(operand, b) for operand in left.operands):
        return True
    return right is not None and right.kind == "MAX" and any(never_exceeds(a, operand) for operand in right.operands)


def larger(a: Dim, b: Dim) -> Dim:
    return b if never_exceeds(a, b) else a if never_exceeds(b, a) else shapes.maximum(a, b)


def _smaller(a: Dim, b: Dim) -> Dim:
    return a if never_exceeds(a, b) else b if never_exceeds(b, a) else shapes.minimum(a, b)


def _range(dim: Dim, ignoring: frozenset[Symbol | None]) -> _Range:
    if not isinstance(dim, Size) or not varies(dim):
        return _Range(dim, dim)
    found: _Range = dim.table[_of_sum, dim, ignoring, not current().loop_depth]
    return found


def _of_sum(size: Size, ignoring: frozenset[Symbol | None], _is_outside_loops: bool) -> _Range:
    """The last argument keeps the remembered results apart, since less varies outside loops."""
    if symbol := shapes.as_symbol(size):
        return _of_symbol(symbol, ignoring)
    terms = []
    for factors, coefficient in size.terms:
        ranges = [_range(shapes.size_of(factor), ignoring) for factor in factors]
        terms.append(functools.reduce(_product, ranges, _Range(coefficient, coefficient)))
    return functools.reduce(_sum, terms)


def _of_symbol(symbol: Symbol, ignoring: frozenset[Symbol | None]) -> _Range:
    operands = [] if symbol.kind == "ELEMENT" else [_range(operand, ignoring) for operand in symbol.operands]
    low, high = _of_operation(symbol.kind, operands)
    if symbol.bound is not None and symbol not in ignoring:
        high = _of_any(_smaller, [high, _range(symbol.bound, ignoring).high])
    return _Range(_of_any(larger, [low, 0]) if symbol.nonnegative else low, high)


def _of_operation(kind: str, operands: Sequence[_Range]) -> _Range:
    lows, highs = [one.low for one in operands], [one.high for one in operands]
    match kind:
        case "SUM":
            return _sum(*operands)
        case "PROD":
            return _product(*operands)
        case "MIN":
            return _Range(_of_all(_smaller, lows), _of_any(_smaller, highs))
        case "MAX":
            return _Range(_of_any(larger, lows), _of_all(larger, highs))
        case "BROADCAST":
            return _Range(0, _of_all(larger, highs))
        case "EQUAL":
            return _Range(0, 1)
        case "FLOOR_DIV" if _is_nonnegative(operands[1]) and highs[0] is not None and lows[1] is not None:
            return _Range(None, shapes.maximum(highs[0], 0) // shapes.maximum(lows[1], 1))
    return _Range()


def _of_any(combine: Callable[[Dim, Dim], Dim], ends: Sequence[Dim | None]) -> Dim | None:
    """An end at the limit of INT32 only says that a length is a length."""
    closed = [end for end in ends if end is not None and not (isinstance(end, int) and abs(end) >= INT32_MAX)]
    return functools.reduce(combine, closed) if closed else None


def _of_all(combine: Callable[[Dim, Dim], Dim], ends: Sequence[Dim | None]) -> Dim | None:
    closed = [end for end in ends if end is not None]
    return functools.reduce(combine, closed) if len(closed) == len(ends) else None


def _sum(a: _Range, b: _Range) -> _Range:
    return _Range(*(None if x is None or y is None else x + y for x, y in zip(a, b, strict=True)))


def _is_nonnegative(a: _Range) -> bool:
    return a.low is not None and shapes.is_nonnegative(a.low)


def _product(a: _Range, b: _Range) -> _Range:
    for (factor, same), other in ((a, b), (b, a)):
        if factor is not None and factor == same:
            low, high = (None if end is None else end * factor for end in other)
            if shapes.is_nonnegative(factor):
                return _Range(low, high)
            if shapes.is_nonnegative(-factor):
                return _Range(high, low)
    if _is_nonnegative(a) and _is_nonnegative(b):
        return _Range(*(None if x is None or y is None else x * y for x, y in zip(a, b, strict=True)))
    return _Range()
