"""ONNX's own test cases, run through the parser: `python -m onnx2trt_py.testing.conformance`."""
