"""The one way into an import, for the parser, the refitter and the compiler."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from onnx2trt_py.backend.api import Network, create_network
from onnx2trt_py.bindings.feeds import each_sample
from onnx2trt_py.bindings.ports import Bindings
from onnx2trt_py.emit.layers import Layers
from onnx2trt_py.emit.log import Log
from onnx2trt_py.emit.record import record_of
from onnx2trt_py.errors import ErrorCode, ModelError, Onnx2TrtError
from onnx2trt_py.files import require_destinations
from onnx2trt_py.importer.context import Context, ParserState
from onnx2trt_py.importer.edits import edited
from onnx2trt_py.importer.lenient.inputs import ranks_depend_on_sizes
from onnx2trt_py.importer.main_graph import import_graph
from onnx2trt_py.importer.precision.choice import asked_for, out_of_range
from onnx2trt_py.importer.quantizer.host import Host
from onnx2trt_py.model.proto import data_files
from onnx2trt_py.model.reader import Model
from onnx2trt_py.settings.record import Settings
from onnx2trt_py.settings.samples import Sample
from onnx2trt_py.settings.scales import Scales
from onnx2trt_py.settings.shapes import Bounds, Shapes


@contextmanager
def importing(
    network: Network, log: Log, model: Model, settings: Settings, state: ParserState | None = None
) -> Iterator[Context]:
    """The context to give to `import_graph`. It is open until the block ends, so a failed import can be examined."""
    settings = settled(network, log, model, settings, state)
    ctx = Context(network, log, edited(model, settings), settings, state or ParserState())
    kept = {port.name for port in ctx.model.graph.inputs}
    record_of(network).removed_inputs = {port.name for port in model.graph.inputs} - kept
    try:
        yield ctx
    finally:
        ctx.close()
        if not model.files.is_transient:
            record_of(network).mapped_files += model.files.stamps
        for warning in model.files.warnings:
            log.warning(warning)


def settled(
    network: Network,
    log: Log,
    model: Model,
    settings: Settings,
    state: ParserState | None = None,
    host: Host | None = None,
) -> Settings:
    """With `keep_fp32` and `samples` turned into the nodes that stay in float32, and scales. `network` stays empty."""
    settings = _with_table(settings)
    if not settings.keep_fp32 and not settings.samples:
        return settings
    settings = replace(settings, keep_fp32=(), kept=asked_for(model, settings.keep_fp32) | dict(settings.kept))
    plain = replace(settings, samples=(), max_error=None, save_scales=None)
    if not settings.samples or settings.precision is None or isinstance(settings.calibration_table, Scales):
        return plain
    profiles = settings.profiles

    @contextmanager
    def imported(candidate: Settings, *, is_rehearsal: bool = False) -> Iterator[Layers]:
        candidate = replace(candidate, trusts_maxima=False, profiles=profiles)
        with importing(create_network(network.builder), log, model, candidate, state) as ctx:
            import_graph(ctx, is_rehearsal=is_rehearsal)
            yield ctx.layers

    if profiles and ranks_depend_on_sizes(model):  # The import builds in the sizes that all profiles agree on.
        with imported(plain, is_rehearsal=True) as layers, _as_model_errors():
            profiles += _bounds_of(layers.network, settings.samples)
    with imported(plain, is_rehearsal=True) as rehearsal:
        if not settings.calibrates:
            kept = out_of_range(rehearsal.network, settings.samples) | dict(settings.kept)
            return replace(plain, kept=kept, ranges_measured=True)
        from onnx2trt_py.importer.quantizer.calibration import calibrate  # Only those who quantize pay for the import.

        with _as_model_errors():
            sources = [Path(one) for one in settings.samples if not isinstance(one, Mapping)]
            require_destinations([*data_files(model), *sources], [settings.save_scales])
            calibrated = calibrate(rehearsal, replace(settings, save_scales=None), host or Host(), imported)
            if settings.save_scales and isinstance(calibrated.calibration_table, Scales):
                calibrated.calibration_table.save(settings.save_scales)
        return calibrated


def _bounds_of(network: Network, samples: Sequence[Sample]) -> tuple[Bounds, ...]:
    """A profile for each set of shapes that the samples have."""
    ports = Bindings.of_network(network).inputs
    found = {tuple((x.onnx_name, feeds[x.name].shape) for x in ports) for feeds in each_sample(network, samples)}
    return tuple(Bounds(opt=Shapes(dict(shapes))) for shapes in found)


def _with_table(settings: Settings) -> Settings:
    """With what the file holds in place of its name. Saved scales bring their precision."""
    if isinstance(table := settings.calibration_table, Path):
        from onnx2trt_py.importer.quantizer.tables import read_table

        with _as_model_errors():
            table = Scales.load(table) or read_table(table)
        settings = replace(settings, calibration_table=table)
        if isinstance(table, Scales) and settings.precision in (None, table.precision):
            return replace(
                settings, precision=table.precision, kept=table.kept | dict(settings.kept), ranges_measured=True
            )
    if isinstance(table, Scales) and settings.precision != table.precision:
        raise ModelError(ErrorCode.INVALID_VALUE, f"the scales are for {table.precision}, not {settings.precision}")
    if isinstance(table, Mapping) and settings.quantized not in (None, "int8"):
        raise ModelError(ErrorCode.INVALID_VALUE, f"a calibration table has scales for int8, not {settings.quantized}")
    return settings


@contextmanager
def _as_model_errors() -> Iterator[None]:
    """The parser reports those, and takes any other for a defect of its own."""
    try:
        yield
    except Onnx2TrtError as error:
        raise error if isinstance(error, ModelError) else ModelError(ErrorCode.INVALID_VALUE, str(error)) from error
