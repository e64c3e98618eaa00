"""What the emitter knows of a value: its type, its shape, and its numbers or the tensors that hold them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Protocol

from onnx2trt_py.backend.api import Tensor, TensorRT, numpy_type
from onnx2trt_py.backend.quirks import Quirk
from onnx2trt_py.model.tensors import Array, DType, Packed, bit_width
from onnx2trt_py.symbolic import dtypes
from onnx2trt_py.symbolic.shapes import Shape


class _Owner(Protocol):
    trt: TensorRT

    def materialize(self, value: Storage, dtype: DType) -> Tensor: ...


class Storage:
    """A constant, a small array of run-time sizes, or a tensor. The first two become layers only when used in one."""

    __slots__ = (
        "base",
        "constant",
        "dtype",
        "emitted",
        "emitter",
        "is_initializer",
        "is_weak",
        "is_weight",
        "known",
        "name",
        "number",
        "packed",
        "rank",
        "recipe",
        "shape",
        "tensors",
    )

    def __init__(self, emitter: _Owner, dtype: DType, shape: Shape, tensor: Tensor = None) -> None:
        """`tensor` must have that very type."""
        self.emitter = emitter
        self.dtype = dtype  # ONNX's type; see `dtypes.carrier` for the tensor's.
        self.shape = shape
        self.rank = len(shape)
        self.constant: Array | None = None
        self.known: Array | None = None  # The constant, or an object array of integers and sizes.
        self.packed: Packed | None = None  # Instead of the constant, for large weights of under 8 bits.
        self.is_weight = False  # Whether it has a constant, or packed numbers.
        self.name: str | None = None  # Of the weight.
        self.base: Storage | None = None  # The constant that this one is a reshaped view of.
        self.recipe: Callable[[], Array | None] | None = None  # Computes it on the host after all.
        self.is_initializer = False  # Of the main graph, and so the owner of its name.
        self.is_weak = False  # Whether it takes the other operand's type, as a Python number or a size does.
        self.number: float | None = None  # The Python number that it stands for.
        self.emitted: Tensor = tensor  # The first tensor that holds this value, if there is one yet.
        self.tensors: dict[DType, Tensor] = {} if tensor is None else {dtype: tensor}

    def __repr__(self) -> str:
        return f"{'constant ' if self.constant is not None else ''}{self.dtype}{list(self.shape)}"

    def root(self) -> Storage:
        return self if self.base is None else self.base

    def adopt(self, tensor: Tensor, dtype: DType) -> None:
        """Records a tensor that holds these values in the given type."""
        self.tensors[dtype] = tensor
        if self.emitted is None:
            self.emitted = tensor

    def tensor(self, dtype: DType | None = None) -> Tensor:
        """These values in the given TensorRT type, which must hold them exactly; by default in their carrier."""
        if dtype is None:
            dtype = dtypes.carrier(self.dtype)
        tensor = self.tensors.get(dtype)
        if tensor is None:
            tensor = self.emitter.materialize(self, dtype)
            self.adopt(tensor, dtype)
        return tensor


def is_stored(x: Storage) -> bool:
    """Whether the value began as a tensor of a quantized type, and not in its carrier."""
    if x.dtype not in dtypes.QUANTIZED or x.known is not None or x.is_weight:
        return False
    return x.emitted is not None and bool(numpy_type(x.emitted.dtype) == x.dtype)


def as_stored(x: Storage) -> Tensor:
    """The input of a shuffle layer. A cast between quantize and dequantize would cost the quantized kernels."""
    return x.emitted if is_stored(x) else x.tensor()


def output_type(x: Storage) -> DType:
    """The type of a network output."""
    is_quantized_here = is_stored(x) and x.recipe is None
    if bit_width(x.dtype) == 4 and not is_quantized_here and Quirk.FOUR_BIT_OUTPUT.affects(x.emitter.trt):
        return dtypes.carrier(x.dtype)
    return dtypes.binding_type(x.dtype, x.shape)
