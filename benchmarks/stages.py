"""Compares a model that amplifies rounding errors, so that even onnxruntime's results do not repeat."""

import onnx
import onnxruntime
from onnx import helper


def onnxruntime_of(path):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL  # Its rewrites change values.
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    return lambda feed: dict(zip(names, session.run(names, feed), strict=True))


def in_stages(source, feeds, path):
    """A copy with feeds, in which each tensor that an amplifier reads is an output, and onnxruntime's takes its place.

    The amplifiers are dynamic quantizers, the sine of a large phase, and the angles of a spectrum's empty bins.
    """
    model = onnx.load(source)
    graph, nodes = model.graph, list(model.graph.node)
    cuts = {node.input[0] for node in nodes if node.op_type.startswith("DynamicQuantize") or "gen/Sin" in node.name}
    cuts |= {node.output[0] for node in nodes if node.op_type == "STFT"}
    cuts = sorted(cuts & {name for node in nodes for name in node.output})
    graph.output.extend(helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None) for name in cuts)
    found = map(onnxruntime_of(model.SerializeToString()), feeds)
    feeds = [
        feed | {f"{name}/given": one[name].ravel() for name in cuts} for feed, one in zip(feeds, found, strict=True)
    ]
    for node in nodes:
        node.input[:] = [f"{name}/shaped" if name in cuts else name for name in node.input]
    for name in cuts:
        graph.input.append(helper.make_tensor_value_info(f"{name}/given", onnx.TensorProto.FLOAT, [None]))
        graph.node.append(helper.make_node("Shape", [name], [f"{name}/shape"]))  # So the sizes stay our own.
        graph.node.append(helper.make_node("Reshape", [f"{name}/given", f"{name}/shape"], [f"{name}/shaped"]))
    onnx.save(model, path)
    return path, feeds
