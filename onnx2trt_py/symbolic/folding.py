"""How far constants are computed on the host."""

from __future__ import annotations

from onnx2trt_py.symbolic.shapes import Shape, Size, volume

MAX_FOLDED_ELEMENTS = 65_536
MAX_ELEMENTS_ON_DEMAND = 16_777_216
MAX_SIZES_AS_SETTINGS = 65_536


def is_small(shape: Shape, limit: int = MAX_FOLDED_ELEMENTS) -> bool:
    size = volume(shape)
    return not isinstance(size, Size) and size <= limit
