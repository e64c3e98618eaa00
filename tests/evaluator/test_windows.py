"""Convolution, pooling and resizing against onnxruntime."""

import numpy as np
import pytest
import tensorrt_rtx as trt

from onnx2trt_py.compiler.importing import import_model
from onnx2trt_py.evaluator import evaluate, windows
from onnx2trt_py.testing.models import as_model

MODES = trt.PaddingMode


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-5, strict=True)


def set_padding(layer, mode, before, after):
    """Returns the same padding as ONNX attributes."""
    layer.padding_mode = mode
    if mode.name.startswith("SAME"):
        return {"auto_pad": mode.name}
    layer.pre_padding, layer.post_padding = before, after
    return {"pads": [*before, *after]}


@pytest.mark.parametrize("mode", [MODES.EXPLICIT_ROUND_DOWN, MODES.SAME_UPPER, MODES.SAME_LOWER])
@pytest.mark.parametrize("groups", [1, 2, 4])
@pytest.mark.parametrize("rank", [2, 3])
@pytest.mark.parametrize("operator", ["Conv", "ConvTranspose"])
def test_convolution(net, normal, onnxruntime_node, operator, rank, groups, mode):
    window, strides = (3, 2, 2)[:rank], (2, 1, 2)[:rank]
    dilations = (1, 2, 1)[:rank] if mode == MODES.EXPLICIT_ROUND_DOWN else (1,) * rank
    x, bias = normal(2, 4, *(6, 5, 4)[:rank]), normal(8)
    kernel = normal(8, 4 // groups, *window) if operator == "Conv" else normal(4, 8 // groups, *window)
    add = net.add_convolution_nd if operator == "Conv" else net.add_deconvolution_nd
    layer = add(net.input(x), 8, window, kernel, bias)
    layer.num_groups, layer.stride_nd, layer.dilation_nd = groups, strides, dilations
    padding = set_padding(layer, mode, (1, 0, 1)[:rank], (2, 1, 0)[:rank])
    expected = onnxruntime_node(
        operator, x, kernel, bias, group=groups, strides=strides, dilations=dilations, **padding
    )
    assert_close(net.run(layer), expected)


@pytest.mark.parametrize("batch", [0, 2])
def test_convolution_in_chunks_with_weights_as_inputs(net, normal, onnxruntime_node, monkeypatch, batch):
    monkeypatch.setattr(windows, "_COLUMN_BUFFER_ELEMENTS", 250)
    x, kernel, bias = normal(batch, 3, 5, 5), normal(2, 3, 3, 3), normal(2)
    layer = net.add_convolution_nd(net.input(x), 2, (3, 3), trt.Weights())
    layer.set_input(1, net.input(kernel))
    layer.set_input(2, net.input(bias))
    assert_close(net.run(layer), onnxruntime_node("Conv", x, kernel, bias))


@pytest.mark.parametrize("mode", MODES.__members__.values())
@pytest.mark.parametrize("kind", ["max", "exclusive", "inclusive", "blend"])
def test_pooling(net, normal, onnxruntime_node, kind, mode):
    x = normal(2, 3, 8, 6)
    types = {"max": trt.PoolingType.MAX, "blend": trt.PoolingType.MAX_AVERAGE_BLEND}
    layer = net.add_pooling_nd(net.input(x), types.get(kind, trt.PoolingType.AVERAGE), (3, 3))
    layer.stride_nd, layer.blend_factor, layer.average_count_excludes_padding = (2, 2), 0.25, kind != "inclusive"
    attributes = set_padding(layer, mode, (1, 0), (1, 0))
    attributes |= {"kernel_shape": (3, 3), "strides": (2, 2), "ceil_mode": mode == MODES.EXPLICIT_ROUND_UP}
    largest = onnxruntime_node("MaxPool", x, **attributes)
    mean = onnxruntime_node("AveragePool", x, count_include_pad=kind == "inclusive", **attributes)
    assert_close(net.run(layer), {"max": largest, "blend": 0.75 * largest + 0.25 * mean}.get(kind, mean))


@pytest.mark.parametrize("transformation", trt.ResizeCoordinateTransformation.__members__.values())
@pytest.mark.parametrize(
    ("settings", "attributes"),
    [
        ({"nearest_rounding": trt.ResizeRoundMode.HALF_UP}, {"nearest_mode": "round_prefer_ceil"}),
        ({"nearest_rounding": trt.ResizeRoundMode.HALF_DOWN}, {"nearest_mode": "round_prefer_floor"}),
        ({"nearest_rounding": trt.ResizeRoundMode.FLOOR}, {"nearest_mode": "floor"}),
        ({"nearest_rounding": trt.ResizeRoundMode.CEIL}, {"nearest_mode": "ceil"}),
        ({"resize_mode": trt.InterpolationMode.LINEAR}, {"mode": "linear"}),
        ({"resize_mode": trt.InterpolationMode.CUBIC}, {"mode": "cubic"}),
        (
            {"resize_mode": trt.InterpolationMode.CUBIC, "cubic_coeff": -0.5, "exclude_outside": 1},
            {"mode": "cubic", "cubic_coeff_a": -0.5, "exclude_outside": 1},
        ),
    ],
)
def test_resize(net, normal, onnxruntime_node, transformation, settings, attributes):
    x, shape = normal(1, 2, 4, 8), [1, 2, 8, 5]
    layer = net.add_resize(net.input(x))
    layer.shape, layer.coordinate_transformation = shape, transformation
    for name, value in settings.items():
        setattr(layer, name, value)
    mode = transformation.name.lower()
    expected = onnxruntime_node("Resize", x, None, None, shape, coordinate_transformation_mode=mode, **attributes)
    assert_close(net.run(layer), expected)


def test_resize_leaves_tensorrt_nothing_to_warn_of(caplog):
    model = "g (float[1,1,2,2] x) => (y) <int64[4] s = {1,1,4,4}> { y = Resize(x, , , s) }"
    x = np.float32([[[[1, 2], [3, 4]]]])
    y = evaluate(import_model(as_model(model)[0]), {"x": x})["y"]
    np.testing.assert_array_equal(y, x.repeat(2, 2).repeat(2, 3))
    assert not caplog.records


@pytest.mark.parametrize("scale", [0.3, 0.7, 0.9, 1.3, 2.1, 2.3])
def test_resize_by_a_scale_gives_the_length_that_tensorrt_infers(net, normal, scale):
    layers = [net.add_resize(net.input(normal(1, 1, 10, 30), dynamic=dynamic)) for dynamic in (False, True)]
    for layer in layers:
        layer.scales = [1, 1, scale, scale]
    assert net.run(layers[1]).shape == tuple(layers[0].get_output(0).shape)


@pytest.mark.parametrize("align", [False, True])
@pytest.mark.parametrize("mode", trt.InterpolationMode.__members__.values())
@pytest.mark.parametrize(("outside", "padding"), [("FILL", "zeros"), ("CLAMP", "border"), ("REFLECT", "reflection")])
def test_grid_sample(net, normal, onnxruntime_node, outside, padding, mode, align):
    x, grid = normal(2, 3, 4, 5), normal(2, 3, 6, 2)
    layer = net.add_grid_sample(net.input(x), net.input(grid))
    layer.interpolation_mode, layer.sample_mode, layer.align_corners = mode, getattr(trt.SampleMode, outside), align
    expected = onnxruntime_node(
        "GridSample", x, grid, mode=mode.name.lower(), padding_mode=padding, align_corners=align
    )
    assert_close(net.run(layer), expected)
