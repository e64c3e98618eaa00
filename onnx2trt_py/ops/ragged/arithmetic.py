"""Operators that compute: element by element on a formula, in tiles, or on a tensor that is padded to its bounds."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from onnx2trt_py import arrays as xp
from onnx2trt_py.arrays.primitives import checks
from onnx2trt_py.arrays.primitives.guards import BY_ZERO
from onnx2trt_py.arrays.ragged import guards, movement, products
from onnx2trt_py.arrays.ragged.array import AnyArray, Ragged, elementwise, stored
from onnx2trt_py.arrays.ragged.handover import MULTIPLICATIONS, require_cheap
from onnx2trt_py.arrays.ragged.lengths import as_number, varies
from onnx2trt_py.arrays.ragged.reduction import mean, position_of_extreme, reduce
from onnx2trt_py.arrays.value import Value
from onnx2trt_py.importer.ragged import Plain, rule, sizes_in
from onnx2trt_py.ops.ragged.layout import Sizes
from onnx2trt_py.symbolic import dtypes
from onnx2trt_py.symbolic.axes import normalize_axes, normalize_axis

_ELEMENTWISE = """
    Abs Acos Acosh Add And Asin Asinh Atan Atanh BitShift BitwiseAnd BitwiseNot BitwiseOr BitwiseXor Cast Ceil Celu Clip
    Cos Cosh Div Elu Equal Erf Exp Floor Gelu Greater GreaterOrEqual HardSigmoid HardSwish IsInf IsNaN LeakyRelu Less
    LessOrEqual Log Max Mean Min Mish Mod Mul Neg Not Or Pow PRelu Reciprocal Relu Round Selu Shrink Sigmoid Sign Sin
    Sinh Softplus Softsign Sqrt Sub Sum Swish Tan Tanh ThresholdedRelu Where Xor
"""


@rule(*_ELEMENTWISE.split())
def each_element(plain: Plain, *operands: AnyArray | None, **attributes: Any) -> Ragged:
    if "broadcast" in attributes:
        raise next(x for x in operands if isinstance(x, Ragged)).refusal("broadcasting before opset 7")
    last = operands[-1]
    if plain.node.op_type in ("Div", "Mod") and last is not None and last.rank and dtypes.is_integer(last.dtype):
        guards.report(elementwise(lambda divisor: divisor == 0, last), BY_ZERO)
    return guards.broadcasting(plain, *operands)


@rule("CastLike")
def cast_like(plain: Plain, x: AnyArray, like: AnyArray, **_: Any) -> AnyArray:
    sample = plain.ctx.literal(0, like.dtype)
    result: AnyArray = elementwise(plain, x, sample) if isinstance(x, Ragged) else plain(x, sample)
    return result


def _log_sum_exp(x: Ragged, axes: list[int]) -> Ragged:
    peak = elementwise(lambda y: xp.where(xp.isinf(y), 0, y), reduce("MAX", x, axes))
    total = reduce("SUM", elementwise(lambda y, top: xp.exp(y - top), x, peak), axes)
    return elementwise(lambda y, top: xp.log(y) + top, total, peak)


_REDUCTIONS: dict[str, Callable[[Ragged, list[int]], Ragged]] = {
    "ReduceSum": lambda x, axes: reduce("SUM", x, axes),
    "ReduceProd": lambda x, axes: reduce("PROD", x, axes),
    "ReduceMax": lambda x, axes: reduce("MAX", x, axes),
    "ReduceMin": lambda x, axes: reduce("MIN", x, axes),
    "ReduceMean": mean,
    "ReduceL1": lambda x, axes: reduce("SUM", elementwise(abs, x), axes),
    "ReduceL2": lambda x, axes: elementwise(xp.sqrt, reduce("SUM", elementwise(xp.square, x), axes)),
    "ReduceSumSquare": lambda x, axes: reduce("SUM", elementwise(xp.square, x), axes),
    "ReduceLogSum": lambda x, axes: elementwise(xp.log, reduce("SUM", x, axes)),
    "ReduceLogSumExp": _log_sum_exp,
}


@rule(*_REDUCTIONS)
def reduction(
    plain: Plain, x: Ragged, axes: Sizes | None = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0
) -> Ragged:
    given = [] if axes is None else sizes_in(axes)
    along = normalize_axes(given if given or noop_with_empty_axes else range(x.rank), x.rank)
    result = _reduced(plain.node.op_type, x, along)
    return result if keepdims else movement.without(result, along)


def _reduced(kind: str, x: Ragged, axes: list[int]) -> Ragged:
    if kind in ("ReduceL2", "ReduceLogSumExp") and not dtypes.is_float(x.dtype):
        raise x.refusal(f"{kind} of integers")
    wide = elementwise(lambda y: y.astype(xp.float32), x) if dtypes.is_float(x.dtype) else x
    return elementwise(lambda y: y.astype(x.dtype), _REDUCTIONS[kind](wide, axes))


@rule("GlobalAveragePool", "GlobalMaxPool")
def global_pool(plain: Plain, x: Ragged) -> Ragged:
    kind = "ReduceMax" if plain.node.op_type == "GlobalMaxPool" else "ReduceMean"
    return _reduced(kind, x, [*range(2, x.rank)])


@rule("ArgMax", "ArgMin")
def arg_extreme(plain: Plain, x: Ragged, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Ragged:
    axis, largest = normalize_axis(axis, x.rank), plain.node.op_type == "ArgMax"
    found = position_of_extreme(movement.flip(x, axis) if select_last_index else x, axis, largest=largest)
    last = as_number(x.shape[axis] - 1)
    result = elementwise(lambda at: (last - at if select_last_index else at).astype(xp.int64), found)
    return result if keepdims else movement.without(result, [axis])


@rule("Softmax", "LogSoftmax")
def softmax(plain: Plain, x: Ragged, **_: Any) -> Ragged:
    return stored(plain(x.padded(-math.inf)), x.shape)


@rule("CumSum")
def cumulative_sum(plain: Plain, x: Ragged, axis: Value, **_: Any) -> Ragged:
    return stored(plain(x.padded(0), axis), x.shape)


@rule("LayerNormalization", "RMSNormalization")
def normalization(plain: Plain, x: Ragged, *weights: Value | None, axis: int = -1, **_: Any) -> list[Ragged | None]:
    axis = normalize_axis(axis, x.rank)
    if any(map(varies, x.shape[axis:])) or any(one is not None and one.rank > x.rank - axis for one in weights):
        raise x.refusal(f"{plain.node.op_type} along that axis")
    results = plain(x.padded(), *weights)
    listed = results if isinstance(results, list | tuple) else [results]
    return [y if y is None else stored(y, (*x.shape[:axis], *y.shape[axis:])) for y in listed]


@rule("MatMul")
def matmul(plain: Plain, a: AnyArray, b: AnyArray) -> Ragged:
    return products.matmul(plain, a, b)


@rule("Gemm")
def gemm(
    plain: Plain,
    a: AnyArray,
    b: AnyArray,
    c: AnyArray | None = None,
    *,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    **_: Any,
) -> Ragged:
    (rows, left), (right, columns) = a.shape[:: -1 if transA else 1], b.shape[:: -1 if transB else 1]
    inner = movement.common_length([left, right])
    require_cheap([rows, inner, columns], MULTIPLICATIONS)
    wanted = (rows, inner)[:: -1 if transA else 1], (inner, columns)[:: -1 if transB else 1]
    factors = (products.factor(products.with_shape(x, shape), shape) for x, shape in zip((a, b), wanted, strict=True))
    product = guards.require(stored(plain(*factors), (rows, columns)), checks.differ(left, right))
    return product if c is None else guards.broadcasting(lambda y, bias: (y + bias * beta).astype(y.dtype), product, c)
