import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from numpy.testing import assert_array_equal

from onnx2trt_py.backend.api import is_rtx
from onnx2trt_py.engine.gpu import find_gpu

ADD = "g (float[n,3] a, float[n,3] b) => (float[n,3] y) { y = Add (a, b) }"


@pytest.fixture
def adder(cli, save):
    save(ADD)
    cli("build m.onnx -o e --min-shapes n=1 --opt-shapes n=4 --max-shapes n=8")


def test_files_that_are_no_engine(cli, save):
    save(ADD)
    assert "m.onnx is not a TensorRT engine" in cli("run m.onnx", status=1)
    assert "cannot read absent" in cli("run absent", status=1)


def test_an_engine_of_another_release_says_so(cli, adder, trt):
    if not is_rtx(trt):
        pytest.skip("only TensorRT-RTX's header is read")
    plan = bytearray(Path("e").read_bytes())
    plan[24:28] = bytes([1, 0, 0, 21])
    Path("e").write_bytes(plan[:2000])  # TensorRT itself goes by the content, which another release writes otherwise.
    assert f"built by tensorrt_rtx 1.0.0.21, and this is tensorrt_rtx {trt.__version__}" in cli("run e", status=1)


def test_without_a_gpu_it_says_why(cli, adder, trt):
    if find_gpu(trt).usable:
        pytest.skip("there is a GPU")
    assert f"cannot load the engine: {find_gpu(trt).problem}" in cli("run e", status=1)


@pytest.mark.parametrize("options", ["--percentile 101", "--percentile median", "-o out.txt", "--shapes a"])
def test_wrong_usage(cli, options):
    assert "error: " in cli(f"run e {options}", status=2)


@pytest.mark.gpu
def test_random_inputs_repeat_and_latency_is_ordered(cli, adder):
    report = cli("run e --json --print --iterations 20 --warm-up 10")
    assert report["outputs"]["y"]["shape"] == [4, 3]
    assert list(report["latency_ms"]) == ["min", "mean", "p50", "p90", "p95", "p99", "max"]
    assert 0 < report["latency_ms"]["min"] <= report["latency_ms"]["p50"] <= report["latency_ms"]["max"]
    assert cli("run e --json --print --iterations 0")["outputs"] == report["outputs"]
    assert cli("run e --json --print --iterations 0 --seed 1")["outputs"] != report["outputs"]
    assert "y =\n[[" in cli("run e --dumpOutput --shapes *:2x3 --iterations 1 --warmUp 0")


@pytest.mark.gpu
def test_inputs_from_files_and_outputs_to_files(cli, adder):
    a, b = np.arange(12, dtype=np.float32).reshape(2, 2, 3)
    a.tofile("a.bin")
    onnx.save_tensor(onnx.numpy_helper.from_array(b), "b.pb")
    np.savez("both.npz", a=a, b=b)
    cli("run e --loadInputs=a:a.bin,b:b.pb --shapes=a:2x3 -o y.npz --iterations 0")
    assert_array_equal(np.load("y.npz")["y"], a + b)
    cli("run e --inputs both.npz --exportOutput y.json --iterations 0")
    assert json.loads(Path("y.json").read_text())["y"]["data"] == (a + b).ravel().tolist()
    assert "has 24 bytes, but input 'a' (float32, shape [4, 3]) takes 48" in cli("run e --inputs a:a.bin", status=1)
    assert "profile 0 takes [1, 3] to [8, 3]" in cli("run e --shapes *:9x3", status=1)


@pytest.mark.gpu
def test_narrowed_bindings_take_and_give_the_models_type(cli, save):
    save("g (int64[2] x) => (int64[2] y) { y = Neg (x) }")
    cli("build m.onnx -o e --int64 narrow")
    np.save("x.npy", np.array([7, -9]))
    cli("run e --inputs x.npy -o y.npy --iterations 0")
    assert_array_equal(np.load("y.npy"), np.array([-7, 9]), strict=True)
    np.save("x.npy", np.array([2**40, 0]))
    assert f"cannot hold {2**40}" in cli("run e --inputs x.npy", status=1)


@pytest.mark.gpu
def test_a_shape_input_defaults_to_the_profiles_optimum(cli, save):
    save("g (float[12] x, int64[2] shape) => (float[a,b] y) { y = Reshape (x, shape) }")
    cli("build m.onnx -o e --min-shapes shape:1x1 --opt-shapes shape:3x4 --max-shapes shape:12x12")
    assert cli("run e --json --iterations 0")["outputs"]["y"]["shape"] == [3, 4]
    assert cli("run e --json --iterations 0 --shapes shape:2x6")["outputs"]["y"]["shape"] == [2, 6]


@pytest.mark.gpu
def test_a_version_compatible_engine_with_temporary_file_controls(cli, save):
    save(ADD)
    controls = "--vc --tempdir . --tempfileControls=in_memory:allow,temporary:deny"
    cli(f"build m.onnx -o e --shapes n=2 {controls}")
    assert cli(f"run e --json --iterations 0 {controls}")["outputs"]["y"]["shape"] == [2, 3]
