"""`respell=`: other layers in place of those whose own kernel TensorRT gets wrong. They are slower.

As with barriers, the network is finished first, so every other layer is what it would be without them.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence

from onnx2trt_py import arrays as xp
from onnx2trt_py.arrays.primitives.convolution import add_bias
from onnx2trt_py.arrays.primitives.generation import arange
from onnx2trt_py.arrays.primitives.indexing import from_front, gather
from onnx2trt_py.arrays.primitives.movement import expand, pad
from onnx2trt_py.arrays.primitives.reduction import matmul, reduce
from onnx2trt_py.arrays.primitives.scattering import flat_positions
from onnx2trt_py.arrays.tracing import emitting_into
from onnx2trt_py.arrays.value import Value
from onnx2trt_py.backend.api import Network, Tensor
from onnx2trt_py.emit.emitter import Emitter
from onnx2trt_py.emit.layer_index import Step, steps_of
from onnx2trt_py.emit.layer_names import node_name_of
from onnx2trt_py.errors import ErrorCode, ModelError
from onnx2trt_py.importer.precision.refinement import padding_of
from onnx2trt_py.settings.patterns import near_names
from onnx2trt_py.symbolic.axes import spread
from onnx2trt_py.symbolic.dtypes import FLOAT32, INT32
from onnx2trt_py.symbolic.shapes import MAX_RANK, volume
from onnx2trt_py.symbolic.windows import Window

_TYPES = ("FLOAT", "HALF", "BF16", "INT32", "INT64", "BOOL")


def respellable(network: Network) -> Iterator[tuple[str, Step]]:
    """The layers that have another spelling, each with its node's name."""
    for step in steps_of(network):
        if step.kind in _SPELLINGS and (node := node_name_of(step.layer)) and _is_usual(step):
            yield node, step


def _is_usual(step: Step) -> bool:
    (result,), layer = step.outputs, step.layer
    if result.dtype.name not in _TYPES or result.is_shape_tensor:
        return False
    if step.kind.endswith("CONVOLUTION"):
        modes = ("EXPLICIT_ROUND_DOWN", *("SAME_UPPER", "SAME_LOWER") * (step.kind == "CONVOLUTION"))
        return layer.padding_mode.name in modes and len(result.shape) == len(layer.stride_nd) + 2
    return step.kind == "SCATTER" or max(len(x.shape) for x in step.inputs) < MAX_RANK - 1


def respell(emitter: Emitter[Value], names: Sequence[str]) -> None:
    found, layers = list(respellable(emitter.layers.network)), emitter.layers
    known, wanted = {node for node, _ in found}, set(names)
    for name in names:
        if name not in known:
            reason = f"respell: no node {name!r} has a convolution, a matrix product or a scatter"
            raise ModelError(ErrorCode.INVALID_VALUE, reason + near_names(name, known))
    results: dict[Tensor, Tensor] = {}
    with emitting_into(emitter):
        for step in (step for node, step in found if node in wanted):
            first = layers.network.num_layers
            result = _SPELLINGS[step.kind](emitter, step)
            results[step.outputs[0]] = emitter.network.add_identity(result).get_output(0)  # It may be an operand.
            if step.position in layers.record.tf32_safe:
                layers.record.tf32_safe.update(range(first, layers.network.num_layers))
            emitter.naming.note_node_of(step.layer)
    emitter.naming.apply()
    layers.substitute(results)
    layers.check()


def _product_as_sum(emitter: Emitter[Value], step: Step) -> Value:
    """Each pair of factors is multiplied on its own, in float32."""
    a, b = map(emitter.wrap, step.inputs)
    forms = step.layer.op0.name, step.layer.op1.name
    rows = a[..., None, :] if forms[0] == "VECTOR" else a.mT if forms[0] == "TRANSPOSE" else a
    columns = b[..., None, :] if forms[1] == "VECTOR" else b if forms[1] == "TRANSPOSE" else b.mT
    terms = rows.astype(FLOAT32)[..., None, :] * columns.astype(FLOAT32)[..., None, :, :]
    sums = reduce("SUM", terms, [terms.rank - 1], keepdims=False).astype(a.dtype)
    sizes = (size for size, form in zip(sums.shape[-2:], forms, strict=True) if form != "VECTOR")
    return sums.reshape((*sums.shape[:-2], *sizes))


def _convolution_as_product(emitter: Emitter[Value], step: Step) -> Value:
    """Plain or transposed, it is the kernel times the elements that each of its taps meets."""
    layer, x, is_transposed = step.layer, emitter.wrap(step.inputs[0]), step.kind == "DECONVOLUTION"
    window = Window.of(
        x.shape, tuple(layer.kernel_size_nd), tuple(layer.stride_nd), padding_of(layer), tuple(layer.dilation_nd)
    )
    counts = window.transposed_sizes(x.shape) if is_transposed else window.output_sizes(x.shape)
    places = emitter.literal(0, INT32, 2)  # In the flattened image, by tap and result. Where a tap meets nothing, -1.
    geometry = zip(x.shape[2:], counts, window.kernel, window.strides, window.dilations, window.before, strict=True)
    for size, count, length, stride, dilation, before in geometry:
        offsets, at = arange(emitter, length)[:, None, None] * dilation - before, arange(emitter, count)
        source = (at - offsets) // stride if is_transposed else at * stride + offsets
        is_met = (places[:, None, :, None] >= 0) & (source >= 0) & (source < size)
        if is_transposed:
            is_met = is_met & (source * stride + offsets == at)
        shape = places.shape[0] * length, places.shape[1] * count
        places = xp.where(is_met, places[:, None, :, None] * size + source, -1).reshape(shape)

    (batch, channels), groups, maps, taps = x.shape[:2], layer.num_groups, layer.num_output_maps, places.shape[0]
    depth = channels // groups
    patches = gather(pad(x.reshape((batch, channels, volume(x.shape[2:]))), [0, 0, 1], [0, 0, 0]), places + 1, 2)
    kernel = _weights(emitter, step, 1, "kernel")
    assert kernel is not None
    if is_transposed:
        kernel = kernel.reshape((groups, depth, maps // groups, taps)).transpose([0, 2, 1, 3])
    rows = kernel.reshape((groups, maps // groups, depth * taps))
    y = matmul(rows, patches.reshape((batch, groups, depth * taps, places.shape[1])))
    return add_bias(y.reshape((batch, maps, *counts)), _weights(emitter, step, 2, "bias"))


def _weights(emitter: Emitter[Value], step: Step, slot: int, setting: str) -> Value | None:
    if slot < len(step.inputs) and step.inputs[slot] is not None:
        return emitter.wrap(step.inputs[slot])
    recorded = emitter.layers.record.weights_of(step.position, setting)
    array = getattr(step.layer, setting) if recorded is None else recorded
    if not math.prod(getattr(array, "shape", (0,))):
        return None
    value = emitter.constant(array)
    value.name = f"{emitter.layers.record.layer_weights.get((step.position, setting), step.layer.name)}_respelled"
    return value


def _scatter_as_gather(emitter: Emitter[Value], step: Step) -> Value:
    """Each place looks for itself among the sorted indices."""
    x, indices, updates = map(emitter.wrap, step.inputs)
    indices = indices.astype(INT32)
    if step.layer.mode.name == "ELEMENT":
        grid, depth, axis = indices.shape, x.rank, step.layer.axis % x.rank
        coordinates = [arange(emitter, dim).reshape(spread([k], [dim], [1] * depth)) for k, dim in enumerate(grid)]
        coordinates[axis] = from_front(indices, x.shape[axis])
    else:
        grid, depth = indices.shape[:-1], int(indices.shape[-1])
        coordinates = [from_front(indices[..., k], x.shape[k]) for k in range(depth)]
    count, places, width = volume(grid), volume(x.shape[:depth]), volume(x.shape[depth:])
    targets = expand(flat_positions(coordinates, x.shape[:depth]) if depth else emitter.literal(0, INT32), grid)
    # One more update, beyond the last place, ends every search.
    targets = xp.concat([targets.reshape((count,)), emitter.value((places,)).astype(INT32)])
    rows = pad(updates.reshape((count, width)), [0, 0], [1, 0])
    order, wanted = xp.argsort(targets), arange(emitter, places)
    found = gather(order, xp.searchsorted(gather(targets, order), wanted))
    is_written = (gather(targets, found) == wanted)[:, None]
    return xp.where(is_written, gather(rows, found), x.reshape((places, width))).reshape(x.shape)


_SPELLINGS: dict[str, Callable[[Emitter[Value], Step], Value]] = {
    "CONVOLUTION": _convolution_as_product,
    "DECONVOLUTION": _convolution_as_product,
    "MATRIX_MULTIPLY": _product_as_sum,
    "SCATTER": _scatter_as_gather,
}
