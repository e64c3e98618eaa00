"""NonMaxSuppression."""

from __future__ import annotations

from onnx2trt_py import arrays as xp
from onnx2trt_py.arrays import primitives as p
from onnx2trt_py.arrays.primitives import checks
from onnx2trt_py.arrays.primitives.suppression import suppress
from onnx2trt_py.arrays.ragged.array import AnyArray
from onnx2trt_py.arrays.value import Value
from onnx2trt_py.errors import invalid
from onnx2trt_py.importer.context import Context
from onnx2trt_py.importer.registry import converter
from onnx2trt_py.symbolic.shapes import best_known


@converter("NonMaxSuppression")
def non_max_suppression(
    ctx: Context,
    boxes: Value,
    scores: Value,
    max_output_boxes_per_class: Value | None = None,
    iou_threshold: Value | None = None,
    score_threshold: Value | None = None,
    *,
    center_point_box: int = 0,
) -> Value:
    check_ranks(boxes, scores)
    settings = (max_output_boxes_per_class, iou_threshold, score_threshold)
    scores = checks.require(scores, checks.unequal(*zip(scores.shape[::2], boxes.shape[:2], strict=True)))
    rows, count = selection(boxes, scores, *settings, centred=bool(center_point_box))
    selected = rows.astype(xp.int64) if count is None else p.head(rows.astype(xp.int64), count)
    for column, length in enumerate((*scores.shape[:2], boxes.shape[1])):
        ctx.checks.spans.note_positions(selected, length, (1, column))
    return selected


def check_ranks(boxes: AnyArray, scores: AnyArray) -> None:
    if boxes.rank != 3 or scores.rank != 3:
        raise invalid(f"the boxes {boxes!r} and the scores {scores!r} must have three axes")


def selection(
    boxes: Value,
    scores: Value,
    max_output_boxes_per_class: Value | None = None,
    iou_threshold: Value | None = None,
    score_threshold: Value | None = None,
    *,
    centred: bool,
    padded: bool = False,
) -> tuple[Value, Value | None]:
    """Rows, and how many of them count unless all do. With `padded`, their shape never depends on data."""
    batch, count = map(best_known, zip(scores.shape[::2], boxes.shape[:2], strict=True))
    boxes, scores = boxes.reshape((batch, count, 4)), scores.reshape((batch, scores.shape[1], count))
    limit = _scalar(max_output_boxes_per_class)
    if limit is None or 0 in scores.shape or (limit.constant is not None and limit.constant <= 0):
        return xp.zeros((0, 3), dtype=xp.int64), None
    limit = xp.clip(limit.astype(xp.int64), 0, 2**30).astype(xp.int32)
    overlap, threshold = _scalar(iou_threshold), _scalar(score_threshold)
    overlap = xp.asarray(0.0, dtype=xp.float32) if overlap is None else overlap.astype(xp.float32)
    threshold = None if threshold is None else threshold.astype(xp.float32)
    boxes, scores = boxes.astype(xp.float32), scores.astype(xp.float32)
    return suppress(boxes, scores, limit, overlap, threshold, centred=centred, padded=padded)


def _scalar(setting: Value | None) -> Value | None:
    return None if setting is None or setting.size == 0 else setting.reshape(())
