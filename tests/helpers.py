"""What the tests of the core share."""

import numpy as np
import onnx
import onnx.parser
import tensorrt_rtx as trt
from plain_builder import build_plainly

from onnx2trt_py import OnnxParser
from onnx2trt_py.backend.api import outputs_of
from onnx2trt_py.backend.loading import new_network
from onnx2trt_py.emit.layer_index import LayerIndex, reached
from onnx2trt_py.engine.gpu import find_gpu
from onnx2trt_py.engine.plan import Plan
from onnx2trt_py.engine.runtime.runner import Runner
from onnx2trt_py.testing.execution import run_on_cpu


class Recorder(trt.ILogger):
    """A logger that keeps its lines."""

    def __init__(self):
        super().__init__()
        self.lines = []

    def log(self, severity, message):
        self.lines.append((severity, message))

    def at(self, severity):
        return [message for level, message in self.lines if level.name == severity]


def model_from(text, opset=20, **initializers):
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}, "local": 1]>\n{text}')
    for name, array in initializers.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(array), name))
    return model


def new_parser(logger=None, **options):
    network = new_network(trt)
    return network, OnnxParser(network, logger or Recorder(), **options)


def imported(model, logger=None, **options):
    network, parser = new_parser(logger, **options)
    assert parser.parse(model_from(model) if isinstance(model, str) else model), parser.get_error(0)
    return network


def plain_engine(model, feeds, profile=None, **options):
    """Imports and builds as the stock parser's caller does. Gives the network, and its results on each feed."""
    network, ranges = imported(model, **options), {}
    for name in feeds[0]:
        sizes = np.array([feed[name].shape for feed in feeds], int)
        low, high = (profile or {}).get(name, (sizes.min(0).tolist(), sizes.max(0).tolist()))
        ranges[name] = low, high, high
    plan = build_plainly(network, ranges)
    if not find_gpu(trt).usable:
        return network, [run_on_cpu(network, feed) for feed in feeds]
    runner = Runner(Plan(trt, plan))
    return network, [runner.run(feed) for feed in feeds]


def counts_read(network):
    """How many numbers TensorRT must read back from the GPU to size the tensors that the outputs need."""
    index = LayerIndex(network)

    def earlier(step):
        return filter(None, map(index.producer, filter(None, step.inputs)))

    live = reached(map(index.producer, outputs_of(network)), earlier)
    sizes = filter(None, (index.producer(tensor) for step in live for tensor in step.size_inputs))
    on_host = reached(sizes, lambda step: () if step.kind in ("SHAPE", "CUMULATIVE") else earlier(step))
    return sum(step.kind == "CUMULATIVE" for step in on_host)


def first_error(model, **options):
    _, parser = new_parser(**options)
    assert parser.parse(model_from(model) if isinstance(model, str) else model) is False
    return parser.get_error(0)


def layers_of(network, kind=None):
    layers = map(network.get_layer, range(network.num_layers))
    return [layer for layer in layers if kind in (None, trt.ILayer.type.fget(layer).name)]
