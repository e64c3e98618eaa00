"""Engines with state: whether they match onnxruntime, how long a step takes, and whether memory leaks.

sweep: each decoder with a cache among sweep.py's exports, for a padded prompt and 32 steps. Without a GPU, the CPU
evaluator gives the values. published: the same for SmolLM2, T5 and Whisper, in the folders that optimum exports to.
speed and leaks: a Llama with random weights in float16. They need a GPU, torch and transformers.
"""

import argparse
import collections
import functools
import json
import logging
import resource
import sys
import time
from pathlib import Path

import numpy as np
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument
from state_export import SIZES, export_llama
from zoo import CACHE, print_header, print_row

from onnx2trt_py import build
from onnx2trt_py.backend import cuda
from onnx2trt_py.backend.loading import load_backend
from onnx2trt_py.backend.log import log
from onnx2trt_py.engine.gpu import find_gpu
from onnx2trt_py.evaluator.compare import relative_error
from onnx2trt_py.model.reader import load_model
from onnx2trt_py.settings.state import WINDOW_INPUT
from onnx2trt_py.testing.conformance.workers import Death, run_isolated

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from decoding import HandedBack, decoding_error, with_empty_caches

STEPS, ROOM = 32, 4096
TOLERANCES = {None: 1e-4, "fp16": 2e-2}


def built(path, precision, **keywords):
    device = 0 if find_gpu(load_backend()).usable else "cpu"
    return build(path, device=device, precision=precision, tf32=bool(precision), self_check=False, **keywords)


def decoder(path, precision, rows):
    graph = load_model(path).graph
    caches = [port for port in graph.inputs if port.name.startswith("past_")]
    pairs = {port.name: output.name for port, output in zip(caches, graph.outputs[1:], strict=True)}
    batch = graph.inputs[0].dimensions[0]
    sizes = {caches[0].dimensions[2]: 48} | ({batch: rows} if isinstance(batch, str) else {})
    engine, batch = built(path, precision, state=pairs, max_shapes=sizes), sizes.get(batch, batch)
    record = {"in place": WINDOW_INPUT in engine.inputs}
    try:
        return record | {"error": decoding_error(engine.stateful(), with_empty_caches(path, pairs, batch), batch)}
    except InvalidArgument:  # A traced loop over experts fits only the example's tokens.
        return record


def translator(path, precision):
    """optimum's merged decoder, or its decoder for later tokens. Their two unmerged halves are the reference."""
    folder, rng = Path(path).parent, np.random.default_rng(0)
    sizes = {"past_decoder_sequence_length": 48, "encoder_sequence_length": 1500, "batch_size": 2}
    engine, start = (
        built(path, precision, state="auto", max_shapes=sizes),
        HandedBack(folder / "decoder_model.onnx", {}, {}),
    )
    encoded = rng.standard_normal((2, 20, start.inputs["encoder_hidden_states"].shape[2]), np.float32)
    mask = np.int64([[1] * 20, [1] * 17 + [0] * 3])
    given = {"encoder_hidden_states": encoded, "encoder_attention_mask": mask}
    prompt, *steps = np.split(rng.integers(4, 1000, (2, 3 + STEPS)), range(3, 3 + STEPS), axis=1)
    first = start(input_ids=prompt, **given)
    names = {name.replace("present", "past_key_values"): name for name in first if name != "logits"}
    state = {name: first[output] for name, output in names.items()}
    pairs = {name: output for name, output in names.items() if ".decoder." in name}
    reference, run = HandedBack(folder / "decoder_with_past_model.onnx", pairs, state), engine.stateful()
    own, errors = {name: array for name, array in given.items() if name in engine.inputs}, []
    if "use_cache_branch" in engine.inputs:
        errors.append(relative_error(run(input_ids=prompt, **own)["logits"], first["logits"]))
    else:
        run.state = state | own
    for ids in steps:
        errors.append(relative_error(run(input_ids=ids)["logits"], reference(input_ids=ids, **given)["logits"]))
    return {"in place": WINDOW_INPUT in engine.inputs, "error": max(errors)}


def voice_detector(path, precision):
    pairs, sizes = {"state": "stateN"}, {"input": (3, 576)}
    run = built(path, precision, state=pairs, constants={"sr": 16000}, shapes=sizes).stateful()
    reference = HandedBack(path, pairs, {"state": np.zeros((2, 3, 128), np.float32)})
    chunks = np.random.default_rng(0).standard_normal((STEPS, 3, 576), np.float32) / 10
    results = [(run(input=x)["output"], reference(input=x, sr=np.array(16000))["output"]) for x in chunks]
    return {"in place": False, "error": relative_error(*np.stack(results, 1))}


def job(path, _, *, precision, rows, results):
    log.setLevel(logging.ERROR)
    name = Path(path).name
    measure = translator if name.startswith("decoder_") else voice_detector if "silero" in name else None
    record = measure(path, precision) if measure else decoder(path, precision, rows)
    record |= {"model": path, "precision": precision, "rows": rows}
    with results.open("a") as file:
        file.write(json.dumps(record) + "\n")


def compare(paths, options):
    precision, results = "fp16" if options.fp16 else None, options.results
    results.touch()

    def read():
        found = map(json.loads, results.read_text().splitlines())
        alike = (one for one in found if (one["precision"], one["rows"]) == (precision, options.batch))
        return [one for one in alike if Path(one["model"]) in paths]

    done = {one["model"] for one in read()}
    work = functools.partial(job, precision=precision, rows=options.batch, results=results)
    wanted = [one for one in map(str, paths) if one not in done]
    for path, outcome in run_isolated(work, wanted, workers=options.workers, timeout=600):
        if isinstance(outcome, Death):
            print(path, outcome)
    counts = collections.Counter()
    print_header("Model", "In place", "Error")
    for one in read():
        verdict = (
            "no reference" if "error" not in one else "right" if one["error"] <= TOLERANCES[precision] else "wrong"
        )
        counts.update([verdict, *["in place"] * one["in place"]])
        print_row(one["model"], one["in place"], f"{one['error']:.1e}" if "error" in one else verdict)
    print(f"Of {len(paths)}: {dict(counts)}")


@functools.cache
def llama(size):
    (folder := CACHE / "state").mkdir(parents=True, exist_ok=True)
    weights = export_llama(path := folder / f"llama-{size}.onnx", SIZES[size])
    options = {"max_shapes": {"past": ROOM}, "io_types": {"logits": "float32"}}  # numpy is slow on float16.
    return build(path, state="auto", self_check=False, **options), weights


def reading_milliseconds(size):
    import torch

    weights, times = torch.zeros(size // 2, dtype=torch.float16, device="cuda"), []
    for _ in range(20):
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        start.record()
        weights.sum()
        end.record()
        end.synchronize()
        times.append(start.elapsed_time(end))
    return float(np.median(times))


def speed(options):
    """Wall time of a step, with reading back its token. Kernels for a new window are compiled in the background."""
    engine, weights = llama(options.size)
    reading, run = reading_milliseconds(weights), engine.stateful()
    print_header("Tokens cached", "ms a token", "Reading the weights, ms", "Ratio")
    for cached in (128, 3000):
        run.reset()
        run(input_ids=np.ones((1, cached), np.int64))
        warm, times = time.perf_counter() + options.warm_up, []
        while len(times) < 200:
            run.rewind(cached)
            token = 1
            for _ in range(20):
                start = time.perf_counter()
                token = int(run(input_ids=[[token]])["logits"].argmax())
                times += [time.perf_counter() - start] * (start > warm)
        step = 1000 * float(np.median(times))
        print_row(cached, f"{step:.2f}", f"{reading:.2f}", f"{step / reading:.2f}")


def leaks(options):
    engine, weights = llama(options.size)
    run = engine.stateful()
    print(f"The weights that a step reads take {weights >> 20} MiB.")
    print_header("Steps", "MiB in use on the GPU", "MiB at most on the host")
    for step in range(10_001):
        if not step % 100:
            run.reset()
        run(input_ids=[[1]])
        if not step % 2000:
            _, free, total = cuda.runtime().cudaMemGetInfo()
            print_row(step, (total - free) >> 20, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10)


def main():
    arguments = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    arguments.add_argument("parts", nargs="+", choices=["sweep", "published", "speed", "leaks"])
    arguments.add_argument("--exports", type=Path, default=CACHE / "sweep")
    arguments.add_argument("--published", type=Path, nargs="+", default=[], metavar="FILE", help="Silero's too")
    arguments.add_argument("--results", type=Path, default=Path("state.jsonl"), help="a second run goes on from it")
    arguments.add_argument("--fp16", action="store_true")
    arguments.add_argument("--batch", type=int, default=3, help="of the decoders; 1 has an attention of its own")
    arguments.add_argument("--workers", type=int, default=15)
    arguments.add_argument("--size", choices=SIZES, default="0.6B")
    arguments.add_argument("--warm-up", type=float, default=10, metavar="SECONDS")
    options = arguments.parse_args()
    if "sweep" in options.parts:
        exports = sorted(options.exports.glob("transformers-*.onnx"))
        compare([path for path in exports if "past_0" in load_model(path).graph.given], options)
    if "published" in options.parts:
        compare(options.published, options)
    for part in (speed, leaks):
        if part.__name__ in options.parts:
            part(options)


if __name__ == "__main__":
    main()
