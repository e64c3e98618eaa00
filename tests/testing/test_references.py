import numpy as np
import pytest

from onnx2trt_py import InvalidModel, Onnx2TrtError, Unsupported, converter
from onnx2trt_py.testing import check, check_node, verify

X = np.linspace(-2, 2, 6, dtype=np.float32).reshape(2, 3)


def scale(reference, error=0.0):
    @converter("Scale", domain=("acme", ""), register=False, reference=reference)
    def convert(ctx, x, *, by: float):
        return x * (by + error)

    return [convert]


def in_float64(x, by):
    x *= 1  # A reference may write to its arguments.
    return x.astype(np.float64) * by


@pytest.mark.parametrize("domain", ["acme", ""])
@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("reference", [in_float64, True, lambda ctx, x, *, by: x * by * len(ctx.node.outputs)])
def test_a_reference_is_the_oracle(domain, dtype, reference):
    options = {"domain": domain, "converters": scale(reference), "build": False}
    (y,) = check_node("Scale", X.astype(dtype), by=3.0, plugin_version="1", **options)
    np.testing.assert_allclose(y, X * 3, rtol=2e-3)


def test_float64_stands_for_the_type_computed_and_not_the_inputs():
    widen = converter("Widen", register=False, reference=np.float64)(lambda ctx, x: x.astype(np.float32))
    model = "g (float16[2] x, float[2] b) => (float[2] y) { a = Widen (x)  y = Add (a, b) }"
    assert check(model, converters=[widen], build=False)["y"].dtype == np.float32


MIXED = {
    "between standard nodes": """g (float[n,3] x) => (float[n,3] y) <float[3] w = {1, 2, 3}> {
        a = Mul (x, w)  s = SequenceConstruct (a, x)  [culprit] b = acme.Scale <by = 2.0> (a)
        c = acme.Scale <by = 0.0> (w)  i = Constant <value = int64 {1}> ()
        d = SequenceAt (s, i)  y = Sum (b, c, d) }""",
    "in a branch": """<opset_import: ["": 21, "acme": 1]> g (float[n,3] x) => (float[n,3] y) {
        c = Constant <value = bool {1}> ()
        [culprit] y = If (c) <then_branch = t () => (float[n,3] a) { a = acme.Scale <by = 2.0> (x) },
                              else_branch = e () => (float[n,3] b) { b = Neg (x) }> }""",
    "in a function": """<opset_import: ["": 21, "local": 1]> g (float[n,3] x) => (float[n,3] y) {
        [culprit] y = local.F <k = 2.0> (x) }
        <domain: "local", opset_import: ["": 21, "acme": 1]> F <k> (a) => (c) {
        b = acme.Scale <by: float = @k> (a)  c = Neg (b) }""",
}


@pytest.mark.parametrize("model", MIXED.values(), ids=MIXED)
def test_mixed_models(model):
    check(model, converters=scale(in_float64), build=False)
    result = verify(model, converters=scale(in_float64, error=0.5))
    assert not result
    assert result.divergence.node == "culprit"


def test_a_failing_reference_is_named():
    with pytest.raises(Onnx2TrtError, match=r"reference of Scale .* raised ZeroDivisionError"):
        check_node("Scale", X, by=1.0, converters=scale(lambda x, by: 1 // 0))
    with pytest.raises(Onnx2TrtError, match="gives nothing for output 0"):
        check_node("Scale", X, by=1.0, converters=scale(lambda x, by: None))


@pytest.mark.parametrize("kind", [InvalidModel, Unsupported, KeyError])
def test_the_whole_traceback_of_a_converter(kind):
    def inner():
        raise kind("no good")

    @converter("Broken", register=False)
    def outer(ctx, x):
        return inner()

    with pytest.raises(AssertionError, match=r"(?s)no good.*Traceback.*in outer.*in inner"):
        check_node("Broken", X, expected=X, converters=[outer])
