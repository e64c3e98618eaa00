import numpy as np
import pytest
from drawing import NUMBERS, draws
from hypothesis import given

from onnx2trt_py.testing import check_node


@given(draws)
def test_reshape(draw):
    x = draw.tensor(draw.shape(0, empty=True))
    sizes = draw.random.permutation([*x.shape, 1])
    if x.size:
        sizes[: x.ndim][sizes[: x.ndim] == x.shape] = 0
        sizes[draw.axis(len(sizes))] = -1
    draw.check("Reshape", x, sizes, allowzero=int(x.size == 0))


@given(draws)
def test_squeeze_and_unsqueeze(draw):
    x, added = draw.tensor(draw.shape(0, 3, empty=True)), draw.integer(1, 3)
    axes = draw.axes(x.ndim + added, added)[:added]
    operator, source = draw.choice(("Unsqueeze", x), ("Squeeze", np.expand_dims(x, tuple(axes))))
    if draw.integer(0, 3):
        draw.check(operator, source, axes)
    else:
        draw.check(operator, source, axes=axes.tolist(), opset=11)


def test_squeeze_without_axes_keeps_dynamic_dimensions_and_guards_them():
    check_node("Squeeze", np.ones((2, 1, 3), np.float32), dynamic=[0, 2])
    with pytest.raises(AssertionError, match="would change its rank"):
        check_node("Squeeze", np.ones((1, 1, 3), np.float32), dynamic=[0], static=False)


@given(draws)
def test_flatten_and_transpose(draw):
    x = draw.tensor(draw.shape(empty=True))
    flatten = {"axis": draw.integer(-x.ndim, x.ndim)}
    transpose = {"perm": draw.choice(None, draw.random.permutation(x.ndim).tolist())}
    operator, attributes = draw.choice(("Flatten", flatten), ("Transpose", transpose))
    draw.check(operator, x, **attributes)


@given(draws)
def test_split_and_concat(draw):
    shape, lengths = draw.shape(empty=True), draw.integers(0, 3, 3)
    axis = draw.axis(len(shape))
    shape[axis] = lengths.sum()
    x = draw.tensor(shape)
    if draw.integer(0, 1):
        draw.check("Split", x, lengths, axis=axis, outputs=3)
    else:
        draw.check("Concat", *np.split(x, lengths.cumsum()[:-1], axis), axis=axis, free=(0, 1, 2))


@given(draws)
def test_expand_and_tile(draw):
    x = draw.tensor(draw.shape(empty=True))
    if draw.integer(0, 1):
        draw.check("Tile", x, draw.integers(0, 3, x.ndim))
    else:
        sizes = [2, *(draw.integer(1, 3) if dim == 1 else draw.choice(1, dim) for dim in x.shape)]
        draw.check("Expand", x, sizes[draw.integer(0, x.ndim) :])


@pytest.mark.parametrize("mode", ["constant", "reflect", "edge", "wrap"])
@given(draws)
def test_pad(mode, draw):
    x = draw.tensor([dim + 3 for dim in draw.shape(1, 3)])
    axes = draw.axes(x.ndim)
    pads, fill = draw.integers(-1, 4, (2, len(axes))), draw.tensor((), [x.dtype.name])
    amounts = np.zeros((x.ndim, 2), int)
    amounts[axes] = pads.T
    cropped = x[tuple(slice(max(-first, 0), min(last, 0) or None) for first, last in amounts)]
    expected = np.pad(cropped, amounts.clip(0), mode, **({"constant_values": fill} if mode == "constant" else {}))
    draw.check("Pad", x, pads.ravel(), fill, axes, mode=mode, expected=expected)


def test_pad_with_attributes():
    check_node("Pad", np.ones((2, 3), np.float16), pads=[1, 0, -1, 2], value=2.5, opset=7)


@given(draws)
def test_center_crop_pad(draw):
    x = draw.tensor(draw.shape(), NUMBERS)
    axes = draw.axes(x.ndim)
    draw.check("CenterCropPad", x, draw.integers(1, 7, len(axes)), axes=axes.tolist())


@given(draws)
def test_space_and_depth(draw):
    size, (batch, channels, height, width) = draw.integer(1, 3), draw.shape(4, 4)
    deep = draw.tensor((batch, channels * size**2, height, width), ["float32"], high=999)
    attributes = {"blocksize": size, "mode": draw.choice("DCR", "CRD")}
    (wide,) = draw.check("DepthToSpace", deep, **attributes)
    draw.check("SpaceToDepth", wide, opset=28, expected=deep, **attributes)


@pytest.mark.parametrize(("opset", "mask_type"), [(7, np.float32), (10, bool), (22, bool)])
def test_dropout_passes_its_input_on(opset, mask_type):
    x = np.float32([[1, -2, 3]])
    check_node("Dropout", x, opset=opset, expected=(x, np.ones(x.shape, mask_type)))


@pytest.mark.parametrize(
    ("operator", "settings", "attributes", "message"),
    [
        ("Reshape", [[4, -1]], {}, "cannot reshape"),
        ("Squeeze", [[0]], {}, "cannot squeeze"),
        ("Unsqueeze", [[0, -4]], {}, "an axis twice"),
        ("Split", [], {"num_outputs": 2000}, "asks for 2000 parts"),
        ("Slice", [[0] * 3, [1] * 3], {}, "3 axes are given"),
        ("Tile", [[2]], {}, "1 repeats"),
        ("Tile", [[1, -1]], {}, "negative"),
        ("Pad", [[1, 1, 1]], {}, "1 values are given for 2 axes"),
        ("Pad", [[-3, 0, 0, 0]], {}, "negative"),
        ("Pad", [[0, 0, 0, 0]], {"mode": "mirror"}, "mode must be"),
        ("DepthToSpace", [], {"blocksize": 2}, "expected rank 4"),
    ],
)
def test_invalid_nodes_are_refused(operator, settings, attributes, message):
    x = np.zeros((2, 3), np.float32)
    with pytest.raises(AssertionError, match=f"the import fails.*{message}"):
        check_node(operator, x, *settings, constants=range(1, len(settings) + 1), expected=x, **attributes)


@pytest.mark.parametrize("constants", [[], [0, 1, 2]])
def test_a_float_range_stops_before_its_limit(constants):
    check_node("Range", 0.0, 0.3, 0.1, expected=np.float32([0, 0.1, 0.2]), constants=constants)
