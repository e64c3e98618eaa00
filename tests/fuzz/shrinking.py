"""Makes a failing case smaller for as long as it fails."""

import numpy as np
import onnx
from onnx import helper

from fuzz.cases import Case
from onnx2trt_py.testing.oracle import OracleError


def shrink(case, fails):
    """Yields ever smaller cases for which `fails` holds, down to one that no single change improves."""
    while case := next(filter(fails, _smaller(case)), None):
        yield case


def _smaller(case):
    """The smallest first. Each is valid, and its tensors hold the values that they held."""
    graph = case.model.graph
    outputs = [info.name for info in graph.output]
    names = [name for node in graph.node for name in node.output]
    shown = onnx.ModelProto()
    shown.CopyFrom(case.model)
    shown.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names if name not in outputs)
    runs = Case(shown, case.feeds).expected()
    # Integers may be sizes, which TensorRT treats otherwise as inputs.
    data = [name for name in names if runs[0][name].dtype.kind == "f" or runs[0][name].ndim > 1]

    choices = [([name], None) for name in outputs]
    for gone in outputs:
        others = [name for name in outputs if name != gone]
        producer = next(node for node in graph.node if gone in node.output)
        choices += [(others, None)] if others else []
        choices += [([*others, name], None) for name in _reads(producer) if name in names and name not in others]
    choices += [(outputs, name) for name in data if name not in outputs]
    cases = {}
    for kept, fed in choices:
        one = _part(case, runs, kept, fed)
        if _size(one) < _size(case):
            cases[one.model.SerializeToString()] = one
    return filter(_is_valid, sorted(cases.values(), key=_size))


def _size(case):
    return len(case.model.graph.node), len(case.model.graph.output)


def _is_valid(case):
    try:
        case.expected()
    except OracleError:
        return False
    return True


def _reads(node):
    inner = [name for attribute in node.attribute for one in attribute.g.node for name in _reads(one)]
    return list(dict.fromkeys([*node.input, *inner]))


def _part(case, runs, outputs, fed):
    """What the outputs need, with the tensor `fed` as an input."""
    graph, needed, nodes = case.model.graph, set(outputs), []
    for node in reversed(graph.node):
        if needed.intersection(node.output) - {fed}:
            nodes.insert(0, node)
            needed.update(_reads(node))
    inputs = [info for info in graph.input if info.name in needed]
    if fed in needed and not any(fed in node.output for node in nodes):
        inputs.append(_describe(fed, runs))
    constants = [tensor for tensor in graph.initializer if tensor.name in needed]
    part = helper.make_graph(
        nodes, graph.name, inputs, [_describe(name, runs, free=True) for name in outputs], constants
    )
    model = helper.make_model(part, opset_imports=case.model.opset_import, ir_version=case.model.ir_version)
    known = [run | feed for run, feed in zip(runs, case.feeds, strict=True)]
    return Case(model, [{info.name: values[info.name] for info in inputs} for values in known])


def _describe(name, runs, *, free=False):
    """Axes with the same sizes in every feed get the same name, so that the profile keeps them equal."""
    axes = zip(*(np.shape(run[name]) for run in runs), strict=True)
    dims = [None if free else sizes[0] if len(set(sizes)) == 1 else "n" + "_".join(map(str, sizes)) for sizes in axes]
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(runs[0][name].dtype), dims)
