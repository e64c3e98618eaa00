"""`exec`: another program, with this package in the place of the stock parser, or of onnxruntime."""

from __future__ import annotations

import json
import os
import signal
import subprocess
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from typer import Argument, Exit, Option

from onnx2trt_py.backend.log import log
from onnx2trt_py.cli import options
from onnx2trt_py.cli.output import reporting, say
from onnx2trt_py.errors import UsageError
from onnx2trt_py.importer.converter_sources import registries
from onnx2trt_py.processes import EXEC_VARIABLE
from onnx2trt_py.settings.record import Settings

_STARTUP = Path(__file__).with_name("startup")
_SESSION_SETTINGS = {
    "--cpu": ("device", "cpu"),
    "--no-runtime-checks": ("runtime_checks", False),
    "--no-self-check": ("self_check", False),
}


@options.taking(
    *options.EDITS,
    *options.HALF,
    *options.SAMPLES,
    *options.CALIBRATION,
    *options.GUARDS,
    *options.CODE,
    *options.READING,
)
def exec_command(
    command: Annotated[list[str], Argument(metavar="-- COMMAND ...", help="A program and its arguments.")],
    original: Annotated[
        Path | None, Option(exists=True, help="For a tool that refits: the model that its engine was built from.")
    ] = None,
    onnxruntime: Annotated[bool, Option("--onnxruntime", help="Run onnxruntime's sessions on TensorRT.")] = False,
    cpu: Annotated[bool, Option("--cpu", help="Run those sessions on the CPU evaluator, for tests.")] = False,
    unchecked_runs: Annotated[
        bool, Option("--no-runtime-checks", help="Let those sessions return NaN, also for a bad index.")
    ] = False,
    unchecked_engines: Annotated[bool, Option("--no-self-check", help="Do not check those sessions' engines.")] = False,
    **flags: Any,
) -> None:
    with reporting():
        given = {"--cpu": cpu, "--no-runtime-checks": unchecked_runs, "--no-self-check": unchecked_engines}
        for_sessions = [flag for flag, is_given in given.items() if is_given]
        if for_sessions and not onnxruntime:
            raise UsageError(f"{for_sessions[0]} needs --onnxruntime")
        keywords = options.keywords_of(flags)
        registries(Settings.of(keywords).converters, log.warning)  # A mistake shows now, and not deep inside the tool.
        for name in keywords.keys() & {"converters", "allow_folders", "samples"}:  # The tool may change its folder.
            keywords[name] = [os.path.abspath(one) if os.path.exists(one) else str(one) for one in keywords[name]]
        keywords |= {name: os.path.abspath(keywords[name]) for name in keywords.keys() & {"calibration_table"}}
    by_package = {"tensorrt": keywords | ({} if original is None else {"original": os.path.abspath(original)})}
    if onnxruntime:
        by_package["onnxruntime"] = keywords | dict(map(_SESSION_SETTINGS.__getitem__, for_sessions))
    settings = json.dumps(by_package, default=np.ndarray.tolist)
    search_path = os.pathsep.join(filter(None, [str(_STARTUP), os.environ.get("PYTHONPATH")]))
    try:
        _become(command, os.environ | {"PYTHONPATH": search_path, EXEC_VARIABLE: settings})
    except (OSError, ValueError) as error:
        say(f"error: cannot run {command[0]!r}: {getattr(error, 'strerror', error)}", to_stderr=True)
        raise Exit(127 if isinstance(error, FileNotFoundError) else 126) from None  # As a shell has it.


def _become(command: list[str], environment: dict[str, str]) -> None:
    """The program takes this process's place, so signals and the exit status need no passing on."""
    if os.name != "posix":  # There, exec would return to the shell at once.
        raise Exit(subprocess.call(command, env=environment))
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    os.execvpe(command[0], command, environment)
