"""Where an operator cannot give the right value, it is refused or gives one that stands out."""

import numpy as np
import onnx
import pytest
from helpers import first_error, imported, model_from

from onnx2trt_py.testing import check, check_node
from onnx2trt_py.testing.models import node_model


@pytest.mark.parametrize("node", ["ReduceSum<keepdims = 2>(x)", "ArgMax<select_last_index = -1>(x)"])
def test_a_flag_is_0_or_1(node):
    assert "may mean 0, or 1" in first_error(f"g (float[2,3] x) => (y) {{ y = {node} }}").desc()


@pytest.mark.parametrize(("zeros", "unknown"), [(1, 0), (0, np.nan)])
def test_an_unknown_category(zeros, unknown):
    expected = np.float32([[0, 1], [unknown] * 2])
    check_node(
        "OneHotEncoder", np.int64([7, 5]), domain="ai.onnx.ml", cats_int64s=[3, 7], zeros=zeros, expected=expected
    )


def test_a_root_of_an_integer_that_float32_cannot_hold():
    lowest = np.iinfo(np.int64).min
    bases, exponents = np.int64([10**6, (2**24 + 1) ** 2, -4, 2**24 + 1]), np.float32([0.5, 0.5, 0.5, 2])
    check_node("Pow", bases, exponents, expected=np.int64([1000, lowest, lowest, (2**24 + 1) ** 2]))


def test_a_large_constant_keeps_its_bits():
    bits = np.arange(70_000, dtype=np.int32) - 35_000  # The negative ones are NaNs with a payload.
    text = "g (int32[1] x) => (int32[70000] y) { bits = BitCast<to = 6>(w)  y = Add(bits, x) }"
    check(model_from(text, opset=26, w=bits.view(np.float32)), {"x": np.int32([0])}, {"y": bits}, build=False)


def test_the_gradients_outputs_of_embedding_bag_cannot_be_read():
    inputs = np.ones((5, 2), np.float32), np.int64([0, 3, 4]), np.int64([0, 1])
    model, _ = node_model("ATen", inputs, {"operator": "embedding_bag"}, domain="org.pytorch.aten", outputs=4)
    assert "only the first output" in first_error(model).desc()
    del model.graph.output[1:]
    imported(model)
    model.graph.node.append(onnx.helper.make_node("Neg", [model.graph.node[0].output[2]], ["sizes"]))
    model.graph.output.add(name="sizes")
    assert "only the first output" in first_error(model).desc()


def test_an_interval_of_bev_pool_with_two_cells():
    depth, features = np.ones((1, 1, 2, 2), np.float32), np.ones((1, 2, 2, 1), np.float32)
    ranks = map(np.int32, ([0, 1, 2, 3], [0, 1, 2, 3], [0, 0, 1, 2], [0, 2], [2, 2]))
    expected = np.float32([2, 1, np.nan]).reshape(1, 1, 3, 1)
    attributes = {"domain": "mmdeploy", "out_height": 1, "out_width": 3, "dynamic": False}
    check_node("bev_pool_v2", depth, features, *ranks, expected=expected, **attributes)


@pytest.mark.parametrize(
    ("cells", "starts", "lengths"),
    [([0, 0, 3, 3], [0, 2], [2, 2]), ([0, 0, -1, -1], [0, 2], [2, 2]), ([0, 0, 1, 1], [0, 2], [2, 3])],
    ids=["beyond", "negative", "overhang"],
)
def test_bev_pool_out_of_range(cells, starts, lengths):
    depth, features = np.ones((1, 1, 2, 2), np.float32), np.ones((1, 2, 2, 1), np.float32)
    ranks = map(np.int32, ([0, 1, 2, 3], [0, 1, 2, 3], cells, starts, lengths))
    attributes = {"domain": "mmdeploy", "out_height": 1, "out_width": 3, "dynamic": False, "build": False}
    check_node("bev_pool_v2", depth, features, *ranks, expected=np.full((1, 1, 3, 1), np.nan, "f"), **attributes)


@pytest.mark.parametrize("offsets", [[1, 1, 2], [0, 2, 1], [0, 1, 4]], ids=str)
def test_invalid_offsets_of_embedding_bag(offsets):
    inputs = np.ones((5, 2), np.float32), np.int64([0, 3, 4]), np.int64(offsets)
    settings = {"domain": "org.pytorch.aten", "operator": "embedding_bag", "dynamic": False, "build": offsets[0] == 1}
    check_node("ATen", *inputs, expected=np.full((3, 2), np.nan, "f"), **settings)


@pytest.mark.parametrize(
    ("cell", "count", "first_cloud"),
    [
        ((2, 2), 2, [[0, 0, np.nan], [0, np.nan, 0]]),
        ((1, 3), 2, [[0, 0, 0], [np.nan, np.nan, 0]]),
        ((-1, 2), 2, [[0, 0, np.nan], [0, np.nan, 0]]),
        ((0, 0), 3, [[np.nan, 0, 0], [0, np.nan, 0]]),
        ((0, 0), -1, [[np.nan, 0, 0], [0, np.nan, 0]]),
        ((9, -9), 1, [[0, 0, 0], [0, 1, 0]]),
    ],
    ids=["row", "column", "negative", "count", "negative count", "unused slot"],
)
def test_a_pillar_outside_the_canvas(cell, count, first_cloud):
    coordinates = np.int32([[[0, 0, 1, 1], [0, 0, *cell]], [[0, 0, 0, 0], [0, 0, 1, 2]]])
    inputs = np.float32([[[1], [2]], [[3], [4]]]), coordinates, np.int32([count, 2])
    expected = np.float32([first_cloud, [[3, 0, 0], [0, 0, 4]]])[:, None]
    settings = {"dense_shape": [2, 3], "dynamic": False, "build": cell == (2, 2)}
    check_node("PillarScatterPlugin", *inputs, expected=expected, **settings)
