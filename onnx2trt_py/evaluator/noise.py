"""Runs whose rounding is disturbed, to measure how far a right engine may lie from the evaluator.

A GPU adds in another order, approximates functions, keeps float32 between fused 16-bit layers, breaks ties as it likes,
and may pass over a NaN. Whatever changes between such runs cannot be blamed on an engine.
"""

from __future__ import annotations

import math
from typing import Any

import ml_dtypes
import numpy as np

from onnx2trt_py.emit.exactness import FUSED_PRODUCTS, PRODUCTS
from onnx2trt_py.evaluator.arrays import Array, axes_of
from onnx2trt_py.evaluator.step import KERNELS, Step
from onnx2trt_py.evaluator.tf32 import with_tf32_factors

HALVES = (np.dtype(np.float16), np.dtype(ml_dtypes.bfloat16))
# The largest relative change. That of float32 is 32 last bits, which covers approximate functions and long sums.
_AMPLITUDES = {np.dtype(np.float32): 2.0**-18, HALVES[0]: 2.0**-10, HALVES[1]: 2.0**-7}
_TF32_AMPLITUDE = 2.0**-10
_EXACT_OPERATIONS = frozenset(["MAX", "MIN", "ABS", "NEG", "SIGN", "FLOOR", "CEIL", "ROUND", "RELU", "CLIP"])
_COMPARING = frozenset(["ACTIVATION", "CAST", "ELEMENTWISE", "POOLING", "REDUCE", "TOPK", "UNARY"])
_FOR_NAN = 1e4 / 3  # It wins or loses a comparison, by its sign.
_ROUNDED_ONCE = frozenset(["ELEMENTWISE", "SCALE", "PARAMETRIC_RELU", "DEQUANTIZE"])
# The error of these is relative to their terms, which may cancel, so their inputs are disturbed too.
_APPROXIMATE = frozenset([
    "ACTIVATION", "CUMULATIVE", "DYNAMIC_QUANTIZE", "GRID_SAMPLE", "LRN", "NMS", "NORMALIZATION", "POOLING", "QUANTIZE",
    "RAGGED_SOFTMAX", "REDUCE", "RESIZE", "ROTARY_EMBEDDING", "SOFTMAX", "UNARY", *PRODUCTS, *FUSED_PRODUCTS,
])  # fmt: skip


class Noise:
    """The disturbance of run number `nudge`.

    Run 0 is the most precise that an engine can be: no TF32, and no rounding to 16 bits between layers. Runs 1 and 2,
    3 and 4, and so on, are pairs with opposite errors, so a value at a threshold crosses it in one of the two.
    From run 9 on the errors are four times as large, for kernels that are coarser than usual.
    """

    def __init__(self, nudge: int, *, tf32: bool) -> None:
        self.keeps_float32 = nudge == 0
        self._pair, self._sign, self._tf32 = (nudge + 1) // 2, 1 if nudge % 2 else -1, tf32
        self._gain = 4 if nudge >= 9 else 1

    def compute(self, step: Step, inputs: list[Array | None]) -> Any:
        kernel = KERNELS[step.kind]
        if self.keeps_float32:
            return kernel(step, *(x if x is None or x.dtype not in HALVES else x.astype(np.float32) for x in inputs))
        if step.index in step.record.splitting:
            return kernel(step, *inputs)
        if step.kind == "SCATTER":
            return kernel(step, *(_last_update_first(step, *inputs) if self._sign > 0 else inputs))  # type: ignore[arg-type]
        if step.kind in _COMPARING:
            inputs = [x if x is None or x.dtype not in _AMPLITUDES else self._without_nan(x) for x in inputs]
        if step.kind != "TOPK" and (not _rounds(step) or _only_shifts(step, inputs)):
            return kernel(step, *inputs)
        generator = np.random.default_rng([self._pair, step.index])
        if step.kind == "TOPK":
            return self._top_k(step, generator, *inputs)  # type: ignore[arg-type]
        if step.kind in _APPROXIMATE:
            is_tf32 = self._tf32 and loses_to_tf32(step)
            inputs = [x if x is None else self._disturbed(x, generator, _TF32_AMPLITUDE * is_tf32) for x in inputs]
            inputs = with_tf32_factors(step, inputs) if is_tf32 else inputs
        result = kernel(step, *inputs)
        if isinstance(result, tuple) or (result := np.asarray(result)).dtype not in _AMPLITUDES:
            return result
        if step.kind == "ACTIVATION" and step.layer.type.name == "SIGMOID" and result.dtype == np.float32:
            # Computed through tanh, as onnxruntime does, a small one is only as precise as a number near 1.
            result = np.maximum(result + generator.uniform(-1, 1, result.shape) * self._sign * 2.0**-23, 0)
            result = np.asarray(result, np.float32)
        return self._finite(self._disturbed(result, generator))

    def _disturbed(self, x: Array, generator: np.random.Generator, at_least: float = 0) -> Array:
        if x.dtype not in _AMPLITUDES or _is_exact(x, 13 if at_least else 8):
            return x
        wide, amplitude = x.astype(np.float32, copy=False), max(_AMPLITUDES[x.dtype], at_least)
        error = (generator.random(x.shape, np.float32) - 0.5) * (2 * self._sign * self._gain * amplitude)
        scale = np.maximum(np.abs(wide), np.float32(ml_dtypes.finfo(x.dtype).smallest_normal)) * (wide != 0)
        result = np.asarray(wide + error * scale).astype(x.dtype)
        return np.where(np.isfinite(result), result, x)

    def _finite(self, x: Array) -> Array:
        """A fused kernel may not overflow, and may lose a NaN. So what depends on either must differ between runs."""
        if np.isfinite(x).all():
            return x
        largest = np.asarray(ml_dtypes.finfo(x.dtype).max, x.dtype)
        return np.asarray(np.clip(self._without_nan(x), -largest, largest), x.dtype)

    def _without_nan(self, x: Array) -> Array:
        is_nan = np.isnan(x)
        return np.where(is_nan, np.asarray(self._sign * _FOR_NAN / self._pair, x.dtype), x) if is_nan.any() else x

    def _top_k(self, step: Step, generator: np.random.Generator, x: Array, count: Array | None = None) -> Any:
        """With ties in another order."""
        (axis,) = axes_of(step.layer.axes)
        order = (generator.permutation if self._pair > 1 else np.arange)(x.shape[axis])[:: -self._sign]
        values, indices = KERNELS["TOPK"](step, x.take(order, axis), count)
        return values, order[indices].astype(indices.dtype)


def loses_to_tf32(step: Step) -> bool:
    """In float32, unless its factors are whole numbers or were split into parts."""
    return (step.kind in PRODUCTS or step.kind in FUSED_PRODUCTS) and step.index not in step.record.tf32_safe


def _rounds(step: Step) -> bool:
    if step.kind == "CAST":
        return step.dtype in HALVES
    if step.kind in ("ELEMENTWISE", "UNARY", "REDUCE"):
        return step.layer.op.name not in _EXACT_OPERATIONS
    if step.kind in ("ACTIVATION", "POOLING"):
        return step.layer.type.name not in _EXACT_OPERATIONS
    if step.kind == "FILL":  # A draw is no approximation of anything.
        return bool(step.layer.operation.name == "LINSPACE")
    return step.kind in _ROUNDED_ONCE or step.kind in _APPROXIMATE


def _only_shifts(step: Step, inputs: list[Array | None]) -> bool:
    """Whether it multiplies numbers of at most 1 by a power of two that is above 1, which is exact."""
    if step.kind != "ELEMENTWISE" or step.layer.op.name != "PROD" or step.dtype != np.float32:
        return False
    x, factor = map(np.asarray, inputs)
    return factor.size == 1 and factor.item() > 1 and math.frexp(factor.item())[0] == 0.5 and bool((abs(x) <= 1).all())


def _is_exact(x: Array, spare_bits: int) -> bool:
    """Whether all its numbers end in zero bits, as sizes, indices and masks do. No rounding has touched those."""
    bits = x.view(np.uint32) & (1 << spare_bits) - 1 if x.dtype == np.float32 else x.view(np.uint16) & 15
    return not bits.any()


def _last_update_first(step: Step, x: Array, indices: Array, updates: Array) -> tuple[Array, ...]:
    """Of several updates to one place, any may win."""
    axes = step.layer.axis if step.layer.mode.name == "ELEMENT" else tuple(range(indices.ndim - 1))
    return x, np.flip(indices, axes), np.flip(updates, axes)
