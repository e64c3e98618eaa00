import numpy as np
import onnx
import pytest
from helpers import new_parser
from hypothesis import given, settings
from hypothesis import strategies as st
from model.wire_oracle import assert_same_reading
from onnx import helper

from onnx2trt_py.model.reader import load_model
from onnx2trt_py.model.wire import SplitModel


def tensor(size, seed):
    data = bytes((seed + index) % 251 for index in range(256)) * (size // 256 + 1)
    return onnx.TensorProto(name=f"t{seed}", data_type=onnx.TensorProto.UINT8, dims=[size], raw_data=data[:size])


def graph(initializers, attributes):
    nodes = [helper.make_node("Constant", [], [f"c{index}"], value=item) for index, item in enumerate(attributes)]
    return helper.make_graph(nodes, "g", [], [helper.make_empty_tensor_value_info("c0")], initializers)


def model(main, function_graph):
    function = onnx.FunctionProto(name="f", node=function_graph.node)
    return helper.make_model(main, functions=[function]).SerializeToString()


TENSORS = st.builds(tensor, st.sampled_from([0, 32, 1023, 1024, 20_000]), st.integers(0, 9))
ATTRIBUTES = TENSORS | st.lists(TENSORS, min_size=1, max_size=2)
GRAPHS = st.recursive(
    st.builds(graph, st.lists(TENSORS, max_size=2), st.lists(ATTRIBUTES, max_size=2)),
    lambda inner: st.builds(graph, st.lists(TENSORS, max_size=1), st.lists(inner | st.tuples(inner), max_size=2)),
    max_leaves=4,
)
MODELS = st.builds(model, GRAPHS, GRAPHS)
EDITS = st.lists(st.tuples(st.integers(-60, 120), st.integers(0, 2), st.binary(max_size=3)), min_size=1, max_size=3)


def damaged(data, edits):
    for position, removed, inserted in edits:
        data = data[:position] + inserted + data[position:][removed:]
    return data


@settings(max_examples=100)
@given(st.lists(MODELS, min_size=1, max_size=2))
def test_models_and_their_concatenations_read_as_in_onnx(parts):
    assert_same_reading(b"".join(parts))


@settings(max_examples=400)
@given(MODELS, EDITS)
def test_damaged_models_read_as_in_onnx_and_never_raise(data, edits):
    assert_same_reading(data := damaged(data, edits))
    _, parser = new_parser()
    assert parser.parse(data) == (parser.num_errors == 0)


def test_large_tensors_stay_out_of_the_skeleton():
    large = tensor(20_000, 0)
    data = model(graph([large], [large, [large], graph([large], [])]), graph([], [large]))
    assert len(SplitModel(memoryview(data)).skeleton) < 1000


@pytest.mark.parametrize("dtype", ["float32", "float64", "complex64"])
def test_numbers_in_typed_fields_are_not_copied(dtype):
    values = np.arange(3000).astype(dtype)
    typed = helper.make_tensor("t", helper.np_dtype_to_tensor_dtype(values.dtype), values.shape, values)
    assert_same_reading(data := model(graph([typed], []), graph([], [])))
    found = load_model(data).graph.initializers[0].read()
    np.testing.assert_array_equal(found, values, strict=True)
    assert np.shares_memory(found, np.frombuffer(data, np.uint8))


def test_a_typed_field_in_several_parts_is_joined():
    def delimited(tag, content):
        return bytes([tag, len(content) % 128 + 128, len(content) // 128]) + content

    values = np.arange(1206, dtype=np.float32)
    parts = [onnx.TensorProto(float_data=part) for part in np.split(values, [3, 603, 605, 1205])]
    parts.append(onnx.TensorProto(data_type=onnx.TensorProto.FLOAT, dims=values.shape))
    data = delimited(7 << 3 | 2, delimited(5 << 3 | 2, b"".join(part.SerializeToString() for part in parts)))
    assert_same_reading(data)
    np.testing.assert_array_equal(load_model(data).graph.initializers[0].read(), values)
