"""Reductions that need several elements of one tensor. With fixed shapes TensorRT reads only one, which a GPU shows."""

import random
import re

import numpy as np
import pytest
from helpers import imported, layers_of, model_from, plain_engine

from onnx2trt_py.backend.quirks import Quirk
from onnx2trt_py.testing.oracle import run_oracle

LISTS = {f"n{number}": np.array([number]) for number in (0, 1, 2, 3, 12, 99)} | {
    "before": np.array([1, 0]),
    "shift": np.array([1, -1]),
}
FIRST = "s = Slice(x, n0, n1, n1)"
HALVES = "a = Slice(x, n0, n99, n1, n2)  b = Slice(x, n0, n12, n1)"
DIFFERENCES = "d = Sub(x, c)  y = ReduceMax(d, n2)"
COLUMN = "c = Constant<value = float[3,1] {1, 2, 3}>()"
MISREAD = {
    "the first row": ("6,24,40", f"{FIRST}  d = Sub(x, s)  y = ReduceSum(d, n2)"),
    "an index": ("6,24,40", "i = Squeeze(n0)  s = Gather(x, i)  d = Mul(x, s)  y = ReduceMax(d, n2)"),
    "a function of it": ("6,24,40", f"{FIRST}  e = Exp(s)  f = Sin(x)  d = Mul(e, f)  y = Softmax(d)"),
    "steps": ("6,24,40", f"{HALVES}  d = Sub(a, b)  y = ReduceMax(d)"),
    "a product": ("6,24,40", f"{FIRST}  t = Transpose<perm = [0, 2, 1]>(s)  y = MatMul(x, t)"),
    "a column as a row": ("24,1", "t = Transpose(x)  d = Sub(x, t)  y = ReduceMax(d, n1)"),
    "a short mean": ("6,3,40", "m = ReduceMean(x, n1)  d = Sub(x, m)  y = ReduceMax(d, n2)"),
    "a short softmax": ("6,3,40", "p = Softmax<axis = 1>(x)  y = ReduceSum(p, n2)"),
    "six terms": ("8,40,6", "p = Softmax(x)  d = Mul(x, p)  y = ReduceSum(d, n1)"),
    "a single term": ("4,1,8", "p = Softmax<axis = 0>(x)  y = ReduceMax(p, n1)"),
    "a repeated softmax": ("2,1,14", f"{COLUMN}  p = Softmax(x)  y = Mul(p, c)"),
    "a repeated quotient": ("2,1,14", f"{COLUMN}  e = Exp(x)  s = ReduceSum(e, n2)  d = Mul(e, c)  y = Div(d, s)"),
    "a repeated part": (
        "1,1,8",
        "e = Exp(x)  c = Concat<axis = 1>(e, x)  m = ReduceMean(c, n2)  d = Sub(m, e)  y = ReduceSum(d, n2)",
    ),
    "a shift": ("6,13,40", f"{FIRST}  a = Slice(x, n0, n12, n1)  c = Concat<axis = 1>(s, a)  {DIFFERENCES}"),
    "a padded shift": ("6,13,40", f'a = Slice(x, n0, n12, n1)  c = Pad(a, before, "", n1)  {DIFFERENCES}'),
    "two reductions": ("6,24,40", f"{HALVES}  c = ReduceMax(a, n2)  d = ReduceMax(b, n2)  y = Sub(c, d)"),
    "a short norm": ("6,40,3", "u = LpNormalization(x)  y = ReduceMax(u, n1)"),
}
HARMLESS = {
    "no reduction": ("6,24,40", f"{FIRST}  y = Sub(x, s)"),
    "only the slice": ("6,24,40", f"{FIRST}  y = ReduceSum(s, n2)"),
    "two rows": ("6,24,40", f"{FIRST}  t = Slice(x, n1, n2, n1)  d = Sub(s, t)  y = ReduceSum(d, n2)"),
    "a long mean": ("6,24,40", "m = ReduceMean(x, n1)  d = Sub(x, m)  y = ReduceMax(d, n2)"),
    "all pairs": ("24,3", "a = Unsqueeze(x, n0)  b = Unsqueeze(x, n1)  d = Sub(a, b)  y = ReduceMax(d, n1)"),
    "a variance": ("6,T,40", "m = ReduceMean(x, n1)  d = Sub(x, m)  q = Mul(d, d)  y = ReduceMean(q, n1)"),
    "an attention": ("2,T,8", "t = Transpose<perm = [0, 2, 1]>(x)  s = MatMul(x, t)  p = Softmax(s)  y = MatMul(p, x)"),
}


def model_of(dims, body):
    return model_from(f"g (float[{dims}] x) => (y) {{ {body} }}", **LISTS)


def added_gathers(model):
    with Quirk.MERGED_READS.forced(on=False):
        without = len(layers_of(imported(model), "GATHER"))
    return len(layers_of(imported(model), "GATHER")) - without


def wrong_outputs(model, feeds):
    _, (results,) = plain_engine(model, [feeds], tf32=False)
    expected = run_oracle(model, feeds)[1]
    return [name for name, y in expected.items() if not np.allclose(results[name], y, 1e-3, 1e-4 * (abs(y).max() + 1))]


def normal(shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


@pytest.mark.parametrize("is_fixed_by_profile", [False, True])
@pytest.mark.parametrize("name", MISREAD)
def test_each_element_is_read(name, is_fixed_by_profile):
    dims, body = MISREAD[name]
    shape = [int(dim) for dim in dims.split(",")]
    names = ",".join("1" if dim == 1 else f"d{axis}" for axis, dim in enumerate(shape))
    model = model_of(names if is_fixed_by_profile else dims, body)
    assert added_gathers(model) and not wrong_outputs(model, {"x": normal(shape)})


@pytest.mark.parametrize("name", HARMLESS)
def test_other_graphs_are_left_alone(name):
    assert not added_gathers(model_of(*HARMLESS[name]))


@pytest.mark.parametrize("axis", [0, 2])
def test_a_slice_with_steps_stays_behind_its_reduction(axis):
    model = model_of("7,20,9", f"m = ReduceMax(x, n1)  s = Slice(m, n0, n99, n{axis}, n2)  y = Neg(s)")
    assert layers_of(imported(model), "SELECT") and not wrong_outputs(model, {"x": normal([7, 20, 9])})


def random_step(draw, shapes):
    """A node that reads earlier tensors, with the shape of its result. None if the draw does not fit."""
    x, shape = draw.choice([*shapes.items(), *[*shapes.items()][-2:]])
    axis, result = draw.randrange(len(shape)), list(shape)
    match draw.choice(
        ["slice", "slice", "reduce", "reduce", "softmax", "swap", "join", "shift", "product", *["binary"] * 5]
    ):
        case "slice":
            start, end, step = draw.choice([(0, 1, 1), (0, 1, 1), (1, 2, 1), (0, 99, 2), (0, 3, 1), (1, 99, 1)])
            result[axis] = len(range(shape[axis])[start:end:step])
            return f"Slice({x}, n{start}, n{end}, n{axis}, n{step})", result
        case "reduce":
            result[axis] = 1
            return f"Reduce{draw.choice(['Mean', 'Max', 'Sum'])}({x}, n{axis})", result
        case "softmax":
            return f"Softmax<axis = {axis}>({x})", result
        case "swap":
            order = draw.sample(range(len(shape)), len(shape))
            return f"Transpose<perm = {order}>({x})", [shape[one] for one in order]
        case "join":
            result[axis] *= 2
            return f"Concat<axis = {axis}>({x}, {draw.choice([y for y in shapes if shapes[y] == shape])})", result
        case "shift":
            mode = draw.choice(["constant", "edge"] if shape[axis] > 1 else ["constant"])
            return f'Pad<mode = "{mode}">({x}, shift, "", n{axis})', result
        case "product":
            y = draw.choice(list(shapes))
            fits = shapes[y][:2] == [shape[0], shape[2]] and 1 in (shape[1], shapes[y][2])
            return (f"MatMul({x}, {y})", [*shape[:2], shapes[y][2]]) if fits else None
    y = draw.choice(list(shapes))
    fits = x != y and all(1 in pair or pair[0] == pair[1] for pair in zip(shape, shapes[y], strict=True))
    return (f"{draw.choice(['Sub', 'Mul', 'Max'])}({x}, {y})", list(map(max, shape, shapes[y]))) if fits else None


def random_model(seed, graphs=6):
    """Several small graphs side by side, of which every second ends in a reduction."""
    draw, nodes, feeds = random.Random(seed), [], {}
    for graph in range(graphs):
        shapes = {
            f"x{graph}": draw.sample([draw.choice([1, 2, 3, 4]), draw.choice([1, 3, 6, 7]), draw.choice([8, 37])], 3)
        }
        feeds[f"x{graph}"] = normal(shapes[f"x{graph}"])
        wanted = draw.randint(3, 7)
        while len(shapes) < wanted or len(set(re.findall(r"[xt]\d\w*", nodes[-1]))) < 3:  # The last joins two.
            if (step := random_step(draw, shapes)) and 0 not in step[1]:
                nodes.append(f"t{graph}_{len(shapes)} = {step[0]}")
                shapes[f"t{graph}_{len(shapes)}"] = step[1]
        last, shape = shapes.popitem()
        nodes.append(f"y{graph} = " + (f"ReduceSum({last}, n{np.argmax(shape)})" if graph % 2 else f"Neg({last})"))
    inputs = ", ".join(f"float{list(x.shape)} {name}" for name, x in feeds.items())
    outputs = ", ".join(f"y{graph}" for graph in range(graphs))
    return model_from(f"g ({inputs}) => ({outputs}) {{ {'  '.join(nodes)} }}", **LISTS), feeds


@pytest.mark.parametrize("seed", range(8))
def test_random_slices_and_broadcasts_before_reductions(seed):
    assert not wrong_outputs(*random_model(seed))
