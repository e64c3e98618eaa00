"""Writes tiny exports from onnxruntime-genai's model builder, with what transformers computes, for `genai.py`.

It needs torch, transformers and onnxruntime-genai 0.18, and no GPU. An export that exists already is kept.
"""

import argparse
import contextlib
import fnmatch
import io
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import onnx
import tokenizers
import torch
import transformers

BATCH, TOKENS, WORDS = 2, 20, 40  # The builder takes any layer with WORDS outputs for the head.
TEXT = {
    "vocab_size": WORDS,
    "hidden_size": 64,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "head_dim": 32,
    "max_position_embeddings": 32,
    "eos_token_id": 1,
}
VISION = {"depth": 1, "hidden_size": 16, "intermediate_size": 16, "num_heads": 1, "out_hidden_size": 64}
ROTARY = {"rope_type": "default", "rope_theta": 100.0, "mrope_interleaved": True}
HYBRID = TEXT | {
    "num_hidden_layers": 3,
    "layer_types": ["linear_attention", "full_attention", "linear_attention"],
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "linear_key_head_dim": 16,
    "linear_value_head_dim": 32,
    "rope_parameters": ROTARY | {"mrope_section": [3, 3, 2], "partial_rotary_factor": 0.5},
}
# Each token takes both experts. Among more, 16 bits would decide a near tie otherwise than float32 does.
EXPERTS = {
    "num_experts": 2,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 64,
    "shared_expert_intermediate_size": 64,
}
MODELS = {
    "gemma2": (
        "Gemma2ForCausalLM",
        TEXT | {"sliding_window": 4, "query_pre_attn_scalar": 24, "attn_logit_softcapping": 5.0},
    ),
    "qwen3_vl": (
        "Qwen3VLForConditionalGeneration",
        {"text_config": TEXT | {"rope_parameters": ROTARY | {"mrope_section": [6, 5, 5]}}, "vision_config": VISION},
    ),
    "qwen3_5": ("Qwen3_5ForConditionalGeneration", {"text_config": HYBRID, "vision_config": VISION}),
    "qwen3_5_moe": ("Qwen3_5MoeForConditionalGeneration", {"text_config": HYBRID | EXPERTS, "vision_config": VISION}),
}
TARGETS = [  # With cuda-fp32 the builder writes graphs that onnxruntime does not load either.
    *("cpu-fp32", "cpu-int4", "cuda-fp16", "cuda-bf16", "cuda-int4", "dml-fp16", "webgpu-fp16"),
    *("NvTensorRtRtx-fp16", "NvTensorRtRtx-int4-shared_embeddings=false"),
]
# Each name is a model, an execution provider, a precision and the builder's extra options.
EXPORTS = [
    *(f"{model}-{target}" for model in MODELS for target in TARGETS),
    "gemma2-cpu-fp32-windowed_kv_cache=false",
    "gemma2-cuda-fp16-enable_cuda_graph=true",
    "gemma2-webgpu-fp16-enable_webgpu_graph=true",
    "gemma2-cuda-fp16-use_paged_attention=true",
    "qwen3_vl-cpu-fp32-exclude_embeds=true",
    "qwen3_5-cpu-fp32-prune_lm_head=true",
    "qwen3_5-cpu-int8",
    "qwen3_5-cuda-fp16-state_window=3",
    "qwen3_5-cuda-fp16-linear_attn_op=gated_delta_net",
    "qwen3_5-cuda-bf16-linear_attn_op=gated_delta_net",
    "qwen3_5-cuda-fp16-use_paged_attention=true",
    "qwen3_5-cuda-int4-matmulnbits_weights_prepacked=1",
    "qwen3_5-NvTensorRtRtx-bf16",
    "qwen3_5_moe-cuda-int4-qmoe_weights_prepacked=0",
]


def save_model(name, folder):
    """A matrix holds only multiples of a step that every precision keeps, so one result serves all its exports."""
    architecture, settings = MODELS[name]
    kind = getattr(transformers, architecture)
    torch.manual_seed(0)
    model = kind(kind.config_class(**settings, attn_implementation="eager")).eval()
    for weights in model.parameters():
        if weights.ndim > 1 and weights.shape[-1] % 32 == 0:
            weights.copy_(torch.randint(-1, 2, weights.shape) / 8)
            weights[..., ::32] = -1 / 4  # A block's extreme sets its scale.
        else:
            weights.add_(torch.randint(-4, 5, weights.shape) / 8).mul_(8).round_().div_(8)
    model.save_pretrained(folder)
    words = tokenizers.models.WordLevel({f"w{index}": index for index in range(WORDS)}, "w0")
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizers.Tokenizer(words), eos_token="w1")
    tokenizer.save_pretrained(folder)
    return model


def expected(model):
    """All tokens at once, with no cache. The three streams of positions differ, as they do in a picture."""
    feeds = {"input_ids": torch.randint(2, WORDS, (BATCH, TOKENS))}
    if hasattr(model.config, "vision_config"):
        feeds["position_ids"] = torch.arange(TOKENS) + torch.randint(8, (3, BATCH, TOKENS))
    logits = model(**feeds, attention_mask=torch.ones(BATCH, TOKENS), use_cache=False).logits
    return feeds | {"inputs_embeds": model.get_input_embeddings()(feeds["input_ids"]), "logits": logits}


def export(builder, checkpoint, name, path):
    _, provider, precision, *options = name.split("-")
    with tempfile.TemporaryDirectory() as folder:
        arguments = (None, str(checkpoint), folder, precision, provider, folder + "/cache")
        with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
            builder.create_model(*arguments, **builder.parse_extra_options(*arguments, [*options, "hf_token=false"]))
        onnx.save(onnx.load(Path(folder, "model.onnx")), path)


@torch.no_grad
def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("pattern", nargs="?", default="*", help="of the exports' names")
    arguments = parser.parse_args()
    sys.path.insert(0, str(Path(find_spec("onnxruntime_genai").origin).with_name("models")))
    import builder

    arguments.folder.mkdir(parents=True, exist_ok=True)
    for model in MODELS:
        with tempfile.TemporaryDirectory() as checkpoint:
            np.savez(arguments.folder / model, **expected(save_model(model, checkpoint)))
            for name in fnmatch.filter(fnmatch.filter(EXPORTS, f"{model}-*"), arguments.pattern):
                if not (path := arguments.folder / f"{name}.onnx").exists():
                    export(builder, checkpoint, name, path)


if __name__ == "__main__":
    main()
