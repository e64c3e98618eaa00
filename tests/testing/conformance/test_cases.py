import json
from pathlib import Path

import numpy as np
import onnx
import pytest

from onnx2trt_py.testing.conformance.cases import case_names, load_case, operators_of


@pytest.mark.skipif(onnx.__version__ != "1.23.1", reason="scores are counted on onnx 1.23.1")
def test_the_node_suite_is_the_one_that_the_stock_parser_was_scored_on():
    stock = json.loads((Path(__file__).parents[2] / "stock-conformance.json").read_text())
    assert set(case_names("node")) == set(stock)


def test_model_suites_leave_out_strings_and_gradients():
    operators = {operator for name in case_names("simple") for operator in operators_of(name)}
    assert "SequenceInsert" in operators
    assert not operators & {"StringNormalizer", "Gradient"}
    assert "test_resnet50" in case_names("light")


def test_a_case_comes_back_from_the_archive_intact():
    case = load_case("test_add_bcast")
    assert [node.op_type for node in case.model.graph.node] == ["Add"]
    np.testing.assert_array_equal(case.feeds["x"] + case.feeds["y"], case.expected["sum"])
