"""Turning TF32 off. TensorRT-RTX 1.6 ignores the builder's flag, and obeys only an environment variable."""

from __future__ import annotations

import contextlib
import os
import threading
from collections.abc import Iterator

_VARIABLE = "NVIDIA_TF32_OVERRIDE"
_lock = threading.RLock()


@contextlib.contextmanager
def without_tf32() -> Iterator[None]:
    """For building an engine, and for loading and running it. The variable is the whole process's meanwhile."""
    with _lock:
        previous = os.environ.get(_VARIABLE)
        os.environ[_VARIABLE] = "0"
        try:
            yield
        finally:
            if previous is None:
                del os.environ[_VARIABLE]
            else:
                os.environ[_VARIABLE] = previous
