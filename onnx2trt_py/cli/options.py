"""The flags for `Settings`, and other arguments that commands share. A second spelling is trtexec's."""

from __future__ import annotations

import enum
import inspect
import json
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, NamedTuple, TypeVar

from typer import Argument, Option

from onnx2trt_py.bindings.feeds import read_array
from onnx2trt_py.errors import UsageError
from onnx2trt_py.settings.record import QUANTIZED, Settings

Command = TypeVar("Command", bound=Callable[..., None])

Model = Annotated[Path, Argument(metavar="MODEL", help="An ONNX file.", show_default=False)]
EngineFile = Annotated[Path, Argument(metavar="ENGINE", help="An engine file.", show_default=False)]
Json = Annotated[bool, Option("--json", help="Print the report as JSON.")]
Verbose = Annotated[bool, Option("--verbose", "-v", help="Print TensorRT's whole log.")]
Seed = Annotated[int, Option(min=0, help="For the inputs that are drawn at random.")]
Inputs = Annotated[
    list[str] | None,
    Option("--inputs", "--loadInputs", metavar="NAME:FILE,...", help=".npy, .npz, .pb or raw. The rest are random."),
]


class Flag(NamedTuple):
    keyword: str
    """The keyword of `build` that it sets."""
    annotation: Any
    read: Callable[[Any], Any]


def items(values: list[str] | str | None) -> list[str]:
    """Of an option that may be repeated, or given a list with commas."""
    texts = [values] if isinstance(values, str) else values or []
    return [item.strip() for text in texts for item in text.split(",") if item.strip()]


def _pairs(texts: list[str], form: str) -> dict[str, str]:
    parts = [text.rpartition("=") for text in texts]
    if wrong := [text for text, (name, _, value) in zip(texts, parts, strict=True) if not (name and value)]:
        raise UsageError(f"{wrong[0]!r} is not of the form {form}")
    return {name: value for name, _, value in parts}


def _constants(texts: list[str]) -> dict[str, Any]:
    def read(name: str, text: str) -> Any:
        try:
            return json.loads(text.lower() if text in ("True", "False") else text)
        except ValueError:
            return read_array(Path(text), name)

    return {name: read(name, text) for name, text in _pairs(texts, "NAME=VALUE").items()}


def _io_types(texts: list[str]) -> dict[str, str]:
    return _pairs(items(texts), "NAME=TYPE")


def _state(texts: list[str]) -> str | dict[str, str]:
    return "auto" if texts == ["auto"] else _pairs(items(texts), "INPUT=OUTPUT")


def _flag(keyword: str, kind: Any, names: str, help: str, read: Callable[[Any], Any] = lambda given: given) -> Flag:
    """`names` are the spellings, and then the name of the value, if there is one."""
    *spellings, last = words = names.split()
    option = Option(*words, help=help) if last.startswith("-") else Option(*spellings, metavar=last, help=help)
    return Flag(keyword, Annotated[kind if kind is bool else kind | None, option], read)


def _choice(keyword: str, choices: str, names: str, help: str) -> Flag:
    kind = enum.Enum(keyword, {choice: choice for choice in choices.split()})  # type: ignore[misc]
    return _flag(keyword, kind, names, help, lambda given: given.value)


def _off(_: bool) -> bool:
    return False


_MANY = " May be repeated."
_FORMATS = "One for all {}, or one each: chw, fp16:chw, chw+chw4."
EDITS = [
    _flag("outputs", list[str], "--onnx-outputs NAME,...", "These tensors are the outputs. +NAME adds one.", items),
    _flag(
        "constants", list[str], "--constant NAME=VALUE", f"Fix an input: true, 3, [1,2] or x.npy.{_MANY}", _constants
    ),
    _flag("io_types", list[str], "--io-type NAME=TYPE", f"Bind as this type. NAME may hold *.{_MANY}", _io_types),
]
STATE = [
    _flag("state", list[str], "--state auto|INPUT=OUTPUT,...", "Keep these outputs as the next call's inputs.", _state),
]
HALF = [
    _flag("precision", bool, "--fp16", "Compute a float32 model in float16 where that is safe.", lambda _: "fp16"),
    _flag("precision", bool, "--bf16", "The same with bfloat16.", lambda _: "bf16"),
    _flag("precision", bool, "--int8", "Quantize products to INT8, with the rest in 16 bits.", lambda _: "int8"),
    _flag("precision", bool, "--fp8", "The same with FP8.", lambda _: "fp8"),
    _flag("precision", bool, "--int4", "Quantize only the weights, to INT4. It needs no samples.", lambda _: "int4"),
    _flag("keep_fp32", list[str], "--keep-fp32 PATTERN", f"Node names with * and ?, or an operator type.{_MANY}"),
]
SAMPLES = [
    _flag("samples", list[Path], "--samples PATH", f"Real inputs: an .npz file for each run, or a folder.{_MANY}"),
]
MAX_ERROR = [
    _flag("max_error", float, "--max-error E", "Give layers more bits until the error on the samples is within E."),
]
GUARDS = [
    _flag("tf32", bool, "--no-tf32 --noTF32", "Keep float32 products at full precision.", _off),
    _flag("runtime_checks", bool, "--runtime-checks", "Let a run fail, and name the node, on a bad index or a NaN."),
    _flag("seed_input", bool, "--no-seed-input", "Add no input for a seed, so every run draws the same numbers.", _off),
]
CODE = [
    _flag("converters", list[str], "--converters FILE_OR_MODULE", f"Python code with your own converters.{_MANY}"),
    _flag("allow_folders", list[Path], "--allow-folder DIR", f"Let external data link into this folder.{_MANY}"),
]
SELF_CHECK = [
    _flag("self_check", bool, "--no-self-check", "Do not run the new engine and compare it with the CPU.", _off),
    _flag("failing_graph", Path, "--failing-graph FILE", "If it is miscompiled, write the smallest graph that is too."),
]
READING = [
    _choice(
        "int64", "safe narrow keep", "--int64", "Make INT64 into INT32 where it is safe (default), always, or never."
    ),
    _flag("fuse", bool, "--no-fuse", "Convert each node on its own, without patterns or faster forms.", _off),
    _flag("barriers", list[str], "--barrier NAME", f"Fuse nothing across this tensor or within this node.{_MANY}"),
    _flag("respell", list[str], "--respell NODE", f"Compute this node without its usual kernels.{_MANY}"),
]
PLUGINS = [
    _flag(
        "plugin_libs",
        list[str],
        "--plugin-lib --plugins --staticPlugins --dynamicPlugins PATH",
        f"A plugin library to load.{_MANY}",
    ),
]
BACKEND = [
    _choice("backend", "auto tensorrt rtx", "--backend", "auto is classic TensorRT if it has a GPU, and else RTX."),
]
DEVICE = [_flag("device", int, "--device N", "The GPU to use.")]
FORMATS = [
    _flag("input_formats", str, "--input-formats --inputIOFormats FORMAT,...", _FORMATS.format("inputs")),
    _flag("output_formats", str, "--output-formats --outputIOFormats FORMAT,...", _FORMATS.format("outputs")),
]
VERBOSITY = [
    _choice(
        "profiling_verbosity",
        "layer_names_only detailed none",
        "--profiling-verbosity --profilingVerbosity",
        "How much the engine keeps about its layers.",
    )
]
CALIBRATION = [
    _flag(
        "calibration_table",
        Path,
        "--calibration-table --calib FILE",
        "Quantize with saved scales, or with a table from TensorRT or onnxruntime.",
    )
]
SAVING = [_flag("save_scales", Path, "--save-scales FILE", "Write what calibration finds, for --calibration-table.")]
LOADING = [
    _flag(
        "version_compatible",
        bool,
        "--version-compatible --versionCompatible --vc",
        "The engine runs on later releases, and holds native code. To load one, this says that you trust it.",
    ),
    _flag("lean_runtime", Path, "--lean-runtime --leanDLLPath FILE", "Load the engine with this lean runtime library."),
    _flag("tempdir", Path, "--tempdir DIR", "Where loading the engine may put temporary files."),
    _flag(
        "tempfile_controls",
        str,
        "--tempfile-controls --tempfileControls KIND:allow|deny,...",
        "Whether loading the engine may make in_memory and temporary files.",
    ),
    _flag("dla_core", int, "--dla-core --useDLACore N", "Use this DLA core."),
]
SHAPES = [
    _flag("min_shapes", list[str], "--min-shapes --minShapes SHAPES", "Such as image:1x3x224x224,batch=1."),
    _flag("opt_shapes", list[str], "--opt-shapes --optShapes --shapes SHAPES", "The shapes to be fastest at."),
    _flag(
        "max_shapes", list[str], "--max-shapes SHAPES", "With no minimum, from 1. Repeat all three for more profiles."
    ),
]
BUILDER = [
    _flag("workspace", str, "--workspace --memPoolSize SIZE", "In MiB, or with B, K, M or G."),
    _flag("optimization_level", int, "--optimization-level --builderOptimizationLevel N", "From 0 to 5. Default: 3."),
    _flag("timing_cache", Path, "--timing-cache --timingCacheFile FILE", "Read if it exists, then written."),
    _flag("exclude_lean_runtime", bool, "--exclude-lean-runtime --excludeLeanRuntime", "Leave the runtime out."),
    _flag("allow_gpu_fallback", bool, "--allow-gpu-fallback --allowGPUFallback", "Put what DLA lacks on the GPU."),
    _flag(
        "compute_capabilities", str, "--compute-capabilities --computeCapabilities CC,...", "RTX: 86,120 or current."
    ),
    _flag("refit", bool, "--refit", "Let the refit command replace the weights."),
    _flag("strip_weights", bool, "--strip-weights --stripWeights --weightless", "Leave the weights out, for refit."),
    _choice("sparsity", "disable enable force", "--sparsity", "Use 2:4 kernels. force prunes the weights first."),
]
IMPORT = [*CODE, *READING, *PLUGINS, *BACKEND]
FLAGS = {
    f"flag_{index}": flag
    for index, flag in enumerate(
        (
            *SHAPES,
            *EDITS,
            *STATE,
            *HALF,
            *SAMPLES,
            *MAX_ERROR,
            *GUARDS,
            *SELF_CHECK,
            *BUILDER,
            *FORMATS,
            *VERBOSITY,
            *CALIBRATION,
            *SAVING,
            *LOADING,
            *DEVICE,
            *IMPORT,
        )
    )
}


def taking(*flags: Flag) -> Callable[[Command], Command]:
    """Gives a command these flags. They arrive in its `**flags`, for `settings_of`."""

    def declare(command: Command) -> Command:
        *own, _ = inspect.signature(command, eval_str=True).parameters.values()
        added = [
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=flag.annotation)
            for name, flag in FLAGS.items()
            if any(flag is one for one in flags)
        ]
        command.__signature__ = inspect.Signature([*own, *added])  # type: ignore[attr-defined]
        command.__annotations__ = {parameter.name: parameter.annotation for parameter in (*own, *added)}
        return command

    return declare


def keywords_of(given: dict[str, Any]) -> dict[str, Any]:
    """The keywords of `build` that say the same as these flags."""
    used = [(FLAGS[name], value) for name, value in given.items() if value is not None and value is not False]
    keywords = {flag.keyword: flag.read(value) for flag, value in used if value != []}
    precisions = {flag.read(value) for flag, value in used if flag.keyword == "precision"}
    if precisions >= {"fp16", "bf16"}:
        raise UsageError("give --fp16 or --bf16, not both")
    if len(quantized := precisions.intersection(QUANTIZED)) > 1:
        raise UsageError("give one of --int8, --fp8 and --int4. A model that is quantized already needs none")
    if quantized:
        keywords["precision"] = quantized.pop() + "+bf16" * ("bf16" in precisions)
    return keywords


def settings_of(given: dict[str, Any], **others: Any) -> Settings:
    return Settings.of(keywords_of(given) | others)
