"""Serves a case as the oracle of a narrower one: wide all through, with the narrow run's random draws and, on
request, on its side of each kink."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any, Protocol

from ..errors import Suppressor
from ..framework import Native
from ..wire.channel import Json, Payload
from ..wire.tensors import Value, edited
from .program import Program


class Widener(Protocol):
    """What a framework provides. Its contexts last for the forward and the backward pass."""

    knows_sides: bool  # Whether it can follow the narrow run at kinks.
    has_acted: bool  # Whether a run has had anything to widen.
    wants_record: bool  # It needs to know the dtypes that the narrow run draws in.
    has_adapted: bool  # It has changed its ways, so the last run must be made again.

    def record(self, inputs: list[Native], run: Callable[[], list[Native]]) -> str:
        """Watches a narrow run, and returns the narrowest dtype on the way from its inputs to its outputs."""

    def widened(self, takes_sides: bool) -> contextlib.AbstractContextManager[Any]: ...


class Widening:
    def __init__(
        self, program: Program, values: dict[str, Value], dtypes: dict[str, str], suppressor: Suppressor
    ) -> None:
        assert program.framework.widener is not None
        self.program, self.values, self.dtypes, self.suppressor = program, values, dtypes, suppressor
        self.widener: Widener = program.framework.widener()
        self.orders_seen: set[int] = set()

    def run(self, request: Json, payload: Payload, serve: Callable[[], Json]) -> Json:
        widener, first = self.widener, request.get("runs", [request])[0]
        takes_sides = bool(first.get("narrow_sides"))
        narrowest = None
        if (takes_sides and widener.knows_sides) or first.get("inspect"):
            narrowest = self.record(edited(self.values, first["queries"][0]["edits"], payload), first["wrt"])
        # Most ops have nothing to widen, and watching them costs more than they do.
        if first["order"] in self.orders_seen and not widener.has_acted and not takes_sides:
            reply = serve()
        else:
            reply = self.run_widened(takes_sides, serve)
        # An op that throws only while it is watched must do so again, or it would seem to throw now and then.
        if not any("error" in answer for part in reply.get("runs", [reply]) for answer in part["answers"]):
            self.orders_seen.add(first["order"])
        if narrowest and "answers" in reply:
            reply["answers"][0]["narrowest"] = narrowest
        return reply

    def run_widened(self, takes_sides: bool, serve: Callable[[], Json]) -> Json:
        widener = self.widener
        while True:
            if widener.wants_record:
                self.record(self.values, [])
            widener.has_adapted = False
            with widener.widened(takes_sides):
                reply = serve()
            if not widener.wants_record and not widener.has_adapted:
                return reply

    def record(self, values: dict[str, Value], wrt: list[str]) -> str | None:
        program, framework = self.program, self.program.framework
        self.widener.wants_record = False

        def watch() -> str:
            narrow = {name: framework.tensor(value.array, self.dtypes[name]) for name, value in values.items()}
            inputs = program.owned.bind(program.dressed(narrow), wrt)

            def run() -> list[Native]:
                if not wrt or framework.pullback is None:
                    return program(inputs)
                # A pass that is recorded may take another kernel.
                xs = [inputs[name] for name in wrt]
                return framework.pullback(lambda *xs: program({**inputs, **dict(zip(wrt, xs))}), xs)[0]

            return self.widener.record(list(inputs.values()), run)

        return self.suppressor(watch)
