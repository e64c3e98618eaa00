import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from onnx2trt_py import Onnx2TrtError, build, converter
from onnx2trt_py.bindings.profiles import make_profile
from onnx2trt_py.compiler.builder.building import build_plan
from onnx2trt_py.compiler.importing import import_model
from onnx2trt_py.settings.record import Settings
from onnx2trt_py.settings.shapes import Bounds, Shapes
from onnx2trt_py.symbolic import shapes
from onnx2trt_py.symbolic.bounds import upper_bound
from onnx2trt_py.testing import verify
from onnx2trt_py.testing.models import as_model

OPERATIONS = [
    lambda a, b: a + b,
    lambda a, b: a - b,
    lambda a, b: a * b,
    lambda a, b: a // shapes.maximum(b, 1),
    shapes.minimum,
    shapes.maximum,
    shapes.equal,
]
LEAVES = st.sampled_from(["m", "n"]) | st.integers(-4, 9)
TREES = st.recursive(LEAVES, lambda parts: st.tuples(st.sampled_from(OPERATIONS), parts, parts), max_leaves=8)
SORT = """g (float[rows, n] x) => (y, i) {
    k = Shape <start = 1> (x)  y, i = TopK (x, k) }"""


def computed(tree, sizes):
    if isinstance(tree, tuple):
        return tree[0](computed(tree[1], sizes), computed(tree[2], sizes))
    return sizes.get(tree, tree)


@settings(max_examples=150)
@given(TREES)
def test_no_size_exceeds_its_bound(tree):
    table = shapes.SymbolTable()
    table.limit_of = lambda symbol: symbol.operands[1]
    bound = upper_bound(computed(tree, {"m": table.size("DIMENSION", "m", 5), "n": table.size("DIMENSION", "n", 7)}))
    assert bound >= max(computed(tree, {"m": m, "n": n}) for m in range(6) for n in range(8))


@pytest.mark.parametrize(
    ("sizes", "expected"),
    [
        ({"max_shapes": {"n": 8, "k": 3}}, [8, 32, 3]),
        ({"max_shapes": [{"n": 8, "k": 5}, {"n": 20, "k": [2]}]}, [20, 80, 5]),
        ({"min_shapes": {"a": [2], "b": [8]}, "max_shapes": {"n": 6, "k": 1}}, [6, 24, 1]),
        ({"shapes": {"a": [2], "b": [8], "k": 4}}, [2, 8, 4]),
    ],
)
def test_build_tells_converters_the_largest_of_its_profiles(sizes, expected):
    seen = []

    @converter("Look")
    def look(ctx, a, b, k):
        seen[:] = map(upper_bound, (a.shape[0], b.shape[0], k.dim()))
        return b[: k.dim()] + a.sum()

    model, _ = as_model('g (float[n] a, float["4*n"] b, int64[1] k) => (y) { y = Look (a, b, k) }')
    build(model, converters=[look], **sizes)
    assert seen == expected


def test_a_profile_beyond_the_bounds_is_refused():
    options = Settings(profiles=[Bounds(max=Shapes.parse("x:4x100"))])
    network = import_model(as_model(SORT)[0], options)
    with pytest.raises(Onnx2TrtError, match="lets input 'x' leave"):
        build_plan(network, [make_profile(network, Bounds(Shapes.parse("x:4x101")))])


@pytest.mark.parametrize(("flag", "is_bounded"), [("", True), pytest.param("--refit", False, marks=pytest.mark.gpu)])
def test_the_command_uses_its_profile_unless_a_refitter_must_find_the_same_layers(cli, save, flag, is_bounded):
    unbounded = import_model(save(SORT)).num_layers
    built = cli(f"build m.onnx -o m.engine --min-shapes x:1x1 --max-shapes x:4x100 --json {flag}")
    assert (built["layers"] < unbounded) == is_bounded


def test_verify_bounds_by_its_inputs():
    x = np.random.default_rng(0).random((3, 50), np.float32)
    assert verify(as_model(SORT)[0], {"x": x})
