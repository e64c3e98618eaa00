"""Small models with state."""

from pathlib import Path

import numpy as np
import onnx
from helpers import model_from

PAIRS = {"past_key": "present_key", "past_value": "present_value"}

_DECODER = """g (int64[batch, n] input_ids, int64[batch, total] attention_mask, int64[batch, n] position_ids,
        float[batch, 2, past, 16] past_key, float[batch, 2, past, 16] past_value)
    => (float[batch, n, 32] y, float[batch, 2, total, 16] present_key, float[batch, 2, total, 16] present_value)
    <int64[4] heads = {0, 0, 2, 16}, int64[3] flat = {0, 0, 32}, int64[2] middle = {1, 2}, int64[1] second = {1},
        int64 zero = {0}, int64 one = {1}, int64 two = {2}, float nothing = {0}, float low = {-1e30}> {
    words = Gather(embedding, input_ids)  places = Gather(positions, position_ids)  x = Add(words, places)
    q0 = MatMul(x, wq)  k0 = MatMul(x, wk)  v0 = MatMul(x, wv)
    q1 = Reshape(q0, heads)  k1 = Reshape(k0, heads)  v1 = Reshape(v0, heads)
    q = Transpose<perm = [0, 2, 1, 3]>(q1)  k = Transpose<perm = [0, 2, 1, 3]>(k1)
    v = Transpose<perm = [0, 2, 1, 3]>(v1)
    past_shape = Shape(past_key)  before = Gather(past_shape, two)
    mask_shape = Shape(attention_mask)  after = Gather(mask_shape, one)
    columns = Range(zero, after, one)  own = Range(before, after, one)  rows = Unsqueeze(own, second)
    is_earlier = LessOrEqual(columns, rows)  flags = Cast<to = 9>(attention_mask)  is_token = Unsqueeze(flags, middle)
    visible = And(is_earlier, is_token)  bias = Where(visible, nothing, low)
    %s
    merged = Transpose<perm = [0, 2, 1, 3]>(o)  y = Reshape(merged, flat) }"""
_APPENDING = "present_key = Concat<axis = 2>(past_key, k)  present_value = Concat<axis = -2>(past_value, v)"
_SCORES = "kt = Transpose<perm = [0, 1, 3, 2]>(present_key)  s = MatMul(q, kt)"
_WEIGHING = "m = Add(s, bias)  w = Softmax(m)  o = MatMul(w, present_value)"
ATTENTIONS = {
    "spelled out": f"{_APPENDING} {_SCORES} {_WEIGHING}",
    "capped scores": f"{_APPENDING} {_SCORES} t = Tanh(s) {_WEIGHING.replace('(s,', '(t,')}",
    "Attention": "o, present_key, present_value = Attention(q, k, v, bias, past_key, past_value)",
    "causal Attention": "o, present_key, present_value = Attention<is_causal = 1>(q, k, v, , past_key, past_value)",
}
OBSTACLES = {
    "needs their length as a size": f"{_APPENDING} {_SCORES} m = Add(s, bias)  w = Softmax(m)"
    '  o = Einsum<equation = "bhqk,bhkd->bhqd">(w, present_value)',
    "is not simply 'past_value' with the new tokens": f"{_APPENDING.replace('present_value', 'all')} {_SCORES}"
    f" present_value = Neg(all) {_WEIGHING}",
    "as it was before the call": f"{_APPENDING} {_SCORES} m = Add(s, bias)  w = Softmax(m)"
    "  u = MatMul(w, present_value)  seen = ReduceSum(past_value)  o = Add(u, seen)",
}


def weights(**shapes):
    rng = np.random.default_rng(0)
    return {name: rng.standard_normal(shape, np.float32) / 4 for name, shape in shapes.items()}


def decoder(attention=ATTENTIONS["spelled out"]):
    square = dict.fromkeys(["wq", "wk", "wv"], (32, 32))
    return model_from(_DECODER % attention, 23, **weights(embedding=(100, 32), positions=(600, 32), **square))


def exported(name):
    """With random weights."""
    model = onnx.parser.parse_model((Path(__file__).parent / "models" / "decoders" / f"{name}.onnxtxt").read_text())
    ports = [port for port in model.graph.input if port.name.startswith("weight_")]
    shapes = {port.name: [dim.dim_value for dim in port.type.tensor_type.shape.dim] for port in ports}
    model.graph.initializer.extend(onnx.numpy_helper.from_array(x, name) for name, x in weights(**shapes).items())
    for port in ports:
        model.graph.input.remove(port)
    return model


def lstm():
    return model_from(
        """g (float[n, batch, 4] x, float[1, ?, 8] h, float[1, ?, 8] c) => (y, hn, cn) {
            y, hn, cn = LSTM<hidden_size = 8>(x, w, r, , , h, c) }""",
        **weights(w=(1, 32, 4), r=(1, 32, 8)),
    )
