import struct
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest
from helpers import layers_of, model_from
from onnx.reference import ReferenceEvaluator

from onnx2trt_py import Onnx2TrtError
from onnx2trt_py.compiler.builder.building import build_plan
from onnx2trt_py.compiler.importing import import_model
from onnx2trt_py.emit.record import record_of
from onnx2trt_py.engine.plan import Plan
from onnx2trt_py.engine.runtime.runner import Runner
from onnx2trt_py.importer.quantizer.tables import read_table
from onnx2trt_py.settings.record import Settings
from onnx2trt_py.testing.execution import run_on_cpu

HEADER = "TRT-8601-EntropyCalibration2\n"
TABLE = HEADER + "input:0: 3c000000\n(Unnamed Layer* 3) [Shuffle]_output: 3f800000\n"
TYPES = {"float": np.float32, "float16": np.float16, "bfloat16": ml_dtypes.bfloat16}
SCALE = 2**-6
PRODUCTS = [
    ("y = Conv(x, w)", [1, 8, 5, 5], (4, 8, 3, 3), 0),
    ("y = Conv<group=2>(x, w)", [1, 8, 5], (6, 4, 3), 0),
    ("y = ConvTranspose(x, w)", [1, 8, 3, 3], (8, 4, 2, 2), 1),
    ("y = MatMul(x, w)", [3, 2, 16], (16, 16), 1),
    ("y = MatMul(w, x)", [16, 2], (16, 16), 0),
    ("y = MatMul(x, w)", [2, 16], (16,), None),
    ("y = Gemm<transB=1>(x, w)", [2, 16], (16, 16), 0),
    ("t = Transpose(w)  y = MatMul(x, t)", [2, 16], (5000, 16), 0),
]


def write_table(**scales):
    lines = [f"{name}: {struct.pack('>f', scale).hex()}\n" for name, scale in scales.items()]
    Path("table").write_text(HEADER + "".join(lines))


@pytest.mark.parametrize(
    "content",
    [
        TABLE.encode(),
        TABLE.encode("utf-8-sig"),
        TABLE.encode("utf-16"),
        TABLE.replace("\n", "\r\n").encode(),
        TABLE.replace("\n", " \n\n").replace(": 3c", ":\t0x3C").strip().encode(),
        TABLE.removeprefix(HEADER).encode(),
    ],
)
def test_reads_a_table_however_it_was_saved(tmp_path, content):
    (tmp_path / "table").write_bytes(content)
    assert read_table(tmp_path / "table") == {"input:0": 2**-7, "(Unnamed Layer* 3) [Shuffle]_output": 1}


def test_reads_the_tables_that_onnxruntime_writes(tmp_path):
    from onnxruntime.quantization.calibrate import CalibrationMethod, TensorsData
    from onnxruntime.quantization.quant_utils import write_calibration_table

    ranges = {"input:0": (-1, 127), "a name": (-254, 2.54e-5)}
    arrays = {name: tuple(np.array([end], np.float32) for end in ends) for name, ends in ranges.items()}
    write_calibration_table(TensorsData(CalibrationMethod.MinMax, arrays), tmp_path)
    assert read_table(tmp_path / "calibration.json") == {"input:0": 1, "a name": 2}
    assert read_table(tmp_path / "calibration.cache") == {"input:0": 1, "a name": pytest.approx(2e-7)}
    with pytest.raises(Onnx2TrtError, match=r"calibration\.json"):
        read_table(tmp_path / "calibration.flatbuffers")
    (tmp_path / "older").write_text('{"x": [-127, 3]}')
    assert read_table(tmp_path / "older") == {"x": 1}


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        ("", "holds no scales"),
        (HEADER, "holds no scales"),
        ('{"x": null}', "is not onnxruntime's table"),
        (TABLE + "x: 0.25", "line 4: 'x: 0.25' is not"),
        (TABLE + "x: 3c01", "line 4: .* cut short"),
        (TABLE + "input:0: 3d000000", "line 4: 'input:0' has the scale 0.03125 here, and 0.0078125 earlier"),
        (TABLE + "\xe9: 3d000000", "line 4: this is not utf-8"),
    ],
)
def test_a_bad_table_is_refused_with_its_line(tmp_path, content, reason):
    (tmp_path / "table").write_bytes(content.encode("latin-1"))
    with pytest.raises(Onnx2TrtError, match=reason):
        read_table(tmp_path / "table")


def product(kind, body, x_shape, w_shape, axis):
    """The model, its feeds, and the float model's result on numbers that were rounded here."""
    rng, dtype = np.random.default_rng(0), TYPES[kind]
    x, w = rng.normal(size=x_shape).astype(dtype), rng.normal(size=w_shape).astype(dtype)
    others = tuple(other for other in range(w.ndim) if other != axis)
    step = np.abs(w.astype(np.float32)).max(others, keepdims=True) / 127
    rounded_w = np.rint(w.astype(np.float32) / step) * step
    rounded_x = np.clip(np.rint(x.astype(np.float32) / SCALE), -128, 127) * SCALE
    reference = model_from(f"g (float{x_shape} x) => (float[] y) {{ {body} }}", 22, w=rounded_w)
    (expected,) = ReferenceEvaluator(reference).run(None, {"x": rounded_x})
    return model_from(f"g ({kind}{x_shape} x) => ({kind}[] y) {{ {body} }}", 22, w=w), {"x": x}, expected


def assert_close(actual, expected):
    tolerance = max(1e-5, 2 * float(ml_dtypes.finfo(actual.dtype).eps))
    np.testing.assert_allclose(actual.astype(np.float32), expected, atol=tolerance * np.abs(expected).max())


@pytest.mark.parametrize("kind", TYPES)
@pytest.mark.parametrize("case", PRODUCTS)
def test_rounds_inputs_by_the_table_and_weights_by_channel(kind, case):
    model, feeds, expected = product(kind, *case)
    network = import_model(model, Settings(calibration_table={"x": SCALE}))
    assert (len(layers_of(network, "QUANTIZE")), len(layers_of(network, "DEQUANTIZE"))) == (1, 2)
    assert_close(run_on_cpu(network, feeds)["y"], expected)


@pytest.mark.gpu
@pytest.mark.parametrize("kind", TYPES)
@pytest.mark.parametrize("case", PRODUCTS)
def test_the_engine_rounds_in_the_same_way(cli, trt, kind, case):
    model, feeds, expected = product(kind, *case)
    onnx.save(model, "m.onnx")
    write_table(x=SCALE)
    cli("build m.onnx -o e --calibration-table table")
    assert_close(Runner(Plan.from_file(trt, "e")).run(feeds)["y"], expected)


CHAIN = """g (float[1,4,4,4] x) => (float[1,4,4,4] y) {
    [conv] a = Conv(x, kernel)  same = Identity(a)  [square] b = MatMul(a, same)
    [dead] c = MatMul(b, w)  [unknown] y = MatMul(c, w) }"""


def test_reports_what_it_did_and_names_that_match_nothing(cli):
    kernel = np.zeros((4, 4, 1, 1), np.float32)
    onnx.save(model_from(CHAIN, kernel=kernel, w=np.eye(4, dtype=np.float32)), "m.onnx")
    write_table(x=0.1, a=0.2, b=0, y=1, gone=1)
    report = cli("build m.onnx -o e --calib=table --sparsity force --json")["calibration"]
    assert {key: report[key] for key in ("quantized", "skipped", "unmatched")} == {
        "quantized": ["conv", "square"],
        "skipped": {"dead": "the scale of 'b' is 0", "unknown": "the table has no scale for 'c'"},
        "unmatched": ["gone"],
    }
    assert "match no tensor:\n  gone" in cli("build m.onnx -o e --calibration-table table")
    write_table(gone=1)
    assert "another model" in cli("build m.onnx -o other --calibration-table table", 1)
    assert "cannot read absent" in cli("build m.onnx -o other --calibration-table absent", 1)
    assert not Path("other").exists()


def test_a_table_leaves_patterns_on():
    text = """g (float[1,2,4,16] x) => (y) { [query] q = MatMul(x, w)  k = Transpose<perm=[0,1,3,2]>(x)
        s = MatMul(q, k)  p = Softmax(s)  y = MatMul(p, x) }"""
    settings = Settings(precision="int8", calibration_table=dict.fromkeys("xqksp", SCALE))
    network = import_model(model_from(text, w=np.eye(16, dtype=np.float32)), settings)
    assert layers_of(network, "ATTENTION_INPUT") and record_of(network).calibration.quantized == ["query"]


def test_a_table_leaves_the_products_inside_other_operators_alone():
    text = "g (float[2,4,16] x) => (y) { y = RNN<hidden_size=16>(x, w, w) }"
    network = import_model(model_from(text, w=np.ones((1, 16, 16), np.float32)), Settings(calibration_table={"x": 1}))
    assert set(record_of(network).calibration.skipped.values()) == {"it is only how RNN is computed"}


def test_a_name_inside_a_function_is_not_the_graphs():
    text = """g (float[2,2] x) => (float[2,2] y) { big = Exp(x)  y = local.Square(big) }
        <domain: "local", opset_import: ["": 20]> Square (x) => (y) { y = MatMul(x, x) }"""
    network = import_model(model_from(text), Settings(calibration_table={"x": 2**-10, "big": 1}))
    assert run_on_cpu(network, {"x": np.ones((2, 2))})["y"].tolist() == [[18, 18], [18, 18]]


@pytest.mark.parametrize("flag", [True, False])
def test_branches_and_the_main_graph_share_a_tensor_and_a_weight(flag):
    text = """g (float[2,2] x, bool c) => (float[2,2] y) {
        p = If(c) <then_branch = t () => (float[2,2] a) { a = MatMul(x, w) },
                   else_branch = e () => (float[2,2] b) { m = MatMul(x, w)  b = Neg(m) }>
        q = MatMul(x, w)  y = Add(p, q) }"""
    model = model_from(text, w=np.eye(2, dtype=np.float32) * 127)
    network = import_model(model, Settings(calibration_table={"x": 1}))
    build_plan(network)
    assert (run_on_cpu(network, {"x": np.full((2, 2), 1.2), "c": flag})["y"] == 254 * flag).all()
