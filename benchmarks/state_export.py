"""Exports a Llama with random weights in float16 from transformers, with its caches as inputs and outputs."""

SIZES = {
    "0.6B": {"hidden_size": 2048, "intermediate_size": 8192, "num_hidden_layers": 8, "vocab_size": 32000},
    "8B": {"hidden_size": 4096, "intermediate_size": 14336, "num_hidden_layers": 32, "vocab_size": 128256},
}


def export_llama(path, sizes):
    """Gives the bytes of the weights that a step reads, which are all but the embedding table's."""
    import torch
    from transformers import DynamicCache, LlamaConfig, LlamaForCausalLM

    config = LlamaConfig(num_attention_heads=32, num_key_value_heads=8, max_position_embeddings=8192, **sizes)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    with torch.device(device):
        model = LlamaForCausalLM._from_config(config, dtype=torch.float16).eval()

    class Step(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.model = model

        def forward(self, input_ids, attention_mask, position_ids, *past):
            cache = DynamicCache()
            for layer, (keys, values) in enumerate(zip(past[::2], past[1::2], strict=True)):
                cache.update(keys, values, layer)
            logits = self.model(input_ids, attention_mask, position_ids, cache, use_cache=True).logits
            return logits, *(part for layer in cache.layers for part in (layer.keys, layer.values))

    caches = [f"{layer}.{part}" for layer in range(config.num_hidden_layers) for part in ("key", "value")]
    tokens = {0: "batch", 1: "tokens"}
    axes = {"input_ids": tokens, "attention_mask": {0: "batch", 1: "total"}, "position_ids": tokens}
    axes |= {f"past_key_values.{name}": {0: "batch", 2: "past"} for name in caches}
    example = [torch.ones((2, width), dtype=torch.int64, device=device) for width in (3, 8, 3)]
    example += [torch.zeros((2, 8, 5, config.head_dim), dtype=torch.float16, device=device) for _ in caches]
    first, second, third, *rest = axes.values()
    options = {"dynamo": True, "dynamic_shapes": (first, second, third, tuple(rest)), "verbose": False}
    outputs = ["logits", *(f"present.{name}" for name in caches)]
    with torch.no_grad():
        torch.onnx.export(
            Step().eval(), tuple(example), str(path), input_names=[*axes], output_names=outputs, **options
        )
    return sum(weight.nbytes for weight in model.parameters()) - model.get_input_embeddings().weight.nbytes
