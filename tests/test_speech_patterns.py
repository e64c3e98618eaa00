"""What speech models bring that TensorRT-RTX fails to build when it is lowered the obvious way."""

import numpy as np
import onnx.parser
import pytest

from onnx2trt_py.testing import check

RANDOM = np.random.default_rng(0)
LSTM = """t = Transpose<perm=[2,0,1]>(x)  l = LSTM<hidden_size=4>(t, w, r)  shape = Constant<value_ints=[0,1,4]>()
    s = Reshape(l, shape)  h = Transpose<perm=[1,2,0]>(s)"""
BRANCH = """m = ReduceMax<keepdims=0>(x)  c = Cast<to=9>(m)
    h = If(c)<then_branch = g1() => (a) {a = Relu(x)}, else_branch = g2() => (b) {b = Neg(x)}>"""


def normal(*shape):
    return RANDOM.standard_normal(shape, np.float32)


def check_body(body, length="N", **weights):
    header = '<ir_version: 9, opset_import: ["": 20]>'
    model = onnx.parser.parse_model(f"{header} g (float[1,8,{length}] x) => (y) {{ {body} }}")
    model.graph.initializer.extend(onnx.numpy_helper.from_array(array, name) for name, array in weights.items())
    check(model, {"x": normal(1, 8, 11)})


@pytest.mark.parametrize(
    "ending",
    [
        "y = Add(h, k)",
        "y = Sub(h, k)",
        "g = Add(k, h)  y = Add(g, k)",
        "s = Shape(h)  z = ConstantOfShape(s)  y = Add(h, z)",
    ],
)
def test_a_number_is_added_to_a_convolution_over_one_axis(ending):
    check_body(f"h = Conv(x, w, b)  {ending}", w=normal(4, 8, 3), b=normal(4), k=normal(1))


def test_a_number_is_added_to_a_squeezed_convolution():
    body = "u = Unsqueeze(x, axes)  c = Conv(u, w)  h = Squeeze(c, axes)  y = Add(h, k)"
    check_body(body, w=normal(4, 8, 3, 1), k=normal(1), axes=np.int64([3]))


@pytest.mark.parametrize("length", ["N", 11])
@pytest.mark.parametrize("before", [LSTM, BRANCH], ids=["loop", "branch"])
def test_resize_after_control_flow(before, length):
    body = f'{before}  y = Resize<mode="linear">(h, , scales)'
    check_body(body, length, w=normal(1, 16, 8), r=normal(1, 16, 4), scales=np.float32([1, 1, 2]))


@pytest.mark.parametrize("factor", [3, 7, 25, 300])
def test_resize_up_and_down_again(factor):
    body = 'h = Resize<mode="linear">(x, , up)  y = Resize<mode="linear">(h, , down)'
    check_body(body, up=np.float32([1, 1, factor]), down=np.float32([1, 1, 1 / factor]))
