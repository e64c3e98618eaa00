"""Linear layers: how their weights lie, which of them are joined, and which kernel they get."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from onnx2trt_py.arrays.primitives.convolution import Convolution, convolve
from onnx2trt_py.arrays.primitives.movement import concat
from onnx2trt_py.arrays.value import Value
from onnx2trt_py.backend.api import Tensor
from onnx2trt_py.emit.dataflow import Dataflow
from onnx2trt_py.emit.epilogues import suits_convolution
from onnx2trt_py.emit.layer_index import Step
from onnx2trt_py.importer.context import Context
from onnx2trt_py.importer.tuning.constants import has_one_matrix_of_weights
from onnx2trt_py.importer.tuning.convolutions import has_one_shape, in_partial_sums
from onnx2trt_py.symbolic.bounds import upper_bound
from onnx2trt_py.symbolic.shapes import MAX_RANK, fixed, volume
from onnx2trt_py.symbolic.windows import Window

_LEAST_WIDTH = 64  # A narrower product takes no more time than its launch.
_FEW_ROWS = range(33, 321)
_LONG_SUM_BYTES = 3072
_PROJECTIONS = 3  # Of queries, keys and values.


def linear_layers(ctx: Context, flow: Dataflow, steps: Sequence[Step]) -> dict[Tensor, Tensor]:
    """The results that other tensors replace."""
    groups: dict[Tensor, list[Step]] = {}
    for step in steps:
        is_linear = step.kind == "MATRIX_MULTIPLY" and has_one_matrix_of_weights(ctx.layers, step)
        if is_linear and min(step.inputs[1].shape[-2:]) >= _LEAST_WIDTH and step.outputs[0] in ctx.layers.operands:
            groups.setdefault(step.inputs[0], []).append(step)
    results: dict[Tensor, Tensor] = {}
    for factor, group in groups.items():
        known, _ = ctx.layers.operands[group[0].outputs[0]]
        x = ctx.wrap(factor, None, (1,) * (len(factor.shape) - known.rank) + known.shape)
        widths = [step.outputs[0].shape[-1] for step in group]
        if _has_few_rows(x) and has_one_shape(ctx) and all(suits_convolution(flow, step.outputs[0]) for step in group):
            parts = _parts(_by_convolution(x, _weights(ctx, group)), widths)
        elif widths == widths[:1] * _PROJECTIONS:
            parts = _parts(_by_product(x, _weights(ctx, group)), widths)
        else:
            for step in group:
                _store_by_output(ctx, step)
            continue
        results |= {step.outputs[0]: part.tensor() for step, part in zip(group, parts, strict=True)}
        ctx.naming.note_node_of(group[0].layer)
    return results


def _has_few_rows(x: Value) -> bool:
    """And 16 bits: in float32, a convolution could race with the sum that follows it."""
    rows = volume(x.shape[:-1])
    is_aligned = isinstance(x.shape[-1], int) and x.shape[-1] % _LEAST_WIDTH == 0
    return (
        x.dtype.itemsize == 2 and is_aligned and x.emitter.checks.precedes_run(rows) and upper_bound(rows) in _FEW_ROWS
    )


def _weights(ctx: Context, group: Sequence[Step]) -> Value:
    """With a row for each output of each product."""
    matrices = ((ctx.wrap(step.inputs[1]), ctx.layers.typed(step).op1.name) for step in group)
    rows = concat(
        [one if order == "TRANSPOSE" else one.mT for one, order in matrices], len(group[0].inputs[1].shape) - 2
    )
    return rows.reshape((rows.size,)).reshape(rows.shape)  # Or the builder would undo the transposition.


def _store_by_output(ctx: Context, product: Step) -> None:
    """TF32's instructions read both factors along the sum, so a kernel would have to transpose each tile."""
    layer = ctx.layers.typed(product)
    if product.outputs[0].dtype == ctx.trt.float32 and layer.op1.name == "NONE":
        layer.set_input(1, _weights(ctx, [product]).tensor())
        layer.op1 = ctx.trt.MatrixOperation.TRANSPOSE
        ctx.naming.note_node_of(layer)


def _by_product(x: Value, weights: Value) -> Value:
    """The layer that this replaces has met the workarounds of `matmul` already."""
    ctx, modes = x.emitter, x.emitter.trt.MatrixOperation
    layer = ctx.network.add_matrix_multiply(x, modes.NONE, weights, modes.TRANSPOSE)
    return ctx.result(layer, x.dtype, (*x.shape[:-1], weights.shape[-2]))


def _by_convolution(x: Value, weights: Value) -> Value:
    """For few rows, a matrix product often gets a slow kernel. With one tap, the builder would make it one again."""
    (outputs, inner), rows = fixed(weights.shape[-2:]), volume(x.shape[:-1])
    pixels, kernel = (
        one.reshape((count, 1, 2, inner // 2)).transpose((0, 3, 1, 2)) for one, count in ((x, rows), (weights, outputs))
    )
    whole = Convolution(pixels, kernel, None, Window.of(pixels.shape, (1, 2)), 1)
    y = in_partial_sums(whole, _LONG_SUM_BYTES)
    return (convolve(*whole) if y is None else y).reshape((*x.shape[:-1], outputs))


def _parts(joined: Value, widths: Sequence[int]) -> list[Value]:
    """Equal ones pass through one transposition, so that a single kernel lays out the heads of all."""
    if widths != list(widths[:1]) * _PROJECTIONS or joined.rank == MAX_RANK:
        return [joined[..., start:stop] for start, stop in itertools.pairwise([0, *itertools.accumulate(widths)])]
    *rows, last = range(joined.rank)
    stacked = joined.reshape((*joined.shape[:-1], _PROJECTIONS, widths[0])).transpose((last, *rows, last + 1))
    return [stacked[index] for index in range(_PROJECTIONS)]
