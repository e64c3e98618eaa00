"""Checks that a plugin's inputs and settings have the form that its kernel takes for granted."""

from __future__ import annotations

from onnx2trt_py.arrays.value import Value
from onnx2trt_py.errors import invalid
from onnx2trt_py.symbolic.shapes import Dim


def shaped(x: Value, what: str, *dims: Dim | None) -> Value:
    """`x`, which must have these dimensions, and from here on is known to. None stands for any."""
    pairs = list(zip(x.shape, dims, strict=False))
    if x.ndim != len(dims) or any(isinstance(a, int) and isinstance(b, int) and a != b for a, b in pairs):
        form = ", ".join(str(dim) if isinstance(dim, int) else "?" for dim in dims)
        raise invalid(f"{what} must have the shape [{form}], not that of {x!r}")
    return x.reshape([own if wanted is None or isinstance(own, int) else wanted for own, wanted in pairs])


def require_positive(**attributes: float) -> None:
    for name, number in attributes.items():
        if not number > 0:
            raise invalid(f"attribute '{name}' must be positive, and is {number}")


def require_among(choices: range | tuple[str, ...], **attributes: int | str) -> None:
    for name, item in attributes.items():
        if item not in choices:
            raise invalid(f"attribute '{name}' must be one of {list(choices)}, and is {item!r:.80}")
