"""Layers that read a tensor of floats between its pixels."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from onnx2trt_py.arrays.primitives.generation import full
from onnx2trt_py.arrays.primitives.indexing import scatter_elements
from onnx2trt_py.arrays.primitives.movement import cut_to, strided
from onnx2trt_py.arrays.primitives.promotion import where
from onnx2trt_py.backend.api import outputs_of
from onnx2trt_py.backend.features import Feature
from onnx2trt_py.backend.quirks import Quirk
from onnx2trt_py.emit import hazards
from onnx2trt_py.emit.layer_index import Step, reached
from onnx2trt_py.symbolic.dtypes import FLOAT16, FLOAT32, INT32, is_float
from onnx2trt_py.symbolic.shapes import Dim, is_static, minimum, volume

if TYPE_CHECKING:
    from onnx2trt_py.arrays.value import Value
    from onnx2trt_py.emit.emitter import Emitter

_SELECTABLE = ("FLOAT", "HALF", "BF16", "INT32", "INT64", "BOOL")


def can_resize(x: Value, length: Dim) -> bool:
    """Whether TensorRT builds a layer that gives an axis of `x` this length. Otherwise gathers must do it."""
    layers, dims = x.emitter.layers, [*x.shape, length]
    if is_static(dims):
        return True
    follows_control_flow = not layers.used.isdisjoint(["add_loop", "add_if_conditional"])
    if follows_control_flow and Quirk.RESIZE_AFTER_CONTROL_FLOW.affects(layers.trt):
        return False
    return not hazards.resizes_a_difference(layers, dims)


def resize_before_loops(emitter: Emitter[Value]) -> None:
    """For a finished network. The builder may put a resize off until after a loop, unless the loop needs its result.

    So each such loop's initial state is made to read that result, and stays the same.
    """
    layers = emitter.layers
    if not {"add_resize", "add_loop"} <= layers.used or not Quirk.POSTPONED_RESIZE.affects(layers.trt):
        return

    def behind(steps: Iterable[Step | None]) -> set[Step]:
        return reached(filter(None, steps), lambda step: filter(None, map(producer, filter(None, step.inputs))))

    producer = layers.index.producer
    live = sorted(behind(map(producer, outputs_of(layers.network))), key=lambda step: step.position)
    resizes = [step for step in live if step.kind == "RESIZE" and -1 in step.outputs[0].shape[:]]
    loops: dict[object, list[Step]] = {}
    for step in live if resizes else ():
        if step.kind == "RECURRENCE" and step.inputs[0].dtype.name in _SELECTABLE:
            loops.setdefault(layers.typed(step).loop, []).append(step)
    for states in loops.values():
        needed, start = behind(states), emitter.wrap(states[0].inputs[0])
        for step in resizes:
            if step not in needed and step.position < states[0].position:
                x = emitter.wrap(step.outputs[0])
                first = strided(x, [0] * x.rank, [1] * x.rank, [1] * x.rank, "FILL").reshape(())
                start = where((first < 0) & (first > 0), emitter.literal(0, start.dtype), start)
        states[0].layer.set_input(0, start.tensor())
    layers.naming.note_node("ONNXTRT_resize_before_loops")
    layers.naming.apply()


def resize(
    x: Value,
    shape: Sequence[Dim],
    mode: str,
    transformation: str,
    *,
    rounding: str,
    single_pixel_is_first: bool,
    cubic_coefficient: float,
    exclude_outside: bool,
) -> Value:
    """The names are from `trt.InterpolationMode`, `ResizeCoordinateTransformation` and `ResizeRoundMode`."""
    emitter, trt = x.emitter, x.emitter.trt
    sizes = None if is_static(shape) else emitter.shape_tensors.vector(shape)
    layer = emitter.network.add_resize(x)
    if sizes is None:
        layer.shape = shape
    else:
        layer.set_input(1, sizes)
    layer.resize_mode = getattr(trt.InterpolationMode, mode)
    layer.coordinate_transformation = getattr(trt.ResizeCoordinateTransformation, transformation)
    if single_pixel_is_first:
        layer.selector_for_single_pixel = trt.ResizeSelector.UPPER
    layer.nearest_rounding = getattr(trt.ResizeRoundMode, rounding)
    if mode == "CUBIC":
        layer.cubic_coeff, layer.exclude_outside = cubic_coefficient, exclude_outside
    return emitter.result(layer, x.dtype, shape)


def layer_samples(x: Value, mode: str) -> bool:
    """Whether `grid_sample` takes this tensor and interpolation mode."""
    takes_volumes = mode != "CUBIC" and Feature.VOLUME_SAMPLING.is_in(x.emitter.trt)
    return is_float(x.dtype) and (x.rank == 4 or (x.rank == 5 and takes_volumes))


def grid_sample(x: Value, grid: Value, mode: str, outside: str, *, align_corners: bool) -> Value:
    """The names are from `trt.InterpolationMode` and `trt.SampleMode`."""
    emitter = x.emitter
    common = FLOAT16 if x.dtype == grid.dtype == FLOAT16 else FLOAT32
    image, shape = x.astype(common), (*x.shape[:2], *grid.shape[1:-1])
    if hazards.samples_reshaped_image(emitter.layers, image.emitted, volume(shape)):
        image = _stored(image)
    layer = emitter.network.add_grid_sample(image, grid.astype(common))
    layer.interpolation_mode = getattr(emitter.trt.InterpolationMode, mode)
    layer.sample_mode = getattr(emitter.trt.SampleMode, outside)
    layer.align_corners = align_corners
    return emitter.result(layer, common, shape).astype(x.dtype)


def _stored(x: Value) -> Value:
    """As `scatter_barrier`, which would itself end in a reshape."""
    corner = [minimum(dim, 1) for dim in x.shape]
    return scatter_elements(x, full(x.emitter, corner, 0, INT32), cut_to(x, corner), 0)
