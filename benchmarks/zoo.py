"""The real models that the benchmarks use: how to get each one, and what to feed it.

`python benchmarks/zoo.py [NAME ...]` fetches or exports them; exporting needs the `export` extra.
"""

import argparse
import functools
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import recipes

CACHE = Path(os.environ.get("ONNX2TRT_PY_MODELS", Path.home() / ".cache" / "onnx2trt_py" / "models"))


def tokens(*names):
    """Feeds for a text model, at two shapes. The second has padding."""

    def feeds(rng):
        for batch, length in ((1, 8), (3, 21)):
            mask = np.ones((batch, length), np.int64)
            mask[1:, -4:] = 0
            every = {
                "input_ids": rng.integers(0, 1000, (batch, length)),
                "attention_mask": mask,
                "token_type_ids": np.zeros_like(mask),
            }
            yield {name: every[name] for name in names}

    return feeds


def floats(name, *shapes, dtype=np.float32):
    return lambda rng: ({name: rng.standard_normal(shape).astype(dtype)} for shape in shapes)


def kokoro_feeds(rng):
    for length in (8, 21):
        style = rng.standard_normal((1, 256), np.float32) / 10
        yield {"input_ids": rng.integers(1, 100, (1, length)), "style": style, "speed": np.float32([1])}


def piper_feeds(rng):
    """The first and last scales are those of the noise, which is off."""
    for length in (8, 21):
        phonemes = rng.integers(1, 100, (1, length))
        yield {"input": phonemes, "input_lengths": np.array([length]), "scales": np.float32([0, 1, 0])}


def decoding_steps(rng, merged=False):
    """A prompt, single tokens, and three at once. Whoever runs them fills each cache from the step before."""
    past = 0
    for length in (7, 1, 1, 1, 3):
        mask = np.ones((2, past + length), np.int64)
        mask[1, 2:4] = 0
        positions = np.tile(np.arange(past, past + length), (2, 1))
        feed = {"input_ids": rng.integers(0, 1000, (2, length)), "attention_mask": mask, "position_ids": positions}
        cache = np.zeros((2, 12, past, 64), np.float32)
        feed |= {f"past_key_values.{layer}.{part}": cache for layer in range(6) for part in ("key", "value")}
        yield feed | ({"use_cache_branch": np.array([past > 0])} if merged else {})
        past += length


def download(repository, file):
    def fetch(*_):
        from huggingface_hub import hf_hub_download

        return Path(hf_hub_download(repository, file))

    return fetch


def export(class_name, repository, axes, *, dynamo, part=None, opset=None, config=None, dtype="float32"):
    """Exports a transformers model. `config` names the class and settings that stand in for the download."""

    def fetch(path, random_weights, example):
        import torch
        import transformers

        torch.manual_seed(0)
        model_class = getattr(transformers, class_name)
        if random_weights or repository is None:
            config_class, settings = config
            model = model_class(getattr(transformers, config_class)(**settings))
        else:
            model = model_class.from_pretrained(repository, dtype=torch.float32)
        model.config.use_cache = False
        model = model.to(getattr(torch, dtype))
        model = getattr(model, part) if part else model

        class FirstOutput(torch.nn.Module):
            def __init__(self):
                super().__init__()
                self.model = model

            def forward(self, *inputs):
                return self.model(**dict(zip(example, inputs, strict=True)))[0]

        options = {"dynamic_axes": dict.fromkeys(example, axes), "opset_version": opset or 17}
        if dynamo:
            options = {"dynamic_shapes": (tuple(axes for _ in example),), "opset_version": opset}
        path.parent.mkdir(parents=True, exist_ok=True)
        inputs = tuple(torch.from_numpy(array) for array in example.values())
        torch.onnx.export(
            FirstOutput().eval(),
            inputs,
            path,
            input_names=list(example),
            output_names=["output"],
            dynamo=dynamo,
            **options,
        )
        return path

    return fetch


@dataclass(frozen=True)
class Model:
    name: str
    fetch: Callable
    make_feeds: Callable

    def feeds(self):
        return list(self.make_feeds(np.random.default_rng(0)))

    def path(self, random_weights=False):
        path = CACHE / (f"{self.name}-random" if random_weights else self.name) / "model.onnx"
        return path if path.exists() else self.fetch(path, random_weights, self.feeds()[-1])


TEXT_AXES = {0: "batch", 1: "sequence"}
TEXT = tokens("input_ids", "attention_mask")
BERT_TEXT = tokens("input_ids", "attention_mask", "token_type_ids")
SMOLLM2 = {
    "hidden_size": 576,
    "intermediate_size": 1536,
    "num_hidden_layers": 30,
    "num_attention_heads": 9,
    "num_key_value_heads": 3,
    "vocab_size": 49152,
    "tie_word_embeddings": True,
}
LARGE_LLAMA = {"hidden_size": 2048, "intermediate_size": 8192, "num_hidden_layers": 8, "num_key_value_heads": 8}
MINILM, KOKORO = "Xenova/all-MiniLM-L6-v2", "onnx-community/Kokoro-82M-v1.0-ONNX"
PIPER = ("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx")


def exported(half):
    suffix, dtype = ("-fp16", "float16") if half else ("", "float32")

    def model(name, feeds, *source, dynamo=True, **options):
        return Model(name + suffix, export(*source, dynamo=dynamo, dtype=dtype, **options), feeds)

    gpt2 = ("GPT2LMHeadModel", "distilbert/distilgpt2", TEXT_AXES)
    yield model(
        "resnet50",
        floats("pixel_values", (1, 3, 224, 224), (2, 3, 160, 192), dtype=dtype),
        *("ResNetForImageClassification", "microsoft/resnet-50", {0: "batch", 2: "height", 3: "width"}),
        dynamo=False,
        config=("ResNetConfig", {"num_labels": 1000}),
    )
    yield model("distilgpt2", TEXT, *gpt2, dynamo=False, config=("GPT2Config", {"n_layer": 6}))
    yield model("distilgpt2-dynamo", TEXT, *gpt2, config=("GPT2Config", {"n_layer": 6}))
    yield model(
        "vit",
        floats("pixel_values", (1, 3, 224, 224), (2, 3, 224, 224), dtype=dtype),
        *("ViTForImageClassification", "google/vit-base-patch16-224", {0: "batch"}),
        config=("ViTConfig", {"num_labels": 1000}),
    )
    yield model(
        "whisper-encoder",
        floats("input_features", (1, 80, 3000), (2, 80, 3000), dtype=dtype),
        *("WhisperModel", "openai/whisper-tiny", {0: "batch"}),
        part="encoder",
        config=("WhisperConfig", {}),
    )
    smollm2 = ("LlamaForCausalLM", "HuggingFaceTB/SmolLM2-135M-Instruct", TEXT_AXES)
    yield model("smollm2", TEXT, *smollm2, config=("LlamaConfig", SMOLLM2))
    yield model("bert", BERT_TEXT, "BertModel", "google-bert/bert-base-uncased", TEXT_AXES, config=("BertConfig", {}))


def derived(name, source, recipe):
    def fetch(path, random_weights, example):
        path.parent.mkdir(parents=True, exist_ok=True)
        recipe(source.path(random_weights), path, example)
        return path

    return Model(name, fetch, source.make_feeds)


def downloaded():
    """Files that are published as ONNX, and what onnxruntime's tools make of one."""
    yield (minilm := Model("minilm", download(MINILM, "onnx/model.onnx"), BERT_TEXT))
    yield Model("minilm-int8", download(MINILM, "onnx/model_quantized.onnx"), BERT_TEXT)
    yield derived("minilm-4bit", minilm, recipes.four_bits)
    yield derived("minilm-fused", minilm, recipes.fused_minilm)
    yield Model("kokoro", download(KOKORO, "onnx/model.onnx"), kokoro_feeds)
    yield Model("kokoro-int8", download(KOKORO, "onnx/model_quantized.onnx"), kokoro_feeds)
    yield Model("piper", download(*PIPER), piper_feeds)


def special_exports():
    gpt2, config = ("GPT2LMHeadModel", "distilbert/distilgpt2", TEXT_AXES), ("GPT2Config", {"n_layer": 6})
    yield Model("distilgpt2-opset23", export(*gpt2, dynamo=True, opset=23, config=config), TEXT)
    yield Model("distilgpt2-bf16", export(*gpt2, dynamo=True, config=config, dtype="bfloat16"), TEXT)
    detr = export("DetrForObjectDetection", "facebook/detr-resnet-50", {}, dynamo=False, config=("DetrConfig", {}))
    yield Model("detr", detr, floats("pixel_values", (1, 3, 384, 384)))
    yield Model("distilgpt2-cache", recipes.cached_decoder, decoding_steps)
    merged = functools.partial(recipes.cached_decoder, merged=True)
    yield Model("distilgpt2-merged", merged, functools.partial(decoding_steps, merged=True))
    large = export("LlamaForCausalLM", None, TEXT_AXES, dynamo=True, config=("LlamaConfig", LARGE_LLAMA))
    yield Model("llama-2.5gb", large, TEXT)


MODELS = {model.name: model for model in (*downloaded(), *exported(False), *exported(True), *special_exports())}
MODELS["vit-int8"] = derived("vit-int8", MODELS["vit"], recipes.symmetric_int8)
MODELS["resnet50-qdq"] = derived("resnet50-qdq", MODELS["resnet50"], recipes.static_int8)
STANDARD = ["minilm", "resnet50", "distilgpt2", "distilgpt2-dynamo", "vit", "whisper-encoder", "smollm2"]


def command_line(description, default=STANDARD):
    arguments = argparse.ArgumentParser(description=description)
    arguments.add_argument("names", nargs="*", default=default, metavar="MODEL", help=", ".join(MODELS))
    arguments.add_argument("--random-weights", action="store_true", help="export without downloading")
    return arguments


def print_row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_header(*cells):
    print_row(*cells)
    print("|" + "---|" * len(cells))


if __name__ == "__main__":
    options = command_line(__doc__).parse_args()
    for name in options.names:
        print(name, MODELS[name].path(options.random_weights), flush=True)
