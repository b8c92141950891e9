"""Takes a step from its first run to its case in a report. Every rank does the same, and rank 0 asks the engine."""

from __future__ import annotations

import contextlib
import math
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

from gradcheck_adapter.wire.channel import Json

from .journal import Journal
from .program import Program
from .ranks import Mishap, Ranks
from .search import find_lines
from .shadows import Shadows
from .subject import Subject

Engine = Callable[[Json], Json]
Locator = Callable[[Subject, list[Any]], Json]  # From the names of the wrong parameters to more keys for findings.
DEFAULT_TIMEOUT = 120.0
SLOWEST_RUN = 20  # A run in float64 may take so many times as long as the first.
QUIET_SECONDS = 1.0


def spelt_out(value: Any) -> Any:
    """JSON has no NaN."""
    if isinstance(value, dict):
        return {key: spelt_out(item) for key, item in value.items()}
    if isinstance(value, list):
        return [spelt_out(item) for item in value]
    return repr(value) if isinstance(value, float) and not math.isfinite(value) else value


@contextlib.contextmanager
def progress(is_shown: bool) -> Iterator[Callable[[], None]]:
    start, runs, is_visible = time.monotonic(), 0, False

    def tick() -> None:
        nonlocal runs, is_visible
        runs += 1
        if is_shown and (seconds := time.monotonic() - start) > QUIET_SECONDS:
            is_visible = True
            print(f"\rgradcheck: run {runs} of the step, {seconds:.0f} s\x1b[K", end="", file=sys.stderr, flush=True)

    try:
        yield tick
    finally:
        if is_visible:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)


def is_of_the_gradient(finding: Json) -> bool:
    """A parameter that no optimizer holds, or replicas that disagree, have no line."""
    return "share" in finding or finding["kind"] in ("non_finite_gradient", "gradient_throws")


def needs_a_place(finding: Json) -> bool:
    return is_of_the_gradient(finding) and not finding.get("places")


def may_be_one_op(finding: Json) -> bool:
    """A circumstance, such as the weights of micro-batches, is of the step as a whole."""
    return finding.get("cause") != "circumstance"


def place(case: Json, found: Json) -> None:
    for finding in filter(needs_a_place, case["findings"]):
        finding.update(found)


class Trial:
    def __init__(self, engine: Engine, options: Json) -> None:
        self.engine, self.options = engine, options
        self.ranks = Ranks(options.get("timeout", DEFAULT_TIMEOUT))
        self.shadows = Shadows()
        self.journal = Journal(self.shadows.forget)
        self.is_replay = False  # The program itself has run without a mishap, so none here is a finding.
        self.notes: list[str] = []
        self.plain: list[Json] = []  # What the first runs have shown, by rank.
        self.last_survey: list[Json] = []

    def case_of(self, prepare: Callable[[], Program], look_further: Locator | None = None) -> Json:
        """`look_further` is for what the search for cuts and hooks cannot place."""
        is_terminal = bool(sys.stderr and sys.stderr.isatty())
        case, subject, slopes = None, None, []
        with progress(is_terminal and self.ranks.rank == 0) as tick:
            try:
                with self.ranks.together():
                    subject = Subject(prepare(), self.ranks, self.shadows, tick)
                    reply = self.judged(subject)
                    case, slopes = self.completed(subject, reply), reply["witnesses"]
                    if slopes and case["findings"]:
                        place(case, {"places": self.lines_of(subject, slopes)})
            except Mishap as mishap:
                if case is None:
                    case = self.ended_by(mishap)
                else:  # The verdict stands.
                    case["notes"].append(f"the search for the line at fault was given up: {mishap.message}")
            unplaced = list(filter(needs_a_place, case["findings"]))
            if look_further and subject and self.ranks.count == 1 and any(map(may_be_one_op, unplaced)):
                place(case, look_further(subject, [finding.get("input") for finding in unplaced]))
        return case

    def lines_of(self, subject: Subject, slopes: list[Json]) -> list[Json]:
        subject.keeps_directions, surveyed = True, self.last_survey

        def are_mended(has_new_gradient: bool) -> bool:
            reply = self.converse(subject, [] if has_new_gradient else [surveyed], witnesses=slopes)
            return bool(reply["is_mended"])

        return find_lines(subject, are_mended)

    def ask(self, given: Json) -> Json:
        try:
            return self.engine(spelt_out(given))
        except ValueError as error:
            raise Mishap("misuse", str(error).removeprefix("gradcheck: error: "), []) from None

    def converse(self, subject: Subject, answers: list[Any] | None = None, **more: Any) -> Json:
        answers = [] if answers is None else answers
        given = {
            **{key: self.options.get(key) for key in ("tolerance", "accuracy")},
            "is_distributed": self.ranks.is_distributed,
            "is_wide": subject.is_wide,
            "plain": self.plain,
            "answers": answers,
            **more,
        }
        while "request" in (reply := self.ranks.from_first(lambda: self.ask(given))):
            answers.append(self.ranks.gather(subject.answer(reply)))
            if reply["request"] == "survey":
                self.last_survey = answers[-1]
        return reply

    def judged(self, subject: Subject) -> Json:
        self.plain = self.ranks.gather(subject.first_runs())
        try:
            reply = self.converse(subject)
            is_right_if_wide = not reply["witnesses"] and reply["case"]["verdict"] != "pass"
            if not (is_right_if_wide and subject.on_any_rank(subject.draws_otherwise)):
                return reply
            self.notes.append("compiled code draws its own random numbers, so it is held to its own differences")
        except Mishap as mishap:
            # One rank cannot start again while the others are in the middle of a run.
            if mishap.kind != "doubt" or self.ranks.count > 1:
                raise
            self.notes.append(f"{mishap.message}; so it is held to its own differences")
        subject.is_wide, subject.shift = False, []
        return self.converse(subject)

    def completed(self, subject: Subject, reply: Json) -> Json:
        program = subject.program
        case: Json = reply["case"]
        hints, excuses, doubts = zip(*self.ranks.gather([program.hint, program.excuse, program.doubt]))
        hint, excuse = max(hints), max(excuses)
        is_of_slopes = bool(reply["witnesses"])
        if excuse and is_of_slopes:
            case.update(verdict="inconclusive", reason=excuse, findings=[], notes=[])
        for finding in case["findings"]:
            if self.is_replay and finding["kind"] == "missing_gradient" and finding.get("cause") == "circumstance":
                del finding["cause"], finding["diagnosis"]  # It has no other loss than what backward() was given.
            elif hint and is_of_slopes and "cause" not in finding:
                finding.update(cause="circumstance", diagnosis=hint)
        if doubt := max(doubts) if case["verdict"] == "pass" else "":
            case.update(verdict="inconclusive", reason=doubt)
            del case["resolution"]
        if any(facts["has_overflowed_scale"] for facts in self.plain):
            self.notes.append(
                "the scaled gradient overflows, so GradScaler would skip this step; it is judged in float64"
            )
        notes = [*case.get("notes", ()), *self.notes, *program.last_notes(), *subject.widener.notes]
        case["notes"] = list({note: None for theirs in self.ranks.gather(notes) for note in theirs})
        case["wrt"] = list({part["name"]: None for facts in self.plain for part in facts["parts"].values()})
        sizes = {key: part["size"] for facts in self.plain for key, part in facts["parts"].items()}
        return {**case, "elements": sum(sizes.values())}

    def ended_by(self, mishap: Mishap) -> Json:
        if mishap.kind == "misuse":
            cause = mishap.__cause__
            raise (TypeError if isinstance(cause and cause.__cause__, TypeError) else ValueError)(
                mishap.message
            ) from None
        is_slow = any(SLOWEST_RUN * facts["seconds"] > self.ranks.timeout for facts in self.plain)
        if self.is_replay and mishap.kind.endswith("throws"):
            mishap = Mishap("doubt", f"the step cannot be replayed: {mishap.message}", [])
        if mishap.kind == "doubt" or (mishap.kind == "timeout" and is_slow):
            reason = mishap.message + ("; raise `timeout`" if mishap.kind == "timeout" else "")
            return {"verdict": "inconclusive", "reason": reason, "findings": [], "notes": self.notes}
        finding: Json = {
            "kind": mishap.kind,
            "message": mishap.message,
            "traceback": mishap.trace,
            "input": mishap.parameter,
        }
        finding["ranks"] = mishap.ranks if self.ranks.is_distributed else []
        return {"verdict": "fail", "findings": [{key: value for key, value in finding.items() if value}]}
