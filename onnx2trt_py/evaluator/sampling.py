"""Layers that interpolate: resize and grid sample."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from onnx2trt_py.backend.api import Layer
from onnx2trt_py.evaluator.arrays import Array, along, integers
from onnx2trt_py.evaluator.step import Step, computes_in_float32, require

_GRID_CUBIC_COEFFICIENT = -0.75

_ROUNDINGS: dict[str, Callable[[Array], Any]] = {
    "HALF_UP": lambda x: np.floor(x + 0.5),
    "HALF_DOWN": lambda x: np.ceil(x - 0.5),
    "FLOOR": np.floor,
    "CEIL": np.ceil,
}


def _neighbours(coordinates: Array, mode: str, a: float) -> list[tuple[Array, Array]]:
    """The index and weight of each point that linear or cubic interpolation reads."""
    base = np.floor(coordinates)
    fraction, index = coordinates - base, base.astype(np.int64)
    if mode == "LINEAR":
        return [(index, 1 - fraction), (index + 1, fraction)]
    points = []
    for offset in (-1, 0, 1, 2):
        d = np.abs(fraction - offset)
        weight = ((a + 2) * d - (a + 3)) * d * d + 1 if offset in (0, 1) else a * (((d - 5) * d + 8) * d - 4)
        points.append((index + offset, weight))
    return points


@computes_in_float32("RESIZE")
def resize(step: Step, x: Array, size: Array | None = None) -> Array:
    if size is None and step.layer.shape is None:  # TensorRT warns if a layer with a shape is asked for its scales.
        scales = step.layer.scales
        shape = [math.floor(np.float32(n) * np.float32(scale)) for n, scale in zip(x.shape, scales, strict=True)]
    else:
        shape = list(step.layer.shape) if size is None else integers(size)
    require(min(shape) >= 0, f"the shape {shape} has a negative length")
    if 0 in shape:
        return np.empty(shape, x.dtype)
    require(x.size, f"an empty tensor of shape {x.shape} is resized to {tuple(shape)}")
    for axis, length in enumerate(shape):
        if length != x.shape[axis]:
            x = _resize_axis(step.layer, x, axis, _source_coordinates(step.layer, x.shape[axis], length))
    return x


def _source_coordinates(layer: Layer, old: int, new: int) -> Array:
    transformation, index = layer.coordinate_transformation.name, np.arange(new)
    if new == 1 and layer.selector_for_single_pixel.name == "UPPER":
        return np.zeros(1)
    if transformation == "ALIGN_CORNERS":
        return index * (old - 1) / max(new - 1, 1)
    return index * old / new if transformation == "ASYMMETRIC" else (index + 0.5) * old / new - 0.5


def _resize_axis(layer: Layer, x: Array, axis: int, coordinates: Array) -> Any:
    if layer.resize_mode.name == "NEAREST":
        return x.take(_ROUNDINGS[layer.nearest_rounding.name](coordinates).astype(np.int64), axis, mode="clip")
    points = _neighbours(coordinates, layer.resize_mode.name, layer.cubic_coeff)
    if layer.exclude_outside:
        points = [(index, weight * ((index >= 0) & (index < x.shape[axis]))) for index, weight in points]
    total = sum(weight for _, weight in points)
    terms = (x.take(i, axis, mode="clip") * along((w / total).astype(np.float32), axis, x.ndim) for i, w in points)
    return sum(terms)


@computes_in_float32("GRID_SAMPLE")
def grid_sample(step: Step, x: Array, grid: Array) -> Array:
    # The grid lists the innermost axis first.
    points = [_grid_points(step.layer, grid[..., -1 - axis], length) for axis, length in enumerate(x.shape[2:])]
    batch = along(np.arange(len(x)), 0, grid.ndim - 1)
    channels_last = np.moveaxis(x, 1, -1)
    result = np.zeros((*grid.shape[:-1], x.shape[1]), np.float32)
    for corner in itertools.product(*points):
        indices, weights = zip(*corner, strict=True)
        weight = np.prod(weights, axis=0)[..., None]
        result += np.where(weight == 0, 0, channels_last[(batch, *indices)] * weight)
    return np.moveaxis(result, -1, 1)


def _grid_points(layer: Layer, normalized: Array, length: int) -> list[tuple[Array, Array]]:
    mode, outside = layer.interpolation_mode.name, layer.sample_mode.name
    require(outside in ("FILL", "CLAMP", "REFLECT"), f"a grid cannot be sampled in {outside} mode")
    low, span = (0.0, length - 1) if layer.align_corners else (-0.5, length)

    def bring_inside(position: Array) -> Array:
        if outside == "REFLECT" and span:
            position = low + span - np.abs((position - low) % (2 * span) - span)
        return position if outside == "FILL" else np.clip(position, 0, length - 1)

    coordinates = (normalized + 1) / 2 * span + low
    if mode == "NEAREST":
        points = [(np.rint(bring_inside(coordinates)), np.ones_like(coordinates))]
    elif mode == "LINEAR":
        points = _neighbours(bring_inside(coordinates), mode, 0)
    else:
        points = [(bring_inside(i), weight) for i, weight in _neighbours(coordinates, mode, _GRID_CUBIC_COEFFICIENT)]
    return [(np.clip(i.astype(np.int64), 0, length - 1), w * ((i >= 0) & (i < length))) for i, w in points]
