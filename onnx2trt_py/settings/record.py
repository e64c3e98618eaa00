"""`Settings`: every option, declared once, for the parser, `build`, the commands and refit."""

from __future__ import annotations

import enum
import numbers
import os
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any, Literal, TypeAlias, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from onnx2trt_py.errors import UsageError
from onnx2trt_py.settings.patterns import near_names
from onnx2trt_py.settings.samples import Sample, samples_of
from onnx2trt_py.settings.scales import Scales
from onnx2trt_py.settings.shapes import Bounds, Dimensions, profiles_of
from onnx2trt_py.settings.state import StateLayout

T = TypeVar("T")
PathLike: TypeAlias = str | os.PathLike[str]

_UNITS = {"B": 1, "K": 1 << 10, "M": 1 << 20, "G": 1 << 30}
_SHAPE_KEYWORDS = ("shapes", "min_shapes", "opt_shapes", "max_shapes")
_TYPE_NAMES = {"fp32": "float32", "float": "float32", "fp16": "float16", "half": "float16", "bf16": "bfloat16"}
_HALF_PRECISION = 'precision="fp16" or "bf16", which are --fp16 and --bf16'
QUANTIZED = ("int8", "fp8", "int4")
_PRECISIONS = ("fp16", "bf16", *QUANTIZED, *(f"{name}+bf16" for name in QUANTIZED), None)
_IO_TYPES = ("float32", "float16", "bfloat16", "int64", "int32", "int8", "uint8", "bool")


class Scope(enum.IntEnum):
    """Who takes a setting as a keyword. `build` takes the parser's too."""

    PARSER = 1
    BUILD = 2
    INTERNAL = 3


class InRefit(enum.Enum):
    """How a refit comes by the value that the build had."""

    NOTED = "the engine's note holds it"
    SHOWN = "the engine itself shows it"
    GIVEN = "it concerns the machine or its files, so the user gives it again"
    SETTLED = "it only serves to choose scales, or the nodes that stay in float32, and the note holds those"


def _several(value: Any) -> tuple[Any, ...]:
    is_single = isinstance(value, str | os.PathLike | Mapping) or not isinstance(value, Iterable)
    return () if value is None else (value,) if is_single else tuple(value)


def _each(kinds: Any, what: str) -> Callable[[Any], tuple[Any, ...]]:
    def read(value: Any) -> tuple[Any, ...]:
        items = _several(value)
        if not all(isinstance(item, kinds) for item in items):
            raise TypeError(f"takes {what}")
        return items

    return read


def _words(value: Any) -> tuple[str, ...]:
    """Commas part them too."""
    return tuple(word.strip() for item in _several(value) for word in str(item).split(",") if word.strip())


def _one_of(*choices: Any) -> Callable[[Any], Any]:
    def read(value: Any) -> Any:
        if value not in choices:
            raise ValueError(f"must be one of {', '.join(map(repr, choices))}, not {value!r}")
        return choices[choices.index(value)]

    return read


def _switch(value: Any) -> bool:
    """A text such as "false" would otherwise count as true."""
    if value not in (True, False):
        raise TypeError(f"takes True or False, not {value!r}")
    return bool(value)


def _number(kind: type, what: str) -> Callable[[Any], Any]:
    def read(value: Any) -> Any:
        if value is not None and not isinstance(value, kind):
            raise TypeError(f"takes {what}, not {value!r}")
        return value

    return read


def _by_name(items: Any, what: str, read: Callable[[Any], T]) -> dict[str, T]:
    if items is not None and not (isinstance(items, Mapping) and all(isinstance(name, str) for name in items)):
        raise TypeError(f"takes a dictionary of {what}")
    found = {}
    for name, item in (items or {}).items():
        try:
            found[name] = read(item)
        except UsageError:
            raise
        except (TypeError, ValueError):
            raise ValueError(f"takes a dictionary of {what}, and {name!r} has {item!r:.80}") from None
    return found


def _path(value: PathLike | None) -> Path | None:
    return None if value is None else Path(value)


def _table(value: PathLike | Mapping[str, float] | Scales | None) -> Path | dict[str, float] | Scales | None:
    if isinstance(value, Scales):
        return value
    return _by_name(value, "scales by tensor name", float) if isinstance(value, Mapping) else _path(value)


def byte_count(size: int | str | None) -> int | None:
    """A number counts bytes. A text is read as on the command line, where the unit is MiB unless it says otherwise."""
    text = size if isinstance(size, str) else f"{size}B"
    if match := re.fullmatch(r"(?:WORKSPACE:)?(\d{1,19}(?:\.\d+)?) ?(?:([KMG])(?:I?B)?|(B))?", text.upper()):
        return min(int(float(match[1]) * _UNITS[match[2] or match[3] or "M"]), 1 << 62)
    if size is not None:
        raise ValueError(f"takes a size such as 512M or 2G, not {size!r}")
    return None


def _device(value: Any) -> int | str | None:
    if value is None or value == "cpu":
        return value  # type: ignore[no-any-return]
    if not (match := re.fullmatch(r"(?:cuda:)?(\d{1,6})", str(value))):
        raise ValueError(f'takes the number of a GPU, or "cpu", not {value!r}')
    return int(match[1])


def _arrays(values: Mapping[str, ArrayLike] | None) -> dict[str, NDArray[Any]]:
    return _by_name(values, "values by input name", np.array)


def type_name(dtype: Any) -> str:
    """numpy's name for a type that an input or output can be given, from any usual spelling."""
    name = _TYPE_NAMES.get(dtype.lower(), dtype.lower()) if isinstance(dtype, str) else np.dtype(dtype).name
    if name not in _IO_TYPES:
        raise UsageError(f"takes the types {', '.join(_IO_TYPES)}, not {name!r}")
    return name


def _type_names(types: Mapping[str, Any] | None) -> dict[str, str]:
    return _by_name(types, "types by the name of an input or output", type_name)


def _state(value: Any) -> str | dict[str, str] | None:
    if isinstance(value, Mapping) and all(isinstance(name, str) for pair in value.items() for name in pair):
        return dict(value) or None
    if value is None or (isinstance(value, str) and value == "auto"):
        return value
    raise ValueError(f'takes "auto", or a dictionary from inputs to the outputs that feed them, not {value!r:.80}')


def _controls(value: Any) -> tuple[str, ...]:
    for word in (words := _words(value)):
        if not re.fullmatch(r"(in_memory|temporary):(allow|deny)", word):
            raise ValueError(f"takes in_memory or temporary, then :allow or :deny, not {word!r}")
    return words


def _setting(
    scope: Scope, default: Any = None, read: Callable[[Any], Any] | None = None, refit: InRefit = InRefit.NOTED
) -> Any:
    """`read` checks what a user gives, and brings it into one form."""
    return field(default=default, metadata={"scope": scope, "read": read, "refit": refit})


PARSER, BUILD, INTERNAL = Scope
NOTED, SHOWN, GIVEN, SETTLED = InRefit
_names = _each(str, "names, as strings")
_paths = _each(str | os.PathLike, "paths")


@dataclass(frozen=True, eq=False)
class Settings:
    """docs/api.md says what each one means."""

    outputs: tuple[str, ...] = _setting(PARSER, (), _names)
    constants: Mapping[str, NDArray[Any]] = _setting(PARSER, None, _arrays)
    io_types: Mapping[str, str] = _setting(PARSER, None, _type_names)
    precision: str | None = _setting(PARSER, None, _one_of(*_PRECISIONS))
    keep_fp32: tuple[str, ...] = _setting(PARSER, (), _names, SETTLED)
    samples: tuple[Sample, ...] = _setting(PARSER, (), samples_of, SETTLED)
    calibration_table: Path | Mapping[str, float] | Scales | None = _setting(PARSER, None, _table, GIVEN)
    save_scales: Path | None = _setting(PARSER, None, _path, SETTLED)
    tf32: bool = _setting(PARSER, True, _switch)
    int64: str = _setting(PARSER, "safe", _one_of("safe", "narrow", "keep"))
    fuse: bool = _setting(PARSER, True, _switch)
    runtime_checks: bool = _setting(PARSER, False, _switch)
    seed_input: bool = _setting(PARSER, True, _switch, SHOWN)
    barriers: tuple[str, ...] = _setting(PARSER, (), _names)
    respell: tuple[str, ...] = _setting(PARSER, (), _names)
    converters: tuple[Callable[..., Any] | PathLike, ...] = _setting(PARSER, (), _several, GIVEN)
    allow_folders: tuple[PathLike, ...] = _setting(PARSER, (), _paths, GIVEN)
    copy_weights: bool | None = _setting(PARSER, None, None, GIVEN)

    max_error: float | None = _setting(BUILD, None, _number(numbers.Real, "a number"), SETTLED)
    state: str | Mapping[str, str] | None = _setting(BUILD, None, _state, SHOWN)
    self_check: bool = _setting(BUILD, True, _switch, GIVEN)
    failing_graph: Path | None = _setting(BUILD, None, _path, GIVEN)
    sparsity: str = _setting(BUILD, "disable", _one_of("disable", "enable", "force"))
    backend: str = _setting(BUILD, "auto", _one_of("auto", "tensorrt", "rtx"), GIVEN)
    device: int | Literal["cpu"] | None = _setting(BUILD, None, _device, GIVEN)
    plugin_libs: tuple[PathLike, ...] = _setting(BUILD, (), _paths, GIVEN)
    workspace: int | None = _setting(BUILD, None, byte_count)
    optimization_level: int | None = _setting(BUILD, None, _one_of(*range(6), None))
    timing_cache: Path | None = _setting(BUILD, None, _path, GIVEN)
    profiling_verbosity: str | None = _setting(BUILD, None, _one_of("layer_names_only", "detailed", "none", None))
    input_formats: tuple[str, ...] = _setting(BUILD, (), _words)
    output_formats: tuple[str, ...] = _setting(BUILD, (), _words)
    compute_capabilities: tuple[str, ...] = _setting(BUILD, (), _words)
    refit: bool = _setting(BUILD, False, _switch)
    strip_weights: bool = _setting(BUILD, False, _switch)
    version_compatible: bool = _setting(BUILD, False, _switch)
    """Such an engine holds native code. When one is loaded, this says that the code is trusted."""
    exclude_lean_runtime: bool = _setting(BUILD, False, _switch)
    dla_core: int | None = _setting(BUILD, None, _number(numbers.Integral, "the number of a core"))
    allow_gpu_fallback: bool = _setting(BUILD, False, _switch)
    lean_runtime: Path | None = _setting(BUILD, None, _path, GIVEN)
    tempdir: Path | None = _setting(BUILD, None, _path, GIVEN)
    tempfile_controls: tuple[str, ...] = _setting(BUILD, (), _controls, GIVEN)

    profiles: tuple[Bounds, ...] = _setting(INTERNAL, (), tuple, SHOWN)
    input_shapes: Mapping[str, Dimensions] = _setting(INTERNAL, (), dict, SHOWN)
    """They take the place of the shapes that the model declares."""
    state_layout: StateLayout | None = _setting(INTERNAL, None, None, SHOWN)
    trusts_maxima: bool = _setting(INTERNAL, True, _switch, SHOWN)
    """Whether the import may choose layers that serve only up to the profiles' largest sizes."""
    kept: Mapping[str, str] = _setting(INTERNAL, (), dict, SETTLED)
    """The nodes that were chosen to stay in float32, each with the reason."""
    ranges_measured: bool = _setting(INTERNAL, False, _switch, SETTLED)
    """Whether samples took part in that choice."""

    def __post_init__(self) -> None:
        for one in fields(self):
            if read := one.metadata["read"]:
                try:
                    object.__setattr__(self, one.name, read(getattr(self, one.name)))
                except (TypeError, ValueError) as error:
                    kind = TypeError if isinstance(error, TypeError) else UsageError
                    raise kind(f"{one.name} {error}") from None
        if self.keep_fp32 and self.precision is None:
            raise UsageError(f"keep_fp32 needs {_HALF_PRECISION}")
        if self.max_error is not None and not (self.samples and self.precision and self.max_error > 0):
            raise UsageError("max_error takes a number above 0, and needs samples and a precision")
        if self.save_scales and not self.calibrates:
            raise UsageError("save_scales needs samples and --int8, --fp8 or --int4, and no calibration table")
        if self.max_error is not None and self.quantized and not self.calibrates:
            raise UsageError("max_error chooses the layers to quantize, which the calibration table has done already")
        for name in ("refit", "strip_weights", "input_formats", "output_formats", "failing_graph"):
            if self.state and getattr(self, name):
                raise UsageError(f"state cannot be combined with {name}")
        if self.exclude_lean_runtime and not self.version_compatible:
            raise UsageError("only a version-compatible engine has a lean runtime to exclude")

    @classmethod
    def of(cls, keywords: Mapping[str, Any], scope: Scope = Scope.BUILD) -> Settings:
        """From a user's keywords."""
        known = cls.keywords(scope)
        for name in keywords:
            if name not in known:
                raise TypeError(f"unexpected keyword argument {name!r}{near_names(name, known)}")
        shapes = {name: keywords[name] for name in _SHAPE_KEYWORDS if keywords.get(name) is not None}
        others = {name: value for name, value in keywords.items() if name not in _SHAPE_KEYWORDS}
        others.setdefault("seed_input", scope is not Scope.PARSER)  # The parser's caller knows only the model's inputs.
        settings = cls(**others, profiles=profiles_of(**shapes) if shapes else ())
        if settings.samples and settings.precision is None and (scope is Scope.PARSER or not settings.self_check):
            raise UsageError(f"without a self-check, samples need {_HALF_PRECISION}")
        if settings.failing_graph and not settings.self_check:
            raise UsageError("failing_graph needs the self-check")
        return settings

    @classmethod
    def keywords(cls, scope: Scope) -> list[str]:
        names = [one.name for one in fields(cls) if one.metadata["scope"] <= scope]
        return names if scope is Scope.PARSER else [*_SHAPE_KEYWORDS, *names]

    @classmethod
    def names(cls, in_refit: InRefit) -> list[str]:
        return [one.name for one in fields(cls) if one.metadata["refit"] is in_refit]

    @property
    def quantized(self) -> str | None:
        """The type that `precision` asks products to be quantized to."""
        return next((name for name in QUANTIZED if (self.precision or "").startswith(name)), None)

    @property
    def half(self) -> str | None:
        """The 16-bit type that `precision` asks for."""
        return "fp16" if self.precision in QUANTIZED else self.precision and self.precision[-4:]

    @property
    def calibrates(self) -> bool:
        return bool(self.quantized and self.samples and self.calibration_table is None)

    def without_samples(self) -> Settings:
        """For a quick import that only looks at the model. It quantizes nothing."""
        return replace(self, precision=self.half, samples=(), max_error=None, calibration_table=None, save_scales=None)

    def in_float32(self) -> Settings:
        """For an import in the model's own types."""
        return replace(self.without_samples(), precision=None, keep_fp32=(), kept={})

    @property
    def is_refittable(self) -> bool:
        """Without `refit`, a stripped engine takes back only the very same weights."""
        return self.refit or self.strip_weights

    @property
    def gpu(self) -> int | None:
        return self.device if isinstance(self.device, int) else None
