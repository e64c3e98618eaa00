"""Plants faults in converters, and counts those that `verify` catches.

    python benchmarks/planted_faults.py [--fp16] [--every N] [MODEL ...]

Each fault replaces the converter of one operator in one small model. Its effect is measured apart from `verify`: the
evaluator runs the right and the faulty import in float32, and the effect is the largest change of an element over the
root mean square of its column. A fault with an effect above 1% must give a mismatch, and the right import a match.
"""

import argparse
import collections
import logging
import sys

import numpy as np
import onnx

from onnx2trt_py import Onnx2TrtError, converter
from onnx2trt_py import arrays as xp
from onnx2trt_py.compiler.importing import import_model
from onnx2trt_py.settings.record import Settings
from onnx2trt_py.testing import verify
from onnx2trt_py.testing.execution import run_on_cpu
from onnx2trt_py.testing.models import as_model

THRESHOLD = 0.01
# Each has its text, the shapes of its weights, and the axis along which its outputs' columns lie.
MODELS = {
    "classifier": (
        """g (float[2,3,16,16] x) => (y) {
        a = Conv<pads=[1,1,1,1]>(x, w1, b1)  v = Abs(var)  b = BatchNormalization<epsilon=1e-5>(a, gain, b2, mean, v)
        c = LeakyRelu<alpha=0.1>(b)  d = MaxPool<kernel_shape=[2,2], strides=[2,2]>(c)
        e = AveragePool<kernel_shape=[3,3], pads=[1,1,1,1], count_include_pad=0>(d)
        f = HardSigmoid<alpha=0.2>(e)  h = Mul(e, f)  i = Flatten(h)  j = Gemm<transB=1, alpha=1.0>(i, w2, b3)
        y = Softmax<axis=1>(j) }""",
        {"w1": (8, 3, 3, 3), "w2": (10, 512), "b3": (10,)} | dict.fromkeys(["b1", "gain", "b2", "mean", "var"], (8,)),
        1,
    ),
    "transformer": (
        """g (float[2,8,16] x) => (y) <float root = {4}> {
        n = LayerNormalization<axis=2, epsilon=1e-5>(x, gain, bias)  q = MatMul(n, wq)  k = MatMul(n, wk)
        t = Transpose<perm=[0,2,1]>(k)  s = MatMul(q, t)  u = Div(s, root)  p = Softmax<axis=2>(u)  o = MatMul(p, n)
        r = Add(x, o)  m = RMSNormalization<axis=2, epsilon=1e-5>(r, gain)  f = Gelu(m)  y = Sub(r, f) }""",
        {"gain": (16,), "bias": (16,), "wq": (16, 16), "wk": (16, 16)},
        2,
    ),
    "dense_detector": (  # Pixels and small scores in one tensor, with the fields before the anchors.
        """g (float[1,8,200] x) => (y) <float side = {640}, float prior = {4}, int64[2] parts = {4, 3}> {
        a = Conv(x, w, b)  box, logit = Split<axis=1>(a, parts)  t = Softplus(box)  pixels = Mul(t, side)
        low = Sub(logit, prior)  score = Sigmoid(low)  y = Concat<axis=1>(pixels, score) }""",
        {"w": (7, 8, 1), "b": (7,)},
        1,
    ),
    "sorting_detector": (  # The best rows, each a box, a score and a class.
        """g (float[300,8] x) => (y) <float side = {320}, int64[1] k = {40}, int64[1] last = {1}, float one = {1}> {
        a = MatMul(x, wb)  t = Tanh(a)  u = Add(t, one)  box = Mul(u, side)  c = Gemm(x, wc, b)  p = Sigmoid(c)
        score = ReduceMax(p, last)  best = ArgMax<axis=1>(p)  label = Cast<to=1>(best)
        rows = Concat<axis=1>(box, score, label)  top, at = TopK<axis=0, largest=1>(score, k)
        index = Squeeze(at, last)  y = Gather<axis=0>(rows, index) }""",
        {"wb": (8, 4), "wc": (8, 5), "b": (5,)},
        1,
    ),
    "segmenter": (
        """g (float[1,4,8,8] x) => (mask, depth) <float[4] twice = {1, 1, 2, 2}, int64[1] channels = {1}> {
        a = InstanceNormalization<epsilon=1e-5>(x, gain, b)  c = ConvTranspose<strides=[2,2]>(a, w, b)
        d = Elu<alpha=1.0>(c)  e = Resize<mode="linear", coordinate_transformation_mode="half_pixel">(d, , twice)
        mask = ArgMax<axis=1>(e)  m = ReduceMean(e, channels)  depth = Exp(m) }""",
        {"gain": (4,), "b": (4,), "w": (4, 4, 2, 2)},
        1,
    ),
    "regressor": (  # A single row, whose numbers span four orders of magnitude.
        """g (float[1,12] x) => (y) <int64 axis = {1}, float[6] units = {500, 500, 20, 1, 0.2, 0.05}> {
        a = Gemm<beta=1.0>(x, w, b)  c = Selu(a)  d = CumSum(c, axis)  e = LpNormalization<axis=1, p=2>(d)
        y = Mul(e, units) }""",
        {"w": (12, 6), "b": (6,)},
        1,
    ),
}


def marked(y, axis, place=-1):
    """True at one place along an axis."""
    shape = [1] * y.ndim
    shape[axis] = y.shape[axis]
    return (np.arange(y.shape[axis]) == place % y.shape[axis]).reshape(shape)


def last_element(y):
    return np.arange(np.prod(y.shape)).reshape(tuple(y.shape)) == np.prod(y.shape) - 1


OF_RESULTS = {
    "sign": lambda y, axis: -y,
    "2% too large": lambda y, axis: y * 1.02,
    "offset of 0.01": lambda y, axis: y + 0.01,
    "last column zero": lambda y, axis: xp.where(marked(y, axis), 0.0, y),
    "last column 2% too large": lambda y, axis: xp.where(marked(y, axis), y * 1.02, y),
    "last element 10% too large": lambda y, axis: xp.where(last_element(y), y * 1.1, y),
    "columns reversed": lambda y, axis: xp.flip(y, axis=axis),
    "longest axis shifted": lambda y, axis: xp.roll(y, 1, axis=int(np.argmax(y.shape))),
}
OF_ATTRIBUTES = {
    "axis": lambda axis: abs(axis - 1),
    "epsilon": lambda epsilon: epsilon * 1e3,
    "alpha": lambda alpha: alpha * 1.1,
    "beta": lambda beta: beta * 0.9,
    "count_include_pad": lambda flag: 1 - flag,
    "largest": lambda flag: 1 - flag,
    "p": lambda p: p - 1,
    "pads": lambda pads: [0, 0, 2, 2],
    "mode": lambda mode: "nearest",
    "coordinate_transformation_mode": lambda mode: "align_corners",
}
OF_INPUTS = {
    "operands swapped": (("Sub", "Div", "Concat"), lambda inputs: inputs[::-1]),
    "bias dropped": (("Conv", "ConvTranspose", "Gemm", "LayerNormalization"), lambda inputs: inputs[:2]),
}


def load(name):
    text, weights, axis = MODELS[name]
    model, generator = as_model(text)[0], np.random.default_rng(0)
    for key, shape in weights.items():
        array = generator.standard_normal(shape) / (np.sqrt(max(shape)) if len(shape) > 1 else 1)
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.float32(array), key))
    shape = [dim.dim_value for dim in model.graph.input[0].type.tensor_type.shape.dim]
    return model, {"x": generator.standard_normal(shape, np.float32)}, axis


def faulty(node, axis, *, result=None, attribute=None, operands=tuple):
    def convert(ctx, *inputs, **attributes):
        if attribute in attributes:
            attributes[attribute] = OF_ATTRIBUTES[attribute](attributes[attribute])
        outputs = {"outputs": len(node.output)} if len(node.output) > 1 else {}
        y = getattr(ctx.op, node.op_type)(*operands(inputs), **attributes, **outputs)
        if result is None:
            return y
        first, *others = y if outputs else [y]
        first = xp.astype(result(first, min(axis, first.ndim - 1)), first.dtype)
        return (first, *others) if others else first

    return converter(node.op_type, register=False)(convert)


def faults(model, axis):
    for operator, node in {node.op_type: node for node in model.graph.node}.items():
        for name, change in OF_RESULTS.items():
            yield f"{operator}: {name}", faulty(node, axis, result=change)
        for name in (one.name for one in node.attribute if one.name in OF_ATTRIBUTES):
            yield f"{operator}: wrong {name}", faulty(node, axis, attribute=name)
        for name, (operators, change) in OF_INPUTS.items():
            if operator in operators:
                yield f"{operator}: {name}", faulty(node, axis, operands=change)


def effect(right, wrong, axis):
    if right.shape != wrong.shape or not np.isfinite(wrong).all():
        return np.inf
    right, wrong = (np.moveaxis(np.float64(x), axis, 0).reshape(x.shape[axis], -1) for x in (right, wrong))
    return (np.abs(wrong - right).max(1) / np.sqrt(np.square(right).mean(1))).max()


def outcomes(name, every=1, **settings):
    """For the right import and then each fault that still imports: its name, its effect and what `verify` says."""
    model, feeds, axis = load(name)
    right = run_on_cpu(import_model(model), feeds)
    yield "no fault", 0, verify(model, feeds, **settings)
    for fault, convert in list(faults(model, axis))[::every]:
        try:
            wrong = run_on_cpu(import_model(model, Settings(converters=[convert])), feeds)
        except Onnx2TrtError:
            continue
        size = max(effect(right[key], wrong[key], axis) for key in right)
        yield fault, size, verify(model, feeds, converters=[convert], **settings)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("models", nargs="*", default=list(MODELS))
    parser.add_argument("--fp16", action="store_true")
    parser.add_argument("--every", type=int, default=1, help="Plant only every Nth fault.")
    options, counts = parser.parse_args(), collections.Counter()
    logging.disable(logging.WARNING)
    for name in options.models:
        for fault, size, result in outcomes(name, options.every, precision="fp16" if options.fp16 else None):
            kind = "right" if fault == "no fault" else "above 1%" if size > THRESHOLD else "up to 1%"
            counts[kind, str(result.verdict)] += 1
            if kind == "above 1%":
                counts[kind, "operator named"] += fault.startswith(
                    f"{result.divergence and result.divergence.operator}:"
                )
            if result.verdict != {"right": "match", "above 1%": "mismatch"}.get(kind, result.verdict):
                counts["all", "misjudged"] += 1
                print(f"{name}, {fault}: effect {size:.1e}, {result.verdict}, {result.outputs}", flush=True)
    for (kind, verdict), count in sorted(counts.items()):
        print(f"{kind:10} {verdict:16} {count}")
    return bool(counts["all", "misjudged"])


if __name__ == "__main__":
    sys.exit(main())
