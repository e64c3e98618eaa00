import ml_dtypes
import numpy as np
import onnx
import pytest
from helpers import imported, model_from
from hypothesis import given
from hypothesis import strategies as st

from onnx2trt_py.testing import check, check_node

SMALL_FLOATS = "float8_e4m3fn float8_e4m3fnuz float8_e5m2 float8_e5m2fnuz float6_e2m3fn float6_e3m2fn float4_e2m1fn"
INTEGERS = "int2 uint2 int4 uint4 int8 uint8 int16 uint16 int32 uint32 int64 uint64"
OTHERS = "bool float16 bfloat16 float32"
E8M0 = np.dtype(ml_dtypes.float8_e8m0fnu)


def types(*names):
    return [np.dtype(getattr(ml_dtypes, name, name)) for name in " ".join(names).split()]


def check_cast(x, expected, build=False, **attributes):
    """In the engine and on the host, exactly."""
    to = onnx.helper.np_dtype_to_tensor_dtype(expected.dtype)
    for constants in ([], [0]):
        check_node(
            "Cast", x, expected=expected, to=to, opset=28, constants=constants,
            rtol=0, atol=0, dynamic=False, build=build, **attributes,
        )  # fmt: skip


def with_neighbours(points):
    points = np.asarray(points, np.float32)
    return np.concatenate([points, np.nextafter(points, np.float32(np.inf)), np.nextafter(points, np.float32(-np.inf))])


@pytest.mark.parametrize("saturate", [0, 1])
@pytest.mark.parametrize("dtype", types(SMALL_FLOATS), ids=str)
def test_small_floats_round_at_every_boundary(dtype, saturate):
    info = ml_dtypes.finfo(dtype)
    numbers = np.arange(2**info.bits, dtype=np.uint8).view(dtype).astype(np.float32)
    numbers = np.unique(numbers[np.isfinite(numbers)])
    beyond = numbers[-1] + (numbers[-1] - numbers[-2])
    numbers = np.array([-beyond, *numbers, beyond])
    x = with_neighbours([*numbers, *(numbers[1:] + numbers[:-1]) / 2, 1e30, -1e30, np.inf, -np.inf, np.nan])
    with np.errstate(all="ignore"):
        expected = (np.clip(x, float(info.min), float(info.max)) if saturate else x).astype(dtype)
    check_cast(x, expected, saturate=saturate)


@pytest.mark.parametrize("mode", ["up", "down", "nearest"])
def test_powers_of_two(mode):
    powers = np.exp2(np.arange(-126.0, 127))
    x = with_neighbours([*powers, *powers * 1.5])
    fraction, exponent = np.frexp(x.astype(np.float64))
    rises = {"up": fraction > 0.5, "down": False, "nearest": fraction >= 0.75}[mode]
    check_cast(x, np.exp2(exponent - 1.0 + rises).astype(E8M0), round_mode=mode)


def test_powers_of_two_out_of_range():
    x = np.array([0, 1e-44, 3e38, np.inf, np.nan], np.float32)
    check_cast(x, np.array([0, 0, 254, 254, 255], np.uint8).view(E8M0), build=True)
    check_cast(x, np.full(5, 255, np.uint8).view(E8M0), saturate=0, round_mode="nearest")


@given(st.sampled_from(types(INTEGERS)), st.sampled_from(types(INTEGERS)), st.data())
def test_integers_wrap(source, target, data):
    low, high = int(ml_dtypes.iinfo(source).min), int(ml_dtypes.iinfo(source).max)
    numbers = [low, high, *data.draw(st.lists(st.integers(low, high), max_size=4))]
    first, count = int(ml_dtypes.iinfo(target).min), 2 ** ml_dtypes.iinfo(target).bits
    check_cast(np.array(numbers, source), np.array([(n - first) % count + first for n in numbers], target))


@given(
    st.sampled_from(types(SMALL_FLOATS, INTEGERS, OTHERS)),
    st.sampled_from(types(SMALL_FLOATS, INTEGERS, OTHERS)),
    st.lists(st.integers(0, 3), max_size=3),
)
def test_any_pair_in_any_shape(source, target, shape):
    numbers = np.random.default_rng(0).integers(0, 2, shape).astype(np.float32)
    check_cast(np.asarray(numbers.astype(source)), np.asarray(numbers.astype(target)), build=True)


def test_uint64_and_floats():
    # The third and fourth lie on and just above a tie, which a lost lowest bit would confuse.
    x = np.array([0, 2**63 - 1, 2**63 + 2**39, 2**63 + 2**39 + 1, 2**64 - 1, 12345], np.uint64)
    check_cast(x, np.array([0, 2**63, 2**63, 2**63 + 2**40, 2**64, 12345], np.float32), build=True)
    check_cast(np.array([1.9, 2**63, 2**64 - 2**40], np.float32), np.array([1, 2**63, 2**64 - 2**40], np.uint64))


@pytest.mark.parametrize(
    ("declared", "bound"),
    [
        ("float8e4m3fn[3]", "FP8"),
        ("int4[N,2]", "INT4"),
        ("float4e2m1[4]", "FP4"),
        ("int4[3]", "INT32"),
        ("int4[N]", "INT32"),
        ("uint4[2]", "INT32"),
        ("uint8[2]", "UINT8"),
        ("float8e5m2[2]", "FLOAT"),
    ],
)
def test_binding_types(declared, bound):
    network = imported(model_from(f"g ({declared} x) => ({declared} y) {{ y = Identity(x) }}", 23))
    assert network.get_input(0).dtype.name == network.get_output(0).dtype.name == bound


@pytest.mark.parametrize("dtype", types("int2 uint2 int4 uint4"), ids=str)
def test_floats_beyond_tiny_integers_agree_with_the_reference(dtype):
    x = np.arange(-20, 21).astype(np.float32)
    with np.errstate(invalid="ignore"):
        check_cast(x, x.astype(dtype))


@pytest.mark.parametrize("dtype", types("uint8 int8 int4 float8_e4m3fn float4_e2m1fn"), ids=str)
def test_one_narrow_value_under_several_output_names(dtype):
    code, x = onnx.helper.np_dtype_to_tensor_dtype(dtype), np.array([1, 3], np.float32)
    name, narrow = onnx.TensorProto.DataType.Name(code).lower(), x.astype(dtype)
    outputs = ", ".join(f"{name}[2] {output}" for output in "abcdef")
    text = f"""g (float[2] x, {name}[2] given) => ({outputs}) {{
        a = Cast<to={code}>(x)  b = Identity(a)
        c = Identity(constant)  d = Identity(c)
        e = Identity(given)  f = Identity(e)
    }}"""
    model = model_from(text, 23, constant=narrow)
    check(model, {"x": x, "given": narrow}, dict.fromkeys("abcdef", narrow), dynamic=False)
