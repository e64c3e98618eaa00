"""What `import tensorrt` gives under `exec`: TensorRT with the names that scripts for releases 8 to 10 call."""

from __future__ import annotations

from onnx2trt_py.backend.api import TensorRT, is_rtx, major_version
from onnx2trt_py.legacy.builder import restore_weak_typing
from onnx2trt_py.legacy.release_8 import restore_release_8

_LAST_WITH_FLAGS = "10.16.0"


def serve_old_scripts(trt: TensorRT) -> None:
    """`trt` is classic TensorRT, or a copy of TensorRT-RTX's names. It has our parser already."""
    restore_release_8(trt)
    if is_rtx(trt) or major_version(trt) > 10:
        restore_weak_typing(trt)
    if is_rtx(trt):
        # Scripts take 1.7 for an ancient release. The last number keeps those right that cache engines by version.
        trt.__version__ = f"{_LAST_WITH_FLAGS}.{trt.__version__.replace('.', '')}"
