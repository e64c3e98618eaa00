"""What run-time checks cost: the latency of BERT, GPT-2 and a detector, with random weights, on the GPU.

Each engine is built and held by a process of its own. Once all are ready, those of a model take turns, timed with CUDA
events after a warm-up. Figures are medians. Needs torch, torchvision and transformers.
"""

import argparse
import contextlib
import functools
import multiprocessing
import os
import statistics
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import zoo
from latency import ROUNDS, RUNS_A_ROUND, WARM_UP, enlarged

import onnx2trt_py
from onnx2trt_py.backend.loading import load_backend
from onnx2trt_py.engine.plan import Plan
from onnx2trt_py.engine.runtime.runner import Runner

BATCH, TOKENS = 8, 256
DETECTOR = "fasterrcnn_mobilenet_v3_large_320_fpn"
TEXT_MODELS = {
    "bert-traced": ("BertModel", ("BertConfig", {}), zoo.BERT_TEXT),
    "gpt2-traced": ("GPT2LMHeadModel", ("GPT2Config", {}), zoo.TEXT),
}


def exported(name):
    """The model's file, its smallest inputs, and the ones to time."""
    import torch

    torch.set_grad_enabled(False)
    torch.set_num_threads(4)  # The exports run side by side.
    if name == DETECTOR:
        import detector

        path = zoo.CACHE / f"{name}-random" / "model.onnx"
        if not path.exists():
            detector.export(*detector.make_model(name), path)
        return path, *({"image": detector.tiles(0, height)} for height in (detector.HEIGHT - 64, detector.HEIGHT))
    class_name, config, feeds = TEXT_MODELS[name]
    model = zoo.Model(name, zoo.export(class_name, None, zoo.TEXT_AXES, dynamo=False, config=config), feeds)
    small, padded = model.feeds()
    return model.path(random_weights=True), small, enlarged(padded, BATCH, TOKENS)


def prepare(engine, package, flags, model, small, feed):
    """Builds with the package in this folder. The installed one runs every engine, so that only the plans differ."""
    command = [sys.executable, "-m", "onnx2trt_py", "build", model.resolve(), "-o", engine, "--no-self-check", *flags]
    for flag, arrays in (("--min-shapes", small), ("--opt-shapes", feed), ("--max-shapes", feed)):
        command += [flag, ",".join(f"{name}:{'x'.join(map(str, one.shape))}" for name, one in arrays.items())]
    path = os.pathsep.join(map(os.path.abspath, [package, *sys.path]))
    subprocess.run(command, cwd=package, env=os.environ | {"PYTHONPATH": path}, stdout=subprocess.DEVNULL, check=True)
    runner_of(engine).run(feed)


@functools.cache
def runner_of(engine):
    return Runner(Plan.from_file(load_backend(), engine), specialize=True)


def time_a_round(engine):
    return [runner_of(engine).time_again() for _ in range(WARM_UP + RUNS_A_ROUND)][WARM_UP:]


def time_in_turns(workers):
    times = {engine: [] for engine in workers}
    for _ in range(ROUNDS):
        for engine, worker in workers.items():
            times[engine] += worker.submit(time_a_round, engine).result()
    return [*map(statistics.median, times.values())]


def main():
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("names", nargs="*", default=[*TEXT_MODELS, DETECTOR], metavar="MODEL")
    arguments.add_argument("--baseline", type=Path, metavar="FOLDER", help="holds another release's onnx2trt_py/")
    options = arguments.parse_args()
    if options.baseline and not (options.baseline / "onnx2trt_py").is_dir():
        arguments.error(f"{options.baseline} holds no onnx2trt_py/")
    installed = Path(onnx2trt_py.__file__).parents[1]
    variants = {"Baseline": (options.baseline.resolve(), [])} if options.baseline else {}
    variants |= {"Default": (installed, []), "runtime_checks=True": (installed, ["--runtime-checks"])}

    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))

        def new_worker():
            return stack.enter_context(ProcessPoolExecutor(1, multiprocessing.get_context("spawn")))

        exports = {name: new_worker().submit(exported, name) for name in options.names}
        workers = {name: {folder / f"{name}-{title}.engine": new_worker() for title in variants} for name in exports}
        builds = [
            worker.submit(prepare, engine, *variant, *export.result())
            for name, export in exports.items()
            for (engine, worker), variant in zip(workers[name].items(), variants.values(), strict=True)
        ]
        for build in builds:
            build.result()
        zoo.print_header("Model", *(f"{title}, ms (ratio)" for title in variants))
        for name, own in workers.items():
            medians = time_in_turns(own)
            zoo.print_row(name, *(f"{median:.2f} ({median / medians[0]:.3f})" for median in medians))


if __name__ == "__main__":
    main()
