"""The README's three lines on a classifier, a text model and a detector, with numpy arrays and with torch tensors.

Needs a GPU, and torch with CUDA. Exits with 1 if a result differs from onnxruntime's.
"""

import argparse
import os
import sys
import tempfile

import detector
import onnxruntime
import torch
from zoo import CACHE, MODELS, print_header, print_row

import onnx2trt_py
from onnx2trt_py.evaluator.compare import relative_error

TOLERANCE = 1e-3
DETECTOR = "fcos_resnet50_fpn"
SHAPES = {
    "resnet50": {"shapes": {"height": 224, "width": 224}, "max_shapes": {"batch": 8}},
    "bert": {"max_shapes": {"batch": 8, "sequence": 128}},
    "detector": {"min_shapes": {"height": detector.HEIGHT - 64}, "max_shapes": {"height": detector.HEIGHT}},
}


def model_and_feeds(name, random_weights):
    if name != "detector":
        feeds = MODELS[name].feeds()
        return MODELS[name].path(random_weights), feeds[:1] if name == "resnet50" else feeds
    if not (path := CACHE / f"{DETECTOR}-random" / "model.onnx").exists():
        with torch.no_grad():
            detector.export(*detector.make_model(DETECTOR), path)
    return path, [{"image": image} for image in detector.IMAGES.values()]


def judge(found, expected):
    if "boxes" not in expected:
        error = max(relative_error(found[name], array) for name, array in expected.items())
        return error < TOLERANCE, f"relative error {error:.0e}"
    errors, count = detector.errors(found, expected), len(expected["boxes"])
    is_close = all((one <= detector.TOLERANCES[key]).all() for key, one in errors.items())
    return is_close and len(found["boxes"]) == count, f"of {count} detections: {detector.summary(errors)}"


def check(name, random_weights, folder):
    path, all_feeds = model_and_feeds(name, random_weights)
    onnx2trt_py.build(path, **SHAPES[name], self_check=False).save(f"{folder}/model.engine")
    engine, oracle = onnx2trt_py.Engine.load(f"{folder}/model.engine"), onnxruntime.InferenceSession(path)
    for feeds in all_feeds:
        expected = dict(zip(engine.outputs, oracle.run(list(engine.outputs), feeds), strict=True))
        tensors = engine(**{key: torch.tensor(array, device="cuda") for key, array in feeds.items()})
        for kind, found in (("numpy", engine(**feeds)), ("torch", {k: v.cpu().numpy() for k, v in tensors.items()})):
            is_right, figure = judge(found, expected)
            print_row(name, list(next(iter(feeds.values())).shape), kind, figure)
            yield is_right


if __name__ == "__main__":
    os.environ.setdefault("NVIDIA_TF32_OVERRIDE", "0")
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("names", nargs="*", default=list(SHAPES), metavar="MODEL", help=", ".join(SHAPES))
    arguments.add_argument("--random-weights", action="store_true", help="export without downloading")
    options = arguments.parse_args()
    print_header("Model", "Input", "Called with", "Against onnxruntime")
    with tempfile.TemporaryDirectory() as folder:
        verdicts = [verdict for name in options.names for verdict in check(name, options.random_weights, folder)]
    sys.exit(not all(verdicts))
