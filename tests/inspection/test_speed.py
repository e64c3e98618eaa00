"""`build` times a quantized engine beside one in 16 bits."""

import numpy as np
import onnx
import pytest
from helpers import layers_of, model_from

from onnx2trt_py.compiler.compile import compile
from onnx2trt_py.compiler.self_check import check
from onnx2trt_py.emit.record import record_of
from onnx2trt_py.inspection import speed
from onnx2trt_py.settings.record import Settings


@pytest.fixture
def path(tmp_path):
    weights = np.random.default_rng(0).standard_normal((128, 128), np.float32)
    onnx.save(model_from("g (float[32,128] x) => (y) { y = MatMul(x, w) }", w=weights), tmp_path / "m.onnx")
    return tmp_path / "m.onnx"


@pytest.mark.parametrize(("times", "verdict"), [([3, 2], "is slower than"), ([2, 3], "is at least as fast as")])
def test_the_other_engine_is_the_same_model_in_16_bits(path, monkeypatch, times, verdict):
    compiled, timed = compile(path, Settings(precision="int4", self_check=False)), []
    monkeypatch.setattr(check, "obstacle", lambda settings: None if settings is compiled.settings else "not this one")
    monkeypatch.setattr(speed, "_milliseconds", lambda one: timed.append(one.network) or times[len(timed) - 1])
    text = str(speed.beside_half_precision(path, compiled))
    assert f"{verdict} one with --fp16: {times[0]} ms against {times[1]} ms" in text
    assert [len(layers_of(network, "DEQUANTIZE")) for network in timed] == [1, 0]
    assert record_of(timed[1]).precision.precision == "fp16"


@pytest.mark.self_check
def test_no_engine_runs_without_the_self_check(cli, path):
    assert cli("build m.onnx -o e --int4 --no-self-check --json")["speed"] is None


@pytest.mark.gpu
@pytest.mark.self_check
def test_both_engines_are_timed(cli, path):
    found = cli("build m.onnx -o e --int4 --json")["speed"]
    assert 0 < found["quantized"] < 100
    assert 0 < found["half"] < 100
    assert "one with --fp16" in cli("build m.onnx -o e --int4")
    assert cli("build m.onnx -o e --fp16 --json")["speed"] is None
