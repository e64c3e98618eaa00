"""Products and quotients with float32's precision, which TensorRT does not promise.

TF32 reads only the leading 11 bits of each factor. So each is split into parts of that length, and the parts are laid
side by side along the axis that the product sums over.
"""

from __future__ import annotations

import contextlib
import math
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from onnx2trt_py.arrays.primitives.movement import concat
from onnx2trt_py.arrays.primitives.promotion import where
from onnx2trt_py.arrays.primitives.reduction import matmul
from onnx2trt_py.backend.quirks import Quirk
from onnx2trt_py.model.tensors import Array
from onnx2trt_py.symbolic.dtypes import FLOAT16, FLOAT32

if TYPE_CHECKING:
    from onnx2trt_py.arrays.value import Value

Factor = TypeVar("Factor", "Value", Array)

_TF32_BITS, _FLOAT32_BITS = 11, 24
_LARGEST = 2.0**128 - 2.0**106  # The parts of the three numbers beyond it would add up to infinity.


def precise_matmul(a: Value, b: Value, *, transpose_a: bool = False, transpose_b: bool = False) -> Value:
    """`matmul` for a product that the model does not have, so that nobody accepted TF32 for it. It costs threefold."""
    if a.dtype == b.dtype == FLOAT32 and a.rank and b.rank:
        a, b = split_factors(a, b, (-2 if transpose_a and a.rank > 1 else -1, -1 if transpose_b or b.rank == 1 else -2))
    with a.emitter.layers.unharmed_by_tf32():
        return matmul(a, b, transpose_a=transpose_a, transpose_b=transpose_b)


def weighted_sums(weights: Value, x: Value) -> Value:
    """`weights @ x`, where no weight is negative, and a zero one leaves its number out even if that is not finite."""
    sums = precise_matmul(weights, where(abs(x) < math.inf, x, 0))
    counted = (weights > 0).astype(FLOAT16)
    for infinity, is_short_of in ((math.inf, x < math.inf), (-math.inf, x > -math.inf)):  # A NaN counts as both.
        with x.emitter.layers.unharmed_by_tf32():
            is_reached = matmul(counted, (~is_short_of).astype(FLOAT16)) > 0
        sums = where(is_reached, sums + infinity, sums)
    return sums


def split_factors(
    a: Value, b: Factor, axes: tuple[int, int], groups: tuple[int, int] = (1, 1), *, exact: bool = False
) -> tuple[Value, Factor]:
    """Factors that TF32 holds, and whose product is that of `a` and `b` within a few units of float32's last place.

    Each grows threefold along its axis of summation, which for a convolution is made of so many groups. With `exact` it
    grows sixfold, and a whole number up to 2**24 loses nothing. The small terms come first, so that they are added
    before they could be rounded away. An infinity is only in the last term, where it meets no zero part. An array is
    split on the host, whatever its size.
    """
    (a_low, a_high, a_top), (b_low, b_high, b_top) = _parts(a), _parts(b)
    left, right = [a_low, a_high, a_top], [b_high, b_low, b_top]
    if exact:
        (a_last, a_middle, _), (b_last, b_middle, _) = _parts(a_low), _parts(b_low)
        left = [a_last, a_high, a_middle, a_middle, a_high, a_top]
        right = [b_high, b_last, b_middle, b_high, b_middle, b_top]
    return _joined(left, axes[0], groups[0]), _joined(right, axes[1], groups[1])


def precise_divide(a: Value, b: Value) -> Value:
    """The nearest float32 to the quotient. TensorRT's is off by up to two units, which its exact remainder corrects."""
    quotient = a / b
    if quotient.dtype != FLOAT32 or quotient.known is not None or not Quirk.APPROXIMATE_DIVISION.affects(a.emitter.trt):
        return quotient
    q_high, b_high = _rounded(quotient, _FLOAT32_BITS // 2), _rounded(b, _FLOAT32_BITS // 2)
    q_low, b_low = quotient - q_high, b - b_high
    correction = (a - q_high * b_high - q_high * b_low - q_low * b_high - q_low * b_low) / b
    return where(abs(correction) < math.inf, quotient + correction, quotient)


def _joined(parts: list[Any], axis: int, groups: int) -> Any:
    join: Any = np.concatenate if isinstance(parts[0], np.ndarray) else concat
    if groups == 1:
        return join(parts, axis)
    before, length, after = parts[0].shape[:axis], parts[0].shape[axis], parts[0].shape[axis + 1 :]
    grouped = [part.reshape((*before, groups, length // groups, *after)) for part in parts]
    return join(grouped, axis + 1).reshape((*before, len(parts) * length, *after))


def _parts(x: Any) -> tuple[Any, Any, Any]:
    """The low and the high part, which are zero where the split fails, and the high part with the whole number there.

    It fails for an infinity or a NaN, and in a weakly typed network that computes it in 16 bits. A large number is
    rounded towards zero, so that its low part has its sign and an overflow gives infinity, not NaN.
    """
    with contextlib.nullcontext() if isinstance(x, np.ndarray) else x.emitter.layers.splitting():
        magnitude, room = abs(x), 2.0 ** (_FLOAT32_BITS - _TF32_BITS)
        is_large = magnitude > 2.0**_TF32_BITS
        shrunk = x * _where(is_large, (1 - 2.0**-_TF32_BITS) / room, 1.0)
        high = _rounded(shrunk, _TF32_BITS) * _where(is_large, room, 1.0)
        low = x * _where(magnitude > _LARGEST, 1 - 2.0**-22, 1.0) - high
        is_split = abs(low) <= magnitude * 2.0 ** (2 - _TF32_BITS)
        return _where(is_split, low, 0.0), _where(is_split, high, 0.0), _where(is_split, high, x)


def _rounded(x: Any, bits: int) -> Any:
    """Veltkamp's rounding to the leading bits, written so that fused multiply-adds change nothing."""
    spread = x * 2.0 ** (_FLOAT32_BITS - bits) + x
    return spread - (spread - x)


def _where(flags: Any, a: Any, b: Any) -> Any:
    return np.where(flags, np.float32(a), np.float32(b)) if isinstance(flags, np.ndarray) else where(flags, a, b)
