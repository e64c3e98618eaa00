"""A spelled-out LayerNorm or RMSNorm in float16 gets its statistics in float32, since squares soon overflow."""

from __future__ import annotations

from onnx import TensorProto

from onnx2trt_py import arrays as xp
from onnx2trt_py.arrays.value import Value
from onnx2trt_py.importer.context import Context
from onnx2trt_py.importer.patterns import Call, Pattern, either, op
from onnx2trt_py.importer.rewriting import Emit, Match
from onnx2trt_py.model.graph import Body
from onnx2trt_py.symbolic.dtypes import FLOAT16, FLOAT32

_NUMBERS = {"two": 2, "one": 1, "minus half": -0.5}


def _mean(x: Pattern, label: str) -> Pattern:
    forms = (x, f"{label} axes"), (x,)
    return either(
        *(op.ReduceMean(*inputs, may_have="axes keepdims noop_with_empty_axes").named(label) for inputs in forms)
    )


def _spellings(x: Pattern) -> list[Call]:
    """Of `x / sqrt(mean(x * x) + epsilon)`."""
    mean = _mean(either(op.Pow(x, "two"), op.Mul(x, x)), "variance")
    variance = either(op.Add(mean, "epsilon"), op.Add("epsilon", mean), mean)
    root = op.Sqrt(variance)
    inverse = either(op.Reciprocal(root), op.Div("one", root), op.Pow(variance, "minus half"))
    return [op.Div(x, root), op.Mul(x, inverse), op.Mul(inverse, x)]


NORMS = _spellings(op.Sub("x", _mean("x", "centre"))) + _spellings("x")


def has_float16(ctx: Context, body: Body) -> bool:
    """Whether it may. A subgraph or function may be given anything."""
    graph = ctx.model.graph
    casts = (attribute.i for node in body.nodes if node.op_type == "Cast" for attribute in node.proto.attribute)
    return (
        body is not graph
        or TensorProto.FLOAT16 in casts
        or any(tensor.data_type == TensorProto.FLOAT16 for tensor in graph.proto.initializer)
        or any(port.type.tensor_type.elem_type == TensorProto.FLOAT16 for port in graph.inputs)
    )


def plan(match: Match) -> Emit | None:
    x = match["x"]
    if x.dtype != FLOAT16 or ("epsilon" in match and match["epsilon"].dtype != FLOAT16):
        return None
    if any(label in match and not _is_number(match[label], number, x) for label, number in _NUMBERS.items()):
        return None
    axes = {label: _axes(match, label) for label in ("centre", "variance") if label in match}
    if not all(axes.values()):
        return None

    def emit() -> Value:
        wide = x.astype(FLOAT32)
        if "centre" in axes:
            wide = wide - xp.mean(wide, axis=axes["centre"], keepdims=True)
        variance = xp.mean(wide * wide, axis=axes["variance"], keepdims=True)
        if "epsilon" in match:
            variance = variance + match["epsilon"].astype(FLOAT32)
        return (wide / xp.sqrt(variance)).astype(FLOAT16)

    return emit


def _axes(match: Match, label: str) -> tuple[int, ...]:
    """Empty unless the mean is over valid axes that it names and keeps."""
    given, rank = f"{label} axes", match["x"].rank
    axes = match[given].require_constant("axes").tolist() if given in match else match.attribute(label, "axes", [])
    is_plain = match.attribute(label, "keepdims", 1) == 1 and all(-rank <= axis < rank for axis in axes)
    return tuple({axis % rank for axis in axes}) if is_plain else ()


def _is_number(value: Value, number: float, like: Value) -> bool:
    constant = value.constant
    return constant is not None and constant.size == 1 and value.rank <= like.rank and constant.item() == number
