import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import model_from

pytestmark = pytest.mark.skipif(os.name != "posix", reason="uses signals")

ROOT = Path(__file__).parents[2]
EXEC = [sys.executable, "-m", "onnx2trt_py", "exec"]
MODEL = """<ir_version: 8, opset_import: ["": 17, "com.acme": 1]>
g (float[8,8] x) => (float[8,8] y) { d = com.acme.Twice(x) y = MatMul(d, d) }"""
CONVERTERS = """import tensorrt_rtx, onnx2trt_py
onnx2trt_py.converter("Twice", domain="com.acme")(lambda ctx, x: x + x)
"""
TOOL = """from tensorrt_rtx import Builder, Logger, OnnxParser
import sitecustomize
class Parser(OnnxParser): pass
logger = Logger(Logger.ERROR)
network = Builder(logger).create_network(0)
assert Parser(network, logger).parse_from_file("../m.onnx")
import tensorrt, tensorrt_rtx
from onnx2trt_py.backend.loading import automatic_choice
assert tensorrt.Logger is Logger and tensorrt.__version__[:3] == "10." and tensorrt_rtx.__version__[:2] == "1."
assert automatic_choice() == ("rtx", "classic TensorRT is not installed")
print(sitecustomize.MARK, *{network[i].get_output(0).dtype.name for i in range(network.num_layers)})
"""


@pytest.fixture
def folder(tmp_path, save, monkeypatch):
    save(MODEL)
    (tmp_path / "acme.py").write_text(CONVERTERS)
    (tmp_path / "temporary").mkdir()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TMPDIR", str(tmp_path / "temporary"))
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(ROOT), str(tmp_path / "site")]))
    return tmp_path


def test_polygraphy_reads_a_model_that_the_stock_parser_refuses(folder):
    command = [Path(sys.executable).with_name("polygraphy"), "convert", "m.onnx", "--convert-to=trt", "-o", "m.engine"]
    environment = os.environ | {"POLYGRAPHY_USE_TENSORRT_RTX": "1"}
    stock = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert stock.returncode and "Twice" in stock.stdout + stock.stderr
    subprocess.run([*EXEC, "--converters", "acme.py", "--", *command], env=environment, check=True)
    assert (folder / "m.engine").stat().st_size


def test_polygraphy_builds_in_half_precision_with_its_own_flag(folder):
    model = model_from(
        "g (float[8,512] x) => (float[8,512] y) { y = MatMul(x, w) }",
        w=(w := np.random.default_rng(0).standard_normal((512, 512), np.float32)),
    )
    (folder / "m.onnx").write_bytes(model.SerializeToString())
    polygraphy = Path(sys.executable).with_name("polygraphy")
    subprocess.run([*EXEC, "--", polygraphy, *["convert", "m.onnx", "--fp16", "-o", "m.engine"]], check=True)
    assert w.nbytes / 2 < (folder / "m.engine").stat().st_size < w.nbytes


def test_a_child_in_another_folder_gets_the_options_and_its_own_sitecustomize(folder):
    (folder / "site").mkdir()
    (folder / "site" / "sitecustomize.py").write_text("MARK = 'theirs'")
    (folder / "tool.py").write_text(TOOL)
    command = [*EXEC, "--fp16", "--converters=acme.py", "sh", "-c", f"cd site && {sys.executable} ../tool.py; exit 7"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 7 and {"theirs", "HALF"} <= set(done.stdout.split()), done.stderr
    assert not list((folder / "temporary").iterdir())


def test_a_signal_reaches_the_program(folder):
    with subprocess.Popen([*EXEC, "--", "sh", "-c", "echo ready; exec sleep 60"], stdout=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"ready\n"
        process.terminate()
        assert process.wait(10) == -signal.SIGTERM


def test_a_missing_program(folder):
    done = subprocess.run([*EXEC, "--", "./absent"], capture_output=True, text=True)
    assert done.returncode == 127 and "cannot run './absent'" in done.stderr


def test_missing_converters_stop_it_before_the_program_starts(cli):
    assert "no such file" in cli("exec --converters absent.py -- ./absent", status=1)


def test_cpu_needs_onnxruntime(cli):
    assert "--cpu needs --onnxruntime" in cli("exec --cpu -- ./absent", status=2)


SPY = """import sys, types
spy = sys.modules["onnx2trt_py.session.replacement"] = types.ModuleType("spy")
def replace_onnxruntime(module, **settings):
    print(hasattr(module, "InferenceSession"), sorted(settings.items()))
    module.InferenceSession = "ours"
spy.replace_onnxruntime = replace_onnxruntime
"""


def printed(flags, program):
    command = [*EXEC, *flags.split(), "--", sys.executable, "-c", program]
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout.splitlines()


def test_onnxruntime_is_replaced_once_but_not_for_verify_or_our_children(folder):
    pytest.importorskip("onnxruntime")
    program = """
import onnxruntime, onnxruntime.capi
from onnx2trt_py.processes import Child
from onnx2trt_py.testing.onnxruntime_process import real_onnxruntime
print(onnxruntime.InferenceSession, real_onnxruntime().InferenceSession.__name__, "tensorrt_rtx" in sys.modules)
with Child() as child:
    child.submit(lambda _: __import__("onnxruntime").InferenceSession.__module__.partition(".")[0])
    print(child.result())
"""
    assert printed("--onnxruntime --cpu --no-runtime-checks --fp16 --original m.onnx", SPY + program) == [
        "True [('device', 'cpu'), ('precision', 'fp16'), ('runtime_checks', False)]",
        "ours InferenceSession False",
        "onnxruntime",
    ]


def test_an_absent_onnxruntime_is_filled_in(folder):
    program = """
sys.path[:] = [folder for folder in sys.path if "-packages" not in folder]
from onnxruntime import InferenceSession
print(InferenceSession)
"""
    assert printed("--onnxruntime", SPY + program) == ["False []", "ours"]
