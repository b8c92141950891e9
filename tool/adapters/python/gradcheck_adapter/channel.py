"""Frames of the worker protocol."""

from __future__ import annotations

import json
import struct
from typing import Any, BinaryIO

PROTOCOL = 1
Json = dict[str, Any]


class Channel:
    def __init__(self, reader: BinaryIO, writer: BinaryIO) -> None:
        self._reader, self._writer = reader, writer

    def receive(self) -> tuple[Json, bytes] | None:
        lengths = self._reader.read(16)
        if len(lengths) < 16:
            return None
        header_size, payload_size = struct.unpack("<QQ", lengths)
        return json.loads(self._reader.read(header_size)), self._reader.read(payload_size)

    def send(self, header: Json, payload: bytes | bytearray = b"") -> None:
        text = json.dumps(header, ensure_ascii=False).encode(errors="replace")
        self._writer.write(struct.pack("<QQ", len(text), len(payload)) + text)
        self._writer.write(payload)
        self._writer.flush()
