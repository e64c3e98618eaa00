"""Compares our reader of the wire format with onnx's. For Hypothesis, and for the fuzzer."""

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from onnx2trt_py.errors import ModelError
from onnx2trt_py.model.wire import SplitModel


def restore(message, split):
    if isinstance(message, onnx.TensorProto) and message.HasField("raw_data"):
        message.raw_data = bytes(split.redeem(message.raw_data))
    for name, element in (("float_data", "<f4"), ("double_data", "<f8")):
        if numbers := getattr(message, name, None):
            numbers[:] = np.frombuffer(split.redeem(np.array(numbers[:], element).tobytes()), element).tolist()
    for field, content in message.ListFields():
        if field.message_type is not None:
            for child in content if field.is_repeated else [content]:
                restore(child, split)


def assert_same_reading(data):
    try:
        expected = onnx.load_from_string(data)
    except DecodeError:
        expected = None
    try:
        split = SplitModel(memoryview(data))
        actual = onnx.ModelProto.FromString(split.skeleton)
    except (ModelError, DecodeError):
        assert expected is None, "we refuse what onnx reads"
        return
    assert expected is not None, "we read what onnx refuses"
    restore(actual, split)
    assert actual.SerializeToString() == expected.SerializeToString()
