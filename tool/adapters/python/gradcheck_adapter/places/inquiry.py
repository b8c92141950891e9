"""Runs the experiments by which the engine finds a place. It decides nothing."""

from __future__ import annotations

import math
from collections.abc import Collection
from typing import Any, Protocol

from ..errors import let_through
from ..wire.channel import Json
from .flows import Flows, Side, Suspect
from .stops import Cut


class Subject(Protocol):
    """A call that has failed, and a direction in which to move its inputs."""

    def cuts(self) -> tuple[list[Cut], set[Cut]]:
        """All of them, and those that are meant."""

    def differentiate(self, flows: Flows, by_module: bool) -> None:
        """Runs both passes, and fills `flows` in."""

    def claim(self) -> float:
        """The slope along the direction, by the latest gradient."""

    def objective(self, step: float, held: Collection[Cut], flows: Flows | None, by_module: bool) -> Side:
        """The weighted outputs, so far along the direction. `flows` gets its readings."""


def number(value: float) -> float | str:
    return float(value) if math.isfinite(value) else "nan"


class Inquiry:
    """Lasts from one `suspects` to the next, also while the case is loaded in another precision."""

    def __init__(self) -> None:
        self.flows = Flows()
        self.suspects: list[Suspect] = []
        self.by_module = self.has_thrown = False
        self.lines: list[list[Cut]] = []

    def answer(self, request: Json, subject: Subject) -> Json:
        try:
            reply: Json = getattr(self, f"ask_{request['ask']}")(request, subject)
        except (Exception, SystemExit) as error:
            let_through(error)
            return {"error": f"{type(error).__name__}: {error}"[:300]}
        return reply

    def claim(self, subject: Subject, faulty: Suspect | None) -> float:
        flows = self.flows if faulty is None else Flows()
        flows.suspects, flows.mended, flows.faulty = self.flows.suspects, self.flows.mended, faulty
        self.has_thrown = True
        try:
            subject.differentiate(flows, self.by_module)
            self.has_thrown = False
        except Exception as error:
            let_through(error)
            if faulty is None and not flows.thrower:
                raise
            return math.nan
        finally:
            flows.close_backward_pass()
        return subject.claim()

    def ask_suspects(self, request: Json, subject: Subject) -> Json:
        flows = self.flows = Flows()
        self.by_module = request.get("by_module", False)
        claim = self.claim(subject, None)
        reached = [span for span in flows.spans.values() if span.is_reached()]
        extents = {span.suspect: span.extent for span in reached}
        self.suspects = list(dict.fromkeys([*filter(None, [flows.thrower]), *flows.mended.values(), *extents]))
        reply: Json = {
            "claim": number(claim),
            "suspects": [
                {"kind": suspect.kind, "name": suspect.name, "extent": extents.get(suspect, 0)}
                | {"places": suspect.places()}
                for suspect in self.suspects
            ],
        }
        is_alone = len(reached) == 1 and reached[0].is_judged and all(c.kind == "rule" for c in subject.cuts()[0])
        return {**reply, "alone": self.suspects.index(reached[0].suspect)} if is_alone else reply

    def ask_claim(self, request: Json, subject: Subject) -> Json:
        faulty = request.get("faulty")
        if faulty is not None:
            self.claim(subject, self.suspects[faulty])
        return {"claim": number(math.nan if self.has_thrown else subject.claim())}

    def ask_cuts(self, request: Json, subject: Subject) -> Json:
        found, meant = subject.cuts()
        by_line: dict[Any, list[Cut]] = {}
        for cut in found:
            if cut.kind == "cut" and cut not in meant:
                by_line.setdefault(cut.site.lines(), []).append(cut)
        self.lines = list(by_line.values())
        return {"cuts": [{"places": cuts[0].places()} for cuts in self.lines]}

    def ask_values(self, request: Json, subject: Subject) -> Json:
        held = subject.cuts()[1].union(*(self.lines[k] for k in request["held"]))
        flows, steps = self.flows if request.get("flows") else None, request["steps"]
        sides, runs = [], []
        for step in steps:
            self.flows.readings = {}
            try:
                sides.append(subject.objective(step, held, flows, self.by_module))
            except Exception as error:
                let_through(error)
                if not step:
                    raise
                sides.append(Side(math.nan))  # It has left the op's domain.
            runs.append(self.flows.readings)
        reply: Json = {"values": [number(side.total) for side in sides], "size": number(sides[0].size)}
        if flows:
            numbers = {suspect: k for k, suspect in enumerate(self.suspects)}
            reply["flows"] = [
                {
                    "suspect": numbers[suspect],
                    "outputs": list(map(number, rows[:, 0])),
                    "inputs": list(map(number, rows[:, 1])),
                    "size": number(rows[0, 2]),
                }
                for suspect, rows in flows.totals(steps, runs).items()
            ]
            if flows.returns:
                reply["returns"] = str(flows.returns)
        return reply
