import json

import onnx
import pytest
from typer.testing import CliRunner

from onnx2trt_py.cli import app
from onnx2trt_py.testing.models import as_model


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
