"""Where in the source something happened."""

from __future__ import annotations

import functools
import inspect
import linecache
import os
import sysconfig
from collections.abc import Iterable, Iterator
from types import FrameType
from typing import Any, NamedTuple

import numpy as np

from ..errors import OWN_FILES
from ..wire.channel import Json

OWN = tuple(start for start in OWN_FILES if start != "<string>")  # That is also the name of `python -c`.
STANDARD = (sysconfig.get_path("stdlib") + os.sep, os.path.dirname(np.__file__) + os.sep)


def folder_of(module: Any, *parts: str) -> str:
    return os.path.join(os.path.dirname(module.__file__), *parts) if parts else folder_of(module, "")


def is_installed(file: str) -> bool:
    return any(f"{os.sep}{folder}{os.sep}" in file for folder in ("site-packages", "dist-packages"))


@functools.cache
def is_plumbing(file: str) -> bool:
    """Whether it is gradcheck's, Python's or NumPy's."""
    return file.startswith((*OWN, STANDARD[1])) or (file.startswith(STANDARD[0]) and not is_installed(file))


class Frame(NamedTuple):
    file: str
    line: int
    function: str  # With its class.
    classes: tuple[str, ...] = ()  # Of `self`.

    @classmethod
    def at(cls, file: str, line: int, qualified_name: str, classes: tuple[str, ...] = ()) -> Frame:
        return cls(file, line, qualified_name.rpartition("<locals>.")[2], classes)

    @classmethod
    def running(cls, frame: FrameType) -> Frame:
        code = frame.f_code
        owner = frame.f_locals.get("self") if code.co_argcount and code.co_varnames[0] == "self" else None
        classes = () if owner is None else tuple(kind.__name__ for kind in type(owner).__mro__[:-1])
        name = getattr(code, "co_qualname", ".".join([*classes[:1], code.co_name]))
        return cls.at(code.co_filename, frame.f_lineno, name, classes)

    @classmethod
    def defining(cls, function: Any) -> Frame | None:
        """The `def`, below any decorators."""
        while isinstance(function := inspect.unwrap(function), functools.partial):
            function = function.func
        code = getattr(function, "__code__", None) or getattr(type(function).__call__, "__code__", None)
        if code is None:
            return None
        name = getattr(function, "__qualname__", type(function).__name__)
        return cls.at(code.co_filename, def_line(code.co_filename, code.co_firstlineno), name)

    def names(self) -> set[str]:
        """Those by which `stops` may mean it."""
        owner, _, method = self.function.rpartition(".")
        classes = {*self.classes, owner.rpartition(".")[2]} - {""}
        return {self.function, method, *classes, *(f"{kind}.{method}" for kind in classes)}

    def place(self, what: str) -> Json:
        file = self.file if self.file.startswith("<") else os.path.abspath(self.file)
        source = linecache.getline(self.file, self.line).strip()
        return {"file": file, "line": self.line, "function": self.function, "what": what, "source": source[:200]}


def def_line(file: str, first: int) -> int:
    if not linecache.getline(file, first).lstrip().startswith("@"):
        return first
    lines = range(first, first + 20)
    return next((n for n in lines if linecache.getline(file, n).lstrip().startswith("def ")), first)


class Site(NamedTuple):
    frames: tuple[Frame, ...]  # The innermost first.

    @classmethod
    def of(cls, frames: Iterable[Frame | None], hidden: tuple[str, ...]) -> Site:
        """`hidden` has the framework's files that only pass a call on."""
        kept = [frame for frame in frames if frame and not is_plumbing(frame.file)]
        return cls(tuple([frame for frame in kept if not frame.file.startswith(hidden)] or kept))

    def below(self, frame: Frame) -> Site:
        return Site((frame, *self.frames))

    def named(self) -> list[Frame]:
        """The line itself and, if that is a library's, the user's line that led there."""
        users = [frame for frame in self.frames if not is_installed(frame.file)]
        return list(dict.fromkeys([*self.frames[:1], *users[:1]]))

    def lines(self) -> tuple[tuple[str, int], ...]:
        return tuple(frame[:2] for frame in self.named())

    def names(self) -> set[str]:
        return {name for frame in self.frames for name in frame.names()}

    def stop(self) -> str:
        """What to give `stops` for a cut here."""
        return next(
            (frame.function for frame in self.frames if frame.function.rpartition(".")[2].isidentifier()), "all"
        )

    def places(self, what: str, stop: str = "") -> list[Json]:
        named = self.named()
        places = [frame.place(words) for frame, words in zip(named, (what, "this line leads there"))]
        if len(places) > 1:
            places[0]["library"] = True
        if places and stop:
            places[0]["stop"] = stop
        return places

    def __str__(self) -> str:
        return ", from ".join(f"{os.path.basename(f.file)}:{f.line} in {f.function}" for f in self.named())


def frames_from(frame: FrameType | None, outer: Any = ()) -> Iterator[FrameType]:
    while frame is not None and frame not in outer:
        yield frame
        frame = frame.f_back


class Stack:
    """The calls below the one that makes this."""

    def __init__(self, hidden: tuple[str, ...]) -> None:
        self.hidden = hidden
        self.outer = set(frames_from(inspect.currentframe()))
        self.counts: dict[Any, int] = {}

    def frames(self, start: FrameType | None = None) -> list[Frame]:
        found = frames_from(start or inspect.currentframe(), self.outer)
        return [Frame.running(frame) for frame in found if not is_plumbing(frame.f_code.co_filename)]

    def site(self, first: Frame | None = None) -> Site:
        return Site.of([first, *self.frames()], self.hidden)

    def key(self, name: str) -> Any:
        """Is the same for the same call in another run, whatever else that run does or leaves out."""
        path = tuple(
            (frame.f_code.co_filename, frame.f_lineno)
            for frame in frames_from(inspect.currentframe(), self.outer)
            if not (is_plumbing(file := frame.f_code.co_filename) or file.startswith(self.hidden))
        )
        count = self.counts[name, path] = self.counts.get((name, path), 0) + 1
        return name, path, count
