"""Finds large `raw_data` fields in the protobuf wire format, so that `onnx` parses everything but the weights."""

from __future__ import annotations

import os
import struct
from typing import TypeAlias

from onnx2trt_py.errors import unreadable

# Below this size a field is cheaper to copy than to look into.
SMALL_FIELD_BYTES = 1024
SMALL_NODE_BYTES = 16_384  # Exporters attach stack traces to nodes, which seldom hold a tensor.
_MAX_DEPTH = 100  # Protobuf's own limit.
_RAW_DATA = 9
_VARINT, _FIXED64, _DELIMITED, _FIXED32 = 0, 1, 2, 5
_TICKET = struct.Struct("<16sQQ")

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
    """A serialized model in which each large `raw_data` is replaced by a ticket for its bytes.

    Tickets begin with a random secret, so a model cannot forge one. They sit in the field that they replace,
    so protobuf's rules for repeated and merged fields apply to them unchanged.
    """

    def __init__(self, data: memoryview) -> None:
        self._data = data
        self._secret = os.urandom(16)
        pieces = self._strip(0, len(data), "model", 0)
        self.skeleton: _Bytes = data if len(pieces) == 1 else b"".join(pieces)

    def redeem(self, raw_data: bytes) -> _Bytes:
        """The bytes that a tensor's `raw_data` stands for."""
        if len(raw_data) != _TICKET.size or not raw_data.startswith(self._secret):
            return raw_data
        _, start, end = _TICKET.unpack(raw_data)
        return self._data[start:end]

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
                elif kind == "tensor" and field == _RAW_DATA:
                    pieces = [_TICKET.pack(self._secret, start, position)]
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
