import functools

import ml_dtypes
import numpy as np
import pytest
from helpers import imported
from hypothesis import given
from hypothesis import strategies as st
from quantized_arrays import BYTES, generators, scales, steps

from onnx2trt_py.testing import check, check_node
from onnx2trt_py.testing.execution import build_for
from onnx2trt_py.testing.models import node_model

check_contrib = functools.partial(check_node, domain="com.microsoft", opset=1, build=False)


def n_bits_inputs(rng, rows, K, N, bits, block, real, zeros):
    blocks = -(-K // block)
    zero_points = {
        "none": None,
        "packed": steps(rng, np.uint8, (N, -(-blocks * bits // 8))),
        "real": rng.uniform(0, 2**bits, (N, blocks)).astype(real),
    }[zeros]
    a, b = rng.normal(0, 1, (*rows, K)).astype(real), steps(rng, np.uint8, (N, blocks, block * bits // 8))
    return [a, b, scales(rng, (N, blocks), real) / 2**bits, zero_points]


@given(
    generators,
    st.sampled_from([(), (3,), (2, 3)]),
    st.sampled_from([16, 40, 96]),
    st.sampled_from([(2, "none"), (2, "packed"), (4, "none"), (4, "packed"), (4, "real"), (8, "none"), (8, "packed")]),
    st.sampled_from([np.float32, np.float16]),
    st.booleans(),
    st.booleans(),
)
def test_matmul_n_bits(rng, rows, K, packing, real, bias, constant):
    inputs = n_bits_inputs(rng, rows, K, 5, packing[0], 16, real, packing[1])
    inputs += [None, rng.normal(0, 1, 5).astype(real) if bias else None]
    check_contrib(
        "MatMulNBits", *inputs, K=K, N=5, bits=packing[0], block_size=16,
        constants=range(1, 6) if constant else (), dynamic={0: range(len(rows))}, atol=2e-3,
    )  # fmt: skip


def test_matmul_n_bits_with_group_indices():
    rng = np.random.default_rng(0)
    inputs = *n_bits_inputs(rng, (2,), 32, 4, 4, 16, np.float32, "real"), rng.integers(0, 2, 32).astype(np.int32)
    check_contrib("MatMulNBits", *inputs, K=32, N=4, block_size=16, constants=range(1, 5), atol=2e-3)


@pytest.mark.parametrize(("real", "tolerance"), [(np.float16, 3e-3), (ml_dtypes.bfloat16, 3e-2)])
def test_skewed_zero_points_cost_no_precision(real, tolerance):
    """With positive inputs, the product without zero points is a hundred times the result."""
    rng = np.random.default_rng(0)
    levels, a = rng.integers(0, 5, (64, 64, 32), np.uint8), rng.uniform(0, 4, (5, 2048)).astype(real)
    factors = rng.uniform(0.01, 0.02, (64, 64)).astype(real)
    weights = ((levels - 2.0) * factors[..., None].astype(float)).reshape(64, -1)
    expected = a.astype(float) @ weights.T
    inputs = a, levels[..., ::2] | levels[..., 1::2] << 4, factors, np.full((64, 32), 0x22, np.uint8)
    check_contrib(
        "MatMulNBits", *inputs, K=2048, N=64, block_size=32, expected=expected.astype(real),
        constants=[1, 2, 3], dynamic={0: [0]}, rtol=0, atol=tolerance * np.abs(expected).max(), build=True,
    )  # fmt: skip


@pytest.mark.parametrize("zeros", ["none", "packed"])
@pytest.mark.parametrize("real", [np.float32, np.float16])
def test_weights_stay_4_bit(real, zeros):
    inputs = n_bits_inputs(np.random.default_rng(0), (1, 2), 2048, 1024, 4, 128, real, zeros)
    attributes = {"K": 2048, "N": 1024, "block_size": 128}
    check_contrib("MatMulNBits", *inputs, constants=[1, 2, 3], dynamic=False, atol=1e-2, **attributes)
    model, feeds = node_model(
        "MatMulNBits", inputs, attributes, opset=1, domain="com.microsoft", outputs=1, constants=[1, 2, 3]
    )
    assert build_for(imported(model), feeds).nbytes < 1.3 * inputs[1].nbytes


@given(
    generators,
    st.sampled_from([2, 4, 8]),
    st.booleans(),
    st.sampled_from([(), (3,), (2, 2)]),
    st.sampled_from([7, 999]),
)
def test_gather_packed_bytes(rng, bits, zeros, shape, rows):
    zero_points = steps(rng, np.uint8, (rows, -(-5 * bits // 8))) if zeros else None
    inputs = steps(rng, np.uint8, (rows, 10 * bits)), rng.integers(-rows, rows, shape), scales(rng, (rows, 5))
    check_contrib("GatherBlockQuantized", *inputs, zero_points, bits=bits, block_size=16, constants=[0, 2, 3])


@given(
    generators, st.sampled_from([ml_dtypes.int4, ml_dtypes.uint4]), st.integers(0, 1), st.integers(0, 1), st.booleans()
)
def test_gather_4_bit_numbers(rng, dtype, gather_axis, quantize_axis, zeros):
    grid = [40, 40]
    grid[quantize_axis] = 3
    inputs = steps(rng, dtype, (40, 40)), np.array([39, -40, 17]), scales(rng, grid)
    check_contrib(
        "GatherBlockQuantized", *inputs, steps(rng, dtype, grid) if zeros else None,
        block_size=16, gather_axis=gather_axis, quantize_axis=quantize_axis, constants=[0, 2, 3],
    )  # fmt: skip


def test_gather_out_of_range_gives_zeros():
    inputs = np.full((2, 16), 130, np.uint8), np.array([1, 2, -3]), np.ones((2, 1), np.float32)
    expected = np.repeat(np.array([[2], [0], [0]], np.float32), 16, 1)
    check_contrib("GatherBlockQuantized", *inputs, bits=8, block_size=16, constants=[0, 2], expected=expected)


@given(generators, st.sampled_from(BYTES), st.sampled_from([(), (4,)]), st.booleans())
def test_products_with_float_results(rng, dtype, grid, full):
    b, b_scale = steps(rng, dtype, (9, 4)), scales(rng, grid)
    b_zero, bias = (steps(rng, dtype, grid), scales(rng, 4)) if full else (None, None)
    x, a = rng.normal(0, 1, (2, 3, 9)).astype(np.float32), steps(rng, np.uint8, (2, 3, 9))
    check_contrib("DynamicQuantizeMatMul", x, b, b_scale, b_zero, bias, constants=range(1, 5), atol=1e-4)
    inputs = a, b, scales(rng), b_scale, steps(rng, np.uint8), b_zero, bias
    check_contrib("MatMulIntegerToFloat", *inputs, constants=[1, 3, 5, 6], atol=1e-4)


@given(generators, st.booleans(), st.booleans(), st.sampled_from([(), (4,)]), st.booleans())
def test_qgemm(rng, transA, transB, grid, quantized):
    a = steps(rng, np.uint8, (6, 3) if transA else (3, 6)), scales(rng), steps(rng, np.uint8)
    b = steps(rng, np.uint8, (4, 6) if transB else (6, 4)), scales(rng, grid), steps(rng, np.uint8, grid)
    y = (scales(rng) * 20, steps(rng, np.uint8)) if quantized else ()
    inputs = *a, *b, np.arange(4, dtype=np.int32) * 99, *y
    check_contrib("QGemm", *inputs, alpha=0.5, transA=int(transA), transB=int(transB), constants=range(1, 9))


@pytest.mark.parametrize("dtype", BYTES, ids=str)
@pytest.mark.parametrize(
    ("operator", "operands", "attributes"),
    [
        ("QLinearAdd", 2, {}),
        ("QLinearMul", 2, {}),
        ("QLinearSigmoid", 1, {}),
        ("QLinearLeakyRelu", 1, {"alpha": 0.3}),
        ("QLinearGlobalAveragePool", 1, {"channels_last": 1}),
        ("QLinearAveragePool", 1, {"kernel_shape": [2, 2], "pads": [1, 0, 1, 0]}),
    ],
)
def test_qlinear_family(operator, operands, attributes, dtype):
    rng = np.random.default_rng(1)
    inputs = [one for _ in range(operands) for one in (steps(rng, dtype, (1, 2, 3, 4)), scales(rng), steps(rng, dtype))]
    inputs += [scales(rng), steps(rng, dtype)]
    check_contrib(operator, *inputs, constants=[i for i, one in enumerate(inputs) if not one.ndim], **attributes)


@pytest.mark.parametrize("opset", [11, 13])
def test_qlinear_softmax(opset):
    x = steps(np.random.default_rng(0), np.uint8, (2, 3, 4))
    powers = np.exp(x * np.float32(0.02))
    expected = np.rint(powers / powers.sum(1 if opset == 13 else (1, 2), keepdims=True) * 256).astype(np.uint8)
    model, feeds = node_model(
        "QLinearSoftmax", [x, 0.02, np.uint8(9), 1 / 256, np.uint8(0)], {"opset": opset, "axis": 1},
        opset=1, domain="com.microsoft", outputs=1, constants=range(1, 5),
    )  # fmt: skip
    check(model, feeds, {model.graph.output[0].name: expected}, build=False)


def test_qlinear_concat_where_and_mean():
    rng = np.random.default_rng(0)
    x, y = ([steps(rng, np.uint8, (2, 3)), scales(rng), steps(rng, np.uint8)] for _ in range(2))
    result = np.float32(0.1), np.uint8(120)
    check_contrib("QLinearConcat", *result, *x, *y, axis=1, dynamic=False)
    check_contrib("QLinearWhere", rng.random((2, 3)) < 0.5, *x, *y, *result)
    mean = np.rint(((x[0] - np.float32(x[2])) * x[1]).mean(1) / result[0] + result[1]).astype(np.uint8)
    check_contrib("QLinearReduceMean", *x, *result, axes=[1], keepdims=0, expected=mean)


def test_quantize_and_dequantize():
    check_contrib("QuantizeLinear", np.array([-3.0, 0.26, 9e3], np.float32), 0.125, np.uint16(7))
    check_contrib("DequantizeLinear", np.array([-3, 9], np.int16), 0.125, np.int16(7))


def test_qattention():
    rng = np.random.default_rng(0)
    inputs = steps(rng, np.uint8, (2, 3, 8)), steps(rng, np.uint8, (8, 24)), scales(rng, 24), 0.01, scales(rng, 24) / 8
    others = np.array([3, 2], np.int32), np.uint8(120), steps(rng, np.uint8, 24)
    check_contrib("QAttention", *inputs, *others, num_heads=2, constants=[1, 2, 4, 7], dynamic=False, atol=1e-3)


def test_qembed_layer_normalization():
    rng = np.random.default_rng(0)
    ids, segments = (rng.integers(0, count, (2, 3)).astype(np.int32) for count in (9, 2))
    tables = [steps(rng, np.uint8, shape) for shape in ((9, 4), (5, 4), (2, 4), 4, 4)]
    parameters = [scales(rng) for _ in tables] + [steps(rng, np.uint8) for _ in tables]
    inputs = ids, segments, *tables, np.ones_like(ids), *parameters
    check_contrib("QEmbedLayerNormalization", *inputs, outputs=2, constants={*range(2, 18)} - {7}, atol=1e-4)


@pytest.mark.parametrize(("direction", "per_gate"), [("forward", False), ("bidirectional", True)])
def test_dynamic_quantize_lstm(direction, per_gate):
    rng, count = np.random.default_rng(0), 1 + (direction == "bidirectional")
    grid = (count, 12) if per_gate else (count,)
    w, r = (steps(rng, np.int8, (count, size, 12)) for size in (5, 3))
    parameters = [one for _ in "wr" for one in (scales(rng, grid) / 4, np.zeros(grid, np.int8))]
    inputs = rng.normal(0, 1, (4, 1, 5)).astype(np.float32), w, r, scales(rng, (count, 24)), *[None] * 4, *parameters
    check_contrib(
        "DynamicQuantizeLSTM", *inputs, hidden_size=3, direction=direction, outputs=3,
        constants=range(1, 12), dynamic=[0], atol=2e-3, build=True,
    )  # fmt: skip


def test_gather_from_a_large_fp4_table():
    rng, rows = np.random.default_rng(0), np.array([299, 4])
    table, scale = steps(rng, ml_dtypes.float4_e2m1fn, (300, 256)), scales(rng, (300, 1))
    expected = (table.astype(np.float32) * scale)[rows]
    check_contrib("GatherBlockQuantized", table, rows, scale, block_size=0, constants=[0, 2], expected=expected)
