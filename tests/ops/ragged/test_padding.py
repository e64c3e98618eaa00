"""Lengths that depend on data, outside loops: through `OnnxParser` and a plain builder, against onnxruntime."""

import numpy as np
import pytest
from helpers import counts_read, model_from, plain_engine
from ragged_nodes import CONSTANTS, OPERATORS

from onnx2trt_py.testing.compare import first_mismatch
from onnx2trt_py.testing.oracle import run_oracle

MORE_OPERATORS = {
    "unique": "s = Round(piece)  u, first, inverse, n = Unique(s)  a = Add(first, n)  r = Concat<axis = 0>(a, inverse)",
    "unique rows": "s = Sign(piece)  r = Unique<axis = 0, sorted = 0>(s)",
    "one hot": "at = ArgMax<axis = 1, keepdims = 0>(piece)  on = Slice(gain, v0, v2)  r = OneHot<axis = 0>(at, i5, on)",
    "rows that move as one": """at = ArgMax<axis = 1>(piece)  first = Slice(at, v0, v1)  wide = Tile(piece, many)
        row = Slice(wide, v0, v1)  size = Shape(row)  all = Expand(first, size)  table2 = Tile(x, many)
        r = ScatterElements(table2, all, row)""",
    "a slice from a late start": "r = Slice(x, length, far)",
    "three lengths": "a = Slice(piece, v1, v4)  b = Slice(piece, tail, far)  r = Concat<axis = 0>(a, piece, b)",
    "reductions": """s = ReduceSum(piece, v0)  m = ReduceMax(piece)  l = ReduceL2(piece, v1)  a = ReduceMean(piece, v0)
        r = Sum(s, m, l, a)""",
}
ALL_OPERATORS = {name: nodes for name, nodes in OPERATORS.items() if name != "range of trips"} | MORE_OPERATORS


def with_piece(nodes, rows="N"):
    constants = CONSTANTS.replace("<", "<int64[2] many = {1, 16}, ", 1)
    return f"""g (float[{rows},4] x, bool[{rows}] keep) => (r) {constants} {{
        piece = Compress<axis = 0>(x, keep)  length = Shape<end = 1>(piece)  hi = Identity(length)  {nodes} }}"""


def rows_kept(rows, share):
    random = np.random.default_rng(rows)
    return {"x": random.standard_normal((rows, 4), np.float32), "keep": random.random(rows) < share}


def assert_right(model, feeds, profile=None, tolerance=1e-4, **options):
    """Gives the network."""
    model = model_from(model) if isinstance(model, str) else model
    network, results = plain_engine(model, feeds, profile, **options)
    for feed, found in zip(feeds, results, strict=True):
        assert not first_mismatch(found, run_oracle(model, feed)[1], rtol=tolerance, atol=tolerance)
    return network


@pytest.mark.parametrize("name", ALL_OPERATORS)
def test_operators_keep_the_length_on_the_gpu(name):
    network = assert_right(with_piece(ALL_OPERATORS[name], 300), [rows_kept(300, share) for share in (0.02, 0.5, 1)])
    assert counts_read(network) <= sum(size < 0 for size in network.get_output(0).shape), name


@pytest.mark.parametrize("name", ALL_OPERATORS)
def test_operators_on_a_dynamic_number_of_rows(name):
    assert_right(with_piece(ALL_OPERATORS[name]), [rows_kept(300, 0.9), rows_kept(20, 0.3)])
