import pickle
import queue
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import onnxruntime
import pytest
from helpers import model_from
from numpy.testing import assert_allclose, assert_array_equal
from onnxruntime.capi import onnxruntime_pybind11_state as theirs

from onnx2trt_py import InferenceSession, Onnx2TrtError
from onnx2trt_py.backend import cuda
from onnx2trt_py.engine.runtime import execution
from onnx2trt_py.session import engines

AFFINE = "g (float[n, 3] x) => (float[n, 3] y, float[n, 3] z) <float two = {2}> { y = Mul(x, two) z = Neg(x) }"


def floats(*shape):
    return np.random.default_rng(shape).standard_normal(shape).astype(np.float32)


@pytest.fixture
def both(device):
    """Gives a function that calls our session and onnxruntime's, and compares them."""

    def make(text, opset=20, **keywords):
        content = model_from(text, opset).SerializeToString()
        ours, reference = InferenceSession(content, device=device, **keywords), onnxruntime.InferenceSession(content)

        def call(**feeds):
            for found, expected in zip(ours.run(None, feeds), reference.run(None, feeds), strict=True):
                assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
                assert_allclose(found, expected, rtol=1e-4, atol=1e-5)

        call.session = ours
        return call

    return make


def test_metadata_is_onnxruntimes(device, builds):
    model = model_from(
        """g (float[n, 3, ?] x, int64 k, bool[1] flag, float[3] w) => (float[n, 3, ?] y, int64 m, bool[1] no)
        <float[3] w = {1, 2, 3}> { s = ReduceSum<keepdims=0>(w) y = Mul(x, s) m = Neg(k) no = Not(flag) }"""
    )
    model.producer_name, model.domain, model.doc_string, model.graph.doc_string = "maker", "org", "about", "graph's"
    onnx.helper.set_model_props(model, {"names": "{0: 'cat'}"})
    content = model.SerializeToString()
    ours, reference = InferenceSession(content, device=device), onnxruntime.InferenceSession(content)
    for method in ("get_inputs", "get_outputs", "get_overridable_initializers"):
        found, expected = ([(x.name, x.type, x.shape) for x in getattr(one, method)()] for one in (ours, reference))
        assert found == expected
    assert vars(ours.get_modelmeta()) == {
        name: getattr(reference.get_modelmeta(), name) for name in vars(ours.get_modelmeta())
    }
    assert (ours._model_path, ours._model_bytes, builds()) == (None, content, 0)


def test_providers_are_those_asked_for(device):
    session = InferenceSession(model_from(AFFINE), None, [("CUDAExecutionProvider", {"arena": 1})], device=device)
    assert session.get_providers() == ["CUDAExecutionProvider", "CPUExecutionProvider"]
    assert session.get_provider_options()["CUDAExecutionProvider"] == {"arena": "1", "device_id": "0"}
    session.set_providers(["CPUExecutionProvider"])
    assert session.get_providers() == ["CPUExecutionProvider"]


def test_outputs_come_in_the_order_asked_for_and_lists_are_converted(device):
    session = InferenceSession(model_from(AFFINE), device=device)
    z, y = session.run(["z", "y"], {"x": [[1, 2, 3]]})
    assert (z.tolist(), y.tolist(), y.dtype, y.flags.writeable) == ([[-1, -2, -3]], [[2, 4, 6]], np.float32, True)
    answers = queue.Queue()
    session.run_async(["z"], {"x": [[0, 1, 2]]}, lambda *answer: answers.put(answer), "mine")
    (z,), *rest = answers.get(timeout=60)
    assert (z.tolist(), rest) == ([[0, -1, -2]], ["mine", ""])


def test_varying_sizes_settle_after_a_few_builds(both, builds):
    call = both("g (float[n, 2, w] x) => (float[n, 2] y) { y = ReduceMean<axes=[2], keepdims=0>(x) }", 13)
    generator = np.random.default_rng(0)
    for _ in range(100):
        call(x=floats(int(generator.integers(1, 7)), 2, int(generator.integers(320, 3000))))
    assert 2 <= builds() <= 4


def test_a_decoder_whose_sizes_depend_on_each_other(both, builds):
    call = both(
        """g (float[1, s] x, float[1, p] past, float[1, t] mask) => (float[1, t] y, float[1, t] present) {
            present = Concat<axis=1>(past, x) y = Mul(present, mask) }"""
    )
    call(x=floats(1, 5), past=floats(1, 0), mask=floats(1, 5))
    for length in range(5, 100):
        call(x=floats(1, 1), past=floats(1, length), mask=floats(1, length + 1))
    assert builds() <= 4


def test_expected_shapes_need_one_build(both, builds):
    call = both(AFFINE, max_shapes={"n": 50})
    for rows in (3, 50, 1):
        call(x=floats(rows, 3))
    assert builds() == 1
    call(x=floats(51, 3))
    assert builds() == 2


def test_squeeze_without_axes(both, builds):
    call = both("g (float[a, b] x) => (y) { y = Squeeze(x) }")
    for shape in [(4, 5), (1, 5), (3, 6), (1, 7), (2, 1), (1, 1), (1, 6), (5, 5)]:
        call(x=floats(*shape))
    settled = builds()
    for shape in [(4, 5), (1, 4), (2, 1), (1, 1), (3, 3)]:
        call(x=floats(*shape))
    assert builds() == settled


def test_an_if_on_a_size_whose_branches_differ_in_rank(both):
    call = both(
        """g (float[n, 3] x) => (y) <int64 one = {1}, int64[1] first = {0}> {
            s = Shape<end=1>(x) is_one = Equal(s, one)
            y = If(is_one) <then_branch = a () => (t) { t = Squeeze(x, first) },
                            else_branch = b () => (e) { e = Neg(x) }> }"""
    )
    for rows in (1, 4, 6, 1, 2):
        call(x=floats(rows, 3))


RATES = """g (float[n] x, int64 rate) => (y) <int64 high = {16}, int64[2] wide = {-1, 4}, int64[3] deep = {-1, 1, 3}> {
    is_high = Equal(rate, high)
    y = If(is_high) <then_branch = a () => (t) { t = Reshape(x, wide) },
                     else_branch = b () => (e) { e = Reshape(x, deep) }> }"""


def test_an_if_on_a_scalar_gets_an_engine_for_each_value(both, builds):
    call = both(RATES)
    for length, rate in [(8, 16), (9, 8)] * 2:
        call(x=floats(length), rate=np.array(rate))
    assert builds() == 2


def test_a_counter_that_steers_an_if_stops_causing_builds(both, builds):
    call = both(
        """g (float[2] x, int64 step) => (float[2] y) <int64 five = {5}> { is_late = Greater(step, five)
            y = If(is_late) <then_branch = a () => (t) { t = Neg(x) }, else_branch = b () => (e) { e = Abs(x) }> }"""
    )
    for step in range(12):
        call(x=floats(2), step=np.array(step))
    assert builds() == 4


def test_values_that_decide_a_shape_are_learned_and_others_cost_nothing(both, builds):
    call = both(
        """g (float[1] x, int64[1] count, int64[1] shift) => (float[m] y) {
            wide = Expand(x, count) s = Cast<to=1>(shift) y = Add(wide, s) }"""
    )
    for count in (3, 4, 7, 1):
        call(x=floats(1), count=np.array([count]), shift=np.array([count**3]))
    assert builds() == 2


def test_inputs_that_an_operator_needs_as_constants(both):
    call = both('g (float[1, 1, 2, 2] x, float[4] scales) => (y) { y = Resize<mode="nearest">(x, , scales) }')
    for scale in (2, 3, 2):
        call(x=floats(1, 1, 2, 2), scales=np.float32([1, 1, scale, scale]))


def test_a_constant_that_keeps_changing_is_refused(device, monkeypatch):
    monkeypatch.setattr(engines, "_MOST_CONSTANTS", 2)
    session = InferenceSession(
        model_from("g (float[1] x, float[1] w) => (y) <float[1] w = {1}> { y = Mul(x, w) }"), device=device
    )
    for w in (2, 3, 2):
        assert session.run(None, {"x": [5], "w": [w]}) == [5 * w]
    with pytest.raises(theirs.Fail, match="'w' must be a constant, and has had 2 values"):
        session.run(None, {"x": [5], "w": [4]})


def test_ranks_that_the_model_leaves_open(both):
    call = both("g (float[] x, float s) => (y) { y = Add(x, s) }")
    call(x=floats(2, 3), s=floats())
    call(x=floats(4), s=floats())
    call(x=floats(), s=floats(1))


def test_one_name_may_stand_for_unequal_sizes(both):
    call = both("g (float[n] a, float[n] b) => (float[m] y) { y = Concat<axis=0>(a, b) }")
    for a, b in [(2, 2), (3, 3), (3, 4), (2, 2)]:
        call(a=floats(a), b=floats(b))


def test_an_initializer_may_be_overridden(both):
    call = both("g (float[2] x, float[2] w) => (float[2] y) <float[2] w = {1, 2}> { y = Mul(x, w) }")
    call(x=floats(2))
    call(x=floats(2), w=np.float32([5, 6]))
    call(x=floats(2), w=np.float32([7, 8]))
    call(x=floats(2))


LOOKUP = "g (int64[n] i) => (float[n] y) <float[3] table = {1, 2, 3}> { [embed] y = Gather(table, i) }"


@pytest.mark.parametrize(
    ("outputs", "feeds", "words"),
    [
        (None, {"i": np.array([3])}, "node 'embed'"),
        (None, {"i": np.int32([0])}, r"tensor\(int32\)"),
        (None, {"i": np.array([[0]])}, "Invalid rank"),
        (None, {"i": np.array([0]), "j": np.array([0])}, "Invalid input name: j"),
        (["z"], {"i": np.array([0])}, "Invalid output name: z"),
        (None, {}, "missing"),
    ],
)
def test_a_wrong_call_raises_what_onnxruntime_raises(device, outputs, feeds, words):
    content = model_from(LOOKUP).SerializeToString()
    with pytest.raises((ValueError, theirs.InvalidArgument)) as expected:
        onnxruntime.InferenceSession(content).run(outputs, feeds)
    session = InferenceSession(content, device=device)
    with pytest.raises(expected.type, match=words) as found:
        session.run(outputs, feeds)
    assert isinstance(pickle.loads(pickle.dumps(found.value)), expected.type)
    assert session.run(None, {"i": np.array([2])})[0] == 3


def test_sizes_that_do_not_fit_name_the_node_and_build_nothing(device, builds):
    model = model_from("g (float[a] x, float[b] z) => (float[a] y) { [total] y = Add(x, z) }")
    with pytest.raises(theirs.InvalidArgument, match="node 'total'"):
        InferenceSession(model, device=device).run(None, {"x": floats(2), "z": floats(3)})
    assert builds() == 0


def test_a_model_that_cannot_be_taken(device, tmp_path):
    with pytest.raises(theirs.NotImplemented, match="node 'odd'"):
        InferenceSession(model_from("g (float[] x) => (y) { [odd] y = local.Odd(x) }"), device=device)
    with pytest.raises(theirs.NotImplemented, match="'text'"):
        InferenceSession(model_from("g (string[1] text) => (string[1] y) { y = Identity(text) }"), device=device)
    with pytest.raises(theirs.NoSuchFile):
        InferenceSession(tmp_path / "absent.onnx", device=device)
    with pytest.raises(theirs.InvalidProtobuf):
        InferenceSession(b"<html>", device=device)


def test_without_a_gpu_nothing_runs_on_the_cpu_unasked(monkeypatch):
    monkeypatch.setattr(cuda, "has_driver", lambda: False)
    with pytest.raises(Onnx2TrtError, match="no NVIDIA driver"):
        InferenceSession(model_from(AFFINE))


def test_the_file_may_go_but_external_data_may_not_change(device, tmp_path):
    text = "g (float[n, 300] x) => (float[n, 300] y) { y = Add(x, w) }"
    onnx.save(model_from(text, w=floats(300)), tmp_path / "m.onnx", save_as_external_data=True, location="w")
    session = InferenceSession(tmp_path / "m.onnx", device=device)
    (tmp_path / "m.onnx").unlink()
    (tmp_path / "w").with_name("other").write_bytes(bytes(1200))
    assert_array_equal(session.run(None, {"x": np.zeros((1, 300), np.float32)})[0][0], floats(300))
    (tmp_path / "other").replace(tmp_path / "w")
    with pytest.raises(theirs.Fail, match="has changed"):
        session.run(None, {"x": floats(2, 300)})


def test_builds_keywords_show_in_the_metadata(device):
    session = InferenceSession(
        model_from(AFFINE), device=device, outputs=["z"], io_types={"x": "uint8"}, precision="fp16"
    )
    assert [(x.name, x.type) for x in session.get_inputs() + session.get_outputs()] == [
        ("x", "tensor(uint8)"),
        ("z", "tensor(float)"),
    ]
    assert session.run(None, {"x": np.uint8([[1, 2, 200]])})[0].tolist() == [[-1, -2, -200]]


def test_threads_share_a_subclass(device):
    class Doubler(InferenceSession):
        def __call__(self, x):
            return self.run(["y"], {"x": x})[0]

    session, inputs = Doubler(model_from(AFFINE), device=device), [floats(1 + n % 7, 3) + n for n in range(200)]
    with ThreadPoolExecutor(8) as pool:
        for x, y in zip(inputs, pool.map(session, inputs), strict=True):
            assert_array_equal(y, 2 * x)


def test_random_numbers_differ_from_call_to_call(device):
    session = InferenceSession(model_from("g (float[9] x) => (float[9] y) { y = RandomNormalLike(x) }"), device=device)
    assert not np.array_equal(*(session.run(None, {"x": floats(9)}) for _ in range(2)))


@pytest.mark.gpu
@pytest.mark.parametrize(
    "last",
    ["y = Tanh(c)", "z = Constant<value_float = 0.5>() k = Greater(c, z) y = NonZero(k)"],
    ids=["plain", "counted"],
)
def test_scratch_memory_follows_the_calls(both, builds, monkeypatch, last):
    monkeypatch.setattr(execution, "_LARGE_SCRATCH", 0)
    call = both(
        f"g (float[n, 64] x) => (y) {{ s = Sign(x) a = Transpose(s) b = MatMul(s, a) c = MatMul(b, s) {last} }}",
        max_shapes={"n": 30_000},
    )
    call(x=floats(30, 64))
    for rows in (700, 5, 900, 700, 30):
        call(x=floats(rows, 64))
    (engine,) = call.session._trt_engines._loaded
    assert builds() == 1
    assert engine.runner._scratch is None if "NonZero" in last else engine.runner._scratch.size < 1 << 26


@pytest.mark.gpu
@pytest.mark.self_check
def test_each_engine_is_checked_on_the_call(both, caplog):
    caplog.set_level("INFO")
    both(AFFINE)(x=floats(2, 3))
    assert "matches the CPU evaluator at sample 1" in caplog.text
