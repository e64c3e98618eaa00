"""The EfficientNMS and BatchedNMS plugins."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from onnx2trt_py import arrays as xp
from onnx2trt_py.arrays.primitives.suppression import NO_CANDIDATE, corners_of, iou, select
from onnx2trt_py.arrays.value import Value
from onnx2trt_py.errors import ErrorCode, invalid, unsupported
from onnx2trt_py.importer.context import Context
from onnx2trt_py.importer.registry import stands_in_for
from onnx2trt_py.ops.nvidia import DOMAINS, references
from onnx2trt_py.ops.vision.detections import Detections, at_least, boxes_and_scores, candidates, per_class_nms
from onnx2trt_py.ops.vision.layouts import require_among, shaped
from onnx2trt_py.ops.vision.shortlist import shortlist

_CANDIDATES = 5000  # EfficientNMS looks at so many pairs of box and class in each image.
_ROTATED = "EfficientRotatedNMS_TRT"  # TensorRT-YOLO's fork. Each box has an angle as its fifth number.


@stands_in_for("EfficientNMS_TRT", domain=DOMAINS, reference=references.efficient_nms)
@stands_in_for(_ROTATED, domain=DOMAINS, reference=references.efficient_nms)
def efficient_nms(
    ctx: Context,
    boxes: Value,
    scores: Value,
    anchors: Value | None = None,
    *,
    score_threshold: float = 0.5,
    iou_threshold: float = 0.5,
    max_output_boxes: int = 100,
    background_class: int = -1,
    score_activation: int = 0,
    class_agnostic: int = 0,
    box_coding: int = 0,
) -> tuple[Value, ...]:
    """Like the plugin, it considers the 5,000 best candidates of each image."""
    require_among(range(2), score_activation=score_activation, class_agnostic=class_agnostic, box_coding=box_coding)
    is_rotated = ctx.node.op_type == _ROTATED
    boxes, scores = boxes_and_scores(boxes, scores, max_output_boxes, 4 + is_rotated)
    corners = _decoded(boxes.astype(xp.float32), anchors, centred=bool(box_coding))
    least = np.float32(score_threshold)
    with np.errstate(all="ignore"):
        least = np.log(least.clip(0, 1) / (1 - least.clip(0, 1))) if score_activation else least
        least = least.astype(scores.dtype)
    batch, count, classes = scores.shape
    ratings = candidates(scores, scores.astype(xp.float32) >= float(least), background_class)
    ratings, places = _best(ratings.reshape(batch, count * classes))
    pool = Detections.at(ratings > NO_CANDIDATE, places % classes, places // classes, corners, scores)

    def suppresses(a: Sequence[Value], b: Sequence[Value]) -> Value:
        overlaps = (_gaussian_iou if is_rotated else iou)(a[:-1], b[:-1]) >= iou_threshold
        return overlaps if class_agnostic else overlaps & (a[-1] == b[-1])

    outlines = _gaussians(pool.boxes) if is_rotated else xp.unstack(corners_of(pool.boxes, centred=False), axis=-1)
    sides = [side[:, None] for side in (*outlines, pool.labels)]
    chosen, total = select(sides, ratings[:, None], max_output_boxes, suppresses, max_output_boxes)
    labels, numbers = (xp.take_along_axis(part, chosen[:, 0]) for part in (pool.labels, pool.numbers))
    kept = Detections.at(xp.arange(max_output_boxes, dtype=xp.int32) < total[:, 0], labels, numbers, corners, scores)
    confidence = xp.where(kept.used, xp.sigmoid(kept.scores), 0) if score_activation else kept.scores
    return total[:, 0], kept.boxes.astype(boxes.dtype), confidence.astype(boxes.dtype), kept.labels, kept.numbers


for _name in ("EfficientNMSX_TRT", "EfficientIdxNMS_TRT"):  # Forks that give each detection's box number too.
    stands_in_for(_name, domain=DOMAINS, reference=references.efficient_nms_with_indices)(efficient_nms)


def _decoded(boxes: Value, anchors: Value | None, *, centred: bool) -> Value:
    """The corners, and then the angle if there is one. An anchor's angle has no effect."""
    if anchors is not None:
        anchors = shaped(anchors, "the anchors", None, boxes.shape[1], boxes.shape[3]).astype(xp.float32)[..., :4]
    if boxes.shape[3] == 5:
        return xp.concat([_decoded(boxes[..., :4], anchors, centred=centred), boxes[..., 4:]], axis=-1)
    if anchors is not None:
        anchors = anchors[:, :, None]
        if not centred:
            return corners_of(boxes, centred=False) + corners_of(anchors, centred=False)
        sizes = anchors[..., 2:]
        boxes = xp.concat([boxes[..., :2] * sizes + anchors[..., :2], xp.exp(boxes[..., 2:]) * sizes], axis=-1)
    return corners_of(boxes, centred=True) if centred else boxes


def _gaussians(boxes: Value) -> list[Value]:
    """Of points spread evenly over each rotated box: the mean, the covariance's xx, yy and xy, and its determinant."""
    left, top, right, bottom, angle = xp.unstack(boxes, axis=-1)
    along, across = xp.square(right - left) / 12, xp.square(bottom - top) / 12
    cos, sin = xp.cos(angle), xp.sin(angle)
    xx, yy = along * cos * cos + across * sin * sin, along * sin * sin + across * cos * cos
    return [(left + right) / 2, (top + bottom) / 2, xx, yy, (along - across) * cos * sin, along * across]


def _gaussian_iou(a: Sequence[Value], b: Sequence[Value]) -> Value:
    """TensorRT-YOLO's variant of ProbIoU, whose mixed term and term for unlike shapes are not the paper's."""
    dx, dy, xx, yy, xy = a[0] - b[0], a[1] - b[1], a[2] + b[2], a[3] + b[3], a[4] + b[4]
    determinant = xp.maximum(xx * yy - xy * xy, 1e-7)
    apart = (yy * dx * dx + xx * dy * dy - xy * dx * dy) / 4
    distance = (apart + xp.log(determinant / (4 * a[5] * b[5])) / 2) / determinant
    return 1 - xp.sqrt(xp.maximum(1 - xp.exp(-xp.clip(distance, 1e-7, 100)), 0))


def _best(ratings: Value) -> tuple[Value, Value]:
    """The candidates that the plugin considers, and their places. Equal ones keep their order."""
    length = ratings.shape[1]
    if isinstance(length, int) and length <= _CANDIDATES:
        ratings = at_least(ratings, 1)
        return ratings, xp.broadcast_to(xp.arange(ratings.shape[1], dtype=xp.int32), ratings.shape)
    return shortlist(ratings, _CANDIDATES)


@stands_in_for("EfficientNMS_ONNX_TRT", domain=DOMAINS, reference=references.efficient_nms_onnx)
def efficient_nms_onnx(
    ctx: Context,
    boxes: Value,
    scores: Value,
    *,
    max_output_boxes_per_class: int,
    score_threshold: float = 0.5,
    iou_threshold: float = 0.5,
    center_point_box: int = 0,
) -> Value:
    """As in the plugin, the limit is for each image, and the last row repeats to the end."""
    slots = max_output_boxes_per_class
    settings: dict[str, Any] = {"score_threshold": score_threshold, "iou_threshold": iou_threshold}
    counts, _, _, labels, numbers = efficient_nms(
        ctx, boxes, scores, max_output_boxes=slots, box_coding=center_point_box, **settings
    )
    ends, total = xp.cumulative_sum(counts[:, 0], dtype=xp.int32), counts.sum(dtype=xp.int32)
    rows = xp.minimum(xp.arange(labels.size, dtype=xp.int32), total - 1)
    earlier = ends <= rows[:, None]
    images = earlier.sum(1, xp.int32)
    places = xp.maximum(rows - xp.where(earlier, ends, 0).max(1), 0)
    return xp.where(total > 0, xp.stack([images, labels[images, places], numbers[images, places]], axis=1), -1)


@stands_in_for("BatchedNMS_TRT", domain=DOMAINS, reference=references.batched_nms)
@stands_in_for("BatchedNMSDynamic_TRT", domain=DOMAINS, reference=references.batched_nms_dynamic)
def batched_nms(
    ctx: Context,
    boxes: Value,
    scores: Value,
    *,
    shareLocation: int,
    backgroundLabelId: int,
    numClasses: int,
    topK: int,
    keepTopK: int,
    scoreThreshold: float,
    iouThreshold: float,
    isNormalized: int = 1,
    clipBoxes: int = 1,
    scoreBits: int = 16,
    caffeSemantics: int = 1,
) -> tuple[Value, ...]:
    """With float16 scores, `scoreBits` must not ask for an approximate sort."""
    if scores.dtype == xp.float16 and 0 < scoreBits <= 10:
        raise unsupported(f"scoreBits={scoreBits} sorts approximately; set it to 16", ErrorCode.UNSUPPORTED_NODE_ATTR)
    if topK < 1:
        raise invalid(f"attribute 'topK' must be positive, and is {topK}")
    boxes, scores = boxes_and_scores(boxes, scores, keepTopK)
    boxes = shaped(boxes, "the boxes", None, None, 1 if shareLocation else numClasses, 4)
    scores = shaped(scores, "the scores", None, None, numClasses)

    def suppresses(a: Sequence[Value], b: Sequence[Value]) -> Value:
        a, b = ([pick(box[i], box[i + 2]) for pick in (xp.minimum, xp.maximum) for i in range(2)] for box in (a, b))
        return (iou(a, b) if isNormalized else _pixel_iou(a, b, int(bool(caffeSemantics)))) > iouThreshold

    kept = per_class_nms(boxes, scores, suppresses, scoreThreshold, backgroundLabelId, topK, keepTopK)
    return (
        kept.counts[:, 0] if ctx.node.op_type == "BatchedNMS_TRT" else kept.counts,
        xp.clip(kept.boxes, 0, 1) if clipBoxes else kept.boxes,
        kept.scores.astype(boxes.dtype),
        xp.where(kept.used, kept.labels, -1).astype(boxes.dtype),
    )


def _pixel_iou(a: Sequence[Value], b: Sequence[Value], extra: int) -> Value:
    """Each side is a pixel longer. With Caffe's `extra`, so is the overlap's, even that of disjoint boxes."""
    height, width = (xp.minimum(a[i + 2], b[i + 2]) - xp.maximum(a[i], b[i]) for i in range(2))
    shared = xp.where((height < 0) | (width < 0), float(extra), (height + extra) * (width + extra))
    areas = [(box[2] - box[0] + 1) * (box[3] - box[1] + 1) for box in (a, b)]
    return shared / (areas[0] + areas[1] - shared)
