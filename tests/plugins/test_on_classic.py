"""A real plugin layer, from the node to the GPU. It needs classic TensorRT, and has never run."""

import numpy as np
import onnx
import onnxruntime
import pytest

from onnx2trt_py.backend.loading import load_backend
from onnx2trt_py.backend.log import logger_of
from onnx2trt_py.testing import check_node

trt = pytest.importorskip("tensorrt", reason="needs classic TensorRT")


@pytest.mark.gpu
def test_nvidias_roi_align_plugin_agrees_with_onnxruntime():
    assert load_backend() is trt
    trt.init_libnvinfer_plugins(logger_of(trt), "")
    x = np.random.default_rng(0).standard_normal((2, 3, 8, 8), np.float32)
    boxes, images = np.float32([[0, 0, 7, 7], [1, 2, 5, 6]]), np.int64([0, 1])
    settings = {"output_height": 2, "output_width": 3, "sampling_ratio": 2, "spatial_scale": 1.0}

    def reference(x, boxes, images):
        model = onnx.parser.parse_model(
            '<ir_version: 8, opset_import: ["": 16]>'
            "g (float[2,3,8,8] x, float[2,4] b, int64[2] i) => (float[2,3,2,3] y)"
            "{ y = RoiAlign<output_height = 2, output_width = 3, sampling_ratio = 2>(x, b, i) }"
        )
        session = onnxruntime.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])
        return session.run(None, {"x": x, "b": boxes, "i": images.astype(np.int64)})[0]

    check_node(
        "ROIAlign_TRT", x, boxes, images,
        domain="trt.plugins", plugin_version="2", mode=1, coordinate_transformation_mode=1, **settings,
        expected=reference(x, boxes, images), plugins={"ROIAlign_TRT": reference}, dynamic=False,
    )  # fmt: skip
