"""Operators on weights that are quantized in blocks and packed into bytes."""

from __future__ import annotations

import numpy as np

from onnx2trt_py import arrays as xp
from onnx2trt_py.arrays import primitives as p
from onnx2trt_py.arrays.primitives.quantization import Groups, dequantize, is_everywhere
from onnx2trt_py.arrays.value import Value
from onnx2trt_py.errors import ErrorCode, invalid, unsupported
from onnx2trt_py.importer.context import Context
from onnx2trt_py.importer.registry import converter
from onnx2trt_py.model.tensors import Array, Packed
from onnx2trt_py.symbolic.axes import normalize_axis
from onnx2trt_py.symbolic.dtypes import UINT2, UINT4, UINT8
from onnx2trt_py.symbolic.shapes import Dim, fixed

_UNSIGNED = {2: UINT2, 4: UINT4, 8: UINT8}


def unpacked(data: Value, bits: int) -> Value:
    """Each byte along the last axis as several numbers, lowest bits first. A constant is only viewed anew."""
    if bits not in _UNSIGNED:
        raise unsupported(f"weights have 2, 4 or 8 bits, and not {bits}", ErrorCode.UNSUPPORTED_NODE_ATTR)
    if data.dtype != xp.uint8 or not data.rank:
        raise invalid(f"packed numbers are uint8, and these are {data!r}")
    if bits == 8:
        return data
    ctx, dtype = data.emitter, _UNSIGNED[bits]
    shape = (*data.shape[:-1], data.shape[-1] * (8 // bits))
    if data.constant is None:
        places = ctx.literal(tuple(2**shift for shift in range(0, 8, bits)), xp.int32)
        return p.retype((data.astype(xp.int32)[..., None] // places % 2**bits).reshape(shape), dtype)
    numbers = ctx.constant(Packed(np.ascontiguousarray(data.constant).reshape(-1), dtype, fixed(shape)))
    numbers.name, numbers.is_initializer = data.root().name, data.root().is_initializer
    return numbers


def unpacked_zero_points(zero_points: Value, bits: int, shape: tuple[Dim, ...]) -> Value:
    """In the scales' shape. Each row of packed ones is padded to whole bytes."""
    if zero_points.dtype != xp.uint8:
        return zero_points.reshape(shape)
    return unpacked(zero_points.reshape((*shape[:-1], -1)), bits)[..., : shape[-1]]


@converter("MatMulNBits", domain="com.microsoft")
def matmul_n_bits(
    ctx: Context,
    a: Value,
    b: Value,
    scales: Value,
    zero_points: Value | None = None,
    g_idx: Value | None = None,
    bias: Value | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,
    weight_prepacked: int = 0,
) -> Value:
    """2, 4 or 8 bits, and no `weight_prepacked`. The input is never narrowed, whatever `accuracy_level` allows."""
    if weight_prepacked:
        raise unsupported(
            "the weights are prepacked for onnxruntime's CUDA kernels; "
            "export with onnxruntime-genai's option matmulnbits_weights_prepacked=0",
            ErrorCode.UNSUPPORTED_NODE_ATTR,
        )
    if min(K, N, block_size) < 1 or not a.rank or (isinstance(a.shape[-1], int) and a.shape[-1] != K):
        raise invalid(f"K={K}, N={N} and block_size={block_size} do not fit {a!r}")
    if b.size == 0:
        y = xp.zeros((*a.shape[:-1], N), dtype=a.dtype)
        return y if bias is None else y + bias

    blocks = -(-K // block_size)
    weights = unpacked(b.reshape((N, blocks * block_size * bits // 8)), bits)
    scales, middle = scales.reshape((N, blocks)), 2 ** (bits - 1)
    offsets = (
        ctx.literal(middle, weights.dtype)
        if zero_points is None
        else unpacked_zero_points(zero_points, bits, (N, blocks))
    )
    rows = a.reshape((*a.shape[:-1], K)) if a.rank > 1 else a.reshape((1, K))
    if g_idx is not None:
        scale, offset = (
            xp.take(xp.broadcast_to(one.astype(xp.float32), (N, blocks)), g_idx[:K], axis=1)
            for one in (scales, offsets)
        )
        y = rows @ ((weights.astype(xp.float32)[:, :K] - offset) * scale).astype(a.dtype).mT
    else:
        padded = p.pad(rows, [0] * rows.rank, [0] * (rows.rank - 1) + [blocks * block_size - K])
        if bits == 4 and a.dtype.itemsize == 2 and (sums := _block_sums(b, scales, offsets)) is not None:
            y = _product_around_means(padded, weights, scales, ctx.constant(sums.astype(a.dtype)))
        else:
            y = padded @ dequantize(weights, scales, offsets, Groups(1, block_size), a.dtype).mT
    y = y.reshape((*a.shape[:-1], N))
    return y if bias is None else y + bias


def _block_sums(packed: Value, scales: Value, zero_points: Value) -> Array | None:
    """The sum of each block of real 4-bit weights, if they are constants and their zero points are not the usual 8."""
    data, factors, offsets = (value.try_constant() for value in (packed, scales, zero_points))
    if data is None or factors is None or offsets is None or is_everywhere(zero_points, 8):
        return None
    pairs = ((data & 15) + (data >> 4)).reshape((*factors.shape, -1))
    steps = np.einsum("ijk->ij", pairs, dtype=np.float32) - offsets.astype(np.float32) * (2 * pairs.shape[-1])
    sums: Array = steps * factors.astype(np.float32)
    return sums


def _product_around_means(rows: Value, weights: Value, scales: Value, block_sums: Value) -> Value:
    """`rows @ real weights.T` on TensorRT's 4-bit kernel, which knows no zero points.

    A zero point has no effect on inputs that add up to zero over its block. So the kernel gets what is left after each
    block's mean, and the means have a small product of their own. Correcting for the zero points afterwards instead
    would subtract large 16-bit numbers from one another.
    """
    count, block = scales.shape[1], int(weights.shape[1] // scales.shape[1])
    blocks = rows.astype(xp.float32).reshape((*rows.shape[:-1], count, block))
    means = blocks.mean(axis=-1, keepdims=True)
    symmetric = dequantize(weights, scales, rows.emitter.literal(8, weights.dtype), Groups(1, block), rows.dtype)
    y = (blocks - means).astype(rows.dtype).reshape(rows.shape) @ symmetric.mT
    return y + means[..., 0].astype(rows.dtype) @ block_sums.mT


@converter("GatherBlockQuantized", domain="com.microsoft")
def gather_block_quantized(
    ctx: Context,
    data: Value,
    indices: Value,
    scales: Value,
    zero_points: Value | None = None,
    *,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Value:
    along, blocked = normalize_axis(gather_axis, data.rank), normalize_axis(quantize_axis, data.rank)
    offsets = zero_points
    if data.dtype == xp.uint8:
        data = unpacked(data, bits)
        middle = ctx.literal(2 ** (bits - 1), data.dtype)
        offsets = middle if zero_points is None else unpacked_zero_points(zero_points, bits, scales.shape)
    block, count = block_size or int(data.shape[blocked]), data.shape[along]
    Groups.of(data, scales, blocked, block)

    inside = (indices >= -count) & (indices < count)  # The others give zeros.
    positions = xp.where(inside, xp.where(indices < 0, indices + count, indices), 0).reshape((indices.size,))

    def selected(parameter: Value) -> Value:
        if parameter.rank == 0 or parameter.shape[along] == 1:
            return parameter.astype(xp.float32)
        return xp.take(parameter.astype(xp.float32), positions // block if along == blocked else positions, axis=along)

    # Only the selected rows are scaled.
    rows, factors = xp.take(data.astype(xp.float32), positions, axis=along), selected(scales)
    shifts = None if offsets is None else selected(offsets)
    if along == blocked:
        y = ((rows if shifts is None else rows - shifts) * factors).astype(scales.dtype)
    else:
        y = dequantize(rows, factors, shifts, Groups(blocked, block), scales.dtype)
    y = xp.where(inside.reshape((indices.size, *[1] * (data.rank - along - 1))), y, 0)
    return y.reshape((*data.shape[:along], *indices.shape, *data.shape[along + 1 :]))
