"""Numbers of any origin as sizes."""

from __future__ import annotations

from typing import TYPE_CHECKING

from onnx2trt_py.arrays.primitives.elementwise import clip, minimum
from onnx2trt_py.arrays.primitives.scanning import cumsum
from onnx2trt_py.backend.quirks import Quirk
from onnx2trt_py.symbolic.bounds import interval
from onnx2trt_py.symbolic.dtypes import INT32, INT32_MAX, INT64
from onnx2trt_py.symbolic.shapes import Dim, Size, clamp, is_nonnegative, note_bound

if TYPE_CHECKING:
    from onnx2trt_py.arrays.value import Value


def as_size(count: Value, at_most: Dim | None = None) -> Dim:
    """A bool or an integer, held between 0 and the largest INT32, in a form that may size a tensor."""
    if count.known is None:
        return size_from(count, at_most)
    dim = count.astype(INT64).dim()
    return dim if is_nonnegative(dim) and interval(dim, lambda _: None)[1] <= INT32_MAX else clamp(dim, 0, INT32_MAX)


def size_from(count: Value, at_most: Dim | None) -> Size:
    """`as_size`, as a symbol of its own. TensorRT plans its memory by `at_most`, which the count never exceeds."""
    emitter = count.emitter
    number = emitter.wrap(count.tensor(), count.dtype).astype(INT64).reshape((1,))
    if not emitter.layers.index.is_from_shapes(number.tensor()):
        if Quirk.TWIN_COUNTS.affects(emitter.trt):  # The clip below hides this limit, which no other count has.
            number = minimum(number, INT32_MAX + 1 + emitter.layers.network.num_layers)
        # TensorRT would try to compute all that lies behind it on the host, but stops at a cumulative layer.
        is_wide = Quirk.INT32_SIZE.affects(emitter.trt)
        number = cumsum(number if is_wide else clip(number, 0, INT32_MAX).astype(INT32), 0)
    is_known_early = at_most is not None and emitter.checks.precedes_run(at_most)
    number = clip(number.astype(INT64), 0, at_most if is_known_early else INT32_MAX)
    size = emitter.symbols.size("ELEMENT", number.tensor(), 0)
    if at_most is not None:
        note_bound(size, at_most)
    return size
