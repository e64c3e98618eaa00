"""`runtime_checks=True`: watches tensors for NaN and infinity, and adds the output that names the node at fault.

Valid models make both and discard them again, in masks and behind a Where. So they count only where they reach an
output or decide an integer, and an infinity counts only if a node computed it from finite numbers.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import ml_dtypes
import numpy as np

from onnx2trt_py import arrays as xp
from onnx2trt_py.arrays.primitives import checks
from onnx2trt_py.arrays.primitives.checks import INFINITY, LEVEL, NAN, choose, code, gravest
from onnx2trt_py.arrays.ragged.array import as_ragged
from onnx2trt_py.arrays.ragged.handover import is_cut
from onnx2trt_py.arrays.value import Composite, Value
from onnx2trt_py.backend.api import Tensor, numpy_type
from onnx2trt_py.emit.checks import CHECK_OUTPUT
from onnx2trt_py.emit.layer_index import Step
from onnx2trt_py.emit.seed import SEED_INPUT
from onnx2trt_py.errors import invalid_graph
from onnx2trt_py.importer.context import Context
from onnx2trt_py.model.graph import Node
from onnx2trt_py.symbolic.dtypes import BFLOAT16, FLOAT16, FLOAT32, FLOAT64, is_float, is_integer

# Each watched tensor costs two kernels, and keeps its layer from fusing with the next.
_SMALL_GRAPH = 64  # In nodes. Up to here, every tensor is watched.
_STATIONS = 6  # In a larger graph so many are, evenly spaced, beside the results of `_PARTIAL` operators.
_INPUTS = 4
_MAX_WATCHED = 128

_KINDS = ((INFINITY, "infinity"), (NAN, "NaN"))
_GIVES, _GIVES_OR_GETS = "it gives the first {}", "it gives {}, or gets it from the nodes before it"

_PARTIAL = frozenset(
    ["Acos", "Acosh", "Asin", "Atanh", "Cosh", "Div", "Exp", "Log", "Mod", "Pow", "Reciprocal", "Sinh", "Sqrt"]
)
_DECIDE_INTEGERS = frozenset(["ArgMax", "ArgMin", "Cast", "NonMaxSuppression", "TopK"])
_MIXING = frozenset(["MATRIX_MULTIPLY", "EINSUM", "CONVOLUTION", "DECONVOLUTION", "SOFTMAX", "NORMALIZATION"])


def begin(ctx: Context, *, is_wanted: bool) -> None:
    """An engine's bindings are taken for the check's and the seed's by their names, so no model may have those."""
    graph = ctx.model.graph
    for name in {CHECK_OUTPUT, SEED_INPUT} & {port.name for port in (*graph.inputs, *graph.outputs)}:
        raise invalid_graph(f"the name '{name}' is reserved for a binding of our own")
    if is_wanted:
        ctx.naming.tensor_names.reserve([CHECK_OUTPUT])
        ctx.checks.is_reporting = True


def watch(ctx: Context, node: Node, inputs: Sequence[Any], returned: Any, *, is_custom: bool = False) -> None:
    """After a node's converter."""
    if not ctx.checks.is_reporting:
        return
    if ctx.attempt:  # One that has failed must end with the node's own layers.
        ctx.attempt.check_layers()
    results = returned if isinstance(returned, tuple | list) else [returned]
    operands = [x for x in inputs if _is_computed_float(x)]
    if node.op_type in _DECIDE_INTEGERS and any(isinstance(y, Value) and is_integer(y.dtype) for y in results):
        for x in operands:
            if not ctx.layers.index.is_from_shapes(x.emitted):
                mark = _mark(ctx, x, "it reads {}, which comes from a node before it")
                ctx.checks.faults.append(choose(checks.where_taken(mark > NAN), mark + LEVEL, code(ctx)))
    is_cause = bool(inputs) and not any(isinstance(x, Composite) for x in inputs)
    is_cause &= all(x.emitted in ctx.checks.marks or x.emitted.is_network_input for x in operands)
    for name, y in zip(node.outputs, results, strict=False):
        if name and _is_computed_float(y) and _is_worth_watching(ctx, node, inputs, name, y, is_custom):
            is_new = y.emitted not in ctx.checks.marks and all(y.emitted is not x.emitted for x in operands)
            mark = _mark(ctx, y, _GIVES if is_cause else _GIVES_OR_GETS)
            if is_new and ctx.open_branches:  # The engine may compute a branch that is not taken.
                ctx.checks.marks[y.emitted] = choose(checks.where_taken(mark > 0), mark, code(ctx))


def add_output(ctx: Context) -> None:
    """After the model's own outputs."""
    results = [ctx.scopes.lookup(port.name) for port in ctx.model.graph.outputs]
    ctx.node = ctx.node._replace(name=CHECK_OUTPUT)
    marks = [_mark(ctx, y, "an output holds {}") for y in results if isinstance(y, Value) and _is_computed_float(y)]
    tensor = ctx.network.add_identity(checks.message_of(gravest(ctx, ctx.checks.faults + marks))).get_output(0)
    ctx.naming.name_binding(tensor, ctx.naming.tensor_names.claim(CHECK_OUTPUT, owner=True), CHECK_OUTPUT)
    ctx.naming.note_node(CHECK_OUTPUT)
    ctx.naming.apply()
    (ctx.weak_typing or ctx.network).mark_output(tensor)


def _is_computed_float(x: Any) -> bool:
    is_tensor = isinstance(x, Value) and x.known is None and not x.is_weight and x.recipe is None
    return is_tensor and x.dtype in (FLOAT16, BFLOAT16, FLOAT32, FLOAT64) and x.size != 0


def _is_worth_watching(ctx: Context, node: Node, inputs: Sequence[Any], name: str, y: Value, is_custom: bool) -> bool:
    body, watched = ctx.body, len(ctx.checks.marks)
    if body is ctx.model.graph and name in body.output_names:
        return True
    if watched >= _MAX_WATCHED or node.op_type == "DequantizeLinear":  # That would undo a quantized kernel.
        return False
    if is_custom or max(len(body.nodes), len(ctx.model.graph.nodes)) <= _SMALL_GRAPH:
        return True
    if node.op_type in _PARTIAL and _may_be_undefined(node, inputs):
        return not ctx.layers.index.is_from_shapes(y.emitted)
    # A tensor with several readers lies in memory anyway.
    station = node.index * (_STATIONS + 1) // len(body.nodes)
    if body is not ctx.model.graph or station <= ctx.checks.station or len(body.users.get(name, ())) < 2:
        return False
    if any(user.op_type in ("Shape", "IsNaN") for user in body.users[name]) or y.rank < 2:
        return False
    ctx.checks.station = station
    return True


def _may_be_undefined(node: Node, inputs: Sequence[Any]) -> bool:
    fixed = inputs[1].constant if len(inputs) == 2 and isinstance(inputs[1], Value) else None
    if fixed is None:
        return bool(inputs)
    return not np.all((fixed > 0) & (fixed % 1 == 0) if node.op_type == "Pow" else fixed != 0)


def _mark(ctx: Context, x: Value, problem: str) -> Value:
    """The code of what `x` holds. It names this node unless a watched tensor behind it holds as much."""
    if x.emitted not in ctx.checks.marks:
        if x.emitted.is_network_input:
            inherited, own = code(ctx), [code(ctx, INFINITY), code(ctx, NAN, f"input '{x.emitted.name}' holds a NaN")]
        else:
            inherited = gravest(ctx, [*dict.fromkeys(_marks_behind(ctx, x.emitted))])
            own = [code(ctx, level, checks.at_node(ctx, problem.format(what))) for level, what in _KINDS]
        y = as_ragged(x).padded(0, x.cut_from.shape) if is_cut(x) and x.cut_from is not None else x
        level = checks.largest(xp.where(xp.isnan(y), code(ctx, NAN), xp.isinf(y).astype(xp.int32) * INFINITY))
        found = choose(inherited < level, choose(level > INFINITY, own[1], own[0]), inherited)
        ctx.checks.marks[x.emitted] = choose(level > 0, found, code(ctx))
        if y is not x and x.cut_from is not None:  # Later nodes read this in its place.
            ctx.checks.passed[x.cut_from.emitted] = ctx.checks.marks[x.emitted]
    return ctx.checks.marks[x.emitted]


def _marks_behind(ctx: Context, tensor: Tensor) -> Iterator[Value]:
    """Those of the nearest watched tensors. What the model or its caller supplies on purpose names no node."""
    state, pending, seen = ctx.checks, [(tensor, True)], set()
    while pending:
        seen.add(entry := pending.pop())
        tensor, is_unmixed = entry
        step = ctx.layers.index.producer(tensor)
        if tensor in state.marks:
            yield state.marks[tensor]
        elif step is None:
            is_watched = sum(one.is_network_input for one in state.marks) < _INPUTS
            yield _mark(ctx, ctx.wrap(tensor), "") if is_watched else code(ctx, INFINITY * is_unmixed)
        elif step.kind == "CONSTANT":
            yield code(ctx, _level_of_constant(ctx, step) if is_unmixed else 0)
        else:
            if tensor in state.passed:
                yield state.passed[tensor]
            sources = step.inputs[step.kind == "KV_CACHE_UPDATE" :]  # The cache as it was cannot be read any more.
            floats = (one for one in sources if one is not None and one.dtype.name in ("FLOAT", "HALF", "BF16"))
            pending += [new for one in floats if (new := (one, is_unmixed and step.kind not in _MIXING)) not in seen]


def _level_of_constant(ctx: Context, step: Step) -> int:
    """Two masks of the lowest number add up to an infinity."""
    name = ctx.layers.record.layer_weights.get((step.position, "weights"), "")
    array = np.asarray(ctx.layers.record.weights.get(name, ()))
    if array.size == 1 and np.isnan(array).all() and not name.startswith("ONNXTRT_constant"):
        return NAN
    dtype = numpy_type(step.outputs[0].dtype)
    return INFINITY * bool(array.size and is_float(dtype) and np.max(np.abs(array)) > ml_dtypes.finfo(dtype).max / 2)
