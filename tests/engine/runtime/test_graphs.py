"""Calls that repeat become CUDA graphs, and each still gives its own result."""

import numpy as np
import pytest
from helpers import model_from
from numpy.testing import assert_array_equal

from onnx2trt_py import Engine, InferenceSession, build
from onnx2trt_py.engine.runtime.runner import run_on_arrays

pytestmark = pytest.mark.gpu
SUMS = "g (float[n,8] x) => (y) <int64 axis = {0}> { s = CumSum(x, axis)  y = Neg(s) }"
LOOP = """g (float[4] x) => (y) <bool go = {1}, float two = {2}, float limit = {100}> {
    y = Loop("", go, x) <body = b (int64 i, bool on, float[4] v) => (bool again, float[4] w) {
        w = Mul(v, two)  top = ReduceMax<keepdims = 0>(w)  again = Less(top, limit) }> }"""


def test_a_graph_is_captured_once_a_call_repeats_and_dropped_for_other_shapes():
    execution, captured = build(model_from(SUMS), max_shapes={"n": 9})._started(), []
    for call, rows in enumerate([4, 4, 4, 4, 9, 4, 4, 4, 2]):
        x = np.full((rows, 8), call, np.float32)
        assert_array_equal(run_on_arrays(execution, {"x": x})["y"], -x.cumsum(0))
        captured.append(execution._replay._graph is not None)
    assert np.flatnonzero(captured).tolist() == [2, 3, 7]


def test_a_loop_takes_each_calls_own_trips():
    execution = build(model_from(LOOP))._started()
    for start, end in [(1, 128), (1, 128), (1, 128), (25, 100), (3, 192), (1, 128)]:
        assert_array_equal(run_on_arrays(execution, {"x": np.full(4, start, np.float32)})["y"], [end] * 4)


@pytest.mark.parametrize("options", [{}, {"cuda_graphs": False}])
def test_an_engine_takes_graphs_unless_told_not_to(tmp_path, options):
    build(model_from(SUMS), shapes={"n": 3}).save(tmp_path / "e")
    engine = Engine.load(tmp_path / "e", **options)
    for call in range(80):
        assert_array_equal(engine(x=np.full((3, 8), call, np.float32))["y"][:, 0], -call * np.arange(1, 4))
    assert (engine._execution._replay is None) == bool(options)


def test_random_numbers_differ_from_call_to_call():
    engine = build(model_from("g (float[64] x) => (y) { y = RandomUniformLike(x) }"))
    assert len({engine(x=np.zeros(64, np.float32))["y"].tobytes() for _ in range(6)}) == 6


def test_shape_inputs_are_read_at_each_call():
    engine = build(
        model_from("g (float[1] x, int64[1] n) => (y) { y = Expand(x, n) }"),
        min_shapes={"n": (1,)},
        max_shapes={"n": (9,)},
    )
    for call, count in enumerate([3, 3, 3, 3, 7, 3]):
        assert_array_equal(engine(x=np.float32([call]), n=np.array([count]))["y"], [call] * count)


def test_cuda_tensors_give_their_own_results_whether_they_stay_or_move():
    torch = pytest.importorskip("torch")
    engine, streams = build(model_from(SUMS), shapes={"n": 3}), [torch.cuda.Stream(), torch.cuda.Stream()]
    x, kept = torch.zeros(3, 8, device="cuda"), {}
    for call in range(150):
        with torch.cuda.stream(streams[call // 5 % 2]):
            x = x.fill_(call) if call % 70 else torch.full((3, 8), float(call), device="cuda")
            y = engine(x=x)["y"]
            assert y[:, 0].tolist() == [-call, -2 * call, -3 * call]
        if call % 30 == 0:
            kept[call] = y
        del y  # Its memory then serves the next call, which so repeats this one.
    assert engine._execution._replay._graph is not None
    assert {call: -y[0, 0].item() for call, y in kept.items()} == {call: call for call in kept}


def test_a_session_gives_each_repeated_call_its_own_result(tmp_path, monkeypatch):
    monkeypatch.setenv("ONNX2TRT_PY_CACHE", str(tmp_path))
    session = InferenceSession(model_from(SUMS).SerializeToString())
    for call, rows in enumerate([4] * 70 + [3] * 5 + [4] * 5):
        x = np.full((rows, 8), call, np.float32)
        assert_array_equal(session.run(None, {"x": x})[0], -x.cumsum(0))
