import sys

import ml_dtypes
import numpy as np
import onnx
import onnx_graphsurgeon
import pytest
from numpy.testing import assert_array_equal

from onnx2trt_py import converter
from onnx2trt_py.errors import Onnx2TrtError
from onnx2trt_py.testing import check, check_node, verify
from onnx2trt_py.testing.compare import mismatch
from onnx2trt_py.testing.models import as_model, node_model
from onnx2trt_py.testing.oracle import run_oracle

X = np.array([[1, -2, 3], [-4, 5, -6]], np.float32)
TEXT = "g (float[n,3] x) => (float[n,3] y) { y = Relu (x) }"


def relu_as(function):
    return [converter("Relu", register=False)(function)]


@pytest.mark.parametrize("form", ["text", "proto", "bytes", "path", "graphsurgeon"])
def test_each_form_of_model(form, tmp_path):
    model = as_model(TEXT)[0]
    onnx.save(model, tmp_path / "m.onnx")
    source = {
        "text": TEXT,
        "proto": model,
        "bytes": model.SerializeToString(),
        "path": tmp_path / "m.onnx",
        "graphsurgeon": onnx_graphsurgeon.import_onnx(model),
    }[form]
    assert_array_equal(check(source, {"x": X}, build=False)["y"], np.maximum(X, 0))


def test_missing_feeds_are_seeded_and_follow_the_given_ones():
    text = "g (float[n,3] a, float[n,3] b) => (float[n,3] y) { y = Add (a, b) }"
    first, second = (check(text, {"a": np.zeros((5, 3))})["y"] for _ in range(2))
    assert first.shape == (5, 3)
    assert first.any()
    assert_array_equal(first, second)


def test_a_wrong_value_shows_the_worst_element_and_the_layers():
    with pytest.raises(AssertionError, match=r"(?s)3 of 6 .* at \[1, 2\], is 6.0 and should be 0.0.*UNARY.ABS\(x0\)"):
        check_node("Relu", X, converters=relu_as(lambda ctx, x: ctx.op.Abs(x)))


def test_a_wrong_shape_or_type():
    with pytest.raises(AssertionError, match=r"the shape is \[3, 2\] and should be \[2, 3\]"):
        check_node("Relu", X, converters=relu_as(lambda ctx, x: ctx.op.Transpose(x)))
    with pytest.raises(AssertionError, match="the type is float32 and should be float16"):
        check_node("Relu", X, expected=np.maximum(X, 0).astype(np.float16))


def test_a_converter_that_is_wrong_only_on_a_dynamic_axis_is_caught():
    def relu(ctx, x):
        return ctx.op.Relu(x) if ctx.tensor(x).shape[0] > 0 else x

    with pytest.raises(AssertionError, match=r"with the dynamic shapes x0\[\?,\?\]"):
        check_node("Relu", X, converters=relu_as(relu))
    for dynamic in (False, [1], {0: [-1]}):
        check_node("Relu", X, converters=relu_as(relu), dynamic=dynamic, build=False)


def test_an_unknown_operator_and_one_without_an_oracle():
    with pytest.raises(AssertionError, match=r"the import fails.*Twice"):
        check_node("Twice", X, domain="acme")
    twice = [converter("Twice", domain="acme", register=False)(lambda ctx, x: x + x)]
    with pytest.raises(Onnx2TrtError, match="Give the values yourself, with expected="):
        check_node("Twice", X, domain="acme", converters=twice)
    check_node("Twice", [1.0, 2.5], domain="acme", converters=twice, expected=[2.0, 5.0])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"feeds": {"z": X}}, "there is no input 'z'"),
        ({"feeds": {"x": X.T}}, r"has shape \[-1, 3\], not \[3, 2\]"),
        ({"expected": {}}, "nothing would be compared"),
        ({"static": False, "dynamic": False}, "nothing would be checked"),
        ({"dynamic": {"z": [0]}}, "dynamic= names 'z'"),
    ],
)
def test_misuse_is_not_a_pass(arguments, message):
    with pytest.raises(ValueError, match=message):
        check(TEXT, **arguments)


def test_node_model_omits_inputs_and_outputs_and_makes_constants():
    model, feeds = node_model("Op", [X, None, 2.0], {"a": 1, "b": None}, outputs=[False, True], constants=[2], opset=9)
    [node], [constant] = model.graph.node, model.graph.initializer
    assert (list(node.input), list(node.output), list(feeds)) == (["x0", "", "x2"], ["", "y1"], ["x0"])
    assert [attribute.name for attribute in node.attribute] == ["a"]
    assert (constant.data_type, model.opset_import[0].version) == (onnx.TensorProto.FLOAT, 9)


def test_the_reference_stands_in_for_onnxruntime(monkeypatch):
    assert run_oracle(*node_model("Neg", [X], {}))[0] == "onnxruntime"
    assert run_oracle(*node_model("Neg", [X.astype(ml_dtypes.bfloat16)], {}))[0] == "onnx.reference"
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    oracle, results = run_oracle(*node_model("Neg", [X], {}))
    assert oracle == "onnx.reference"
    assert_array_equal(results["y0"], -X)


def test_integers_are_exact_and_nan_matches_only_nan():
    assert mismatch(np.array([2**62]), np.array([2**62 + 1]), rtol=1, atol=1)
    assert mismatch(np.array([np.nan, np.inf]), np.array([np.nan, np.inf])) is None
    assert "at [1], is nan" in mismatch(np.array([5, np.nan]), np.array([0, 1.0]))
    assert mismatch(np.array(np.inf), np.array(-np.inf))


def test_verify_finds_the_first_wrong_node():
    text = "g (float[n,3] x) => (float[n,3] y) { a = Neg (x)  [culprit] b = Relu (a)  c = Exp (b)  y = Add (c, a) }"
    assert verify(text, shapes="n=4").input_shapes == {"x": (4, 3)}
    assert verify(text)
    result = verify(text, {"x": X}, converters=relu_as(lambda ctx, x: ctx.op.Abs(x)))
    assert not result
    assert (result.divergence.node, result.divergence.operator) == ("culprit", "Relu")


@pytest.mark.parametrize("has_onnxruntime", [True, False])
def test_both_oracles_read_external_data(tmp_path, monkeypatch, has_onnxruntime):
    model, feeds = node_model("Sum", [X, X], {}, constants=[1])
    model.graph.node.insert(0, onnx.helper.make_node("Constant", [], ["c"], value=onnx.numpy_helper.from_array(X)))
    model.graph.node[1].input.append("c")
    path = tmp_path / "m.onnx"
    onnx.save(model, path, save_as_external_data=True, size_threshold=0, convert_attribute=True)
    if not has_onnxruntime:
        monkeypatch.setitem(sys.modules, "onnxruntime", None)
    oracle, results = run_oracle(as_model(path)[0], feeds, path)
    assert oracle == ("onnxruntime" if has_onnxruntime else "onnx.reference")
    assert_array_equal(results["y0"], 3 * X)
