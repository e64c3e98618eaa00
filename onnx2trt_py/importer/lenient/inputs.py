"""Inputs whose declared shapes leave open what the model settles: a rank, or a size."""

from __future__ import annotations

from onnx2trt_py.arrays.value import Value
from onnx2trt_py.backend.api import inputs_of
from onnx2trt_py.errors import unsupported
from onnx2trt_py.importer.context import Context
from onnx2trt_py.importer.lenient.ranks import input_channels, input_rank
from onnx2trt_py.model.graph import Port
from onnx2trt_py.model.reader import Model
from onnx2trt_py.settings.shapes import Dimensions, agreed_sizes
from onnx2trt_py.symbolic.shapes import Dim, as_symbol


def undeclared_dimensions(ctx: Context, name: str) -> Dimensions:
    """For an input with no rank: from the shapes that the build was given, or else from its use."""
    given = agreed_sizes(ctx.settings.profiles, name, None)
    if given is not None:
        return given
    advice = f"declare its shape in the model, or give it as in --shapes {name}:1x3x224x224"
    if (rank := input_rank(ctx, name)) is None:
        raise unsupported(f"it has no shape, and TensorRT needs at least its rank; {advice}")
    ctx.log.warning(f"Input '{name}' has no shape, and gets rank {rank} from its use. For its sizes, {advice}.")
    return [input_channels(ctx, name) if axis == 1 else None for axis in range(rank)]


def ranks_depend_on_sizes(model: Model) -> bool:
    """Whether some Squeeze has no axes, and so drops whichever dimensions are 1."""
    squeezes = (node for node in model.all_nodes() if node.op_type == "Squeeze")
    return any(not any(node.inputs[1:]) and not node.attributes().get("axes") for node in squeezes)


def with_given_sizes(ctx: Context, port: Port, x: Value) -> Value:
    """The dynamic dimensions for which the build has one size get that size. The binding stays as it is declared."""
    given = agreed_sizes(ctx.settings.profiles, port.name, port.dimensions)
    if given is None or len(given) != x.rank:
        return x
    pairs = zip(x.shape, given, strict=True)
    return x.reshape([size if isinstance(size, int) and not isinstance(dim, int) else dim for dim, size in pairs])


def with_last_size(x: Value, size: Dim) -> Value:
    """For an operand that can only have this last size. An input that leaves it open gets it, and needs no bounds."""
    ctx, symbol = x.emitter, as_symbol(x.shape[-1])
    if not isinstance(size, int) or symbol is None or symbol.kind != "DIMENSION" or ctx.open_branches or ctx.loop_depth:
        return x
    source, source_axis = symbol.operands
    if not source.is_network_input:
        return x
    if source.shape[source_axis] < 0:
        name = source.get_dimension_name(source_axis)
        ctx.layers.record.inferred_dimensions.append(name or "")
        for tensor in inputs_of(ctx.layers.network):
            for axis in range(len(tensor.shape)):
                if tensor.get_dimension_name(axis) == name if name else tensor is source and axis == source_axis:
                    tensor.set_dimension_name(axis, None)
                    tensor.shape = (*tensor.shape[:axis], size, *tensor.shape[axis + 1 :])
    return x.reshape((*x.shape[:-1], source.shape[source_axis]))
