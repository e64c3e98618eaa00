"""precision="int8", "fp8" and "int4"."""

import tracemalloc
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest
from helpers import first_error, imported, layers_of, model_from, plain_engine

import onnx2trt_py
from onnx2trt_py import Onnx2TrtError
from onnx2trt_py.compiler.builder import process
from onnx2trt_py.compiler.calibrating import plan_showing
from onnx2trt_py.compiler.compile import compile
from onnx2trt_py.compiler.self_check.cases import Reference, inputs_for
from onnx2trt_py.emit.fingerprint import Inventory
from onnx2trt_py.emit.record import record_of
from onnx2trt_py.evaluator import evaluate
from onnx2trt_py.evaluator.compare import Verdict, relative_error
from onnx2trt_py.evaluator.walk import Evaluator
from onnx2trt_py.importer.quantizer import calibration
from onnx2trt_py.importer.quantizer.rounding import GRIDS
from onnx2trt_py.settings.record import Settings
from onnx2trt_py.testing.execution import run_on_cpu

K = 64
# Twice the error of two products whose factors are normal, by the size of each type's steps.
LIMITS = {"int8": 0.04, "fp8": 0.1, "int4": 0.25}
ONE = "g (float[n,64] x) => (float[n,64] y) { [only] y = MatMul(x, w) }"
TWO = "g (float[n,64] x) => (float[n,64] y) { [first] a = MatMul(x, v)  b = Relu(a)  [second] y = MatMul(b, w) }"


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


V, W = normal(K, K, seed=1) / 8, normal(K, K, seed=2) / 8


def feeds_of(count, shape=(32, K), make=lambda x: x, start=0):
    return [{"x": make(normal(*shape, seed=100 + i))} for i in range(start, start + count)]


def in_floats(model, feeds):
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, feeds)[0]


def error_of(network, model, feeds):
    return relative_error(run_on_cpu(network, feeds)["y"], in_floats(model, feeds))


def report_of(network):
    return record_of(network).calibration


def saved(samples, folder="samples"):
    Path(folder).mkdir()
    for index, feeds in enumerate(samples):
        np.savez(f"{folder}/{index:03}.npz", **feeds)


def test_fp8_steps_are_those_of_a_cast():
    x = np.concatenate([normal(4000) * 10.0**power for power in range(-4, 3)]).astype(np.float32)
    expected = np.clip(x, -448, 448).astype(ml_dtypes.float8_e4m3fn).astype(np.float32)
    np.testing.assert_array_equal(GRIDS["fp8"].nearest(x), expected)


SPELLINGS = {
    "matmul": ("y = MatMul(x, w)", (2, 8, K), (K, 32)),
    "gemm": ("y = Gemm<transB=1>(x, w, b)", (8, K), (32, K)),
    "transposed": ("t = Transpose(w)  y = MatMul(x, t)", (8, K), (1100, K)),
    "einsum": ('y = Einsum<equation="btk,nk->btn">(x, w)', (2, 8, K), (32, K)),
    "weights first": ("y = MatMul(w, x)", (K, 24), (32, K)),
    "no weights": ("t = Transpose(x)  y = MatMul(x, t)", (24, K), (1,)),
    "conv": ("y = Conv<pads=[1,0,1,2], strides=[2,1], dilations=[1,2]>(x, w, b)", (2, 16, 9, 9), (32, 16, 3, 3)),
    "conv 1-d": ('y = Conv<auto_pad="SAME_LOWER">(x, w)', (2, 16, 20), (32, 16, 2)),
    "grouped": ("y = Conv<group=2>(x, w, b)", (2, 32, 6, 6), (32, 16, 3, 3)),
}


@pytest.mark.parametrize(
    ("precision", "name"),
    [
        *(("int8", name) for name in SPELLINGS),
        *(("fp8", name) for name in ("gemm", "conv")),
        *(("int4", name) for name in ("matmul", "gemm", "transposed")),
        ("int8+bf16", "conv"),
        ("int4+bf16", "matmul"),
    ],
)
def test_each_spelling_of_a_product_is_quantized(precision, name):
    body, x_shape, w_shape = SPELLINGS[name]
    model = model_from(f"g (float{list(x_shape)} x) => (y) {{ {body} }}", w=normal(*w_shape) / 8, b=normal(32))
    *samples, unseen = feeds_of(9, x_shape)
    network, (results,) = plain_engine(model, [unseen], precision=precision, samples=samples)
    kind = precision.partition("+")[0]
    assert {one.get_input(0).dtype.name for one in layers_of(network, "DEQUANTIZE")} == {kind.upper()}
    assert bool(layers_of(network, "QUANTIZE")) == (kind != "int4")
    assert LIMITS[kind] / 20 < relative_error(results["y"], in_floats(model, unseen)) < LIMITS[kind]


def test_readers_of_a_tensor_share_its_pair_and_scales_have_32_bits():
    text = "g (float[n,64] x) => (y) { a = MatMul(x, v)  b = MatMul(x, w)  y = Mul(a, b) }"
    network = imported(model_from(text, v=V, w=W), precision="int8", samples=feeds_of(2))
    assert len(layers_of(network, "QUANTIZE")) == 1
    assert {one.get_input(1).dtype.name for one in layers_of(network, "DEQUANTIZE")} == {"FLOAT"}


@onnx2trt_py.converter("Project", domain="local", register=False)
def project(ctx, x, w):
    return np.tanh(x @ w)


NESTED = """g (float[8,64] x, bool flag, int64 trips) => (float[8,64] y) <bool on = {1}> {
    [custom] a = local.Project(x, v)
    b = Loop(trips, on, a) <body = body (int64 i, bool c, float[8,64] s) => (bool c2, float[8,64] s2) {
        c2 = Identity(c)  [in_loop] m = MatMul(s, w)  s2 = Tanh(m) }>
    y = If(flag) <then_branch = t () => (float[8,64] p) { [call] p = local.Linear(b, v) },
                  else_branch = e () => (float[8,64] q) { [untaken] q = MatMul(b, w) }> }
    <domain: "local", opset_import: ["": 20]> Linear (x, w) => (y) { [inner] y = MatMul(x, w) }"""


@pytest.mark.parametrize(("precision", "constants"), [("int8", {}), ("fp8", {}), ("int8", {"trips": 3})])
def test_reaches_converters_loops_branches_and_functions(precision, constants):
    """On a GPU, this runs the engine."""
    others = {"flag": np.array(True)} | ({} if constants else {"trips": np.array(3)})
    *samples, unseen = [one | others for one in feeds_of(5, (8, K))]
    model = model_from(NESTED, v=V, w=np.eye(K, dtype=np.float32) * 1.5 + W / 20)
    options = {"precision": precision, "samples": samples, "converters": [project], "constants": constants}
    network, results = plain_engine(model, [unseen, unseen | {"flag": np.array(False)}], **options)
    assert report_of(network).quantized == ["custom", "in_loop", "inner | call (Linear)"]
    assert report_of(network).skipped == {"untaken": "no sample reaches it"}
    state, w = np.tanh(unseen["x"] @ V), np.eye(K, dtype=np.float32) * 1.5 + W / 20
    for _ in range(3):
        state = np.tanh(state @ w)
    for found, expected in zip(results, (state @ V, state @ w), strict=True):
        assert 1e-3 < relative_error(found["y"], expected.astype(np.float32)) < 3 * LIMITS[precision]


@pytest.mark.parametrize(
    ("precision", "body", "shape", "w_shape", "reason"),
    [
        ("int8", "y = MatMul(x, w)", (8, K), (K, 8), "fewer than 16"),
        ("int8", "y = MatMul(x, w)", (1, K), (K, K), "single vector"),
        ("int8", "y = Conv<group=16>(x, w)", (1, 16, 8, 8), (16, 1, 5, 5), "depthwise"),
        ("int8", "y = ConvTranspose(x, w)", (1, 16, 4, 4), (16, 16, 2, 2), "transposed"),
        ("fp8", "y = Conv(x, w)", (1, 3, 8, 8), (16, 3, 3, 3), "multiple of 16"),
        ("int4", "y = Conv(x, w)", (1, K, 4, 4), (K, K, 1, 1), "only for the second factor"),
        ("int4", "y = MatMul(x, w)", (8, 48), (48, K), "blocks of 64"),
        ("int8", "p = MatMul(x, w)  y = Cast<to=7>(p)", (8, K), (K, K), "must be exact"),
    ],
)
def test_says_why_nothing_can_be_quantized(precision, body, shape, w_shape, reason):
    model = model_from(f"g (float{list(shape)} x) => (y) {{ {body} }}", w=normal(*w_shape))
    error = first_error(model, precision=precision, samples=feeds_of(1, shape)).desc()
    assert f"no layer would compute in {precision}" in error and reason in error


def test_attention_and_the_nodes_that_are_asked_for_stay_in_floats():
    text = """g (float[1,2,16,64] x) => (y) { [query] q = MatMul(x, v)  k = Transpose<perm=[0,1,3,2]>(x)
        s = MatMul(q, k)  p = Softmax(s)  a = MatMul(p, x)  [kept] y = MatMul(a, w) }"""
    samples = feeds_of(2, (1, 2, 16, K))
    for fuse in (True, False):
        report = report_of(
            imported(model_from(text, v=V, w=W), precision="int8", samples=samples, keep_fp32="kept", fuse=fuse)
        )
        assert (report.quantized, report.share) == (["query"], 0.5)
        assert report.skipped["kept"] == "it stays in float32: asked for"


def rounded_plainly(x, highest, axis=None):
    step = np.abs(x).max(axis, keepdims=True) / highest
    return np.rint(x / step) * step


def test_outliers_move_into_the_weights():
    sizes = np.where(np.arange(K) % 16, 1, 100).astype(np.float32)
    w = W / sizes[:, None]
    model, (*samples, unseen) = model_from(ONE, w=w), feeds_of(9, make=lambda x: x * sizes)
    plain = relative_error(rounded_plainly(unseen["x"], 127) @ rounded_plainly(w, 127, 0), unseen["x"] @ w)
    assert error_of(imported(model, precision="int8", samples=samples), model, unseen) < plain / 10


def test_weights_are_rounded_against_the_inputs():
    mixing = normal(8, K) / 3
    *samples, unseen = feeds_of(9, make=lambda x: x[:, :8] @ mixing + x / 20)
    model = model_from(ONE, w=W)
    nearest, calibrated = (
        error_of(imported(model, precision="int4", samples=given), model, unseen) for given in ([], samples)
    )
    assert nearest < relative_error(unseen["x"] @ rounded_plainly(W, 7, 0), unseen["x"] @ W)
    assert calibrated < nearest / 2


@pytest.mark.parametrize("precision", LIMITS)
@pytest.mark.parametrize(("of_inputs", "of_weights"), [(1e25, 1e-12), (1e-25, 1e12)])
def test_bfloat16_keeps_its_range(precision, of_inputs, of_weights):
    model, (*samples, unseen) = model_from(ONE, w=W * of_weights), feeds_of(4, make=lambda x: abs(x) * of_inputs)
    assert error_of(imported(model, precision=f"{precision}+bf16", samples=samples), model, unseen) < LIMITS[precision]


@pytest.mark.parametrize("precision", ["int8", "fp8"])
def test_both_branches_can_quantize_one_16_bit_tensor(precision):
    text = """g (float[16,64] x, bool c) => (y) { h = MatMul(x, v)  y = If(c) <
        then_branch = a () => (p) { p = MatMul(h, v) }, else_branch = b () => (q) { q = MatMul(h, w) }> }"""
    samples = [one | {"c": np.array(i % 2 == 0)} for i, one in enumerate(feeds_of(5, (16, K)))]
    network, results = plain_engine(
        model := model_from(text, v=V, w=W), samples[:2], precision=precision, samples=samples
    )
    assert report_of(network).share == 1 and layers_of(network, "CONDITIONAL_INPUT")
    assert all(
        relative_error(y["y"], in_floats(model, x)) < LIMITS[precision] for x, y in zip(samples, results, strict=False)
    )


def test_pruned_weights_stay_sparse():
    samples = feeds_of(9, make=lambda x: x[:, :8] @ normal(8, K))
    options = {"precision": "int8", "samples": samples, "sparsity": "force", "shapes": {"n": 4}, "device": "cpu"}
    weights = record_of(compile(model_from(ONE, w=W), Settings.of(options)).network).weights
    assert np.count_nonzero(weights["w_pruned_int8"].reshape(K, -1, 4), axis=2).max() == 2


def test_an_input_that_was_quiet_does_not_take_up_the_errors():
    def quiet(x):
        return np.concatenate([x[:, :32], x[:, :32] / 1000], 1)

    model = model_from(ONE, w=W)
    network = imported(model, precision="int4", samples=feeds_of(8, make=quiet))
    assert error_of(network, model, feeds_of(1, start=8)[0]) < LIMITS["int4"]


@pytest.mark.parametrize("precision", ["int8", "fp8"])
def test_padding_sets_no_scale(precision):
    model = model_from("g (float[2,16,64] x, int64[2,16] attention_mask) => (y) { y = MatMul(x, w) }", w=W)
    mask = (np.arange(16) < [[16], [5]]).astype(np.int64)

    def scale(padding):
        samples = feeds_of(4, (2, 16, K), lambda x: np.where(mask[..., None], x, np.float32(padding)))
        network = imported(model, precision=precision, samples=[one | {"attention_mask": mask} for one in samples])
        assert report_of(network).errors["y"] < LIMITS[precision]
        return record_of(network).weights["x_scale"]

    assert scale(0) == scale(12) == scale(-3000)


def test_a_masks_numbers_set_no_scale():
    text = """g (float[n,64] x) => (y) <float zero = {0}, float low = {-1e4}> { [plain] a = MatMul(x, v)
        hidden = Less(x, zero)  b = Where(hidden, low, a)  [masked] y = MatMul(b, w) }"""
    report = report_of(imported(model_from(text, v=V, w=W / 100), precision="int8", samples=feeds_of(2)))
    assert (report.quantized, list(report.skipped)) == (["plain"], ["masked"])


def chain():
    """Of ten products, the fourth gets its input on top of a large offset."""
    nodes = [f"[p{i}] t{i + 1} = MatMul(t{i}, w{i})" for i in range(10)]
    nodes[3] = "high = Add(t3, offset)  [p3] product = MatMul(high, w3)  t4 = Sub(product, back)"
    weights = {f"w{i}": np.linalg.qr(normal(K, K, seed=i))[0].astype(np.float32) for i in range(10)}
    offset = np.full(K, 8, np.float32)
    text = f"g (float[n,64] x) => (y) {{ t0 = Identity(x)  {'  '.join(nodes)}  y = Identity(t10) }}"
    return model_from(text, offset=offset, back=offset @ weights["w3"], **weights)


def test_the_most_harmful_product_stays_in_16_bits_and_the_error_is_reported():
    *samples, unseen = feeds_of(9)
    network = imported(chain(), precision="fp8", samples=samples)
    report = report_of(network)
    assert report.skipped == {"p3": "it is among the most harmful"}
    assert (report.share, report.calibrated_on, report.held_out) == (0.9, 7, 1)
    assert report.errors["y"] == pytest.approx(error_of(network, chain(), samples[4]), rel=1e-2)
    assert report.errors["y"] == pytest.approx(error_of(network, chain(), unseen), rel=0.2)


def test_max_error_leaves_as_few_as_reach_it(cli):
    onnx.save(chain(), "m.onnx")
    saved(feeds_of(4))

    def report(limit):
        return cli(f"inspect m.onnx --fp8 --samples samples --max-error {limit} --json")["calibration"]

    assert not report(1)["skipped"]
    tight = report(0.08)
    assert 0.07 < tight["errors"]["y"] <= 0.08 and "p3" in tight["skipped"] and len(tight["quantized"]) >= 3
    assert "no product can take fp8" in cli("inspect m.onnx --fp8 --samples samples --max-error 1e-3", 1)
    assert "at least two" in cli("inspect m.onnx --fp8 --samples samples/000.npz --max-error 1", 1)


def test_samples_need_not_have_the_engines_shapes():
    text = """g (float[n,64] x) => (y) {
        s = Shape<end=1>(x)  n = Squeeze(s)  f = Cast<to=1>(n)  a = MatMul(x, w)  y = Add(a, f) }"""
    options = {"precision": "int8", "samples": feeds_of(2, (1, K)) + feeds_of(2), "shapes": {"n": 8}, "device": "cpu"}
    assert report_of(compile(model_from(text, w=W), Settings.of(options)).network).share == 1


def test_memory_does_not_grow_with_the_samples():
    def peak(count):
        tracemalloc.start()
        samples = ({"x": normal(1024, K, seed=i)} for i in range(count))
        network = imported(model_from(ONE, w=W), precision="int8", samples=samples)
        assert report_of(network).calibrated_on + report_of(network).held_out == count
        used = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return used

    peak(2)  # For the imports.
    assert peak(80) < peak(8) + 4 * 1024 * K * 4  # Four samples' worth, of 72 more.


@pytest.mark.parametrize(
    ("bad", "reason"),
    [
        ({"x": normal(4, 63)}, "sample 3: input 'x' has shape"),
        ({"z": normal(4, K)}, "sample 3: there is no input 'z'"),
        ({"x": np.full((4, K), np.nan, np.float32)}, "sample 3: input 'x' holds NaN"),
    ],
)
def test_a_bad_sample_is_named(bad, reason):
    assert reason in first_error(model_from(ONE, w=W), precision="int8", samples=iter([*feeds_of(2), bad])).desc()


def test_bad_options_say_what_to_give(cli):
    onnx.save(model_from(ONE, w=W), "m.onnx")
    saved([*feeds_of(1), {"x": normal(2, 2)}])
    Path("empty").mkdir()
    assert "--samples" in cli("inspect m.onnx --int8", 1)
    assert "samples/001.npz: input 'x' has shape" in cli("inspect m.onnx --int8 --samples samples", 1)
    assert "holds no .npy" in cli("inspect m.onnx --int8 --samples empty", 2)
    assert "one of --int8" in cli("inspect m.onnx --int8 --fp8", 2)
    assert "save_scales needs samples" in cli("inspect m.onnx --int4 --save-scales s", 2)
    for precious in ("m.onnx", "samples/000.npz"):
        assert "would overwrite" in cli(f"inspect m.onnx --int8 --samples samples/000.npz --save-scales {precious}", 2)
    with pytest.raises(TypeError, match="sample 1 is a tuple"):
        onnx2trt_py.build("m.onnx", precision="int8", samples=iter([(1, 2)]))


@pytest.mark.parametrize("precision", ["int8", "fp8", "int4+bf16"])
def test_saved_scales_give_the_same_network(precision, tmp_path):
    model, file = model_from(TWO, v=V, w=W), tmp_path / "scales"
    first = imported(model, precision=precision, samples=feeds_of(3, make=lambda x: x**3), save_scales=file)
    again = imported(model, calibration_table=file)
    assert Inventory(again).fingerprint(()) == Inventory(first).fingerprint(())
    assert report_of(again) == report_of(first)

    assert (
        "other weights than those of 'second'"
        in first_error(model_from(TWO, v=V, w=W[::-1]), calibration_table=file).desc()
    )
    assert "have nothing for it" in first_error(model_from(ONE, w=W), calibration_table=file).desc()
    assert f"are for {precision}, not fp16" in first_error(model, calibration_table=file, precision="fp16").desc()
    np.savez(tmp_path / "other.npz", x=W)
    assert "--save-scales did not write it" in first_error(model, calibration_table=tmp_path / "other.npz").desc()


def test_a_build_calibrates_once(cli, monkeypatch, caplog):
    monkeypatch.setattr(process, "can_fork", lambda: False)  # A fresh interpreter repeats the import, as on a GPU.
    onnx.save(model_from(TWO, v=V, w=W), "m.onnx")
    saved(feeds_of(3))
    calls, calibrate = [], calibration.calibrate
    monkeypatch.setattr(calibration, "calibrate", lambda *given: calls.append(1) or calibrate(*given))
    text = cli("build m.onnx -o e --shapes n=32 --int8 --fp16 --samples samples --save-scales s")
    assert "Quantized 2 product(s) to INT8, with 100% of the weights' multiplications" in text and len(calls) == 1
    assert "Calibrated on 2 sample(s)" in text and "runs in this process" not in caplog.text


@pytest.mark.gpu
def test_a_refit_needs_scales_for_the_new_weights(cli):
    onnx.save(model_from(TWO, v=V, w=W), "m.onnx")
    onnx.save(model_from(TWO, v=V, w=-W), "new.onnx")
    saved(feeds_of(3))
    cli("build m.onnx -o e --shapes n=32 --int8 --samples samples --save-scales s")
    assert "--calibration-table" in cli("refit e new.onnx -o f", 2)
    assert "other weights" in cli("refit e new.onnx -o f --calibration-table s", 1)
    cli("inspect new.onnx --int8 --samples samples --save-scales new")
    assert cli("refit e new.onnx -o f --calibration-table new --json")["rebuilt"]


@pytest.mark.parametrize("flags", ["--int8 --samples samples", "--int4 --tolerance 0.25"])
def test_verify_compares_with_the_float_model(cli, flags):
    onnx.save(model_from(TWO, v=V, w=W), "m.onnx")
    saved(feeds_of(3))
    report = cli(f"verify m.onnx {flags} --json")
    assert report["ok"] and report["calibration"]["share"] == 1 and report["outputs"][0]["error"] > 1e-3
    assert not cli(f"verify m.onnx {flags} --tolerance 1e-4 --json", 1)["ok"]


@pytest.mark.parametrize("precision", ["int8", "fp8"])
def test_the_self_check_tells_other_rounding_from_a_fault(precision):
    """The engines are imitated: one rounds otherwise than any nudged run, and one has lost a factor."""
    samples = feeds_of(2)
    built = compile(
        chain(), Settings.of({"precision": precision, "samples": samples, "shapes": {"n": 32}, "device": "cpu"})
    )
    reference = Reference(built.network, built.signature, built.settings)
    reference.add_cases(inputs_for(built.network, built.signature, samples))
    for case in reference.cases[1:3]:  # A sample, and made-up inputs.
        other = evaluate(built.network, case.feeds, nudge=5)
        assert reference.judge(case, other)["y"].verdict is not Verdict.MISMATCH
        assert reference.judge(case, {"y": other["y"] * 4})["y"].verdict is Verdict.MISMATCH


def test_an_engine_can_show_the_tensors_that_calibration_needs():
    network = imported(model_from(TWO, v=V, w=W))
    assert plan_showing(Evaluator(network), Settings(samples=feeds_of(1) + feeds_of(1, (5, K))), {"x", "b", "y"})
    assert network.num_outputs == 1


@pytest.mark.gpu
def test_samples_on_the_gpu_give_the_scales_of_the_cpu(caplog):
    options = {"precision": "fp8", "samples": feeds_of(3) + feeds_of(1, (5, K)), "max_shapes": {"n": 32}}
    networks = [
        compile(model_from(TWO, v=V, w=W), Settings.of(options | {"device": one})).network for one in (0, "cpu")
    ]
    on_gpu, on_cpu = (record_of(network).weights["b_scale"] for network in networks)
    assert on_gpu == pytest.approx(on_cpu, rel=1e-2) and "on the CPU" not in caplog.text


@pytest.mark.parametrize("options", [{"precision": "int4"}, {"precision": "int8", "samples": feeds_of(2, (16, K))}])
def test_products_that_share_their_weights_build(options):
    body = "a = MatMul(x, w)  b = MatMul(x, w)  r = Relu(a)  c = MatMul(r, w)  d = MatMul(b, w)  y = Add(c, d)"
    model, (feeds,) = model_from(f"g (float[16,64] x) => (y) {{ {body} }}", w=W), feeds_of(1, (16, K), start=5)
    _, (results,) = plain_engine(model, [feeds], **options)
    assert relative_error(results["y"], in_floats(model, feeds)) < LIMITS[options["precision"]]


def test_a_session_calibrates_once_for_all_shapes(tmp_path, monkeypatch):
    monkeypatch.setenv("ONNX2TRT_PY_CACHE", str(tmp_path))
    calls, calibrate = [], calibration.calibrate
    monkeypatch.setattr(calibration, "calibrate", lambda *given: calls.append(1) or calibrate(*given))
    model = model_from(TWO, v=V, w=W)

    def errors(samples, *rows):
        session = onnx2trt_py.InferenceSession(
            model.SerializeToString(), precision="int8", samples=samples, device="cpu"
        )
        calls = [feeds_of(1, (count, K), start=9)[0] for count in rows]
        return [relative_error(session.run(None, feeds)[0], in_floats(model, feeds)) for feeds in calls]

    assert all(2e-3 < error < LIMITS["int8"] for error in errors(iter(feeds_of(3)), 4, 100)) and len(calls) == 1
    errors(iter(feeds_of(3, make=lambda x: x / 2)), 4)
    assert len({path.name[:32] for path in (tmp_path / "engines").iterdir() if "-" in path.name}) == 2
    with pytest.raises(Onnx2TrtError, match="needs real inputs"):
        errors([], 4)
