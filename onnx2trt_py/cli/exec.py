"""`exec`: another program, with this parser in the place of the stock one."""

from __future__ import annotations

import json
import os
import signal
import subprocess
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit

from onnx2trt_py.cli import options, precision
from onnx2trt_py.cli.output import reporting, say
from onnx2trt_py.importer.converter_sources import load_converters

_STARTUP = Path(__file__).with_name("startup")


def exec_command(
    command: Annotated[list[str], Argument(metavar="-- COMMAND ...", help="A program and its arguments.")],
    converters: options.Converters = None,
    int64: options.Int64 = options.Int64Mode.safe,
    fp16: precision.Fp16 = False,
    bf16: precision.Bf16 = False,
    keep_fp32: precision.KeepFp32 = None,
    allow_folders: options.AllowFolders = None,
    no_fuse: options.NoFuse = False,
) -> None:
    """Run a Python tool, and its child processes, with this parser as trt.OnnxParser."""
    with reporting():
        for source in converters or ():  # A mistake shows now, and not deep inside the tool.
            load_converters(source)
        chosen = options.import_options(options.BackendName.auto, int64, allow_folders, no_fuse)
        chosen = precision.with_precision(chosen, fp16, bf16, keep_fp32)
        settings = {
            "converters": [os.path.abspath(one) if os.path.isfile(one) else one for one in converters or ()],
            "allow_folders": [os.path.abspath(folder) for folder in allow_folders or ()],
            **{name: getattr(chosen, name) for name in ("int64", "fuse", "precision", "keep_fp32")},
        }
    search_path = os.pathsep.join(filter(None, [str(_STARTUP), os.environ.get("PYTHONPATH")]))
    try:
        _become(command, os.environ | {"PYTHONPATH": search_path, "ONNX2TRT_PY_EXEC": json.dumps(settings)})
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
