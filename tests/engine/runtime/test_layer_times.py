import pytest

from onnx2trt_py.cli.run import print_layer_times
from onnx2trt_py.engine.runtime.layer_times import LayerTime, by_node

SLOW = """g (float[2048, 2048] x, float[8, 64] v) => (y, z) {
    [before] a = Softmax (v)
    [slow] y = MatMul (x, x)
    [after] z = Tanh (a)
}"""


def test_layers_of_the_same_nodes_count_together():
    layers = [
        {"Name": "k0", "Metadata": "[ONNX Layer: a[0]]\x1f[ONNX Layer: b]\x1e[ONNX Layer: b]"},
        {"Name": "k1", "Metadata": "[ONNX Layer: c]"},
        {"Name": "k2", "Metadata": "[ONNX Layer: c]"},
        {"Name": "copy", "Metadata": ""},
    ]
    assert by_node({"k0": 3, "k1": 2, "k2": 2, "copy": 1}, layers) == [
        LayerTime(["c"], ["k1", "k2"], 4),
        LayerTime(["a[0]", "b"], ["k0"], 3),
        LayerTime([], ["copy"], 1),
    ]


def test_bars_are_in_proportion_and_names_stay_text(capsys):
    print_layer_times([LayerTime(["a\x1b[2J", "b"], ["k0"], 3), LayerTime([], ["copy"], 1.5)])
    _, first, second = capsys.readouterr().out.splitlines()
    assert (first.count("█"), second.count("█")) == (20, 10)
    assert first.endswith(r"a\x1b[2J + b")
    assert "33.3%" in second


@pytest.mark.gpu
def test_the_slow_node_comes_first(cli, save):
    save(SLOW)
    cli("build m.onnx -o e")
    profile = cli("run e --dumpProfile --json --iterations 20")["profile"]
    assert profile[0]["nodes"] == ["slow"]
    assert {"before", "after"} <= {node for row in profile for node in row["nodes"]}
