"""Time and peak memory of parsing, and with --build of building too, beside the stock parser.

Each run is the first parse in a fresh process; the two parsers take turns to go first. Figures are medians.
Parsing alone is timed in CPU time. Memory is the growth of the peak resident size (Linux), mapped files included.
"""

import compileall
import json
import statistics
import subprocess
import sys
import time
from importlib.util import find_spec
from pathlib import Path

from zoo import MODELS, command_line, print_header, print_row


def resident_mib(field):
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) / 1024


def run_once(which, path, profile, keywords):
    import tensorrt_rtx as trt

    from onnx2trt_py import OnnxParser

    logger = trt.Logger(trt.Logger.ERROR)
    builder = trt.Builder(logger)
    network = builder.create_network()
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    clock = time.perf_counter if profile else time.process_time  # A build has several threads.
    before, start = resident_mib("VmRSS"), clock()
    parser = OnnxParser(network, logger, **keywords) if which == "ours" else trt.OnnxParser(network, logger)
    assert parser.parse_from_file(path), parser.get_error(0)
    figures = {"time": clock() - start, "memory": resident_mib("VmHWM") - before}
    if profile:
        config, shapes = builder.create_builder_config(), builder.create_optimization_profile()
        for name, bounds in profile.items():
            shapes.set_shape(name, *bounds)
        config.add_optimization_profile(shapes)
        engine = builder.build_serialized_network(network, config)
        figures |= {"time": clock() - start, "memory": resident_mib("VmHWM") - before}
        figures["engine"] = engine.nbytes / 1e6
    return figures | {"layers": network.num_layers}


def measure(which, path, profile=None, **keywords):
    command = [sys.executable, __file__, "--child", json.dumps([which, str(path), profile, keywords])]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout.splitlines()[-1])


def compare(path, runs, profile=None, **keywords):
    compileall.compile_dir(Path(find_spec("onnx2trt_py").origin).parent, quiet=1)  # As an install does.
    results = {"ours": [], "stock": []}
    for run in range(runs):
        for which in ("ours", "stock")[:: -1 if run % 2 else 1]:
            results[which].append(measure(which, path, profile, **keywords))
    return [{key: statistics.median(one[key] for one in side) for key in side[0]} for side in results.values()]


def pair(ours, stock, key, scale=1):
    return f"{ours[key] * scale:,.0f} / {stock[key] * scale:,.0f} = {ours[key] / stock[key]:.2f}"


def main():
    from accuracy import profile_for

    arguments = command_line(__doc__)
    arguments.add_argument("--runs", type=int, default=5)
    arguments.add_argument("--build", action="store_true")
    arguments.add_argument("--map", action="store_true", help="give our parser copy_weights=False")
    options = arguments.parse_args()
    last = ("engine", "Engine, MB") if options.build else ("layers", "Layers")
    print_header("Model, ours / stock", "Time, ms", "Peak memory, MiB", last[1])
    ratios, keywords = [], {"copy_weights": False} if options.map else {}
    for name in options.names:
        model = MODELS[name]
        profile = profile_for(model.feeds()) if options.build else None
        ours, stock = compare(model.path(options.random_weights), options.runs, profile, **keywords)
        print_row(name, pair(ours, stock, "time", 1000), pair(ours, stock, "memory"), pair(ours, stock, last[0]))
        ratios.append(ours["time"] / stock["time"])
    print(f"\nGeometric mean of the time ratios: {statistics.geometric_mean(ratios):.2f}")


if __name__ == "__main__":
    if sys.argv[1:2] == ["--child"]:
        print(json.dumps(run_once(*json.loads(sys.argv[2]))))
    else:
        main()
