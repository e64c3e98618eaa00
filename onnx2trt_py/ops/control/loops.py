"""Loop and Scan."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from onnx2trt_py import arrays as xp
from onnx2trt_py.arrays import primitives as p
from onnx2trt_py.arrays.primitives import checks, guards
from onnx2trt_py.arrays.value import Value
from onnx2trt_py.errors import invalid
from onnx2trt_py.importer.context import Context
from onnx2trt_py.importer.registry import converter
from onnx2trt_py.importer.walk import Item, import_subgraph
from onnx2trt_py.model.graph import Graph, Node
from onnx2trt_py.model.tensors import dtype_to_onnx
from onnx2trt_py.ops.control.branches import as_condition
from onnx2trt_py.ops.control.containers import as_array, as_scalar, as_tensor
from onnx2trt_py.ops.control.loop_spec import LoopSpec, Trip, counted
from onnx2trt_py.ops.control.repetition import repeat
from onnx2trt_py.symbolic.shapes import Dim, best_known, conflict

_RANDOM = ("Random", "Bernoulli", "Multinomial")


@converter("Loop")
def loop(
    ctx: Context, limit: Value | None = None, condition: Value | None = None, *initial: Item, body: Graph
) -> list[Item]:
    """Only [some operators](limits.md#ragged-loops) take a size that differs from trip to trip."""
    count = len(initial)
    if len(body.inputs) != count + 2 or len(body.outputs) < count + 1 or any(state is None for state in initial):
        raise invalid(
            f"a body with {len(body.inputs)} inputs and {len(body.outputs)} outputs does not fit {count} state(s)"
        )
    # A state that the body only hands on stays a constant or a size, if it is one.
    moving = [index for index in range(count) if not _hands_on(body, index + 2, index + 1)]

    def among_all(states: Sequence[Item]) -> list[Item]:
        given = dict(zip(moving, states, strict=True))
        return [given.get(index, state) for index, state in enumerate(initial)]

    def trip(number: Value, states: Sequence[Item]) -> Trip:
        again, *outputs = import_subgraph(ctx, body, [number, ctx.value(True), *among_all(states)])
        rows = [as_array(row) for row in outputs[count:]]
        flag = _resolved(as_condition(again))
        if again in ctx.origins:  # A comparison in it may bound the trips.
            ctx.origins.setdefault(flag, ctx.origins[again])
        return Trip(flag, [outputs[index] for index in moving], rows)

    nodes = list(_all_nodes(ctx, body.nodes, set()))
    spec = LoopSpec(
        trip,
        [initial[index] for index in moving],
        None if limit is None else _resolved(as_scalar(limit).astype(xp.int64)),
        ctx.value(True) if condition is None else _resolved(as_condition(condition)),
        nodes=len(nodes) + 1,
        is_random=any(node.op_type.startswith(_RANDOM) for node in nodes),
        may_stop=not _hands_on(body, 1, 0),
        has_rows=len(body.outputs) > count + 1,
        appends={
            place: axis
            for place, index in enumerate(moving)
            if (axis := _appends_along(body, index, initial[index])) is not None
        },
    )
    states, stacks = repeat(ctx, spec)
    return [*among_all(states), *stacks]


def _resolved(value: Value) -> Value:
    constant = value.try_constant()
    return value if constant is None else value.emitter.constant(constant)


def _hands_on(body: Graph, input_index: int, output_index: int) -> bool:
    name = body.outputs[output_index].name
    for node in reversed(body.nodes):
        if (node.domain, node.op_type, node.outputs) == ("", "Identity", [name]) and node.inputs:
            name = node.inputs[0]
    return name == body.inputs[input_index].name


def _appends_along(body: Graph, index: int, state: Item) -> int | None:
    """The axis, if all that the body does with this state is to add to its end with one Concat."""
    name, axes = body.inputs[index + 2].name, []
    while isinstance(state, Value) and name not in body.output_names and len(users := body.users.get(name, [])) == 1:
        node, settings = users[0], users[0].attributes()
        if node.domain or node.inputs[:1] != [name] or len(node.outputs) != 1:
            return None
        if node.op_type == "Concat" and settings.get("axis") in range(-state.rank, state.rank):
            axes.append(settings["axis"] % state.rank)
        elif node.op_type != "Identity" and (node.op_type, settings.get("to")) != ("Cast", dtype_to_onnx(state.dtype)):
            return None
        name = node.outputs[0]
    places = [place for place, output in enumerate(body.output_names) if output == name]
    return axes[0] if len(axes) == 1 and places == [index + 1] and name not in body.users else None


def _all_nodes(ctx: Context, nodes: Sequence[Node], seen: set[object]) -> Iterator[Node]:
    """With those of subgraphs, and of each function once."""
    for node in nodes:
        yield node
        for graph in node.subgraphs():
            yield from _all_nodes(ctx, graph.nodes, seen)
        function = ctx.model.functions.get(node.function_key)
        if function is not None and function not in seen:
            seen.add(function)
            yield from _all_nodes(ctx, function.nodes, seen)


def for_each(
    ctx: Context, body: Graph, states: Sequence[Item], scanned: Sequence[Value]
) -> tuple[list[Item], list[Value]]:
    """Gives the body its states and one row of each scanned tensor."""

    def trip(number: Value, states: Sequence[Item]) -> Trip:
        outputs = import_subgraph(ctx, body, [*states, *(x[number] for x in scanned)])
        return Trip(ctx.value(True), outputs[: len(states)], [as_array(row) for row in outputs[len(states) :]])

    length = _common([x.shape[0] for x in scanned])
    scanned = [_of_length(x, 0, length) for x in scanned]
    nodes = sum(1 for _ in _all_nodes(ctx, body.nodes, set())) + 1
    last, stacks = repeat(ctx, counted(ctx, trip, states, length, nodes))
    return last, [*map(as_tensor, stacks)]


def _common(lengths: Sequence[Dim]) -> Dim:
    if conflict(*lengths):
        raise invalid(f"the scanned inputs have different lengths: {list(lengths)}")
    return best_known(lengths)


def _of_length(x: Value, axis: int, length: Dim) -> Value:
    return checks.require(x, checks.differ(x.shape[axis], length), "the scanned inputs have different lengths")


def _split_inputs(inputs: Sequence[Value], count: int, body: Graph) -> tuple[Sequence[Value], Sequence[Value]]:
    if not 0 < count <= len(inputs) or len(body.outputs) < len(inputs) - count:
        raise invalid(f"num_scan_inputs={count} does not fit {len(inputs)} input(s) and {len(body.outputs)} output(s)")
    tensors = [as_tensor(one) for one in inputs]
    return tensors[:-count], tensors[-count:]


def _one_each(name: str, given: Sequence[int] | None, count: int) -> Sequence[int]:
    if given is not None and len(given) != count:
        raise invalid(f"{name} has {len(given)} entries for {count} tensor(s)")
    return given or [0] * count


@converter("Scan", since=9)
def scan(
    ctx: Context,
    *inputs: Value,
    body: Graph,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] | None = None,
    scan_input_directions: Sequence[int] | None = None,
    scan_output_axes: Sequence[int] | None = None,
    scan_output_directions: Sequence[int] | None = None,
) -> list[Item]:
    initial, scanned = _split_inputs(inputs, num_scan_inputs, body)
    axes = _one_each("scan_input_axes", scan_input_axes, len(scanned))
    directions = _one_each("scan_input_directions", scan_input_directions, len(scanned))
    ordered = [_ordered(xp.moveaxis(x, axis, 0), back) for x, axis, back in zip(scanned, axes, directions, strict=True)]
    states, stacks = for_each(ctx, body, initial, ordered)
    axes = _one_each("scan_output_axes", scan_output_axes, len(stacks))
    directions = _one_each("scan_output_directions", scan_output_directions, len(stacks))
    return [
        *states,
        *(xp.moveaxis(_ordered(y, back), 0, axis) for y, axis, back in zip(stacks, axes, directions, strict=True)),
    ]


def _ordered(x: Value, backwards: int) -> Value:
    return p.flip(x, 0) if backwards else x


@converter("Scan", since=8)
def scan_batches(
    ctx: Context,
    lengths: Value | None = None,
    *inputs: Value,
    body: Graph,
    num_scan_inputs: int,
    directions: Sequence[int] | None = None,
) -> list[Value]:
    initial, scanned = _split_inputs(inputs, num_scan_inputs, body)
    backwards = _one_each("directions", directions, len(scanned))
    if any(x.rank < 2 for x in scanned) or any(state.rank < 1 for state in initial):
        raise invalid("in opset 8, every input of Scan starts with a batch axis")
    steps, nodes = _common([x.shape[1] for x in scanned]), len(body.nodes) + 1
    batch, outside = _common([x.shape[0] for x in inputs]), None
    initial = [_of_length(x, 0, batch) for x in initial]
    scanned = [_of_length(_of_length(x, 0, batch), 1, steps) for x in scanned]
    if lengths is not None:
        lengths, outside = guards.guard_lengths(_of_length(lengths, 0, batch), steps)

    def one_example(example: Value, _: Sequence[Item]) -> Trip:
        rows = [x[example] for x in scanned]
        length = ctx.value(steps) if lengths is None else lengths[example].astype(xp.int64)

        def one_step(step: Value, states: Sequence[Item]) -> Trip:
            positions = (step, xp.maximum(length - 1 - step, 0))
            given = [x[positions[bool(back)]] for x, back in zip(rows, backwards, strict=True)]
            outputs = [as_tensor(one) for one in import_subgraph(ctx, body, [*states, *given])]
            if lengths is not None:  # Past its length, an example keeps its states and gives zeros.
                idle: list[Value | int] = [*map(as_tensor, states), *[0] * (len(outputs) - len(states))]
                outputs = [xp.where(step < length, new, old) for new, old in zip(outputs, idle, strict=True)]
            return Trip(ctx.value(True), outputs[: len(states)], outputs[len(states) :])

        states, stacks = repeat(ctx, counted(ctx, one_step, [x[example] for x in initial], steps, nodes))
        return Trip(ctx.value(True), [], [*map(as_tensor, states), *stacks])

    _, results = repeat(ctx, counted(ctx, one_example, [], batch, nodes))
    return [guards.spoil_taken(y, outside, y.rank - 1) for y in map(as_tensor, results)]
