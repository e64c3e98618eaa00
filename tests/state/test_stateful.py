"""What a caller can do with the state."""

import gc
from dataclasses import replace

import numpy as np
import onnx
import pytest
from decoding import HandedBack
from helpers import model_from
from numpy.testing import assert_allclose
from state_models import OBSTACLES, decoder, lstm

from onnx2trt_py import Engine, InferenceSession, Onnx2TrtError, build
from onnx2trt_py.bindings.ports import _read_note
from onnx2trt_py.engine.history import window_for
from onnx2trt_py.engine.runtime.device import Buffer
from onnx2trt_py.errors import UsageError
from onnx2trt_py.settings.state import WINDOW_INPUT
from onnx2trt_py.testing import verify

IDS = np.random.default_rng(0).integers(0, 100, (2, 8))
MASK = np.array([[1] * 8, [0, 0] + [1] * 6])


@pytest.fixture(scope="module", params=["in place", "copied"])
def engine(request, built):
    model = decoder() if request.param == "in place" else decoder(OBSTACLES["needs their length as a size"])
    engine = built(model, state="auto", max_shapes={"past": 8, "batch": 2}, runtime_checks=True)
    assert (WINDOW_INPUT in engine.inputs) == (request.param == "in place")
    return engine


@pytest.fixture
def run(engine):
    run = engine.stateful()
    run(input_ids=IDS[:, :5], attention_mask=MASK[:, :5])
    return run


@pytest.fixture(scope="module")
def whole():
    """onnxruntime's result for all eight tokens at once."""
    empty = dict.fromkeys(["past_key", "past_value"], np.zeros((2, 2, 0, 16), np.float32))
    positions = np.maximum(MASK.cumsum(1) - 1, 0)
    return HandedBack(decoder(), {}, empty)(input_ids=IDS, attention_mask=MASK, position_ids=positions)


def goes_on(run, whole):
    start = run.length
    assert_allclose(run(input_ids=IDS[:, start:])["y"], whole["y"][:, start:], atol=1e-4)


def test_the_state_has_the_models_shapes(run, whole):
    state = run.state
    assert (run.length, list(state["attention_mask"][1])) == (5, [0, 0, 1, 1, 1])
    assert_allclose(state["past_key"], whole["present_key"][:, :, :5], atol=1e-5)
    state["past_key"][:] = 0
    goes_on(run, whole)


def test_several_are_independent(engine, run, whole):
    other = engine.stateful()
    other(input_ids=[[3, 4]])
    goes_on(run, whole)
    assert other.length == 2


def test_a_state_can_be_set_with_its_rows_in_another_order(engine, run, whole):
    other = engine.stateful()
    other.state = {name: array[::-1] for name, array in run.state.items()}
    assert_allclose(other(input_ids=IDS[::-1, 5:])["y"], whole["y"][::-1, 5:], atol=1e-4)


def test_rewinding_forgets_even_a_nan(run, whole):
    state = run.state
    state["past_value"][:, :, 3:] = np.nan
    run.state = state
    run.rewind(3)
    assert_allclose(run(input_ids=IDS[:, 3:4])["y"], whole["y"][:, 3:4], atol=1e-4)
    with pytest.raises(UsageError, match="from 0 to 4, not 5"):
        run.rewind(5)


def test_after_a_reset_the_batch_may_change(run, whole):
    with pytest.raises(Onnx2TrtError, match=r"call reset\(\)"):
        run(input_ids=IDS[:1, 5:])
    run.reset()
    assert (run.length, run.state) == (0, {})
    assert_allclose(run(input_ids=IDS[:1])["y"], whole["y"][:1], atol=1e-4)


@pytest.mark.parametrize(
    ("feeds", "message"),
    [
        ({"input_ids": IDS[:, :4]}, "room for 8 tokens, and this call would make it 9"),
        ({"input_ids": [[1, 2, 100]] * 2}, "run-time check failed"),
        ({"input_ids": IDS[:, :1], "attention_mask": MASK[:, :3]}, r"needs \[2, 6\] for all tokens, or \[2, 1\]"),
        ({"input_ids": IDS[:, :1], "past_key": 0}, "state is given through"),
        ({"input_ids": IDS[0]}, "has shape"),
        ({}, "no value was given for 'input_ids'"),
    ],
)
def test_the_state_survives_a_call_that_fails(run, whole, feeds, message):
    with pytest.raises(Onnx2TrtError, match=message):
        run(feeds)
    assert_allclose(run(input_ids=IDS[:, 5:6])["y"], whole["y"][:, 5:6], atol=1e-4)


def test_a_mask_may_cover_only_the_new_tokens(engine, whole):
    run = engine.stateful()
    for start in (0, 1, 2):
        run(input_ids=IDS[:, start : start + 1], attention_mask=MASK[:, start : start + 1])
    goes_on(run, whole)


def test_nothing_follows_from_a_mask_of_floats(built):
    run = built(decoder(), state="auto", max_shapes={"past": 8}, io_types={"attention_mask": "float32"}).stateful()
    with pytest.raises(Onnx2TrtError, match="no value was given for 'attention_mask'"):
        run(input_ids=[[1]])
    with pytest.raises(Onnx2TrtError, match="no value was given for 'position_ids'"):
        run(input_ids=[[1]], attention_mask=[[1.0]])


def test_positions_of_ones_own_must_be_given_from_then_on(run):
    run(input_ids=IDS[:, 5:6], position_ids=[[5], [3]])
    run(input_ids=IDS[:, 6:7], position_ids=[[20], [20]])
    with pytest.raises(Onnx2TrtError, match="no value was given for 'position_ids'"):
        run(input_ids=IDS[:, 7:])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda state: state | {"past": 0}, "the state has no 'past'"),
        (lambda state: {"past_key": state["past_key"]}, "needs 'past_value' too"),
        (lambda state: state | {"past_key": state["past_key"][0]}, "has shape"),
        (lambda state: {name: np.repeat(x, 2, -2) for name, x in state.items() if x.ndim == 4}, "the state has 10"),
    ],
)
def test_a_wrong_state_is_refused(run, whole, change, message):
    with pytest.raises(UsageError, match=message):
        run.state = change(run.state)
    goes_on(run, whole)


@pytest.mark.parametrize(("precision", "tolerance"), [(None, 1e-5), ("fp16", 5e-3)])
def test_recurrent_state(built, precision, tolerance):
    pairs = {"h": "hn", "c": "cn"}
    run = built(lstm(), state=pairs, max_shapes={"n": 2, "batch": 3}, precision=precision).stateful()
    for batch in (3, 1):
        reference = HandedBack(lstm(), pairs, dict.fromkeys(pairs, np.zeros((1, batch, 8), np.float32)))
        for step in range(4):
            x = np.random.default_rng(step).standard_normal((1 + step % 2, batch, 4), np.float32)
            assert_allclose(run(x=x)["y"], reference(x=x)["y"], atol=tolerance)
        assert run.state["c"].dtype == np.float32  # The cell has no bound, and no node rounds it.
        with pytest.raises(UsageError, match="keeps no history"):
            run.rewind(0)
        run.reset()
    run.state = {"h": reference.state["h"], "c": reference.state["c"]}
    assert_allclose(run(x=x)["y"], reference(x=x)["y"], atol=tolerance)


def test_a_sum_that_no_node_rounds_stays_in_float32(built):
    text = "g (float[4] x, float[4] total) => (y, more) { more = Add(total, x)  y = Sqrt(more) }"
    run = built(model_from(text), state={"total": "more"}, precision="fp16").stateful()
    assert_allclose([run(x=[40_000] * 4)["y"][0] for _ in range(4)], np.sqrt([4e4, 8e4, 12e4, 16e4]), rtol=1e-6)


@pytest.mark.parametrize("why", ["samples", "keep_fp32", None])
def test_state_has_the_type_of_its_nodes(built, why):
    text = "g (float[1,16] x, float[1,16] h) => (y, hn) { hn = MatMul(x, w)  y = MatMul(h, w) }"
    model, x = model_from(text, w=np.eye(16, dtype=np.float32) * 4), np.full((1, 16), 30_000 if why else 3, np.float32)
    options = {"samples": [{"x": x, "h": 4 * x}], "keep_fp32": ["MatMul"]}
    engine = built(model, state={"h": "hn"}, precision="fp16", tf32=False, **({why: options[why]} if why else {}))
    run = engine.stateful()
    assert engine.inputs["h"].dtype == (np.float32 if why else np.float16)
    assert [run(x=x)["y"][0, 0] for _ in range(2)] == [0, 16 * x[0, 0]]


def test_a_counter_of_integers(built):
    text = "g (int64[1] x, int64[1] count) => (y, more) { more = Add(count, x)  y = Neg(more) }"
    run = built(model_from(text), state={"count": "more"}, precision="fp16").stateful()
    assert [run(x=[step])["y"].item() for step in (1, 2, 2**40)] == [-1, -3, -3 - 2**40]


def test_windows():
    lengths = [1, 256, 257, 1025, 3001, 4097, 4999]
    assert [window_for(length, 5000) for length in lengths] == [256, 256, 512, 1536, 3072, 5000, 5000]


def test_the_engines_name_holds_the_layout(engine):
    bindings = engine._signature.bindings
    names = sorted(port.name for port in (*bindings.inputs, *bindings.written))
    found = _read_note(bindings.note(), names)[2]
    assert found == replace(bindings.state, obstacle="", shares_weights=False)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"state": "auto"}, "no input named past"),
        ({"state": "h=hn"}, "state takes"),
        ({"state": {"hh": "hn"}}, "no input 'hh'; near names are 'h'"),
        ({"state": {"h": "out"}}, "no output 'out'"),
        ({"state": {"h": "hn", "c": "hn"}}, "paired with several"),
        ({"state": {"h": "hn"}, "io_types": {"h": "fp16", "hn": "bf16"}}, "need one type"),
        ({"state": {"h": "hn"}, "max_shapes": {"bach": 2}}, "no dynamic dimension is named 'bach'"),
        ({"state": {"h": "hn"}, "max_shapes": {"z": (1,)}}, "no input is named 'z'"),
        ({"state": {"h": "hn"}, "refit": True}, "cannot be combined with refit"),
    ],
)
def test_wrong_settings(keywords, message):
    with pytest.raises(UsageError, match=message):
        build(lstm(), device="cpu", **keywords)


def test_auto_does_not_guess():
    model = decoder()
    with pytest.raises(UsageError, match=r"max_shapes=\{'past': 4096\}"):
        build(model, state="auto")
    del model.graph.output[2]
    with pytest.raises(UsageError, match="'past_value' needs one output such as 'present_value'"):
        build(model, state="auto")


def test_only_build_takes_state(built):
    with pytest.raises(UsageError, match="leave out state"):
        verify(lstm(), state={"h": "hn"})
    with pytest.raises(UsageError, match="use build"):
        InferenceSession(lstm().SerializeToString(), device="cpu", state={"h": "hn"})
    with pytest.raises(UsageError, match="has no state"):
        built(model_from("g (float[1] x) => (y) { y = Neg(x) }")).stateful()


def test_the_command(cli):
    onnx.save(decoder(), "m.onnx")
    line = "build m.onnx -o m.engine --max-shapes past_*:2x2x16x16 --state"
    report = cli(f"{line} past_key=present_key,past_value=present_value --json")
    assert report["bindings"]["state"]["room"] == 16 and report["profiles"][1]["input_ids"]["max"] == [2, 16]
    assert "extended in place: 'past_key' from 'present_key'" in cli("inspect m.engine")
    assert "INPUT=OUTPUT" in cli(f"{line} past_key", status=2)


@pytest.mark.gpu
def test_a_loaded_engine_keeps_its_state(engine, whole, tmp_path):
    engine.save(tmp_path / "m.engine")
    run = Engine.load(tmp_path / "m.engine").stateful()
    run(input_ids=IDS[:, :5], attention_mask=MASK[:, :5])
    goes_on(run, whole)


@pytest.mark.gpu
def test_steps_and_resets_leak_nothing(engine):
    run, held = engine.stateful(), []
    for _ in range(30):
        run.reset()
        for _ in range(8):
            run(input_ids=IDS[:, :1])
        held.append(sum(one.size for one in gc.get_objects() if isinstance(one, Buffer)))
    assert held[-1] <= held[2]
