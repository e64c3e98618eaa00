"""Every public function against numpy's of the same name."""

import inspect
import math

import numpy as np
import pytest
from arrays.agreement import agree, agree_as_drawn
from drawing import draws
from hypothesis import given, settings

from onnx2trt_py import arrays as xp

pytestmark = pytest.mark.skipif(not hasattr(np, "cumulative_sum"), reason="needs a numpy with the standard's names")
few = settings(max_examples=max(settings.default.max_examples // 2, 3))

ON_FLOATS = [
    "abs",
    "acos",
    "acosh",
    "asin",
    "asinh",
    "atan",
    "atanh",
    "ceil",
    "cos",
    "cosh",
    "exp",
    "expm1",
    "floor",
    "isfinite",
    "isinf",
    "isnan",
    "log",
    "log10",
    "log1p",
    "log2",
    "negative",
    "positive",
    "reciprocal",
    "round",
    "sign",
    "signbit",
    "sin",
    "sinh",
    "sqrt",
    "square",
    "tan",
    "tanh",
    "trunc",
    "logical_not",
]
ON_TWO_NUMBERS = [
    "add",
    "subtract",
    "multiply",
    "divide",
    "floor_divide",
    "remainder",
    "fmod",
    "maximum",
    "minimum",
    "equal",
    "not_equal",
    "less",
    "less_equal",
    "greater",
    "greater_equal",
    "logical_and",
    "logical_or",
    "logical_xor",
]
ON_TWO_FLOATS = ["atan2", "copysign", "hypot", "logaddexp"]
ON_BITS = ["bitwise_and", "bitwise_or", "bitwise_xor"]
REDUCTIONS = ["sum", "max", "min", "mean", "all", "any", "var", "std", "count_nonzero"]


def calls(names, **keywords):
    return {name: lambda xp, *inputs, name=name: getattr(xp, name)(*inputs, **keywords) for name in names}


@few
@given(draws)
def test_functions_of_one_float(draw):
    agree_as_drawn(draw, calls(ON_FLOATS), draw.tensor(draw.shape(), ["float32"]) / np.float32(4))


@few
@given(draws)
def test_functions_of_two_numbers_promote(draw):
    shape, types = draw.shape(), ["float32", "int32", "int64", "int16"]
    agree_as_drawn(draw, calls(ON_TWO_NUMBERS), draw.tensor(shape, types), draw.tensor(shape[-1:], types) * 2 + 1)


def test_special_floats():
    numbers = np.float32([-np.inf, -3e20, -2, -0.0, 0, 1e-20, 0.5, 2, 3e20, np.inf])
    agree(calls(ON_TWO_FLOATS), numbers[:, None], numbers[None])
    agree({"exact": lambda xp, x: xp.floor(xp.log2(x))}, np.float32(2.0 ** np.arange(-100, 100)))


@few
@given(draws)
def test_bits(draw):
    shape, types = draw.shape(max_rank=3), [draw.choice("int32", "int64", "uint8", "int16")]
    cases = calls([*ON_BITS, "bitwise_left_shift", "bitwise_right_shift", "pow"]) | {
        "bitwise_invert": lambda xp, a, b: xp.bitwise_invert(a),
        "operators": lambda xp, a, b: (a & 5, 3 | a, a ^ b, ~a, a << 2, a >> b, 1 << b),
    }
    agree_as_drawn(draw, cases, draw.tensor(shape, types), draw.tensor(shape, types, 0, 4))


@few
@given(draws)
def test_reductions(draw):
    x = draw.tensor(draw.shape(), ["float32", "int32", "uint8", "bool"])
    axis, keepdims = draw.choice(None, draw.axis(x.ndim)), draw.choice(False, True)
    axes = draw.choice(axis, tuple(draw.axes(x.ndim).tolist()))
    along = draw.axis(x.ndim)
    cases = calls(REDUCTIONS, axis=axes, keepdims=keepdims) | calls(["argmax", "argmin"], axis=axis, keepdims=keepdims)
    cases |= {
        "prod": lambda xp, x: xp.prod(xp.sign(x * 1), axis=axes, keepdims=keepdims),
        "correction": lambda xp, x: xp.var(xp.concat([x, x]), correction=1),
        "cumulative_sum": lambda xp, x: xp.cumulative_sum(x, axis=along, include_initial=keepdims),
        "cumulative_prod": lambda xp, x: xp.cumulative_prod(xp.sign(x * 1), axis=along, include_initial=keepdims),
        "diff": lambda xp, x: xp.diff(x, axis=along, n=2, prepend=x, append=x),
    }
    agree_as_drawn(draw, cases, x)


CREATION = {
    "asarray": lambda xp, x: (xp.asarray([[x[0, 0], 1], [2, x[-1, -1]]], dtype=xp.float32), xp.asarray(x.shape)),
    "astype": lambda xp, x: xp.astype(x, xp.int16),
    "arange": lambda xp, x: (xp.arange(x.shape[0]), xp.arange(x.size, 1, -2), xp.arange(0.5, x.shape[1], 0.25)),
    "linspace": lambda xp, x: (xp.linspace(-1, 1, x.shape[0]), xp.linspace(0, x.size, 4, endpoint=False)),
    "eye": lambda xp, x: (xp.eye(x.shape[0]), xp.eye(*x.shape, k=-1, dtype=xp.int32)),
    "full": lambda xp, x: (xp.full(x.shape, 7), xp.full(x.shape[0], x[0, 0])),
    "zeros": lambda xp, x: xp.zeros((x.shape[1], 2)),
    "ones": lambda xp, x: xp.ones(x.shape, dtype=xp.bool),
    "empty": lambda xp, x: xp.asarray(xp.empty((x.size, 2)).shape),
    "empty_like": lambda xp, x: xp.asarray(xp.empty_like(x).shape),
    "full_like": lambda xp, x: xp.full_like(x, 3),
    "zeros_like": lambda xp, x: xp.zeros_like(x, dtype=xp.int32),
    "ones_like": lambda xp, x: xp.ones_like(x),
    "tril": lambda xp, x: xp.tril(x, k=1),
    "triu": lambda xp, x: xp.triu(x, k=-1),
    "meshgrid": lambda xp, x: (*xp.meshgrid(x[0], x[:, 0], x[0, :2]), *xp.meshgrid(x[0], x[:, 0], indexing="ij")),
}
MANIPULATION = {
    "reshape": lambda xp, x: xp.reshape(x, (-1, x.shape[0])),
    "permute_dims": lambda xp, x: xp.permute_dims(x[None], (2, 0, 1)),
    "moveaxis": lambda xp, x: xp.moveaxis(x[None], (0, 1), (-1, 0)),
    "swapaxes": lambda xp, x: xp.swapaxes(x[None], 0, -1),
    "matrix_transpose": lambda xp, x: xp.matrix_transpose(x[None]),
    "expand_dims": lambda xp, x: xp.expand_dims(x, (0, -1)),
    "squeeze": lambda xp, x: xp.squeeze(x[:, None], 1),
    "broadcast_to": lambda xp, x: xp.broadcast_to(x, (2, *x.shape)),
    "broadcast_arrays": lambda xp, x: xp.broadcast_arrays(x[:, :1], x[0]),
    "broadcast_shapes": lambda xp, x: xp.asarray(xp.broadcast_shapes(x.shape, (3, 1, 1))),
    "concat": lambda xp, x: (xp.concat([x, x > 0], axis=1), xp.concat([x, x[0]], axis=None)),
    "stack": lambda xp, x: xp.stack([x, x[::-1]], axis=-1),
    "unstack": lambda xp, x: xp.unstack(xp.stack([x, x[::-1]], axis=1), axis=1),
    "split": lambda xp, x: (*xp.split(xp.concat([x, x]), 2), *xp.split(xp.concat([x, x], axis=1), [1], axis=1)),
    "flip": lambda xp, x: (xp.flip(x), xp.flip(x, axis=1)),
    "roll": lambda xp, x: (xp.roll(x, 7), xp.roll(x, (1, -2), axis=(0, 1)), xp.roll(x, x.shape[0] // 2, axis=1)),
    "tile": lambda xp, x: (xp.tile(x, (2,)), xp.tile(x, (2, 1, 3))),
    "repeat": lambda xp, x: (xp.repeat(x, 2, axis=1), xp.repeat(x, 3)),
    "pad": lambda xp, x: (xp.pad(x, 1, constant_values=1), xp.pad(x, ((0, 2), (x.shape[0], 0)), "edge")),
    "take": lambda xp, x: (xp.take(x, xp.asarray([0, -1]), axis=1), xp.take(x, xp.asarray([[-1]]))),
    "where": lambda xp, x: (xp.where(x > 0, x, 1), xp.where(x, 0.5, 2), xp.where(x > 0, 1, 0)),
    "clip": lambda xp, x: (xp.clip(x * 1, 1, 4), xp.clip(x * 1, max=2), xp.clip(x * 1, min=0.5)),
}
SEARCHING = {
    "argsort": lambda xp, x: xp.argsort(x, axis=0, stable=True),
    "sort": lambda xp, x: xp.sort(x),
    "take_along_axis": lambda xp, x: xp.take_along_axis(x, xp.argmax(x, axis=1, keepdims=True)[:1], axis=1),
    "searchsorted": lambda xp, x: [xp.searchsorted(xp.sort(x[0]), x, side=side) for side in ("left", "right")],
    "isin": lambda xp, x: xp.isin(x, x[:, :1], invert=True),
}
DATA_DEPENDENT = {
    "nonzero": lambda xp, x: xp.nonzero(x),
    "repeat": lambda xp, x: xp.repeat(x, xp.astype(x[:, 0] > 0, xp.int64) + 1, axis=0),
}
PRODUCTS = {
    "matmul": lambda xp, x: (xp.matmul(x, x[0]), x @ x.T, x.mT @ x, x[0] @ x[0]),
    "einsum": lambda xp, x: (xp.einsum("ij,kj->ik", x, x), xp.einsum("...j->...", x)),
    "tensordot": lambda xp, x: (xp.tensordot(x, x), xp.tensordot(x[None], x, axes=([1], [0]))),
    "vecdot": lambda xp, x: xp.vecdot(x, x[:, :1] + x, axis=0),
    "outer": lambda xp, x: xp.linalg.outer(x[0], x[:, 0]),
    "cross": lambda xp, x: xp.linalg.cross(xp.stack([x, x + 1, -x], axis=-1), xp.stack([x * x, x, x], axis=-1)),
    "diagonal": lambda xp, x: (xp.linalg.diagonal(x), xp.linalg.diagonal(xp.concat([x, x]), offset=-1)),
    "trace": lambda xp, x: xp.linalg.trace(x),
    "vector_norm": lambda xp, x: [xp.linalg.vector_norm(x, axis=1, ord=order) for order in (0, 1, 2, 3, -np.inf)],
    "matrix_norm": lambda xp, x: [xp.linalg.matrix_norm(x, ord=order) for order in ("fro", 1, -1, np.inf)],
}
FAMILIES = {"creation": CREATION, "manipulation": MANIPULATION, "searching": SEARCHING, "products": PRODUCTS}


@pytest.mark.parametrize("family", FAMILIES)
@few
@given(draws)
def test_functions_of_a_matrix(family, draw):
    types = ["float32", "int32", "int64"] + ["float16", "uint8", "bool"] * (family == "manipulation")
    agree_as_drawn(draw, FAMILIES[family], draw.tensor(draw.shape(2, 2), types))


@pytest.mark.parametrize("name", DATA_DEPENDENT)
@few
@given(draws)
def test_sizes_that_data_decides(name, draw):
    agree_as_drawn(draw, {name: DATA_DEPENDENT[name]}, draw.tensor(draw.shape(2, 2), ["float32", "int32"], -1, 1))


@pytest.mark.parametrize("name", ["unique_all", "unique_counts", "unique_inverse", "unique_values"])
def test_sets(name):
    def found(xp, x):
        result = getattr(xp, name)(x)
        return np.sort(result) if isinstance(result, np.ndarray) else result  # numpy leaves the order open.

    agree({name: found}, np.random.default_rng(0).integers(-40, 40, (3, 100), np.int32))


@few
@given(draws)
def test_what_numpy_lacks(draw):
    x = draw.tensor(draw.shape(), ["float32"])
    axis = draw.axis(x.ndim)
    k, order = draw.integer(1, min(x.shape[axis], 9)), np.argsort(-x, axis, kind="stable")
    raised = np.exp(x.astype(np.float64))
    expected = {
        "erf": np.vectorize(math.erf)(x),
        "sigmoid": raised / (1 + raised),
        "softmax": raised / raised.sum(axis, keepdims=True),
        "top_k": (np.take_along_axis(x, order, axis).take(range(k), axis), order.take(range(k), axis)),
        "descending": order,
    }
    cases = calls(["erf", "sigmoid"]) | calls(["softmax"], axis=axis) | calls(["top_k"], k=k, axis=axis)
    cases["descending"] = lambda xp, x: xp.argsort(x, axis=axis, descending=True)
    for name, case in cases.items():  # Outside an import, with numpy.
        np.testing.assert_allclose(case(xp, x), expected[name], rtol=1e-4, atol=1e-6)
    agree_as_drawn(draw, cases, x, oracle=xp)


def test_data_types():
    assert xp.result_type(xp.int8, xp.uint8) == xp.int16
    assert xp.result_type(xp.float16, 1.0) == xp.float16
    assert xp.result_type(xp.int64, xp.float32) == xp.result_type(xp.int32, 0.5) == xp.float32
    assert xp.result_type(xp.float16, xp.bfloat16) == xp.float32
    assert xp.can_cast(xp.int16, xp.int32) and not xp.can_cast(xp.int32, xp.int16)
    assert (xp.finfo(xp.float16).max, xp.iinfo(xp.int8).min) == (65504, -128)
    assert xp.isdtype(xp.bfloat16, "real floating") and not xp.isdtype(xp.uint8, ("signed integer", xp.bool))


ABSENT = {"conj", "real", "imag", "nextafter", "from_dlpack", "__array_namespace_info__"}
NEEDS_DECOMPOSITION = [
    "cholesky",
    "det",
    "eig",
    "eigh",
    "eigvals",
    "eigvalsh",
    "inv",
    "matrix_power",
    "matrix_rank",
    "pinv",
    "qr",
    "slogdet",
    "solve",
    "svd",
    "svdvals",
]


def test_the_signatures_are_the_standards():
    strict = pytest.importorskip("array_api_strict")

    def parameters(function):
        found = inspect.signature(function).parameters.values()
        return [(one.name, one.kind, None if one.name == "device" else one.default) for one in found]

    for theirs, ours, absent in ((strict, xp, ABSENT), (strict.linalg, xp.linalg, NEEDS_DECOMPOSITION)):
        functions = {name for name in theirs.__all__ if inspect.isfunction(getattr(theirs, name))}
        standard = {name for name in functions if "array_api_strict" not in name}
        assert standard - set(ours.__all__) <= set(absent)
        for name in standard - set(absent):
            assert parameters(getattr(ours, name)) == parameters(getattr(theirs, name)), name
