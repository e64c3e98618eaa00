"""A drop-in ONNX parser for TensorRT, in Python."""

import importlib
from typing import TYPE_CHECKING

from onnx2trt_py.version import __version__ as __version__

# Each name is imported on first use, so that a program pays only for the rooms that it enters.
_HOMES = {
    "Context": "importer.context",
    "Engine": "engine.engine",
    "InferenceSession": "session.session",
    "InvalidModel": "errors",
    "Onnx2TrtError": "errors",
    "OnnxParser": "parser",
    "OnnxParserRefitter": "refitter",
    "OrtValue": "session.values",
    "Unsupported": "errors",
    "Value": "arrays.value",
    "build": "compiler.build",
    "converter": "importer.registry",
    "load_plugin_library": "plugins.loading",
    "replace_stock_parser": "replacement",
}
_PACKAGES = ("arrays", "testing")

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

if TYPE_CHECKING:
    from onnx2trt_py.arrays.value import Value
    from onnx2trt_py.compiler.build import build
    from onnx2trt_py.engine.engine import Engine
    from onnx2trt_py.errors import InvalidModel, Onnx2TrtError, Unsupported
    from onnx2trt_py.importer.context import Context
    from onnx2trt_py.importer.registry import converter
    from onnx2trt_py.parser import OnnxParser
    from onnx2trt_py.plugins.loading import load_plugin_library
    from onnx2trt_py.refitter import OnnxParserRefitter
    from onnx2trt_py.replacement import replace_stock_parser
    from onnx2trt_py.session.session import InferenceSession
    from onnx2trt_py.session.values import OrtValue
else:  # A type checker that saw this would accept any misspelled name.

    def __getattr__(name: str) -> object:
        if name in _PACKAGES:
            return importlib.import_module(f"{__name__}.{name}")
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *_HOMES, *_PACKAGES})
