import pytest

from onnx2trt_py.backend.features import SWITCH
from onnx2trt_py.engine.gpu import find_gpu
from onnx2trt_py.inspection.installation import too_new_for_driver


def test_this_installation_is_in_order(cli, trt):
    gpu = find_gpu(trt)
    if gpu.name and not gpu.usable:
        pytest.skip(gpu.problem)
    report = cli("doctor --json")
    assert report["ok"] and report["builds"] and report["runs"] == gpu.usable
    assert trt.__version__ in report["backend"] and report["backend_reason"] and "onnx" in report["packages"]
    assert gpu.usable or any("driver" in one["fix"] or "nvidia-smi" in one["fix"] for one in report["problems"])


def test_missing_features_come_with_their_fallbacks(cli, monkeypatch):
    monkeypatch.setenv(SWITCH, "cumulative")
    output = cli("doctor")
    assert "cumulative  since 10.8" in output and f"Fix: unset {SWITCH}" in output


def test_a_backend_that_does_not_load_is_status_one(cli, trt):
    if trt.__name__ == "tensorrt":
        pytest.skip("classic TensorRT loads here")
    report = cli("doctor --backend tensorrt --json", status=1)
    assert not report["ok"] and not report["builds"]
    assert any("tensorrt" in one["problem"] and "pip install" in one["fix"] for one in report["problems"])


def test_packages_for_a_newer_cuda_than_the_driver():
    packages = {"cuda-bindings": "13.0.1", "tensorrt-rtx": "1.7", "tensorrt-rtx-cu13-libs": "1.7"}
    bindings, libraries = too_new_for_driver(12, packages)
    assert "cuda-bindings<13" in bindings.fix and libraries.fix.endswith("tensorrt-rtx-cu12")
    assert not too_new_for_driver(13, packages)
