"""The factors lie at the ends of their ranges, where onnxruntime's 16-bit sums would saturate."""

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

from onnx2trt_py.testing import check, check_node, verify
from onnx2trt_py.testing.mixed_signs import without_mixed_signs
from onnx2trt_py.testing.models import as_model, node_model
from onnx2trt_py.testing.oracle import run_oracle


def extremes(dtype, *shape):
    limits = np.iinfo(dtype)
    return np.random.default_rng(shape).choice([limits.min, limits.max - 1, limits.max], shape).astype(dtype)


A, B = extremes(np.uint8, 4, 32), extremes(np.int8, 32, 24)
PRODUCT = A.astype(np.int32) @ B
ONE, COLUMNS = np.float32(1), np.full(24, 0.5, np.float32)
ZEROS = np.arange(-12, 12, dtype=np.int8)


def oracle_of(model, feeds):
    name, outputs = run_oracle(model, feeds)
    assert name == "onnxruntime"
    return next(iter(outputs.values()))


@pytest.mark.parametrize("constants", [(), (1,)])
@pytest.mark.parametrize("zeros", [False, True])
@pytest.mark.parametrize("types", [(np.uint8, np.int8), (np.int8, np.uint8), (np.int8, np.int8)])
@pytest.mark.parametrize(
    ("operator", "shapes"), [("MatMulInteger", [(4, 32), (32, 24)]), ("ConvInteger", [(1, 8, 5, 5), (16, 8, 3, 3)])]
)
def test_integer_products(operator, shapes, types, zeros, constants):
    inputs = [extremes(dtype, *shape) for dtype, shape in zip(types, shapes, strict=True)]
    model, feeds = node_model(operator, inputs + [dtype(7) for dtype in types if zeros], {}, constants=constants)
    np.testing.assert_array_equal(oracle_of(model, feeds), ReferenceEvaluator(model).run(None, feeds)[0])


@pytest.mark.parametrize(
    ("operator", "a", "b"),
    [("QLinearMatMul", A, B), ("QLinearConv", extremes(np.uint8, 1, 8, 5, 5), extremes(np.int8, 16, 8, 3, 3))],
)
def test_requantized_products(operator, a, b):
    inputs = [a, ONE, np.uint8(3), b, ONE, np.int8(-5), np.float32(8192), np.uint8(64)]
    model, feeds = node_model(operator, inputs, {}, constants=range(1, 8))
    np.testing.assert_array_equal(oracle_of(model, feeds), ReferenceEvaluator(model).run(None, feeds)[0])


@pytest.mark.parametrize(
    ("operator", "inputs", "zeros"),
    [
        ("MatMulIntegerToFloat", [A, B, ONE, COLUMNS], 0),
        ("MatMulIntegerToFloat", [A, B, ONE, COLUMNS, None, ZEROS], ZEROS),
        ("DynamicQuantizeMatMul", [np.float32(A), B, COLUMNS], 0),
        ("QGemm", [A, ONE, np.uint8(0), B, COLUMNS, ZEROS], ZEROS),
    ],
)
def test_contrib_products(operator, inputs, zeros):
    result = oracle_of(*node_model(operator, inputs, {}, domain="com.microsoft"))
    np.testing.assert_array_equal(result, A.astype(np.int32) @ (B.astype(np.int32) - zeros) / 2)


def test_attention_and_lstm_agree_with_the_converters():
    small, given = np.float32(1e-3), {"domain": "com.microsoft", "build": False, "dynamic": False, "atol": 1e-4}
    check_node("QAttention", A[None], B, COLUMNS, small, small, num_heads=2, **given)
    grid = np.float32([1e-5]), np.int8([2])
    weights = B[None], extremes(np.int8, 1, 6, 24)
    check_node("DynamicQuantizeLSTM", np.float32(A[None]), *weights, *[None] * 5, *grid, *grid, hidden_size=6, **given)


@pytest.mark.parametrize(
    "body",
    [
        "t = Transpose(b)  w = Transpose(t)  y = MatMulInteger(a, w) }",
        """c = Constant<value = bool {1}>()  y = If(c) <
            then_branch = yes () => (p) { w = Identity(b)  p = MatMulInteger(a, w) },
            else_branch = no () => (q) { w = Cast<to = 2>(b)  q = MatMulInteger(a, w) }> }""",
        """y = local.Product(a, b) }
            <domain: "local", opset_import: ["": 23]> Product (p, q) => (r) { r = MatMulInteger(p, q) }""",
    ],
    ids=["computed", "in a branch", "in a function"],
)
def test_a_factor_of_any_origin(body):
    model = as_model(f"g (uint8[4,32] a, int8[32,24] b) => (int32[4,24] y) {{ {body}")[0]
    before = model.SerializeToString()
    np.testing.assert_array_equal(oracle_of(model, {"a": A, "b": B}), PRODUCT)
    assert model.SerializeToString() == before
    check(model, {"a": A, "b": B}, build=False)


def test_verify_passes_a_right_model_with_external_weights(tmp_path):
    model, feeds = node_model("MatMulInteger", [A, B], {}, constants=[1])
    onnx.save(model, tmp_path / "model.onnx", save_as_external_data=True, size_threshold=0)
    assert verify(tmp_path / "model.onnx", feeds)


def test_only_mixed_factors_are_cast():
    """This holds on any CPU, where the tests above can only fail on one that saturates."""
    for a, casts in ((A, 3), (A.view(np.int8), 0)):
        model = without_mixed_signs(node_model("MatMulInteger", [a, B], {})[0])
        assert sum(node.op_type == "Cast" for node in model.graph.node) == casts
