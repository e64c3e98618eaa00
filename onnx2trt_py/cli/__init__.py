"""The command line: one command a file, each only arguments and printing."""

import importlib
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from onnx2trt_py.version import __version__

_COMMANDS = {
    "build": "Build an engine from an ONNX model. A trtexec command line works too.",
    "verify": "Import, build and run a model, and compare with onnxruntime, converters' references or saved outputs.",
    "inspect": "Show a model's operators and every problem with importing it; or an engine's bindings and origin.",
    "plugins": "List the plugins and libraries that a model needs. It takes no GPU and no build.",
    "run": "Run an engine on the GPU, and time it.",
    "refit": "Give an engine the weights of an ONNX model, and build it again only if that is not enough.",
    "build-visual": "Build a vision encoder in TensorRT Edge-LLM's folder layout.",
    "doctor": "Check the installation with a tiny build and run, and say how to fix each problem.",
    "cache": "List the engines that InferenceSession and `exec --onnxruntime` keep on disk.",
    "exec": "Run a Python tool, and its child processes, with this parser as trt.OnnxParser.",
}


class _Commands(TyperGroup):
    """Lists placeholders, and imports only the command that is called, so that `--help` need not load onnx."""

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        name, _, rest = super().resolve_command(ctx, args)
        return name, name and self.load(name), rest

    def load(self, name: str) -> Any:
        """From the file of that name."""
        from onnx2trt_py.cli.trtexec import TrtexecCommand

        stem = name.replace("-", "_")
        function = getattr(importlib.import_module(f"{__name__}.{stem}"), "exec_command" if name == "exec" else stem)
        single = typer.Typer(add_completion=False, rich_markup_mode=None)
        single.command(
            name,
            help=_COMMANDS[name],
            cls=TrtexecCommand if name in ("build", "run") else None,
            no_args_is_help=name not in ("doctor", "cache"),
            context_settings={"allow_interspersed_args": name != "exec"},
        )(function)
        return typer.main.get_command(single)


app = typer.Typer(
    cls=_Commands,
    help="Turn ONNX models into TensorRT engines. Exit status: 0 success, 1 a fault of the model, 2 wrong usage.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
)
for _name, _help in _COMMANDS.items():
    app.command(_name, help=_help)(lambda: None)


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
