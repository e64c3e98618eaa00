"""The geometry that convolutions and pooling share: kernel, strides, dilations and padding."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from onnx2trt_py.errors import invalid
from onnx2trt_py.symbolic import shapes
from onnx2trt_py.symbolic.shapes import Dim, Shape, Size

PerAxis: TypeAlias = int | Sequence[int]
"""One number for all spatial axes, or one for each."""
Padding: TypeAlias = str | Dim | Sequence[Dim | Sequence[Dim]]
"""The same, where each may be a pair for the two ends; or "valid", "same" or "same_lower"."""

_MODES = {"same": "SAME_UPPER", "same_lower": "SAME_LOWER"}


def per_axis(what: str, setting: Any, count: int) -> tuple[Any, ...]:
    if type(setting) is int:
        return (setting,) * count
    items = tuple(setting) if np.iterable(setting) else (setting,) * count
    if len(items) != count:
        raise invalid(f"the {what} {list(items)} must have {count} number(s)")
    return tuple(int(item) if isinstance(item, np.integer) else item for item in items)


@dataclass(frozen=True)
class Window:
    """Its methods take the shape of an input: a batch, channels, and the spatial axes."""

    kernel: tuple[Any, ...]  # Integers, unless the weights' shape is dynamic.
    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    before: Shape
    after: Shape
    mode: str | None = None  # A name from `trt.PaddingMode` under which a layer works out the same padding.

    @classmethod
    def of(
        cls, shape: Shape, kernel: Dim | Sequence[Dim], stride: PerAxis = 1, padding: Padding = 0, dilation: PerAxis = 1
    ) -> Window:
        count = len(shape) - 2
        if count < 1:
            raise invalid(f"the input needs a batch, channels and a spatial axis, and has the shape {list(shape)}")
        sizes, strides = per_axis("kernel", kernel, count), per_axis("strides", stride, count)
        dilations = per_axis("dilations", dilation, count)
        is_positive = all(type(n) is int and n > 0 for n in strides + dilations)
        if not is_positive or not all(isinstance(n, Size) or (type(n) is int and n > 0) for n in sizes):
            raise invalid(f"kernel {sizes}, strides {strides} and dilations {dilations} must be positive integers")
        amounts = per_axis("padding", 0 if isinstance(padding, str) else padding, count)
        before, after = zip(*(per_axis("padding of an axis", amount, 2) for amount in amounts), strict=True)
        window = cls(sizes, strides, dilations, before, after)
        return window._keeping_sizes(shape, padding) if isinstance(padding, str) and padding != "valid" else window

    @classmethod
    def transposed(
        cls,
        shape: Shape,
        kernel: Shape,
        stride: PerAxis = 1,
        padding: Padding = 0,
        dilation: PerAxis = 1,
        output_padding: PerAxis = 0,
    ) -> Window:
        """Its padding is cut off the result, and added where it is negative."""
        if isinstance(padding, str):
            raise invalid(f"a transposed convolution takes numbers as its padding, and not {padding!r}")
        window = cls.of(shape, kernel, stride, padding, dilation)
        extras = per_axis("output padding", output_padding, len(window.kernel))
        if min(extras) < 0:
            raise invalid(f"the output padding {list(extras)} must not be negative")
        return replace(window, after=tuple(last - extra for last, extra in zip(window.after, extras, strict=True)))

    def _keeping_sizes(self, shape: Shape, padding: str) -> Window:
        if padding not in _MODES:
            raise invalid(f"padding must be numbers, 'valid', 'same' or 'same_lower', and is {padding!r}")
        gapless = all(map(shapes.is_at_most, self.strides, self.extents))
        totals = [
            (shapes.ceil_divide(size, stride) - 1) * stride + extent - size
            for size, stride, extent in zip(shape[2:], self.strides, self.extents, strict=True)
        ]
        totals = totals if gapless else [shapes.maximum(total, 0) for total in totals]
        smaller, larger = tuple(total // 2 for total in totals), tuple(total - total // 2 for total in totals)
        before, after = (smaller, larger) if padding == "same" else (larger, smaller)
        mode = _MODES[padding] if gapless and not shapes.is_static(totals) else None
        return replace(self, before=before, after=after, mode=mode)

    @property
    def extents(self) -> list[int]:
        return [(size - 1) * dilation + 1 for size, dilation in zip(self.kernel, self.dilations, strict=True)]

    @property
    def has_padding(self) -> bool:
        return any(amount != 0 for amount in self.before + self.after)

    @property
    def has_plain_padding(self) -> bool:
        """Whether a layer's own settings can express it."""
        return bool(self.mode) or all(isinstance(amount, int) and amount >= 0 for amount in self.before + self.after)

    def output_sizes(self, shape: Shape, *, ceil_mode: bool = False) -> list[Dim]:
        """In their simplest form. Nested sizes make each later layer slower to add, and turn resizes into gathers."""
        sizes = []
        for size, extent, stride, before, after in self.along_axes(shape):
            slack = size + before + after - extent
            count = slack // stride + 1
            if ceil_mode and shapes.is_at_most(after, extent):  # One more window, unless it starts beyond the data.
                count = shapes.ceil_divide(size + before + shapes.minimum(after + stride - extent, 0), stride)
            elif ceil_mode:
                count = shapes.ceil_divide(slack, stride) + 1
                count -= shapes.less(size + before - 1, (count - 1) * stride)
            if isinstance(count, int) and count < 1:
                raise invalid(f"a window of {self.extents} does not fit the shape {list(shape)}")
            sizes.append(count)
        return sizes

    def transposed_sizes(self, shape: Shape) -> list[Dim]:
        return [(size - 1) * stride + extent - a - b for size, extent, stride, a, b in self.along_axes(shape)]

    def along_axes(self, shape: Shape) -> list[tuple[Dim, int, int, Dim, Dim]]:
        """For each spatial axis: its size, the window's extent and stride, and the padding before and after."""
        return list(zip(shape[2:], self.extents, self.strides, self.before, self.after, strict=True))

    def rounded_up(self, shape: Shape) -> Window:
        """Ceil mode as more trailing padding: TensorRT's own rounding keeps a window that ONNX and torch drop."""
        if self.mode:  # Its padding leaves no part of a window over.
            return self
        ends = []
        for count, axis in zip(self.output_sizes(shape, ceil_mode=True), self.along_axes(shape), strict=True):
            size, extent, stride, before, given = axis
            span = (count - 1) * stride + extent - size - before
            covers_all = shapes.is_nonnegative(given) and shapes.is_at_most(stride, extent)
            ends.append(span if covers_all else shapes.maximum(span, 0))
        after = tuple(ends)
        return self if after == self.after else replace(self, after=after, mode=None)

    def without_padding(self) -> Window:
        zeros = (0,) * len(self.kernel)
        return Window(self.kernel, self.strides, self.dilations, zeros, zeros)

    def with_unit_axis(self) -> Window:
        """For an input with one more trailing axis of size 1: TensorRT's layers need two spatial axes."""
        kernel, strides, dilations = (*self.kernel, 1), (*self.strides, 1), (*self.dilations, 1)
        return Window(kernel, strides, dilations, (*self.before, 0), (*self.after, 0), self.mode)
