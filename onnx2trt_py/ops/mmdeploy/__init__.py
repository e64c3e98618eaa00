"""Stand-ins for the TensorRT plugins of mmdeploy and mmcv."""

DOMAINS = ("mmdeploy", "mmcv", "")
