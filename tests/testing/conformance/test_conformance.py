"""Every one of ONNX's cases is right, or is listed with the reason why not."""

import os
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

from onnx2trt_py.engine.gpu import find_gpu
from onnx2trt_py.testing import check
from onnx2trt_py.testing.conformance.cases import SUITES, case_names, load_case
from onnx2trt_py.testing.conformance.page import page_of
from onnx2trt_py.testing.conformance.refusals import read_misses, read_refusals, surprises
from onnx2trt_py.testing.conformance.verdicts import REFUSALS, run_cases

ROOT = Path(__file__).parents[3]
MISSES = read_misses(ROOT / "tests/conformance-misses.json")
IS_SCORED_RELEASE = onnx.__version__ == "1.23.1"
UPDATE = """
After a change that is meant, run:
  python -m onnx2trt_py.testing.conformance --suite all --update-refusals tests/conformance-refusals.json
  python -m onnx2trt_py.testing.conformance.page"""


@pytest.mark.parametrize("suite", SUITES)
def test_suite(trt, suite):
    names = case_names(suite)
    workers = min(os.cpu_count() or 1, 1 + len(names) // 200)
    gpu = find_gpu(trt).usable
    verdicts = dict(run_cases(names, gpu=gpu, workers=workers))
    assert set(verdicts) == set(names)
    listed = read_refusals(ROOT / "tests/conformance-refusals.json")
    if not IS_SCORED_RELEASE:  # Other releases have other cases, which may be refused but not wrong.
        listed = {name: verdict.detail for name, verdict in verdicts.items() if verdict.kind in REFUSALS}
    lines = surprises(verdicts, listed, MISSES, gpu=gpu)
    assert not lines, "\n".join([f"{len(lines)} unexpected verdicts:", *lines[:100], UPDATE])


def second_opinion(case):
    """From numpy's arithmetic where onnxruntime is inexact or lacks the operator."""
    operator, x = case.model.graph.node[0].op_type, next(iter(case.feeds.values()))
    if operator == "DFT":
        exact = np.fft.ifft(x.astype(np.float64) @ [1, 1j], axis=1)
        return np.stack([exact.real, exact.imag], -1).astype(x.dtype)
    if operator == "Log1p":
        with np.errstate(divide="ignore"):
            return np.log1p(x.astype(np.float32)).astype(x.dtype)
    return onnxruntime.InferenceSession(case.model.SerializeToString()).run(None, case.feeds)[0]


@pytest.mark.parametrize("name", MISSES)
def test_a_listed_miss_matches_a_second_opinion_within_the_cases_own_tolerance(name):
    case = load_case(name)
    expected = dict.fromkeys(case.expected, second_opinion(case))
    check(case.model, case.feeds, expected, rtol=case.rtol, atol=case.atol, dynamic=False)


@pytest.mark.skipif(not IS_SCORED_RELEASE, reason="scores are counted on onnx 1.23.1")
def test_the_operators_page_is_current():
    is_current = (ROOT / "docs/operators.md").read_text(encoding="utf-8") == page_of(ROOT)
    assert is_current, f"docs/operators.md is out of date.{UPDATE}"
