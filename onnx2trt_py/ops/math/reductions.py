"""The Reduce operators, and running sums and products."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeAlias

from onnx2trt_py import arrays as xp
from onnx2trt_py.arrays import primitives as p
from onnx2trt_py.arrays.value import Value
from onnx2trt_py.importer.context import Context
from onnx2trt_py.importer.registry import converter
from onnx2trt_py.symbolic import dtypes
from onnx2trt_py.symbolic.shapes import Dim

_Axes: TypeAlias = Sequence[Dim] | None


def _widened(x: Value) -> Value:
    """Squares and exponentials overflow in 16 bits long before the result does."""
    return x if x.dtype == xp.float64 else x.astype(xp.float32)


def _sum(x: Value, axes: _Axes, *, keepdims: bool) -> Value:
    return x.sum(axes, x.dtype, keepdims=keepdims)


def _mean(x: Value, axes: _Axes, *, keepdims: bool) -> Value:
    return p.reduce("AVG", x, axes, keepdims=keepdims)  # Unlike numpy's, it keeps integers.


def _l2(x: Value, axes: _Axes, *, keepdims: bool) -> Value:
    if dtypes.is_float(x.dtype):
        return xp.linalg.vector_norm(x, axis=axes, keepdims=keepdims)
    total = _sum(xp.square(x.astype(xp.int64)), axes, keepdims=keepdims)
    root = xp.maximum(xp.sqrt(total).astype(xp.int64), 1)
    root = (root + total // root) // 2  # A Newton step recovers what float32 lost, and leaves at most 1 too much.
    return (root - (root * root > total).astype(root.dtype)).astype(x.dtype)


def _log_sum(x: Value, axes: _Axes, *, keepdims: bool) -> Value:
    return xp.log(xp.sum(_widened(x), axis=axes, keepdims=keepdims)).astype(x.dtype)


def _log_sum_exp(x: Value, axes: _Axes, *, keepdims: bool) -> Value:
    wide = _widened(x)
    peak = wide.max(axis=axes, keepdims=True)
    peak = xp.where(xp.isinf(peak), 0, peak)
    result = _log_sum(xp.exp(wide - peak), axes, keepdims=keepdims)
    return (result + peak.reshape(result.shape)).astype(x.dtype)


def _declare(op_type: str, reduction: Callable[..., Value], axes_as_input_since: int = 18) -> None:
    @converter(op_type)
    def by_attribute(ctx: Context, x: Value, *, axes: Sequence[int] | None = None, keepdims: int = 1) -> Value:
        return reduction(x, axes or None, keepdims=bool(keepdims))

    @converter(op_type, since=axes_as_input_since)
    def by_input(
        ctx: Context, x: Value, axes: Value | None = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0
    ) -> Value:
        along = [] if axes is None else axes.dims()
        return reduction(x, along if along or noop_with_empty_axes else None, keepdims=bool(keepdims))


_declare("ReduceSum", _sum, axes_as_input_since=13)
_declare("ReduceProd", lambda x, axes, keepdims: x.prod(axes, x.dtype, keepdims=keepdims))
_declare("ReduceMax", Value.max)
_declare("ReduceMin", Value.min)
_declare("ReduceMean", _mean)
_declare("ReduceL1", lambda x, axes, keepdims: _sum(abs(x), axes, keepdims=keepdims))
_declare("ReduceL2", _l2)
_declare("ReduceSumSquare", lambda x, axes, keepdims: _sum(x * x, axes, keepdims=keepdims))
_declare("ReduceLogSum", _log_sum)
_declare("ReduceLogSumExp", _log_sum_exp)


@converter("CumSum")
def cumulative_sum(ctx: Context, x: Value, axis: Value, *, exclusive: int = 0, reverse: int = 0) -> Value:
    return p.cumsum(x, axis.dim(), exclusive=bool(exclusive), reverse=bool(reverse))


@converter("CumProd")
def cumulative_product(ctx: Context, x: Value, axis: Value, *, exclusive: int = 0, reverse: int = 0) -> Value:
    view = p.around_axis(x, axis.dim())
    if 0 in x.shape:
        return x
    view = xp.flip(view, axis=1) if reverse else view
    view = xp.pad(view, [(0, 0), (1, -1), (0, 0)], constant_values=1) if exclusive else view
    products = view.cumprod(1, x.dtype)
    return (xp.flip(products, axis=1) if reverse else products).reshape(x.shape)
