import json
import os
import threading

import onnx
import pytest
from hypothesis import HealthCheck, settings
from typer.testing import CliRunner

from onnx2trt_py import processes
from onnx2trt_py.backend.loading import load_backend
from onnx2trt_py.cli import app
from onnx2trt_py.compiler.self_check import check
from onnx2trt_py.engine.gpu import find_gpu
from onnx2trt_py.testing.models import as_model

# For the whole run, since the first use of TensorRT settles it for the process.
os.environ.setdefault("NVIDIA_TF32_OVERRIDE", "0")

# The same few examples on every run. HYPOTHESIS_EXAMPLES=500 searches further.
settings.register_profile(
    "seeded",
    max_examples=int(os.environ.get("HYPOTHESIS_EXAMPLES", "10")),
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


def pytest_runtest_setup(item):
    # Only a forked builder sees a test's patches, so a thread that an earlier test left must not rule the fork out.
    processes._harmless_threads.update(set(threading.enumerate()) - {threading.current_thread()})
    if item.get_closest_marker("gpu") and (problem := find_gpu(load_backend()).problem):
        pytest.skip(f"needs a GPU: {problem}")


@pytest.fixture(autouse=True)
def _no_self_check(request, monkeypatch):
    """On a GPU it would add seconds to each build."""
    if not request.node.get_closest_marker("self_check"):
        monkeypatch.setattr(check, "obstacle", lambda _: "this test is about something else")


@pytest.fixture(scope="session")
def trt():
    return load_backend()


@pytest.fixture
def cli(tmp_path, monkeypatch):
    """Runs a command line in an empty folder, and asserts its exit status."""
    monkeypatch.chdir(tmp_path)

    def invoke(line, status=0):
        result = CliRunner().invoke(app, line.split(), catch_exceptions=False)
        assert result.exit_code == status, result.output
        return json.loads(result.stdout) if "--json" in line.split() else result.output

    return invoke


@pytest.fixture
def save(tmp_path):
    def write(text, name="m.onnx"):
        model = as_model(text)[0]
        onnx.save(model, tmp_path / name)
        return model

    return write
