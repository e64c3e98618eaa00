"""`inspect ENGINE`."""

import hashlib
from pathlib import Path

import pytest
from helpers import imported

from onnx2trt_py.compiler.builder.building import build_plan
from onnx2trt_py.engine.gpu import find_gpu
from onnx2trt_py.engine.plan import Plan
from onnx2trt_py.engine.signature import Signature
from onnx2trt_py.inspection.engines import inspect_engine
from onnx2trt_py.settings.record import Settings

MODEL = """g (double[n,4] x, int64[1] size) => (y) <int64[1] rest = {-1}> {
    shape = Concat<axis=0>(rest, size)  y = Reshape(x, shape) }"""
PROFILES = "--min-shapes n=1,size:2 --max-shapes n=3,size:4 --min-shapes n=8,size:2 --max-shapes n=9,size:4"


def test_tells_what_the_build_told(cli, save):
    save(MODEL)
    built, found = cli(f"build m.onnx -o e --no-fuse {PROFILES} --json"), cli("inspect e --json")
    assert all(found[key] == built[key] for key in ("size", "versions", "bindings", "profiles"))
    assert found["model_sha256"] == hashlib.sha256(Path("m.onnx").read_bytes()).hexdigest()
    assert (found["profiles"][1]["x"]["max"], found["settings"]) == ([9, 4], {"fuse": False})
    assert "float64 in the model" in cli("inspect e")
    assert "need an ONNX model" in cli("inspect e --layers", 2)
    Path("half").write_bytes(Path("e").read_bytes()[:5000])
    assert "cut short" in cli("inspect half", 1)


@pytest.mark.gpu
def test_the_record_is_what_tensorrt_reads(cli, save, trt):
    save(MODEL)
    cli(f"build m.onnx -o e {PROFILES}")
    recorded, plan = inspect_engine(Path("e"), Settings()).signature, Plan.from_file(trt, "e")
    loaded = Signature.of_engine(plan.loaded)
    assert (recorded.profiles, recorded.shape_inputs) == (loaded.profiles, loaded.shape_inputs)
    assert set(recorded.bindings.inputs) == set(loaded.bindings.inputs)


@pytest.mark.parametrize(
    ("more", "settings"),
    [("", {"refit": True}), (',"release":"56","settings":{},"precision":"bf16"', {"refit": True, "precision": "bf16"})],
    ids=["format 1", "format 2"],
)
def test_an_engine_of_an_earlier_release(cli, trt, more, settings):
    note = '"structure":"12","constants":"34","identical":false,"int64":"safe","fuse":true,"pruned":false'
    network = imported("g (float[4] x) => (y) { y = Neg(x) }")
    Path("e").write_bytes(build_plan(network, note=f' onnx-refit={{{note},"calibrated":false{more}}}'))
    found = cli("inspect e --json")
    assert (found["versions"], found["settings"]) == ({trt.__name__: trt.__version__}, settings)
    if find_gpu(trt).usable:
        assert found["bindings"]["inputs"][0]["shape"] == [4]
    else:
        assert "bindings and profiles are unknown" in cli("inspect e")


def test_the_bindings_of_a_large_language_model_fit_the_record(cli, save):
    names = [f"past_key_values_{layer}_{kind}" for layer in range(80) for kind in ("key", "value")]
    inputs = ", ".join(f"float16[1,8,past,128] {name}" for name in names)
    save(f"g ({inputs}) => (y) {{ y = Concat<axis=2>({', '.join(names)}) }}")
    cli("build m.onnx -o e --max-shapes past=4")
    assert [port["name"] for port in cli("inspect e --json")["bindings"]["inputs"]] == names
