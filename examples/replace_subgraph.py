"""Replaces an exporter's five-node RMS normalization by one custom node, whose converter works in float32.

Run this file to test it. It needs onnx-graphsurgeon.
"""

import numpy as np
import onnx
import onnx_graphsurgeon as gs

import onnx2trt_py

MODEL = """
<ir_version: 10, opset_import: ["": 17]>
block (float[N, 8] x) => (float[N, 8] y) <float epsilon = {0.001}> {
    squares = Mul(x, x)
    mean = ReduceMean<axes = [-1]>(squares)
    shifted = Add(mean, epsilon)
    root = Sqrt(shifted)
    normalized = Div(x, root)
    y = Tanh(normalized)
}
"""


@onnx2trt_py.converter("WideRmsNorm", domain="com.acme")
def wide_rms_norm(ctx, x, *, epsilon: float):
    wide = x.astype(np.float32)  # The squares would overflow float16.
    return (wide / ctx.op.Sqrt(ctx.op.ReduceMean(wide * wide, [-1]) + epsilon)).astype(x.dtype)


def fuse(graph):
    """Gives the subgraph's last tensor a new producer. `cleanup` then drops the nodes that lead nowhere."""
    tensors = graph.tensors()
    tensors["normalized"].inputs.clear()
    graph.layer(
        op="WideRmsNorm",
        domain="com.acme",
        attrs={"epsilon": tensors["epsilon"].values.item()},
        inputs=[tensors["x"]],
        outputs=[tensors["normalized"]],
    )
    graph.import_domains.append(onnx.helper.make_opsetid("com.acme", 1))
    return graph.cleanup().toposort()


if __name__ == "__main__":
    from onnx2trt_py.testing import check

    feeds = {"x": np.random.default_rng(0).standard_normal((3, 8), np.float32)}
    original = onnx.parser.parse_model(MODEL)
    expected = check(original, feeds)
    fused = fuse(gs.import_onnx(original))
    assert [node.op for node in fused.nodes] == ["WideRmsNorm", "Tanh"]
    check(fused, feeds, expected)
    print("WideRmsNorm is right")
