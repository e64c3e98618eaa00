"""Linear quantization: on TensorRT's own layers where they can express it, and otherwise by exact arithmetic."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from onnx2trt_py import arrays as xp
from onnx2trt_py.arrays import primitives as p
from onnx2trt_py.arrays.value import Value
from onnx2trt_py.backend.api import Tensor, numpy_type
from onnx2trt_py.backend.quirks import Quirk
from onnx2trt_py.emit.storage import is_stored
from onnx2trt_py.errors import invalid
from onnx2trt_py.importer.context import Context
from onnx2trt_py.importer.registry import converter
from onnx2trt_py.model.tensors import DType, bit_width, dtype_from_onnx
from onnx2trt_py.symbolic import dtypes
from onnx2trt_py.symbolic.bounds import is_within
from onnx2trt_py.symbolic.dtypes import E8M0, FP8, INT4, QUANTIZED, UINT8
from onnx2trt_py.symbolic.shapes import Dim, Size, ceil_divide, normalize_axis, spread

_MICROSCALING_BLOCK = 32
_BEYOND_ANY_STEP = 2**17
_WORTH_A_BARRIER = 2**16


@dataclass(frozen=True)
class Groups:
    """Which elements share a scale: all, those at one position along `axis`, or each run of `block` along it."""

    axis: int | None = None
    block: int = 0

    @classmethod
    def of(cls, x: Value, scale: Value, axis: int, block: int = 0) -> Groups:
        if scale.size == 1:
            return cls()
        axis = 0 if x.rank == 1 else normalize_axis(axis, x.rank)
        length = x.shape[axis]
        if not block and scale.rank == x.rank > 1:  # NVIDIA's exporters leave the block size to be inferred.
            axis = next((i for i in range(x.rank) if _differ(x.shape[i], scale.shape[i])), axis)
            length = x.shape[axis]
            block = int(length) // max(int(scale.shape[axis]), 1)
        if block > 0:
            wanted = spread([axis], [ceil_divide(length, block)], x.shape)
            fits = scale.rank == x.rank and not _differ(scale.shape[axis], wanted[axis])
        else:
            fits = block == 0 and scale.rank == 1 and not _differ(scale.shape[0], length)
        if not fits:
            blocks = f" in blocks of {block}" if block else ""
            raise invalid(f"the scale {scale!r} does not fit axis {axis} of {x!r}{blocks}")
        return cls(axis, block)

    def fit_layer(self, x: Value, scale: Value) -> bool:
        """Whether a quantize or dequantize layer can express them."""
        if x.rank == 0 or x.size == 0:
            return False
        if self.axis is None:
            return True
        length, count = x.shape[self.axis], scale.shape[self.axis if self.block else 0]
        if isinstance(length, Size) or isinstance(count, Size):
            return False
        if not self.block:
            return True
        others_match = not any(_differ(x.shape[i], scale.shape[i]) for i in range(x.rank) if i != self.axis)
        return self.axis >= x.rank - 2 >= 0 and self.block > 1 and count * self.block == length and others_match

    def split(self, x: Value) -> Value:
        """Gives each block an axis of its own, so that the scales need not be repeated."""
        if self.axis is None or not self.block:
            return x
        axis, zeros = self.axis, [0] * x.rank
        count = ceil_divide(x.shape[axis], self.block)
        whole = p.pad(x, zeros, spread([axis], [count * self.block - x.shape[axis]], zeros))
        return whole.reshape((*x.shape[:axis], count, self.block, *x.shape[axis + 1 :]))

    def join(self, y: Value, x: Value) -> Value:
        """Undoes `split(x)`."""
        if self.axis is None or not self.block:
            return y
        whole = y.reshape(spread([self.axis], [y.shape[self.axis] * self.block], x.shape))
        return p.cut_to(whole, x.shape)

    def align(self, parameter: Value, x: Value) -> Value:
        """A scale or zero point, shaped to broadcast against `split(x)`."""
        if self.axis is None or parameter.size == 1:
            return parameter.reshape(())
        if self.block:
            return xp.expand_dims(parameter, self.axis + 1)
        return parameter.reshape((parameter.size, *[1] * (x.rank - self.axis - 1)))


_WHOLE = Groups()


def _differ(a: Dim, b: Dim) -> bool:
    return not isinstance(a, Size) and not isinstance(b, Size) and a != b


def is_everywhere(zero_point: Value | None, number: int) -> bool:
    """Whether that is known of a zero point. An omitted one is zero."""
    if zero_point is None:
        return number == 0
    constant = zero_point.try_constant()
    return constant is not None and bool((constant.astype(xp.float32) == number).all())


def quantize(
    x: Value, scale: Value, zero_point: Value | None, dtype: DType, groups: Groups = _WHOLE, *, saturate: bool = True
) -> Value:
    """Divides in the scale's type."""
    ctx = x.emitter
    if (
        dtype in QUANTIZED
        and (saturate or dtype != FP8)
        and dtypes.fills_bytes(dtype, x.shape)
        and groups.fit_layer(x, scale)
        and is_everywhere(zero_point, 0)
    ):
        if _is_microscaling(dtype, scale, groups):
            factors = scale.tensor(E8M0)
        else:
            scale = _computable(scale)
            # The 8-bit layers widen their input themselves, and a cast would part them from the layer before.
            widens = scale.dtype == xp.float32 and bit_width(dtype) == 8 and dtypes.is_float(x.dtype)
            x, factors = x if widens else x.astype(scale.dtype), _for_layer(scale, groups)
        layer = ctx.network.add_quantize(x, factors, ctx.types[dtype])
        layer.axis = groups.axis or 0
        return ctx.result(layer, dtype, x.shape)
    scale = _computable(scale)
    steps = _steps(groups.split(x.astype(scale.dtype)), groups.align(scale, x), dtype)
    offset = None if zero_point is None else groups.align(zero_point, x)
    return groups.join(saturating(steps, offset, dtype, saturate=saturate), x)


def _steps(x: Value, scale: Value, dtype: DType) -> Value:
    """The quotient in float32, and whole if `dtype` is."""
    quotient = (x / scale).astype(xp.float32)
    if dtypes.is_float(dtype):
        return quotient
    if scale.dtype == xp.float32 and quotient.constant is None and Quirk.APPROXIMATE_DIVISION.affects(x.emitter.trt):
        # The distance from the nearest tie is measured anew, with the scale in two parts, the first short enough to
        # multiply exactly.
        tie = xp.floor(xp.clip(quotient, -_BEYOND_ANY_STEP, _BEYOND_ANY_STEP)) + 0.5
        coarse = scale.astype(xp.bfloat16).astype(xp.float32)
        quotient = tie + (x - tie * coarse - tie * (scale - coarse)) / scale
    return xp.round(quotient)


def saturating(steps: Value, zero_point: Value | None, dtype: DType, *, saturate: bool = True) -> Value:
    """The last stage of quantizing, after the division by the scale and, for integers, the rounding."""
    offset = 0 if zero_point is None or is_everywhere(zero_point, 0) else zero_point.astype(xp.float32)
    if dtypes.is_float(dtype):
        return p.cast(steps + offset, dtype, saturate=saturate)
    if dtypes.carrier(dtype) != xp.int32:
        raise invalid(f"cannot quantize to {dtype}")
    whole = xp.clip(steps + offset, *dtypes.limits(dtype))
    return p.retype(whole.astype(xp.int32), dtype)


def dequantize(
    x: Value, scale: Value, zero_point: Value | None = None, groups: Groups = _WHOLE, dtype: DType | None = None
) -> Value:
    """The result has the scale's type by default."""
    ctx = x.emitter
    dtype = dtype or (xp.float32 if scale.dtype == E8M0 else scale.dtype)
    if not dtypes.is_float(dtype) or x.dtype == xp.bool:
        raise invalid(f"cannot dequantize {x!r} to {dtype}")
    if not _dequantizes_natively(x, scale, zero_point, groups, dtype):
        steps = groups.split(x.astype(xp.float32))
        if zero_point is not None and not is_everywhere(zero_point, 0):
            steps = steps - groups.align(zero_point, x).astype(xp.float32)
        factor = 1 if scale.number == 1 else groups.align(scale, x).astype(xp.float32)
        return groups.join((steps * factor).astype(dtype), x)
    if _is_microscaling(x.dtype, scale, groups):
        product_type, factors = dtype, scale.tensor(E8M0)
    else:
        # The 4-bit layers need the scale in the result's type, and narrowing it could round it to zero.
        product_type = dtype if bit_width(x.dtype) == 8 or scale.dtype == dtype else xp.float32
        if scale.dtype != xp.float32:
            scale = scale.astype(product_type)
        factors = _for_layer(scale, groups)
    layer = ctx.network.add_dequantize(stored_tensor(x), factors, ctx.types[product_type])
    layer.axis = groups.axis or 0
    return ctx.result(layer, product_type, x.shape).astype(dtype)


def _dequantizes_natively(x: Value, scale: Value, zero_point: Value | None, groups: Groups, dtype: DType) -> bool:
    storage = dtypes.storage(x.dtype, x.shape)
    if storage is None or not groups.fit_layer(x, scale) or not is_everywhere(zero_point, storage[1]):
        return False
    if not x.is_weight:
        return x.dtype == xp.int8 or is_stored(x)
    if groups.block and storage[0] == FP8 and Quirk.FP8_BLOCKS.affects(x.emitter.trt):
        return _is_microscaling(x.dtype, scale, groups)
    return not (
        groups.block and storage[0] == INT4 and dtype == xp.float32 and Quirk.INT4_BLOCKS.affects(x.emitter.trt)
    )


def stored_tensor(x: Value) -> Tensor:
    """The input of a dequantize layer."""
    return x.emitter.weights.stored(x) if x.is_weight else x.tensor(x.dtype)


def _is_microscaling(dtype: DType, scale: Value, groups: Groups) -> bool:
    """The one case in which the layers take powers of two as scales."""
    tensor = scale.emitted
    at_hand = scale.constant is not None or (tensor is not None and numpy_type(tensor.dtype) == E8M0)
    return (
        (dtype, scale.dtype, groups.block) == (FP8, E8M0, _MICROSCALING_BLOCK)
        and at_hand
        and E8M0 in scale.emitter.types
    )


def _computable(scale: Value) -> Value:
    return scale if scale.dtype in (xp.float16, xp.bfloat16) else scale.astype(xp.float32)


def _for_layer(scale: Value, groups: Groups) -> Tensor:
    if scale.number is not None:
        return scale.emitter.literal(scale.number, scale.dtype).tensor()
    return (scale.reshape(()) if groups.axis is None and scale.rank > 1 else scale).tensor()


def centered(x: Value, zero_point: Value | None) -> Value:
    """`x - zero_point` in float32, for a zero point that broadcasts."""
    storage = dtypes.storage(x.dtype, x.shape)
    if zero_point is None or (storage and is_everywhere(zero_point, storage[1])):
        offset = None if zero_point is None or storage is None else x.emitter.literal(storage[1], x.dtype)
        return dequantize(x, x.emitter.value(1.0), offset)
    return x.astype(xp.float32) - single(zero_point).astype(xp.float32)


def single(parameter: Value) -> Value:
    """A scale or zero point of one element as a scalar, which leaves the rank of a result alone."""
    return parameter.reshape(()) if parameter.size == 1 else parameter


def quantize_dynamically(x: Value, axes: Sequence[int] | None = None) -> tuple[Value, Value, Value]:
    """To uint8, with its scale and zero point, for the range along `axes` or all, stretched to include zero."""
    lows = highs = x
    if axes is None and x.rank > 1:  # One kernel finds both ends of each row; each end of the whole would take its own.
        lows, highs = x.min(axis=-1), x.max(axis=-1)
    low = xp.minimum(lows.min(axis=axes, keepdims=axes is not None), 0)
    high = xp.maximum(highs.max(axis=axes, keepdims=axes is not None), 0)
    span = high - low
    scale = span / 255
    if scale.constant is None and Quirk.APPROXIMATE_DIVISION.affects(x.emitter.trt):
        remainder = span - scale * 256 + scale  # Exact, unless it overflows.
        scale = xp.where(span < 2.0**127, scale + remainder / 255, scale)
    scale = xp.where(high == low, 1, scale)  # As in onnxruntime: the specification gives NaN.
    zero_point = saturating(_steps(-low, scale, xp.uint8), None, xp.uint8)
    if axes is None and x.dtype == xp.float32 and not is_within(x.size, _WORTH_A_BARRIER):
        # Or every element would work both out again.
        scale, offset = xp.unstack(p.optimization_barrier(xp.stack([scale, zero_point.astype(xp.float32)])))
        zero_point = p.retype(offset.astype(xp.int32), UINT8)
    return saturating(_steps(x, scale, xp.uint8), zero_point, xp.uint8), scale, zero_point


def default_axis(ctx: Context, axis: int | None) -> int:
    """Opsets before 13 have no axis, and NVIDIA's exporters then mean the first."""
    opset = ctx.frame.opsets.get("", 13) if ctx.node.domain else ctx.node.opset
    return int(opset >= 13) if axis is None else axis


@converter("QuantizeLinear")
@converter("QuantizeLinear", domain="com.microsoft")
@converter("QuantizeLinear", domain="trt")
def quantize_linear(
    ctx: Context,
    x: Value,
    scale: Value,
    zero_point: Value | None = None,
    *,
    axis: int | None = None,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Value:
    """On TensorRT's own layer, a value within a rounding error of halfway between two steps may go to either."""
    dtype = dtype_from_onnx(output_dtype) if output_dtype else xp.uint8 if zero_point is None else zero_point.dtype
    if zero_point is not None and zero_point.dtype != dtype:
        raise invalid(f"output_dtype is {dtype}, and the zero point is {zero_point!r}")
    if precision:
        scale = scale.astype(dtype_from_onnx(precision))
    elif not dtypes.is_float(scale.dtype):
        scale = scale.astype(xp.float32)
    groups = Groups.of(x, scale, default_axis(ctx, axis), block_size)
    return quantize(x, scale, zero_point, dtype, groups, saturate=bool(saturate))


@converter("DequantizeLinear")
@converter("DequantizeLinear", domain="com.microsoft")
@converter("DequantizeLinear", domain="trt")
def dequantize_linear(
    ctx: Context,
    x: Value,
    scale: Value,
    zero_point: Value | None = None,
    *,
    axis: int | None = None,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Value:
    groups = Groups.of(x, scale, default_axis(ctx, axis), block_size)
    return dequantize(x, scale, zero_point, groups, dtype_from_onnx(output_dtype) if output_dtype else None)


@converter("DynamicQuantizeLinear")
def dynamic_quantize_linear(ctx: Context, x: Value) -> tuple[Value, Value, Value]:
    return quantize_dynamically(x)
