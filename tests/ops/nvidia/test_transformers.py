"""No oracle runs these operators, so their layers are compared with the stock parser's."""

import numpy as np
import pytest

from onnx2trt_py.backend.api import construct, create_network
from onnx2trt_py.backend.quirks import Quirk
from onnx2trt_py.compiler.importing import import_model
from onnx2trt_py.testing import check_node, evaluate
from onnx2trt_py.testing.models import node_model

rng = np.random.default_rng(0)


def half(*shape):
    return (rng.standard_normal(shape) / 2).astype(np.float16)


Q, K, V = half(2, 4, 8, 64), half(2, 2, 16, 64), half(2, 2, 16, 64)
PACKED = half(10, 4, 64), half(10, 2, 64), half(10, 2, 64)
ENDS, STEP = np.int32([0, 4, 10]), np.float16(0.01)
EXPERTS = half(2, 4, 16), np.int32([[[0, 2]] * 4, [[3, 1]] * 4]), half(2, 4, 2), *half(3, 4, 16, 16)
CLASSES = {
    "ATTENTION_INPUT": "IAttentionInputLayer",
    "KV_CACHE_UPDATE": "IKVCacheUpdateLayer",
    "MOE": "IMoELayer",
    "DIST_COLLECTIVE": "IDistCollectiveLayer",
}
CASES = [
    ("TRT_Attention", (Q, K, V), {"TRT_normalization_op": "none", "TRT_decomposable": 1}),
    ("TRT_Attention", (Q, K, V, half(8, 16)), {"nb_rank": 2}),
    ("TRT_Attention", (Q, K, V, None, None, np.int32([9, 16])), {"causal_kind": "lower_right"}),
    ("TRT_Attention", (*PACKED, None, ENDS, ENDS), {"query_form": "packed_nhd", "kv_form": "packed_nhd"}),
    ("TRT_QuantizedAttention", (Q, K, V, None, STEP), {"is_causal": 1}),
    ("TRT_QuantizedAttention", (Q, K, V, half(8, 16), STEP), {"normalization_quantize_to_type": 3, "scale": 0.25}),
    ("TRT_KVCacheUpdate", (K, half(2, 2, 3, 64)), {}),
    ("TRT_KVCacheUpdate", (K, PACKED[1], np.int64([5, 1]), ENDS), {"update_form": "packed_nhd"}),
    ("TRT_MoE", EXPERTS, {}),
    ("TRT_MoE", (*EXPERTS, *half(3, 4, 16)), {"activation_type": 1, "swiglu_limit": 0.5, "swiglu_beta": 1.0}),
    ("TRT_MoE", (*EXPERTS, None, None, None, STEP), {"quantization_mode": 1, "quantization_dtype": 6}),
    ("DistCollective", (Q,), {"collective_operation": "all_reduce", "reduce_op": "sum", "root": -1, "nb_rank": 2}),
    ("DistCollective", (Q,), {"collective_operation": "all_gather", "reduce_op": "none", "root": -1, "nb_rank": 2}),
    (
        "DistCollective",
        (Q,),
        {"collective_operation": "broadcast", "reduce_op": "none", "root": 1, "groups": [0, 1], "group_size": 2},
    ),
]


def plain(trt, item):
    return (tuple(item.shape), item.dtype) if isinstance(item, trt.ITensor) else repr(item)


def fused_layer(trt, network):
    """The settings, inputs and output of the one layer that the node stands for."""
    (layer,) = (layer for layer in network if trt.ILayer.type.fget(layer).name in CLASSES)
    layer.__class__ = getattr(trt, CLASSES[layer.type.name])
    owner = getattr(layer, "attention", layer)
    names = [name for name in dir(owner) if name[0] != "_" and name not in ("name", "metadata")]
    settings = {name: plain(trt, getattr(owner, name)) for name in names if not callable(getattr(owner, name))}
    tensors = [*map(layer.get_input, range(layer.num_inputs)), network.get_output(0)]
    return settings, [plain(trt, tensor) for tensor in tensors]


@pytest.mark.parametrize(("operator", "inputs", "attributes"), CASES)
def test_the_network_is_the_stock_parsers(trt, operator, inputs, attributes):
    if tuple(map(int, trt.__version__.split(".")[:2])) < (1, 6):
        pytest.skip("the schemas are those of the stock parser from TensorRT-RTX 1.6 on")
    model, feeds = node_model(operator, inputs, attributes, opset=23)
    model.graph.output[0].type.tensor_type.elem_type = model.graph.input[0].type.tensor_type.elem_type
    logger = trt.Logger(trt.Logger.ERROR)
    theirs = create_network(construct(trt.Builder, logger))
    stock = trt.OnnxParser(theirs, logger)
    assert stock.parse(model.SerializeToString())
    with Quirk.NO_PACKED_ATTENTION.forced(on=False), Quirk.IGNORED_LENGTHS.forced(on=False):
        ours = import_model(model)
    assert fused_layer(trt, ours) == fused_layer(trt, theirs)
    if operator != "DistCollective":
        np.testing.assert_allclose(evaluate(ours, feeds)["y0"], evaluate(theirs, feeds)["y0"], atol=1e-2)


def test_attention_honours_scale_and_is_causal():
    (expected,) = check_node("Attention", Q, K, V, is_causal=1, scale=0.25, dynamic=False, build=False)
    attributes = {"is_causal": 1, "scale": 0.25, "TRT_decomposable": 1}
    check_node("TRT_Attention", Q, K, V, expected=expected, domain="trt", dynamic=[2], **attributes)


@pytest.mark.parametrize("causal", ["none", "upper_left", "lower_right"])
@pytest.mark.parametrize("bias", [None, half(8, 16)])
def test_attention_sees_only_the_keys_within_their_lengths(causal, bias):
    lengths, keys, rows = np.int32([9, 16]), np.arange(16), np.arange(8)[:, None]
    ends = lengths.reshape(2, 1, 1, 1)
    visible = (keys < ends) & (keys <= {"none": 16, "upper_left": rows, "lower_right": rows + ends - 8}[causal])
    scores = np.float32(Q) @ np.float32(K).repeat(2, 1).swapaxes(2, 3) + (0 if bias is None else bias)
    weights = np.exp(scores) * visible
    expected = np.float16(weights / weights.sum(3, keepdims=True) @ V.repeat(2, 1))
    attributes = {"causal_kind": causal, "TRT_decomposable": 1, "dynamic": False}
    check_node("TRT_Attention", Q, K, V, bias, None, lengths, expected=expected, domain="trt", **attributes)


def test_cache_update():
    update, expected = half(2, 2, 3, 64), K.copy()
    expected[0, :, 5:8], expected[1, :, 1:4] = update
    check_node("TRT_KVCacheUpdate", K, update, np.int32([5, 1]), expected=expected, domain="trt", dynamic={1: [2]})


def test_an_unknown_setting_is_refused():
    with pytest.raises(AssertionError, match="'sideways' is not one of"):
        check_node("TRT_Attention", Q, K, V, expected=Q, causal_kind="sideways", domain="trt")
