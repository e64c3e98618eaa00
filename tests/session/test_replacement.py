import re
import subprocess
import sys

import onnx
import pytest
from helpers import model_from

APPLICATION = """
import numpy as np, onnxruntime as ort
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument

class Session(ort.InferenceSession):
    def __init__(self, path, options=None):
        super().__init__(path, options, providers=["CUDAExecutionProvider", "CPUExecutionProvider"])

options = ort.SessionOptions()
options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_ALL
options.add_session_config_entry("session.intra_op.allow_spinning", "0")
lookup = Session("lookup.onnx", options)
print(lookup.run(None, {"i": np.array([2])}, ort.RunOptions())[0])
try:
    lookup.run(None, {"i": np.array([3])})
except InvalidArgument:
    print("caught")
"""
REFUSED = """
text = Session("text.onnx")
print(text.get_inputs()[0].type, *text.run(None, {"a": np.array(["x"], object)})[0])
deep = Session("deep.onnx")
binding = deep.io_binding()
binding.bind_cpu_input("x", np.ones([1] * 9, np.float32))
binding.bind_output("y")
for _ in range(2):
    deep.run_with_iobinding(binding)
print(binding.copy_outputs_to_cpu()[0].sum())
table = np.float32([4, 5, 6])
options.add_initializer("table", ort.OrtValue.ortvalue_from_numpy(table))
print(Session("lookup.onnx", options).run(None, {"i": np.array([2])})[0])
"""
HIDES_ONNXRUNTIME = """
import importlib.machinery as machinery
find = machinery.PathFinder.find_spec
machinery.PathFinder.find_spec = lambda name, *rest: None if name == "onnxruntime" else find(name, *rest)
"""
MODELS = {
    "lookup": "g (int64[n] i) => (float[n] y) <float[3] table = {1, 2, 3}> { y = Gather(table, i) }",
    "text": "g (string[1] a) => (string[1] y) { y = StringConcat(a, a) }",
    "deep": "g (float[] x) => (float[] y) { y = Neg(x) }",
}


@pytest.fixture
def run(tmp_path, device):
    for name, text in MODELS.items():
        onnx.save(model_from(text), tmp_path / f"{name}.onnx")

    def execute(program):
        flags = ["--onnxruntime", *["--cpu"] * (device == "cpu")]
        command = [sys.executable, "-m", "onnx2trt_py", "exec", *flags, "--", sys.executable, "-c", program]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.splitlines(), done.stderr

    return execute


def test_refused_models_stay_on_onnxruntime_with_one_warning_each(run):
    printed, logged = run(APPLICATION + REFUSED)
    assert printed == ["[3.]", "caught", "tensor(string) xx", "-1.0", "[6.]"]
    assert re.findall(r"stays on onnxruntime: .*?(\w+)\.onnx", logged) == ["text", "deep", "lookup"]
    assert logged.count("building an engine") == 1


def test_an_application_runs_without_onnxruntime(run):
    printed, _ = run(HIDES_ONNXRUNTIME + APPLICATION + "print(hasattr(ort, '__file__'))")
    assert printed == ["[3.]", "caught", "False"]
