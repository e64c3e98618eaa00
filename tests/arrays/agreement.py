"""Runs expressions on values, in one network, and compares them with the same expressions on numpy's arrays."""

import numpy as np
import onnx

from onnx2trt_py import arrays as xp
from onnx2trt_py import converter
from onnx2trt_py.arrays.eager import with_at
from onnx2trt_py.arrays.trees import leaves
from onnx2trt_py.testing import check


def _flat(cases, namespace, inputs):
    results = {name: leaves(case(namespace, *inputs)) for name, case in cases.items()}
    return {f"{name}/{index}": leaf for name, group in results.items() for index, leaf in enumerate(group)}


def _expected(item):
    array = np.asarray(item)
    return array.astype(np.float32) if array.dtype == np.float64 else array


def agree(cases, *inputs, namespace=xp, oracle=np, constants=False, **options):
    """Each case takes a namespace and the inputs. Types and shapes must agree too, with float32 for float64."""
    with np.errstate(all="ignore"):
        expected = {name: _expected(item) for name, item in _flat(cases, oracle, list(map(with_at, inputs))).items()}

    @converter("Cases", domain="test", register=False)
    def convert(ctx, *values):
        results = {name: xp.asarray(item) for name, item in _flat(cases, namespace, values).items()}
        assert {name: one.dtype for name, one in results.items()} == {name: one.dtype for name, one in expected.items()}
        return list(results.values())

    feeds = {f"x{index}": array for index, array in enumerate(inputs)}
    graph = onnx.GraphProto(name="cases", node=[onnx.helper.make_node("Cases", feeds, expected, domain="test")])
    graph.output.extend(onnx.ValueInfoProto(name=name) for name in expected)
    for name, array in feeds.items():
        tensor = onnx.numpy_helper.from_array(array, name)
        if constants:
            graph.initializer.append(tensor)
        else:
            graph.input.append(onnx.helper.make_tensor_value_info(name, tensor.data_type, array.shape))
    model = onnx.helper.make_model(
        graph, opset_imports=[onnx.helper.make_opsetid(*one) for one in (("", 20), ("test", 1))]
    )
    return check(model, {} if constants else feeds, expected, converters=[convert], **options)


def agree_as_drawn(draw, cases, *inputs, dynamic=True, **options):
    """On constants, or with static and with dynamic shapes."""
    if draw.seed % 5 == 1:
        return agree(cases, *inputs, constants=True, build=False, **options)
    return agree(cases, *inputs, dynamic=dynamic, build=draw.seed % 5 == 0, **options)
