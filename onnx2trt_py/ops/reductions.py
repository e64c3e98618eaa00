"""The Reduce operators."""

from __future__ import annotations

from collections.abc import Sequence

from onnx2trt_py.importer import primitives as p
from onnx2trt_py.importer.context import Context
from onnx2trt_py.importer.registry import converter
from onnx2trt_py.importer.shape import fixed
from onnx2trt_py.importer.value import Value


@converter("ReduceMean")
def reduce_mean_by_attribute(ctx: Context, x: Value, *, axes: Sequence[int] | None = None, keepdims: int = 1) -> Value:
    return p.reduce("AVG", x, axes or None, keepdims=bool(keepdims))


@converter("ReduceMean", since=18)
def reduce_mean(
    ctx: Context, x: Value, axes: Value | None = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0
) -> Value:
    along = () if axes is None else fixed(axes.dims())
    return p.reduce("AVG", x, along if along or noop_with_empty_axes else None, keepdims=bool(keepdims))
