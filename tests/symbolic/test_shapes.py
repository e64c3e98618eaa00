"""Run-time sizes: the algebra against Python's integers, and what folding saves."""

import operator

import numpy as np
import pytest
from helpers import imported, layers_of, model_from
from hypothesis import given, settings
from hypothesis import strategies as st

from onnx2trt_py import converter
from onnx2trt_py.symbolic import folding, shapes
from onnx2trt_py.testing import check, evaluate

# Each as the importer and as Python computes it. Divisors are kept away from zero.
OPERATIONS = [
    (operator.add, operator.add),
    (operator.sub, operator.sub),
    (operator.mul, operator.mul),
    (lambda a, b: a // (b * b + 1),) * 2,
    (lambda a, b: (a * 4 + b) // 2,) * 2,
    (lambda a, b: (a * 6 + 5) // -3,) * 2,
    (lambda a, b: a % 3 - b,) * 2,
    (lambda a, b: shapes.ceil_divide(a, b * 2 + 1), lambda a, b: -(-a // (b * 2 + 1))),
    (shapes.minimum, min),
    (shapes.maximum, max),
    (lambda a, b: shapes.maximum(a - shapes.minimum(a, b), 0), lambda a, b: max(a - min(a, b), 0)),
    (lambda a, b: shapes.maximum(shapes.maximum(a, 0) - b, 0), lambda a, b: max(max(a, 0) - b, 0)),
    (lambda a, b: shapes.minimum(a, b) + shapes.maximum(b - a, 0), lambda a, b: b),
    (shapes.less, operator.lt),
    (shapes.equal, operator.eq),
]
LEAVES = st.sampled_from(["rows", "columns", "given"]) | st.integers(-3, 3)
TREES = st.recursive(LEAVES, lambda inner: st.tuples(st.sampled_from(OPERATIONS), inner, inner), max_leaves=6)


def compute(tree, leaves, side):
    if isinstance(tree, tuple):
        return tree[0][side](compute(tree[1], leaves, side), compute(tree[2], leaves, side))
    return leaves.get(tree, tree)


@settings(max_examples=200)
@given(TREES, st.integers(0, 4), st.integers(0, 4), st.integers(-4, 4))
def test_sizes_agree_with_integers(tree, rows, columns, number):
    @converter("Sizes", domain="local", register=False)
    def sizes(ctx, x, n):
        return ctx.value([compute(tree, {"rows": x.shape[0], "columns": x.shape[1], "given": n.dim()}, 0)])

    network = imported("g (float[R,C] x, int64 n) => (int64[1] y) { y = local.Sizes(x, n) }", converters=[sizes])
    result = evaluate(network, {"x": np.zeros((rows, columns), np.float32), "n": np.array(number)})
    assert result["y"] == compute(tree, {"rows": rows, "columns": columns, "given": number}, 1)


def test_a_shape_chain_emits_one_layer():
    model = model_from(
        """g (float[B,S,12] x) => (float[B,S,3,4] y) {
            s = Shape(x)  b = Gather(s, zero)  n = Gather(s, one)
            b1 = Unsqueeze(b, first)  n1 = Unsqueeze(n, first)
            target = Concat <axis = 0> (b1, n1, heads)  y = Reshape(x, target)
        }""",
        zero=0,
        one=1,
        first=[0],
        heads=[-1, 4],
    )
    assert imported(model).num_layers == 1
    check(model, {"x": np.arange(120, dtype=np.float32).reshape(2, 5, 12)})


def test_constants_fold():
    model = model_from(
        "g (float[2] x) => (float[2] y) { a = Sqrt(w)  b = Mul(a, w)  y = Add(x, b) }", w=np.float32([4, 9])
    )
    network = imported(model)
    assert [layer.name for layer in layers_of(network)] == ["b", "node_of_y"]
    assert evaluate(network, {"x": np.zeros(2, np.float32)})["y"].tolist() == [8, 27]


def test_large_constants_do_not_fold():
    count = folding.MAX_FOLDED_ELEMENTS + 1
    model = model_from(f"g (float[1] x) => (float[{count}] y) {{ a = Neg(w)  y = Add(x, a) }}", w=np.ones(count, "f"))
    assert len(layers_of(imported(model), "UNARY")) == 1


def test_a_setting_may_come_from_any_computable_constant():
    model = model_from(
        """g (float[6] x) => (float[?,?] y) {
            product = MatMul(a, b)  rectified = Relu(product)  target = Cast <to = 7> (rectified)
            y = Reshape(x, target)
        }""",
        a=np.float32([1, 1]),
        b=np.float32([[1, 1], [1, 2]]),
    )
    assert tuple(imported(model).get_output(0).shape) == (2, 3)


@pytest.mark.parametrize(
    ("body", "exact"),
    [
        ("m = Mul(n, big)  narrow = Cast<to = 6>(m)", 8 * 1000000007),
        ("m = Mul(n, big)  d = Div(m, three)  narrow = Cast<to = 6>(d)", 8 * 1000000007 // 3),
        ("a = Cast<to = 6>(n)  b = Cast<to = 6>(big)  narrow = Mul(a, b)", 8 * 1000000007),
        ("a = Mul(n, some)  m = Mul(a, a)  narrow = Cast<to = 6>(m)", (8 * 9000) ** 2),
    ],
)
def test_int32_sizes_wrap_around(body, exact):
    text = f"g (float[N] x) => (int64[1] y) {{ n = Shape(x)  {body}  y = Cast<to = 7>(narrow) }}"
    model = model_from(text, big=1000000007, three=3, some=9000)
    check(model, {"x": np.zeros(8, np.float32)}, {"y": np.int64([exact]).astype(np.int32).astype(np.int64)})
