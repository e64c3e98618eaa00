"""What a session tells its user, who did not ask for a build."""

from __future__ import annotations

import contextlib
import logging
import time

from onnx2trt_py.backend.log import log as package_log
from onnx2trt_py.errors import printable

_SILENT_SECONDS = 15

log = package_log.getChild("session")


class Narrator(contextlib.ExitStack):
    """Tells of a build in the log, since an application that seems to hang gets killed."""

    def __init__(self, title: str) -> None:
        super().__init__()
        self._title = printable(title)
        self._steps: dict[str, int] = {}
        self._started = self._told = time.monotonic()
        package_log.addFilter(_concerns_user)
        self.callback(package_log.removeFilter, _concerns_user)

    def announce(self, inputs: str) -> None:
        log.warning("onnx2trt_py is building an engine for %s, with %s", self._title, printable(inputs[:300]))
        self._told = time.monotonic()

    def start(self, phase: str, steps: int) -> None:
        self._steps[phase] = steps
        self.advance(phase, 0)

    def advance(self, phase: str, done: int) -> None:
        if (now := time.monotonic()) - self._told >= _SILENT_SECONDS:
            self._told, step = now, f"{printable(phase)}, step {done} of {self._steps.get(phase)}"
            log.warning("onnx2trt_py is still at %s after %.0f s: %s", self._title, now - self._started, step)

    def finish(self, phase: str) -> None:
        pass


def _concerns_user(record: logging.LogRecord) -> bool:
    """The ends of a profile are our guesses, which the model need not take. An empty input is often unused."""
    return not any(text in record.getMessage() for text in ("values are not self-consistent", "Unused Input"))
