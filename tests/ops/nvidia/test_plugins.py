import numpy as np
import pytest
from detectors import (
    WINDOWS,
    check_plugin,
    crowded,
    deform_conv_inputs,
    deformable_attention_inputs,
    normal,
    regions,
    uniform,
)

from onnx2trt_py.testing import check


@pytest.mark.parametrize(("dtype", "constants"), [(np.float32, ()), (np.float16, (1, 2))])
def test_deformable_attention(dtype, constants):
    inputs, axes = deformable_attention_inputs(dtype), {0: [0, 1], 3: [0, 1], 4: [0, 1]}
    check_plugin("MultiscaleDeformableAttnPlugin_TRT", *inputs, constants=constants, dynamic=axes)


@pytest.mark.parametrize("window", WINDOWS, ids=str)
def test_modulated_deform_conv(window):
    settings = dict(zip(("stride", "padding", "dilation", "group", "deformable_group"), window, strict=True))
    check_plugin("ModulatedDeformConv2d", *deform_conv_inputs(*window), constants=(3, 4), dynamic=[0, 2, 3], **settings)


def test_offsets_that_do_not_fit_the_strides_are_refused():
    settings = {"stride": [1, 2], "padding": [0, 2], "dilation": [1, 2], "group": 2, "deformable_group": 4}
    with pytest.raises(AssertionError, match="the offsets must have the shape"):
        check_plugin("ModulatedDeformConv2d", *deform_conv_inputs(*WINDOWS[1]), dynamic=False, **settings)


@pytest.mark.parametrize("settings", [{}, {"num_groups": 3, "eps": 0.1}], ids=str)
def test_group_normalization(settings):
    inputs = normal(2, 6, 3, 4), normal(6, 1, 1), uniform(6, 1, 1)
    check_plugin("GroupNormalizationPlugin", *inputs, constants=(1, 2), dynamic=[0, 2], **settings)


@pytest.mark.parametrize(("shape", "settings"), [((2, 3, 9), {}), ((1, 3, 2, 3, 4), {"relu": 1, "alpha": 0.2})])
def test_instance_normalization(shape, settings):
    weights = {"scales": [1.0, -2.0, 0.5], "bias": normal(3), "epsilon": 0.01}
    check_plugin("InstanceNormalization_TRT", normal(*shape), dynamic=[0], **weights, **settings)


@pytest.mark.parametrize(("mode", "centred", "ratio"), [(1, 1, 0), (1, 0, 2), (0, 1, 2), (0, 0, 0)])
def test_roi_align(mode, centred, ratio):
    rois = regions(6, 2, 20)
    settings = {"mode": mode, "coordinate_transformation_mode": centred, "sampling_ratio": ratio, "dynamic": [0]}
    inputs = normal(2, 3, 9, 10), rois[:, 1:], rois[:, 0].astype(np.int32)
    check_plugin("ROIAlign_TRT", *inputs, output_height=2, output_width=3, spatial_scale=0.5, **settings)


def test_roi_align_x_as_deepstream_exports_it():
    rois, settings = regions(6, 2, 48), {"output_height": 12, "output_width": 12, "spatial_scale": 0.25}
    inputs = normal(2, 4, 12, 12), rois[:, 1:], rois[:, 0].astype(np.int32)
    check_plugin("ROIAlignX_TRT", *inputs, domain="TRT", dynamic=[0], **settings)


@pytest.mark.parametrize(
    ("scale", "settings"),
    [
        (1, {}),
        (1, {"roi_coords_swap": 1, "roi_coords_plusone": 1, "roi_coords_transform": 1, "sampling_ratio": 2}),
        (1 / 64, {"roi_coords_absolute": 0, "roi_coords_transform": 0}),
        (1, {"roi_coords_transform": -1}),
        (1 / 64, {"legacy": 1}),
    ],
    ids=str,
)
def test_pyramid_roi_align(scale, settings):
    maps = [normal(2, 2, 16 >> level, 24 >> level) for level in range(4)]
    rois = regions(16, 1, 64 * scale)[:, 1:].reshape(2, 8, 4)
    settings = {"image_size": [64, 96], "fpn_scale": 16, "pooled_size": 3, "dynamic": [0]} | settings
    check_plugin("PyramidROIAlign_TRT", rois, *maps, **settings)


@pytest.mark.parametrize(("operator", "height"), [("CropAndResize", 1), ("CropAndResizeDynamic", 7)])
def test_crop_and_resize(operator, height):
    boxes = crowded(2, 4)
    boxes[0, 0], boxes[0, 1] = [0.3, 0, 1, 1], [0.9, 0.8, 0.1, 0.2]
    check_plugin(operator, normal(2, 3, 6, 8), boxes[..., None], crop_height=height, crop_width=4, dynamic=[0, 1])


@pytest.mark.parametrize("span", [2, 5, 8])
def test_disentangled_attention(span):
    inputs = normal(2, 40, 40), normal(2, 40, 2 * span), uniform(2, 40, 2 * span)
    check_plugin("DisentangledAttention_TRT", *inputs, span=span, factor=0.3, dynamic=[0, 1])


def test_a_function_of_the_model_wins_over_the_stand_in():
    model = """<ir_version: 10, opset_import: ["": 20, "TRT": 1]>
        g (float[2] x) => (float[2] y) { y = TRT.CropAndResize(x) }
        <domain: "TRT", opset_import: ["": 20]> CropAndResize (a) => (b) { b = Neg(a) }"""
    check(model, {"x": [1, 2]}, {"y": [-1, -2]}, build=False)
    check(model, build=False)
