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


def amplifies(node):
    """Dynamic quantizers, the sine of a large phase, and a spectrum, whose empty bins have angles of pure noise."""
    return node.op_type.startswith("DynamicQuantize") or "gen/Sin" in node.name or node.op_type == "STFT"


def nudged(source, seed):
    """A copy in which the numbers that enter an amplifier change in their last bit, as other rounding changes them."""
    model = onnx.load(source)
    graph = model.graph
    names = sorted({node.input[0] for node in graph.node if amplifies(node)})
    for node in filter(amplifies, graph.node):
        node.input[0] += "/nudged"
    for name, number in (("nudge/rate", 10_000 + seed), ("nudge/size", 2**-23)):
        graph.initializer.append(helper.make_tensor(name, onnx.TensorProto.FLOAT, [], [number]))
    for name in names:  # x + x * size * sin(x * rate)
        steps = [("Mul", "nudge/rate"), ("Sin",), ("Mul", "nudge/size"), ("Mul", name), ("Add", name)]
        chain = [name, *(f"{name}/nudge{index}" for index in range(len(steps) - 1)), f"{name}/nudged"]
        for (operator, *others), given, result in zip(steps, chain, chain[1:], strict=False):
            graph.node.append(helper.make_node(operator, [given, *others], [result]))
    return model.SerializeToString()


def in_stages(source, feeds, path):
    """A copy with feeds, in which each tensor that gets amplified is an output, and onnxruntime's takes its place."""
    model = onnx.load(source)
    graph, nodes = model.graph, list(model.graph.node)
    cuts = {node.output[0] if node.op_type == "STFT" else node.input[0] for node in nodes if amplifies(node)}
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
