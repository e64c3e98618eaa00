"""The numpy that the vendors' references are made of, against torchvision."""

import numpy as np
import pytest
from detectors import WINDOWS, crowded, deform_conv_inputs, deformable_attention_inputs, normal, regions, uniform

from onnx2trt_py.ops.mmdeploy import references as mmdeploy
from onnx2trt_py.ops.nvidia import references as nvidia
from onnx2trt_py.ops.vision import references

torch = pytest.importorskip("torch")
ops = pytest.importorskip("torchvision.ops")


def assert_close(ours, theirs):
    np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-5)


def test_nms():
    boxes, scores = crowded(1, 60), uniform(1, 60, 3)
    numbers, labels = np.nonzero(scores[0] > 0.3)
    kept = ops.batched_nms(*map(torch.tensor, (boxes[0, numbers], scores[0, numbers, labels], labels)), 0.4)[:20]
    expected = [labels[kept].tolist()], [numbers[kept].tolist()]
    thresholds = {"score_threshold": 0.3, "iou_threshold": 0.4}
    efficient = nvidia.efficient_nms_with_indices(boxes, scores, max_output_boxes=20, **thresholds)[3:]
    batched = mmdeploy.batched_nms(boxes[:, :, None], scores, keep_topk=20, background_label_id=-1, **thresholds)[1:]
    np.testing.assert_array_equal(efficient, expected)
    np.testing.assert_array_equal(batched, expected)


@pytest.mark.parametrize(("ratio", "aligned"), [(0, 1), (2, 0)])
def test_roi_align(ratio, aligned):
    x, rois = normal(2, 3, 9, 10), regions(8, 2, 20)
    settings = {"sampling_ratio": ratio, "aligned": bool(aligned), "spatial_scale": 0.5}
    theirs = ops.roi_align(torch.tensor(x), torch.tensor(rois), 7, **settings)
    assert_close(mmdeploy.roi_align(x, rois, mode="avg", **settings), theirs)


@pytest.mark.parametrize("window", WINDOWS, ids=str)
def test_deform_conv(window):
    inputs = deform_conv_inputs(*window)
    x, offset, mask, weight, bias = map(torch.tensor, inputs)
    theirs = ops.deform_conv2d(x, offset, weight, bias, *window[:3], mask)
    assert_close(references.deform_conv(*inputs, window[:3], window[3]), theirs)


def test_deformable_attention():
    detr = pytest.importorskip("transformers.models.deformable_detr.modeling_deformable_detr")
    inputs = deformable_attention_inputs()
    value, sizes, starts, locations, weights = map(torch.tensor, inputs)
    theirs = detr.MultiScaleDeformableAttention()(value, sizes, sizes.tolist(), starts, locations, weights, 64)
    assert_close(mmdeploy.deformable_attention(*inputs), theirs)


def test_disentangled_attention():
    deberta = pytest.importorskip("transformers.models.deberta_v2.modeling_deberta_v2")
    distances = torch.arange(600)[:, None] - torch.arange(600)
    columns = (deberta.make_log_bucket_position(distances, 256, 512) + 256).clamp(0, 511)
    numbered = np.broadcast_to(np.arange(512.0), (1, 600, 512))
    assert_close(
        nvidia.disentangled_attention(np.zeros((1, 600, 600)), numbered, numbered, span=256, factor=0.5)[0], columns
    )
