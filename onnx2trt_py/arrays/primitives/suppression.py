"""Non-maximum suppression: on TensorRT's layer where that is right, and otherwise in a loop.

The loop takes the best remaining boxes of every class, settles which of them stay, and suppresses all that those
overlap. So memory is linear in the boxes, and one pass keeps many.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from onnx2trt_py.arrays.primitives.compaction import partition
from onnx2trt_py.arrays.primitives.elementwise import divide, maximum, minimum, unary
from onnx2trt_py.arrays.primitives.generation import arange, full
from onnx2trt_py.arrays.primitives.indexing import gather_elements, scatter_elements
from onnx2trt_py.arrays.primitives.iteration import while_loop
from onnx2trt_py.arrays.primitives.merging import MAX_NATIVE_K
from onnx2trt_py.arrays.primitives.movement import concat, cut_to, expand, pad, stack, strided
from onnx2trt_py.arrays.primitives.promotion import where
from onnx2trt_py.arrays.primitives.scanning import cumsum
from onnx2trt_py.arrays.primitives.sorting import argsort, top_k
from onnx2trt_py.backend.quirks import Quirk
from onnx2trt_py.symbolic import shapes
from onnx2trt_py.symbolic.bounds import is_within, upper_bound
from onnx2trt_py.symbolic.dtypes import FLOAT32, INT32
from onnx2trt_py.symbolic.shapes import Dim, Size

if TYPE_CHECKING:
    from onnx2trt_py.arrays.value import Value

NO_CANDIDATE, LOWEST_SCORE = -3e38, -2e38
_LAYER_CANDIDATES = 5000  # Of one image, TensorRT's layer silently drops all but so many.
_MAX_COMPARISONS = 2**25  # Up to here, scores are ranked by comparing all pairs.
_FEW_CLASSES, _BLOCK_FOR_FEW, _BLOCK_FOR_MANY = 8, 256, 64
_ROUNDS = 4
_PART = 4096

Suppresses = Callable[[Sequence["Value"], Sequence["Value"]], "Value"]
"""Given the sides of better boxes and of worse ones, which broadcast."""


def suppress(
    boxes: Value, scores: Value, limit: Value, overlap: Value, threshold: Value | None, *, centred: bool, padded: bool
) -> tuple[Value, Value | None]:
    """ONNX's rows of (batch, class, box), and how many of them count unless all do.

    The boxes are [batch, count, 4], and the scores [batch, classes, count]. The limit is an INT32 scalar, and all else
    float32. With `padded`, the shape of the rows never depends on data.
    """
    count = scores.shape[2]
    eligible = ~unary("ISNAN", scores) if threshold is None else scores > threshold
    if not padded and not Quirk.NO_NON_ZERO_KERNEL.affects(scores.emitter.trt) and is_within(count, _LAYER_CANDIDATES):
        keys = where(eligible, _LAYER_CANDIDATES - _ranks(scores), -1)
        return _with_layer(boxes, keys, limit, overlap, centred), None
    capacity = count if limit.constant is None else shapes.minimum(count, int(limit.constant))
    scores = where(eligible, maximum(scores, LOWEST_SCORE), NO_CANDIDATE)
    corners = corners_of(boxes, centred=centred)
    sides = [corners[:, None, :, side] for side in range(4)]
    return _rows(*select(sides, scores, limit, lambda a, b: iou(a, b) > overlap, capacity))


def corners_of(boxes: Value, *, centred: bool) -> Value:
    """The lower corner, and then the upper."""
    a, b = boxes[..., :2], boxes[..., 2:]
    return concat([a - b / 2, a + b / 2] if centred else [minimum(a, b), maximum(a, b)], -1)


def _ranks(scores: Value) -> Value:
    """How many scores of its class go before each. The layer would break ties anyhow, and ONNX by position."""
    count = scores.shape[2]
    places = arange(scores.emitter, count, FLOAT32)
    if not is_within(scores.size * count, _MAX_COMPARISONS):
        places = expand(places, scores.shape)
        return scatter_elements(places, _best_first(scores), places, 2)
    own, others = scores[..., None], scores[:, :, None]
    return ((others > own) | ((others == own) & (places < places[:, None]))).astype(FLOAT32).sum(axis=3)


def _best_first(scores: Value) -> Value:
    """The positions in each class by falling score, and equal scores by position. A NaN may stand anywhere."""
    longest = upper_bound(scores.shape[2])
    if longest is None or longest > MAX_NATIVE_K:
        return argsort(scores, descending=True)
    padded = pad(scores, [0] * 3, [0, 0, longest - scores.shape[2]], fill=-math.inf)
    best, order = top_k(where(unary("ISNAN", padded), -math.inf, padded), longest)
    # A top-k layer may break ties anyhow. So the runs of equal scores are numbered, and a second one orders each run.
    runs = cumsum((concat([best[..., :1], best[..., :-1]], 2) > best).astype(INT32), 2)
    _, repaired = top_k((runs * longest + order).astype(FLOAT32), longest, largest=False)
    return cut_to(gather_elements(order, repaired, 2), scores.shape)


def _with_layer(boxes: Value, keys: Value, limit: Value, overlap: Value, centred: bool) -> Value:
    """The layer orders and limits the boxes of an image across classes, so each class goes in as an image.

    The boxes with positive keys are candidates.
    """
    emitter, (batch, classes, count) = keys.emitter, keys.shape
    if classes != 1:
        boxes = expand(boxes[:, None], (batch, classes, count, 4)).reshape((batch * classes, count, 4))
    layer = emitter.network.add_nms(boxes, (keys / _LAYER_CANDIDATES).reshape((batch * classes, count, 1)), limit)
    layer.set_input(3, overlap.tensor())
    layer.topk_box_limit = _LAYER_CANDIDATES
    if centred:
        layer.bounding_box_format = emitter.trt.BoundingBoxFormat.CENTER_SIZES
    rows = emitter.result(layer)
    shapes.note_bound(rows.shape[0], keys.size)
    return rows if classes == 1 else _split_groups(rows[:, 0], classes, rows[:, 2])


def select(
    sides: Sequence[Value], scores: Value, limit: Value | int, suppresses: Suppresses, capacity: Dim
) -> tuple[Value, Value]:
    """The kept boxes of each class, best first, in `capacity` places, and how many they are.

    The scores are [batch, classes, boxes], with `NO_CANDIDATE` for no candidate. A side may have one class for all.
    """
    emitter, (batch, classes, count) = scores.emitter, scores.shape
    emitter.layers.boxes += [side.emitted for side in sides if side.emitted is not None]
    block = _BLOCK_FOR_FEW if isinstance(classes, int) and classes <= _FEW_CLASSES else _BLOCK_FOR_MANY
    if isinstance(count, Size):  # There must be a block's worth to choose from.
        sides = [pad(side, [0] * 3, [0, 0, block]) for side in sides]
        scores = pad(scores, [0] * 3, [0, 0, block], fill=NO_CANDIDATE)
        count += block
    else:
        block = min(block, count)
    groups, everyone = sides[0].shape[1], [side[:, :, None] for side in sides]
    sides = [side.reshape((batch * groups * count,)) for side in sides]
    starts = arange(emitter, batch * groups).reshape((batch, groups, 1)) * count
    order = arange(emitter, block)

    def step(remaining: Value, chosen: Value, total: Value) -> list[Value]:
        best, indices = _leaders(remaining, block)
        own = [side[indices + starts] for side in sides]
        leaders = [side[..., None] for side in own]
        beats = suppresses(leaders, [side[:, :, None] for side in own]) & (order[:, None] < order)
        kept = _settle(best > NO_CANDIDATE, beats)
        running = cumsum(kept.astype(INT32), 2) + total
        kept = kept & (running <= limit)
        # The first `block` places take the boxes that are not kept.
        chosen = scatter_elements(chosen, where(kept, running + (block - 1), order), indices, 2)
        total = total + kept.sum(axis=2, dtype=INT32, keepdims=True)
        remaining = scatter_elements(remaining, indices, where(kept, NO_CANDIDATE, best), 2)
        overlapped = _any(suppresses(leaders, everyone) & kept[..., None], 2)
        remaining = where(overlapped | (total >= limit), NO_CANDIDATE, remaining)
        return [_any_left(remaining), remaining, chosen, total]

    empty = [full(emitter, (batch, classes, length), 0.0, INT32) for length in (capacity + block, 1)]
    _, chosen, total = while_loop(step, _any_left(scores), scores, *empty)
    return strided(chosen, [0, 0, block], [batch, classes, capacity], [1] * 3), total


def _leaders(scores: Value, block: int) -> tuple[Value, Value]:
    """`top_k`. One block of threads works through a row, so a single long one is first reduced in parts."""
    batch, classes, count = scores.shape
    if classes != 1 or isinstance(count, Size) or count <= 2 * _PART:
        return top_k(scores, block)
    parts = -(-count // _PART)
    padded = pad(scores, [0] * 3, [0, 0, parts * _PART - count], fill=-math.inf)
    best, places = top_k(padded.reshape((batch, parts, _PART)), block)
    places = places + arange(scores.emitter, parts)[:, None] * _PART
    best, chosen = top_k(best.reshape((batch, 1, parts * block)), block)
    return best, gather_elements(places.reshape((batch, 1, parts * block)), chosen, 2)


def _settle(alive: Value, beats: Value) -> Value:
    """Which boxes of a block stay for certain.

    A box stays unless a better one that stays overlaps it. Applying that rule again and again converges from the
    front, and is right as far as two rounds agree. The boxes behind wait for the next pass.
    """
    before = kept = alive
    for _ in range(_ROUNDS):
        before, kept = kept, alive & ~_any(beats & kept[..., None], 2)
    return kept & (cumsum((before ^ kept).astype(INT32), 2) == 0)


def iou(a: Sequence[Value], b: Sequence[Value]) -> Value:
    height, width = (maximum(minimum(a[i + 2], b[i + 2]) - maximum(a[i], b[i]), 0) for i in range(2))
    areas = [(box[2] - box[0]) * (box[3] - box[1]) for box in (a, b)]
    shared = height * width
    return where(shared > 0, shared / (areas[0] + areas[1] - shared), 0)


def _any(mask: Value, axis: int) -> Value:
    return mask.astype(FLOAT32).max(axis=axis) > 0


def _any_left(scores: Value) -> Value:
    return scores.max() > NO_CANDIDATE


def _rows(chosen: Value, total: Value) -> tuple[Value, Value]:
    """(batch, class, box) for each place, first those that are in use, and how many those are."""
    _, classes, capacity = chosen.shape
    places, count = partition((arange(chosen.emitter, capacity) < total).reshape((chosen.size,)))
    groups = divide(places, shapes.maximum(capacity, 1))
    return _split_groups(groups, classes, chosen.reshape((chosen.size,))[places]), count


def _split_groups(groups: Value, classes: Dim, boxes: Value) -> Value:
    """Rows of (batch, class, box), where a group is `batch * classes + class`."""
    return stack([divide(groups, classes), groups % classes, boxes], 1)
