"""A drop-in ONNX parser for TensorRT, in Python."""

from onnx2trt_py.errors import Onnx2TrtError
from onnx2trt_py.importer.context import Context
from onnx2trt_py.importer.registry import converter
from onnx2trt_py.importer.value import Value
from onnx2trt_py.parser import OnnxParser, replace_stock_parser
from onnx2trt_py.plugins.loading import load_plugin_library

__all__ = [
    "Context",
    "Onnx2TrtError",
    "OnnxParser",
    "Value",
    "converter",
    "load_plugin_library",
    "replace_stock_parser",
]
