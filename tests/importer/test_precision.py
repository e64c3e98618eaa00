import struct

import numpy as np
import onnx
import pytest
from helpers import Recorder, first_error, imported, layers_of, model_from, new_parser

from onnx2trt_py import build, converter
from onnx2trt_py.backend.loading import load_backend
from onnx2trt_py.compiler.importing import import_model
from onnx2trt_py.emit.fingerprint import Inventory
from onnx2trt_py.emit.record import record_of
from onnx2trt_py.engine.gpu import find_gpu
from onnx2trt_py.errors import Onnx2TrtError
from onnx2trt_py.evaluator.compare import relative_error
from onnx2trt_py.settings.record import Settings
from onnx2trt_py.testing.execution import build_for, run_on_cpu, run_on_gpu
from onnx2trt_py.testing.oracle import run_oracle

RANDOM = np.random.default_rng(0)
LOWEST = np.finfo(np.float32).min


def normal(*shape, gain=1.0):
    return (gain * RANDOM.standard_normal(shape)).astype(np.float32)


X, W = normal(8, 16), normal(16, 16, gain=0.25)


def run(network, feeds):
    if find_gpu(load_backend()).problem:
        return run_on_cpu(network, feeds)
    return run_on_gpu(network, build_for(network, feeds), feeds)


def close(model, feeds, tolerance=2e-3, precision="fp16", **options):
    """The 16-bit network, once it is seen to agree with onnxruntime in float32."""
    network = imported(model, precision=precision, **options)
    actual = run(network, feeds)
    for name, expected in run_oracle(model, feeds)[1].items():
        assert actual[name].dtype == expected.dtype
        assert relative_error(actual[name], expected) <= tolerance, name
    return network


def types_of(network, kind):
    return [layer.get_output(0).dtype.name for layer in layers_of(network, kind)]


def between_products(body, **weights):
    """`body` makes `b` of `a`."""
    return model_from(
        f"g (float[8,16] x) => (float[8,16] y) {{ a = MatMul(x, w) {body} y = MatMul(b, w) }}", w=W, **weights
    )


@pytest.mark.parametrize(("precision", "name", "tolerance"), [("fp16", "HALF", 2e-3), ("bf16", "BF16", 2e-2)])
def test_a_network_gets_16_bit_weights_and_one_cast_at_each_end(precision, name, tolerance):
    model = between_products("c = Add(a, bias)  d = Gelu(c)  b = LayerNormalization(d, bias)", bias=normal(16))
    network = close(model, {"x": X}, tolerance, precision, fuse=False)
    assert types_of(network, "CAST") == [name, "FLOAT"]
    assert {array.itemsize for array in record_of(network).weights.values()} == {2}
    assert {"w", "bias"} <= set(record_of(network).weights)


@pytest.mark.parametrize(
    "body",
    [
        "s = Mul(a, big)  e = Exp(s)  t = ReduceSum(e, last)  b = Div(e, t)",
        "s = Mul(a, huge)  p = Mul(s, s)  m = ReduceMean(p, last)  r = Sqrt(m)  i = Reciprocal(r)  b = Mul(s, i)",
        "s = Mul(a, beyond)  b = Div(s, beyond)",
        "s = Mul(a, tiny)  b = Div(s, tiny)",
        "z = Sub(a, a)  d = Add(z, tiny)  q = Div(z, d)  b = Add(a, q)",
        "t = Tile(a, wide)  p = Abs(t)  s = Mul(p, huge)  u = ReduceSum(s, last)  l = Log(u)  b = Add(a, l)",
        "s = Add(a, far)  f = Sub(s, far)  b = Sin(f)",
    ],
    ids=["exponential", "square", "large constant", "tiny constant", "epsilon", "long sum", "angle"],
)
def test_what_needs_float32_keeps_it_with_no_samples(body):
    numbers = {"big": 8, "huge": 1000, "beyond": 1e7, "tiny": 1e-12, "far": 3000}
    weights = {name: np.float32(number) for name, number in numbers.items()}
    network = close(between_products(body, last=[-1], wide=[1, 64], **weights), {"x": X}, 5e-3)
    assert "HALF" in types_of(network, "MATRIX_MULTIPLY")


@pytest.mark.parametrize("mean", ["ReduceMean(u, last)", "GlobalAveragePool(u)"])
def test_a_long_mean_does_not_overflow(mean):
    body = f"s = Add(a, ten)  t = Tile(s, wide)  u = Reshape(t, shape)  m = {mean}  r = Reshape(m, rows)  b = Add(a, r)"
    close(
        between_products(body, ten=np.float32(10), wide=[1, 1024], shape=[1, 8, -1], rows=[8, 1], last=[-1]), {"x": X}
    )


def test_the_square_of_a_sine_is_not_wide():
    model = between_products("u = MatMul(a, w)  s = Sin(u)  p = Pow(s, two)  b = Add(u, p)", two=np.float32(2))
    assert types_of(close(model, {"x": X}), "MATRIX_MULTIPLY")[-1] == "HALF"


def test_boxes_are_decoded_in_float32():
    text = "g (float[8,16] x) => (float[8,16] y) { a = MatMul(x, w)  s = Sigmoid(a)  y = Add(s, grid) }"
    close(model_from(text, w=W, grid=np.arange(16, dtype=np.float32) * 500), {"x": X}, 1e-6)


def test_indices_stay_exact():
    text = """g (float[8,16] x) => (int64[8,16] i, float[8,16] y) {
        a = MatMul(x, w)  z = Mul(a, zero)  p = Add(z, far)  i = Cast<to=7>(p)  y = MatMul(p, w)
    }"""
    network = imported(model_from(text, w=W, zero=np.float32(0), far=np.float32(4099)), precision="fp16")
    assert (run_on_cpu(network, {"x": X})["i"] == 4099).all()


def test_positions_are_multiplied_in_float32():
    text = "g (int64[3,1] n) => (float[3,16] y) { p = Cast<to=1>(n)  a = MatMul(p, rates)  y = Cos(a) }"
    close(model_from(text, rates=abs(normal(1, 16))), {"n": np.array([[1], [4099], [70001]])}, 1e-6)


def test_branches_loops_and_functions():
    text = """g (float[8,16] x, bool c, int64 n) => (float[8,16] y) {
        a = local.Layer(x, w)
        b = If(c) <then_branch = t () => (float[8,16] p) { p = MatMul(a, w) },
                   else_branch = e () => (float[8,16] q) { q = Identity(x) }>
        [loop] y = Loop(n, , b) <body = l (int64 i, bool go, float[8,16] s) => (bool on, float[8,16] r) {
            on = Identity(go)  r = local.Layer(s, w)
        }>
    }
    <domain: "local", opset_import: ["": 20]>
    Layer (x, w) => (y) { m = MatMul(x, w)  y = Tanh(m) }"""
    model, feeds = model_from(text, w=W), {"x": X, "c": np.array(True), "n": np.array(3)}
    assert set(types_of(close(model, feeds, 3e-3), "MATRIX_MULTIPLY")) == {"HALF"}
    kept = types_of(close(model, feeds, 3e-3, keep_fp32=["loop"]), "MATRIX_MULTIPLY")
    assert kept[:2] == ["HALF", "HALF"] and set(kept[2:]) == {"FLOAT"}


def test_a_wide_value_stays_wide_in_a_branch():
    text = """g (float[8,16] x, bool c) => (float[8,16] y) {
        s = Mul(x, big)  e = Exp(s)
        y = If(c) <then_branch = t () => (float[8,16] p) { p = MatMul(e, w) },
                   else_branch = f () => (float[8,16] q) { q = Identity(x) }>
    }"""
    close(model_from(text, w=W, big=np.float32(10)), {"x": X, "c": np.array(True)})


def test_nothing_stands_between_dequantize_and_its_product():
    text = """g (float[8,16] x) => (float[8,16] y) {
        q = QuantizeLinear(x, scale, zero)  d = DequantizeLinear(q, scale, zero)
        w = DequantizeLinear(steps, scale, zero)  y = MatMul(d, w)
    }"""
    model = model_from(text, scale=np.float32(0.05), zero=np.int8(0), steps=(W * 100).astype(np.int8))
    network = close(model, {"x": X})
    assert types_of(network, "DEQUANTIZE") == ["HALF", "HALF"] and types_of(network, "CAST") == ["FLOAT"]


@pytest.mark.parametrize(
    "product",
    [lambda ctx, a, b: ctx.op.MatMul(a, b), lambda ctx, a, b: a @ b, lambda ctx, a, b: np.einsum("ij,jk", a, b)],
)
def test_a_users_converter_gets_float32_and_its_products_take_16_bits(product):
    @converter("Scores", domain="local", register=False)
    def scores(ctx, x, w):
        assert x.dtype == np.float32
        return product(ctx, x, w) * 1e6

    model = model_from("g (float[8,16] x) => (float[8,16] y) { y = local.Scores(x, w) }", w=W)
    network = imported(model, precision="fp16", converters=[scores])
    assert types_of(network, "MATRIX_MULTIPLY") + types_of(network, "EINSUM") == ["HALF"]
    assert relative_error(run_on_cpu(network, {"x": X})["y"], X @ W * 1e6) < 1e-3


@pytest.mark.parametrize(
    ("formula", "half"),
    [
        (lambda x, w: np.exp(x * 10) @ w, 0),
        (lambda x, w: (x * 1e6) @ w, 0),
        (lambda x, w: x + np.sin(x) ** 2, 1),
        (lambda x, w: np.exp(x @ w * 0.1 + 20), 1),
        (lambda x, w: x / np.sqrt(np.sum(x * x, axis=-1, keepdims=True)) @ w, 2),
    ],
)
def test_wide_values_are_followed_through_a_users_converter(formula, half):
    model = model_from("g (float[8,16] x) => (float[8,16] y) { a = local.F(x, w)  y = MatMul(a, w) }", w=W)
    declared = converter("F", domain="local", register=False)(lambda ctx, x, w: formula(x, w))
    network = imported(model, precision="fp16", converters=[declared])
    assert relative_error(run(network, {"x": X})["y"], formula(X, W) @ W) < 2e-3
    assert types_of(network, "MATRIX_MULTIPLY").count("HALF") == half


SPELLED_OUT = "t = Transpose<perm=[0,1,3,2]>(k)  s = MatMul(q, t)  d = Div(s, four)  a = Add(d, mask)  p = Softmax(a)"


@pytest.mark.parametrize("hidden", [LOWEST, -1e4])
@pytest.mark.parametrize(
    "body",
    [
        "y = Attention(q, k, v, mask)",
        f"{SPELLED_OUT}  y = MatMul(p, v)",
        f"{SPELLED_OUT}  n = IsNaN(p)  g = Where(n, zero, p)  y = MatMul(g, v)",
    ],
    ids=["operator", "plain", "guarded"],
)
def test_attention_is_one_layer_and_a_blind_row_keeps_its_meaning(body, hidden):
    heads = "float[1,2,4,16]"
    text = f"g ({heads} q, {heads} k, {heads} v, float[1,1,4,4] mask) => ({heads} y) {{ {body} }}"
    q, k, v = normal(3, 1, 2, 4, 16)
    mask = np.triu(np.full((1, 1, 4, 4), hidden, np.float32))
    network = imported(model_from(text, 23, four=np.float32(4), zero=np.float32(0)), precision="fp16")
    scores = q @ k.swapaxes(2, 3) / 4 + mask
    weights = np.exp(scores - scores.max(3, keepdims=True))
    actual = run(network, {"q": q, "k": k, "v": v, "mask": mask})["y"]
    assert relative_error(actual, weights / weights.sum(3, keepdims=True) @ v) < 2e-3
    assert types_of(network, "ATTENTION_OUTPUT") == ["HALF"]


@pytest.mark.parametrize("precision", ["fp16", "bf16"])
@pytest.mark.parametrize("hidden", [LOWEST, -1e4])
@pytest.mark.parametrize(
    "body",
    [
        "a = Add(s, mask)  r = Reshape(a, merged)  p = Softmax(r)",
        "a = Add(s, mask)  b = Add(a, s)  r = Reshape(b, merged)  p = Softmax(r)",
        "b = Add(mask, s)  a = Add(s, b)  h = Mul(a, half)  r = Reshape(h, merged)  p = Softmax(r)",
        "a = Min(s, mask)  r = Reshape(a, merged)  l = LogSoftmax(r)  p = Exp(l)",
    ],
    ids=["reshape", "second add", "bias", "minimum"],
)
def test_a_mask_stays_in_float32_up_to_its_softmax(body, hidden, precision):
    """With padding on the left, the first queries see no key."""
    text = f"""g (float[1,2,8,16] q, float[1,2,16,8] k, float[2,8,16] v, float[1,1,8,8] mask) => (float[2,8,16] y) {{
        s = MatMul(q, k)  {body}  y = MatMul(p, v)
    }}"""
    mask = np.triu(np.full((1, 1, 8, 8), hidden, np.float32), 1)
    mask[..., :4] = hidden
    feeds = {"q": normal(1, 2, 8, 16, gain=0.25), "k": normal(1, 2, 16, 8), "v": normal(2, 8, 16), "mask": mask}
    model = model_from(text, merged=[2, 8, 8], half=np.float32(0.5))
    network = close(model, feeds, 2e-3 if precision == "fp16" else 2e-2, precision)
    assert types_of(network, "MATRIX_MULTIPLY")[0] != "FLOAT"


@pytest.mark.parametrize("precision", ["fp16", "bf16"])
@pytest.mark.parametrize(
    "body",
    [
        "p = Softmax(s)  b = Log(p)",
        "p = Softmax(s)  m = MatMul(p, eye)  b = Log(m)",
        "p = Sigmoid(s)  c = Clip(p, low, high)  n = Sub(one, c)  q = Div(c, n)  b = Log(q)",
        "p = Sigmoid(s)  c = Clip(p, low, high)  n = Sub(one, c)  q = Reciprocal(n)  b = Log(q)",
        "p = Tanh(s)  c = Mul(p, high)  b = Atanh(c)",
    ],
    ids=["softmax", "mixture", "logit", "reciprocal", "tanh"],
)
def test_a_probability_stays_in_float32_up_to_its_logarithm(body, precision):
    numbers = {"gain": 8, "low": 1e-4, "high": 1 - 1e-4, "one": 1, "eye": np.eye(16)}
    model = between_products(f"s = Mul(a, gain)  {body}", **{name: np.float32(x) for name, x in numbers.items()})
    types = types_of(close(model, {"x": X}, 2e-3 if precision == "fp16" else 2e-2, precision), "MATRIX_MULTIPLY")
    assert "FLOAT" not in (types[0], types[-1])


def test_a_gate_before_a_spelled_out_norm_takes_16_bits():
    body = "g = Sigmoid(a)  s = Mul(a, g)  p = Mul(s, s)  m = ReduceMean(p, last)  r = Sqrt(m)  b = Div(s, r)"
    assert types_of(close(between_products(body, last=[-1]), {"x": X}), "ACTIVATION") == ["HALF"]


@pytest.mark.parametrize(
    "product",
    ["MatMul(points, camera)", "Gemm<transB=1>(points, camera)", 'Einsum<equation="nj,ij->ni">(points, camera)'],
)
def test_a_cameras_projection_stays_in_float32_in_any_spelling(product):
    text = f"g (float[8,3] points) => (float[8,3] y) {{ y = {product} }}"
    camera = np.float32([[1200, 0, 640], [0, 1200, 360], [0, 0, 1]])
    close(model_from(text, camera=camera), {"points": np.float32(RANDOM.uniform(60, 90, (8, 3)))}, 1e-3)


@pytest.mark.parametrize("total", ["ReduceSum(s, last)", 'Einsum<equation="ijk->ij">(r)', "local.Total(s)"])
def test_a_long_sum_stays_in_float32_in_any_spelling(total):
    body = f"""t = Tile(a, wide)  p = Abs(t)  s = Mul(p, huge)  r = Reshape(s, rows)
        u = {total}  l = Log(u)  b = Add(a, l)"""
    weights = {"last": [-1], "wide": [1, 64], "rows": [8, 1, -1], "huge": np.float32(1000)}
    declared = converter("Total", domain="local", register=False)(lambda ctx, x: ctx.op.ReduceSum(x, [-1]))
    network = imported(between_products(body, **weights), precision="fp16", converters=[declared])
    expected = (X @ W + np.log(abs(X @ W).sum(1, keepdims=True) * 64_000)) @ W
    assert relative_error(run(network, {"x": X})["y"], expected) < 2e-3


def test_a_state_that_a_loop_makes_wide_is_wide_on_the_next_trip():
    text = """g (float[8,16] x, int64 n) => (float[8,16] y) {
        last, all = Loop(n, , x) <body = l (int64 i, bool go, float[8,16] s) => (bool on, r, m) {
            on = Identity(go)  m = MatMul(s, w)  g = Mul(x, big)  r = Exp(g)
        }>
        y = ReduceSum<keepdims=0>(all, first)
    }"""
    close(model_from(text, w=W, big=np.float32(10), first=[0]), {"x": X, "n": np.array(2)})


def test_tiny_weights_reveal_a_large_feature():
    text = "g (float[8,16] x) => (float[8,16] y) { a = Gemm<transB=1>(x, v)  b = Tanh(a)  y = MatMul(b, w) }"
    units = np.float32([80_000, *[1] * 15])
    network = close(model_from(text, v=W / units, w=W), {"x": X * units})
    assert types_of(network, "MATRIX_MULTIPLY") == ["FLOAT", "HALF"]


@pytest.mark.parametrize(
    ("options", "warnings"),
    [({"precision": "fp16"}, 1), ({"precision": "fp16", "samples": {"x": X}}, 0), ({"precision": "bf16"}, 0)],
)
def test_ranges_that_were_never_measured_are_reported(options, warnings):
    imported(between_products("b = Tanh(a)"), logger := Recorder(), **options)
    assert sum("never measured" in line for line in logger.at("WARNING")) == warnings


def test_runtime_checks_name_an_input_that_overflows():
    model, device = between_products("b = Tanh(a)"), "cpu" if find_gpu(load_backend()).problem else None
    engine = build(model, precision="fp16", runtime_checks=True, device=device)
    assert relative_error(engine(x=X)["y"], np.tanh(X @ W) @ W) < 2e-3
    with pytest.raises(Onnx2TrtError, match=r"node_of_a.*an input overflows float16"):
        engine(x=np.where(np.eye(8, 16), np.float32(80_000), X))


def test_samples_find_activations_that_fade_away():
    """As in an untrained network, whose batch normalizations do not rescale."""
    model = between_products("c = MatMul(a, faint)  d = MatMul(c, faint)  b = Relu(d)", faint=W / 2000)
    assert (
        relative_error(
            run_on_cpu(imported(model, precision="fp16"), {"x": X})["y"], run_oracle(model, {"x": X})[1]["y"]
        )
        > 2e-2
    )
    close(model, {"x": X}, samples={"x": X})


def test_samples_find_an_overflow_in_any_of_them():
    model, large = between_products("b = Relu(a)"), {"x": X * 1e5}
    assert not np.isfinite(run_on_cpu(imported(model, precision="fp16"), large)["y"]).all()
    close(model, large, samples=[{"x": X}, large, {"x": X}])
    assert set(types_of(imported(model, precision="fp16", samples={"x": X}), "MATRIX_MULTIPLY")) == {"HALF"}


@pytest.mark.parametrize(
    ("pattern", "kept"),
    [
        ("MatMul", ["FLOAT"] * 2),
        ("/head[0]/*", ["HALF", "FLOAT"]),
        ("/?ody/*ul", ["FLOAT", "HALF"]),
        ("Relu", ["HALF"] * 2),
        (["MatMul", "!/body/*"], ["HALF", "FLOAT"]),
    ],
)
def test_keep_fp32(pattern, kept):
    model = between_products("b = Relu(a)")
    model.graph.node[0].name, model.graph.node[2].name = "/body/Mul", "/head[0]/Mul"
    assert types_of(close(model, {"x": X}, keep_fp32=pattern), "MATRIX_MULTIPLY") == kept


def test_bad_options():
    error = first_error(between_products("b = Relu(a)"), precision="fp16", keep_fp32=["Matmul"])
    assert "matches no node" in error.desc() and "'MatMul'" in error.desc()
    assert "samples" in first_error(between_products("b = Relu(a)"), precision="fp16", samples=[{"x": X[0]}]).desc()
    for options in ({"precision": "half"}, {"keep_fp32": ["Relu"]}, {"samples": [{"x": X}]}):
        with pytest.raises(ValueError, match="precision"):
            new_parser(**options)


def test_a_16_bit_model_is_left_alone():
    model = model_from("g (float16[8,16] x) => (float16[8,16] y) { y = MatMul(x, w) }", w=W.astype(np.float16))
    assert [layer.type for layer in layers_of(imported(model, precision="bf16"))] == [
        layer.type for layer in layers_of(imported(model))
    ]


def test_weights_from_a_mapped_file_are_intact(tmp_path):
    table = normal(3000, 512)
    model = model_from("g (float[1,3000] x) => (float[1,512] y) { y = MatMul(x, w) }", w=table)
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True)
    network = imported(tmp_path / "m.onnx", precision="fp16")
    np.testing.assert_array_equal(record_of(network).weights["w"], table.astype(np.float16))


def test_the_file_may_be_overwritten_after_the_parse(tmp_path):
    text = "g (float[1,512] x) => (float[1,512] y) { a = MatMul(x, v)  [last] y = MatMul(a, w) }"
    v, w = normal(2, 512, 512)
    onnx.save(model_from(text, v=v, w=w), tmp_path / "m.onnx")
    network = imported(tmp_path / "m.onnx", precision="fp16", keep_fp32=["last"])
    onnx.save(model_from(text, v=w, w=v), tmp_path / "m.onnx")
    assert relative_error(run_on_cpu(network, {"x": v[:1]})["y"], v[:1] @ v @ w) < 2e-3


def test_a_spelled_out_layer_norm_has_all_its_statistics_in_float32():
    body = "m = ReduceMean(a, last)  d = Sub(a, m)  p = Mul(d, d)  v = ReduceMean(p, last)  r = Sqrt(v)  b = Div(d, r)"
    network = close(between_products(body, last=[-1]), {"x": X * 1000})
    assert types_of(network, "REDUCE") == ["FLOAT"] * 2 and types_of(network, "MATRIX_MULTIPLY") == ["HALF"] * 2


def test_a_calibration_table_quantizes_16_bit_products(tmp_path):
    (tmp_path / "table").write_text(f"TRT-100000-EntropyCalibration2\nx: {struct.pack('>f', 0.03).hex()}\n")
    options = Settings(precision="fp16", calibration_table=tmp_path / "table")
    network = import_model(between_products("b = Relu(a)"), options)
    assert (
        types_of(network, "DEQUANTIZE") == ["HALF"] * 2 and layers_of(network, "QUANTIZE")[0].get_input(0).name == "x"
    )
    assert relative_error(run_on_cpu(network, {"x": X})["y"], np.maximum(X @ W, 0) @ W) < 2e-2


def test_other_weights_give_the_same_layers_and_names_for_a_refit():
    text = "g (float[8,16] x) => (float[8,16] y) { a = MatMul(x, v)  [last] y = MatMul(a, w) }"
    arrays = [normal(2, 16, 16) for _ in range(2)]
    old, new = (Inventory(imported(model_from(text, v=v, w=w), precision="fp16", keep_fp32="last")) for v, w in arrays)
    assert old.fingerprint(["v", "w"]) == new.fingerprint(["v", "w"])
    np.testing.assert_array_equal(new.weights["v"], arrays[1][0].astype(np.float16))
    np.testing.assert_array_equal(new.weights["w"], arrays[1][1])


def test_a_loop_adds_to_its_state_in_float32():
    text = """g (float[8,16] x, int64 n) => (float[8,16] y) {
        e = Exp(x)  start = Mul(e, big)
        y = Loop(n, , start) <body = l (int64 i, bool go, float[8,16] s) => (bool on, float[8,16] r) {
            on = Identity(go)  a = MatMul(x, w)  r = Add(s, a)
        }>
    }"""
    close(model_from(text, w=W, big=np.float32(1e4)), {"x": X, "n": np.array(50)}, 1e-5)
    close(model_from(text.replace("Exp", "Abs"), w=W, big=np.float32(1e4)), {"x": X, "n": np.array(50)}, 1e-5)
