"""The builder of TensorRT 10, whose flags choose the precision, on a release that has only strongly typed networks."""

from __future__ import annotations

import enum
import functools
import itertools
import weakref
from dataclasses import dataclass
from typing import Any

from onnx2trt_py.backend.api import Network, TensorRT, is_rtx, module_of
from onnx2trt_py.emit.exactness import FUSED_PRODUCTS, PRODUCTS
from onnx2trt_py.emit.hazards import PLUMBING
from onnx2trt_py.emit.layer_index import Step, steps_of
from onnx2trt_py.engine.gpu import find_gpu
from onnx2trt_py.engine.tf32 import is_tf32_overridden
from onnx2trt_py.errors import Onnx2TrtError
from onnx2trt_py.legacy.calibrators import calibrated
from onnx2trt_py.legacy.constraints import constraints_of, require_met, restore_constraints
from onnx2trt_py.legacy.reimport import asked_types, parses, reimported, watch_networks

# In this order they take the lowest free bits, so that FP16 and INT8 have their old numbers. Those that are not read
# below only allow something, such as the types of a model's own Q/DQ nodes.
_REMOVED_FLAGS = (
    "FP16",
    "INT8",
    "OBEY_PRECISION_CONSTRAINTS",
    "PREFER_PRECISION_CONSTRAINTS",
    "FP8",
    "BF16",
    "INT4",
    "FP4",
    "STRICT_TYPES",
    "REJECT_EMPTY_ALGORITHMS",
)
_CALIBRATORS = ("Legacy", "Entropy", "MinMax")
_ALGORITHMS = "LEGACY_CALIBRATION ENTROPY_CALIBRATION ENTROPY_CALIBRATION_2 MINMAX_CALIBRATION"
_NO_CALIBRATION = (
    "BuilderFlag.INT8 needs a calibrator and a parsed model, or a model with its own Q/DQ nodes. Ranges that a script "
    "sets are not read. Without a calibrator, give --int8 and --samples or --calibration-table to exec"
)


@dataclass
class _Removed:
    """What a builder configuration no longer holds itself."""

    flags: int = 0
    calibrator: Any = None
    calibration_profile: Any = None
    first_profile: Any = None


_removed: weakref.WeakKeyDictionary[Any, _Removed] = weakref.WeakKeyDictionary()


def restore_weak_typing(trt: TensorRT) -> None:
    _restore_flags(trt)
    _restore_calibrators(trt)
    restore_constraints(trt)
    watch_networks(trt)
    creation = dict(trt.NetworkDefinitionCreationFlag.__members__)
    known, strongly_typed = sum(1 << int(flag) for flag in creation.values()), creation["STRONGLY_TYPED"]
    always = dict.fromkeys(["EXPLICIT_BATCH", "EXPLICIT_PRECISION"], strongly_typed)
    trt.NetworkDefinitionCreationFlag = type(
        "NetworkDefinitionCreationFlag", (), creation | always | {"__members__": creation}
    )

    class Builder(trt.Builder):  # type: ignore[misc]
        __slots__ = ("_needs_own_target",)  # With a dictionary, it would quietly take TensorRT 7's `fp16_mode`.
        platform_has_fast_fp16 = platform_has_fast_int8 = platform_has_tf32 = True

        def __init__(self, logger: Any) -> None:
            # First, or the probe's failures would go to the script's logger.
            self._needs_own_target = is_rtx(trt) and find_gpu(module_of(self)).needs_own_target
            super().__init__(logger)

        def __del__(self) -> None:
            """TensorRT's only warns not to call it, and Python calls it for a subclass."""

        def create_network(self, flags: int = 0) -> Network:
            return super().create_network(int(flags) & known | 1 << int(strongly_typed))

        def build_serialized_network(self, network: Network, config: Any, *others: Any, **keywords: Any) -> Any:
            return super().build_serialized_network(self._prepared(network, config), config, *others, **keywords)

        def build_serialized_network_to_stream(self, network: Network, config: Any, writer: Any) -> Any:
            return super().build_serialized_network_to_stream(self._prepared(network, config), config, writer)

        def build_engine_with_config(self, network: Network, config: Any) -> Any:
            return self.build_engine(network, config)

        def _prepared(self, network: Network, config: Any) -> Network:
            if self._needs_own_target and not config.num_compute_capabilities:
                config.num_compute_capabilities = 1
                config.set_compute_capability(trt.ComputeCapability.CURRENT, 0)
            flags = {flag.name for flag in trt.BuilderFlag if config.get_flag(flag)}
            return network_to_build(network, flags, _of(config))

    trt.Builder = Builder


def _restore_flags(trt: TensorRT) -> None:
    own = {name: int(flag) for name, flag in trt.BuilderFlag.__members__.items()}
    free = (bit for bit in itertools.count() if bit not in own.values())
    bits = {name: own[name] if name in own else next(free) for name in _REMOVED_FLAGS}
    mask, cls = sum(1 << bit for bit in bits.values()), trt.IBuilderConfig
    flags, reset, own_flag = cls.flags, cls.reset, trt.BuilderFlag

    def set_flags(config: Any, value: int) -> None:
        _of(config).flags = value & mask
        flags.fset(config, value & ~mask)

    def reset_all(config: Any) -> None:
        _removed.pop(config, None)
        reset(config)

    def extend(name: str, for_removed: Any) -> None:
        method = getattr(cls, name)

        def call(config: Any, flag: Any) -> Any:
            bit = 1 << int(flag)
            return for_removed(config, bit) if bit & mask else method(config, own_flag(int(flag)))

        setattr(cls, name, call)

    cls.flags = property(lambda config: flags.fget(config) | _of(config).flags, set_flags)
    cls.reset = reset_all
    extend("set_flag", lambda config, bit: set_flags(config, config.flags | bit))
    extend("clear_flag", lambda config, bit: set_flags(config, config.flags & ~bit))
    extend("get_flag", lambda config, bit: bool(config.flags & bit))
    trt.BuilderFlag = enum.IntEnum("BuilderFlag", bits | own)  # type: ignore[misc]


def _of(config: Any) -> _Removed:
    return _removed.setdefault(config, _Removed())


def _restore_calibrators(trt: TensorRT) -> None:
    """Scripts define their calibrator, and often hand it over, even when they build no INT8."""
    trt.IInt8Calibrator = base = type("IInt8Calibrator", (), {})
    for name in [*(f"IInt8{kind}Calibrator" for kind in _CALIBRATORS), "IInt8EntropyCalibrator2"]:
        setattr(trt, name, type(name, (base,), {}))
    trt.CalibrationAlgoType = enum.IntEnum("CalibrationAlgoType", _ALGORITHMS, start=0)  # type: ignore[misc]

    def set_calibration_profile(config: Any, profile: Any) -> bool:
        _of(config).calibration_profile = profile
        return True

    def add_optimization_profile(config: Any, profile: Any) -> Any:
        if _of(config).first_profile is None:
            _of(config).first_profile = profile
        return add_profile(config, profile)

    cls = trt.IBuilderConfig
    add_profile, cls.add_optimization_profile = cls.add_optimization_profile, add_optimization_profile
    cls.int8_calibrator = property(
        lambda it: _of(it).calibrator, lambda it, given: setattr(_of(it), "calibrator", given)
    )
    cls.set_calibration_profile = set_calibration_profile
    cls.get_calibration_profile = lambda config: _of(config).calibration_profile


def network_to_build(network: Network, flags: set[str], removed: _Removed) -> Network:
    """The script's own network if it is what these builder flags ask for, or else another import of its model."""
    parse, steps = parses.get(network), steps_of(network)
    calibrates = "INT8" in flags and not _is_quantized(network, steps)
    if calibrates and (parse is None or removed.calibrator is None):
        raise Onnx2TrtError(_NO_CALIBRATION)

    computing = {step.position: step for step in steps if step.outputs and step.kind not in (*PLUMBING, "CONSTANT")}
    in_float32 = {step.kind for step in computing.values() if step.outputs[0].dtype.name == "FLOAT"}
    changes: dict[str, Any] = {}
    wishes: dict[str, str] = {}  # Each with the option of `exec` that grants it at the parse.
    precision = parse.settings.precision if parse else None
    if in_float32 and not precision and (half := next((name for name in ("FP16", "BF16") if name in flags), None)):
        changes["precision"] = precision = half.lower()
        wishes[f"BuilderFlag.{half}"] = f"--{precision}"
    if calibrates:
        wishes["BuilderFlag.INT8"] = "--int8 --samples"
    takes_tf32 = is_rtx(module_of(network)) and not is_tf32_overridden() and (parse is None or parse.settings.tf32)
    if takes_tf32 and "TF32" not in flags and not in_float32.isdisjoint(PRODUCTS | FUSED_PRODUCTS):
        changes["tf32"] = False  # TensorRT-RTX ignores the flag.
        wishes["clearing BuilderFlag.TF32"] = "--no-tf32"
    kept = [one for one in constraints_of(network) if one.asked == "FLOAT" and one.narrows]
    if (precision or calibrates) and any(one.given != "FLOAT" and one.position in computing for one in kept):
        wishes["layer.precision"] = "--keep-fp32"
    if parse and asked_types(network):
        wishes["tensor.dtype"] = "--io-type"
    if parse and parse.is_resized(network):
        wishes["a new size of an input"] = ""

    built = network
    if wishes and parse is None:
        advice = "give its layers their types" if "precision" in changes else "set NVIDIA_TF32_OVERRIDE=0"
        raise Onnx2TrtError(f"{' and '.join(wishes)} cannot act on a network that no parser has filled: {advice}")
    if wishes:
        try:
            reimport = functools.partial(reimported, network, [one.position for one in kept], **changes)
            profile = removed.first_profile if removed.calibration_profile is None else removed.calibration_profile
            built = calibrated(network, removed.calibrator, profile, precision, reimport) if calibrates else reimport()
        except Onnx2TrtError as error:
            options = " ".join(filter(None, [*wishes.values(), "--keep-fp32" * bool(kept and "precision" in changes)]))
            advice = f". With {options}, exec does it in the first one" if all(wishes.values()) else ""
            raise Onnx2TrtError(
                f"for {' and '.join(wishes)}, the model needs a second import, but {error}{advice}"
            ) from None
    require_met(network, built, parse.layer_count if parse else 0, is_strict="OBEY_PRECISION_CONSTRAINTS" in flags)
    return built


def _is_quantized(network: Network, steps: list[Step]) -> bool:
    """Some Q/DQ nodes become arithmetic."""
    nodes = parses[network].model.all_nodes() if network in parses else ()
    return any("QUANTIZE" in step.kind for step in steps) or any("QuantizeLinear" in node.op_type for node in nodes)
