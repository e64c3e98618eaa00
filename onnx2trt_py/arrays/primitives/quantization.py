"""Linear quantization: on TensorRT's own layers where they can express it, and otherwise by exact arithmetic."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from onnx2trt_py.arrays.primitives.carriers import retype
from onnx2trt_py.arrays.primitives.casting import cast
from onnx2trt_py.arrays.primitives.elementwise import clip, unary
from onnx2trt_py.arrays.primitives.movement import cut_to, pad, unsqueeze
from onnx2trt_py.arrays.primitives.precise import precise_divide
from onnx2trt_py.backend.api import Tensor, numpy_type
from onnx2trt_py.backend.features import Feature
from onnx2trt_py.backend.quirks import Quirk
from onnx2trt_py.emit.hazards import PLUMBING, quantizes_again
from onnx2trt_py.emit.storage import is_stored
from onnx2trt_py.errors import invalid
from onnx2trt_py.model.tensors import DType, bit_width
from onnx2trt_py.symbolic import dtypes
from onnx2trt_py.symbolic.axes import normalize_axis, spread
from onnx2trt_py.symbolic.dtypes import BFLOAT16, BOOL, E8M0, FLOAT16, FLOAT32, FP4, FP8, INT4, INT8, INT32, QUANTIZED
from onnx2trt_py.symbolic.shapes import Size, ceil_divide, conflict

if TYPE_CHECKING:
    from onnx2trt_py.arrays.value import Value

_MICROSCALING_BLOCK = 32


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
            axis = next((i for i in range(x.rank) if conflict(x.shape[i], scale.shape[i])), axis)
            length = x.shape[axis]
            block = int(length) // max(int(scale.shape[axis]), 1)
        if block > 0:
            wanted = spread([axis], [ceil_divide(length, block)], x.shape)
            fits = scale.rank == x.rank and not conflict(scale.shape[axis], wanted[axis])
        else:
            fits = block == 0 and scale.rank == 1 and not conflict(scale.shape[0], length)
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
        others_match = not any(conflict(x.shape[i], scale.shape[i]) for i in range(x.rank) if i != self.axis)
        return self.axis >= x.rank - 2 >= 0 and self.block > 1 and count * self.block == length and others_match

    def split(self, x: Value) -> Value:
        """Gives each block an axis of its own, so that the scales need not be repeated."""
        if self.axis is None or not self.block:
            return x
        axis, zeros = self.axis, [0] * x.rank
        count = ceil_divide(x.shape[axis], self.block)
        whole = pad(x, zeros, spread([axis], [count * self.block - x.shape[axis]], zeros))
        return whole.reshape((*x.shape[:axis], count, self.block, *x.shape[axis + 1 :]))

    def join(self, y: Value, x: Value) -> Value:
        """Undoes `split(x)`."""
        if self.axis is None or not self.block:
            return y
        whole = y.reshape(spread([self.axis], [y.shape[self.axis] * self.block], x.shape))
        return cut_to(whole, x.shape)

    def align(self, parameter: Value, x: Value) -> Value:
        """A scale or zero point, shaped to broadcast against `split(x)`."""
        if self.axis is None or parameter.size == 1:
            return parameter.reshape(())
        if self.block:
            return unsqueeze(parameter, [self.axis + 1])
        return parameter.reshape((parameter.size, *[1] * (x.rank - self.axis - 1)))


_WHOLE = Groups()


def is_everywhere(zero_point: Value | None, number: int) -> bool:
    """Whether that is known of a zero point. An omitted one is zero."""
    if zero_point is None:
        return number == 0
    constant = zero_point.try_constant()
    return constant is not None and bool((constant.astype(FLOAT32) == number).all())


def quantize(
    x: Value, scale: Value, zero_point: Value | None, dtype: DType, groups: Groups = _WHOLE, *, saturate: bool = True
) -> Value:
    """Divides in the scale's type."""
    emitter = x.emitter
    if (
        dtype in QUANTIZED
        and (saturate or dtype != FP8)
        and dtypes.fills_bytes(dtype, x.shape)
        and groups.fit_layer(x, scale)
        and is_everywhere(zero_point, 0)
        and _release_takes(x, scale, groups, dtype)
    ):
        if _is_microscaling(dtype, scale, groups):
            factors = scale.tensor(E8M0)
        else:
            scale = _computable(scale)
            # The 8-bit layers widen their input themselves, and a cast would part them from the layer before.
            widens = scale.dtype == FLOAT32 and bit_width(dtype) == 8 and dtypes.is_float(x.dtype)
            widens = widens and Feature.WIDER_SCALES.is_in(emitter.trt)
            x, factors = x if widens else x.astype(scale.dtype), _for_layer(scale, groups)
        if quantizes_again(emitter.layers, x.tensor(), in_open_branch=bool(emitter.open_branches)):
            x = x + emitter.literal(0, x.dtype, x.rank)
        layer = emitter.network.add_quantize(x, factors, emitter.types[dtype])
        layer.axis = groups.axis or 0
        return emitter.result(layer, dtype, x.shape)
    scale = _computable(scale)
    steps = steps_of(groups.split(x.astype(scale.dtype)), groups.align(scale, x), dtype)
    offset = None if zero_point is None else groups.align(zero_point, x)
    return groups.join(saturating(steps, offset, dtype, saturate=saturate), x)


def steps_of(x: Value, scale: Value, dtype: DType) -> Value:
    """The quotient in float32, and whole if `dtype` is."""
    if dtypes.is_float(dtype):
        return (x / scale).astype(FLOAT32)
    with x.emitter.layers.quantizing():
        return unary("ROUND", precise_divide(x, scale).astype(FLOAT32))


def saturating(steps: Value, zero_point: Value | None, dtype: DType, *, saturate: bool = True) -> Value:
    """The last stage of quantizing, after the division by the scale and, for integers, the rounding."""
    offset = 0 if zero_point is None or is_everywhere(zero_point, 0) else zero_point.astype(FLOAT32)
    if dtypes.is_float(dtype):
        return cast(steps + offset, dtype, saturate=saturate)
    if dtypes.carrier(dtype) != INT32:
        raise invalid(f"cannot quantize to {dtype}")
    whole = clip(steps + offset, *dtypes.limits(dtype))
    with steps.emitter.layers.quantizing():
        return retype(whole.astype(INT32), dtype)


def dequantize(
    x: Value, scale: Value, zero_point: Value | None = None, groups: Groups = _WHOLE, dtype: DType | None = None
) -> Value:
    """The result has the scale's type by default."""
    emitter = x.emitter
    dtype = dtype or (FLOAT32 if scale.dtype == E8M0 else scale.dtype)
    if not dtypes.is_float(dtype) or x.dtype == BOOL:
        raise invalid(f"cannot dequantize {x!r} to {dtype}")
    if not _dequantizes_natively(x, scale, zero_point, groups, dtype):
        steps = groups.split(x.astype(FLOAT32))
        if zero_point is not None and not is_everywhere(zero_point, 0):
            steps = steps - groups.align(zero_point, x).astype(FLOAT32)
        factor = 1 if scale.number == 1 else groups.align(scale, x).astype(FLOAT32)
        return groups.join((steps * factor).astype(dtype), x)
    if _is_microscaling(x.dtype, scale, groups):
        product_type, factors = dtype, scale.tensor(E8M0)
    else:
        # The 4-bit layers need the scale in the result's type, and narrowing it could round it to zero.
        has_8_bits, takes_wider = bit_width(x.dtype) == 8, Feature.WIDER_SCALES.is_in(emitter.trt)
        narrows = has_8_bits and (scale.dtype != FLOAT32 or takes_wider)
        product_type = dtype if narrows or scale.dtype == dtype else FLOAT32
        may_overflow = product_type == FLOAT16 and has_8_bits and not groups.block
        if may_overflow and takes_wider and Quirk.FLOAT16_SCALES.affects(emitter.trt):
            scale = scale.astype(FLOAT32)
        elif scale.dtype != FLOAT32:
            scale = scale.astype(product_type)
        factors = _for_layer(scale, groups)
    layer = emitter.network.add_dequantize(stored_tensor(x), factors, emitter.types[product_type])
    layer.axis = groups.axis or 0
    return emitter.result(layer, product_type, x.shape).astype(dtype)


def _dequantizes_natively(x: Value, scale: Value, zero_point: Value | None, groups: Groups, dtype: DType) -> bool:
    storage = dtypes.storage(x.dtype, x.shape)
    if storage is None or not groups.fit_layer(x, scale) or not is_everywhere(zero_point, storage[1]):
        return False
    if not x.is_weight:
        return (x.dtype == INT8 or is_stored(x)) and _release_takes(x, scale, groups, storage[0])
    if not _release_takes(x, scale, groups, storage[0]):
        return False
    if groups.block and storage[0] == FP8 and Quirk.FP8_BLOCKS.affects(x.emitter.trt):
        return _is_microscaling(x.dtype, scale, groups)
    return not (groups.block and storage[0] == INT4 and dtype == FLOAT32 and Quirk.INT4_BLOCKS.affects(x.emitter.trt))


def _release_takes(x: Value, scale: Value, groups: Groups, dtype: DType) -> bool:
    """Whether this release has a layer for the form. `dtype` is the quantized type."""
    if groups.block and (dtype == FP4 or _is_microscaling(dtype, scale, groups)):
        return True  # These came with their types, and with a layer that computes their scales.
    needs: dict[Feature, Callable[[], object]] = {
        Feature.RUN_TIME_SCALES: lambda: not scale.is_weight,
        Feature.BLOCKS_OF_ANY_RANK: lambda: groups.block and x.rank != 2,
        Feature.FP8_BLOCKS: lambda: groups.block and dtype == FP8,
        Feature.INT8_BLOCKS: lambda: groups.block and dtype == INT8,
        Feature.BLOCKS_OF_ACTIVATIONS: lambda: groups.block and not _is_from_weights(x),
        Feature.CHANNELS_OF_ACTIVATIONS: lambda: (
            groups.axis is not None and not groups.block and not _is_from_weights(x)
        ),
    }
    return all(row.is_in(x.emitter.trt) or not is_needed() for row, is_needed in needs.items())


def _is_from_weights(x: Value) -> bool:
    """Whether it is a constant, which may have been reshaped, cast or quantized."""
    if x.is_weight or x.emitted is None:
        return x.is_weight
    source = x.emitter.layers.index.origin(x.emitted, (*PLUMBING, "QUANTIZE", "DEQUANTIZE"))
    return source is not None and source.kind == "CONSTANT"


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
    return scale if scale.dtype in (FLOAT16, BFLOAT16) else scale.astype(FLOAT32)


def _for_layer(scale: Value, groups: Groups) -> Tensor:
    if scale.number is not None:
        return scale.emitter.literal(scale.number, scale.dtype).tensor()
    return (scale.reshape(()) if groups.axis is None and scale.rank > 1 else scale).tensor()
