"""Speaks through the caller's TensorRT logger."""

from __future__ import annotations

from typing import Any

from onnx2trt_py.backend.api import TensorRT
from onnx2trt_py.errors import printable


class Log:
    def __init__(self, trt: TensorRT, logger: Any) -> None:
        self._logger = logger
        self._severity = trt.ILogger.Severity
        self._warned: set[str] = set()
        # Lines that the logger says it would drop need not be written.
        self.is_verbose = getattr(logger, "min_severity", self._severity.VERBOSE) == self._severity.VERBOSE

    def verbose(self, message: str) -> None:
        self._write(self._severity.VERBOSE, message)

    def info(self, message: str) -> None:
        self._write(self._severity.INFO, message)

    def warning(self, message: str) -> None:
        """Says each thing once."""
        if message not in self._warned:
            self._warned.add(message)
            self._write(self._severity.WARNING, message)

    def error(self, message: str) -> None:
        self._write(self._severity.ERROR, message)

    def _write(self, severity: Any, message: str) -> None:
        self._logger.log(severity, printable(message))
