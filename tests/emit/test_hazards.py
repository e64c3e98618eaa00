"""A workaround goes by layers, so that no spelling of a graph escapes it."""

import numpy as np
import pytest
from helpers import imported, layers_of, model_from
from reproduce import SOUND, verdict
from reproducers import REPRODUCERS, Reproducer

from onnx2trt_py import converter
from onnx2trt_py.backend.quirks import Quirk
from onnx2trt_py.testing import check


def delegating(op_type):
    @converter(op_type, register=False)
    def delegate(ctx, *inputs, **attributes):
        return getattr(ctx.op, op_type)(*inputs, **attributes)

    return delegate


@pytest.mark.parametrize(("addition", "converters"), [("Sum", []), ("Add", [delegating("Conv")])])
def test_one_number_added_to_a_convolution_builds(addition, converters):
    case = REPRODUCERS[Quirk.SCALAR_BIAS]
    model = model_from(case.text.replace("Add", addition), **case.weights)
    check(model, case.feeds, converters=converters, static=False)


@pytest.mark.parametrize("op_type", ["Concat", "ReduceSum"])
def test_an_override_keeps_the_barrier_between_reductions(op_type):
    network = imported(REPRODUCERS[Quirk.FUSED_REDUCTIONS].model(), converters=[delegating(op_type)])
    assert len(layers_of(network, "CUMULATIVE")) == 1


@pytest.mark.parametrize(
    ("join", "last", "barriers"),
    [
        ("Pad(w, pads)", "ReduceSum(a)", 1),
        ("Concat<axis = 0>(w, x)", 'Einsum<equation = "ij->j">(a)', 1),
        ("Slice(w, one, three)", "ReduceSum(a)", 0),
        ("Concat<axis = 0>(x, x)", "ReduceSum(a)", 0),
    ],
)
def test_where_reductions_are_kept_apart(join, last, barriers):
    text = f"g (float[4,3] x) => (y) {{ m = ReduceSum(x)  w = Add(x, m)  a = {join}  y = {last} }}"
    network = imported(model_from(text, pads=[0, 0, 4, 0], one=[1], three=[3]))
    assert len(layers_of(network, "CUMULATIVE")) == barriers


@pytest.mark.parametrize("product", ["Gemm<transB = 1>", 'Einsum<equation = "ab,bc->ac">'])
def test_other_products_share_quantized_weights_without_a_crash(product):
    case = REPRODUCERS[Quirk.SHARED_QUANTIZED_WEIGHTS]
    text = case.text.replace("MatMul", product).replace("[1,N,32]", "[N,32]")
    spelled = Reproducer(text, {"x": np.squeeze(case.feeds["x"])}, case.weights)
    assert verdict(Quirk.SHARED_QUANTIZED_WEIGHTS, spelled, workaround=True) in SOUND


@pytest.mark.parametrize(
    ("factors", "copies"),
    [
        ("a = Identity(x)  b = Identity(x)", 1),
        ("a = Neg(x)  b = Neg(x)", 1),
        ("a = Neg(x)  b = Relu(x)", 0),
        ("c = Concat<axis = 0>(x, x)  a, b = Split<num_outputs = 2>(c)", 0),
    ],
)
def test_a_matrix_is_copied_before_it_meets_itself(factors, copies):
    text = f"g (float16[8,8] x) => (y) {{ {factors}  y = MatMul(a, b) }}"
    assert len(layers_of(imported(text), "SCATTER")) == copies
    check(text, {"x": np.random.default_rng(0).integers(-3, 4, (8, 8)).astype(np.float16)}, dynamic=False)


@pytest.mark.parametrize("to", [3, 6, 7])
@pytest.mark.parametrize(("between", "barriers"), [("Neg", 1), ("Round", 0)])
@pytest.mark.parametrize("product", ["Conv", "MatMul"])
def test_a_cast_of_fractions_to_integers_stays_out_of_a_products_kernel(product, between, to, barriers):
    text = f"""g (float[2,4,4] x, float[2,4,4] w) => (y) {{
        p = {product}(x, w)  n = {between}(p)  y = Cast<to = {to}>(n) }}"""
    assert len(layers_of(imported(text), "SCATTER")) == barriers
