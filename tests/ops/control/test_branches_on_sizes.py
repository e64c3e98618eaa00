"""An If on sizes is decided by the profiles, or else by the ranks that later nodes can take."""

import json
import operator
from pathlib import Path

import numpy as np
import pytest
from helpers import first_error, imported, layers_of, model_from
from hypothesis import given, settings
from hypothesis import strategies as st

import onnx2trt_py
from onnx2trt_py.bindings.profiles import Range
from onnx2trt_py.compiler.builder.building import BuildFailed, build_plan
from onnx2trt_py.compiler.importing import import_model
from onnx2trt_py.emit.record import record_of
from onnx2trt_py.settings.record import Settings
from onnx2trt_py.settings.shapes import Bounds, Shapes
from onnx2trt_py.testing import check, verify
from onnx2trt_py.testing.execution import run_on_cpu
from onnx2trt_py.testing.models import as_model

CONSTANTS = {"zero": [0], "one": [1], "two": [2], "last": [-1], "w": np.float32([[1, 2], [3, 4], [5, 6]])}
VAD = Path(__file__).parents[2] / "models" / "vad_squeeze_then_lstm_cell.onnxtxt"


def branches(result, condition, then_nodes, else_nodes):
    """The branches' results are `{result}_a` and `{result}_b`."""
    return f"""{result} = If({condition}) <then_branch = t () => ({result}_a) {{ {then_nodes} }},
                                           else_branch = e () => ({result}_b) {{ {else_nodes} }}>"""


def squeezed(y, x):
    """What TorchScript writes for `x.squeeze(-1)`."""
    test = f"{y}_s = Shape({x})  {y}_n = Gather({y}_s, last)  {y}_c = Equal({y}_n, one)"
    return test + " " + branches(y, f"{y}_c", f"{y}_a = Squeeze({x}, last)", f"{y}_b = Identity({x})")


def ramp(*shape):
    return np.arange(1, 1 + np.prod(shape), dtype=np.float32).reshape(shape)


def for_lengths(model, *ranges):
    profiles = tuple(Bounds(Shapes({}, {"n": low}), Shapes(), Shapes({}, {"n": high})) for low, high in ranges)
    return import_model(model, Settings(profiles=profiles))


LONG_ONES_ONLY = model_from(
    f"""g (float[n] x) => (y) {{
        n = Shape(x)  c = Greater(n, two)  {branches("y", "c", "y_a = Neg(x)", "y_b = local.Unknown(x)")}
    }}""",
    **CONSTANTS,
)


@pytest.mark.parametrize("sizes", [{"shapes": {"n": 5}}, {"min_shapes": {"n": 3}, "max_shapes": {"n": 9}}])
def test_a_branch_that_the_profile_rules_out_need_not_be_importable(sizes):
    engine = onnx2trt_py.build(LONG_ONES_ONLY, device="cpu", **sizes)
    np.testing.assert_array_equal(engine(x=ramp(5))["y"], -ramp(5))
    with pytest.raises(onnx2trt_py.Onnx2TrtError):
        engine(x=ramp(2))


@pytest.mark.parametrize("ranges", [[(2, 9)], [(5, 5), (1, 1)], []])
def test_a_branch_that_some_profile_takes_is_imported(ranges):
    with pytest.raises(onnx2trt_py.Onnx2TrtError, match="Unknown"):
        for_lengths(LONG_ONES_ONLY, *ranges)


def test_no_engine_is_built_for_sizes_beyond_those_that_decided():
    network = for_lengths(LONG_ONES_ONLY, (3, 9))
    assert build_plan(network, [{"x": Range((4,), (5,), (9,))}])
    for low, high in ((2, 9), (3, 10)):
        with pytest.raises(BuildFailed, match="sizes that the model was imported for"):
            build_plan(network, [{"x": Range((low,), (5,), (high,))}])


def test_the_values_that_a_profile_gives_an_input_decide_nothing():
    text = f"""g (float[n] x, int64[1] k) => (y) {{
        c = Equal(k, two)  {branches("y", "c", "y_a = Neg(x)", "y_b = Abs(x)")}
    }}"""
    profile = Bounds(opt=Shapes({"x": (3,), "k": (2,)}))
    network = import_model(model_from(text, **CONSTANTS), Settings(profiles=(profile,)))
    np.testing.assert_array_equal(run_on_cpu(network, {"x": ramp(3), "k": np.array([1])})["y"], ramp(3))


ARITHMETIC = {"Add": operator.add, "Sub": operator.sub, "Mul": operator.mul, "Div": operator.floordiv, "Min": min}
COMPARISONS = {"Equal": operator.eq, "Less": operator.lt, "GreaterOrEqual": operator.ge}
LOGIC = {"And": operator.and_, "Or": operator.or_, "Xor": operator.xor}
SMALL = st.integers(1, 6)


@settings(max_examples=60)
@given(*(st.sampled_from(list(table)) for table in (ARITHMETIC, COMPARISONS, LOGIC)), SMALL, SMALL, SMALL, SMALL)
def test_a_decision_holds_for_every_size_in_the_profile(arithmetic, comparison, logic, a, b, low, count):
    text = f"""g (float[n] x) => (y) {{
        n = Shape(x)  m = {arithmetic}(n, a)  p = {comparison}(m, b)  d = Sub(n, b)  q = Cast<to=9>(d)
        c = {logic}(p, q)  {branches("y", "c", "y_a = Neg(x)", "y_b = Abs(x)")}
    }}"""
    network = for_lengths(model_from(text, a=[a], b=[b]), (low, low + count - 1))
    for n in range(low, low + count):
        holds = LOGIC[logic](COMPARISONS[comparison](ARITHMETIC[arithmetic](n, a), b), n != b)
        np.testing.assert_array_equal(run_on_cpu(network, {"x": ramp(n)})["y"], -ramp(n) if holds else ramp(n))
    assert count > 1 or not layers_of(network, "SELECT")


def test_a_profile_decides_where_both_ranks_could_be_used():
    text = f"""g (float[2,3,n] x) => (y) {{
        p = MaxPool<kernel_shape=[4], strides=[4]>(x)  {squeezed("v", "p")}  y = Neg(v)
    }}"""
    model = model_from(text, **CONSTANTS)
    assert "fixed ranks" in first_error(model).desc()
    assert [len(for_lengths(model, each).get_output(0).shape) for each in ((4, 7), (8, 99))] == [2, 3]
    assert verify(model, shapes="n=5")


RANK_TEST = "s = Shape(v)  r = %s(s)  k = Equal(r, two)" + branches(
    "u", "k", "u_a = Neg(v)", "u_b = Unsqueeze(v, zero)"
)
LATER = {
    "after a rank's test": f"{squeezed('v', 'x')}  {RANK_TEST % 'Size'}  y = Gemm(u, w)",
    "after the shape of a shape": f"{squeezed('v', 'x')}  {RANK_TEST % 'Shape'}  y = Gemm(u, w)",
    "after a second squeeze": f"""t = Transpose<perm=[2,0,1]>(x)  z = Einsum<equation="ijk,ljk->jkil">(t, t)
        {squeezed("v", "z")}  {squeezed("u", "v")}  y = Gemm(u, w)""",
    "inside a later branch": squeezed("v", "x") + branches("y", "c", "y_a = Gemm(v, w)", "y_b = Gemm<alpha=2.0>(v, w)"),
    "beyond its own branch": branches("u", "c", squeezed("u_a", "x"), "u_b = ReduceSum<keepdims=0>(x, last)")
    + "y = Gemm(u, w)",
    "beside an unknown rank": branches(
        "v", "d", 'v_a = Einsum<equation="ijk->ij">(x)', 'v_b = Einsum<equation="ijk->ikj">(x)'
    )
    + "n = Shape<start=2>(x)  d = Equal(n, one)  y = Gemm(v, w)",
}


@pytest.mark.parametrize("body", LATER.values(), ids=LATER)
def test_the_rank_that_is_needed_is_found(body):
    model = model_from(f"g (float[2,3,n] x, bool c) => (y) {{ {body} }}", **CONSTANTS)
    feeds = {"x": ramp(2, 3, 1), "c": np.array(True)}
    check(model, feeds, {"y": expected_of(body, feeds["x"][..., 0])}, static=False)
    try:
        assert np.isnan(run_on_cpu(imported(model), feeds | {"x": ramp(2, 3, 2)})["y"]).all()
    except onnx2trt_py.Onnx2TrtError as error:
        assert "of length 1" in str(error) or "must take its then branch" in str(error)


def expected_of(body, x):
    return (-x if "Neg" in body else x * x if "jkil" in body else x) @ CONSTANTS["w"]


TWO_RATES = model_from(
    "g (float[2,3,n] x, bool c) => (y) {"
    + branches(
        "y",
        "c",
        f"p = MaxPool<kernel_shape=[2], strides=[2]>(x)  {squeezed('v', 'p')}  g = Gemm(v, w)  y_a = Relu(g)",
        f"{squeezed('u', 'x')}  h = Gemm(u, w)  k = Greater(h, h)  y_b = Cast<to=1>(k)",
    )
    + "}",
    **CONSTANTS,
)


def test_a_branch_that_data_does_not_take_may_have_sizes_that_do_not_fit_it():
    x = ramp(2, 3, 2)
    check(TWO_RATES, {"x": x, "c": np.array(True)}, {"y": x[..., 1] @ CONSTANTS["w"]})
    check(TWO_RATES, {"x": x, "c": np.array(False)}, {"y": np.full((2, 2), np.nan, np.float32)})
    network = for_lengths(TWO_RATES, (2, 2))
    np.testing.assert_array_equal(run_on_cpu(network, {"x": x, "c": np.array(True)})["y"], x[..., 1] @ CONSTANTS["w"])
    assert np.isnan(run_on_cpu(network, {"x": x, "c": np.array(False)})["y"]).all()


def test_one_network_of_a_voice_detector_takes_any_batch_and_one_frame():
    network, data = imported(as_model(VAD)[0]), json.loads(VAD.with_suffix(".json").read_text())
    for case in (data, *data["more"]):
        feeds = {name: np.float32(one["data"]).reshape(one["shape"]) for name, one in case["feeds"].items()}
        for name, y in run_on_cpu(network, feeds).items():
            np.testing.assert_allclose(y.ravel(), case["expected"][name]["data"], atol=1e-5)
    assert not record_of(network).ranges
    with pytest.raises(onnx2trt_py.Onnx2TrtError):
        run_on_cpu(network, feeds | {"audio": ramp(1, 16)})
    with pytest.raises(BuildFailed):
        build_plan(network, [{"audio": Range(*[(1, 16)] * 3), "state": Range(*[(2, 1, 2)] * 3)}])
