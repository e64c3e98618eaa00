"""Errors of the classes that applications of onnxruntime catch."""

from __future__ import annotations

import functools
import sys
from typing import Any, Literal, TypeAlias

from onnx2trt_py.errors import Onnx2TrtError

Kind: TypeAlias = Literal["Fail", "InvalidArgument", "InvalidGraph", "InvalidProtobuf", "NoSuchFile", "NotImplemented"]
ERRORS_MODULE = "onnxruntime.capi.onnxruntime_pybind11_state"


class SessionError(Onnx2TrtError):
    """It is also of the class that onnxruntime has under its name, if the application has imported that."""

    is_refusal = False
    """Whether we made no engine, so that onnxruntime itself may yet serve the call."""

    def __reduce__(self) -> tuple[Any, ...]:
        return failure, (type(self).__name__, str(self)), vars(self)


def failure(kind: Kind, message: object) -> SessionError:
    return _error_class(kind, getattr(sys.modules.get(ERRORS_MODULE), kind, Exception))(str(message))


def refusal(kind: Kind, message: object) -> SessionError:
    error = failure(kind, message)
    error.is_refusal = True
    return error


@functools.cache
def _error_class(kind: str, theirs: type[Exception]) -> type[SessionError]:
    return type(kind, (SessionError, theirs), {"__module__": __name__})
