"""What calibration finds. With it, an import gives the same quantized network again and needs no samples."""

from __future__ import annotations

import json
import zipfile
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from onnx2trt_py.errors import Onnx2TrtError
from onnx2trt_py.files import replacing

_FORMAT = 1


class Rounding(NamedTuple):
    """How one factor of a product is quantized."""

    scale: NDArray[Any]
    """One number for a computed factor. For weights, a row for each output channel, and a column for each block."""
    smoothing: NDArray[Any] | None = None
    """Each channel of a computed factor is multiplied by this first. The weights have been divided by it."""
    steps: NDArray[Any] | None = None
    """The rounded weights as bytes, with a row for each output channel."""
    sketch: NDArray[Any] | None = None
    """A number for each row of the float weights, which tells them from another model's."""


@dataclass(frozen=True, eq=False)
class Scales:
    """Products go by their nodes' names."""

    precision: str
    products: dict[str, dict[int, Rounding]]
    """By the position of the factor."""
    left: dict[str, str]
    """The products that are not quantized, and why."""
    multiplications: dict[str, int]
    """By product, over the samples."""
    kept: dict[str, str]
    """The nodes that stay in float32, and why."""
    calibrated_on: int
    held_out: int
    """So many further samples measured the errors. With none, the calibration's own did."""
    errors: dict[str, float] = field(default_factory=dict)
    """By output, against float32."""

    def save(self, path: Path) -> None:
        index = {one.name: getattr(self, one.name) for one in fields(self)}
        index |= {"format": _FORMAT, "products": {name: list(factors) for name, factors in self.products.items()}}
        arrays: dict[str, Any] = {
            f"{number}.{slot}.{part}": array
            for number, factors in enumerate(self.products.values())
            for slot, rounding in factors.items()
            for part, array in rounding._asdict().items()
            if array is not None
        }
        with replacing(path) as file:
            np.savez(file, index=np.frombuffer(json.dumps(index).encode(), np.uint8), **arrays)

    @classmethod
    def load(cls, path: Path) -> Scales | None:
        """None for a file of another kind."""
        if not zipfile.is_zipfile(path):
            return None
        try:
            with np.load(path, allow_pickle=False) as arrays:
                index = json.loads(arrays["index"].tobytes())
                if index.pop("format") != _FORMAT:
                    raise ValueError("a later release wrote it")

                def rounding(number: int, slot: int) -> Rounding:
                    found = Rounding(*(arrays.get(f"{number}.{slot}.{part}") for part in Rounding._fields))
                    if not all(((x > 0) & (x < np.inf)).all() for x in (found.scale, found.smoothing) if x is not None):
                        raise ValueError("a scale is not a positive number")
                    return found

                products = enumerate(index.pop("products").items())
                return cls(
                    products={name: {i: rounding(n, i) for i in slots} for n, (name, slots) in products}, **index
                )
        except Exception as error:  # Each decompressor and parser has errors of its own.
            raise Onnx2TrtError(f"{path} is damaged, or --save-scales did not write it: {error}") from error
