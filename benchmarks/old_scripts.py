"""Runs Ultralytics' and Polygraphy's own half-precision exports under `exec`, and compares with onnxruntime.

    python benchmarks/old_scripts.py [FOLDER ...]

The model is YOLO11n with random weights. Each FOLDER holds another release of Ultralytics, from `pip install --target`.
Without a GPU, the engines are only built.
"""

import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnxruntime
import torch

from onnx2trt_py import Engine

SHAPE = (1, 3, 320, 320)
ULTRALYTICS = """import inspect, sys
from ultralytics.utils.export import onnx2engine
half = {{"half": True}} if "half" in inspect.signature(onnx2engine).parameters else {{"quantize": 16}}
onnx2engine(sys.argv[1], sys.argv[2], shape={shape}, **(half if {half} else {{}}))
"""
# Ultralytics' own loader takes the bindings by their indices.
LOADER = """import sys, numpy, torch
from ultralytics.nn.autobackend import AutoBackend
model = AutoBackend(sys.argv[1], device=torch.device("cuda:0"))
numpy.save(sys.argv[3], model(torch.from_numpy(numpy.load(sys.argv[2])).cuda()).cpu().numpy())
"""


def export(path):
    from ultralytics.nn.tasks import DetectionModel

    torch.manual_seed(0)
    model = DetectionModel("yolo11n.yaml", verbose=False)
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):  # With their initial statistics, the activations would fade.
            module.momentum = 1.0
            torch.nn.init.constant_(module.weight, 0.25)
    with torch.no_grad():
        model.train()(torch.rand(4, *SHAPE[1:]))
    model.eval().fuse(verbose=False).model[-1].export = True
    model.model[-1].format = "onnx"
    torch.onnx.export(model, torch.rand(SHAPE), path, input_names=["images"], output_names=["output0"], dynamo=False)


def execute(*arguments, first_on_path=None):
    search_path = os.pathsep.join(filter(None, [first_on_path, os.environ.get("PYTHONPATH")]))
    command = [sys.executable, "-m", "onnx2trt_py", "exec", "--", sys.executable, *map(str, arguments)]
    done = subprocess.run(command, env=os.environ | {"PYTHONPATH": search_path}, capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(done.stdout[-3000:] + done.stderr[-3000:])


def main(folder):
    export(model := folder / "yolo.onnx")
    np.save(inputs := folder / "image.npy", image := np.random.default_rng(0).random(SHAPE, np.float32))
    session = onnxruntime.InferenceSession(model)
    expected, mirrored = (session.run(None, {"images": x})[0] for x in (image, image[..., ::-1].copy()))

    def errors(result):
        """Most of an untrained detector's output is its anchors, so the second number says more."""
        error = np.linalg.norm(result - expected)
        of_change = error / np.linalg.norm(mirrored - expected)
        return f"{error / np.linalg.norm(expected):.1e}, which is {of_change:.1e} of what mirroring the image changes"

    def ultralytics(engine, half, release=None):
        execute("-c", ULTRALYTICS.format(shape=SHAPE, half=half), model, engine, first_on_path=release)

    def polygraphy(engine, *flags):
        launcher = "import sys; from polygraphy.tools import main; sys.exit(main())"
        execute("-c", launcher, "convert", model, *flags, "-o", engine)

    tools = {
        "Ultralytics, float32": (ultralytics, False),
        "Ultralytics, half": (ultralytics, True),
        **{f"Ultralytics from {Path(one).name}, half": (ultralytics, True, one) for one in sys.argv[1:]},
        "Polygraphy": (polygraphy,),
        "Polygraphy --fp16": (polygraphy, "--fp16"),
    }
    engines = {name: folder / f"{index}.engine" for index, name in enumerate(tools)}
    with ThreadPoolExecutor(max(1, os.cpu_count() // 2)) as pool:
        for job in [pool.submit(tool, engines[name], *arguments) for name, (tool, *arguments) in tools.items()]:
            job.result()
    print(f"The model has {model.stat().st_size / 2**20:.1f} MiB.")
    for name, engine in engines.items():
        line = f"{name:36} {engine.stat().st_size / 2**20:5.1f} MiB"
        if torch.cuda.is_available():
            line += f"   off by {errors(Engine.load(engine)(images=image)['output0'])}"
        print(line, flush=True)
    if torch.cuda.is_available():
        execute("-c", LOADER, engines["Ultralytics, half"], inputs, folder / "result.npy")
        print(f"Through Ultralytics' own loader, off by {errors(np.load(folder / 'result.npy'))}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        os.environ.update(YOLO_OFFLINE="true", YOLO_AUTOINSTALL="false", YOLO_CONFIG_DIR=temporary)
        main(Path(temporary))
