"""What a fresh interpreter loads."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

import onnx2trt_py

PACKAGE = Path(onnx2trt_py.__file__).parent


def printed_by(code):
    return subprocess.check_output([sys.executable, "-c", code], text=True).split()


def modules_after(code):
    return set(printed_by(f"import atexit, sys; atexit.register(lambda: print(*sys.modules)); {code}"))


@pytest.mark.parametrize(
    "code",
    [
        "import onnx2trt_py",
        "from onnx2trt_py.cli import app; app(['--version'])",
        "from onnx2trt_py.cli import app; app(['--help'])",
    ],
)
def test_the_start_loads_neither_numpy_nor_onnx(code):
    assert not {"numpy", "onnx"} & modules_after(code)


def test_the_parser_loads_no_engine_and_no_vendors_operators():
    assert not {"onnx2trt_py.engine", "onnx2trt_py.ops.nvidia"} & modules_after("from onnx2trt_py import OnnxParser")


def test_build_loads_no_gpu_library():
    assert not {"tensorrt_rtx", "torch", "cupy"} & modules_after("from onnx2trt_py import build")


def test_every_public_name_is_found_and_listed():
    for name in (*onnx2trt_py.__all__, "arrays", "testing"):
        assert name in dir(onnx2trt_py)
        assert onnx2trt_py.__getattr__(name).__name__.endswith(name)


def test_deferred_converters_are_for_other_operators():
    """Otherwise a node's converter would depend on what the process has imported before."""
    code = """
import onnx2trt_py.ops
from onnx2trt_py.importer.registry import BUILT_IN
before = {key: BUILT_IN.versions(*key) for key in BUILT_IN._complete}
print(BUILT_IN.find("com.microsoft", "BiasGelu", 1).op_type)
print(*(key for key in before if BUILT_IN.versions(*key) != before[key]))
"""
    assert printed_by(code) == ["BiasGelu"]


def test_whatever_imports_models_has_the_converters_and_rewrites():
    files = [path.relative_to(PACKAGE.parent) for path in PACKAGE.rglob("*.py")]
    users = [
        ".".join(path.with_suffix("").parts)
        for path in files
        if path.parts[1] not in ("importer", "ops")
        and re.search(r"import .*\b(import_graph|BUILT_IN)\b", (PACKAGE.parent / path).read_text("utf-8"))
    ]
    code = f"""
import importlib, sys
for user in {users}:
    for name in [name for name in sys.modules if name.startswith("onnx2trt_py")]:
        del sys.modules[name]
    importlib.import_module(user)
    print("onnx2trt_py.rewrites" in sys.modules or user)
"""
    assert set(printed_by(code)) == {"True"}
