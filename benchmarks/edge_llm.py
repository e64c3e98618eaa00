"""Real TensorRT Edge-LLM exports of small random encoders: `build-visual`, and the engines against transformers.

Exporting needs torch, transformers, onnxscript and tensorrt-edgellm. Exits with 1 if a relative error exceeds 1e-2.
"""

import argparse
import copy
import importlib.util
import json
import os
import subprocess
import sys
from pathlib import Path
from unittest.mock import MagicMock

import numpy as np
from zoo import CACHE, print_header, print_row

ENCODERS = ["qwen2_5_vl", "qwen2_5_vl.native", "qwen3_vl", "qwen3_vl.native", "internvl"]
GRIDS = [[1, 12, 20], [1, 6, 10]]  # Two images, as frames, rows and columns of patches.
TEXT = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 1}
TOLERANCE = 1e-2


def checkpoint(family):
    """Two layers, with the head size of the published models."""
    import torch
    import transformers

    text = TEXT | {"num_key_value_heads": 1, "head_dim": 32, "vocab_size": 32, "bos_token_id": 0, "eos_token_id": 1}
    qwen = {"depth": 2, "num_heads": 2, "intermediate_size": 32, "out_hidden_size": 32, "patch_size": 2}
    vision = {
        "qwen2_5_vl": qwen | {"hidden_size": 160, "window_size": 16, "fullatt_block_indexes": [1]},
        "qwen3_vl": qwen | {"hidden_size": 144, "num_position_embeddings": 64, "deepstack_visual_indexes": [0]},
        "internvl": TEXT | {"hidden_size": 64, "num_hidden_layers": 2, "image_size": [64, 64], "patch_size": [2, 2]},
    }[family]
    config = transformers.AutoConfig.for_model(family, text_config=text, vision_config=vision)
    torch.manual_seed(0)
    model = transformers.AutoModelForImageTextToText.from_config(config).eval()
    for weight in model.parameters():
        if weight.ndim > 1:  # Large enough that attention is far from uniform, and exact in float16.
            weight.data = (torch.randn_like(weight).sign() / weight[0].numel() ** 0.5).half().float()
    return model


def sample(family, model):
    """The inputs that Edge-LLM's runtime would prepare, and transformers' outputs for them in float32."""
    import torch
    from transformers import vision_utils

    if family == "internvl":  # An image is one tile or several.
        tiles = torch.randn(3, 3, 64, 64).half()
        features = model.model.get_image_features(tiles.float(), return_dict=True).pooler_output
        return {"input": tiles}, [features.flatten(0, 1)]
    visual, grids = model.model.visual, torch.tensor(GRIDS)
    patches, bounds = torch.randn(int(grids.prod(1).sum()), 24).half(), vision_utils.get_vision_cu_seqlens(grids)
    angles = vision_utils.get_vision_position_ids(grids, 2)[..., None] * visual.rotary_emb.inv_freq
    feeds = {"input": patches, "rotary_pos_emb": angles.flatten(1), "cu_seqlens": bounds, "kv_lengths": bounds}
    feeds["max_seqlen_carrier"] = torch.zeros(int(bounds.diff().max()), dtype=torch.int32)
    if family == "qwen2_5_vl":
        order, windows = vision_utils.get_vision_window_index(grids, 2, visual.window_size, visual.patch_size)
        feeds |= {"window_index": order, "reverse_window_index": order.argsort()}
        feeds |= {"cu_window_seqlens": windows, "kv_lengths_window": windows}
    else:
        corners, shares = vision_utils.get_vision_interpolation_indices_and_weights(grids, 8, "bilinear", True, 2)
        feeds |= {"fast_pos_embed_idx": corners.T, "fast_pos_embed_weight": shares.T.half()}
    result = visual(patches.float(), grids)
    return feeds, [result.pooler_output, *result.get("deepstack_features", [])]


def export(name, folder):
    import onnx
    import torch

    family, _, native = name.partition(".")
    model = checkpoint(family)
    copy.deepcopy(model).half().save_pretrained(folder / "checkpoint")
    os.environ["USE_TRT_NATIVE_ATTN"] = "1" if native else "0"
    # The exporter imports its quantizer, whose dependencies an unquantized export does not use.
    spec = importlib.util.find_spec("tensorrt_edgellm.quantization")
    sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    sys.modules |= dict.fromkeys(["modelopt", "modelopt.torch", "modelopt.torch.quantization"], MagicMock())
    from tensorrt_edgellm.scripts.export import main

    sys.argv[1:] = [str(folder / "checkpoint"), str(folder), "--skip-llm"]
    main()
    with torch.no_grad():
        feeds, outputs = sample(family, model)
    graph = onnx.load(folder / "visual/model.onnx", load_external_data=False).graph
    np.savez(folder / "inputs.npz", **{port.name: feeds[port.name] for port in graph.input})
    np.savez(folder / "expected.npz", **{port.name: y for port, y in zip(graph.output, outputs, strict=True)})


def measure(folder, tokens):
    """The largest relative error among the outputs."""
    import onnx2trt_py

    least = 256 if folder.name == "internvl" else 4
    command = [sys.executable, "-m", "onnx2trt_py", "build-visual", folder / "visual", folder / "engine", "--json"]
    limits = ["--min-image-tokens", str(least), "--max-image-tokens", str(tokens)]
    report = json.loads(subprocess.run([*command, *limits], stdout=subprocess.PIPE, check=True).stdout)
    outputs = onnx2trt_py.Engine.load(report["engine"])(**np.load(folder / "inputs.npz"))
    expected = np.load(folder / "expected.npz")
    return max(np.linalg.norm(outputs[name] - y) / np.linalg.norm(y) for name, y in expected.items())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("encoders", nargs="*", default=ENCODERS)
    parser.add_argument("--folder", type=Path, default=CACHE / "edge_llm")
    parser.add_argument("--max-image-tokens", type=int, default=1024)
    parser.add_argument("--export-only", action="store_true")
    arguments = parser.parse_args()
    for name in arguments.encoders:
        if not (arguments.folder / name / "expected.npz").exists():
            export(name, arguments.folder / name)
    if arguments.export_only:
        return 0
    errors = {name: measure(arguments.folder / name, arguments.max_image_tokens) for name in arguments.encoders}
    print_header("Encoder", "Relative error")
    for name, error in errors.items():
        print_row(name, f"{error:.1e}")
    return int(not all(error <= TOLERANCE for error in errors.values()))


if __name__ == "__main__":
    sys.exit(main())
