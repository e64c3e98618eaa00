"""Lets a decoder's profiles share one copy of its weights, which TensorRT does only where their bytes are equal.

For a single token it stores a matrix with a row for each output. For more tokens it keeps the given order, unless it
joins the products that share a factor. So those are joined here, and every matrix gets the first order.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from onnx2trt_py.arrays.primitives.reduction import matmul
from onnx2trt_py.arrays.tracing import emitting_into
from onnx2trt_py.arrays.value import Value
from onnx2trt_py.backend.api import Tensor
from onnx2trt_py.emit.layer_index import Step
from onnx2trt_py.evaluator.walk import Evaluator
from onnx2trt_py.importer.context import Context
from onnx2trt_py.importer.tuning.constants import has_one_matrix_of_weights
from onnx2trt_py.model.tensors import Array

_BAND = 32  # numpy transposes a few columns at a time more than twice as fast.


def share_weights_between_profiles(ctx: Context) -> None:
    """Of a finished network. Where it has loops or branches, each profile keeps its own copy."""
    layers = ctx.layers
    if not layers.used.isdisjoint(["add_loop", "add_if_conditional"]):
        return
    evaluator, groups = Evaluator(layers.network), dict[Tensor, list[Step]]()
    needed = {step.index for step in evaluator.graph.needed}
    for step in layers.index.steps_since(0):
        if step.kind == "MATRIX_MULTIPLY" and step.position in needed and has_one_matrix_of_weights(ctx.layers, step):
            groups.setdefault(step.inputs[0], []).append(step)

    def rows_of(step: Step) -> Array:
        matrix = evaluator.constant(step.inputs[1].name).reshape(step.inputs[1].shape[-2:])
        return matrix if layers.typed(step).op1.name == "TRANSPOSE" else matrix.T

    results = {}
    with emitting_into(ctx):
        for factor, steps in groups.items():
            matrices = [*map(rows_of, steps)]
            if len(steps) > 1 or not matrices[0].flags.c_contiguous:
                joined = matmul(ctx.wrap(factor), ctx.constant(_stacked(matrices)), transpose_b=True)
                for step, part in zip(steps, _parts(joined, [*map(len, matrices)]), strict=True):
                    results[step.outputs[0]] = part.tensor()
                    ctx.naming.note_node_of(step.layer)
    ctx.substitute(results)


def _parts(joined: Value, widths: Sequence[int]) -> Iterator[Value]:
    """A further axis keeps the builder from taking the product apart again."""
    for start, stop in itertools.pairwise([0, *itertools.accumulate(widths)]):
        yield joined if len(widths) == 1 else joined[None][..., start:stop][0]


def _stacked(matrices: Sequence[Array]) -> Array:
    rows = np.empty((sum(map(len, matrices)), matrices[0].shape[1]), matrices[0].dtype)
    for first in range(0, rows.shape[1], _BAND):
        band = slice(first, first + _BAND)
        np.concatenate([one[:, band] for one in matrices], out=rows[:, band])
    return rows
