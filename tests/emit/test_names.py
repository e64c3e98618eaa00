import numpy as np
import pytest
import tensorrt_rtx as trt
from helpers import Recorder, first_error, imported, layers_of, model_from

from onnx2trt_py.testing import check, evaluate

X = np.array([1, -2, 3], np.float32)


def output_names(network):
    return [network.get_output(index).name for index in range(network.num_outputs)]


def test_outputs_keep_their_names_whatever_they_are():
    model = model_from(
        """g (float[3] x) => (float[3] x, float[3] w, float[3] y, float[3] same, float[3] copy, int64[1] size) {
            y = Neg(x)  same = Identity(y)  copy = Identity(x)  size = Shape(x)
        }""",
        w=X * 2,
    )
    network = imported(model)
    assert output_names(network) == ["x", "w", "y", "same", "copy", "size"]
    assert network.get_input(0).name == "__x"
    check(model, {"x": X}, {"x": X, "w": X * 2, "y": -X, "same": -X, "copy": X, "size": [3]})


def test_names_are_unique_even_when_the_model_uses_the_ones_we_would_pick():
    model = model_from(
        """g (float[3] x) => (float[3] n_output) {
            [n] a = Mean(x, w)  [n] n = Mean(a, w)  [w] n_0 = Mean(n, w)  [n_0] n_output = Mean(n_0, w)
        }""",
        w=X,
    )
    layers = layers_of(network := imported(model))
    assert len({layer.name for layer in layers}) == len(layers)
    assert len({layer.get_output(0).name for layer in layers}) == len(layers)
    assert output_names(network) == ["n_output"]
    assert "w" in [layer.name for layer in layers_of(network, "CONSTANT")]


@pytest.mark.parametrize(
    "body", ["t = Neg(x) t = Abs(x) y = Neg(t)", "y = Neg(x) t = Neg(x) t = Neg(y)"], ids=["used", "unused"]
)
def test_a_name_defined_twice_is_an_error_that_names_it(body):
    error = first_error(f"g (float[3] x) => (float[3] y) {{ {body} }}")
    assert error.code() == trt.ErrorCode.INVALID_GRAPH
    assert "'t' is defined twice" in error.desc()


def test_layers_carry_their_node():
    network = imported("g (float[3] x) => (float[3] y) { [act] t = Relu(x)  y = Neg(t) }")
    assert [(layer.name, layer.metadata, layer.get_output(0).name) for layer in layers_of(network)] == [
        ("act", "[ONNX Layer: act]", "t"),
        ("node_of_y", "[ONNX Layer: node_of_y]", "y"),
    ]


def test_long_metadata_is_shortened_in_the_middle():
    model = model_from("g (float[3] x) => (float[3] y) { y = Relu(x) }")
    model.graph.node[0].name = "a" * 2010 + "b" * 2010
    assert imported(model).get_layer(0).metadata == f"[ONNX Layer: {'a' * 1987} ... {'b' * 1999}]"


def test_a_weight_has_one_constant_layer_whatever_ranks_it_meets():
    model = model_from(
        "g (float[3] x, float[2,3] z) => (float[2,3] y) { a = Add(x, w)  b = Mul(z, w)  c = Sub(b, w)  y = Add(a, c) }",
        w=X,
    )
    network = imported(model)
    assert [layer.name for layer in layers_of(network, "CONSTANT")] == ["w"]
    z = np.ones((2, 3), np.float32)
    np.testing.assert_array_equal(evaluate(network, {"x": X, "z": z})["y"], 2 * X * z)


def test_dimensions_keep_their_names():
    tensor = imported("g (float[batch,?,3] x) => (float[batch,?,3] y) { y = Neg(x) }").get_input(0)
    assert tuple(tensor.shape) == (-1, -1, 3)
    assert [tensor.get_dimension_name(axis) for axis in range(2)] == ["batch", None]


def test_registrations_are_logged_and_a_healthy_model_is_quiet():
    logger = Recorder()
    imported(model_from("g (int64[3] x) => (int64[3] y) { [sum] y = Add(x, w) }", w=[1, 2, 3]), logger)
    verbose = "\n".join(logger.at("VERBOSE"))
    for line in ("tensor: x", "initializer: w", "constant layer: w", "layer: sum for ONNX node: sum", "tensor: y"):
        assert f"Registering {line}" in verbose
    assert not logger.at("WARNING") + logger.at("ERROR")
