"""Names, weights, metadata and errors inside subgraphs and local functions."""

import gc
import weakref

import numpy as np
import pytest
from helpers import first_error, imported, layers_of, model_from

from onnx2trt_py.testing import check

X = np.float32([[1, -2, 3], [0.5, 2, -1]])
LOCAL = '<domain: "local", opset_import: ["": 20, "local": 1]>'


def expect(text, y, **feeds):
    check(model_from(text), {"x": X, **feeds}, {"y": np.float32(y)}, build=False)


def branches(then_nodes, else_nodes="b = Identity(x)"):
    return f"If(c) <then_branch = t () => (a) {then_nodes}, else_branch = e () => (b) {{ {else_nodes} }}>"


SAME_NAMES = """g (float[2,3] x, bool c) => (float[2,3] y) <float[1] w = {2}> {
    r = If(c) <then_branch = t () => (a) <float[1] w = {3}> { a = Mul(x, w) },
               else_branch = e () => (a) <float[1] w = {5}> { a = Mul(x, w) }>
    y = Add(r, w) }"""


@pytest.mark.parametrize(("condition", "factor"), [(True, 3), (False, 5)])
def test_weights_of_one_name_stay_apart(condition, factor):
    expect(SAME_NAMES, X * factor + 2, c=condition)


def test_the_main_graphs_weight_keeps_its_name():
    network = imported(SAME_NAMES)
    names = [layer.name for layer in layers_of(network, "CONSTANT")]
    assert len(set(names)) == 3
    assert names[-1] == "w"  # It is the last to be used.


def test_a_body_shadows_a_name_and_the_outer_one_comes_back():
    text = """g (float[2,3] x) => (float[2,3] y) <int64 n = {3}> {
        v = Neg(x)
        r = Loop(n, "", v) <body = b (int64 i, bool c, float[2,3] x) => (bool c, float[2,3] v) { v = Add(x, x) }>
        s = Add(r, x)  y = Add(s, v) }"""
    expect(text, -8 * X)


def test_an_inner_name_does_not_take_an_outputs_name():
    text = f"g (float[2,3] x, bool c) => (float[2,3] y) {{ y = {branches('{ y = Neg(x)  a = Abs(y) }')} }}"
    expect(text, abs(X), c=True)


def test_a_value_reaches_through_three_scopes():
    text = f"""g (float[2,3] x, bool c) => (float[2,3] y) <int64 n = {{2}}> {{
        y = Loop(n, "", x) <body = b (int64 i, bool go, float[2,3] v) => (bool go, float[2,3] w) {{
            w = {branches("{ a = Add(v, late) }")} }}>
        late = Abs(x) }}"""
    expect(text, X + 2 * abs(X), c=True)


def test_a_branchs_names_end_with_it():
    text = f"g (float[2,3] x, bool c) => (float[2,3] y) {{ r = {branches('{ a = Neg(x) }')}  y = Add(r, a) }}"
    assert "'a' is not defined" in first_error(text).desc()


def test_a_function_does_not_see_its_caller():
    text = f"g (float[2,3] x) => (float[2,3] y) {{ y = local.F(x) }} {LOCAL} F (p) => (q) {{ q = Add(p, x) }}"
    assert "'x' is not defined" in first_error(text).desc()


def test_each_call_has_its_own_names_and_attributes():
    text = f"""g (float[2,3] x) => (float[2,3] y) {{
        q = local.Scale<by = 2.0>(x)  p = local.Scale<by = 5.0>(q)  r = local.Scale(x)  y = Sum(p, q, r) }}
    {LOCAL} Scale <by: float = 7.0> (p) => (q) {{ w = Constant<value_float: float = @by>()  q = Mul(p, w) }}"""
    expect(text, 19 * X)


@pytest.mark.parametrize(("given", "slope"), [("<outer = 0.5>", 0.5), ("", 0.25)])
def test_a_reference_passes_through_calls_and_falls_back_on_the_inner_default(given, slope):
    text = f"""g (float[2,3] x) => (float[2,3] y) {{ y = local.Outer{given}(x) }}
    {LOCAL} Outer <outer> (p) => (q) {{ q = local.Inner<inner: float = @outer>(p) }}
    {LOCAL} Inner <inner: float = 0.25> (p) => (q) {{ q = LeakyRelu<alpha: float = @inner>(p) }}"""
    expect(text, np.where(X > 0, X, slope * X))


def test_a_reference_that_is_not_given_leaves_the_operators_default():
    text = f"""g (float[2,3] x) => (float[2,3] y) {{ y = local.F(x) }}
    {LOCAL} F <slope> (p) => (q) {{ q = LeakyRelu<alpha: float = @slope>(p) }}"""
    expect(text, np.where(X > 0, X, 0.01 * X))


def test_references_of_every_kind_reach_into_subgraphs():
    choice = branches(
        "{ s = Constant<value: tensor = @step>()  a = Add(v, s) }", "b = Gelu<approximate: string = @mode>(v)"
    )
    text = f"""g (float[2,3] x, bool c) => (float[3,2] y) {{
        y = local.F<order = [1, 0], trips = 3, step = float[1] {{0.5}}, mode = "none">(x, c) }}
    {LOCAL} F <order, trips, step, mode> (x, c) => (q) {{
        n = Constant<value_int: int = @trips>()
        r = Loop(n, "", x) <body = b (int64 i, bool go, float[2,3] v) => (bool go, float[2,3] w) {{
            w = {choice} }}>
        q = Transpose<perm: ints = @order>(r) }}"""
    expect(text, (X + 1.5).T, c=True)


def test_a_function_takes_omitted_inputs_and_sequences():
    text = f"""g (float[2,3] x) => (float[4,3] y) <float top = {{1}}> {{
        s = local.Both(x, "", top)  y = ConcatFromSequence<axis = 0>(s) }}
    {LOCAL} Both (p, low, high) => (s) {{ q = Clip(p, low, high)  s = SequenceConstruct(p, q) }}"""
    expect(text, np.concatenate([X, np.minimum(X, 1)]))


def test_a_function_has_its_own_opset():
    text = """g (float[2,3] x) => (float[2,3] y) <int64[1] axes = {0}> {
        u = Unsqueeze(x, axes)  y = local.F(u) }
    <domain: "local", opset_import: ["": 11]> F (p) => (q) { q = Squeeze<axes = [0]>(p) }"""
    expect(text, X)


def test_overloads_are_told_apart():
    model = model_from(f"""g (float[2,3] x) => (float[2,3] y) {{ a = local.F(x)  y = local.F(a) }}
    {LOCAL} F (p) => (q) {{ q = Neg(p) }}  {LOCAL} F (p) => (q) {{ q = Add(p, p) }}""")
    model.functions[1].overload = model.graph.node[1].overload = "double"
    check(model, {"x": X}, {"y": -2 * X}, build=False)


def test_a_function_that_calls_itself_is_refused():
    text = f"g (float[2,3] x) => (float[2,3] y) {{ y = local.F(x) }} {LOCAL} F (p) => (q) {{ q = local.F(p) }}"
    assert first_error(text).code().name in ("INVALID_GRAPH", "UNSUPPORTED_GRAPH")


def nested_calls(innermost):
    return f"""g (float[2,3] x, bool c) => (float[2,3] y) {{ [before] n = Neg(x)  [call] y = local.Outer(n, c) }}
    {LOCAL} Outer (x, c) => (q) {{ [branch] q = {branches("{ [again] a = local.Inner(x) }")} }}
    {LOCAL} Inner (p) => (q) {{ [work] q = {innermost} }}"""


def test_metadata_names_the_calls_around_a_layer():
    network = imported(nested_calls("Relu(p)"))
    (activation,), (output,) = layers_of(network, "ACTIVATION"), layers_of(network, "CONDITIONAL_OUTPUT")
    assert activation.metadata == "[ONNX Layer: work | again (Inner) | call (Outer)]"
    assert output.metadata == "[ONNX Layer: branch | call (Outer)]"
    assert layers_of(network, "UNARY")[0].metadata == "[ONNX Layer: before]"


def test_an_error_names_the_inner_node_and_the_top_level_index():
    error = first_error(nested_calls("Transpose<perm = [0, 0]>(p)"))
    assert (error.node(), error.node_name(), error.node_operator()) == (1, "work", "Transpose")
    assert error.local_function_stack() == ["Outer", "Inner"]


def repeated(nodes):
    return f"""g (float[2,3] x) => (float[?,3] y) <int64 n = {{3}}> {{ [before] m = Neg(x)
        [loop] y = Loop(n, "", m) <body = b (int64 i, bool c, float[?,3] v) => (bool c, float[?,3] w) {{
            {nodes} }}> }}"""


def test_an_error_in_a_loop_names_the_inner_node():
    error = first_error(repeated("[work] w = Transpose<perm = [0, 0]>(v)"))
    assert (error.node(), error.node_name(), error.node_operator()) == (1, "work", "Transpose")


def test_an_unrolled_body_gets_unique_names():
    layers = layers_of(imported(repeated("[grow] w = Concat<axis = 0>(v, x)")))
    assert len({layer.name for layer in layers}) == len(layers)
    assert len({layer.get_output(0).name for layer in layers if layer.num_outputs}) == sum(
        layer.num_outputs > 0 for layer in layers
    )
    assert all(layer.metadata == "[ONNX Layer: grow]" for layer in layers if layer.name.startswith("grow"))


@pytest.mark.parametrize("nodes", ["w = Add(v, x)", "w = Concat<axis = 0>(v, x)"])
def test_a_loop_does_not_keep_its_network_alive(nodes):
    network = weakref.ref(imported(repeated(nodes)))
    gc.collect()
    assert network() is None
