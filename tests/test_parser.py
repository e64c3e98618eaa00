import os
import re
import subprocess
import sys

import numpy as np
import onnx
import onnx_graphsurgeon as gs
import pytest
import tensorrt_rtx as trt
from helpers import Recorder, first_error, imported, model_from, new_parser

import onnx2trt_py
from onnx2trt_py.testing import evaluate

W = np.arange(600, dtype=np.float32)
X = {"x": np.ones(600, np.float32)}
BROKEN = "g (float[3] x) => (float[3] y) { a = Neg(x)  [odd] b = Nonsense(a)  y = Neg(b) }"


def adder():
    return model_from("g (float[600] x) => (float[600] y) { [sum] t = Add(x, w)  y = Neg(t) }", w=W)


def saved(folder, **options):
    onnx.save(adder(), folder / "model.onnx", **options)
    return folder / "model.onnx"


def test_it_has_every_member_of_the_stock_parser():
    members = {name for name in dir(trt.OnnxParser) if not name.startswith("_")}
    assert members <= set(dir(new_parser()[1]))
    assert {name for name in dir(trt.ParserError) if not name.startswith("_")} <= set(dir(first_error(BROKEN)))


@pytest.mark.parametrize(
    "parse",
    [
        lambda parser, folder: parser.parse(adder().SerializeToString()),
        lambda parser, folder: parser.parse(np.frombuffer(adder().SerializeToString(), np.uint8)),
        lambda parser, folder: parser.parse(adder()),
        lambda parser, folder: parser.parse(gs.import_onnx(adder())),
        lambda parser, folder: parser.parse(saved(folder)),
        lambda parser, folder: parser.parse_from_file(model=str(saved(folder))),
        lambda parser, folder: parser.parse_from_file(saved(folder, save_as_external_data=True)),
        lambda parser, folder: parser.parse((p := saved(folder, save_as_external_data=True)).read_bytes(), str(p)),
        lambda parser, folder: parser.supports_model_v2(adder().SerializeToString()),
        lambda parser, folder: parser.parse_with_weight_descriptors(adder().SerializeToString()),
        lambda parser, folder: parser.load_model_proto(adder().SerializeToString()) and parser.parse_model_proto(),
    ],
)
def test_every_way_in(parse, tmp_path):
    network, parser = new_parser()
    assert parse(parser, tmp_path) is True
    np.testing.assert_array_equal(evaluate(network, X)["y"], -1 - W)


def test_unsorted_nodes():
    network = imported("g (float[1] x) => (float[1] y) { y = Neg(b)  b = Add(a, a)  a = Abs(x) }")
    assert evaluate(network, {"x": np.float32([-2])})["y"] == -4


def test_an_error_reads_like_the_stock_parsers():
    error = first_error(BROKEN)
    assert (error.node(), error.node_name(), error.node_operator()) == (1, "odd", "Nonsense")
    assert error.code() == trt.ErrorCode.UNSUPPORTED_NODE
    assert str(error) == repr(error)
    assert str(error).startswith(
        f"In node 1 with name: odd and operator: Nonsense ({error.func()}): UNSUPPORTED_NODE: "
    )
    assert os.path.isfile(error.file()) and error.line() > 0
    assert (error.local_function_stack(), error.local_function_stack_size()) == ([], 0)


def test_a_bad_file_has_no_node(tmp_path):
    error = first_error(tmp_path / "absent.onnx")
    assert (error.node(), error.code()) == (-1, trt.ErrorCode.MODEL_DESERIALIZE_FAILED)
    assert str(error).startswith("(")


def test_a_bad_input_is_named_as_the_file():
    assert first_error("g (string[1] text) => (string[1] y) { y = Identity(text) }").file() == "text"


def test_tensorrts_own_reason_lands_on_the_guilty_node():
    @onnx2trt_py.converter("Bad", domain="local", register=False)
    def bad(ctx, x):
        return ctx.network.add_unary(ctx.tensor(x), trt.UnaryOperation.NOT).get_output(0)

    error = first_error("g (float[3] x) => (float[3] y) { a = Neg(x)  y = local.Bad(a) }", converters=[bad])
    assert error.node() == 1
    assert "must have type Bool" in error.desc()
    assert "CUDA" not in error.desc()


def test_a_misspelled_attribute_is_refused():
    error = first_error("g (float[3] x) => (float[3] y) { y = Elu <alphas = 2.0> (x) }")
    assert error.code() == trt.ErrorCode.UNSUPPORTED_NODE_ATTR
    assert "'alphas'" in error.desc()


def test_the_error_list():
    with new_parser()[1] as parser:
        assert not parser.parse(model_from(BROKEN))
        assert (parser.num_errors, parser.get_error(1), parser.get_error(-1)) == (1, None, None)
        parser.clear_errors()
        assert parser.num_errors == 0


def test_a_filled_network_is_refused_with_an_error():
    logger = Recorder()
    parser = onnx2trt_py.OnnxParser(imported(adder()), logger)
    assert (parser.parse(adder()), parser.num_errors, len(logger.at("ERROR"))) == (False, 1, 1)
    assert "already has layers" in parser.get_error(0).desc()


def test_subgraphs():
    _, parser = new_parser()
    assert parser.supports_model(adder().SerializeToString()) == (True, [([0, 1], True)])
    assert (parser.num_subgraphs, parser.is_subgraph_supported(0), parser.get_subgraph_nodes(0)) == (1, True, [0, 1])
    assert (parser.is_subgraph_supported(1), parser.get_subgraph_nodes(1), parser.num_errors) == (False, [], 2)
    _, parser = new_parser()
    assert not parser.supports_model_v2(model_from(BROKEN).SerializeToString())
    assert [parser.get_subgraph_nodes(index) for index in range(parser.num_subgraphs)] == [[0], [2]]


def test_flags():
    network, parser = new_parser()
    dla = trt.OnnxParserFlag.REPORT_CAPABILITY_DLA
    parser.set_flag(dla)
    assert (parser.flags, parser.get_flag(dla)) == (0b101, True)
    parser.clear_flag(trt.OnnxParserFlag.NATIVE_INSTANCENORM)
    assert parser.flags == 0b100
    assert not parser.parse(adder())
    assert parser.get_error(0).code() == trt.ErrorCode.INVALID_VALUE
    assert parser.set_builder_config(network.builder.create_builder_config())


def test_queries():
    _, parser = new_parser()
    assert parser.parse(adder())
    assert parser.get_layer_output_tensor("sum", 0).name == "t"
    assert parser.get_layer_output_tensor("sum", 1) is parser.get_layer_output_tensor("absent", 0) is None
    assert (parser.supports_operator("Conv"), parser.supports_operator("Nonsense")) == (True, False)
    assert parser.get_used_vc_plugin_libraries() == []


def test_load_initializer_beats_missing_external_data(tmp_path):
    data, weights = saved(tmp_path, save_as_external_data=True).read_bytes(), W * 2
    network, parser = new_parser()
    assert not parser.load_initializer("w", weights.ctypes.data, weights.nbytes)
    assert parser.load_model_proto(data)
    assert not parser.load_model_proto(data)
    assert not parser.load_initializer("absent", weights.ctypes.data, weights.nbytes)
    assert not parser.load_initializer("w", weights.ctypes.data, weights.nbytes - 4)
    assert parser.load_initializer("w", W.ctypes.data, W.nbytes)
    assert parser.load_initializer("w", weights.ctypes.data, weights.nbytes)
    assert parser.parse_model_proto()
    np.testing.assert_array_equal(evaluate(network, X)["y"], -1 - weights)


def test_replace_stock_parser_passes_options_and_restores():
    stock, logger = trt.OnnxParser, Recorder()
    network, _ = new_parser()
    with onnx2trt_py.replace_stock_parser(trt, int64="narrow"):
        assert trt.OnnxParser(network, logger).parse(model_from("g (int64[1] x) => (int64[1] y) { y = Neg(x) }"))
    assert trt.OnnxParser is stock
    assert network.get_input(0).dtype == trt.int32


POLYGRAPHY = """
import sys, onnx2trt_py, tensorrt_rtx
sys.modules.setdefault("tensorrt", tensorrt_rtx)  # `inspect model` imports it by this name, whatever the parser.
from polygraphy.backend.trt import engine_bytes_from_network, network_from_onnx_bytes, network_from_onnx_path
from polygraphy.tools._main import main
good, bad = sys.argv[1:]
with onnx2trt_py.replace_stock_parser():
    for loaded in (network_from_onnx_path(good), network_from_onnx_bytes(open(good, "rb").read())):
        assert isinstance(loaded[2], onnx2trt_py.OnnxParser)
        assert engine_bytes_from_network(loaded).nbytes
    main(["inspect", "model", good, "--display-as", "trt", "--show", "layers"])
    main(["inspect", "capability", bad])
"""


def test_polygraphy_works_unchanged(tmp_path):
    pytest.importorskip("polygraphy")
    onnx.save(model_from(BROKEN), tmp_path / "bad.onnx")
    result = subprocess.run(
        [sys.executable, "-c", POLYGRAPHY, saved(tmp_path), tmp_path / "bad.onnx"],
        env={**os.environ, "POLYGRAPHY_USE_TENSORRT_RTX": "1", "PYTHONPATH": os.pathsep.join(sys.path)},
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    assert re.search(r"sum\s+\[Op: LayerType.ELEMENTWISE\]", result.stdout), result.stdout
    assert "Nonsense" in result.stdout
