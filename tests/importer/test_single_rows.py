"""What follows a batched product that may have one row, as a decoder's scores have."""

import numpy as np
import onnxruntime
import pytest
from helpers import imported, layers_of, model_from

from onnx2trt_py import build
from onnx2trt_py.engine.runtime.runner import Runner
from onnx2trt_py.evaluator.compare import relative_error
from onnx2trt_py.testing.execution import run_on_cpu

RANDOM = np.random.default_rng(0)
FEEDS = {"a": RANDOM.standard_normal((4, 1, 16), np.float32), "b": RANDOM.standard_normal((4, 16, 48), np.float32)}
# With the number of selections that end the product's kernel.
ENDINGS = {
    "y = Mul(p, s)": 1,
    "t = Tanh(p)  y = Add(s, t)": 1,
    "low = Neg(s)  m = Min(s, p)  y = Max(m, low)": 1,
    "y = LeakyRelu(p)": 1,
    "y = Relu(p)": 0,
    "m = Mul(s, p)  y = Softmax(m)": 0,
    "m = Div(p, s)  y = Softmax(m)": 0,
    "t = Transpose<perm = [1, 0, 2]>(p)  f = Flatten<axis = 2>(t)  m = Mul(f, s)  y = Softmax(m)": 0,
    "m = Div(s, p)  y = Softmax(m)": 1,
    "m = Mul(p, s)  w = Softmax(m)  y = Add(w, p)": 1,
    "t = Tanh(p)  m = Mul(t, s)  y = Softmax(m)": 1,
}
PRODUCTS = ["MatMul", 'Einsum<equation = "bmk,bkn->bmn">']


def model_and_result(ending, product="MatMul"):
    text = f"g (float[4,M,16] a, float[4,16,N] b) => (y) <float s = {{0.37}}> {{ p = {product}(a, b)  {ending} }}"
    model = model_from(text)
    return model, onnxruntime.InferenceSession(model.SerializeToString()).run(None, FEEDS)[0]


@pytest.mark.parametrize(("ending", "selections"), ENDINGS.items())
def test_a_number_leaves_the_kernel_and_an_attentions_scale_moves_to_the_query(ending, selections):
    model, expected = model_and_result(ending)
    network = imported(model)
    guards = [layer for layer in layers_of(network, "SELECT") if "node_of_p" in layer.name]
    assert len(guards) == selections
    assert relative_error(run_on_cpu(network, FEEDS)["y"], expected) < 1e-4


def test_an_attention_is_still_fused():
    text = """g (float16[B,4,M,64] q, float16[B,4,64,N] k, float16[B,4,N,64] v) => (y) {
        p = MatMul(q, k)  m = Div(p, s)  w = Softmax(m)  y = MatMul(w, v) }"""
    engine = build(model_from(text, s=np.float16(8)), max_shapes={"B": 2, "M": 64, "N": 64}, device="cpu")
    assert b"_mha_" in bytes(engine._plan.content)


@pytest.mark.gpu
@pytest.mark.parametrize("product", PRODUCTS)
@pytest.mark.parametrize("ending", [one for one in ENDINGS if "Div(s" not in one])
def test_kernels_for_one_row_are_right(ending, product):
    model, expected = model_and_result(ending, product)
    engine = build(model, max_shapes={"M": 4, "N": 48}, opt_shapes={"M": 1, "N": 48})
    assert relative_error(Runner(engine._plan, specialize=True).run(FEEDS)["y"], expected) < 1e-3


def test_a_caller_who_marks_the_scores_as_outputs_gets_the_models_values():
    network = imported(model_and_result("m = Mul(s, p)  y = Softmax(m)")[0])
    for tensor in [layer.get_output(0) for layer in network if layer.num_outputs]:
        if tensor.name in ("p", "m"):
            network.mark_output(tensor)
    found, product = run_on_cpu(network, FEEDS), FEEDS["a"] @ FEEDS["b"]
    assert relative_error(found["p"], product) < 1e-5 and relative_error(found["m"], 0.37 * product) < 1e-5
