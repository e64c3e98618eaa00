import numpy as np
import pytest
from detectors import WINDOWS, crowded, deform_conv_inputs, deformable_attention_inputs, normal, regions, uniform
from detectors import check_plugin as check_in_domain

from onnx2trt_py.ops.mmdeploy.references import rotated_iou
from onnx2trt_py.ops.vision import rotated_boxes

NMS = {"num_classes": 3, "background_label_id": -1, "keep_topk": 20, "topk": -1, "clip_boxes": 0, "is_normalized": 0}
NMS |= {"score_threshold": 0.2, "iou_threshold": 0.3, "outputs": 2, "dynamic": [0]}
MAPS = [normal(2, 2, 16 >> level, 24 >> level) for level in range(3)]
PYRAMID = {"featmap_strides": [4.0, 8.0, 16.0, 32.0], "finest_scale": 8, "output_height": 2, "output_width": 3}


def check_plugin(operator, *inputs, **settings):
    return check_in_domain(operator, *inputs, **{"domain": "mmdeploy"} | settings)


@pytest.mark.parametrize(
    ("locations", "settings"),
    [
        (1, {"return_index": 1, "outputs": 3, "dynamic": [0, 1], "topk": 5000}),
        (3, {"return_index": 1, "outputs": 3, "topk": 8, "keep_topk": 8}),
        (1, {"clip_boxes": 1, "background_label_id": 2, "keep_topk": 90}),
    ],
    ids=str,
)
def test_batched_nms(locations, settings):
    check_plugin("TRTBatchedNMS", crowded(2, 20, locations), uniform(2, 20, 3), **NMS | settings)


def test_batched_rotated_nms():
    boxes = uniform(2, 15, 1, 5) * np.float32([9, 9, 8, 8, 6]) + np.float32([0, 0, 2, 2, -3])
    check_plugin("TRTBatchedRotatedNMS", boxes, uniform(2, 15, 3), **NMS | {"keep_topk": 40})


@pytest.mark.parametrize(
    ("other", "expected"),
    [
        ([1, 1, 2, 2, 0], 1),
        ([1, 1, 2, 2, np.pi / 2], 1),
        ([2, 1, 2, 2, 0], 1 / 3),
        ([3, 1, 2, 2, 0], 0),
        ([1, 1, 2, 2, np.pi / 4], 0.5**0.5),
        ([1, 1, 1, 1, 0.3], 0.25),
        ([9, 9, 0, 1, 0], 1),
    ],
)
def test_rotated_overlap(other, expected):
    square, other = np.float32([1, 1, 2, 2, 0]), np.float32(other)
    for pair in ((square, other), (other, square)):
        assert rotated_iou(*np.float64(pair)) == pytest.approx(expected, abs=1e-6)
        assert rotated_boxes.rotated_iou(*pair) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(("mode", "aligned", "ratio"), [("avg", 1, 0), ("avg", 0, 2), ("max", 1, 0), ("max", 0, 2)])
def test_roi_align(mode, aligned, ratio):
    rois = np.vstack([regions(6, 2, 40), np.float32([1, 5, 5, 5, 5])])
    settings = {"mode": mode, "aligned": aligned, "sampling_ratio": ratio, "spatial_scale": 0.5, "dynamic": [0]}
    check_plugin("MMCVRoiAlign", MAPS[0], rois, domain="mmcv", output_height=2, output_width=3, **settings)


@pytest.mark.parametrize(
    "settings",
    [{}, {"pool_mode": 1, "aligned": 1, "sampling_ratio": 0}, {"pool_mode": 1, "roi_scale_factor": 1.5}],
    ids=str,
)
def test_multi_level_roi_align(settings):
    rois = np.vstack([regions(10, 2, 70), np.float32([[0, 0, 0, 0, 0], [1, 4, 4, 20, 20]])])
    check_plugin("MMCVMultiLevelRoiAlign", rois, *MAPS, dynamic=[0, 2, 3], **PYRAMID, **settings)


@pytest.mark.parametrize(
    "settings", [{}, {"clockwise": 1, "aligned": 1, "sampling_ratio": 0, "roi_scale_factor": 1.2}], ids=str
)
def test_multi_level_rotated_roi_align(settings):
    rois = regions(10, 2, 70)
    rois = np.column_stack([rois[:, 0], rois[:, 1:3] + 20, rois[:, 3:] - rois[:, 1:3], normal(10)])
    check_plugin("MMCVMultiLevelRotatedRoiAlign", rois, *MAPS, dynamic=[0], **PYRAMID, **settings)


@pytest.mark.parametrize("window", WINDOWS, ids=str)
def test_deform_conv(window):
    x, offset, mask, weight, _ = deform_conv_inputs(*window)
    settings = dict(zip(("stride", "padding", "dilation", "groups", "deform_groups"), window, strict=True))
    check_plugin("MMCVModulatedDeformConv2d", x, offset, mask, weight, dynamic=False, **settings)
    settings["padding"] = np.repeat(settings["padding"], 2).tolist()
    check_plugin("MMCVDeformConv2d", x, offset, weight, constants=(2,), dynamic=[0], **settings)


def test_deformable_attention():
    inputs = deformable_attention_inputs()
    (y,) = check_plugin("MMCVMultiScaleDeformableAttention", *inputs, im2col_step=64, dynamic=False)
    assert y.shape == (2, 5, 12)


@pytest.mark.parametrize("align_corners", [0, 1])
@pytest.mark.parametrize("padding_mode", [0, 1, 2])
@pytest.mark.parametrize("mode", [0, 1])
def test_grid_sampler(mode, padding_mode, align_corners):
    grid = normal(2, 3, 4, 2) * 1.5
    grid[0, 0, 0] = 0  # Halfway between two pixels.
    settings = {"interpolation_mode": mode, "padding_mode": padding_mode, "align_corners": align_corners}
    check_plugin("grid_sampler", normal(2, 2, 6, 4), grid, dynamic=[0, 2], **settings)


def test_grid_sampler_in_a_volume():
    check_plugin("grid_sampler", normal(1, 2, 3, 4, 5), normal(1, 2, 3, 2, 3), interpolation_mode=1, dynamic=False)


@pytest.mark.parametrize("align_corners", [0, 1])
def test_bicubic_interpolate(align_corners):
    settings = {"scale_factor": [2.0, 3.0], "align_corners": align_corners, "dynamic": [0, 2]}
    check_plugin("TRTBicubicInterpolate", normal(1, 2, 4, 5), **settings)


def test_what_the_plugin_and_torch_read_differently_is_refused():
    with pytest.raises(AssertionError, match="two whole numbers"):
        check_plugin("TRTBicubicInterpolate", normal(1, 2, 4, 5), scale_factor=[1.5, 2.0])
    with pytest.raises(AssertionError, match="bicubic in torch, and bilinear in the plugin"):
        check_plugin("grid_sampler", normal(1, 2, 4, 5), normal(1, 3, 3, 2), interpolation_mode=2)


def test_instance_normalization():
    check_plugin("TRTInstanceNormalization", normal(2, 3, 8), normal(3), uniform(3), epsilon=0.1, dynamic=[0, 2])


@pytest.mark.parametrize("mask", [None, normal(3, 5), normal(2, 1, 5)], ids=["none", "2", "3"])
def test_scaled_dot_product_attention(mask):
    check_plugin("ScaledDotProductAttentionTRT", normal(2, 3, 4), normal(2, 5, 4), uniform(2, 5, 4), mask, outputs=2)


@pytest.mark.parametrize(
    ("shape", "indices"), [((2, 5, 4), [[4, 0, 4], [1, 2, 3]]), ((2, 5), [[3], [1]]), ((5, 2), [4])]
)
def test_gather_topk(shape, indices):
    check_plugin("GatherTopk", normal(*shape), np.int64(indices))


def test_grid_priors():
    inputs = normal(3, 4), np.zeros(2, np.int64), np.zeros(5, np.int64)
    (y,) = check_plugin("GridPriorsTRT", *inputs, stride_h=8, stride_w=4, dynamic=False)
    assert y[-1] == pytest.approx(inputs[0][2] + [16, 8, 16, 8])


def test_scatter_nd():
    check_plugin("ScatterND", normal(3, 4, 2), np.int32([[2, 1], [0, 3]]), normal(2, 2), dynamic=False)


def test_bev_pool():
    ranks = [3, 40, 7, 9, 11, 0, 0], [1, 5, 11, 2, 2, 0, 0], [0, 0, 4, 5, 5, 0, 0], [0, 2, 3], [2, 1, 2]
    inputs = uniform(2, 4, 2, 3), normal(2, 2, 3, 5), *map(np.int32, ranks)
    check_plugin("bev_pool_v2", *inputs, out_height=2, out_width=3, dynamic=False)
