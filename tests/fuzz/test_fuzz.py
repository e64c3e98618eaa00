from pathlib import Path

import numpy as np
import pytest
from plain_builder import parse

from fuzz.campaign import verdicts
from fuzz.cases import Case, judge
from fuzz.graphs import Graph
from fuzz.shrinking import shrink
from fuzz.steps import STEPS, draw
from onnx2trt_py.testing.models import as_model


@pytest.mark.parametrize("seed", range(12))
def test_a_random_graph_is_right(seed):
    assert (verdict := judge(draw(seed))).outcome == "right", verdict.detail


def test_a_seed_names_one_case_with_sizes_on_both_sides_of_256(tmp_path):
    first, again = draw(3), draw(3)
    assert first.model == again.model != draw(4).model
    first.save(tmp_path / "case.onnxtxt")
    np.testing.assert_equal(Case.load(tmp_path / "case.onnxtxt").expected(), again.expected())
    assert any(max(bounds.min) < 256 < max(bounds.max) for bounds in first.profile().values())


@pytest.mark.parametrize("step", dict.fromkeys(STEPS), ids=lambda step: step.__name__)
def test_each_step_fits_some_tensor(step):
    """A step with a mistake in it would just never be drawn."""
    assert any(Graph(seed).try_step(step) for seed in range(40))


def test_a_wrong_value_is_found_and_shrunk_to_its_node(monkeypatch):
    text = """g (float[N,4] x) => (y, z) { a = Neg(x) b = Abs(a) c = Relu(b) y = Add(c, x) z = Transpose(a) }"""
    case = Case(as_model(text)[0], [{"x": np.ones((rows, 4), np.float32)} for rows in (2, 300)])

    def with_a_fault(model):
        return parse(type(model).FromString(model.SerializeToString().replace(b"Abs", b"Exp")))

    monkeypatch.setattr("fuzz.cases.parse", with_a_fault)
    assert judge(case).outcome == "wrong"
    *_, smallest = shrink(case, lambda one: judge(one).outcome == "wrong")
    assert [node.op_type for node in smallest.model.graph.node] == ["Abs"]


def test_saved_cases_run_in_workers(tmp_path):
    case = Case(as_model("g (float[N] x) => (y) { y = Neg(x) }")[0], [{"x": np.ones(n, np.float32)} for n in (2, 9)])
    case.save(path := tmp_path / "case.onnxtxt")
    assert [verdict.outcome for _, verdict in verdicts([str(path)], jobs=1)] == ["right"]


@pytest.mark.parametrize("path", sorted(Path(__file__).parent.glob("found/*.onnxtxt")), ids=lambda path: path.stem)
def test_a_graph_that_once_failed_is_right(path):
    assert (verdict := judge(Case.load(path))).outcome == "right", verdict.detail
