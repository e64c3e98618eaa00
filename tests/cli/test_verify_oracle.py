"""`verify` where the oracle cannot simply be asked."""

from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

import onnx2trt_py
from onnx2trt_py.testing import onnxruntime_process, verify
from onnx2trt_py.testing.models import as_model

NOISY = """g (float[n] x) => (y) {
    [noise] r = RandomNormalLike (x)
    s = Add (x, r)
    [squash] y = Tanh (s)
}"""


def test_says_how_much_was_in_half_precision(cli, save):
    save("g (float[8, 8] x) => (y) { y = MatMul (x, x) }")
    assert "1 node(s) compute in fp16" in cli("verify m.onnx --fp16")
    assert cli("verify m.onnx --fp16 --json")["precision"]["nodes"] == 1


def test_compares_round_random_nodes(cli, save):
    save(NOISY)
    text = cli("verify m.onnx")
    assert "the oracle took the engine's random numbers for 'noise'" in text
    assert "The outputs match" in text


def test_a_wrong_node_behind_a_random_one_is_found():
    wrong = onnx2trt_py.converter("Tanh", register=False)(lambda ctx, x: x)
    assert verify(NOISY, converters=[wrong]).divergence.node == "squash"


def test_a_random_node_in_a_subgraph_is_named(cli, save):
    branch = "b () => (r) { [noise] r = RandomNormalLike (x) }"
    save(f"g (float[8] x, bool c) => (y) {{ y = If (c) <then_branch = {branch}, else_branch = {branch}> }}")
    assert "Random nodes cannot match, nor can what depends on them: 'noise'" in cli("verify m.onnx", status=1)


def test_sizes_that_the_model_rejects_suggest_shapes(cli, save):
    save("g (float[n, w] x) => (y) <int64[2] to = {-1, 14}> { y = Reshape (x, to) }")
    assert "The sizes x:2x8 are a guess: give ones that the model takes with --shapes" in cli("verify m.onnx", status=1)
    cli("verify m.onnx --shapes w=7")


def test_an_abort_of_onnxruntime_leaves_the_other_oracle(tmp_path, monkeypatch):
    Path(tmp_path, "onnxruntime.py").write_text("import os\nos.abort()")
    monkeypatch.syspath_prepend(tmp_path)
    result = verify("g (float[2] x) => (y) { y = Neg (x) }")
    assert (bool(result), result.oracle) == (True, "onnx.reference")
    with onnxruntime_process.isolated(), pytest.raises(onnxruntime_process.Failure, match="it crashed"):
        onnxruntime_process.run(b"", {}, {})


@pytest.mark.parametrize("is_old", [False, True])
def test_external_data_with_any_onnxruntime(tmp_path, monkeypatch, is_old):
    if is_old:
        monkeypatch.delattr(onnxruntime.SessionOptions, "add_external_initializers_from_files_in_memory", False)
    model = as_model("g (float[2] x) => (y) { y = Add (x, w) }")[0]
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.float32([1, 2]), "w"))
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, size_threshold=0)
    result = verify(tmp_path / "m.onnx")
    assert (bool(result), result.oracle) == (True, "onnxruntime")
