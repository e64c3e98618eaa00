import math

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import mutually_broadcastable_shapes

from onnx2trt_py import converter
from onnx2trt_py.testing import check_node

INTEGERS = ["int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"]
FLOATS = [np.float32, np.float16, ml_dtypes.bfloat16]
pairs = mutually_broadcastable_shapes(num_shapes=2, max_dims=3, max_side=4).map(lambda shapes: shapes.input_shapes)
generators = st.integers(0, 2**32).map(np.random.default_rng)
constants = st.sampled_from([(), (0,), (1,), (0, 1)])


def integers(rng, dtype, shape):
    """Of every magnitude, the extremes included."""
    info = np.iinfo(dtype)
    values = rng.integers(info.min, info.max, shape, dtype, True) >> rng.integers(0, info.bits, shape, dtype)
    return np.where(rng.random(shape) < 0.2, rng.choice(np.array([info.min, info.max], dtype), shape), values)


def any_floats(rng, dtype, count):
    bits = integers(rng, f"i{np.dtype(dtype).itemsize}", count) ^ rng.integers(0, 2**31, count).astype(
        f"i{np.dtype(dtype).itemsize}"
    )
    special = np.array([0.0, -0.0, np.inf, -np.inf, np.nan, 1, 0.1, -2], dtype)
    return np.concatenate([bits.view(dtype), special, rng.choice(special, 32)])


def exactly(function, a, b, dtype):
    """In Python's integers, and then wrapped."""
    result = np.frompyfunc(lambda x, y: function(int(x), int(y)) % 2**64, 2, 1)(a, b)
    return np.asarray(result, np.uint64).astype(dtype)


def truncated(a, b):
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


EXACT = [
    ("Add", {}, int.__add__),
    ("Sub", {}, int.__sub__),
    ("Mul", {}, int.__mul__),
    ("Div", {}, truncated),
    ("Mod", {}, int.__mod__),
    ("Mod", {"fmod": 1}, lambda a, b: a - truncated(a, b) * b),
    ("Max", {}, max),
    ("Min", {}, min),
    ("BitwiseAnd", {}, int.__and__),
    ("BitwiseOr", {}, int.__or__),
    ("BitwiseXor", {}, int.__xor__),
    ("Less", {}, int.__lt__),
    ("GreaterOrEqual", {}, int.__ge__),
    ("Equal", {}, int.__eq__),
]


@pytest.mark.parametrize("dtype", INTEGERS)
@given(case=st.sampled_from(EXACT), shapes=pairs, constants=constants, rng=generators)
def test_integer_operators_broadcast_and_wrap(dtype, case, shapes, constants, rng):
    operator, attributes, function = case
    a, b = (integers(rng, dtype, shape) for shape in shapes)
    if operator in ("Div", "Mod"):
        b = np.where((b == 0) | (b == -1), np.array(3, dtype), b)
    expected = exactly(function, a, b, bool if operator in ("Less", "GreaterOrEqual", "Equal") else dtype)
    check_node(operator, a, b, expected=expected, constants=constants, build=False, **attributes)


@pytest.mark.parametrize(("operator", "attributes", "function"), EXACT)
def test_uint64_is_unsigned_over_its_whole_range(operator, attributes, function):
    rng = np.random.default_rng(0)
    a, b = integers(rng, "uint64", 500), np.maximum(integers(rng, "uint64", 500), 1)
    expected = exactly(function, a, b, bool if operator in ("Less", "GreaterOrEqual", "Equal") else "uint64")
    check_node(operator, a, b, expected=expected, build=False, dynamic=False, **attributes)


@pytest.mark.parametrize("dtype", INTEGERS)
def test_shifts_and_unary_operators_on_integers(dtype):
    x, bits = integers(np.random.default_rng(0), dtype, (20, 1)), np.iinfo(dtype).bits
    amounts = np.arange(-2, bits + 3).astype(dtype)
    for direction, shift in (("LEFT", int.__lshift__), ("RIGHT", int.__rshift__)):
        expected = exactly(lambda a, b, shift=shift: shift(a, b if 0 <= b < bits else bits), x, amounts, dtype)
        check_node("BitShift", x, amounts, direction=direction, opset=28, expected=expected, build=False, dynamic=False)
    for operator, function in (("BitwiseNot", np.invert), ("Abs", np.abs), ("Sign", np.sign)):
        check_node(operator, x, expected=function(x), build=False, dynamic=False)


@given(st.sampled_from(["int32", "int64"]), st.sampled_from(["int32", "int64", "uint8"]), pairs, constants, generators)
def test_integer_powers_are_exact(dtype, exponent_type, shapes, constants, rng):
    base, exponent = rng.integers(-12, 13, shapes[0], dtype), rng.integers(0, 64, shapes[1], exponent_type)
    check_node("Pow", base, exponent, expected=exactly(pow, base, exponent, dtype), constants=constants, build=False)


def test_powers_of_mixed_types():
    check_node("Pow", [1, -1, -1, 2, -1, 0], [-3, -3, -4, -1, 1001, 64], expected=[1, -1, 1, 0, -1, 0])
    check_node("Pow", [3, 49, 10, 2], [39.0, 0.5, 0.5, -1.0], expected=[3**39, 7, 3, 0], build=False)
    check_node("Pow", np.float16([-1, -1]), [2049, 2050], expected=np.float16([-1, 1]), build=False)


@pytest.mark.parametrize("fmod", [0, 1])
@pytest.mark.parametrize("dtype", FLOATS)
def test_float_remainders_are_exact(dtype, fmod):
    rng = np.random.default_rng(0)
    a, b = any_floats(rng, dtype, 100)[:, None], any_floats(rng, dtype, 100)
    with np.errstate(all="ignore"):
        expected = (np.fmod if fmod else np.mod)(a.astype(np.float32), b.astype(np.float32)).astype(dtype)
    (result,) = check_node("Mod", a, b, fmod=fmod, opset=28, expected=expected, rtol=0, atol=0, build=False)
    zeros = expected.astype(np.float32) == 0
    assert np.array_equal(np.signbit(result[zeros]), np.signbit(expected[zeros]))


@pytest.mark.parametrize(
    ("dtype", "code", "bits_code"),
    [(np.float32, 1, 12), (np.float16, 10, 4), (ml_dtypes.bfloat16, 16, 4), (ml_dtypes.float8_e5m2, 19, 2)],
)
def test_bit_cast_of_floats(dtype, code, bits_code):
    x = any_floats(np.random.default_rng(0), dtype, 2000)
    with np.errstate(invalid="ignore"):
        x = np.where(np.isnan(x), np.array(np.nan, dtype), x)
    bits = x.view(f"u{x.itemsize}")
    check_node("BitCast", x, to=bits_code, expected=bits, build=False)
    check_node("BitCast", bits, to=code, expected=x, rtol=0, atol=0, build=False)


@given(
    st.sampled_from(["Add", "Sub", "Mul", "Div", "Max", "Min", "Sum", "Mean", "Greater", "LessOrEqual", "Equal"]),
    st.sampled_from([np.float32, np.float16]),
    st.sampled_from([13, 16, 23]),
    pairs,
    constants,
    generators,
)
def test_float_operators(operator, dtype, opset, shapes, constants, rng):
    a, b = (np.asarray(rng.integers(-4, 4, shape) + 0.25, dtype) for shape in shapes)
    check_node(operator, a, b, opset=opset, constants=constants, build=False)


UNARY = "Abs Neg Sign Reciprocal Sqrt Exp Log Erf Ceil Floor Round IsNaN IsInf Sin Cos Tan Asin Acos Atan Sinh Cosh"


@pytest.mark.parametrize("operator", [*UNARY.split(), "Asinh", "Acosh", "Atanh"])
def test_folding_agrees_with_the_layer(operator):
    x = np.float32([-2.5, -0.5, 0, 0.3, 0.5, 1, 1.5, 7, np.inf, -np.inf, np.nan])
    (computed,) = check_node(operator, x, opset=21, build=False, dynamic=False)
    check_node(operator, x, expected=computed, constants=[0], build=False)


@pytest.mark.parametrize(("negative", "positive"), [(0, 0), (0, 1), (1, 0)])
def test_is_inf_by_sign(negative, positive):
    check_node("IsInf", [math.inf, -math.inf, math.nan, -1], detect_negative=negative, detect_positive=positive)


def test_clip():
    x = np.float32([-3, 0.5, 9, np.inf])
    check_node("Clip", x, opset=7, min=-1.0, max=2.0, build=False)
    check_node("Clip", x, 2.0, 1.0, build=False)
    check_node("Clip", x, None, 1.0, constants=[2], build=False)
    check_node("Clip", np.uint64([0, 7, 2**63 + 1]), np.uint64(5), np.uint64(2**63), build=False)


def test_float16_meets_numbers_and_sizes_beyond_its_range():
    @converter("Scale", domain="test", register=False)
    def scale(ctx, x):
        return x / x.shape[0], x / 70_000, x * 1e-8

    x = np.full(70_000, 35_000, np.float16)
    expected = tuple(np.full_like(x, value) for value in (0.5, 0.5, 3.5e-4))
    check_node("Scale", x, domain="test", expected=expected, atol=0, converters=[scale], build=False)
    check_node("Mean", x[:1], x[:1], expected=x[:1], build=False)
