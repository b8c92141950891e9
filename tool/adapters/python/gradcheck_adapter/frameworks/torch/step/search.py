"""Finds the lines of a wrong step by experiment: the fewest that must be held, or switched off, to mend it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from gradcheck_adapter.errors import let_through
from gradcheck_adapter.wire.channel import Json

from ..places.step import Step
from .program import Suspects
from .subject import Subject

MOST_HOOKS = 6  # That are tried one by one.


def needed(lines: list[str], kept: list[str], mends: Callable[[list[str]], bool]) -> list[str]:
    """Those of `lines` that `kept` needs. With all of them it mends the step, and with none it does not."""
    if len(lines) == 1:
        return lines
    first, second = lines[: len(lines) // 2], lines[len(lines) // 2 :]
    for half in (first, second):
        if mends([*kept, *half]):
            return needed(half, kept, mends)
    of_first = needed(first, [*kept, *second], mends)
    return [*of_first, *needed(second, [*kept, *of_first], mends)]


def find_lines(subject: Subject, are_mended: Callable[[bool], bool]) -> list[Json]:
    """`are_mended` is told whether the gradient must be taken anew."""
    program = subject.program

    def of_all_ranks(own: Suspects) -> Suspects:
        return {line: places for theirs in reversed(subject.ranks.gather(own)) for line, places in theirs.items()}

    program.start_search()
    subject.widener.collective_cuts.is_active = True
    subject.learn_cuts()
    cuts = of_all_ranks({**program.suspected_cuts(), **subject.widener.collective_cuts.suspects})
    hooks = {line: places for line, places in of_all_ranks(program.suspected_hooks()).items() if line not in cuts}

    def mends(lines: list[str]) -> bool:
        program.put_on_trial(set(lines))
        subject.widener.collective_cuts.on_trial = set(lines)
        return are_mended(any(line in hooks for line in lines))

    # A hook may be needed, as one that reduces gradients is, so switching off all of them need not mend the step.
    alone = [[line] for line in hooks][:MOST_HOOKS] if len(hooks) > 1 else []
    try:
        for lines in ([*cuts], [*hooks], *alone, [*cuts, *hooks] if cuts and hooks else []):
            if lines and mends(lines):
                return [place for line in needed(lines, [], mends) for place in {**cuts, **hooks}[line]]
        return []
    finally:
        program.put_on_trial(set())
        subject.widener.collective_cuts.on_trial = set()


def call_by_call(subject: Subject, names: list[Any], stops: list[str], inquire: Callable[[Step], Json]) -> Json:
    """The search that `check` makes, for a wrong custom gradient, a NaN, or a write to a saved tensor."""
    moved = [part for part in subject.parts if part.name in names] or subject.parts
    units = {part.key: part.description()["unit"] or 1.0 for part in moved}

    def run(length: float) -> float:
        moves = [("random", {key: length * unit for key, unit in units.items()})] if length else []
        with subject.run(moves, is_wide=True) as mode:
            gradients = subject.gradients_in(subject.program.gradient(mode), is_wide=True)
            return sum(units[p.key] * p.dot(g, "random") for p, g in gradients if g is not None and p.key in units)

    try:
        return inquire(Step(run, stops))
    except Exception as error:
        let_through(error)
        return {"unplaced": f"no line could be confirmed, as the search did not finish: {error}"}
