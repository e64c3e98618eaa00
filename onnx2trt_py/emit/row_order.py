"""Recognizes where TensorRT loses track of the order of a batch's rows.

After the heads of an attention are merged, it may hold the rows token by token, through all layers that treat each row
alike. It restores their order wrongly where a matrix product reads them transposed.
"""

from __future__ import annotations

from collections.abc import Collection

from onnx2trt_py.backend.api import Tensor
from onnx2trt_py.backend.quirks import Quirk
from onnx2trt_py.emit.layer_index import Step
from onnx2trt_py.emit.layers import Layers

SWAP = (0, 2, 1)  # Of tokens and features.
SWAP_WITH_UNIT_AXIS = (0, 3, 1, 2)
_MERGE = (0, 2, 1, 3)  # Of heads and tokens.
_ROW_BY_ROW = frozenset(["ACTIVATION", "CAST", "ELEMENTWISE", "IDENTITY", "NORMALIZATION", "SELECT", "UNARY"])
_LINEAR_DEPTH, _BLOCK_DEPTH = 4, 64


def hoists_transposition(layers: Layers, operand: Tensor | None, order: tuple[int, ...]) -> bool:
    """For a transposition: whether TensorRT would apply it to the input of the linear layer that gives the operand."""
    if operand is None or order != SWAP or not _is_affected(layers):
        return False

    def passes(step: Step) -> bool:
        return step.kind in ("CAST", "ELEMENTWISE") or only_reshapes(layers, step)

    nearby = layers.index.upstream([operand], passes, _LINEAR_DEPTH)
    return any(step.kind == "MATRIX_MULTIPLY" for step in nearby) and _may_be_reordered(layers, operand)


def reads_rows_transposed(layers: Layers, factor: Tensor | None, rank: int, *, is_transposed: bool) -> bool:
    """For a matrix product: whether it takes such rows as the columns of this factor."""
    if factor is None or rank != len(SWAP) or not _is_affected(layers):
        return False
    if is_transposed:
        return _may_be_reordered(layers, factor)
    *_, step = None, *layers.index.upstream([factor], lambda one: only_reshapes(layers, one), _LINEAR_DEPTH)
    order = None if step is None else order_of(layers, step)
    if step is None or (order != SWAP and (order != SWAP_WITH_UNIT_AXIS or step.inputs[0].shape[2] != 1)):
        return False
    return _may_be_reordered(layers, step.inputs[0])


def reduces_merged_rows(layers: Layers, operand: Tensor | None, axes: Collection[int]) -> bool:
    """For a reduction or a softmax: whether it runs along a dynamic axis into which such rows were flattened."""
    if operand is None or "add_matrix_multiply" not in layers.used or not Quirk.MERGED_ROWS_REDUCED.affects(layers.trt):
        return False
    *rows, _ = dims = operand.shape[:]
    is_merged = -1 in rows and rows.index(-1) in axes and sum(dim != 1 for dim in dims) <= 2
    return is_merged and _follows_merged_heads(layers, operand)


def _is_affected(layers: Layers) -> bool:
    return "add_matrix_multiply" in layers.used and Quirk.ROWS_BY_TOKEN.affects(layers.trt)


def _may_be_reordered(layers: Layers, x: Tensor) -> bool:
    return x.shape[0] != 1 and _follows_merged_heads(layers, x)


def _follows_merged_heads(layers: Layers, x: Tensor) -> bool:
    def passes(step: Step) -> bool:
        return step.kind in _ROW_BY_ROW or step.kind == "MATRIX_MULTIPLY" or only_reshapes(layers, step)

    # With no product in between, the same transposition is rather the one that splits the heads.
    products = [step for step in layers.index.upstream([x], passes, _BLOCK_DEPTH) if step.kind == "MATRIX_MULTIPLY"]
    earlier = layers.index.upstream([step.inputs[0] for step in products], passes, _BLOCK_DEPTH)
    return any(order_of(layers, step) == _MERGE for step in earlier)


def only_reshapes(layers: Layers, step: Step) -> bool:
    order = order_of(layers, step)
    return order is not None and order == tuple(range(len(order)))


def order_of(layers: Layers, step: Step) -> tuple[int, ...] | None:
    """A shuffle layer's transposition."""
    if step.kind != "SHUFFLE":
        return None
    permutation = layers.typed(step).first_transpose
    return tuple(permutation[axis] for axis in range(len(step.inputs[0].shape)))
