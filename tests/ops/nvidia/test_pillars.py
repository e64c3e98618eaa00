import numpy as np
import pytest
from detectors import check_plugin, normal, uniform

RANGE = [0.0, -1.6, -3.0, 4.8, 1.6, 1.0]
GRID = {"point_cloud_range": RANGE, "voxel_size": [0.16, 0.16, 4.0], "voxel_feature_num": 10, "outputs": 3}
ANCHORS = {"anchors": [3.9, 1.6, 1.5, 0, 3.9, 1.6, 1.5, 1.57, 0.8, 0.6, 1.7, 0, 0.8, 0.6, 1.7, 1.57]}
HEAD = ANCHORS | {"anchor_bottom_height": [-1.78, -0.6], "point_cloud_range": RANGE, "outputs": 2}


def cloud(batch, count, width=4):
    """Some points lie outside the range on each side."""
    return (
        uniform(batch, count, width) * np.float32([5.2, 3.6, 5, 1, 1])[:width]
        + np.float32([-0.2, -1.8, -3.5, 0, 0])[:width]
    )


@pytest.mark.parametrize(("width", "features", "voxels", "depth"), [(4, 10, 700, 32), (4, 9, 300, 2), (5, 11, 700, 3)])
def test_voxel_generator(width, features, voxels, depth):
    limits = {"max_voxels": voxels, "max_num_points_per_voxel": depth, "voxel_feature_num": features}
    inputs = cloud(3, 1500, width), np.int32([1500, 0, 400])
    *_, totals = check_plugin("VoxelGeneratorPlugin", *inputs, dynamic=[0], static=depth == 2, **GRID | limits)
    assert totals[0] >= 300 and totals[1] == 0 and 100 < totals[2] < 300


def test_voxel_generator_by_hand():
    points = np.float32(
        [[[1.5, 0.5, 1, 7], [0.25, 0, 0, 8], [2, 0, 0, 9], [np.nan, 0, 0, 0], [1, 0, 3, 6], [1, 0, 0, 5]]]
    )
    features = np.zeros((1, 3, 2, 10), np.float32)
    features[0, 0, 0] = 0.25, 0, 0, 8, 0, 0, 0, -0.25, -0.5, -2
    features[0, 1] = [1.5, 0.5, 1, 7, 0.25, 0.25, -1, 0, 0, -1], [1, 0, 3, 6, -0.25, -0.25, 1, -0.5, -0.5, 1]
    expected = features, np.int32([[[0, 0, 0, 0], [0, 0, 0, 1], [0, 0, 0, 0]]]), np.int32([2])
    grid = GRID | {"point_cloud_range": [0.0, 0, 0, 2, 1, 4], "voxel_size": [1.0, 1, 4], "dynamic": {0: [1]}}
    limits = {"max_voxels": 3, "max_num_points_per_voxel": 2}
    check_plugin("VoxelGeneratorPlugin", points, np.int32([6]), expected=expected, **grid, **limits)


def test_points_on_the_edges_of_cells_fall_as_float32_divides():
    points = np.zeros((1, 600, 4), np.float32)
    points[0, :, :2] = np.indices((30, 20)).reshape(2, -1).T * 0.16 + [0, -1.6]
    limits = {"max_voxels": 600, "max_num_points_per_voxel": 4}
    check_plugin("VoxelGeneratorPlugin", points, np.int32([600]), dynamic=False, **GRID, **limits)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"voxel_feature_num": 11}, "voxel_feature_num"),
        ({"voxel_size": [0.16, 0.0, 4.0]}, "three positive lengths"),
        ({"voxel_size": [1e-6, 1e-6, 4.0]}, "cells"),
        ({"point_cloud_range": RANGE[:4]}, "two corners"),
    ],
)
def test_an_impossible_grid_is_refused(settings, message):
    limits = {"max_voxels": 4, "max_num_points_per_voxel": 4, "expected": (0, 0, 0), "dynamic": False}
    with pytest.raises(AssertionError, match=message):
        check_plugin("VoxelGeneratorPlugin", cloud(1, 8), np.int32([8]), **GRID | limits | settings)


def pillars():
    cells = np.random.default_rng(0).permutation(600).reshape(2, 300)
    return normal(2, 300, 3), np.stack([0 * cells, 0 * cells, cells // 30, cells % 30], -1).astype(np.int32)


def test_pillar_scatter():
    (y,) = check_plugin("PillarScatterPlugin", *pillars(), np.int32([300, 3]), dense_shape=[20, 30], dynamic=[0, 1])
    assert (y[:, 0] != 0).sum((1, 2)).tolist() == [300, 3]


@pytest.mark.parametrize("operator", ["PPScatterPlugin", "PillarScatterPlugin"])
def test_the_scatter_of_cuda_pointpillars_has_no_batch(operator):
    inputs = *(part[0] for part in pillars()), np.int32([270])
    (y,) = check_plugin(operator, *inputs, dense_shape=np.int64([20, 30]), dynamic=False)
    assert y.shape == (1, 3, 20, 30) and np.count_nonzero(y) == 3 * 270


@pytest.mark.parametrize(
    "settings", [{}, {"score_thresh": 0.7, "dir_offset": 0.3, "dir_limit_offset": 0.5, "num_dir_bins": 4}], ids=str
)
def test_decode_boxes(settings):
    logits = normal(3, 9, 11, 8) - np.float32([0, 20, 1]).reshape(3, 1, 1, 1)
    inputs = logits, normal(3, 9, 11, 28), normal(3, 9, 11, 8, seed=1)
    _, totals = check_plugin("DecodeBbox3DPlugin", *inputs, dynamic=[0, 1, 2], **HEAD, **settings)
    assert totals[0] > totals[2] > totals[1] == 0 if settings else (totals == 396).all()


def test_a_single_class_may_have_a_number_for_its_list():
    head = HEAD | {"anchors": ANCHORS["anchors"][:8], "anchor_bottom_height": -1.78}
    inputs = normal(1, 2, 3, 2), normal(1, 2, 3, 14), normal(1, 2, 3, 4)
    check_plugin("DecodeBbox3DPlugin", *inputs, dynamic=False, **head)
