"""NVIDIA's own operators, and stand-ins for TensorRT's plugins."""

# The stock parser ignores a plugin node's domain, so exporters write what they like.
DOMAINS = ("", "TRT", "trt", "trt.plugins", "nvidia", "com.nvidia")
