"""`respell=` gives the same values without a node's usual layers."""

import numpy as np
import pytest
from helpers import model_from

from onnx2trt_py import build
from onnx2trt_py.compiler.importing import import_model
from onnx2trt_py.errors import Onnx2TrtError
from onnx2trt_py.evaluator.graph import Graph
from onnx2trt_py.settings.record import Settings
from onnx2trt_py.testing.oracle import run_oracle

RANDOM = np.random.default_rng(0)
WINDOW = "group = 2, strides = [2, 2], pads = [2, 0, 1, 1]"


def whole(*shape):
    return np.float32(RANDOM.integers(-3, 4, shape))


KERNEL = whole(6, 2, 3, 2)
CASES = [
    ("CONVOLUTION", f"Conv<{WINDOW}, dilations = [1, 2]>(x, w, b)", (2, 4, 7, 6), {"w": KERNEL, "b": whole(6)}),
    ("CONVOLUTION", 'Conv<auto_pad = "SAME_LOWER", strides = [2]>(x, w)', (2, 2, 9), {"w": whole(3, 2, 4)}),
    ("DECONVOLUTION", f"ConvTranspose<{WINDOW}>(x, w, b)", (2, 4, 3, 5), {"w": whole(4, 3, 3, 2), "b": whole(6)}),
    ("MATRIX_MULTIPLY", "MatMul(x, w)", (2, 3, 4), {"w": whole(4, 5)}),
    ("MATRIX_MULTIPLY", "MatMul(x, w)", (2, 3, 4), {"w": whole(4)}),
    ("MATRIX_MULTIPLY", "Gemm<transA = 1, transB = 1>(x, w)", (4, 3), {"w": whole(5, 4)}),
    ("SCATTER", "ScatterND(x, at, w)", (3, 4, 2), {"at": np.int64([[2, 1], [0, -1]]), "w": whole(2, 2)}),
    ("SCATTER", "ScatterElements<axis = 1>(x, at, w)", (2, 5), {"at": np.int64([[4, 0], [-2, 1]]), "w": whole(2, 2)}),
]  # fmt: skip


@pytest.mark.parametrize("device", ["cpu", pytest.param(0, marks=pytest.mark.gpu)])
@pytest.mark.parametrize(("kind", "call", "shape", "weights"), CASES)
def test_a_respelled_node_has_the_same_values_and_other_layers(kind, call, shape, weights, device):
    dims = ["N", shape[1], "L", *shape[3:]] if "CONVOLUTION" in kind else shape
    model = model_from(f"g (float[{','.join(map(str, dims))}] x) => (y) {{ [n] y = {call} }}", **weights)
    for names in ((), "n"):
        kinds = {step.kind for step in Graph(import_model(model, Settings(respell=names))).needed}
        assert (kind in kinds) == (not names)
    x = whole(*shape)
    engine = build(model, respell="n", shapes={"x": shape}, device=device, self_check=False)
    np.testing.assert_array_equal(engine(x=x)["y"], run_oracle(model, {"x": x}, None)[1]["y"])


def test_a_node_without_another_spelling_is_refused():
    with pytest.raises(Onnx2TrtError, match="respell: no node 'n'"):
        build(model_from("g (float[3] x) => (y) { [n] y = Exp(x) }"), respell="n")
