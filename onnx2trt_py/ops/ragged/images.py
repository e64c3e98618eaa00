"""Operators on a batch of images or signals. They work on a tensor that is padded to its bounds."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from onnx2trt_py.arrays.primitives import checks
from onnx2trt_py.arrays.ragged import guards
from onnx2trt_py.arrays.ragged.array import AnyArray, Ragged, as_ragged, stored
from onnx2trt_py.arrays.ragged.handover import MULTIPLICATIONS, STORED_ELEMENTS, require_cheap
from onnx2trt_py.arrays.ragged.lengths import capacity, varies
from onnx2trt_py.arrays.ragged.movement import common_length
from onnx2trt_py.arrays.value import Value
from onnx2trt_py.importer.ragged import Plain, rule
from onnx2trt_py.ops.nn.windows import window_keywords
from onnx2trt_py.symbolic import dtypes, shapes
from onnx2trt_py.symbolic.shapes import Dim
from onnx2trt_py.symbolic.windows import Window


def _only_output(plain: Plain, whole: Value, others: Sequence[AnyArray | None]) -> Value:
    if ragged := [one for one in others if isinstance(one, Ragged)]:
        raise ragged[0].refusal(f"{plain.node.op_type}, but as its first input,")
    result = plain(whole, *others)
    y: Value = result[0] if isinstance(result, list | tuple) else result
    return y


@rule("DepthToSpace", "GroupNormalization", "InstanceNormalization", "LpPool", "LRN", "SpaceToDepth")
def each_example(plain: Plain, x: AnyArray, *others: AnyArray | None, **_: Any) -> Ragged:
    """Only the batch may vary."""
    if any(map(varies, x.shape[1:])):
        raise as_ragged(x).refusal(f"{plain.node.op_type} with these settings")
    y = _only_output(plain, as_ragged(x).padded(0), others)
    return stored(y, (x.shape[0], *y.shape[1:]))


@rule("BatchNormalization")
def batch_normalization(plain: Plain, x: AnyArray, *others: AnyArray, training_mode: int = 0, **_: Any) -> Ragged:
    if training_mode or plain.node.wants(1):
        raise as_ragged(x).refusal("BatchNormalization in training")
    return stored(_only_output(plain, as_ragged(x).padded(), others), x.shape)


@rule("Conv")
def convolution(plain: Plain, x: AnyArray, kernel: AnyArray, bias: AnyArray | None = None, **_: Any) -> Ragged:
    require_cheap([x.shape[0], *x.shape[2:], *kernel.shape], MULTIPLICATIONS)
    return _sliding(plain, x, [kernel, bias], kernel.shape[2:], 0)


@rule("ConvTranspose")
def transposed_convolution(
    plain: Plain, x: AnyArray, kernel: AnyArray, bias: AnyArray | None = None, **_: Any
) -> Ragged:
    require_cheap([x.shape[0], *x.shape[2:], *kernel.shape], MULTIPLICATIONS)
    return each_example(plain, x, kernel, bias)


@rule("RoiAlign")
def roi_align(
    plain: Plain,
    x: AnyArray,
    rois: AnyArray,
    images: AnyArray,
    *,
    output_height: int = 1,
    output_width: int = 1,
    **_: Any,
) -> Ragged:
    if isinstance(x, Ragged) or (x.rank, rois.rank, images.rank) != (4, 2, 1):
        raise as_ragged(x).refusal("RoiAlign")
    count = common_length([rois.shape[0], images.shape[0]])
    require_cheap([count, x.shape[1], output_height, output_width], STORED_ELEMENTS)
    y = plain(x, *(as_ragged(one).padded(0, [capacity(count), *one.shape[1:]]) for one in (rois, images)))
    return guards.require(stored(y, (count, *y.shape[1:])), checks.differ(rois.shape[0], images.shape[0]))


@rule("MaxPool")
def max_pool(plain: Plain, x: Ragged, *, kernel_shape: Sequence[int], **_: Any) -> Ragged:
    if plain.node.wants(1):
        raise x.refusal("MaxPool with indices")
    return _sliding(plain, x, [], kernel_shape, dtypes.limits(x.dtype)[0])


@rule("AveragePool")
def average_pool(
    plain: Plain,
    x: Ragged,
    *,
    kernel_shape: Sequence[int],
    pads: Sequence[int] = (),
    count_include_pad: int = 0,
    **_: Any,
) -> Ragged:
    return each_example(plain, x) if any(pads) and not count_include_pad else _sliding(plain, x, [], kernel_shape, 0)


def _sliding(plain: Plain, x: AnyArray, others: list[AnyArray | None], kernel: Sequence[Dim], fill: float) -> Ragged:
    """`fill` is what the node itself pads with, so a window at the true end sees the same."""
    setting = plain.attributes.get
    auto_pad = setting("auto_pad", "NOTSET")
    if auto_pad.startswith("SAME") or setting("ceil_mode") or varies(x.shape[1]):
        return each_example(plain, x, *others)
    keywords = window_keywords(setting("strides"), setting("pads"), setting("dilations"), auto_pad)
    window = Window.of(x.shape, kernel, **keywords)
    # The shortest input that gives an output.
    least = [size - first - last for size, first, last in zip(window.extents, window.before, window.after, strict=True)]
    lengths = [
        shapes.maximum((length - short) // stride + 1, 0)
        for length, short, stride in zip(x.shape[2:], least, window.strides, strict=True)
    ]
    extents = [*map(shapes.maximum, map(capacity, x.shape), [0, 0, *least])]
    y = _only_output(plain, as_ragged(x).padded(fill, extents), others)
    return stored(y, (x.shape[0], y.shape[1], *lengths))
