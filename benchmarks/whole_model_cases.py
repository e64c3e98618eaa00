"""The models of `whole_models.py`, at their published sizes and with random weights."""

import functools
from dataclasses import replace

import numpy as np
from sweep_export import Architecture, Input, Network, prepared
from torch import nn
from torch.nn import functional


def floats(*dims):
    return Input(("batch", *dims))


def from_timm(name):
    import timm

    return Network(timm.create_model(name), {"x": floats(3, 224, 224)})


def from_transformers(kind, inputs, constants=None, **config):
    import transformers

    model = getattr(transformers, kind)
    return Network(model(model.config_class(**config)), inputs, constants or {})


def text(tokens):
    """Each sequence ends in one more token of padding than the one before it."""

    def mask(_, shape):
        return np.int64(np.arange(tokens) < tokens - 1 - np.arange(shape[0])[:, None])

    dims = ("batch", tokens)
    return {
        "input_ids": Input(dims, lambda rng, shape: rng.integers(5, 30_000, shape)),
        "attention_mask": Input(dims, mask),
    }


def bert(**config):
    return from_transformers("BertModel", text(128), **config)


def smollm2():
    sizes = {"hidden_size": 576, "intermediate_size": 1536, "num_hidden_layers": 30, "vocab_size": 49_152}
    heads = {"num_attention_heads": 9, "num_key_value_heads": 3}
    constants = {"use_cache": False, "logits_to_keep": 1}
    return from_transformers("LlamaForCausalLM", text(256), constants, **sizes, **heads, tie_word_embeddings=True)


def whisper_encoder():
    import transformers
    from transformers.models.whisper.modeling_whisper import WhisperEncoder

    sizes = {"d_model": 512, "encoder_layers": 6, "encoder_attention_heads": 8, "encoder_ffn_dim": 2048}
    return Network(WhisperEncoder(transformers.WhisperConfig(**sizes)), {"input_features": floats(80, 3000)})


def detr():
    import transformers

    backbone = transformers.ResNetConfig(out_features=["stage4"])
    inputs = {"pixel_values": floats(3, 640, 640)}
    return from_transformers("DetrForObjectDetection", inputs, backbone_config=backbone, num_labels=91)


class CrossAttention(nn.Module):
    def __init__(self, width, context_width):
        super().__init__()
        self.query, self.out = nn.Linear(width, width, bias=False), nn.Linear(width, width)
        self.key, self.value = (nn.Linear(context_width, width, bias=False) for _ in range(2))

    def forward(self, x, context):
        parts = self.query(x), self.key(context), self.value(context)
        y = functional.scaled_dot_product_attention(*(one.unflatten(2, (8, -1)).transpose(1, 2) for one in parts))
        return self.out(y.transpose(1, 2).flatten(2))


class DiffusionBlock(nn.Module):
    """A residual block and a transformer, with the sizes of the second level of Stable Diffusion 1.5's U-Net."""

    def __init__(self, width=640):
        super().__init__()
        self.first, self.second = (
            nn.Sequential(nn.GroupNorm(32, width), nn.SiLU(), nn.Conv2d(width, width, 3, padding=1)) for _ in range(2)
        )
        self.time = nn.Sequential(nn.SiLU(), nn.Linear(1280, width))
        self.enter = nn.Sequential(nn.GroupNorm(32, width), nn.Conv2d(width, width, 1))
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(3))
        self.own, self.cross = CrossAttention(width, width), CrossAttention(width, 768)
        self.up, self.down = nn.Linear(width, 8 * width), nn.Linear(4 * width, width)
        self.leave = nn.Conv2d(width, width, 1)

    def forward(self, latents, time, prompt):
        latents = latents + self.second(self.first(latents) + self.time(time)[:, :, None, None])
        x = self.enter(latents).flatten(2).transpose(1, 2)
        normed = self.norms[0](x)
        x = x + self.own(normed, normed)
        x = x + self.cross(self.norms[1](x), prompt)
        inner, gate = self.up(self.norms[2](x)).chunk(2, -1)
        x = x + self.down(inner * functional.gelu(gate))
        return latents + self.leave(x.transpose(1, 2).reshape(latents.shape))


def diffusion_block():
    return Network(DiffusionBlock(), {"latents": floats(640, 32, 32), "time": floats(1280), "prompt": floats(77, 768)})


_MINILM = {"hidden_size": 384, "intermediate_size": 1536, "num_hidden_layers": 6}
MODELS = {  # With the exporter of each.
    "ResNet-50": ("torchscript", functools.partial(from_timm, "resnet50")),
    "EfficientNet-B0": ("torchscript", functools.partial(from_timm, "efficientnet_b0")),
    "MobileNetV3": ("torchscript", functools.partial(from_timm, "mobilenetv3_large_100")),
    "ConvNeXt-T": ("torchscript", functools.partial(from_timm, "convnext_tiny")),
    "ViT-B": ("torchscript", functools.partial(from_timm, "vit_base_patch16_224")),
    "Swin-T": ("torchscript", functools.partial(from_timm, "swin_tiny_patch4_window7_224")),
    "BERT-base": ("dynamo", bert),
    "MiniLM": ("dynamo", functools.partial(bert, **_MINILM)),
    "SmolLM2-135M": ("dynamo", smollm2),
    "Whisper-base": ("dynamo", whisper_encoder),
    "DETR": ("dynamo", detr),
    "Diffusion": ("dynamo", diffusion_block),
}


def make_case(name, batch):
    """The module, with the same weights at every batch, and its inputs."""
    exporter, make = MODELS[name]
    architecture = Architecture(name, "speed", lambda: replace(make(), sizes={"batch": (1, 1)}))
    network, module, _ = prepared(architecture, exporter)
    return module, replace(network, sizes={"batch": (batch, batch)}).feed(1)
