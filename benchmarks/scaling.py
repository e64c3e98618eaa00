"""How parsing grows with the model: each kind at two sizes, the second ten times the first.

With --stock, chains of Relu beside the stock parser.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import onnx
from parsing import compare, measure, pair
from zoo import print_header, print_row

CONSTANTS = (
    "int64[1] zero = {0}, int64[1] one = {1}, int64[1] back = {-1}, int64[1] end = {2147483647}, int64 first = {0}"
)


def graph(inputs, steps, result):
    text = f"g ({inputs}) => (float[?] y) <{CONSTANTS}> {{ {' '.join(steps)} y = {result} }}"
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 20]> {text}')


def relus(count, label=""):
    return graph("float[8] t0", (f"{label} t{i + 1} = Relu(t{i})" for i in range(count)), f"Neg(t{count})")


def typed_weights(mebibytes):
    model = graph("float[?] t0", (f"t{i + 1} = Add(t{i}, w{i})" for i in range(mebibytes)), f"Neg(t{mebibytes})")
    numbers = np.ones(1 << 18).tolist()
    for i in range(mebibytes):
        model.graph.initializer.add(name=f"w{i}", data_type=onnx.TensorProto.FLOAT, dims=[1 << 18], float_data=numbers)
    return model


def broadcasts(count):
    inputs = ", ".join(["float[?] t0", *(f"float[?] x{i}" for i in range(count))])
    return graph(inputs, (f"t{i + 1} = Add(t{i}, x{i})" for i in range(count)), f"Neg(t{count})")


def insertions(count, position=""):
    steps = (f"s{i + 1} = SequenceInsert(s{i}, x{position})" for i in range(count))
    return graph("float[8] x", ["s0 = SequenceEmpty()", *steps], f"SequenceAt(s{count}, first)")


def slices(count, joined="a{0}, b{0}"):
    step = "a{0} = Slice(t{0}, one, end)  b{0} = Slice(t{0}, zero, one)  t{1} = Concat<axis = 0>(" + joined + ")"
    return graph("float[N] t0", (step.format(i, i + 1) for i in range(count)), f"Neg(t{count})")


KINDS = {
    "Relu": (relus, 10_000),
    "Relu, all of one name": (lambda count: relus(count, "[same]"), 1_000),
    "MiB of weights in `float_data`": (typed_weights, 20),
    "Broadcasts of unnamed dimensions": (broadcasts, 100),
    "SequenceInsert at the end": (insertions, 500),
    "SequenceInsert at the start": (lambda count: insertions(count, ", first"), 500),
    "Dynamic Slice and Concat that rotate": (slices, 100),
    "Dynamic Slice and Concat that shorten": (lambda count: slices(count, "a{0}"), 100),
    "Dynamic Slice and Concat that lengthen": (lambda count: slices(count, "a{0}, t0"), 40),
}


def main(path):
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("--stock", action="store_true")
    arguments.add_argument("--only", default="", help="a part of a kind's name")
    options = arguments.parse_args()
    if options.stock:
        print_header("Graph, ours / stock", "CPU time, ms", "Peak memory, MiB")
        for count in (10_000, 100_000):
            onnx.save(relus(count), path)
            ours, stock = compare(path, runs=3)
            print_row(f"{count:,} nodes", pair(ours, stock, "time", 1000), pair(ours, stock, "memory"))
        return
    print_header("Graph, large / small", "Size", "CPU time, ms", "Peak memory, MiB")
    for title, (make, size) in KINDS.items():
        if options.only in title:
            figures = []
            for count in (10 * size, size):
                onnx.save(make(count), path)
                figures.append(measure("ours", path))
            print_row(title, f"{10 * size:,} / {size:,}", pair(*figures, "time", 1000), pair(*figures, "memory"))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder) / "model.onnx")
