"""The real models that the benchmarks use: how to get each one, and what to feed it.

`python benchmarks/zoo.py [NAME ...]` fetches or exports them; exporting needs the `export` extra.
"""

import argparse
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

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


def download(repository, file):
    def fetch(*_):
        from huggingface_hub import hf_hub_download

        return Path(hf_hub_download(repository, file))

    return fetch


def export(class_name, repository, axes, *, dynamo, part=None, opset=None, config=None, half=False):
    """Exports a transformers model. `config` names the class and settings that stand in for the download."""

    def fetch(path, random_weights, example):
        import torch
        import transformers

        torch.manual_seed(0)
        model_class = getattr(transformers, class_name)
        if random_weights:
            config_class, settings = config
            model = model_class(getattr(transformers, config_class)(**settings))
        else:
            model = model_class.from_pretrained(repository, dtype=torch.float32)
        model.config.use_cache = False
        model = model.half() if half else model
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


def exported(half):
    suffix, dtype = ("-fp16", np.float16) if half else ("", np.float32)

    def model(name, feeds, *source, dynamo=True, **options):
        return Model(name + suffix, export(*source, dynamo=dynamo, half=half, **options), feeds)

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


def symmetric_int8(path, random_weights, example):
    """ViT with the only kind of QuantizeLinear and DequantizeLinear pairs that the stock parser takes."""
    from onnxruntime import quantization

    batches = iter([example])
    reader = type("Reader", (quantization.CalibrationDataReader,), {"get_next": lambda _: next(batches, None)})()
    path.parent.mkdir(parents=True, exist_ok=True)
    options = {
        "ActivationSymmetric": True,
        "QuantizeBias": False,
        "MatMulConstBOnly": True,
        "OpTypesToExcludeOutputQuantization": ["MatMul"],
    }
    source = MODELS["vit"].path(random_weights)
    quantization.quantize_static(
        source, path, reader, op_types_to_quantize=["MatMul"], per_channel=True, extra_options=options
    )
    return path


MINILM = Model("minilm", download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), BERT_TEXT)
MODELS = {model.name: model for model in (MINILM, *exported(half=False), *exported(half=True))}
MODELS["vit-int8"] = Model("vit-int8", symmetric_int8, MODELS["vit"].make_feeds)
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
