"""The command line: one command a file, each only arguments and printing."""

from typing import Annotated

import typer

from onnx2trt_py.cli.build import build
from onnx2trt_py.cli.build_visual import build_visual
from onnx2trt_py.cli.cache import cache
from onnx2trt_py.cli.doctor import doctor
from onnx2trt_py.cli.exec import exec_command
from onnx2trt_py.cli.inspect import inspect
from onnx2trt_py.cli.plugins import plugins
from onnx2trt_py.cli.refit import refit
from onnx2trt_py.cli.run import run
from onnx2trt_py.cli.trtexec import TrtexecCommand
from onnx2trt_py.cli.verify import verify
from onnx2trt_py.version import __version__

app = typer.Typer(
    help="Turn ONNX models into TensorRT engines. Exit status: 0 success, 1 a fault of the model, 2 wrong usage.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
)
for command in (build, verify, inspect, plugins, run, refit, build_visual):
    app.command(no_args_is_help=True, cls=TrtexecCommand if command in (build, run) else None)(command)
app.command()(doctor)
app.command()(cache)
app.command("exec", no_args_is_help=True, context_settings={"allow_interspersed_args": False})(exec_command)


def _print_version(is_asked: bool) -> None:
    if is_asked:
        print(f"onnx2trt-py {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version and exit.")] = False,
) -> None:
    pass


def main() -> None:
    app(prog_name="onnx2trt-py")
