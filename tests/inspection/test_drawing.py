import shutil
from pathlib import Path
from xml.etree import ElementTree

import onnx
import pytest

MODEL = "g (float[n, 4] x) => (y) <float[4] w = {1, 2, 3, 4}> { [scale] a = Mul (x, w)  [mish] y = Mish (a) }"
SVG = "{http://www.w3.org/2000/svg}"
needs_dot = pytest.mark.skipif(not shutil.which("dot"), reason="needs Graphviz")


def test_for_netron(cli, save):
    save(MODEL)
    assert "Wrote g.onnx" in cli("inspect m.onnx --graph g.onnx")
    graph = onnx.load("g.onnx").graph
    layers = [(node.op_type, node.attribute[0].s) for node in graph.node if node.attribute]
    assert {("ELEMENTWISE.PROD", b"scale"), ("ACTIVATION.TANH", b"mish"), ("ELEMENTWISE.PROD", b"mish")} <= set(layers)
    typed = {
        info.name: onnx.helper.printable_type(info.type) for info in (*graph.input, *graph.value_info, *graph.output)
    }
    assert typed["a"] == "FLOAT, ?x4"
    assert all(name in typed for node in graph.node for name in (*node.input, *node.output) if name)


def test_dot_has_a_cluster_for_each_node(cli, save):
    save(MODEL)
    cli("inspect m.onnx --graph g.dot")
    text = Path("g.dot").read_text()
    assert text.count("subgraph cluster") == 2
    assert r'"ELEMENTWISE.PROD\nfloat32[?,4]"' in text


@needs_dot
@pytest.mark.parametrize("name", ["<b>bold</b>", 'a" URL="x', "end\\", r"\N\l", "&lt;", "a:b", "größe", "two\nlines"])
def test_names_stay_text(cli, save, name):
    model = save("g (float[2] x) => (y) { y = Neg (x) }")
    model.graph.node[0].name = model.graph.node[0].input[0] = model.graph.input[0].name = name
    onnx.save(model, "m.onnx")
    cli("inspect m.onnx --graph g.svg")
    texts = [element.text for element in ElementTree.parse("g.svg").iter(f"{SVG}text")]
    assert texts.count(name.replace("\n", r"\n")) == 2


def test_without_graphviz_it_says_so(cli, save, monkeypatch):
    save(MODEL)
    monkeypatch.setenv("PATH", "")
    assert "install Graphviz" in cli("inspect m.onnx --graph g.svg", status=1)


def test_refusals_write_nothing(cli, save):
    save("g (float[2] x) => (y) { y = test.drawing.Unknown (x) }")
    assert "takes a .onnx, .dot or .svg" in cli("inspect m.onnx --graph g.png", status=2)
    assert "would overwrite the model" in cli("inspect m.onnx --graph m.onnx", status=2)
    assert "Nothing was drawn" in cli("inspect m.onnx --graph g.dot", status=1)
    assert [path.name for path in Path().iterdir()] == ["m.onnx"]
