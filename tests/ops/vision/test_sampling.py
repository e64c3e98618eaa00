"""GridSample, AffineGrid, DeformConv, the region poolings and NonMaxSuppression against onnxruntime."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from onnx2trt_py.backend.quirks import Quirk
from onnx2trt_py.compiler.importing import import_model
from onnx2trt_py.testing import check, check_node
from onnx2trt_py.testing.execution import run_on_cpu
from onnx2trt_py.testing.models import node_model
from onnx2trt_py.testing.oracle import run_oracle

SEEDS = st.integers(0, 1000).map(np.random.default_rng)
PADDINGS = st.sampled_from(["zeros", "border", "reflection"])


def uniform(random, low, high, *shape):
    return random.uniform(low, high, shape).astype(np.float32)


def sizes(count, low=2):
    return st.lists(st.integers(low, 5), min_size=count, max_size=count)


@given(SEEDS, st.integers(2, 3), PADDINGS, st.integers(0, 1), st.data())
def test_grid_sample(random, count, padding_mode, align_corners, data):
    mode = data.draw(st.sampled_from(["linear", "nearest", "cubic"][: 5 - count]))
    x, grid = uniform(random, -1, 1, 2, 3, *data.draw(sizes(count))), uniform(random, -3, 3, 2, *[4] * count, count)
    check_node("GridSample", x, grid, mode=mode, padding_mode=padding_mode, align_corners=align_corners, build=False)


@given(SEEDS, st.sampled_from(["linear", "nearest", "cubic"]), PADDINGS, st.integers(0, 1), st.sampled_from([1, 3, 4]))
def test_grid_sample_of_any_rank(random, mode, padding_mode, align_corners, count):
    """An image that is constant along its other axes samples like a plane, which onnxruntime can do."""
    attributes = {"mode": mode, "padding_mode": padding_mode, "align_corners": align_corners}
    line, points = uniform(random, -1, 1, 2, 3, 5), uniform(random, -3, 3, 2, 7)

    def operands(rank):
        x = np.broadcast_to(line.reshape(2, 3, *[1] * (rank - 1), 5), (2, 3, *[3] * (rank - 1), 5))
        return x, np.stack([points, *[0 * points] * (rank - 1)], -1).reshape(2, *[1] * (rank - 1), 7, rank)

    plane = run_oracle(*node_model("GridSample", operands(2), attributes, opset=20, domain="", outputs=1, constants=()))
    (expected,) = plane[1].values()
    expected = expected.reshape(2, 3, *[1] * (count - 1), 7)
    check_node("GridSample", *operands(count), expected=expected, build=False, **attributes)


@given(SEEDS, st.integers(2, 3), st.integers(0, 1), st.sampled_from([(), [1]]), st.data())
def test_affine_grid(random, count, align_corners, constants, data):
    theta, size = uniform(random, -1, 1, 2, count, count + 1), [2, 3, *data.draw(sizes(count))]
    check_node("AffineGrid", theta, size, align_corners=align_corners, constants=constants, build=False)


@given(SEEDS, st.integers(1, 2), st.integers(1, 2), st.integers(1, 2), st.booleans(), st.sets(st.sampled_from([1, 3])))
def test_deform_conv(random, group, offset_group, stride, masked, constants):
    x, weights = uniform(random, -1, 1, 2, 4, 6, 7), uniform(random, -1, 1, 6, 4 // group, 2, 3)
    result = (5 // stride + 1, 3 // stride + 1)
    offset = uniform(random, -3, 3, 2, offset_group * 12, *result)
    mask = uniform(random, 0, 1, 2, offset_group * 6, *result) if masked else None
    attributes = {"strides": [stride] * 2, "pads": [1, 0, 0, 1], "dilations": [1, 2], "offset_group": offset_group}
    settings = {"constants": constants, "dynamic": dict.fromkeys([0, 2, 4][: 2 + masked], (0, 2, 3)), "build": False}
    check_node("DeformConv", x, weights, offset, uniform(random, -1, 1, 6), mask, group=group, **attributes, **settings)


def boxes_in(random, *shape, span=20, largest=12):
    low = uniform(random, -3, span, *shape, 2)
    return np.concatenate([low, low + uniform(random, 0, largest, *shape, 2)], -1)


@given(SEEDS, st.sampled_from(["avg", "max"]), st.integers(0, 4), sizes(2, 1), st.integers(1, 3), st.data())
def test_roi_align(random, mode, sampling_ratio, bins, batch, data):
    versions = [{"opset": 10}, {"opset": 16}, {"opset": 16, "coordinate_transformation_mode": "output_half_pixel"}]
    attributes = data.draw(st.sampled_from(versions))
    attributes = attributes | {"mode": mode, "sampling_ratio": sampling_ratio, "spatial_scale": 0.5}
    x = uniform(random, -1, 1, batch, 3, *data.draw(st.permutations([9, 12])))
    operands = (x, boxes_in(random, 6, largest=30), random.integers(0, batch, 6))
    dynamic = {0: range(4), 1: [0], 2: [0]}
    check_node(
        "RoiAlign", *operands, output_height=bins[0], output_width=bins[1], dynamic=dynamic, build=False, **attributes
    )


@pytest.mark.parametrize(("mode", "sampling_ratio"), [("avg", 2), ("max", 1)])
def test_roi_align_of_many_channels(mode, sampling_ratio):
    random = np.random.default_rng(0)
    operands = uniform(random, -1, 1, 2, 128, 9, 12), boxes_in(random, 6), random.integers(0, 2, 6)
    settings = {"mode": mode, "sampling_ratio": sampling_ratio, "output_height": 2, "output_width": 3}
    check_node("RoiAlign", *operands, dynamic={0: [0, 2, 3], 1: [0], 2: [0]}, **settings)


@given(SEEDS, sizes(2, 1), st.sampled_from([0.5, 1.0]))
def test_max_roi_pool(random, bins, scale):
    rois = np.concatenate([np.float32(random.integers(0, 2, (6, 1))), boxes_in(random, 6)], 1)
    x = uniform(random, -1, 1, 2, 3, 9, 12)
    check_node("MaxRoiPool", x, rois, pooled_shape=bins, spatial_scale=scale, opset=18, build=False)


@st.composite
def suppressions(draw, counts):
    random, batch, classes, count = draw(SEEDS), draw(st.integers(1, 2)), draw(st.sampled_from([1, 3, 9])), draw(counts)
    scores = uniform(random, -1, 1, batch, classes, count).round(draw(st.sampled_from([1, 6])))  # With ties, or not.
    limit, overlap = draw(st.sampled_from([1, 5, 2**63 - 1])), draw(st.sampled_from([0.0, 0.2, 0.6]))
    threshold = draw(st.sampled_from([None, [0.3], [2.0]]))
    return boxes_in(random, batch, count, span=40), scores, [limit], [overlap], threshold


@given(suppressions(st.sampled_from([1, 7, 70, 400])), st.integers(0, 1), st.sets(st.integers(2, 4)))
def test_non_max_suppression(operands, center_point_box, constants):
    check_node("NonMaxSuppression", *operands, center_point_box=center_point_box, constants=constants, build=False)


@given(suppressions(st.sampled_from([1, 7, 70])))
def test_the_native_layer_is_made_to_keep_onnxs_order(trt, operands):
    model, feeds = node_model("NonMaxSuppression", operands, {}, opset=11, domain="", outputs=1, constants=())
    for info in model.graph.input:
        info.type.tensor_type.ClearField("shape")
        for size in feeds[info.name].shape:
            info.type.tensor_type.shape.dim.add(dim_value=size)
    with Quirk.NO_NON_ZERO_KERNEL.forced(on=False):
        network = import_model(model)
    assert trt.LayerType.NMS in map(trt.ILayer.type.fget, network)
    np.testing.assert_equal(run_on_cpu(network, feeds), run_oracle(model, feeds)[1])


def test_counts_survive_many_passes_over_many_boxes():
    """On a GPU, this many threads show a race on the loop's state."""
    random = np.random.default_rng(0)
    boxes, scores = boxes_in(random, 1, 1500, span=150), uniform(random, 0, 1, 1, 9, 1500)
    check_node("NonMaxSuppression", boxes, scores, [200], [0.3], constants=[2, 3], dynamic=False, build=False)


def test_a_chain_of_overlaps_keeps_every_other_box():
    left = np.arange(301, dtype=np.float32)
    boxes = np.stack([0 * left, left, 0 * left + 1, left + 2], -1)[None]
    expected = np.int64([[0, 0, box] for box in range(0, 301, 2)])
    check_node("NonMaxSuppression", boxes, -left[None, None], [1000], [0.3], expected=expected, dynamic=False)


@pytest.mark.parametrize("threshold", [0.5, 2.0])
def test_counts_from_data_flow_through_a_detector_head(threshold):
    random = np.random.default_rng(0)
    text = """<ir_version: 8, opset_import: ["": 17]>
        g (float[1,4,9,12] x, float[50,4] boxes, float[50] scores, float threshold) => (float[K,4,2,2] y)
        <int64[1] zero = {0}, int64[2] front = {0, 1}, int64 two = {2}, int64 limit = {20}, float overlap = {0.3}> {
        good = Greater(scores, threshold)
        some_boxes = Compress <axis=0> (boxes, good)
        some_scores = Compress <axis=0> (scores, good)
        b = Unsqueeze(some_boxes, zero)
        s = Unsqueeze(some_scores, front)
        rows = NonMaxSuppression(b, s, limit, overlap)
        kept = Gather <axis=1> (rows, two)
        rois = Gather(some_boxes, kept)
        images = Sub(kept, kept)
        y = RoiAlign <output_height=2, output_width=2, sampling_ratio=2> (x, rois, images)
    }"""
    feeds = {
        "x": uniform(random, -1, 1, 1, 4, 9, 12),
        "boxes": boxes_in(random, 50),
        "scores": uniform(random, 0, 1, 50),
    }
    check(text, feeds | {"threshold": threshold}, dynamic=False)
