"""Makes the files that people publish beside a plain export: quantized, optimized, and with a key-value cache."""

import hashlib
import tempfile
from pathlib import Path

import onnx


def _reader(example):
    from onnxruntime.quantization import CalibrationDataReader

    batches = iter([example])
    return type("Reader", (CalibrationDataReader,), {"get_next": lambda _: next(batches, None)})()


def static_int8(source, path, example):
    from onnxruntime.quantization import quantize_static

    quantize_static(source, path, _reader(example))


def symmetric_int8(source, path, example):
    """The only kind of QuantizeLinear and DequantizeLinear pairs that the stock parser takes."""
    from onnxruntime.quantization import quantize_static

    options = {
        "ActivationSymmetric": True,
        "QuantizeBias": False,
        "MatMulConstBOnly": True,
        "OpTypesToExcludeOutputQuantization": ["MatMul"],
    }
    quantize_static(
        source, path, _reader(example), op_types_to_quantize=["MatMul"], per_channel=True, extra_options=options
    )


def four_bits(source, path, _=None):
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    quantizer = MatMulNBitsQuantizer(onnx.load(source), block_size=32, is_symmetric=False)
    quantizer.process()
    quantizer.model.save_model_to_file(str(path))


def fused_minilm(source, path, _=None):
    from onnxruntime.transformers.optimizer import optimize_model

    optimize_model(str(source), "bert", num_heads=12, hidden_size=384, opt_level=0).save_model_to_file(str(path))


def cached_decoder(path, random_weights, example, *, merged=False):
    """distilgpt2 in Optimum's layout. A merged file has an If, whose other branch takes the prompt without a cache."""
    import torch
    import transformers

    torch.manual_seed(0)
    if random_weights:
        model = transformers.GPT2LMHeadModel(transformers.GPT2Config(n_layer=6))
    else:
        model = transformers.GPT2LMHeadModel.from_pretrained("distilbert/distilgpt2", dtype=torch.float32)

    class Step(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.model = model

        def forward(self, ids, mask, positions, *past):
            cache = transformers.DynamicCache()
            for layer, (keys, values) in enumerate(zip(past[::2], past[1::2], strict=True)):
                cache.update(keys, values, layer)
            logits = self.model(ids, past_key_values=cache, attention_mask=mask, position_ids=positions)[0]
            return logits, *(part for layer in cache.layers for part in (layer.keys, layer.values))

    past = [name for name in example if name.startswith("past_key_values")]
    present = [name.replace("past_key_values", "present") for name in past]
    axes = {name: {0: "batch", 1: "sequence"} for name in ("input_ids", "position_ids", "logits")}
    axes |= {"attention_mask": {0: "batch", 1: "total"}}
    axes |= {name: {0: "batch", 2: "past" if name in past else "total"} for name in past + present}

    def export(feed):
        names = {"input_names": list(feed), "output_names": ["logits", *present]}
        used = {name: axes[name] for group in names.values() for name in group}
        inputs = tuple(map(torch.from_numpy, feed.values()))
        with tempfile.TemporaryDirectory() as folder:
            file = Path(folder, "model.onnx")
            torch.onnx.export(Step().eval(), inputs, file, **names, dynamic_axes=used, opset_version=17, dynamo=False)
            return onnx.load(file)

    result = export({name: array for name, array in example.items() if name != "use_cache_branch"})
    if merged:
        ids = example["input_ids"]
        prompt = {"input_ids": ids, "attention_mask": ids * 0 + 1, "position_ids": example["position_ids"]}
        result = _merge(result, export(prompt))
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(result, path)
    return path


def _merge(with_past, without_past):
    weights, branches = {}, {}
    for branch, graph in (("then_branch", with_past.graph), ("else_branch", without_past.graph)):
        names = {name: f"{branch}/{name}" for node in graph.node for name in node.output if name}
        for tensor in graph.initializer:
            names[tensor.name] = tensor.name = hashlib.sha256(str(tensor.dims).encode() + tensor.raw_data).hexdigest()
            weights[tensor.name] = tensor
        for node in graph.node:
            node.input[:], node.output[:] = ([names.get(n, n) for n in side] for side in (node.input, node.output))
        outputs = [onnx.ValueInfoProto(name=names[output.name], type=output.type) for output in graph.output]
        branches[branch] = onnx.helper.make_graph(graph.node, branch, [], outputs)
    inputs, outputs = with_past.graph.input, with_past.graph.output
    flag = onnx.helper.make_tensor_value_info("use_cache_branch", onnx.TensorProto.BOOL, [1])
    choice = onnx.helper.make_node("If", [flag.name], [output.name for output in outputs], **branches)
    graph = onnx.helper.make_graph([choice], "merged", [*inputs, flag], outputs, weights.values())
    return onnx.helper.make_model(graph, opset_imports=with_past.opset_import, ir_version=with_past.ir_version)
