import numpy as np
import pytest
from helpers import imported, layers_of

from onnx2trt_py.testing import check


def spelled_out_log_softmax(kind, peak_axis, sum_axis, shifted="x"):
    return f"""g ({kind}[n,3] x, {kind}[n,3] other) => ({kind}[n,3] y)
    <int64[1] a = {{{peak_axis}}}, int64[1] b = {{{sum_axis}}}> {{
        peak = ReduceMax(x, a)  s = Sub({shifted}, peak)  e = Exp(s)
        total = ReduceSum(e, b)  l = Log(total)  y = Sub(s, l)
    }}"""


@pytest.mark.parametrize(("kind", "dtype", "margin"), [("float", np.float32, 18), ("float16", np.float16, 9)])
@pytest.mark.parametrize("axis", [0, -1])
def test_a_spelled_out_log_softmax_keeps_the_probability_of_a_sure_class(kind, dtype, margin, axis):
    x = (np.eye(3) * margin + 2).astype(dtype)
    expected = (x - 2 - margin - np.log1p(2 * np.exp(-margin), dtype=np.float64)).astype(dtype)
    check(spelled_out_log_softmax(kind, axis, axis), {"x": x}, {"y": expected}, rtol=2e-3, atol=0)


@pytest.mark.parametrize(("peak_axis", "sum_axis", "shifted"), [(0, 1, "x"), (1, 0, "x"), (1, 1, "other")])
def test_graphs_that_only_resemble_a_log_softmax(peak_axis, sum_axis, shifted):
    x, other = np.random.default_rng(0).normal(0, 9, (2, 3, 3)).astype(np.float32)
    check(spelled_out_log_softmax("float", peak_axis, sum_axis, shifted), {"x": x, "other": other})


@pytest.mark.parametrize("fuse", [True, False])
def test_without_fusing_the_logarithm_is_one_layer(fuse):
    layers = layers_of(imported(spelled_out_log_softmax("float", 1, 1), fuse=fuse))
    assert (sum("node_of_l]" in layer.metadata for layer in layers) == 1) != fuse
