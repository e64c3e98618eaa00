"""NVIDIA's plugins in numpy, as their kernels define them, for `verify`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from onnx2trt_py.arrays import eager_neural
from onnx2trt_py.model.tensors import Array
from onnx2trt_py.ops.vision import references as plain


def efficient_nms_with_indices(
    boxes: Array,
    scores: Array,
    anchors: Array | None = None,
    *,
    score_threshold: float = 0.5,
    iou_threshold: float = 0.5,
    max_output_boxes: int = 100,
    background_class: int = -1,
    score_activation: int = 0,
    class_agnostic: int = 0,
    box_coding: int = 0,
) -> tuple[Array, ...]:
    batch, count, classes = scores.shape[:3]
    sides = boxes.shape[-1]  # The rotated plugin's fifth is the angle.
    coded, angles = np.split(boxes.astype(np.float64).reshape(batch, count, -1, sides), [4], -1)
    anchors = None if anchors is None else anchors[..., :4]
    if anchors is not None and box_coding:
        centres, sizes = np.split(anchors[:, :, None], 2, -1)
        coded = np.concatenate([coded[..., :2] * sizes + centres, np.exp(coded[..., 2:]) * sizes], -1)
    elif anchors is not None:
        coded = plain.upright(coded) + plain.upright(anchors[:, :, None])
    if box_coding:
        coded = coded @ np.array([[1, 0, 1, 0], [0, 1, 0, 1], [-0.5, 0, 0.5, 0], [0, -0.5, 0, 0.5]])
    coded = np.concatenate([coded, angles], -1)
    threshold = np.float32(score_threshold)
    least = scores.dtype.type(np.log(threshold / (1 - threshold)) if score_activation else threshold)
    numbers, labels = np.divmod(np.arange(count * classes), classes)

    def detect(corners: Array, ratings: Array) -> list[int]:
        def suppresses(best: int, rest: Array) -> Array:
            a, b = (corners[numbers[i], labels[i]] for i in (best, rest))
            overlap = _gaussian_iou(a, b) if sides == 5 else plain.box_iou(plain.upright(a), plain.upright(b))
            rivals = (labels[rest] == labels[best]) | bool(class_agnostic)
            return np.asarray(rivals & (overlap >= iou_threshold))

        order = plain.best_first(ratings, (ratings >= least) & (labels != background_class))
        return plain.greedy(order[:5000], suppresses, max_output_boxes)

    counts, kept_boxes = np.zeros((batch, 1), np.int32), np.zeros((batch, max_output_boxes, sides))
    kept_scores = np.zeros((batch, max_output_boxes))
    kept_labels, kept_numbers = np.zeros((2, batch, max_output_boxes), np.int32)
    for image, ratings in enumerate(scores.astype(np.float64).reshape(batch, -1)):
        corners = np.broadcast_to(coded[image], (count, classes, sides))
        kept = detect(corners, ratings)
        counts[image], slots = len(kept), np.s_[image, : len(kept)]
        kept_boxes[slots] = corners[numbers[kept], labels[kept]]
        kept_scores[slots] = 1 / (1 + np.exp(-ratings[kept])) if score_activation else ratings[kept]
        kept_labels[slots], kept_numbers[slots] = labels[kept], numbers[kept]
    return counts, kept_boxes, kept_scores, kept_labels, kept_numbers


def _gaussian_iou(box: Array, others: Array) -> Array:
    def gaussian(corners: Array) -> tuple[Array, Array, Array]:
        cos, sin, size = np.cos(corners[..., 4]), np.sin(corners[..., 4]), corners[..., 2:4] - corners[..., :2]
        axes = np.stack([np.stack([cos, -sin], -1), np.stack([sin, cos], -1)], -2) * size[..., None, :] / math.sqrt(12)
        return corners[..., :2] + size / 2, axes @ axes.swapaxes(-1, -2), (size.prod(-1) / 12) ** 2

    (mean, own, own_determinant), (means, theirs, determinants) = gaussian(box), gaussian(others)
    (dx, dy), both = (mean - means).T, own + theirs
    determinant = np.maximum(np.linalg.det(both), 1e-7)
    apart = both[:, 1, 1] * dx**2 + both[:, 0, 0] * dy**2 - both[:, 0, 1] * dx * dy
    distance = (apart + 2 * np.log(determinant / (4 * own_determinant * determinants))) / (4 * determinant)
    return np.asarray(1 - np.sqrt(1 - np.exp(-distance.clip(1e-7, 100))))


def efficient_nms(*inputs: Array, **attributes: Any) -> tuple[Array, ...]:
    return efficient_nms_with_indices(*inputs, **attributes)[:4]


def efficient_nms_onnx(
    boxes: Array, scores: Array, *, max_output_boxes_per_class: int, center_point_box: int = 0, **thresholds: Any
) -> Array:
    counts, _, _, labels, numbers = efficient_nms_with_indices(
        boxes, scores, max_output_boxes=max_output_boxes_per_class, box_coding=center_point_box, **thresholds
    )
    rows = [(i, labels[i, slot], numbers[i, slot]) for i in range(len(counts)) for slot in range(counts[i, 0])]
    return np.array(rows + [rows[-1] if rows else (-1, -1, -1)] * (labels.size - len(rows)), np.int32)


def batched_nms_dynamic(boxes: Array, scores: Array, **settings: Any) -> tuple[Array, ...]:
    extra = int(not settings.get("isNormalized", 1))

    def iou(box: Array, others: Array) -> Array:
        overlap_extra = extra if settings.get("caffeSemantics", 1) else 0
        return plain.box_iou(plain.upright(box), plain.upright(others), extra, overlap_extra)

    kept, ratings, labels, _ = plain.per_class_nms(
        boxes,
        scores.reshape(scores.shape[:3]),
        iou,
        (settings["scoreThreshold"], settings["iouThreshold"]),
        *(settings[name] for name in ("backgroundLabelId", "topK", "keepTopK")),
    )
    counts = (labels >= 0).sum(1, np.int32, keepdims=True)
    return counts, kept.clip(0, 1) if settings.get("clipBoxes", 1) else kept, ratings, labels.astype(np.float64)


def batched_nms(boxes: Array, scores: Array, **settings: Any) -> tuple[Array, ...]:
    counts, *detections = batched_nms_dynamic(boxes, scores, **settings)
    return counts.ravel(), *detections


def modulated_deform_conv(
    x: Array, offset: Array, mask: Array, weight: Array, bias: Array | None = None, **settings: Any
) -> Array:
    window = settings["stride"], settings["padding"], settings["dilation"]
    return plain.deform_conv(x, offset, mask, weight, bias, window, settings["group"])


def group_normalization(x: Array, scale: Array, bias: Array, *, eps: float = 1e-5, num_groups: int = 1) -> Array:
    return eager_neural.group_norm(x.astype(np.float64), num_groups, scale, bias, eps=eps)


def instance_normalization(
    x: Array, *, scales: Any, bias: Any, epsilon: float = 0.0, relu: int = 0, alpha: float = 0.0
) -> Array:
    y = eager_neural.instance_norm(x.astype(np.float64), scales, bias, eps=epsilon)
    return np.where(y < 0, y * alpha, y) if relu > 0 else y


def roi_align(
    x: Array,
    rois: Array,
    images: Array,
    *,
    coordinate_transformation_mode: int = 1,
    mode: int = 1,
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
) -> Array:
    bins, pooling = (output_height, output_width), "avg" if mode else "max_term"
    pooled = [
        plain.roi_align(x[image], box * spatial_scale, bins, sampling_ratio, coordinate_transformation_mode, pooling)
        for image, box in zip(images, rois.astype(np.float32), strict=True)
    ]
    return np.reshape(pooled, (len(rois), x.shape[1], *bins))


def pyramid_roi_align(
    rois: Array,
    *maps: Array,
    fpn_scale: int = 224,
    pooled_size: int = 7,
    image_size: Sequence[int] = (1024, 1024),
    roi_coords_absolute: int = 1,
    roi_coords_swap: int = 0,
    roi_coords_plusone: int = 0,
    roi_coords_transform: int = 2,
    sampling_ratio: int = 0,
    legacy: int = 0,
) -> Array:
    first = fpn_scale**2 / math.prod(image_size) / 4
    if legacy:
        roi_coords_absolute, roi_coords_swap, roi_coords_plusone, roi_coords_transform = 0, 1, 0, -1
        sampling_ratio, first = 1, 224**2 * 2 / 1024**2 / 16

    def samples(low: float, high: float, length: int) -> Array:
        if roi_coords_transform == -1:
            start, size = low * (length - 1), (high - low) * (length - 1)
            ratio = sampling_ratio or max(math.ceil(size / pooled_size), 1)
            at = plain.bin_samples(start, size * pooled_size / (pooled_size - 1), pooled_size, ratio, 0)
        else:
            start, size = low * length - (roi_coords_transform == 2) / 2, (high - low) * length
            ratio = sampling_ratio or max(math.ceil(size / pooled_size), 1)
            at = plain.bin_samples(start, size, pooled_size, ratio, (roi_coords_transform > 0) / 2)
        return np.clip(at, 0, length - 1)

    y = np.zeros((*rois.shape[:2], maps[0].shape[1], pooled_size, pooled_size))
    for image, number in np.ndindex(*rois.shape[:2]):
        corners = plain.upright(rois[image, number]).reshape(2, 2)[:, :: 1 if roi_coords_swap else -1]
        low, high = np.clip(corners / image_size if roi_coords_absolute else corners, 0, 1)
        area = np.prod(high - low + bool(roi_coords_plusone) / np.array(image_size))
        plane = maps[sum(int(area > first * 4**level) for level in range(3))][image]
        rows, columns = map(samples, low, high, plane.shape[1:])
        y[image, number] = plain.bilinear(plane, rows[:, None, :, None], columns[None, :, None, :]).mean((-2, -1))
    return y


def crop_and_resize(x: Array, boxes: Array, *, crop_height: int, crop_width: int) -> Array:
    def line(low: float, high: float, count: int, length: int) -> Array:
        return (np.linspace(low, high, count) if count > 1 else np.array([(low + high) / 2])) * (length - 1)

    (batch, channels, height, width), count = x.shape, boxes.shape[1]
    y = np.zeros((batch, count, channels, crop_height, crop_width))
    for image, number in np.ndindex(batch, count):
        top, left, bottom, right = boxes[image, number].ravel().tolist()
        rows, columns = line(top, bottom, crop_height, height)[:, None], line(left, right, crop_width, width)
        inside = (rows >= 0) & (rows <= height - 1) & (columns >= 0) & (columns <= width - 1)
        y[image, number] = plain.bilinear(x[image], rows, columns) * inside
    return y


def disentangled_attention(content: Array, to_position: Array, to_content: Array, *, span: int, factor: float) -> Array:
    middle = span // 2

    def column(distance: int) -> int:
        bucket = abs(distance)
        if bucket > middle:
            share = math.log(bucket / middle, (2 * span - 1) / middle)
            bucket = middle + math.ceil(share * (middle - 1) * (1 - 1e-7))
        return min(max(span + (bucket if distance > 0 else -bucket), 0), 2 * span - 1)

    queries, keys = np.indices(content.shape[1:])
    columns = np.vectorize(column)(queries - keys)
    return (
        np.asarray(content.astype(np.float64) + to_position[:, queries, columns] + to_content[:, keys, columns])
        * factor
    )


def pillar_scatter(features: Array, coordinates: Array, counts: Array, *, dense_shape: Sequence[int]) -> Array:
    if features.ndim == 2:
        features, coordinates = features[None], coordinates[None]
    y = np.zeros((len(features), features.shape[2], *dense_shape), features.dtype)
    for image, count in enumerate(counts.ravel()):
        cells = coordinates[image, :count, 2:]
        if count != len(cells) or (cells < 0).any() or (cells >= dense_shape).any():
            raise ValueError("a pillar lies outside the canvas, or its count is wrong")
        for pillar, (_, _, row, column) in zip(features[image, :count], coordinates[image], strict=False):
            y[image, :, row, column] = pillar
    return y


def voxel_generator(points: Array, counts: Array, **settings: Any) -> tuple[Array, Array, Array]:
    slots, depth = settings["max_voxels"], settings["max_num_points_per_voxel"]
    low, high, size = np.array([*settings["point_cloud_range"], *settings["voxel_size"]], np.float32).reshape(3, 3)
    columns, rows, _ = np.floor((high - low) / size + 0.5)
    features = np.zeros((len(points), slots, depth, points.shape[2] + 6))
    coordinates, totals = np.zeros((len(points), slots, 4), np.int32), np.zeros(len(points), np.int32)
    for image, count in enumerate(counts.ravel()):
        cloud = points[image, : max(count, 0)].astype(np.float32)  # A point's cell depends on float32's rounding.
        cloud = cloud[((cloud[:, :3] >= low) & (cloud[:, :3] < high)).all(1)]
        pillars: dict[tuple[int, int], list[Array]] = {}
        for point, (column, row, _) in zip(cloud, np.floor((cloud[:, :3] - low) / size).tolist(), strict=True):
            if row < rows and column < columns:
                pillars.setdefault((int(row), int(column)), []).append(point)
        totals[image] = min(len(pillars), slots)
        for slot, (row, column) in enumerate(sorted(pillars)[:slots]):
            members = np.array(pillars[row, column][:depth], np.float64)
            position, centre = members[:, :3], low + size * np.array([column + 0.5, row + 0.5, 0.5])
            features[image, slot, : len(members)] = np.hstack([members, position - position.mean(0), position - centre])
            coordinates[image, slot, 2:] = row, column
    return features[..., : settings["voxel_feature_num"]], coordinates, totals


def decode_boxes(
    logits: Array,
    deltas: Array,
    directions: Array,
    *,
    point_cloud_range: Sequence[float],
    anchors: Sequence[float],
    anchor_bottom_height: Sequence[float],
    dir_offset: float = 0.78539,
    dir_limit_offset: float = 0.0,
    num_dir_bins: int = 2,
    score_thresh: float = 0.0,
) -> tuple[Array, Array]:
    (batch, height, width, _), kinds, period = logits.shape, len(anchors) // 4, 2 * math.pi / num_dir_bins
    logits, deltas, directions = (
        x.astype(np.float64).reshape(batch, height, width, kinds, -1) for x in (logits, deltas, directions)
    )
    left, top, _, right, bottom, _ = point_cloud_range
    xs, ys = np.linspace(left, right, width), np.linspace(top, bottom, height)
    scores = 1 / (1 + np.exp(-logits.max(-1)))
    boxes, totals = np.zeros((batch, height * width * kinds, 9)), np.zeros(batch, np.int32)
    for place in map(tuple, np.argwhere(scores.astype(np.float32) >= np.float32(score_thresh))):
        (image, row, column, kind), delta = place, deltas[place]
        *size, heading = anchors[4 * kind : 4 * kind + 4]
        origin, diagonal = (xs[column], ys[row], anchor_bottom_height[kind // 2] + size[2] / 2), math.hypot(*size[:2])
        turns = (delta[6] + heading - dir_offset) / period + dir_limit_offset
        yaw = (turns % 1 - dir_limit_offset + (directions[place][0] <= directions[place][1])) * period + dir_offset
        centre, extent = origin + delta[:3] * (diagonal, diagonal, size[2]), np.exp(delta[3:6]) * size
        boxes[image, totals[image]] = *centre, *extent, yaw, logits[place].argmax(), scores[place]
        totals[image] += 1
    return boxes, totals
