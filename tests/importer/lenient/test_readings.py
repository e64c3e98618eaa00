"""Each invalid model gives the results of the valid one that it stands for, which onnxruntime computes."""

import numpy as np
import pytest
from helpers import Recorder, first_error, imported

import onnx2trt_py
from onnx2trt_py.testing import check, verify
from onnx2trt_py.testing.models import as_model


def model(opset, body, inputs="float[2,3,4,4] x", weights="", output="float[] y", domain="trt"):
    header = f'<ir_version: 8, opset_import: ["": {opset}, "{domain}": 1]>'
    return as_model(f"{header} g ({inputs}) => ({output}) {weights and f'<{weights}>'} {{ {body} }}")[0]


def warnings_of(proto):
    logger = Recorder()
    imported(proto, logger)
    return [line for line in logger.at("WARNING") if "older than" not in line]


ONE, TWO = "int64[1] one = {1}", "int64[1] two = {2}"
C = "float[3] c = {0.1, 0.2, 0.3}"
C_ALIGNED = "float[3,1,1] c = {0.1, 0.2, 0.3}"
SCALES = "float[4] s = {1, 1, 2, 2}"
# Each: the invalid model, the valid one, and a word of the warning.
READINGS = {
    "foreign attribute": ((13, 'y = Relu<engine="CUDNN">(x)'), (13, "y = Relu(x)"), "engine"),
    "caffe2 order": (
        (9, 'y = MaxPool<kernel_shape=[2,2], order="NCHW">(x)'),
        (9, "y = MaxPool<kernel_shape=[2,2]>(x)"),
        "order",
    ),
    "no transposition": ((13, "y = MatMul<transB=0>(x, x)"), (13, "y = MatMul(x, x)"), "transB"),
    "a tool's own note": ((13, "y = Relu<__line=7>(x)"), (13, "y = Relu(x)"), "__line"),
    "axes as attribute": ((18, "y = ReduceMax<axes=[2]>(x)"), (13, "y = ReduceMax<axes=[2]>(x)"), "'axes'"),
    "axes as input": ((11, "y = ReduceMax(x, two)", "", TWO), (13, "y = ReduceMax<axes=[2]>(x)"), "input"),
    "axes twice": ((13, "y = Unsqueeze<axes=[2]>(x, two)", "", TWO), (11, "y = Unsqueeze<axes=[2]>(x)"), "'axes'"),
    "only max": ((13, "y = Clip<max=0.25>(x)"), (10, "y = Clip<max=0.25>(x)"), "'max'"),
    "k": ((13, "y, i = TopK<k=2>(x)"), (9, "y, i = TopK<k=2>(x)"), "'k'"),
    "slice in both spellings": (
        (13, "y = Slice<axes=[3]>(x, one, two)", "", f"{ONE}, {TWO}"),
        (9, "y = Slice<axes=[3], starts=[1], ends=[2]>(x)"),
        "'axes'",
    ),
    "pad value": (
        (13, "y = Pad<pads=[0,0,1,0,0,0,0,2], value=3.0>(x)"),
        (10, "y = Pad<pads=[0,0,1,0,0,0,0,2], value=3.0>(x)"),
        "'pads'",
    ),
    "resize 10 with a later mode": (
        (10, 'y = Resize<mode="linear", coordinate_transformation_mode="align_corners">(x, s)', "", SCALES),
        (13, 'y = Resize<mode="linear", coordinate_transformation_mode="align_corners">(x, , s)', "", SCALES),
        "coordinate",
    ),
    "vendor domain": ((13, "y = trt.Softmax<axis=2>(x)"), (13, "y = Softmax<axis=2>(x)"), "'trt'"),
    "stale broadcast": ((9, "y = Mul<broadcast=1, axis=1>(x, c)", "", C), (9, "y = Mul(x, c)", "", C_ALIGNED), "axis"),
    "gemm on an image": (
        (9, "r = GlobalMaxPool(x) y = Gemm(r, w)", "", "float[3,1] w = {1, 2, 3}"),
        (9, "r = GlobalMaxPool(x) f = Flatten(r) y = Gemm(f, w)", "", "float[3,1] w = {1, 2, 3}"),
        "flattened",
    ),
    "integer constant": (
        (13, "y = Mul(x, two)", "", TWO),
        (13, "y = Mul(x, two)", "", "float[1] two = {2}"),
        "float32 and int64",
    ),
    "a factor that float16 would round": (
        (13, "h = Cast<to=10>(x) a = Mul(h, rate) y = Cos(a)", "", "float rate = {719.68567}"),
        (13, "h = Cast<to=10>(x) w = Cast<to=1>(h) a = Mul(w, rate) y = Cos(a)", "", "float rate = {719.68567}"),
        "computed in float32",
    ),
    "an epsilon that float16 would lose": (
        (13, "h = Cast<to=10>(x) z = Sub(h, h) e = Add(z, eps) y = Log(e)", "", "float eps = {1e-12}"),
        (13, "z = Sub(x, x) e = Add(z, eps) y = Log(e)", "", "float eps = {1e-12}"),
        "computed in float32",
    ),
    "a flag in a list": ((13, "y = ReduceMax<keepdims=[0]>(x)"), (13, "y = ReduceMax<keepdims=0>(x)"), "'keepdims'"),
    "a float in a list": ((13, "y = Elu<alpha=[0.5]>(x)"), (13, "y = Elu<alpha=0.5>(x)"), "'alpha'"),
    "a float in a tensor": ((13, "y = Elu<alpha=float[1] {0.5}>(x)"), (13, "y = Elu<alpha=0.5>(x)"), "'alpha'"),
    "an older opset's number in a list": ((13, "y, i = TopK<k=[2]>(x)"), (9, "y, i = TopK<k=2>(x)"), "only element"),
    "a list in a vendor's operator": (
        (13, "y = com.microsoft.QuickGelu<alpha=[0.5]>(x)"),
        (13, "a = Mul(x, half) s = Sigmoid(a) y = Mul(x, s)", "", "float half = {0.5}"),
        "'alpha'",
    ),
}
POOL = "y = AveragePool<kernel_shape=[2,2], strides=[2,2], {}>(x)"
WHOLE = "n = Cast<to=7>(x) b = {}(n, c) y = Cast<to=1>(b)"
# Each: an invalid model, and its two readings.
AGREEMENTS = {
    **{flag: [(13, POOL.format(f"{flag}={n}")) for n in (2, 0, 1)] for flag in ("ceil_mode", "count_include_pad")},
    "allowzero": [(14, f"y = Reshape<allowzero={n}>(x, s)", "", "int64[2] s = {4, -1}") for n in (-1, 0, 1)],
    "a misspelled default": [
        (13, f"y = ReduceMax<axes=[1]{more}>(x)") for more in (", keep_dims=1", ", keepdims=1", "")
    ],
    "a misspelled repeat": [(13, f"y = Softmax<axis=1{more}>(x)") for more in (", dim=1", "", "")],
    "torch's default": [(13, f"y = LeakyRelu{given}(x)") for given in ("<negative_slope=0.01>", "<alpha=0.01>", "")],
    "axes in another order": [
        (18, "y = ReduceMax<axes=[-1,1]>(x, a)", "", "int64[2] a = {1, 3}"),
        (13, "y = ReduceMax<axes=[-1,1]>(x)"),
        (13, "y = ReduceMax<axes=[1,3]>(x)"),
    ],
    "a shape in two spellings": [
        (13, "y = Reshape<shape=[0,-1]>(x, s)", "", "int64[2] s = {-1, 48}"),
        *[(13, "y = Reshape(x, s)", "", f"int64[2] s = {{{shape}}}") for shape in ("0, -1", "-1, 48")],
    ],
    "two ends of one axis": [
        (13, "y = Slice<ends=[99]>(x, one, two)", "", f"{ONE}, {TWO}"),
        *[(9, f"y = Slice<starts=[1], ends=[{end}]>(x)") for end in (99, 2)],
    ],
    "a uniform operand": [
        (9, "y = Add<broadcast=1, axis=2>(x, c)", "", "float[4] c = {3, 3, 3, 3}"),
        *[(9, "y = Add(x, c)", "", f"float[{shape}] c = {{3, 3, 3, 3}}") for shape in ("4,1", "4")],
    ],
    "nearest by whole factors or a half": [
        (opset, f"y = Resize({inputs})", "", "float[4] s = {1, 1, 0.5, 3}")
        for opset, inputs in ((13, "x, s"), (10, "x, s"), (13, "x, , s"))
    ],
    **{
        f"a whole float in {operator}": [
            (13, WHOLE.format(operator), "", "float c = {-1}"),
            (13, WHOLE.format(operator), "", "int64 c = {-1}"),
            (13, f"t = Cast<to=7>(x) n = Cast<to=1>(t) b = {operator}(n, c) y = Cast<to=1>(b)", "", "float c = {-1}"),
        ]
        for operator in ("Greater", "Mul")
    },
}
# These are valid in their own day, and so get no warning.
OLD = {
    "prelu": ((6, "y = PRelu(x, c)", "", C), (9, "y = PRelu(x, c)", "", C_ALIGNED)),
    "reshape": ((4, "y = Reshape<shape=[0,-1]>(x)"), (9, "y = Flatten(x)")),
    "concat": ((1, "y = Concat(x, x)"), (9, "y = Concat<axis=1>(x, x)")),
    "cast": ((1, 'i = Cast<to="INT32">(x) y = Cast<to="FLOAT">(i)'), (9, "i = Cast<to=6>(x) y = Cast<to=1>(i)")),
    "pad": ((1, "y = Pad<paddings=[0,0,1,0,0,0,0,2]>(x)"), (9, "y = Pad<pads=[0,0,1,0,0,0,0,2]>(x)")),
    "upsample": (
        (1, "y = Upsample<height_scale=2.0, width_scale=3.0>(x)"),
        (7, "y = Upsample<scales=[1.0,1.0,2.0,3.0]>(x)"),
    ),
    "tile": ((1, "y = Tile(x, two, one)", "", f"{ONE}, {TWO}"), (9, "y = Concat<axis=1>(x, x)")),
    "scale": ((8, "y = Scale<scale=2.0>(x)"), (9, "y = Add(x, x)")),
    "dynamic slice": (
        (9, "y = DynamicSlice(x, one, two, two)", "", f"{ONE}, {TWO}"),
        (9, "y = Slice<axes=[2], starts=[1], ends=[2]>(x)"),
    ),
    "fills": (
        (8, "a = ConstantFill<value=2.0>(x) c = GivenTensorFill<shape=[3,1,1], values=[0.1,0.2,0.3]>() y = Add(a, c)"),
        (9, "z = Sub(x, x) a = Add(z, two) y = Add(a, c)", "", f"float two = {{2}}, {C_ALIGNED}"),
    ),
}
X = {"x": np.random.default_rng(0).uniform(-2, 2, (2, 3, 4, 4)).astype(np.float32)}


def from_row(opset, body, inputs="", weights=""):
    domain = "com.microsoft" if "com.microsoft" in body else "trt"
    return model(opset, body, inputs or "float[2,3,4,4] x", weights, domain=domain)


def assert_same_results(invalid, valid):
    expected = check(from_row(*valid), X, dynamic=False, build=False)
    check(from_row(*invalid), X, expected, dynamic=False, build=False)


@pytest.mark.parametrize("name", READINGS)
def test_the_one_meaning_is_taken_with_one_warning(name):
    invalid, valid, word = READINGS[name]
    assert_same_results(invalid, valid)
    assert sum(word in line and "node '" in line for line in warnings_of(from_row(*invalid))) == 1
    assert not warnings_of(from_row(*valid))


@pytest.mark.parametrize("name", AGREEMENTS)
def test_two_readings_that_agree_are_taken(name):
    invalid, *readings = AGREEMENTS[name]
    for reading in readings:
        assert_same_results(invalid, reading)
    assert warnings_of(from_row(*invalid))


def test_a_rewrite_does_not_take_a_list_for_true():
    body = "p = Mul(x, x) m = ReduceMean<axes=[-1], keepdims=[0]>(p) r = Sqrt(m) y = Div(x, r)"
    x = X["x"][0, 0].astype(np.float16)
    expected = {"y": x / np.sqrt((x * x).mean(-1))}
    check(model(13, body, "float16[4,4] x", output="float16[] y"), {"x": x}, expected, dynamic=False, build=False)


GROUPS = "y = trt.GroupNormalizationPlugin<{}>(x, c, c)"


@pytest.mark.parametrize(
    ("given", "word"), [("num_groups=3, affine=1", "'affine'"), ("num_groups=[3]", "only element")]
)
def test_a_stand_in_reads_its_attributes_as_the_plugin_does(given, word):
    invalid = (13, GROUPS.format(given), "", C)
    assert_same_results(invalid, (21, "y = GroupNormalization<num_groups=3>(x, c, c)", "", C))
    assert sum(word in line for line in warnings_of(from_row(*invalid))) == 1
    check(from_row(*invalid), X, dynamic=False, build=False)  # Its reference reads them so too.


@pytest.mark.parametrize("name", OLD)
def test_old_opsets_and_experimental_operators(name):
    assert_same_results(*OLD[name])


@pytest.mark.parametrize(
    ("row", "meanings"),
    [
        ((13, "y = Softmax<axes=[1]>(x)"), ("'axis'", "nothing")),
        ((9, 'y = MaxPool<kernel_shape=[2,2], order="NHWC">(x)'), ("order='NHWC'", "might change")),
        ((13, "y = Unsqueeze<axes=[1]>(x, two)", "", TWO), ("attribute's [1]", "input's [2]")),
        ((9, "y = Add<broadcast=1, axis=2>(x, s)", "", SCALES), ("axis 2", "the last")),
        ((13, "y = Resize(x, s)", "", "float[4] s = {1, 1, 1.5, 2}"), ("asymmetric", "half_pixel")),
        ((13, "y = Mul(n, two)", "int64[4] n", "float two = {2}"), ("rounded", "become floats")),
        ((13, WHOLE.format("Div"), "", "float c = {2}"), ("rounded", "become floats")),
        ((13, WHOLE.format("Less"), "", "float c = {0.5}"), ("rounded", "become floats")),
        ((13, POOL.format("ceil_mode=2"), "float[2,3,H,4] x"), ("0, or 1",)),
        ((13, POOL.format("ceil_mode=2, pads=[1,0,0,0]")), ("0, or 1",)),
        ((13, POOL.format("count_include_pad=2, pads=[1,1,1,1]")), ("0, or 1",)),
        ((13, "y = Slice<ends=[99]>(x, one, two)", "float[N,3] x", f"{ONE}, {TWO}"), ("[99]", "[2]")),
        ((13, GROUPS.format("num_group=3"), "", C), ("'num_groups'", "nothing")),
        ((13, "y = ReduceMax<keepdims=[0,1]>(x)"), ("must be int",)),
        ((13, 'y = Resize<mode="linear">(x, s)', "", SCALES), ("asymmetric", "half_pixel")),
        ((13, "y = Div(n, half)", "int64[4] n", "float half = {0.5}"), ("rounded", "become floats")),
    ],
)
def test_two_meanings_are_refused_and_named(row, meanings):
    description = first_error(from_row(*row)).desc()
    assert all(meaning in description for meaning in meanings)


@pytest.mark.parametrize(
    "proto",
    [
        model(13, "y = com.microsoft.nchwc.MaxPool<kernel_shape=[2,2]>(x)", domain="com.microsoft.nchwc"),
        model(13, "y = com.microsoft.Unique(x)", domain="com.microsoft"),
        model(13, "y = trt.Relu<slope=0.5>(x)"),
        model(20, "y = com.acme.Gelu(x)", domain="com.acme"),
    ],
)
def test_a_namesake_that_is_another_operator_is_refused(proto):
    assert "no converter" in first_error(proto).desc()


@pytest.mark.parametrize(
    ("name", "node"),
    [
        ("transB", "MatMul<transB=1>(x, x)"),
        ("dim", "Softmax<dim=0>(x)"),
        ("negative_slope", "LeakyRelu<negative_slope=0.2>(x)"),
        ("activation", 'Conv<activation="Relu">(x, x)'),
        ("align_corners", 'Resize<mode="linear", align_corners=1>(x, , s)'),
        ("order", "Resize<order=0>(x, , s)"),
        ("alpha", "Add<alpha=2.0>(x, x)"),
        ("data_format", "GlobalMaxPool<data_format=[0, 2, 3, 1]>(x)"),
        ("forget_bias", "LSTM<forget_bias=1.0>(x, x, x)"),  # Its converter takes any attribute.
        ("never_heard_of", "Relu<never_heard_of=0>(x)"),
    ],
)
@pytest.mark.parametrize("opset", [13, 40])
def test_a_foreign_attribute_that_may_matter_is_refused(opset, name, node):
    error = first_error(from_row(opset, f"y = {node}", "", SCALES))
    assert error.code().name == "UNSUPPORTED_NODE_ATTR" and f"has no attribute '{name}'" in error.desc()


def test_a_habit_is_reported_once():
    (warning,) = warnings_of(model(13, "first = Relu<inplace=1>(x) y = Relu<inplace=1>(first)"))
    assert "'node_of_first'" in warning


def typed_elu(ctx, x, *, alpha: float):
    return x


def test_users_converters_stay_strict():
    elu = onnx2trt_py.converter("Elu", register=False)(typed_elu)
    assert "must be float" in first_error(model(13, "y = Elu<alpha=[0.5]>(x)"), converters=[elu]).desc()
    relu = onnx2trt_py.converter("Relu", register=False)(lambda ctx, x: x)
    assert "'inplace'" in first_error(model(13, "y = Relu<inplace=1>(x)"), converters=[relu]).desc()


def test_an_input_gets_its_rank_from_its_use():
    network = imported(model(13, "r = Relu(x) y = Transpose<perm=[2,0,1]>(r)", "float[] x"))
    assert tuple(network.get_input(0).shape) == (-1, -1, -1)


def test_an_input_gets_its_rank_from_the_shapes():
    proto = model(13, "y = Relu(x)", "float[] x")
    assert "--shapes x:" in first_error(proto).desc()
    result = verify(proto, shapes="x:2x5")
    assert result and result.outputs[0].shape == (2, 5)


@pytest.mark.parametrize("shapes", ["x:1x1x4x3", "B=1,T=4"])
def test_squeeze_without_axes_follows_the_shapes(cli, save, shapes):
    save(model(13, "y = Squeeze(x)", "float[B,1,T,3] x"))
    assert "--shapes" in cli("build m.onnx -o m.engine", status=1)
    assert "y  float32  4x3" in cli(f"build m.onnx -o m.engine --shapes {shapes}")
    assert cli(f"verify m.onnx --shapes {shapes} --json")["ok"]


def test_the_build_function_passes_its_shapes_on():
    assert onnx2trt_py.build(model(13, "y = Squeeze(x)", "float[B,1,T,3] x"), shapes={"B": 1, "T": 4})
    assert onnx2trt_py.build(model(13, "y = Relu(x)", "float[] x"), max_shapes={"x": (8, 5)})


SQUEEZE_IF = """s = Shape(x) n = Gather(s, two) c = Equal(n, one)
v = If(c) <then_branch = a () => (float[] p) { p = Squeeze(x, two) },
           else_branch = b () => (float[] q) { q = Identity(x) }> r = Relu(v) """


@pytest.mark.parametrize(("use", "good", "bad"), [("perm=[1,0]", 1, 5), ("perm=[2,1,0]", 5, 1)])
def test_an_if_keeps_the_branch_whose_rank_can_be_used(use, good, bad):
    proto = model(13, f"{SQUEEZE_IF} y = Transpose<{use}>(r)", "float[2,3,T] x", f"{ONE}, {TWO}")
    assert verify(proto, shapes=f"T={good}")
    with pytest.raises(onnx2trt_py.Onnx2TrtError, match="build failed"):
        verify(proto, {"x": np.ones((2, 3, bad), np.float32)}, expected={"y": np.ones(1)})


def test_an_if_whose_ranks_can_both_be_used_is_refused():
    description = first_error(model(13, f"{SQUEEZE_IF} y = Neg(r)", "float[2,3,T] x", f"{ONE}, {TWO}")).desc()
    assert "float32[2, 3]" in description and "float32[2, 3, " in description
