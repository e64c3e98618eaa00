"""What a refit may change and what it may not, as far as that shows without an engine."""

import numpy as np
import onnx
import pytest
import tensorrt_rtx as trt
from helpers import Recorder, imported, model_from
from refit_models import MODELS

import onnx2trt_py
from onnx2trt_py.emit.fingerprint import Inventory


def fingerprint(model, **options):
    inventory = Inventory(imported(model, **options))
    return inventory.fingerprint(inventory.refittable)


@pytest.mark.parametrize("name", MODELS)
def test_new_weights_keep_the_names_and_the_fingerprint(name):
    logger = Recorder()
    old, new = (Inventory(imported(MODELS[name](seed), logger)) for seed in (0, 1))
    assert old.refittable == new.refittable
    assert old.fingerprint(old.refittable) == new.fingerprint(new.refittable)
    assert old.fingerprint(()).constants != new.fingerprint(()).constants
    assert logger.at("ERROR") == []


@pytest.mark.parametrize(
    ("body", "first", "second"),
    [
        ("y = Reshape(x, k)", [-1, 2, 8], [-1, 8, 2]),
        ("y = ReduceSum(x, k)", [1], [2]),
        ("y = Slice(x, k, end)", [1], [2]),
        ("y = Pad(x, k)", [1, 0, 0, 0, 0, 0], [0, 0, 0, 1, 0, 0]),
        ("y = Tile(x, k)", [2, 1, 1], [3, 1, 1]),
        ("y = CumSum(x, k)", 1, 2),
        ("y = DequantizeLinear(bytes, scale, k)", np.int8(0), np.int8(3)),
        ("y = Mul(x, k)", np.ones((4, 1), np.float32), np.ones((1, 4), np.float32)),
    ],
)
def test_an_initializer_that_became_a_setting_is_part_of_it(body, first, second):
    text = f"g (float[N,4,4] x) => (float[] y) {{ {body} }}"
    others = {"end": [9], "bytes": np.ones(4, np.int8), "scale": np.float32(2)}
    one, same, other = (fingerprint(model_from(text, k=k, **others)) for k in (first, first, second))
    assert one == same != other


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("y = Transpose<perm=[0,2,1]>(x)", "y = Transpose<perm=[1,0,2]>(x)"),
        ("y = LeakyRelu<alpha=0.1>(x)", "y = LeakyRelu<alpha=0.2>(x)"),
        ("a = Relu(x)  y = Sub(a, x)", "a = Relu(x)  y = Sub(x, a)"),
        ("y = Sin(x)", "y = Cos(x)"),
    ],
)
def test_attributes_and_wiring_are_part_of_it(first, second):
    one, other = (fingerprint(f"g (float[4,4,4] x) => (float[] y) {{ {body} }}") for body in (first, second))
    assert one.structure != other.structure


def test_reading_a_network_logs_nothing(caplog):
    text = """g (float[N,4] x, int64 n, int64[1] k) => (float[] y, int64[] r, int64[] i) <int64 one = {1}> {
        r = Range(one, n, one)  s = Slice(x, k, k)  y, i = TopK(s, k) }"""
    network = imported(text)
    caplog.clear()
    Inventory(network)
    assert caplog.messages == []


def test_the_names_of_nodes_and_inner_tensors_are_not():
    text = "g (float[4] x) => (float[4] y) { [first] inner = Relu(x)  y = Neg(inner) }"
    assert fingerprint(text) == fingerprint(text.replace("inner", "other").replace("first", "second"))


def test_initializers_that_share_their_bytes_are_two_weights(tmp_path):
    model = model_from("g (float[4] x) => (float[4] y) { p = Mul(x, a)  y = Add(p, b) }")
    (tmp_path / "data").write_bytes(np.arange(4, dtype=np.float32).tobytes())
    for name in "ab":
        tensor = model.graph.initializer.add(name=name, dims=[4], data_type=1, data_location=onnx.TensorProto.EXTERNAL)
        tensor.external_data.add(key="location", value="data")
    (tmp_path / "m.onnx").write_bytes(model.SerializeToString())
    network = imported(tmp_path / "m.onnx")
    assert [network.mark_weights_refittable(name) for name in "abc"] == [True, True, False]


def test_the_stock_refitter_is_replaced_too():
    stock = trt.OnnxParserRefitter
    with onnx2trt_py.replace_stock_parser(trt):
        assert trt.OnnxParserRefitter is onnx2trt_py.OnnxParserRefitter
    assert trt.OnnxParserRefitter is stock
    assert {name for name in dir(stock) if not name.startswith("_")} <= set(dir(onnx2trt_py.OnnxParserRefitter))
