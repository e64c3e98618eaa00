"""`build-visual`: a vision encoder's folder to an engine's folder."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from onnx2trt_py.cli import options
from onnx2trt_py.cli.build import build_fields, print_build
from onnx2trt_py.cli.output import print_json, progress_bars, reporting, say
from onnx2trt_py.compiler.edge_llm.build import build_encoder
from onnx2trt_py.compiler.edge_llm.families import TokenLimits


@options.taking(*options.VERBOSITY, *options.SELF_CHECK, *options.IMPORT)
def build_visual(
    onnx_dir: Annotated[Path, Argument(metavar="ONNX_DIR", help="Holds model.onnx and config.json.")],
    engine_dir: Annotated[Path, Argument(metavar="ENGINE_DIR", help="Gets visual.engine and its configuration.")],
    min_image_tokens: Annotated[int, Option(min=1, help="The fewest image tokens in a run.")] = 4,
    max_image_tokens: Annotated[int, Option(min=1, help="The most image tokens in a run.")] = 1024,
    max_image_tokens_per_image: Annotated[int, Option(min=1, help="The most tokens of one image.")] = 512,
    as_json: options.Json = False,
    verbose: options.Verbose = False,
    **flags: Any,
) -> None:
    with reporting(as_json, verbose):
        limits = TokenLimits(min_image_tokens, max_image_tokens, max_image_tokens_per_image)
        with progress_bars() as bars:
            built = build_encoder(onnx_dir, engine_dir, limits, options.settings_of(flags), bars)
    if as_json:
        about = {"family": built.family, "exporter_version": built.exporter_version, "files": built.files}
        print_json(build_fields(built.compiled, built.engine) | about)
        return
    exporter = f", exported by TensorRT Edge-LLM {built.exporter_version}" if built.exporter_version else ""
    say(f"The encoder is of the family {built.family}{exporter}.")
    print_build(built.compiled, built.engine)
    say(f"{engine_dir} holds {', '.join(built.files)}.")
