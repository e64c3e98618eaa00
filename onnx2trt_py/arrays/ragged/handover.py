"""Outside loops: when a length is handed over to TensorRT, and in which form.

There a ragged array is a value that is cut from a padded tensor. What can work on padding reads that tensor instead.
TensorRT drops a cut that nothing reads, and so learns only the lengths of outputs, and of what is too costly to pad.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import Any, TypeGuard

from onnx2trt_py.arrays import primitives as p
from onnx2trt_py.arrays.ragged.array import AnyArray, Ragged
from onnx2trt_py.arrays.ragged.lengths import as_number, bound, capacity, length_of, varies
from onnx2trt_py.arrays.tracing import current
from onnx2trt_py.arrays.value import Value
from onnx2trt_py.backend.quirks import Quirk
from onnx2trt_py.emit.emitter import Emitter
from onnx2trt_py.errors import ErrorCode, ModelError, unsupported
from onnx2trt_py.symbolic import shapes
from onnx2trt_py.symbolic.bounds import Interval, interval, symbols
from onnx2trt_py.symbolic.shapes import Dim, Size, Symbol

# Each takes about as long as it takes the host to wait for a length.
MULTIPLICATIONS, STORED_ELEMENTS, SORTED_ELEMENTS = 2**27, 2**25, 2**17
_GROWTH = 8  # A result that is at most so many times its largest operand costs no more than the model's own work.
_TYPICAL_SIZE = 2**13  # What a size with no known limit counts as.


def keeps_lengths(emitter: Emitter[Value]) -> bool:
    """Classic TensorRT has layers of its own for such sizes."""
    return not emitter.loop_depth and (bool(emitter.tight_counts) or Quirk.NO_NON_ZERO_KERNEL.affects(emitter.trt))


def is_cut(item: Any) -> TypeGuard[Value]:
    return isinstance(item, Value) and item.cut_from is not None and any(map(varies, item.shape))


def is_tight(dims: Iterable[Dim]) -> bool:
    """Whether some of them vary, and only with the length of a cache."""
    if not (tight := current().tight_counts):
        return False
    counts = {one for one in symbols(filter(varies, dims)) if one.kind == "ELEMENT"}
    return bool(counts) and counts <= tight


def padded_size(dims: Iterable[Dim]) -> float:
    """The product of these lengths at their bounds, roughly."""
    return math.prod(interval(capacity(dim), _largest)[1] for dim in dims)


def _largest(symbol: Symbol) -> Interval:
    size = (symbol.table.limit_of and symbol.table.limit_of(symbol)) or _TYPICAL_SIZE
    return size, size


def require_cheap(dims: Sequence[Dim], limit: int) -> None:
    """Leaves the node to its ordinary converter if its padded work, the product of these, exceeds the limit."""
    if not current().loop_depth and not is_tight(dims) and padded_size(dims) > limit:
        raise _too_wasteful()


def _too_wasteful() -> ModelError:
    return unsupported("padding would cost more than to wait for the true length", ErrorCode.UNSUPPORTED_NODE_DYNAMIC)


def as_cut(x: Ragged, operands: Sequence[AnyArray]) -> Value:
    """A node's result as a value of its true shape. Raises if it has no bound, or would mostly be padding."""
    if any(map(varies, x.shape)) and not is_tight(x.shape):
        sizes = [padded_size(one.shape) for one in operands if None not in map(bound, one.shape)]
        if padded_size(x.shape) > max([STORED_ELEMENTS, *(_GROWTH * size for size in sizes)]):
            raise _too_wasteful()
    return p.cut_to(x.padded(), [*map(handed_over, x.shape)])


def with_single_counts(x: Value) -> Value:
    """The same cut, with each length in the form that is handed over."""
    shape = tuple(map(handed_over, x.shape)) if keeps_lengths(x.emitter) else x.shape
    return x if x.cut_from is None or shape == x.shape else p.cut_to(x.cut_from, shape)


def handed_over(length: Dim) -> Dim:
    """The same length, for which TensorRT reads one number from the GPU however many it is computed from."""
    counts = [one for one in symbols([length]) if one.kind == "ELEMENT" and varies(shapes.size_of(one))]
    result: Dim = length.table[_as_one_count, length] if isinstance(length, Size) and len(counts) > 1 else length
    return result


def _as_one_count(length: Size) -> Size:
    return length_of(current().value(as_number(length)), length)
