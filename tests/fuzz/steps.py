"""What graphs are made of. A step takes the graph and a tensor, and gives the names of its results."""

import numpy as np
from onnx import TensorProto, helper

from fuzz.graphs import Graph, exact_up_to, require

STEPS = []
_END = 2**62


def draw(seed):
    """A case of 3 to 9 steps."""
    graph = Graph(seed)
    wanted = graph.random.randint(3, 9)
    while wanted:
        wanted -= graph.try_step(graph.pick(STEPS))
    return graph.case()


def step(weight=1, *, rounds=False):
    def register(function):
        function.rounds = rounds
        STEPS.extend([function] * weight)
        return function

    return register


def any_axis(g, x):
    return g.random.randrange(x.rank)


def number(x, value):
    return np.array(value, x.dtype)


def cast_like(g, name, x):
    return g.Cast(name, to=helper.np_dtype_to_tensor_dtype(x.dtype))


def size(g, x, axis):
    return g.Shape(x, start=axis, end=axis + 1)


def partner(g, x):
    return g.pick([one for one in g.tensors if one.dtype == x.dtype and one.is_exact == x.is_exact])


def require_summable(x, terms):
    require(x.is_exact and x.peak * terms <= (exact_up_to(x.dtype) if x.dtype == np.float16 else 2**24))


def require_roundable(x):
    require(x.dtype == np.float32 and x.is_exact and x.peak <= 100)


def indices(g, x, axis):
    """Of the shape of `x`, and in range for the axis."""
    require(x.is_exact)
    return g.Mod(g.Cast(x, to=TensorProto.INT64), size(g, x, axis))


@step(2)
def unary(g, x):
    if g.pick([0, 1, 1]):
        return getattr(g, g.pick(["Neg", "Abs", "Relu"]))(x)
    return g.Clip(x, number(x, -3), number(x, 4))


@step(3)
def binary(g, x):
    operator = g.pick(["Add", "Sub", "Mul", "Min", "Max"])
    require(x.is_exact or operator != "Mul")
    return getattr(g, operator)(x, g.pick([partner(g, x), partner(g, x), number(x, 3)]))


@step(2)
def where(g, x):
    require(x.is_exact)
    compare = getattr(g, g.pick(["Less", "Equal", "GreaterOrEqual"]))
    return g.Where(compare(x, g.pick([partner(g, x), number(x, 1)])), x, g.pick([partner(g, x), number(x, -1)]))


@step()
def cast(g, x):
    require(x.is_exact)
    return g.Cast(x, to=g.pick([TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.INT32, TensorProto.INT64]))


@step()
def integer_arithmetic(g, x):
    require(x.is_exact)
    operator = getattr(g, g.pick(["Mod", "Div", "Mul"]))
    return cast_like(g, operator(g.Cast(x, to=TensorProto.INT64), g.pick([-4, 3, 5])), x)


@step(2, rounds=True)
def smooth(g, x):
    require_roundable(x)
    if g.pick([0, 1]):
        return g.Softmax(x, axis=any_axis(g, x))
    return getattr(g, g.pick(["Sigmoid", "Tanh", "Softsign", "Erf"]))(x)


@step(2, rounds=True)
def normalize(g, x):
    require_roundable(x)
    if g.pick([0, 1]):
        return g.Sub(x, g.ReduceMean(x, [any_axis(g, x)]))
    return g.LayerNormalization(x, *g.numbers((2, x.fixed(-1)), x.dtype), epsilon=0.1)


@step(2)
def transpose(g, x):
    return g.Transpose(x, perm=g.random.sample(range(x.rank), x.rank))


@step(3)
def reshape(g, x):
    axis = any_axis(g, x)
    match g.random.randrange(4):
        case 0:
            return g.Flatten(x, axis=axis)
        case 1:
            return g.Unsqueeze(x, [axis])
        case 2:
            return g.Reshape(x, g.Concat(g.Shape(x, end=axis), [-1], axis=0))
    require(x.fixed(-1) % 2 == 0)
    return g.Reshape(x, [0] * (x.rank - 1) + [2, -1])


@step(2)
def concat(g, x):
    axis, other = any_axis(g, x), partner(g, x)
    return g.Concat(x, other, axis=axis)


@step()
def split(g, x):
    return g.Split(x, axis=any_axis(g, x), num_outputs=2, outputs=2)


@step(3)
def slice_by_numbers(g, x):
    start, end, stride = g.pick([(1, _END, 1), (0, -1, 2), (-3, _END, 1), (-1, -_END, -1), (0, 2, 1), (-2, 0, -3)])
    return g.Slice(x, [start], [end], [any_axis(g, x)], [stride])


@step(2)
def slice_by_size(g, x):
    axis = any_axis(g, x)
    middle = g.Div(g.Add(size(g, x, axis), [g.pick([1, 2])]), [g.pick([2, 3])])
    return g.Slice(x, *g.pick([([0], middle), ([0], middle), (middle, [_END])]), [axis])


@step()
def pad(g, x):
    mode, axis = g.pick(["constant", "edge", "reflect"]), any_axis(g, x)
    require(mode != "reflect" or min(x.lengths(axis)) > 2)
    return g.Pad(x, [g.pick([0, 1]), 2], "", [axis], mode=mode)


@step()
def tile(g, x):
    axis = any_axis(g, x)
    return g.Tile(x, [1 + (one == axis) for one in range(x.rank)])


@step()
def expand(g, x):
    return g.Expand(g.ReduceMax(x, [any_axis(g, x)]), g.Shape(x))


@step()
def add_positions(g, x):
    return g.Add(x, cast_like(g, g.Range(0, g.Gather(g.Shape(x), -1), 1), x))


@step()
def triangle(g, x):
    return g.Trilu(x, g.pick([-1, 0, 1]), upper=g.pick([0, 1]))


@step()
def one_hot(g, x):
    require(x.is_exact)
    return g.OneHot(g.Mod(g.Cast(x, to=TensorProto.INT64), 3), 3, np.float32([0, 1]))


@step(3)
def reduce(g, x):
    operator, axes = g.pick(["ReduceSum", "ReduceMax", "ReduceMin"]), sorted({any_axis(g, x), any_axis(g, x)})
    if operator == "ReduceSum":
        require_summable(x, np.prod([max(x.lengths(axis)) for axis in axes]))
    return getattr(g, operator)(x, axes, keepdims=g.pick([0, 1]))


@step()
def cumulative_sum(g, x):
    axis = any_axis(g, x)
    require_summable(x, max(x.lengths(axis)))
    return g.CumSum(x, axis, exclusive=g.pick([0, 1]), reverse=g.pick([0, 1]))


@step(2)
def linear(g, x):
    require(x.dtype.kind == "f")
    width = x.fixed(-1)
    require_summable(x, 4 * width * x.peak)
    y = g.Add(g.MatMul(x, g.numbers((width, width), x.dtype)), g.numbers((width,), x.dtype))
    return g.Mul(g.Relu(y), x) if g.pick([0, 1]) else g.pick([g.Relu, g.Identity])(y)


@step(3)
def attend(g, x):
    """Attention's products and transposes, with no softmax to round."""
    require(x.dtype == np.float32 and x.rank == 3 and x.fixed(-1) % 2 == 0)
    require_summable(x, x.peak * max(x.lengths(1)))
    heads = g.Transpose(g.Reshape(x, [0, 0, 2, -1]), perm=[0, 2, 1, 3])
    mixing = g.Clip(g.MatMul(g.Transpose(heads, perm=[0, 1, 3, 2]), heads), number(x, -1), number(x, 1))
    joined = g.Reshape(g.Transpose(g.MatMul(heads, mixing), perm=[0, 2, 1, 3]), [0, 0, x.fixed(-1)])
    y = g.MatMul(joined, g.numbers((x.fixed(-1), 8), x.dtype, 1))
    return g.Flatten(y, axis=2) if g.pick([0, 1]) else y


@step(2)
def product(g, x):
    require(x.dtype.kind == "f")
    if g.pick([0, 1, 1]):
        require_summable(x, 2 * x.fixed(-1))
        return g.MatMul(x, g.numbers((x.fixed(-1), g.pick([3, 8])), x.dtype))
    require_summable(x, x.peak * max(x.lengths(-1)))
    require(x.rank > 1 and max(x.lengths(-2)) < 400)
    return g.MatMul(x, g.Transpose(x, perm=[*range(x.rank - 2), x.rank - 1, x.rank - 2]))


@step(4)
def convolve(g, x):
    require(x.dtype.kind == "f" and x.rank in (3, 4) and x.fixed(1) <= 16)
    channels, axes = x.fixed(1), x.rank - 2
    require_summable(x, 18 * channels)
    kernel = g.numbers((channels, channels, *[3] * axes), x.dtype)
    before = g.pick([1, 1, 0, 2])
    window = {"pads": [before] * axes + [2 - before] * axes, "strides": [g.pick([1, 2])] * axes}
    return g.pick([g.Conv, g.Conv, g.ConvTranspose])(x, kernel, **window)


def _pool(g, x, operator):
    require(x.rank in (3, 4) and all(min(x.lengths(axis)) > 1 for axis in range(2, x.rank)))
    return operator(x, kernel_shape=[2] * (x.rank - 2), strides=[2] * (x.rank - 2), ceil_mode=g.pick([0, 1]))


@step(2)
def max_pool(g, x):
    return _pool(g, x, g.MaxPool)


@step(rounds=True)
def average_pool(g, x):
    require_roundable(x)
    return _pool(g, x, g.AveragePool)


@step()
def resize_nearest(g, x):
    return g.Resize(x, "", np.float32([1] * (x.rank - 1) + [2]), mode="nearest")


@step(rounds=True)
def resize_linear(g, x):
    require_roundable(x)
    return g.Resize(x, "", np.float32([1] * (x.rank - 1) + [2]), mode="linear")


@step(2)
def sort(g, x):
    axis = any_axis(g, x)
    values, order = g.TopK(x, g.pick([[2], size(g, x, axis)]), axis=axis, largest=g.pick([0, 1]), outputs=2)
    return g.pick([values, values, order]) if x.is_exact else values


@step()
def arg_extreme(g, x):
    require(x.is_exact)
    found = g.pick([g.ArgMax, g.ArgMin])(x, axis=any_axis(g, x), select_last_index=g.pick([0, 1]))
    return g.Cast(found, to=TensorProto.FLOAT)


@step(2)
def gather(g, x):
    axis = any_axis(g, x)
    if g.pick([0, 1]):
        return g.Gather(x, g.pick([-1, [0, -1, 0]]), axis=axis)
    return g.GatherElements(x, indices(g, x, axis), axis=axis)


@step(2)
def scatter(g, x):
    if g.pick([0, 1]):
        return g.ScatterND(x, [[0]], g.Neg(g.Slice(x, [-1], [_END], [0])))
    axis = any_axis(g, x)
    require_summable(x, max(x.lengths(axis)) + 1)
    return g.ScatterElements(x, indices(g, x, axis), x, axis=axis, reduction=g.pick(["add", "max"]))


@step(2)
def unique(g, x):
    require(x.is_exact)
    return g.pick(g.Unique(x, sorted=g.pick([0, 1]), outputs=4)) if g.pick([0, 0, 1]) else g.Unique(x)


@step(3)
def masked(g, x):
    require(x.is_exact)
    return g.GatherND(x, g.Transpose(g.NonZero(g.Greater(x, number(x, 1)))))


@step(5)
def compress(g, x):
    axis = any_axis(g, x)
    return g.Compress(x, _is_positive(g, x, [other for other in range(x.rank) if other != axis]), axis=axis)


@step(3)
def assign_masked(g, x):
    """`y[mask] = -x[mask]` as torch exports it, with a mask of all axes or of the rows."""
    require(x.is_exact)
    on_rows = x.rank > 1 and g.pick([0, 1])

    def places():
        mask = _is_positive(g, x, list(range(1, x.rank))) if on_rows else g.Greater(x, number(x, 1))
        return g.Transpose(g.NonZero(mask))

    updates, written = g.Neg(g.GatherND(x, places())), places()
    return g.ScatterND(x, written, g.Slice(updates, [0], g.Shape(written, end=1)))


@step(2)
def slice_by_data(g, x):
    axis = any_axis(g, x)
    middle = g.Reshape(g.ReduceMax(indices(g, x, axis), keepdims=0), [1])
    return g.Slice(x, *g.pick([([0], g.Add(middle, [1])), (middle, [_END])]), [axis])


@step(2)
def keep_best(g, x):
    axis = any_axis(g, x)
    require(x.is_exact)
    values, order = g.TopK(x, g.Min(size(g, x, axis), [g.pick([3, 30])]), axis=axis, outputs=2)
    return g.pick([values, g.GatherElements(g.Neg(x), order, axis=axis)])


def _is_positive(g, x, axes):
    require_summable(x, max(array.size for array in x.arrays))
    return g.Greater(g.ReduceSum(x, axes, keepdims=0) if axes else x, number(x, 0))


@step(2)
def branch(g, x):
    axis = any_axis(g, x)
    by_size = g.pick([0, 0, 1])
    condition = g.Greater(g.Gather(g.Shape(x), axis), 4) if by_size else _is_positive(g, x, list(range(x.rank)))
    other = g.pick([g.Abs, g.Abs, lambda x: g.Concat(x, x, axis=axis)])
    return g.If(condition, then_branch=g.subgraph(lambda: [g.Neg(x)]), else_branch=g.subgraph(lambda: [other(x)]))


def _trips(g, x):
    """TensorRT unrolls a few trips, and keeps more as a loop."""
    return g.pick([3, 21, g.Min(g.Gather(g.Shape(x), 0), 4)])


@step(2)
def loop(g, x):
    require_summable(x, 40)
    axis, kind = any_axis(g, x), g.random.randrange(3)

    def body(trip, goes_on, state):
        addend = x if kind == 0 else cast_like(g, trip, x) if kind == 1 else g.ReduceMax(state, [axis])
        return [g.Identity(goes_on), g.Sub(addend, state)]

    return g.Loop(_trips(g, x), True, x, body=g.subgraph(body, ("int64", 0), ("bool", 0), (x.dtype, x.rank)))


@step()
def loop_with_two_states_and_rows(g, x):
    require_summable(x, 40)
    axis = any_axis(g, x)

    def body(trip, goes_on, a, b):
        return [g.Identity(goes_on), g.Identity(b), g.Add(a, number(x, 1)), g.ReduceMax(b, [axis], keepdims=0)]

    body = g.subgraph(body, ("int64", 0), ("bool", 0), *[(x.dtype, x.rank)] * 2)
    return g.Loop(_trips(g, x), True, x, g.pick([x, g.Neg(x)]), body=body, outputs=3)
