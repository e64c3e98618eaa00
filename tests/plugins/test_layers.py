"""Lookup, fields and creation on TensorRT's real registry. Only the final `add_plugin_*` call is a double."""

import gc
import weakref

import ml_dtypes
import numpy as np
import onnx
import pytest
import tensorrt_rtx as trt
from helpers import Recorder, first_error, imported, layers_of, model_from, new_parser
from plugins.python_plugins import QuickCreator, V2Creator, V3Creator, V3Plugin

from onnx2trt_py import converter
from onnx2trt_py.errors import ModelError
from onnx2trt_py.plugins import creators

SHAPE_INPUTS = "tensorrt_plugin_shape_input_indices"


def graph(call="local.Op(x)", **attributes):
    model = model_from(f"g (float[2] x, int64[1] a, int64[1] b) => (float[2] y) {{ [mine] y = {call} }}")
    for name, item in attributes.items():
        item = onnx.numpy_helper.from_array(item) if isinstance(item, np.ndarray) else item
        kind = onnx.AttributeProto.INTS if isinstance(item, list) and not item else None
        model.graph.node[0].attribute.append(onnx.helper.make_attribute(name, item, attr_type=kind))
    return model


def names(tensors):
    return [tensor and tensor.name for tensor in tensors]


def warnings_of(model):
    logger = Recorder()
    imported(model, logger)
    return "\n".join(logger.at("WARNING"))


def test_rtx_points_to_converters(register):
    creator = register(V3Creator())
    error = first_error(graph())
    assert error.code() == trt.ErrorCode.UNSUPPORTED_NODE
    assert "tensorrt_rtx cannot add plugin layers" in error.desc()
    assert '@onnx2trt_py.converter("Op", domain="local")' in error.desc()
    assert not hasattr(creator, "plugin")


@pytest.mark.parametrize(
    ("kind", "method", "arguments"),
    [
        (V2Creator, "v2", ["mine"]),
        (V3Creator, "v3", ["mine", trt.TensorRTPhase.BUILD]),
        (QuickCreator, "v3", ["Op", "local", trt.TensorRTPhase.BUILD]),
    ],
)
def test_each_kind_of_creator(register, added, kind, method, arguments):
    creator = register(kind(namespace="local"))
    network = imported(graph('local.Op(x, "", a)'))
    (call,), (layer,) = added, layers_of(network)
    assert (call.method, call.plugin, creator.arguments) == (method, creator.plugin, arguments)
    assert names(call.inputs) == ["x", None, "a"]
    assert (layer.name, layer.metadata) == ("mine", "[ONNX Layer: mine]")


@pytest.mark.gpu
def test_tensorrts_own_creator_makes_its_plugin(added):
    fields = {"mode": 1, "output_height": 2, "output_width": 3, "sampling_ratio": 0, "spatial_scale": 0.5}
    model = graph("ROIAlign_TRT(x, x, a)", plugin_version="2", coordinate_transformation_mode=1, **fields)
    network = imported(model)
    assert creators.id_of_plugin(trt, added[0].plugin) == ("ROIAlign_TRT", "2", "")
    assert added[0].inputs[2].dtype == trt.int32  # It takes no INT64.
    assert network.num_layers == 2


@pytest.mark.parametrize(
    ("call", "attributes", "found"),
    [
        ("local.Op(x)", {}, ("1", "")),
        ("Op(x)", {}, ("1", "")),
        ("local.Op(x)", {"plugin_version": "2"}, ("2", "local")),
        ("local.Op(x)", {"plugin_version": "2", "plugin_namespace": "acme"}, ("2", "acme")),
        ("local.Op(x)", {"plugin_namespace": "absent"}, ("1", "local")),
    ],
)
def test_lookup_by_version_namespace_and_domain(register, added, call, attributes, found):
    for version, namespace in [("1", ""), ("1", "local"), ("2", "local"), ("2", "acme")]:
        register(V3Creator("Op", version, namespace))
    imported(graph(call, **attributes))
    assert creators.id_of_plugin(trt, added[0].plugin) == ("Op", *found)


def test_a_builders_own_registry_counts(added):
    network, parser = new_parser()
    creator = V3Creator()
    network.builder.get_plugin_registry().register_creator(creator, "")
    assert parser.parse(graph())
    assert added[0].plugin is creator.plugin


def test_a_miss_lists_near_matches_and_logs_one_error(register, capfd):
    for creator in (V3Creator("Op", "2"), V2Creator("Op", "1", "acme"), V3Creator("Other")):
        register(creator)
    error = first_error(graph())
    assert "near matches: Op (version '1', namespace 'acme'), Op (version '2', namespace '')" in error.desc()
    assert "Other" not in error.desc()
    assert "Cannot find plugin" not in "".join(capfd.readouterr())


@pytest.mark.parametrize(
    ("flag", "attributes", "is_plugin"),
    [
        (False, {}, False),
        (True, {}, True),
        (False, {"plugin_namespace": ""}, True),
        (True, {"plugin_version": "9"}, False),
    ],
)
def test_a_plugin_overrides_a_built_in_only_on_request(register, added, flag, attributes, is_plugin):
    register(V3Creator("Relu"))
    _, parser = new_parser()
    if flag:
        parser.set_flag(trt.OnnxParserFlag.ENABLE_PLUGIN_OVERRIDE)
    assert parser.parse(graph("Relu(x)", **attributes))
    assert bool(added) == is_plugin


def test_the_order_of_dispatch(register, added):
    register(V3Creator(namespace="local"))
    function = '<domain: "local", opset_import: ["": 20]> Op (a) => (b) { b = Neg(a) }'

    def uses_plugin(attributes):
        added.clear()
        imported(f"g (float[2] x) => (float[2] y) {{ y = local.Op{attributes}(x) }} {function}")
        return bool(added)

    assert not uses_plugin("")
    assert uses_plugin('<plugin_namespace = "local">')
    converter("Op", domain="local")(lambda ctx, x: -x)
    assert not uses_plugin('<plugin_namespace = "local">')


@pytest.mark.parametrize(
    ("item", "declared", "kind", "data"),
    [
        (3, "INT32", "INT32", np.int32([3])),
        ([-(2**31), 2**31 - 1], "INT32", "INT32", np.int32([-(2**31), 2**31 - 1])),
        (2**40, "INT64", "INT64", np.int64([2**40])),
        (3, "FLOAT32", "INT32", np.int32([3])),
        ([0.5, np.inf], "FLOAT32", "FLOAT32", np.float32([0.5, np.inf])),
        (0.5, "FLOAT64", "FLOAT64", np.float64([0.5])),
        ("é", "CHAR", "CHAR", "é\0".encode()),
        (b"\xff\x01", "CHAR", "CHAR", b"\xff\x01\0"),
        (["a", "", "bc"], "CHAR", "CHAR", b"a\0\0bc\0"),
        (np.float32([[1, 2], [3, 4]]), "FLOAT32", "FLOAT32", np.float32([1, 2, 3, 4])),
        (np.int8([-1]), "INT8", "INT8", np.int8([-1])),
        (np.int16([-1, 7]), "INT16", "INT16", np.int16([-1, 7])),
        (np.int64([5]), "INT32", "INT32", np.int32([5])),
        (np.int64([2**40]), "INT64", "INT64", np.int64([2**40])),
        (np.array(0.25), "FLOAT32", "FLOAT32", np.float32([0.25])),
    ],
)
def test_attributes_become_typed_fields(register, added, item, declared, kind, data):
    creator = register(V3Creator(field=declared))
    network = imported(graph(field=item))
    gc.collect()
    (field,) = creator.fields
    assert (field.name, field.type.name, field.size, field.data.tobytes()) == ("field", kind, len(data), bytes(data))
    del network


@pytest.mark.parametrize(
    ("item", "kind", "size"),
    [
        (np.ones(3, np.float16), "FLOAT16", 3),
        (np.ones(3, ml_dtypes.bfloat16), "BF16", 3),
        (np.ones(3, ml_dtypes.float8_e4m3fn), "FP8", 3),
        ([], "INT32", 0),
    ],
)
def test_fields_that_python_cannot_read_back(register, added, item, kind, size):
    creator = register(V3Creator(field=kind))
    network = imported(graph(field=item))
    assert [(field.type.name, field.size) for field in creator.fields] == [(kind, size)]
    del network


@pytest.mark.parametrize(
    ("item", "declared", "message"),
    [
        (2**31, "INT32", "overflows its INT32"),
        ([0, -(2**31) - 1], "INT32", "overflows its INT32"),
        (np.int64([2**31]), "INT32", "overflows its INT32"),
        (np.float64([1e39]), "FLOAT32", "overflows its FLOAT32"),
        (np.array([True]), "INT8", "is a tensor of bool"),
        (np.uint32([1]), "INT32", "is a tensor of uint32"),
        (onnx.GraphProto(name="body"), "UNKNOWN", "holds a Graph"),
        ([onnx.numpy_helper.from_array(np.float32([1]))], "FLOAT32", "no plugin field can carry"),
    ],
)
def test_attributes_that_no_field_holds(register, added, item, declared, message):
    register(V3Creator(field=declared))
    error = first_error(graph(field=item))
    assert error.code() == trt.ErrorCode.UNSUPPORTED_NODE_ATTR
    assert "attribute 'field'" in error.desc()
    assert message in error.desc()


def test_fields_come_in_the_creators_order_and_the_rest_warn(register, added):
    creator = register(V3Creator(z="INT32", absent="INT32", m="FLOAT32"))
    logger = Recorder()
    network = imported(graph(m=1, extra=2, z=3, plugin_version="1"), logger)
    assert [field.name for field in creator.fields] == ["z", "m"]
    absent, mismatch, extra = logger.at("WARNING")
    assert "no attribute fills the field 'absent'" in absent
    assert "'m' is declared as FLOAT32, and is given as INT32" in mismatch
    assert "'extra' is dropped" in extra
    del network


def test_shape_inputs(register, added):
    register(V3Creator())
    network = imported(graph("local.Op(a, x, b)", **{SHAPE_INPUTS: [-1, 0]}))
    assert (names(added[0].inputs), names(added[0].shape_inputs)) == (["x"], ["a", "b"])
    assert "names an input twice" in warnings_of(graph("local.Op(x, a)", **{SHAPE_INPUTS: [1, -1]}))
    for wrong in ([2], [-3], 1, [0.5]):
        error = first_error(graph("local.Op(x, a)", **{SHAPE_INPUTS: wrong}))
        assert error.code() == trt.ErrorCode.UNSUPPORTED_NODE
        assert "among 2 input(s)" in error.desc()
    del network


def test_a_v2_plugin_ignores_shape_inputs(register, added):
    register(V2Creator())
    assert "is ignored" in warnings_of(graph("local.Op(x, a)", **{SHAPE_INPUTS: [1]}))
    assert len(added[0].inputs) == 2


def test_a_quick_plugin_gets_text_without_a_terminator(register, added):
    creator, logger = register(QuickCreator(namespace="local", mode="CHAR", exact="INT8")), Recorder()
    network = imported(graph(mode="fast", exact=1, aot=0), logger)
    assert [field.data.tobytes() for field in creator.fields] == [b"fast", bytes(np.int32([1]))]
    assert not logger.at("WARNING")
    assert "'aot' must be 0 or 1" in first_error(graph(aot="yes")).desc()
    del network


def test_nvidias_plugins_that_lack_int64_get_int32(register, added):
    register(V3Creator("EfficientNMS_TRT"))
    network = imported(graph("EfficientNMS_TRT(x, a)"))
    assert [tensor.dtype for tensor in added[0].inputs] == [trt.float32, trt.int32]
    model = model_from("g (float[2] x) => (float[2] y) { y = EfficientNMS_TRT(x, big) }", big=np.int64([2**31]))
    assert "cannot hold its input" in first_error(model).desc()
    del network


@pytest.mark.parametrize(
    ("aot", "flags", "request_"),
    [
        (True, "JIT", "STRICT_AOT"),
        (False, "", "STRICT_JIT"),
        (None, "AOT", "PREFER_AOT"),
        (None, "JIT", "PREFER_JIT"),
        (None, "", "UNKNOWN"),
    ],
)
def test_which_form_a_quick_plugin_is_asked_for(aot, flags, request_):
    assert creators.quick_request(aot, prefers_aot="AOT" in flags, prefers_jit="JIT" in flags) == request_


def test_both_preferences_are_an_error():
    with pytest.raises(ModelError, match="set one at most"):
        creators.quick_request(None, prefers_aot=True, prefers_jit=True)


def test_faults_of_creators_and_nodes(register, added):
    creator = register(V3Creator())
    assert "'plugin_version' must be a string" in first_error(graph(plugin_version=1)).desc()
    two_outputs = "g (float[2] x) => (float[2] y, float[2] z) { y, z = local.Op(x) }"
    assert "has 1 output(s), and the node 2" in first_error(two_outputs).desc()
    creator.create_plugin = lambda *arguments: None
    assert "refuses these attributes" in first_error(graph()).desc()


def test_the_plugin_lives_as_long_as_the_network(register, added):
    creator = register(V3Creator())
    network = imported(graph())
    plugin = weakref.ref(vars(creator).pop("plugin"))
    added.clear()
    gc.collect()
    assert plugin() is not None
    del network
    gc.collect()
    assert plugin() is None


def test_a_converter_emits_a_plugin(register, added):
    creator = register(V3Creator("Inner", "2", "acme", gain="FLOAT32"))

    @converter("Op", domain="local")
    def op(ctx, x):
        return (
            ctx.plugin(
                "Inner", [x + 1, np.int8([1])], {"gain": 2.0}, version="2", namespace="acme", shape_inputs=[x.shape]
            )
            * 2
        )

    network = imported(graph())
    assert [tensor.dtype for tensor in added[0].inputs] == [trt.float32, trt.int8]
    assert [tuple(tensor.shape) for tensor in added[0].shape_inputs] == [(1,)]
    assert creator.fields[0].data.tolist() == [2.0]
    converter("Op", domain="local")(lambda ctx, x: ctx.plugin("Inner", [x]))
    assert "near matches: Inner (version '2', namespace 'acme')" in first_error(graph()).desc()
    del network


def test_a_converter_adds_a_plugin_object_itself(request):
    plugin = V3Plugin(V3Creator())
    converter("Op", domain="local")(lambda ctx, x: ctx.network.add_plugin_v3([x], [], plugin))
    assert "cannot add plugin layers" in first_error(graph()).desc()
    added, logger = request.getfixturevalue("added"), Recorder()
    imported(graph(), logger)
    assert added[0].plugin is plugin
    assert any("Node mine needs plugin Op (version '1'" in line for line in logger.at("VERBOSE"))
