import numpy as np
from helpers import first_error, model_from

from onnx2trt_py import converter
from onnx2trt_py.testing import check

TEXT = "g (int8[2,2] x) => (y) { y = local.Own(x) }"


def test_the_default_axis_does_not_follow_the_models_opset():
    @converter("Own", domain="local", register=False)
    def own(ctx, x):
        return ctx.op.DequantizeLinear(x, np.float32([1, 10]))

    feeds, expected = {"x": np.ones((2, 2), np.int8)}, {"y": np.float32([[1, 10], [1, 10]])}
    check(model_from(TEXT, opset=12), feeds, expected, converters=[own], dynamic=False, build=False)


def test_a_list_of_tensors_is_refused_with_its_node_and_line():
    @converter("Own", domain="local", register=False)
    def own(ctx, x):
        return ctx.op.Concat([x, x], axis=0)

    error = first_error(TEXT, converters=[own])
    assert error.node_name() == "node_of_y"
    assert "a list" in error.desc()
    assert "test_calling_operators.py" in str(error)
