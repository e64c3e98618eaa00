import numpy as np
import pytest
from helpers import first_error, imported, layers_of, model_from

from onnx2trt_py import converter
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
    "optimized": "k3 = Reshape(k6, flat)  k4 = Transpose <perm = [0, 2, 1]> (k3)  kt = Reshape(k4, swapped)",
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
@pytest.mark.parametrize(("transpose", "groups"), [("direct", HEADS), ("merged", 2), ("optimized", 2)])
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


@pytest.mark.parametrize("size", [2, SIZE])
@pytest.mark.parametrize(("scores", "expected"), [((20, 0), 10), ((0, 20), 0)])
def test_in_float16_the_lowest_number_does_not_swallow_the_scores(size, scores, expected):
    q, k, v = np.zeros((3, 1, 1, 2, size), np.float16)
    q[..., 0], k[..., 0], v[..., 0, :] = 1, scores, 10
    operands = ", ".join(f"float16[1,1,2,{size}] {name}" for name in "qkv")
    model = model_from(
        f"""g ({operands}, bool[1,1,2,2] visible) => (y) {{
            kt = Transpose <perm = [0, 1, 3, 2]> (k)  product = MatMul(q, kt)  mask = Where(visible, zero, hidden)
            scores = Add(product, mask)  p = Softmax(scores)  nan = IsNaN(p)  w = Where(nan, zero, p)  y = MatMul(w, v)
        }}""",
        zero=np.float16(0),
        hidden=np.float16(-65504),
    )
    feeds = {"q": q, "k": k, "v": v, "visible": np.zeros((1, 1, 2, 2), bool)}
    check(model, feeds, {"y": np.full_like(v, expected)}, dynamic=False, build=bool(expected))


def test_a_mask_is_recognized_behind_nodes_that_change_nothing():
    model = varied(first="made = Where(visible, zero, hidden)", mask="Cast <to = 1> (made)")
    assert not [layer for layer in layers_of(imported(model)) if "node_of_nan" in layer.metadata]


@pytest.mark.parametrize(("fuse", "softmax_types"), [(True, {"HALF", "FLOAT"}), (False, {"HALF"})])
def test_only_a_rewrite_widens_the_weights_of_narrow_heads(fuse, softmax_types):
    text = "g (float16[1,1,4,4] q, float16[1,1,4,4] v) => (y) { s = MatMul(q, q)  p = Softmax(s)  y = MatMul(p, v) }"
    layers = layers_of(imported(text, fuse=fuse), "SOFTMAX")
    assert {layer.get_output(0).dtype.name for layer in layers} == softmax_types


@pytest.mark.parametrize(("hidden", "fuse", "count"), [(-np.inf, True, 1), (-np.inf, False, 0), (-2.0, True, 0)])
def test_what_becomes_an_attention_layer(hidden, fuse, count):
    assert len(layers_of(imported(spelled_out(np.float16, hidden), fuse=fuse), "ATTENTION_OUTPUT")) == count


@pytest.mark.parametrize(("transpose", "groups"), [("direct", HEADS), ("merged", 2)])
def test_the_nodes_that_an_attention_layer_replaces_leave_no_layers(transpose, groups):
    network = imported(spelled_out(np.float16, -np.inf, transpose, groups))
    assert {layer.metadata for layer in layers_of(network)} <= {
        "",
        "[ONNX Layer: node_of_y]",
        "[ONNX Layer: node_of_mask]",
    }


STEPS = {
    "qs": "Mul(q, half)", "kt": "Transpose <perm = [0, 1, 3, 2]> (k)", "ks": "Div(kt, half)",
    "product": "MatMul(qs, ks)", "mask": "Where(visible, zero, hidden)", "scores": "Add(product, mask)",
    "p": "Softmax(scores)", "nan": "IsNaN(p)", "guarded": "Where(nan, zero, p)", "y": "MatMul(guarded, v)",
}  # fmt: skip


def varied(outputs=("y",), first="", last="", **steps):
    """Every axis has one length, so that a wrong reading still gives a shape that fits."""
    body = "\n".join(f"{name} = {step}" for name, step in (STEPS | steps).items())
    return model_from(
        f"""g (float[2,2,2,2] q, float[2,2,2,2] k, float[2,2,2,2] v, float[2,1,2,2] few, bool[2,1,2,2] visible)
            => ({", ".join(outputs)}) {{ {first} {body} {last} }}""",
        half=np.float32(0.5), zero=np.float32(0), hidden=np.float32(-np.inf), row=np.float32([0.5, 3]),
        deep=np.full((1,) * 5, 0.5, np.float32), one=[1], two=[2], five=[2, 1, 2, 2, 2], four=[2, 2, 2, 2],
        three=[4, 2, 2], other=[2, 4, 2],
    )  # fmt: skip


VARIATIONS = {
    "plain": {},
    "a factor for each column": {"qs": "Mul(q, row)"},
    "the factor first": {"qs": "Mul(half, q)"},
    "a factor that adds an axis": {"qs": "Mul(q, deep)"},
    "a factor of zero": {"qs": "Mul(q, zero)"},
    "a factor after the product": {"first": "raw = MatMul(q, k)", "product": "Div(raw, half)"},
    "no mask": {"p": "Softmax(product)"},
    "a mask from the scores": {"scores": "Add(product, product)"},
    "another axis": {"p": "Softmax <axis = 2> (scores)"},
    "another replacement": {"guarded": "Where(nan, half, p)"},
    "another guarded tensor": {"guarded": "Where(nan, zero, q)"},
    "another transposition": {"kt": "Transpose <perm = [1, 3, 0, 2]> (k)"},
    "the default transposition": {"kt": "Transpose(k)"},
    "no transposition": {"kt": "Neg(k)"},
    "keys that broadcast": {"kt": "Transpose <perm = [0, 1, 3, 2]> (few)"},
    "one factor for query and key": {"product": "MatMul(qs, qs)"},
    "the query as values": {"y": "MatMul(guarded, qs)"},
    "the product as values": {"y": "MatMul(guarded, product)"},
    "weights as an output": {"outputs": ("y", "guarded")},
    "scores as an output": {"outputs": ("y", "scores", "kt")},
    "other axes merged": {
        "first": "a = Reshape(k, other)  b = Transpose <perm = [0, 2, 1]> (a)", "kt": "Reshape(b, four)",
    },
    "other axes swapped": {
        "first": "a = Reshape(k, three)  b = Transpose <perm = [1, 0, 2]> (a)", "kt": "Reshape(b, four)",
    },
    "shared heads as keys and values": {
        "first": "a = Unsqueeze(few, two)  b = Expand(a, five)  c = Reshape(b, four)",
        "kt": "Transpose <perm = [0, 1, 3, 2]> (c)", "y": "MatMul(guarded, c)",
    },
    "shared heads as values alone": {
        "first": "a = Unsqueeze(few, two)  b = Expand(a, five)  c = Reshape(b, four)", "y": "MatMul(guarded, c)",
    },
    "one attention as the scores of the next": {
        "last": "p2 = Softmax(y)  nan2 = IsNaN(p2)  guarded2 = Where(nan2, zero, p2)  z = MatMul(guarded2, v)",
        "outputs": ("z",),
    },
}  # fmt: skip


@pytest.mark.parametrize("dynamic", [False, [0, 2]], ids=["static", "dynamic"])
@pytest.mark.parametrize("name", VARIATIONS)
def test_variations_match_onnxruntime(name, dynamic):
    check(varied(**VARIATIONS[name]), static=not dynamic, dynamic=dynamic, build=name == "plain")


def test_a_converter_of_the_users_is_not_passed_over():
    @converter("Softmax", register=False)
    def doubled(ctx, x):
        return ctx.op.Softmax(x) * 2

    plain = check(varied(), dynamic=False, build=False)["y"]
    check(varied(), expected={"y": 2 * plain}, converters=[doubled], dynamic=False, build=False)


@pytest.mark.parametrize(
    ("steps", "node", "words"),
    [
        ({"qs": "Mul(q, visible)"}, "node_of_qs", "one type"),
        ({"qs": "Mul(q, absent)"}, "node_of_qs", "'absent' is not defined"),
        ({"p": "Softmax <axis = 9> (scores)"}, "node_of_p", "axis 9"),
        ({"kt": "Transpose <perm = [0, 1, 2, 2]> (k)"}, "node_of_kt", "twice"),
        ({"kt": "Transpose <perm = [0.0, 1.0, 3.0, 2.0]> (k)"}, "node_of_kt", "a list of int"),
        (
            {
                "first": "real = Cast <to = 1> (three)  a = Reshape(k, real)  b = Transpose <perm = [0, 2, 1]> (a)",
                "kt": "Reshape(b, four)",
            },
            "node_of_a",
            "expected integers",
        ),
        ({"last": "nan = Neg(q)"}, "node_of_nan", "defined twice"),
        ({"first": "a = Unknown(q)", "qs": "Mul(a, half)"}, "node_of_a", "Unknown"),
    ],
)
def test_a_fault_within_the_pattern_is_reported_on_its_node(steps, node, words):
    error = first_error(varied(**steps))
    assert error.node_name() == node
    assert words in error.desc()
