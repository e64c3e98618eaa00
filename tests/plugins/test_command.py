"""`onnx2trt-py plugins`, and the options that load converters and libraries."""

import json
import sys
from pathlib import Path

import onnx
import pytest
from helpers import first_error, model_from
from plugins.python_plugins import V3Creator
from typer.testing import CliRunner

from onnx2trt_py import converter
from onnx2trt_py.cli import app

NESTED = """
g (float[2] x, bool c) => (float[2] y) {
    [top] a = local.Acme(x)
    b = If(c) <then_branch = t () => (float[2] r) { [in_branch] r = local.Acme(a) },
               else_branch = e () => (float[2] s) { s = Relu(a) }>
    d = local.Outer(b)
    y = local.Inner<version = "2">(d)
}
<domain: "local", opset_import: ["local": 1]> Outer (i) => (o) { o = local.Inner<version = "1">(i) }
<domain: "local", opset_import: ["local": 1]>
Inner <version> (i) => (o) { [in_function] o = local.Acme<plugin_version: string = @version>(i) }
<domain: "local", opset_import: ["local": 1]> Unused (i) => (o) { o = local.Never(i) }
"""


def chain(*nodes):
    body = " ".join(f"[n{index}] t{index + 1} = {node}(t{index})" for index, node in enumerate(nodes))
    return f"g (float[2] t0) => (float[2] t{len(nodes)}) {{ {body} }}"


@pytest.fixture
def cli(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())

    def invoke(model, *options, status=0, command="plugins"):
        onnx.save(model_from(model) if isinstance(model, str) else model, "m.onnx")
        result = CliRunner().invoke(app, [command, "m.onnx", *map(str, options)], catch_exceptions=False)
        assert result.exit_code == status, result.output
        return json.loads(result.stdout) if "--json" in options else result.output

    return invoke


def nodes(entry):
    return ["/".join([*node["functions"], node["name"]]) for node in entry["nodes"]]


def test_a_model_without_plugins(cli):
    assert cli(chain("Relu", "Mish")) == "The model needs no plugins.\n"
    assert cli(chain("Relu"), "--json") == {"ok": True, "plugins": [], "unchecked": [], "obstacle": None}


def test_nodes_inside_subgraphs_and_functions(cli, compile_library):
    path = compile_library("libacme.so")
    report = cli(NESTED, "--plugin-lib", "libacme.so", "--json", status=1)
    found, missing = report["plugins"]
    assert nodes(found) == ["top", "in_branch", "Outer/Inner/in_function"]
    assert [found[key] for key in ("plugin", "version", "namespace", "library", "path", "missing")] == [
        "Acme",
        "1",
        "local",
        "libacme.so",
        str(path),
        False,
    ]
    assert (missing["version"], missing["missing"], nodes(missing)) == ("2", True, ["Inner/in_function"])
    assert "near matches: Acme (version '1', namespace 'local')" in missing["reason"]
    text = cli(NESTED, "--plugin-lib", path, status=1)
    assert all(part in text for part in (str(path), "missing", "top, in_branch, Outer/Inner/in_function"))


def test_a_plugin_that_cannot_be_added_gives_way_to_its_stand_in(cli):
    assert cli(chain('ROIAlign_TRT<plugin_version = "2">'), "--json")["plugins"] == []


def test_a_library_is_credited_with_a_name_that_tensorrt_has(cli, vc_plugin, added):
    model = chain('ROIAlign_TRT<plugin_version = "2">')
    (own,) = cli(model, "--json")["plugins"]
    assert (own["missing"], own["path"]) == (False, None)
    (credited,) = cli(model, "--plugin-lib", vc_plugin, "--json")["plugins"]
    assert (credited["library"], credited["path"]) == ("libnvinfer_vc_plugin.so.11", str(vc_plugin))


def test_a_plugin_in_place_of_a_built_in(cli, register):
    register(V3Creator("Relu", "1", "acme"))
    (entry,) = cli(chain("Relu", 'Relu<plugin_namespace = "acme">'), "--json")["plugins"]
    assert nodes(entry) == ["n1"]


def test_converters_say_what_they_need_even_behind_a_missing_plugin(cli, compile_library):
    path = compile_library("libacme.so")

    @converter("Op", domain="local")
    def op(ctx, x):
        ctx.require_library(path, plugin="Acme")
        ctx.require_library("acme_absent", major=3)
        return ctx.plugin("Inner", [x], version="4")

    report = cli(chain("local.Absent", "local.Op", "local.Op"), "--json", status=1)
    summary = [(entry["plugin"], entry["path"], entry["missing"], nodes(entry)) for entry in report["plugins"]]
    assert summary == [
        ("Absent", None, True, ["n0"]),
        ("Acme", str(path), False, ["n1", "n2"]),
        (None, None, True, ["n1", "n2"]),
        ("Inner", None, True, ["n1", "n2"]),
    ]
    assert "libacme_absent.so.3: cannot open" in report["plugins"][2]["reason"]
    assert not report["unchecked"]


def test_a_converter_that_was_never_reached_is_no_success(cli):
    converter("Op", domain="local")(lambda ctx, x: x)
    text = cli(chain("local.Op", "Softmax<axis = 5>", "local.Op"), status=1)
    assert "may need more: n2\n" in text
    assert "import fails: node 'n1'" in text


def test_a_model_never_loads_a_library_that_it_names(cli, compile_library, tmp_path):
    source = f'#include <cstdio>\nstatic auto* file = std::fopen("{tmp_path}/loaded", "w");'
    path = str(compile_library("libacme.so", source=source))
    model = model_from(chain("local.Op"))
    model.metadata_props.add(key="plugin_library", value=path)
    attributes = dict.fromkeys(["plugin_namespace", "plugin_version", "plugin_library"], path)
    model.graph.node[0].CopyFrom(onnx.helper.make_node(path, ["t0"], ["t1"], domain=path, **attributes))
    cli(model, status=1)
    first_error(model)
    assert not (tmp_path / "loaded").exists()
    cli(model, "--plugin-lib", path, status=1)
    assert (tmp_path / "loaded").exists()


def test_a_function_that_calls_itself(cli):
    function = '<domain: "local", opset_import: ["local": 1]> F (i) => (o) { a = local.F(i) [p] o = local.Acme(a) }'
    assert "Acme" in cli(chain("local.F") + function, status=1)


def test_faults_of_the_arguments(cli):
    assert "libabsent.so: cannot open" in cli(chain("Relu"), "--plugin-lib", "libabsent.so", status=1)
    assert "no such file" in cli(chain("Relu"), "--converters", "absent.py", status=1)
    assert "node 'n0': attribute 'plugin_version'" in cli(chain("local.Op<plugin_version = 1>"), status=1)


def test_build_with_converters_from_a_file(cli):
    model = "g (float[2] x) => (float[2] y) { y = com.acme.BiasSwish(x, x) }"
    example = Path(__file__).parents[2] / "examples/fused_activation.py"
    cli(model, "-o", "m.engine", command="build", status=1)
    cli(model, "-o", "m.engine", "--converters", example, command="build")
    del sys.modules["fused_activation"]
    assert Path("m.engine").stat().st_size


def test_a_version_compatible_engine_holds_the_library(cli, vc_plugin):
    Path("needs.py").write_text(
        "import onnx2trt_py\n"
        "@onnx2trt_py.converter('Op', domain='local')\n"
        "def op(ctx, x):\n"
        "    ctx.require_library('nvinfer_vc_plugin', major=11)\n"
        "    return -x\n"
    )
    cli(chain("local.Op"), "-o", "m.engine", "--converters", "needs.py", "--version-compatible", command="build")
    del sys.modules["needs"]
    assert vc_plugin.read_bytes() in Path("m.engine").read_bytes()
