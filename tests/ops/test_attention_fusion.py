import numpy as np
import pytest
from helpers import imported, layers_of, model_from

from onnx2trt_py.testing import check

BATCH, HEADS, TOKENS, SIZE = 2, 4, 6, 16
TYPES = {np.float32: "float", np.float16: "float16"}
SHARED_HEADS = """
    k5 = Unsqueeze(k, two)  k6 = Expand(k5, repeated)  keys = Reshape(k6, heads)
    v5 = Unsqueeze(v, two)  v6 = Expand(v5, repeated)  values = Reshape(v6, heads)
"""
TRANSPOSES = {
    "direct": "kt = Transpose <perm = [0, 1, 3, 2]> (keys)",
    "merged": "k3 = Reshape(keys, flat)  k4 = Transpose <perm = [0, 2, 1]> (k3)  kt = Reshape(k4, swapped)",
}


def spelled_out(dtype, hidden, transpose="merged", groups=HEADS):
    kind, own_heads = TYPES[dtype], "keys = Identity(k)  values = Identity(v)"
    model = model_from(
        f"""g ({kind}[{BATCH},{HEADS},{TOKENS},{SIZE}] q, {kind}[{BATCH},{groups},{TOKENS},{SIZE}] k,
               {kind}[{BATCH},{groups},{TOKENS},{SIZE}] v, bool[{BATCH},1,{TOKENS},{TOKENS}] visible) => ({kind} y) {{
            {own_heads if groups == HEADS else SHARED_HEADS}  {TRANSPOSES[transpose]}
            qs = Mul(q, root)  ks = Mul(kt, root)  product = MatMul(qs, ks)
            mask = Where(visible, zero, hidden)  scores = Add(product, mask)  p = Softmax <axis = -1> (scores)
            nan = IsNaN(p)  guarded = Where(nan, zero, p)  y = MatMul(guarded, values)
        }}""",
        root=dtype(0.5),
        zero=dtype(0),
        hidden=dtype(hidden),
        two=[2],
        repeated=[BATCH, groups, HEADS // groups, TOKENS, SIZE],
        heads=[BATCH, HEADS, TOKENS, SIZE],
        flat=[-1, TOKENS, SIZE],
        swapped=[BATCH, HEADS, SIZE, TOKENS],
    )
    model.graph.output[0].type.tensor_type.ClearField("shape")
    return model


def step_by_step(q, k, v, visible, hidden):
    """With the rounding of the model's own type where the mask is added."""
    k, v = (np.repeat(x, HEADS // x.shape[1], axis=1).astype(np.float64) for x in (k, v))
    product = q.astype(np.float64) @ k.swapaxes(2, 3) / 4
    scores = np.where(visible, product, (product + hidden).astype(q.dtype))
    with np.errstate(invalid="ignore"):
        weights = np.exp(scores - scores.max(-1, keepdims=True))
        return np.nan_to_num(weights / weights.sum(-1, keepdims=True)) @ v


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize(("transpose", "groups"), [("direct", HEADS), ("merged", 2)])
@pytest.mark.parametrize("kind", ["lowest", "infinite", "mild"])
def test_values_stay_also_for_rows_that_see_nothing(dtype, transpose, groups, kind):
    hidden = {"lowest": float(np.finfo(dtype).min), "infinite": -np.inf, "mild": -2.0}[kind]
    rng = np.random.default_rng(0)
    q, k, v = (rng.standard_normal((BATCH, heads, TOKENS, SIZE)).astype(dtype) for heads in (HEADS, groups, groups))
    visible = rng.random((BATCH, 1, TOKENS, TOKENS)) < 0.6
    visible[0, 0, 2] = visible[1] = False
    check(
        spelled_out(dtype, hidden, transpose, groups),
        {"q": q, "k": k, "v": v, "visible": visible},
        {"y": step_by_step(q, k, v, visible, hidden).astype(dtype)},
        atol=1e-2 if dtype is np.float16 else 1e-5,
        dynamic=False,
    )


@pytest.mark.parametrize(("hidden", "fuse", "count"), [(-np.inf, True, 1), (-np.inf, False, 0), (-2.0, True, 0)])
def test_what_becomes_an_attention_layer(hidden, fuse, count):
    assert len(layers_of(imported(spelled_out(np.float16, hidden), fuse=fuse), "ATTENTION_OUTPUT")) == count
