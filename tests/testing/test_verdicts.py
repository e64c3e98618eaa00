"""What `verify` concludes where one norm over an output would mislead."""

import runpy
from pathlib import Path

import numpy as np
import onnx
import pytest
from helpers import model_from

from onnx2trt_py import converter
from onnx2trt_py.testing import verify

PLANTED = runpy.run_path(Path(__file__).parents[2] / "benchmarks" / "planted_faults.py")


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def overriding(operator, function, **keywords):
    return [converter(operator, register=False, **keywords)(function)]


@pytest.mark.parametrize("precision", [None, "fp16"])
def test_scores_of_zero_fail_beside_pixels(precision):
    model, feeds, _ = PLANTED["load"]("dense_detector")
    result = verify(model, feeds, precision=precision, converters=overriding("Sigmoid", lambda ctx, x: x * 0))
    assert (result.verdict, result.divergence.operator) == ("mismatch", "Sigmoid")
    assert result.outputs[0].error < 1e-3


@pytest.mark.parametrize(("nodes", "reason"), [("y = Log(low)", "all NaN"), ("y = NonZero(none)", "empty")])
def test_nan_and_emptiness_are_no_pass(cli, save, nodes, reason):
    save(f"g (float[4] x) => (y) <float two = {{2}}> {{ low = Sub(x, two)  none = Relu(low)  {nodes} }}")
    said = cli("verify m.onnx", 1)
    assert reason in said and "Nothing was shown" in said and "Give real ones" in said


def test_a_fault_that_makes_every_score_tie_is_still_a_fault():
    model, feeds, _ = PLANTED["load"]("sorting_detector")
    wrong = overriding("ReduceMax", lambda ctx, x, axes: ctx.op.ReduceMax(x, axes) * 0)
    result = verify(model, feeds, converters=wrong, device="cpu")
    assert (result.verdict, result.divergence.operator) == ("mismatch", "ReduceMax")


def test_split_products_get_no_more_allowance_for_rounding():
    model, feeds, axis = PLANTED["load"]("regressor")
    wrong = dict(PLANTED["faults"](model, axis))["CumSum: last column 2% too large"]
    assert verify(model, feeds, converters=[wrong], tf32=False).verdict == "mismatch"


def test_an_empty_sample_does_not_undo_a_match():
    samples = [{"x": np.float32([0, 0])}, {"x": np.float32([0, 1])}]
    assert verify("g (float[2] x) => (y) { y = NonZero(x) }", samples)


def test_a_converter_that_is_its_own_reference_is_named(cli, save):
    Path("own.py").write_text(
        "import onnx2trt_py\n"
        "@onnx2trt_py.converter('Third', domain='own', reference=True)\ndef third(ctx, x): return x * 0.5\n"
    )
    save("g (float[2] x) => (y) { y = own.Third(x) }")
    said = cli("verify m.onnx --converters own.py")
    assert "'Third' was compared with itself" in said and "references" not in said


def test_every_file_is_run(cli, save):
    save("g (double[n] x) => (y) { y = Mul(x, x) }")  # A large double overflows in the float32 that carries it.
    np.save("bad.npy", [1e30])
    np.save("good.npy", [1.0, 2.0, 3.0])
    report = cli("verify m.onnx --inputs bad.npy --inputs good.npy --json", 1)
    assert (report["samples"], report["outputs"][0]["sample"]) == (2, "bad.npy")


def test_folders_pair_inputs_with_expected_outputs(cli, save):
    save("g (float[n] a, float[1] b) => (y) { y = Sub(a, b) }")
    for index in range(3):
        Path(f"data/set_{index}").mkdir(parents=True)
        a, b = normal(index + 1), normal(1, seed=index + 1)
        for name, array in (("input_0", a), ("input_1", b), ("output_0", a - b)):
            onnx.save_tensor(onnx.numpy_helper.from_array(array), f"data/set_{index}/{name}.pb")
    assert "Ran 3 samples" in cli("verify m.onnx --inputs data --expected data")
    assert "3 run(s), and expected outputs for 1" in cli("verify m.onnx --inputs data --expected data/set_0", 1)
    assert "4 for 'a', 3 for 'b'" in cli("verify m.onnx --inputs data,a:data/set_0/input_0.pb", 1)
    Path("none").mkdir()
    assert "holds no" in cli("verify m.onnx --inputs none", 1)


def test_saturated_sigmoids_are_a_tie():
    """onnxruntime's sigmoid is 0 for all logits below -18, so it takes the first class."""
    text = "g (float[60,8] x) => (y) { p = Sigmoid(x)  y = ArgMax<axis=1>(p) }"
    x = normal(60, 8)
    x[:6] -= 25
    result = verify(text, {"x": x}, device="cpu")
    assert result and "differ at ties" in result.outputs[0].remark
    wrong = overriding("Sigmoid", lambda ctx, x: ctx.op.Sigmoid(x + np.float32([0, 0, 0, 0, 0, 0, 0, 3])))
    assert verify(text, {"x": x}, device="cpu", converters=wrong).verdict == "mismatch"


def test_a_detector_in_half_precision_is_matched_as_a_set():
    text = """g (float[1000,16] x) => (y) <int64[1] k = {300}, int64[1] last = {1}, float side = {640}> {
        a = MatMul(x, w1)  b = Relu(a)  c = MatMul(b, w2)  d = Relu(c)  e = MatMul(d, wb)  box = Mul(e, side)
        f = MatMul(d, ws)  score = Sigmoid(f)  rows = Concat<axis=1>(box, score)
        top, at = TopK<axis=0>(score, k)  index = Squeeze(at, last)  y = Gather(rows, index) }"""
    widths = {"w1": 16, "w2": 16, "wb": 4, "ws": 1}
    model = model_from(text, **{name: normal(16, n, seed=i) / 3 for i, (name, n) in enumerate(widths.items())})
    result = verify(model, precision="fp16", device="cpu")
    assert result and "matched as a set" in result.outputs[0].remark and result.outputs[0].error < 1e-2


def test_ill_conditioned_inputs_are_not_blamed_on_a_node():
    """Inputs in [-1, 1] are lost beside 1,000 in float16, and large ones are not."""
    text = "g (float[8,16] x) => (y) { a = Add(x, far)  b = MatMul(a, w)  c = Sub(b, shift)  y = Relu(c) }"
    w = normal(16, 16) / 4
    model = model_from(text, far=np.float32(1000), w=w, shift=1000 * w.sum(0))
    result = verify(model, precision="fp16", device="cpu")
    assert (result.verdict, result.divergence) == ("nothing shown", None)
    assert "ill-conditioned" in result.outputs[0].problem and "real ones" in result.advice
    assert verify(model, {"x": 1000 * normal(8, 16)}, precision="fp16", device="cpu")


def layers(quantized, depth=16):
    """Each layer's rounding decides some of the next layer's."""
    rounding = "q{i} = QuantizeLinear(n{i}, scale, zero)  d{i} = DequantizeLinear(q{i}, scale, zero)"
    layer = f"n{{i}} = LayerNormalization(x{{i}}, gain)  {rounding if quantized else 'd{i} = Identity(n{i})'}"
    layer += "  p{i} = MatMul(d{i}, w{i})  x{j} = Tanh(p{i})"
    body = "\n".join(layer.format(i=i, j=i + 1) for i in range(depth))
    weights = {f"w{i}": normal(64, 64, seed=i) / 5 for i in range(depth)}
    constants = {"scale": np.float32(0.04), "zero": np.int8(0), "gain": np.ones(64, np.float32)}
    return model_from(f"g (float[64,64] x0) => (x{depth}) {{ {body} }}", **weights, **constants)


def test_a_quantized_model_is_as_far_from_the_original_as_the_oracle(monkeypatch):
    monkeypatch.delenv("NVIDIA_TF32_OVERRIDE")
    model, original = layers(True), layers(False)
    # As another runtime's last bits would, this moves a few numbers across a quantizer's steps.
    other = overriding("Tanh", lambda ctx, x: ctx.op.Tanh(x * 1.000002))
    alone = verify(model, device="cpu", converters=other)
    assert alone.verdict == "nothing shown" and "--reference" in alone.advice
    result = verify(model, reference=original, device="cpu", converters=other)
    assert result and "as far from the reference" in result.outputs[0].remark


def test_the_figures_against_the_reference(cli, save):
    text = "g (float[n,6] x) => (y) { y = Mul(x, w) }"
    w, samples = np.float32([1, 1, 1, 1, 1, 1.3]), [np.abs(normal(50, 6, seed=seed)) for seed in (1, 2)]
    for name, weights in (("m", w), ("float", np.ones(6, np.float32)), ("negated", -w)):
        onnx.save(model_from(text, w=weights), f"{name}.onnx")
    for index, sample in enumerate(samples):
        np.save(f"{index}.npy", sample)
    found = cli("verify m.onnx --reference float.onnx --inputs 0.npy,1.npy --json")["reference"][0]["engine"]
    x = np.concatenate(samples)
    y = x * w
    assert found["cosine"] == pytest.approx((x * y).sum() / np.linalg.norm(x) / np.linalg.norm(y))
    assert found["top_1"] == pytest.approx((x.argmax(1) == y.argmax(1)).mean())
    assert found["top_5"] == pytest.approx(1 - (x.argmin(1) != y.argmin(1)).mean() / 5)
    assert "the fault lies in the model's file" in cli("verify m.onnx --reference negated.onnx", 1)


@pytest.mark.parametrize("name", ["transformer", "regressor"])
def test_a_slice_of_the_planted_faults(name, monkeypatch):
    monkeypatch.delenv("NVIDIA_TF32_OVERRIDE")
    (_, _, right), *faults = PLANTED["outcomes"](name, every=37, device="cpu")
    large = {fault: result.verdict for fault, size, result in faults if size > PLANTED["THRESHOLD"]}
    assert right and set(large.values()) == {"mismatch"}
