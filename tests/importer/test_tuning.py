"""Each faster form gives the model's result, on the GPU where there is one."""

import math

import numpy as np
import onnxruntime
import pytest
import tensorrt_rtx as trt
from helpers import imported, model_from, plain_engine
from hypothesis import given
from hypothesis import strategies as st

from onnx2trt_py import build
from onnx2trt_py.backend.api import outputs_of
from onnx2trt_py.compiler.builder.building import build_plan
from onnx2trt_py.compiler.builder.config import _normalizes_groups
from onnx2trt_py.emit.fingerprint import Inventory
from onnx2trt_py.emit.layer_index import LayerIndex, reached
from onnx2trt_py.evaluator.compare import relative_error
from onnx2trt_py.inspection import kernels
from onnx2trt_py.testing.execution import run_on_cpu

each_precision = pytest.mark.parametrize("precision", [None, "fp16"])


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def weights(*shape, summed=slice(1, None)):
    return normal(*shape) / np.float32(math.sqrt(math.prod(shape[summed])))


def matrix(inner, outer):
    return weights(inner, outer, summed=slice(1))


def expected_of(model, feeds):
    return onnxruntime.InferenceSession(model.SerializeToString()).run(["y"], feeds)[0]


def checked(model, *inputs, **options):
    """The network, once its engine is seen to agree with onnxruntime."""
    feeds = [{"x": x} for x in inputs]
    network, results = plain_engine(model, feeds, **options)
    for feed, result in zip(feeds, results, strict=True):
        assert relative_error(result["y"], expected_of(model, feed)) < 4e-3
    return network


def live(network, kind):
    """The layers of this kind that the engine needs, each in its own class."""
    index = LayerIndex(network)
    steps = reached(
        map(index.producer, outputs_of(network)),
        lambda step: filter(None, map(index.producer, filter(None, step.inputs))),
    )
    layers = [step.layer for step in sorted(steps, key=lambda step: step.position) if step.kind == kind]
    for layer in layers:
        layer.__class__ = getattr(trt, f"I{kind.title().replace('_', '')}Layer")
    return layers


def kernels_of(network):
    return sorted((tuple(layer.kernel_size_nd), layer.num_groups) for layer in live(network, "CONVOLUTION"))


def stem(kernel, strides, pads, shape="N,3,H,W", channels=3):
    text = f"g (float[{shape}] x) => (y) {{ y = Conv<strides = {[*strides]}, pads = {[*pads]}>(x, w, b) }}"
    return model_from(text, w=weights(8, channels, *kernel), b=normal(8))


@each_precision
@pytest.mark.parametrize(
    ("kernel", "strides", "pads", "taps"),
    [
        ((7, 7), (2, 2), (3, 3, 3, 3), (7, 1)),
        ((6, 5), (2, 1), (2, 0, 1, 4), (6, 1)),
        ((4, 4), (4, 4), (0, 0, 0, 0), (1, 1)),
        ((7, 5), (7, 5), (0, 0, 0, 0), (1, 1)),
        ((3, 3), (2, 2), (1, 1, 1, 1), (3, 3)),
    ],
)
def test_an_images_taps_become_channels(kernel, strides, pads, taps, precision):
    network = checked(stem(kernel, strides, pads), normal(1, 3, 17, 22), normal(2, 3, 30, 33), precision=precision)
    assert kernels_of(network) == [(taps, 1)]


@given(st.data())
def test_an_infinite_pixel_reaches_only_the_windows_that_hold_it(data):
    kernel, strides, before, after = (
        data.draw(st.tuples(*[st.integers(*ends)] * 2)) for ends in ((4, 7), (1, 4), (0, 3), (0, 3))
    )
    channels = data.draw(st.integers(1, 4))
    model, x = stem(kernel, strides, before + after, f"2,{channels},13,16", channels), normal(2, channels, 13, 16)
    x[1, 0, 0, 0] = x[0, -1, 6, 7] = np.inf
    found, expected = run_on_cpu(imported(model), {"x": x})["y"], expected_of(model, {"x": x})
    np.testing.assert_allclose(found, expected, atol=1e-5)


def residual(batch):
    text = f"""g (float[{batch},512,4,5] x) => (y) {{
        c = Conv<pads = [1, 1, 1, 1]>(x, w, b)  r = Relu(c)  d = Conv(r, v)  y = Add(d, x) }}"""
    return model_from(text, w=weights(64, 512, 3, 3), b=normal(64), v=weights(512, 64, 1, 1))


@each_precision
def test_long_sums_with_few_results_are_split(precision):
    assert kernels_of(checked(residual(2), normal(2, 512, 4, 5), precision=precision)) == [((1, 1), 1), ((3, 3), 4)]


@pytest.mark.parametrize(("keyword", "batch", "groups"), [("shapes", 8, 4), ("shapes", 1000, 1), ("max_shapes", 8, 1)])
def test_a_profile_tells_whether_the_results_are_few_and_fixed(keyword, batch, groups):
    engine = build(residual("N"), **{keyword: {"N": batch}}, device="cpu")
    assert kernels_of(engine._on_cpu)[1] == ((3, 3), groups)
    assert kernels_of(imported(residual("N")))[1] == ((3, 3), 1)


def excited(gate, ending="y = Identity(e)"):
    text = f"""g (float[N,8,24,24] x) => (y) {{
        c = Conv<pads = [1, 1, 1, 1]>(x, w, b)  s = {gate}(c)  a = Mul(c, s)  m = GlobalAveragePool(a)
        d = Conv(m, down, small)  r = Relu(d)  u = Conv(r, up, b)  f = {gate}(u)  e = Mul(a, f)  {ending} }}"""
    sizes = {"w": (24, 8, 3, 3), "down": (6, 24, 1, 1), "up": (24, 6, 1, 1)}
    return model_from(text, b=normal(24), small=normal(6), **{name: weights(*one) for name, one in sizes.items()})


@each_precision
@pytest.mark.parametrize("gate", ["Sigmoid", "HardSigmoid"])
def test_a_squeeze_and_excitation_block_keeps_one_convolution(gate, precision):
    network = checked(excited(gate), normal(1, 8, 24, 24), normal(3, 8, 24, 24), precision=precision)
    assert (len(live(network, "CONVOLUTION")), len(live(network, "POOLING"))) == (1, 1)
    gates = {layer.type.name for layer in live(network, "ACTIVATION") if layer.get_output(0).dtype == trt.float32}
    assert ("HARD_SIGMOID" if gate == "HardSigmoid" else "TANH" if precision else "SIGMOID") in gates


def test_no_reduction_comes_to_stand_before_a_concatenation():
    network = checked(excited("Sigmoid", "j = Concat<axis = 1>(u, m)  y = ReduceSum(j)"), normal(2, 8, 24, 24))
    assert len(live(network, "CONVOLUTION")) == 2


@each_precision
@pytest.mark.parametrize(("channels", "size", "taps"), [(3, 7, (7, 1)), (16, 3, (3, 3))])
def test_a_frozen_normalization_goes_into_the_weights(channels, size, taps, precision):
    text = f"g (float[2,{channels},12,12] x) => (y) {{ c = Conv(x, w)  m = Mul(c, s)  a = Add(t, m)  y = Conv(a, v) }}"
    scales = {"s": normal(1, 8, 1, 1), "t": normal(1, 8, 1, 1) + 1}
    model = model_from(text, w=weights(8, channels, size, size), v=weights(8, 8, 3, 3), **scales)
    second, first = live(checked(model, normal(2, channels, 12, 12), precision=precision), "CONVOLUTION")
    assert tuple(first.kernel_size_nd) == taps and second.get_input(0) is first.get_output(0)


@pytest.mark.parametrize(("size", "gain", "scale"), [(1e3, 0.1, 1e-4), (2e-3, 2e3, 2e2)])
def test_no_scale_is_folded_that_would_take_the_weights_out_of_float16s_range(size, gain, scale):
    text = "g (float16[2,64,8,8] x) => (y) { c = Conv(x, w)  m = Mul(c, s)  y = Add(m, t) }"
    x, w = (np.float16(one) for one in (normal(2, 64, 8, 8) * size, weights(8, 64, 1, 1) * gain))
    s = np.full((1, 8, 1, 1), scale, np.float16)
    _, (results,) = plain_engine(model_from(text, w=w, s=s, t=s * 0), [{"x": x}])
    assert relative_error(results["y"], np.einsum("nchw,mcij->nmhw", np.float64(x), np.float64(w)) * s) < 2e-3


ERF = "e = Erf(t)  p = Add(e, one)"
GELUS = {
    "g = Gelu(a)": True,
    f"t = Div(a, root)  {ERF}  m = Mul(a, p)  g = Mul(m, half)": True,
    f"t = Mul(inverse, a)  {ERF}  m = Mul(half, p)  g = Mul(a, m)": True,
    f"t = Div(a, root)  {ERF}  m = Mul(a, half)  g = Mul(p, m)": True,
    f"t = Div(a, half)  {ERF}  m = Mul(a, p)  g = Mul(m, half)": False,
    f"t = Div(a, root)  {ERF}  m = Mul(a, p)  g = Mul(m, root)": False,
    f"t = Div(a, root)  {ERF}  m = Mul(t, p)  g = Mul(m, half)": False,
    "t = Div(a, root)  e = Erf(t)  p = Add(e, half)  m = Mul(a, p)  g = Mul(m, half)": False,
}
NUMBERS = {"root": math.sqrt(2), "inverse": math.sqrt(0.5), "one": 1, "half": 0.5}


@pytest.mark.parametrize(("body", "is_gelu"), GELUS.items())
def test_a_16_bit_gelu_becomes_a_tanh_and_nothing_else_does(body, is_gelu):
    text = f"g (float[2,N,32] x) => (y) {{ h = MatMul(x, w)  a = Add(h, b)  {body}  y = MatMul(g, w) }}"
    model = model_from(text, w=matrix(32, 32), b=normal(32), **{name: np.float32(x) for name, x in NUMBERS.items()})
    network = checked(model, normal(2, 1, 32), normal(2, 9, 32), precision="fp16")
    assert [layer.type.name for layer in live(network, "ACTIVATION")] == ["TANH"] * is_gelu
    assert "TANH" not in [layer.type.name for layer in live(imported(model), "ACTIVATION")]


def test_the_gelu_of_every_float16_is_within_rounding_and_3e_5():
    x = np.arange(2**16, dtype=np.uint16).view(np.float16)
    x = x[np.isfinite(x)].reshape(-1, 16)
    model = model_from(
        f"g (float16[{len(x)},16] x) => (y) {{ a = MatMul(x, w)  y = Gelu(a) }}", w=np.eye(16, dtype=np.float16)
    )
    network, (results,) = plain_engine(model, [{"x": x}])
    exact = np.vectorize(lambda v: v * (1 + math.erf(v / math.sqrt(2))) / 2)(x.astype(np.float64))
    np.testing.assert_allclose(results["y"], exact, rtol=2**-10, atol=3e-5)
    assert [layer.type.name for layer in live(network, "ACTIVATION")] == ["TANH"]


def block(batch, tokens, key_width=64, inner=1536):
    """An attention and a feed-forward layer."""
    text = f"""g (float[{batch},{tokens},64] x) => (y)
        <int64[4] heads = {{0, 0, -1, 16}}, int64[3] rows = {{0, 0, 64}}> {{
        q0 = MatMul(x, wq)  q1 = Add(q0, b)  q2 = Reshape(q1, heads)  q = Transpose<perm = [0, 2, 1, 3]>(q2)
        k0 = MatMul(x, wk)  k2 = Reshape(k0, heads)  k = Transpose<perm = [0, 2, 3, 1]>(k2)
        v0 = MatMul(x, wv)  v2 = Reshape(v0, heads)  v = Transpose<perm = [0, 2, 1, 3]>(v2)
        s = MatMul(q, k)  p = Softmax(s)  o = MatMul(p, v)  t = Transpose<perm = [0, 2, 1, 3]>(o)  m = Reshape(t, rows)
        a = Add(m, x)  n = LayerNormalization(a, b)  u = MatMul(n, up)  g = Gelu(u)  d = MatMul(g, down)
        y = Add(d, n) }}"""
    keys = {"wk": matrix(64, key_width)[::-1] / 4, "wv": -matrix(64, key_width).T.reshape(64, key_width)}
    return model_from(text, wq=matrix(64, 64), b=normal(64), up=matrix(64, inner), down=matrix(inner, 64), **keys)


@each_precision
def test_three_projections_become_one_product(precision):
    network = checked(block("B", "N"), normal(1, 1, 64), normal(3, 20, 64), precision=precision)
    widths = [layer.get_output(0).shape[-1] for layer in live(network, "MATRIX_MULTIPLY")]
    assert widths.count(192) == 1 and widths.count(64) == 1


def test_float32_weights_are_stored_by_output_under_their_own_names():
    network = checked(model := block(2, 20), normal(2, 20, 64))
    linear = [layer for layer in live(network, "MATRIX_MULTIPLY") if len(layer.get_output(0).shape) == 3]
    assert [layer.op1.name for layer in linear] == ["TRANSPOSE"] * 3
    assert {"wq", "wk", "wv", "up", "down"} <= Inventory(network).used
    assert len(live(imported(model, fuse=False), "MATRIX_MULTIPLY")) == len(live(network, "MATRIX_MULTIPLY")) + 2


@pytest.mark.parametrize(("batch", "tokens"), [(1, 77), (3, 20)])
def test_few_rows_of_16_bits_go_through_convolutions(batch, tokens):
    network = checked(block(batch, tokens), normal(batch, tokens, 64), precision="fp16")
    assert kernels_of(network) == [((1, 2), 1), ((1, 2), 1), ((1, 2), 4)]


@pytest.mark.parametrize(
    ("options", "convolutions"),
    [
        ({"shapes": {"N": 77}}, 3),
        ({"max_shapes": {"N": 77}}, 0),
        ({"shapes": {"N": 400}}, 0),
        ({"shapes": {"N": 1}}, 0),
    ],
)
def test_the_rows_must_be_few_and_fixed(options, convolutions):
    engine = build(block(1, "N"), precision="fp16", device="cpu", **options)
    assert len(kernels_of(engine._on_cpu)) == convolutions


def test_unequal_projections_are_joined_for_few_rows():
    text = """g (float[1,40,64] x) => (y) {
        a = MatMul(x, u)  b = MatMul(x, v)  c = MatMul(a, w)  d = MatMul(b, z)  y = Add(c, d) }"""
    model = model_from(text, u=matrix(64, 128), v=matrix(64, 72), w=matrix(128, 8), z=matrix(72, 8))
    assert kernels_of(checked(model, normal(1, 40, 64), precision="fp16")) == [((1, 2), 1)]


@pytest.mark.parametrize("reader", ["Add(a, s)", "Concat<axis = 1>(a, x)"])
def test_a_product_stays_one_where_a_convolution_would_meet_a_fault(reader):
    text = f"g (float[1,40,64] x) => (y) <float s = {{0.5}}> {{ a = MatMul(x, u)  b = {reader}  y = MatMul(b, w) }}"
    model = model_from(text, u=matrix(64, 64), w=matrix(64, 8))
    assert not kernels_of(checked(model, normal(1, 40, 64), precision="fp16"))


def test_a_caller_who_marks_a_replaced_tensor_gets_the_models_values():
    network, x = imported(block(2, 20)), normal(2, 20, 64)
    network.mark_output(next(y for layer in network if (y := layer.get_output(0)).name == "q0"))
    assert relative_error(run_on_cpu(network, {"x": x})["q0"], x @ matrix(64, 64)) < 1e-5


@pytest.mark.parametrize("rows", ["2,18,18", "1,400", "2,200"])
def test_a_gelu_joins_its_products_kernel(rows):
    text = f"g (float[{rows},64] x) => (y) {{ h = MatMul(x, u)  a = Add(h, b)  g = Gelu(a)  y = MatMul(g, v) }}"
    model = model_from(text, u=matrix(64, 256), b=normal(256), v=matrix(256, 64))
    network = checked(model, normal(*map(int, rows.split(",")), 64), precision="fp16")
    assert [kernel.kind for kernel in kernels.kernels_of(build_plan(network)) if "Tanh" in kernel.name] == [
        "runtime_fusion"
    ]


@each_precision
@pytest.mark.parametrize(("batch", "ending", "stores"), [(1, "Add(t, m)", 1), (3, "Add(m, t)", 1), (1, "Neg(m)", 0)])
def test_pixels_that_become_a_residual_stream_are_stored_by_token(batch, ending, stores, precision):
    text = f"""g (float[{batch},16,5,6] x) => (y) <int64[3] flat = {{0, 0, -1}}> {{
        c = Conv(x, w, b)  r = Reshape(c, flat)  t = Transpose<perm = [0, 2, 1]>(r)
        n = LayerNormalization(t, b)  m = MatMul(n, u)  y = {ending} }}"""
    model = model_from(text, w=weights(32, 16, 1, 1), b=normal(32), u=matrix(32, 32))
    assert len(live(checked(model, normal(batch, 16, 5, 6), precision=precision), "SCATTER")) == stores


NORMS = {
    "GroupNormalization<num_groups = 4>(c, s, b)": 0,
    "Reshape(c, groups)  i = InstanceNormalization(n0, ones, zeros)  n1 = Reshape(i, image)  n = Mul(n1, gain)": 0,
    "InstanceNormalization(c, s, b)": 1,
}


@pytest.mark.parametrize(("norm", "layers"), NORMS.items())
def test_a_group_normalization_beside_16_bit_attention_is_spelled_out(norm, layers):
    text = f"""g (float[2,8,4,12] x) => (y) <int64[3] groups = {{0, 4, -1}}, int64[4] image = {{2, 24, 4, 12}},
                                            int64[4] heads = {{2, 1, 24, 48}}> {{
        c = Conv(x, w, far)  {"n0" if "n0" in norm else "n"} = {norm}  q = Reshape(n, heads)
        k = Transpose<perm = [0, 1, 3, 2]>(q)  a = MatMul(q, k)  p = Softmax(a)  y = MatMul(p, q) }}"""
    numbers = {"ones": np.ones(4, np.float32), "zeros": np.zeros(4, np.float32), "far": normal(24) + 3}
    model = model_from(
        text, 21, w=weights(24, 8, 1, 1), s=normal(24) / 4, b=-normal(24) / 4, gain=normal(24, 1, 1) / 4, **numbers
    )
    network = checked(model, normal(2, 8, 4, 12), precision="fp16")
    assert len(live(network, "NORMALIZATION")) == layers == _normalizes_groups(network)
    assert len(live(imported(model), "NORMALIZATION")) == 1
