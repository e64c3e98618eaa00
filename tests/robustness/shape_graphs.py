"""Random graphs of arithmetic on shapes, against onnxruntime."""

import random
import sys
from collections import Counter

import numpy as np
import onnx
from onnx import TensorProto, helper
from robustness.variants import verdict

from onnx2trt_py.testing.conformance.cases import Case
from onnx2trt_py.testing.oracle import OracleError, run_oracle

BOUNDS = [0, 1, 2, 3, -1, -2, -4, 7, 2**31 - 1, 2**63 - 1, -(2**63) + 1]


class Drawing:
    """Grows a graph node by node, and keeps those that onnxruntime can compute."""

    def __init__(self, seed):
        self.rng = rng = random.Random(seed)
        sizes = {name: rng.choice([0, 1, 1, 2, 3, 4, 5, 6]) for name in "NML"}
        self.nodes, self.constants, self.inputs, self.values = [], {}, [], {}
        for name in "xy":
            dims = rng.choices(["N", "M", "L", 1, 2, 4], k=rng.randint(1, 3))
            shape = [sizes.get(dim, dim) for dim in dims]
            self.values[name] = np.arange(np.prod(shape), dtype=np.float32).reshape(shape)
            self.inputs.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, dims))
        self.values["k"] = np.int64([rng.randint(-3, 4)])
        self.inputs.append(helper.make_tensor_value_info("k", TensorProto.INT64, [1]))
        self.feeds = dict(self.values)
        self.tensors, self.numbers = ["x", "y"], ["k"] * rng.randint(0, 1)

    def constant(self, *numbers):
        name = f"c{len(self.constants)}"
        self.constants[name] = self.values[name] = np.int64(numbers)
        return name

    def model(self, nodes, inputs, outputs, constants=()):
        initializers = [onnx.numpy_helper.from_array(self.values[name], name) for name in constants]
        graph = helper.make_graph(nodes, "g", inputs, [onnx.ValueInfoProto(name=n) for n in outputs], initializers)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)])

    def add(self, operator, *inputs, **attributes):
        name = f"v{len(self.nodes)}"
        node, feeds = helper.make_node(operator, inputs, [name], **attributes), {n: self.values[n] for n in inputs}
        declared = [
            helper.make_tensor_value_info(n, helper.np_dtype_to_tensor_dtype(a.dtype), None) for n, a in feeds.items()
        ]
        result = run_oracle(self.model([node], declared, [name]), feeds)[1][name]
        if (
            result.size > 500
            or result.ndim > 5
            or (result.dtype == np.int64 and operator != "Shape" and (abs(result) > 50).any())
        ):
            raise OracleError("too large")
        self.values[name] = result
        self.nodes.append(node)
        return name

    def number(self):
        if self.numbers and self.rng.random() < 0.55:
            return self.rng.choice(self.numbers[-4:])
        if self.rng.random() < 0.5:
            return self.constant(self.rng.choice([0, 1, 1, 2, 2, 3, 4, -1, -1, -2]))
        tensor = self.rng.choice(self.tensors)
        rank = self.values[tensor].ndim
        return self.add("Gather", self.add("Shape", tensor), self.constant(self.rng.randrange(-rank, rank)))

    def vector(self, length, *favourites):
        parts = [self.constant(self.rng.choice(favourites)) if self.rng.random() < 0.3 else self.number()
                 for _ in range(length)]  # fmt: skip
        return self.add("Concat", *parts, axis=0)

    def arithmetic(self):
        rng, a, b = self.rng, self.number(), self.number()
        kind = rng.choice(["Add", "Sub", "Mul", "Div", "Mod", "Min", "Max", "Neg", "Abs", "Sign", "Where", "Cast"])
        if kind in ("Div", "Mod") and not self.values[b].all():
            return a
        if kind == "Where":
            test = rng.choice(["Equal", "Less", "Greater", "LessOrEqual", "GreaterOrEqual"])
            return self.add("Where", self.add(test, a, b), self.number(), self.number())
        if kind == "Cast":
            between = rng.choice([TensorProto.INT32, TensorProto.FLOAT, TensorProto.BOOL, TensorProto.INT8])
            return self.add("Cast", self.add("Cast", a, to=between), to=TensorProto.INT64)
        if kind in ("Neg", "Abs", "Sign"):
            return self.add(kind, a)
        return self.add(kind, a, b, **({"fmod": rng.randint(0, 1)} if kind == "Mod" else {}))

    def movement(self):
        rng, x = self.rng, self.rng.choice(self.tensors[-3:])
        rank = self.values[x].ndim
        axis = rng.randrange(rank)
        kind = rng.choice(
            ["Slice", "Slice", "Reshape", "Reshape", "Expand", "Range", "Concat", "Add", "Tile", "Pad", "Flatten"]
        )
        if kind == "Slice":
            start, end = (self.number() if rng.random() < 0.6 else self.constant(rng.choice(BOUNDS)) for _ in "se")
            step = rng.choice([1, 1, 2, 3, -1, -2])
            if step < 0 and self.values[end][0] >= 2**31 - 1:  # onnxruntime reads that as the other end.
                return x
            return self.add("Slice", x, start, end, self.constant(axis), self.constant(step))
        if kind == "Reshape":
            sizes = self.vector(rng.randint(1, 3), -1, -1, 0)
            # The converter documents that a computed zero is a zero, whatever allowzero says.
            is_zero = any(name not in self.constants and self.values[name] == 0 for name in self.nodes[-1].input)
            return x if is_zero and -1 in self.values[sizes] else self.add("Reshape", x, sizes, allowzero=int(is_zero))
        if kind == "Expand":
            return self.add("Expand", x, self.vector(rng.randint(1, 3), 1))
        if kind == "Range":
            scalars = [self.add("Squeeze", self.number(), self.constant(0)) for _ in range(3)]
            return self.add("Cast", self.add("Range", *scalars), to=TensorProto.FLOAT)
        if kind == "Tile":
            return self.add("Tile", x, self.vector(rank, 1, 2))
        if kind == "Pad":
            return self.add("Pad", x, self.add("Abs", self.vector(2 * rank, 0, 1)))
        if kind == "Flatten":
            return self.add("Flatten", x, axis=axis)
        other = rng.choice(self.tensors)
        if kind == "Concat":
            if (
                np.delete(self.values[x].shape, axis).tolist()
                != [size for position, size in enumerate(self.values[other].shape) if position != axis]
                or self.values[other].ndim != rank
            ):
                other = x
            return self.add("Concat", x, other, axis=axis)
        return self.add("Add", x, other)

    def case(self):
        for _ in range(12):
            try:
                if self.rng.random() < 0.5:
                    self.numbers.append(self.arithmetic())
                else:
                    self.tensors.append(self.movement())
            except OracleError:
                continue
        shapes = [self.add("Shape", name) for name in self.tensors]
        made = {node.output[0] for node in self.nodes}
        expected = {name: self.values[name] for name in (*self.tensors, *self.numbers, *shapes) if name in made}
        return Case("", self.model(self.nodes, self.inputs, expected, self.constants), self.feeds, expected, 0, 0)


if __name__ == "__main__":
    counts = Counter()
    for seed in range(*map(int, sys.argv[1:])):
        kind, reason = verdict(Drawing(seed).case(), "safe")
        counts[kind] += 1
        if kind != "ok":
            print(f"{kind}\t{seed}\t{reason[:300]!r}", flush=True)
    print(dict(counts))
