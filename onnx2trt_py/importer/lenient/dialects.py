"""What opsets below 7, Caffe2, MXNet and early PyTorch meant. Each reader edits the attributes and gives the inputs."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import onnx

from onnx2trt_py.arrays.value import Value
from onnx2trt_py.importer.context import Context
from onnx2trt_py.importer.lenient.agreement import is_uniform, resizes_alike
from onnx2trt_py.importer.lenient.verdicts import ambiguous, take
from onnx2trt_py.symbolic.axes import normalize_axis
from onnx2trt_py.symbolic.dtypes import FLOAT32, FLOAT64
from onnx2trt_py.symbolic.shapes import is_static, volume

Reader = Callable[[Context, list[Any], dict[str, Any]], list[Any]]

DIALECTS: dict[str, Reader] = {}


def _reads(op_types: str) -> Callable[[Reader], Reader]:
    def add(reader: Reader) -> Reader:
        DIALECTS.update(dict.fromkeys(op_types.split(), reader))
        return reader

    return add


def _lines_up(small: Value, large: Value, axis: int) -> bool:
    pairs = zip(small.shape, large.shape[axis:], strict=False)
    return 0 <= axis <= large.rank - small.rank and all(a in (1, b) or not is_static((a, b)) for a, b in pairs)


def _from_axis(small: Value, large: Value, axis: int) -> Value:
    return small.reshape((*small.shape, *[1] * (large.rank - axis - small.rank)))


@_reads("Add Sub Mul Div Pow And Or Xor Equal Less Greater")
def _broadcast_from_axis(ctx: Context, inputs: list[Any], attributes: dict[str, Any]) -> list[Any]:
    """Before opset 7, `axis` said where the second operand lines up with the first."""
    if not attributes or len(inputs) != 2:
        return inputs
    (a, b), is_old = inputs, ctx.node.opset < 7
    axis = attributes.pop("axis", None) if attributes.get("broadcast") or is_old else None
    if is_old:
        attributes.pop("broadcast", None)
    if axis is None or b.size == 1 or b.rank >= a.rank or (axis := normalize_axis(axis, a.rank)) == a.rank - b.rank:
        return inputs
    if not is_old:
        if not _lines_up(b, a, axis):
            return inputs
        if _lines_up(b, a, a.rank - b.rank) and not is_uniform(b):
            raise ambiguous("'axis' was removed in opset 7", f"that {b!r} lines up with axis {axis}", "with the last")
        take(ctx, "'axis' is read as in opset 6")
    return [a, _from_axis(b, a, axis)]


@_reads("PRelu")
def _slope_for_each_channel(ctx: Context, inputs: list[Any], attributes: dict[str, Any]) -> list[Any]:
    if len(inputs) != 2:
        return inputs
    x, slope = inputs
    if slope.rank != 1 or x.rank < 3 or not _lines_up(slope, x, 1):
        return inputs
    if ctx.node.opset >= 7:
        if _lines_up(slope, x, x.rank - 1):
            return inputs
        take(ctx, "the slope does not broadcast, and is read as one for each channel")
    return [x, _from_axis(slope, x, 1)]


@_reads("BatchNormalization")
def _statistics_for_each_channel(ctx: Context, inputs: list[Any], attributes: dict[str, Any]) -> list[Any]:
    x, *parameters = inputs
    if x.rank < 2 or any(one is None or one.shape != x.shape[1:2] for one in parameters):
        return inputs
    if attributes.get("spatial") == 0 or (ctx.node.opset >= 14 and "spatial" in attributes):
        del attributes["spatial"]
        take(ctx, "'spatial' is ignored, since the statistics are one for each channel")
    return inputs


@_reads("Gemm")
def _fully_connected(ctx: Context, inputs: list[Any], attributes: dict[str, Any]) -> list[Any]:
    """Caffe2 flattened the activations itself."""
    if ctx.node.opset < 7:
        attributes.pop("broadcast", None)
    a, b = inputs[0], inputs[1] if len(inputs) > 1 else None
    if a.rank <= 2 or b is None or b.rank != 2 or attributes.get("transA") or ctx.node.opset >= 29:
        return inputs
    inner = b.shape[1 if attributes.get("transB") else 0]
    if volume(a.shape[1:]) != inner or a.shape[-1] == inner:
        return inputs
    take(ctx, "the first operand is flattened to a matrix")
    return [a.reshape((a.shape[0], inner)), *inputs[1:]]


@_reads("RNN GRU LSTM")
def _bias_with_a_leading_axis(ctx: Context, inputs: list[Any], attributes: dict[str, Any]) -> list[Any]:
    if len(inputs) < 4 or inputs[3] is None or inputs[3].rank != 3 or inputs[3].shape[0] != 1:
        return inputs
    take(ctx, "the first axis of B is dropped")
    return [*inputs[:3], inputs[3][0], *inputs[4:]]


@_reads("DequantizeLinear")
def _scale_in_double(ctx: Context, inputs: list[Any], attributes: dict[str, Any]) -> list[Any]:
    if len(inputs) < 2 or inputs[1] is None or inputs[1].dtype != FLOAT64:
        return inputs
    take(ctx, "the float64 scale is read as float32")
    return [inputs[0], inputs[1].astype(FLOAT32), *inputs[2:]]


@_reads("Cast")
def _type_by_name(ctx: Context, inputs: list[Any], attributes: dict[str, Any]) -> list[Any]:
    if isinstance(name := attributes.get("to"), str) and name.upper() in onnx.TensorProto.DataType.keys():  # noqa: SIM118
        attributes["to"] = onnx.TensorProto.DataType.Value(name.upper())
    return inputs


@_reads("Concat")
def _channels_by_default(ctx: Context, inputs: list[Any], attributes: dict[str, Any]) -> list[Any]:
    if ctx.node.opset < 4:
        attributes.setdefault("axis", 1)
    return inputs


@_reads("Pad")
def _paddings(ctx: Context, inputs: list[Any], attributes: dict[str, Any]) -> list[Any]:
    if "paddings" in attributes and "pads" not in attributes:
        attributes["pads"] = attributes.pop("paddings")
    return inputs


@_reads("Upsample")
def _height_and_width(ctx: Context, inputs: list[Any], attributes: dict[str, Any]) -> list[Any]:
    if attributes.keys() >= {"height_scale", "width_scale"}:
        attributes.setdefault("scales", [1.0, 1.0, attributes.pop("height_scale"), attributes.pop("width_scale")])
    return inputs


@_reads("Resize")
def _scales_come_second(ctx: Context, inputs: list[Any], attributes: dict[str, Any]) -> list[Any]:
    """Opset 11 put `roi` there, which has two numbers for each axis."""
    if ctx.node.opset < 11 or len(inputs) != 2 or inputs[1] is None or inputs[1].size != inputs[0].rank:
        return inputs
    if "coordinate_transformation_mode" not in attributes and not resizes_alike(inputs[1], attributes):
        flaw = "the scales are the second input, as in opset 10"
        raise ambiguous(flaw, "that opset's asymmetric coordinates", f"opset {ctx.node.opset}'s half_pixel")
    take(ctx, "the second input is read as the scales")
    return [inputs[0], None, inputs[1]]


@_reads("Tile")
def _along_one_axis(ctx: Context, inputs: list[Any], attributes: dict[str, Any]) -> list[Any]:
    if len(inputs) != 3 or ctx.node.opset >= 6:
        return inputs
    x, count, axis = inputs[0], *(int(one.require_constant("tiles and axis").item()) for one in inputs[1:])
    return [x, ctx.value([count if index == normalize_axis(axis, x.rank) else 1 for index in range(x.rank)])]
