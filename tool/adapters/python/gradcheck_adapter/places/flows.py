"""What each op of a backward pass takes in and hands on.

An op with a right gradient keeps a balance: as the inputs of the whole function move, its outputs, weighted by the
gradient that it got, change as fast as its inputs, weighted by the gradients that it gave. This module adds up the two
sides, and the engine compares their slopes."""

from __future__ import annotations

import math
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from ..wire.channel import Json
from ..wire.tensors import Array
from .sites import Site

WORDS = {
    "op": "the framework's gradient of {} is wrong here",
    "rule": "the custom gradient of {} is wrong",
    "tangent": "the forward-mode rule of {} is wrong",
    "hook": "a hook changes the gradient",
    "nan": "the backward pass of {} makes a NaN or an infinity",
    "write": "this changes a tensor that {} saved for the backward pass",
    "dy": "the backward pass of {} changes its dy, which other ops share",
    "throws": "the backward pass of {} fails",
    "module": "{}",
}


@dataclass(eq=False)
class Suspect:
    """All that one op does at one line."""

    kind: str
    site: Site
    name: str

    def places(self) -> list[Json]:
        return self.site.places(WORDS[self.kind].format(self.name), self.name if self.kind == "rule" else "")


class Side(NamedTuple):
    total: float = 0.0
    size: float = 0.0  # That of its terms, which sets its rounding.


def is_finite(array: Array | None) -> bool:
    return array is None or bool(np.isfinite(array).all())


def weighed(weights: Sequence[Array | None], read: Callable[[int], Array]) -> Side:
    total = squares = 0.0
    for k, weight in enumerate(weights):
        if weight is None:
            continue
        values = read(k)
        if values.shape != weight.shape:
            return Side(math.nan)
        terms = np.multiply(weight.conj(), values, dtype=np.result_type(weight, values, np.float64)).real.ravel()
        if not math.isfinite(size := float(terms @ terms)):  # Such as a mask of -inf, which has no weight.
            terms = terms[np.isfinite(terms)]
            size = float(terms @ terms)
        total, squares = total + float(terms.sum()), squares + size
    return Side(total, math.sqrt(squares))


@dataclass(eq=False)
class Span:
    """One call of an op, as the backward pass saw it."""

    suspect: Suspect
    given: list[Array | None]  # The gradients that it gave its inputs,
    got: list[Array | None]  # and those that it got for its outputs.
    # The inputs that it takes for constants. If one of them moves, the fault lies before this op.
    constants: list[int] = field(default_factory=list)
    excused: list[int] = field(default_factory=list)  # Likewise, but these may be in the graph.
    is_judged: bool = True
    makes_nan: bool = False
    nan_source: Span | None = None  # The op that first made a value of its forward pass non-finite.
    extent: int = 1

    def is_reached(self) -> bool:
        return any(weight is not None for weight in self.got)


class Reading(NamedTuple):
    outputs: Side
    inputs: Side
    constants: list[int]  # Checksums.


class Flows:
    def __init__(self) -> None:
        self.spans: dict[Any, Span] = {}
        self.suspects: dict[Any, Suspect] = {}
        self.thrower: Suspect | None = None
        # What the backward pass is protected from, unless it is `faulty`, by a key of the framework's choice.
        self.mended: dict[Any, Suspect] = {}
        self.faulty: Suspect | None = None
        self.readings: dict[Any, Reading] = {}
        self.returns: Site | None = None  # Where a value that has left the graph unseen comes back.

    def suspect(self, kind: str, site: Site, name: str) -> Suspect:
        return self.suspects.setdefault((kind, site.lines(), name), Suspect(kind, site, name))

    def as_kind(self, kind: str, span: Span) -> Suspect:
        return self.suspect(kind, span.suspect.site, span.suspect.name)

    def mends(self, key: Any) -> bool:
        return self.faulty is None or self.mended.get(key) is not self.faulty

    def close_backward_pass(self) -> None:
        """A NaN of the forward pass spoils the gradient of each op that it passes through, and that is one fault."""
        for key, span in self.spans.items():
            if span.makes_nan and self.faulty is None:
                source = span.nan_source
                self.mended[key] = self.as_kind("nan", source if source and source.makes_nan else span)

    def begin_reading(self, key: Any, inputs: Sequence[Any], to_array: Callable[[Any], Array]) -> Any:
        """Comes before the op, which may write to its inputs. The result, if any, is to be called with the outputs."""
        span = self.spans.get(key)
        if not span or not span.is_judged or span.makes_nan or not span.is_reached() or len(inputs) != len(span.given):
            return None
        before = weighed(span.given, lambda k: to_array(inputs[k]))
        constants = [zlib.crc32(to_array(inputs[k]).tobytes()) for k in (*span.constants, *span.excused)]

        def end(outputs: Sequence[Any]) -> None:
            if len(outputs) == len(span.got):
                self.readings[key] = Reading(weighed(span.got, lambda k: to_array(outputs[k])), before, constants)

        return end

    def totals(self, steps: list[float], runs: list[dict[Any, Reading]]) -> dict[Suspect, Array]:
        """For each step: the two sides and the size of their terms."""
        nearest = sorted(range(len(steps)), key=lambda k: abs(steps[k]))[:3]
        totals: dict[Suspect, Array] = {}
        for key, first in runs[nearest[0]].items():
            span = self.spans[key]
            if any(key not in runs[k] for k in nearest):
                continue
            if any(runs[k][key].constants != first.constants for k in nearest):
                count = len(span.constants)
                if any(runs[k][key].constants[:count] != first.constants[:count] for k in nearest):
                    self.returns = self.returns or span.suspect.site
                continue
            rows = [
                (r.outputs.total, r.inputs.total, r.outputs.size + r.inputs.size) if r else (math.nan,) * 3
                for r in (run.get(key) for run in runs)
            ]
            totals[span.suspect] = totals.get(span.suspect, 0) + np.array(rows)
        return totals
