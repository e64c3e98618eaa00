"""What it costs that `build` runs TensorRT's builder in a child process.

Each run is the first build in a fresh process, from the model's file to the plan. The two sides take turns to go first.
"""

import json
import statistics
import subprocess
import sys
import time

from zoo import MODELS, command_line, print_header, print_row


def run_once(in_child, cuda_is_started, path, shapes):
    import tensorrt_rtx  # noqa: F401

    from onnx2trt_py import build
    from onnx2trt_py.backend import cuda
    from onnx2trt_py.compiler.builder.refittable import build_with_note
    from onnx2trt_py.compiler.importing import Source, import_for_build
    from onnx2trt_py.settings.record import Settings

    if cuda_is_started:
        cuda.current_device()
    start = time.perf_counter()
    if in_child:
        build(path, shapes=shapes, self_check=False)
    else:
        settings = Settings.of({"shapes": shapes})
        model = Source(path).load(settings)
        build_with_note(*import_for_build(model, settings), settings, model)
    return time.perf_counter() - start


def measure(*arguments):
    command = [sys.executable, __file__, "--child", json.dumps(arguments)]
    return float(subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout)


def main():
    arguments = command_line(__doc__, ["resnet50"])
    arguments.add_argument("--runs", type=int, default=7)
    options = arguments.parse_args()
    print_header("Model", "CUDA was used before", "In a child, s", "In the same process, s", "Ratio")
    for name in options.names:
        path = str(MODELS[name].path(options.random_weights))
        shapes = {input_name: array.shape for input_name, array in MODELS[name].feeds()[0].items()}
        for is_started in (False, True):
            times = {True: [], False: []}
            for run in range(options.runs):
                for in_child in (True, False)[:: -1 if run % 2 else 1]:
                    times[in_child].append(measure(in_child, is_started, path, shapes))
            child, same = map(statistics.median, times.values())
            print_row(name, "yes" if is_started else "no", f"{child:.2f}", f"{same:.2f}", f"{child / same:.2f}")


if __name__ == "__main__":
    if sys.argv[1:2] == ["--child"]:
        print(run_once(*json.loads(sys.argv[2])))
    else:
        main()
