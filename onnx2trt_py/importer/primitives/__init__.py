"""Array operations on values, from which converters are composed.

Each folds constants and run-time sizes on the host, keeps dynamic dimensions recognizable, and serves every type.
"""

from onnx2trt_py.importer.primitives.casting import cast, convert_tensor, retype, wrap_around
from onnx2trt_py.importer.primitives.compaction import head, partition, true_positions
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
from onnx2trt_py.importer.primitives.indexing import (
    check_updates,
    from_front,
    gather,
    gather_elements,
    gather_nd,
    index_depth,
    scatter_elements,
    scatter_nd,
    slice_axes,
    subscript,
)
from onnx2trt_py.importer.primitives.movement import (
    around_axis,
    concat,
    expand,
    flip,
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
from onnx2trt_py.importer.primitives.scanning import scan
from onnx2trt_py.importer.primitives.sorting import argsort, argsort_below, argsort_rows, precedes, top_k

__all__ = [
    "activation",
    "arange",
    "argsort",
    "argsort_below",
    "argsort_rows",
    "around_axis",
    "as_signed",
    "binary",
    "cast",
    "check_updates",
    "clip",
    "concat",
    "convert_tensor",
    "cumsum",
    "expand",
    "flip",
    "from_front",
    "full",
    "gather",
    "gather_elements",
    "gather_nd",
    "head",
    "index_depth",
    "less_or_equal",
    "matmul",
    "maximum",
    "minimum",
    "move_axis",
    "pad",
    "partition",
    "precedes",
    "reduce",
    "reshape",
    "retype",
    "scan",
    "scatter_elements",
    "scatter_nd",
    "slice_axes",
    "softmax",
    "squeeze",
    "stack",
    "strided",
    "subscript",
    "top_k",
    "transpose",
    "true_positions",
    "unary",
    "unify",
    "unsqueeze",
    "where",
    "with_rank",
    "wrap_around",
]
