"""Before 1.19, onnx's own helpers give other types for these, so the oldest stack runs this file too."""

import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto

from onnx2trt_py.model.tensors import dtype_from_onnx, dtype_to_onnx, from_proto, to_proto


@pytest.mark.parametrize(
    ("name", "code", "stored", "values"),
    [
        ("bfloat16", TensorProto.BFLOAT16, [0x3F80, 0xC000], [1, -2]),
        ("float8_e4m3fn", TensorProto.FLOAT8E4M3FN, [0x38, 0xC0], [1, -2]),
        ("int4", TensorProto.INT4, [0xE1], [1, -2]),
        ("uint4", TensorProto.UINT4, [0xE1], [1, 14]),
    ],
)
def test_both_ways_of_storing(name, code, stored, values):
    dtype = np.dtype(getattr(ml_dtypes, name))
    assert (dtype_from_onnx(code), dtype_to_onnx(dtype)) == (dtype, code)
    raw = np.array(stored, f"<u{dtype.itemsize}").tobytes()
    for data in ({"int32_data": stored}, {"raw_data": raw}):
        array = from_proto(TensorProto(data_type=code, dims=[2], **data))
        assert array.dtype == dtype and array.astype(np.float32).tolist() == values
    assert to_proto(array).raw_data == raw
