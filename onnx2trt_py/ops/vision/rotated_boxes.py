"""The overlap of boxes given as centre x and y, width, height and angle in radians."""

from __future__ import annotations

from collections.abc import Sequence

from onnx2trt_py import arrays as xp
from onnx2trt_py.arrays.value import Value

_CORNERS = ((-0.5, -0.5), (0.5, -0.5), (0.5, 0.5), (-0.5, 0.5))
_TINY = 1e-30


def rotated_iou(a: Sequence[Value], b: Sequence[Value]) -> Value:
    """In the frame where `b` is upright, the common area is the integral of y dx round `a`, with both clamped to `b`.

    That has no special case for edges that coincide. As in mmdeploy, a box with no area overlaps any other fully.
    """
    dx, dy, turn = a[0] - b[0], a[1] - b[1], a[4] - b[4]
    centre_x, centre_y = _turned(dx, dy, xp.cos(b[4]), -xp.sin(b[4]))
    cos, sin = xp.cos(turn), xp.sin(turn)
    offsets = (_turned(a[2] * i, a[3] * j, cos, sin) for i, j in _CORNERS)
    points = [(centre_x + x, centre_y + y) for x, y in offsets]
    reach_x, reach_y = abs(b[2]) / 2, abs(b[3]) / 2
    first, *others = (_under_edge(points[k - 1], points[k], reach_x, reach_y) for k in range(4))
    shared, areas = abs(sum(others, first)), (a[2] * a[3], b[2] * b[3])
    return xp.where(xp.minimum(*areas) < 1e-14, 1.0, shared / (areas[0] + areas[1] - shared))


def _turned(x: Value, y: Value, cos: Value, sin: Value) -> tuple[Value, Value]:
    return x * cos - y * sin, x * sin + y * cos


def _under_edge(start: tuple[Value, Value], end: tuple[Value, Value], reach_x: Value, reach_y: Value) -> Value:
    (x0, y0), (x1, y1) = start, end
    left, right = xp.clip(x0, -reach_x, reach_x), xp.clip(x1, -reach_x, reach_x)
    run = xp.where(abs(x1 - x0) > _TINY, x1 - x0, 1.0)
    heights = [y0 + (y1 - y0) * xp.clip((x - x0) / run, 0, 1) for x in (left, right)]
    low, high = xp.minimum(*heights), xp.maximum(*heights)
    rise = xp.maximum(high - low, _TINY)
    above, below = xp.clip((high - reach_y) / rise, 0, 1), xp.clip((-reach_y - low) / rise, 0, 1)
    middle = (xp.clip(low, -reach_y, reach_y) + xp.clip(high, -reach_y, reach_y)) / 2
    return (right - left) * (reach_y * (above - below) + middle * (1 - above - below))
