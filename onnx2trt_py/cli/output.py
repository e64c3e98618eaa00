"""Printing. Names from a model stay text: they are never read as markup, and control characters are escaped."""

from __future__ import annotations

import contextlib
import dataclasses
import json
import logging
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import rich.console
import rich.progress
import typer

from onnx2trt_py.backend.log import log
from onnx2trt_py.compiler.builder.progress import Progress
from onnx2trt_py.engine.signature import Signature
from onnx2trt_py.errors import Onnx2TrtError, UsageError, printable


def plain(text: object) -> str:
    return "\n".join(map(printable, str(text).split("\n")))


def say(text: object = "", *, to_stderr: bool = False) -> None:
    stream = sys.stderr if to_stderr else sys.stdout
    encoding = stream.encoding or "utf-8"
    print(plain(text).encode(encoding, "backslashreplace").decode(encoding), file=stream)


def print_table(rows: Iterable[Sequence[object]], indent: str = "  ") -> None:
    cells = [[printable(str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        say((indent + "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True))).rstrip())


def print_json(report: object) -> None:
    """Dataclasses, paths and numpy types may be among the values."""
    print(json.dumps(report, indent=2, default=_jsonable))


def _jsonable(value: Any) -> Any:
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return fields_of(value)
    return value.name if isinstance(value, np.dtype) else os.fspath(value)


def fields_of(report: Any) -> dict[str, Any]:
    return {field.name: getattr(report, field.name) for field in dataclasses.fields(report)}


def shape_text(shape: Sequence[int]) -> str:
    return "x".join("?" if size < 0 else str(size) for size in shape) or "scalar"


def signature_fields(signature: Signature) -> dict[str, Any]:
    profiles = [{name: each._asdict() for name, each in one.items()} for one in signature.profiles if one]
    return {"bindings": signature.bindings, "profiles": profiles}


def print_signature(signature: Signature) -> None:
    rows = []
    inputs = [*signature.bindings.inputs, *filter(None, [signature.bindings.seed])]
    for kind, ports in (("input", inputs), ("output", signature.bindings.outputs)):
        for port in ports:
            notes = [" / ".join(map(shape_text, each[port.name])) for each in signature.profiles if port.name in each]
            if port.onnx_dtype != port.dtype:
                notes.append(f"{port.onnx_dtype.name} in the model")
            if port.onnx_name != port.name:
                notes.append(f"named {port.onnx_name} in the model")
            rows.append((kind, port.name, port.dtype.name, shape_text(port.shape), "; ".join(notes)))
    print_table(rows)
    for line in str(signature.bindings.state or "").splitlines():
        say(line)


class _LogPrinter(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(f"{record.levelname.lower()}: {record.getMessage()}", to_stderr=True)


@contextlib.contextmanager
def reporting(as_json: bool = False, verbose: bool = False) -> Iterator[None]:
    """Around a command's work: prints the log, and turns an error into a message and an exit status."""
    printer, level = _LogPrinter(), log.level
    log.addHandler(printer)
    log.setLevel(logging.DEBUG if verbose else logging.WARNING)
    try:
        yield
    except Onnx2TrtError as error:
        if as_json:
            print_json({"ok": False, "error": str(error)})
        say(f"error: {error}", to_stderr=True)
        raise typer.Exit(2 if isinstance(error, UsageError) else 1) from None
    except MemoryError as error:
        say(f"error: out of memory: {error}", to_stderr=True)
        raise typer.Exit(1) from None
    except KeyboardInterrupt:
        say("interrupted", to_stderr=True)
        raise typer.Exit(130) from None
    finally:
        log.removeHandler(printer)
        log.setLevel(level)


class _Bars:
    def __init__(self, display: rich.progress.Progress) -> None:
        self._display = display
        self._tasks: dict[str, rich.progress.TaskID] = {}

    def start(self, phase: str, steps: int) -> None:
        if self._display.console.is_terminal:
            self._display.start()  # No sooner, since its thread rules out forking the builder.
        self.finish(phase)
        self._tasks[phase] = self._display.add_task(plain(phase), total=steps)

    def advance(self, phase: str, done: int) -> None:
        if phase in self._tasks:
            self._display.update(self._tasks[phase], completed=done)

    def finish(self, phase: str) -> None:
        if phase in self._tasks:
            self._display.remove_task(self._tasks.pop(phase))


@contextlib.contextmanager
def progress_bars() -> Iterator[Progress]:
    """A bar for each phase of a build, if stderr is a terminal."""
    console = rich.console.Console(stderr=True)
    columns = (
        rich.progress.TextColumn("{task.description}", markup=False),
        rich.progress.BarColumn(),
        rich.progress.TimeElapsedColumn(),
    )
    display = rich.progress.Progress(*columns, console=console, transient=True, redirect_stdout=False)
    try:
        yield _Bars(display)
    finally:
        display.live.stop()
