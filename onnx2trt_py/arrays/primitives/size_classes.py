"""Two forms of one computation, between which a size decides: in the builder if a profile settles it, else at run time.

`OnnxParser` sees no profile. So it emits both forms, and cuts the result of the one that is not needed to no elements.
The builder drops whatever gives a tensor that its profile always leaves empty.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, TypeAlias

from onnx2trt_py.arrays.primitives.movement import concat, cut_along
from onnx2trt_py.symbolic.axes import spread
from onnx2trt_py.symbolic.bounds import upper_bound
from onnx2trt_py.symbolic.shapes import Dim, less, minimum

if TYPE_CHECKING:
    from onnx2trt_py.arrays.value import Value
    from onnx2trt_py.emit.emitter import Emitter

Shorten: TypeAlias = Callable[[Dim], Dim]
"""Gives a length back if the form is needed, and else at most 1. Many layers would not take an empty tensor."""

Form: TypeAlias = Callable[[Shorten], Sequence["Value"]]


def is_left_to_builder(emitter: Emitter[Value], size: Dim) -> bool:
    """Whether only a profile can bound it, in a place where the builder copes with tensors that are empty."""
    is_straight = not emitter.loop_depth and not emitter.open_branches
    return is_straight and upper_bound(size) is None and emitter.checks.precedes_run(size)


def by_size(size: Dim, limit: int, small: Form, large: Form, axis: int) -> list[Value]:
    """The results of `small` up to the limit, and of `large` beyond. Along `axis` they have `size` elements."""
    is_small, is_large = less(size, limit + 1), less(limit, size)

    def parts(form: Form, is_needed: Dim, is_idle: Dim) -> list[Value]:
        results = form(lambda length: length * is_needed + minimum(length, 1) * is_idle)
        return [cut_along(x, axis, 0, size * is_needed) for x in results]

    pairs = zip(parts(small, is_small, is_large), parts(large, is_large, is_small), strict=True)
    return [concat(pair, axis).reshape(spread([axis], [size], pair[0].shape)) for pair in pairs]
