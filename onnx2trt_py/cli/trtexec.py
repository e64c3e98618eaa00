"""Takes a trtexec command line after `build` or `run`. Flags with a plain equivalent are spellings of our options."""

from __future__ import annotations

import itertools
import os
import tempfile
from collections.abc import Iterator
from typing import Any

from typer import Exit
from typer.core import TyperCommand

from onnx2trt_py.cli.output import say


def _table(advice: dict[str, str]) -> dict[str, str]:
    return {f"--{flag}": text for flags, text in advice.items() for flag in flags.split()}


_FILES = {"build": "--onnx", "run": "--loadEngine"}
_QUANTIZED = ("--int8", "--fp8", "--int4")
_ALWAYS_SO = _table(
    {
        "stronglyTyped explicitBatch precisionConstraints noBuilderCache noCompilationCache skipInference buildOnly "
        "noDataTransfers separateProfileRun": ""
    }
)
# The engine gives the same results without these, so the command goes on.
_IGNORED = _table(
    {
        "minShapesCalib optShapesCalib maxShapesCalib calibProfile": "calibration takes its shapes from --samples",
        "dumpRefit timeRefit": "use `refit ENGINE --list`, or `refit ENGINE MODEL --time`",
        "useRuntime": "the full runtime loads engines here; for a lean one, give its library with --leanDLLPath",
        "runtimeCacheFile specializeStrategyDS rtxCudaGraphStrategy": "use `Engine.load`'s keywords in Python",
        "dumpRawBindingsToFile saveDebugTensors saveAllDebugTensors": "use --onnx-outputs +NAME, and `run -o FILE`",
        "getPlanVersionOnly asyncFileReader dumpKernelText": "give the engine to trtexec --loadEngine",
        "enableUInt8AsymmetricQuantizationDLA reportCapabilityDLA adjustForDLA": "the DLA flags change nothing here",
        "layerOutputTypes": "cast in the model, or use --keep-fp32",
        "avgTiming minTiming maxTactics tacticSources heuristic tilingOptimizationLevel l2LimitForTiling": (
            "use --builderOptimizationLevel to trade build time for speed"
        ),
        "maxAuxStreams preview directIO errorOnTimingCacheMiss monitorMemory": (
            "set it on your own IBuilderConfig, with onnx2trt_py.OnnxParser"
        ),
        "duration avgRuns idleTime sleepTime": "time with `run --iterations N --warmUp MS`",
        "useCudaGraph noCudaGraph useSpinWait noSpinWait streams infStreams threads exposeDMA useManagedMemory "
        "includeDataTransfers allocationStrategy persistentCacheRatio weightStreamingBudget timeDeserialize": (
            "`run` times one stream without copies; for other timings, give the engine to trtexec --loadEngine"
        ),
        "exportTimes": "use `run --json`",
        "exportProfile": "use `run --dumpProfile --json`",
        "dumpLayerInfo exportLayerInfo": "use `inspect MODEL --layers`, or `run --dumpProfile`",
        "dumpOptimizationProfile": "`build` prints each input's profile",
        "pluginInstanceNorm": "InstanceNormalization needs no plugin here",
        "setPluginsToSerialize ignoreParsedPluginLibs": "--versionCompatible embeds the libraries that the model needs",
    }
)
# Without these it would not be the engine that was asked for.
_REFUSED = _table(
    {
        "hardwareCompatibilityLevel runtimePlatform allowWeightStreaming safe consistency restricted "
        "buildDLAStandalone layerDeviceTypes markDebug markUnfusedTensorsAsDebugTensors": (
            "set it on your own IBuilderConfig, with onnx2trt_py.OnnxParser"
        ),
        "batch maxBatch": "give the batch as a dimension, as in --maxShapes=image:8x3x224x224",
        "uff uffInput uffNHWC deploy model": "convert the model to ONNX",
        "enablePluginOverride": "set ENABLE_PLUGIN_OVERRIDE on your own onnx2trt_py.OnnxParser",
        "onnx": "first `build --onnx=MODEL --saveEngine=ENGINE`, then `run --loadEngine=ENGINE`",
        "loadEngine": "use `run --loadEngine=ENGINE`",
    }
)


class TrtexecCommand(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        other = "run" if self.name == "build" else "build"
        line = _Line(self.name or "", _options(self), other, _options(ctx.parent.command.load(other)), args)
        translated = list(line.translated())
        if line.has("--onnx") and not line.has("--saveEngine", "--output", "-o"):
            say("warning: the engine is not kept: give --saveEngine=FILE", to_stderr=True)
            translated += ["-o", os.path.join(ctx.with_resource(tempfile.TemporaryDirectory()), "trial.engine")]
        return super().parse_args(ctx, translated)


def _options(command: Any) -> dict[str, bool]:
    """By each spelling, whether it takes a value."""
    return {name: not one.is_flag for one in command.params if hasattr(one, "is_flag") for name in one.opts}


class _Line:
    def __init__(self, name: str, own: dict[str, bool], other: str, others: dict[str, bool], words: list[str]) -> None:
        self._name, self._own, self._other, self._others, self._words = name, own, other, others, words
        self._keeps_float32 = False

    def has(self, *flags: str) -> bool:
        return any(word.partition("=")[0] in flags for word in self._words)

    def translated(self) -> Iterator[str]:
        words = iter(self._words)
        for word in words:
            flag, equals, setting = word.partition("=")
            if flag == "--":
                yield from (word, *words)
            elif not equals and self._own.get(flag):
                yield from (word, *itertools.islice(words, 1))
            elif flag == _FILES[self._name]:
                yield setting or next(words, "")
            elif (replacement := self._equivalent(flag, setting)) is not None:
                yield from replacement
            elif flag in self._own:
                yield word
            elif flag in _REFUSED:
                say(f"error: {flag} cannot be honoured by `{self._name}`: {_REFUSED[flag]}", to_stderr=True)
                raise Exit(2)
            elif flag in self._others:
                _ignore(
                    word if equals or not self._others[flag] else f"{word} {next(words, '')}",
                    f"give it to `{self._other}`",
                )
            elif flag in _IGNORED:
                _ignore(flag, _IGNORED[flag])
            elif flag not in _ALWAYS_SO:
                yield word

    def _equivalent(self, flag: str, setting: str) -> list[str] | None:
        """For the flags that take more than another spelling."""
        if (flag, setting) in (("--device", "0"), ("--hardwareCompatibilityLevel", "none"), ("--useRuntime", "full")):
            return []
        if self._name == "run":
            return [] if flag in ("--best", "--layerPrecisions", "--stripAllWeights", *_QUANTIZED) else None
        if flag == "--stripAllWeights":
            return ["--strip-weights", "--refit"]
        if flag == "--useGpu":
            return ["--compute-capabilities=current"]
        if flag == "--best":
            say(
                "warning: --best is taken as --fp16. For fewer bits, add --int8 or --fp8 with --samples",
                to_stderr=True,
            )
            return ["--fp16"]
        if flag == "--bf16" and self.has("--fp16", "--best") and self.has("--onnx"):
            return _ignore(flag, "an engine has one 16-bit type; leave out --fp16 to get this one")
        if flag == "--layerPrecisions":
            return [option for item in setting.split(",") for option in self._layer_precision(item)]
        if flag == "--memPoolSize" and ":" in setting:
            return [option for pool in setting.split(",") for option in _pool(pool)]
        return None

    def _layer_precision(self, item: str) -> list[str]:
        pattern, _, precision = item.rpartition(":")
        narrow = [name for name in ("fp16", "bf16") if self.has(f"--{name}")]
        narrow = narrow or ["fp16"] * self.has("--best", *_QUANTIZED)
        if precision == "fp32":
            self._keeps_float32 = True
            return [f"--keep-fp32={pattern}"] if narrow else []
        if precision not in narrow:
            return _ignore(f"--layerPrecisions={item}", "use --fp16 with --keep-fp32")
        return [f"--keep-fp32=!{pattern}"] if self._keeps_float32 else []  # A later entry wins.


def _pool(pool: str) -> list[str]:
    if pool.startswith("workspace:"):
        return [f"--memPoolSize={pool}"]
    return _ignore(f"--memPoolSize={pool}", _IGNORED["--preview"])


def _ignore(flag: str, advice: str) -> list[str]:
    say(f"warning: {flag} is ignored: {advice}", to_stderr=True)
    return []
