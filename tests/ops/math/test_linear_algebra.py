import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from onnx2trt_py import converter
from onnx2trt_py.arrays.primitives.integer_products import bounded_matmul
from onnx2trt_py.testing import check, check_node

generators = st.integers(0, 2**32).map(np.random.default_rng)
sizes = st.integers(1, 4)
leading = st.sampled_from([None, (), (1,), (3,), (2, 1)])  # None makes the operand a vector.


def draw(rng, dtype, shape):
    if np.dtype(dtype).kind == "f":
        return np.asarray(rng.standard_normal(shape), dtype)
    return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype)


@given(st.sampled_from(["f4", "f2", "i4", "i8", "u4"]), leading, leading, sizes, sizes, sizes, generators)
def test_matmul(dtype, left, right, rows, inner, columns, rng):
    a = draw(rng, dtype, (inner,) if left is None else (*left, rows, inner))
    b = draw(rng, dtype, (inner,) if right is None else (*right, inner, columns))
    check_node("MatMul", a, b, expected=a @ b, build=False)


@pytest.mark.parametrize("dtype", ["i4", "u8"])
def test_large_integer_products_are_exact(dtype):
    rng = np.random.default_rng(0)
    a, b = draw(rng, dtype, (2, 9, 601)), draw(rng, dtype, (601, 11))
    check_node("MatMul", a, b, expected=a @ b, build=False)


def test_long_sums_of_bytes_do_not_round():
    @converter("Product", domain="test", register=False)
    def product(ctx, a, b):
        return bounded_matmul(a, b, 255 * 255)

    rng = np.random.default_rng(0)
    a, b = (rng.integers(250, 256, shape, np.int32) for shape in ((33, 3001), (3001, 17)))
    check_node("Product", a, b, domain="test", expected=a @ b, converters=[product])


@given(st.sampled_from(["f4", "i4"]), st.booleans(), st.booleans(), st.sampled_from([(), (4,), (2, 1)]), generators)
def test_gemm(dtype, flip_a, flip_b, bias_shape, rng):
    a, b, c = (draw(rng, dtype, shape) for shape in ((2, 3), (3, 4), bias_shape))
    operands, flips = (a.T if flip_a else a, b.T if flip_b else b, c), {"transA": int(flip_a), "transB": int(flip_b)}
    check_node("Gemm", *operands, alpha=2.0, beta=-3.0, expected=2 * (a @ b) + np.multiply(c, -3), build=False, **flips)


@given(st.lists(st.text("abcD", max_size=3), min_size=1, max_size=4), st.sampled_from(["f4", "i8"]), generators)
def test_einsum_of_any_terms(terms, dtype, rng):
    lengths = dict(zip("abcD", rng.integers(1, 4, 4), strict=True))
    operands = [draw(rng, dtype, [lengths[label] for label in term]) for term in terms]
    output = "".join(label for label in rng.permutation(sorted(set("".join(terms)))) if rng.random() < 0.5)
    for equation in (",".join(terms), f"{', '.join(terms)} -> {output}"):
        check_node("Einsum", *operands, equation=equation, expected=np.einsum(equation, *operands), build=False)


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("...ij,...jk", [(2, 1, 3, 4), (1, 5, 4, 2)]),
        ("i...i->...i", [(3, 2, 4, 3)]),
        ("bhqd,bhkd->bhqk", [(2, 3, 4, 5), (2, 3, 6, 5)]),
        ("ij,jk->ki", [(2, 1), (3, 4)]),
        ("i,j,ij->", [(2,), (3,), (2, 3)]),
        ("abcdef,cdefgh->abgh", [(2,) * 6, (2,) * 6]),
    ],
)
def test_einsum(equation, shapes):
    operands = [draw(np.random.default_rng(0), "f4", shape) for shape in shapes]
    check_node("Einsum", *operands, equation=equation, expected=np.einsum(equation, *operands), build=False)


@pytest.mark.parametrize("equation", ["ij,jk", "ijk", "ij->ii", "ij->k", "i1", "......", "ii"])
def test_einsum_refuses_wrong_equations(equation):
    # As text, because ONNX's shape inference never returns from some of these.
    with pytest.raises(AssertionError, match="the import fails"):
        check(f'g (float[2,3] x) => (float y) {{ y = Einsum <equation = "{equation}"> (x) }}', expected={"y": 0.0})


@given(st.integers(1, 9), st.sampled_from([(), (3,), (2, 2)]), generators)
def test_det(size, batch, rng):
    x = draw(rng, "f4", (*batch, size, size))
    check_node("Det", x, expected=np.linalg.det(x), rtol=1e-3, build=False)


def test_det_pivots_and_survives_singular_matrices():
    x = np.stack([np.eye(5)[[1, 0, 3, 4, 2]], np.ones((5, 5)), np.zeros((5, 5))]).astype("f4")
    check_node("Det", x, expected=[-1.0, 0.0, 0.0])
