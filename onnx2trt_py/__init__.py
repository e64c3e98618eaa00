"""A drop-in ONNX parser for TensorRT, in Python."""

import importlib
from typing import TYPE_CHECKING, Any

from onnx2trt_py.arrays.value import Value
from onnx2trt_py.errors import InvalidModel, Onnx2TrtError, Unsupported
from onnx2trt_py.importer.context import Context
from onnx2trt_py.importer.registry import converter
from onnx2trt_py.parser import OnnxParser
from onnx2trt_py.plugins.loading import load_plugin_library
from onnx2trt_py.refitter import OnnxParserRefitter
from onnx2trt_py.replacement import replace_stock_parser
from onnx2trt_py.version import __version__ as __version__

if TYPE_CHECKING:
    from onnx2trt_py.compiler.build import build
    from onnx2trt_py.engine.engine import Engine
    from onnx2trt_py.session.session import InferenceSession
    from onnx2trt_py.session.values import OrtValue

# Imported on first use: a program that only parses does not pay for them.
_LAZY = {
    "build": "onnx2trt_py.compiler.build",
    "Engine": "onnx2trt_py.engine.engine",
    "InferenceSession": "onnx2trt_py.session.session",
    "OrtValue": "onnx2trt_py.session.values",
}

__all__ = [
    "Context",
    "Engine",
    "InferenceSession",
    "InvalidModel",
    "Onnx2TrtError",
    "OnnxParser",
    "OnnxParserRefitter",
    "OrtValue",
    "Unsupported",
    "Value",
    "build",
    "converter",
    "load_plugin_library",
    "replace_stock_parser",
]


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(_LAZY[name]), name)
