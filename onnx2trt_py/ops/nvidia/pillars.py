"""PointPillars: points to pillars, pillars to a canvas, and the head's maps to boxes.

The kernels fill their slots in whatever order the threads arrive. Here the order is fixed, and unused slots hold zeros.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from onnx2trt_py import arrays as xp
from onnx2trt_py.arrays.primitives.checks import spoil_if
from onnx2trt_py.arrays.primitives.compaction import count_before
from onnx2trt_py.arrays.value import Value
from onnx2trt_py.errors import invalid, unsupported
from onnx2trt_py.importer.context import Context
from onnx2trt_py.importer.registry import stands_in_for
from onnx2trt_py.ops.nvidia import DOMAINS, references
from onnx2trt_py.ops.vision.layouts import require_among, require_positive, shaped
from onnx2trt_py.symbolic.shapes import Dim

_MAX_CELLS = 2**30


def _first_true(mask: Value, slots: Dim) -> tuple[Value, Value]:
    """The places of each row's first true elements, with 0 in the slots that remain, and how many slots are used."""
    batch, length = mask.shape
    earlier = count_before(mask.ravel()).reshape(batch, length)
    images, places = xp.arange(batch, dtype=xp.int32)[:, None], xp.arange(length, dtype=xp.int32)
    targets = xp.where(mask, earlier - earlier[:, :1], slots)
    found = xp.zeros((batch, slots), dtype=xp.int32).at[images, targets].set(places, mode="drop")
    return found, xp.minimum(mask.sum(1, xp.int32), slots)


def _corners(point_cloud_range: Sequence[float]) -> tuple[Sequence[float], Sequence[float]]:
    if len(point_cloud_range) != 6 or not all(map(math.isfinite, point_cloud_range)):
        raise invalid(f"attribute 'point_cloud_range' must be two corners in space, and is {point_cloud_range!r:.80}")
    return point_cloud_range[:3], point_cloud_range[3:]


@stands_in_for("VoxelGeneratorPlugin", domain=DOMAINS, reference=references.voxel_generator)
def voxel_generator(
    ctx: Context,
    points: Value,
    counts: Value,
    *,
    max_num_points_per_voxel: int,
    max_voxels: int,
    point_cloud_range: Sequence[float],
    voxel_feature_num: int,
    voxel_size: Sequence[float],
) -> tuple[Value, Value, Value]:
    """Pillars come row by row, and their points in the input's order. Beyond either limit, the first ones stay."""
    require_positive(max_num_points_per_voxel=max_num_points_per_voxel, max_voxels=max_voxels)
    batch, length, width = shaped(points, "the points", None, None, None).shape
    if not isinstance(width, int) or width not in (4, 5):
        raise invalid(f"each point must have 4 or 5 numbers, unlike those of {points!r}")
    require_among(range(1, width + 7), voxel_feature_num=voxel_feature_num)
    low, high, size = (np.array(part, np.float32) for part in (*_corners(point_cloud_range), voxel_size))
    if len(size) != 3 or not ((size > 0) & (high > low)).all():
        raise invalid(f"voxel_size={voxel_size!r:.80} must be three positive lengths, and the range must not be empty")
    grid = np.floor((high - low) / size + 0.5)[:2]
    if not 0 < grid.prod() <= _MAX_CELLS:
        raise unsupported(f"the grid must have from 1 to {_MAX_CELLS} cells, and has {grid[1]:.0f} by {grid[0]:.0f}")
    columns, no_cell = int(grid[0]), int(grid[0]) * int(grid[1])

    # Each pillar's window may reach beyond the last point.
    padded = xp.pad(points.astype(xp.float32), [(0, 0), (0, max_num_points_per_voxel), (0, 0)])
    numbers = xp.arange(padded.shape[1], dtype=xp.int32)
    at = xp.floor((padded[..., :2] - low[:2]) / size[:2])
    inside = ((padded[..., :3] >= low) & (padded[..., :3] < high)).all(-1) & (at < grid).all(-1)
    inside &= numbers < xp.minimum(shaped(counts.ravel(), "the counts", batch).astype(xp.int32), length)[:, None]
    at = xp.where(inside[..., None], at, 0).astype(xp.int32)
    cells = xp.where(inside, at[..., 1] * columns + at[..., 0], no_cell)

    # Sorted by cell, the points of a pillar stand together. The last place is padding, so a pillar may begin at 0.
    order = xp.argsort(cells).astype(xp.int32)
    cells = xp.take_along_axis(cells, order)
    starts, total = _first_true((cells < no_cell) & (cells != xp.roll(cells, 1, axis=1)), max_voxels)
    used = xp.arange(max_voxels, dtype=xp.int32) < total[:, None]
    own = xp.where(used, xp.take_along_axis(cells, starts), 0)
    images = xp.arange(batch, dtype=xp.int32)[:, None, None]
    window = starts[..., None] + xp.arange(max_num_points_per_voxel, dtype=xp.int32)
    belongs = (used[..., None] & (cells[images, window] == own[..., None]))[..., None]
    members = xp.where(belongs, padded[images, order[images, window]], 0)

    zero, position = xp.zeros_like(own), members[..., :3]
    mean = position.sum(2, keepdims=True) / xp.maximum(belongs.astype(xp.float32).sum(2, keepdims=True), 1)
    coordinates = xp.stack([zero, zero, own // columns, own % columns], axis=-1)
    centre = size / 2 + coordinates[:, :, None, :0:-1].astype(xp.float32) * size + low
    features = xp.where(belongs, xp.concat([members, position - mean, position - centre], axis=-1), 0)
    return features[..., :voxel_feature_num].astype(points.dtype), coordinates, total


@stands_in_for("PillarScatterPlugin", domain=DOMAINS, reference=references.pillar_scatter)
@stands_in_for("PPScatterPlugin", domain=DOMAINS, reference=references.pillar_scatter)
def pillar_scatter(
    ctx: Context, features: Value, coordinates: Value, counts: Value, *, dense_shape: Sequence[int]
) -> Value:
    if len(dense_shape) != 2 or min(dense_shape) < 1:
        raise invalid(f"attribute 'dense_shape' must be a height and a width, and is {list(dense_shape)}")
    if features.ndim == 2:  # CUDA-PointPillars has one cloud, and has used both names.
        features, coordinates = features[None], shaped(coordinates, "the coordinates", None, 4)[None]
    batch, pillars, channels = shaped(features, "the features", None, None, None).shape
    coordinates = shaped(coordinates, "the coordinates", batch, pillars, 4).astype(xp.int32)
    numbers, images = xp.arange(pillars, dtype=xp.int32), xp.arange(batch, dtype=xp.int32)[:, None]
    counts, cells = counts.astype(xp.int32).reshape(batch, 1), coordinates[..., 2:]
    is_used = (numbers < counts) | (counts < 0)  # The kernel reads a count as unsigned.
    is_outside = (cells < 0) | (cells >= np.array(dense_shape, np.int32))
    is_invalid = (is_used & is_outside.any(-1)).any(-1, keepdims=True) | (counts < 0) | (counts > pillars)
    features = spoil_if(is_invalid[..., None], features, "a pillar lies outside the canvas, or its count is wrong")
    cells = xp.where(is_outside, 0, cells)
    rows = xp.where(is_used, cells[..., 0], dense_shape[0])
    canvas = xp.zeros((batch, *dense_shape, channels), dtype=features.dtype)
    return xp.moveaxis(canvas.at[images, rows, cells[..., 1]].set(features, mode="drop"), -1, 1)


@stands_in_for("DecodeBbox3DPlugin", domain=DOMAINS, reference=references.decode_boxes)
def decode_boxes(
    ctx: Context,
    logits: Value,
    deltas: Value,
    directions: Value,
    *,
    point_cloud_range: Sequence[float],
    anchors: Sequence[float],
    anchor_bottom_height: Sequence[float],
    dir_offset: float = 0.78539,
    dir_limit_offset: float = 0.0,
    num_dir_bins: int = 2,
    score_thresh: float = 0.0,
) -> tuple[Value, Value]:
    """The boxes come in the order of their anchors."""
    require_positive(num_dir_bins=num_dir_bins)
    (low, high), classes = _corners(point_cloud_range), len(anchor_bottom_height)
    if not classes or len(anchors) != 8 * classes:
        raise invalid(
            f"each of the {classes} class(es) needs two anchors of four numbers, and there are {len(anchors)}"
        )
    batch, height, width, _ = shaped(logits, "the class scores", None, None, None, None).shape
    each, count, dtype = (batch, height, width, 2 * classes), height * width * 2 * classes, logits.dtype

    def by_anchor(x: Value, what: str, numbers: int) -> Value:
        return shaped(x, what, *each[:3], each[3] * numbers).astype(xp.float32).reshape(*each, numbers)

    logits, deltas = by_anchor(logits, "the class scores", classes), by_anchor(deltas, "the box deltas", 7)
    directions = by_anchor(directions, "the direction scores", 2)
    table = np.array(anchors, np.float32).reshape(-1, 4)
    diagonal, middle = np.hypot(table[:, 0], table[:, 1]), table[:, 2] / 2 + np.repeat(anchor_bottom_height, 2)
    x = deltas[..., 0] * diagonal + xp.linspace(low[0], high[0], width, dtype=xp.float32)[:, None]
    y = deltas[..., 1] * diagonal + xp.linspace(low[1], high[1], height, dtype=xp.float32)[:, None, None]
    z = deltas[..., 2] * table[:, 2] + middle
    sizes = xp.unstack(xp.exp(deltas[..., 3:6]) * table[:, :3], axis=-1)
    period, turn = 2 * math.pi / num_dir_bins, deltas[..., 6] + table[:, 3] - dir_offset
    flip = xp.where(directions[..., 0] > directions[..., 1], 0.0, period)
    yaw = turn - xp.floor(turn / period + dir_limit_offset) * period + dir_offset + flip
    scores, labels = xp.sigmoid(logits.max(-1)), xp.argmax(logits, axis=-1).astype(xp.float32)
    rows = xp.stack([x, y, z, *sizes, yaw, labels, scores], axis=-1).reshape(batch, count, 9)

    places, total = _first_true((scores >= score_thresh).reshape(batch, count), count)
    used = xp.arange(count, dtype=xp.int32) < total[:, None]
    kept = rows[xp.arange(batch, dtype=xp.int32)[:, None], places]
    return xp.where(used[..., None], kept, 0).astype(dtype), total
