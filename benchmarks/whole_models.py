"""Whole models at real sizes on the GPU, side by side: our engines, the stock parser's, and torch.

Each model and batch has a process of its own. All prepare their sides at once, and then take turns to time them.
Exits with 1 if a side fails or gives a wrong result.
"""

import argparse
import contextlib
import json
import multiprocessing
import statistics
import tempfile
import traceback
from pathlib import Path

import torch
from latency import stock_network
from whole_model_cases import MODELS, make_case
from zoo import print_header, print_row

import onnx2trt_py
from onnx2trt_py.compiler.builder.building import build_plan
from onnx2trt_py.evaluator.compare import relative_error

SIDES = {
    "float32": "Ours, float32",
    "stock": "Stock, float32",
    "fp16": "Ours, `--fp16`",
    "eager": "torch, eager",
    "compiled": "`torch.compile`",
}
RATIOS = (("float32", "stock"), ("fp16", "eager"), ("fp16", "compiled"))
ROUNDS, REPLAYS = 7, 10
LARGEST_ERROR = 4  # Times that of eager torch in float16.


def exported(name, batch, module, arrays, folder):
    path = folder / f"{name}-{batch}.onnx"
    if not path.exists():
        options = {"verbose": False} if MODELS[name][0] == "dynamo" else {"dynamo": False, "opset_version": 17}
        example = tuple(map(torch.from_numpy, arrays.values()))
        torch.onnx.export(module, example, path, input_names=list(arrays), external_data=False, **options)
    return path


def engine_side(side, path, feeds):
    plan = path.with_suffix(f".{side}.plan")
    if side == "stock":
        plan.write_bytes(build_plan(stock_network(path)))
    else:
        onnx2trt_py.build(path, precision="fp16" if side == "fp16" else None, self_check=False).save(plan)
    engine = onnx2trt_py.Engine.load(plan, cuda_graphs=False)  # The whole call becomes one.
    return lambda: list(engine(feeds).values())


def torch_side(side, module, feeds):
    """It takes and gives float32, as the engines do."""

    def narrowed(x):
        layout = torch.channels_last if x.ndim == 4 else torch.contiguous_format
        return x.to(torch.float16, memory_format=layout) if x.is_floating_point() else x

    def run(*inputs):
        return [y.float() for y in module(*map(narrowed, inputs))]

    module.to(torch.float16, memory_format=torch.channels_last)
    function = torch.compile(run) if side == "compiled" else run
    return lambda: function(*feeds.values())


def error_of(outputs, expected):
    return max(relative_error(y.cpu().numpy(), right) for y, right in zip(outputs, expected, strict=True))


class Captured:
    """A side as one CUDA graph."""

    def __init__(self, run):
        self._run, self._graph = run, torch.cuda.CUDAGraph()
        stream = torch.cuda.Stream()
        torch.cuda.synchronize()
        with torch.cuda.stream(stream):
            for _ in range(3):
                run()
        with torch.cuda.graph(self._graph, stream=stream):
            self.outputs = run()

    def milliseconds(self):
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        self._graph.replay()  # The GPU is busy while the others are launched.
        start.record()
        for _ in range(REPLAYS):
            self._graph.replay()
        end.record()
        end.synchronize()
        return start.elapsed_time(end) / REPLAYS

    def kernels(self):
        """The start, microseconds and name of each."""
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
            self._graph.replay()
            torch.cuda.synchronize()
        events = [event for event in profile.events() if event.device_type.name == "CUDA"]
        return sorted((event.time_range.start, event.time_range.elapsed_us(), event.name) for event in events)


def prepare(name, batch, options):
    """The sides that work, torch's results in float32 without TF32, and its error in float16."""
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    torch.backends.cudnn.allow_tf32 = False
    module, arrays = make_case(name, batch)
    path = exported(name, batch, module, arrays, options.folder)
    feeds = {key: torch.from_numpy(x).cuda() for key, x in arrays.items()}
    expected = [y.cpu().numpy() for y in module.cuda()(*feeds.values())]
    sides, usual_error = {}, error_of(torch_side("eager", module, feeds)(), expected)
    for side in options.sides:
        try:
            is_torch = side in ("eager", "compiled")
            sides[side] = Captured(torch_side(side, module, feeds) if is_torch else engine_side(side, path, feeds))
        except Exception:
            print(f"{name} at batch {batch}, {side}: {traceback.format_exc()}", flush=True)
    return sides, expected, usual_error


def measure(name, batch, options, channel):
    sides, expected, usual_error = prepare(name, batch, options)
    channel.send("prepared")
    channel.recv()  # Its turn.
    rounds = [{side: graph.milliseconds() for side, graph in sides.items()} for _ in range(ROUNDS)]
    record = {
        side: {
            "ms": statistics.median(one[side] for one in rounds),
            "error": error_of(graph.outputs, expected) / usual_error,
        }
        | ({"kernels": graph.kernels()} if options.kernels else {})
        for side, graph in sides.items()
    }
    (options.folder / f"{name}-{batch}.json").write_text(json.dumps(record))
    channel.send(record)
    channel.recv()  # Freeing its memory would disturb the next one.


def measure_all(cases, options):
    """A case whose process dies has an empty record."""
    context, channels, records = multiprocessing.get_context("spawn"), {}, {case: {} for case in cases}
    for case in cases:
        channels[case], theirs = context.Pipe()
        context.Process(target=measure, args=(*case, options, theirs)).start()
        theirs.close()
    for channel in channels.values():
        with contextlib.suppress(EOFError):
            channel.recv()
    for case, channel in channels.items():
        with contextlib.suppress(EOFError, OSError):
            channel.send("go")
            records[case] = channel.recv()
    for channel in channels.values():
        with contextlib.suppress(OSError):
            channel.send("end")
    return records


def report(records, sides):
    """Prints the table, and tells whether every side was right."""
    ratios = {pair: [] for pair in RATIOS if set(pair) <= set(sides)}
    print_header("Model", "Batch", *map(SIDES.get, sides), *(f"{a} / {b}" for a, b in ratios), "Errors / eager's")
    is_right = True
    for (name, batch), record in records.items():
        times = {side: one["ms"] for side, one in record.items() if one["error"] <= LARGEST_ERROR}
        is_right &= len(times) == len(sides)
        cells = [f"{times[side]:.3f}" if side in times else "wrong" if side in record else "fails" for side in sides]
        for (a, b), found in ratios.items():
            found += [times[a] / times[b]] if {a, b} <= times.keys() else []
            cells.append(f"{found[-1]:.2f}" if {a, b} <= times.keys() else "")
        print_row(name, str(batch), *cells, " ".join(f"{one['error']:.1f}" for one in record.values()))
    means = (f"{statistics.geometric_mean(found):.2f}" if found else "" for found in ratios.values())
    print_row("Geometric mean", *[""] * (len(sides) + 1), *means, "")
    return is_right


def main(scratch):
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("names", nargs="*", metavar="MODEL", help=f"default: all of {', '.join(MODELS)}")
    arguments.add_argument("--batches", type=int, nargs="+", default=[1, 8])
    arguments.add_argument("--sides", nargs="+", choices=SIDES, default=list(SIDES))
    arguments.add_argument("--folder", type=Path, default=scratch, help="keeps the exports, and each case's figures")
    arguments.add_argument("--kernels", action="store_true", help="adds the time of every kernel to those figures")
    options = arguments.parse_args()
    if unknown := set(options.names) - set(MODELS):
        arguments.error(f"there is no model {', '.join(sorted(unknown))}")
    options.folder.mkdir(parents=True, exist_ok=True)
    cases = [(name, batch) for name in options.names or MODELS for batch in options.batches]
    return int(not report(measure_all(cases, options), options.sides))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        raise SystemExit(main(Path(folder)))
