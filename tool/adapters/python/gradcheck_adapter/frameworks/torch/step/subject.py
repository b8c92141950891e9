"""Answers the engine's requests about a step: it moves the parameters, runs the step, and adds up."""

from __future__ import annotations

import contextlib
import math
import time
from collections.abc import Callable, Iterator
from typing import Any

import torch

from gradcheck_adapter.errors import describe, let_through
from gradcheck_adapter.framework import Native
from gradcheck_adapter.wire.channel import Json

from ..wide import WIDER
from .collectives import Gates
from .observer import Gatekeeper, Scout
from .parts import Part, length_of
from .program import Program, Ran
from .ranks import Mishap, Misuse, Ranks
from .shadows import Shadows
from .widener import Widener

ASIDE = 2.0**-8  # A move that changes whatever depends on the parameters, as a share of their size.
Moves = list[tuple[str, dict[str, float]]]  # Directions, each with a length by the key of a part.


class Subject:
    def __init__(self, program: Program, ranks: Ranks, shadows: Shadows, on_run: Callable[[], None]) -> None:
        self.program, self.ranks, self.shadows, self.on_run = program, ranks, shadows, on_run
        self.journal, self.gates = program.journal, Gates(ranks)
        self.widener = Widener(self.journal, self.gates, shadows)
        self.parts = [part for part in program.parts if part.values.numel()]
        self.is_wide = True
        self.keeps_directions = False
        self.shift: Moves = []
        self.claims: dict[str, Native | None] = {}  # The gradient of the plain run.
        self.precision = torch.float64
        self.draws_otherwise = False  # In the plain run than in one that is watched, as compiled code does.
        self.has_tried_short_cut = False

    def on_any_rank(self, holds: bool) -> bool:
        return any(self.ranks.gather(holds))

    @contextlib.contextmanager
    def run(self, moves: Moves, is_wide: bool, nudge: str = "") -> Iterator[Any]:
        """Yields the mode. With a `nudge`, the name of a direction, all that is narrow is off by a rounding."""
        self.on_run()
        with contextlib.ExitStack() as stack:
            stack.enter_context(self.journal.undoing())
            self.shadows.skews = is_wide and bool(nudge)
            for part in self.parts:
                self.move(part, moves, is_wide, nudge)
            stack.enter_context(self.gates.for_messages())
            if is_wide:
                self.widener.start_run()
                stack.enter_context(self.widener.outside_the_dispatcher())
            stack.enter_context(self.ranks.running())
            yield self.widener if is_wide else Gatekeeper(self.gates) if self.ranks.count > 1 else None

    def move(self, part: Part, moves: Moves, is_wide: bool, nudge: str) -> None:
        own = [(direction, lengths[part.key]) for direction, lengths in moves if part.key in lengths]
        if not own and not nudge:
            return
        values = part.values
        self.journal.keep_values(values)
        is_shadowed = is_wide and values.dtype in WIDER
        moved = self.shadows.wide(values, is_written=True) if is_shadowed else values.double()
        for direction, length in own:
            moved.add_(part.direction(direction), alpha=length)
        if nudge and not is_wide:
            moved.addcmul_(moved, part.direction(nudge), value=torch.finfo(self.precision).eps)
        self.shadows.show(values, moved) if is_shadowed else values.copy_(moved)

    def gradients_in(self, ran: Ran, is_wide: bool) -> Iterator[tuple[Part, Native | None]]:
        for part, terms, divisor in zip(self.program.parts, ran.gradients, ran.divisors):
            if not part.values.numel():
                continue
            dense = [part.like_values((self.shadows.wide(term) if is_wide else term).detach()) for term in terms]
            total = sum(dense[1:], dense[0]) if dense else None
            yield part, total if total is None or divisor == 1 else total.double() / divisor

    def first_runs(self) -> Json:
        """One that is watched, and one as the user would make it. Returns what the engine is to know."""
        start, scout = time.monotonic(), Scout(self.journal, self.gates)
        with self.run([], False):
            first = self.program.gradient(scout)
            first = first._replace(gradients=[])
        seconds = time.monotonic() - start
        scout.dtypes.update(part.values.dtype for part in self.parts)
        if self.program.has_own_objective:
            second_scout = Scout(self.journal, self.gates)
            with self.run([], False):
                self.program.objective(second_scout, is_moved=False)
        self.precision = scout.precision
        with self.as_repeat(), self.run([], False) as mode:
            ran = self.program.gradient(mode)
            self.claims = {part.key: g if g is None else g.clone() for part, g in self.gradients_in(ran, False)}
            ran = ran._replace(gradients=[])
        again = value_of(first)
        if self.on_any_rank(again != value_of(ran)):
            self.draws_otherwise = bool(scout.draws)
            with self.as_repeat(), self.run([], False) as mode:
                again = value_of(self.program.gradient(mode))
        return {
            "loss": value_of(ran),
            "again": again,
            "roots": sum(ran.roots),
            "backward_calls": len(ran.roots),
            "precision": str(self.precision).removeprefix("torch."),
            "returns_a_number": self.program.returns_a_number,
            "has_overflowed_scale": self.program.is_scaled
            and not all(claim is None or claim.isfinite().all() for claim in self.claims.values()),
            "seconds": seconds,
            "parts": {part.key: part.description() for part in self.parts},
        }

    @contextlib.contextmanager
    def as_repeat(self) -> Iterator[None]:
        try:
            yield
        except StopIteration:
            raise Misuse("the step reads a new batch each time, and has run out; take the batch outside it") from None

    def answer(self, request: Json) -> Json:
        """An exception here may come of how the check runs the step, so it is no finding."""
        handlers = {"survey": self.survey, "disturb": self.disturb, "losses": self.losses, "roots": self.roots}
        try:
            with self.as_repeat():
                return handlers[request["request"]](request)
        except Misuse:
            raise
        except Exception as error:
            let_through(error)
            how = "in float64" if self.is_wide else "with its parameters moved"
            message = f"the step raised {type(error).__name__} when it ran again {how}: {error}"
            raise Mishap("doubt", self.ranks.named(message), [self.ranks.rank], describe(error)) from error

    def objective(self, moves: Moves, nudge: str = "", has_no_gradient: bool = False, is_moved: bool = True) -> float:
        self.widener.learns = not is_moved
        with self.run([*self.shift, *moves], self.is_wide, nudge) as mode:
            return self.program.objective(mode, is_moved, has_no_gradient)

    def learn_cuts(self) -> float:
        """The objective at the point itself."""
        loss = self.objective([], is_moved=False)
        aside = [("aside", {part.key: ASIDE * (part.description()["unit"] or 1) for part in self.parts})]
        self.program.sort_out_cuts(self.ranks.gather, lambda: self.objective(aside), loss)
        return loss

    def survey(self, request: Json) -> Json:
        if request["shift"]:
            self.shift = [("shift", dict(request["shift"]))]
        self.widener.learns = self.shadows.looks_for_strays = True
        with self.run(self.shift, self.is_wide) as mode:
            ran = self.program.gradient(mode)
            sums = {part.key: self.sums_of(part, gradient) for part, gradient in self.gradients_in(ran, self.is_wide)}
            ran = ran._replace(gradients=[])
        self.shadows.looks_for_strays, self.widener.learns = self.shadows.has_strays, False
        with self.run(self.shift, self.is_wide, "nudge") as mode:
            nudged = self.program.gradient(mode)
            for part, gradient in self.gradients_in(nudged, self.is_wide):
                sums[part.key]["blur"] = blur_of(part, sums[part.key], gradient)
            nudged = nudged._replace(gradients=[])
        loss, other = ran.loss, nudged.loss
        if loss is None or other is None or self.program.has_own_objective:
            loss, other = self.learn_cuts(), self.objective([], "nudge")
        again = self.objective([]) if self.on_any_rank(other != loss) else loss
        self.try_short_cut(loss)
        return {"loss": loss, "again": again, "loss_blur": abs(other - loss), "roots": sum(ran.roots), "parts": sums}

    def sums_of(self, part: Part, gradient: Native | None) -> Json:
        is_absent, claim = gradient is None, self.claims[part.key]
        gradient = torch.zeros_like(part.values, dtype=torch.float64) if gradient is None else gradient.double()
        if not self.keeps_directions:
            part.aim(gradient)
        return {
            **part.sums(gradient),
            "is_absent": is_absent,
            "error": 0 if self.shift else length_of(gradient if claim is None else gradient - claim),
            "is_plain_zero": claim is None or not claim.any(),
        }

    def try_short_cut(self, loss: float) -> None:
        if self.has_tried_short_cut or not self.program.can_go_faster():
            return
        self.has_tried_short_cut = True
        try:
            is_same = self.objective([]) == loss
        except Exception as error:  # The step may well need its gradients.
            let_through(error)
            is_same = False
        if not is_same:
            self.program.go_slower()

    def disturb(self, request: Json) -> Json:
        changes = {}
        with self.run([], False, f"nudge {request['round']}") as mode:
            ran = self.program.gradient(mode)
            for part, gradient in self.gradients_in(ran, False):
                claim = self.claims[part.key]
                changes[part.key] = 0 if gradient is None or claim is None else length_of(gradient.double() - claim)
        return {"roots": sum(ran.roots), "changes": changes}

    def losses(self, request: Json) -> Json:
        return {side: self.objective(moves, "", request["has_no_gradient"]) for side, moves in sides_of(request)}

    def roots(self, request: Json) -> Json:
        answer = {}
        for side, moves in sides_of(request):
            with self.run([*self.shift, *moves], self.is_wide) as mode:
                answer[side] = self.program.roots(mode)
        return answer


def value_of(ran: Ran) -> float:
    return sum(ran.roots) if ran.loss is None else ran.loss


def sides_of(request: Json) -> Iterator[tuple[str, Moves]]:
    for side, sign in (("ahead", 1), ("behind", -1)):
        yield side, [(request["direction"], {key: sign * length for key, length in request["moves"]})]


def blur_of(part: Part, sums: Json, gradient: Native | None) -> float:
    """An estimate of the distance between two gradients, of which the first is gone."""
    if gradient is None or (norm := length_of(gradient)) == sums["norm"] or not math.isfinite(norm):
        return 0
    changes = (part.dot(gradient, name) - sums["dots"][name] for name in ("random", "other_random"))
    return math.hypot(norm - sums["norm"], *changes)
