"""The geometry that convolutions and pooling share: kernel, strides, dilations and padding."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

from onnx2trt_py.arrays import primitives as p
from onnx2trt_py.arrays.ragged.array import AnyArray
from onnx2trt_py.arrays.value import Value
from onnx2trt_py.backend.api import Layer, TensorRT
from onnx2trt_py.backend.quirks import Quirk
from onnx2trt_py.errors import invalid
from onnx2trt_py.symbolic import shapes
from onnx2trt_py.symbolic.shapes import Dim

_FUSED_DOUBLINGS = 4

Combine: TypeAlias = Callable[[list[Value], list[Value]], list[Value]]


@dataclass(frozen=True)
class Window:
    kernel: tuple[Any, ...]  # Integers, except in `dynamic_kernels.py`.
    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    before: tuple[Dim, ...]
    after: tuple[Dim, ...]
    mode: str | None = None  # A name from `trt.PaddingMode` under which a layer works out the same padding.

    @classmethod
    def of(
        cls,
        x: AnyArray,
        kernel: Sequence[Dim],
        strides: Sequence[int] | None,
        dilations: Sequence[int] | None,
        pads: Sequence[int] | None,
        auto_pad: str,
    ) -> Window:
        """From ONNX's attributes, with automatic padding worked out."""
        count = x.rank - 2
        strides, dilations, pads = strides or [1] * count, dilations or [1] * count, pads or [0] * 2 * count
        if count < 1 or not len(kernel) == len(strides) == len(dilations) == len(pads) / 2 == count:
            raise invalid(f"kernel {kernel}, strides {strides}, dilations {dilations} and pads {pads} do not fit {x!r}")
        if any(isinstance(size, int) and size < 1 for size in (*kernel, *strides, *dilations)):
            raise invalid("the kernel, strides and dilations must be positive")
        if auto_pad not in ("", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"):
            raise invalid(f"unknown auto_pad {auto_pad!r}")
        if auto_pad == "VALID":
            pads = [0] * 2 * count
        window = cls(tuple(kernel), tuple(strides), tuple(dilations), tuple(pads[:count]), tuple(pads[count:]))
        if not auto_pad.startswith("SAME"):
            return window
        totals = [
            shapes.maximum((shapes.ceil_divide(size, stride) - 1) * stride + extent - size, 0)
            for size, stride, extent in zip(x.shape[2:], strides, window.extents, strict=True)
        ]
        smaller, larger = tuple(total // 2 for total in totals), tuple(total - total // 2 for total in totals)
        before, after = (smaller, larger) if auto_pad == "SAME_UPPER" else (larger, smaller)
        gapless = all(shapes.is_at_most(stride, extent) for extent, stride in zip(window.extents, strides, strict=True))
        mode = auto_pad if gapless and not shapes.is_static(totals) else None
        return replace(window, before=before, after=after, mode=mode)

    @property
    def extents(self) -> list[int]:
        return [(size - 1) * dilation + 1 for size, dilation in zip(self.kernel, self.dilations, strict=True)]

    @property
    def has_plain_padding(self) -> bool:
        """Whether a layer's own settings can express it."""
        return bool(self.mode) or all(isinstance(amount, int) and amount >= 0 for amount in self.before + self.after)

    def configure(self, layer: Layer, trt: TensorRT) -> None:
        """Sets the strides and the padding, which must be plain."""
        layer.stride_nd = self.strides
        if self.mode:
            layer.padding_mode = getattr(trt.PaddingMode, self.mode)
        if shapes.is_static(self.before + self.after):
            layer.pre_padding, layer.post_padding = self.before, self.after

    def output_sizes(self, x: Value, *, ceil_mode: bool = False) -> list[Dim]:
        sizes = []
        for size, extent, stride, before, after in zip(
            x.shape[2:], self.extents, self.strides, self.before, self.after, strict=True
        ):
            room = size + before + after - extent
            count = room // stride + 1
            if ceil_mode:  # One more window, unless it would start in the trailing padding.
                count = shapes.ceil_divide(room, stride) + 1
                count -= shapes.less(size + before - 1, (count - 1) * stride)
            if isinstance(count, int) and count < 1:
                raise invalid(f"a window of {self.extents} does not fit {x!r}")
            sizes.append(count)
        return sizes

    def padded(self, x: Value, fill: float = 0) -> tuple[Value, Window]:
        """The input with its padding applied, and the window that is left."""
        zeros = (0,) * len(self.kernel)
        window = Window(self.kernel, self.strides, self.dilations, zeros, zeros)
        return p.pad(x, (0, 0, *self.before), (0, 0, *self.after), fill=fill), window

    def with_unit_axis(self) -> Window:
        """For an input with one more trailing axis of size 1: TensorRT's layers need two spatial axes."""
        kernel, strides, dilations = (*self.kernel, 1), (*self.strides, 1), (*self.dilations, 1)
        return Window(kernel, strides, dilations, (*self.before, 0), (*self.after, 0), self.mode)


def slide(
    values: list[Value], combine: Combine, *, axis: int, size: int, count: Dim, stride: int = 1, dilation: int = 1
) -> list[Value]:
    """Reduces `count` windows along one axis, for what the pooling layer cannot do.

    `combine` merges an earlier and a later part of a window. The parts double in length, so the layer count is
    logarithmic in `size`, and no tensor is larger than the input.
    """

    def cut(parts: list[Value], offset: int, length: Dim, step: int) -> list[Value]:
        def at_axis(own: Dim, others: Sequence[Dim]) -> list[Dim]:
            return shapes.spread([axis], [own], others)

        rank = parts[0].rank
        starts, steps = at_axis(offset * dilation, [0] * rank), at_axis(step, [1] * rank)
        return [p.strided(part, starts, at_axis(length, part.shape), steps) for part in parts]

    result: list[Value] = []
    for bit in range(size.bit_length()):
        width = 1 << bit  # Each element of `values` now stands for this many taps.
        if size & width:
            part = cut(values, size % width, count, stride)
            result = combine(result, part) if result else part
        if 2 * width <= size:
            length = values[0].shape[axis] - width * dilation
            values = combine(cut(values, 0, length, 1), cut(values, width, length, 1))
            if bit % _FUSED_DOUBLINGS == _FUSED_DOUBLINGS - 1 and Quirk.INLINED_SLICES.affects(values[0].emitter.trt):
                values = list(map(p.optimization_barrier, values))
    return result
