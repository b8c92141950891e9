"""Cuts, and the option that says which of them are meant."""

from __future__ import annotations

import difflib
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import Any, Protocol

from ..framework import Native
from ..wire.channel import Json
from .sites import Site

Tensors = dict[str, Native]
Forward = Callable[[Tensors], list[Native]]


class BadStop(ValueError):
    """A name in `stops` cannot be honoured."""


@dataclass(eq=False)
class Cut:
    """One value that leaves the graph or, if `kind` is "rule", one call of a custom gradient."""

    kind: str
    site: Site
    names: set[str]  # By which `stops` may mean it.
    what: str = "the gradient is cut here"
    value: Any = field(default=None, repr=False)  # What the framework needs to hold it.

    def places(self) -> list[Json]:
        return self.site.places(self.what, self.site.stop())


class Cuts(Protocol):
    """What a framework provides, for one checked point."""

    found: list[Cut]
    idle_names: set[str]  # Of cuts on values that take no gradient in this case.

    def record(self, f: Forward, inputs: Tensors, wrt: list[str]) -> list[Native]:
        """Runs `f` at the point."""

    def hold(self, f: Forward, inputs: Tensors, held: Collection[Cut]) -> list[Native]:
        """Runs `f` with those cuts at their recorded values, and those rules as the linear maps that they claim."""


def meant(cuts: Cuts, stops: str | Collection[str]) -> set[Cut]:
    names = {stops} if isinstance(stops, str) else set(stops)
    known = cuts.idle_names.union(*(cut.names for cut in cuts.found))
    for name in sorted(names - known - {"all"}):
        made = list(dict.fromkeys(cut.site.stop() for cut in cuts.found if cut.kind == "cut"))
        if close := difflib.get_close_matches(name, known, 1):
            hint = f"did you mean '{close[0]}'?"
        else:
            hint = f"it makes cuts in {', '.join(made[:8])}" if made else "it makes no cut"
        raise BadStop(f"stops: '{name}' matches no cut and no custom gradient of this call; {hint}")
    return {cut for cut in cuts.found if cut.names & names or (cut.kind == "cut" and "all" in names)}


def notes_on(cuts: Cuts, held: Collection[Cut]) -> list[str]:
    notes = []
    for kind, words in ("cut", "held constant"), ("rule", "taken as the linear map that it claims"):
        lines = list(dict.fromkeys(str(cut.site) for cut in cuts.found if cut in held and cut.kind == kind))
        if lines:
            more = f"; and {len(lines) - 6} more" if len(lines) > 6 else ""
            notes.append(f"{words}, as meant: {'; '.join(lines[:6])}{more}")
    return notes
