"""Matrix products and convolutions of quantized integers.

TensorRT multiplies into floats. Float32 sums whole numbers exactly up to 2**24, and TF32 holds 8-bit factors exactly.
"""

from __future__ import annotations

from typing import Any, TypeVar

from onnx2trt_py import arrays as xp
from onnx2trt_py.arrays import primitives as p
from onnx2trt_py.arrays.primitives.integer_products import bounded_matmul
from onnx2trt_py.arrays.primitives.quantization import dequantize, is_everywhere, quantize, saturating
from onnx2trt_py.arrays.value import Value
from onnx2trt_py.errors import ErrorCode, invalid, unsupported
from onnx2trt_py.importer.context import Context
from onnx2trt_py.importer.registry import converter
from onnx2trt_py.ops.quantization.linear import centered, single
from onnx2trt_py.symbolic import dtypes, folding
from onnx2trt_py.symbolic.shapes import volume

Parameter = TypeVar("Parameter", Value, Value | None)

_INT8_ALIGNMENT = 16


def _reach(x: Value, zero_point: Value | None) -> int:
    """How far from its zero point an element can lie."""
    if x.dtype not in (xp.int8, xp.uint8):
        raise invalid(f"expected int8 or uint8, and got {x!r}")
    return 128 if is_everywhere(zero_point, 0 if x.dtype == xp.int8 else 128) else 255


def by_row(parameter: Parameter) -> Parameter:
    """A vector of scales or zero points for a left operand has one for each row."""
    return parameter if parameter is None or parameter.rank != 1 else single(parameter[:, None])


def _by_filter(parameter: Parameter, trailing: int) -> Parameter:
    return None if parameter is None else single(parameter.reshape((parameter.size, *[1] * trailing)))


def _filters(w: Value, zero_point: Value | None) -> Value:
    return centered(w, _by_filter(zero_point, w.rank - 1))


def requantize(sums: Value, a_scale: Value, b_scale: Value, y_scale: Value, y_zero_point: Value | None) -> Value:
    """The scales are combined first, as integer runtimes do, so that ties fall the same way."""
    a_scale, b_scale, y_scale = (single(scale).astype(xp.float32) for scale in (a_scale, b_scale, y_scale))
    dtype = xp.uint8 if y_zero_point is None else y_zero_point.dtype
    steps = sums * (a_scale * b_scale / y_scale)
    steps = steps if dtypes.is_float(dtype) else xp.round(steps)
    return saturating(steps, None if y_zero_point is None else single(y_zero_point), dtype)


@converter("MatMulInteger")
def matmul_integer(
    ctx: Context, a: Value, b: Value, a_zero_point: Value | None = None, b_zero_point: Value | None = None
) -> Value:
    bound = _reach(a, a_zero_point) * _reach(b, b_zero_point)
    if runs := _int8_runs(a, b):
        return _int8_product(a, b, by_row(a_zero_point), b_zero_point, runs)
    return bounded_matmul(centered(a, by_row(a_zero_point)), centered(b, b_zero_point), bound)


def _int8_runs(a: Value, b: Value) -> int | None:
    """Into how many equal runs the sums divide for TensorRT's INT8 kernels. None unless `b` is a large weight."""
    if b.constant is None or b.rank != 2 or a.rank < 2 or folding.is_small(b.shape) or a.size == 0:
        return None
    inner, columns = b.constant.shape
    if a.shape[-1] != inner or columns % _INT8_ALIGNMENT:
        return None
    fewest = -(-inner * 128 * 128 // int(dtypes.WHOLE_IN_FLOAT32))
    return next((runs for runs in range(fewest, 2 * fewest + 1) if inner % (runs * _INT8_ALIGNMENT) == 0), None)


def _int8_product(a: Value, b: Value, a_zero_point: Value | None, b_zero_point: Value | None, runs: int) -> Value:
    """The kernels take int8 without zero points and give float32, so the rest is integer arithmetic around them."""
    ctx, weights = a.emitter, b.require_constant("the weights")
    (inner, columns), rows, one = weights.shape, volume(a.shape[:-1]), ctx.value(1.0)
    a_middle, b_middle = (128 if x.dtype == xp.uint8 else 0 for x in (a, b))
    left = (a.astype(xp.float32) - a_middle).reshape((rows, runs, inner // runs)).transpose((1, 0, 2))
    # With a row for each output, the kernel is several times as fast.
    by_output = ctx.constant(weights.reshape((runs, inner // runs, columns)).swapaxes(1, 2).copy())
    right = centered(by_output, ctx.literal(b_middle, b.dtype))
    with ctx.layers.unharmed_by_tf32():
        products = p.matmul(dequantize(quantize(left, one, None, xp.int8), one), right, transpose_b=True)
        sums = p.cast(products, xp.int32, is_whole=True).sum(0, xp.int32)
    y = sums.reshape((*a.shape[:-1], columns))
    a_zero, b_zero = (0 if zero is None else single(zero).astype(xp.int32) for zero in (a_zero_point, b_zero_point))
    if not is_everywhere(a_zero_point, a_middle):
        y = y - (a_zero - a_middle) * ctx.constant(weights.sum(axis=0, dtype=xp.int32) - inner * b_middle)
    if not is_everywhere(b_zero_point, b_middle):
        y = y - (b_zero - b_middle) * (a.astype(xp.int32) - a_zero).sum(-1, xp.int32, keepdims=True)
    return y


@converter("QLinearMatMul")
def qlinear_matmul(
    ctx: Context,
    a: Value,
    a_scale: Value,
    a_zero_point: Value,
    b: Value,
    b_scale: Value,
    b_zero_point: Value,
    y_scale: Value,
    y_zero_point: Value,
) -> Value:
    with ctx.layers.unharmed_by_tf32():
        sums = centered(a, by_row(a_zero_point)) @ centered(b, b_zero_point)
    return requantize(sums, by_row(a_scale), b_scale, y_scale, y_zero_point)


@converter("ConvInteger")
def conv_integer(
    ctx: Context,
    x: Value,
    w: Value,
    x_zero_point: Value | None = None,
    w_zero_point: Value | None = None,
    **window: Any,
) -> Value:
    """As for Conv. One filter has at most 65,793 weights."""
    terms = max(int(volume(w.shape[1:])), 1)
    largest = int(dtypes.WHOLE_IN_FLOAT32) // (terms * _reach(w, w_zero_point))
    if not largest:
        raise unsupported(f"a filter of {terms} weights cannot be summed exactly", ErrorCode.UNSUPPORTED_NODE_SHAPE)
    reach, base = _reach(x, x_zero_point), largest + 1
    rest, filters = centered(x, x_zero_point), _filters(w, w_zero_point)

    def convolved(digit: Value) -> Value:
        with ctx.layers.unharmed_by_tf32():
            return xp.round(ctx.op.Conv(digit, filters, **window)).astype(xp.int32)

    # Where a sum could grow too large, the input is split into digits of at most `largest`.
    parts: list[Value] = []
    while reach > largest:
        upper = p.divide(rest.astype(xp.int32), base).astype(xp.float32)
        parts.append(convolved(rest - upper * base))
        rest, reach = upper, reach // base
    total = convolved(rest)
    for part in reversed(parts):
        total = total * base + part
    return total


@converter("QLinearConv")
@converter("QLinearConv", domain="com.microsoft")
def qlinear_conv(
    ctx: Context,
    x: Value,
    x_scale: Value,
    x_zero_point: Value,
    w: Value,
    w_scale: Value,
    w_zero_point: Value,
    y_scale: Value,
    y_zero_point: Value,
    bias: Value | None = None,
    *,
    channels_last: int = 0,
    **window: Any,
) -> Value:
    """As for Conv."""
    real, filters = centered(x, x_zero_point), _filters(w, w_zero_point)
    real = xp.moveaxis(real, -1, 1) if channels_last else real
    with ctx.layers.unharmed_by_tf32():
        sums = ctx.op.Conv(real, filters, None if bias is None else bias.astype(xp.float32), **window)
    y = requantize(sums, x_scale, _by_filter(w_scale, w.rank - 2), y_scale, y_zero_point)
    return xp.moveaxis(y, 1, -1) if channels_last else y
