"""Makes invalid input loud. What sizes decide is asserted, and what data decides gives a value that stands out.

With `runtime_checks=True` each check also gives a *code*: an INT32 scalar that holds a level and a message's number.
Of two codes the larger counts, which is the graver or else the earlier. A loop hands its own on as a state.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, TypeVar, cast

import ml_dtypes
import numpy as np

from onnx2trt_py.arrays.primitives.routing import routed
from onnx2trt_py.errors import invalid
from onnx2trt_py.model.tensors import DType
from onnx2trt_py.symbolic import dtypes, shapes
from onnx2trt_py.symbolic.bounds import is_never_negative
from onnx2trt_py.symbolic.broadcasting import broadcast_shapes
from onnx2trt_py.symbolic.dtypes import INT32
from onnx2trt_py.symbolic.shapes import Dim, Size

if TYPE_CHECKING:
    from onnx2trt_py.arrays.value import Value
    from onnx2trt_py.emit.emitter import Emitter

F = TypeVar("F", bound=Callable[..., Any])

LEVEL = 2**20  # More than there are messages.
INFINITY, NAN, FAULT = LEVEL, 2 * LEVEL, 3 * LEVEL
_MAX_NAME = 200

NO_BROADCAST = "the shapes do not broadcast"
NOT_ADDING_UP = "the parts do not add up to the length of the axis"
MISFIT = "the lengths do not fit together"


def checked(converter: F) -> F:
    """For a built-in converter whose indices and sizes are the model's. It gets the checks of a user's converter."""

    @functools.wraps(converter)
    def call(ctx: Emitter[Value], *inputs: Any, **attributes: Any) -> Any:
        with ctx.checks.trusting(False):
            return converter(ctx, *inputs, **attributes)

    return cast(F, call)


def differ(a: Dim, b: Dim) -> Dim:
    """1 or 0."""
    return 1 - shapes.equal(a, b)


def unequal(*pairs: Sequence[Dim]) -> Dim:
    """Positive where the lengths of a pair, or of a larger group, are not all the same."""
    return sum(differ(first, other) for first, *others in pairs for other in others)


def overhang(shape: Sequence[Dim], within: Sequence[Dim], but_axis: int) -> Dim:
    """Positive where the indices of a gather or scatter of elements are longer than the data along another axis."""
    return sum(shapes.less(b, a) for axis, (a, b) in enumerate(zip(shape, within, strict=False)) if axis != but_axis)


def clash(*all_shapes: Sequence[Dim]) -> Dim:
    """Positive where the shapes do not broadcast."""
    columns = itertools.zip_longest(*(shape[::-1] for shape in all_shapes), fillvalue=1)
    pairs = (pair for column in columns for pair in itertools.combinations(dict.fromkeys(column), 2) if 1 not in pair)
    return sum(shapes.equal(shapes.equal(a, b) + shapes.equal(a, 1) + shapes.equal(b, 1), 0) for a, b in pairs)


def require(x: Value, fails: Dim, problem: str = MISFIT) -> Value:
    """`x`, in a run that is invalid where `fails` is positive. `problem` says why, as in "the parts do not add up".

    TensorRT checks an assertion even in a branch that is not taken and in a loop of no trips. So where data has a say
    in whether the sizes count, or in the sizes themselves, `x` is spoiled instead.
    """
    emitter = x.emitter
    if is_never_negative(-fails):
        return x
    if not isinstance(fails, Size) and not emitter.open_branches and not emitter.loop_depth:
        raise invalid(problem)
    if not can_assert(emitter, fails):
        return spoil_if(emitter.value(fails) > 0, x, problem)
    holds = emitter.value(fails) < 1  # TensorRT takes an assertion of equality as a promise, and drops it.
    for is_taken in emitter.open_branches:
        holds = holds | ~is_taken()
    emitter.network.add_assertion(holds, at_node(emitter, problem))
    return x


def require_broadcast(x: Value, shape: Sequence[Dim]) -> Value:
    """Either way, as in ONNX's Expand."""
    broadcast_shapes(x.shape, tuple(shape))  # For its error.
    return require(x, clash(x.shape, shape), NO_BROADCAST)


def require_axes(x: Value, axes: Sequence[Dim], rank: int, *, decide_shape: bool) -> Value:
    """For axes that arrive at run time. An assertion would make a shape input of those that decide no shape."""
    if shapes.is_static(axes):
        return x
    problem = f"the axes must be different, and within rank {rank}"
    excesses = [excess for axis in axes for excess in (axis + 1 - rank, -rank - axis)]
    repeats = [shapes.equal(a % rank, b % rank) for a, b in itertools.combinations(axes, 2)]
    fails = functools.reduce(shapes.maximum, excesses + repeats)
    return require(x, fails, problem) if decide_shape else spoil_if(x.emitter.value(fails) > 0, x, problem)


def can_assert(emitter: Emitter[Value], fails: Dim) -> bool:
    is_from_shapes = emitter.layers.index.is_from_shapes
    is_decided = not emitter.loop_depth and all(is_from_shapes(one().tensor()) for one in emitter.open_branches)
    return is_decided and emitter.checks.precedes_run(fails)


def spoil_if(fails: Value, x: Value, problem: str) -> Value:
    """`spoiled`, and `report`."""
    report(fails, problem)
    return spoiled(fails, x)


@routed
def spoiled(fails: Value, x: Value) -> Value:
    """`x`, with the value that stands out where `fails` holds, which broadcasts to it."""
    emitter = x.emitter
    if fails.constant is not None and not fails.constant.any():
        return x
    condition = fails.reshape((1,) * (x.rank - fails.rank) + fails.shape)
    layer = emitter.network.add_select(condition, emitter.literal(loud_value(x.dtype), x.dtype, x.rank), x)
    return emitter.result(layer, x.dtype, x.shape)


def in_own_kernel(x: Value) -> Value:
    """The same numbers, from a selection. It joins no product's or convolution's kernel, but any that follows."""
    emitter, trt = x.emitter, x.emitter.trt
    if dtypes.is_float(x.dtype):
        test = emitter.network.add_unary(x, trt.UnaryOperation.ISNAN)
    else:
        operands = x, emitter.literal(loud_value(x.dtype), x.dtype, x.rank)
        is_flag = x.dtype == dtypes.BOOL
        test = emitter.network.add_elementwise(
            *operands, getattr(trt.ElementWiseOperation, "AND" if is_flag else "EQUAL")
        )
    return spoiled(emitter.result(test, dtypes.BOOL, x.shape), x)


def loud_value(dtype: DType) -> float:
    """As in JAX's `fill` mode: NaN, the lowest signed integer, the highest unsigned one, or True."""
    if dtypes.is_float(dtype):
        return np.nan if np.isnan(np.float32(np.nan).astype(dtype)) else float(ml_dtypes.finfo(dtype).min)
    low, high = dtypes.limits(dtype)
    return low or high


def report(fails: Value, problem: str) -> None:
    """With `runtime_checks=True`, the run names this node if any element of `fails` holds."""
    emitter = fails.emitter
    if emitter.checks.is_reporting:
        own = code(emitter, FAULT, at_node(emitter, problem))
        emitter.checks.faults.append(choose(where_taken(any_of(fails)), own, code(emitter)))


def any_of(flags: Value) -> Value:
    return flags.reshape(()) if flags.size == 1 else largest(flags.astype(INT32)) > 0


def largest(x: Value) -> Value:
    """In two steps, since TensorRT gives each result of a reduction few threads."""
    with x.emitter.symbols.serving(user=False):  # It may be empty.
        return (x.max(axis=-1) if x.rank > 1 and x.shape[-1] != 1 else x).max()


def where_taken(flag: Value) -> Value:
    """False in a branch that is not taken, which the engine may compute all the same."""
    for is_taken in flag.emitter.open_branches:
        flag = flag & is_taken()
    return flag


def code(emitter: Emitter[Value], level: int = 0, message: str = "") -> Value:
    messages = emitter.checks.messages
    return emitter.literal(level + -messages.setdefault(message, len(messages)) % LEVEL, INT32)


def at_node(emitter: Emitter[Value], problem: str) -> str:
    name = emitter.owner_name().replace("\0", " ")
    return f"node '{name if len(name) <= _MAX_NAME else '...' + name[-_MAX_NAME:]}': {problem}"


def choose(flag: Value, if_true: Value, if_false: Value) -> Value:
    """Between two codes."""
    if flag.constant is not None:
        return if_true if flag.constant else if_false
    return flag.emitter.result(flag.emitter.network.add_select(flag, if_true, if_false), INT32, ())


def gravest(emitter: Emitter[Value], codes: Sequence[Value]) -> Value:
    """As a balanced tree, since a chain of hundreds of layers compiles slowly."""
    if len(codes) < 2:
        return codes[0] if codes else code(emitter)
    halves = gravest(emitter, codes[: len(codes) // 2]), gravest(emitter, codes[len(codes) // 2 :])
    return emitter.result(emitter.network.add_elementwise(*halves, emitter.trt.ElementWiseOperation.MAX), INT32, ())


def initial_codes(emitter: Emitter[Value]) -> list[Value]:
    """What a loop adds to its state: one code, or none without `runtime_checks`."""
    return [code(emitter)] * emitter.checks.is_reporting


@contextmanager
def collecting(emitter: Emitter[Value], carried: Sequence[Value]) -> Iterator[list[Value]]:
    """Around a loop's trip, which gets `initial_codes` or the last trip's. Afterwards the list holds the next's."""
    checks, marked = emitter.checks, len(emitter.checks.marks)
    codes: list[Value] = []
    outer, checks.faults = checks.faults, []
    try:
        yield codes
        for earlier in carried:  # Among equals, the first trip's counts.
            found = gravest(emitter, [*checks.faults, *list(checks.marks.values())[marked:]])
            is_graver = (found // LEVEL > earlier // LEVEL) | ((found > earlier) & (earlier % LEVEL == 0))
            codes.append(choose(is_graver, found, earlier))
    finally:
        checks.faults = outer
        while len(checks.marks) > marked:
            checks.marks.popitem()


def resume(codes: Sequence[Value], first_layer: int) -> None:
    """Takes the codes that have come out of the loop whose layers begin at `first_layer`."""
    for found in codes:
        emitter = found.emitter
        steps = emitter.layers.index.steps_since(first_layer)
        emitter.checks.passed |= {tensor: found for step in steps for tensor in step.outputs}
        emitter.checks.faults.append(choose(found > FAULT, found, code(emitter)))


def message_of(found: Value) -> Value:
    """The code's message in UTF-8, followed by zeros, as the bytes of an INT32 vector."""
    emitter = found.emitter
    texts = [message.encode(errors="replace") for message in emitter.checks.messages]
    width = max(map(len, texts)) // 4 + 1
    table = emitter.constant(np.array(texts, f"S{4 * width}").view("<i4").reshape(-1, width))
    table.name = "ONNXTRT_messages"
    return table[-found % LEVEL]
