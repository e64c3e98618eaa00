"""Conversions between types, with the wrapping of those that travel in a wider one."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING

import numpy as np

from onnx2trt_py.arrays.primitives import doubles
from onnx2trt_py.arrays.primitives.barriers import scatter_barrier
from onnx2trt_py.arrays.primitives.carriers import retype, wrap_around
from onnx2trt_py.arrays.primitives.movement import concat, cut_to
from onnx2trt_py.arrays.primitives.promotion import where
from onnx2trt_py.arrays.primitives.routing import routed
from onnx2trt_py.arrays.primitives.small_floats import round_to
from onnx2trt_py.emit import epilogues, hazards
from onnx2trt_py.emit.conversion import convert_tensor
from onnx2trt_py.model.tensors import Array, DType, bit_width
from onnx2trt_py.symbolic import dtypes, folding
from onnx2trt_py.symbolic.dtypes import BOOL, FLOAT32, FLOAT64, INT32, INT64, UINT64

if TYPE_CHECKING:
    from onnx2trt_py.arrays.value import Value


@routed
def cast(x: Value, dtype: DType, *, saturate: bool = True, round_mode: str = "up", is_whole: bool = False) -> Value:
    """As ONNX's Cast: floats round to floats and truncate to integers, and integers wrap.

    With `is_whole`, the caller knows that there is no fraction to truncate.
    """
    if dtype == x.dtype:
        return x
    if dtypes.is_integer(dtype) and not is_whole and epilogues.rounds_in_cast(x.emitter.layers, x.emitted):
        x = scatter_barrier(x)
    if x.dtype == FLOAT64 and x.constant is None and dtypes.is_integer(dtype) and dtype.itemsize >= 4:
        integers = doubles.integers_of(x)
        return doubles.after_cast(x, cast(cast(x, FLOAT32), dtype)) if integers is None else cast(integers, dtype)
    result = _cast(x, dtype, saturate, round_mode)
    if dtype == FLOAT64 and result.constant is None and doubles.is_wide_integer(x):
        result.adopt(x.tensor(INT64), INT64)
    return result


def _cast(x: Value, dtype: DType, saturate: bool, round_mode: str) -> Value:
    emitter = x.emitter
    if dtype in dtypes.SMALL_FLOATS:
        real = x if x.dtype == FLOAT64 else cast(x, FLOAT32)
        return retype(round_to(real, dtype, saturate=saturate, round_mode=round_mode), dtype)
    wide = dtypes.carrier(dtype)
    if bit_width(dtype) < 8 and dtypes.is_float(x.dtype) and _overflow_gives_zero():
        (low, high), real = dtypes.limits(dtype), cast(x, FLOAT32)
        return retype(cast(where((real > low - 1) & (real < high + 1), real, 0), INT32), dtype)
    if x.constant is not None and folding.is_small(x.shape):
        return emitter.folded(_fold(x.constant, dtype), dtype)
    are_sizes = x.known is not None and x.constant is None
    if are_sizes and dtype in (INT32, INT64):
        return emitter.folded(x.known, dtype)
    if are_sizes and x.size == 1 and dtypes.is_float(dtype) and hazards.merges_casts_of_sizes(emitter.layers):
        # Beside a number that no other cast has, the size is no duplicate.
        pair = concat([x.astype(INT64).reshape((1,)), emitter.literal((emitter.network.num_layers,), INT64)], 0)
        return cut_to(cast(pair, dtype), (1,)).reshape(x.shape)
    if x.dtype == INT64 and dtype == INT32 and INT32 in x.tensors:  # It was widened from that.
        return emitter.wrap(x.tensors[INT32], dtype, x.shape)
    if x.dtype == UINT64 and dtypes.is_float(dtype):
        return cast(_float_from_uint64(x), dtype)
    if dtype == UINT64 and dtypes.is_float(x.dtype):
        real = cast(x, FLOAT32)
        return retype(cast(where(real < 2.0**63, real, real - 2.0**64), INT64), UINT64)
    if wide == FLOAT32 and dtypes.storage(x.dtype, x.shape):  # Directly, without the stop at the carrier.
        return emitter.wrap(x.tensor(FLOAT32), dtype, x.shape)
    if wide.itemsize == 2 and hazards.narrows_nan_guard(emitter.layers, x.emitted):
        negated = -x  # Behind two more layers, it is not taken for part of an attention.
        x = -negated
    if dtype == BOOL and epilogues.takes_in_bool_cast(emitter.layers, x.emitted):
        x = scatter_barrier(x)
    result = emitter.wrap(convert_tensor(emitter.layers, x.tensor(), dtypes.carrier(x.dtype), wide), wide, x.shape)
    if wide == INT64 and epilogues.truncates_constants(emitter.layers, x.emitted):
        result = where(result == 0, 0, result)  # A selection does not join the product's kernel.
    return retype(result, dtype) if _holds(dtype, x.dtype) else wrap_around(result, dtype)


@functools.cache
def _overflow_gives_zero() -> bool:
    """ONNX leaves a float undefined that a 2- or 4-bit integer cannot hold. ml_dtypes wraps it, or from 0.7 gives zero.

    ONNX's reference follows ml_dtypes and computes some of our constants, so the engine must do the same.
    """
    with np.errstate(invalid="ignore"):
        return int(np.float32(9).astype(dtypes.INT4)) == 0


def _fold(array: Array, dtype: DType) -> Array:
    if array.dtype.type.__module__ != "numpy":  # ml_dtypes lacks casts between some of its own types.
        array = array.astype(FLOAT32 if dtypes.is_float(array.dtype) else INT32)
    if dtypes.is_integer(dtype) and dtypes.is_float(array.dtype):
        real = array.astype(FLOAT64)
        array = np.where(real < 2.0**63, real, real - 2.0**64).astype(INT64)
    return array.astype(dtype)


def _float_from_uint64(x: Value) -> Value:
    """Large values are halved to fit int64. The lowest bit keeps what was lost, so that the rounding is the same."""
    bits = retype(x, INT64)
    half = (bits // 4 + 2**62) * 2 + (bits % 4 > 0).astype(INT64)
    return where(bits < 0, cast(half, FLOAT32) * 2, cast(bits, FLOAT32))


def _holds(dtype: DType, source: DType) -> bool:
    (low, high), (source_low, source_high) = dtypes.limits(dtype), dtypes.limits(source)
    return dtype == BOOL or (low <= source_low and source_high <= high)
