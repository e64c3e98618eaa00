"""How large a run-time size can get, from its form and from the optimization profiles where the import knows them."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from typing import TypeAlias

from onnx2trt_py.symbolic.shapes import Dim, Size, Symbol, as_symbol, is_nonnegative

Interval: TypeAlias = tuple[float, float]
RangeOf: TypeAlias = Callable[[Symbol], Interval | None]  # For a tensor's dimension or element.
_ANY: Interval = (-math.inf, math.inf)
_MAX_DEPTH = 100  # Each layer of a deep model may add a level to a size.
_MAX_CASES = 4  # In depth. Their number grows exponentially with it.


def symbols(dims: Iterable[Dim]) -> set[Symbol]:
    """All that these sizes are made of, at any depth."""
    pending = list(dims)
    found: set[Symbol] = set()
    while pending:
        size = pending.pop()
        terms = size.terms if isinstance(size, Size) else ()
        for symbol in {symbol for factors, _ in terms for symbol in factors} - found:
            found.add(symbol)
            pending += () if symbol.kind in ("DIMENSION", "ELEMENT") else symbol.operands
    return found


def upper_bound(dim: Dim) -> int | None:
    """A number that the size never exceeds, if one is known. A caller must be right without one."""
    _, high = interval(dim, _up_to_limit)
    return int(high) if high < math.inf else None


def interval(dim: Dim, range_of: RangeOf) -> Interval:
    """Two numbers that the size lies between. They may be infinite."""
    return _interval(dim, range_of, {}, _MAX_DEPTH)


def _up_to_limit(symbol: Symbol) -> Interval | None:
    limit = symbol.table.limit_of and symbol.table.limit_of(symbol)
    return None if limit is None else (-math.inf, limit)


def is_within(dim: Dim, limit: int) -> bool:
    """Whether the size is sure to be at most `limit`."""
    bound = upper_bound(dim)
    return bound is not None and bound <= limit


def is_capped(dim: Dim, limit: int) -> bool:
    """Whether the model itself keeps the size within the limit, as `min(n, limit)` does."""
    if not isinstance(dim, Size):
        return dim <= limit
    symbol = as_symbol(dim)
    return symbol is not None and symbol.kind == "MIN" and any(is_capped(one, limit) for one in symbol.operands)


def is_never_negative(dim: Dim, depth: int = _MAX_CASES) -> bool:
    """Whether that is certain. Unlike `is_nonnegative`, it looks into minima and maxima and at the bounds of counts."""
    if is_nonnegative(dim):
        return True
    if not isinstance(dim, Size) or not depth:
        return False
    for factors, coefficient in dim.terms:
        if len(factors) != 1:
            continue
        (symbol,), rest = factors, dim - Size(((factors, coefficient),))
        if coefficient < 0 and symbol.bound is not None:
            if is_never_negative(rest + coefficient * symbol.bound, depth - 1):
                return True
        elif symbol.kind == "FLOOR_DIV" and coefficient == -1 and symbol.nonnegative:
            dividend, divisor = symbol.operands
            if is_never_negative((rest + 1) * divisor - 1 - dividend, depth - 1):
                return True
        if symbol.kind in ("MIN", "MAX"):
            cases = (is_never_negative(rest + coefficient * operand, depth - 1) for operand in symbol.operands)
            # The term is the larger of its two cases, so that one suffices, or the smaller.
            if any(cases) if (symbol.kind == "MAX") == (coefficient > 0) else all(cases):
                return True
    return False


def _interval(dim: Dim, range_of: RangeOf, known: dict[Symbol, Interval], depth: int) -> Interval:
    if not isinstance(dim, Size):
        return dim, dim
    total: Interval = (0, 0)
    for factors, coefficient in dim.terms:
        term: Interval = (coefficient, coefficient)
        for symbol in factors:
            if symbol not in known:
                known[symbol] = _of_symbol(symbol, range_of, known, depth - 1) if depth else _ANY
            term = _product(term, known[symbol])
        total = _sum(total, term)
    return total


def _of_symbol(symbol: Symbol, range_of: RangeOf, known: dict[Symbol, Interval], depth: int) -> Interval:
    if symbol.kind in ("DIMENSION", "ELEMENT"):
        low, high = range_of(symbol) or _ANY
    else:
        low, high = _of_operation(symbol.kind, [_interval(one, range_of, known, depth) for one in symbol.operands])
    if symbol.bound is not None:
        high = min(high, _interval(symbol.bound, range_of, known, depth)[1])
    return max(low, 0) if symbol.nonnegative else low, high


def _of_operation(kind: str, operands: list[Interval]) -> Interval:
    lows, highs = zip(*operands, strict=True)
    match kind:
        case "SUM":
            return _sum(*operands)
        case "PROD":
            return _product(*operands)
        case "MIN":
            return min(lows), min(highs)
        case "MAX":
            return max(lows), max(highs)
        case "BROADCAST":
            return max(lows) if min(lows) > 0 else min(lows), max(highs)
        case "EQUAL":
            return int(min(lows) == max(highs)), int(max(lows) <= min(highs))
        case "FLOOR_DIV" if lows[1] > 0 and all(map(math.isfinite, lows + highs)):
            corners = [a // b for a in operands[0] for b in operands[1]]
            return min(corners), max(corners)
        case "FLOOR_DIV" if lows[1] >= 0:
            most = max(highs[0], 0)
            return min(lows[0], 0), most // max(lows[1], 1) if most < math.inf else most
    return _ANY


def _sum(a: Interval, b: Interval) -> Interval:
    return _in_range(a[0] + b[0], a[1] + b[1])


def _product(a: Interval, b: Interval) -> Interval:
    corners = [x * y if x and y else 0 for x in a for y in b]
    return _in_range(min(corners), max(corners))


def _in_range(low: float, high: float) -> Interval:
    """What leaves INT64 is as good as unbounded."""
    return low if abs(low) < 2**63 else -math.inf, high if abs(high) < 2**63 else math.inf
