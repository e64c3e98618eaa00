"""Calibration during a build: with progress bars, and with the samples run on the GPU where there is one."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

from onnx2trt_py.compiler.builder.progress import Progress
from onnx2trt_py.importer.quantizer.host import Host

T = TypeVar("T")


@dataclass
class BuildHost(Host):
    progress: Progress | None

    def track(self, phase: str, items: Sequence[T]) -> Iterator[T]:
        if self.progress:
            self.progress.start(phase, len(items))
        for done, item in enumerate(items, 1):
            yield item
            if self.progress:
                self.progress.advance(phase, done)
        if self.progress:
            self.progress.finish(phase)
