"""`verify --engine`: the file that ships."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from helpers import imported, model_from

from onnx2trt_py.compiler.builder.building import build_plan
from onnx2trt_py.engine.gpu import find_gpu

TEXT = "g (float[n,16] x) => (y) { p = MatMul(x, w)  y = Tanh(p) }"
W = np.random.default_rng(0).standard_normal((16, 16), np.float32) / 4


@pytest.fixture
def model(cli):
    onnx.save(model_from(TEXT, w=W), "m.onnx")


def test_it_never_falls_back_to_the_evaluator(cli, model, trt):
    cli("build m.onnx -o e --shapes n=2")
    assert "runs only on a GPU" in cli("verify m.onnx --engine e --cpu", 2)
    assert "not a TensorRT engine" in cli("verify m.onnx --engine m.onnx", 1)
    if not find_gpu(trt).usable:
        assert "cannot load the engine" in cli("verify m.onnx --engine e", 1)


@pytest.mark.gpu
def test_each_profile_is_run_with_the_settings_of_the_build(cli, model):
    profiles = "--min-shapes n=1 --opt-shapes n=3 --max-shapes n=4 --min-shapes n=8 --opt-shapes n=9 --max-shapes n=9"
    cli(f"build m.onnx -o e --fp16 --onnx-outputs p {profiles}")
    report = cli("verify m.onnx --engine e --json")
    assert (report["samples"], report["input_shapes"], report["why_not_gpu"]) == (2, {"x": [3, 16]}, None)
    assert ([one["name"] for one in report["outputs"]], report["precision"]["nodes"]) == (["p"], 1)
    assert cli("verify m.onnx --engine e --shapes n=8 --json")["input_shapes"] == {"x": [8, 16]}
    assert "profile 0 takes" in cli("verify m.onnx --engine e --shapes n=6", 1)


@pytest.mark.gpu
def test_the_file_is_what_runs(cli, model):
    cli("build m.onnx -o e --shapes n=4")
    assert "Loaded e" in cli("verify m.onnx --engine e")
    onnx.save(model_from(TEXT, w=-W), "tuned.onnx")
    said = cli("verify tuned.onnx --engine e", 1)
    assert "do not match" in said and "a model with other bytes" in said
    onnx.save(model_from(TEXT.replace("y", "z"), w=W), "other.onnx")
    assert "not built from this model" in cli("verify other.onnx --engine e", 1)


@pytest.mark.gpu
def test_an_engine_from_the_callers_own_builder(cli):
    onnx.save(static := model_from(TEXT.replace("[n,", "[4,"), w=W), "m.onnx")
    Path("e").write_bytes(build_plan(imported(static)))
    assert cli("verify m.onnx --engine e --json")["verdict"] == "match"
