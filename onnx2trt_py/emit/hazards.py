"""Recognizes, from the layers behind a tensor, where the next layer would meet one of TensorRT's faults."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Hashable

from onnx2trt_py.backend.api import Tensor, is_rtx, numpy_type
from onnx2trt_py.backend.quirks import Quirk
from onnx2trt_py.emit.dataflow import Dataflow
from onnx2trt_py.emit.layer_index import Step
from onnx2trt_py.emit.layers import Layers
from onnx2trt_py.symbolic.dtypes import FP8, INT4, INT8
from onnx2trt_py.symbolic.shapes import Dim, Shape, Size, has_difference, is_static

PLUMBING = ("SHUFFLE", "CAST", "IDENTITY")
_ENDS_A_KERNEL = frozenset(["MATRIX_MULTIPLY", "CONVOLUTION", "DECONVOLUTION", "CUMULATIVE", "SCATTER", "SHAPE"])
_WEIGHING = frozenset(["CAST", "ELEMENTWISE", "SELECT"])
_KERNEL_DEPTH, _WHOLE_KERNEL = 8, 64
_FEW_LAYERS = 10
_ALIGNED_GROUPS = 8


def fuses_with_earlier_reduction(layers: Layers, operand: Tensor) -> bool:
    """For a reduction: whether another lies close behind it, with a concatenation or padding between them."""
    if "add_reduce" not in layers.used or not Quirk.FUSED_REDUCTIONS.affects(layers.trt):
        return False

    def nearby(tensors: list[Tensor]) -> list[Step]:
        return [*layers.index.upstream(tensors, lambda step: step.kind not in _ENDS_A_KERNEL, _KERNEL_DEPTH)]

    joined = [tensor for step in nearby([operand]) if _lengthens(layers, step) for tensor in step.data_inputs]
    return any(step.kind == "REDUCE" for step in nearby(joined))


def may_be_joined(
    flow: Dataflow, result: Tensor, passes: Callable[[Step], bool] = lambda step: step.kind not in _ENDS_A_KERNEL
) -> bool:
    """For a layer that enters a finished network: whether a concatenation or padding follows within one kernel."""
    level = {result}
    for _ in range(_KERNEL_DEPTH):
        steps = [step for x in level for step in flow.users(x)]
        if any(_lengthens(flow.layers, step) for step in steps):
            return True
        level = {x for step in steps if passes(step) for x in step.outputs}
    return False


def _lengthens(layers: Layers, step: Step) -> bool:
    if step.kind != "SLICE":
        return step.kind == "CONCATENATION"
    return bool(layers.typed(step).mode != layers.trt.SampleMode.STRICT_BOUNDS)


def hoists_steps(layers: Layers, operand: Tensor | None) -> bool:
    """For a slice with steps: whether TensorRT may move it before the reduction that gives this tensor."""
    if operand is None or "add_reduce" not in layers.used or not Quirk.SLICE_BEFORE_REDUCTION.affects(layers.trt):
        return False
    source = layers.index.origin(operand, (*PLUMBING, "SLICE"))
    return source is not None and source.kind == "REDUCE" and not layers.index.is_from_shapes(source.inputs[0])


def inlines_many_layers(layers: Layers, operand: Tensor | None) -> bool:
    """For a tensor that many slices read: whether each would repeat a long computation in the kernel's source."""
    if operand is None or not Quirk.INLINED_SLICES.affects(layers.trt):
        return False
    behind = layers.index.upstream([operand], lambda step: step.kind not in _ENDS_A_KERNEL, _FEW_LAYERS + 1)
    return sum(step.kind not in (*PLUMBING, "CONSTANT") for step in behind) > _FEW_LAYERS


def samples_reshaped_image(layers: Layers, image: Tensor | None, results: Dim) -> bool:
    """For a grid sampler with so many results: whether its kernel may take in a reshape of as many elements."""
    if image is None or not Quirk.RESHAPED_IMAGE.affects(layers.trt):
        return False
    inlined = layers.index.upstream([image], lambda step: step.kind not in _ENDS_A_KERNEL, _WHOLE_KERNEL)
    sources = (step.inputs[0].shape[:] for step in inlined if step.kind == "SHUFFLE")
    return any(isinstance(results, Size) or -1 in dims or math.prod(dims) == results for dims in sources)


def inlines_two_interpolations(layers: Layers, operand: Tensor | None) -> bool:
    """For a gather: whether its data is a weighted sum of gathered taps, whose own data is one too.

    One kernel would spell out the taps of all three, and for four cubic axes it takes a minute to compile.
    """
    if "add_reduce" not in layers.used or not Quirk.INLINED_GATHERS.affects(layers.trt):
        return False
    return _interpolated(layers, _interpolated(layers, operand)) is not None


def _interpolated(layers: Layers, result: Tensor | None) -> Tensor | None:
    """The tensor from which a gather, arithmetic and a reduction make this one, if they do."""
    total = None if result is None else layers.index.origin(result, PLUMBING)
    if total is None or total.kind != "REDUCE":
        return None
    steps = [*layers.index.upstream(total.inputs, lambda step: step.kind in _WEIGHING, _KERNEL_DEPTH)]
    taps = [step for step in steps if step.kind == "GATHER" and len(step.outputs[0].shape) > len(step.inputs[0].shape)]
    return taps[0].inputs[0] if taps and any(step.kind == "ELEMENTWISE" for step in steps) else None


def takes_number_as_bias(layers: Layers, operand: Tensor | None) -> bool:
    """For a sum: whether this operand is a convolution's result, less one spatial axis."""
    if operand is None or "add_convolution_nd" not in layers.used or not Quirk.SCALAR_BIAS.affects(layers.trt):
        return False
    step = layers.index.origin(operand, PLUMBING)
    if step is None or step.kind != "CONVOLUTION":
        return False
    full, own = step.outputs[0].shape[:], operand.shape[:]
    return len(full) == len(own) + 1 and not {1, -1}.isdisjoint(full[2:])


def permutes_rows(layers: Layers, shape: Shape, axis: int) -> bool:
    """For a top-k: whether it takes the rows of a matrix, which may stand for the batch and tokens of a product."""
    follows_product = not layers.used.isdisjoint(["add_matrix_multiply", "add_attention", "add_einsum"])
    return (
        follows_product and len(shape) == 2 and axis == 1 and shape[0] != 1 and Quirk.PERMUTED_ROWS.affects(layers.trt)
    )


def narrows_nan_guard(layers: Layers, operand: Tensor | None) -> bool:
    """For a cast to 16 bits: whether its operand is `where(isnan(p), ..., p)` of a softmax."""
    if operand is None or "add_softmax" not in layers.used or not Quirk.NARROWED_NAN_GUARD.affects(layers.trt):
        return False
    step = layers.index.origin(operand, PLUMBING)
    if step is None or step.kind != "SELECT":
        return False
    test, _, kept = (layers.index.origin(tensor, PLUMBING) for tensor in step.inputs)
    return test is not None and kept is not None and (layers.operation(test), kept.kind) == ("ISNAN", "SOFTMAX")


def may_be_twins(layers: Layers, a: Tensor | None, b: Tensor | None) -> bool:
    """For a selection by one flag: whether the builder might find that these two tensors are the same."""
    if a is None or b is None or a is b or not Quirk.TWIN_SELECTION.affects(layers.trt):
        return False
    first, second = (layers.index.origin(tensor, PLUMBING) for tensor in (a, b))
    return first is not None and second is not None and first.kind == second.kind != "CONSTANT"


def squares_matrix(layers: Layers, a: Tensor, b: Tensor) -> bool:
    """For a product of two square matrices: whether the builder might find that they are one tensor."""
    return Quirk.SQUARED_MATRIX.affects(layers.trt) and _may_be_one(layers, a, b, _KERNEL_DEPTH)


def _may_be_one(layers: Layers, a: Tensor | None, b: Tensor | None, depth: int) -> bool:
    """Whether layers of the same kinds make them of the same tensors."""
    if a is None or b is None:
        return a is b
    a, b = layers.index.source(a, PLUMBING), layers.index.source(b, PLUMBING)
    first, second = map(layers.index.producer, (a, b))
    if a is b or first is None or second is None or not depth or not first.kind == second.kind != "CONSTANT":
        return a is b
    are_fixed_slices = first.kind == "SLICE" and len(first.inputs) == len(second.inputs) == 1
    if are_fixed_slices and layers.typed(first).start[:] != layers.typed(second).start[:]:
        return False  # As for queries and keys from one projection.
    return all(_may_be_one(layers, *pair, depth - 1) for pair in itertools.zip_longest(first.inputs, second.inputs))


def resizes_a_difference(layers: Layers, dims: list[Dim]) -> bool:
    """For a resize from and to these sizes: whether a run-time size is subtracted anywhere in them."""
    return Quirk.RESIZE_OF_DIFFERENCE.affects(layers.trt) and any(map(has_difference, dims))


def merges_with_earlier_loop(layers: Layers, trips: Dim) -> bool:
    """For a loop, which it notes: whether an earlier one has as many trips, and the profile may fix their number."""
    is_repeated = trips in layers.trip_counts
    layers.trip_counts.add(trips)
    return is_repeated and isinstance(trips, Size) and Quirk.MERGED_LOOPS.affects(layers.trt)


def spare_groups(layers: Layers, shape: Shape, groups: int, geometry: Hashable) -> int:
    """For a convolution, which it notes: how many more groups set it apart from all whose kernel has another shape."""
    if groups == 1 or is_static(shape) or not is_rtx(layers.trt) or not Quirk.TWIN_DEPTHWISE.affects(layers.trt):
        return 0
    depth, counts = int(shape[1]) // groups, itertools.count(groups, _ALIGNED_GROUPS)
    return next(count for count in counts if layers.grouped.setdefault(count * depth, geometry) == geometry) - groups


def merges_casts_of_sizes(layers: Layers) -> bool:
    """For a cast of a size to a float: whether it follows a loop."""
    return "add_loop" in layers.used and Quirk.MERGED_SIZE_CASTS.affects(layers.trt)


def stacks_cast(layers: Layers, row: Tensor) -> bool:
    """For the row that a loop stacks. Any cast counts, since TensorRT makes reshapes of its own before one."""
    source = layers.index.origin(row, ("IDENTITY",))
    return source is not None and source.kind == "CAST" and Quirk.STACKED_CAST.affects(layers.trt)


def picks_int8_convolution(layers: Layers, kernel: Tensor) -> bool:
    if not Quirk.INT8_CONVOLUTION.affects(layers.trt):
        return False
    stored = dequantized(layers, kernel)
    return stored is not None and bool(numpy_type(stored.dtype) == INT8)


def scales_fp8_kernel_once(layers: Layers, x: Tensor, kernel: Tensor) -> Step | None:
    """For a convolution of two FP8 factors: the kernel's dequantize layer, if that has a single scale."""
    factors = dequantized(layers, x), dequantized(layers, kernel)
    if any(one is None or numpy_type(one.dtype) != FP8 for one in factors):
        return None
    step = layers.index.origin(kernel, PLUMBING)
    has_one = step is not None and set(step.inputs[1].shape[:]) <= {1}
    return step if has_one and Quirk.FP8_KERNEL_SCALE.affects(layers.trt) else None


def merges_quantized_weights(layers: Layers, left: Tensor, right: Tensor) -> bool:
    """For a matrix product, which it notes: whether an earlier one had the same quantized weights."""
    if not Quirk.SHARED_QUANTIZED_WEIGHTS.affects(layers.trt) or (stored := dequantized(layers, right)) is None:
        return False
    step = layers.index.producer(stored)
    name = None if step is None else layers.record.layer_weights.get((step.position, "weights"))
    # Between two dequantized factors nothing may stand, or TensorRT picks no integer kernel.
    if name is None or dequantized(layers, left) is not None:
        return False
    is_repeated = name in layers.multiplied_weights
    layers.multiplied_weights.add(name)
    return is_repeated


def quantizes_again(layers: Layers, operand: Tensor, *, in_open_branch: bool) -> bool:
    """For a quantize layer, which it notes: whether another branch may have one on the same 16-bit tensor."""
    if not in_open_branch and "add_if_conditional" not in layers.used:
        return False
    step = layers.index.origin(operand, PLUMBING)
    if step is not None and layers.operation(step) in ("PROD", "DIV"):  # The builder folds a factor into the scale.
        operand = step.inputs[0]
    source = layers.index.source(operand, (*PLUMBING, "CONDITIONAL_INPUT"))
    if not in_open_branch and source is layers.index.source(operand, PLUMBING):
        return False
    is_repeated = source in layers.quantized
    layers.quantized.add(source)
    return is_repeated and source.dtype.itemsize == 2 and Quirk.QUANTIZED_IN_BRANCHES.affects(layers.trt)


def has_unlike_factors(layers: Layers, *factors: Tensor) -> bool:
    """Whether both are dequantized, one from integers, and either from floats or by scales in blocks."""
    if "add_dequantize" not in layers.used or not Quirk.UNLIKE_FACTORS.affects(layers.trt):
        return False
    steps = [layers.index.origin(one, (*PLUMBING, "SLICE")) for one in factors]
    inputs = [step.inputs for step in steps if step is not None and step.kind == "DEQUANTIZE"]
    are_integers = [numpy_type(stored.dtype) in (INT8, INT4) for stored, *_ in inputs]
    has_blocks = any(len(scales.shape) > 1 for _, scales, *_ in inputs)
    return len(inputs) == len(factors) and any(are_integers) and (has_blocks or not all(are_integers))


def dequantized(layers: Layers, tensor: Tensor) -> Tensor | None:
    """The input of the dequantize layer that gives this tensor, if one does."""
    step = layers.index.origin(tensor, PLUMBING) if "add_dequantize" in layers.used else None
    return step.inputs[0] if step is not None and step.kind == "DEQUANTIZE" else None
