"""What `inspect` expects of each quantized product, and what the plan for Ada shows."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from helpers import model_from

from onnx2trt_py.backend.api import is_rtx
from onnx2trt_py.backend.quirks import Quirk
from onnx2trt_py.inspection.kernels import kernels_of

FP8 = ml_dtypes.float8_e4m3fn
PAIR = "q = QuantizeLinear(x, s, z)  a = DequantizeLinear(q, s, z)"
MATRIX, IMAGE = "float[8,64] x", "float[1,16,8,8] x"


@pytest.fixture(autouse=True)
def _needs_plans_for_ada(trt):
    if not is_rtx(trt) or Quirk.INT8_CONVOLUTION.affects(trt):
        pytest.skip("these are the kernels of TensorRT-RTX 1.7")


def model(inputs, body, shape=(64, 64), axis=1, dtype=np.int8, zero_point=0, **more):
    """The body may use `b`, which are dequantized weights. Its product gives `y`."""
    rng = np.random.default_rng(0)
    return model_from(
        f"g ({inputs}) => (y) {{ b = DequantizeLinear<axis={axis}>(w, scales)  {body} }}",
        21,
        **{
            "w": rng.integers(-7, 8, shape).astype(np.float32).astype(dtype),
            "scales": rng.uniform(0.01, 0.02, shape[axis]).astype(np.float32),
            "s": np.float32(0.05),
            "z": np.array(zero_point, dtype),
        }
        | more,
    )


def convolution(operator="Conv", shape=(16, 16, 3, 3), axis=0, **options):
    return model(IMAGE, f"{PAIR}  y = {operator}(a, b)", shape, axis, **options)


def reports(cli, proto, options=""):
    onnx.save(proto, "m.onnx")
    expected = cli("inspect m.onnx --json")["quantized_products"]
    found = cli(f"build m.onnx -o e --compute-capabilities 89 --json {options}")["quantized_products"]
    assert (expected["from_plan"], found["from_plan"]) == (False, True)
    return expected["products"], found["products"]


IN_8_BITS = {
    "int8": model(MATRIX, f"{PAIR}  y = MatMul(a, b)"),
    "fp8": model(MATRIX, f"{PAIR}  y = MatMul(a, b)", dtype=FP8),
    "transposed weights": model(MATRIX, f"{PAIR}  t = Transpose(b)  y = MatMul(a, t)", axis=0),
    "gemm": model(MATRIX, f"{PAIR}  y = Gemm<transB=1>(a, b)", axis=0),
    "scaled": model(MATRIX, f"{PAIR}  m = Mul(a, s)  y = MatMul(m, b)"),
    "convolution": convolution(),
    "fp8 convolution": convolution(shape=(16, 16, 4, 8), dtype=FP8),
    "symmetric QLinearMatMul": model("int8[8,64] x", "y = QLinearMatMul(x, s, z, w, s, z, s, z)"),
    "large MatMulInteger": model("uint8[8,512] x", "y = MatMulInteger(x, w)", (512, 256)),
}


@pytest.mark.parametrize("name", IN_8_BITS)
def test_products_that_run_in_8_bits(cli, name):
    expected, found = reports(cli, IN_8_BITS[name])
    assert expected == found == [{"node": "node_of_y", "in_8_bits": True, "why_not": None, "stray_conversions": []}]


IN_FLOATS = {
    "has a zero point": model(MATRIX, f"{PAIR}  c = DequantizeLinear(w, s)  y = MatMul(a, c)", zero_point=3),
    "are not both int8": model(MATRIX, f"{PAIR}  y = MatMul(a, b)", dtype=np.int16),
    "the product sums over": model(MATRIX, f"{PAIR}  t = Transpose(b)  y = MatMul(a, t)"),
    "only the weights": model(MATRIX, "y = MatMul(x, b)"),
    "the other factor": model(f"{MATRIX}, float[64,8] v", f"{PAIR}  y = MatMul(a, v)"),
    "transposed convolution": convolution("ConvTranspose", axis=1),
    "more than 32 positions": convolution(shape=(16, 16, 6, 6), dtype=FP8),
    "the operator is computed": model("int8[8,64] x", "y = QLinearMatMul(x, s, z, w, s, z, s, z)", zero_point=3),
    "no kernel takes their scales": model(
        MATRIX,
        f"{PAIR}  c = DequantizeLinear<axis=0, block_size=32>(w, blocks)  y = MatMul(a, c)",
        blocks=np.float32([[1] * 64, [4] * 64]),
    ),
    "or both float8e4m3fn": model(MATRIX, f"{PAIR}  y = MatMul(a, b)", z=np.array(0, FP8)),
    "not both int8 or both": convolution(z=np.array(0, FP8)),
}


@pytest.mark.parametrize("reason", IN_FLOATS)
def test_why_a_product_runs_in_floats(cli, reason):
    (expected,), (found,) = reports(cli, IN_FLOATS[reason])
    assert not expected["in_8_bits"]
    assert not found["in_8_bits"]
    assert reason in found["why_not"]
    assert found["why_not"] == expected["why_not"]


@pytest.mark.parametrize(("dtype", "is_stray"), [(np.float16, False), (np.float32, True)])
def test_4_bit_weights_are_unpacked_by_a_kernel_of_their_own_only_in_float32(cli, dtype, is_stray):
    text = f"""g ({"float" if is_stray else "float16"}[8,512] x) => (y) {{
        b = DequantizeLinear<axis=0, block_size=32>(w, scales)  y = MatMul(x, b) }}"""
    rng = np.random.default_rng(0)
    weights = rng.integers(-8, 8, (512, 256)).astype(ml_dtypes.int4)
    scales = rng.uniform(1, 2, (16, 256)).astype(dtype)
    _, (found,) = reports(cli, model_from(text, 21, w=weights, scales=scales))
    assert "only the weights" in found["why_not"]
    assert bool(found["stray_conversions"]) == is_stray


def test_a_product_in_a_loop_whose_kernels_lose_their_names(cli):
    body = f"""y = Loop(trips, , start) <body = b (int64 i, bool c, float[8,64] x) => (bool d, float[8,64] p) {{
        {PAIR}  p = MatMul(a, b)  d = Identity(c) }}>"""
    (expected,), (found,) = reports(cli, model("float[8,64] start", body, trips=np.int64(16)))
    assert expected["in_8_bits"]
    assert found["in_8_bits"]


def test_any_name_and_several_profiles(cli):
    proto = model("float[n,64] x", f"{PAIR}  p = MatMul(a, b)  y = MatMul(p, b)")
    proto.graph.node[-2].name, proto.graph.node[-1].name = names = ['a"b] {c}\n \\"', "ü\\"]
    _, found = reports(cli, proto, "--max-shapes n=4 --max-shapes n=64")
    assert [(one["node"], one["in_8_bits"]) for one in found] == list(zip(names, (True, False), strict=True))


def test_what_the_commands_print(cli):
    onnx.save(model(MATRIX, f"{PAIR}  p = MatMul(a, b)  y = MatMul(p, b)"), "m.onnx")
    for command, source in (("inspect m.onnx", "the rules"), ("build m.onnx -o e", "the engine's list")):
        text = cli(command)
        assert f"1 of 2 quantized product(s) run in 8 bits, by {source}" in text
        assert "is computed in floats  node_of_y" in text


def test_a_float_model_has_no_report(cli, save):
    save("g (float[8,8] x) => (y) { y = MatMul(x, x) }")
    assert cli("inspect m.onnx --json")["quantized_products"] is None
    assert "quantized" not in cli("build m.onnx -o e")


def test_a_plan_without_a_list_has_no_kernels():
    assert kernels_of(b"ftrt" + bytes(100)) == []


@pytest.mark.parametrize("precision", ["int8", "fp8"])
def test_each_product_that_the_import_quantizes_gets_an_8_bit_kernel(cli, precision):
    rng = np.random.default_rng(0)
    shapes = {"k": (16, 16, 3, 3), "u": (64, 32), "v": (32, 32)}
    text = f"""g ({IMAGE}) => (y) <int64[2] rows = {{16, 64}}> {{
        c = Conv<pads=[1,1,1,1]>(x, k)  r = Relu(c)  f = Reshape(r, rows)
        p = MatMul(f, u)  t = Tanh(p)  y = MatMul(t, v) }}"""
    weights = {name: rng.standard_normal(shape, np.float32) / 8 for name, shape in shapes.items()}
    onnx.save(model_from(text, **weights), "m.onnx")
    np.savez("x.npz", x=rng.standard_normal((1, 16, 8, 8), np.float32))
    options = f"--{precision} --samples x.npz --samples x.npz --max-error 1 --compute-capabilities 89"
    products = cli(f"build m.onnx -o e {options} --json")["quantized_products"]["products"]
    found = {one["node"]: (one["in_8_bits"], one["stray_conversions"]) for one in products}
    assert found == {f"node_of_{name}": (True, []) for name in "cpy"}
