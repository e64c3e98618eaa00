"""Grows a graph step by step, and runs each step in onnxruntime to see what the next may do with it."""

import itertools
import random
from dataclasses import dataclass

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

from fuzz.cases import Case

_OPSETS = [helper.make_opsetid("", 18)]
_FORMS = [("N", 6), ("N", "L"), ("L", 6), ("N", "L", 8), ("N", 4, "L"), ("N", 1, "L"), ("N", 4, "L", 6)]
_TYPES = ["float32"] * 7 + ["float16", "int32", "int64"]
_MAX_ELEMENTS = 100_000


class Unfit(Exception):
    """The step does not suit the tensor that was drawn for it."""


def require(condition):
    if not condition:
        raise Unfit


def exact_up_to(dtype):
    """Whole numbers of this size leave room for sums in any order, and differ by more than the tolerance."""
    return 2**11 if dtype == np.float16 else 2**16


@dataclass(frozen=True, eq=False)
class Tensor:
    info: onnx.ValueInfoProto
    arrays: list[np.ndarray]
    """One for each feed."""
    is_exact: bool = True
    """It holds whole numbers, so that comparing and sorting them cannot depend on rounding."""

    @property
    def dtype(self):
        return self.arrays[0].dtype

    @property
    def rank(self):
        return self.arrays[0].ndim

    @property
    def peak(self):
        return max(float(np.abs(array).max()) for array in self.arrays)

    def lengths(self, axis):
        return [array.shape[axis] for array in self.arrays]

    def fixed(self, axis):
        """The size that the model itself gives the axis."""
        dims = self.info.type.tensor_type.shape.dim
        require(dims and dims[axis].dim_value)
        return dims[axis].dim_value


class Graph:
    """`graph.Add(x, 1)` adds a node and gives its output's name. Numbers, lists and arrays become initializers."""

    def __init__(self, seed):
        self.random, self._numbers = random.Random(seed), np.random.default_rng(seed)
        self.pick = self.random.choice
        self._names = (f"t{number}" for number in itertools.count())
        self._nodes, self._constants, self._read = [], [], {}
        self._all_nodes, self._all_constants, self._unread = [], [], {}
        # The second feed is the largest, so that the engine is made to grow and to shrink.
        sizes = {
            "N": (self.pick([1, 2, 3]), 5, 3),
            "L": (self.pick([19, 37]), 300, self.pick([131, 256])),
        }
        dtype = np.dtype(self.pick(_TYPES))
        self._inputs = [self._input(self.pick(_FORMS), sizes, dtype) for _ in range(self.pick([1, 2]))]
        self.tensors = list(self._inputs)

    def _input(self, form, sizes, dtype):
        shapes = [[sizes[dim][feed] if dim in sizes else dim for dim in form] for feed in range(3)]
        info = helper.make_tensor_value_info(next(self._names), helper.np_dtype_to_tensor_dtype(dtype), form)
        return Tensor(info, [self.numbers(shape, dtype, 6) for shape in shapes])

    def numbers(self, shape, dtype, peak=2):
        return self._numbers.integers(-peak, peak + 1, shape).astype(dtype)

    def __getattr__(self, operator):
        def add(*inputs, outputs=1, **attributes):
            names = [next(self._names) for _ in range(outputs)]
            self._nodes.append(helper.make_node(operator, list(map(self._name_of, inputs)), names, **attributes))
            return names[0] if outputs == 1 else names

        return add

    def _name_of(self, item):
        if isinstance(item, Tensor):
            self._read[item] = None
            return item.info.name
        if isinstance(item, str):
            return item
        self._constants.append(numpy_helper.from_array(np.asarray(item), next(self._names)))
        return self._constants[-1].name

    def subgraph(self, body, *inputs):
        """`body` takes the names of inputs of these types and ranks, and gives those of the outputs."""
        outer, self._nodes = self._nodes, []
        infos = [
            helper.make_tensor_value_info(
                next(self._names), helper.np_dtype_to_tensor_dtype(np.dtype(t)), [None] * rank
            )
            for t, rank in inputs
        ]
        outputs = [onnx.ValueInfoProto(name=name) for name in body(*(info.name for info in infos))]
        nodes, self._nodes = self._nodes, outer
        return helper.make_graph(nodes, next(self._names), infos, outputs)

    def try_step(self, step):
        """Whether it was added. Steps mostly go on from the newest tensor."""
        self._nodes, self._constants, self._read = [], [], {}
        x = self.tensors[-1] if self.random.random() < 0.6 else self.pick(self.tensors)
        try:
            names = step(self, x)
            results = self._evaluate([names] if isinstance(names, str) else names, step.rounds)
        except Unfit:
            return False
        self._all_nodes += self._nodes
        self._all_constants += self._constants
        self.tensors += results
        self._unread = dict.fromkeys([*(one for one in self._unread if one not in self._read), *results])
        return True

    def _evaluate(self, names, rounds):
        outputs = [onnx.ValueInfoProto(name=name) for name in names]
        model = _model(self._nodes, self._read, outputs, self._constants)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        try:
            session = onnxruntime.InferenceSession(model.SerializeToString(), options)
            runs = [session.run(None, {x.info.name: x.arrays[feed] for x in self._read}) for feed in range(3)]
        except Exception as error:  # Its exceptions share no base class.
            raise Unfit from error
        is_exact = not rounds and all(x.is_exact for x in self._read)
        infos = onnx.shape_inference.infer_shapes(model).graph.output
        results = [Tensor(info, arrays, is_exact) for info, *arrays in zip(infos, *runs, strict=True)]
        for x in results:
            require(1 <= x.rank <= 5 and all(0 < one.size <= _MAX_ELEMENTS and one.ndim == x.rank for one in x.arrays))
            require(x.peak <= exact_up_to(x.dtype))
            dims = [dim.dim_value or None for dim in x.info.type.tensor_type.shape.dim] or [None] * x.rank
            x.info.CopyFrom(helper.make_tensor_value_info(x.info.name, helper.np_dtype_to_tensor_dtype(x.dtype), dims))
        return results

    def case(self):
        """Its outputs are the results that no step reads, and at times one that a step does."""
        computed = self.tensors[len(self._inputs) :]
        outputs = dict.fromkeys([*self._unread, *self.random.sample(computed, self.pick([0, 0, 1]))])
        model = _model(self._all_nodes, self._inputs, [x.info for x in outputs], self._all_constants)
        return Case(model, [{x.info.name: x.arrays[feed] for x in self._inputs} for feed in range(3)])


def _model(nodes, inputs, outputs, constants):
    graph = helper.make_graph(nodes, "g", [x.info for x in inputs], outputs, constants)
    return helper.make_model(graph, opset_imports=_OPSETS, ir_version=10)
