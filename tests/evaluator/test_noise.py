"""Nudged runs move what a GPU may move, and nothing else."""

import numpy as np
import pytest

from onnx2trt_py.compiler.importing import import_model
from onnx2trt_py.evaluator import evaluate
from onnx2trt_py.settings.record import Settings
from onnx2trt_py.testing.models import as_model

RANDOM = np.random.default_rng(0)


def runs(text, tf32=False, **feeds):
    network = import_model(as_model(text)[0])
    return [evaluate(network, feeds, tf32=tf32, nudge=nudge)["y"] for nudge in (None, *range(5))]


@pytest.mark.parametrize(("tf32", "low", "high"), [(False, 1e-7, 1e-5), (True, 1e-4, 2e-3)])
def test_a_product_moves_by_its_last_bits_and_a_pair_moves_oppositely(tf32, low, high):
    a, b = np.float32(RANDOM.standard_normal((2, 32, 32)))
    plain, _, up, down, *_ = runs("g (float[32,32] a, float[32,32] b) => (y) { y = MatMul(a, b) }", tf32, a=a, b=b)
    assert low < np.linalg.norm(up - plain) / np.linalg.norm(plain) < high
    assert np.corrcoef((up - plain).ravel(), (down - plain).ravel())[0, 1] < -0.3


@pytest.mark.parametrize("tail", ["y = Identity(p)", "t = Mul(p, k)  n = Cast<to = 7>(t)  y = Identity(p)"])
def test_a_split_product_moves_as_little_as_one_in_float32(tail):
    a, b = np.float32(RANDOM.standard_normal((2, 32, 32)))
    text = f"g (float[32,32] a, float[32,32] b) => (y) <float k = {{9}}> {{ p = MatMul(a, b)  {tail} }}"
    is_exact = "Cast" in tail  # It is then split although TF32 is allowed.
    network = import_model(as_model(text.replace("(y)", "(y, n)") if is_exact else text)[0], Settings(tf32=is_exact))
    for nudge in (1, 2):
        moved = evaluate(network, {"a": a, "b": b}, tf32=True, nudge=nudge)["y"] - a @ b
        assert 1e-6 < np.linalg.norm(moved) / np.linalg.norm(a @ b) < 1e-5


def test_arithmetic_on_whole_numbers_stays_exact():
    x = np.arange(300, dtype=np.float32)
    for y in runs("g (float[300] x) => (y) <float h = {0.5}> { m = Mul(x, h)  y = Floor(m) }", x=x):
        np.testing.assert_array_equal(y, x // 2)


def test_ties_fall_both_ways():
    found = runs("g (float[2,3] x) => (y) { y = ArgMax<axis = 1>(x) }", x=np.float32([[1, 7, 7], [3, 2, 1]]))
    assert {tuple(y.ravel()) for y in found} == {(1, 0), (2, 0)}


def test_the_first_run_does_not_overflow_between_layers():
    x = np.float16([300])
    plain, fused, *_ = runs("g (float16[1] x) => (y) { s = Mul(x, x)  y = Sqrt(s) }", x=x)
    assert (plain.item(), fused.item(), fused.dtype) == (np.inf, 300, np.float16)
