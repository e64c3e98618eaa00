"""What the trips of a loop leave behind, where their sizes differ."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NoReturn

from onnx2trt_py import arrays as xp
from onnx2trt_py.arrays import primitives as p
from onnx2trt_py.arrays.primitives.choice import check_alike
from onnx2trt_py.arrays.primitives.counts import as_size
from onnx2trt_py.arrays.ragged.array import AnyArray
from onnx2trt_py.arrays.value import Value
from onnx2trt_py.errors import ErrorCode, unsupported
from onnx2trt_py.importer.ragged import cut
from onnx2trt_py.symbolic import shapes
from onnx2trt_py.symbolic.axes import spread
from onnx2trt_py.symbolic.shapes import Dim


@dataclass(frozen=True, eq=False)
class Padded:
    """Tensors of different sizes from a loop's trips, padded to one shape and stacked."""

    whole: Value
    lengths: dict[int, Value]  # Of each tensor, along those of its axes that differ.

    @property
    def count(self) -> Dim:
        return self.whole.shape[0]

    def at(self, position: Value) -> AnyArray:
        one = self.whole[position]
        return cut(one, self._shape(lambda lengths: lengths[position]))

    def stacked(self) -> NoReturn:
        raise unsupported(
            "this needs a sequence whose tensors have one shape, and a loop has made them in sizes that may differ",
            ErrorCode.UNSUPPORTED_NODE_SHAPE,
        )

    def as_one(self) -> AnyArray:
        """Stacked, where the model says that the sizes are the same after all."""
        return cut(self.whole, (self.count, *self._shape(Value.max)))

    def joined(self, axis: int) -> AnyArray:
        """Concatenated."""
        count, *extents = self.whole.shape
        total: Dim = count * extents[axis]
        whole = xp.moveaxis(self.whole, 0, axis).reshape(spread([axis], [total], extents))
        if axis in self.lengths:
            is_used = xp.arange(extents[axis], dtype=xp.int32) < self.lengths[axis][:, None]
            positions, used = p.partition(is_used.reshape((total,)))
            whole, total = xp.take(whole, positions, axis=axis), as_size(used, total)
        return cut(whole, spread([axis], [total], self._shape(Value.max)))

    def _shape(self, choose: Callable[[Value], Value]) -> list[Dim]:
        return [
            as_size(choose(self.lengths[axis]), extent) if axis in self.lengths else extent
            for axis, extent in enumerate(self.whole.shape[1:])
        ]


def one_after_another(stacks: Sequence[Padded]) -> Padded:
    check_alike([stack.whole for stack in stacks])
    columns = list(zip(*(stack.whole.shape[1:] for stack in stacks), strict=True))
    extents = [functools.reduce(shapes.maximum, column) for column in columns]

    def lengths(stack: Padded, axis: int) -> Value:
        return stack.lengths.get(axis, xp.full((stack.count,), stack.whole.shape[axis + 1], dtype=xp.int32))

    differ = {axis for axis, column in enumerate(columns) if len(set(column)) > 1}
    return Padded(
        xp.concat([p.pad_to(stack.whole, (stack.count, *extents)) for stack in stacks]),
        {
            axis: xp.concat([lengths(stack, axis) for stack in stacks])
            for axis in sorted(differ.union(*(stack.lengths for stack in stacks)))
        },
    )
