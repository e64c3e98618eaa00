"""What onnxruntime-genai's builder leaves to its configuration file."""

import numpy as np
import onnx
import onnxruntime
import pytest
from helpers import first_error, imported

from onnx2trt_py import build
from onnx2trt_py.testing import check, evaluate

SHORT, LONG = 6, 16
LAYER = """
<ir_version: 10, opset_import: ["": 21, "com.microsoft": 1]>
g (float[B,S,64] qkv, float[B,1,P,kv_cache_dim] past_key, float[B,1,P,kv_cache_dim] past_value, int32[B] last,
   int32[B,L] mask) => (float[B,S,32] y, float[B,1,L,kv_cache_dim] key, float[B,1,L,kv_cache_dim] value) {
    width = Shape<start = 1>(mask)
    total = Cast<to = 6>(width)
    y, key, value = com.microsoft.GroupQueryAttention<num_heads = 2, kv_num_heads = 1, do_rotary = 1>
        (qkv, , , past_key, past_value, last, total, cos, sin)
}"""


def layer(*tables, text=LAYER):
    """Each table has a length, and a factor that slows its rotation."""
    frequencies = 10000.0 ** -np.linspace(0, 1, 8, endpoint=False)
    angles = np.concatenate([np.outer(np.arange(length), frequencies / factor) for length, factor in tables])
    model = onnx.parser.parse_model(text)
    for name, table in {"cos": np.cos(angles), "sin": np.sin(angles)}.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.float32(1.2 * table), name))
    return model


def feeds(held, tokens):
    rng, total = np.random.default_rng(0), held + tokens
    key, value = rng.standard_normal((2, 1, 1, held, 16), np.float32)
    arrays = {"qkv": rng.standard_normal((1, tokens, 64), np.float32), "past_key": key, "past_value": value}
    return arrays | {"last": np.int32([total - 1]), "mask": np.ones((1, total), np.int32)}


@pytest.mark.parametrize(("held", "tokens"), [(0, SHORT), (SHORT - 1, 1), (SHORT, 1), (0, LONG)])
def test_joined_rotary_tables_are_chosen_by_the_length(held, tokens):
    short, long, arrays = (SHORT, 1), (LONG, 4), feeds(held, tokens)
    single = layer(short if held + tokens <= SHORT else long).SerializeToString()
    expected = onnxruntime.InferenceSession(single, providers=["CPUExecutionProvider"]).run(None, arrays)
    joined, expected = layer(short, long), dict(zip(("y", "key", "value"), expected, strict=True))
    check(joined, arrays, expected, atol=1e-4, static=False, build=held == SHORT)
    half = evaluate(imported(joined, precision="fp16"), arrays)
    np.testing.assert_allclose(half["key"], expected["key"], atol=2e-2)


@pytest.mark.parametrize("given", [{}, {"kv_cache_dim": 16}])
@pytest.mark.parametrize("precision", [None, "fp16"])
def test_the_head_size_of_the_past_is_inferred(given, precision):
    engine = build(layer((LONG, 1)), max_shapes={"B": 2, "S": 4, "P": 8, "L": 12} | given, precision=precision)
    assert [engine.profiles[0][name].max for name in ("past_key", "past_value")] == [(2, 1, 8, 16)] * 2


@pytest.mark.parametrize("last", [-1, 3])
def test_a_length_outside_the_cache_gives_nan(last):
    assert np.isnan(evaluate(imported(layer((LONG, 1))), feeds(2, 1) | {"last": np.int32([last])})["y"]).all()


WINDOWED = LAYER.replace("do_rotary", "local_window_size = 4, sliding_window_cache = 1, do_rotary").replace(
    "1,L,", "1,C,"
)


def test_a_windowed_cache_may_start_empty():
    full = layer((LONG, 1), text=LAYER.replace("do_rotary", "local_window_size = 4, do_rotary")).SerializeToString()
    y, key, value = onnxruntime.InferenceSession(full).run(None, arrays := feeds(0, 7))
    expected = {"y": y, "key": key[:, :, -4:], "value": value[:, :, -4:]}
    check(layer((LONG, 1), text=WINDOWED), arrays, expected, atol=1e-4, static=False)


@pytest.mark.parametrize("text", [LAYER, WINDOWED], ids=["full", "windowed"])
def test_a_past_that_lacks_tokens_gives_nan(text):
    arrays = feeds(2, 1) | {"last": np.int32([3]), "mask": np.ones((1, 4), np.int32)}
    assert np.isnan(evaluate(imported(layer((LONG, 1), text=text)), arrays)["y"]).all()


def test_a_past_of_another_size_is_refused():
    assert "head size" in first_error(layer((LONG, 1), text=LAYER.replace("kv_cache_dim", "8"))).desc()
    network = imported(layer((LONG, 1), text=LAYER.replace("[B,1,P", "[B,heads,P")))
    arrays = feeds(2, 1)
    with pytest.raises(Exception, match="number of heads"):
        evaluate(network, arrays | {name: np.tile(arrays[name], (1, 2, 1, 1)) for name in ("past_key", "past_value")})
