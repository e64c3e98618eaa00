import numpy as np
import pytest
from helpers import model_from

from onnx2trt_py.compiler.importing import import_model
from onnx2trt_py.settings.record import Settings
from onnx2trt_py.testing import check, verify


def block(addend, result="Identity(b)"):
    text = f"""g (float[1,16,8,8] x) => (y) {{
        a = Conv(x, w)  r = Relu(a)  b = Conv(r, w)  c = {result}  s = {addend}
        [join] d = Add(c, s)  e = Relu(d)  y = Conv(e, w) }}"""
    weights = np.random.default_rng(0).standard_normal((16, 16, 1, 1), np.float32) / 4
    return model_from(text, w=weights, k=np.full((16, 1, 1), 2, np.float32))


def is_unfused(model, precision=None):
    network = import_model(model, Settings(precision=precision, fuse=False))
    (join,) = (layer for layer in network if layer.name.startswith("join") and layer.type.name == "ELEMENTWISE")
    return len(join.get_output(0).shape) == 5


@pytest.mark.parametrize("result", ["Identity(b)", "Mul(b, k)", "Relu(b)"])
@pytest.mark.parametrize(
    ("addend", "races"),
    [("Conv(x, w)", True), ("Identity(r)", True), ("Neg(x)", True), ("Identity(x)", False), ("Identity(k)", False)],
)
def test_a_sum_leaves_its_convolution_unless_the_addend_is_long_complete(addend, races, result):
    model = block(addend, result)
    assert is_unfused(model) == races
    check(model, dynamic=False, build=False, atol=1e-4)


def test_half_precision_is_left_alone():
    assert not is_unfused(block("Conv(x, w)"), "fp16")


@pytest.mark.parametrize(
    ("width", "groups", "kernel", "addend", "unfused"),
    [
        ("W", 1, (3, 3), "r", True),
        ("W", 16, (1, 7), "r", True),  # As in PP-OCR.
        ("W", 1, (3, 3), "a", True),
        ("W", 1, (3, 3), "x", False),
        ("W", 1, (1, 1), "r", False),
        (8, 1, (3, 3), "r", False),
    ],
)
def test_a_dynamic_16_bit_convolution_does_not_add_its_own_input(width, groups, kernel, addend, unfused):
    text = f"""g (float[1,16,8,{width}] x) => (y) {{
        a = Conv(x, w)  r = Relu(a)  b = Conv<group={groups}, auto_pad="SAME_UPPER">(r, v)
        g = Sigmoid(b)  c = Mul(b, g)  [join] d = Add(c, {addend})  y = Conv(d, w) }}"""
    random = np.random.default_rng(0)
    w, v, x = (
        random.standard_normal(s, np.float32) for s in ((16, 16, 1, 1), (16, 16 // groups, *kernel), (1, 16, 8, 8))
    )
    model = model_from(text, w=w / 4, v=v / 4)
    assert is_unfused(model, "fp16") == unfused
    assert verify(model, {"x": x}, precision="fp16")
