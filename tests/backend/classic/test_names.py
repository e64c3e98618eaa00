"""Every TensorRT name and signature in our source exists in NVIDIA's real classic bindings, or is detected first.

The bindings install without TensorRT's libraries. Empty libraries let them import, and nothing in them is called.
"""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from backend.classic.uses import find_gaps

ROOT = Path(__file__).parents[3]
RELEASES = ("10.3", "10.8", "10.13", "10.16", "11.4")

# A file may use a name that a release lacks if it probes for that name, for its class, or for one that comes with it.
COME_TOGETHER = [
    "AttentionIOForm CausalMaskKind add_attention_v2 causal_kind key_value_form key_value_lengths query_form "
    "query_lengths update_form update_lengths",
    "ComputeCapability num_compute_capabilities set_compute_capability",
    "DynamicShapesKernelSpecializationStrategy dynamic_shapes_kernel_specialization_strategy",
    "EngineInvalidityDiagnostics engine_header_size get_engine_validity",
]
# Strings of ours that only look like TensorRT's names.
LOOKALIKES = {
    ("onnx2trt_py/engine/config.py", "BuilderFlag.FP16"),
    ("onnx2trt_py/importer/fingerprint.py", ".precision"),
}

pytestmark = pytest.mark.skipif(
    sys.platform != "linux" or not (shutil.which("cc") and shutil.which("nm")), reason="needs Linux, cc and nm"
)


def run(*command, **environment):
    done = subprocess.run(list(map(str, command)), env=os.environ | environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def describe(module, **environment):
    return json.loads(run(sys.executable, Path(__file__).with_name("describe.py"), module, **environment))


def describe_classic(release, folder):
    has_pip = subprocess.run([sys.executable, "-m", "pip", "--version"], capture_output=True).returncode == 0
    install = [sys.executable, "-m", "pip", "install"] if has_pip else ["uv", "pip", "install", "-p", sys.executable]
    run(*install, "--no-deps", "--target", folder, f"tensorrt-cu12-bindings=={release}.*")
    undefined = run("nm", "-D", "-u", folder / "tensorrt_bindings" / "tensorrt.so")
    symbols = re.findall(r"U (?!_?Py|dl)(\w+)$", undefined, re.MULTILINE)
    (folder / "empty.c").write_text("".join(f"void {symbol}(void) {{}}\n" for symbol in symbols))
    for name in ("nvinfer", "nvinfer_plugin", "nvonnxparser"):
        run("cc", "-shared", "-o", folder / f"lib{name}.so.{release.partition('.')[0]}", folder / "empty.c")
    return describe("tensorrt_bindings", PYTHONPATH=str(folder), LD_LIBRARY_PATH=str(folder))


@pytest.fixture(scope="module")
def bindings(tmp_path_factory):
    classic = {release: describe_classic(release, tmp_path_factory.mktemp("bindings")) for release in RELEASES}
    return classic | {"rtx": describe("tensorrt_rtx")}


def unguarded(sources, bindings, release):
    others = [names for other, names in bindings.items() if other != release]
    return [gap for gap in find_gaps(sources, bindings[release], others) if not is_guarded(gap)]


def is_guarded(gap):
    groups = [group for group in map(str.split, COME_TOGETHER) if not gap.probes.isdisjoint(group)]
    is_detected = gap.problem == "is missing" and not gap.probes.union(*groups).isdisjoint(gap.name.split("."))
    return is_detected or any(gap.file == file and gap.name.endswith(name) for file, name in LOOKALIKES)


@pytest.mark.download
@pytest.mark.parametrize("release", RELEASES)
def test_our_source_fits_classic_tensorrt(bindings, release):
    files = [*ROOT.glob("onnx2trt_py/**/*.py"), *ROOT.glob("examples/*.py")]
    sources = {file.relative_to(ROOT).as_posix(): file.read_text(encoding="utf-8") for file in files}
    gaps = [f"{gap.file}:{gap.line}: {gap.name} {gap.problem}" for gap in unguarded(sources, bindings, release)]
    assert not gaps, f"in TensorRT {release}:\n" + "\n".join(gaps)


@pytest.mark.download
@pytest.mark.parametrize(
    ("release", "source", "names"),
    [
        ("11.4", "trt.ComputeCapability", ["ComputeCapability"]),
        ("11.4", "hasattr(trt, 'ComputeCapability') and config.set_compute_capability(a, 0)", []),
        ("11.4", "config.set_compute_capability(a, 0)", ["IBuilderConfig.set_compute_capability"]),
        ("11.4", "ctx.trt.UnaryOperation.SQUARE", ["UnaryOperation.SQUARE"]),
        ("11.4", "trt.BuilderFlag.__members__['FP16']", ["BuilderFlag.FP16"]),
        ("10.16", "trt.BuilderFlag.__members__['FP16']", []),
        ("11.4", "tensor.dtype = wider", ["ITensor.dtype"]),
        ("11.4", "ctx.network.add_softmax(x, axis)", ["INetworkDefinition.add_softmax"]),
        ("11.4", "ctx.network.add_reduce(x, op, 1, keepdims=True)", ["INetworkDefinition.add_reduce"]),
        ("11.4", "ctx.network.add_reduce(x, op, 1, keep_dims=True)", []),
        ("10.16", "ctx.network.add_attention_v2(q, k, v, op, kind)", ["INetworkDefinition.add_attention_v2"]),
    ],
)
def test_the_check_finds_what_a_release_lacks(bindings, release, source, names):
    assert [gap.name for gap in unguarded({"sample.py": source}, bindings, release)] == names


@pytest.mark.download
@pytest.mark.parametrize("release", RELEASES)
def test_the_plugin_calls_that_rtx_cannot_make(bindings, release):
    """We make these through variables, which reading the source does not follow."""

    def parameters(cls, method):
        return [[kind for _, kind, _ in overload] for overload in bindings[release][cls][method]["overloads"]]

    tensors = "list[ITensor]"
    assert [tensors, "IPluginV2"] in parameters("INetworkDefinition", "add_plugin_v2")
    assert [tensors, tensors, "IPluginV3"] in parameters("INetworkDefinition", "add_plugin_v3")
    assert parameters("IPluginCreatorV3Quick", "create_plugin") == [
        ["str", "str", "PluginFieldCollection_", "TensorRTPhase", "QuickPluginCreationRequest"]
    ]
    requests = {"UNKNOWN", "PREFER_AOT", "PREFER_JIT", "STRICT_AOT", "STRICT_JIT"}
    assert requests <= bindings[release]["QuickPluginCreationRequest"].keys()
    flags = {"PREFER_AOT_PYTHON_PLUGINS", "PREFER_JIT_PYTHON_PLUGINS"}
    assert flags <= bindings[release]["NetworkDefinitionCreationFlag"].keys()
