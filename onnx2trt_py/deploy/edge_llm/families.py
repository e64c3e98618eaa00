"""The families of vision encoders, and the shapes that each one's inputs take. A new family is a row in `FAMILIES`."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

from onnx2trt_py.deploy.edge_llm.config import Config
from onnx2trt_py.engine.usage import UsageError
from onnx2trt_py.errors import Onnx2TrtError

Span: TypeAlias = tuple[int, int, int]
"""The minimum, optimum and maximum of one dimension."""
Recipe: TypeAlias = dict[str, list[Span | int | None]]
"""The dimensions of each input. None is the size that the network declares."""

_PATCHES_PER_TOKEN = 4
_TOKENS_PER_BLOCK = 256
_PHI_CROP_SIZE = 448


@dataclass(frozen=True)
class TokenLimits:
    """Named as in config.json."""

    min_image_tokens: int = 4
    max_image_tokens: int = 1024
    max_image_tokens_per_image: int = 512

    def __post_init__(self) -> None:
        low, high = self.ends
        if low > high:
            raise UsageError(f"--min-image-tokens {low} is above --max-image-tokens {high}")

    @property
    def ends(self) -> tuple[int, int]:
        return self.min_image_tokens, self.max_image_tokens


@dataclass(frozen=True)
class Family:
    recipe: Callable[[Config, TokenLimits], Recipe]
    files: tuple[str, ...] = ()
    """What the runtime needs beside the engine."""


def _span(low: int, high: int, unit: int = 1) -> Span:
    return low * unit, (low + high) // 2 * unit, high * unit


def _qwen2(_: Config, limits: TokenLimits) -> Recipe:
    low, high = limits.ends
    patches, images = _span(low, high, _PATCHES_PER_TOKEN), max(1, high // low)
    longest = _PATCHES_PER_TOKEN * limits.max_image_tokens_per_image
    return {
        "input": [patches, None],
        "rotary_pos_emb": [patches, None],
        "cu_seqlens": [(2, images + 1, images + 1)],
        "max_seqlen_carrier": [(1, longest // 2, longest)],
    }


def _qwen2_5(config: Config, limits: TokenLimits) -> Recipe:
    tokens, high = _span(*limits.ends), limits.max_image_tokens
    windows: Recipe = {
        "cu_window_seqlens": [(2, high, high)],
        "window_index": [tokens],
        "reverse_window_index": [tokens],
    }
    return _qwen2(config, limits) | windows


def _qwen3(config: Config, limits: TokenLimits) -> Recipe:
    patches = _span(*limits.ends, _PATCHES_PER_TOKEN)
    positions: Recipe = {"fast_pos_embed_idx": [4, patches], "fast_pos_embed_weight": [4, patches]}
    return _qwen2(config, limits) | positions


def _blocks(limits: TokenLimits) -> Span:
    low, high = limits.ends
    if low % _TOKENS_PER_BLOCK or high % _TOKENS_PER_BLOCK:
        raise UsageError(
            f"for this family, --min-image-tokens and --max-image-tokens must be multiples of {_TOKENS_PER_BLOCK}, "
            f"not {low} and {high}"
        )
    return _span(low // _TOKENS_PER_BLOCK, high // _TOKENS_PER_BLOCK)


def _internvl(config: Config, limits: TokenLimits) -> Recipe:
    image = config.size("vision_config.num_channels"), *config.height_and_width("vision_config.image_size")
    return {"input": [_blocks(limits), *image]}


def _phi4mm(config: Config, limits: TokenLimits) -> Recipe:
    key = "embd_layer.image_embd_layer.crop_size"
    size = _PHI_CROP_SIZE if config.find(key) is None else config.size(key)
    return {"input": [_blocks(limits), 3, size, size]}


def _nemotron(config: Config, limits: TokenLimits) -> Recipe:
    size, patch = (config.size(key, f"vision_config.{key}") for key in ("force_image_size", "patch_size"))
    ratio = config.ratio("downsample_ratio", "vision_config.downsample_ratio")
    tokens = int(size // patch * ratio) ** 2
    if not tokens:
        raise Onnx2TrtError(f"{config.path}: force_image_size, patch_size and downsample_ratio leave a tile no tokens")
    low, high = (max(1, limit // tokens) for limit in limits.ends)
    return {"input": [_span(low, high), 3, size, size]}


FAMILIES = {
    "qwen2_vl": Family(_qwen2),
    "qwen2_5_vl": Family(_qwen2_5),
    "qwen3_vl": Family(_qwen3),
    "qwen3_5": Family(_qwen3),
    "qwen3_omni_vision_encoder": Family(_qwen3),
    "internvl": Family(_internvl),
    "phi4mm": Family(_phi4mm, files=("phi4mm_gn_proj.safetensors",)),
    "nemotron_omni_vision_encoder": Family(_nemotron),
}


def family_name(config: Config) -> str:
    model_type = config.text("vision_config.model_type", "model_type")
    for name in (model_type, model_type.removesuffix("_vision")):
        if name in FAMILIES:
            return name
    raise Onnx2TrtError(f"{config.path}: the model_type {model_type!r} is unknown; the known are {', '.join(FAMILIES)}")
