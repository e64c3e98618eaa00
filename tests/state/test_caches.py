"""Caches that grow, against onnxruntime with the state handed back."""

import numpy as np
import onnx
import pytest
from decoding import HandedBack, decoding_error, with_empty_caches
from helpers import model_from
from numpy.testing import assert_allclose, assert_array_equal
from state_models import ATTENTIONS, OBSTACLES, PAIRS, decoder, exported, weights

from onnx2trt_py import Onnx2TrtError, build
from onnx2trt_py.backend import features
from onnx2trt_py.backend.quirks import Quirk
from onnx2trt_py.compiler.compile import compile
from onnx2trt_py.compiler.self_check.cases import Reference, inputs_for
from onnx2trt_py.evaluator.compare import relative_error
from onnx2trt_py.settings.record import Settings
from onnx2trt_py.settings.state import LENGTH_INPUT, WINDOW_INPUT

SIZES = {"past": 40, "batch": 2}


def is_in_place(engine):
    return WINDOW_INPUT in engine.inputs


@pytest.mark.parametrize("kind", ATTENTIONS)
def test_each_form_of_attention(built, kind):
    model = decoder(ATTENTIONS[kind])
    engine = built(model, state="auto", max_shapes=SIZES)
    assert is_in_place(engine)
    assert decoding_error(engine.stateful(), with_empty_caches(model, PAIRS, 2), 2) < 1e-4


@pytest.mark.parametrize("name", ["llama_dynamo", "mistral_torchscript", "opt_dynamo", "gemma2_dynamo"])
def test_exported_decoders(built, name):
    model = exported(name)
    batch, _, past, _ = (dim.dim_param for dim in model.graph.input[2].type.tensor_type.shape.dim)
    engine = built(model, state="auto", max_shapes={past: 40, batch: 3})
    assert is_in_place(engine)
    reference = with_empty_caches(model, {"past_0": "present_0", "past_1": "present_1"}, 3)
    assert decoding_error(engine.stateful(), reference, 3, steps=8) < 1e-4


@pytest.mark.parametrize(("precision", "dtype", "tolerance"), [("fp16", "float16", 1e-2), ("bf16", "bfloat16", 5e-2)])
def test_in_16_bits(built, precision, dtype, tolerance):
    engine = built(model := decoder(), state="auto", max_shapes=SIZES, precision=precision)
    assert is_in_place(engine) and engine.inputs["past_key"].dtype.name == dtype
    assert decoding_error(engine.stateful(), with_empty_caches(model, PAIRS, 2), 2, steps=4) < tolerance


@pytest.mark.parametrize("kind", ATTENTIONS)
def test_the_steps_of_a_single_sequence_in_16_bits(built, kind):
    """They have an attention of their own, over blocks of keys. The room ends inside a block."""
    engine = built(model := decoder(ATTENTIONS[kind]), state="auto", max_shapes={"past": 300}, precision="fp16")
    run, reference, total = engine.stateful(), with_empty_caches(model, PAIRS, 1), 0
    for count in (1, 130, 1, 160, 1):
        ids, total = np.random.default_rng(total).integers(0, 100, (1, count)), total + count
        mask, positions = np.int64([np.arange(total) % 7 != 3]), np.arange(total - count, total)[None]
        feeds = {"input_ids": ids, "attention_mask": mask, "position_ids": positions}
        assert relative_error(run(feeds)["y"], reference(**feeds)["y"]) < 1e-2


def test_a_quantized_decoder_gives_what_it_gives_without_state(built):
    empty = dict.fromkeys(PAIRS, np.zeros((1, 2, 0, 16), np.float32))
    fixed = {"attention_mask": np.ones((1, 20), np.int64), "position_ids": np.arange(20)[None]}
    samples = [{"input_ids": ids} | fixed | empty for ids in np.random.default_rng(0).integers(0, 100, (8, 1, 20))]
    options = {"precision": "int8", "samples": samples}
    engine = built(decoder(), state="auto", max_shapes=SIZES, **options)
    plain = built(decoder(), shapes={"n": 20, "total": 20, "past": 0, "batch": 1}, **options)
    assert is_in_place(engine)
    assert relative_error(engine.stateful()(input_ids=samples[0]["input_ids"])["y"], plain(samples[0])["y"]) < 3e-3


def test_a_step_has_no_size_that_depends_on_data_and_fuses_its_attention():
    settings = Settings.of({"state": "auto", "max_shapes": {"s8": 1024}, "precision": "fp16", "device": "cpu"})
    compiled = compile(exported("llama_dynamo"), settings)
    plan = bytes(compiled.plan.content)
    assert b"trainStation" not in plan and b"_mha_" in plan and b"SlicReshRepl" not in plan
    assert [each["input_ids"].max for each in compiled.signature.profiles] == [(1, 1), (1, 1024)]


@pytest.mark.parametrize("precision", [None, "fp16"])
def test_both_profiles_share_one_copy_of_the_weights(precision):
    text = """g (float[1, n, 1024] x, float[1, 1, past, 1024] past_key) => (y, present_key) <int64[1] second = {1}> {
        k = MatMul(x, a)  q = MatMul(x, b)  y = MatMul(q, c)
        new = Unsqueeze(k, second)  present_key = Concat<axis = 2>(past_key, new) }"""
    given = weights(**dict.fromkeys("abc", (1024, 1024)))
    model, x = model_from(text, **given), np.ones((1, 2, 1024), np.float32)
    engine = build(model, state="auto", max_shapes={"past": 8}, precision=precision, device="cpu")
    size = sum(one.size for one in given.values()) * engine.inputs["past_key"].dtype.itemsize
    assert len(engine.profiles) == 2 and size < len(engine._plan.content) < 1.25 * size
    assert relative_error((run := engine.stateful())(x=x)["y"], x @ given["b"] @ given["c"]) < 2e-3
    assert relative_error(run.state["past_key"][0], x @ given["a"]) < 2e-3


def test_the_padding_may_become_nan_on_its_way_to_the_attention(built):
    """The ratio is 1 for every token, and 0 / 0 behind them."""
    ratios = "r = Div(present_value, present_value)  u = Mul(present_value, r)  o = MatMul(w, u)"
    model = decoder(ATTENTIONS["spelled out"].replace("o = MatMul(w, present_value)", ratios))
    engine = built(model, state="auto", max_shapes=SIZES)
    assert is_in_place(engine)
    assert decoding_error(engine.stateful(), with_empty_caches(model, PAIRS, 2), 2, steps=2) < 1e-4


def test_a_file_with_one_name_for_all_lengths(built):
    model = decoder()
    for dim in (dim for port in model.graph.input for dim in port.type.tensor_type.shape.dim):
        if dim.dim_param not in ("", "batch"):
            dim.dim_param = "sequence"
    engine = built(model, state="auto", max_shapes={"batch": 2, "past sequence": 9})
    assert is_in_place(engine)
    assert decoding_error(engine.stateful(), with_empty_caches(model, PAIRS, 2), 2, steps=2) < 1e-4


def test_across_windows(built):
    engine = built(model := decoder(), state="auto", max_shapes={"past": 600})
    run, reference, total = engine.stateful(), with_empty_caches(model, PAIRS, 1), 0
    for count in (254, 1, 1, 1, 255, 1, 87):
        ids, total = np.random.default_rng(total).integers(0, 100, (1, count)), total + count
        given = {"attention_mask": np.ones((1, total), np.int64), "position_ids": np.arange(total - count, total)[None]}
        assert_allclose(run(input_ids=ids)["y"], reference(input_ids=ids, **given)["y"], atol=1e-4)


@pytest.mark.parametrize("reason", OBSTACLES)
def test_what_cannot_be_proved_is_copied(built, caplog, reason):
    model = decoder(OBSTACLES[reason])
    engine = built(model, state=PAIRS, max_shapes=SIZES)
    assert not is_in_place(engine) and reason in caplog.text
    assert decoding_error(engine.stateful(), with_empty_caches(model, PAIRS, 2), 2, steps=4) < 1e-4


def test_a_release_without_the_layer_copies(built, trt, caplog, monkeypatch):
    monkeypatch.setattr(features, "missing_features", lambda _: {features.Feature.KV_CACHE_UPDATE})
    assert not is_in_place(built(decoder(), state="auto", max_shapes=SIZES))
    assert "has no layer for that" in caplog.text


def test_lengths_stay_padded_where_tensorrt_has_its_own_layers_for_them(built):
    with Quirk.NO_NON_ZERO_KERNEL.forced(on=False):
        assert is_in_place(built(decoder(), state="auto", max_shapes=SIZES))


GROUPED = """g (int64[batch, n] input_ids, int64[batch, total] attention_mask,
        float[batch, 1, past, size] past_key, float[batch, 1, past, size] past_value) => (y, present_key, present_value)
    <int64[1] second = {1}, int64 one = {1}> {
    qkv = Gather(table, input_ids)  counts = ReduceSum<keepdims = 0>(attention_mask, second)  wide = Sub(counts, one)
    last = Cast<to = 6>(wide)  shape = Shape(attention_mask)  width = Gather(shape, one)  total = Cast<to = 6>(width)
    y, present_key, present_value = com.microsoft.GroupQueryAttention
        <num_heads = 2, kv_num_heads = 1, do_rotary = 1, local_window_size = 6>
        (qkv, , , past_key, past_value, last, total, cos, sin) }"""


def test_group_query_attention_with_padding_at_the_end(built):
    angles = np.arange(40, dtype=np.float32)[:, None] / np.arange(1, 9, dtype=np.float32)
    model = model_from(GROUPED, cos=np.cos(angles), sin=np.sin(angles), **weights(table=(100, 64)))
    model.opset_import.append(onnx.helper.make_opsetid("com.microsoft", 1))
    engine = built(model, state="auto", max_shapes=SIZES)
    assert is_in_place(engine)
    run, reference = engine.stateful(), with_empty_caches(model, PAIRS, 2, head_size=16)
    mask = np.array([[1, 1, 1, 1], [1, 1, 0, 0]])
    ids = np.arange(8).reshape(2, 4)
    found, expected = (one(input_ids=ids, attention_mask=mask)["y"] for one in (run, reference))
    assert_allclose(found[mask == 1], expected[mask == 1], atol=1e-4)
    for step in range(12):
        ids, mask = np.array([[step], [50 + step]]), np.pad(mask, [(0, 0), (0, 1)], constant_values=1)
        assert_allclose(run(input_ids=ids)["y"], reference(input_ids=ids, attention_mask=mask)["y"], atol=1e-4)


SCATTER = """g (float[batch, 2, n, 8] new, int64[batch] starts, float[batch, 2, 6, 8] past) => (y, present) {
    present = TensorScatter(past, new, starts)  y = ReduceSum<keepdims = 0>(present) }"""


def test_tensor_scatter(built):
    engine = built(model_from(SCATTER, 24), state="auto", max_shapes={"batch": 2, "n": 4})
    assert engine._signature.bindings.state.tensors[0].is_in_place
    run, cache = engine.stateful(), np.zeros((2, 2, 6, 8), np.float32)
    for count, starts in [(3, [0, 1]), (1, [3, 5]), (2, [4, 0])]:
        new = np.random.default_rng(count).standard_normal((2, 2, count, 8), np.float32)
        for row, start in enumerate(starts):
            cache[row, :, start : start + count] = new[row]
        assert_allclose(run(new=new, starts=starts)["y"], cache.sum(), atol=1e-4)
    with pytest.raises(Onnx2TrtError, match="has room for 6"):
        run(new=new, starts=[5, 0])
    assert_array_equal(run.state["past"], cache)


def test_a_call_that_fails_a_runtime_check_leaves_a_scattered_cache_as_it_was(built):
    text = """g (float[1, 2, 1, 8] new, int64[1] starts, int64[1] index, float[1, 2, 6, 8] past) => (y, present) {
        present = TensorScatter(past, new, starts)  y = Gather<axis = 2>(present, index) }"""
    run = built(model_from(text, 24), state="auto", runtime_checks=True).stateful()
    ones = np.ones((1, 2, 1, 8), np.float32)
    run(new=ones, starts=[0], index=[0])
    with pytest.raises(Onnx2TrtError, match="an index is out of range"):
        run(new=2 * ones, starts=[0], index=[6])
    assert_array_equal(run(new=3 * ones, starts=[1], index=[0])["y"], ones)


def test_a_cache_of_another_shape_grows_by_copying(built):
    text = """g (float[batch, n, 3] x, float[batch, old, 3] past) => (y, present) <int64[1] second = {1}> {
        present = Concat<axis = 1>(past, x)  y = ReduceSum(present, second) }"""
    run = built(model_from(text), state="auto", max_shapes={"old": 5}).stateful()
    x = np.arange(18, dtype=np.float32).reshape(1, 6, 3)
    run(x=x[:, :3])
    with pytest.raises(Onnx2TrtError, match="room for 5 tokens, and this call would make it 6"):
        run(x=x[:, 3:])
    assert_array_equal(run(x=x[:, 3:5])["y"], x[:, :5].sum(1, keepdims=True))
    run.rewind(2)
    assert_array_equal(run(x=x[:, 5:])["y"], x[:, [0, 1, 5]].sum(1, keepdims=True))


MERGED = """g (int64[batch, n] input_ids, float[batch, frames, 8] encoder_hidden_states, bool[1] use_cache_branch,
        float[batch, 1, past, 8] own, float[batch, 1, other_frames, 8] cross) => (y, own_out, cross_out)
    <int64[1] second = {1}, int64[1] third = {2}> {
    x0 = Gather(table, input_ids)  x = Unsqueeze(x0, second)
    y, own_out, cross_out = If(use_cache_branch) <
        then_branch = later () => (a, b, c) { b = Concat<axis = 2>(own, x)  s = ReduceSum(b, third)
            t = ReduceSum(cross, third)  u = Mul(s, t)  a = Add(x, u)  c = Constant<value = float[0, 1, 1, 8] {}>() },
        else_branch = first () => (d, e, f) { e = Identity(x)  k = MatMul(encoder_hidden_states, w)
            f = Unsqueeze(k, second)  v = ReduceSum(f, third)  d = Add(x, v) }> }"""


def merged_decoder():
    model = model_from(MERGED, **weights(table=(10, 8), w=(8, 8)))
    names = {"own": "past_key_values.0.decoder.key", "own_out": "present.0.decoder.key"}
    names |= {"cross": "past_key_values.0.encoder.key", "cross_out": "present.0.encoder.key"}
    graph = model.graph
    for port in (*graph.input, *graph.output):
        port.name = names.get(port.name, port.name)
    for node in (*graph.node, *(inner for branch in graph.node[-1].attribute for inner in branch.g.node)):
        node.input[:], node.output[:] = ([names.get(one, one) for one in each] for each in (node.input, node.output))
    return model, names


def test_a_merged_decoder_computes_its_cross_attention_cache_once(built):
    model, names = merged_decoder()
    run = built(model, state="auto", max_shapes={"past": 9, "frames": 6, "batch": 2}).stateful()
    for frames in (5, 3):
        encoded = np.random.default_rng(frames).standard_normal((2, frames, 8), np.float32)
        empty = dict.fromkeys([names["own"], names["cross"]], np.zeros((2, 1, 0, 8), np.float32))
        reference = HandedBack(model, {names["own"]: names["own_out"]}, empty)
        for step, ids in enumerate([[[1, 2], [3, 4]], [[5], [6]], [[7], [8]]]):
            expected = reference(input_ids=np.array(ids), encoder_hidden_states=encoded, use_cache_branch=[step > 0])
            if not step:
                reference.state[names["cross"]] = expected[names["cross_out"]]
            found = run(input_ids=ids, **({} if step else {"encoder_hidden_states": encoded}))
            assert_allclose(found["y"], expected["y"], atol=1e-4)
        with pytest.raises(Onnx2TrtError, match=r"needs 'past_key_values\.0\.encoder\.key' too"):
            run.state = {names["own"]: run.state[names["own"]]}
        run.reset()


def test_the_later_half_of_a_merged_decoder_is_given_that_cache(built):
    model, names = merged_decoder()
    engine = built(model, state="auto", constants={"use_cache_branch": True}, max_shapes={"past": 9, "*frames": 6})
    run, encoded = engine.stateful(), np.ones((1, 4, 8), np.float32)
    assert is_in_place(engine)
    with pytest.raises(Onnx2TrtError, match="has no value to start from"):
        run(input_ids=[[1]], encoder_hidden_states=encoded)
    run.state = {names["cross"]: encoded[None], "encoder_hidden_states": encoded}
    rows = weights(table=(10, 8))["table"][[1, 2]]
    run(input_ids=[[1]])
    assert_allclose(run(input_ids=[[2]])["y"].ravel(), rows[1] + 4 * rows.sum(0), atol=1e-5)


@pytest.mark.parametrize(("length", "fits"), [(7, True), (8, False), (-1, False)])
def test_tokens_beyond_the_window_are_loud_in_any_runtime(built, length, fits):
    feeds = {"input_ids": [[1]], "attention_mask": [[1] * 8], "position_ids": [[7]], WINDOW_INPUT: [0] * 8}
    feeds |= dict.fromkeys(PAIRS, np.zeros((1, 2, 40, 16), np.float32)) | {LENGTH_INPUT: [length]}
    assert_array_equal(np.isnan(built(decoder(), state="auto", max_shapes={"past": 40})(feeds)["y"]), not fits)
    if not fits:
        with pytest.raises(Onnx2TrtError, match="do not fit the window"):
            built(decoder(), state="auto", max_shapes={"past": 40}, runtime_checks=True)(feeds)


def test_the_self_check_has_inputs_for_every_profile():
    compiled = compile(decoder(), Settings.of({"state": "auto", "max_shapes": SIZES, "device": "cpu"}))
    reference = Reference(compiled.network, compiled.signature, compiled.settings)
    for _, feeds in inputs_for(compiled.network, compiled.signature, [{"input_ids": [[1]]}]):
        assert np.isfinite(reference._evaluate(feeds, np.inf)["y"]).all()


@pytest.mark.gpu
@pytest.mark.self_check
def test_the_self_check_passes(built):
    checked = compile(exported("llama_dynamo"), Settings.of({"state": "auto", "max_shapes": {"s8": 300}})).self_check
    assert (checked.checked, checked.repair) == ("whole", None)
