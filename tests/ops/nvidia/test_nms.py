from pathlib import Path

import numpy as np
import pytest
from detectors import check_plugin, crowded, normal, uniform

EFFICIENT = {"domain": "TRT", "outputs": 4, "score_threshold": 0.4, "iou_threshold": 0.4, "max_output_boxes": 12}
BATCHED = {"outputs": 4, "shareLocation": 1, "backgroundLabelId": -1, "numClasses": 3, "topK": 30, "keepTopK": 25}
BATCHED |= {"scoreThreshold": 0.3, "iouThreshold": 0.3, "dynamic": [0]}


@pytest.mark.parametrize(
    "settings",
    [
        {"dynamic": [0, 1], "plugin_version": "1"},
        {"max_output_boxes": 70, "domain": ""},
        {"class_agnostic": 1, "background_class": 1},
        {"score_activation": 1, "score_threshold": 0.65},
        {"box_coding": 1},
        {"score_threshold": 2.0},
    ],
    ids=str,
)
def test_efficient_nms(settings):
    check_plugin("EfficientNMS_TRT", crowded(2, 20), uniform(2, 20, 3), **EFFICIENT | {"dynamic": [0]} | settings)


@pytest.mark.parametrize(("box_coding", "anchor_batch"), [(0, 1), (1, 2)])
def test_anchors_and_boxes_for_each_class(box_coding, anchor_batch):
    inputs = normal(2, 20, 3, 4) / 4, uniform(2, 20, 3, 1), crowded(anchor_batch, 20)
    check_plugin("EfficientNMS_TRT", *inputs, box_coding=box_coding, dynamic=False, **EFFICIENT)


@pytest.mark.parametrize("operator", ["EfficientNMSX_TRT", "EfficientIdxNMS_TRT"])
def test_both_thresholds_are_inclusive_and_the_padding_is_zero(operator):
    boxes = np.float16([[[5, 5, 6, 6], [0, 0, 2, 1], [0, 0, 1, 1], [9, 9, 8, 8]]])
    scores = np.float16([[[0, 0.25], [0, 0.9], [0, 0.8], [0.5, 0]]])
    kept = np.float16([[[0, 0, 2, 1], [9, 9, 8, 8], [5, 5, 6, 6], [0, 0, 0, 0]]])
    expected = np.int32([[3]]), kept, np.float16([[0.9, 0.5, 0.25, 0]]), *np.int32([[[1, 0, 1, 0]], [[1, 3, 0, 0]]])
    settings = {"score_threshold": 0.25, "iou_threshold": 0.5, "max_output_boxes": 4, "outputs": 5, "dynamic": False}
    check_plugin(operator, boxes, scores, expected=expected, **settings)
    check_plugin(operator, boxes, scores, **settings)


def test_only_the_best_5000_candidates_count():
    boxes, scores = np.tile(np.float32([0, 0, 1, 1]), (1, 5200, 1)), np.linspace(0.5, 1, 5200, dtype=np.float32)
    boxes[0, 199], boxes[0, 200] = [2, 2, 3, 3], [4, 4, 5, 5]
    settings = EFFICIENT | {"outputs": 5, "dynamic": False}
    count, *_, numbers = check_plugin("EfficientNMSX_TRT", boxes, scores[None, :, None], **settings)
    assert numbers[0, : count.item()].tolist() == [5199, 200]


@pytest.mark.parametrize(("threshold", "centred"), [(0.9, 0), (0.3, 1), (2.0, 0)])
def test_onnx_form(threshold, centred):
    scores = uniform(3, 20, 2) * np.float32([1, 0, 1])[:, None, None]
    settings = {"max_output_boxes_per_class": 7, "score_threshold": threshold, "center_point_box": centred}
    check_plugin("EfficientNMS_ONNX_TRT", crowded(3, 20), scores, dynamic=[0], **settings)


@pytest.mark.parametrize(
    ("locations", "extent", "settings"),
    [
        (1, 1, {"dynamic": [0, 1]}),
        (3, 1, {"shareLocation": 0, "topK": 6, "keepTopK": 6, "clipBoxes": 0, "backgroundLabelId": 0}),
        (1, 4, {"isNormalized": 0, "clipBoxes": 0}),
        (1, 9, {"isNormalized": 0, "clipBoxes": 0, "caffeSemantics": 0}),
    ],
    ids=str,
)
def test_batched_nms(locations, extent, settings):
    boxes = crowded(2, 20, locations, extent=extent)
    boxes[:, ::3] = boxes[:, ::3, :, [2, 1, 0, 3]]
    check_plugin("BatchedNMSDynamic_TRT", boxes, uniform(2, 20, 3).round(1), **BATCHED | settings)


def test_the_static_form_counts_in_a_vector():
    count, _, _, labels = check_plugin("BatchedNMS_TRT", crowded(2, 9, 1), uniform(2, 9, 3), **BATCHED)
    assert (count.shape, labels.dtype, labels[0, -1]) == ((2,), np.float32, -1)


@pytest.mark.parametrize(
    ("operator", "settings", "message"),
    [
        ("EfficientNMS_TRT", EFFICIENT | {"box_coding": 2}, "'box_coding' must be one of"),
        ("EfficientNMS_TRT", EFFICIENT | {"max_output_boxes": 0}, "must be from 1 to"),
        ("EfficientNMS_TRT", EFFICIENT | {"plugin_version": "7"}, "no converter, function or plugin"),
        ("BatchedNMS_TRT", BATCHED | {"numClasses": 4}, r"the scores must have the shape \[\?, \?, 4\]"),
        ("BatchedNMS_TRT", BATCHED | {"scoreBits": 8}, "sorts approximately"),
    ],
)
def test_refusals(operator, settings, message):
    with pytest.raises(AssertionError, match=message):
        check_plugin(operator, crowded(2, 9, 1).astype("f2"), uniform(2, 9, 3).astype("f2"), **settings)


@pytest.mark.parametrize("dynamic", [False, True])
def test_no_boxes(dynamic):
    count, *_, labels = check_plugin(
        "BatchedNMS_TRT", crowded(2, 0, 1), uniform(2, 0, 3), **BATCHED | {"dynamic": dynamic, "build": True}
    )
    assert (count.tolist(), labels.max()) == ([0, 0], -1)


def test_the_example_detector_is_verified(cli):
    path = Path(__file__).parents[3] / "examples/detector.onnxtxt"
    assert "match onnxruntime and the converters' references" in cli(f"verify {path} --shapes batch=2")


@pytest.mark.parametrize(("coding", "anchored", "agnostic"), [(1, False, 0), (0, True, 1)])
def test_rotated_nms(coding, anchored, agnostic):
    places = np.concatenate([uniform(2, 150, 2) * 300, 10 + uniform(2, 150, 2, seed=1) * 70], -1)
    if not coding:
        places[..., 2:] += places[..., :2]
    boxes = np.concatenate([places, normal(2, 150, 1)], -1)
    inputs = boxes, uniform(2, 150, 3), *[normal(1, 150, 5)] * anchored
    settings = {"box_coding": coding, "class_agnostic": agnostic, "score_threshold": 0.2, "max_output_boxes": 300}
    counts, *_ = check_plugin("EfficientRotatedNMS_TRT", *inputs, outputs=4, dynamic={0: [0], 1: [0]}, **settings)
    assert (counts > 20).all() and (counts < 300).all()


@pytest.mark.parametrize(("threshold", "count"), [(0.365, 1), (0.367, 2)])
def test_rotated_nms_measures_overlap_as_its_kernel_does(threshold, count):
    """The covariances add up to xx = yy = 200 and xy = 150. The kernel gets 0.366 of that, and the paper 0.569."""
    boxes = np.float32([[[50, 50, 2100**0.5, 300**0.5, np.pi / 4], [62, 62, 2100**0.5, 300**0.5, np.pi / 4]]])
    settings = {"box_coding": 1, "iou_threshold": threshold, "max_output_boxes": 2, "dynamic": False}
    counts, *_ = check_plugin("EfficientRotatedNMS_TRT", boxes, np.float32([[[0.9], [0.8]]]), outputs=4, **settings)
    assert counts.item() == count
