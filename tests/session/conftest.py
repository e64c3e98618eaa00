import logging

import pytest

from onnx2trt_py.engine.gpu import find_gpu


@pytest.fixture(autouse=True)
def cache_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("ONNX2TRT_PY_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv("ONNX2TRT_PY_CACHE_SIZE", raising=False)
    return tmp_path / "cache" / "engines"


@pytest.fixture
def device(trt):
    return 0 if find_gpu(trt).usable else "cpu"


@pytest.fixture
def builds(caplog):
    """Gives the number of builds so far."""
    caplog.set_level(logging.WARNING)
    return lambda: sum("building an engine for" in message for message in caplog.messages)
