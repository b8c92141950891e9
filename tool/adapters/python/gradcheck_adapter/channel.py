"""Frames of the worker protocol."""

from __future__ import annotations

import json
import mmap
import os
import struct
from typing import Any, BinaryIO

PROTOCOL = 1
Json = dict[str, Any]
_to_text = json.JSONEncoder(ensure_ascii=False, check_circular=False, separators=(",", ":")).encode


class Payload(bytearray):
    """The bytes of a frame's tensors. Large ones lie in the shared memory, as far as it has room."""

    shared = memoryview(b"")
    shared_used = 0


class Channel:
    def __init__(self, reader: BinaryIO, writer: BinaryIO, memory_file: int) -> None:
        self._reader, self._writer, self._memory_file = reader, writer, memory_file
        self._memory: memoryview | None = None

    def receive(self) -> tuple[Json, Payload, Payload] | None:
        """A request, its payload, and one for the reply."""
        lengths = self._reader.read(16)
        if len(lengths) < 16:
            return None
        header_size, payload_size = struct.unpack("<QQ", lengths)
        request = json.loads(self._reader.read(header_size).decode())
        payload, out = Payload(self._reader.read(payload_size)), Payload()
        if request.get("shared_memory"):
            if self._memory is None:
                self._memory = memoryview(mmap.mmap(self._memory_file, os.fstat(self._memory_file).st_size))
            half = len(self._memory) // 2
            payload.shared, out.shared = self._memory[:half], self._memory[half:]
        return request, payload, out

    def send(self, header: Json, payload: bytes | bytearray = b"") -> None:
        text = _to_text(header).encode(errors="replace")
        self._writer.write(b"".join([struct.pack("<QQ", len(text), len(payload)), text, payload]))
        self._writer.flush()
