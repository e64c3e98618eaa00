"""How parsing grows with the graph: long chains of nodes, also all under one name."""

import tempfile
from pathlib import Path

import onnx
from onnx import helper
from parsing import compare, pair
from zoo import print_header, print_row


def chain(count, name):
    nodes = [helper.make_node("Relu", [f"t{i}"], [f"t{i + 1}"], name or f"n{i}") for i in range(count)]
    first, last = (helper.make_tensor_value_info(f"t{i}", onnx.TensorProto.FLOAT, [1, 8]) for i in (0, count))
    return helper.make_model(
        helper.make_graph(nodes, "chain", [first], [last]), opset_imports=[helper.make_opsetid("", 20)]
    )


if __name__ == "__main__":
    print_header("Graph, ours / stock", "Time, ms", "Peak memory, MiB")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "chain.onnx"
        for count, name in ((10_000, None), (100_000, None), (10_000, "same")):
            onnx.save(chain(count, name), path)
            ours, stock = compare(path, runs=3)
            title = f"{count:,} nodes" + (" of one name" if name else "")
            print_row(title, pair(ours, stock, "time", 1000), pair(ours, stock, "memory"))
