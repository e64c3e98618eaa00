"""Layers that read or write at positions given by a tensor."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from onnx2trt_py.backend.api import module_of
from onnx2trt_py.backend.quirks import Quirk
from onnx2trt_py.evaluator.arrays import Array, along
from onnx2trt_py.evaluator.step import EvaluationError, Step, computes, require


def _checked(indices: Array, length: int) -> Array:
    """The indices counted from the front. TensorRT counts negative ones from the back."""
    outside = (indices < -length) | (indices >= length)
    if outside.any():
        raise EvaluationError(f"the index {indices[outside].flat[0]} is out of range for an axis of length {length}")
    return np.where(indices < 0, indices + length, indices)


def _element_positions(shape: tuple[int, ...], indices: Array, axis: int) -> tuple[Array, ...]:
    positions: list[Array] = list(np.indices(indices.shape, sparse=True))
    positions[axis] = _checked(indices, shape[axis])
    return tuple(positions)


def _nd_positions(shape: tuple[int, ...], indices: Array, batch_rank: int) -> tuple[Array, ...]:
    batch = np.indices(indices.shape[:-1], sparse=True)[:batch_rank]
    return (*batch, *(_checked(indices[..., i], shape[batch_rank + i]) for i in range(indices.shape[-1])))


@computes("GATHER")
def gather(step: Step, x: Array, indices: Array) -> Any:
    mode, axis, batch_rank = step.layer.mode.name, step.layer.axis, step.layer.num_elementwise_dims
    if mode == "ELEMENT":
        return x[_element_positions(x.shape, indices, axis)]
    if batch_rank:
        batch = np.broadcast_shapes(x.shape[:batch_rank], indices.shape[:batch_rank])
        x, indices = (np.broadcast_to(array, batch + array.shape[batch_rank:]) for array in (x, indices))
    if mode == "ND":
        if indices.shape[-1] == 0:
            x = np.expand_dims(x, tuple(range(batch_rank, indices.ndim - 1)))
            return np.broadcast_to(x, indices.shape[:-1] + x.shape[indices.ndim - 1 :])
        return x[_nd_positions(x.shape, indices, batch_rank)]
    indices = _checked(indices, x.shape[axis])
    if not batch_rank:
        return x[(slice(None),) * axis + (indices,)]
    result = np.empty(x.shape[:axis] + indices.shape[1:] + x.shape[axis + 1 :], x.dtype)
    for item in range(len(x)):
        result[item] = x[item].take(indices[item], axis - 1)
    return result


@computes("SCATTER")
def scatter(step: Step, x: Array, indices: Array, updates: Array) -> Any:
    if step.layer.mode.name == "ELEMENT":
        positions, grid = _element_positions(x.shape, indices, step.layer.axis), indices.shape
    else:
        positions, grid = _nd_positions(x.shape, indices, 0), indices.shape[:-1]
    indexed, item = x.shape[: len(positions)], x.shape[len(positions) :]
    require(updates.shape == grid + item, f"the updates have shape {updates.shape}, but {grid + item} is needed")
    if updates.size == 0:
        return x
    has_fixed_count = step.layer.mode.name == "ND" and -1 not in step.layer.get_input(1).shape[:]
    require(
        has_fixed_count or updates.size <= x.size or not Quirk.SCATTER_DROPS_UPDATES.affects(module_of(step.layer)),
        f"there are {updates.size} updates for {x.size} elements, and TensorRT would drop some",
    )
    targets = np.broadcast_to(np.ravel_multi_index(positions, indexed) if positions else 0, grid).reshape(-1)
    # On a GPU any one of the updates to a place may win. Here the first does, which exposes a network
    # that counts on the last, as sequential implementations have it.
    targets, winners = np.unique(targets, return_index=True)
    result = x.copy().reshape(math.prod(indexed), *item)
    result[targets] = updates.reshape(math.prod(grid), *item)[winners]
    return result.reshape(x.shape)


@computes("ONE_HOT")
def one_hot(step: Step, indices: Array, values: Array, depth: Array) -> Any:
    classes, axis = depth.item(), step.layer.axis
    require(classes >= 0, f"the depth {classes} is negative")
    wanted = np.expand_dims(np.where(indices < 0, indices + classes, indices), axis)
    return np.where(wanted == along(np.arange(classes), axis, wanted.ndim), values[1], values[0])
