"""Has the gradcheck program run commands. It is started once and kept, and ends with this process."""

from __future__ import annotations

import atexit
import contextlib
import ctypes
import json
import os
import socket
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any

from gradcheck_adapter.wire.channel import READ_AHEAD, Channel, Json, Payload

MFD_CLOEXEC, MFD_ALLOW_SEALING = 1, 2
SECONDS_TO_END = 2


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


class JobChannel(Channel):
    """To a worker, it seems to close when the command is done."""

    done: Json | None = None

    def receive(self) -> tuple[Json, Payload, Payload] | None:
        if tell := _listener.tell:
            tell(None)
        frame = super().receive()
        if frame and frame[0]["request"] == "done":
            self.done = frame[0]
            return None
        if tell and frame:
            tell(frame[0])
        return frame


def program() -> str:
    # In an editable install, the package has one folder for its sources and another for what was built.
    places = [os.path.join(folder, "bin", "gradcheck") for folder in sys.modules[__package__].__path__]
    return os.path.abspath(os.environ.get("GRADCHECK_PROGRAM") or next(filter(os.path.exists, places), places[0]))


def working_folder() -> str:
    with contextlib.suppress(FileNotFoundError):
        return os.getcwd()
    return "/"


def memory_file(name: bytes) -> int:
    # Some builds of Python leave os.memfd_create out.
    return int(ctypes.CDLL(None).memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING))


class Engine:
    def __init__(self) -> None:
        self.named = os.environ.get("GRADCHECK_PROGRAM")
        with contextlib.ExitStack() as files:
            # Files, since a full pipe would hold up one side while the other waits for the socket.
            self.printed, self.complaints, memory = (
                files.enter_context(open(memory_file(name), "rb", 0)).fileno()
                for name in (b"gradcheck-output", b"gradcheck-errors", b"gradcheck-tensors")
            )
            ours, theirs = map(files.enter_context, socket.socketpair())
            ours.settimeout(None)
            theirs.settimeout(None)
            try:
                self.process = subprocess.Popen(
                    [program(), "--serve", str(memory)],
                    stdin=theirs.fileno(),
                    stdout=self.printed,
                    stderr=self.complaints,
                    pass_fds=[memory],
                    start_new_session=True,
                )
            except OSError as error:
                raise EngineError(f"cannot run {program()}: {error.strerror}") from None
            theirs.close()
            reader = open(ours.fileno(), "rb", READ_AHEAD, closefd=False)
            self.channel = JobChannel(reader, ours.sendall, memory)
            self.files = files.pop_all()
        _engines.append(self)

    def is_usable(self) -> bool:
        return self.process.poll() is None and self.named == os.environ.get("GRADCHECK_PROGRAM")

    def close(self) -> None:
        self.process.kill()
        self.process.wait()
        self.forget()

    def forget(self) -> None:
        self.process.returncode = self.process.returncode or 0  # After a fork, it is not ours to wait for.
        self.channel.close()
        self.files.close()
        with contextlib.suppress(ValueError):
            _engines.remove(self)

    def run(self, job: Json, given: Any, serve: Callable[[Channel], None] | None) -> tuple[int, str, str]:
        """The command's exit code, what it printed, and its complaints."""
        channel, payload = self.channel, self.channel.payload_to_send()
        tensors: dict[str, str] = {}

        def hand_over(tensor: Any) -> str:
            if not hasattr(tensor, "put_in"):
                raise TypeError(f"an option cannot be a {type(tensor).__name__}")
            name = str(len(tensors))
            tensors[name] = tensor.put_in(payload)
            return name

        text = json.dumps(given, default=hand_over).encode()
        job = {**job, "tensors": tensors, "serves": bool(serve), "input": len(payload)}
        channel.done = None
        with contextlib.suppress(ConnectionError, json.JSONDecodeError):
            channel.send(job, payload + text)
            serve(channel) if serve else channel.receive()
        done = channel.done or self.last_words()
        return done["code"], self.read(self.printed, done["printed"]), self.read(self.complaints, done["complaints"])

    def last_words(self) -> Json:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(SECONDS_TO_END)
        self.process.kill()
        code = self.process.wait()
        printed, complaints = (os.lseek(file, 0, os.SEEK_CUR) for file in (self.printed, self.complaints))
        return {"code": code, "printed": printed, "complaints": complaints}

    @staticmethod
    def read(file: int, size: int) -> str:
        return os.pread(file, size, 0).decode(errors="replace") if size else ""


_engines: list[Engine] = []
_idle: list[Engine] = []  # A check inside a check, or in another thread, takes another.


def _close_all() -> None:
    while _idle:
        _idle.pop().close()


def _forget_all() -> None:
    _idle.clear()
    for engine in list(_engines):
        engine.forget()


atexit.register(_close_all)
os.register_at_fork(after_in_child=_forget_all)


def _idle_engine() -> Engine:
    with contextlib.suppress(IndexError):
        while not (engine := _idle.pop()).is_usable():
            engine.close()
        return engine
    return Engine()


def run(
    arguments: list[str], given: Any, serve: Callable[[Channel], None] | None = None, folder: str | None = None
) -> str:
    """What the program prints for the JSON value `given`. With `serve`, this process is its target. It works in
    `folder`, or else where this process does."""
    target = ["--target=caller", "-j1"] if serve else []
    job = {"arguments": [*arguments, *target, "-"], "folder": folder or working_folder()}
    engine = _idle_engine()
    try:
        code, text, complaint = engine.run(job, given, serve)
    except BaseException:
        engine.close()  # It may be anywhere in its conversation.
        raise
    _idle.append(engine)
    if code < 0:
        raise EngineError(f"the gradcheck engine died of signal {-code}: {complaint.strip()}".rstrip(": "))
    if not text:
        raise (ValueError if code == 2 else EngineError)(complaint.strip() or "the gradcheck engine gave no report")
    return text


def report_of(arguments: list[str], spec: Json, serve: Callable[[Channel], None], folder: str | None = None) -> Json:
    report: Json = json.loads(run([*arguments, "--format=json"], spec, serve, folder))
    for error in report["errors"]:
        raise ValueError(": ".join(filter(None, [error["key"], error["message"]])))
    if report["run"]["interrupted"]:
        raise EngineError("the gradcheck engine was stopped before the end")
    return report
