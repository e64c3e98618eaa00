"""A drop-in ONNX parser for TensorRT, in Python."""

from onnx2trt_py.errors import Onnx2TrtError
from onnx2trt_py.importer.context import Context
from onnx2trt_py.importer.registry import converter
from onnx2trt_py.importer.value import Value
from onnx2trt_py.parser import OnnxParser, replace_stock_parser

__all__ = ["Context", "Onnx2TrtError", "OnnxParser", "Value", "converter", "replace_stock_parser"]
