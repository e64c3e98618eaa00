"""The kernels of a TensorRT-RTX plan, which lists them as text. Reading it takes no GPU."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from onnx2trt_py.engine.runtime.layer_times import nodes_in

_PROGRAM = re.compile(rb"\ndescriptors \{\n([^\0]*)")
_STRING = r'"(?:\\.|[^"\\])*"'
_STATEMENT = re.compile(rf'^ +(\w+)=\{{((?:{_STRING}|[^"\n])*)$', re.MULTILINE | re.DOTALL)
_FIELD = re.compile(rf'(\w+)=({_STRING}|\{{(?:{_STRING}|[^"}}])*\}}|[^\s"]*)', re.DOTALL)
_QUANTIZED = re.compile(r"u?int[48]$|fp[48]")
_PRODUCTS = ("fully_connected", "corrltn", "deconvolution")
# A generated kernel is named after its operations.
_CONVERSION = re.compile(r"__myl_(Cast|Conc|Div|Max|Min|Move|Mul|Repl|Resh|Roun|Slic|Sub|Tran)+")


class Operand(NamedTuple):
    dtype: str
    is_constant: bool
    writer: Kernel | None

    @property
    def is_quantized(self) -> bool:
        return bool(_QUANTIZED.match(self.dtype))


@dataclass(frozen=True, eq=False)
class Kernel:
    kind: str
    name: str
    nodes: list[str]
    """Those that it computes a part of. The copies of an unrolled loop have none."""
    inputs: list[Operand] = field(repr=False)

    @property
    def multiplies(self) -> bool:
        """Whether it is a library's product, convolution or attention. Its first two inputs are then factors."""
        return self.kind in _PRODUCTS or (self.kind == "function" and self.name.startswith("_gemm_mha"))

    @property
    def sums(self) -> bool:
        """A product of one row is a generated kernel that multiplies and sums."""
        return self._is_generated and "Sum" in self.name

    @property
    def in_8_bits(self) -> bool:
        return self.multiplies and all(factor.is_quantized for factor in self.inputs[:2])

    @property
    def is_stray_conversion(self) -> bool:
        """Whether all that it does is to convert weights, or what the kernel before it could have converted.

        An input of the engine has no such kernel, and the list never shows what is fused into a library's kernel.
        """
        if not (self._is_generated and _CONVERSION.fullmatch(self.name)):
            return False
        data = [one for one in self.inputs if not one.is_constant and one.dtype != "int64"]  # Those are sizes.
        if not data:
            return any(one.is_quantized for one in self.inputs)
        return len(data) == 1 and data[0].writer is not None and data[0].writer._is_generated

    @property
    def _is_generated(self) -> bool:
        return self.kind == "function" and self.name.startswith("__myl_")


def kernels_of(plan: bytes | memoryview) -> list[Kernel]:
    """Those of every profile, and the parts of those that are fused on loading. Classic TensorRT's plans list none."""
    return [kernel for text in _PROGRAM.finditer(plan) for kernel in _kernels_in(text[1].decode(errors="replace"))]


def _kernels_in(program: str) -> Iterator[Kernel]:
    tensors: dict[str, dict[str, str]] = {}
    writers: dict[str, Kernel] = {}

    def whole(name: str) -> str:
        return tensors.get(name, {}).get("base", name)

    def operand(name: str) -> Operand:
        is_constant = "const_payload_size" in tensors.get(whole(name), {})
        return Operand(tensors.get(name, {}).get("type", ""), is_constant, writers.get(whole(name)))

    for kind, text in _STATEMENT.findall(program):
        fields = dict(reversed(_FIELD.findall(text)))  # A kernel's variants repeat its fields.
        if kind in ("tensor", "sub_tensor"):
            tensors[fields.get("name", "")] = fields
            continue
        inputs, outputs = (
            re.findall(_STRING, fields.get(f"{side}_args", fields.get(side, "")), re.DOTALL)
            for side in ("input", "output")
        )
        nodes = nodes_in(re.sub(r"\\(.)", r"\1", fields.get("layers", "")[1:-1], flags=re.DOTALL))
        yield (kernel := Kernel(kind, fields.get("name", ""), nodes, list(map(operand, inputs))))
        writers |= dict.fromkeys(map(whole, outputs), kernel)
