import pytest

MODEL = "g (float[N,8] x) => (float[N,N] y) { [turn] t = Transpose(x) [product] y = MatMul(x, t) }"
SHAPES = "--minShapes=x:1x8 --optShapes=x:2x8 --maxShapes=x:4x8"


@pytest.fixture(autouse=True)
def model(save):
    save(MODEL)


def test_a_pasted_line_builds(cli, tmp_path):
    flags = "--stronglyTyped --skipInference --explicitBatch --device=0 --memPoolSize=workspace:64"
    output = cli(f"build --onnx=m.onnx --saveEngine=m.engine {SHAPES} {flags}")
    assert "1x8 / 2x8 / 4x8" in output and "warning" not in output
    assert (tmp_path / "m.engine").stat().st_size


def test_each_flag_that_is_left_out_gets_a_line(cli, tmp_path):
    flags = "--dumpRefit --iterations 5 --useSpinWait --memPoolSize=workspace:64,dlaSRAM:1 --tacticSources=-CUDNN"
    lines = [line for line in cli(f"build --onnx m.onnx {SHAPES} {flags}").splitlines() if "warning" in line]
    expected = [
        "refit ENGINE --list",
        "give it to `run`",
        "trtexec --loadEngine",
        "dlaSRAM",
        "OptimizationLevel",
        "--saveEngine",
    ]
    assert len(lines) == len(expected) and all(map(str.__contains__, lines, expected))
    assert [path.name for path in tmp_path.iterdir()] == ["m.onnx"]


def test_layer_precisions_keep_nodes_in_float32(cli):
    flags = "--fp16 --precisionConstraints=obey --layerPrecisions=*:fp16,prod*:fp32"
    report = cli(f"build --onnx=m.onnx --saveEngine=m.engine {SHAPES} {flags} --json")
    assert (report["precision"]["type"], report["precision"]["keep_fp32"]) == ("fp16", ["product"])


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        ("build --onnx=m.onnx --saveEngine=m.engine --maxBatch=8", "--maxShapes"),
        ("build --onnx=m.onnx --saveEngine=m.engine --enablePluginOverride", "ENABLE_PLUGIN_OVERRIDE"),
        ("build --loadEngine=m.engine", "run --loadEngine"),
        ("run --onnx=m.onnx", "build --onnx"),
        ("build --onnx=m.onnx --saveEngine=m.engine --nonsense", "No such option"),
    ],
)
def test_a_flag_that_would_change_the_engine_stops_the_command(cli, line, advice):
    assert advice in cli(line, status=2)


def test_run_takes_the_engine_as_a_flag(cli):
    output = cli("run --loadEngine=absent.engine --fp16 --duration=3", status=1)
    assert "absent.engine" in output and "give it to `build`" in output and "--iterations" in output


@pytest.mark.parametrize(
    ("entries", "kept"), [("*:fp32,prod*:fp16", ["turn"]), ("prod*:fp16,*:fp32", ["turn", "product"])]
)
def test_a_later_layer_precision_wins(cli, entries, kept):
    report = cli(f"build --onnx=m.onnx --saveEngine=m.engine {SHAPES} --fp16 --layerPrecisions={entries} --json")
    assert sorted(report["precision"]["keep_fp32"]) == sorted(kept)


@pytest.mark.parametrize(
    ("flag", "reason"), [("--int8", "--samples"), ("--fp8", "--samples"), ("--int4", "no layer would compute in int4")]
)
def test_a_type_that_no_layer_would_have_is_an_error(cli, tmp_path, flag, reason):
    assert reason in cli(f"build m.onnx -o e {SHAPES} {flag}", status=1)
    assert not (tmp_path / "e").exists()


def test_a_quantized_model_takes_the_flag_of_its_type(cli, save):
    save("""g (float[4,16] x) => (y) <float s = {0.5}, int8 z = {0}> {
        q = QuantizeLinear (x, s, z)  d = DequantizeLinear (q, s, z)  y = Relu (d) }""")
    assert cli("build m.onnx -o e --int8 --json")["ok"]
    cli("build m.onnx -o e --fp8", status=1)


@pytest.mark.parametrize("flag", ["--useRuntime=lean", "--minShapesCalib=x:1x8", "--dumpRefit"])
def test_a_flag_with_no_equivalent_says_what_to_do(cli, flag):
    assert f"warning: {flag.partition('=')[0]} is ignored: " in cli(f"build m.onnx -o e {SHAPES} {flag}")
