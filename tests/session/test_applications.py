"""Two applications from PyPI, unedited. benchmarks/applications.py has five, and their times."""

import json
import os
import subprocess
import sys
from importlib.util import find_spec

import numpy as np
import pytest

MAGIKA = """
import json
from magika import Magika

magika = Magika()
files = [b"function log(msg) {console.log(msg);}", b"[server]\\nhost = localhost\\nport = 8080\\n"]
print(json.dumps({result.output.label: result.score for result in map(magika.identify_bytes, files)}))
"""
FASTEMBED = """
import json, sys
from fastembed import TextEmbedding

model = TextEmbedding("sentence-transformers/all-MiniLM-L6-v2", specific_model_path=sys.argv[1])
documents = ["The morning train leaves the harbour at half past seven.", "Rain is expected."]
print(json.dumps([vector.tolist() for vector in model.embed(documents)]))
"""


def needs(package):
    return pytest.mark.skipif(not find_spec(package), reason=f"needs {package}")


@pytest.fixture(params=["evaluator", pytest.param("gpu", marks=pytest.mark.gpu)])
def python(request, tmp_path):
    """Gives what a program prints, and the number of engines that were built for it."""

    def run(*arguments, under_exec):
        command = [sys.executable, "-c", *arguments]
        if under_exec:
            cpu = ["--cpu"] if request.param == "evaluator" else []
            command = [sys.executable, "-m", "onnx2trt_py", "exec", "--onnxruntime", *cpu, "--", *command]
        environment = os.environ | {"ONNX2TRT_PY_CACHE": str(tmp_path / "cache")}
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        assert "stays on onnxruntime" not in done.stderr
        return json.loads(done.stdout), done.stderr.count("building an engine for")

    return run


@needs("magika")
def test_magika_and_its_second_start(python):
    expected, _ = python(MAGIKA, under_exec=False)
    assert list(expected) == ["javascript", "ini"]
    scores, builds = python(MAGIKA, under_exec=True)
    assert builds == 1
    assert scores == pytest.approx(expected, abs=1e-3)  # onnxruntime is 1.2e-4 away from a run in float64.
    assert python(MAGIKA, under_exec=True) == (pytest.approx(scores, abs=1e-4), 0)


@needs("fastembed")
@pytest.mark.download
def test_fastembed(python, tmp_path):
    from huggingface_hub import hf_hub_download

    for name in (
        "onnx/model.onnx",
        "config.json",
        "tokenizer.json",
        "tokenizer_config.json",
        "special_tokens_map.json",
    ):
        (tmp_path / os.path.basename(name)).symlink_to(hf_hub_download("Xenova/all-MiniLM-L6-v2", name))
    expected, _ = python(FASTEMBED, tmp_path, under_exec=False)
    vectors, builds = python(FASTEMBED, tmp_path, under_exec=True)
    assert builds
    assert np.shape(vectors) == (2, 384)
    np.testing.assert_allclose(vectors, expected, atol=1e-5)
