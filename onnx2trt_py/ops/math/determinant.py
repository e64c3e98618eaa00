"""The determinant."""

from __future__ import annotations

from onnx2trt_py.arrays import primitives as p
from onnx2trt_py.arrays.value import Value
from onnx2trt_py.errors import invalid
from onnx2trt_py.importer.context import Context
from onnx2trt_py.importer.registry import converter
from onnx2trt_py.symbolic.dtypes import FLOAT32, INT32
from onnx2trt_py.symbolic.shapes import Size, is_static, volume


@converter("Det")
def determinant(ctx: Context, x: Value) -> Value:
    if x.rank < 2 or (is_static(x.shape[-2:]) and x.shape[-1] != x.shape[-2]):
        raise invalid(f"Det takes square matrices, and got {x!r}")
    batch, size = x.shape[:-2], min(x.shape[-2:], key=lambda dim: isinstance(dim, Size))
    if size == 0:
        return p.full(ctx, batch, 1, x.dtype)
    matrices = x.astype(FLOAT32).reshape((volume(batch), size, size))
    if isinstance(size, Size) or size > 3:
        result = _by_elimination(ctx, matrices)
    else:
        result = _by_minors([[matrices[:, row, column] for column in range(size)] for row in range(size)])
    return result.reshape(batch).astype(x.dtype)


def _by_minors(rows: list[list[Value]]) -> Value:
    first, *others = rows
    if not others:
        return first[0]
    terms = [entry * _by_minors([row[:k] + row[k + 1 :] for row in others]) for k, entry in enumerate(first)]
    return sum(terms[2::2], terms[0]) - sum(terms[3::2], terms[1])


def _by_elimination(ctx: Context, x: Value) -> Value:
    """Gauss's, with partial pivoting, as a loop over the columns."""
    count, size, _ = x.shape
    rows, last = p.arange(ctx, size).reshape((1, size, 1)), ctx.value([size - 1]).astype(INT32)

    def eliminate(product: Value, x: Value, k: Value) -> tuple[Value, ...]:
        magnitudes = p.where(rows < k, -1, abs(p.gather(x, k, 2)))
        is_largest = magnitudes == p.reduce("MAX", magnitudes, [1], keepdims=True)
        best = p.reduce("MIN", p.where(is_largest, rows, last), [1], keepdims=True)
        pivot_row = p.reduce("SUM", p.where(rows == best, x, 0), [1], keepdims=True)
        pivot = p.gather(pivot_row, k, 2)
        x = p.where(rows == best, p.gather(x, k, 1), x)  # Row k is not read again, so half a swap does.
        x = x - p.gather(x, k, 2) / p.where(pivot == 0, 1, pivot) * pivot_row
        return product * p.where(best == k, pivot, -pivot), x, k + 1

    return p.fori_loop(size, eliminate, p.full(ctx, (count, 1, 1), 1, FLOAT32), x, ctx.literal(0, INT32, 1))[0]
