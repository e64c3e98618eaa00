import numpy as np
import pytest
import tensorrt_rtx as trt
from helpers import Recorder, imported, layers_of, model_from, new_parser

from onnx2trt_py.testing import evaluate

BIG = 2**40
MODEL = model_from(
    """g (int64[N] x) => (int64[2] picked, int64[2] sum, int64[?] tail, int64[1] size) {
        picked = Gather(x, at)  sum = Add(picked, at)  tail = Slice(x, one, end)  size = Shape(x)
    }""",
    at=[2, 0],
    one=[1],
    end=[2**63 - 1],
)


def constant_types(network, prefix):
    return {layer.get_output(0).dtype for layer in layers_of(network, "CONSTANT") if layer.name.startswith(prefix)}


@pytest.mark.parametrize(
    ("mode", "weight_types", "binding"),
    [("safe", {trt.int32, trt.int64}, trt.int64), ("keep", {trt.int64}, trt.int64), ("narrow", {trt.int32}, trt.int32)],
)
def test_each_mode_narrows_what_it_says(mode, weight_types, binding):
    network = imported(MODEL, int64=mode)
    assert constant_types(network, "at") == weight_types
    assert {network.get_input(0).dtype, *(network.get_output(i).dtype for i in range(4))} == {binding}
    results = evaluate(network, {"x": np.array([5, 6, 7])})
    assert {name: array.tolist() for name, array in results.items()} == {
        "picked": [7, 5],
        "sum": [9, 5],
        "tail": [6, 7],
        "size": [3],
    }


def test_safe_keeps_large_values_exact():
    network = imported(model_from("g (int64[2] x) => (int64[2] y) { y = Mul(x, w) }", w=[BIG + 1, 3]))
    assert evaluate(network, {"x": np.array([3, BIG])})["y"].tolist() == [3 * BIG + 3, 3 * BIG]


def test_narrow_saturates_and_warns_twice():
    logger = Recorder()
    model = model_from(
        "g (int64[2] x) => (int64[2] y) { a = Max(x, huge)  y = Add(a, small) }", huge=[BIG, -BIG], small=[0, 0]
    )
    network = imported(model, logger, int64="narrow")
    assert evaluate(network, {"x": np.array([1, -(2**31)])})["y"].tolist() == [2**31 - 1, -(2**31)]
    narrowing, clamping = logger.at("WARNING")
    assert "INT32" in narrowing
    assert clamping.endswith("clamped in: huge")


def test_an_unknown_mode_is_refused():
    with pytest.raises(ValueError, match="safe"):
        new_parser(int64="wide")
