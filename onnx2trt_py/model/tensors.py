"""Turns tensor protos into arrays that view the model's own bytes."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np
import onnx
from numpy.typing import NDArray

from onnx2trt_py.errors import ErrorCode, ModelError, invalid_graph, unreadable
from onnx2trt_py.model.files import ModelFiles
from onnx2trt_py.model.wire import SplitModel

Array: TypeAlias = NDArray[Any]
DType: TypeAlias = np.dtype[Any]

_MAX_SPARSE_ELEMENTS = 2**31
_EXTERNAL = onnx.TensorProto.EXTERNAL  # Protobuf is slow to look its constants up.
_EXTERNAL_KEYS = frozenset(["location", "offset", "length", "checksum", "basepath"])
# In the order of their codes. Before onnx 1.19, its own table has float32 for bfloat16 and the other narrow floats.
_TYPE_NAMES = (
    "float32 uint8 int8 uint16 int16 int32 int64 object bool float16 float64 uint32 uint64 complex64 complex128 "
    "bfloat16 float8_e4m3fn float8_e4m3fnuz float8_e5m2 float8_e5m2fnuz uint4 int4 float4_e2m1fn float8_e8m0fnu "
    "uint2 int2 float6_e2m3fn float6_e3m2fn"
)
_DTYPES: dict[int, DType] = {
    code: np.dtype(getattr(ml_dtypes, name, name)) for code, name in enumerate(_TYPE_NAMES.split(), 1)
}
_CODES = {dtype: code for code, dtype in _DTYPES.items()}
_FLOAT_FIELDS: dict[int, tuple[str, str]] = {
    onnx.TensorProto.FLOAT: ("float_data", "<f4"),
    onnx.TensorProto.COMPLEX64: ("float_data", "<f4"),
    onnx.TensorProto.DOUBLE: ("double_data", "<f8"),
    onnx.TensorProto.COMPLEX128: ("double_data", "<f8"),
}
# Files hold several of these to a byte; arrays hold one.
_PACKED_BITS = {
    np.dtype(getattr(ml_dtypes, name)): bits
    for bits, names in {2: "int2 uint2", 4: "int4 uint4 float4_e2m1fn", 6: "float6_e2m3fn float6_e3m2fn"}.items()
    for name in names.split()
}


def dtype_from_onnx(code: int) -> DType:
    if code not in _DTYPES:
        raise ModelError(ErrorCode.INVALID_VALUE, f"{code} is not an ONNX data type")
    return _DTYPES[code]


def dtype_to_onnx(dtype: DType) -> int:
    return _CODES.get(dtype) or int(onnx.helper.np_dtype_to_tensor_dtype(dtype))


def to_proto(array: Array, name: str = "") -> onnx.TensorProto:
    if array.dtype not in _CODES or array.dtype.hasobject:
        return onnx.numpy_helper.from_array(array, name)
    data = array
    if bits := _PACKED_BITS.get(array.dtype):
        fields = np.unpackbits(array.reshape(-1, 1).view(np.uint8), axis=1, count=bits, bitorder="little")
        data = np.packbits(fields, bitorder="little")
    return onnx.TensorProto(name=name, data_type=_CODES[array.dtype], dims=array.shape, raw_data=data.tobytes())


def from_proto(tensor: onnx.TensorProto) -> Array:
    """For a tensor that holds its own data."""
    dtype = dtype_from_onnx(tensor.data_type)
    if tensor.HasField("raw_data") and not dtype.hasobject:
        return from_bytes(tensor.raw_data, dtype, tuple(tensor.dims))
    array = onnx.numpy_helper.to_array(tensor)
    return array.view(dtype) if array.dtype.names else array  # Before onnx 1.19, narrow types come as their bits.


def bit_width(dtype: DType) -> int:
    return _PACKED_BITS.get(dtype) or 8 * dtype.itemsize


def byte_size(dtype: DType, shape: tuple[int, ...]) -> int:
    """As stored in a file."""
    return -(-math.prod(shape) * bit_width(dtype) // 8)


@dataclass(frozen=True)
class Packed:
    """Numbers of 2 or 4 bits as a file holds them, several to a byte. `np.asarray` gives an unpacked copy."""

    data: NDArray[np.uint8]
    dtype: DType
    shape: tuple[int, ...]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        bits = bit_width(self.dtype)
        fields = (self.data.reshape(-1, 1) >> np.arange(0, 8, bits, dtype=np.uint8)) & (2**bits - 1)
        return np.asarray(fields.reshape(-1)[: math.prod(self.shape)].view(self.dtype).reshape(self.shape), dtype)


def from_bytes(data: Any, dtype: DType, shape: tuple[int, ...]) -> Array:
    """A view of the bytes, or for packed types an unpacked copy."""
    return np.asarray(view_bytes(data, dtype, shape))


def view_bytes(data: Any, dtype: DType, shape: tuple[int, ...]) -> Array | Packed:
    """Copies only the 6-bit types."""
    if dtype not in _PACKED_BITS:
        return np.frombuffer(data, dtype).reshape(shape)
    if bit_width(dtype) != 6:
        return Packed(np.frombuffer(data, np.uint8), dtype, shape)
    return onnx.numpy_helper.to_array(onnx.TensorProto(data_type=_CODES[dtype], dims=shape, raw_data=bytes(data)))


class TensorReader:
    """Reads the tensors of one model, wherever their bytes are."""

    def __init__(self, files: ModelFiles, split: SplitModel | None) -> None:
        self._files = files
        self._split = split

    def read(self, tensor: onnx.TensorProto | onnx.SparseTensorProto) -> Array:
        return np.asarray(self.view(tensor))

    def view(self, tensor: onnx.TensorProto | onnx.SparseTensorProto) -> Array | Packed:
        """Like `read`, but leaves packed numbers as they are."""
        if isinstance(tensor, onnx.SparseTensorProto):
            return self._densify(tensor)
        dtype, shape = dtype_from_onnx(tensor.data_type), tuple(tensor.dims[:])
        if shape and min(shape) < 0:
            raise invalid_graph(f"tensor '{tensor.name}' has a negative dimension: {list(shape)}")
        size = byte_size(dtype, shape)
        data: bytes | memoryview
        if tensor.data_location == _EXTERNAL:
            data = self._external_bytes(tensor, size)
        elif tensor.HasField("raw_data") and not dtype.hasobject:
            data = self._split.redeem(tensor.raw_data) if self._split else tensor.raw_data
        elif self._split and tensor.data_type in _FLOAT_FIELDS:
            field, element = _FLOAT_FIELDS[tensor.data_type]
            data = self._split.redeem(np.array(getattr(tensor, field)[:], element).tobytes())
        else:
            return self._from_typed_fields(tensor)
        if len(data) != size:
            raise invalid_graph(
                f"tensor '{tensor.name}' of type {dtype} and shape {list(shape)} "
                f"needs {size} bytes, and has {len(data)}"
            )
        return view_bytes(data, dtype, shape)

    @staticmethod
    def _from_typed_fields(tensor: onnx.TensorProto) -> Array:
        try:
            return from_proto(tensor)
        except (ValueError, TypeError, OverflowError) as error:
            raise invalid_graph(
                f"the values of tensor '{tensor.name}' do not fit its shape {list(tensor.dims)}: {error}"
            ) from None

    def _external_bytes(self, tensor: onnx.TensorProto, size: int) -> memoryview:
        keys = {entry.key: entry.value for entry in tensor.external_data[:]}
        if not _EXTERNAL_KEYS.issuperset(keys):
            raise unreadable(
                f"tensor '{tensor.name}' has unknown external data keys: {sorted(keys.keys() - _EXTERNAL_KEYS)}"
            )
        try:
            location, offset, length = keys["location"], int(keys.get("offset", 0)), int(keys.get("length", 0)) or size
        except (KeyError, ValueError):
            raise unreadable(f"tensor '{tensor.name}' has a malformed external data entry: {keys}") from None
        file = self._files.external(location)
        if offset < 0 or length < 0 or offset + length > len(file):
            raise unreadable(
                f"the external data file {location!r} has {len(file)} bytes, "
                f"and tensor '{tensor.name}' needs bytes {offset} to {offset + length}"
            )
        return file[offset : offset + length]

    def _densify(self, sparse: onnx.SparseTensorProto) -> Array:
        values, indices, shape = self.read(sparse.values), self.read(sparse.indices), tuple(sparse.dims)
        if math.prod(shape) > _MAX_SPARSE_ELEMENTS:
            raise invalid_graph(f"sparse tensor '{sparse.values.name}' has over {_MAX_SPARSE_ELEMENTS:,} elements")
        try:
            dense = np.zeros(shape, values.dtype)
            positions = np.unravel_index(indices, shape) if indices.ndim == 1 else tuple(indices.T)
            dense.reshape(-1)[np.ravel_multi_index(positions, shape)] = values
        except (ValueError, TypeError) as error:
            raise invalid_graph(f"sparse tensor '{sparse.values.name}' is malformed: {error}") from None
        return dense
