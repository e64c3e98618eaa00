"""The geometry that convolutions and pooling share: kernel, strides, dilations and padding."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from onnx2trt_py.errors import invalid
from onnx2trt_py.importer import primitives as p
from onnx2trt_py.importer import shape
from onnx2trt_py.importer.shape import Dim
from onnx2trt_py.importer.value import Value


@dataclass(frozen=True)
class Window:
    kernel: tuple[int, ...]
    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    before: tuple[Dim, ...]
    after: tuple[Dim, ...]

    @classmethod
    def of(
        cls,
        x: Value,
        kernel: Sequence[int],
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
        if min(*kernel, *strides, *dilations) < 1:
            raise invalid("the kernel, strides and dilations must be positive")
        if auto_pad not in ("", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"):
            raise invalid(f"unknown auto_pad {auto_pad!r}")
        if auto_pad == "VALID":
            pads = [0] * 2 * count
        window = cls(tuple(kernel), tuple(strides), tuple(dilations), tuple(pads[:count]), tuple(pads[count:]))
        if not auto_pad.startswith("SAME"):
            return window
        totals = [
            shape.maximum((shape.ceil_divide(size, stride) - 1) * stride + extent - size, 0)
            for size, stride, extent in zip(x.shape[2:], strides, window.extents, strict=True)
        ]
        smaller, larger = tuple(total // 2 for total in totals), tuple(total - total // 2 for total in totals)
        before, after = (smaller, larger) if auto_pad == "SAME_UPPER" else (larger, smaller)
        return cls(window.kernel, window.strides, window.dilations, before, after)

    @property
    def extents(self) -> list[int]:
        return [(size - 1) * dilation + 1 for size, dilation in zip(self.kernel, self.dilations, strict=True)]

    @property
    def has_plain_padding(self) -> bool:
        """Whether a layer's own settings can express it."""
        return all(isinstance(amount, int) and amount >= 0 for amount in self.before + self.after)

    def output_sizes(self, x: Value, *, ceil_mode: bool = False) -> list[Dim]:
        sizes = []
        for size, extent, stride, before, after in zip(
            x.shape[2:], self.extents, self.strides, self.before, self.after, strict=True
        ):
            room = size + before + after - extent
            count = room // stride + 1
            if ceil_mode:  # One more window, unless it would start in the trailing padding.
                count = shape.ceil_divide(room, stride) + 1
                count -= shape.less(size + before - 1, (count - 1) * stride)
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
        return Window((*self.kernel, 1), (*self.strides, 1), (*self.dilations, 1), (*self.before, 0), (*self.after, 0))
