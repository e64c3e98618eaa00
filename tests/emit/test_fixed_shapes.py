"""Fusions that TensorRT-RTX makes only where shapes are fixed, and gets wrong. On a GPU, the engines run."""

import re

import numpy as np
import onnxruntime
import pytest
from helpers import layers_of, model_from, plain_engine
from reproducers import REPRODUCERS

from onnx2trt_py import build
from onnx2trt_py.backend.quirks import Quirk
from onnx2trt_py.evaluator.compare import relative_error


def normal(*shape, gain=1.0):
    return np.random.default_rng(shape).standard_normal(shape, np.float32) * np.float32(gain)


def checked(model, feeds, **options):
    network, (results,) = plain_engine(model, [feeds], **options)
    (expected,) = onnxruntime.InferenceSession(model.SerializeToString()).run(None, feeds)
    assert relative_error(results["y"], expected) < 5e-3
    return network


IMAGES = {
    "dense": "c = Conv<pads = [1, 1, 1, 1]>(h, w, b)  r = Relu(c)",
    "depthwise": "r = Conv<pads = [1, 1, 1, 1], group = 16>(h, d)",
    "transposed": "r = ConvTranspose<pads = [1, 1, 1, 1]>(h, w)",
    "pooled": "r = MaxPool<kernel_shape = [3, 3], pads = [1, 1, 1, 1]>(h)",
}
# With the number of operands that get a kernel of their own.
JOINS = {
    "j = Concat<axis = 3>(r, h)": 2,
    "j = Concat<axis = 2>(x, r)": 1,
    "p = Pad(r, pads)  j = AveragePool<kernel_shape = [3, 3]>(p)": 1,
    "j = Pad(r, pads, one)": 1,
    "t = Transpose<perm = [0, 2, 3, 1]>(r)  p = Concat<axis = 1>(t, t)  j = Transpose<perm = [0, 3, 1, 2]>(p)": 2,
    "p = Concat<axis = 1>(r, h)  j = Conv(p, half)": 0,
    "j = Concat<axis = 0>(r, h)": 0,
}


def joined(image, join):
    text = f"g (float[3,16,12,16] x) => (y) {{ h = Conv<pads = [1, 1, 1, 1]>(x, w)  {image}  {join}  y = Conv(j, w) }}"
    weights = {"w": normal(16, 16, 3, 3, gain=0.08), "d": normal(16, 1, 3, 3), "half": normal(16, 32, 1, 1, gain=0.2)}
    return model_from(text, b=normal(16), pads=[0, 0, 0, 1, 0, 0, 1, 2], one=np.float32(1), **weights)


@pytest.mark.parametrize(("join", "selections"), JOINS.items())
@pytest.mark.parametrize("image", IMAGES)
def test_no_convolution_writes_rows_that_have_gaps_between_them(image, join, selections):
    network = checked(joined(IMAGES[image], join), {"x": normal(3, 16, 12, 16)})
    assert len(layers_of(network, "SELECT")) == selections


@pytest.mark.parametrize("to", [6, 9])
def test_integers_and_flags_pass_through_unchanged(to):
    join = f"f = Round(r)  i = Cast<to = {to}>(f)  p = Concat<axis = 3>(i, i)  j = Cast<to = 1>(p)"
    model = joined(IMAGES["pooled"].replace("(h)", "(x)"), join)
    assert len(layers_of(checked(model, {"x": normal(3, 16, 12, 16)}), "SELECT")) == 2


@pytest.mark.parametrize("precision", [None, "fp16"])
def test_zeros_around_an_image_become_the_convolutions_own_padding(precision):
    network = checked(joined(IMAGES["dense"], "j = Pad(r, pads)"), {"x": normal(3, 16, 12, 16)}, precision=precision)
    assert tuple(layers_of(network, "CONVOLUTION")[-1].get_input(0).shape) == (3, 16, 12, 16)


@pytest.mark.parametrize("operation", ["Mul", "Add"])
@pytest.mark.parametrize(
    ("shape", "barriers"),
    [((2, 1, 1), 1), ((3, 2, 1, 1), 1), ((2, 16, 16), 0), ((3, 1, 1, 16), 0), ((3, 2, 16, 16), 0), ((), 0)],
)
def test_an_attention_is_not_fused_with_a_number_for_each_head(shape, barriers, operation):
    text = f"""g (float[3,2,16,32] q, float[3,2,32,16] k, float[3,2,16,32] v) => (y) {{
        s = MatMul(q, k)  p = Softmax(s)  w = {operation}(p, gates)  y = MatMul(w, v) }}"""
    feeds = {"q": normal(3, 2, 16, 32, gain=0.2), "k": normal(3, 2, 32, 16), "v": normal(3, 2, 16, 32)}
    network = checked(model_from(text, gates=np.float32(abs(normal(*shape)) + 0.2)), feeds, precision="fp16")
    assert len(layers_of(network, "SCATTER")) == barriers


# In a plan: a product with a fifth operand, or a fused one with no sum. The kernels of both ignore the bias.
DROPS_BIAS = re.compile(rb'fully_connected=[^\n]*? input=\{("[^"]*" ){5}|runtime_fusion=\{ name=__myl_Fc ')


@pytest.mark.parametrize("precision", [None, "fp16"])
@pytest.mark.parametrize("gate", ["Gelu", "Relu"])
@pytest.mark.parametrize("rows", [(1, 256), (8, 100)])
def test_a_gated_unit_whose_factors_come_from_one_product_keeps_its_bias(rows, gate, precision):
    text = f"""g (float[{rows[0]},{rows[1]},128] x) => (y) {{
        u = MatMul(x, up)  v = Add(u, bias)  a, b = Split<axis = -1, num_outputs = 2>(v)
        g = {gate}(b)  h = Mul(a, g)  y = MatMul(h, down) }}"""
    model = model_from(text, up=normal(128, 1024, gain=0.1), bias=normal(1024), down=normal(512, 128, gain=0.05))
    checked(model, {"x": normal(*rows, 128)}, precision=precision)
    assert not DROPS_BIAS.search(bytes(build(model, precision=precision, device="cpu")._plan.content))


@pytest.mark.parametrize("shape", [(5, 1, 300), (3500, 1, 300)])
def test_a_tensor_and_its_idle_reshape_are_both_stored_for_the_engines_next_part(shape):
    model = REPRODUCERS[Quirk.IDLE_RESHAPE].model()
    plan = bytes(build(model, shapes={"x": shape}, device="cpu")._plan.content)
    declared = rb'\n  tensor=\{[^\n]* dims=\{ %d 1 300 \}[^\n]* name="([^"]*)"[^\n]* region=""' % (shape[0] + 2)
    stored, read = (set(re.findall(declared, part)) for part in re.findall(rb"\ndescriptors \{[^\0]*", plan))
    assert len(read) == 2 and read <= stored
