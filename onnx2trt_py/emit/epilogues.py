"""Recognizes where TensorRT would fuse the next layer into a product's or a convolution's kernel, and get it wrong."""

from __future__ import annotations

from collections.abc import Collection, Iterator

from onnx2trt_py.backend.api import Tensor, is_rtx, numpy_type
from onnx2trt_py.backend.quirks import Quirk
from onnx2trt_py.emit.dataflow import Dataflow
from onnx2trt_py.emit.hazards import PLUMBING, dequantized, may_be_joined
from onnx2trt_py.emit.layer_index import Step
from onnx2trt_py.emit.layers import Layers
from onnx2trt_py.emit.numbers import ROUNDING
from onnx2trt_py.emit.row_order import only_reshapes
from onnx2trt_py.symbolic.dtypes import is_float

POINTWISE = frozenset([*PLUMBING, "ACTIVATION", "ELEMENTWISE", "SCALE", "UNARY"])
_PARTS = frozenset(["SLICE", "GATHER"])
_WINDOWS = frozenset(["CONVOLUTION", "DECONVOLUTION", "POOLING"])
_ADDS_WINDOWS = frozenset(["add_convolution_nd", "add_deconvolution_nd", "add_pooling_nd"])
_EPILOGUE_DEPTH, _BLOCK_DEPTH = 8, 24


def drops_bias_of_gate(layers: Layers, operand: Tensor | None) -> bool:
    """For a multiplication: whether this operand is the ReLU or GELU of a matrix product with a bias.

    Or of a part of one, as where a single linear layer gives a gated unit both its factors.
    """
    if operand is None or "add_matrix_multiply" not in layers.used or not Quirk.GATED_BIAS.affects(layers.trt):
        return False
    step = layers.index.origin(operand, (*PLUMBING, *_PARTS))
    if step is None or not _is_relu_or_gelu(layers, step):
        return False
    behind = layers.index.upstream(step.outputs, lambda one: one.kind in POINTWISE | _PARTS, _BLOCK_DEPTH)
    sums = (one for one in behind if layers.operation(one) in ("SUM", "SUB"))
    return any("MATRIX_MULTIPLY" in _sources(layers, one) for one in sums)


def _is_relu_or_gelu(layers: Layers, step: Step) -> bool:
    """Spelled out, a GELU ends in the product of three factors."""
    if (function := layers.operation(step)) != "PROD":
        return function in ("RELU", "GELU_ERF", "GELU_TANH")
    behind = (layers.operation(one) for one in _epilogue(layers, step.outputs[0]))
    return "PROD" in _sources(layers, step) and not {"ERF", "TANH"}.isdisjoint(behind)


def _sources(layers: Layers, step: Step) -> list[str]:
    origins = (layers.index.origin(tensor, (*PLUMBING, *_PARTS)) for tensor in step.data_inputs)
    return [layers.operation(origin) for origin in origins if origin is not None]


def truncates_constants(layers: Layers, operand: Tensor) -> bool:
    """For a cast to INT64: whether a matrix product may take it in, and with it the arithmetic that follows."""
    if "add_matrix_multiply" not in layers.used or not Quirk.FUSED_INT64.affects(layers.trt):
        return False
    return any(step.kind == "MATRIX_MULTIPLY" for step in _epilogue(layers, operand))


def follows_convolution(layers: Layers, x: Tensor) -> bool:
    """Whether only pointwise layers lie between one and this tensor, which so has its layout."""
    return any(step.kind == "CONVOLUTION" for step in _epilogue(layers, x))


def suits_convolution(flow: Dataflow, result: Tensor) -> bool:
    """For a 16-bit product in a finished network: whether a convolution in its place would meet none of the faults."""
    readers = (step for x in flow.ahead([result], lambda step: step.kind in PLUMBING) for step in flow.users(x))
    sums = (step for step in readers if flow.layers.operation(step) in ("SUM", "SUB"))
    takes_number_as_bias = any(set(x.shape[:]) <= {1} for step in sums for x in step.inputs)
    return not takes_number_as_bias and not may_be_joined(flow, result, lambda step: step.kind in POINTWISE)


def writes_between_gaps(layers: Layers, operand: Tensor | None, axes: Collection[int]) -> bool:
    """For a padding or concatenation along these axes: whether a convolution may write this operand in place.

    With fixed shapes it does, and its kernel knows only the distance between two pixels. So further channels are safe.
    """
    if operand is None or layers.used.isdisjoint(_ADDS_WINDOWS) or not is_rtx(layers.trt):
        return False
    if not Quirk.ROWS_WITH_GAPS.affects(layers.trt):
        return False
    steps = [*_epilogue(layers, operand)]
    images = [step.outputs[0].shape[:] for step in steps if step.kind in _WINDOWS]
    is_upright = all(only_reshapes(layers, step) for step in steps if step.kind == "SHUFFLE")
    by_channel = set(axes) <= {0, 1} and is_upright and all(one[:2] == operand.shape[:2] for one in images)
    return bool(images) and not by_channel


def weighs_by_head(layers: Layers, factor: Tensor | None) -> bool:
    """For a matrix product: whether this factor is a softmax's result, changed by one number for each matrix."""
    if factor is None or "add_softmax" not in layers.used or factor.dtype.itemsize != 2:
        return False

    def is_by_head(x: Tensor) -> bool:
        return set(x.shape[-2:]) == {1} and set(x.shape[:]) != {1}

    def behind(x: Tensor) -> Iterator[Step]:
        return layers.index.upstream([x], lambda step: step.kind in POINTWISE or step.kind == "SELECT", _EPILOGUE_DEPTH)

    changes = (step for step in behind(factor) if step.kind == "ELEMENTWISE" and any(map(is_by_head, step.inputs)))
    follows_softmax = any(one.kind == "SOFTMAX" for step in changes for one in behind(step.outputs[0]))
    return follows_softmax and Quirk.WEIGHTS_BY_HEAD.affects(layers.trt)


def rounds_in_cast(layers: Layers, operand: Tensor | None) -> bool:
    """For a cast to an integer: whether a convolution or a product may take it in while there are fractions."""
    if operand is None or layers.used.isdisjoint(["add_convolution_nd", "add_matrix_multiply", "add_einsum"]):
        return False
    if not is_float(numpy_type(operand.dtype)) or not Quirk.ROUNDING_CAST.affects(layers.trt):
        return False

    def keeps_fractions(step: Step) -> bool:
        return step.kind in POINTWISE and layers.operation(step) not in ROUNDING

    behind = layers.index.upstream([operand], keeps_fractions, _EPILOGUE_DEPTH)
    return any(step.kind in ("CONVOLUTION", "MATRIX_MULTIPLY", "EINSUM") for step in behind)


def takes_in_bool_cast(layers: Layers, operand: Tensor | None) -> bool:
    """For a cast to bool: whether a matrix product may take it in."""
    if operand is None or "add_matrix_multiply" not in layers.used or not Quirk.FUSED_BOOL_CAST.affects(layers.trt):
        return False
    return any(step.kind == "MATRIX_MULTIPLY" for step in _epilogue(layers, operand))


def reads_operand_early(layers: Layers, a: Tensor | None, b: Tensor | None) -> bool:
    """For an element-wise layer: whether a TF32 convolution may take it in, and read the other operand too soon.

    On Hopper a kernel starts before the last one has ended. These are TensorRT-RTX's own kernels, and its engines are
    portable, so the GPU at hand tells nothing.
    """
    if a is None or b is None or "add_convolution_nd" not in layers.used or a.dtype != layers.trt.float32:
        return False
    if not is_rtx(layers.trt) or not Quirk.EARLY_ADDEND.affects(layers.trt):
        return False
    return _races(layers, a, b) or _races(layers, b, a)


def rereads_own_input(layers: Layers, a: Tensor | None, b: Tensor | None) -> bool:
    """For an element-wise layer: whether it ends `x + f(conv(x))` or the like, in 16 bits and on a dynamic shape."""
    if a is None or b is None or "add_convolution_nd" not in layers.used or numpy_type(a.dtype).itemsize != 2:
        return False
    if not is_rtx(layers.trt) or not Quirk.OWN_INPUT_ADDEND.affects(layers.trt):
        return False
    return any(
        -1 in step.inputs[0].shape[:]
        and max(layers.typed(step).kernel_size_nd) > 1
        and not _pointwise_sources(layers, step.inputs[0]).isdisjoint(_pointwise_sources(layers, other))
        for result, other in ((a, b), (b, a))
        for step in _takers(layers, result, other)
    )


def _pointwise_sources(layers: Layers, x: Tensor) -> set[Tensor]:
    """With `x` itself, and without constants."""
    found = {x}.union(*(step.data_inputs for step in _epilogue(layers, x) if step.kind in POINTWISE))
    return {one for one in found if -1 in one.shape[:]}


def _takers(layers: Layers, result: Tensor, other: Tensor) -> list[Step]:
    """The convolutions that give `result`, and that would have to read `other` from memory."""
    source = layers.index.origin(other, PLUMBING)
    if source is not None and source.kind == "CONSTANT":
        return []
    convolutions = [step for step in _epilogue(layers, result) if step.kind == "CONVOLUTION"]
    if not convolutions:
        return []
    first = min(step.position for step in convolutions)  # No earlier layer can lead to one.
    finished = {step.position for step in layers.index.upstream([other], lambda s: s.position > first, _BLOCK_DEPTH)}
    return [step for step in convolutions if step.position not in finished]


def _races(layers: Layers, result: Tensor, other: Tensor) -> bool:
    convolutions = (step for step in _takers(layers, result, other) if _takes_tf32(layers, step))
    return any(not _is_complete(layers, other, step) for step in convolutions)


def _takes_tf32(layers: Layers, step: Step) -> bool:
    if step.outputs[0].dtype != layers.trt.float32:
        return False
    return all(dequantized(layers, kernel) is None for kernel in step.data_inputs[1:2])


def _is_complete(layers: Layers, x: Tensor, convolution: Step) -> bool:
    """Whether another convolution has run on `x` before this one, as beside an identity shortcut."""
    earlier = layers.index.upstream(convolution.inputs[:1], lambda step: step.kind != "CONVOLUTION", _BLOCK_DEPTH)
    starts = [step.outputs[0] for step in earlier if step.kind == "CONVOLUTION"]
    return any(x in step.data_inputs for step in _block(layers, starts))


def _epilogue(layers: Layers, x: Tensor) -> Iterator[Step]:
    """The pointwise layers that give `x`, and the layers that they start from."""
    return layers.index.upstream([x], lambda step: step.kind in POINTWISE, _EPILOGUE_DEPTH)


def _block(layers: Layers, tensors: list[Tensor]) -> Iterator[Step]:
    return layers.index.upstream(tensors, lambda _: True, _BLOCK_DEPTH)
