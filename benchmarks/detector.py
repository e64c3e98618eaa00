"""torchvision's detectors with random weights: agreement with onnxruntime, and latency on the GPU beside eager torch.

Counts that depend on data flow through their TopK, NonZero, NonMaxSuppression and RoiAlign nodes, and the masks and
keypoints come out of loops whose sizes change from trip to trip. Each goes through `OnnxParser` and a plain builder.
One engine takes two heights and a blank image, in which nothing is found. Neither side uses TF32. Needs torch and
torchvision. Exits with 1 if the detections differ.
"""

import argparse
import statistics
import sys
import time
import warnings
from pathlib import Path

import numpy as np
import onnx
import torch
from torchvision.models import detection
from zoo import CACHE, print_header, print_row

from onnx2trt_py.backend.loading import load_backend
from onnx2trt_py.engine.plan import Plan
from onnx2trt_py.engine.runtime.runner import Runner
from onnx2trt_py.engine.tf32 import without_tf32
from onnx2trt_py.importer.converter_sources import load_converters
from onnx2trt_py.testing.execution import run_on_cpu
from onnx2trt_py.testing.oracle import run_oracle

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from plain_builder import build_plainly, parse

DETECTORS = [
    "maskrcnn_resnet50_fpn",
    "keypointrcnn_resnet50_fpn",
    "fasterrcnn_mobilenet_v3_large_320_fpn",
    "fcos_resnet50_fpn",
    "retinanet_resnet50_fpn",
    "ssdlite320_mobilenet_v3_large",
]
HEIGHT, WIDTH = 320, 416
MEAN_COLOUR = (0.485, 0.456, 0.406)  # The models subtract it.
PROFILES = {"wide": (128, HEIGHT, 416), "narrow": (HEIGHT - 4, HEIGHT, HEIGHT + 4)}  # Of heights.
WARM_UP, RUNS = 2, 7
# Absolute; for boxes and keypoints in pixels.
TOLERANCES = {"boxes": 0.01, "scores": 1e-4, "masks": 1e-3, "keypoints": 0.01, "keypoints_scores": 1e-3}


def tiles(seed, height):
    """Coloured tiles under noise, so that regions differ from each other."""
    random = np.random.default_rng(seed)
    colours = random.random((3, height // 32, WIDTH // 32)).repeat(32, 1).repeat(32, 2)
    return (0.8 * colours + 0.2 * random.random(colours.shape)).astype(np.float32)


IMAGES = {
    f"{HEIGHT} high": tiles(0, HEIGHT),
    f"{HEIGHT - 64} high": tiles(1, HEIGHT - 64),
    "blank": np.tile(np.float32(MEAN_COLOUR)[:, None, None], (1, HEIGHT, WIDTH)),
}


def make_model(name):
    """Scaled so that activations stay near 1 and scores spread out, while a blank image scores too low everywhere."""
    torch.manual_seed(0)
    is_ssd = name.startswith("ssd")
    settings = {"num_classes": 21, "image_mean": MEAN_COLOUR} if is_ssd else {"min_size": HEIGHT, "max_size": WIDTH}
    model = getattr(detection, name)(weights=None, weights_backbone=None, **settings).eval()

    def set_variance(norm, inputs):
        norm.running_var.fill_(inputs[0].square().mean())

    def spread_scores(layer, inputs):
        layer.bias.zero_()
        if not is_one_stage:  # So that no class leads in every region.
            mean = inputs[0].mean(0)
            layer.weight -= torch.outer(layer.weight @ mean, mean) / mean.dot(mean)
        layer.weight.mul_(1.5 / layer.forward(*inputs).std())
        if is_ssd:
            layer.bias[:: settings["num_classes"]] = 9  # The background.
        else:
            layer.bias[0 if is_one_stage else 1 :] = -5 if len(layer.bias) > 2 else -3.5
        scoring.pop(layer).remove()

    is_one_stage = not hasattr(model, "roi_heads")
    if is_ssd:
        scorers = [block[-1] for block in model.head.classification_head.module_list]
    else:
        scorers = [
            model.head.classification_head.cls_logits if is_one_stage else model.roi_heads.box_predictor.cls_score
        ]
    norms = [module for module in model.modules() if isinstance(module, torch.nn.BatchNorm2d)]
    hooks = [*(norm.register_forward_pre_hook(set_variance) for norm in norms)]
    scoring = {scorer: scorer.register_forward_pre_hook(spread_scores) for scorer in scorers}
    outputs = list(model([torch.from_numpy(tiles(0, HEIGHT))])[0])
    for hook in hooks:
        hook.remove()
    return model, outputs


def export(model, outputs, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    axes = {"image": {1: "height"}} | {name: {0: "detections"} for name in outputs}
    names = {"input_names": ["image"], "output_names": outputs}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        example = ([torch.from_numpy(tiles(0, HEIGHT))],)
        torch.onnx.export(model, example, path, **names, dynamic_axes=axes, opset_version=17, dynamo=False)


def errors(found, expected):
    """By output, the largest in each expected detection, against the closest one of its label.

    Scores that differ by a rounding error may swap places.
    """
    if not len(expected["labels"]) or not len(found["labels"]):
        return {}
    distances = abs(expected["boxes"][:, None] - found["boxes"]).max(-1)
    distances[expected["labels"][:, None] != found["labels"]] = np.inf
    pairs = distances.argmin(1)
    differences = {name: abs(expected[name] - found[name][pairs]) for name in TOLERANCES if name in expected}
    return {name: one.reshape(len(pairs), -1).max(1) for name, one in differences.items()} | {"boxes": distances.min(1)}


def median_of(time_once):
    return statistics.median([time_once() for _ in range(WARM_UP + RUNS)][WARM_UP:])


def summary(wrong):
    return ", ".join(f"{key} {(one <= TOLERANCES[key]).sum()} ({one.max():.1g})" for key, one in wrong.items())


def in_torch(model, image):
    """The results on the GPU, and the latency."""
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    model, images = model.cuda(), [torch.from_numpy(image).cuda()]

    def time_once():
        start.record()
        model(images)
        end.record()
        end.synchronize()
        return start.elapsed_time(end)

    results = {key: one.cpu().numpy() for key, one in model(images)[0].items()}
    return results, median_of(time_once)


def synchronizations(runner):
    """How often the host waits for the GPU during the last run, with each trip of a loop that tests a condition."""
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        runner.execution.enqueue()
    return sum(event.count for event in profile.key_averages() if "StreamSynchronize" in event.key)


@without_tf32()
def compare(name, options):
    model, outputs = make_model(name)
    path = CACHE / f"{name}-random" / "model.onnx"
    if not path.exists():
        export(model, outputs, path)
    proto = onnx.load(path)
    network, heights = parse(path), PROFILES[options.profile]
    start = time.perf_counter()
    plan = build_plainly(network, {"image": [(3, height, WIDTH) for height in heights]})
    print(f"\n{name}: {network.num_layers} layers, built in {time.perf_counter() - start:.0f} s\n", flush=True)
    runner = None if options.cpu else Runner(Plan(load_backend(), plan), specialize=options.specialize)
    columns = ["Ours, ms", "Waits", "torch, ms", "The same for torch"] * (not options.cpu)
    print_header("Image", "onnxruntime finds", "We find", "Within tolerance (largest error)", *columns)
    agree = True
    for title, image in IMAGES.items():
        if image.shape[1] < heights[0]:
            continue
        feeds = {"image": image}
        expected = run_oracle(proto, feeds)[1]
        found = run_on_cpu(network, feeds) if options.cpu else runner.run(feeds)
        wrong = errors(found, expected)
        cells = [title, len(expected["labels"]), len(found["labels"]), summary(wrong)]
        if not options.cpu:
            theirs, milliseconds = in_torch(model, image)
            cells += [f"{median_of(runner.time_again):.1f}", synchronizations(runner)]
            cells += [f"{milliseconds:.1f}", summary(errors(theirs, expected))]
        print_row(*cells)
        agree &= all(found[key].shape == expected[key].shape for key in expected)
        agree &= all((one <= TOLERANCES[key]).all() for key, one in wrong.items())
        agree &= (title == "blank") == (len(expected["labels"]) == 0)
    return agree


def main():
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("names", nargs="*", metavar="MODEL", help=f"default: all of {', '.join(DETECTORS)}")
    arguments.add_argument("--cpu", action="store_true", help="build the engine, but take values from the evaluator")
    arguments.add_argument("--profile", choices=PROFILES, default="wide")
    arguments.add_argument("--specialize", action="store_true", help="compile kernels for each shape before timing")
    arguments.add_argument("--converters", metavar="FILE", help="such as examples/short_sums.py")
    options = arguments.parse_args()
    if options.converters:
        load_converters(options.converters)
    torch.set_grad_enabled(False)
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
    verdicts = [compare(name, options) for name in options.names or DETECTORS]
    return int(not all(verdicts))


if __name__ == "__main__":
    sys.exit(main())
