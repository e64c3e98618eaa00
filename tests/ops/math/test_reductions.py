import numpy as np
import pytest
from drawing import NUMBERS, draws
from hypothesis import given

from onnx2trt_py.testing import check, check_node


def check_reduction(draw, operator, x):
    axes, keepdims = draw.axes(x.ndim, 0), draw.integer(0, 1)
    if draw.integer(0, 3):
        draw.check(operator, x, axes, keepdims=keepdims)
    else:
        draw.check(operator, x, axes=axes.tolist() or None, keepdims=keepdims, opset=11)


@pytest.mark.parametrize("operators", ["Sum Mean L1 SumSquare", "Max Min"])
@given(draws)
def test_exact_reductions(operators, draw):
    check_reduction(draw, "Reduce" + draw.choice(*operators.split()), draw.tensor(draw.shape(0), NUMBERS))


@given(draws)
def test_rounded_reductions(draw):
    x = draw.random.uniform(0.8, 1.2, draw.shape(0)).astype(np.float32)
    check_reduction(draw, "Reduce" + draw.choice("Prod", "L2", "LogSum", "LogSumExp"), x)


@pytest.mark.parametrize(
    ("name", "neutral"),
    [("Sum", 0), ("Prod", 1), ("Max", -np.inf), ("Min", np.inf), ("L2", 0), ("LogSumExp", -np.inf)],
)
def test_an_empty_set_gives_the_neutral_element(name, neutral):
    expected = np.full((2, 1), neutral, np.float32)
    check_node("Reduce" + name, np.zeros((2, 0), np.float32), [1], constants=[1], expected=expected)


def test_an_empty_set_gives_the_limit_of_a_narrow_type():
    check_node("ReduceMin", np.zeros((2, 0), np.uint8), keepdims=0, expected=np.uint8(255))


@pytest.mark.parametrize(
    ("name", "x", "expected"),
    [
        ("LogSumExp", np.float32([1000, 1000]), 1000 + np.log(2)),
        ("LogSumExp", np.float32([-np.inf, -np.inf]), -np.inf),
        ("LogSumExp", np.float32([np.inf, 1]), np.inf),
        ("L2", np.float16([3000, 4000]), 5000),
        ("L2", np.int32([3 * 100_000_001, 4 * 100_000_001]), 5 * 100_000_001),
        ("L2", np.int32([0, 0]), 0),
        ("Mean", np.int32([-(2**31), 1 - 2**31]), 1 - 2**31),
        ("Sum", np.int64([2**60, 1]), 2**60 + 1),
        ("Max", np.uint64([2**63 + 1, 5]), 2**63 + 1),
        ("Min", np.uint64([2**63 + 1, 5]), 5),
        ("Min", np.array([True, False]), False),
    ],
)
def test_extreme_values(name, x, expected):
    check_node("Reduce" + name, x, keepdims=0, dynamic=False, expected=np.array(expected, x.dtype))


def test_no_axes_leave_only_the_element_wise_step():
    check_node("ReduceSumSquare", np.float32([-2, 3]), noop_with_empty_axes=1, expected=np.float32([4, 9]))


@given(draws)
def test_cumulative_sum(draw):
    x = draw.tensor(draw.shape(empty=True), NUMBERS)
    draw.check("CumSum", x, draw.axis(x.ndim), exclusive=draw.integer(0, 1), reverse=draw.integer(0, 1))


@given(draws)
def test_cumulative_product(draw):
    x = draw.tensor(draw.shape(), ["float32", "int32", "int64"], -3, 3)
    attributes = {"exclusive": draw.integer(0, 1), "reverse": draw.integer(0, 1)}
    draw.check("CumProd", x, draw.axis(x.ndim), opset=26, **attributes)


@given(draws)
def test_losses(draw):
    batch, classes, *rest = shape = draw.shape(2)
    scores, labels = draw.tensor(shape, ["float32"]), draw.integers(0, classes - 1, (batch, *rest))
    ignored = draw.choice(None, -100)
    labels.flat[1::3] = ignored or 0
    weights = draw.choice(None, draw.tensor([classes], ["float32"], 1))
    operator = draw.choice("NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss")
    attributes = {"reduction": draw.choice("none", "sum", "mean"), "ignore_index": ignored}
    draw.check(operator, scores, labels, weights, opset=draw.choice(12, 13, 22), **attributes)


@pytest.mark.parametrize("join", ["a = Concat <axis = 0> (w, x)", "a = Pad (w, pads)"])
def test_two_reductions_with_a_change_of_length_between(join):
    check(
        f"""g (float[4,3] x) => (float[4,3] y) <int64[1] first = {{0}}, int64[4] pads = {{0, 0, 4, 0}}> {{
            b = Neg (x)  m = ReduceSum (b, first)  w = Add (x, m)  {join}  n = ReduceSum (a, first)  y = Add (w, n)
        }}"""
    )
