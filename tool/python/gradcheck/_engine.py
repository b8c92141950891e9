"""Runs the gradcheck program. It lives for one call, so threads and forks have nothing to share."""

from __future__ import annotations

import contextlib
import ctypes
import json
import os
import socket
import subprocess
import tempfile
import threading
from collections.abc import Callable, Iterator
from typing import Any

from gradcheck_adapter.wire.channel import READ_AHEAD, Channel, Json

MFD_CLOEXEC, MFD_ALLOW_SEALING = 1, 2


class EngineError(RuntimeError):
    """The gradcheck program could not be run, or ended without a report."""


class Hung(BaseException):
    """Ends a call that takes too long. The engine waits for its caller without a limit."""


class Listener(threading.local):
    tell: Callable[[Json | None], None] | None = None


_listener = Listener()


@contextlib.contextmanager
def on_each_request(tell: Callable[[Json | None], None]) -> Iterator[None]:
    """`tell` gets each request that this thread sets to work on, and None while it waits for the engine."""
    _listener.tell = tell
    try:
        yield
    finally:
        _listener.tell = None


class TellingChannel(Channel):
    def receive(self) -> Any:
        tell = _listener.tell or (lambda _: None)
        tell(None)
        frame = super().receive()
        tell(frame[0] if frame else None)
        return frame


def program() -> str:
    return os.path.abspath(
        os.environ.get("GRADCHECK_PROGRAM") or os.path.join(os.path.dirname(__file__), "bin", "gradcheck")
    )


def memory_file() -> int:
    # Some builds of Python leave os.memfd_create out.
    return int(ctypes.CDLL(None).memfd_create(b"gradcheck-tensors", MFD_CLOEXEC | MFD_ALLOW_SEALING))


def run(
    arguments: list[str], given: Any, serve: Callable[[Channel], None] | None = None, folder: str | None = None
) -> str:
    """What the program prints for the JSON value `given`. With `serve`, this process is its target."""
    with contextlib.ExitStack() as stack:
        # Files, since a full pipe would hold up one side while the other waits for the socket.
        source, printed, complaints = (stack.enter_context(tempfile.TemporaryFile()) for _ in range(3))
        source.write(json.dumps(given).encode())
        source.seek(0)
        ours, theirs = map(stack.enter_context, socket.socketpair())
        ours.settimeout(None)
        theirs.settimeout(None)
        memory = stack.enter_context(open(memory_file(), "rb")).fileno()
        target = ["--target", f"caller:{theirs.fileno()},{memory}", "-j", "1"] if serve else []
        try:
            engine = subprocess.Popen(
                [program(), *arguments, *target, "-"],
                stdin=source,
                stdout=printed,
                stderr=complaints,
                pass_fds=[theirs.fileno(), memory],
                start_new_session=True,
                cwd=folder,
            )
        except OSError as error:
            raise EngineError(f"cannot run {program()}: {error.strerror}") from None
        try:
            theirs.close()
            if serve:
                with (
                    contextlib.suppress(ConnectionError, json.JSONDecodeError),
                    open(ours.fileno(), "rb", READ_AHEAD, closefd=False) as reader,
                    open(ours.fileno(), "wb", closefd=False) as writer,
                ):
                    serve((TellingChannel if _listener.tell else Channel)(reader, writer, memory))
            engine.wait()
        finally:
            engine.kill()
            engine.wait()
        printed.seek(0)
        complaints.seek(0)
        text, complaint = printed.read().decode(errors="replace"), complaints.read().decode(errors="replace").strip()
    if engine.returncode < 0:
        raise EngineError(f"the gradcheck engine died of signal {-engine.returncode}: {complaint}".rstrip(": "))
    if not text:
        raise (ValueError if engine.returncode == 2 else EngineError)(
            complaint or "the gradcheck engine gave no report"
        )
    return text


def report_of(arguments: list[str], spec: Json, serve: Callable[[Channel], None], folder: str) -> Json:
    report: Json = json.loads(run([*arguments, "--format", "json"], spec, serve, folder))
    for error in report["errors"]:
        raise ValueError(": ".join(filter(None, [error["key"], error["message"]])))
    if report["run"]["interrupted"]:
        raise EngineError("the gradcheck engine was stopped before the end")
    return report
