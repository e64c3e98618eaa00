import importlib.util
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import tensorrt_rtx as trt

from onnx2trt_py.importer.registry import USER
from onnx2trt_py.plugins import loading


@pytest.fixture(autouse=True)
def clean_process(monkeypatch):
    """Takes a test's converters, libraries and creators away again."""
    monkeypatch.setattr(USER, "_table", {})
    monkeypatch.setattr(loading, "_loaded", {})
    registry = trt.get_plugin_registry()
    before = registry.all_creators
    yield
    for creator in registry.all_creators:
        if creator not in before:
            registry.deregister_creator(creator)
    _libraries.append(loading._loaded)


_libraries = []  # Their creators may have been handed to builders that are not collected yet.


@pytest.fixture
def register():
    kept = []

    def add(creator):
        assert trt.get_plugin_registry().register_creator(creator, creator.plugin_namespace)
        kept.append(creator)
        return creator

    yield add
    for creator in kept:
        trt.get_plugin_registry().deregister_creator(creator)


@pytest.fixture
def added(monkeypatch):
    """TensorRT-RTX has no `add_plugin_*`. This records the call, and gives an identity layer on the first input."""
    calls = []

    def record(network, method, inputs, shape_inputs, plugin):
        calls.append(SimpleNamespace(method=method, inputs=inputs, shape_inputs=shape_inputs, plugin=plugin))
        return network.add_identity(inputs[0])

    def add_plugin_v2(network, inputs, plugin):
        return record(network, "v2", inputs, None, plugin)

    def add_plugin_v3(network, inputs, shape_inputs, plugin):
        return record(network, "v3", inputs, shape_inputs, plugin)

    for method in (add_plugin_v2, add_plugin_v3):
        monkeypatch.setattr(trt.INetworkDefinition, method.__name__, method, raising=False)
    return calls


@pytest.fixture
def compile_library(tmp_path):
    """From source text, or else from library.cpp with a creator of the given name."""
    if sys.platform != "linux" or not shutil.which("c++"):
        pytest.skip("needs Linux and a C++ compiler")

    def build(file, name="Acme", source=None, flags=()):
        (tmp_path / file).parent.mkdir(exist_ok=True)
        source = Path(__file__).with_name("library.cpp").read_text() if source is None else source
        command = ["c++", "-shared", "-fPIC", f'-DNAME="{name}"', "-o", tmp_path / file, "-xc++", "-"]
        command += ["-xnone", "-Wl,--no-as-needed", *flags]
        subprocess.run(command, input=source, text=True, check=True)
        return (tmp_path / file).resolve()

    return build


@pytest.fixture
def vc_plugin():
    """NVIDIA's own library, from its wheel."""
    spec = importlib.util.find_spec("tensorrt_lean_libs")
    if spec is None:
        pytest.skip("needs tensorrt-lean-cu13-libs")
    return Path(spec.origin).resolve().with_name("libnvinfer_vc_plugin.so.11")
