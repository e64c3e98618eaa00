"""The sweep's architectures from transformers."""

import functools

import numpy as np
from sweep_export import Architecture, Input, Network, images

# Each goes into every configuration that has a single number of that name.
SMALL = {
    32: "hidden_size d_model n_embd dim embedding_size projection_dim word_embed_proj_dim hidden_dim image_size",
    48: "intermediate_size ffn_dim d_ff d_inner encoder_ffn_dim decoder_ffn_dim ffn_hidden_size dim_feedforward "
    "moe_intermediate_size shared_expert_intermediate_size shared_intermediate_size intermediate_size_mlp",
    1: "num_hidden_layers n_layer n_layers num_layers num_decoder_layers encoder_layers decoder_layers "
    "num_key_value_heads n_group topk_group n_groups",
    2: "num_attention_heads n_head n_heads num_heads encoder_attention_heads decoder_attention_heads "
    "num_experts_per_tok",
    16: "head_dim d_kv d_head num_mel_bins num_conv_pos_embeddings",
    4: "num_experts num_local_experts n_routed_experts state_size mamba_d_state num_conv_pos_embedding_groups",
    8: "patch_size rotary_dim num_queries num_detection_tokens",
    100: "vocab_size decoder_vocab_size",
    0: "pad_token_id bos_token_id decoder_start_token_id first_k_dense_replace",
    3: "eos_token_id",
}
SMALL = {name: size for size, names in SMALL.items() for name in names.split()}


def padding(rng, shape):
    mask = np.ones(shape, np.int64)
    mask[1:, -2:] = 0
    return mask


def tokens(length="sequence"):
    return Input(("batch", length), lambda rng, shape: rng.integers(4, 100, shape))


TEXT = {"input_ids": tokens(), "attention_mask": Input(("batch", "sequence"), padding)}
TARGET = {"decoder_input_ids": tokens("target")}
FEW_TOKENS = {"input_ids": tokens(4)}  # Exporters unroll a scan over the sequence.
IMAGE, FIXED_IMAGE = {"pixel_values": images()}, {"pixel_values": images(32)}
CLIP = {"pixel_values": Input(("batch", 4, 3, 32, 32))}
WAVE = {"input_values": Input(("batch", "samples"))}
CHANNELS = {"input_values": Input(("batch", 1, "samples"))}


def features(count):
    return {"input_features": Input(("batch", "height", count))}


def shrunk(config_class, settings):
    defaults = config_class().to_dict()
    chosen = {name: size for name, size in SMALL.items() if type(defaults.get(name)) is int}
    for name, part in config_class.sub_configs.items():
        if name != "backbone_config" and hasattr(part, "sub_configs"):
            chosen[name] = shrunk(part, settings.get(name, {}))
    return settings | chosen | {name: value for name, value in settings.items() if not isinstance(value, dict)}


def make(class_name, inputs, settings):
    import transformers

    model_class = getattr(transformers, class_name)
    config = model_class.config_class(**shrunk(model_class.config_class, settings))
    config.use_cache = False
    model = model_class(config).eval()
    return with_cache(model) if inputs is CACHED else Network(model, inputs)


def with_cache(model):
    """Takes the keys and values of earlier tokens, and gives them back with those of the new ones."""
    import torch
    from transformers import DynamicCache

    class Step(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.model = model

        def forward(self, input_ids, attention_mask=None, **past):
            cache, parts = DynamicCache(), list(past.values())
            for layer, (keys, values) in enumerate(zip(parts[::2], parts[1::2], strict=True)):
                cache.update(keys, values, layer)
            logits = self.model(input_ids, attention_mask=attention_mask, past_key_values=cache, use_cache=True).logits
            return logits, *(part for layer in cache.layers for part in (layer.keys, layer.values))

    _, *parts = Step()(torch.ones((1, 2), dtype=torch.int64))
    past = {f"past_{i}": Input(("batch", part.shape[1], "past", part.shape[3])) for i, part in enumerate(parts)}
    inputs = {"input_ids": tokens(), "attention_mask": Input(("batch", "total"), padding)} | past
    return Network(Step(), inputs, sizes={"sequence": (1, 5), "past": (4, 7), "total": (5, 12)})


def resnet(*stages):
    sizes = {"embedding_size": 16, "hidden_sizes": [16, 16, 32, 32], "depths": [1, 1, 1, 1], "layer_type": "basic"}
    return {"backbone_config": {"model_type": "resnet", "out_indices": list(stages)} | sizes}


CACHED = object()
WAVE_FRONT = {"conv_dim": (16, 16), "conv_stride": (5, 4), "conv_kernel": (10, 4)}
CODEC = {"num_filters": 4, "upsampling_ratios": [4, 2], "codebook_size": 16, "codebook_dim": 32}
TWO_STAGES = {"depths": [2, 1], "num_heads": [2, 2], "embed_dim": 16, "window_size": 4, "patch_size": 4}
PYRAMID = {"hidden_sizes": [16, 16, 32, 32], "depths": [1, 1, 1, 1], "num_attention_heads": [1, 1, 2, 2]}
NECK = {"neck_hidden_sizes": [8, 8, 16, 16], "fusion_hidden_size": 16}
LATENT = {"kv_lora_rank": 16, "q_lora_rank": 16, "qk_rope_head_dim": 8, "qk_nope_head_dim": 8, "v_head_dim": 16}
MAMBA2 = {"mamba_n_heads": 4, "mamba_d_head": 16, "mamba_chunk_size": 4, "num_hidden_layers": 2}
TWO_HEADS = {"num_key_value_heads": 2}
DINO = {"model_type": "dinov2", "hidden_size": 32, "num_hidden_layers": 4, "num_attention_heads": 2, "patch_size": 8}
DINO |= {"image_size": 32, "out_indices": [1, 2, 3, 4], "reshape_hidden_states": False}
RT_DETR = {"encoder_in_channels": [16, 32, 32], "encoder_hidden_dim": 32, "decoder_in_channels": [32, 32, 32]}
MASK2FORMER = {"feature_size": 32, "mask_feature_size": 32, "encoder_feedforward_dim": 48, "decoder_layers": 2}
SAM = {
    "vision_config": {"output_channels": 32, "window_size": 3, "num_pos_feats": 16, "mlp_dim": 48},
    "mask_decoder_config": {"mlp_dim": 48, "iou_head_hidden_dim": 32},
}

# By task: the model's class, its inputs, and optionally the settings that `SMALL` does not reach.
TASKS = {
    "text encoders": [
        ("AlbertModel", TEXT),
        ("BertForMaskedLM", TEXT),
        ("ConvBertModel", TEXT),
        ("DebertaModel", TEXT, {"relative_attention": True, "pos_att_type": ["c2p", "p2c"]}),
        ("DebertaV2Model", TEXT, {"relative_attention": True, "pos_att_type": ["c2p", "p2c"], "position_buckets": 8}),
        ("DistilBertModel", TEXT),
        ("ElectraModel", TEXT),
        ("EsmModel", TEXT, {"vocab_size": 100, "pad_token_id": 0, "position_embedding_type": "rotary"}),
        ("FNetModel", {"input_ids": tokens()}),
        ("LayoutLMModel", TEXT),
        ("MPNetModel", TEXT),
        ("MobileBertModel", TEXT, {"intra_bottleneck_size": 16, "num_feedforward_networks": 2}),
        ("ModernBertModel", TEXT, {"num_hidden_layers": 2, "local_attention": 4}),
        ("RoFormerModel", TEXT),
        ("RobertaModel", TEXT),
        ("SqueezeBertModel", TEXT),
        ("XLNetModel", TEXT),
    ],
    "encoder-decoders": [
        ("BartForConditionalGeneration", TEXT | TARGET),
        ("LongT5ForConditionalGeneration", TEXT | TARGET, {"local_radius": 3}),
        ("M2M100ForConditionalGeneration", TEXT | TARGET),
        ("MarianMTModel", TEXT | TARGET),
        ("T5ForConditionalGeneration", TEXT | TARGET),
    ],
    "decoders with a cache": [
        ("BloomForCausalLM", CACHED),
        ("CodeGenForCausalLM", CACHED, {"n_head": 4}),
        ("CohereForCausalLM", CACHED),
        ("FalconForCausalLM", CACHED),
        ("GPT2LMHeadModel", CACHED),
        ("GPTBigCodeForCausalLM", CACHED),
        ("GPTJForCausalLM", CACHED),
        ("GPTNeoXForCausalLM", CACHED),
        ("Gemma2ForCausalLM", CACHED, {"sliding_window": 4}),
        ("Gemma3ForCausalLM", CACHED, {"sliding_window": 4}),
        ("LlamaForCausalLM", CACHED),
        ("MistralForCausalLM", CACHED, {"sliding_window": 4}),
        ("MptForCausalLM", CACHED),
        ("OPTForCausalLM", CACHED),
        ("Olmo2ForCausalLM", CACHED),
        ("Phi3ForCausalLM", CACHED),
        ("Qwen3ForCausalLM", CACHED),
        ("StableLmForCausalLM", CACHED),
    ],
    "experts": [
        ("DeepseekV3ForCausalLM", TEXT, LATENT | TWO_HEADS | {"head_dim": 8}),
        ("GptOssForCausalLM", CACHED),
        ("GraniteMoeForCausalLM", CACHED),
        ("Llama4ForCausalLM", TEXT),
        ("MixtralForCausalLM", CACHED),
        ("OlmoeForCausalLM", CACHED),
        ("Qwen2MoeForCausalLM", CACHED),
    ],
    "state-space and recurrent": [
        ("BambaForCausalLM", TEXT, MAMBA2 | {"attn_layer_indices": [1]}),
        ("FalconMambaForCausalLM", FEW_TOKENS, {"intermediate_size": 64}),
        ("Lfm2ForCausalLM", TEXT, {"num_hidden_layers": 2, "full_attn_idxs": [1]}),
        ("Mamba2ForCausalLM", TEXT, {"num_heads": 4, "chunk_size": 4}),
        ("MambaForCausalLM", FEW_TOKENS, {"intermediate_size": 64}),
        ("RecurrentGemmaForCausalLM", FEW_TOKENS, {"lru_width": 32, "num_hidden_layers": 3}),
        ("RwkvForCausalLM", FEW_TOKENS, {"num_hidden_layers": 2, "attention_hidden_size": 32}),
    ],
    "speech and audio": [
        ("ASTForAudioClassification", {"input_values": Input(("batch", 32, 16))}, {"max_length": 32}),
        ("EncodecModel", CHANNELS, CODEC | {"target_bandwidths": [24.0], "num_lstm_layers": 1}),
        ("HubertForCTC", WAVE, WAVE_FRONT),
        (
            "MoonshineForConditionalGeneration",
            WAVE | TARGET,
            {"encoder_num_hidden_layers": 1, "decoder_num_hidden_layers": 1},
        ),
        ("SEWForCTC", WAVE, WAVE_FRONT),
        ("Speech2TextForConditionalGeneration", features(80) | TARGET, {"conv_channels": 32}),
        (
            "SpeechT5HifiGan",
            {"spectrogram": Input(("batch", "sequence", 80))},
            {
                "upsample_initial_channel": 16,
                "upsample_rates": [4, 4],
                "upsample_kernel_sizes": [8, 8],
                "resblock_kernel_sizes": [3],
            },
        ),
        ("Wav2Vec2BertForCTC", features(160), {"vocab_size": 100, "output_hidden_size": 32}),
        ("Wav2Vec2ConformerForCTC", WAVE, WAVE_FRONT | {"vocab_size": 100}),
        ("Wav2Vec2ForCTC", WAVE, WAVE_FRONT),
        ("WavLMForCTC", WAVE, WAVE_FRONT),
        (
            "WhisperForConditionalGeneration",
            {"input_features": Input(("batch", 16, 60))} | TARGET,
            {"max_source_positions": 30},
        ),
    ],
    "image and text": [
        ("BlipForImageTextRetrieval", TEXT | FIXED_IMAGE),
        ("CLIPModel", TEXT | FIXED_IMAGE),
        ("SiglipModel", TEXT | FIXED_IMAGE, {"text_config": {"projection_size": 32}}),
    ],
    "classification": [
        ("Dinov2ForImageClassification", IMAGE),
        ("Swinv2ForImageClassification", FIXED_IMAGE, TWO_STAGES),
    ],
    "detection": [
        ("ConditionalDetrForObjectDetection", IMAGE, resnet(4)),
        ("DeformableDetrForObjectDetection", IMAGE, resnet(3, 4) | {"num_feature_levels": 2, "decoder_layers": 2}),
        ("DetrForObjectDetection", IMAGE, resnet(4)),
        ("OwlViTForObjectDetection", TEXT | FIXED_IMAGE),
        ("RTDetrForObjectDetection", {"pixel_values": images(64)}, resnet(2, 3, 4) | RT_DETR),
        ("YolosForObjectDetection", IMAGE, {"image_size": [32, 32], "num_hidden_layers": 2}),
    ],
    "segmentation": [
        ("Mask2FormerForUniversalSegmentation", IMAGE, resnet(1, 2, 3, 4) | MASK2FORMER),
        ("SamModel", FIXED_IMAGE | {"input_points": Input(("batch", 1, "target", 2))}, SAM),
        ("SegformerForSemanticSegmentation", IMAGE, PYRAMID | {"decoder_hidden_size": 16}),
        (
            "UperNetForSemanticSegmentation",
            {"pixel_values": images(192)},
            resnet(1, 2, 3, 4) | {"use_auxiliary_head": False},
        ),
    ],
    "flow and depth": [
        ("DepthAnythingForDepthEstimation", IMAGE, NECK | {"backbone_config": DINO, "reassemble_hidden_size": 32}),
        ("GLPNForDepthEstimation", IMAGE, PYRAMID | {"decoder_hidden_size": 16}),
    ],
    "video": [
        ("TimesformerForVideoClassification", CLIP, {"num_frames": 4}),
        ("VideoMAEForVideoClassification", CLIP, {"num_frames": 4}),
        ("VivitForVideoClassification", CLIP, {"num_frames": 4, "tubelet_size": [2, 8, 8]}),
    ],
}

ARCHITECTURES = [
    Architecture(f"transformers/{name}", task, functools.partial(make, name, inputs, dict(*settings)))
    for task, rows in TASKS.items()
    for name, inputs, *settings in rows
]
