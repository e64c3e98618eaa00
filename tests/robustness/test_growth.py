"""Long chains, which take the routes that keep an import linear. benchmarks/scaling.py has their times."""

import numpy as np
from helpers import imported, layers_of, model_from

from onnx2trt_py.testing import check, evaluate

NUMBERS = {"zero": [0], "one": [1], "end": [2**63 - 1], "first": 0, "last": -1}


def rotations(count):
    step = "a{0} = Slice(t{0}, one, end)  b{0} = Slice(t{0}, zero, one)  t{1} = Concat<axis = 0>(a{0}, b{0})"
    steps = " ".join(step.format(i, i + 1) for i in range(count))
    return model_from(f"g (float[N] t0) => (float[?] t{count}) {{ {steps} }}", **NUMBERS)


def broadcasts(count):
    inputs = ", ".join(f"float[?] x{i}" for i in range(count))
    steps = " ".join(f"t{i + 1} = Add(t{i}, x{i})" for i in range(count))
    return model_from(f"g (float[?] t0, {inputs}) => (int64[1] y) {{ {steps} y = Shape(t{count}) }}")


def test_the_parts_of_a_cut_add_up_to_the_whole():
    network, x = imported(rotations(20)), np.arange(7, dtype=np.float32)
    assert len(layers_of(network, "ELEMENTWISE")) == len(layers_of(imported(rotations(1)), "ELEMENTWISE"))
    for length in (1, 7):
        np.testing.assert_array_equal(evaluate(network, {"t0": x[:length]})["t20"], np.roll(x[:length], -20))


def test_a_broadcast_of_many_sizes():
    network = imported(broadcasts(40))
    for longest in (0, 17, 39):
        feeds = {f"x{i}": np.ones(5 if i == longest else 1, np.float32) for i in range(40)}
        assert evaluate(network, feeds | {"t0": np.float32([1])})["y"] == [5]


def test_sequences_that_share_their_parts_stay_apart():
    body = """n = Neg(x)  d = Add(x, x)  s = SequenceConstruct(x)
        a = SequenceInsert(s, n)  b = SequenceInsert(s, d)  c = SequenceInsert(a, d, first)
        e = SequenceInsert(s, n, first)
        f = SequenceErase(c)  h = SequenceInsert(f, x)  k = SequenceErase(c, first)  at = SequenceAt(h, last)"""
    joins = " ".join(f"y{name} = ConcatFromSequence<axis = 0>({name})" for name in "sabcehk")
    outputs = ", ".join(f"float[?] y{name}" for name in "sabcehk")
    model = model_from(f"g (float[1] x) => ({outputs}, float[1] at) {{ {body} {joins} }}", **NUMBERS)
    expected = {"ys": [1], "ya": [1, -1], "yb": [1, 2], "yc": [2, 1, -1], "ye": [-1, 1], "yh": [2, 1, 1], "yk": [1, -1]}
    check(model, {"x": np.float32([1])}, expected | {"at": [1]})
