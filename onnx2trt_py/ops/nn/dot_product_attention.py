"""Scaled dot-product attention for every operator that contains one, in the precision that the import asks for."""

from __future__ import annotations

import math
from dataclasses import replace

from onnx2trt_py import arrays as xp
from onnx2trt_py.arrays.primitives import attention, checks
from onnx2trt_py.arrays.ragged import guards
from onnx2trt_py.arrays.ragged.array import as_ragged, broadcast_to
from onnx2trt_py.arrays.ragged.handover import is_tight
from onnx2trt_py.arrays.ragged.lengths import as_number, capacity
from onnx2trt_py.arrays.tracing import current
from onnx2trt_py.arrays.value import Value
from onnx2trt_py.errors import invalid
from onnx2trt_py.importer.context import context_of
from onnx2trt_py.symbolic.dtypes import FLOAT32
from onnx2trt_py.symbolic.shapes import Dim

_LOWEST_MASK = -(2.0**15)  # Leaves float16 room for the score.
ABSORBING_MASK = -(2.0**29)  # From here down float32 has steps of 64, so a score that is added is rounded away.


def split_heads(x: Value, heads: int) -> Value:
    """From [batch, tokens, heads * size]."""
    if x.rank != 3 or heads < 1:
        raise invalid(f"cannot divide {x!r} among {heads} heads")
    return x.reshape((*x.shape[:2], heads, x.shape[2] // heads)).transpose((0, 2, 1, 3))


def merge_heads(x: Value) -> Value:
    batch, heads, tokens, size = x.shape
    return x.transpose((0, 2, 1, 3)).reshape((batch, tokens, heads * size))


class Window:
    """The rows that attention reads of a cache that is updated in place. For other keys it changes nothing."""

    def __init__(self, length: Dim) -> None:
        self._length, self.is_padded = length, is_tight([length])

    def whole(self, x: Value) -> Value:
        """Keys or values, with zeros behind them. A cache has those already, but what is computed from it need not."""
        if not self.is_padded:
            return x
        caches = context_of(x).caches
        return as_ragged(x).padded(None if caches is not None and caches.holds(x) else 0)

    def mask(self, mask: Value) -> Value:
        """A boolean one hides the padding, and one of floats holds anything there."""
        if not self.is_padded or mask.shape[-1:] in ((), (1,)):
            return mask
        return mask.emitter.once(_across_window, (mask, self._length))

    @property
    def masks(self) -> list[Value]:
        """What hides the padding."""
        return [current().once(_is_token, self._length)] if self.is_padded else []


def _across_window(mask_and_length: tuple[Value, Dim]) -> Value:
    mask, length = mask_and_length
    shape = (*mask.shape[:-1], length)
    wide = guards.require(broadcast_to(mask, shape), checks.clash(mask.shape, shape), checks.NO_BROADCAST)
    return wide.padded(False if mask.dtype == xp.bool else None)


def _is_token(length: Dim) -> Value:
    return xp.arange(capacity(length), dtype=xp.int32) < as_number(length)


class Attention(attention.Attention):
    def output(self) -> Value:
        """In 16 bits if the import asks for that."""
        policy = context_of(self.query).precision
        if policy is None:
            return self._attended()
        return policy.fused(self._narrowed_output, self.query, self.key, self.value)

    def _narrowed_output(self, query: Value, key: Value, value: Value) -> Value:
        """The masks and the softmax's type are still the float32 model's."""
        if query.dtype.itemsize != 2:
            return self._attended()
        inside = None if self.softmax_type == FLOAT32 else self.softmax_type  # TensorRT's softmax is float32 inside.
        narrow = replace(self, query=query, key=key, value=value, softmax_type=inside)
        if not any(mask.dtype == xp.float32 for mask in self.masks) or (mask := self._mask(xp.float32)) is None:
            return narrow._attended()
        shifted, counts = context_of(query).once(_within_16_bits, mask)
        query = query * (counts.astype(query.dtype) * narrow._scale())
        narrow = replace(narrow, query=query, scale=1.0, masks=[shifted], causal_offset=None, zero_blind_rows=False)
        return self._guarded(narrow._attended(), mask)

    def _attended(self) -> Value:
        return self.attend() if context_of(self.query).caches is None else self.attend_in_steps()


def _within_16_bits(mask: Value) -> tuple[Value, Value]:
    """A mask with the same effect whose rows peak at 0, and for each row 1 if its scores count, else 0.

    Where all keys are hidden, float32's lowest number swallows the scores, so that the query weighs them alike.
    """
    peak = mask.max(axis=3, keepdims=True)
    shifted = xp.maximum(mask - xp.where(peak == -math.inf, 0, peak), _LOWEST_MASK)
    return shifted, (peak > ABSORBING_MASK).astype(xp.float32)
