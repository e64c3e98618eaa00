"""Sizes that are computed from floats."""

from __future__ import annotations

from onnx2trt_py import compat
from onnx2trt_py.importer import dtypes
from onnx2trt_py.importer import primitives as p
from onnx2trt_py.importer.shape import Dim
from onnx2trt_py.importer.value import Value

_SOURCES = ("SHAPE", "CONSTANT")
_HOST_LAYERS = (
    "CAST",
    "CONCATENATION",
    "ELEMENTWISE",
    "GATHER",
    "IDENTITY",
    "REDUCE",
    "SELECT",
    "SHUFFLE",
    "SLICE",
    "UNARY",
)


def sizes_from(floats: Value) -> list[Dim]:
    """The elements of a vector, rounded down."""
    sizes = floats.astype(dtypes.INT64)
    if sizes.constant is None and not _follows_from_shapes(sizes):
        # TensorRT works out sizes on the host, and reads one back from the GPU only behind a few kinds of layer.
        sizes = p.cumsum(sizes.astype(dtypes.INT32)[None], 0)
    return sizes.dims()


def _follows_from_shapes(value: Value) -> bool:
    """Whether nothing but shapes, constants and integer inputs go into it."""
    network, type_of = value.ctx.network, value.ctx.trt.ILayer.type.fget
    wanted = {value.tensor()}
    for layer in map(network.get_layer, reversed(range(network.num_layers))):
        outputs = set(map(layer.get_output, range(layer.num_outputs)))
        if not outputs & wanted:
            continue
        wanted -= outputs
        if (kind := type_of(layer).name) in _HOST_LAYERS:
            wanted |= set(map(layer.get_input, range(layer.num_inputs))) - {None}
        elif kind not in _SOURCES:
            return False
        if all(tensor.is_network_input for tensor in wanted):
            break
    return all(dtypes.is_integer(compat.numpy_type(tensor.dtype)) for tensor in wanted)
