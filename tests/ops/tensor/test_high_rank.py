import numpy as np
import pytest
from helpers import first_error, model_from

from onnx2trt_py.testing import check

TEXT = "g (float[N,{size}] x) => (float[N,?] y) {{ a = Reshape(x, wide)  {middle}  y = Flatten(t) }}"


@pytest.mark.parametrize("seed", range(4))
def test_a_transpose_above_eight_axes(seed):
    rng = np.random.default_rng(seed)
    dims = rng.permutation([1, 3, 3] + [2] * (5 + 2 * seed)).tolist()
    order = [0, *(1 + rng.permutation(len(dims))).tolist()]
    x = np.arange(2 * np.prod(dims), dtype=np.float32).reshape(2, -1)
    model = model_from(TEXT.format(size=x.shape[1], middle=f"t = Transpose<perm = {order}>(a)"), wide=[-1, *dims])
    check(model, {"x": x}, {"y": x.reshape(2, *dims).transpose(order).reshape(2, -1)}, dynamic=True, static=False)


@pytest.mark.parametrize("middle", ["t = Relu(a)", "t = Add(a, a)", "t = Size(a)", "t = Concat<axis = 0>(a, a)"])
def test_other_operators_name_the_rank(middle):
    error = first_error(model_from(TEXT.format(size=256, middle=middle), wide=[-1] + [2] * 8))
    assert "rank 9, and TensorRT allows 8" in error.desc()
