"""Keeps a table that serves as both embedding and output projection once in the engine.

TensorRT pads a matrix product's weights to a multiple of 8 columns, and keeps the unpadded ones beside them for the
gather. Given the same padded table for both, it stores one.
"""

from __future__ import annotations

from onnx2trt_py.arrays import primitives as p
from onnx2trt_py.arrays.value import Value
from onnx2trt_py.importer.context import context_of
from onnx2trt_py.symbolic import dtypes, folding

_ALIGNMENT = 8


def look_up_tied(table: Value, indices: Value, axis: int) -> Value | None:
    """A Gather, if it reads such a table."""
    if axis != 0 or indices.constant is not None or (padded := _padded(table)) is None:
        return None
    return p.gather(padded, p.where(indices < 0, indices + table.shape[0], indices))


def project_tied(x: Value, weights: Value) -> Value | None:
    """`x @ weights`, if the weights are such a table transposed."""
    if not (inputs := weights.inputs_of("Transpose")) or (padded := _padded(inputs[0])) is None:
        return None
    return p.matmul(x, padded, transpose_b=True)[..., : weights.shape[1]]


def _padded(table: Value) -> Value | None:
    is_candidate = table.is_initializer and table.rank == 2 and table.shape[0] % _ALIGNMENT != 0
    if not is_candidate or not context_of(table).options.fuse or folding.is_small(table.shape):
        return None
    return context_of(table).once(_pad_if_tied, table)


def _pad_if_tied(table: Value) -> Value | None:
    ctx = context_of(table)
    users = {node.op_type for node in ctx.model.graph.nodes if node.inputs[:1] == [table.name]}
    if users != {"Gather", "Transpose"} or table.dtype not in (dtypes.FLOAT32, dtypes.FLOAT16, dtypes.BFLOAT16):
        return None
    rows, width = table.shape
    return p.concat([table, p.full(ctx, (-rows % _ALIGNMENT, width), 0, table.dtype)], 0)
