"""Frames of the worker protocol."""

from __future__ import annotations

import json
import mmap
import os
import select
import struct
import time
from collections.abc import Callable
from typing import Any, BinaryIO

PROTOCOL = 1
LANES = 2
READ_AHEAD = 16  # Bytes. Less than any frame, so that the socket shows whether one is waiting.
SECONDS_AWAKE = 0.001
Json = dict[str, Any]
_lengths = struct.Struct("<QQ")
_to_text = json.JSONEncoder(ensure_ascii=False, check_circular=False, separators=(",", ":")).encode
_from_text = json.JSONDecoder().raw_decode


class Payload(bytearray):
    """The bytes of a frame's tensors. Large ones lie in the shared memory, as far as it has room."""

    shared = memoryview(b"")
    shared_used = 0


class Channel:
    def __init__(self, reader: BinaryIO, write: Callable[[bytes], object], memory_file: int) -> None:
        self._reader, self._write, self._memory_file = reader, write, memory_file
        self._memory_parts: list[memoryview] = []
        self._watcher = select.poll()
        self._watcher.register(reader, select.POLLIN)
        self._is_brisk = False

    def receive(self) -> tuple[Json, Payload, Payload] | None:
        """A request, its payload, and one for the reply."""
        awake_until = time.perf_counter() + SECONDS_AWAKE
        while self._is_brisk and not self._watcher.poll(0) and time.perf_counter() < awake_until:
            os.sched_yield()
        lengths = self._reader.read(_lengths.size)
        if len(lengths) < _lengths.size:
            return None
        header_size, payload_size = _lengths.unpack(lengths)
        body = self._reader.read(header_size + payload_size)
        request = _from_text(body[:header_size].decode())[0]
        payload, out = Payload(memoryview(body)[header_size:]), Payload()
        if request["request"] == "load":
            self._is_brisk = "brisk" in request
        if "lane" in request:
            parts, lane = self._memory_parts or self._map_memory(), request["lane"]
            payload.shared, out.shared = parts[2 * lane], parts[2 * lane + 1]
        return request, payload, out

    def payload_to_send(self) -> Payload:
        """For a frame that answers none. The shared memory is used once the tool has given it its size."""
        payload = Payload()
        if self._memory_parts:
            payload.shared = self._memory_parts[1]
        return payload

    def close(self) -> None:
        self._memory_parts = []

    def _map_memory(self) -> list[memoryview]:
        memory = memoryview(mmap.mmap(self._memory_file, os.fstat(self._memory_file).st_size))
        size = len(memory) // (2 * LANES)
        self._memory_parts = [memory[k * size : (k + 1) * size] for k in range(2 * LANES)]
        return self._memory_parts

    def send(self, header: Json, payload: bytes | bytearray = b"") -> None:
        text = _to_text(header).encode(errors="replace")
        self._write(b"".join([_lengths.pack(len(text), len(payload)), text, payload]))
