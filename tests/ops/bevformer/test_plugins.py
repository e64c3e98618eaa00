import numpy as np
import pytest
from detectors import WINDOWS, check_plugin, deform_conv_inputs, normal, uniform


@pytest.mark.parametrize(("operator", "interpolation"), [("RotateTRT", 0), ("RotateTRT2", 1)])
def test_rotate(operator, interpolation):
    inputs = normal(3, 17, 21), np.float32(-33.3), np.float32([9.25, 7])
    check_plugin(operator, *inputs, interpolation=interpolation, dynamic={0: [0, 1, 2]})


@pytest.mark.parametrize("interpolation", [0, 1])
def test_a_positive_angle_turns_counterclockwise(interpolation):
    x = normal(2, 18, 18)
    settings = {"interpolation": interpolation, "expected": np.rot90(x, axes=(1, 2)), "atol": 1e-4, "dynamic": False}
    check_plugin("RotateTRT", x, np.float32([90]), np.float32([9, 9]), **settings)


@pytest.mark.parametrize(
    ("operator", "mode", "padding", "aligned"),
    [
        ("GridSampler2DTRT", 0, 0, 0),
        ("GridSampler2DTRT", 1, 2, 1),
        ("GridSampler2DTRT2", 2, 1, 1),
        ("GridSampler3DTRT", 0, 2, 0),
        ("GridSampler3DTRT2", 1, 0, 0),
    ],
)
def test_grid_sampler(operator, mode, padding, aligned):
    axes = int(operator[11])
    inputs = normal(2, 3, *(5, 6, 7)[:axes]), uniform(2, axes, *(13, 11, 2)[:axes]) * 28 - 14
    settings = {"interpolation_mode": mode, "padding_mode": padding, "align_corners": aligned}
    check_plugin(operator, *inputs, dynamic=[0, 2], **settings)


def test_the_grid_runs_to_ten_with_x_first():
    x, grid = np.float32([[[[1, 2], [3, 4]]]]), np.float32([[[[10, -10, 0]], [[-10, 10, 10]]]])
    settings = {"interpolation_mode": 0, "padding_mode": 0, "align_corners": 1, "dynamic": False}
    check_plugin("GridSampler2DTRT", x, grid, expected=np.float32([[[[2, 3, 3.5]]]]), **settings)


@pytest.mark.parametrize(("twin", "anchors", "dtype"), [("", 1, np.float32), ("", 4, np.float32), ("2", 2, np.float16)])
def test_deformable_attention(twin, anchors, dtype):
    floats = normal(2, 26, 3, 4), uniform(2, 30, 1, 2 * anchors), normal(2, 30, 3, 32), normal(2, 30, 3, 16)
    value, *others = (x.astype(dtype) for x in floats)
    inputs, axes = (value, np.int64([[4, 5], [2, 3]]), *others), {0: [0], 2: [0, 1], 3: [0, 1], 4: [0, 1]}
    check_plugin(f"MultiScaleDeformableAttnTRT{twin}", *inputs, constants=(1,) if twin else (), dynamic=axes)


def test_offsets_are_in_pixels_and_points_take_turns_among_the_reference_points():
    value, anchors = np.float32([1, 2, 4, 8, 16, 32]).reshape(1, 6, 1, 1), np.float32([[[[1 / 6, 0.25, 0.5, 0.75]]]])
    offsets, logits = np.float32([[[[0, 0, 0, 0, 2, 0, -1, 0]]]]), np.log(np.float32([[[[1, 2, 3, 4]]]]))
    expected = np.float32([[[[(1 * 1 + 2 * 16 + 3 * 4 + 4 * 8) / 10]]]])
    inputs = value, np.int32([[2, 3]]), anchors, offsets, logits
    check_plugin("MultiScaleDeformableAttnTRT", *inputs, expected=expected, dynamic=False)


def test_attention():
    check_plugin("QKVTRT2", normal(2, 20, 16), normal(2, 9, 16), uniform(2, 9, 16), dynamic=[0, 1])


def test_inverse():
    check_plugin("InverseTRT", normal(40, 3, 3) / 2 + 3 * np.eye(3, dtype=np.float32), dynamic=[0])


def test_modulated_deform_conv():
    settings = dict(zip(("stride", "padding", "dilation", "groups", "deform_groups"), WINDOWS[1], strict=True))
    check_plugin("ModulatedDeformableConv2dTRT2", *deform_conv_inputs(*WINDOWS[1]), dynamic=False, **settings)


def test_bev_pool():
    cells, rng = np.repeat(np.arange(0, 300, 3, dtype=np.int32), 3), np.random.default_rng(0)
    ranks = rng.integers(120, size=300, dtype=np.int32), rng.integers(24, size=300, dtype=np.int32), cells
    intervals = np.arange(0, 300, 3, dtype=np.int32), np.full(100, 3, np.int32)
    inputs = uniform(2, 5, 3, 4), normal(2, 3, 4, 6), *ranks, *intervals
    check_plugin("BEVPoolV2TRT", *inputs, out_height=15, out_width=20, dynamic=False)
