"""The one way into an import, for the parser, the refitter and the compiler."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from onnx2trt_py.backend.api import Network, create_network
from onnx2trt_py.emit.log import Log
from onnx2trt_py.emit.record import record_of
from onnx2trt_py.importer.context import Context, ParserState
from onnx2trt_py.importer.edits import edited
from onnx2trt_py.importer.main_graph import import_graph
from onnx2trt_py.importer.precision.choice import asked_for, out_of_range
from onnx2trt_py.model.reader import Model
from onnx2trt_py.settings.record import Settings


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


def settled(network: Network, log: Log, model: Model, settings: Settings, state: ParserState | None = None) -> Settings:
    """With `keep_fp32` and `samples` turned into the nodes that they keep in float32. `network` stays empty."""
    if not settings.keep_fp32 and not settings.samples:
        return settings
    samples, kept = settings.samples, asked_for(model, settings.keep_fp32) | dict(settings.kept)
    settings = replace(settings, keep_fp32=(), samples=(), max_error=None, kept=kept)
    if not samples or settings.precision is None:
        return settings
    rehearsal = create_network(network.builder)
    with importing(rehearsal, log, model, replace(settings, trusts_maxima=False), state) as ctx:
        import_graph(ctx, is_rehearsal=True)
    return replace(settings, kept=out_of_range(rehearsal, samples) | kept, ranges_measured=True)
