"""Every TensorRT name and signature in our source exists in NVIDIA's real classic bindings, or is detected first.

The bindings install without TensorRT's libraries. Empty libraries let them import, and nothing in them is called.
"""

import hashlib
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from backend.classic.uses import find_gaps
from filelock import FileLock

from onnx2trt_py.backend.features import Feature

ROOT = Path(__file__).parents[3]
RELEASES = ("10.3", "10.8", "10.13", "10.16", "11.4")

# A file may use a name that a release lacks if it probes for that name, for its class, or for one that comes with it.
COME_TOGETHER = [
    *(f"{row.name} {row.probe.rpartition('.')[2]}" for row in Feature),
    "ATTENTION AttentionNormalizationOp",
    "ATTENTION_V2 AttentionIOForm CausalMaskKind causal_kind key_value_form key_value_lengths query_form "
    "query_lengths update_form update_lengths",
    "BLOCK_SHAPES block_shape",
    "COLLECTIVES CollectiveOperation num_ranks",
    "CUMULATIVE CumulativeOperation",
    "AttentionIOForm CausalMaskKind causal_kind key_value_form key_value_lengths query_form query_lengths",
    "ComputeCapability num_compute_capabilities set_compute_capability",
    "DynamicShapesKernelSpecializationStrategy dynamic_shapes_kernel_specialization_strategy create_runtime_config "
    "CudaGraphStrategy cuda_graph_strategy create_runtime_cache set_runtime_cache",
    "EngineInvalidityDiagnostics engine_header_size get_engine_validity",
    "precision set_output_type dtype BuilderFlag",  # Weak typing.
]
# The network that converters get refuses these methods, and so what follows them, in a release without their row.
REFUSED = {row.probe.rpartition(".")[2] for row in Feature if ".add_" in row.probe} | {"KVCacheMode", "MoEActType"}
# Names of ours that only look like TensorRT's, and strings that are only compared with its names.
LOOKALIKES = {
    *(("", name) for name in (".precision", ".is_v2", ".query")),
    *(("backend/api.py", name) for name in (".FP4", ".E8M0", ".add_plugin")),
    ("backend/features.py", "IPluginCreatorV3Quick"),
    ("compiler/builder/config.py", "BuilderFlag.FP16"),
    ("engine/runtime/runtime_cache.py", "_runtime_cache"),  # Its caller probes.
    # Only a network for which `is_weakly_typed` has probed gets there.
    *(("importer/weak_typing.py", name) for name in (".set_output_type", ".dtype", ".OBEY_PRECISION_CONSTRAINTS")),
    *(("importer/weak_typing.py", f"BuilderFlag.{name}") for name in ("FP16", "BF16", "INT8", "FP8")),
    ("importer/plugin_layers.py", ".ENABLE_PLUGIN_OVERRIDE"),
    ("parser.py", ".REPORT_CAPABILITY_DLA"),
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
def bindings(pytestconfig, tmp_path_factory):
    """Kept in pytest's cache, which the workers share."""
    script = hashlib.sha256(Path(__file__).with_name("describe.py").read_bytes()).hexdigest()[:12]
    folder = pytestconfig.cache.mkdir(f"bindings-{script}")
    with FileLock(folder / "lock"):
        for release in RELEASES:
            if not (folder / release).exists():
                (folder / release).write_text(
                    json.dumps(describe_classic(release, tmp_path_factory.mktemp("bindings")))
                )
    return {release: json.loads((folder / release).read_text()) for release in RELEASES} | {
        "rtx": describe("tensorrt_rtx")
    }


def unguarded(sources, bindings, release):
    others = [names for other, names in bindings.items() if other != release]
    return [gap for gap in find_gaps(sources, bindings[release], others) if not is_guarded(gap)]


def is_guarded(gap):
    groups = [group for group in map(str.split, COME_TOGETHER) if not gap.probes.isdisjoint(group)]
    detected = gap.probes.union(REFUSED, *groups)
    is_detected = gap.problem in ("is missing", "is read-only") and not detected.isdisjoint(gap.name.split("."))
    return is_detected or any(gap.file.endswith(file) and gap.name.endswith(name) for file, name in LOOKALIKES)


@pytest.mark.download
@pytest.mark.parametrize("release", RELEASES)
def test_our_source_fits_classic_tensorrt(bindings, release):
    files = [*ROOT.glob("onnx2trt_py/**/*.py"), *ROOT.glob("examples/*.py")]
    files = [file for file in files if file.parent.name != "legacy"]  # It supplies the names that a release lacks.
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
        ("10.13", "ctx.trt.CausalMaskKind", ["CausalMaskKind"]),
        ("10.3", "registry.all_creators_recursive", ["IPluginRegistry.all_creators_recursive"]),
        ("10.3", "Feature.PARENT_REGISTRIES.is_in(trt) and registry.all_creators_recursive", []),
    ],
)
def test_the_check_finds_what_a_release_lacks(bindings, release, source, names):
    assert [gap.name for gap in unguarded({"sample.py": source}, bindings, release)] == names


@pytest.mark.download
@pytest.mark.parametrize("release", RELEASES)
def test_each_feature_is_in_the_releases_that_its_row_says(bindings, release):
    for row in filter(lambda row: row.probe, Feature):
        cls, _, name = row.probe.rpartition(".")
        assert (name in bindings[release][cls]) == (row.since <= tuple(map(int, release.split(".")))), row


@pytest.mark.download
@pytest.mark.parametrize("release", RELEASES)
def test_the_plugin_calls_that_rtx_cannot_make(bindings, release):
    """We make these through variables, which reading the source does not follow."""

    def parameters(cls, method):
        return [[kind for _, kind, _ in overload] for overload in bindings[release][cls][method]["overloads"]]

    tensors = "list[ITensor]"
    assert [tensors, "IPluginV2"] in parameters("INetworkDefinition", "add_plugin_v2")
    assert [tensors, tensors, "IPluginV3"] in parameters("INetworkDefinition", "add_plugin_v3")
    if "IPluginCreatorV3Quick" not in bindings[release]:
        return
    request = ["QuickPluginCreationRequest"] if "QuickPluginCreationRequest" in bindings[release] else []
    assert parameters("IPluginCreatorV3Quick", "create_plugin") == [
        ["str", "str", "PluginFieldCollection_", "TensorRTPhase", *request]
    ]
    if not request:
        return
    requests = {"UNKNOWN", "PREFER_AOT", "PREFER_JIT", "STRICT_AOT", "STRICT_JIT"}
    assert requests <= bindings[release]["QuickPluginCreationRequest"].keys()
    flags = {"PREFER_AOT_PYTHON_PLUGINS", "PREFER_JIT_PYTHON_PLUGINS"}
    assert flags <= bindings[release]["NetworkDefinitionCreationFlag"].keys()
