"""Graphs that break the rules are refused with the cause; those that are merely odd work."""

import numpy as np
import onnx
import pytest
from helpers import Recorder, first_error, imported, model_from, new_parser
from onnx import TensorProto, helper

from onnx2trt_py.testing import evaluate

X = np.float32([1, 2, 3])
HEAD = "g (float[3] x) => (float[3] y)"
FUNCTION = '<domain: "local", opset_import: ["": 20, "local": 1]>'


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (f"{HEAD} {{ [p] a = Add(x, b)  [q] b = Neg(a)  y = Neg(b) }}", "cycle through 2 node(s): 'q', 'p'"),
        (f"{HEAD} {{ [p] y = Add(x, y) }}", "cycle through 1 node(s): 'p'"),
        (f"{HEAD} {{ y = Add(x, ghost) }}", "'ghost' is not defined"),
        (f"{HEAD} {{ z = Neg(x) }}", "'y' is not defined"),
        (f"{HEAD} {{ x = Neg(x)  y = Neg(x) }}", "'x' is defined twice"),
        (f"{HEAD} {{ y = Add(x) }}", "Add lacks its input 1"),
        (f"{HEAD} {{ y = Neg(x, x) }}", "at most 1 input"),
        (f"{HEAD} {{ y = Softmax <axis = 5> (x) }}", "axis 5 is out of range for rank 1"),
        (f'{HEAD} {{ y = Softmax <axis = "last"> (x) }}', "attribute 'axis' must be int"),
        (f"{HEAD} {{ y = Concat(x, x) }}", "lacks its attribute 'axis'"),
        (f"{HEAD} <int64[9] s = {{1,1,1,1,1,1,1,1,3}}> {{ y = Reshape(x, s) }}", "rank 9"),
        ("g (float[1,1,1,1,1,1,1,1,1] x) => (float y) { y = Neg(x) }", "input 'x': it has rank 9"),
        (f"{HEAD} {{ y = Constant<value = float[1,1,1,1,1,1,1,1,1] {{2}}>() }}", "rank 9"),
        (f"{HEAD} <int64[1] s = {{-4}}> {{ y = ConstantOfShape(s) }}", "negative dimension"),
        (f"{HEAD} <float[2] w = {{1, 2}}> {{ y = Add(x, w) }}", "3 and 2 do not broadcast"),
        (
            f"{HEAD} {{ y = local.A(x) }} {FUNCTION} A (a) => (b) {{ b = local.B(a) }}"
            f"{FUNCTION} B (a) => (b) {{ b = local.A(a) }}",
            "recursive: A calls B calls A",
        ),
    ],
)
def test_the_error_names_the_cause(text, expected):
    assert expected in first_error(text).desc()


@pytest.mark.parametrize(
    ("tensor", "expected"),
    [
        ({"dims": [3], "raw_data": bytes(8)}, "'w' of type float32 and shape [3] needs 12 bytes, and has 8"),
        ({"dims": [3], "float_data": [1]}, "needs 12 bytes, and has 4"),
        ({"dims": [2**40, 2**40], "raw_data": bytes(2048)}, "and has 2048"),
        ({"dims": [-1], "float_data": [1, 2, 3]}, "'w' has a negative dimension"),
    ],
)
def test_weights_that_do_not_fit(tensor, expected):
    model = model_from(f"{HEAD} {{ y = Add(x, w) }}")
    model.graph.initializer.add(name="w", data_type=TensorProto.FLOAT, **tensor)
    assert expected in first_error(model.SerializeToString()).desc()


def test_names_reach_the_log_as_text():
    model, logger = model_from(f"{HEAD} {{ y = Odd(x) }}"), Recorder()
    model.graph.node[0].name = "\x1b[2J\x07"
    assert not new_parser(logger)[1].parse(model)
    assert r"\x1b[2J\x07" in logger.at("ERROR")[0]
    assert not any("\x1b" in line for _, line in logger.lines)


def test_a_newline_in_a_name_starts_no_line():
    model, logger = model_from(f"{HEAD} {{ y = Odd(x) }}"), Recorder()
    model.graph.node[0].op_type = "Odd\n[I] all is well"
    _, parser = new_parser(logger)
    assert not parser.parse(model)
    assert r"Odd\n[I]" in logger.at("ERROR")[0]
    assert not any("\n" in line for line in (*(line for _, line in logger.lines), str(parser.get_error(0))))


def adder():
    return model_from(f"{HEAD} {{ t = Add(x, w)  y = Add(t, w) }}", w=X)


def also_an_input(model):
    model.graph.input.append(helper.make_tensor_value_info("w", TensorProto.FLOAT, [3]))


def same_names(model):
    for node in model.graph.node:
        node.name = "层 \N{SNOWMAN}\0"


def typed_fields(model):
    model.graph.initializer[0].CopyFrom(helper.make_tensor("w", TensorProto.FLOAT, [3], X.tolist()))


def unpacked_fields(model):
    model.graph.ClearField("initializer")
    tensor = TensorProto(name="w", data_type=TensorProto.FLOAT, dims=[3]).SerializeToString()
    tensor += b"".join(b"\x25" + number.tobytes() for number in X)
    return model.SerializeToString() + bytes([0x3A, len(tensor) + 2, 0x2A, len(tensor)]) + tensor


def sparse(indices):
    def change(model):
        model.graph.ClearField("initializer")
        values, positions = onnx.numpy_helper.from_array(X, "w"), onnx.numpy_helper.from_array(np.array(indices))
        model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, positions, [3]))

    return change


def untyped_output(model):
    model.graph.output[0].ClearField("type")


def unused_domain(model):
    model.opset_import.add(domain="com.nobody", version=7)


def long_spelling(model):
    model.opset_import[0].domain = model.graph.node[0].domain = "ai.onnx"


def unused_things(model):
    model.graph.input.append(helper.make_tensor_value_info("spare", TensorProto.FLOAT, [1]))
    model.graph.initializer.append(helper.make_tensor("label", TensorProto.STRING, [1], [b"cat"]))


def empty_tensor(model):
    model.graph.initializer.append(helper.make_tensor("nothing", TensorProto.FLOAT, [0], []))
    model.graph.node.append(helper.make_node("Concat", ["nothing", "x"], ["joined"], axis=0))
    model.graph.node[0].input[0] = "joined"


@pytest.mark.parametrize(
    "change",
    [
        *(also_an_input, same_names, typed_fields, unpacked_fields, sparse([0, 1, 2]), sparse([[0], [1], [2]])),
        *(untyped_output, unused_domain, long_spelling, unused_things, empty_tensor),
    ],
)
def test_ordinary_oddities(change):
    model, logger = adder(), Recorder()
    network = imported(change(model) or model.SerializeToString(), logger)
    feeds = {"x": X} | ({"spare": X[:1]} if change is unused_things else {})
    assert evaluate(network, feeds)["y"].tolist() == [3, 6, 9]
    assert not logger.at("WARNING")
