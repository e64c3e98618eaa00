"""Finds large tensors' data in the protobuf wire format, so that `onnx` parses everything but the weights."""

from __future__ import annotations

import os
from typing import TypeAlias

from onnx2trt_py.errors import unreadable

# Below this size a field is cheaper to copy than to look into.
SMALL_FIELD_BYTES = 1024
SMALL_NODE_BYTES = 16_384  # Exporters attach stack traces to nodes, which seldom hold a tensor.
_MAX_DEPTH = 100  # Protobuf's own limit.
# The bytes of one element in raw_data, float_data and double_data, which all hold an array's own bytes.
_DATA_FIELDS = {9: 1, 4: 4, 10: 8}
_VARINT, _FIXED64, _DELIMITED, _FIXED32 = 0, 1, 2, 5

_Bytes: TypeAlias = bytes | memoryview

# For each kind of message, the fields that can lead to a tensor.
_ROUTES: dict[str, dict[int, str]] = {
    "model": {7: "graph", 25: "function"},
    "graph": {1: "node", 5: "tensor"},
    "function": {7: "node"},
    "node": {5: "attribute"},
    "attribute": {5: "tensor", 6: "graph", 10: "tensor", 11: "graph"},
    "tensor": {},
}


def _encode_varint(number: int) -> bytes:
    encoded = bytearray()
    while number > 0x7F:
        encoded.append(number & 0x7F | 0x80)
        number >>= 7
    encoded.append(number)
    return bytes(encoded)


class SplitModel:
    """A serialized model in which each large data field is replaced by a ticket for its bytes.

    Tickets begin with a random secret, so a model cannot forge one. They sit in the field that they replace,
    so protobuf's rules for repeated and merged fields apply to them unchanged.
    They are hex digits, which as floats are never NaN and so keep every bit.
    """

    def __init__(self, data: memoryview) -> None:
        self._data = data
        self._secret = os.urandom(16).hex().encode()
        pieces = self._strip(0, len(data), "model", 0)
        self.skeleton: _Bytes = data if len(pieces) == 1 else b"".join(pieces)

    def redeem(self, field: bytes) -> _Bytes:
        """The bytes that a data field stands for. Protobuf joins the parts of a repeated one."""
        head, *tickets = field.split(self._secret)
        pieces: list[_Bytes] = [head]
        for ticket in tickets:
            pieces += self._data[int(ticket[:16], 16) : int(ticket[16:32], 16)], ticket[32:]
        filled = [piece for piece in pieces if piece]
        return filled[0] if len(filled) == 1 else b"".join(filled)

    def _varint(self, position: int, end: int, max_bytes: int) -> tuple[int, int]:
        data, number = self._data, 0
        if position + 1 < end:  # Nearly all have one or two bytes.
            if (low := data[position]) < 0x80:
                return low, position + 1
            if (high := data[position + 1]) < 0x80:
                return low - 0x80 + (high << 7), position + 2
        for shift in range(0, 7 * min(max_bytes, end - position), 7):
            byte = data[position]
            position += 1
            number |= (byte & 0x7F) << shift
            if byte < 0x80:
                return number, position
        raise unreadable(f"the model is truncated or is not ONNX: a number breaks off at byte {position}")

    def _strip(self, position: int, end: int, kind: str, depth: int) -> list[_Bytes]:
        """The message in pieces, so that it is copied once at most. One piece means that nothing was replaced."""
        data, routes = self._data, _ROUTES[kind]
        parts: list[_Bytes] = []
        kept_from = position
        while position < end:
            tag = data[position]
            if tag < 0x80:
                position += 1
            else:
                tag, position = self._varint(position, end, 5)
            field, wire_type = tag >> 3, tag & 7
            if wire_type == _DELIMITED and field:
                length_at = position
                length, start = self._varint(position, end, 5)
                position = start + length
                if position > end:
                    raise unreadable(
                        f"the model is truncated or is not ONNX: a field at byte {start} "
                        f"needs {length} bytes, and {end - start} are left"
                    )
                if length < SMALL_FIELD_BYTES or (length < SMALL_NODE_BYTES and routes.get(field) == "node"):
                    continue
                if field in routes and depth < _MAX_DEPTH:
                    pieces = self._strip(start, position, routes[field], depth + 1)
                    if len(pieces) == 1:
                        continue
                elif kind == "tensor" and field in _DATA_FIELDS and length % _DATA_FIELDS[field] == 0:
                    pieces = [b"%s%016x%016x" % (self._secret, start, position)]
                else:
                    continue
                parts += (data[kept_from:length_at], _encode_varint(sum(map(len, pieces))), *pieces)
                kept_from = position
            elif wire_type == _VARINT and field:
                _, position = self._varint(position, end, 10)
            elif wire_type in (_FIXED32, _FIXED64) and field:
                position += 4 if wire_type == _FIXED32 else 8
            else:
                break  # A group or nonsense: protobuf judges the rest.
        parts.append(data[kept_from:end])
        return parts
