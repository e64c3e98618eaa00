"""TensorRT's log, sent to Python's `logging`, with errors kept aside for the exception that follows them."""

from __future__ import annotations

import contextlib
import functools
import logging
import threading
from collections import Counter
from collections.abc import Iterator
from typing import Any

from onnx2trt_py.backend.api import TensorRT, construct

log = logging.getLogger("onnx2trt_py")

# By TensorRT's severity: INTERNAL_ERROR, ERROR, WARNING, INFO, VERBOSE.
_LEVELS = (logging.ERROR, logging.ERROR, logging.WARNING, logging.INFO, logging.DEBUG)
_IRRELEVANT = (
    "catchCudaError",
    "BuilderFlag::kTF32 is set. Disabling TF32",
    "The logger passed into",
    "strongly typed is enabled by default",
    "Was not able to infer kOPT value",
    "used only at compile-time, but is not being removed",
    "Resize scale factors are not set",  # When a network is read back.
    "that might or might not be zero",  # As in any Reshape whose sizes are computed.
)
_captures: dict[int, list[str]] = {}


@functools.cache
def logger_of(trt: TensorRT) -> Any:
    """One logger for the whole process, since TensorRT keeps a pointer to the first that it is given."""

    class Logger(trt.ILogger):  # type: ignore[misc]
        @property
        def min_severity(self) -> Any:
            return trt.ILogger.Severity(max(1, sum(log.isEnabledFor(level) for level in _LEVELS) - 1))

        def log(self, severity: Any, message: str) -> None:
            _route(_LEVELS[int(severity)], message)

    return Logger()


def create(trt: TensorRT, class_name: str, *arguments: Any) -> Any:
    """A builder, runtime or refitter with that logger."""
    return construct(getattr(trt, class_name), *arguments, logger_of(trt))


def _route(level: int, message: str) -> None:
    if level >= logging.WARNING and any(text in message for text in _IRRELEVANT):
        level = logging.DEBUG
    if level == logging.ERROR and (captures := dict(_captures)):
        # A thread that captures nothing is one of TensorRT's own, working for one that does.
        own = captures.get(threading.get_ident())
        for errors in captures.values() if own is None else [own]:
            errors.append(message.strip())
    else:
        log.log(level, "%s", message)


@contextlib.contextmanager
def captured_errors() -> Iterator[list[str]]:
    """The errors that TensorRT logs inside the block."""
    thread = threading.get_ident()
    outer = _captures.get(thread)
    errors = _captures[thread] = []
    try:
        yield errors
    finally:
        if outer is None:
            del _captures[thread]
        else:
            _captures[thread] = outer


@contextlib.contextmanager
def warnings_counted(*, shows_counts: bool = True) -> Iterator[None]:
    """Holds warnings back to the end of the block, to give each once: the builder repeats them for every layer."""
    counts: Counter[str] = Counter()

    def hold(record: logging.LogRecord) -> bool:
        if record.levelno == logging.WARNING:
            counts[record.getMessage()] += 1
        return record.levelno != logging.WARNING

    log.addFilter(hold)
    try:
        yield
    finally:
        log.removeFilter(hold)
        for message, count in counts.items():
            log.warning("%s%s", message, f" ({count} times)" if shows_counts and count > 1 else "")


def reasons(errors: list[str]) -> str:
    return "\n".join(dict.fromkeys(errors)) or "TensorRT gave no reason"
