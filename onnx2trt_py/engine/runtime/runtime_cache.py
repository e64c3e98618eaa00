"""The kernels that TensorRT-RTX compiles when it runs, kept in a file for the next process."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from onnx2trt_py.backend.log import captured_errors, log
from onnx2trt_py.errors import Onnx2TrtError
from onnx2trt_py.files import write_whole


class RuntimeCache:
    """It only saves time, so no fault of its file stops a run."""

    def __init__(self, config: Any, source: Path | bytes) -> None:
        """Whoever gives bytes in place of a file also keeps the `content`."""
        self._path = source if isinstance(source, Path) else None
        self._cache = config.create_runtime_cache()
        try:
            content = source if isinstance(source, bytes) else source.read_bytes() if source.exists() else b""
        except OSError as error:
            self._leave_alone(f"cannot be read ({error.strerror})")
        else:
            with captured_errors():
                if content and not self._cache.deserialize(content):
                    self._leave_alone("is not a runtime cache for this TensorRT and GPU")
        config.set_runtime_cache(self._cache)

    def _leave_alone(self, problem: str) -> None:
        path, self._path = self._path, None
        if path is not None:
            log.warning("%s %s, so it is neither used nor replaced: delete it, or name another file", path, problem)

    def content(self) -> memoryview:
        return memoryview(self._cache.serialize()).cast("B")

    def save(self) -> None:
        try:
            if self._path is not None:
                write_whole(self._path, self.content())
        except Onnx2TrtError as error:
            log.warning("%s", error)
