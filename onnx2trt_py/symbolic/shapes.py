"""Shapes whose dimensions are integers or expressions in run-time sizes.

Arithmetic on dimensions folds what is known and emits nothing; `shape_tensors.py` turns what is left into layers.
"""

from __future__ import annotations

import math
import numbers
import operator
import sys
from collections.abc import Callable, Iterable, Sequence
from types import FrameType
from typing import Any, NoReturn, TypeAlias

import numpy as np

from onnx2trt_py.errors import ErrorCode, ModelError, invalid, unsupported
from onnx2trt_py.overriding import overriding


class Symbol:
    """An integer known only at run time: a tensor's dimension or element, or an operation on dimensions."""

    __slots__ = ("bound", "kind", "nonnegative", "operands", "scale", "serial", "subtracts", "table")

    def __init__(self, table: SymbolTable, kind: str, operands: tuple[Any, ...], nonnegative: bool) -> None:
        self.table, self.kind, self.operands, self.nonnegative = table, kind, operands, nonnegative
        self.serial = len(table)
        scales = [_scale(dim) for dim in operands] if kind not in ("DIMENSION", "ELEMENT") else [1.0]
        self.scale: float = _SCALES.get(kind, max)(scales)  # How many times an ordinary size it may be.
        self.subtracts: bool = any(map(has_difference, operands))
        self.bound: Dim | None = None  # What it never exceeds, for a count that depends on data.


class SymbolTable(dict[tuple[Any, ...], Any]):
    """Makes each symbol and size once, so that equal expressions are recognized and computed once.

    `table[function, *arguments]` calls a pure function of shapes, or remembers its result: the layers of a model
    repeat the same few.
    """

    def __init__(self, as_value: Callable[[Size], Any] | None = None) -> None:
        self.as_value = as_value  # For arithmetic whose result is no size.
        self.serves_user = False  # While a user's converter runs, which gets numpy's meaning even where that costs.
        self.limit_of: Callable[[Symbol], int | None] | None = None  # The profiles' maximum, for an input's symbol.

    def clear(self) -> None:
        super().clear()
        self.as_value = self.limit_of = None

    def serving(self, *, user: bool) -> overriding:
        return overriding(self, "serves_user", user)

    def is_users(self, frame: FrameType | None) -> bool:
        """Whether a user's converter is running this frame, as its own code or through another library."""
        while self.serves_user and frame is not None:
            package = str(frame.f_globals.get("__name__")).partition(".")[0]
            if package != "numpy" and package not in sys.stdlib_module_names:
                return package not in ("onnx2trt_py", "einops")  # einops has shapes as keys only to save time.
            frame = frame.f_back
        return False

    def __missing__(self, key: tuple[Any, ...]) -> Any:
        result = self[key] = key[0](*key[1:])
        return result

    def size(self, kind: str, *operands: Any, nonnegative: bool = True) -> Size:
        key = (kind, *operands)
        size: Size | None = self.get(key)
        if size is None:
            size = self[key] = size_of(Symbol(self, kind, operands, nonnegative))
        return size


Factors: TypeAlias = tuple[Symbol, ...]
Terms: TypeAlias = tuple[tuple[Factors, int], ...]


class Size:
    """A dimension known only at run time, as a sum of products of symbols.

    Arithmetic with floats, `/`, `**` and comparisons give a value. Using one where Python needs a number refuses the
    node. Within this package `==` and `hash` tell whether two are known to be equal, to find a shorter way.
    A user's code would take the wrong branch by that, so there `==` gives a value, and there is no hash.
    """

    __slots__ = ("table", "terms")

    terms: Terms
    table: SymbolTable

    def __new__(cls, terms: Terms) -> Size:
        """One object for each polynomial, so that equal shapes compare without a call into Python."""
        table = terms[0][0][0].table
        size: Size | None = table.get(terms)
        if size is None:
            size = table[terms] = super().__new__(cls)
            size.terms, size.table = terms, table
        return size

    def __repr__(self) -> str:
        return "?"

    def __hash__(self) -> int:
        if self.table.serves_user and self.table.is_users(sys._getframe(1)):
            raise TypeError("a size that is known only at run time cannot be a key, or a member of a set")
        return id(self)

    def __eq__(self, other: Any) -> Any:
        if self.table.serves_user and self.table.is_users(sys._getframe(1)):
            return self._compare(operator.eq, other)
        return self is other or NotImplemented

    def __ne__(self, other: Any) -> Any:
        if self.table.serves_user and self.table.is_users(sys._getframe(1)):
            return self._compare(operator.ne, other)
        return self is not other and NotImplemented

    def _compare(self, comparison: Callable[[Any, Any], Any], other: Any) -> Any:
        other = int(other) if isinstance(other, np.integer) else other
        if isinstance(other, int | Size) and not isinstance(known := equal(self, other), Size):
            return comparison(known, 1)
        return comparison(self._value(), other) if isinstance(other, Size | numbers.Real) else NotImplemented

    def _value(self) -> Any:
        return (self.table.as_value or self._refuse)(self)

    def _real(self) -> Any:
        return self._value().as_float()

    def _with(self, operation: Callable[[Size, Dim], Dim], other: Any, on_values: Callable[[Any, Any], Any]) -> Dim:
        if isinstance(other, _DIM_TYPES):
            result: Dim = self.table[operation, self, other]
        else:
            result = on_values(self._real(), other) if isinstance(other, float | np.floating) else NotImplemented
        return result

    def __add__(self, other: Dim) -> Dim:
        return self._with(_add, other, operator.add)

    def __mul__(self, other: Dim) -> Dim:
        return self._with(_multiply, other, operator.mul)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Dim:
        return self * -1

    def __sub__(self, other: Dim) -> Dim:
        return self._with(_subtract, other, operator.sub)

    def __rsub__(self, other: int) -> Dim:
        return -self + other

    def __floordiv__(self, other: Dim) -> Dim:
        return self._with(_floor_divide, other, operator.floordiv)

    def __rfloordiv__(self, other: int) -> Dim:
        return _floor_divide(other, self) if isinstance(other, _DIM_TYPES) else other // self._real()

    def __mod__(self, other: Dim) -> Dim:
        return self._with(_remainder, other, operator.mod)

    def __rmod__(self, other: int) -> Dim:
        return other - other // self * self if isinstance(other, _DIM_TYPES) else other % self._real()

    def __truediv__(self, other: Any) -> Any:
        return self._real() / other if isinstance(other, (*_DIM_TYPES, float)) else NotImplemented

    def __rtruediv__(self, other: Any) -> Any:
        return other / self._real()

    def __pow__(self, other: Any) -> Any:
        if type(other) is int and other >= 0:
            return volume([self] * other)
        may_be_fraction = isinstance(other, int | float) or (isinstance(other, Size) and not is_nonnegative(other))
        return (self._real() if may_be_fraction else self._value()) ** other

    def __rpow__(self, other: Any) -> Any:
        return other ** (self._value() if type(other) is int and is_nonnegative(self) else self._real())

    def __lt__(self, other: Any) -> Any:
        return self._value() < other

    def __le__(self, other: Any) -> Any:
        return self._value() <= other

    def __gt__(self, other: Any) -> Any:
        return self._value() > other

    def __ge__(self, other: Any) -> Any:
        return self._value() >= other

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **keywords: Any) -> Any:
        is_exact = ufunc in _ON_SIZES or (
            ufunc in (np.equal, np.not_equal) and not self.table.is_users(sys._getframe(1))
        )
        if is_exact and all(isinstance(item, _DIM_TYPES) for item in inputs):
            return ufunc(*(np.array(item, dtype=object) for item in inputs), **keywords)
        values = [item._value() if isinstance(item, Size) else item for item in inputs]
        return getattr(ufunc, method)(*values, **keywords)

    def _refuse(self, *_: object) -> NoReturn:
        raise needs_fixed_size()

    __bool__ = __index__ = __int__ = __float__ = _refuse


def needs_fixed_size() -> ModelError:
    return unsupported(
        "this operator needs a size that is known only at run time; give that dimension a fixed size in the model",
        ErrorCode.UNSUPPORTED_NODE_DYNAMIC,
    )


Dim: TypeAlias = int | Size
_ON_SIZES = (np.add, np.subtract, np.multiply, np.floor_divide, np.remainder)
_MAX_TERMS = _MAX_FACTORS = 32  # A longer sum or product becomes a symbol of its own.
_ORDINARY = 2**15
_SCALES: dict[str, Callable[[list[float]], float]] = {"SUM": sum, "PROD": math.prod, "MIN": min}
_DIM_TYPES = (int, Size, np.integer)
_serial: Callable[[Symbol], int] = operator.attrgetter("serial")


def _terms(dim: Dim) -> Terms:
    return dim.terms if isinstance(dim, Size) else (((), int(dim)),)


def _add(a: Size, b: Dim) -> Dim:
    total = _collect(a.terms + _terms(b))
    if len(_terms(total)) > _MAX_TERMS:
        return _operation("SUM", a, b, is_nonnegative(total))
    # The two parts of a cut add up to the whole: min(s, n) + max(s - n, 0) is s.
    for one, other in ((a, b), (b, a)):
        if (head := as_symbol(one)) and head.kind == "MIN" and (tail := as_symbol(other)) and tail.kind == "MAX":
            for whole, cut in (head.operands, head.operands[::-1]):
                if other == maximum(whole - cut, 0):
                    total = whole
    return total


def _subtract(a: Size, b: Dim) -> Dim:
    return a + -b


def _remainder(a: Size, b: Dim) -> Dim:
    return a - a // b * b


def _multiply(a: Size, b: Dim) -> Dim:
    # Multiplying out would grow exponentially.
    if (len(a.terms) > 1 and len(_terms(b)) > 1) or _degree(a) + _degree(b) > _MAX_FACTORS:
        return _operation("PROD", a, b, is_nonnegative(a) and is_nonnegative(b))
    return _collect(
        (tuple(sorted(mine + theirs, key=_serial)), left * right)
        for mine, left in a.terms
        for theirs, right in _terms(b)
    )


def _degree(dim: Dim) -> int:
    return max(len(factors) for factors, _ in _terms(dim))


def _collect(terms: Iterable[tuple[Factors, int]]) -> Dim:
    sums: dict[Factors, int] = {}
    for factors, coefficient in terms:
        sums[factors] = sums.get(factors, 0) + coefficient
    kept = [term for term in sums.items() if term[1]]
    if not any(factors for factors, _ in kept):
        return sums.get((), 0)
    if len(kept) > 1:
        kept.sort(key=lambda term: [symbol.serial for symbol in term[0]], reverse=True)
    return Size(tuple(kept))


def _table(*dims: Dim) -> SymbolTable:
    return next(dim for dim in dims if isinstance(dim, Size)).table


def _operation(kind: str, a: Dim, b: Dim, nonnegative: bool) -> Size:
    a, b = (dim if isinstance(dim, Size) else int(dim) for dim in (a, b))
    return _table(a, b).size(kind, a, b, nonnegative=nonnegative)


def _floor_divide(a: Dim, b: Dim) -> Dim:
    if b == 0:
        raise invalid("a size is divided by zero")
    quotient = _divide_exactly(a, b)
    if quotient is not None:
        return quotient
    return _operation("FLOOR_DIV", a, b, is_nonnegative(a) and is_nonnegative(b))


def _divide_exactly(a: Dim, b: Dim) -> Dim | None:
    if a == b:
        return 1
    (divisors, scale), *other_terms = _terms(b)
    if other_terms:
        return None
    quotient = []
    for factors, coefficient in _terms(a):
        left = list(factors)
        for symbol in divisors:
            if symbol not in left:
                return None
            left.remove(symbol)
        # A constant remainder of a division by a number just rounds down.
        if coefficient % scale and (factors or divisors):
            return None
        quotient.append((tuple(left), coefficient // scale))
    return _collect(quotient)


def as_symbol(dim: Dim) -> Symbol | None:
    """The symbol, if the dimension is nothing but one."""
    (factors, coefficient), *other_terms = _terms(dim)
    return factors[0] if not other_terms and coefficient == 1 and len(factors) == 1 else None


def size_of(symbol: Symbol) -> Size:
    return Size((((symbol,), 1),))


def is_nonnegative(dim: Dim) -> bool:
    """Whether that is certain."""
    if not isinstance(dim, Size):
        return dim >= 0
    return all(
        coefficient >= 0 and all(symbol.nonnegative for symbol in factors) for factors, coefficient in _terms(dim)
    )


def has_difference(dim: object) -> bool:
    """Whether a run-time size is subtracted in it, at any depth."""
    terms = dim.terms if isinstance(dim, Size) else ()
    return any(coefficient < 0 or symbol.subtracts for factors, coefficient in terms for symbol in factors)


def note_bound(count: Dim, bound: Dim) -> None:
    if symbol := as_symbol(count):
        symbol.bound = bound


def is_at_most(a: Dim, b: Dim) -> bool:
    """Whether that is certain."""
    if is_nonnegative(b - a):
        return True
    if not isinstance(a, Size) or not is_nonnegative(a):
        return False
    largest = sum(
        coefficient * volume(size_of(one) if one.bound is None else one.bound for one in factors)
        for factors, coefficient in a.terms
    )
    return is_nonnegative(b - largest)


def _scale(dim: Dim) -> float:
    """An ordinary size, or a product of different ones, counts as 1."""
    total = 0.0
    for factors, coefficient in _terms(dim):
        ordinary = math.prod(one.scale * (_ORDINARY if one in factors[:at] else 1) for at, one in enumerate(factors))
        total += min(abs(coefficient), 2**64) * (ordinary if factors else 1 / _ORDINARY)
    return total


def as_int32(dim: Dim) -> Dim:
    """Wrapped around, unless only an extraordinary size could overflow: wrapping hides what is known of it."""
    return dim if _scale(dim) * _ORDINARY < 2**31 else (dim + 2**31) % 2**32 - 2**31


def maximum(a: Dim, b: Dim) -> Dim:
    if is_nonnegative(a - b):
        return a
    if is_nonnegative(b - a):
        return b
    if b == 0 and (simpler := _without_inner_clamp(a)) is not None:
        return maximum(simpler, 0)
    return _operation("MAX", a, b, is_nonnegative(a) or is_nonnegative(b))


def _without_inner_clamp(dim: Dim) -> Dim | None:
    """A size with the same positive part. TensorRT's time for each layer grows with the depth of its sizes."""
    for factors, coefficient in _terms(dim):
        if len(factors) == 1 and (factors[0].kind, coefficient) in (("MIN", -1), ("MAX", 1)):
            operands: Shape = factors[0].operands
            rest, (first, second) = dim - Size(((factors, coefficient),)), operands
            if coefficient == -1 and rest in (first, second):  # s - min(s, n) has that of s - n.
                return rest - (second if rest == first else first)
            if coefficient == 1 and second == 0 and is_nonnegative(-rest):  # max(s, 0) - n has that of s - n.
                return rest + first
    return None


def minimum(a: Dim, b: Dim) -> Dim:
    if is_nonnegative(b - a):
        return a
    return b if is_nonnegative(a - b) else _operation("MIN", a, b, is_nonnegative(a) and is_nonnegative(b))


def clamp(dim: Dim, low: Dim, high: Dim) -> Dim:
    return minimum(maximum(dim, low), high)


def ceil_divide(a: Dim, b: Dim) -> Dim:
    return (a + b - 1) // b if is_nonnegative(b) else -(-a // b)


def less(a: Dim, b: Dim) -> Dim:
    """1 or 0."""
    return 0 if is_nonnegative(a - b) else clamp(b - a, 0, 1)


def equal(a: Dim, b: Dim) -> Dim:
    """1 or 0."""
    if is_nonnegative(a - b - 1) or is_nonnegative(b - a - 1):
        return 0
    return 1 if a == b else _operation("EQUAL", a, b, True)


def choose(flag: Dim, if_one: Dim, if_zero: Dim) -> Dim:
    return if_zero + flag * (if_one - if_zero)


def volume(dims: Iterable[Dim]) -> Dim:
    return math.prod(dims)


def is_static(dims: Iterable[Dim]) -> bool:
    return Size not in map(type, dims)


def conflict(*dims: Dim) -> bool:
    """Whether two of them are different numbers. A run-time size might be equal to any."""
    return len({dim for dim in dims if not isinstance(dim, Size)}) > 1


def shapes_conflict(a: Sequence[Dim], b: Sequence[Dim]) -> bool:
    return len(a) != len(b) or any(map(conflict, a, b))


def best_known(dims: Iterable[Dim]) -> Dim:
    """Of dimensions that are equal in a valid run, a number if there is one."""
    return min(dims, key=lambda dim: isinstance(dim, Size))


def fixed(dims: Iterable[Dim]) -> tuple[int, ...]:
    """Plain integers, or a refusal of the node."""
    return tuple(map(operator.index, dims))


Shape: TypeAlias = tuple[Dim, ...]
MAX_RANK = 8


def check_rank(rank: int) -> None:
    if rank > MAX_RANK:
        raise unsupported(f"a tensor has rank {rank}, and TensorRT allows {MAX_RANK}", ErrorCode.UNSUPPORTED_NODE_SHAPE)
