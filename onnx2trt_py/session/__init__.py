"""onnxruntime's interface, with shapes that are learned from the calls, and a cache of engines."""
