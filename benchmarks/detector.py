"""torchvision's Faster R-CNN with random weights: agreement with onnxruntime, and latency on the GPU.

Counts that depend on data flow through its TopK, NonZero, NonMaxSuppression and RoiAlign nodes. Exporting needs
torch and torchvision. Exits with 1 if the detections differ.
"""

import argparse
import statistics
import sys
import time
from pathlib import Path

import numpy as np
from zoo import CACHE, print_header, print_row

SIZE = (3, 320, 416)
WARM_UP, RUNS = 2, 7
BOX_TOLERANCE, SCORE_TOLERANCE = 0.01, 1e-4  # In pixels, and absolute.


def image(seed):
    """Coloured tiles under noise, so that regions differ from each other."""
    random = np.random.default_rng(seed)
    tiles = random.random((3, SIZE[1] // 32, SIZE[2] // 32)).repeat(32, 1).repeat(32, 2)
    return (0.8 * tiles + 0.2 * random.random(SIZE)).astype(np.float32)


def export(path):
    import torch
    from torchvision.models.detection import FasterRCNN
    from torchvision.models.detection.backbone_utils import resnet_fpn_backbone

    torch.manual_seed(0)
    backbone = resnet_fpn_backbone(backbone_name="resnet18", weights=None)
    model = FasterRCNN(backbone, num_classes=21, min_size=SIZE[1], max_size=SIZE[2]).eval()
    path.parent.mkdir(parents=True, exist_ok=True)
    names = {"input_names": ["image"], "output_names": ["boxes", "labels", "scores"]}
    axes = {name: {0: "detections"} for name in names["output_names"]}
    torch.onnx.export(
        model, ([torch.from_numpy(image(0))],), path, **names, dynamic_axes=axes, opset_version=17, dynamo=False
    )


def matches(found, expected):
    """How many expected detections were found. Scores that differ by a rounding error may swap places."""
    same = expected["labels"][:, None] == found["labels"]
    same &= abs(expected["scores"][:, None] - found["scores"]) <= SCORE_TOLERANCE
    same &= (abs(expected["boxes"][:, None] - found["boxes"]) <= BOX_TOLERANCE).all(-1)
    return int(same.any(1).sum())


def largest_errors(found, expected):
    """In a corner, in a score, and relative for all boxes. Each is paired with the closest detection of its label."""
    from onnx2trt_py.testing.compare import relative_error

    distances = abs(expected["boxes"][:, None] - found["boxes"]).max(-1)
    distances[expected["labels"][:, None] != found["labels"]] = np.inf
    if not distances.size:
        return "", "", ""
    boxes = found["boxes"][distances.argmin(1)]
    return (
        f"{distances.min(1).max():.2g}",
        f"{abs(expected['scores'] - found['scores'][distances.argmin(1)]).max():.2g}",
        f"{relative_error(boxes, expected['boxes']):.1e}",
    )


def compare(path, on_cpu):
    import onnx

    from onnx2trt_py.backend.api import module_of
    from onnx2trt_py.engine.importing import import_model
    from onnx2trt_py.engine.plan import Engine
    from onnx2trt_py.engine.runtime.runner import Runner
    from onnx2trt_py.testing.execution import build_for, run_on_cpu
    from onnx2trt_py.testing.oracle import run_oracle

    model = onnx.load(path)
    network = import_model(model)
    start = time.perf_counter()
    plan = build_for(network, {"image": image(0)})
    print(f"{len(model.graph.node)} nodes, {network.num_layers} layers, built in {time.perf_counter() - start:.0f} s")
    runner = None if on_cpu else Runner(Engine(module_of(network), plan))
    print_header(
        "Image",
        "onnxruntime's detections",
        "Ours",
        "Matching",
        "Box error",
        "Score error",
        "Relative error",
        "Latency, ms",
    )
    agree = True
    for seed in range(3):
        feeds = {"image": image(seed)}
        expected = run_oracle(model, feeds)[1]
        found = run_on_cpu(network, feeds) if on_cpu else runner.run(feeds)
        times = [] if on_cpu else [runner.time_again() for _ in range(WARM_UP + RUNS)][WARM_UP:]
        counts = (len(expected["labels"]), len(found["labels"]), matches(found, expected))
        print_row(seed, *counts, *largest_errors(found, expected), f"{statistics.median(times):.1f}" if times else "")
        agree &= len(set(counts)) == 1 and counts[0] > 0
    return agree


if __name__ == "__main__":
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("--model", type=Path, default=CACHE / "faster-rcnn-random" / "model.onnx")
    arguments.add_argument("--export-only", action="store_true")
    arguments.add_argument("--cpu", action="store_true", help="build the engine, but take values from the evaluator")
    options = arguments.parse_args()
    if not options.model.exists():
        export(options.model)
    sys.exit(0 if options.export_only or compare(options.model, options.cpu) else 1)
