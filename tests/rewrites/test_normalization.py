import numpy as np
import pytest
from helpers import imported, model_from

from onnx2trt_py.testing.execution import run_on_cpu

X = (np.random.default_rng(0).standard_normal((3, 8, 16)) * 400 + 100).astype(np.float16)
NUMBERS = {name: np.float16(x) for name, x in {"two": 2, "three": 3, "one": 1, "eps": 1e-3, "power": -0.5}.items()}
ENDS = [
    "r = Sqrt(e)  y = Div(d, r)",
    "r = Sqrt(e)  i = Reciprocal(r)  y = Mul(d, i)",
    "r = Sqrt(e)  i = Div(one, r)  y = Mul(i, d)",
    "i = Pow(e, power)  y = Mul(d, i)",
]


def result(body, x=X, axis=-1, **options):
    model = model_from(f"g (float16[3,8,16] x) => (float16[3,8,16] y) {{ {body} }}", axes=[axis], **NUMBERS)
    return run_on_cpu(imported(model, **options), {"x": x})["y"]


@pytest.mark.parametrize("end", ENDS)
@pytest.mark.parametrize(("square", "axis"), [("Pow(d, two)", -1), ("Mul(d, d)", 1)])
@pytest.mark.parametrize("centred", [False, True])
def test_the_square_does_not_overflow(centred, square, axis, end):
    start = "m = ReduceMean(x, axes)  d = Sub(x, m)" if centred else "d = Identity(x)"
    body = f"{start}  s = {square}  v = ReduceMean(s, axes)  e = Add(v, eps)  {end}"
    d = X.astype(float) - centred * X.astype(float).mean(axis, keepdims=True)
    np.testing.assert_allclose(result(body, axis=axis), d / np.sqrt((d * d).mean(axis, keepdims=True)), atol=3e-3)
    assert not result(body, axis=axis, fuse=False).all()


@pytest.mark.parametrize("power", ["Pow(d, three)", "Pow(x, two)"])
def test_a_near_miss_is_computed_as_written(power):
    body = f"m = ReduceMean(x, axes)  d = Sub(x, m)  s = {power}  v = ReduceMean(s, axes)  e = Add(v, three)  {ENDS[0]}"
    np.testing.assert_array_equal(result(body, X / 500), result(body, X / 500, fuse=False))
