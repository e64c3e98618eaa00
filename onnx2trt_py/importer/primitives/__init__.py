"""Array operations on values, from which converters are composed.

Each folds constants and run-time sizes on the host, keeps dynamic dimensions recognizable, and serves every type.
"""

from onnx2trt_py.importer.primitives.casting import cast, convert_tensor, retype, wrap_around
from onnx2trt_py.importer.primitives.elementwise import (
    activation,
    binary,
    clip,
    less_or_equal,
    maximum,
    minimum,
    unary,
    unify,
    where,
)
from onnx2trt_py.importer.primitives.generation import arange, full
from onnx2trt_py.importer.primitives.indexing import gather, gather_elements, gather_nd, slice_axes, subscript
from onnx2trt_py.importer.primitives.movement import (
    around_axis,
    concat,
    expand,
    move_axis,
    pad,
    reshape,
    squeeze,
    stack,
    strided,
    transpose,
    unsqueeze,
    with_rank,
)
from onnx2trt_py.importer.primitives.reduction import as_signed, cumsum, matmul, reduce, softmax

__all__ = [
    "activation",
    "arange",
    "around_axis",
    "as_signed",
    "binary",
    "cast",
    "clip",
    "concat",
    "convert_tensor",
    "cumsum",
    "expand",
    "full",
    "gather",
    "gather_elements",
    "gather_nd",
    "less_or_equal",
    "matmul",
    "maximum",
    "minimum",
    "move_axis",
    "pad",
    "reduce",
    "reshape",
    "retype",
    "slice_axes",
    "softmax",
    "squeeze",
    "stack",
    "strided",
    "subscript",
    "transpose",
    "unary",
    "unify",
    "unsqueeze",
    "where",
    "with_rank",
    "wrap_around",
]
