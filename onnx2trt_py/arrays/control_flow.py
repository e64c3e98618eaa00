"""Branches and loops, with JAX's names and signatures. States and results are arrays, or nested groups of them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from onnx2trt_py.arrays import primitives as p
from onnx2trt_py.arrays.creation import asarray
from onnx2trt_py.arrays.manipulation import flip
from onnx2trt_py.arrays.primitives import checks
from onnx2trt_py.arrays.primitives.iteration import Loop
from onnx2trt_py.arrays.tracing import as_dim, as_index, as_value, current, public
from onnx2trt_py.arrays.trees import leaves, rebuilt, tree_map
from onnx2trt_py.errors import invalid
from onnx2trt_py.symbolic.dtypes import BOOL, INT32
from onnx2trt_py.symbolic.shapes import best_known, conflict, shapes_conflict

if TYPE_CHECKING:
    from onnx2trt_py.arrays.value import Value


def _as_condition(item: Any) -> Value:
    return asarray(item, dtype=BOOL).reshape(())


def _check_alike(a: Value, b: Value, what: str) -> None:
    if a.dtype != b.dtype or shapes_conflict(a.shape, b.shape):
        raise invalid(f"{what} must have one type and shape, and are {a!r} and {b!r}")


@public
def cond(pred: Any, true_fun: Callable[..., Any], false_fun: Callable[..., Any], *operands: Any) -> Any:
    """Unless the condition is known at import, the engine computes both branches and picks one."""
    condition = _as_condition(pred)
    if condition.constant is not None:
        return (true_fun if condition.constant else false_fun)(*operands)

    def branch(function: Callable[..., Any], is_taken: Value) -> Any:
        with condition.emitter.in_branch(lambda: is_taken):
            return function(*operands)

    def choose(if_true: Any, if_false: Any) -> Value:
        a, b = p.of_one_type(as_value(if_true), as_value(if_false))
        _check_alike(a, b, "the results of the branches")
        return p.where(condition, a, b)

    return tree_map(choose, branch(true_fun, condition), branch(false_fun, ~condition))


def _next_state(state: Any, result: Any) -> list[Value]:
    def checked(before: Value, item: Any) -> Value:
        after = as_value(item)
        after = after.astype(before.dtype) if after.is_weak else after
        _check_alike(before, after, "a loop's state before and after a trip")
        return after

    return leaves(tree_map(checked, state, result))


def _close(loop: Loop, results: Sequence[Value]) -> None:
    for value in results:  # So that their layers are there to be checked.
        value.tensor()
    loop.close_body(lambda: loop.read(loop.state[0]).astype(INT32))


def _last_state(loop: Loop, like: tuple[list[Value], Any]) -> Any:
    codes, state = rebuilt(like, loop.last()[1:])
    checks.resume(codes, loop.first_layer)
    return state


def _counted(count: Any, step: Callable[[Value, Any], tuple[Any, Any]], init: Any) -> tuple[Any, Any]:
    initial = (checks.initial_codes(current()), init)
    loop = Loop(current(), [current().literal(0, INT32), *map(asarray, leaves(initial))])
    with loop.body():
        trip, *inside = map(loop.read, loop.state)
        current().checks.spans.note_positions(trip, count)
        carried, state = rebuilt(initial, inside)
        with checks.collecting(current(), carried) as codes:
            result, row = step(trip, state)
        following, rows = [trip + 1, *codes, *_next_state(state, result)], [*map(asarray, leaves(row))]
    _close(loop, following + rows)
    loop.hand_on(loop.state, [*map(loop.with_outer_sizes, following)])
    loop.limit(asarray(count, dtype=INT32))
    return _last_state(loop, initial), rebuilt(row, [loop.stack(one, count) for one in rows])


@public
def fori_loop(
    lower: Any, upper: Any, body_fun: Callable[[Value, Any], Any], init_val: Any, *, unroll: Any = None
) -> Any:
    first = asarray(lower, dtype=INT32)
    count = p.maximum(asarray(upper, dtype=INT32) - first, 0)
    if count.constant is None and count.known is None:  # Data decides it, so it stays on the GPU.
        return while_loop(
            lambda state: state[0] < upper, lambda state: (state[0] + 1, body_fun(*state)), (as_index(first), init_val)
        )[1]
    if count.dim() == 0:
        return tree_map(asarray, init_val)
    return _counted(count.dim(), lambda trip, state: (body_fun(as_index(trip + first), state), None), init_val)[0]


@public
def while_loop(cond_fun: Callable[[Any], Any], body_fun: Callable[[Any], Any], init_val: Any) -> Any:
    initial = tree_map(asarray, init_val)
    begins = _as_condition(cond_fun(initial))
    if begins.constant is not None and not begins.constant:
        return initial
    with_codes = (checks.initial_codes(current()), initial)
    loop = Loop(current(), [checks.where_taken(begins), *leaves(with_codes)])
    with loop.body():
        carried, state = rebuilt(with_codes, [*map(loop.read, loop.state)][1:])
        with checks.collecting(current(), carried) as codes:
            following = _next_state(state, body_fun(state))
            again = _as_condition(cond_fun(rebuilt(initial, following)))
        following = codes + following
    _close(loop, [again, *following])
    loop.repeat_while(loop.state[0], loop.with_outer_sizes(again))
    loop.hand_on(loop.state[1:], [*map(loop.with_outer_sizes, following)])
    return _last_state(loop, with_codes)


@public
def scan(
    f: Callable[[Any, Any], tuple[Any, Any]],
    init: Any,
    xs: Any = None,
    length: Any = None,
    reverse: bool = False,
    unroll: Any = 1,
) -> tuple[Any, Any]:
    xs = tree_map(as_value, xs)
    lengths = [one.shape[0] for one in leaves(xs)] + ([] if length is None else [as_dim(length)])
    if not lengths or conflict(*lengths):
        raise invalid(f"scan needs one length, from `xs` or `length`, and got {lengths}")
    count = best_known(lengths)
    problem = "the lengths of a scan differ"
    xs = tree_map(lambda x: checks.require(x, checks.unequal(lengths), problem), xs)

    def step(trip: Value, state: Any) -> tuple[Any, Any]:
        position = count - 1 - trip if reverse else trip
        return f(state, tree_map(lambda x: p.gather(x, position), xs))

    state, rows = _counted(count, step, init)
    return state, tree_map(lambda x: flip(x, axis=0), rows) if reverse else rows


@public
def associative_scan(fn: Callable[[Any, Any], Any], elems: Any, reverse: bool = False, axis: int = 0) -> Any:
    """In a number of passes that is logarithmic in the length. `fn` must work element by element along the axis."""

    def oriented(items: Sequence[Any]) -> list[Value]:
        return [flip(item, axis=axis) if reverse else as_value(item) for item in items]

    def combine(earlier: Sequence[Value], later: Sequence[Value]) -> list[Value]:
        state = rebuilt(elems, later)
        return _next_state(state, fn(rebuilt(elems, earlier), state))

    return rebuilt(elems, oriented(p.associative_scan(combine, oriented(leaves(elems)), axis)))


@public
def optimization_barrier(operand: Any, /) -> Any:
    """The same values, which TensorRT fuses nothing across."""
    return tree_map(lambda item: p.optimization_barrier(as_value(item)), operand)
