"""Operands that ONNX wants in one type, and that a careless conversion to float16 or int32 left in two."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from onnx2trt_py.arrays.value import Value
from onnx2trt_py.errors import invalid
from onnx2trt_py.importer.context import Context
from onnx2trt_py.importer.lenient.agreement import type_is_idle
from onnx2trt_py.importer.lenient.verdicts import ambiguous, take
from onnx2trt_py.model.tensors import DType
from onnx2trt_py.symbolic import dtypes

_ALL_INPUTS = (
    "Add Sub Mul Div Mod Max Min Sum Mean Equal Less Greater LessOrEqual GreaterOrEqual And Or Xor BitwiseAnd "
    "BitwiseOr BitwiseXor BitShift Concat MatMul Gemm Einsum Conv ConvTranspose DeformConv PRelu Clip Range "
    "InstanceNormalization LayerNormalization GroupNormalization"
)
SAME_TYPE: dict[str, Sequence[int] | None] = {
    **dict.fromkeys(_ALL_INPUTS.split()),
    **dict.fromkeys(["Pad", "Scatter", "ScatterElements", "ScatterND"], (0, 2)),
    **dict.fromkeys(["RNN", "GRU", "LSTM"], (0, 1, 2, 3, 5, 6, 7)),
    "Where": (1, 2),
}
"""The positions of such operands. None stands for all."""


def in_one_type(ctx: Context, inputs: list[Any], positions: Sequence[int] | None) -> list[Any]:
    chosen = inputs if positions is None else [inputs[index] for index in positions if index < len(inputs)]
    if len({item.dtype for item in chosen if type(item) is Value}) < 2:
        return inputs
    operands = [item for item in chosen if type(item) is Value]
    filled = [one for one in operands if one.size != 0] or operands  # Early PyTorch's empty tensors are float32.
    dtype = _common_type(ctx, filled) if len({one.dtype for one in filled}) > 1 else filled[0].dtype
    names = " and ".join(sorted({one.dtype.name for one in operands}))
    take(ctx, f"operands of {names} are computed in {dtype}")
    cast = {id(one): one.astype(dtype) for one in operands}
    return [
        cast.get(id(item), item) if positions is None or at in positions else item for at, item in enumerate(inputs)
    ]


def _common_type(ctx: Context, operands: list[Value]) -> DType:
    floats = [one for one in operands if dtypes.is_float(one.dtype)]
    integers = [one for one in operands if dtypes.is_integer(one.dtype)]
    other = next(one for one in operands if one.dtype != operands[0].dtype)
    flaw = f"the operands must have one type, and are {operands[0]!r} and {other!r}"
    if len(floats) + len(integers) < len(operands):
        raise invalid(flaw)
    if not floats:
        dtype: DType = functools.reduce(np.promote_types, [one.dtype for one in integers])
        if dtypes.is_integer(dtype):
            return dtype
        if (exact := _type_for_all(ctx, integers, operands)) is None:
            raise ambiguous(flaw, "signed arithmetic", "unsigned")
        return exact
    computed = [one for one in floats if one.constant is None]
    if integers and not computed:
        if (exact := _type_for_all(ctx, integers, operands)) is not None:
            return exact
        raise ambiguous(flaw, "that the floats are rounded to integers", "that the integers become floats")
    # A constant that loses nothing follows the computed operands, so that it does not widen the rest of the network.
    dtype = _widest(computed or floats)
    if all(_fits_exactly(one, dtype) for one in operands):
        return dtype
    return dtypes.FLOAT64 if any(one.dtype == dtypes.FLOAT64 for one in floats) else dtypes.FLOAT32


def _type_for_all(ctx: Context, integers: list[Value], operands: list[Value]) -> DType | None:
    """The type of the computed integers, if it holds the other operands exactly and the choice changes no result."""
    dtype = next((one for one in integers if one.constant is None), integers[0]).dtype
    low, high = dtypes.limits(dtype)
    for one in operands:
        if one.dtype != dtype and (
            one.constant is None or not all(low <= n <= high and n % 1 == 0 for n in np.unique(one.constant).tolist())
        ):
            return None
    return dtype if type_is_idle(ctx, dtype) else None


def _widest(floats: list[Value]) -> DType:
    types = {one.dtype for one in floats}
    return types.pop() if len(types) == 1 else dtypes.FLOAT64 if dtypes.FLOAT64 in types else dtypes.FLOAT32


def _fits_exactly(value: Value, dtype: DType) -> bool:
    """Float32 counts as holding everything, since doubles travel in it too."""
    if value.dtype == dtype or dtype.itemsize >= 4:
        return True
    numbers = value.constant
    return numbers is not None and np.array_equal(numbers.astype(dtype).astype(numbers.dtype), numbers, equal_nan=True)
