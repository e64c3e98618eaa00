"""Matrix products of ragged arrays, whose factors are padded with zeros."""

from __future__ import annotations

from collections.abc import Callable

from onnx2trt_py.arrays.primitives import checks
from onnx2trt_py.arrays.ragged import guards, movement
from onnx2trt_py.arrays.ragged.array import AnyArray, Ragged, as_ragged, broadcast_to, stored
from onnx2trt_py.arrays.ragged.handover import MULTIPLICATIONS, require_cheap
from onnx2trt_py.arrays.ragged.lengths import varies
from onnx2trt_py.arrays.value import Value
from onnx2trt_py.symbolic.broadcasting import broadcast_shapes
from onnx2trt_py.symbolic.shapes import Shape


def factor(x: AnyArray, shape: Shape) -> Value:
    """Broadcast to this shape, and padded with zeros."""
    if isinstance(x, Value) and not any(map(varies, shape)):
        return x
    return broadcast_to(x, shape).padded(0)


def matmul(multiply: Callable[[Value, Value], Value], a: AnyArray, b: AnyArray) -> Ragged:
    rows, columns = a.shape[-2:-1], b.shape[-1:] if b.rank > 1 else ()
    inner = movement.common_length([a.shape[-1], b.shape[-2:][0]])
    batch = broadcast_shapes(a.shape[:-2], b.shape[:-2])
    require_cheap([*batch, *rows, inner, *columns], MULTIPLICATIONS)
    misfit = checks.differ(a.shape[-1], b.shape[-2:][0]) + checks.clash(a.shape[:-2], b.shape[:-2])
    left, right = (_batch_of(x, batch) for x in (a, b))
    a, b = with_shape(a, (*a.shape[:-1], inner)), with_shape(b, (*b.shape[:-2], inner, *columns))
    product = multiply(factor(a, (*left, *rows, inner)), factor(b, (*right, inner, *columns)))
    return guards.require(stored(product, (*batch, *rows, *columns)), misfit)


def with_shape(x: AnyArray, shape: Shape) -> AnyArray:
    return x if x.shape == shape else Ragged(x.dtype, shape, as_ragged(x).at)


def _batch_of(x: AnyArray, batch: Shape) -> Shape:
    """The product's own broadcasting serves for a length of 1, but not for one that is padded."""
    own = x.shape[:-2]
    return tuple(1 if dim == 1 else full for dim, full in zip(own, batch[len(batch) - len(own) :], strict=True))
