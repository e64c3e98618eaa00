"""A drop-in ONNX parser for TensorRT, in Python."""

from onnx2trt_py.arrays.value import Value
from onnx2trt_py.errors import InvalidModel, Onnx2TrtError, Unsupported
from onnx2trt_py.importer.context import Context
from onnx2trt_py.importer.registry import converter
from onnx2trt_py.parser import OnnxParser
from onnx2trt_py.plugins.loading import load_plugin_library
from onnx2trt_py.refitter import OnnxParserRefitter
from onnx2trt_py.replacement import replace_stock_parser

__all__ = [
    "Context",
    "InvalidModel",
    "Onnx2TrtError",
    "OnnxParser",
    "OnnxParserRefitter",
    "Unsupported",
    "Value",
    "converter",
    "load_plugin_library",
    "replace_stock_parser",
]
