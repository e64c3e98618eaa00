"""Imports and builds as a program that was written for the stock parser does."""

from pathlib import Path

from onnx2trt_py import Onnx2TrtError, OnnxParser
from onnx2trt_py.backend.loading import load_backend, new_network
from onnx2trt_py.backend.log import captured_errors, logger_of, reasons


def parse(model, **options):
    """From a path or a proto."""
    network = new_network(trt := load_backend())
    parser = OnnxParser(network, logger_of(trt), **options)
    if not (parser.parse_from_file(str(model)) if isinstance(model, Path) else parser.parse(model.SerializeToString())):
        raise Onnx2TrtError(str(parser.get_error(0)))
    return network


def build_plainly(network, ranges):
    """`ranges` has the smallest, the usual and the largest shape of each dynamic input."""
    config, profile = network.builder.create_builder_config(), network.builder.create_optimization_profile()
    for tensor in map(network.get_input, range(network.num_inputs)):
        if tensor.name in ranges:
            (profile.set_shape_input if tensor.is_shape_tensor else profile.set_shape)(
                tensor.name, *ranges[tensor.name]
            )
    config.add_optimization_profile(profile)
    with captured_errors() as errors:
        plan = network.builder.build_serialized_network(network, config)
    if plan is None:
        raise Onnx2TrtError(reasons(errors))
    return memoryview(plan).cast("B")
