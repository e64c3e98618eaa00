"""A spelled-out log-softmax is computed as LogSoftmax is, so that a sure class does not round to zero."""

from __future__ import annotations

from onnx2trt_py.importer.patterns import Traced, op
from onnx2trt_py.importer.rewriting import Emit, Match
from onnx2trt_py.ops.math.logarithms import log_normalizer
from onnx2trt_py.symbolic.dtypes import FLOAT32

_SHIFTED = op.Sub("x", op.ReduceMax("x", ...).named("peak")).named("shifted")
NORMALIZER = op.Log(Traced("total", op.ReduceSum(op.Exp(_SHIFTED), ...)))


def plan(match: Match) -> Emit | None:
    shifted, total = match["shifted"], match["total"]
    if match["peak"].shape != total.shape or total.rank != shifted.rank:
        return None
    if any(dim not in (1, whole) for dim, whole in zip(total.shape, shifted.shape, strict=True)):
        return None  # The axes are known only at run time.
    axes = [axis for axis, dim in enumerate(total.shape) if dim == 1]
    return lambda: log_normalizer(shifted.astype(FLOAT32), axes).astype(total.dtype)
