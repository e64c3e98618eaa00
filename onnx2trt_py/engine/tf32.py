"""Turning TF32 off.

TensorRT-RTX 1.6 ignores the builder's flag and obeys only an environment variable. An engine runs only under the value
that it was built under, and the value when the process first uses TensorRT decides the precision from then on.
"""

from __future__ import annotations

import contextlib
import os
import threading
from collections.abc import Iterator
from typing import Any

from onnx2trt_py.backend.api import TensorRT, is_rtx
from onnx2trt_py.backend.log import log

_VARIABLE = "NVIDIA_TF32_OVERRIDE"
_lock = threading.RLock()


def clear_tf32_flag(trt: TensorRT, config: Any) -> None:
    """Leaves the variable to the user, since an engine built under it would not run in a program without it."""
    config.clear_flag(trt.BuilderFlag.TF32)
    if is_rtx(trt) and os.environ.get(_VARIABLE) != "0":
        log.warning("TensorRT-RTX may use TF32 all the same: set %s=0 both to build and to run the engine", _VARIABLE)


@contextlib.contextmanager
def without_tf32() -> Iterator[None]:
    """Around everything from the first builder to the run. The variable is the whole process's meanwhile."""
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
